"""A dataset on the Hugging Face Hub, downloaded a file at a time from one commit."""

import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub import errors as hub_errors

from ..errors import Error, InputOutputError, NotFoundError
from ._folder import Folder
from ._info import INFO, VERSIONS
from ._locate import HubName

# LeRobot reads the tag of its own format, which `main` may have moved on from.
DEFAULT_REVISIONS = [*reversed(VERSIONS), "main"]
LOG_IN = "set HF_TOKEN or run `hf auth login`"


@contextmanager
def _asking(what: str) -> Iterator[None]:
    """Turns huggingface_hub's errors into pirun's."""
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise InputOutputError(f"{what} is gated; accept its terms on the Hub, and {LOG_IN}") from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise NotFoundError(f"the Hub has no dataset {what}; check the name, or if it is private, {LOG_IN}") from error
    except hub_errors.RevisionNotFoundError as error:
        raise NotFoundError(f"the Hub lacks the revision of {what}; check what follows the @") from error
    except (hub_errors.OfflineModeIsEnabled, hub_errors.LocalEntryNotFoundError) as error:
        if constants.HF_HUB_OFFLINE:
            raise NotFoundError(f"{what} is not in the Hub's cache; unset HF_HUB_OFFLINE to download it") from error
        raise _failure(what, error.__cause__ or error) from error
    except hub_errors.EntryNotFoundError as error:
        raise NotFoundError(f"{what} is missing from the Hub; check that it is a whole LeRobot dataset") from error
    except Exception as error:  # those of its HTTP library, which differs between versions
        raise _failure(what, error) from error


def _failure(what: str, error: BaseException) -> InputOutputError:
    cause = str(error).strip().partition("\n")[0]
    return InputOutputError(f"cannot get {what} from the Hub ({cause}); check the connection and the disk's space")


class HubFolder(Folder):
    """Its root is in the commit's snapshot in a cache. `files` lists the repository, or is None without the Hub."""

    def __init__(self, name: HubName, info: Path, caches: list[Path], files: list[str] | None) -> None:
        super().__init__(info.parent.parent)
        self._name = name
        self._commit = info.parents[len(Path(name.subfolder, INFO).parts) - 1].name
        self._caches = caches
        self._files = files

    def optional_file(self, name: str) -> Path | None:
        if self._files is None and not _cached(self._name, self._commit, name, self._caches):
            return None
        return super().optional_file(name)

    def parquet_files(self, under: str) -> list[str]:
        if self._files is None:
            return super().parquet_files(under)
        folder = posixpath.join(self._name.subfolder, under)
        pattern = re.compile(rf"{re.escape(folder)}/[^/]+/[^./][^/]*\.parquet")
        return sorted(under + file.removeprefix(folder) for file in self._files if pattern.fullmatch(file))

    def _fetch(self, name: str) -> Path:
        return _cached(self._name, self._commit, name, self._caches) or _download(self._name, self._commit, name)


def _cached(name: HubName, revision: str, file: str, caches: list[Path]) -> Path | None:
    file = posixpath.join(name.subfolder, file)
    for cache in caches:
        with _asking(f"{file} of {name.repository}"):
            path = huggingface_hub.try_to_load_from_cache(
                name.repository, file, cache_dir=cache, revision=revision, repo_type="dataset"
            )
        if isinstance(path, str):
            return Path(path)
    return None


def _download(name: HubName, revision: str, file: str) -> Path:
    file = posixpath.normpath(posixpath.join(name.subfolder, file))
    with _asking(f"{file} of {name.repository}@{revision}"):
        return Path(huggingface_hub.hf_hub_download(name.repository, file, repo_type="dataset", revision=revision))


def _revisions(name: HubName) -> list[str]:
    return [name.revision] if name.revision else DEFAULT_REVISIONS


def _list_files(name: HubName, revision: str) -> list[str]:
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    listing = huggingface_hub.HfApi().dataset_info(name.repository, revision=revision, timeout=timeout)
    return [sibling.rfilename for sibling in listing.siblings or []]


def _choose_revision(name: HubName) -> tuple[str, list[str]]:
    """The first revision that exists, and its files."""
    *preferred, last = _revisions(name)
    with _asking(name.repository):
        for revision in preferred:
            with suppress(hub_errors.RevisionNotFoundError):
                return revision, _list_files(name, revision)
        return last, _list_files(name, last)


def open_repository(name: HubName, lerobot_cache: Path) -> Folder:
    caches = [Path(constants.HF_HUB_CACHE), lerobot_cache]
    try:
        revision, files = _choose_revision(name)
    except Error as error:
        return _open_cached(name, caches, error)
    return HubFolder(name, _download(name, revision, INFO), caches, files)


def _open_cached(name: HubName, caches: list[Path], failure: Error) -> Folder:
    for revision in _revisions(name):
        if info := _cached(name, revision, INFO, caches):
            if not constants.HF_HUB_OFFLINE:
                logging.getLogger("pirun").warning("using the cached %s@%s: %s", name.repository, revision, failure)
            return HubFolder(name, info, caches, None)
    raise failure
