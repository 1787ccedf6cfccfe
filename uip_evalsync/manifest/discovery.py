"""Finds the manifest files under the command line's paths, each with its sandbox."""

from collections.abc import Iterable
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, path_exists, walk_visible_directories
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.sources.sandbox import Sandbox

MANIFEST_SUFFIXES = (".evalsync.yaml", ".evalsync.yml")


def discover_manifests(paths: Iterable[Path]) -> list[tuple[Path, Sandbox]]:
    """Return each manifest that `paths` name or contain, once, with its sandbox."""
    manifests_by_path: dict[Path, tuple[Path, Sandbox]] = {}
    sandboxes: dict[Path, Sandbox] = {}
    for argument in paths:
        directory = (argument if is_directory(argument) else argument.parent).resolve()
        for path in _list_manifest_files(argument):
            root = find_work_tree(directory) or find_work_tree(path.parent.resolve()) or directory
            sandbox = sandboxes.setdefault(root, Sandbox(root))
            if path.is_symlink():
                sandbox.authorize_file(path, f"the target of {path}")
            manifests_by_path.setdefault(path.resolve(), (path, sandbox))
    return list(manifests_by_path.values())


def _list_manifest_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the manifests under it. Raise if there is none."""
    if not path_exists(path):
        raise EvalsyncError(f"{path} does not exist")
    if not is_directory(path):
        return [path]
    files = []
    for directory, _, names in walk_visible_directories(path):
        files += [directory / name for name in names if name.lower().endswith(MANIFEST_SUFFIXES)]
    if not files:
        raise EvalsyncError(
            f"no *.evalsync.yaml file in {'this directory' if path == Path() else path}",
            "name a manifest, or create one with `evalsync init`, `pull` or `import`",
        )
    return sorted(files)
