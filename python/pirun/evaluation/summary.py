"""A result as text."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from .console import counted, printable
from .findings import percent
from .holding import LAST_ACTION, STATE, ZERO
from .verdict import run_label

Result = Mapping[str, Any]

LINE_WIDTH = 100
NAME_WIDTH = 28
WORST_EPISODES = 3

HOLDING = {STATE: "stay at the state", ZERO: "command zero", LAST_ACTION: "repeat the last action"}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _share(value: float | None) -> str:
    return "-" if value is None else percent(value)


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    width = max(16, *(len(row[0]) for row in rows))
    return [row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in rows]


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        LINE_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _heading(result: Result) -> list[str]:
    dataset, run = result["dataset"], result["runs"][0]
    return [
        f"Model    {result['model']}",
        f"Dataset  {dataset['name']} ({dataset['version']}, {dataset['fps']:g} frames a second)",
        f"Frames   {result['frames']}, from {counted(len(result['episodes']), 'episode')}",
        f"Run      {run['device']}, {run_label(run)}: {run['chunk_ms']:.1f} ms a chunk",
    ]


def _overall(result: Result) -> list[str]:
    def row(name: str, figures: Result, frames: int) -> tuple[str, ...]:
        return name, _number(figures["mean_absolute_error"]), _share(figures["share"]), str(frames)

    spread = result["seed_spread"]
    return _table(
        [
            ("", "mean error", "of range", "frames"),
            row("The policy", result, result["frames"]),
            row("Holding still", result["hold_still"], result["frames"]),
            row("Seed spread", spread, spread["frames"]),
            row("The policy there", spread["policy"], spread["frames"]),
        ]
    )


def _joints(result: Result) -> list[str]:
    rows = [("Joint", "mean error", "of range", "hold still", "seed spread", "range")]
    by_kind: dict[str, list[str]] = {}
    for joint in result["joints"]:
        name = _cut(joint["name"], NAME_WIDTH)
        still, spread = _number(joint["hold_still"]), _number(joint["seed_spread"])
        rows.append((name, _number(joint["error"]), _share(joint["share"]), still, spread, _number(joint["range"])))
        by_kind.setdefault(HOLDING[joint["hold_still_as"]], []).append(name)
    ways = [f"{way} ({', '.join(names)})" if len(by_kind) > 1 else way for way, names in by_kind.items()]
    extent = f"The seed spread is of {counted(result['seed_spread']['frames'], 'frame')}."
    return _table(rows) + _wrap(f"To hold still is to {', or '.join(ways)}. {extent}")


def _along_chunk(result: Result) -> list[str]:
    reached = [index for index, row in enumerate(result["rows"]) if row["share"] is not None]
    shown = list(dict.fromkeys(reached[quarter * (len(reached) - 1) // 4] for quarter in range(5)))
    return _table(
        [
            ("Row of the chunk", *map(str, shown)),
            ("The policy", *(_share(result["rows"][index]["share"]) for index in shown)),
            ("Holding still", *(_share(result["rows"][index]["hold_still_share"]) for index in shown)),
        ]
    )


def _worst_episodes(result: Result) -> list[str]:
    if len(result["episodes"]) == 1:
        return []
    worst = sorted(result["episodes"], key=lambda episode: -episode["share"])[:WORST_EPISODES]
    rows = [(str(item["index"]), _number(item["error"]), _share(item["share"]), str(item["frames"])) for item in worst]
    lines = _table([("Worst episodes", "mean error", "of range", "frames"), *rows])
    tasks = ["task", *(_cut(episode["task"], 42) for episode in worst)]
    return [f"{line}   {task}" for line, task in zip(lines, tasks, strict=True)]


def _comparison(result: Result) -> list[str]:
    runs = result["runs"]
    if len(runs) == 1:
        return []
    rows = [
        (run_label(run), _number(run["mean_absolute_error"]), _share(run["share"]), f"{run['chunk_ms']:.1f}")
        for run in runs
    ]
    table = _table([("Runs", "mean error", "of range", "ms a chunk"), *rows])
    return table + _wrap(result["verdict"]["message"])


def _findings(result: Result) -> list[str]:
    lines = ["Findings" if result["findings"] else "No findings."]
    for finding in result["findings"]:
        lines += [f"  {finding['code']}", *_wrap(finding["message"], "    ")]
    return lines


def summarize(result: Result) -> str:
    parts = _heading, _overall, _joints, _along_chunk, _worst_episodes, _comparison, _findings
    blocks = [part(result) for part in parts]
    return "\n".join("".join(printable(line) + "\n" for line in block) for block in blocks if block)
