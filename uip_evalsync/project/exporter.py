"""Exports a manifest to an agent's project, where `uipath eval` scores as the service would."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError, ManifestError, Problem, Refused
from uip_evalsync.files import is_directory, path_exists, rewrite_file
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Manifest, PlanRequest, Suite
from uip_evalsync.project.layout import choose_default_scope, find_project
from uip_evalsync.project.merger import ProjectMerger, match_objects
from uip_evalsync.project.mocking import (
    find_renamed_cases,
    find_simulated_cases,
    skip_unsupported_cases,
)
from uip_evalsync.project.objects import FileObject, Scope, read_scopes
from uip_evalsync.sources.commit_file_system import list_uncommitted_files
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.sync.plan.selection import Selection
from uip_evalsync.text.wording import format_count, truncate_lines
from uip_evalsync.values import JsonObject, is_json_equal

_INDENT = re.compile(rb"\n([ \t]+)\S")


class ExportResult(NamedTuple):
    """The files that an export wrote or removed, or with `check` would have."""

    created_files: tuple[Path, ...]
    changed_files: tuple[Path, ...]
    removed_files: tuple[Path, ...]
    warnings: tuple[str, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        return self.created_files + self.changed_files + self.removed_files


def export_project(
    manifest: Manifest,
    project: Path,
    *,
    check: bool = False,
    prune: bool = False,
    force: bool = False,
    skip_unsupported: bool = False,
) -> ExportResult:
    """Write `manifest` to the files of `project`. All checks precede the first write."""
    selection, suite = Selection(PlanRequest((manifest,)), manifest), manifest.suite
    selected_sets = filter(selection.is_selected, suite.eval_sets or ())
    eval_sets = list(map(selection.filter_evaluations, selected_sets))
    warnings = skip_unsupported_cases(find_simulated_cases(manifest, eval_sets), skip_unsupported)
    scopes = read_project(project)
    hint = "pass the one to write to as --project"
    scope = get_only_scope(project, find_matching_scopes(scopes, suite) or scopes, hint)

    def is_prunable(source: FileObject) -> bool:
        declared_objects = {Kind.EVALUATOR: suite.evaluators, Kind.EVAL_SET: suite.eval_sets}
        if not prune or declared_objects.get(source.kind, ()) is None:
            return False
        states = (Desired(member.kind, member.name, {}) for member in (source, *source.cases))
        return not any(map(selection.is_excluded, states))

    merger = ProjectMerger(suite, scope, is_prunable)
    contents = {}
    for evaluator in suite.evaluators or ():
        # An excluded evaluator's file is not updated, but is created if missing: sets need it.
        if merger.evaluators[evaluator.name].is_new or not selection.is_excluded(evaluator):
            contents[merger.evaluators[evaluator.name]] = merger.merge_evaluator(evaluator)
    for eval_set in eval_sets:
        contents[merger.eval_sets[eval_set.name]] = merger.merge_eval_set(eval_set)
    _refuse_legacy_files(project, scope, contents)
    for problem in find_renamed_cases(manifest, eval_sets, merger, [scope]).values():
        warnings.append(f"{problem.place}: {problem.message}")

    new_files = {source.path: values for source, values in contents.items() if source.is_new}
    changed_files = {
        source.path: values
        for source, values in contents.items()
        if not source.is_new and not is_json_equal(source.values, values)
    }
    removed_paths = _list_pruned_paths(merger, contents, filter(is_prunable, scope.sources))
    result = ExportResult(tuple(new_files), tuple(changed_files), removed_paths, tuple(warnings))
    if check:
        return result

    _check_paths(manifest, project, result.files)
    affected_paths = [*changed_files, *removed_paths]
    if not force and (uncommitted_files := list_uncommitted_files(affected_paths)):
        raise Refused(
            "nothing was written: the export would change "
            + format_count(len(uncommitted_files), "uncommitted or untracked file"),
            "commit first, or pass --force",
            truncate_lines([str(path) for path in uncommitted_files]),
        )
    for path, values in (new_files | changed_files).items():
        rewrite_file(
            path, _serialize_values(b"" if path in new_files else path.read_bytes(), values)
        )
    for path in removed_paths:
        path.unlink()
    return result


def read_project(project: Path) -> list[Scope]:
    """Read `project`, which need not exist. Refuse wrong types, which an export would overwrite."""
    if not path_exists(project):
        return []
    if not is_directory(project):
        raise EvalsyncError(f"{project} is not a directory", "set --project to the agent's root")
    _, files, _ = find_project(project)
    scopes, problems = read_scopes(files), []
    for source in (source for scope in scopes for source in scope.sources):
        if type_error := source.find_type_error():
            key, cause = type_error
            problems.append(Problem(source.locate_key(key), cause, "correct the file"))
            continue
        for location in filter(None, (case.non_object_location for case in source.cases)):
            problems.append(Problem(location, "an evaluation is not a JSON object", "remove it"))
    if problems:
        raise ManifestError(*problems)
    return scopes


def find_matching_scopes(scopes: list[Scope], suite: Suite[Desired]) -> list[Scope]:
    """Return the `scopes` that have an evaluator or a set of `suite`."""
    return [scope for scope in scopes if match_objects(suite.top_level, scope.sources)]


def get_only_scope(project: Path, scopes: list[Scope], hint: str) -> Scope:
    """Return the only one of `scopes`, or a new one in `project`. Raise with `hint` if several."""
    if len(scopes) > 1:
        message = f"{project} has evaluators and sets in {len(scopes)} directories"
        raise EvalsyncError(message, hint, (str(scope.directory) for scope in scopes))
    return scopes[0] if scopes else Scope(choose_default_scope(project), [])


def _refuse_legacy_files(project: Path, scope: Scope, targets: Iterable[FileObject]) -> None:
    """Raise Refused if all of `scope`, or any of the export's `targets`, has the legacy format."""
    sources = scope.sources if scope.is_legacy else targets
    if paths := [str(source.path) for source in sources if source.is_legacy]:
        raise Refused(
            f'{project} has files in the legacy format, with no "version": it cannot store a '
            "case's criteria or most evaluator types, so scores would differ from the service's",
            "move these files out of the project, and export again to get current ones",
            truncate_lines(paths),
        )


