"""A result as a page: the program's own, with the data put into it."""

import json
import os
import signal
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


def _read_page() -> str:
    try:
        page = PAGE.read_text(encoding="utf-8")
    except OSError as problem:
        raise NotFoundError(f"--report: cannot read {PAGE}: {problem.strerror}; install pirun again") from None
    if page.count(PLACEHOLDER) != 1:
        raise BadFileError(f"--report: {PAGE} has no place for a report; install pirun again")
    return page


@contextmanager
def _signals_put_off() -> Iterator[None]:
    """Ctrl-C ends this process at once, which would leave a file half written."""
    caught: list[int] = []
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    usual = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)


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
        # Without a `<`, no text in the data can end the element.
        text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        page = self._page.replace(PLACEHOLDER, ELEMENT.format(text))
        partial = self._path.with_name(f".pirun-{os.urandom(8).hex()}")
        with self._naming_failures(), _signals_put_off():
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
