"""Findings from the dataset's numbers and names alone, held against the checkpoint's."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .findings import Finding
from .frames import Array, Source
from .keys import Recipe, names_of
from .survey import Survey

Mask = NDArray[np.bool_]

# Of the data that statistics describe, at most a ninth lies this far outside mean ± 2 deviations (Chebyshev).
MARGIN = 0.25  # of a range's length
MOST_OUTSIDE = 0.25  # of a column's values
NARROW = 0.1  # of a range's length

# A few episodes may rightly cover little of a range, and a few out of many may lie at its edge.
ENOUGH_EPISODES = 10
MARGIN_FOR_FEW = 1.0

TURNS = {"radians": 2 * math.pi, "degrees": 360.0, "servo ticks": 4096.0}
CENTRES = {"radians": 0.0, "degrees": 0.0, "servo ticks": 2048.0}

# ---- From the robot's units to those of the statistics, as in src/process/robot.c ----

ALOHA_FLIPPED = [1, 2, 8, 9]
ALOHA_GRIPPERS = [6, 13]


def _aloha_gripper_state(opening: Array) -> Array:
    position = opening * (0.05800 - 0.01844) + 0.01844
    with np.errstate(divide="ignore"):
        sine = (0.022**2 + position**2 - 0.036**2) / (2 * 0.022 * position)
    return np.asarray((np.arcsin(np.clip(sine, -1, 1)) - 0.5476) / (1.6296 - 0.5476))


def _aloha_gripper_action(opening: Array) -> Array:
    return opening * (1.4910 + 0.6213) - 0.6213 - 0.5476


def _adapt(recipe: Recipe, values: Array, convert_gripper: Callable[[Array], Array]) -> Array:
    adapted = values.copy()
    if recipe["robot"] == "aloha":
        adapted[:, ALOHA_FLIPPED] *= -1
        adapted[:, ALOHA_GRIPPERS] = convert_gripper(adapted[:, ALOHA_GRIPPERS])
    return adapted


def adapt_states(recipe: Recipe, states: Array) -> Array:
    return _adapt(recipe, states, _aloha_gripper_state)


def adapt_actions(recipe: Recipe, states: Array, actions: Array) -> Array:
    adapted = _adapt(recipe, actions, _aloha_gripper_action)
    origins = adapt_states(recipe, states)
    for column, origin in enumerate(recipe["actions"]["delta_from"] or ()):
        if 0 <= origin < origins.shape[1]:
            adapted[:, column] -= origins[:, origin]
    return adapted


# ---- Values against their training ranges ----


@dataclasses.dataclass(frozen=True)
class Fit:
    values: Array
    low: Array
    high: Array
    has_moved: Mask  # both in training and here
    is_outside: Mask
    is_narrow: Mask

    @property
    def is_wrong(self) -> Mask:
        return self.is_outside | self.is_narrow


def _training_ranges(statistics: Mapping[str, Any], width: int) -> tuple[Array, Array] | None:
    if statistics["low"] and statistics["high"] and not (statistics["mode"] == "mean_std" and statistics["std"]):
        low, high = np.array(statistics["low"], float), np.array(statistics["high"], float)
    elif statistics["mean"] and statistics["std"]:
        mean, deviation = np.array(statistics["mean"], float), np.array(statistics["std"], float)
        low, high = mean - 2 * deviation, mean + 2 * deviation
    else:
        return None
    return low[:width], high[:width]


def _fit(statistics: Mapping[str, Any], values: Array, margin: float = MARGIN) -> Fit | None:
    ranges = _training_ranges(statistics, values.shape[1])
    if ranges is None or values.shape[1] == 0:
        return None
    low, high = ranges
    values = values[:, : len(low)]
    lengths = high - low
    least_length = lengths.max() / 20  # a joint that hardly moved may stand a little elsewhere
    margins = margin * np.maximum(lengths, least_length)
    outside = (values < low - margins) | (values > high + margins)
    spans = np.ptp(values, axis=0)
    has_moved = (lengths > least_length) & (spans > 0)
    is_narrow = has_moved & (spans < NARROW * lengths)
    return Fit(values, low, high, has_moved, outside.mean(axis=0) > MOST_OUTSIDE, is_narrow)


def _example(fit: Fit, columns: Mask, names: Sequence[str]) -> str:
    column = int(np.argmax(columns))
    name = names[column] if names else f"value {column}"
    values = fit.values[:, column]
    return (
        f"{name} spans {values.min():.3g} to {values.max():.3g} here, "
        f"and about {fit.low[column]:.3g} to {fit.high[column]:.3g} in training"
    )


# ---- Units ----


def _convert(values: Array, given: str, wanted: str) -> Array:
    return (values - CENTRES[given]) * (TURNS[wanted] / TURNS[given]) + CENTRES[wanted]


def _could_be(unit: str, values: Array) -> Mask:
    """An angle is within a turn of the centre, and ticks are counted from 0."""
    is_in_turn = np.all(np.abs(values - CENTRES[unit]) <= TURNS[unit], axis=0)
    return np.asarray(is_in_turn & ((np.abs(values).max(axis=0) > 360) == (unit == "servo ticks")))


@dataclasses.dataclass(frozen=True)
class Units:
    given: str
    wanted: str
    cured: Mask


def _find_units(values: Array, fit_of: Callable[[Array], Fit | None]) -> Units | None:
    """The conversion that makes most of the joints fit, if most do not as they are. A gripper has its own units."""
    fit = fit_of(values)
    if fit is None or 2 * fit.is_wrong.sum() <= fit.has_moved.sum():
        return None
    candidates = []
    for given in TURNS:
        for wanted in TURNS:
            converted = fit_of(_convert(values, given, wanted))
            if converted:
                is_plausible = _could_be(given, values)[: len(fit.low)]
                candidates.append(Units(given, wanted, fit.is_wrong & ~converted.is_wrong & is_plausible))
    best = max(candidates, key=lambda units: int(units.cured.sum()))
    return best if best.cured.sum() >= max(2, 0.7 * fit.is_wrong.sum()) else None


def _check_units(source: Source, survey: Survey) -> list[Finding]:
    recipe = source.recipe
    states = survey.states

    def fit_states(values: Array) -> Fit | None:
        return _fit(recipe["state"]["normalization"], adapt_states(recipe, values))

    def fit_actions(values: Array) -> Fit | None:
        return _fit(recipe["actions"]["normalization"], adapt_actions(recipe, states, values))

    of_states = _find_units(survey.states, fit_states)
    if of_states:  # relative actions only fit once both are converted
        states = _convert(survey.states, of_states.given, of_states.wanted)
    of_actions = _find_units(survey.later_actions, fit_actions)

    parts = [name for name, units in (("states", of_states), ("actions", of_actions)) if units]
    units = of_states or of_actions
    if not units:
        return []
    message = (
        f"The dataset's {' and '.join(parts)} look like {units.given}, but the policy was trained on {units.wanted}: "
        f"once converted, {units.cured.sum()} joints fit their training ranges. Convert the dataset, and have the "
        f"robot send and take {units.wanted} too."
    )
    return [Finding(code="units", message=message)]


# ---- Statistics ----


def _misfit(source: Source, survey: Survey, part: str, values: Array) -> str | None:
    """Says which values do not fit the statistics of `part`, "state" or "actions", if any."""
    has_enough = survey.episodes >= ENOUGH_EPISODES
    margin = MARGIN if has_enough or survey.episodes == len(source.dataset.episodes) else MARGIN_FOR_FEW
    fit = _fit(source.recipe[part]["normalization"], values, margin)
    if fit is None:
        return None
    is_mostly_narrow = has_enough and 2 * fit.is_narrow.sum() > fit.has_moved.sum()
    is_wrong = fit.is_wrong if is_mostly_narrow else fit.is_outside
    if not is_wrong.any():
        return None
    names = names_of(source.dataset, source.keys.state if part == "state" else source.keys.action)
    return f"{is_wrong.sum()} of {len(is_wrong)} values do not fit: {_example(fit, is_wrong, names)}."


def _absolute_statistics(misfit: str) -> Finding:
    message = (
        "The policy's actions are offsets from the state, but its statistics are of absolute actions: the dataset's "
        f"actions fit them as they are. As offsets, {misfit} Give the statistics of the offsets that it trained with, "
        "with --statistics. If it trained with absolute ones, recompute the dataset's with LeRobot's recompute_stats "
        "and relative_action, and train again."
    )
    return Finding(code="absolute-statistics", message=message)


def _check_statistics(source: Source, survey: Survey) -> list[Finding]:
    recipe = source.recipe
    is_relative = max(recipe["actions"]["delta_from"] or [-1]) >= 0
    of_state = _misfit(source, survey, "state", adapt_states(recipe, survey.states))
    of_action = _misfit(source, survey, "actions", adapt_actions(recipe, survey.states, survey.later_actions))
    if is_relative and of_action and not of_state:
        absolute = _adapt(recipe, survey.later_actions, _aloha_gripper_action)
        if not _misfit(source, survey, "actions", absolute):
            return [_absolute_statistics(of_action)]

    action = "action (as offsets from the state)" if is_relative else "action"
    examples = [f"In the {label}, {misfit}" for label, misfit in (("state", of_state), (action, of_action)) if misfit]
    message = (
        f"The checkpoint's statistics are not this dataset's. {' '.join(examples)} Check that it is the same robot, "
        "with the same calibration and units. If the checkpoint has other statistics than it was trained with, give "
        "the right ones with --statistics or --statistics-set."
    )
    return [Finding(code="statistics", message=message)] if examples else []


# ---- Names ----


def _check_order(label: str, trained: Sequence[str], given: Sequence[str]) -> list[Finding]:
    moved = [name for name, there in zip(given, trained, strict=False) if name != there and name in trained]
    message = (
        f"The dataset's {label} has its joints in the order {', '.join(given)}, but the policy was trained with "
        f"{', '.join(trained)}. They were compared by position. Reorder the dataset's, and check the robot's order too."
    )
    return [Finding(code="joint-order", message=message)] if moved else []


def find_mismatches(source: Source, survey: Survey) -> list[Finding]:
    recipe = source.recipe
    findings = _check_order("state", recipe["state"]["names"], names_of(source.dataset, source.keys.state))
    findings += _check_order("action", recipe["actions"]["names"], names_of(source.dataset, source.keys.action))
    return findings + (_check_units(source, survey) or _check_statistics(source, survey))
