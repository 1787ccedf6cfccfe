"""The GitHub Action: runs one command, and reports its result to the runner."""

import os
from collections.abc import Iterable
from copy import replace
from pathlib import Path
from tempfile import mkdtemp

from uip_evalsync.backends.settings import register_environment_credentials
from uip_evalsync.cli import console
from uip_evalsync.cli.action import inputs, runner
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.errors import EvalsyncError, ManifestError, Problem
from uip_evalsync.files import path_exists, write_file
from uip_evalsync.report.markdown import render_log
from uip_evalsync.report.markdown.syntax import format_code_span
from uip_evalsync.report.report import Report
from uip_evalsync.report.results import format_failures
from uip_evalsync.sync.plan.selection import format_selector
from uip_evalsync.sync.pull.update import Update
from uip_evalsync.text.wording import truncate_lines
from uip_evalsync.values import JsonObject

_PLAN_REPORTS = {"json-file": "json", "markdown-file": "md"}
_REPORTS = {
    "validate": {},
    "plan": _PLAN_REPORTS,
    "apply": _PLAN_REPORTS,
    "drift": _PLAN_REPORTS,
    "pull": {"markdown-file": "md"},
    "run": {**_PLAN_REPORTS, "html-file": "html", "junit-file": "xml"},
    "scores": {**_PLAN_REPORTS, "html-file": "html"},
}


def run_step() -> int:
    """Run the command that the inputs name, report to the runner, and return the exit code."""
    register_environment_credentials()
    try:
        command = inputs.read_choice("command", tuple(_REPORTS))
        inputs.read_comment_mode()  # a bad value must fail before anything is written
    except EvalsyncError as error:
        runner.write_annotation("error", error.message, error.hint)
        return ExitCode.ERROR

    directory = Path(mkdtemp(prefix="evalsync-", dir=os.environ["RUNNER_TEMP"]))
    files = {name: directory / f"{command}.{suffix}" for name, suffix in _REPORTS[command].items()}
    results: list[object] = []  # what the command passes to `console.publish_results`
    exit_code, failure_lines = _run_command(command, files.values(), results)
    problems = sorted({result for result in results if isinstance(result, Problem)})

    markdown_path = files["markdown-file"] = directory / f"{command}.md"
    outputs: JsonObject = {"exit-code": int(exit_code)}
    if path_exists(markdown_path):
        markdown = markdown_path.read_text(encoding="utf-8")
        outputs["changes"] = exit_code != ExitCode.OK  # `results` may refine it
        if exit_code and command != "pull":  # pull's failures are in `problems`
            verdict = markdown.partition("\n")[0].removeprefix("### ")
            failure_lines.append(f"{verdict}. The job summary has the details.")
    else:
        markdown = _render_fallback_report(command, exit_code, failure_lines, problems)
        write_file(markdown_path, markdown)
    for result in results:
        if isinstance(result, Report):
            outputs |= _build_plan_outputs(result)
            failures = format_failures(result.result, is_full=False) if result.result else ()
            failure_lines += (f"{line.text} {line.note}" for line in failures)
        elif isinstance(result, Update):
            outputs["changes"] = bool(result.files)
    outputs |= {name: path.as_posix() for name, path in files.items() if path_exists(path)}

    if failure_lines:
        runner.write_annotation("error", *truncate_lines(failure_lines))
    runner.annotate_problems(problems)
    runner.write_results(outputs, markdown)
    return exit_code


def _run_command(
    command: str, out_files: Iterable[Path], results: list[object]
) -> tuple[ExitCode, list[str]]:
    """Run `command`, which appends to `results`. Return its exit code, and its error's lines."""
    try:
        context = inputs.create_context(command, out_files)
        context.obj = results
        return context.command.invoke(context), []
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED, ["Interrupted."]
    except ManifestError as error:
        results += error.problems
        return console.report_failure(error), []
    except Exception as error:
        return console.report_failure(error), str(error).splitlines()


def _build_plan_outputs(report: Report) -> JsonObject:
    selectors: dict[bool, list[str]] = {True: [], False: []}
    for process_plan in report.plan.processes:
        plan = replace(report.plan, processes=(process_plan,))
        has_changes = bool(plan.drift if report.is_drift else plan.changes)
        selectors[has_changes].append(format_selector("process", str(process_plan.process)))
    targets = {"targets": selectors[True], "unchanged-targets": selectors[False]}
    return {**report.plan.summary, "changes": bool(selectors[True]), **targets}


def _render_fallback_report(
    command: str, exit_code: ExitCode, failure_lines: list[str], problems: list[Problem]
) -> str:
    environment = inputs.read_text("environment")
    suffix = f" for {format_code_span(environment)}" if environment else ""
    lines = [*failure_lines, *(*(str(problem), f"  {problem.hint}") for problem in problems)]
    title = f"evalsync {command} {'failed' if exit_code else 'passed'}{suffix}"
    return render_log(title, [line for line in lines if line.strip()])
