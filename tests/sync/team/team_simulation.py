"""Simulates git commits, browser edits and CI applies against one shared tenant."""

import json
import shutil
from collections import Counter
from contextlib import contextmanager
from itertools import count
from random import Random
from typing import NamedTuple

from fakes.service import build_problem_response
from team_git import Repository
from team_oracle import Category, Oracle
from team_service import Browser, format_time
from team_suites import (
    SERVICE_FIELDS,
    describe_difference,
    format_manifest,
    get_key,
    get_kind,
    get_live_suite,
    get_schedule_key,
    is_usable,
    list_keys,
    parse_manifest,
    read_live_objects,
    write_live_field,
)
from team_values import ValueGenerator
from workspace import MANIFEST, Project

_RECORD_REFSPEC = "+refs/evalsync/*:refs/evalsync/*"
_ACTION_SECONDS = 3600


class Configuration(NamedTuple):
    record: str
    """`shared` by all checkouts, `stale` since half of the jobs do not push it, or `none`."""
    has_updated_at: bool = True
    is_linear: bool = False
    """The team has one branch, and never rewrites a commit."""


class TeamSimulation:
    """Runs actions, its own and those of `Repository`, and collects losses and false holds."""

    def __init__(self, directory, service, clock, configuration):
        self.oracle = Oracle()
        self.losses = []
        """The category of each lost edit, with a description."""
        self.false_holds = []
        self.counts = Counter()
        self.log = []
        self._service, self._clock, self._configuration = service, clock, configuration
        self._directory = directory
        self._local_project = Project(directory / "local", service)
        self._local_project.directory.mkdir()
        self._flags = ("--yes", "--max-deletes=1000", "--parallelism=1", "--format=json")
        self._flags += ("--backup-dir", directory / "backups")
        self._generator = ValueGenerator(self.oracle.declared_values)
        self._repository = Repository(self._local_project, self._generator, self.oracle, self.log)
        self._browser = Browser(service, self._generator)
        self._protected_edits = []
        self._objects_before_apply = {}

        self.apply_head()
        for _ in range(2):
            self._service.time += _ACTION_SECONDS
            self._repository.revise_all_objects()
            self.apply_head()

    def run_action(self, action, seed):
        self._generator.rng = Random(seed)
        self._service.time += _ACTION_SECONDS
        self.log.append(f"{action}, at {format_time(self._service.time)}")
        getattr(self if hasattr(self, action) else self._repository, action)()

    @contextmanager
    def _attribute_edits(self, author):
        old_objects = read_live_objects(self._service)
        yield old_objects
        new_objects = read_live_objects(self._service)
        self.log += describe_difference(
            author, get_live_suite(old_objects), get_live_suite(new_objects)
        )
        self.oracle.add_edits(old_objects, new_objects, self._service.time, self._repository.head)

    def edit_in_browser(self):
        for _ in range(self._generator.rng.randint(1, 5)):
            with self._attribute_edits("browser") as objects:
                if is_usable(objects):
                    self._browser.edit_live_object(objects)

    @contextmanager
    def _open_checkout(self, is_job):
        """Yield the local project or, if `is_job`, a new clone, with the commits that it has."""
        record = self._configuration.record
        if not is_job and record != "none":
            yield self._local_project, self._repository.head.list_history()
            return
        is_shallow = record == "shared" and self._generator.rng.random() < 0.3
        job_project = Project(
            self._directory / f"job{next(self._generator.numbers)}", self._service
        )
        flags = ("--depth=1", "--no-local") if is_shallow else ("--shared",)
        self._local_project.run_git(
            "clone", "-q", "--template=", *flags, ".", job_project.directory
        )
        if record != "none":
            job_project.run_git(
                "-c", "maintenance.auto=0", "fetch", "-q", "origin", _RECORD_REFSPEC
            )
        is_pushed = record == "shared" or (record == "stale" and self._generator.rng.random() < 0.3)
        self.log.append(f"    in a clone; shallow: {is_shallow}; record pushed: {is_pushed}")
        yield (
            job_project,
            [self._repository.head] if is_shallow else self._repository.head.list_history(),
        )
        if is_pushed:
            fetch_arguments = (
                "-c",
                "maintenance.auto=0",
                "fetch",
                "-q",
                job_project.directory,
                _RECORD_REFSPEC,
            )
            self._local_project.run_git(*fetch_arguments)

    def _run_apply(self, project, commits, suite, *flags, overwritable_keys=(), is_disrupted=False):
        """Apply `suite`, which is in the files of `project`, and check its writes and holds.

        The holds are not checked if the run `is_disrupted` by a kill or a concurrent edit.
        """
        old_objects = read_live_objects(self._service)
        self._protected_edits = [
            edit
            for edit in self.oracle.list_protected_edits(self._repository.head)
            if edit.key not in overwritable_keys
        ]
        self._objects_before_apply = old_objects
        self.oracle.unrecorded_ids.clear()
        result = project.run_cli("apply", *self._flags, *flags, expected_code=None)
        self._service.interceptors.clear()
        new_objects = self._find_losses()
        self.counts["applies"] += 1
        if not result.stdout:
            self.log.append(f"    refused: {result.stderr}")
            assert is_disrupted or self.oracle.has_edits(), result.stderr
            self.counts["refusals"] += 1
            return
        report = json.loads(result.stdout)
        skipped_changes = [
            change for change in report["changes"] if change["outcome"]["status"] != "done"
        ]
        self.log += [f"    skipped: {_describe_change(change)}" for change in skipped_changes]
        synced_keys = set()
        if not is_disrupted:
            assert not (report["result"]["failed"] or report["result"]["problems"]), result.stderr
            self.counts["changes"] += len(report["changes"])
            self._find_false_holds(skipped_changes, commits)
            if not any("--target" in flag for flag in flags):
                synced_keys = (old_objects | new_objects | suite).keys() - set(
                    map(_get_change_key, skipped_changes)
                )
        self.oracle.finish_apply(self._repository.head, new_objects, synced_keys)

    def _find_losses(self):
        old_objects, new_objects = self._objects_before_apply, read_live_objects(self._service)
        self.log += describe_difference(
            "apply", get_live_suite(old_objects), get_live_suite(new_objects)
        )
        for category, edit in self.oracle.find_losses(
            self._protected_edits, old_objects, new_objects
        ):
            self.losses.append((category, f"{edit.key}.{edit.field} = {edit.value}"))
            self.log.append(f"    LOST: {self.losses[-1]}")
        return new_objects

    def _find_false_holds(self, skipped_changes, commits):
        """Collect the `skipped_changes` that protect no edit. Any edit justifies a dependent."""
        for change in skipped_changes:
            is_justified = self.oracle.has_edits()
            is_direct = change["serviceEdit"] and change["action"] != "create"
            if is_direct and (change["kind"], change["action"]) != ("evalSet", "delete"):
                fields = [path[0] for path in change["paths"]] or None
                key = _get_change_key(change)
                is_justified = self.oracle.is_hold_justified(key, fields, commits)
            if not is_justified:
                self.false_holds.append(_describe_change(change))
                self.log.append(f"    FALSE HOLD: {self.false_holds[-1]}")

    def apply_head(self):
        is_job = self._generator.rng.random() < (
            0.6 if self._configuration.record == "stale" else 0.2
        )
        with self._open_checkout(is_job) as (project, commits):
            self._run_apply(project, commits, self._repository.head.suite)

    def apply_draft(self):
        """Apply uncommitted changes, and then commit or discard them."""
        suite = self._generator.mutate_suite(self._repository.head.suite)
        self.log += describe_difference("draft", self._repository.head.suite, suite)
        self.oracle.add_declared_values(suite)
        with self._open_checkout(is_job=False) as (project, commits):
            project.write_file(MANIFEST, format_manifest(suite).encode())
            self._run_apply(project, commits, suite)
        self._repository.commit_or_discard(suite)

    def _intercept_write(self, write_index, handle_write):
        """Pass write number `write_index` of the next apply to `handle_write`."""
        write_counter = count()

        def intercept_request(request, proceed):
            if request.method != "GET" and next(write_counter) == write_index:
                return handle_write(proceed)
            return proceed()

        self._service.interceptors.append(intercept_request)

    def kill_apply(self):
        """Fail all requests from one write on, and reset the checkout to its state then."""
        with self._open_checkout(is_job=False) as (project, commits):
            snapshot_directory = project.directory.with_name(
                f"killed{next(self._generator.numbers)}"
            )
            old_ids = set(self._service.take_snapshot())
            is_write_applied = self._generator.rng.random() < 0.5

            def fail_remaining_requests(proceed):
                shutil.copytree(project.directory, snapshot_directory)
                if is_write_applied:
                    proceed()
                self._service.interceptors.append(lambda *_: build_problem_response(401))
                self.log.append("    killed")
                return build_problem_response(401)

            self._intercept_write(self._generator.rng.randrange(3), fail_remaining_requests)
            self._run_apply(project, commits, self._repository.head.suite, is_disrupted=True)
        if snapshot_directory.exists():
            project.directory.rename(f"{snapshot_directory}-finished")
            snapshot_directory.rename(project.directory)
            self.oracle.unrecorded_ids = self._service.take_snapshot().keys() - old_ids

    def apply_during_edit(self):
        """Apply with an edit during the first write, which outlasts the validity of a read."""

        def edit_during_write(proceed):
            response = proceed()
            self.oracle.drop_overwritten_edits(self._find_losses())
            with self._attribute_edits("browser") as objects:
                if keys := [key for key in list_keys(objects, "case") if len(objects[key]) == 1]:
                    key = self._generator.rng.choice(keys)
                    value = self._generator.generate_value(key, "expectedOutput")
                    write_live_field(self._service, objects, key, "expectedOutput", value)
            self._objects_before_apply = read_live_objects(self._service)
            self._protected_edits = self.oracle.list_protected_edits(self._repository.head)
            self._clock.time += 3
            return response

        self._intercept_write(0, edit_during_write)
        with self._open_checkout(is_job=False) as (project, commits):
            self._run_apply(project, commits, self._repository.head.suite, is_disrupted=True)

    def overwrite_one_edit(self):
        suite = self._repository.head.suite
        if keys := sorted({key for key, _ in self.oracle.edits} & set(list_keys(suite, "case"))):
            key = self._generator.rng.choice(keys)
            flags = ("--overwrite-edits", f"--target=evaluation/{suite[key]['name']}")
            # The case's set and evaluators are created if they are missing.
            missing_keys = suite.keys() - read_live_objects(self._service).keys()
            if suite[key]["parent"] in missing_keys:
                self.oracle.drop_deletes_in_set(suite[key]["parent"])
            renamed_keys = {key for key, field in self.oracle.edits if field == "name"}
            dependencies = {
                other_key
                for other_key in missing_keys | renamed_keys
                if get_kind(other_key) in ("judge", "set")
            }
            with self._open_checkout(is_job=False) as (project, commits):
                keys = {key, *dependencies}
                self._run_apply(project, commits, suite, *flags, overwritable_keys=keys)

    def overwrite_all_edits(self):
        """Overwrite all edits, and check that the live objects equal the manifest."""
        keys = {key for key, _ in self.oracle.edits}
        with self._open_checkout(is_job=False) as (project, commits):
            suite = self._repository.head.suite
            self._run_apply(project, commits, suite, "--overwrite-edits", overwritable_keys=keys)
        objects = read_live_objects(self._service)
        assert objects.keys() == suite.keys()
        for key, [live_object] in objects.items():
            ignored_fields = {"renamedFrom", *SERVICE_FIELDS} - (suite[key].keys() & SERVICE_FIELDS)
            for field in (live_object.fields | suite[key]).keys() - ignored_fields:
                assert live_object.fields.get(field) == suite[key].get(field), (key, field)

    def undo_apply(self):
        """Undo the last apply. Its writes are edits, and it must not overwrite a new value."""
        edits = self.oracle.list_protected_edits(self._repository.head)
        with self._attribute_edits("undo") as old_objects:
            result = self._local_project.run_cli("undo", "--last", *self._flags, expected_code=None)
            assert (
                result.stdout
                or "only created" in result.stderr
                or "there is no backup" in result.stderr
            ), result.stderr
            new_objects = read_live_objects(self._service)
            for category, edit in self.oracle.find_losses(edits, old_objects, new_objects):
                if category is Category.NEW:
                    self.losses.append((category, f"undo: {edit.key}.{edit.field}"))
                    self.log.append(f"    LOST: {self.losses[-1]}")

    def overwrite_and_undo(self):
        """Overwrite all edits, and check that an undo restores the previous state."""
        old_state = _serialize_objects(read_live_objects(self._service))
        backups = set(self._directory.glob("backups/*.yaml"))
        self.overwrite_all_edits()
        if set(self._directory.glob("backups/*.yaml")) != backups:
            self.undo_apply()
            assert _serialize_objects(read_live_objects(self._service)) == old_state

    def pull_edits(self):
        """Write the edits into the manifest, and then commit or discard that."""
        flags = ["--prune"] if self._generator.rng.random() < 0.3 else []
        result = self._local_project.run_cli("pull", "--update", *flags, expected_code=None)
        self.log.append(f"    pull {flags} exited with {result.exit_code}")
        self._repository.commit_or_discard(parse_manifest(self._local_project.read_file(MANIFEST)))


def _serialize_objects(objects):
    rows = ([key, item.fields] for key, duplicates in objects.items() for item in duplicates)
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def _get_change_key(change):
    if change["kind"] == "schedule":
        return get_schedule_key(get_key(change["evalSet"]))
    return get_key(change["name"])


def _describe_change(change):
    reason = change["outcome"]["reason"]
    return f"{change['action']} {_get_change_key(change)} {change['paths']}: {reason}"
