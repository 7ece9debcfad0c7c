"""Reads and writes safetensors files with NumPy alone, which has no bfloat16 of its own."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

STORAGE = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "BOOL": "?"}


def encode(values: ArrayLike, dtype: str) -> NDArray[Any]:
    """Round to the nearest value of a stored type; bfloat16 comes back as its bits."""
    if dtype != "BF16":
        return np.asarray(values, STORAGE[dtype])
    bits = np.asarray(values, "<f4").view("<u4")
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, "<u2")


def decode(stored: NDArray[Any], dtype: str) -> NDArray[Any]:
    return np.left_shift(stored, 16, dtype="<u4").view("<f4") if dtype == "BF16" else stored


@dataclass(frozen=True)
class Pending:
    """A tensor to be written. Its encoded pieces are made as they are needed; without any, it is a hole of zeros."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]] = ()


def pending(values: ArrayLike, dtype: str = "F32") -> Pending:
    stored = encode(values, dtype)
    return Pending(dtype, stored.shape, [stored])


def write(path: Path, tensors: Mapping[str, Pending]) -> None:
    header: dict[str, Any] = {}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + math.prod(tensor.shape) * np.dtype(STORAGE[tensor.dtype]).itemsize
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)

    def fill(name: str) -> None:
        with partial.open("r+b") as file:
            file.seek(8 + len(text) + header[name]["data_offsets"][0])
            for piece in tensors[name].pieces:
                file.write(piece.tobytes())

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy releases the GIL while it makes a piece
        list(pool.map(fill, tensors))
    os.replace(partial, path)


@dataclass(frozen=True)
class Stored:
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int

    def read(self) -> NDArray[Any]:
        stored = np.fromfile(self.path, STORAGE[self.dtype], math.prod(self.shape), offset=self.offset)
        return decode(stored, self.dtype).reshape(self.shape)


def index(path: Path) -> dict[str, Stored]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        tensors[name] = Stored(path, entry["dtype"], tuple(entry["shape"]), 8 + length + start, end - start)
    return tensors
