"""Which of a dataset's keys gives each of a policy's cameras, its state and its action."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..dataset import Dataset
from ..errors import ArgumentError, RequestError

Recipe = Mapping[str, Any]

ACTION = {"name": "action", "aliases": ["actions"]}
WHOLE_STATE = {"name": "observation.state", "aliases": ["state"]}
NOT_NUMBERS = ("image", "video", "string", "language")


@dataclasses.dataclass(frozen=True)
class Keys:
    cameras: dict[str, str]  # from the policy's name to the dataset's, in the policy's order
    state: list[str]  # the dataset's columns that, joined, are the whole state
    action: list[str]
    unused_cameras: list[str]
    missing_cameras: list[str]


@dataclasses.dataclass
class _Input:
    """Something that the policy needs, and the dataset's keys that give it."""

    entry: Mapping[str, Any]  # the recipe's
    is_camera: bool
    sources: list[str] = dataclasses.field(default_factory=list)
    is_by_hand: bool = False

    @property
    def name(self) -> str:
        return str(self.entry["name"])


def parse_map(pairs: Sequence[str]) -> list[tuple[str, str]]:
    parsed = []
    for pair in pairs:
        source, _, target = (part.strip() for part in pair.partition("="))
        if not source or not target or "=" in target:
            raise ArgumentError(f"--map takes one DATASET_KEY=POLICY_KEY, and may be repeated; not '{pair}'")
        parsed.append((source, target))
    return list(dict.fromkeys(parsed))


def _bare(key: str) -> str:
    """Without the prefixes that only tell frameworks apart."""
    return re.sub(r"^(observation\.)?(images\.)?", "", key.replace("/", "."))


# From the surest to the least sure. A rename map may give one camera another's name as an alias.
MATCHES: tuple[Callable[[str, Mapping[str, Any]], bool], ...] = (
    lambda key, entry: key == entry["name"],
    lambda key, entry: key in entry["aliases"],
    lambda key, entry: _bare(key) == _bare(entry["name"]),
    lambda key, entry: _bare(key) in map(_bare, entry["aliases"]),
)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "none"


def _columns(dataset: Dataset) -> list[str]:
    return [key for key, feature in dataset.features.items() if feature.dtype not in NOT_NUMBERS]


def width_of(dataset: Dataset, keys: Sequence[str]) -> int:
    return sum(math.prod(dataset.features[key].shape) for key in keys)


def names_of(dataset: Dataset, keys: Sequence[str]) -> list[str]:
    """The joints' names, or none unless each has one."""
    names = [name for key in keys for name in dataset.features[key].names or ()]
    return names if len(names) == width_of(dataset, keys) else []


def _find_source(dataset: Dataset, source: str, target: str) -> str:
    keys = [*dataset.cameras, *_columns(dataset)]
    found = [source] if source in keys else [key for key in keys if _bare(key) == _bare(source)]
    if len(found) != 1:
        hint = "; the dataset's key comes first" if target in keys else ""
        raise RequestError(f'--map: the dataset has no key "{source}"{hint}; it has {_listed(keys)}')
    return found[0]


def _find_target(inputs: Sequence[_Input], target: str) -> _Input:
    for matches in MATCHES:
        found = [item for item in inputs if matches(target, item.entry)]
        if len(found) == 1:
            return found[0]
    raise RequestError(f'--map: the policy has no key "{target}"; it has {_listed([item.name for item in inputs])}')


def _map_by_hand(dataset: Dataset, inputs: Sequence[_Input], pairs: Sequence[tuple[str, str]]) -> None:
    for source, target in pairs:
        key = _find_source(dataset, source, target)
        item = _find_target(inputs, target)
        if item.is_camera != (key in dataset.cameras):
            raise RequestError(f"--map: only one of {key} and {item.name} is a camera")
        if item.is_camera and item.sources:
            raise RequestError(f"--map: both {item.sources[0]} and {key} are given for the camera {item.name}")
        item.sources.append(key)
        item.is_by_hand = True


def _map_by_name(keys: Sequence[str], inputs: Sequence[_Input]) -> None:
    for matches in MATCHES:
        taken = {key for item in inputs for key in item.sources}
        pairs = [(key, item) for item in inputs for key in keys if matches(key, item.entry)]
        pairs = [(key, item) for key, item in pairs if key not in taken and not item.sources]
        for key, item in pairs:
            rivals = [f"{other} for {rival.name}" for other, rival in pairs if other == key or rival is item]
            if len(rivals) > 1:
                raise RequestError(f"the dataset could give {' or '.join(rivals)}; choose with --map {key}={item.name}")
            item.sources.append(key)


