"""Variants of the checkpoint with a memory (MEM), and observations that differ at every tick."""

import copy

import numpy as np

from .cases import find_case
from .checkpoints import Checkpoint

MEM = find_case("lerobot07-pi05-mem/no-history")
FRONT, WRIST, STATE = "observation.images.front", "observation.images.wrist", "observation.state"


def variant(folder, *, images=True, states=True, **config):
    """A case like MEM, whose checkpoint LeRobot could have saved with these settings."""
    case = copy.copy(MEM)
    checkpoint = Checkpoint.copy(MEM.checkpoint, folder / "variant")
    with checkpoint.edit_json("config.json") as saved:
        saved |= {"use_visual_memory": images, "use_proprioceptive_memory": states, **config}
    if not states:
        with checkpoint.edit_tensors() as tensors:
            del tensors["model.proprio_history_proj.weight"], tensors["model.proprio_history_proj.bias"]
    case.checkpoint = checkpoint.path
    return case


def seen_at(tick, height=24, width=32):
    source = np.random.default_rng(tick)
    frames = {camera: source.integers(0, 256, (height, width, 3), np.uint8) for camera in (FRONT, WRIST)}
    return frames | {STATE: np.float32(source.uniform(10, 40, 6))}


def request_at(tick, **fields):
    return seen_at(tick) | {"prompt": "pick up the cube", "seed": tick} | fields


def history_of(*ticks):
    return [seen_at(tick) for tick in ticks]


def codes_of(warnings):
    return [warning["code"] for warning in warnings]
