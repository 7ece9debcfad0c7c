"""The statistics that a dataset states about its features."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ._folder import Folder
from ._info import Version
from ._records import Record, read_json, read_json_lines

Statistics = dict[str, NDArray[np.float64]]
BASIC = ["min", "max", "mean", "std"]


def read_statistics(folder: Folder, version: Version, key: str, width: int) -> Statistics | None:
    """Each statistic has `width` values."""
    if version == "v2.1" and (path := folder.optional_file("meta/episodes_stats.jsonl")):
        episodes = (line.record("stats") for line in read_json_lines(path))
        return _combine((episode.record(key) for episode in episodes if key in episode.fields), width)

    path = folder.optional_file("meta/stats.json")
    features = read_json(path) if path else None
    if features is None or key not in features.fields:
        return None
    feature = features.record(key)
    quantiles = [name for name in feature.fields if re.fullmatch("q[0-9]+", name)]
    return {name: _values(feature, name, width) for name in BASIC + quantiles}


def _values(feature: Record, name: str, width: int) -> NDArray[np.float64]:
    try:
        values = np.array(feature.fields[name], np.float64).reshape(width)
    except (KeyError, ValueError, TypeError, OverflowError):
        raise feature.wrong(name, f"a list of {width} numbers") from None
    return values


def _combine(episodes: Iterable[Record], width: int) -> Statistics | None:
    """Quantiles are left out, since those of the episodes do not determine those of the whole."""
    total: Statistics | None = None
    total_count = 0.0
    for episode in episodes:
        part = {name: _values(episode, name, width) for name in BASIC}
        count = float(_values(episode, "count", 1)[0])
        if not count > 0:
            raise episode.wrong("count", "above 0")
        total_count += count
        total = part if total is None else _merge(total, part, count / total_count)
    return total


def _merge(first: Statistics, second: Statistics, share: float) -> Statistics:
    """`share` is the second's part of all the frames."""
    with np.errstate(all="ignore"):  # values that are not finite are the caller's to judge
        gap = second["mean"] - first["mean"]
        within = (1 - share) * first["std"] ** 2 + share * second["std"] ** 2
        between = share * (1 - share) * gap**2
        return {
            "min": np.minimum(first["min"], second["min"]),
            "max": np.maximum(first["max"], second["max"]),
            "mean": first["mean"] + share * gap,
            "std": np.sqrt(within + between),
        }
