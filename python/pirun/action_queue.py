"""The library's action queue."""

import dataclasses
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p

import numpy as np
from numpy.typing import NDArray

from ._handle import PolicyHandle
from ._library import QueueOptions, Report, call, create, library
from ._observation import Inputs, Observation, Prepared, as_integer
from .errors import ArgumentError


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


def _close_queue(queue: c_void_p, policy: PolicyHandle, lock: threading.Lock) -> None:
    if not policy.is_forked:
        with lock:
            library.pirun_queue_close(queue)
        policy.release()


class ActionQueue:
    """Made by `Policy.action_queue`."""

    def __init__(self, policy: PolicyHandle, inputs: Inputs, rtc: bool, interval: int | None, min_delay: int) -> None:
        try:
            rows = 0 if interval is None else as_integer(interval, 1)
            options = QueueOptions(interval=rows, min_delay=as_integer(min_delay, 0), without_rtc=not rtc)
        except (TypeError, ValueError) as problem:
            raise ArgumentError(f"interval and min_delay count ticks: {problem}") from None
        self._policy, self._inputs, self._lock = policy, inputs, threading.Lock()
        policy.acquire()
        try:
            self._queue = create(library.pirun_queue_open, policy.pointer, options)
        except BaseException:
            policy.release()
            raise
        # This also runs at exit, so that the queue's thread never logs into an interpreter that has gone.
        self._close = weakref.finalize(self, _close_queue, self._queue, policy, self._lock)

    @contextmanager
    def _using(self) -> Iterator[c_void_p]:
        self._policy.check_process()
        with self._lock:
            if not self._close.alive:
                raise ArgumentError("the queue is closed")
            yield self._queue

    def tick(self, observation: Observation | None) -> NDArray[np.float32] | None:
        """This instant's action, or None if there is none and the robot should hold still. It never waits.

        Call it once in every control period. Once an inference has failed, it raises that error until `reset`.
        """
        chunking = {"previous": None}  # the queue supplies it
        prepared = None if observation is None else Prepared(self._inputs, observation, chunking)
        action = np.empty(self._inputs.action_width, np.float32)
        with self._using() as queue:
            ready = call(
                library.pirun_queue_tick, queue, prepared and prepared.request, action.ctypes.data, action.size
            )
        return action if ready else None

    def wait(self) -> None:
        """Returns when no inference is under way. For a simulator, whose clock can stop."""
        with self._using() as queue:
            library.pirun_queue_wait(queue)

    def reset(self) -> None:
        """Starts an episode: forgets the actions in hand or on their way, and any error."""
        with self._using() as queue:
            library.pirun_queue_reset(queue)

    @property
    def report(self) -> QueueReport:
        report = Report()
        with self._using() as queue:
            call(library.pirun_queue_get_report, queue, report)
        return QueueReport(**{field.name: getattr(report, field.name) for field in dataclasses.fields(QueueReport)})

    def close(self) -> None:
        """Waits for an inference that is under way."""
        self._close()

    def __enter__(self) -> "ActionQueue":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
