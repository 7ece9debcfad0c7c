"""Writes a dataset whose picture changes in each row, with its checksums: python demo/record_moving.py FOLDER

The demo's camera sees one picture for a whole episode, so its datasets cannot show a reader that is a frame off.
"""

import argparse
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from numpy.typing import NDArray
from record_dataset import FPS, REPO_ID, WRITES_V3
from sim import CAMERA_KEY, CAMERA_SIZE

LENGTHS = (7, 12, 5)
TASK = "watch the bar"


def draw(episode: int, row: int) -> NDArray[np.uint8]:
    picture = np.zeros((CAMERA_SIZE, CAMERA_SIZE, 3), np.uint8)
    picture[:, :, episode] = 160
    picture[:, 4 * row : 4 * row + 4] = 255
    return picture


def record(folder: Path) -> None:
    camera = {"dtype": "video", "shape": (CAMERA_SIZE, CAMERA_SIZE, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create(REPO_ID, fps=FPS, features={CAMERA_KEY: camera}, root=folder)
    for episode, length in enumerate(LENGTHS):
        for row in range(length):
            frame = {CAMERA_KEY: draw(episode, row)}
            if WRITES_V3:
                dataset.add_frame(frame | {"task": TASK})
            else:
                dataset.add_frame(frame, task=TASK)
        dataset.save_episode()
    if WRITES_V3:
        dataset.finalize()
    shutil.rmtree(folder / "images", ignore_errors=True)


def read_checksums(folder: Path) -> list[list[int]]:
    """For each row of each episode, of the picture's RGB bytes as [H, W, 3]."""
    dataset = LeRobotDataset(REPO_ID, root=folder, video_backend="pyav")
    checksums: list[list[int]] = [[] for _ in LENGTHS]
    for index in range(len(dataset)):
        frame = dataset[index]
        picture = np.round(frame[CAMERA_KEY].numpy() * 255).astype(np.uint8).transpose(1, 2, 0)
        checksums[int(frame["episode_index"])].append(zlib.crc32(picture.tobytes()))
    return checksums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    name = "v3.0-moving" if WRITES_V3 else "v2.1-moving"
    record(folder / name)
    expected = {"pictures_crc32": read_checksums(folder / name)}
    (folder / f"{name}.expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
