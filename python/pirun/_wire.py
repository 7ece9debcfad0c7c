"""MessagePack with openpi's wrappers for NumPy. What a message means is for the request layer to say, which is in C."""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from .errors import RequestError

Observation = Mapping[str, Any]

PLAIN_DTYPE = re.compile(r"[<>|=][biufUS]\d{1,5}")

# The request layer ignores it under an unknown key, and refuses it under a known one.
UNREADABLE = msgpack.ExtType(0, b"")


def _wrap_array(array: NDArray[Any]) -> dict[bytes, Any]:
    is_view_of_frame = array.ndim == 3 and array.shape[0] == 3 != array.shape[1]
    if is_view_of_frame and array.transpose(1, 2, 0).flags.c_contiguous:  # as LeRobot's are; this spares a slow copy
        array = array.transpose(1, 2, 0)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data if array.nbytes else b""
    return {b"__ndarray__": True, b"data": data, b"dtype": array.dtype.str, b"shape": array.shape}


def _wrap_pillow_image(image: Any) -> dict[bytes, Any]:
    from PIL import ImageOps

    try:
        image.load()  # Pillow reads a file only when its pixels are needed
    except (OSError, ValueError) as problem:
        raise RequestError(f"an image of the observation cannot be read: {problem}") from None
    upright = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")):  # Pillow would clip these numbers to 255
        return _wrap_array(np.asarray(upright))
    pixels = np.asarray(upright.convert("RGB"))
    return _wrap_array(pixels) | {b"image_mode": image.mode}


def _wrap(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, deque):  # as a history is often kept
        return list(value)
    if isinstance(value, int):  # past 64 bits
        return UNREADABLE
    if hasattr(value, "getexif"):
        return _wrap_pillow_image(value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # such as a tensor on a GPU
        return UNREADABLE
    if array.dtype == object and isinstance(value, np.ndarray):
        return array.tolist() if array.ndim else [array.item()]
    if not PLAIN_DTYPE.fullmatch(array.dtype.str) or array.dtype.str[1:] == "f16":
        return UNREADABLE
    return array.item() if isinstance(value, np.generic) else _wrap_array(array)


def pack(message: Observation) -> bytes:
    try:
        return bytes(msgpack.packb(message, default=_wrap, unicode_errors="surrogatepass"))
    except RequestError:
        raise
    except (ValueError, RecursionError) as problem:
        raise RequestError(f"the observation is too large, or nested without end: {problem}") from None


def pack_request(observation: Observation, keywords: Mapping[str, Any]) -> bytes:
    """A keyword replaces the observation's key. None does not, but still names it, as `previous=None` must."""
    if not isinstance(observation, Mapping):
        raise RequestError(f"an observation is a dictionary, not {type(observation).__name__}")
    message = dict(observation)
    for name, value in keywords.items():
        if value is not None:
            message.pop(name.encode(), None)  # type: ignore[call-overload]
            message[name] = value
        elif name in ("previous", "played") and name.encode() not in message:  # type: ignore[comparison-overlap]
            message.setdefault(name, None)
    return pack(message)


def reopen(message: bytes) -> dict[str, Any]:
    """Undoes `pack` as far as packing it again needs. Arrays stay in their wrappers."""
    return dict(msgpack.unpackb(message, strict_map_key=False, use_list=False, unicode_errors="surrogatepass"))


def _unwrap(fields: dict[Any, Any]) -> object:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" in fields and PLAIN_DTYPE.fullmatch(fields[b"dtype"]):
        return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"])
    return fields


def unpack(reply: bytes) -> dict[str, Any]:
    """Its arrays are read-only. It raises ValueError for what is no reply."""
    try:
        return dict(msgpack.unpackb(reply, object_hook=_unwrap, strict_map_key=False, unicode_errors="surrogateescape"))
    except (KeyError, TypeError, OverflowError) as problem:
        raise ValueError(repr(problem)) from None
