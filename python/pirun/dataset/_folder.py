"""The files of a dataset. Their names come from the dataset itself, so none may lead out of its folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ..errors import BadFileError, Error, InputOutputError, NotFoundError

COPY_AGAIN = "copy or download the dataset again"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's errors into pirun's."""
    try:
        yield
    except Error:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"{path} is missing; {COPY_AGAIN}") from None
    except OSError as error:
        raise InputOutputError(f"cannot read {path}: {error.strerror or error}; check the file and its disk") from error


def stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    # Windows would read a backslash as a separator.
    return name.isprintable() and "\\" not in name and not path.is_absolute() and ".." not in path.parts


def _link_targets(root: Path) -> list[Path]:
    """Where a link may point. A snapshot in the Hub's cache is made of links to the cache's blobs."""
    targets = [root]
    for folder in root.parents:
        if folder.name == "snapshots" and folder.parent.name.startswith("datasets--"):
            targets += [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return targets


class Folder:
    """A dataset on this machine."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))

    def file(self, name: str) -> Path:
        """The path of a file that exists and has its content."""
        if not stays_inside(name):
            raise BadFileError(f"{self.root} names the file {name!r}, outside the dataset; use a path inside it")
        path = self._fetch(name)
        with reading(path):
            _check_content(path)
        return path

    def optional_file(self, name: str) -> Path | None:
        try:
            return self.file(name)
        except NotFoundError:
            return None

    def parquet_files(self, under: str) -> list[str]:
        """The names of the Parquet files in the subfolders of `under`."""
        with reading(self.root / under):
            paths = sorted((self.root / under).glob("*/*.parquet"))
        # macOS leaves a "._NAME" beside each file on some disks and in archives.
        return [path.relative_to(self.root).as_posix() for path in paths if not path.name.startswith(".")]

    def _fetch(self, name: str) -> Path:
        path = self.root / name
        target = Path(os.path.realpath(path))
        if not any(target.is_relative_to(folder) for folder in _link_targets(self.root)):
            raise BadFileError(f"{path} is a link to {target}, outside the dataset; put the file itself there")
        return path


def _check_content(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
        raise BadFileError(f"{path} is not a regular file; {COPY_AGAIN}")
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise BadFileError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in the dataset")
