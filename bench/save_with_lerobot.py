#!/usr/bin/env python3
"""Have LeRobot itself save a checkpoint from random_checkpoint.py again, with a tokenizer of your choice.

The weights and statistics stay. The config, processors, tensor names and types, and tokenizer/ are LeRobot's own work.
"""

import argparse
from pathlib import Path
from typing import Any

import run_lerobot
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from random_checkpoint import LANGUAGE, PALIGEMMA
from safetensors.torch import load_file


def load_whole_policy(source: Path, config: Any) -> Any:
    """With its unused heads, and in the stored types. The file is mapped, so this needs little memory."""
    policy = run_lerobot.build_empty_policy(run_lerobot.index_weights(source), config)
    weights = load_file(source / "model.safetensors")
    # In a trained checkpoint the head is a copy of the token table, and LeRobot may load either as the table.
    weights[f"{PALIGEMMA}.lm_head.weight"] = weights[f"{LANGUAGE}.embed_tokens.weight"].clone()
    policy.load_state_dict(weights, strict=True, assign=True)
    policy.model.paligemma_with_expert.to_bfloat16_for_selected_params(config.dtype)
    return policy


def load_statistics(source: Path) -> dict[str, dict[str, torch.Tensor]]:
    statistics: dict[str, dict[str, torch.Tensor]] = {}
    for name, values in load_file(next(source.glob("policy_preprocessor_step_*normalizer*.safetensors"))).items():
        feature, _, statistic = name.rpartition(".")
        statistics.setdefault(feature, {})[statistic] = values
    return statistics


def save(source: Path, folder: Path, tokenizer: Path | None = None) -> None:
    config = PreTrainedConfig.from_pretrained(source)
    usual_name = config.text_tokenizer_name
    config.text_tokenizer_name = str(tokenizer or source / "tokenizer")
    pipelines = make_pre_post_processors(config, dataset_stats=load_statistics(source))
    config.text_tokenizer_name = usual_name  # as in a checkpoint that was trained with PaliGemma's from the Hub
    for part in (load_whole_policy(source, config), *pipelines):
        part.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a checkpoint from random_checkpoint.py")
    parser.add_argument("folder", type=Path, help="where to save")
    parser.add_argument("--tokenizer", type=Path, help="a folder that transformers loads; by default the source's own")
    args = parser.parse_args()
    if args.folder.resolve() == args.source.resolve():
        parser.error("the folder must not be the source, whose weights are read while saving")
    save(args.source, args.folder, args.tokenizer)


if __name__ == "__main__":
    main()
