"""LeRobot's pi0.5 with smaller sizes, and nothing else changed."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi05 import modeling_pi05
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import GemmaConfig, PI05Policy
from safetensors.torch import load_file
from sim import CAMERA_KEY, CAMERA_SIZE, JOINT_NAMES, JOINTS, STATE_KEY, Sim

WIDTH = 64
LAYERS = 3
PATCH = 12
HORIZON = 16
PLAYED_ROWS = 8
GEMMAS = {
    "gemma_2b": GemmaConfig(WIDTH, LAYERS, mlp_dim=160, num_heads=8, num_kv_heads=1, head_dim=16),
    "gemma_300m": GemmaConfig(WIDTH, LAYERS, mlp_dim=128, num_heads=8, num_kv_heads=1, head_dim=16),
}
VISION = {
    "hidden_size": WIDTH,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "patch_size": PATCH,
    "projection_dim": WIDTH,
}


@contextlib.contextmanager
def small_sizes(folder: Path) -> Iterator[None]:
    """LeRobot has the full sizes in its code, so they are replaced on their way to the constructors."""
    vocabulary = len(json.loads((folder / "tokenizer/tokenizer.json").read_bytes())["model"]["vocab"])
    paligemma, expert = modeling_pi05.PaliGemmaForConditionalGenerationWithPiGemma, modeling_pi05.PiGemmaForCausalLM

    def small_paligemma(config: Any) -> Any:
        config.vision_config.update(VISION)
        config.text_config.vocab_size = vocabulary
        return paligemma(config=config)

    def small_expert(config: Any) -> Any:
        config.vocab_size = 4  # of a head that nothing uses
        return expert(config=config)

    with mock.patch.multiple(
        modeling_pi05,
        get_gemma_config=GEMMAS.__getitem__,
        PaliGemmaForConditionalGenerationWithPiGemma=small_paligemma,
        PiGemmaForCausalLM=small_expert,
    ):
        yield


class Agent:
    """A policy with its two processor pipelines."""

    def __init__(self, policy: PI05Policy, pipelines: tuple[Any, Any]) -> None:
        self.policy = policy
        self.before, self.after = pipelines

    @classmethod
    def create(cls, folder: Path, statistics: dict[str, dict[str, torch.Tensor]]) -> "Agent":
        """An untrained policy for the tokenizer in `folder`."""
        config = PI05Config(
            input_features={
                STATE_KEY: PolicyFeature(FeatureType.STATE, (JOINTS,)),
                CAMERA_KEY: PolicyFeature(FeatureType.VISUAL, (3, CAMERA_SIZE, CAMERA_SIZE)),
            },
            output_features={"action": PolicyFeature(FeatureType.ACTION, (JOINTS,))},
            image_resolution=(CAMERA_SIZE, CAMERA_SIZE),
            chunk_size=HORIZON,
            n_action_steps=PLAYED_ROWS,
            max_state_dim=JOINTS,
            max_action_dim=JOINTS,
            tokenizer_max_length=64,
            use_relative_actions=True,
            relative_exclude_joints=[],
            action_feature_names=JOINT_NAMES,
            text_tokenizer_name="tokenizer",
            device="cpu",
            push_to_hub=False,
        )
        with small_sizes(folder), contextlib.chdir(folder):
            return cls(PI05Policy(config), make_pre_post_processors(config, dataset_stats=statistics))

    @classmethod
    def load(cls, folder: Path) -> "Agent":
        with small_sizes(folder), contextlib.chdir(folder):
            policy = PI05Policy.from_pretrained(".")
            # That only prints a warning if the weights do not fit; this raises.
            policy.load_state_dict(load_file("model.safetensors"))
            return cls(policy, make_pre_post_processors(policy.config, "."))

    def save(self, folder: Path) -> None:
        for part in (self.policy, self.before, self.after):
            part.save_pretrained(folder)

    def predict(self, batch: dict[str, Any], noise: torch.Tensor | None = None) -> torch.Tensor:
        """Chunks of joint angles."""
        return self.after(self.policy.predict_action_chunk(without_padding(self.before(batch)), noise=noise))


def observe(worlds: list[Sim], prompts: list[str]) -> dict[str, Any]:
    return {
        CAMERA_KEY: torch.from_numpy(np.stack([world.camera() for world in worlds])).permute(0, 3, 1, 2) / 255,
        STATE_KEY: torch.from_numpy(np.stack([world.state() for world in worlds])).float(),
        "task": prompts,
    }


def without_padding(batch: dict[str, Any]) -> dict[str, Any]:
    """Drops the token columns that are masked in every row, which only cost time."""
    keys = ["observation.language.attention_mask", "observation.language.tokens"]
    length = int(batch[keys[0]].sum(1).max())
    return batch | {key: batch[key][:, :length] for key in keys}
