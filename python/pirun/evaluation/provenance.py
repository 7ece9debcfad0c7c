"""Whether a checkpoint has seen the episodes that it is evaluated on."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset import Dataset, Episode
from .frames import Source

FLATTERS = "so expect larger errors in new scenes."


def _training_sets(model: str) -> list[Mapping[str, Any]]:
    """The datasets that LeRobot or OpenTau recorded. The file is only a hint, so one that is damaged says nothing."""
    try:
        config = json.loads(Path(model, "train_config.json").read_bytes())
        entries = [config["dataset"]] if "dataset" in config else config["dataset_mixture"]["datasets"]
        return [entry for entry in entries if isinstance(entry, dict)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return []


def _is_named(dataset: Dataset, entry: Mapping[str, Any]) -> bool:
    """A dataset keeps its last name when it is downloaded or moved."""
    path = Path(dataset.name)
    name = path.resolve().name if path.is_dir() else path.name.partition("@")[0]
    return any(isinstance(entry.get(key), str) and Path(entry[key]).name == name for key in ("repo_id", "root"))


def _trained_episodes(dataset: Dataset, entry: Mapping[str, Any]) -> set[int]:
    """`eval_split` holds out the last episodes of each task."""
    listed = entry.get("episodes")
    chosen = {index for index in listed if isinstance(index, int)} if isinstance(listed, list) else None
    split = entry.get("eval_split")
    held_share = split if isinstance(split, float) and 0 < split < 1 else 0
    by_task: dict[tuple[str, ...], list[int]] = {}
    for episode in dataset.episodes:
        if chosen is None or episode.index in chosen:
            by_task.setdefault(tuple(episode.tasks[:1]), []).append(episode.index)
    return {index for group in by_task.values() for index in group[: len(group) - math.ceil(held_share * len(group))]}


def _has_same_statistics(source: Source) -> bool:
    if len(source.keys.state) != 1:
        return False
    stated = source.dataset.statistics(source.keys.state[0]) or {}
    trained = source.recipe["state"]["normalization"]

    def are_equal(ours: str, theirs: str) -> bool:
        values = np.ravel(stated.get(theirs, []))
        known = (trained[ours] or [])[: len(values)]
        return len(known) == len(values) > 0 and np.allclose(known, values, rtol=1e-4, atol=1e-6)

    pairs = (("mean", "std"), ("mean", "std")), (("low", "high"), ("q01", "q99")), (("low", "high"), ("min", "max"))
    return any(all(map(are_equal, ours, theirs)) for ours, theirs in pairs)


def training_notes(source: Source, model: str, episodes: Sequence[Episode]) -> list[str]:
    entries = _training_sets(model)
    named = [entry for entry in entries if _is_named(source.dataset, entry)]
    if named:
        evidence = "its train_config.json names this dataset"
    elif _has_same_statistics(source):
        evidence = "it has this dataset's statistics"
        named = entries if len(entries) == 1 else [{}]
    else:
        return []
    trained = set().union(*(_trained_episodes(source.dataset, entry) for entry in named))
    seen = sum(episode.index in trained for episode in episodes)
    if seen == 0:
        return ["The checkpoint's train_config.json shows that these episodes were held out of its training."]
    which = "these episodes" if seen == len(episodes) else f"{seen} of these {len(episodes)} episodes"
    return [f"The checkpoint probably trained on {which} ({evidence}), {FLATTERS}"]
