"""The library's action queue."""

import ctypes
import dataclasses
import operator
import threading
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _wire
from ._handle import Handle
from ._library import QueueOptions, Report, call, library
from ._requests import RequestLayer
from .errors import ArgumentError

WAIT_SLICE = 0.05  # seconds between chances for Python to handle a signal


@dataclasses.dataclass(frozen=True)
class QueueReport:
    """The counts run from when the queue was opened."""

    rows_left: int
    delay: int  # the ticks that the latest inference took
    expected_delay: int
    inferring: bool
    wants_observation: bool  # if not, the next tick has no use for one
    ticks: int
    chunks: int
    dry_ticks: int  # without an action, apart from those before an episode's first chunk
    late_chunks: int  # took over after more rows than real-time chunking had held fixed


def _ticks(name: str, value: Any, least: int) -> int:
    try:
        count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        count = -1
    if not least <= count < 2**31:
        raise ArgumentError(f"{name} counts ticks, so it must be a whole number from {least} up, not {value!r}")
    return count


def queue_options(rtc: bool, interval: int | None, min_delay: int, max_gap: float | None) -> QueueOptions:
    if max_gap is not None and not (isinstance(max_gap, int | float) and max_gap > 0):
        raise ArgumentError(f"max_gap must be a number of seconds above 0, or math.inf, not {max_gap!r}")
    rows = 0 if interval is None else _ticks("interval", interval, 1)
    ticks = _ticks("min_delay", min_delay, 0)
    return QueueOptions(interval=rows, min_delay=ticks, without_rtc=not rtc, max_gap=max_gap or 0)


class ActionQueue:
    """Made by `Policy.action_queue` or `RemotePolicy.action_queue`."""

    def __init__(self, queue: c_void_p, requests: RequestLayer, is_remote: bool, release: Callable[[], None]) -> None:
        """`release` is called once the native queue has been closed."""

        def free() -> None:
            library.pirun_queue_close(queue)
            release()

        self._handle = Handle(queue, "queue", free)
        self._requests, self._is_remote = requests, is_remote
        self._turn = threading.RLock()  # for all but waiting, which the library lets any thread do at any time
        # This also runs at exit, so that the queue's thread never calls into an interpreter that has gone.
        self._close = weakref.finalize(self, self._handle.close)

    def tick(self, observation: _wire.Observation | None) -> NDArray[np.float32] | None:
        """This instant's action, or None if there is none and the robot should hold still. It never waits.

        Call it once in every control period, and for a policy with a memory always with an observation. Once an
        inference has failed or a state has been refused, it raises that error until `reset`.
        """
        message = None if observation is None else _wire.pack_request(observation, {})
        with self._handle.using() as queue, self._turn:
            return self._requests.tick(queue, message, self._is_remote)

    @property
    def warnings(self) -> list[dict[str, str]]:
        """The last tick's, with those of the chunk that is playing."""
        count = ctypes.c_size_t()
        with self._handle.using() as queue, self._turn:
            items = library.pirun_queue_warnings(queue, count)[: count.value]
            return [{name: getattr(item, name).decode() for name in ("code", "subject", "message")} for item in items]

    def wait(self) -> None:
        """Returns when no inference is under way, or the queue is closed. The wait does not count as a gap in ticks."""
        with self._handle.using() as queue:
            while not self._handle.is_closed and not library.pirun_queue_wait_for(queue, WAIT_SLICE):
                pass

    def reset(self) -> None:
        """Starts an episode: forgets the actions in hand or on their way, the history, and any error."""
        with self._handle.using() as queue, self._turn:
            library.pirun_queue_reset(queue)

    @property
    def report(self) -> QueueReport:
        report = Report()
        with self._handle.using() as queue, self._turn:
            call(library.pirun_queue_get_report, queue, report)
        return QueueReport(**{field.name: getattr(report, field.name) for field in dataclasses.fields(QueueReport)})

    def close(self) -> None:
        """Waits for an inference that is under way. While another call is using the queue, that call does."""
        self._close()

    def __enter__(self) -> "ActionQueue":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
