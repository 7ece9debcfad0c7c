"""Time limits: one on the whole run, and one on each command, so that a hang costs only that command."""

import math
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness import Pirun

POLL_SECONDS = 0.2
SECONDS_TO_DIE = 3


class OutOfTime(Exception):
    """The run's time is spent. Unlike a hang, that is no failure."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.end = time.monotonic() + seconds

    def left(self) -> float:
        return self.end - time.monotonic()

    def expire(self) -> None:
        self.end = -math.inf

    def check(self) -> None:
        if self.left() <= 0:
            raise OutOfTime


def run_until(deadline: Deadline, timeout: float, command: list[Any], **options: Any) -> subprocess.CompletedProcess:
    """Unlike subprocess.run, this does not wait for ever for a process that is stuck in a driver and cannot die."""
    deadline.check()
    hung = Deadline(timeout)
    process = subprocess.Popen(command, errors="replace", **options)
    while min(deadline.left(), hung.left()) > 0:
        with suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=POLL_SECONDS)
            if process.returncode:
                deadline.check()  # Ctrl-C reaches the command too, and is no crash
            return subprocess.CompletedProcess(command, process.returncode, output, errors)
    process.kill()
    errors = ""
    with suppress(subprocess.TimeoutExpired):
        errors = process.communicate(timeout=SECONDS_TO_DIE)[1]
    deadline.check()
    raise AssertionError(f"no answer in {timeout:g} s; if it is only slow, raise --timeout. {errors}")


class LimitedPirun(Pirun):
    def __init__(self, folder: Path, deadline: Deadline, timeout: float) -> None:
        super().__init__(folder)
        self.deadline = deadline
        self.timeout = timeout

    def with_timeout_times(self, factor: float) -> "LimitedPirun":
        return LimitedPirun(self.folder, self.deadline, factor * self.timeout)

    def execute(self, command: list[Any], **options: Any) -> subprocess.CompletedProcess:
        done = run_until(self.deadline, self.timeout, command, **options)
        # --strict covers every other fallback.
        assert "capturing a CUDA graph failed" not in done.stderr, done.stderr
        return done
