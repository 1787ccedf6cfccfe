"""`evalsync import`."""

from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import console, manifest_output, options
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.files import is_directory
from uip_evalsync.manifest.evaluator_types import SAME_AS_AGENT
from uip_evalsync.manifest.write.starter import build_placeholder_process
from uip_evalsync.manifest.write.writer import summarize_suite

_EXAMPLES = """\b
Examples:
  evalsync import my-agent --process my-agent --folder Shared --out my-agent.evalsync.yaml
  evalsync import my-agent --process my-agent --folder Shared --out evals/ --cases csv
  evalsync import my-agent --judge-model gpt-4.1-2025-04-14 --skip-unsupported"""


def _parse_model(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and name.strip().lower() in ("", SAME_AS_AGENT):
        raise click.BadParameter("name a model, such as gpt-4.1-2025-04-14")
    return name and name.strip()


@click.command("import", epilog=_EXAMPLES)
@click.argument("directory", metavar="DIR", type=options.PATH)
@options.process
@manifest_output.options
@click.option(
    "--judge-model",
    metavar="MODEL",
    callback=_parse_model,
    help="The model for judges whose model is same-as-agent or unset.",
)
@options.flag(
    "--skip-unsupported",
    help="Skip objects that cannot be converted, with a warning instead of an error.",
)
def import_(
    directory: Path,
    out: str | None,
    cases: str | None,
    force: bool,
    judge_model: str | None,
    skip_unsupported: bool,
    **option_values: Any,
) -> None:
    """Convert a UiPath project's JSON files to a manifest.

    Reads evaluators/*.json and eval-sets/*.json in the current, legacy and Flow layouts. Calls no
    service.
    """
    if not is_directory(directory):
        raise click.UsageError(f"the directory {directory} does not exist")
    flag_process = Invocation(**option_values).parse_process()
    output = manifest_output.create_output(out, cases, force)
    result = api.import_project(
        directory, judge_model=judge_model, skip_unsupported=skip_unsupported
    )
    process = flag_process or build_placeholder_process(result.project_name)
    if not flag_process:
        warning = f"no process was given, so the manifest names {process}: correct that"
        console.show_warnings([warning])
    console.show_warnings(result.warnings)
    manifest_output.write_output(output, process, result.suite)
    omitted_names = ", ".join(result.left_out) or "nothing"
    console.print_message(f"Imported {summarize_suite(result.suite)}. Left out: {omitted_names}.")
