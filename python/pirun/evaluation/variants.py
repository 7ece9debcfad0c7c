"""The precisions and numbers of steps that an evaluation compares."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ..errors import ArgumentError
from ..policy import inspect
from . import console
from .job import Job
from .selection import list_items

GPU_BATCH = 8
GPU_BATCH_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class Variant:
    keywords: dict[str, Any]  # for `Policy`
    description: Mapping[str, Any]

    @property
    def precision(self) -> str:
        return str(self.description["precision"])

    @property
    def steps(self) -> int:
        return int(self.description["recipe"]["sampling"]["steps"])

    @property
    def label(self) -> str:
        return f"{self.precision} with {console.counted(self.steps, 'step')}"


def _parse_precisions(typed: str) -> list[str]:
    """TOWER=NAME amends the precision before it."""
    precisions: list[str] = []
    for item in list_items(typed):
        if "=" in item and precisions:
            precisions[-1] += f",{item}"
        else:
            precisions.append(item)
    if not precisions:
        raise ArgumentError(f"--compare-precision takes precisions, such as f32,int8; not '{typed}'")
    return precisions


def _parse_steps(typed: str) -> list[str]:
    items = list_items(typed)
    if not items or not all(re.fullmatch("[0-9]+", item) for item in items):
        raise ArgumentError(f"--compare-steps takes whole numbers, such as 10,5,2; not '{typed}'")
    return items


def _choices(job: Job, setting: str, compared: list[str]) -> list[Any]:
    """The usual one comes first if its flag is given, or if there would be nothing to compare."""
    usual = job.settings.get(setting)
    return [usual, *compared] if usual or len(compared) < 2 else list(compared)


def _default_batch(description: Mapping[str, Any]) -> int:
    """One request already keeps a CPU busy, and an export's batch is usually 1."""
    if "onnx" in description or description["device"]["name"] == "cpu":
        return 1
    return int(max(1, min(GPU_BATCH, GPU_BATCH_BYTES // description["memory"]["context_bytes"])))


def _describe(job: Job, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The library names a setting, but the user may have typed the flag that compares it."""
    try:
        return inspect(job.model, **keywords)
    except ArgumentError as problem:
        for setting in ("precision", "steps"):
            is_compared = keywords[setting] != job.settings.get(setting)
            if is_compared and f"`{setting}`" in str(problem):
                raise _comparison_error(job, setting, problem) from None
        raise


def _comparison_error(job: Job, setting: str, problem: ArgumentError) -> ArgumentError:
    flag = f"--compare-{setting}"
    if "onnx" in inspect(job.model, **job.keywords()):
        return ArgumentError(
            f"{flag} does not apply to an ONNX model; compare on the checkpoint, or evaluate each export"
        )
    return ArgumentError(str(problem).replace(f"`{setting}`", f"each of {flag}"))


def plan_variants(job: Job) -> list[Variant]:
    """Each is inspected now, so that the last cannot turn out to be impossible after minutes."""
    precisions = [name for typed in job.flags.get("compare-precision", []) for name in _parse_precisions(typed)]
    counts = [count for typed in job.flags.get("compare-steps", []) for count in _parse_steps(typed)]
    variants: dict[str, Variant] = {}
    for precision in _choices(job, "precision", precisions):
        for steps in _choices(job, "steps", counts):
            keywords = job.keywords() | {"precision": precision, "steps": steps}
            description = _describe(job, keywords)
            keywords["max_batch"] = job.number("max-batch") or _default_batch(description)
            variant = Variant(keywords, description)
            variants.setdefault(variant.label, variant)
    if len(variants) == 1 and (precisions or counts):
        console.warn(f"there is nothing to compare, as every choice comes to {variant.label}")
    return list(variants.values())
