"""Errors, summed as they come, so that no chunk is kept."""

import dataclasses
from typing import Any

import numpy as np

from .frames import Array, Frame


class Sums:
    """Of absolute errors, for each row of a chunk and each joint."""

    def __init__(self, horizon: int, ranges: Array) -> None:
        self.frames = 0
        self._ranges = ranges
        self._errors = np.zeros((horizon, len(ranges)))
        self._counts = np.zeros(horizon, np.int64)

    def add(self, frame: Frame, errors: Array) -> None:
        """`errors` has the frame's scored rows."""
        rows = np.flatnonzero(frame.is_scored)
        self._errors[rows] += errors
        self._counts[rows] += 1
        self.frames += 1

    def by_joint(self) -> list[float | None]:
        count = self._counts.sum()
        return [float(total / count) if count else None for total in self._errors.sum(axis=0)]

    def by_row(self) -> list[tuple[float | None, float | None]]:
        return [self._means(errors, int(count)) for errors, count in zip(self._errors, self._counts, strict=True)]

    def overall(self) -> dict[str, Any]:
        error, share = self._means(self._errors.sum(axis=0), int(self._counts.sum()))
        return {"mean_absolute_error": error, "share": share}

    def _means(self, totals: Array, count: int) -> tuple[float | None, float | None]:
        """The error and the share of range, over the joints."""
        if count == 0:
            return None, None
        return float(totals.mean() / count), float((totals / self._ranges).mean() / count)


@dataclasses.dataclass(slots=True)
class EpisodeScore:
    index: int
    task: str  # of its first frame
    frames: int = 0
    rows: int = 0
    error_sum: float = 0
    share_sum: float = 0

    def add(self, errors: Array, ranges: Array) -> None:
        self.frames += 1
        self.rows += len(errors)
        self.error_sum += float(errors.mean(axis=1).sum())
        self.share_sum += float((errors / ranges).mean(axis=1).sum())

    @property
    def share(self) -> float:
        return self.share_sum / self.rows

    def to_json(self) -> dict[str, Any]:
        error = self.error_sum / self.rows
        return {"index": self.index, "task": self.task, "frames": self.frames, "error": error, "share": self.share}
