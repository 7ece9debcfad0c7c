"""One loaded policy, run in batches."""

import itertools
import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..errors import Error, NotFiniteError
from ..policy import Policy
from .frames import Frame

Tag = TypeVar("Tag")
Reply = dict[str, Any] | None  # None where the network gave NaN or infinity

WARM_UP_SECONDS = 1.0
WARM_UP_CALLS = 6
MOST_TIMES = 1000


class Runner:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._times: deque[float] = deque(maxlen=MOST_TIMES)

    @property
    def chunk_seconds(self) -> float:
        """Of one observation alone, which is what a robot waits for."""
        return statistics.median(self._times)

    def warm_up(self, frame: Frame) -> None:
        """Also gives a first time. A slow policy's first call is close enough, unless no later one will run alone."""
        least_calls = 1 if self._policy.max_batch == 1 else 2
        deadline = time.monotonic() + WARM_UP_SECONDS
        for call in range(WARM_UP_CALLS):
            if call >= least_calls and time.monotonic() > deadline:
                break
            self._infer([(frame, frame.observation)])
        if len(self._times) > 1:
            self._times.popleft()

    def run(self, requests: Iterable[tuple[Frame, Mapping[str, Any], Tag]]) -> Iterator[tuple[Frame, Reply, Tag]]:
        waiting = iter(requests)
        while batch := list(itertools.islice(waiting, self._policy.max_batch)):
            replies = self._infer([(frame, observation) for frame, observation, _ in batch])
            for (frame, _, tag), reply in zip(batch, replies, strict=True):
                yield frame, reply, tag

    def _infer(self, batch: list[tuple[Frame, Mapping[str, Any]]]) -> list[Reply]:
        """In a dry run the guard refuses nothing and clamps nothing, and returns its refusals as warnings."""
        start = time.perf_counter()
        results = self._policy.infer_batch([observation for _, observation in batch], dry_run=True)
        if len(batch) == 1:
            self._times.append(time.perf_counter() - start)
        for (frame, _), result in zip(batch, results, strict=True):
            if isinstance(result, Error) and not isinstance(result, NotFiniteError):
                raise type(result)(f"{frame.place}: {result}")
        return [None if isinstance(result, Error) else result for result in results]
