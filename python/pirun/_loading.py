"""Settings, callbacks and names on their way into the library."""

import logging
import os
import subprocess
from collections.abc import Mapping
from ctypes import c_void_p
from pathlib import Path
from typing import Any

from ._library import DEMO, LOG_WARNING, PROGRAM, FetchFunction, LogFunction, call, create, library
from .errors import ArgumentError, InputOutputError, NotFoundError, OutOfMemoryError

PathLike = str | os.PathLike[str]
Setting = PathLike | int | bool | list[str] | None  # a list is a flag that is repeated

logger = logging.getLogger("pirun")

# Keeps ONNX Runtime from uploading usage data. It is set at import, as other threads may read the variables later.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _forward_message(_user: object, level: int, message: bytes) -> None:
    logger.log(logging.WARNING if level == LOG_WARNING else logging.INFO, "%s", message.decode(errors="replace"))


LOG = LogFunction(_forward_message)

FETCH_FLAGS: tuple[list[str], ...] = ([], ["--tokenizer-only"], ["--backbone-only"])  # for each pirun_fetch_kind


def download(name: str, revision: str, kind: int) -> None:
    """The library opens no connection, so this runs the command, which has the downloader."""
    command = [str(PROGRAM), "download", name, f"--revision={revision}", "--allow-cached", *FETCH_FLAGS[kind]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace") as process:
        problem = None
        try:
            for line in process.stderr or ():
                message = line.strip().removeprefix("pirun: ")
                if message.startswith("error: "):
                    problem = message.removeprefix("error: ")
                else:
                    level = logging.WARNING if message.startswith("warning: ") else logging.INFO
                    logger.log(level, "%s", message.removeprefix("warning: "))
        except BaseException:
            process.kill()
            raise
    if process.returncode != 0:
        raise NotFoundError(problem) if problem else InputOutputError(f"the download of {name} was cut short")


class _Fetcher:
    """An exception cannot pass through C, so one such as KeyboardInterrupt is kept here meanwhile."""

    def __init__(self) -> None:
        self.interruption: BaseException | None = None

    def __call__(self, _user: object, repository: bytes, revision: bytes, kind: int, failure: Any) -> int:
        try:
            download(os.fsdecode(repository), os.fsdecode(revision), kind)
        except NotFoundError as problem:
            failure.contents.message = str(problem).encode()[:2000]
            return 4
        except BaseException as problem:
            self.interruption = problem
            return 7
        return 0


def _encode(name: str, value: object) -> bytes:
    if not isinstance(value, str | int | os.PathLike) and not hasattr(value, "__index__"):
        raise ArgumentError(f"{name} must be a string, a path, a whole number or a bool, not {type(value).__name__}")
    encoded = os.fsencode(value if isinstance(value, str | os.PathLike) else str(value).lower())
    if b"\0" in encoded:
        raise ArgumentError(f"{name} has a NUL character")
    return encoded


def _resolve(model: PathLike) -> PathLike:
    if model != "demo":
        return os.path.expanduser(model)
    if Path("demo/config.json").exists():
        logger.warning('"demo" is the policy that comes with pirun; write "./demo" for the folder here')
    return DEMO


def load(
    function: Any, model: PathLike, settings: Mapping[str, Setting], compile_options: Mapping[str, Setting] | None
) -> c_void_p:
    """Calls pirun_policy_open or pirun_inspect."""
    options = library.pirun_options_new()
    if not options:
        raise OutOfMemoryError("out of memory")
    fetcher = _Fetcher()
    fetch = FetchFunction(fetcher)
    setters = (library.pirun_options_set, settings), (library.pirun_options_set_compile_option, compile_options or {})
    try:
        library.pirun_options_set_logger(options, LOG, None)
        library.pirun_options_set_fetcher(options, fetch, None)
        for setter, values in setters:
            for name, value in values.items():
                for item in value if isinstance(value, list) else [value] * (value is not None):
                    call(setter, options, _encode("a name", name), _encode(name, item))
        return create(function, _encode("the model", _resolve(model)), options)
    finally:
        library.pirun_options_free(options)
        if fetcher.interruption:
            raise fetcher.interruption
