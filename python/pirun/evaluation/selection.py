"""Which episodes, and which of their rows."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dataset import Dataset, Episode
from ..errors import ArgumentError, NotFoundError

# Multiples of these fill 0..1 evenly, however few are taken, and follow no period that a dataset could have.
GOLDEN_STEP = (math.sqrt(5) - 1) / 2
SILVER_STEP = math.sqrt(2) - 1

Selection = list[tuple[Episode, Sequence[int]]]


class Span(NamedTuple):
    first: int
    last: int | None  # None for the dataset's last episode

    def __str__(self) -> str:
        if self.last is None:
            return f"{self.first}:"
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


def _parse_span(item: str) -> Span | None:
    if match := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", item):
        return Span(int(match[1]), int(match[2] or match[1]))
    if match := re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", item):
        return Span(int(match[1] or 0), int(match[2]) - 1 if match[2] else None)
    return None


def list_items(typed: str) -> list[str]:
    """Commas or spaces separate them, and brackets may surround them."""
    inner = re.fullmatch(r"\s*(?:\[(.*)\]|\((.*)\)|(.*?))\s*", typed, re.DOTALL)
    return "".join(inner.groups("")).replace(",", " ").split() if inner else []


def _parse_spans(typed: str) -> list[Span]:
    spans = [_parse_span(item) for item in list_items(re.sub(r"\s*([-:])\s*", r"\1", typed))]
    valid = [span for span in spans if span and (span.last is None or span.first <= span.last)]
    if not valid or len(valid) < len(spans):
        raise ArgumentError(f"--episodes takes numbers and rising ranges, such as 0,4,10-19 or [0,1,2]; not '{typed}'")
    return valid


def parse_episodes(lists: Sequence[str]) -> list[Span] | None:
    """Takes the value of each `--episodes`. None stands for all episodes."""
    return [span for typed in lists for span in _parse_spans(typed)] or None


def choose_episodes(dataset: Dataset, spans: Sequence[Span] | None) -> list[Episode]:
    """In the dataset's order, and each only once."""
    episodes = [episode for episode in dataset.episodes if episode.length > 0]
    if not episodes:
        raise NotFoundError(f"{dataset.name} has no frames")
    if spans is None:
        return episodes
    known = {episode.index for episode in episodes}
    lowest, highest = min(known), max(known)
    wanted: set[int] = set()
    for span in spans:
        last = max(highest, span.first) if span.last is None else span.last
        found = known.intersection(range(span.first, min(last, highest) + 1))
        if last > highest or not found:
            raise NotFoundError(f"{dataset.name} has no episode {last}; its episodes are from {lowest} to {highest}")
        wanted |= found
    return [episode for episode in episodes if episode.index in wanted]


def every_nth_row(episodes: Sequence[Episode], every: int) -> Selection:
    return [(episode, range(0, episode.length, every)) for episode in episodes]


def count_frames(selection: Selection) -> int:
    return sum(len(rows) for _, rows in selection)


def spread(total: int, count: int) -> Iterator[int]:
    """One position below `total` from each of `count` equal stretches, or all of them if there are no more."""
    count = min(count, total)
    for stretch in range(count):
        low, high = stretch * total // count, (stretch + 1) * total // count
        yield low + int((0.5 + stretch * SILVER_STEP) % 1 * (high - low))


def sample(selection: Selection, count: int) -> Selection:
    """`count` of the frames, spread over the episodes by their lengths, and over the time within them."""
    total = count_frames(selection)
    if count >= total:
        return selection
    positions = spread(total, count)
    position = next(positions)
    sampled: Selection = []
    end = 0
    for episode, rows in selection:
        end += len(rows)
        taken = 0
        while position < end:
            taken += 1
            position = next(positions, total)
        # Where each episode gives only one frame, they must not all be from the same moment of the task.
        offset = int((0.5 + len(sampled) * GOLDEN_STEP) % 1 * len(rows))
        if taken:
            sampled.append((episode, [rows[(index * len(rows) + offset) // taken] for index in range(taken)]))
    return sampled
