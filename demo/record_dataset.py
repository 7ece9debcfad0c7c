"""Records scripted demonstrations as a LeRobot dataset: python demo/record_dataset.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np
from lerobot.datasets.dataset_tools import recompute_stats
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from sim import CAMERA_KEY, CAMERA_SIZE, FIRST_TRAINING_SEED, JOINT_NAMES, JOINTS, STATE_KEY, STEPS, Sim
from small_pi05 import HORIZON

REPO_ID = "pirun/demo"  # LeRobot wants a name even for a dataset that stays on disk
TOP_SPEED = 0.07  # radians a step


def record(folder: Path, episodes: int, camera_key: str = CAMERA_KEY) -> None:
    joints = {"dtype": "float32", "shape": (JOINTS,), "names": JOINT_NAMES}
    camera = {"dtype": "image", "shape": (CAMERA_SIZE, CAMERA_SIZE, 3), "names": ["height", "width", "channels"]}
    features = {STATE_KEY: joints, camera_key: camera, "action": joints}
    dataset = LeRobotDataset.create(REPO_ID, fps=30, features=features, root=folder, use_videos=False)
    for episode in range(episodes):
        world = Sim(FIRST_TRAINING_SEED + episode)
        goal = world.solve()
        for _ in range(STEPS):
            state = world.state()
            command = state + TOP_SPEED * np.tanh(0.25 * (goal - state) / TOP_SPEED)
            frame = {STATE_KEY: np.float32(state), camera_key: world.camera(), "action": np.float32(command)}
            dataset.add_frame(frame | {"task": world.prompt()})
            world.step(command)
        dataset.save_episode()
    dataset.finalize()


def make_statistics_relative(folder: Path, absolute_joints: list[str]) -> None:
    """lerobot-train takes a dataset's statistics as they are, even for a policy whose actions are relative."""
    dataset = LeRobotDataset(REPO_ID, root=folder)
    recompute_stats(dataset, relative_action=True, relative_exclude_joints=absolute_joints, chunk_size=HORIZON)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to save the dataset; it must not exist")
    parser.add_argument("--episodes", type=int, default=50)
    arguments = parser.parse_args()
    record(arguments.folder, arguments.episodes)
    make_statistics_relative(arguments.folder, absolute_joints=[])


if __name__ == "__main__":
    main()
