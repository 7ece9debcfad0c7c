"""The few episodes and frames that a report shows. Their chunks are kept as they pass, so none is computed twice."""

import base64
import dataclasses
import io
import math
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..dataset import Episode
from .frames import Array, Frame, Source
from .scores import EpisodeScore
from .selection import Selection, spread

WORST_FRAMES = 6
PICTURE_SIDE = 320
TRACE_ROWS = 1000
TRACE_CHUNKS = 40
TYPICAL_CANDIDATES = 15  # the median is known only at the end, so the nearest of these stands for it


def _rows(values: NDArray[Any]) -> list[list[float | None]]:
    return [[float(f"{value:.7g}") if math.isfinite(value) else None for value in row] for row in values.tolist()]


def _picture_url(pixels: NDArray[np.uint8]) -> str:
    picture = Image.fromarray(pixels)
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


@dataclasses.dataclass(frozen=True)
class _BadFrame:
    episode: Episode
    row: int
    task: str
    error: float
    share: float
    recorded: Array
    predicted: NDArray[Any]


class WorstFrames:
    """Neighbours show the same mistake, so only the worst within half a chunk counts.

    A mean over a few rows is often extreme, so frames with under half a chunk count only if there are no others.
    """

    def __init__(self, source: Source, ranges: Array) -> None:
        self._source = source
        self._ranges = ranges
        self._kept: list[_BadFrame] = []
        self._has_long_frames = False

    def offer(self, frame: Frame, chunk: NDArray[Any], errors: Array) -> None:
        reach = len(chunk) / 2
        is_long = len(errors) >= reach
        if self._has_long_frames and not is_long:
            return
        if is_long and not self._has_long_frames:
            self._has_long_frames = True
            self._kept = []

        share = float((errors / self._ranges).mean())
        apart = []
        for kept in self._kept:
            if kept.episode.index != frame.episode.index or abs(kept.row - frame.row) >= reach:
                apart.append(kept)
            elif kept.share >= share:
                return
        recorded, predicted = frame.recorded.copy(), chunk[: len(frame.recorded)]
        apart.append(_BadFrame(frame.episode, frame.row, frame.task, float(errors.mean()), share, recorded, predicted))
        self._kept = sorted(apart, key=lambda kept: -kept.share)[:WORST_FRAMES]

    def to_json(self) -> list[dict[str, Any]]:
        return [self._describe(kept) for kept in self._kept]

    def _describe(self, kept: _BadFrame) -> dict[str, Any]:
        data, _, _ = self._source.read(kept.episode)
        pictures = self._source.pictures(data, kept.row)
        return {
            "episode": kept.episode.index,
            "row": kept.row,
            "task": kept.task,
            "error": kept.error,
            "share": kept.share,
            "pictures": [{"camera": name, "url": _picture_url(pixels)} for name, pixels in pictures.items()],
            "recorded": _rows(kept.recorded),
            "predicted": _rows(kept.predicted),
        }


class _Trace:
    def __init__(self, frame: Frame, planned_rows: int) -> None:
        length = frame.episode.length
        self._first_row = max(0, min(frame.row, length - TRACE_ROWS))
        self._recorded = frame.actions[self._first_row : self._first_row + TRACE_ROWS].copy()
        is_dense = planned_rows * len(self._recorded) > TRACE_CHUNKS * length
        self._least_gap = len(self._recorded) / TRACE_CHUNKS if is_dense else 1
        self._chunks: list[tuple[int, NDArray[Any]]] = []

    def offer(self, row: int, chunk: NDArray[Any]) -> None:
        rows_left = self._first_row + len(self._recorded) - row
        is_due = not self._chunks or row - self._chunks[-1][0] >= self._least_gap
        if is_due and rows_left > 0:
            self._chunks.append((row, chunk[:rows_left]))

    def to_json(self, score: EpisodeScore) -> dict[str, Any]:
        return {
            "episode": score.index,
            "task": score.task,
            "first_row": self._first_row,
            "recorded": _rows(self._recorded),
            "chunks": [{"row": row, "actions": _rows(chunk)} for row, chunk in self._chunks],
        }


class Traces:
    """The worst episode, a typical one and the best."""

    def __init__(self, selection: Selection, scores: Mapping[int, EpisodeScore]) -> None:
        """The caller fills `scores` as it goes."""
        self._scores = scores
        self._planned_rows = {episode.index: len(rows) for episode, rows in selection}
        self._candidates = {selection[position][0].index for position in spread(len(selection), TYPICAL_CANDIDATES)}
        self._traces: dict[int, _Trace] = {}

    def offer(self, frame: Frame, chunk: NDArray[Any]) -> None:
        index = frame.episode.index
        if index not in self._traces:
            self._drop_unneeded()
            self._traces[index] = _Trace(frame, self._planned_rows[index])
        self._traces[index].offer(frame.row, chunk)

    def to_json(self) -> list[dict[str, Any]]:
        ranked = self._ranked()
        median = statistics.median(score.share for score in self._scores.values())
        typical = sorted(ranked[1:-1], key=lambda index: abs(self._scores[index].share - median))[:1]
        chosen = dict.fromkeys([ranked[0], *typical, ranked[-1]])
        return [self._traces[index].to_json(self._scores[index]) for index in chosen]

    def _ranked(self) -> list[int]:
        return sorted(self._traces, key=lambda index: -self._scores[index].share)

    def _drop_unneeded(self) -> None:
        for index in self._ranked()[1:-1]:
            if index not in self._candidates:
                del self._traces[index]
