"""The range of each column of an action, by which its error is divided. Neither a glitch nor jitter may decide it."""

import numpy as np
from numpy.typing import NDArray

from .frames import Array, Source

Mask = NDArray[np.bool_]

# Outliers have stretched a range that is longer than both of these.
MOST_DEVIATIONS = 10
MOST_USUAL_RANGES = 3

FLOOR = 1 / 20  # of the longest range, as in the guard
ROUNDING = 1e-4  # of a column's magnitude

# A short range is of motion in smaller units, and not of jitter, if the column meets all of these.
FEWEST_VALUES = 16
LONGEST_STEP = 0.5  # of its deviation, from one row to the next. White noise has 1.13
LEAST_TRAVEL = 0.01  # of its magnitude


def _stated(source: Source, least: Array, most: Array) -> tuple[Array, Array, Array] | None:
    """The dataset's minimum, maximum and deviation, unless they are not of the actions but, say, of offsets."""
    statistics = [source.dataset.statistics(key) for key in source.keys.action]
    entries = [entry for entry in statistics if entry]
    if len(entries) < len(statistics):
        return None
    low, high, deviation = (np.concatenate([entry[name] for entry in entries]) for name in ("min", "max", "std"))
    if not np.isfinite([low, high, deviation]).all():
        return None
    rounding = ROUNDING * np.maximum(np.abs(low), np.abs(high))
    is_covered = np.all(least >= low - rounding) and np.all(most <= high + rounding)
    return (low, high, deviation) if is_covered else None


def _usual_ends(actions: Array) -> tuple[Array, Array]:
    """Without the values that lie further outside the middle 98 % than that is long."""
    low = np.quantile(actions, 0.01, axis=0, method="higher")
    high = np.quantile(actions, 0.99, axis=0, method="lower")
    reach = np.abs(high - low)
    is_usual = (actions >= low - reach) & (actions <= high + reach)
    usual = np.where(is_usual, actions, low)
    return usual.min(axis=0), usual.max(axis=0)


def _without_outliers(low: Array, high: Array, deviation: Array, actions: Array) -> tuple[Array, Array]:
    usual_low, usual_high = _usual_ends(actions)
    usual = usual_high - usual_low
    # A column that is usually at rest, such as a gripper, may rightly go as far as the others do.
    is_resting = usual <= ROUNDING * (high - low)
    expected = np.where(is_resting, usual.max(), usual)
    has_rare_ends = high - low > MOST_DEVIATIONS * deviation
    is_far_wider = high - low > MOST_USUAL_RANGES * expected
    is_stretched = has_rare_ends & is_far_wider & ~_is_switch(low, high)
    return np.where(is_stretched, usual_low, low), np.where(is_stretched, usual_high, high)


def _is_switch(low: Array, high: Array) -> Mask:
    return np.asarray(np.isin(low, (-1, 0)) & (high == 1))


def _moves_smoothly(actions: Array, steps: Array) -> Mask:
    has_many_values = np.array([len(np.unique(column)) >= FEWEST_VALUES for column in actions.T])
    has_short_steps = steps < LONGEST_STEP * actions.std(axis=0)
    travels = np.ptp(actions, axis=0) > LEAST_TRAVEL * np.abs(actions).max(axis=0)
    return np.asarray(has_many_values & has_short_steps & travels)


def action_ranges(source: Source, actions: Array, least: Array, most: Array, steps: Array) -> Array:
    """`actions` is a sample of the rows. The others are of all that were read: `steps` is the mean change in a row."""
    low, high, deviation = _stated(source, least, most) or (least, most, actions.std(axis=0))
    low, high = _without_outliers(low, high, deviation, actions)
    ranges = high - low

    has_moved = ranges > ROUNDING * np.maximum(np.abs(low), np.abs(high))
    is_switch = _is_switch(low, high)
    lenders = ranges[has_moved & ~is_switch]
    floor = FLOOR * lenders.max() if len(lenders) else 1.0
    has_own_units = is_switch | _moves_smoothly(actions, steps)
    is_kept = has_moved & (has_own_units | (ranges >= floor))
    return np.where(is_kept, ranges, floor)
