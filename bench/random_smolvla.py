#!/usr/bin/env python3
"""Write a LeRobot SmolVLA with random weights, for a six-joint arm with two cameras. It needs only NumPy.

At full size its tensors have the names, shapes and types of a fine-tune of smolvla_base.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import random_checkpoint
from random_checkpoint import Policy, Sizes, Tower, Weight, linear

TOKENIZER = Path(__file__).resolve().parent.parent / "tests/fixtures/lerobot07-smolvla/checkpoint/tokenizer"
VLM = "model.vlm_with_expert.vlm"
EXPERT = "model.vlm_with_expert.lm_expert"
VISION_HEADS, HEADS, KV_HEADS = 12, 15, 5
BLOCK_SIDE = 4  # the connector merges blocks of this many patches a side

SIZES = {
    "full": Sizes(Tower(12, 768, 3072), Tower(16, 960, 2560), Tower(16, 720, 2048), 64, 49280, image=512, patch=16),
    "narrow": Sizes(Tower(12, 96, 384), Tower(16, 128, 320), Tower(16, 96, 256), 8, image=512, patch=16),
    "tiny": Sizes(Tower(2, 48, 52), Tower(2, 40, 72), Tower(2, 30, 44), 4, image=64, patch=8),
}

Stored = tuple[Weight, str]


def matrix(name: str, outputs: int, inputs: int, gain: float = 1.0) -> Weight:
    return Weight(f"{name}.weight", (outputs, inputs), gain / math.sqrt(inputs))


def rms_norm(name: str, width: int) -> Weight:
    return Weight(f"{name}.weight", (width,), 0.1, mean=1.0)


def llama_weights(scope: str, tower: Tower, head: int, is_expert: bool) -> Iterator[Stored]:
    width, queries, keys = tower.width, HEADS * head, KV_HEADS * head
    branch = 1.5 / math.sqrt(tower.layers + 6)
    for i in range(tower.layers):
        layer = f"{scope}.layers.{i}"
        # The expert's odd layers project the text model's keys and values. LeRobot makes those matrices in float32.
        source, dtype = (keys, "F32") if is_expert and i % 2 else (width, "BF16")
        yield matrix(f"{layer}.self_attn.k_proj", keys, source), dtype
        yield matrix(f"{layer}.self_attn.v_proj", keys, source), dtype
        yield matrix(f"{layer}.self_attn.q_proj", queries, width, gain=2.0), "BF16"
        yield matrix(f"{layer}.self_attn.o_proj", width, queries, branch), "BF16"
        yield matrix(f"{layer}.mlp.gate_proj", tower.mlp, width), "BF16"
        yield matrix(f"{layer}.mlp.up_proj", tower.mlp, width), "BF16"
        yield matrix(f"{layer}.mlp.down_proj", width, tower.mlp, branch / 2), "BF16"
        yield rms_norm(f"{layer}.input_layernorm", width), "BF16"
        yield rms_norm(f"{layer}.post_attention_layernorm", width), "BF16"
    yield rms_norm(f"{scope}.norm", width), "BF16"


def all_weights(sizes: Sizes) -> Iterator[Stored]:
    language, expert = sizes.language.width, sizes.expert.width
    embedding = language**-0.5  # the policy multiplies the rows of tokens and images by the root of the width
    merged = BLOCK_SIDE**2 * sizes.vision.width
    backbone = [
        *random_checkpoint.vision_weights(f"{VLM}.model.vision_model", sizes),
        matrix(f"{VLM}.model.connector.modality_projection.proj", language, merged, embedding),
        Weight(f"{VLM}.model.text_model.embed_tokens.weight", (sizes.vocabulary, language), embedding),
        Weight(f"{VLM}.lm_head.weight", (sizes.vocabulary, language), 0),
    ]
    small_layers = [
        *linear("model.state_proj", language, sizes.padded_state, gain=2.0),
        *linear("model.action_in_proj", expert, sizes.padded_action),
        *linear("model.action_time_mlp_in", expert, 2 * expert, gain=1.5),
        *linear("model.action_time_mlp_out", expert, expert, gain=1.5),
        *linear("model.action_out_proj", sizes.padded_action, expert),
    ]
    yield from ((weight, "BF16") for weight in backbone)
    yield from llama_weights(f"{VLM}.model.text_model", sizes.language, sizes.head, is_expert=False)
    yield from llama_weights(EXPERT, sizes.expert, sizes.head, is_expert=True)
    yield from ((weight, "F32") for weight in small_layers)


def config(policy: Policy) -> dict[str, Any]:
    return random_checkpoint.common_config(policy) | {
        "dtype": None,  # by this key pirun knows LeRobot 0.7
        "num_steps": policy.steps,
        "resize_imgs_with_padding": [policy.sizes.image] * 2,
        "vlm_model_name": "backbone",
        "num_vlm_layers": policy.sizes.language.layers,
        "attention_mode": "cross_attn",
        "self_attn_every_n_layers": 2,
    }


def backbone_config(sizes: Sizes) -> dict[str, Any]:
    """As much of SmolVLM's as pirun reads."""
    return {
        "scale_factor": BLOCK_SIDE,
        "vision_config": {"hidden_size": sizes.vision.width, "num_attention_heads": VISION_HEADS},
        "text_config": {
            "hidden_size": sizes.language.width,
            "num_attention_heads": HEADS,
            "head_dim": sizes.head,
            "rms_norm_eps": 1e-5,
        },
    }


def write_checkpoint(folder: Path, sizes: Sizes, seed: int = 0, hollow: bool = False) -> None:
    policy = Policy(sizes, "smolvla", state_mode="MEAN_STD", action_mode="MEAN_STD", seed=seed)
    random_checkpoint.write_tokenizer(folder / "tokenizer", sizes.vocabulary, TOKENIZER)
    random_checkpoint.write_settings(folder, policy, config(policy))
    (folder / "backbone").mkdir(exist_ok=True)
    (folder / "backbone/config.json").write_text(json.dumps(backbone_config(sizes), indent=2))
    random_checkpoint.write_weights(folder, all_weights(sizes), seed, hollow)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", choices=SIZES, default="full", help="narrow has the full depth at 1/8 of the width")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_checkpoint(args.folder, SIZES[args.size], args.seed)


if __name__ == "__main__":
    main()
