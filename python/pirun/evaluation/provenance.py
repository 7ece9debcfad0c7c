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


def _places(entry: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The parts of the entry's Hub name and of its folder."""
    subfolder = entry.get("subfolder")
    within = subfolder if isinstance(subfolder, str) else ""
    bases = [entry.get("repo_id"), entry.get("root")]
    return [Path(base, within).parts for base in bases if isinstance(base, str) and base]


def _own_place(dataset: Dataset) -> tuple[str, ...]:
    path = Path(dataset.name)
    if path.is_dir():
        return path.resolve().parts
    return Path(dataset.name.partition("@")[0]).parts


def _is_named(dataset: Dataset, entry: Mapping[str, Any]) -> bool:
    """By a whole name. One part, such as `val`, could be any dataset's."""
    own = _own_place(dataset)
    return any(len(place) > 1 and own[-len(place) :] == place for place in _places(entry))


def _has_last_name(dataset: Dataset, entry: Mapping[str, Any]) -> bool:
    """A dataset keeps its last name when it is downloaded or moved."""
    own = _own_place(dataset)
    return any(own[-1:] == place[-1:] for place in _places(entry))


def _indices(entry: Mapping[str, Any], key: str) -> list[int] | None:
    listed = entry.get(key)
    return [index for index in listed if isinstance(index, int)] if isinstance(listed, list) else None


def _trained_episodes(dataset: Dataset, entry: Mapping[str, Any]) -> set[int]:
    """`eval_split` holds out the last episodes of each task, in the order in which they are listed."""
    tasks = {episode.index: tuple(episode.tasks[:1]) for episode in dataset.episodes}
    listed = _indices(entry, "episodes")
    excluded = set(_indices(entry, "exclude_episodes") or _indices(entry, "excluded_episodes") or ())  # or OpenTau's
    split = entry.get("eval_split")
    held_share = split if isinstance(split, float) and 0 < split < 1 else 0
    by_task: dict[tuple[str, ...], list[int]] = {}
    for index in tasks if listed is None else listed:
        if index in tasks and index not in excluded:
            by_task.setdefault(tasks[index], []).append(index)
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


def _note_by_numbers(dataset: Dataset, entries: Sequence[Mapping[str, Any]], episodes: Sequence[Episode]) -> str:
    evidence = "its train_config.json names this dataset, and it has this dataset's statistics"
    trained = set().union(*(_trained_episodes(dataset, entry) for entry in entries))
    seen = sum(episode.index in trained for episode in episodes)
    if seen == 0:
        return f"These episodes were probably held out of the checkpoint's training ({evidence})."
    which = "these episodes" if seen == len(episodes) else f"{seen} of these {len(episodes)} episodes"
    return f"The checkpoint probably trained on {which} ({evidence}), {FLATTERS}"


def training_notes(source: Source, model: str, episodes: Sequence[Episode], has_own_statistics: bool) -> list[str]:
    """Deleting, splitting and merging renumber episodes, so numbers count only if a name and the statistics agree."""
    dataset = source.dataset
    entries = _training_sets(model)
    if has_own_statistics and _has_same_statistics(source):
        same = [entry for entry in entries if _has_last_name(dataset, entry)]
        if same:
            return [_note_by_numbers(dataset, same, episodes)]
        evidence = "it has this dataset's statistics"
        return [f"The checkpoint probably trained on some or all of this dataset ({evidence}), {FLATTERS}"]
    if any(_is_named(dataset, entry) for entry in entries):
        return [
            "The checkpoint may have trained on these episodes. Its train_config.json names this dataset, but its "
            "statistics do not confirm that the episodes are still the same."
        ]
    return []
