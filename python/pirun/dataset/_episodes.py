"""The lists of tasks and episodes."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from ..errors import BadFileError, NotFoundError, UnsupportedError
from ._folder import COPY_AGAIN, Folder
from ._info import Info
from ._parquet import Table
from ._records import Record, read_json_lines

MAX_RECORDS = 2_000_000  # of tasks, and of episodes
MAX_EPISODE_ROWS = 10_000_000
EPISODES_FOLDER = "meta/episodes"
EPISODE_COLUMNS = ["episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index"]
TASK_COLUMNS = ["task", "__index_level_0__"]  # the second is pandas' name for an index that has none


@dataclass(frozen=True, slots=True)
class Clip:
    """The part of a video that belongs to one episode, in seconds."""

    file: str
    start: float = 0.0
    stop: float = float("inf")


@dataclass(frozen=True, slots=True)
class Episode:
    index: int
    length: int
    tasks: tuple[str, ...]
    # The rest says where its rows and pictures are, and is for the reader alone.
    data_file: str = field(default="", repr=False)
    first_index: int | None = field(default=None, repr=False)  # of the `index` column; v2 does not record it
    clips: tuple[Clip, ...] = field(default=(), repr=False)  # in the order of `Info.videos`


def _limited(records: Iterator[Record]) -> Iterator[Record]:
    yield from itertools.islice(records, MAX_RECORDS)
    for record in records:
        raise UnsupportedError(f"{record.place} is past pirun's limit of {MAX_RECORDS:,} entries; split the dataset")


def read_tasks(folder: Folder, info: Info) -> dict[int, str]:
    if info.version != "v3.0":
        records = _limited(read_json_lines(folder.file("meta/tasks.jsonl")))
        return {record.count("task_index"): record.text("task") for record in records}

    with closing(Table(folder.file("meta/tasks.parquet"))) as table:
        column = next((name for name in TASK_COLUMNS if name in table.types), TASK_COLUMNS[0])
        # LeRobot trains with the task at this position, whatever the `task_index` column says.
        return dict(enumerate(record.text(column) for record in _limited(table.records([column]))))


def read_episodes(folder: Folder, info: Info) -> list[Episode]:
    if info.version == "v3.0":
        place, records, parse = folder.root / EPISODES_FOLDER, _v3_records(folder, info), _v3_episode
    else:
        place = folder.file("meta/episodes.jsonl")
        records, parse = read_json_lines(place), _v2_episode

    episodes: dict[int, Episode] = {}
    for record in _limited(records):
        episode = parse(record, info)
        if episode.index in episodes:
            raise BadFileError(f"{record.place} lists episode {episode.index} a second time; remove one of the two")
        episodes[episode.index] = episode

    if len(episodes) < info.total_episodes:
        raise BadFileError(
            f"{place} lists {len(episodes)} episodes, but {info.path} counts {info.total_episodes}; "
            f"{COPY_AGAIN}, or correct 'total_episodes'"
        )
    return [episodes[index] for index in sorted(episodes)]


def _length(record: Record) -> int:
    length = record.count("length")
    if not 1 <= length <= MAX_EPISODE_ROWS:
        raise record.wrong("length", f"from 1 to {MAX_EPISODE_ROWS:,}")
    return length


def _tasks(record: Record) -> tuple[str, ...]:
    return tuple(map(sys.intern, record.texts("tasks")))


def _v2_episode(record: Record, info: Info) -> Episode:
    index = record.count("episode_index")
    numbers = {"episode_chunk": index // info.chunks_size, "episode_index": index}
    clips = tuple(Clip(info.video_file(camera, numbers)) for camera in info.videos)
    return Episode(index, _length(record), _tasks(record), info.data_file(numbers), None, clips)


def _v3_records(folder: Folder, info: Info) -> Iterator[Record]:
    names = folder.parquet_files(EPISODES_FOLDER)
    if not names:
        raise NotFoundError(
            f"{folder.root / EPISODES_FOLDER} has no Parquet files, so they are missing or the recording was not "
            f"finalized; {COPY_AGAIN}, or record it again and end with LeRobotDataset.finalize()"
        )
    columns = [*EPISODE_COLUMNS, "data/chunk_index", "data/file_index"]
    for camera in info.videos:
        columns += [f"videos/{camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")]
    for name in names:
        with closing(Table(folder.file(name))) as table:
            yield from table.records(columns)


def _file_numbers(record: Record, prefix: str) -> dict[str, int]:
    return {key: record.count(f"{prefix}/{key}") for key in ("chunk_index", "file_index")}


def _v3_clip(record: Record, info: Info, camera: str) -> Clip:
    prefix = f"videos/{camera}"
    file = info.video_file(camera, _file_numbers(record, prefix))
    return Clip(file, record.number(f"{prefix}/from_timestamp"), record.number(f"{prefix}/to_timestamp"))


def _v3_episode(record: Record, info: Info) -> Episode:
    length = _length(record)
    first_index = record.count("dataset_from_index")
    if record.count("dataset_to_index") != first_index + length:
        raise record.wrong("dataset_to_index", f"{first_index + length}, which is 'dataset_from_index' plus 'length'")
    data_file = info.data_file(_file_numbers(record, "data"))
    clips = tuple(_v3_clip(record, info, camera) for camera in info.videos)
    return Episode(record.count("episode_index"), length, _tasks(record), data_file, first_index, clips)
