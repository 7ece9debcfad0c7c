"""A result as a page: the program's own, with the data put into it."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._library import NATIVE
from ..errors import BadFileError, InputOutputError, NotFoundError

PAGE = NATIVE / "share/pirun/page.html"
ELEMENT = '<script id="report" type="application/json">{}</script>'
PLACEHOLDER = ELEMENT.format("null")
COMMON_PART = re.compile(r"pretrained_model|checkpoints?|last|[0-9]+|snapshots|[0-9a-f]{40}|train|val|test")


def _read_page() -> str:
    try:
        page = PAGE.read_text(encoding="utf-8")
    except OSError as problem:
        raise NotFoundError(f"--report: cannot read {PAGE}: {problem.strerror}; install pirun again") from None
    if page.count(PLACEHOLDER) != 1:
        raise BadFileError(f"--report: {PAGE} has no place for a report; install pirun again")
    return page


def short_name(name: str) -> str:
    """A report is sent on, so a path keeps only its end, from the last part that has a name of its own."""
    if not os.path.exists(name):
        return name
    path = Path(os.path.abspath(name))
    home = os.path.expanduser("~")
    parts = path.relative_to(home if path.is_relative_to(home) else path.anchor).parts
    telling = [position for position, part in enumerate(parts) if not COMMON_PART.fullmatch(part)]
    return "/".join(parts[max(telling, default=0) :]) or "."


class Report:
    def __init__(self, path: str) -> None:
        """Fails now, before the long work, if the report could not be written."""
        self._typed = path
        self._path = Path(os.path.realpath(path))
        self._page = _read_page()
        if self._path.exists() and not self._path.is_file():
            raise InputOutputError(f"--report: {path} is not a regular file")
        with self._naming_failures(), tempfile.TemporaryFile(dir=self._path.parent):
            pass

    def write(self, data: Mapping[str, Any]) -> None:
        dataset = data["dataset"] | {"name": short_name(data["dataset"]["name"])}
        shown = {**data, "model": short_name(data["model"]), "dataset": dataset}
        # Without a `<`, no text in the data can end the element.
        text = json.dumps(shown, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        page = self._page.replace(PLACEHOLDER, ELEMENT.format(text))
        partial = self._path.with_name(f".pirun-{os.urandom(8).hex()}")
        with self._naming_failures():
            try:
                partial.write_text(page, encoding="utf-8")
                partial.replace(self._path)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            raise InputOutputError(f"--report: cannot write {self._typed}: {problem.strerror}") from None
