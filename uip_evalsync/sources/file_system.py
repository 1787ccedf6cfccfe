"""The file system interface that manifests are read through, and its disk implementation."""

import os
from collections.abc import Callable
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, is_regular_file


class UnusableFileError(EvalsyncError):
    """A file cannot be read at all. The caller knows the location that refers to the file."""


class FileSystem:
    """Reads the disk, following symlinks. A subclass reads another version of the same paths."""

    is_strict = True
    """False for a commit, which is read without the checks that were added since 0.2."""

    def resolve_path(self, path: Path) -> Path:
        """Return `path` as an absolute path without symlinks. It need not exist."""
        try:
            return Path(os.path.realpath(path))
        except (OSError, ValueError) as error:
            raise UnusableFileError(f"{str(path)!r} is not a usable file name: {error}") from None

    def is_file(self, path: Path) -> bool:
        return _apply_predicate(is_regular_file, path)

    def is_directory(self, path: Path) -> bool:
        return _apply_predicate(is_directory, path)

    def list_names(self, directory: Path, /) -> list[str]:
        return os.listdir(directory)  # noqa: PTH208

    def get_size(self, path: Path) -> int:
        return path.stat().st_size

    def read_bytes(self, path: Path) -> bytes:
        return path.read_bytes()


def _apply_predicate(predicate: Callable[[Path], bool], path: Path) -> bool:
    """Return `predicate(path)`. Raise UnusableFileError if access is denied."""
    try:
        return predicate(path)
    except EvalsyncError as error:
        raise UnusableFileError(error.message) from None


DISK = FileSystem()
