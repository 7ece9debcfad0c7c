"""Work grows in proportion to the episodes that are read, and memory does not grow. Both are counted, not timed."""

import collections
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness.datasets import CAMERA, data_files, numbered_picture, place_of, video_files, write_dataset, write_video
from harness.package import python
from pirun.dataset import _parquet, _video, open_dataset

LENGTH = 16


@pytest.fixture
def work(monkeypatch):
    """Counts the files that are opened, the cells that are read and the frames that are decoded."""
    counts = collections.Counter()

    def count_calls(owner, name, unit):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: counts.update([unit]) or original(*given))

    def count_items(owner, name, unit, size):
        original = getattr(owner, name)

        def counted(*given, **options):
            for item in original(*given, **options):
                counts[unit] += size(item)
                yield item

        monkeypatch.setattr(owner, name, counted)

    count_calls(_parquet.Table, "__init__", "files")
    count_calls(_video.Video, "__init__", "files")
    count_items(pq.ParquetFile, "iter_batches", "cells", lambda batch: batch.num_rows * batch.num_columns)
    count_items(_video.Video, "_decode", "frames", lambda _: 1)
    return counts


def read(folder, episodes=slice(None), every=4):
    """Returns the most memory that pyarrow held after any picture."""
    before = pa.total_allocated_bytes()
    most = 0
    with open_dataset(folder) as dataset:
        for episode in dataset.episodes[episodes]:
            data = dataset.read_episode(episode, ["action"])
            for row in range(0, episode.length, every):
                for camera in dataset.cameras:
                    assert place_of(data.picture(camera, row)) == (episode.index, row)
                most = max(most, pa.total_allocated_bytes() - before)
    return most


@pytest.mark.parametrize("row_group_size", [None, LENGTH, 50], ids=["one group", "by episode", "across episodes"])
def test_ten_times_the_episodes_take_ten_times_the_work(tmp_path, work, row_group_size):
    def measure(episodes):
        options = {"cameras": {"a": "image", "b": "video"}, "row_group_size": row_group_size}
        folder = write_dataset(tmp_path / str(episodes), lengths=[LENGTH] * episodes, **options)
        work.clear()
        read(folder)
        return work.copy()

    few, many = measure(3), measure(30)
    assert many["files"] == few["files"] == 4
    assert 0 < many["cells"] <= 10 * few["cells"]
    assert many["frames"] == 10 * few["frames"] == 30 * LENGTH / 4  # each is a key frame


def test_one_episode_is_read_without_those_before_it(tmp_path, work):
    cameras = {"a": "image", "b": "video"}
    folder = write_dataset(tmp_path, lengths=[LENGTH] * 20, cameras=cameras, row_group_size=LENGTH)
    dataset = open_dataset(folder)
    work.clear()
    data = dataset.read_episode(dataset.episodes[-1], ["action"])
    assert [place_of(data.picture(camera, 1)) for camera in cameras] == [(19, 1), (19, 1)]
    finding_the_episodes = 20 * LENGTH
    assert work["cells"] <= finding_the_episodes + 6 * LENGTH
    assert work["frames"] == 2


def test_a_video_with_one_key_frame_is_decoded_once(tmp_path, work):
    folder = write_dataset(tmp_path, lengths=[LENGTH] * 20, cameras={CAMERA: "video"})
    pictures = (numbered_picture(CAMERA, episode, row) for episode in range(20) for row in range(LENGTH))
    write_video(video_files(folder)[0], pictures, g="1000", preset="ultrafast")
    read(folder)
    assert work["frames"] <= 20 * LENGTH


def test_a_large_row_group_is_never_in_memory(tmp_path):
    def noisy(camera, episode, row):
        picture = numbered_picture(camera, episode, row)
        picture[:, :, 1:] = np.random.default_rng([episode, row]).integers(256, size=(64, 64, 2))
        return picture

    def measure(episodes):
        pages = {"use_dictionary": False, "write_batch_size": 8, "data_page_size": 1 << 16}
        folder = write_dataset(tmp_path / str(episodes), lengths=[LENGTH] * episodes, picture=noisy, **pages)
        (path,) = data_files(folder)
        assert pq.read_metadata(path).num_row_groups == 1
        return read(folder), path.stat().st_size

    (few, _), (many, file_size) = measure(6), measure(60)
    assert 0 < many < file_size / 10
    assert many < 1.5 * few


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs Linux's account of memory")
def test_seeking_leaks_no_memory(tmp_path):
    folder = write_dataset(tmp_path, lengths=[40], cameras={CAMERA: "video"})
    code = f"""
from pirun.dataset import open_dataset
dataset = open_dataset({str(folder)!r})
data = dataset.read_episode(dataset.episodes[0], [])
for seeks in (500, 6000):
    for number in range(seeks):
        data.picture({CAMERA!r}, number % 2 * 10)
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("RssAnon")))
"""
    before, after = map(int, python(code, capture_output=True).stdout.split())
    assert after - before < 500  # kB


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of open files")
def test_files_are_closed_as_reading_moves_on(tmp_path):
    def open_files():
        links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        return sum(link.startswith(str(tmp_path)) for link in links)

    with open_dataset(write_dataset(tmp_path, "v2.1", lengths=[2] * 5, cameras={CAMERA: "video"})) as dataset:
        kept = []
        for episode in dataset.episodes:
            kept.append(dataset.read_episode(episode, ["action"]))
            kept[-1].picture(CAMERA, 0)
            assert open_files() == 2
    assert open_files() == 0
