"""Records scripted demonstrations as a LeRobot dataset: python demo/record_dataset.py FOLDER

LeRobot 0.7.1 writes format v3.0, and LeRobot 0.3.3 writes v2.1.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from sim import CAMERA_KEY, CAMERA_SIZE, FIRST_TRAINING_SEED, JOINT_NAMES, JOINTS, STATE_KEY, STEPS, Sim

REPO_ID = "pirun/demo"  # LeRobot wants a name even for a dataset that stays on disk
FPS = 30
TOP_SPEED = 0.07  # radians a step
WRITES_V3 = hasattr(LeRobotDataset, "finalize")


def demonstrate(world: Sim, steps: int, camera_key: str) -> Iterator[dict[str, Any]]:
    goal = world.solve()
    for _ in range(steps):
        state = world.state()
        command = state + TOP_SPEED * np.tanh(0.25 * (goal - state) / TOP_SPEED)
        yield {STATE_KEY: np.float32(state), camera_key: world.camera(), "action": np.float32(command)}
        world.step(command)


def record(
    folder: Path, episodes: int, camera_key: str = CAMERA_KEY, videos: bool = False, steps: int = STEPS, **options: Any
) -> None:
    """`options` are for `LeRobotDataset.create`."""
    joints = {"dtype": "float32", "shape": (JOINTS,), "names": JOINT_NAMES}
    camera = {
        "dtype": "video" if videos else "image",
        "shape": (CAMERA_SIZE, CAMERA_SIZE, 3),
        "names": ["height", "width", "channels"],
    }
    features = {STATE_KEY: joints, camera_key: camera, "action": joints}
    dataset = LeRobotDataset.create(REPO_ID, fps=FPS, features=features, root=folder, use_videos=videos, **options)
    for episode in range(episodes):
        world = Sim(FIRST_TRAINING_SEED + episode)
        for frame in demonstrate(world, steps, camera_key):
            if WRITES_V3:
                dataset.add_frame(frame | {"task": world.prompt()})
            else:
                dataset.add_frame(frame, task=world.prompt())
        dataset.save_episode()
    if WRITES_V3:
        dataset.finalize()


def make_statistics_relative(folder: Path, absolute_joints: list[str]) -> None:
    """lerobot-train takes a dataset's statistics as they are, even for a policy whose actions are relative."""
    # LeRobot 0.3.3 can import neither.
    from lerobot.datasets.dataset_tools import recompute_stats
    from small_pi05 import HORIZON

    dataset = LeRobotDataset(REPO_ID, root=folder)
    recompute_stats(dataset, relative_action=True, relative_exclude_joints=absolute_joints, chunk_size=HORIZON)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to save the dataset; it must not exist")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--videos", action="store_true", help="store the camera as AV1 videos, not as PNG images")
    arguments = parser.parse_args()
    record(arguments.folder, arguments.episodes, videos=arguments.videos)
    if WRITES_V3:
        make_statistics_relative(arguments.folder, absolute_joints=[])


if __name__ == "__main__":
    main()
