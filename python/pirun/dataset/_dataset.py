"""A dataset and its episodes."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError, BadFileError, NotFoundError, UnsupportedError
from ._episodes import Episode, read_episodes, read_tasks
from ._folder import Folder
from ._images import read_image
from ._info import Feature, Info, Version
from ._locate import locate
from ._rows import DataFile
from ._statistics import Statistics, read_statistics
from ._video import TOLERANCE, Video

File = TypeVar("File", DataFile, Video)
BOOKKEEPING = ["index", "frame_index", "timestamp", "task_index"]


@dataclass(frozen=True, eq=False)
class EpisodeData:
    """`values` has each column as [length, width], NaN and infinity included. `tasks` has each row's prompt."""

    values: dict[str, NDArray[np.float64]]
    tasks: list[str]
    _read_picture: Callable[[str, int], NDArray[np.uint8]] = field(repr=False)

    def picture(self, camera: str, row: int) -> NDArray[np.uint8]:
        """RGB, [H, W, 3]. It works while the dataset is open, and is fastest for ascending episodes and rows."""
        return self._read_picture(camera, row)


class _LatestFile(Generic[File]):
    """Keeps one file open, since the next episode is likely to be in it too."""

    def __init__(self, folder: Folder, open_file: Callable[[Path], File]) -> None:
        self._folder = folder
        self._open_file: Callable[[Path], File] = open_file
        self._name = ""
        self._file: File | None = None

    def get(self, name: str) -> File:
        if self._file is None or name != self._name:
            self.close()
            self._file = self._open_file(self._folder.file(name))
            self._name = name
        return self._file

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None


class Dataset:
    """What `open_dataset` returns. One thread may use it at a time.

    `cameras` has the keys of the colour images and videos, and `episodes` ascends by index.
    """

    def __init__(self, name: str, folder: Folder) -> None:
        self._folder = folder
        self._info = Info(folder)
        self.name = name
        self.version: Version = self._info.version
        self.fps: float = self._info.fps
        self.features: dict[str, Feature] = self._info.features
        self.cameras: list[str] = self._info.cameras
        self.episodes: Sequence[Episode] = read_episodes(folder, self._info)
        self._tasks = read_tasks(folder, self._info)
        self._statistics: dict[str, Statistics | None] = {}
        self._data = _LatestFile(folder, DataFile)
        self._videos = {camera: _LatestFile(folder, Video) for camera in self._info.videos}
        self._closed = False

    def statistics(self, key: str) -> Statistics | None:
        """`min`, `max`, `mean`, `std` and any quantiles such as `q01`, or None if the dataset states none.

        Each is flat, with a number for each of a row's values, or for each of a camera's colours.
        """
        if key not in self.features:
            return None
        if key not in self._statistics:
            self._statistics[key] = read_statistics(self._folder, self.version, key, _width(self.features[key]))
        return self._statistics[key]

    def read_episode(self, episode: Episode, columns: Sequence[str]) -> EpisodeData:
        """Reads the numeric `columns` and the prompts now, and each picture when it is asked for."""
        self._check_open()
        shapes = {column: self._shape_of(column) for column in columns}
        file = self._data.get(episode.data_file)
        numbers = file.numbers(episode, dict.fromkeys(BOOKKEEPING, (1,)) | shapes)
        _check_order(file, episode, numbers["index"][:, 0], numbers["frame_index"][:, 0])
        tasks = self._prompts(file, episode, numbers["task_index"][:, 0])
        times = _exact_times(numbers["timestamp"][:, 0], numbers["frame_index"][:, 0], self.fps)
        values = {column: numbers[column] for column in columns}
        return EpisodeData(values, tasks, functools.partial(self._picture, episode, times))

    def close(self) -> None:
        self._closed = True
        self._data.close()
        for video in self._videos.values():
            video.close()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<pirun.dataset.Dataset {self.name}, {self.version}, {len(self.episodes)} episodes>"

    def _check_open(self) -> None:
        if self._closed:
            raise ArgumentError(f"the dataset {self.name} is closed; open it again")

    def _shape_of(self, column: str) -> tuple[int, ...]:
        if column not in self.features:
            raise NotFoundError(f"{self._info.path} has no feature {column!r}; use one of {', '.join(self.features)}")
        feature = self.features[column]
        if not feature.dtype.startswith(("float", "int", "uint", "bool")):
            raise UnsupportedError(f"in {self._info.path}, {column!r} is {feature.dtype!r}; use a feature of numbers")
        return feature.shape

    def _prompts(self, file: DataFile, episode: Episode, task_indices: NDArray[np.float64]) -> list[str]:
        try:
            return [self._tasks[index] for index in task_indices.tolist()]
        except KeyError as error:
            raise file.disagrees(episode, f"has task {error.args[0]:g}, which the list of tasks lacks") from None

    def _picture(self, episode: Episode, times: NDArray[np.float64], camera: str, row: int) -> NDArray[np.uint8]:
        self._check_open()
        if camera not in self.cameras:
            raise NotFoundError(f"{self._info.path} has no colour camera {camera!r}; its cameras are {self.cameras}")
        if not 0 <= row < episode.length:
            raise ArgumentError(f"episode {episode.index} has rows 0 to {episode.length - 1}, so no row {row}")
        if camera in self._videos:
            return self._video_picture(episode, camera, row, float(times[row]))
        file = self._data.get(episode.data_file)
        place = f"{camera!r} in row {row} of episode {episode.index} in {file.path}"
        return read_image(file.image(episode, camera, row), self._folder, place)

    def _video_picture(self, episode: Episode, camera: str, row: int, time: float) -> NDArray[np.uint8]:
        clip = episode.clips[self._info.videos.index(camera)]
        # A frame outside the clip would be another episode's.
        if not -TOLERANCE <= time < clip.stop - clip.start - TOLERANCE:
            raise BadFileError(
                f"in {self._folder.root / episode.data_file}, row {row} of episode {episode.index} is at {time:.4f} s, "
                f"outside that episode's part of {clip.file}; correct the timestamps, or leave the episode out"
            )
        return self._videos[camera].get(clip.file).picture(clip.start + time)


def _width(feature: Feature) -> int:
    if feature.dtype in ("image", "video"):
        return min(feature.shape) if len(feature.shape) == 3 else 1  # the channels, whether first or last
    return math.prod(feature.shape)


def _check_order(file: DataFile, episode: Episode, indices: NDArray[np.float64], frames: NDArray[np.float64]) -> None:
    steps = np.arange(episode.length)
    if not np.array_equal(frames, frames[0] + steps):
        raise file.disagrees(episode, "has rows whose 'frame_index' does not count up by one")
    if episode.first_index is not None and not np.array_equal(indices, episode.first_index + steps):
        raise file.disagrees(episode, f"has rows whose 'index' does not count up from {episode.first_index}")


def _exact_times(stored: NDArray[np.float64], frames: NDArray[np.float64], fps: float) -> NDArray[np.float64]:
    """Undoes the rounding of frame_index / fps to float32, which passes the tolerance 2048 s into an episode."""
    with np.errstate(all="ignore"):
        exact = frames / fps
        return np.where(exact.astype(np.float32) == stored, exact, stored)


def open_dataset(name: str | os.PathLike[str]) -> Dataset:
    """Opens a folder, a Hub name such as `owner/name@revision`, or a browser's address. It reads only metadata."""
    name = os.fspath(name)
    return Dataset(name, locate(name))
