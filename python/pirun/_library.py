"""pirun.h for ctypes, which releases the GIL during every call."""

import ctypes
import os
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from . import errors

# A wheel's folder is laid out as a build folder is, so either will do.
NATIVE = Path(os.environ.get("PIRUN_NATIVE_DIR") or Path(__file__).parent / "native").absolute()
PROGRAM = NATIVE / "pirun"
DEMO = NATIVE / "share/pirun/demo"

NO_ACTION = 11
LOG_WARNING = 1
FETCH_TOKENIZER = 1


class Failure(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 2048))


class Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[Any]] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class Image(Sized):
    _fields_ = (
        ("key", c_char_p),
        ("pixels", c_void_p),
        ("width", c_int),
        ("height", c_int),
        ("row_stride", c_size_t),
        ("type", c_int),
        ("layout", c_int),
        ("order", c_int),
    )


class State(Sized):
    _fields_ = (("key", c_char_p), ("values", c_void_p), ("count", c_size_t))


class Request(Sized):
    _fields_ = (
        ("prompt", c_char_p),
        ("states", POINTER(State)),
        ("state_count", c_size_t),
        ("images", POINTER(Image)),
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
    )


class QueueOptions(Sized):
    _fields_ = (("interval", c_int), ("min_delay", c_int), ("without_rtc", c_bool))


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
    "infer": (c_int, _HANDLE, POINTER(Request), c_void_p, c_size_t, _FAILURE),
    "queue_open": (c_int, _HANDLE, POINTER(QueueOptions), _RESULT, _FAILURE),
    "queue_close": (None, _HANDLE),
    "queue_tick": (c_int, _HANDLE, POINTER(Request), c_void_p, c_size_t, _FAILURE),
    "queue_wait": (None, _HANDLE),
    "queue_reset": (None, _HANDLE),
    "queue_get_report": (c_int, _HANDLE, POINTER(Report), _FAILURE),
}


def _load() -> ctypes.CDLL:
    path = NATIVE / ("libpirun.dylib" if sys.platform == "darwin" else "libpirun.so")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as problem:
        cure = "install the system library that it names" if path.exists() else "install pirun with `pip install .`"
        raise ImportError(f"pirun cannot load its library ({problem}); {cure}") from None
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"pirun_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


def call(function: Any, *arguments: Any) -> bool:
    """Calls a function that ends in a pirun_error. False stands for PIRUN_NO_ACTION; other failures are raised."""
    failure = Failure()
    status: int = function(*arguments, failure)
    if status not in (0, NO_ACTION):
        raise errors.BY_STATUS.get(status, errors.Error)(failure.message.decode(errors="replace"))
    return status == 0


def create(function: Any, *arguments: Any) -> c_void_p:
    """The same for a function that makes something."""
    made = c_void_p()
    call(function, *arguments, ctypes.byref(made))
    return made
