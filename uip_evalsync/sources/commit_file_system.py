"""A commit's files, at the paths where a checkout would put them."""

import errno
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.files import path_exists
from uip_evalsync.sources import git
from uip_evalsync.sources.file_system import FileSystem
from uip_evalsync.sources.git import Repository, RepositoryPool, TreeEntry
from uip_evalsync.text.names import normalize_name

_MAX_SYMLINK_DEPTH = 40
_NO_ENTRY = TreeEntry("", "")
_SIGNATURE_TIME = rb"(?m)^(?:author|committer) .*> *(\d{0,11})"


class CommitTimes(NamedTuple):
    authored_at: datetime
    """An amend, a rebase or a cherry-pick keeps this time."""
    committed_at: datetime


class Commit(FileSystem):
    """The read-only file system of the commit `commit_id` of `repository`."""

    is_strict = False

    def __init__(self, repository: Repository, commit_id: str) -> None:
        self.id = commit_id
        self.traversed_links: set[Path] = set()
        """The symlinks and submodules that resolved paths pass through."""
        self._repository = repository
        self._read_paths: set[Path] = set()
        self._listings: dict[Path, list[str]] = {}
        self._entries = {repository.root: (repository, TreeEntry(git.DIRECTORY_MODE, commit_id))}
        self._resolved_paths: dict[Path, Path] = {}

    def read_times(self) -> CommitTimes:
        """Return the commit's author time and committer time."""
        content = self._repository.read_object(self.id)
        timestamps = re.findall(_SIGNATURE_TIME, content)[:2]
        return CommitTimes(*(datetime.fromtimestamp(int(text or 0), UTC) for text in timestamps))

    def resolve_path(self, path: Path, remaining_depth: int = _MAX_SYMLINK_DEPTH) -> Path:
        """Return `path` with at most `remaining_depth` nested symlinks of the commit resolved."""
        if path not in self._resolved_paths:
            self._resolved_paths[path] = self._follow_links(path.absolute(), remaining_depth)
        return self._resolved_paths[path]

    def is_file(self, path: Path) -> bool:
        return self._find_entry(self.resolve_path(path))[1].mode.startswith("100")

    def is_directory(self, path: Path) -> bool:
        return self._find_entry(self.resolve_path(path))[1].mode == git.DIRECTORY_MODE

    def list_names(self, directory: Path) -> list[str]:
        """Return the names in `directory`, and record them for `has_same_files`."""
        repository, tree_entry = self._find_entry(self.resolve_path(directory))
        self._listings[directory] = list(repository.read_tree(tree_entry.id))
        return self._listings[directory]

    def get_size(self, path: Path) -> int:
        """Return 0, or raise if `path` is missing. `Repository` checks the size as it reads."""
        self._read_paths.add(path := self.resolve_path(path))
        if self._find_entry(path)[1] is _NO_ENTRY:
            raise FileNotFoundError(errno.ENOENT, "it is not in the commit")
        return 0

    def read_bytes(self, path: Path) -> bytes:
        """Return the committed content of `path`. Raise OSError if it is missing."""
        self.get_size(path := self.resolve_path(path))
        repository, tree_entry = self._find_entry(path)
        return repository.read_file(tree_entry.id, path)

    def has_same_files(self, other_commit: Commit) -> bool:
        """Return whether each file and directory read from `other_commit` is equal here."""
        paths = chain(other_commit._read_paths, other_commit.traversed_links)
        if any(self._find_entry(path)[1] != other_commit._find_entry(path)[1] for path in paths):
            return False
        return all(
            self.is_directory(directory) and self.list_names(directory) == names
            for directory, names in other_commit._listings.items()
        )

    def is_checked_out(self, path: Path) -> bool:
        """Return whether `path` on disk equals its committed content, apart from line endings."""
        try:
            return self.is_file(path) and (
                self.read_bytes(path).replace(b"\r\n", b"\n")
                == path.read_bytes().replace(b"\r\n", b"\n")
            )
        except OSError:
            return False

    def _follow_links(self, path: Path, remaining_depth: int) -> Path:
        if path == self._repository.root or path.parent == path:
            return path
        directory = self.resolve_path(path.parent, remaining_depth)
        if path.name == "..":
            return directory.parent
        repository, tree_entry = self._find_entry(path := directory / path.name)
        if tree_entry.mode != git.SYMLINK_MODE or not remaining_depth:
            return path
        self.traversed_links.add(path)
        target = os.fsdecode(repository.read_object(tree_entry.id))
        return self.resolve_path(directory / target, remaining_depth - 1)

    def _find_entry(self, path: Path) -> tuple[Repository, TreeEntry]:
        """Return the repository and the tree entry of `path`, which contains no symlink."""
        if path not in self._entries:
            if path.parent == path:
                return self._repository, _NO_ENTRY
            repository, parent = self._find_entry(path.parent)
            children = repository.read_tree(parent.id) if parent.mode == git.DIRECTORY_MODE else {}
            tree_entry = children.get(normalize_name(path.name), _NO_ENTRY)
            if tree_entry.mode == git.SUBMODULE_MODE:
                self.traversed_links.add(path)
                repository = repository.open_submodule(path)
                is_initialized = path_exists(path / ".git")
                tree_entry = (
                    TreeEntry(git.DIRECTORY_MODE, tree_entry.id) if is_initialized else _NO_ENTRY
                )
            self._entries[path] = repository, tree_entry
        return self._entries[path]


def get_head_commit(repository: Repository) -> Commit | None:
    """Return the HEAD commit of `repository`, or None before the first commit."""
    return Commit(repository, repository.head_id) if repository.head_id else None


def list_uncommitted_files(paths: Iterable[Path]) -> list[Path]:
    """Return the existing `paths` that are modified, untracked or outside git."""
    uncommitted_paths = []
    with RepositoryPool() as repositories:
        for path in filter(path_exists, paths):
            resolved_path = path.resolve()
            root = git.find_work_tree(resolved_path.parent)
            commit = root and get_head_commit(repositories.open_repository(root))
            if not (commit and commit.is_checked_out(resolved_path)):
                uncommitted_paths.append(path)
    return uncommitted_paths
