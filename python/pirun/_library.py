"""pirun.h and apps/python/bridge.c for ctypes, which releases the GIL during every call."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from . import errors

# A wheel's folder is laid out as a build folder is, so either will do.
NATIVE = Path(os.environ.get("PIRUN_NATIVE_DIR") or Path(__file__).parent / "native").absolute()
PROGRAM = NATIVE / "pirun"
DEMO = NATIVE / "share/pirun/demo"
DEMO_DATASET = NATIVE / "share/pirun/demo-dataset"

NO_ACTION = 11
SERVER_ERROR = 12
LOG_WARNING = 1


class Failure(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 2048))


class Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[Any]] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class Request(Sized):
    _fields_ = (
        ("prompt", c_char_p),
        ("states", c_void_p),
        ("state_count", c_size_t),
        ("images", c_void_p),
        ("image_count", c_size_t),
        ("noise", c_void_p),
        ("noise_count", c_size_t),
        ("use_seed", c_bool),
        ("seed", c_uint64),
        ("previous", c_void_p),
        ("previous_rows", c_size_t),
        ("delay", c_int),
        ("rtc_horizon", c_int),
        ("rtc_schedule", c_int),
        ("rtc_guidance", c_double),
        ("rtc_mode", c_int),
        ("dry_run", c_bool),
        ("history", c_void_p),
        ("client", c_char_p),
        ("ignored_rtc_key", c_char_p),
        ("attachment", c_void_p),
        ("attachment_size", c_size_t),
        ("past", c_void_p),
        ("past_count", c_size_t),
        ("has_no_past", c_bool),
    )


class State(Sized):
    _fields_ = (("key", c_char_p), ("values", POINTER(c_double)), ("count", c_size_t))


class GuardWarning(ctypes.Structure):
    _fields_ = (("code", ctypes.c_char * 32), ("subject", ctypes.c_char * 128), ("message", ctypes.c_char * 512))


class History(ctypes.Structure):
    _fields_ = (("opaque", c_uint64 * 256),)


class Answer(ctypes.Structure):
    _fields_ = (
        ("actions", c_void_p),
        ("capacity", c_size_t),
        ("warnings", POINTER(GuardWarning)),
        ("warning_capacity", c_size_t),
        ("warning_count", c_size_t),
    )


class Sender(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("history", POINTER(History)),
        ("last_chunk", c_void_p),
        ("waited", c_double),
        ("last_round", c_double),
        ("is_remembered", c_bool),
        ("is_ahead", c_bool),
        ("dry_run", c_bool),
        ("names_flags", c_bool),
    )


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("capacity", c_size_t), ("failed", c_bool))


class Exchange(ctypes.Structure):
    _fields_ = (
        ("message", c_char_p),
        ("message_size", c_size_t),
        ("from_client", Sender),
        ("reply", Buffer),
        ("error", Failure),
    )


class QueueOptions(Sized):
    _fields_ = (("interval", c_int), ("min_delay", c_int), ("without_rtc", c_bool), ("max_gap", c_double))


class Report(Sized):
    _fields_ = (
        ("rows_left", c_int),
        ("delay", c_int),
        ("expected_delay", c_int),
        ("inferring", c_bool),
        ("wants_observation", c_bool),
        ("ticks", c_uint64),
        ("chunks", c_uint64),
        ("dry_ticks", c_uint64),
        ("late_chunks", c_uint64),
    )


LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)
FetchFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p, c_int, POINTER(Failure))
InferFunction = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Request), POINTER(Answer), POINTER(Failure))

_HANDLE, _RESULT, _FAILURE = c_void_p, POINTER(c_void_p), POINTER(Failure)
SIGNATURES: dict[str, tuple[Any, ...]] = {  # what each returns, and then what it takes
    "version": (c_char_p,),
    "free": (None, c_void_p),
    "options_new": (_HANDLE,),
    "options_free": (None, _HANDLE),
    "options_set": (c_int, _HANDLE, c_char_p, c_char_p, _FAILURE),
    "options_set_compile_option": (c_int, _HANDLE, c_char_p, c_char_p, _FAILURE),
    "options_set_logger": (None, _HANDLE, LogFunction, c_void_p),
    "options_set_fetcher": (None, _HANDLE, FetchFunction, c_void_p),
    "policy_open": (c_int, c_char_p, _HANDLE, _RESULT, _FAILURE),
    "policy_close": (None, _HANDLE),
    "policy_describe": (c_char_p, _HANDLE),
    "inspect": (c_int, c_char_p, _HANDLE, _RESULT, _FAILURE),
    "list_devices": (c_int, _RESULT, _FAILURE),
    "context_open": (c_int, _HANDLE, _RESULT, _FAILURE),
    "context_close": (None, _HANDLE),
    "queue_open": (c_int, _HANDLE, POINTER(QueueOptions), _RESULT, _FAILURE),
    "queue_close": (None, _HANDLE),
    "queue_open_remote": (
        c_int,
        c_char_p,
        InferFunction,
        LogFunction,
        c_void_p,
        POINTER(QueueOptions),
        _RESULT,
        _FAILURE,
    ),
    "queue_warnings": (POINTER(GuardWarning), _HANDLE, POINTER(c_size_t)),
    "queue_wait_for": (c_bool, _HANDLE, c_double),
    "queue_reset": (None, _HANDLE),
    "queue_get_report": (c_int, _HANDLE, POINTER(Report), _FAILURE),
    "bridge_open": (c_int, c_char_p, _RESULT, _FAILURE),
    "bridge_name_flags": (None, c_char_p),
    "bridge_close": (None, _HANDLE),
    "bridge_answer": (c_int, _HANDLE, _HANDLE, POINTER(Exchange), c_int, _FAILURE),
    "bridge_tick": (c_int, _HANDLE, _HANDLE, c_char_p, c_size_t, c_bool, c_void_p, _FAILURE),
}


def _load() -> ctypes.CDLL:
    path = NATIVE / ("libpirun-python.dylib" if sys.platform == "darwin" else "libpirun-python.so")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as problem:
        cure = "install the system library that it names" if path.exists() else "install pirun with pip"
        raise ImportError(f"pirun cannot load its library ({problem}); {cure}") from None
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"pirun_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


@contextmanager
def _raising_from_callbacks() -> Iterator[None]:
    """A signal's handler runs in the next Python code of the main thread. If that is a callback, ctypes would print and
    drop what the handler raises, such as KeyboardInterrupt."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raised: list[BaseException] = []
    usual_hook = sys.unraisablehook

    def keep(event: Any) -> None:
        if "ctypes callback" in (event.err_msg or "") and threading.current_thread() is threading.main_thread():
            raised.append(event.exc_value)
        else:
            usual_hook(event)

    try:
        sys.unraisablehook = keep
        yield
    finally:
        sys.unraisablehook = usual_hook
    if raised:
        raise raised[0]


def exception_for(status: int, failure: Failure) -> errors.Error:
    return errors.BY_STATUS.get(status, errors.Error)(failure.message.decode(errors="replace"))


def call(function: Any, *arguments: Any) -> bool:
    """Calls a function that ends in a pirun_error. False stands for PIRUN_NO_ACTION; other failures are raised."""
    failure = Failure()
    with _raising_from_callbacks():
        status: int = function(*arguments, failure)
    if status not in (0, NO_ACTION):
        raise exception_for(status, failure)
    return status == 0


def create(function: Any, *arguments: Any) -> c_void_p:
    """The same for a function that makes something."""
    made = c_void_p()
    call(function, *arguments, ctypes.byref(made))
    return made


def with_flags(message: str) -> str:
    """The library's message as the command line shows it, with flags in place of settings."""
    rewritten = ctypes.create_string_buffer(message.encode(errors="replace"))
    library.pirun_bridge_name_flags(rewritten)
    return rewritten.value.decode()
