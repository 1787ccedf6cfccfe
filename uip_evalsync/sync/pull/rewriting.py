"""Writes live edits into an overlay, and verifies the result by loading every manifest from it."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from uip_evalsync import garbage_collection
from uip_evalsync.errors import EvalsyncError, ManifestError, Problem
from uip_evalsync.kinds import Kind, describe_object
from uip_evalsync.manifest.discovery import MANIFEST_SUFFIXES, discover_manifests
from uip_evalsync.manifest.load import Document, LoadedManifest, parse_overrides
from uip_evalsync.model.objects import Manifest
from uip_evalsync.sources.edit.overlay import Overlay
from uip_evalsync.sources.edit.transaction import build_concurrent_change_error
from uip_evalsync.sources.edit.usage_index import ParsedManifest
from uip_evalsync.sources.edit.value_edits import ValueEdit
from uip_evalsync.sources.edit.writer import UnwritableError, write_edits
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.sources.source import read_source
from uip_evalsync.sources.tables import Table
from uip_evalsync.sync.pull.expected_suite import ExpectedSuite
from uip_evalsync.sync.pull.file_edits import FileEditPlanner
from uip_evalsync.sync.pull.live_edits import NAME, Address, LiveEdit
from uip_evalsync.values import KeyPath, group_by

# Each round separates a value from one more level of aliases, merges, defaults or variables.
_MAX_ROUNDS = 20
# Each attempt of a bisection loads the files again.
_MAX_BISECTIONS = 100


class _MismatchError(Exception):
    """The edited files do not declare what is expected."""


class _Snapshot(ParsedManifest):
    """`document`, built for each valid environment. `baseline` is the manifest that is pulled."""

    def __init__(
        self, document: Document, directory: Path, baseline: LoadedManifest | None
    ) -> None:
        super().__init__(document.tree, document.root)
        self.document, self.directory, self.baseline = document, directory, baseline
        self.manifests: dict[str, Manifest] = {}
        overrides = parse_overrides(baseline.overrides if baseline else {})
        if baseline and baseline.document is document:
            self.manifests[baseline.environment] = baseline
        elif baseline:
            environment = baseline.environment
            self.manifests[environment] = document.build_manifest(environment, overrides)
        for environment in set(document.environments) - self.manifests.keys():
            with suppress(ManifestError):
                self.manifests[environment] = document.build_manifest(environment, overrides)
        self.tables = {table: {} for table in document.tables}
        for manifest in reversed(self.manifests.values()) if self.tables else ():
            for desired_object in manifest.suite:
                source = self.tree.get_position(desired_object.declaration)[0]
                if isinstance(source, Table):
                    self.tables[source] = desired_object.defaults

    def list_addresses(self, path: KeyPath) -> Iterator[Address]:
        """Yield the address, in each environment, of the object at `path`."""
        for suite in (manifest.suite for manifest in self.manifests.values()):
            desired_objects = suite.evaluators if path[0] == "evaluators" else suite.eval_sets
            desired_object, set_name = (desired_objects or ())[int(path[1])], ""
            if path[2:]:
                desired_object, set_name = (
                    (desired_object.evaluations or ())[int(path[3])],
                    desired_object.name,
                )
            yield desired_object.kind, set_name, desired_object.name


class _Rewrite:
    """The state of the manifest of `snapshot` during one attempt to write `edits_by_path`."""

    def __init__(self, snapshot: _Snapshot, edits_by_path: Mapping[Path, list[LiveEdit]]) -> None:
        self.snapshot = self._old_snapshot = snapshot
        self.shared_addresses: set[Address] = set()
        """The edited objects that several sets or manifests read."""
        self._expected_suite = None
        if (baseline := snapshot.baseline) and baseline.path in edits_by_path:
            self._expected_suite = ExpectedSuite(baseline.suite, edits_by_path[baseline.path])

    def plan_edits(self) -> list[ValueEdit]:
        """Return the next edits of `snapshot`, or raise UnwritableError."""
        if not (self._expected_suite and self.snapshot.baseline):
            return []
        manifest = self.snapshot.manifests[self.snapshot.baseline.environment]
        planner = FileEditPlanner(self.snapshot, manifest, self._expected_suite)
        edits = planner.plan_edits()
        if planner.refusals:
            raise UnwritableError(planner.refusals)
        return edits

    def verify_result(self) -> Iterator[str]:
        """Describe the changed objects at `shared_addresses`. Raise _MismatchError for others."""
        if self.snapshot is self._old_snapshot and not self._expected_suite:
            return
        for environment, old_manifest in self._old_snapshot.manifests.items():
            manifest = self.snapshot.manifests.get(environment)
            old_destination = old_manifest.process, old_manifest.tenant
            if not manifest or (manifest.process, manifest.tenant) != old_destination:
                raise _MismatchError
            if self._expected_suite and old_manifest is not self._old_snapshot.baseline:
                continue  # a value that is not a variable changes in every environment
            suite = self._expected_suite or ExpectedSuite(old_manifest.suite, ())
            new_addresses = {suite.get_address(*address) for address in self.shared_addresses}
            for address in suite.list_differences(manifest.suite):
                kind, set_name, name = address
                if address in new_addresses or (Kind.EVAL_SET, "", set_name) in new_addresses:
                    description = describe_object(kind, name, set_name or None)
                    yield f"{description} of {os.path.relpath(old_manifest.path)}"
                elif address in suite.objects or not new_addresses:  # else a shared one was renamed
                    raise _MismatchError


class Rewriter:
    """Edits the files of `manifests`. It loads the other manifests too, which may share them."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.overlay = self._disk_overlay = Overlay({})
        self.followers: list[str] = []
        """The objects that changed since they are included from the same file as an edited one."""
        self.refusals: dict[Hashable, Problem] = {}
        self.warnings: list[str] = []
        self._snapshots = {
            manifest.path.resolve(): self._snapshot_manifest(manifest) for manifest in manifests
        }
        for directory in {snapshot.directory for snapshot in self._snapshots.values()}:
            self._load_other_manifests(directory)

    def rewrite_files(self, live_edits: list[LiveEdit]) -> None:
        """Write all of `live_edits` that can be written to `overlay`. Refuse the others."""
        accepted_edits: list[LiveEdit] = []
        batches, bisection_count = [live_edits], 0
        while batches:
            batch = batches.pop()
            try:
                self._refuse_repeated_names(accepted_edits + batch, live_edits)
                self._try_edits(accepted_edits + batch)
                accepted_edits += batch
            except UnwritableError as error:
                # Restarting ensures that no part of a refused field is written.
                self.refusals.update(error.refusals)
                batch = [edit for edit in accepted_edits + batch if edit not in self.refusals]
                batches.append(batch)
                self.overlay, self.followers, accepted_edits = self._disk_overlay, [], []
            except (_MismatchError, ManifestError) as error:
                if batch[1:] and bisection_count < _MAX_BISECTIONS:
                    bisection_count += 1
                    batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
                    continue
                reason = "no change to the files was found that changes only this"
                if batch[1:]:
                    reason = "too many edits failed to tell which; fix the others, and pull again"
                elif isinstance(error, ManifestError):
                    location, message, *_ = error.problems[0]
                    reason = f"the files would not load with it: {message}, in {location.file}"
                self.refusals.update({edit: Problem(edit.location, reason) for edit in batch})

    def _refuse_repeated_names(self, batch: list[LiveEdit], live_edits: list[LiveEdit]) -> None:
        """Refuse the fields in `batch`, such as `description`, that repeat a refused new name."""
        renames = (edit for edit in live_edits if edit.path == NAME and edit in self.refusals)
        new_names = {edit.change.key: edit.value for edit in renames}
        if edits := [edit for edit in batch if (edit.change.key, edit.value) in new_names.items()]:
            reason = "it repeats the new name, which was not written either"
            raise UnwritableError({edit: Problem(edit.location, reason) for edit in edits})

    def _snapshot_manifest(self, manifest: Manifest) -> _Snapshot:
        """Return a snapshot of `manifest`. Raise if its files have changed since it was loaded."""
        if not isinstance(manifest, LoadedManifest):
            raise EvalsyncError(f"{manifest.path} was not loaded from its files")
        # Edits use offsets, which are valid only for the content that was parsed.
        for path, content in manifest.document.contents.items():
            is_text = type(content) is str
            source = (
                read_source(path, os.path.relpath(path), self._disk_overlay) if is_text else None
            )
            if content != (source.text if source else self._disk_overlay.read_bytes(path)):
                raise build_concurrent_change_error(path)
        directory = manifest.path.parent.resolve()
        root = find_work_tree(directory) or Path(os.path.commonpath([directory, *manifest.files]))
        return _Snapshot(manifest.document, root, manifest)

    def _load_other_manifests(self, directory: Path) -> None:
        """Snapshot the other manifests under `directory`, and warn of those that do not load."""
        try:
            discovered_manifests = discover_manifests([directory])
        except EvalsyncError as error:
            # If no manifest has the usual suffix, finding none is expected.
            if any(path.name.lower().endswith(MANIFEST_SUFFIXES) for path in self._snapshots):
                self.warnings.append(f"{error.message}; other manifests may share a changed file")
            return
        get_sandbox = cache(partial(Sandbox, files=self._disk_overlay))
        for path, sandbox in discovered_manifests:
            if (key := path.resolve()) not in self._snapshots:
                with suppress(ManifestError):
                    document = Document(path, get_sandbox(sandbox.root))
                    self._snapshots[key] = _Snapshot(document, sandbox.root, None)
            if key not in self._snapshots or not self._snapshots[key].manifests:
                self.warnings.append(f"{path} does not load, and may share a changed file")

    def _try_edits(self, live_edits: list[LiveEdit]) -> None:
        """Set `overlay` and `followers` for `live_edits`, or raise and leave them unchanged."""
        edits_by_path = group_by(live_edits, lambda edit: edit.manifest.path)
        rewrites = [_Rewrite(snapshot, edits_by_path) for snapshot in self._snapshots.values()]
        overlay = Overlay(self._disk_overlay.originals)
        for _ in range(_MAX_ROUNDS):
            edits = {rewrite.snapshot: rewrite.plan_edits() for rewrite in rewrites}
            if not any(edits.values()):
                follower_lines = {line for rewrite in rewrites for line in rewrite.verify_result()}
                self.overlay, self.followers = overlay, sorted(follower_lines)
                return
            previous_files = overlay.originals | overlay.edited_files
            readers = group_by(write_edits(edits, overlay), lambda reader: reader[0])
            garbage_collection.collect_young_generation()  # syntax trees have reference cycles
            files = overlay.edited_files
            changed_paths = {path for path in files if files[path] != previous_files.get(path)}
            if not changed_paths:
                break
            has_new_file = not changed_paths <= overlay.originals.keys()  # which any glob may match
            get_sandbox = cache(partial(Sandbox, files=overlay))  # each lists the git index
            for rewrite in rewrites:
                snapshot = rewrite.snapshot
                for _, path in readers.get(snapshot, ()):
                    rewrite.shared_addresses.update(snapshot.list_addresses(path))
                if has_new_file or snapshot.document.contents.keys() & changed_paths:
                    document = Document(snapshot.document.path, get_sandbox(snapshot.directory))
                    rewrite.snapshot = _Snapshot(document, snapshot.directory, snapshot.baseline)
        raise _MismatchError
