"""Writes each result at once, to the terminal and to a file, so that a run that is cut off still tells something."""

import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from limits import OutOfTime

REPEATED_FAILURES = 10


def open_results(path: Path | None) -> TextIO:
    """By default a new file in the working folder or, if that is read-only, in the temporary one."""
    if path is None:
        name = time.strftime("pirun-check-%Y%m%d-%H%M%S.txt")
        with suppress(OSError):
            return open(Path.cwd() / name, "w", encoding="utf-8")
        path = Path(tempfile.gettempdir(), name)
    try:
        return open(path, "w", encoding="utf-8")
    except OSError as error:
        sys.exit(f"cannot write {path}: {error.strerror}; name another file with --results")


class Report:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.start = time.monotonic()
        self.lock = threading.Lock()
        self.passed = 0
        self.failures: list[str] = []
        self.unfinished: list[str] = []

    def say(self, text: str) -> None:
        with self.lock:
            for stream in (self.file, sys.stdout):
                print(text, file=stream, flush=True)

    def progress(self, text: str) -> None:
        self.say(f"{time.monotonic() - self.start:6.1f} s  {text}")

    def succeed(self, name: str, error: float) -> None:
        with self.lock:
            self.passed += 1
        self.progress(f"{name}: passed, error {error:.1e}")

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Whatever goes wrong inside costs only this step."""
        try:
            yield
        except OutOfTime:
            self.unfinished.append(name)
        except Exception as error:
            cause = str(error) if isinstance(error, AssertionError) else repr(error)
            failure = f"{name}: FAILED: {' '.join(cause.split())}"
            self.failures.append(failure)
            self.progress(failure)

    def summarize(self) -> None:
        for failure in self.failures[:REPEATED_FAILURES]:
            self.say(failure)
        for name, count in Counter(self.unfinished).items():
            self.say(f"No time for {name}" + (f" ({count} of them)" if count > 1 else ""))
        counts = f"{self.passed} passed, {len(self.failures)} failed, {len(self.unfinished)} not run"
        self.say(f"{counts}, in {time.monotonic() - self.start:.0f} s. The results are in {self.file.name}")
