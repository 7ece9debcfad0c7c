#!/usr/bin/env python3
"""Have LeRobot build and save a full-size SmolVLA: the trained SmolVLM2 backbone, with a seeded random expert.

Its settings are those of a fine-tune of smolvla_base on a six-joint arm with two cameras. pirun downloads the backbone.
"""

import argparse
import json
import subprocess
from pathlib import Path

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

BACKBONE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
CAMERAS = ("observation.images.camera1", "observation.images.camera2")
JOINTS = {  # in degrees, as on an SO-101
    "mean": torch.tensor([2.0, -35.0, 40.0, 60.0, -10.0, 15.0]),
    "std": torch.tensor([25.0, 40.0, 35.0, 20.0, 30.0, 12.0]),
}


def download(pirun: str, name: str) -> str:
    """The folder in the Hugging Face cache."""
    done = subprocess.run([pirun, "download", name, "--json"], stdout=subprocess.PIPE, check=True)
    return str(json.loads(done.stdout)["folder"])


def make_config(backbone: str) -> SmolVLAConfig:
    joints = tuple(JOINTS["mean"].shape)
    cameras = {key: PolicyFeature(FeatureType.VISUAL, (3, 480, 640)) for key in CAMERAS}
    return SmolVLAConfig(
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, joints), **cameras},
        output_features={"action": PolicyFeature(FeatureType.ACTION, joints)},
        vlm_model_name=backbone,
        load_vlm_weights=True,
        pad_language_to="max_length",
        device="cpu",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to save")
    parser.add_argument("--pirun", default=str(Path(__file__).resolve().parents[1] / "build/pirun"))
    parser.add_argument("--backbone", default=BACKBONE, help="a Hub name")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    config = make_config(download(args.pirun, args.backbone))
    torch.manual_seed(args.seed)
    policy = SmolVLAPolicy(config)
    pipelines = make_pre_post_processors(config, dataset_stats={"observation.state": JOINTS, "action": JOINTS})
    config.vlm_model_name = args.backbone  # as in a published checkpoint
    for part in (policy, *pipelines):
        part.save_pretrained(args.folder)


if __name__ == "__main__":
    main()
