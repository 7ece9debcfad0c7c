"""A look at the dataset's numbers before any policy runs. It reads no pictures."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..dataset import Episode
from ..errors import BadFileError
from .frames import Array, Source
from .ranges import action_ranges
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


def take_survey(source: Source, episodes: Sequence[Episode]) -> Survey:
    horizon = source.recipe["actions"]["horizon"]
    samples, extremes, steps = [], [], []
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
        steps.append(np.abs(np.diff(actions, axis=0)).sum(axis=0) / max(len(actions) - 1, 1))
    if not samples:
        raise BadFileError(f"{source.dataset.name}: every state or action that was read has a NaN or an infinity")
    states, actions, later_actions = (np.concatenate(parts) for parts in zip(*samples, strict=True))
    least, most = np.min(extremes, axis=0), np.max(extremes, axis=0)
    ranges = action_ranges(source, actions, least, most, np.mean(steps, axis=0))
    return Survey(states, actions, later_actions, ranges, len(samples))
