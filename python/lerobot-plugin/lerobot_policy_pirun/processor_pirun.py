"""Gives LeRobot the plugin's own pipelines, whatever folder it asks about.

A checkpoint's pipelines must never run around the plugin: the state and the actions would be normalised twice.
"""

from typing import Any

from lerobot.processor import load_pretrained_policy_processors

from .configuration_pirun import PIPELINES, PirunConfig


def make_pirun_pre_post_processors(config: PirunConfig, dataset_stats: object = None) -> Any:
    return load_pretrained_policy_processors(PIPELINES)


def make_pirun_pre_post_processors_from_pretrained(
    preprocessor_overrides: dict[str, Any] | None, postprocessor_overrides: dict[str, Any] | None, **_: object
) -> Any:
    return load_pretrained_policy_processors(
        PIPELINES, preprocessor_overrides=preprocessor_overrides, postprocessor_overrides=postprocessor_overrides
    )
