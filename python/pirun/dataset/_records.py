"""Metadata as records whose fields are checked as they are read."""

import json
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeGuard

from ..errors import BadFileError, UnsupportedError
from ._folder import COPY_AGAIN, reading

MAX_JSON_BYTES = 16 << 20  # of a JSON file, or of one line of a JSON Lines file
MAX_NUMBER = 2**53  # float64 holds every integer up to here


def is_text(value: object) -> TypeGuard[str]:
    """JSON can spell half a surrogate pair, which no caller could print or send."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value <= MAX_NUMBER


class Record:
    """A JSON object or a table's row. `place` says where it is, for messages."""

    def __init__(self, fields: object, place: str) -> None:
        if not isinstance(fields, dict):
            raise BadFileError(f"{place} must be a JSON object, not {reprlib.repr(fields)}; correct it")
        self.fields: dict[str, Any] = fields
        self.place = place

    def wrong(self, key: str, expected: str) -> BadFileError:
        if key not in self.fields:
            return BadFileError(f"{self.place} has no {key!r}; add it, as {expected}")
        return BadFileError(f"{self.place} has {reprlib.repr(self.fields[key])} as {key!r}; it must be {expected}")

    def count(self, key: str) -> int:
        value = self.fields.get(key)
        if isinstance(value, float) and value.is_integer():  # pandas turns integers into floats when it joins tables
            value = int(value)
        if not is_count(value):
            raise self.wrong(key, "a whole number, 0 or more")
        return value

    def number(self, key: str) -> float:
        value = self.fields.get(key)
        if not isinstance(value, int | float) or not abs(value) <= MAX_NUMBER:
            raise self.wrong(key, "a finite number")
        return float(value)

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        if not is_text(value):
            raise self.wrong(key, "text")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.fields.get(key)
        if not isinstance(value, list) or not all(map(is_text, value)):
            raise self.wrong(key, "a list of texts")
        return tuple(value)

    def record(self, key: str) -> "Record":
        if not isinstance(self.fields.get(key), dict):
            raise self.wrong(key, "a JSON object")
        outer = self.place.removesuffix(",")
        return Record(self.fields[key], f"{outer}, in {key!r},")


def _parse(content: bytes, place: str) -> Record:
    if len(content) > MAX_JSON_BYTES:
        raise UnsupportedError(f"{place} is over pirun's limit of {MAX_JSON_BYTES >> 20} MiB; make it smaller")
    try:
        fields = json.loads(content)  # given bytes, it skips a byte order mark
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{place} is not valid JSON ({error}); correct it, or {COPY_AGAIN}") from None
    return Record(fields, place)


def read_json(path: Path) -> Record:
    with reading(path), path.open("rb") as file:
        return _parse(file.read(MAX_JSON_BYTES + 1), str(path))


def read_json_lines(path: Path) -> Iterator[Record]:
    with reading(path), path.open("rb") as file:
        lines = iter(lambda: file.readline(MAX_JSON_BYTES + 1), b"")
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield _parse(line, f"line {number} of {path}")
