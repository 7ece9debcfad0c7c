"""meta/info.json: the format's version, the features and the templates of file names."""

import math
import re
import string
import sys
from dataclasses import dataclass
from typing import Literal

from ..errors import BadFileError, UnsupportedError
from ._folder import Folder, stays_inside
from ._records import Record, is_count, is_text, read_json

INFO = "meta/info.json"
MAX_RANK = 16
MAX_NAME_LENGTH = 255  # of a feature's key, and of a template
Version = Literal["v2.0", "v2.1", "v3.0"]
VERSIONS: tuple[Version, ...] = ("v2.0", "v2.1", "v3.0")


@dataclass(frozen=True)
class Feature:
    """`names` has one name for each value, or is None."""

    dtype: str
    shape: tuple[int, ...]
    names: list[str] | None


class Info:
    def __init__(self, folder: Folder) -> None:
        self.path = folder.file(INFO)
        record = read_json(self.path)
        self.version = _version(record)
        _check_storage(record)

        self.fps = record.number("fps")
        if self.fps < 0.001:
            raise record.wrong("fps", "0.001 or more")
        self.total_episodes = record.count("total_episodes") if "total_episodes" in record.fields else 0

        described = _features(record)
        self.features = {key: _feature(feature) for key, feature in described.items()}
        self.cameras = [key for key, feature in described.items() if _is_colour_camera(feature)]
        self.videos = [key for key in self.cameras if self.features[key].dtype == "video"]

        self.chunks_size = 0 if self.version == "v3.0" else _chunks_size(record)
        numbers = ["chunk_index", "file_index"] if self.version == "v3.0" else ["episode_chunk", "episode_index"]
        self._data_path = _template(record, "data_path", numbers, [])
        self._video_path = _template(record, "video_path", numbers, ["video_key"]) if self.videos else ""

    def data_file(self, numbers: dict[str, int]) -> str:
        return sys.intern(self._data_path.format(**numbers))  # many episodes share a file

    def video_file(self, camera: str, numbers: dict[str, int]) -> str:
        return sys.intern(self._video_path.format(video_key=camera, **numbers))


def _version(info: Record) -> Version:
    named = info.text("codebase_version")
    for version in VERSIONS:
        if named == version:
            return version
    cure = "convert it with LeRobot 0.3.3's convert_dataset_v1_to_v2" if named.startswith("v1") else "update pirun"
    raise UnsupportedError(f"{info.place} is of format {named!r}, and pirun reads {', '.join(VERSIONS)}; {cure}")


def _check_storage(info: Record) -> None:
    if info.fields.get("storage_format") not in (None, "lerobot"):
        raise UnsupportedError(
            f"{info.place} has the storage format {info.text('storage_format')!r}, which pirun does not read; "
            "use a copy of the dataset in LeRobot's default format, Parquet and MP4"
        )


def _chunks_size(info: Record) -> int:
    size = info.count("chunks_size")
    if size == 0:
        raise info.wrong("chunks_size", "above 0")
    return size


def _template(info: Record, key: str, numbers: list[str], texts: list[str]) -> str:
    """`str.format` can follow attributes and fill memory with padding, so a template may use little of it."""
    template = info.text(key)
    if len(template) > MAX_NAME_LENGTH:
        raise info.wrong(key, f"at most {MAX_NAME_LENGTH} characters long")
    formats = dict.fromkeys(numbers, "(0?[0-9]{1,2})?d?") | dict.fromkeys(texts, "s?")
    if not _has_only(template, formats):
        fields = ", ".join(f"{{{name}}}" for name in formats)
        raise info.wrong(key, f"a path whose only fields are {fields}, with at most a width such as :03d")
    if not stays_inside(template):
        raise BadFileError(f"{info.place} has {template!r} as {key!r}, outside the dataset; use a path inside it")
    return template


def _has_only(template: str, formats: dict[str, str]) -> bool:
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError:
        return False
    return all(
        name in formats and not conversion and re.fullmatch(formats[name], spec or "")
        for _, name, spec, conversion in parts
        if name is not None
    )


def _features(info: Record) -> dict[str, Record]:
    features = info.record("features")
    if not all(key.isprintable() and len(key) <= MAX_NAME_LENGTH for key in features.fields):
        raise info.wrong("features", f"an object with printable keys of at most {MAX_NAME_LENGTH} characters")
    return {key: features.record(key) for key in features.fields}


def _feature(feature: Record) -> Feature:
    shape = feature.fields.get("shape")
    if not isinstance(shape, list) or len(shape) > MAX_RANK or not all(map(is_count, shape)):
        raise feature.wrong("shape", f"a list of up to {MAX_RANK} sizes")
    names = _flatten_names(feature.fields.get("names"))
    one_for_each = len(names) == math.prod(shape) and all(map(is_text, names))
    return Feature(feature.text("dtype"), tuple(shape), [str(name) for name in names] if one_for_each else None)


def _flatten_names(names: object) -> list[object]:
    """Names come as a list, in groups such as {"motors": [...]}, or as a map from each name to its position."""
    if isinstance(names, dict) and all(map(is_count, names.values())):
        return sorted(names, key=names.__getitem__)
    groups = list(names.values()) if isinstance(names, dict) else names
    if not isinstance(groups, list):
        return []
    return [name for group in groups for name in (group if isinstance(group, list) else [group])]


def _is_colour_camera(feature: Record) -> bool:
    if feature.fields["dtype"] not in ("image", "video"):
        return False
    for section in (feature.fields.get("info"), feature.fields.get("video_info")):
        if isinstance(section, dict) and (section.get("is_depth_map") or section.get("video.is_depth_map")):
            return False
    # Depth that was stored before LeRobot had a mark for it shows by its single channel, first or last.
    shape = feature.fields["shape"]
    return len(shape) == 3 and 1 not in (shape[0], shape[-1])
