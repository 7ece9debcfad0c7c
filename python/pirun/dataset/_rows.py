"""A data file: where each episode's rows are, and what they hold."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import BadFileError, UnsupportedError
from ._episodes import Episode
from ._folder import COPY_AGAIN
from ._parquet import BATCH_ROWS, Cursor, Table

MAX_VALUES = 1 << 26  # of one column in one episode
IMAGE_BATCH_ROWS = 4
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class DataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._table = Table(path)
        self._spans: dict[int, range] | None = None
        self._cursors: dict[str, Cursor] = {}

    def close(self) -> None:
        self._cursors.clear()
        self._table.close()

    def disagrees(self, episode: Episode, fault: str) -> BadFileError:
        return BadFileError(f"in {self.path}, episode {episode.index} {fault}; correct the metadata, or {COPY_AGAIN}")

    def numbers(self, episode: Episode, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, NDArray[np.float64]]:
        """Each column as [length, width]."""
        rows = self._rows_of(episode)
        return {column: self._column(column, rows, math.prod(shape)) for column, shape in shapes.items()}

    def image(self, episode: Episode, camera: str, row: int) -> Any:
        """The cell as it is stored."""
        rows = self._rows_of(episode)[row : row + 1]
        (cells,) = self._cursor(camera, IMAGE_BATCH_ROWS).read(rows)
        with self._table.decoding():
            return cells[0].as_py()

    def _cursor(self, column: str, batch_rows: int) -> Cursor:
        if column not in self._cursors:
            self._cursors[column] = Cursor(self._table, column, batch_rows)
        return self._cursors[column]

    def _rows_of(self, episode: Episode) -> range:
        if self._spans is None:
            self._spans = self._find_episodes()
        rows = self._spans.get(episode.index, range(0))
        if len(rows) != episode.length:
            raise self.disagrees(episode, f"has {len(rows)} rows, but the metadata says {episode.length}")
        return rows

    def _find_episodes(self) -> dict[int, range]:
        """One pass over one small column. The metadata's ranges count through the dataset, not through this file."""
        spans: dict[int, range] = {}
        offset = 0
        for batch in self._table.batches(["episode_index"], 64 * BATCH_ROWS):
            indices = self._to_numbers(batch[0], "episode_index", 1)[:, 0]
            if not np.isfinite(indices).all():
                raise self._wrong_column("episode_index", "is not finite in some rows")
            starts = [0, *(np.flatnonzero(np.diff(indices)) + 1).tolist(), len(indices)]
            for start, stop in itertools.pairwise(starts):
                index = int(indices[start])
                earlier = spans.get(index, range(offset + start, offset + start))
                if earlier.stop != offset + start:
                    raise self._wrong_column("episode_index", f"has episode {index} in two places")
                spans[index] = range(earlier.start, offset + stop)
            offset += len(indices)
        return spans

    def _column(self, column: str, rows: range, width: int) -> NDArray[np.float64]:
        if len(rows) * width > MAX_VALUES:
            raise UnsupportedError(
                f"in {self.path}, {column!r} has {len(rows) * width:,} values in one episode, "
                f"and pirun's limit is {MAX_VALUES:,}; split the episode"
            )
        parts = self._cursor(column, BATCH_ROWS).read(rows)
        return np.concatenate([self._to_numbers(part, column, width) for part in parts])

    def _to_numbers(self, array: pa.Array, column: str, width: int) -> NDArray[np.float64]:
        """Takes scalars, lists and nested lists alike."""
        rows = len(array)
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        while isinstance(array.type, LISTS) and not array.null_count:
            lengths = pc.min_max(pc.list_value_length(array))
            if lengths["min"] != lengths["max"]:
                raise self._wrong_column(column, "has rows of different lengths")
            array = array.flatten()

        if array.null_count:
            raise self._wrong_column(column, "has no value in some rows")
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)):
            raise self._wrong_column(column, f"holds {array.type}, not numbers")
        if len(array) != rows * width:
            raise self._wrong_column(column, f"has {len(array) // rows} values a row, but meta/info.json says {width}")
        with np.errstate(invalid="ignore"):  # widening a signalling NaN would warn
            return np.array(array.to_numpy(zero_copy_only=False), np.float64).reshape(rows, width)

    def _wrong_column(self, column: str, fault: str) -> BadFileError:
        return BadFileError(f"in {self.path}, the column {column!r} {fault}; correct it, or {COPY_AGAIN}")
