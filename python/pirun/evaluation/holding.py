"""What a robot that holds still is told. It depends on what each column of an action means, which only the data shows:
a recipe's `delta_from` may be for actions that are offsets already."""

import numpy as np

from .frames import Array, Frame, Source
from .keys import names_of
from .survey import Survey

STATE = "state"  # a position that the state has too
ZERO = "zero"  # a velocity or an offset
LAST_ACTION = "last action"  # a switch, or a position in another space than the state's


def _partner(source: Source, column: int) -> int:
    """The value of the state that would be this column's position."""
    state_names = names_of(source.dataset, source.keys.state)
    action_names = names_of(source.dataset, source.keys.action)
    delta_from = source.recipe["actions"]["delta_from"]
    if delta_from and delta_from[column] >= 0:
        return int(delta_from[column])
    if action_names and state_names.count(action_names[column]) == 1:
        return state_names.index(action_names[column])
    return column


def _kind_of(actions: Array, positions: Array | None) -> str:
    deviation = np.abs(actions - np.median(actions)).mean()
    if positions is not None and np.abs(actions - positions).mean() <= 0.75 * deviation:
        return STATE
    is_switch = len(np.unique(actions)) <= 2
    is_about_zero = np.abs(actions).mean() <= 1.5 * deviation
    return ZERO if is_about_zero and not is_switch else LAST_ACTION


class Holding:
    def __init__(self, source: Source, survey: Survey) -> None:
        self._partners = [_partner(source, column) for column in range(survey.actions.shape[1])]
        self.kinds = [
            _kind_of(actions, survey.states[:, partner] if partner < survey.states.shape[1] else None)
            for actions, partner in zip(survey.actions.T, self._partners, strict=True)
        ]

    def chunk(self, frame: Frame) -> Array:
        last = frame.actions[max(frame.row - 1, 0)]
        action = np.where(np.isfinite(last), last, frame.recorded[frame.is_scored][0])
        for column, kind in enumerate(self.kinds):
            if kind != LAST_ACTION:
                action[column] = frame.state[self._partners[column]] if kind == STATE else 0
        return np.broadcast_to(action, frame.recorded.shape)