def _check_not_taken(missing: _Input, inputs: Sequence[_Input], other_cure: str) -> None:
    """The dataset may have the key of an input that got none."""
    for other in inputs:
        for key in other.sources:
            if other.is_by_hand and any(matches(key, missing.entry) for matches in MATCHES):
                raise RequestError(
                    f"--map took the dataset's {key} for {other.name}, which leaves nothing for the policy's "
                    f"{missing.name}; name a key for it with --map DATASET_KEY={missing.name}{other_cure}"
                )


def _check_cameras(dataset: Dataset, keys: Keys, cameras: Sequence[_Input], allowed: Sequence[str]) -> None:
    required = [item.name for item in cameras if item.entry["required"] and not item.sources]
    can_run = bool(keys.cameras) and not required
    if can_run and (not keys.missing_cameras or "missing-camera" in allowed):
        return
    name = (required or keys.missing_cameras or [cameras[0].name])[0]
    missing = next(item for item in cameras if item.name == name)
    _check_not_taken(missing, cameras, ", or run without it with `allow=missing-camera`" if can_run else "")
    cures = [f"name it with --map DATASET_KEY={name}"] if dataset.cameras else []
    cures += ["run without it with `allow=missing-camera`"] if can_run else []
    raise RequestError(
        f"the policy was trained with the camera {name}, but the dataset's cameras are {_listed(dataset.cameras)}"
        + (f"; {', or '.join(cures)}" if cures else "")
    )


def _check_found(dataset: Dataset, item: _Input, inputs: Sequence[_Input], other_cure: str = "") -> None:
    if not item.sources:
        _check_not_taken(item, inputs, other_cure)
        raise RequestError(
            f"the dataset has no column {item.name}; its columns are {_listed(_columns(dataset))}. "
            f"Name the right one with --map DATASET_KEY={item.name}{other_cure}"
        )


def _check_width(dataset: Dataset, item: _Input, width: int, least: int = 0) -> None:
    given = width_of(dataset, item.sources)
    if not (least or width) <= given <= width:
        raise RequestError(
            f"the dataset's {' and '.join(item.sources)} has {given} values, but the policy's {item.name} has {width}; "
            "check that they are of the same robot, or choose other columns with --map"
        )


def _state_columns(
    dataset: Dataset, recipe: Recipe, parts: Sequence[_Input], whole: _Input, inputs: Sequence[_Input]
) -> list[str]:
    if whole.sources:
        _check_width(dataset, whole, sum(part.entry["width"] for part in parts))
        return whole.sources
    other_cure = ", or all the parts in one with --map DATASET_KEY=state" if len(parts) > 1 else ""
    for part in parts:
        _check_found(dataset, part, inputs, other_cure)
        _check_width(dataset, part, part.entry["width"], recipe["state"]["min_width"])
    return [key for part in parts for key in part.sources]


def match_keys(
    dataset: Dataset, description: Mapping[str, Any], pairs: Sequence[tuple[str, str]], needs_action: bool = True
) -> Keys:
    recipe = description["recipe"]
    cameras = [_Input(entry, is_camera=True) for entry in recipe["cameras"]]
    parts = [_Input(entry, is_camera=False) for entry in recipe["state"]["parts"]]
    whole_state = _Input(WHOLE_STATE, is_camera=False)  # only by hand, as no name tells the order of the parts in it
    action = _Input(ACTION, is_camera=False)

    inputs = [*cameras, *parts, action]
    if len(parts) > 1:
        inputs.append(whole_state)
    _map_by_hand(dataset, inputs, pairs)
    if whole_state.sources and any(part.sources for part in parts):
        raise RequestError("--map: give either the whole state or its parts")
    _map_by_name(dataset.cameras, cameras)
    _map_by_name(_columns(dataset), [*parts, action])

    state = _state_columns(dataset, recipe, parts, whole_state, inputs)
    if needs_action:
        _check_found(dataset, action, inputs)
        _check_width(dataset, action, recipe["actions"]["width"])
    used = {item.name: item.sources[0] for item in cameras if item.sources}
    keys = Keys(
        cameras=used,
        state=state,
        action=action.sources if needs_action else [],
        unused_cameras=[key for key in dataset.cameras if key not in used.values()],
        missing_cameras=[item.name for item in cameras if not item.sources and not item.entry["spare"]],
    )
    _check_cameras(dataset, keys, cameras, description["allow"])
    return keys


def camera_notes(keys: Keys) -> list[str]:
    unused = [f"The policy does not use the dataset's camera {key}." for key in keys.unused_cameras]
    return unused + [f"The policy runs without its camera {name}." for name in keys.missing_cameras]
