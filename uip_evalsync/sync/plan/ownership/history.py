"""Reads a manifest from the commits of HEAD's history, newest first and only on demand.

It is read only for values that the record does not explain. If an object was written after a commit
and differs from it in only one field, older commits are not read. Renames, links, submodules and
Git LFS are followed, but no other branch is read and nothing is downloaded.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import ManifestError
from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.discovery import MANIFEST_SUFFIXES
from uip_evalsync.manifest.load import Document, parse_overrides
from uip_evalsync.model.objects import Desired, Manifest, list_children
from uip_evalsync.model.plans import HistoryStatus
from uip_evalsync.sources.git import RepositoryPool, find_work_tree
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.sync.plan.ownership.rule import CommitInfo
from uip_evalsync.text.names import normalize_name
lazy from uip_evalsync.sources.commit_file_system import Commit, get_head_commit

MAX_COMMITS = 50
_WILDCARD = re.compile(r"[*?\[\\]")

type _NameIndex = dict[tuple[Kind, str], list[Desired]]
type Version = tuple[ManifestIndex | None, CommitInfo]
"""The manifest in one commit. It is None if it equals a newer version."""


class ManifestIndex:
    """Finds the objects of `manifests` by their current and their former names."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.suites = [manifest.suite for manifest in manifests]
        self._top_level = _index_objects_by_name(
            desired_object for suite in self.suites for desired_object in suite.top_level
        )
        self._children: dict[str, _NameIndex] = {}

    def find_objects(self, kind: Kind, names: set[str], set_names: set[str]) -> list[Desired]:
        """Return the objects of `kind` with one of `names`, in a set with one of `set_names`.

        Former names are added to both. `set_names` is empty at the top level. All are in NFC.
        """
        if not set_names:
            return _find_objects_by_name(self._top_level, kind, names)
        matches = []
        eval_sets = _find_objects_by_name(self._top_level, Kind.EVAL_SET, set_names)
        for set_name in {normalize_name(eval_set.name) for eval_set in eval_sets}:
            if set_name not in self._children:
                parents = self._top_level[Kind.EVAL_SET, set_name]
                children = (child for parent in parents for child in list_children(parent))
                self._children[set_name] = _index_objects_by_name(children)
            matches += _find_objects_by_name(self._children[set_name], kind, names)
        return matches


def _index_objects_by_name(desired_objects: Iterable[Desired]) -> _NameIndex:
    """Index `desired_objects` by kind and NFC name, and also by `renamedFrom`."""
    index: _NameIndex = {}
    for desired_object in desired_objects:
        index.setdefault((desired_object.kind, normalize_name(desired_object.name)), []).append(
            desired_object
        )
        if desired_object.renamed_from is not None:
            former_name = normalize_name(desired_object.renamed_from)
            index.setdefault((desired_object.kind, former_name), []).append(desired_object)
    return index


def _find_objects_by_name(index: _NameIndex, kind: Kind, names: set[str]) -> list[Desired]:
    """Return the objects of `kind` in `index` with one of `names`, and add their former names."""
    matches = [desired_object for name in names for desired_object in index.get((kind, name), ())]
    names.update(
        normalize_name(desired_object.renamed_from)
        for desired_object in matches
        if desired_object.renamed_from
    )
    return matches


class _PathSegment(NamedTuple):
    """The manifest's path in `commit` and its ancestors."""

    commit: str
    path: Path
    is_unconfirmed: bool = False
    """Git detected no rename, so the file counts only if it describes the same process."""


def find_manifest_work_tree(manifest: Manifest) -> Path | None:
    """Return the root of the work tree that contains all files of `manifest`."""
    directories = {file.parent for file in manifest.files} | {manifest.path.parent.resolve()}
    return find_work_tree(Path(os.path.commonpath(directories)))


