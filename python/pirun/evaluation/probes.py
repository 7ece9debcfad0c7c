"""Runs a few frames again: with other noise, and with the cameras in other orders."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .console import Progress
from .findings import Finding, percent
from .frames import Array, Frame, Source
from .runner import Runner
from .scores import Sums
from .selection import Selection, count_frames, sample

Order = tuple[str, ...]  # for each of the policy's cameras, the one whose picture it gets

FEWEST_PROBES = 4
MOST_PROBES = 64

# A swap fits clearly better if it leaves this much of the error at most, and wins on this many of the frames.
CLEARLY_BETTER = 0.75
USUALLY = 0.75
FEWEST_FOR_VERDICT = 3


def count_probes(frames: int) -> int:
    return min(frames, max(FEWEST_PROBES, frames // 4), MOST_PROBES)


def other_orders(source: Source) -> list[Order]:
    """Every order of up to three cameras. Of more there would be too many, so only pairs are swapped."""
    names = tuple(source.keys.cameras)
    if len(names) <= 3:
        return list(itertools.permutations(names))[1:]
    return [tuple({a: b, b: a}.get(name, name) for name in names) for a, b in itertools.combinations(names, 2)]


def _reorder(observation: Mapping[str, Any], cameras: Order, order: Order) -> dict[str, Any]:
    moved = {name: observation[other] for name, other in zip(cameras, order, strict=True) if other in observation}
    if "history" in observation:
        moved["history"] = [_reorder(past, cameras, order) for past in observation["history"]]
    return {**observation, **moved}


class Probes:
    def __init__(self, source: Source, selection: Selection, ranges: Array) -> None:
        self.seed_spread = Sums(source.recipe["actions"]["horizon"], ranges)
        self.errors = Sums(source.recipe["actions"]["horizon"], ranges)  # the policy's, on the same frames
        self._source = source
        self._ranges = ranges
        self._selection = sample(selection, count_probes(count_frames(selection)))
        self._wanted = {(episode.index, row) for episode, rows in self._selection for row in rows}
        self._chunks: dict[tuple[int, int], NDArray[Any]] = {}
        self._shares: dict[Order, list[tuple[float, float]]] = {order: [] for order in other_orders(source)}

    @property
    def call_count(self) -> int:
        return len(self._wanted) * (1 + len(self._shares))

    def offer(self, frame: Frame, chunk: NDArray[Any]) -> None:
        """Keeps the usual chunk of a frame that will be run again."""
        if (frame.episode.index, frame.row) in self._wanted:
            self._chunks[frame.episode.index, frame.row] = chunk

    def run(self, runner: Runner, progress: Progress) -> None:
        for frame, reply, order in runner.run(self._requests()):
            progress.advance()
            if reply is None:
                continue
            usual = self._chunks[frame.episode.index, frame.row]
            if order is None:
                self.seed_spread.add(frame, frame.distance(reply["actions"], usual))
                self.errors.add(frame, frame.distance(usual, frame.recorded))
            else:
                self._shares[order].append((self._share(frame, usual), self._share(frame, reply["actions"])))

    def findings(self) -> list[Finding]:
        winners = [order for order, shares in self._shares.items() if self._fits_better(np.array(shares))]
        if not winners:
            return []
        best = min(winners, key=lambda order: sum(swapped for _, swapped in self._shares[order]))
        usual, swapped = np.mean(self._shares[best], axis=0)
        cameras = self._source.keys.cameras
        flags = [f"--map {cameras[other]}={name}" for name, other in zip(cameras, best, strict=True) if other != name]
        message = (
            f"The cameras fit better when swapped: on {len(self._shares[best])} frames the error falls from "
            f"{percent(usual)} to {percent(swapped)} of the range. Evaluate with {' '.join(flags)}, and check which "
            "camera has which name on the robot."
        )
        return [Finding(code="swapped-cameras", message=message)]

    def _requests(self) -> Iterator[tuple[Frame, dict[str, Any], Order | None]]:
        cameras = tuple(self._source.keys.cameras)
        for frame in self._source.frames(self._selection):
            if (frame.episode.index, frame.row) not in self._chunks:
                continue
            noise = self._source.noise(self._source.seed + 1, frame.episode, frame.row)
            yield frame, frame.observation | {"noise": noise}, None
            for order in self._shares:
                yield frame, _reorder(frame.observation, cameras, order), order

    def _share(self, frame: Frame, chunk: NDArray[Any]) -> float:
        return float((frame.distance(chunk, frame.recorded) / self._ranges).mean())

    @staticmethod
    def _fits_better(shares: Array) -> bool:
        if len(shares) < FEWEST_FOR_VERDICT:
            return False
        usual, swapped = shares.T
        return bool(swapped.sum() < CLEARLY_BETTER * usual.sum() and np.mean(swapped < usual) >= USUALLY)