def _list_pruned_paths(
    merger: ProjectMerger, contents: dict[FileObject, JsonObject], sources: Iterable[FileObject]
) -> tuple[Path, ...]:
    """Return the undeclared `sources`, except evaluators that a set still uses after `contents`."""
    pruned_sources = set(sources) - {*merger.evaluators.values(), *merger.eval_sets.values()}
    for eval_set in set(merger.scope.eval_sets) - pruned_sources:
        for ref in replace(eval_set, values=contents.get(eval_set, eval_set.values)).refs:
            pruned_sources -= set(merger.scope.resolve_ref(ref))
    return tuple(sorted(source.path for source in pruned_sources))


def _check_paths(manifest: Manifest, project: Path, paths: Iterable[Path]) -> None:
    """Refuse `paths` that escape through a symlink, or that are inputs of `manifest`.

    A pull request can add a symlink to `project`, and writes follow symlinks.
    """
    directory = project.resolve()
    root = find_work_tree(directory) or directory
    for path in paths:
        target = path.resolve()
        if not target.is_relative_to(root) or target.suffix.lower() != ".json":
            cause = f"{path} resolves outside the project's JSON files, to {target}"
            raise Refused(cause, "remove the link")
        if target in manifest.files:
            raise Refused(f"{path} is a file that the manifest reads", "pass another --project")


def _serialize_values(template: bytes, values: JsonObject) -> bytes:
    """Serialize `values` with the indent and line endings of `template`."""
    indent_match = _INDENT.search(template)
    indent = indent_match[1].decode() if indent_match else "  "
    text = json.dumps(values, indent=indent, ensure_ascii=False)
    if not template or template.endswith(b"\n"):
        text += "\n"
    if b"\r\n" in template:
        text = text.replace("\n", "\r\n")
    return text.encode()  # without a BOM, which the SDK rejects
