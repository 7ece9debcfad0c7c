"""An exception for each status of the C API. Each is also the built-in exception that a caller would expect."""

from typing import NoReturn


class Error(Exception):
    """The base of all of pirun's exceptions, and by itself a fault in pirun."""

    def __getitem__(self, _key: object) -> NoReturn:
        """`Policy.infer_batch` puts an error in the place of a result. Code that takes it for one gets the cause."""
        raise self

    def get(self, _key: object, _default: object = None) -> NoReturn:
        raise self


class ArgumentError(Error, ValueError):
    """A wrong call, setting or option."""


class RequestError(Error, ValueError):
    """An observation that does not fit the policy, or a call that the guard refuses. The policy stays usable."""


class BadFileError(Error, ValueError):
    """A damaged or inconsistent file."""


class NotFoundError(Error, FileNotFoundError):
    """An absent file or device."""


class UnsupportedError(Error, NotImplementedError):
    """A feature that pirun or the device lacks."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device ran out of memory."""


class InputOutputError(Error, OSError):
    """A read, a write or a download failed."""


class DeviceError(Error, RuntimeError):
    """The device failed; open the policy again."""


class NotFiniteError(Error, ArithmeticError):
    """The network gave NaN or infinity, so there are no actions."""


class ServerError(Error, RuntimeError):
    """A server could not be reached, or refused a request."""


class NoAnswerError(ServerError):
    """A server is down, restarting or too slow, so a later request may succeed."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: RequestError,
    3: BadFileError,
    4: NotFoundError,
    5: UnsupportedError,
    6: OutOfMemoryError,
    7: InputOutputError,
    8: DeviceError,
    9: NotFiniteError,
    12: ServerError,
}
