"""What the guard would have done on a robot."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .findings import Finding
from .frames import Frame
from .runner import Reply

REFUSALS = ("truncated-prompt", "state-range", "action-range")
LIMITS = ("joint-limit", "joint-step")
NOT_FINITE = "not-finite"

# These were told at the start, or are about how a caller keeps the history.
PASSED_OVER = ("missing-camera", "missing-history", "tokenizer", "dropped-state", "dropped-deltas", "guessed-deltas")


@dataclasses.dataclass
class Doubt:
    first: str  # where it arose first, and the guard's words
    frames: int = 0


def _bounds(limits: Mapping[str, Any], name: str) -> NDArray[Any]:
    """NaN stands for no limit, as it fails every comparison."""
    return np.array(limits[name] or np.nan, float)


def _before_first_row(recipe: Mapping[str, Any], frame: Frame) -> NDArray[Any]:
    before = np.full(recipe["actions"]["width"], np.nan)
    for column, origin in enumerate(recipe["actions"]["delta_from"] or [-1] * len(before)):
        joint = origin if origin >= 0 else column
        if recipe["limits"]["first_step"] == "from_state" and joint < len(frame.state):
            before[column] = frame.state[joint]
    return before


def _breaches(recipe: Mapping[str, Any], frame: Frame, chunk: NDArray[Any]) -> Iterator[tuple[str, str]]:
    """A dry run skips the hard limits, so they are checked here, as in src/guard/limits.c."""
    limits = recipe["limits"]
    if not (limits["low"] or limits["high"] or limits["max_step"]):
        return
    outside = np.argwhere((chunk < _bounds(limits, "low")) | (chunk > _bounds(limits, "high")))
    for row, column in outside[:1]:
        yield "joint-limit", f"action {column} is {chunk[row, column]:g}, past the recipe's limits; check them"
    steps = np.abs(np.diff(np.vstack([_before_first_row(recipe, frame), chunk]), axis=0))
    for row, column in np.argwhere(steps > _bounds(limits, "max_step"))[:1]:
        yield "joint-step", f"action {column} moves by {steps[row, column]:g}, past the recipe's max_step; check it"


class Doubts:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.frames = 0
        self._description = description
        self._doubts: dict[str, Doubt] = {}

    def add(self, frame: Frame, reply: Reply) -> None:
        self.frames += 1
        if reply is None:
            raised = [(NOT_FINITE, "the network gave NaN or infinity; check the state's units, or use --precision f32")]
        else:
            raised = [(warning["code"], warning["message"]) for warning in reply["warnings"]]
            raised += _breaches(self._description["recipe"], frame, reply["actions"])
        first_messages: dict[str, str] = {}  # a frame counts once for each code
        for code, message in raised:
            first_messages.setdefault(code, message)
        for code, message in first_messages.items():
            if code not in PASSED_OVER:
                self._doubts.setdefault(code, Doubt(f"{frame.place}: {message}")).frames += 1

    def findings(self) -> list[Finding]:
        return [
            Finding(code=code, message=self._sentence(self._consequence(code), doubt))
            for code, doubt in self._doubts.items()
            if code in (*REFUSALS, *LIMITS, NOT_FINITE)
        ]

    def notes(self) -> list[str]:
        return [
            self._sentence(f"On a robot the guard would warn ({code}) of", doubt)
            for code, doubt in self._doubts.items()
            if code not in (*REFUSALS, *LIMITS, NOT_FINITE)
        ]

    def _consequence(self, code: str) -> str:
        if code == NOT_FINITE:
            return "There are no actions, and so no errors in the figures, for"
        if code in LIMITS and self._description["recipe"]["limits"]["on_breach"] == "clamp":
            return "The errors are of the actions as the policy gave them, but on a robot the guard would clamp"
        if code in self._description["allow"]:
            return "Without --allow, the guard would refuse"
        return "On a robot the guard would refuse"

    def _sentence(self, start: str, doubt: Doubt) -> str:
        return f"{start} {doubt.frames} of the {self.frames} frames. The first is {doubt.first}."
