"""Reading LeRobot datasets: the fixtures against LeRobot's own reader, and the variations of the format."""

import zlib

import numpy as np
import pytest
from harness.datasets import (
    CAMERA,
    DATASETS,
    FIXTURES,
    STATE,
    expected,
    numbered_values,
    place_of,
    write_dataset,
)
from pirun.dataset import Feature, open_dataset


@pytest.mark.parametrize("name", FIXTURES)
def test_a_fixture_reads_as_in_lerobot(name):
    wanted = expected(name)
    with open_dataset(DATASETS / name) as dataset:
        assert (dataset.version, dataset.fps, dataset.cameras) == (name[:4], 30, [CAMERA])
        assert dataset.features["action"] == Feature("float32", (2,), ["shoulder", "elbow"])
        for episode, lerobot in zip(dataset.episodes, wanted["episodes"], strict=True):
            data = dataset.read_episode(episode, [STATE, "action"])
            pictures = np.stack([data.picture(CAMERA, row) for row in range(episode.length)])
            assert (episode.index, episode.length) == (lerobot["index"], lerobot["length"])
            assert set(episode.tasks) == set(lerobot["tasks"])
            assert data.tasks[:: wanted["every"]] == lerobot["tasks"]
            assert data.values[STATE][:: wanted["every"]].tolist() == lerobot["states"]
            assert zlib.crc32(data.values["action"].astype("<f4").tobytes()) == lerobot["actions_crc32"]
            assert pictures.shape == (episode.length, 48, 48, 3)
            assert zlib.crc32(pictures.tobytes()) == lerobot["pictures_crc32"]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_episodes_and_rows_may_be_read_in_any_order(tmp_path, version):
    lengths = [7, 1, 12, 5, 9]
    cameras = {"image": "image", "wrist_image": "video"}
    options = {"vectors": {"actions": 3, "gripper": 1}, "episodes_per_file": 2, "row_group_size": 6}
    with open_dataset(write_dataset(tmp_path, version, lengths=lengths, cameras=cameras, **options)) as dataset:
        read = {
            index: dataset.read_episode(dataset.episodes[index], ["actions", "gripper"]) for index in (3, 2, 4, 1, 0)
        }
        for index, data in read.items():
            assert data.values["actions"].dtype == np.float64
            assert np.array_equal(data.values["actions"], numbered_values("", index, lengths[index], 3))
            assert np.array_equal(data.values["gripper"], numbered_values("", index, lengths[index], 1))

        places = [(index, row) for index, length in enumerate(lengths) for row in range(length)]
        for index, row in np.random.default_rng(0).permutation(2 * places):
            assert [place_of(read[index].picture(camera, row)) for camera in cameras] == 2 * [(index, row)]
