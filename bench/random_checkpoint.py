#!/usr/bin/env python3
"""Write a LeRobot checkpoint with random weights; by default the full-size pi0.5 for a six-joint, two-camera arm."""

import argparse
import json
import math
import shutil
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import tensor_file
from numpy.typing import NDArray

TOKENIZER = Path(__file__).resolve().parent.parent / "tests/fixtures/tokenizer"
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
PALIGEMMA = "model.paligemma_with_expert.paligemma"
VISION = f"{PALIGEMMA}.model.vision_tower.vision_model"
LANGUAGE = f"{PALIGEMMA}.model.language_model"
EXPERT = "model.paligemma_with_expert.gemma_expert"


@dataclass(frozen=True)
class Tower:
    layers: int
    width: int
    mlp: int


@dataclass(frozen=True)
class Sizes:
    vision: Tower  # in pi0 and pi0.5, 16 heads share its width
    language: Tower
    expert: Tower  # as many layers as the language model
    head: int
    vocabulary: int = 640
    image: int = 224
    patch: int = 14
    padded_state: int = 32
    padded_action: int = 32


SIZES = {
    "full": Sizes(Tower(27, 1152, 4304), Tower(18, 2048, 16384), Tower(18, 1024, 4096), 256, vocabulary=257152),
    "narrow": Sizes(Tower(27, 144, 538), Tower(18, 256, 2048), Tower(18, 128, 512), 32),
    "tiny": Sizes(Tower(2, 32, 52), Tower(2, 40, 72), Tower(2, 24, 44), 12, image=56),
}


@dataclass(frozen=True)
class Policy:
    sizes: Sizes
    family: str = "pi05"
    dtype: str = "F32"  # of the two Gemmas' matrices, as under LeRobot's dtype=bfloat16
    other_dtype: str = "F32"  # of all else
    cameras: tuple[str, ...] = ("observation.images.front", "observation.images.wrist")
    state_width: int = 6
    action_width: int = 6
    horizon: int = 50
    steps: int = 10
    state_mode: str = "QUANTILES"
    action_mode: str = "QUANTILES"
    seed: int = 0


@dataclass(frozen=True)
class Weight:
    """Normally distributed values. The scales keep activations near 1 in every layer."""

    name: str
    shape: tuple[int, ...]
    std: float
    mean: float = 0.0
    in_gemma: bool = False


def linear(name: str, outputs: int, inputs: int, gain: float = 1.0, bias: float = 0.1) -> Iterator[Weight]:
    yield Weight(f"{name}.weight", (outputs, inputs), gain / math.sqrt(inputs))
    yield Weight(f"{name}.bias", (outputs,), bias)


def layer_norm(name: str, width: int) -> Iterator[Weight]:
    yield Weight(f"{name}.weight", (width,), 0.1, mean=1.0)
    yield Weight(f"{name}.bias", (width,), 0.05)


