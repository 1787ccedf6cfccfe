"""Loads manifests, and converts between manifests and UiPath project files."""

from collections.abc import Mapping
from pathlib import Path

from uip_evalsync import garbage_collection
from uip_evalsync.api.arguments import StrPath
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.manifest.agents import get_agent
from uip_evalsync.manifest.load import load_manifests
from uip_evalsync.model.objects import Manifest, Process
lazy from uip_evalsync.manifest.write.output import ManifestOutput
lazy from uip_evalsync.project import importer
lazy from uip_evalsync.project.exporter import ExportResult, export_project
lazy from uip_evalsync.project.importer import ImportResult
lazy from uip_evalsync.sync.pull.adoption import PulledFolder, PulledProcess


def load(
    *paths: StrPath, env: str | None = None, variables: Mapping[str, str] | None = None
) -> tuple[Manifest, ...]:
    """Load and validate the manifests in `paths`, by default the current directory.

    `variables` holds strings, parsed as for `--var`. Raise ManifestError with every problem.
    Send no request.
    """
    return _load_paths(paths, env, variables, use_all_environments=False)


def validate(
    *paths: StrPath, env: str | None = None, variables: Mapping[str, str] | None = None
) -> tuple[Manifest, ...]:
    """Like `load`, but without `env` return each manifest once per environment."""
    return _load_paths(paths, env, variables, use_all_environments=True)


@garbage_collection.pause_collection()
def _load_paths(
    paths: tuple[StrPath, ...],
    env: str | None,
    variables: Mapping[str, str] | None,
    use_all_environments: bool,
) -> tuple[Manifest, ...]:
    if "" in paths:
        raise EvalsyncError("a path is empty", 'for the current directory, give "." or no path')
    for name, value in (variables or {}).items():
        if not isinstance(value, str):
            raise TypeError(f"variables[{name!r}] must be a str, not {type(value).__name__}")
    search_paths = [Path(path) for path in paths or (".",)]
    return load_manifests(
        search_paths, env, variables or {}, use_all_environments=use_all_environments
    )


@garbage_collection.pause_collection()
def import_project(
    folder: StrPath, *, judge_model: str | None = None, skip_unsupported: bool = False
) -> ImportResult:
    """Return the suite in the JSON files of the UiPath project at `folder`. Send no request."""
    return importer.import_project(Path(folder), judge_model, skip_unsupported)


def save(
    found: PulledProcess | ImportResult,
    process: Process,
    out: str,
    *,
    cases: str | None = None,
    force: bool = False,
) -> Path:
    """Write `found`, from `pull` or `import_project`, to `out`: a directory if it ends in `/`."""
    incomplete = getattr(found, "incomplete", ())
    return ManifestOutput(out, cases, force).write_manifest(process, found.suite, incomplete).path


def save_folder(
    pulled: PulledFolder, out: StrPath, *, cases: str | None = None, force: bool = False
) -> list[Path]:
    """Write `pulled`, from `pull_folder`, into the directory `out`. Return the new manifests."""
    drafts = [
        (process, pulled_process.suite, pulled_process.incomplete_fields)
        for process, pulled_process in pulled.processes.items()
    ]
    results = ManifestOutput(f"{out}/", cases, force).write_missing_manifests(drafts)
    return [result.path for result in results if result.file_count]


@garbage_collection.pause_collection()
def export(
    manifest: Manifest,
    project: StrPath | None = None,
    *,
    check: bool = False,
    prune: bool = False,
    force: bool = False,
    skip_unsupported: bool = False,
) -> ExportResult:
    """Write the objects of `manifest` into `project`, by default its `agent.project`.

    With `check`, only list the files.
    """
    return export_project(
        manifest,
        get_agent(manifest).project if project is None else Path(project),
        check=check,
        prune=prune,
        force=force,
        skip_unsupported=skip_unsupported,
    )
