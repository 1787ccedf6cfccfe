"""`evalsync scores`."""

from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.runs.settings import DEFAULT_SERVICE_RUN_COUNT
lazy from uip_evalsync.report.history import format_verdict, render_history
lazy from uip_evalsync.report.html import render_page

_FORMATS = {**options.FORMATS, ".html": "html"}
_EPILOG = """\b
Examples:
  evalsync scores
  evalsync scores artifacts/*.json --out scores.html
  evalsync scores --from-service --env prod --last 30

Exit codes: 0 success, 1 a set's latest run failed, 2 it is below its minScore."""


@click.command(epilog=_EPILOG)
@options.flag("--from-service", help="Read the service's runs, scheduled ones included.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of runs to read for each set. "
    f"Default: all, or {DEFAULT_SERVICE_RUN_COUNT} from the service.",
)
@options.manifests
@options.selectors
@options.build_output_options(_FORMATS)
@options.flag("--full", help="List every run and case, without truncating values.")
@options.connection
def scores(from_service: bool, last: int | None, **option_values: Any) -> ExitCode:
    """Show scores over time, flaky cases, and since when each case fails. Starts no run.

    PATH is a run's JSON, or a directory of them. Default: the runs saved in .evalsync/runs.
    With --from-service it is a manifest, or a directory to search for *.evalsync.yaml.
    """
    invocation = Invocation(**option_values)
    selectors = {"targets": invocation.targets, "excludes": invocation.excludes}
    if from_service:
        manifests = invocation.load_manifests(show_warnings=False)
        output = invocation.create_output(manifests, _FORMATS)
        last = last or DEFAULT_SERVICE_RUN_COUNT
        with invocation.connect_backend() as backend, invocation.progress_display:
            history = api.scores_from_service(manifests, backend, last=last, **selectors)
    else:
        is_manifest = any(path.suffix in (".yaml", ".yml") for path in invocation.paths)
        if is_manifest or invocation.backend or invocation.url or invocation.tenant:
            # Otherwise, without --from-service, local runs could be mistaken for the service's.
            raise click.UsageError("a manifest, --backend, --url and --tenant need --from-service")
        output = invocation.create_output((), _FORMATS, invocation.paths)
        history = api.scores(*invocation.paths, last=last, env=invocation.env, **selectors)

    def render_report(output_format: str, use_color: bool) -> str:
        if output_format == "html":
            return render_page(history, is_full=invocation.full)
        return render_history(history, output_format, use_color, invocation.full)

    output.write_destinations(render_report)
    console.show_warnings(history.warnings)
    if not history.ok:
        console.print_message(f"{format_verdict(history)}.")
    if history.has_errors:
        return ExitCode.ERROR
    return ExitCode.DIFFERENCES if history.is_below_min_score else ExitCode.OK