def vision_weights(scope: str, sizes: Sizes) -> Iterator[Weight]:
    width, mlp, patch = sizes.vision.width, sizes.vision.mlp, sizes.patch
    # Branches add little, or the layers would make all patches alike and the picture would no longer matter.
    branch = 1 / math.sqrt(sizes.vision.layers)
    yield Weight(f"{scope}.embeddings.patch_embedding.weight", (width, 3, patch, patch), 1 / patch)
    yield Weight(f"{scope}.embeddings.patch_embedding.bias", (width,), 0.1)
    yield Weight(f"{scope}.embeddings.position_embedding.weight", ((sizes.image // patch) ** 2, width), 0.5)
    for i in range(sizes.vision.layers):
        layer = f"{scope}.encoder.layers.{i}"
        yield from layer_norm(f"{layer}.layer_norm1", width)
        for name in ("q_proj", "k_proj", "v_proj"):
            yield from linear(f"{layer}.self_attn.{name}", width, width)
        yield from linear(f"{layer}.self_attn.out_proj", width, width, branch, 0.1 * branch)
        yield from layer_norm(f"{layer}.layer_norm2", width)
        yield from linear(f"{layer}.mlp.fc1", mlp, width)
        yield from linear(f"{layer}.mlp.fc2", width, mlp, branch, 0.1 * branch)
    yield from layer_norm(f"{scope}.post_layernorm", width)


def gemma_norm(name: str, width: int, adaptive: bool) -> Iterator[Weight]:
    if adaptive:
        yield from linear(f"{name}.dense", 3 * width, width, gain=0.5, bias=0.3)
    else:
        yield Weight(f"{name}.weight", (width,), 0.1)


def gemma_weights(name: str, tower: Tower, head: int, adaptive: bool) -> Iterator[Weight]:
    # Adaptive norms gate the branches down by themselves. Large queries make attention pick rows, not average them.
    branch = (5 if adaptive else 1.5) / math.sqrt(tower.layers + 6)
    matrices = {
        "self_attn.q_proj": (8 * head, tower.width, 2.0),
        "self_attn.k_proj": (head, tower.width, 1.0),
        "self_attn.v_proj": (head, tower.width, 1.0),
        "self_attn.o_proj": (tower.width, 8 * head, branch),
        "mlp.gate_proj": (tower.mlp, tower.width, 1.0),
        "mlp.up_proj": (tower.mlp, tower.width, 1.0),
        "mlp.down_proj": (tower.width, tower.mlp, branch / 2),
    }
    for i in range(tower.layers):
        for part, (outputs, inputs, gain) in matrices.items():
            yield Weight(f"{name}.layers.{i}.{part}.weight", (outputs, inputs), gain / math.sqrt(inputs), in_gemma=True)
        for part in ("input_layernorm", "post_attention_layernorm"):
            yield from gemma_norm(f"{name}.layers.{i}.{part}", tower.width, adaptive)
    yield from gemma_norm(f"{name}.norm", tower.width, adaptive)


def all_weights(policy: Policy) -> Iterator[Weight]:
    sizes, pi05 = policy.sizes, policy.family == "pi05"
    language, expert = sizes.language.width, sizes.expert.width
    yield from vision_weights(VISION, sizes)
    yield from linear(f"{PALIGEMMA}.model.multi_modal_projector.linear", language, sizes.vision.width)
    yield Weight(f"{LANGUAGE}.embed_tokens.weight", (sizes.vocabulary, language), language**-0.5, in_gemma=True)
    yield from gemma_weights(LANGUAGE, sizes.language, sizes.head, adaptive=False)
    yield from gemma_weights(f"{EXPERT}.model", sizes.expert, sizes.head, adaptive=pi05)
    yield Weight(f"{PALIGEMMA}.lm_head.weight", (sizes.vocabulary, language), 0, in_gemma=True)
    yield Weight(f"{EXPERT}.lm_head.weight", (sizes.vocabulary, expert), 0, in_gemma=True)
    yield from linear("model.action_in_proj", expert, sizes.padded_action)
    yield from linear("model.action_out_proj", sizes.padded_action, expert)
    time_mlp = "model.time_mlp" if pi05 else "model.action_time_mlp"
    yield from linear(f"{time_mlp}_in", expert, expert if pi05 else 2 * expert, gain=1.5)
    yield from linear(f"{time_mlp}_out", expert, expert, gain=1.5)
    if not pi05:
        yield from linear("model.state_proj", expert, sizes.padded_state)


@cache
def normal_quantiles() -> NDArray[np.float64]:
    return np.array([NormalDist().inv_cdf((i + 0.5) / 65536) for i in range(65536)])


def draw(weight: Weight, dtype: str, seed: int) -> Iterator[NDArray[Any]]:
    """Look random bits up in a table, which is many times quicker than drawing and rounding each value."""
    table = tensor_file.encode(weight.mean + weight.std * normal_quantiles(), dtype)
    bits = np.random.SFC64([seed, zlib.crc32(weight.name.encode())])
    for left in range(math.prod(weight.shape), 0, -(1 << 18)):
        count = min(left, 1 << 18)
        yield table.take(bits.random_raw((count + 3) // 4).view(np.uint16)[:count], mode="wrap")


def write_weights(folder: Path, weights: Iterable[tuple[Weight, str]], seed: int, hollow: bool) -> None:
    """Each weight comes with the type to store it in. A hollow file has only zeros, and takes no room on the disk."""
    tensors = {}
    for weight, dtype in weights:
        pieces = draw(weight, dtype, seed) if weight.std and not hollow else ()
        tensors[weight.name] = tensor_file.Pending(dtype, weight.shape, pieces)
    tensor_file.write(folder / "model.safetensors", tensors)


def statistics(policy: Policy) -> dict[str, tensor_file.Pending]:
    """Joints in degrees. The quantiles are not symmetric, so that no two modes agree."""
    rng = np.random.default_rng(policy.seed)
    offsets = {"min": -3.0, "q01": -2.2, "q10": -1.4, "q50": 0.1, "q90": 1.2, "q99": 2.4, "max": 3.5, "mean": 0.0}
    tensors = {}
    for key, width in (("observation.state", policy.state_width), ("action", policy.action_width)):
        mean, std = rng.uniform(-30, 30, width), rng.uniform(10, 30, width)
        tensors[f"{key}.std"] = tensor_file.pending(std)
        tensors |= {f"{key}.{name}": tensor_file.pending(mean + offset * std) for name, offset in offsets.items()}
    return tensors


def common_config(policy: Policy) -> dict[str, Any]:
    """The settings that every family has."""
    state = {"observation.state": {"type": "STATE", "shape": [policy.state_width]}}
    return {
        "type": policy.family,
        "input_features": state | {key: {"type": "VISUAL", "shape": [3, 480, 640]} for key in policy.cameras},
        "output_features": {"action": {"type": "ACTION", "shape": [policy.action_width]}},
        "device": "cpu",
        "chunk_size": policy.horizon,
        "n_action_steps": policy.horizon,
        "max_state_dim": policy.sizes.padded_state,
        "max_action_dim": policy.sizes.padded_action,
        "tokenizer_max_length": 200 if policy.family == "pi05" else 48,
        "normalization_mapping": {"VISUAL": "IDENTITY", "STATE": policy.state_mode, "ACTION": policy.action_mode},
    }


def config(policy: Policy) -> dict[str, Any]:
    names = JOINTS if policy.action_width == len(JOINTS) else [f"joint_{i}" for i in range(policy.action_width)]
    return common_config(policy) | {
        "dtype": "bfloat16" if policy.dtype == "BF16" else "float32",
        "num_inference_steps": policy.steps,
        "image_resolution": [policy.sizes.image] * 2,
        "use_relative_actions": False,
        "action_feature_names": [f"{name}.pos" for name in names],
    }


def pipelines(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The steps of each processor, in order, with their settings."""
    scaling = {"eps": 1e-8, "norm_map": settings["normalization_mapping"]}
    device = {"device_processor": {"device": "cpu", "float_dtype": None}}
    tokenize = {
        "tokenizer_processor": {
            "max_length": settings["tokenizer_max_length"],
            "task_key": "task",
            "padding_side": "right",
            "padding": "max_length",
            "truncation": True,
            "tokenizer_name": "tokenizer",
        }
    }
    normalize = {
        "normalizer_processor": scaling | {"features": settings["input_features"] | settings["output_features"]}
    }
    unnormalize = {"unnormalizer_processor": scaling | {"features": settings["output_features"]}}
    if "use_relative_actions" in settings:
        relative = {"enabled": False, "exclude_joints": ["gripper"], "action_names": settings["action_feature_names"]}
        normalize = {"relative_actions_processor": relative} | normalize
        unnormalize |= {"absolute_actions_processor": {"enabled": False}}
    if settings["type"] == "pi05":
        before = {**normalize, "pi05_prepare_state_tokenizer_processor_step": {}, **tokenize, **device}
    else:
        before = {f"{settings['type']}_new_line_processor": {}, **tokenize, **device, **normalize}
    return {
        "policy_preprocessor": {"rename_observations_processor": {"rename_map": {}}, "to_batch_processor": {}} | before,
        "policy_postprocessor": unnormalize | device,
    }


def write_tokenizer(folder: Path, vocabulary: int, source: Path = TOKENIZER) -> None:
    """The tests' small one, filled up with tokens that no text gives. pirun refuses one that is far too small."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)  # without the permissions, as the source may be read-only
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    ids.update({token["content"]: token["id"] for token in tokenizer["added_tokens"]})
    if vocabulary > len(ids):
        ids.update({f"<filler{i}>": i for i in range(len(ids), vocabulary)})
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_settings(folder: Path, policy: Policy, settings: dict[str, Any]) -> None:
    """The config, the processors and their statistics."""
    (folder / "config.json").write_text(json.dumps(settings, indent=4))
    for name, pipeline in pipelines(settings).items():
        steps = [{"registry_name": step, "config": values} for step, values in pipeline.items()]
        for i, step in enumerate(steps):
            if "norm_map" in step["config"]:
                step["state_file"] = f"{name}_step_{i}_{step['registry_name']}.safetensors"
                tensor_file.write(folder / step["state_file"], statistics(policy))
            if "tokenizer_name" in step["config"]:  # or LeRobot would look for the folder where it was started
                step["artifacts"] = {"tokenizer_name": "tokenizer"}
        (folder / f"{name}.json").write_text(json.dumps({"name": name, "steps": steps}, indent=2))


def write_checkpoint(folder: Path, policy: Policy, hollow: bool = False) -> None:
    write_tokenizer(folder / "tokenizer", policy.sizes.vocabulary)
    write_settings(folder, policy, config(policy))
    weights = [(weight, policy.dtype if weight.in_gemma else policy.other_dtype) for weight in all_weights(policy)]
    write_weights(folder, weights, policy.seed, hollow)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", choices=SIZES, default="full", help="narrow has the full depth at 1/8 of the width")
    parser.add_argument("--dtype", choices=["bf16", "f32"], default="bf16", help="bf16 keeps vision and norms in f32")
    parser.add_argument("--family", choices=["pi05", "pi0"], default="pi05")
    parser.add_argument("--cameras", type=int, choices=range(1, 5), default=2)
    parser.add_argument("--horizon", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cameras = tuple(f"observation.images.{name}" for name in ("front", "wrist", "top", "side")[: args.cameras])
    policy = Policy(
        SIZES[args.size], args.family, args.dtype.upper(), cameras=cameras, horizon=args.horizon, seed=args.seed
    )
    write_checkpoint(args.folder, policy)


if __name__ == "__main__":
    main()
