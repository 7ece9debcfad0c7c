"""Which run of a comparison to choose."""

from collections.abc import Mapping, Sequence
from typing import Any

from .console import counted

AS_GOOD = 1.05  # times the least error
AS_FAST = 1.05  # times the least time


def run_label(run: Mapping[str, Any]) -> str:
    return f"{run['precision']}, {counted(run['steps'], 'step')}"


def judge(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Of runs that are as good and as fast, the earliest, so that the noise of timing does not choose."""
    if len(runs) == 1:
        return None
    most_frames = max(run["frames"] for run in runs)
    whole = [run for run in runs if run["frames"] == most_frames]  # one that failed on some frames is no choice
    least_share = min(run["share"] for run in whole)
    good = [run for run in whole if run["share"] <= AS_GOOD * least_share]
    least_time = min(run["chunk_ms"] for run in good)
    choice = next(run for run in good if run["chunk_ms"] <= AS_FAST * least_time)

    message = f"The fastest whose error is at most {AS_GOOD:g} times the least: {run_label(choice)}."
    if choice["steps"] < max(run["steps"] for run in runs):
        message += " Fewer steps average the ways to do a task, which this error rewards, so try them on the robot."
    return {"run": runs.index(choice), "message": message}
