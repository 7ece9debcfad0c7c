"""A look at the dataset's numbers before any policy runs. It reads no pictures."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..dataset import Episode
from ..errors import BadFileError
from .frames import Array, Source
from .selection import GOLDEN_STEP, spread

MOST_EPISODES = 50
ROWS_PER_EPISODE = 200


@dataclasses.dataclass(frozen=True)
class Survey:
    states: Array  # of a sample of the rows
    actions: Array  # of the same rows
    later_actions: Array  # for each, the action of some row of its chunk
    ranges: Array  # of each column of an action
    episodes: int


def _stated_ranges(source: Source, least: Array, most: Array) -> Array | None:
    """From the dataset's statistics, unless the actions show that those are of something else, such as offsets."""
    statistics = [source.dataset.statistics(key) or {} for key in source.keys.action]
    if not all("min" in entry and "max" in entry for entry in statistics):
        return None
    low, high = (np.concatenate([np.ravel(entry[name]) for entry in statistics]) for name in ("min", "max"))
    if low.shape != least.shape or high.shape != least.shape or not np.isfinite([low, high]).all():
        return None
    rounding = 1e-4 * np.maximum(np.abs(low), np.abs(high))
    is_covered = np.all(least >= low - rounding) and np.all(most <= high + rounding)
    return np.asarray(high - low, np.float64) if is_covered else None


def _action_ranges(source: Source, least: Array, most: Array) -> Array:
    stated = _stated_ranges(source, least, most)
    ranges = most - least if stated is None else stated
    # A joint that never moved has no range. As in the guard, the longest lends it one.
    has_moved = ranges > 1e-4 * np.maximum(np.abs(least), np.abs(most))
    return np.where(has_moved, ranges, ranges[has_moved].max() / 20 if has_moved.any() else 1.0)


def take_survey(source: Source, episodes: Sequence[Episode]) -> Survey:
    horizon = source.recipe["actions"]["horizon"]
    samples, extremes = [], []
    for position in spread(len(episodes), MOST_EPISODES):
        _, states, actions = source.read(episodes[position])
        is_finite = np.isfinite(states).all(axis=1) & np.isfinite(actions).all(axis=1)
        states, actions = states[is_finite], actions[is_finite]
        if len(actions) == 0:
            continue
        rows = np.fromiter(spread(len(actions), ROWS_PER_EPISODE), int)
        ahead = (np.arange(len(rows)) * GOLDEN_STEP % 1 * horizon).astype(int)
        samples.append((states[rows], actions[rows], actions[np.minimum(rows + ahead, len(actions) - 1)]))
        extremes += [actions.min(axis=0), actions.max(axis=0)]
    if not samples:
        raise BadFileError(f"{source.dataset.name}: every state or action that was read has a NaN or an infinity")
    states, actions, later_actions = (np.concatenate(parts) for parts in zip(*samples, strict=True))
    ranges = _action_ranges(source, np.min(extremes, axis=0), np.max(extremes, axis=0))
    return Survey(states, actions, later_actions, ranges, len(samples))