class History:
    """The versions of `manifest`. Git is not started until a member is used."""

    def __init__(self, manifest: Manifest, repositories: RepositoryPool) -> None:
        self.status = HistoryStatus.UNREAD
        """Final once `iterate_versions` is exhausted."""
        self._manifest = manifest
        self._repositories = repositories
        self._path = manifest.path.parent.resolve() / manifest.path.name
        self._pathspecs: set[str] = set()
        self._head_pathspecs: set[str] = set()
        self._loaded_commits: list[tuple[Path, Commit]] = []
        self._segments: list[_PathSegment] = []

    @cached_property
    def head(self) -> Commit | None:
        """None before the first commit, and if git does not track the manifest's directory."""
        self.status = HistoryStatus.OUTSIDE_GIT
        if (root := find_manifest_work_tree(self._manifest)) is None:
            return None
        self._repository = self._repositories.open_repository(root)
        # What the history of another manifest lacks does not affect `status`.
        self._repository.lacks_objects = self._repository.lacks_lfs_objects = False
        head = get_head_commit(self._repository)
        # A backup, for example, is in a directory that git ignores.
        if not (head and head.is_file(self._path)) and not self._repository.is_visible(self._path):
            return None
        self.status = HistoryStatus.COMPLETE
        return head

    @property
    def can_stop_early(self) -> bool:
        """Whether every unread version is older than those read, and `status` is final.

        The commits of a former path or a formerly included file are read out of order.
        """
        is_ordered = len(self._segments) <= 1 and self._pathspecs == self._head_pathspecs
        return is_ordered and not self._repository.shallow_commits

    def read_head(self) -> ManifestIndex:
        """Return the manifest in HEAD or, outside git, the current one."""
        if self.head is None:
            is_outside_git = self.status is HistoryStatus.OUTSIDE_GIT
            return ManifestIndex([self._manifest] if is_outside_git else [])
        files = {self._path, *self._manifest.files}
        if all(map(self.head.is_checked_out, files)) and not self._repository.has_changed_layout:
            return ManifestIndex([self._manifest])  # avoids parsing it a second time
        return ManifestIndex(self._load_manifests(self.head, self._path))

    def is_later(self, commit: str, base_commit: str) -> bool:
        """Return whether `base_commit` is missing from the clone, or does not contain `commit`."""
        return self._repository.is_later(commit, base_commit)

    def iterate_versions(self) -> Iterator[Version]:
        """Yield HEAD, and then each commit that changed the manifest, children before parents."""
        if self.head is None:
            return
        repository = self._repository
        if repository.has_incomplete_history:
            self.status = HistoryStatus.PARTIAL
        head_index = self.read_head()
        yield head_index, CommitInfo(self.head.id, *self.head.read_times())
        if not self._loaded_commits:
            head_index = ManifestIndex(self._load_manifests(self.head, self._path))
        self._segments.append(_PathSegment(self.head.id, self._path))
        yield from self._iterate_commits(head_index)
        if repository.lacks_lfs_objects:
            self.status = HistoryStatus.PARTIAL
        if repository.lacks_objects and self.status is HistoryStatus.COMPLETE:
            self.status = HistoryStatus.SHALLOW

    def _iterate_commits(self, head_index: ManifestIndex | None) -> Iterator[Version]:
        """Yield each distinct version of the manifest, from at most MAX_COMMITS commits."""
        mainline_ids = self._repository.first_parents
        previous_commit: Commit | None = None
        for segment in self._segments:  # the list grows as renames are found
            is_unconfirmed = segment.is_unconfirmed
            for commit in self._iterate_segment(segment):
                if commit.id in self._repository.shallow_commits:
                    self.status = HistoryStatus.SHALLOW
                # A merge repeats its branch, and a commit may change a file that it does not read.
                candidates = (
                    loaded_commit
                    for path, loaded_commit in self._loaded_commits
                    if path == segment.path
                )
                equal_commit = next(filter(commit.has_same_files, candidates), None)
                if equal_commit and equal_commit is previous_commit:
                    continue
                index = head_index if equal_commit is self.head else None
                if not equal_commit:
                    if len(self._loaded_commits) > MAX_COMMITS:
                        self.status = HistoryStatus.LIMIT
                        return
                    if not (manifests := self._load_manifests(commit, segment.path)):
                        continue
                    if is_unconfirmed and not any(map(self._is_same_process, manifests)):
                        break
                    index, is_unconfirmed = ManifestIndex(manifests), False
                previous_commit, head_index = equal_commit or commit, None
                yield index, CommitInfo(commit.id, *commit.read_times(), commit.id in mainline_ids)

    def _iterate_segment(self, segment: _PathSegment) -> Iterator[Commit]:
        """Yield the commits that have `segment.path`, and queue the manifest's earlier paths."""
        self._pathspecs.add(self._build_pathspec(segment.path))
        newer_commit: Commit | None = None
        for commit_id in self._iterate_log(segment.commit):
            commit = Commit(self._repository, commit_id)
            if commit.is_file(segment.path):
                newer_commit = commit
                yield commit
            elif newer_commit:
                self._queue_earlier_paths(newer_commit.id, segment.path)
                newer_commit = None
        if newer_commit:
            self._queue_earlier_paths(newer_commit.id, segment.path)

    def _iterate_log(self, start_commit: str) -> Iterator[str]:
        """Yield the commits from `start_commit` that change a file of a loaded version."""
        seen_ids: set[str] = set()
        pathspec_count = 0
        # An older version may read other files, whose commits the log has skipped.
        while pathspec_count < len(self._pathspecs):
            pathspec_count = len(self._pathspecs)
            with self._repository.open_log(start_commit, self._pathspecs) as log:
                for commit_id in log:
                    if commit_id not in seen_ids:
                        seen_ids.add(commit_id)
                        yield commit_id
                    if pathspec_count < len(self._pathspecs):
                        break

    def _queue_earlier_paths(self, commit_id: str, path: Path) -> None:
        """Add a segment for each path from which `commit_id` may have renamed `path`."""
        renamed_paths, deleted_paths = self._repository.find_rename_sources(commit_id, path)
        candidate_paths = [
            file for file in deleted_paths if file.name.lower().endswith(MANIFEST_SUFFIXES)
        ]
        for earlier_path in renamed_paths[:1] or candidate_paths:
            segment = _PathSegment(commit_id, earlier_path, is_unconfirmed=not renamed_paths)
            if segment not in self._segments:
                self._segments.append(segment)

    def _load_manifests(self, commit: Commit, path: Path) -> list[Manifest]:
        """Return the valid manifests at `path` in `commit`, built with and without `--var`."""
        sandbox = Sandbox(self._repository.root, commit)
        environment, overrides = self._manifest.environment, self._manifest.overrides
        manifests = []
        with suppress(ManifestError):
            document = Document(path, sandbox)
            has_environment = environment in document.environments
            for name in [environment] if has_environment else document.environments:
                for variables in ({}, overrides) if overrides else ({},):
                    with suppress(ManifestError):
                        manifests.append(document.build_manifest(name, parse_overrides(variables)))
            if not has_environment and document.environments != [""]:
                manifests = list(filter(self._is_same_target, manifests))  # a renamed environment
        self._loaded_commits.append((path, commit))
        files = {commit.resolve_path(path), *sandbox.requested_files, *commit.traversed_links}
        tracked_files = (file for file in files if file.is_relative_to(self._repository.root))
        self._pathspecs.update(map(self._build_pathspec, tracked_files))
        self._pathspecs.update(self._build_pathspec(*glob) for glob in sandbox.globs)
        if commit is self.head:
            self._head_pathspecs = set(self._pathspecs)
        return manifests

    def _is_same_process(self, manifest: Manifest) -> bool:
        return manifest.process.identity == self._manifest.process.identity

    def _is_same_target(self, manifest: Manifest) -> bool:
        is_same_tenant = manifest.tenant.casefold() == self._manifest.tenant.casefold()
        return is_same_tenant and self._is_same_process(manifest)

    def _build_pathspec(self, path: Path, pattern: str = "") -> str:
        """Return the git pathspec for the literal `path`, followed by the glob `pattern`."""
        relative_path = path.relative_to(self._repository.root)
        segments = [_WILDCARD.sub(r"\\\g<0>", segment) for segment in relative_path.parts]
        # A line break would end the pathspec, so a wildcard replaces it.
        return ":(glob)" + "/".join(filter(None, (*segments, pattern))).replace("\n", "?")
