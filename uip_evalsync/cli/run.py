"""`evalsync run`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.cli.outputs import ReportOutput
from uip_evalsync.cli.progress import stop_on_signal
from uip_evalsync.errors import Refused
from uip_evalsync.runs.settings import DEFAULT_TIMEOUT_MINUTES, DEFAULT_TOLERANCE, RunSettings
lazy from uip_evalsync.report.html import render_page
lazy from uip_evalsync.report.scores import render_scores
lazy from uip_evalsync.report.scores.wording import format_verdict
lazy from uip_evalsync.runs.comparison import compare_with_baseline
lazy from uip_evalsync.runs.history.files import read_saved_history
lazy from uip_evalsync.runs.model import Run
lazy from uip_evalsync.runs.run_file import read_run, save_run
lazy from uip_evalsync.runs.service.stored_sets import RunPlan

_FORMATS = {**options.FORMATS, ".xml": "junit", ".html": "html"}
_EXAMPLES = """\b
Examples:
  evalsync run --base main --out scores.xml
  evalsync run --tag billing --last-failed
  evalsync run --project agent --repeat 5 --out scores.json
  evalsync run --deployed --env staging --baseline scores.json --yes

Exit codes: 0 passed, 1 a case or a run failed, 2 below minScore, or a regression."""
_count_option = partial(click.option, type=click.IntRange(0), metavar="N")


@click.command(epilog=_EXAMPLES)
@click.option(
    "--project",
    type=options.PATH,
    metavar="DIR",
    help="Score the agent's code in DIR with UiPath's SDK. Default: each manifest's agent.project.",
)
@click.option("--entrypoint", metavar="NAME", help="The entry point, where the agent has several.")
@options.flag("--install", help="First create each agent's .venv with uv.")
@options.flag("--deployed", help="Run on the service, even if there is an agent.")
@options.flag(
    "--skip-unsupported", help="For the agent's code, skip evaluations that have simulations."
)
@options.repeatable_option(
    "--tag", "tags", metavar="TAG", help="Only the evaluations that have this tag. Repeatable."
)
@options.flag("--last-failed", help="Only the cases that failed in the newest run.")
@click.option(
    "--base",
    metavar="REF|DIR",
    help="Also score the agent at a git ref, or a second copy of it, and compare.",
)
@click.option("--baseline", type=options.FILE, help="An earlier run's JSON, to compare with.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    default=DEFAULT_TOLERANCE,
    metavar="SCORE",
    help=f"The maximum allowed decrease of a case's score. Default: {DEFAULT_TOLERANCE}.",
)
@_count_option(
    "--repeat", type=click.IntRange(1), default=1, help="Run every case N times. Default: 1."
)
@_count_option("--retries", default=0, help="Run a crashed case up to N more times. Default: 0.")
@_count_option(
    "--max-reruns",
    help="Limit the agent calls that confirm regressions. Default: no limit; on the service, "
    "the number of cases, at least 50.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT_MINUTES,
    metavar="MINUTES",
    help=f"The timeout of the whole run. Default: {DEFAULT_TIMEOUT_MINUTES:g}.",
)
@options.flag("--yes", "-y", help="Start billed jobs without confirmation.")
@options.manifests
@options.selectors
@options.build_output_options(_FORMATS)
@options.flag("--full", help="List every case in detail, without truncating values.")
@options.connection
def run(deployed: bool, yes: bool, **option_values: Any) -> ExitCode:
    """Run eval sets, and gate on their scores.

    Runs the agent's code if --project or a manifest's `agent` names it. Otherwise it runs on the
    service, where each evaluation starts a billed job, and a set must match its manifest.

    PATH is a manifest, or a directory to search for *.evalsync.yaml. Default: this directory.
    """
    names = [*(field.name for field in fields(RunSettings)), "tags", "last_failed"]
    arguments = {name: option_values.pop(name) for name in names}
    invocation = Invocation(**option_values)
    arguments |= {"targets": invocation.targets, "excludes": invocation.excludes}
    manifests = invocation.load_manifests()
    output = invocation.create_output(manifests, _FORMATS)
    report_run = partial(_report_run, output, arguments["baseline"], invocation.full)
    if not deployed and (arguments["project"] or any(manifest.agent for manifest in manifests)):
        with _interrupt_on_hangup(), invocation.progress_display as progress:
            arguments |= {"parallelism": invocation.parallelism, "progress": progress}
            result = api.run_project(manifests, **arguments)
        return report_run(result)

    # A missing `agent` must not start billed jobs.
    for name in ("project", "base", "entrypoint", "install", "skip_unsupported"):
        if arguments.pop(name) not in (None, False):
            flag = "--" + name.replace("_", "-")
            if deployed:
                raise click.UsageError(f"{flag} is for the agent's code, so not for --deployed")
            raise click.UsageError(f"to use {flag}, you need --project, or `agent` in the manifest")
    filters = {name: arguments.pop(name) for name in ("targets", "excludes", "tags", "last_failed")}
    settings = RunSettings(**arguments)
    with invocation.connect_backend() as backend:
        with invocation.progress_display:
            plan = api.plan_run(manifests, backend, **filters)
        console.show_warnings(plan.warnings)
        if plan.jobs and not yes:
            _confirm_cost(plan, settings)
        # The block includes the report, so that a signal cannot lose run ids or billed scores.
        with stop_on_signal() as stop:
            with invocation.progress_display:
                result = api.run(plan, backend, recheck=not yes, stop=stop, **arguments)
            return report_run(result, plan.warnings)


@contextmanager
def _interrupt_on_hangup() -> Iterator[None]:
    """Treat SIGHUP as Ctrl-C, since the SDK's own session would outlive a closed terminal."""
    hangup = getattr(signal, "SIGHUP", None)
    if hangup is None or signal.getsignal(hangup) != signal.SIG_DFL:  # as under nohup
        yield
        return
    signal.signal(hangup, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(hangup, signal.SIG_DFL)


def _confirm_cost(plan: RunPlan, settings: RunSettings) -> None:
    # An unusable baseline is reported before the prompt, not after it.
    compare_with_baseline(plan.request.manifests, plan.definitions, settings.baseline)
    cost = plan.describe_cost(settings)
    if not console.is_interactive():
        raise Refused(
            f"this would start {cost}, and there is no terminal to confirm on",
            "pass --yes, or score the agent's code with --project DIR",
        )
    if not console.ask_confirmation(f"Start {cost}?"):
        raise Refused("not confirmed; nothing was run")


def _can_replace_baseline(result: Run, baseline: Path) -> bool:
    """Return whether `result` passed, and has each case of `baseline` that was not removed."""
    totals = result.summary
    covered_count = totals["cases"] - totals["new"] + totals["removed"]
    return result.ok and covered_count >= read_run(baseline).summary["cases"]


def _report_run(
    output: ReportOutput,
    baseline: Path | None,
    is_full: bool,
    result: Run,
    shown_warnings: tuple[str, ...] = (),
) -> ExitCode:
    """Write `result` to `output`, files first, and return the exit code."""
    warnings = [warning for warning in result.warnings if warning not in shown_warnings]
    # Later runs would miss regressions if a failed or narrower run replaced their baseline.
    if baseline and output.has_file(baseline) and not _can_replace_baseline(result, baseline):
        output.remove_file(baseline)
        cause = "has only some of its cases" if result.ok else "failed"
        warnings.append(f"the run {cause}, so it does not replace the baseline {baseline}")
    if result.sets:
        save_run(result)

    def render_report(output_format: str, use_color: bool) -> str:
        if output_format == "html":
            return render_page(read_saved_history(result), result, is_full=is_full)
        return render_scores(result, output_format, use_color, is_full)

    output.write_destinations(render_report)
    console.show_warnings(warnings)
    for eval_set in result.sets:
        if eval_set.error:
            run_id = f" (run {eval_set.run_id})" if eval_set.run_id else ""
            cause, *details = eval_set.error.split("\n")
            console.show_error(f"eval set {eval_set.name!r}{run_id}: {cause}", details=details)
    if not result.ok:
        console.print_message(f"{format_verdict(result)}.")
    if result.is_interrupted:
        return ExitCode.INTERRUPTED
    if result.has_errors:
        return ExitCode.ERROR
    return ExitCode.DIFFERENCES if result.fails_gate else ExitCode.OK
