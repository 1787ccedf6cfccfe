"""`evalsync init`, `schema` and `validate`, which need no service."""

from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.files import read_schema_text
from uip_evalsync.text.wording import format_count
lazy from uip_evalsync.cli.invocation import Invocation
lazy from uip_evalsync.manifest.write.starter import write_starter_manifest
lazy from uip_evalsync.report.commands import format_arguments

_INIT_EXAMPLES = """\b
Examples:
  evalsync init
  evalsync init --process support-agent --folder Shared/Support --out support.evalsync.yaml"""
_VALIDATE_EXAMPLES = """\b
Examples:
  evalsync validate
  evalsync validate evals/ --env production --strict"""


@click.command(epilog=_INIT_EXAMPLES)
@options.process
@click.option("--out", type=options.FILE, help="The file to write. Default: agent.evalsync.yaml.")
def init(out: Path | None, **option_values: Any) -> None:
    """Write a starter manifest.

    Also writes the JSON Schema beside it, for editors. Never overwrites a file.
    """
    paths = write_starter_manifest(out, Invocation(**option_values).parse_process())
    console.print_message(f"Wrote {' and '.join(map(str, paths))}.")
    arguments = ("evalsync", "apply", *([out.as_posix()] if out else []), "--backend", "local")
    console.print_message(f"Try it with no tenant: {format_arguments(*arguments)}")


@click.command(epilog="\b\nExamples:\n  evalsync schema > evalsync.schema.json")
def schema() -> None:
    """Print the manifest's JSON Schema."""
    console.write_text(read_schema_text("manifest"))


@click.command(epilog=_VALIDATE_EXAMPLES)
@options.manifests
@click.option("--strict", is_flag=True, help="Fail on lint warnings too.")
def validate(paths: tuple[Path, ...], strict: bool, **option_values: Any) -> ExitCode:
    """Check manifests, without calling any service.

    Checks the schema, references and lint rules, for --env or else for every environment.
    """
    manifests = api.validate(*paths, **option_values)
    warnings = sorted({*manifest.warnings for manifest in manifests})
    console.show_problems(warnings)
    warnings_text = format_count(len(warnings), "warning")
    if strict and warnings:
        console.show_error(f"found {warnings_text}, and --strict allows none")
        return ExitCode.ERROR
    suites = {manifest.path: manifest.suite for manifest in manifests}.values()
    objects_text = format_count(len([*suite for suite in suites]), "object")
    suffix = f", with {warnings_text}" if warnings else ""
    console.write_text(f"Valid{suffix}: {format_count(len(suites), 'manifest')}, {objects_text}.\n")
    return ExitCode.OK
