"""From what a user typed to a dataset's files."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from .._library import DEMO_DATASET
from ..errors import InputOutputError, NotFoundError, UnsupportedError
from ._folder import Folder, stays_inside
from ._info import INFO

REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
SUBFOLDER = r"(?:/(?P<subfolder>[^@]*))?"
NAME = re.compile(rf"{REPOSITORY}{SUBFOLDER}(?:@(?P<revision>\S+))?", re.ASCII)
PAGE = re.compile(rf"{REPOSITORY}(?:/tree/(?P<revision>refs/pr/\d+|[^/]+){SUBFOLDER}|/viewer(?:/.*)?|/)?", re.ASCII)


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str | None
    subfolder: str


def lerobot_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    hugging_face = os.environ.get("HF_HOME", f"{cache}/huggingface")
    return Path(os.path.expanduser(os.environ.get("HF_LEROBOT_HOME", f"{hugging_face}/lerobot")))


def locate(name: str) -> Folder:
    if name == "demo":
        return _bundled()

    path = os.path.expanduser(name)
    if os.path.exists(path):
        return _local(Path(path))

    hub_name = _parse_address(name) if "://" in name else _parse_name(name)
    if hub_name is None:
        raise NotFoundError(f"{name!r} is neither a folder nor a dataset's Hub name, such as owner/name; check it")

    recorded = lerobot_home() / hub_name.repository / hub_name.subfolder
    if hub_name.revision is None and "://" not in name and os.path.exists(recorded / INFO):
        return Folder(recorded)

    # huggingface_hub reads this as it is imported, and only a Hub name needs that slow import.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from ._hub import open_repository

    try:
        return open_repository(hub_name, lerobot_home() / "hub")
    except (NotFoundError, InputOutputError) as error:
        if "://" in name:
            raise
        raise type(error)(f"there is no folder {os.path.abspath(path)}, and {error}") from error


def _bundled() -> Folder:
    if Path("demo", INFO).exists():
        logging.getLogger("pirun").warning(
            "`demo` is the dataset that comes with pirun; write ./demo for the folder here"
        )
    return _local(DEMO_DATASET)


def _local(path: Path) -> Folder:
    if os.path.lexists(path / INFO):
        return Folder(path)
    if os.path.exists(path / "meta_data/info.json"):
        raise UnsupportedError(
            f"{path} is a dataset of format v1, which pirun does not read; "
            "convert it with LeRobot 0.3.3's convert_dataset_v1_to_v2"
        )
    raise NotFoundError(f"{path / INFO} is missing, so this is no LeRobot dataset; name the folder that holds meta/")


def _parse_name(name: str) -> HubName | None:
    match = NAME.fullmatch(name)
    if not match or os.path.isdir(match["repository"]):  # then it is a mistyped path within that folder
        return None
    return _hub_name(match["repository"], match["revision"], match["subfolder"])


def _parse_address(address: str) -> HubName | None:
    site, _, page = re.split("[?#]", address)[0].partition("/datasets/")
    sites = ["https://huggingface.co", "https://hf.co", os.environ.get("HF_ENDPOINT", "").rstrip("/")]
    match = PAGE.fullmatch(page)
    if site not in sites or not match:
        return None
    return _hub_name(match["repository"], unquote(match["revision"] or ""), unquote(match["subfolder"] or ""))


def _hub_name(repository: str, revision: str | None, subfolder: str | None) -> HubName | None:
    name = HubName(repository, revision or None, (subfolder or "").strip("/"))
    # Both become paths in the cache.
    return name if stays_inside(name.subfolder) and stays_inside(name.revision or "") else None
