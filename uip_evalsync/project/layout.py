"""Locates a project's files: in `evaluations/`, `evals/`, or for Flow `evals/<guid>/`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, walk_visible_directories
from uip_evalsync.kinds import Kind
from uip_evalsync.values import group_by

DIRECTORY_NAMES = {Kind.EVALUATOR: "evaluators", Kind.EVAL_SET: "eval-sets"}
_KINDS = {name: kind for kind, name in DIRECTORY_NAMES.items()}
_EVAL_ROOT_NAMES = ("evaluations", "evals", "coded-evals")
_DEPENDENCY_DIRECTORIES = ("node_modules", "site-packages")


class ProjectFile(NamedTuple):
    path: Path
    kind: Kind
    scope: Path
    """The parent of `evaluators/` and `eval-sets/`. Refs resolve only within it."""


def find_project(root: Path) -> tuple[Path, list[ProjectFile], list[Path]]:
    """Return the project at or under `root`, its files, and the projects nested in it."""
    is_kind_directory = root.resolve().name.lower() in _KINDS
    if is_kind_directory and not any(is_directory(root / name) for name in _EVAL_ROOT_NAMES):
        root = Path(os.path.normpath(root / os.pardir))
    projects = group_by(sorted(_find_files(root)), lambda file: _find_owner(file.scope, root))
    if len(projects) > 1 and root not in projects:
        raise EvalsyncError(
            f"{root} contains {len(projects)} projects, and a manifest describes one process",
            "pass one of these directories at a time",
            map(str, projects),
        )
    directory = root if root in projects else next(iter(projects), root)
    return directory, projects.pop(directory, []), list(projects)


def choose_default_scope(root: Path) -> Path:
    """Return the scope to export to when the project at `root` has no files yet."""
    if root.resolve().name.lower() in _EVAL_ROOT_NAMES:
        return root
    for eval_root in (root / name for name in _EVAL_ROOT_NAMES):
        if any(is_directory(eval_root / name) for name in _KINDS):
            return eval_root
    # An `evals/` may contain only manifests, and `uipath eval` searches `evaluations/` for sets.
    return root / _EVAL_ROOT_NAMES[0]


def _find_files(root: Path) -> Iterator[ProjectFile]:
    for scope, subdirectories, _ in walk_visible_directories(root):
        kinds = {name: _KINDS[name.lower()] for name in subdirectories if name.lower() in _KINDS}
        # Source trees also have directories called `evaluators`.
        if Kind.EVAL_SET not in kinds.values() and scope != root and not _find_eval_root(scope):
            kinds = {}
        for name, kind in kinds.items():
            for path in _find_json_files(scope / name, kind):
                yield ProjectFile(path, kind, scope)
        skipped_directories = (*kinds, *_DEPENDENCY_DIRECTORIES)
        subdirectories[:] = [name for name in subdirectories if name not in skipped_directories]


def _find_json_files(root: Path, kind: Kind) -> Iterator[Path]:
    # Not `Path.glob`, which treats an unreadable directory as empty.
    for directory, subdirectories, names in walk_visible_directories(root):
        yield from (directory / name for name in names if name.lower().endswith(".json"))
        if kind is Kind.EVALUATOR:
            subdirectories.clear()  # they contain the type definitions of custom code


def _find_eval_root(scope: Path) -> Path | None:
    candidates = (scope, scope.parent)
    return next((path for path in candidates if path.name.lower() in _EVAL_ROOT_NAMES), None)


def _find_owner(scope: Path, root: Path) -> Path:
    """Return the directory of the project that owns `scope`, or `root` if that is inside it."""
    if scope.parent == root and root.resolve().name.lower() in _EVAL_ROOT_NAMES:
        return root
    eval_root = _find_eval_root(scope)
    return scope if eval_root is None or scope == root else eval_root.parent
