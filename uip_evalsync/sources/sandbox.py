"""Resolves the paths and globs of `!include` and `!text`, and restricts what they can read.

Manifests come from pull requests, so they are untrusted.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from uip_evalsync.files import path_exists
from uip_evalsync.sources.file_system import DISK, FileSystem, UnusableFileError
from uip_evalsync.sources.git import SUBMODULE_MODE, SYMLINK_MODE, Repository, find_work_tree
from uip_evalsync.sources.source import RELATIVE_PATH_HINT

_WILDCARD = r"[*?\[]"
# A hidden name, or the lock file that Excel keeps next to an open workbook.
_SKIPPED_NAME = r"(?i)\.|~\$.*\.xls[xm]$"
_CHECKOUT_HINTS = {
    SYMLINK_MODE: "set core.symlinks, and check it out",
    SUBMODULE_MODE: "`git submodule update --init`, and check it out",
}


def is_network_path(target: str) -> bool:
    """Return whether `target` is a UNC path. Windows would send credentials on any access to it."""
    return target.replace("\\", "/").startswith(("//", "/??/"))


class Sandbox:
    """Authorizes files under `root` that are neither hidden nor ignored by git.

    In its methods, `origin` is the name of the file in which a `target` is written.
    """

    def __init__(self, root: Path, files: FileSystem = DISK) -> None:
        self.root = root
        self.files = files
        self.is_work_tree = path_exists(root / ".git")
        self.requested_files: set[Path] = set()
        """The resolved paths of the requested files, except for glob matches."""
        self.globs: set[tuple[Path, str]] = set()
        """The resolved directories that were searched, each with its glob pattern."""
        self._glob_matches: set[Path] = set()
        self._find_work_tree = cache(find_work_tree)
        self._open_repository = cache(Repository)

    def resolve_name(self, origin: str, target: str) -> str:
        """Return the path that `target` refers to, normalized for use in messages."""
        path = _join_path(origin, target)
        name = os.path.normpath(path)
        # After a symlinked directory, `..` does not resolve to the lexical parent.
        if ".." not in path.parts:
            return name
        resolved_path = self.files.resolve_path(path)
        return name if self.files.resolve_path(Path(name)) == resolved_path else str(resolved_path)

    def authorize_file(self, path: Path, name: str) -> Path:
        """Return `path` resolved. Raise UnusableFileError if a manifest may not read it."""
        file = self._resolve_in_root(path, name)
        if file not in self._glob_matches:
            self.requested_files.add(file)
        repository = self._find_repository(file.parent)
        if not repository or repository.is_visible(file) or not self.files.is_file(file):
            return file
        if path_exists(file) or repository.is_ignored(file):  # an edit may not be saved yet
            hint = "a manifest can only read files that git would commit"
            raise UnusableFileError(f"{name} is ignored by git", hint)
        return file

    def is_glob(self, origin: str, target: str) -> bool:
        """Return whether `target` has a wildcard and names no file, as `a [EU].yaml` may."""
        has_wildcard = re.search(_WILDCARD, target) is not None
        return has_wildcard and not self.files.is_file(_join_path(origin, target))

    def expand_glob(self, origin: str, glob: str) -> list[str]:
        """Return the files that match `glob`, in a platform-independent order."""
        all_segments = glob.replace("\\", "/").split("/")
        index = next(
            index for index, segment in enumerate(all_segments) if re.search(_WILDCARD, segment)
        )
        segments = [segment for segment in all_segments[index:] if segment not in ("", ".")]
        if ".." in segments:
            raise UnusableFileError(f"{glob} has '..' after a wildcard")
        if segments[-1] == "**":
            segments.append("*")
        segments[-1] = re.sub(r"\.[A-Za-z]+$", _build_case_insensitive_glob, segments[-1])
        start_directory = Path(self.resolve_name(origin, "/".join([*all_segments[:index], ""])))
        try:
            files = sorted(self._iter_matches(start_directory, segments), key=Path.as_posix)
        except (OSError, ValueError) as error:
            raise UnusableFileError(f"cannot search for {glob}: {error}") from None
        if not files:
            raise UnusableFileError(f"no file matches {glob}", RELATIVE_PATH_HINT)
        return list(map(str, files))

    def _iter_matches(self, start_directory: Path, segments: list[str]) -> Iterator[Path]:
        """Yield each match of `segments` under `start_directory` once, even in a symlink loop.

        `Path.glob` would follow symlinks out of the sandbox, and skip unreadable directories.
        """
        base_directory = self._resolve_in_root(start_directory, str(start_directory))
        self.globs.add((base_directory, "/".join(segments)))
        self._check_checked_out(base_directory, segments)
        queue, visited_states = deque([(start_directory, 0)]), set()
        while queue:
            directory, index = queue.popleft()
            resolved_path = self._resolve_in_root(directory, str(directory))
            if (resolved_path, index) in visited_states or not self.files.is_directory(directory):
                continue
            visited_states.add((resolved_path, index))
            segment, is_last = segments[index], index == len(segments) - 1
            if segment == "**":
                queue.appendleft((directory, index + 1))
            if is_last and not resolved_path.is_relative_to(base_directory):
                self.globs.add((resolved_path, segment))
            for name in sorted(self.files.list_names(directory)):
                if re.match(_SKIPPED_NAME, name) or not fnmatchcase(name, segment):
                    continue
                if self.files.is_directory(path := directory / name):
                    if not is_last:
                        queue.append((path, index if segment == "**" else index + 1))
                elif is_last:
                    self._glob_matches.add(resolved_path / name)
                    yield path
                elif not self.files.is_file(path):
                    message = f"{path} leads to no file or directory"
                    raise UnusableFileError(message, "fix or remove it")

    def _check_checked_out(self, base_directory: Path, segments: list[str]) -> None:
        """Raise if `segments` match a path that is not checked out: its cases would be pruned."""
        if not (repository := self._find_repository(base_directory)):
            return
        prefixes = ["/".join(segments[: index + 1]) for index in range(len(segments))]
        for path, mode in repository.missing_path_modes.items():
            if not path.is_relative_to(base_directory):
                continue
            relative_path = path.relative_to(base_directory)
            is_hidden = any(segment.startswith(".") for segment in relative_path.parts)
            # A symlink or a submodule may be a directory that the glob descends into.
            patterns = prefixes if mode in _CHECKOUT_HINTS else prefixes[-1:]
            is_match = path == base_directory or any(map(relative_path.full_match, patterns))
            if is_match and not is_hidden:
                hint = _CHECKOUT_HINTS.get(mode, "widen the sparse checkout")
                raise UnusableFileError(f"{path} is not checked out", hint)

    def _resolve_in_root(self, path: Path, name: str) -> Path:
        """Resolve `path`. Raise UnusableFileError if the result is outside `root` or is hidden."""
        resolved_path, root_length = self.files.resolve_path(path), len(self.root.parts)
        if resolved_path.parts[:root_length] != self.root.parts:
            boundary = "the git work tree" if self.is_work_tree else "the given directory"
            hint = "a manifest can only read files inside it"
            raise UnusableFileError(f"{name} lies outside {boundary}", hint)
        if any(segment.startswith(".") for segment in resolved_path.parts[root_length:]):
            hint = "a manifest cannot read through a name that starts with a dot"
            raise UnusableFileError(f"{name} is hidden", hint)
        return resolved_path

    def _find_repository(self, directory: Path) -> Repository | None:
        """Return the repository of `directory`, or None for a commit, which has no ignored file.

        A root outside git may contain several repositories.
        """
        if not self.files.is_strict:
            return None
        root = self.root if self.is_work_tree else self._find_work_tree(directory)
        return self._open_repository(root) if root else None


def _build_case_insensitive_glob(extension: re.Match[str]) -> str:
    """Return a glob for `extension`. If *.csv skipped EXPORT.CSV, its cases would be pruned."""
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in extension[0])


def _join_path(origin: str, target: str) -> Path:
    """Return the path of `target`. Raise UnusableFileError if it is a UNC path."""
    if is_network_path(target):
        message = f"{target} lies outside the repository: it is a network path"
        raise UnusableFileError(message, RELATIVE_PATH_HINT)
    # A backslash is a separator on every platform, so that Windows paths resolve in Linux CI.
    return Path(origin).parent / target.replace("\\", "/")
