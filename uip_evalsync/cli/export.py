"""`evalsync export`."""

from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.manifest.agents import get_agent
from uip_evalsync.project.exporter import ExportResult
from uip_evalsync.text.escaping import escape_text
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import group_by

_EXAMPLES = """\b
Examples:
  evalsync export
  evalsync export support.evalsync.yaml --project agent --check"""


@click.command(epilog=_EXAMPLES)
@options.manifests
@click.option(
    "--project",
    type=options.PATH,
    metavar="DIR",
    help="The agent's project. Default: each manifest's agent.project.",
)
@options.flag("--check", help="Write nothing; exit with 2 if files differ.")
@options.flag("--prune", help="Also remove what the manifest does not list.")
@options.flag("--force", help="Also overwrite uncommitted or untracked files.")
@options.flag("--skip-unsupported", help="Skip evaluations with simulations.")
def export(
    project: Path | None,
    check: bool,
    prune: bool,
    force: bool,
    skip_unsupported: bool,
    **option_values: Any,
) -> ExitCode:
    """Write a manifest's evaluators and sets into its agent's project, for `uipath eval`.

    Preserves existing ids, file names and unknown keys. Calls no service.
    """
    manifests = Invocation(**option_values).load_manifests()
    exports = [(manifest, project or get_agent(manifest).project) for manifest in manifests]
    for group in group_by(exports, lambda pair: pair[1].resolve()).values():
        if len(group) > 1:
            message = f"{len(group)} manifests would be exported to {group[0][1]}"
            paths = (str(manifest.path) for manifest, _ in group)
            raise EvalsyncError(message, "name one of them", paths)
    has_changes = False
    for manifest, path in exports:
        result = api.export(
            manifest, path, check=check, prune=prune, force=force, skip_unsupported=skip_unsupported
        )
        _print_result(result, path, check)
        has_changes |= bool(result.files)
    return ExitCode.DIFFERENCES if check and has_changes else ExitCode.OK


def _print_result(result: ExportResult, project: Path, check: bool) -> None:
    console.show_warnings(result.warnings)
    groups = {"+": result.created_files, "~": result.changed_files, "-": result.removed_files}
    lines = [f"{sign} {path.as_posix()}" for sign, paths in groups.items() for path in paths]
    count_text = format_count(len(result.files), "file")
    if not result.files:
        lines.append(f"{project.as_posix()} matches the manifest.")
    elif check:
        lines.append(f"An export would change {count_text}. Run it without --check.")
    else:
        lines.append(f"Changed {count_text}.")
    console.write_text("".join(f"{escape_text(line)}\n" for line in lines))
