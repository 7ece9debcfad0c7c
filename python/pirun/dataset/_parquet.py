"""Parquet files, read a batch at a time."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import BadFileError, Error
from ._folder import COPY_AGAIN, reading
from ._records import Record

BATCH_ROWS = 1024
BUFFER_BYTES = 1 << 16  # without a buffer, pyarrow loads a row group's whole column at once
MAGIC = b"PAR1"


class Table:
    """An open Parquet file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.decoding():
            _check_footer(path)
            self._file = pa.OSFile(os.fsencode(path))
            parquet = pq.ParquetFile(self._file)
            self._metadata = parquet.metadata
            self.types = {field.name: field.type for field in parquet.schema_arrow}
            sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self.group_starts: list[int] = [0, *itertools.accumulate(sizes)]

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Turns pyarrow's errors into pirun's."""
        with reading(self.path):
            try:
                yield
            except Error:
                raise
            except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
                if isinstance(error, OSError) and error.errno:  # pyarrow's own have no number
                    raise
                raise self.damaged(str(error).strip()) from error

    def damaged(self, cause: str) -> BadFileError:
        return BadFileError(f"{self.path} is a damaged Parquet file ({cause!r}); {COPY_AGAIN}")

    def require(self, columns: Sequence[str]) -> None:
        for column in columns:
            if column not in self.types:
                raise BadFileError(f"{self.path} has no column {column!r}; add it, or {COPY_AGAIN}")

    def batches(self, columns: Sequence[str], batch_rows: int, first_group: int = 0) -> Iterator[pa.RecordBatch]:
        self.require(columns)
        with self.decoding():
            # A reader has one batch size, so scans that run side by side cannot share one.
            reader = pq.ParquetFile(self._file, metadata=self._metadata, buffer_size=BUFFER_BYTES, pre_buffer=False)
            for group in range(first_group, len(self.group_starts) - 1):
                rows_left = self.group_starts[group + 1] - self.group_starts[group]
                for batch in reader.iter_batches(batch_rows, [group], columns, use_threads=False):
                    batch.validate(full=True)
                    rows_left -= batch.num_rows
                    yield batch.select(columns)  # pyarrow takes "a" to mean "a.b" too
                if rows_left:
                    raise self.damaged("a row group has another length than the footer says")

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        with self.decoding():
            rows = (row for batch in self.batches(columns, BATCH_ROWS) for row in batch.to_pylist())
            for number, row in enumerate(rows):
                yield Record(row, f"row {number} of {self.path}")


def _check_footer(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(len(MAGIC))
        file.seek(max(len(MAGIC), path.stat().st_size - len(MAGIC)))
        end = file.read()
    if MAGIC.startswith(start) and end != MAGIC:
        raise BadFileError(
            f"{path} has no Parquet footer, so it was cut short or its recording was not finalized; {COPY_AGAIN}, "
            "or record it again and end with LeRobotDataset.finalize()"
        )


class Cursor:
    """Reads one column by row numbers. A scan can only start at a row group, so it is kept between reads."""

    def __init__(self, table: Table, column: str, batch_rows: int) -> None:
        self._column = column
        self._table = table
        self._batch_rows = batch_rows
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._batch: pa.RecordBatch = None
        self._held = range(0)  # the rows of `_batch`

    def read(self, rows: range) -> Iterator[pa.Array]:
        row = rows.start
        while row < rows.stop:
            self._move_to(row)
            stop = min(rows.stop, self._held.stop)
            yield self._batch[0].slice(row - self._held.start, stop - row)
            row = stop

    def _move_to(self, row: int) -> None:
        group = bisect.bisect_right(self._table.group_starts, row) - 1
        group_start = self._table.group_starts[group]
        batches = self._batches
        if batches is None or row < self._held.start or group_start > self._held.stop:
            batches = self._table.batches([self._column], self._batch_rows, group)
            self._held = range(group_start, group_start)

        self._batches = None  # a scan that fails cannot go on
        while row not in self._held:
            self._batch = next(batches, None)
            if self._batch is None:
                raise self._table.damaged(f"it ends before row {row}")
            self._held = range(self._held.stop, self._held.stop + self._batch.num_rows)
        self._batches = batches
