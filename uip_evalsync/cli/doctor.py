"""`evalsync doctor`."""

import platform
from functools import partial
from pathlib import Path
from typing import Any

import click

from uip_evalsync import __version__, api
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.doctor.checklist import CheckResult
from uip_evalsync.learning.learn import connect_for_learning
from uip_evalsync.text.escaping import escape_text
from uip_evalsync.text.wording import format_count

_EXAMPLES = """\b
Examples:
  evalsync doctor
  evalsync doctor --process support-agent --folder Shared/Support
  evalsync doctor --env staging --write
  evalsync doctor --env staging --learn api-profile.yaml"""
_COLORS = {"ok": "green", "FAIL": "red", "note": "cyan", "skip": "yellow"}
_CHECK_WIDTH = 19


@click.command(epilog=_EXAMPLES)
@options.flag(
    "--write", help="Also create, change and remove scratch objects, to test what evalsync assumes."
)
@click.option(
    "--learn",
    type=options.FILE,
    help="Record `uip` while it creates and removes scratch objects, and write an API profile "
    "with which the http backend makes the same requests.",
)
@options.manifests
@options.process
@options.connection
def doctor(write: bool, learn: Path | None, **option_values: Any) -> ExitCode:
    """Check the settings, the sign-in, the process and the routes.

    Each failure includes its fix. The output contains no credentials or evaluation data, so it
    is safe to put in a bug report. No check starts a billed job.
    """
    invocation = Invocation(**option_values)
    process = invocation.parse_process()
    if process and invocation.paths:
        raise click.UsageError("give manifests or a process, not both")

    connect_with_uip = partial(connect_for_learning, invocation.url, invocation.tenant)
    system = f"Python {platform.python_version()}, {platform.system()}"
    console.write_text(f"evalsync {__version__} ({system})\n\n")
    failure_count = api.diagnose(
        *invocation.paths,
        env=invocation.env,
        variables=invocation.variables,
        process=process,
        connect=connect_with_uip if learn else invocation.connect_backend,
        learn=learn,
        write=write,
        parallelism=invocation.parallelism,
        on_check=_print_result,
    )
    if not failure_count:
        console.write_text("\nNo check failed.\n")
        return ExitCode.OK
    console.write_text("\n")
    console.show_error(f"{format_count(failure_count, 'check')} failed")
    return ExitCode.ERROR


def _print_result(result: CheckResult) -> None:
    verdict = f"{result.verdict:4}"
    if console.has_color():
        verdict = click.style(verdict, fg=_COLORS[result.verdict], bold=True)
    detail_lines = [f"  {detail}" for detail in result.details]
    detail_lines += [f"fix: {result.fix}"] if result.fix else []
    console.write_text(f"{verdict}  {result.check:{_CHECK_WIDTH}}  {escape_text(result.text)}\n")
    for text in detail_lines:
        console.write_text(f"      {escape_text(text)}\n")
