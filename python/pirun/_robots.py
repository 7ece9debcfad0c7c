"""Tells the robots of a batch apart, so that the guard judges each by its own past."""

import ctypes
from collections.abc import Hashable, Iterable

from ._library import History, Sender
from .errors import ArgumentError

_NO_HISTORY = bytes(ctypes.sizeof(History))


def name_robots(robots: Iterable[Hashable] | None, count: int) -> list[Hashable]:
    """A name for each of `count` observations; by default its position."""
    try:
        names: list[Hashable] = list(range(count) if robots is None else robots)
        distinct = set(names)
    except TypeError:
        raise ArgumentError("robots must be a list of numbers or strings, with one for each observation") from None
    if len(names) != count:
        raise ArgumentError(f"robots has {len(names)} names for {count} observations; give one for each")
    if len(distinct) != count:
        repeated = next(name for name in names if names.count(name) > 1)
        raise ArgumentError(f"robots has {repeated} more than once; a batch takes one observation of each robot")
    return names


class Histories:
    """A call works on a copy of a robot's history, so threads need no lock."""

    def __init__(self) -> None:
        self._saved: dict[Hashable, bytes] = {}

    def sender(self, robot: Hashable, dry_run: bool) -> Sender:
        history = History.from_buffer_copy(self._saved.get(robot, _NO_HISTORY))
        name = f"robot {robot}".encode(errors="replace")
        return Sender(name=name, history=ctypes.pointer(history), dry_run=dry_run)

    def save(self, robot: Hashable, sender: Sender) -> None:
        self._saved[robot] = bytes(sender.history.contents)
