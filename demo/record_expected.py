"""Records what LeRobot's own reader and policy make of a dataset, for the tests.

    python demo/record_expected.py read DATASET frames.npz
    python demo/record_expected.py score frames.npz DATASET.expected.json

There are two steps because only LeRobot 0.3.3 reads format v2.1, and only a later one has the policy.
"""

import argparse
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from numpy.typing import NDArray
from record_dataset import FPS, REPO_ID
from sim import CAMERA_KEY, JOINTS, STATE_KEY

CHECKPOINT = Path(__file__).resolve().parent / "checkpoint"
HORIZON = json.loads((CHECKPOINT / "config.json").read_bytes())["chunk_size"]
EVERY = 8
SEED = 0
KEYS = ["episode_index", "frame_index", "task", STATE_KEY, CAMERA_KEY, "action", "action_is_pad"]


def read(folder: Path, output: Path, decoder: str) -> None:
    chunk = {"action": [row / FPS for row in range(HORIZON)]}
    dataset = LeRobotDataset(REPO_ID, root=folder, delta_timestamps=chunk, video_backend=decoder)
    frames = [dataset[index] for index in range(len(dataset))]
    columns: dict[str, Any] = {key: np.stack([np.asarray(frame[key]) for frame in frames]) for key in KEYS}
    np.savez(output, **columns)


def predict(frames: dict[str, NDArray[Any]]) -> NDArray[np.float64]:
    from small_pi05 import Agent  # LeRobot 0.3.3 cannot import it

    places = zip(frames["episode_index"], frames["frame_index"], strict=True)
    generators = [np.random.default_rng([SEED, episode, row]) for episode, row in places]
    noise = np.stack([generator.standard_normal((HORIZON, JOINTS), dtype=np.float32) for generator in generators])
    batch = {key: torch.from_numpy(frames[key]) for key in (STATE_KEY, CAMERA_KEY)}
    agent = Agent.load(CHECKPOINT)
    prepared = agent.before(batch | {"task": frames["task"].tolist()})
    chunks = agent.after(agent.policy.predict_action_chunk(prepared, noise=torch.from_numpy(noise)))
    return np.asarray(chunks, np.float64)


def pool(errors: NDArray[np.float64], padded: NDArray[np.bool_]) -> float | None:
    """The mean over unpadded rows, or None if there are none."""
    return None if padded.all() else float(errors[~padded].mean())


def measure(frames: dict[str, NDArray[Any]]) -> dict[str, Any]:
    errors = np.abs(predict(frames) - frames["action"])
    padded = frames["action_is_pad"]
    episodes = [frames["episode_index"] == episode for episode in np.unique(frames["episode_index"])]
    return {
        "frames": len(errors),
        "mean_absolute_error": pool(errors, padded),
        "by_joint": [pool(errors[:, :, joint], padded) for joint in range(JOINTS)],
        "by_row": [pool(errors[:, row], padded[:, row]) for row in range(HORIZON)],
        "by_episode": [pool(errors[chosen], padded[chosen]) for chosen in episodes],
    }


def describe(frames: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """One episode. The checksums cover every row; a picture's is of its RGB bytes as [H, W, 3]."""
    pictures = np.round(frames[CAMERA_KEY] * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    return {
        "index": int(frames["episode_index"][0]),
        "length": len(pictures),
        "tasks": frames["task"][::EVERY].tolist(),
        "states": frames[STATE_KEY][::EVERY].tolist(),
        "actions_crc32": zlib.crc32(frames["action"][:, 0].astype("<f4").tobytes()),
        "pictures_crc32": zlib.crc32(pictures.tobytes()),
    }


def select(frames: dict[str, NDArray[Any]], chosen: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
    return {key: column[chosen] for key, column in frames.items()}


def score(path: Path, output: Path) -> None:
    frames = dict(np.load(path))
    episodes = frames["episode_index"]
    expected = {"every": EVERY, "seed": SEED} | measure(select(frames, frames["frame_index"] % EVERY == 0))
    described = [describe(select(frames, episodes == episode)) for episode in np.unique(episodes)]
    output.write_text(json.dumps(expected | {"episodes": described}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["read", "score"])
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--decoder", choices=["pyav", "torchcodec"], default="pyav")
    arguments = parser.parse_args()
    if arguments.step == "read":
        read(arguments.input, arguments.output, arguments.decoder)
    else:
        score(arguments.input, arguments.output)


if __name__ == "__main__":
    main()
