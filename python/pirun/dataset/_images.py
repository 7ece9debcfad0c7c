"""Pictures that are stored as image files, inside a data file or beside it."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import BadFileError, Error, UnsupportedError
from ._folder import COPY_AGAIN, Folder

MAX_PIXELS = 8192 * 8192
FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF"]  # for some others, Pillow starts a program


def read_image(cell: object, folder: Folder, place: str) -> NDArray[np.uint8]:
    """`cell` is a row's value, which has the file's `bytes` or else its `path`."""
    fields = cell if isinstance(cell, dict) else {}
    content, name = fields.get("bytes"), fields.get("path")
    if isinstance(content, bytes):
        return _decode(io.BytesIO(content), place)
    if not isinstance(name, str):
        raise BadFileError(f"{place} has neither an image's bytes nor its path; {COPY_AGAIN}")
    # While it records, LeRobot refers to images by absolute paths.
    path = folder.file(name.removeprefix(f"{folder.root}/"))
    return _decode(path, str(path))


def _decode(source: Path | io.BytesIO, place: str) -> NDArray[np.uint8]:
    try:
        with Image.open(source, formats=FORMATS) as image:
            _check_supported(image, place)
            ImageOps.exif_transpose(image, in_place=True)  # as LeRobot's reader does
            return np.array(image.convert("RGB"))
    except Error:
        raise
    except UnidentifiedImageError:
        raise BadFileError(f"{place} is in none of the formats {', '.join(FORMATS)}; {COPY_AGAIN}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise BadFileError(f"{place} is a damaged image ({error}); {COPY_AGAIN}") from error


def _check_supported(image: Image.Image, place: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise UnsupportedError(f"{place} has more than pirun's limit of {MAX_PIXELS:,} pixels; scale it down")
    if image.mode.startswith(("I", "F")):
        raise UnsupportedError(f"{place} holds depth or other wide values, not colours; use another camera")
