"""Notes, warnings, errors and progress on standard error, in the form that the program gives them."""

import contextlib
import logging
import os
import sys
import time
import unicodedata

from .._library import with_flags

BAR_WIDTH = 24
FIRST_DRAW_SECONDS = 0.25
REDRAW_SECONDS = 0.1
UNPRINTABLE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
DIRECTION_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")

_is_bar_shown = False


def printable(line: str) -> str:
    """A dataset's text must not move the cursor, start a line of its own or turn the rest of one around."""
    return "".join(
        "?"
        if unicodedata.category(character) in UNPRINTABLE_CATEGORIES or character in DIRECTION_CONTROLS
        else character
        for character in line
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def write_all(descriptor: int, data: str | bytes) -> None:
    """Without a buffer, which Python would try to empty once more as it ends, and complain."""
    rest = memoryview(data.encode(sys.getfilesystemencoding(), "replace") if isinstance(data, str) else data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # the work goes on if nobody reads its notes
        write_all(2, text)


def clear_progress() -> None:
    global _is_bar_shown
    if _is_bar_shown:
        _write("\r\033[K")
    _is_bar_shown = False


def show_progress(line: str) -> None:
    global _is_bar_shown
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        _write(f"\r{line}\033[K")
        _is_bar_shown = True


def say(line: str) -> None:
    clear_progress()
    _write(with_flags(printable(line)) + "\n")


def note(message: str) -> None:
    say(f"pirun: {message}")


def warn(message: str) -> None:
    say(f"pirun: warning: {message}")


def error(message: str) -> None:
    say(f"pirun: error: {message}")


def duration_text(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"


class _Log(logging.Handler):
    """Shows each message once, although a policy is loaded several times."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._shown:
            self._shown.add(message)
            (warn if record.levelno >= logging.WARNING else note)(message)


def show_log() -> None:
    logger = logging.getLogger("pirun")
    logger.addHandler(_Log())
    logger.setLevel(logging.INFO)
    logger.propagate = False


class Progress:
    def __init__(self, task: str, total: int) -> None:
        self._task = task
        self._total = total
        self._done = 0
        self._start = time.monotonic()
        self._next_draw = self._start + FIRST_DRAW_SECONDS

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        if now < self._next_draw:
            return
        self._next_draw = now + REDRAW_SECONDS
        fraction = min(self._done / self._total, 1)
        bar = ("#" * int(fraction * BAR_WIDTH)).ljust(BAR_WIDTH, ".")
        left = (now - self._start) * (1 - fraction) / fraction
        show_progress(f"{self._task} [{bar}] {int(100 * fraction):3d}%, {duration_text(left)} left")
