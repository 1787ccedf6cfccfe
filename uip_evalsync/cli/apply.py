"""`evalsync apply` and `undo`: show the plan, confirm, write and report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.backends.base import Backend
from uip_evalsync.cli import console, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.cli.outputs import ReportOutput
from uip_evalsync.cli.progress import stop_on_signal
from uip_evalsync.errors import Refused
from uip_evalsync.model.plans import Action, Plan
from uip_evalsync.model.results import Result, Status
from uip_evalsync.report.report import Report
from uip_evalsync.report.results import group_outcomes, has_failed
from uip_evalsync.report.text import render_result, render_text
from uip_evalsync.sync.plan.guards import apply_guards, check_deletes, list_unrecoverable_fields
from uip_evalsync.text.escaping import escape_text
from uip_evalsync.text.wording import format_count, truncate_lines
lazy from uip_evalsync.report.hints import list_hold_hints

_APPLY_EXAMPLES = """\b
Examples:
  evalsync apply --backend local
  evalsync apply --env production --plan plan.json
  evalsync apply --yes --prune --max-deletes 25"""
_UNDO_EXAMPLES = """\b
Examples:
  evalsync undo --last
  evalsync undo .evalsync/backups/TIME-PROCESS.yaml"""

_write_options = options.combine_options(
    options.flag("--yes", "-y", help="Do not ask for confirmation."),
    options.flag(
        "--overwrite-edits",
        help="Also make the changes that are held back to keep edits on the service.",
    ),
    click.option(
        "--max-deletes",
        type=click.IntRange(0),
        metavar="N",
        help="Allow up to N deletes in total. Replaces the delete guard.",
    ),
    click.option(
        "--backup-dir",
        type=options.PATH,
        metavar="DIR",
        help="The directory for backups. Default: .evalsync/backups.",
    ),
)


@dataclass(frozen=True)
class _ApplyInvocation(Invocation):
    yes: bool = False
    overwrite_edits: bool = False
    max_deletes: int | None = None
    backup_dir: Path | None = None
    allow_unverified: bool = False


@click.command(epilog=_APPLY_EXAMPLES)
@_write_options
@click.option(
    "--plan",
    "plan_file",
    type=options.FILE,
    help="Make only the changes in this saved plan. Pass the same paths, --env, --var, --prune, "
    "--target and --exclude as for the plan.",
)
@options.flag(
    "--allow-unverified", help="Overwrite or delete fields that the backend cannot read or back up."
)
@options.planning
def apply(yes: bool, plan_file: Path | None, **option_values: Any) -> ExitCode:
    """Make the service match the manifests.

    Shows the plan, prompts, backs up what it will overwrite, writes, and verifies the result.
    It holds back what would overwrite an edit on the service.

    PATH is a manifest, a backup to restore, or a directory to search. Default: this directory.
    """
    invocation = _ApplyInvocation(**option_values, yes=yes or bool(plan_file))
    manifests = invocation.load_manifests(show_warnings=False)
    make_plan = partial(invocation.make_plan, manifests, plan_file=plan_file)
    return _get_exit_code(_run_apply(invocation, invocation.create_output(manifests), make_plan))


@click.command(epilog=_UNDO_EXAMPLES)
@click.argument("backups", nargs=-1, type=options.FILE, metavar="[BACKUP]...")
@options.flag("--last", help="Reverse the newest apply in the backup directory.")
@_write_options
@options.reporting
@options.connection
def undo(backups: tuple[Path, ...], last: bool, **option_values: Any) -> ExitCode:
    """Reverse one apply, and nothing else.

    What has changed since is held back. Like apply, it shows its plan, prompts, backs up and
    verifies the result.

    BACKUP is a backup path that the apply printed. There is one for each process.
    """
    if last == bool(backups):
        raise click.UsageError("pass either BACKUP or --last")
    invocation = _ApplyInvocation(**option_values)
    if last:
        backups = api.find_last_backups(invocation.backup_dir)
        for path in backups:
            console.print_message(f"The last apply wrote the backup {path.as_posix()}")

    def make_plan(backend: Backend) -> Plan:
        with invocation.progress_display:
            return api.plan_undo(backups, backend)

    record_paths = [path.with_suffix(".json") for path in backups]
    output = invocation.create_output((), extra_inputs=record_paths)
    result = _run_apply(invocation, output, make_plan)
    if result.summary[Status.DONE]:
        console.print_message(
            "Revert the commit too, or keep the restored values with `evalsync pull --update`. "
            "Until then, apply holds back the changes that were undone."
        )
    return _get_exit_code(result)


def _get_exit_code(result: Result) -> ExitCode:
    if result.interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.OK if result.ok else ExitCode.ERROR


def _run_apply(
    invocation: _ApplyInvocation, output: ReportOutput, make_plan: Callable[[Backend], Plan]
) -> Result:
    """Plan with `make_plan`, prompt unless `invocation` has --yes, apply, and report."""
    should_prompt, is_text_format = not invocation.yes, output.format == "text"
    with invocation.connect_backend() as backend:
        if should_prompt and not console.is_interactive():
            raise Refused("there is no terminal to confirm on", "to skip the prompt, pass --yes")
        # Confirming the prompt overwrites the displayed edits, and overrides the displayed guards.
        overwrite_edits = invocation.overwrite_edits or should_prompt
        plan, max_deletes = make_plan(backend), invocation.max_deletes
        plan = apply_guards(plan, overwrite_edits=overwrite_edits, max_deletes=max_deletes)
        invocation.show_warnings(plan)
        if is_text_format or should_prompt:
            use_stderr = not is_text_format  # standard output is reserved for --format
            report, use_color = invocation.build_report(plan), console.has_color(use_stderr)
            # `_show_held_back` prints the hints, after the result.
            console.write_text(render_text(report, use_color, with_hints=False), use_stderr)
        if is_prompted := should_prompt and bool(plan.changes):
            _confirm_plan(plan, invocation)
            overwrite_edits = any(change.service_edit for change in plan.changes)
        # The report is written inside this block, so that a late signal cannot interrupt it.
        with stop_on_signal() as stop:
            with invocation.progress_display:
                result = api.apply(
                    plan,
                    backend,
                    overwrite_edits=overwrite_edits,
                    max_deletes=plan.loss_count if is_prompted else max_deletes,
                    allow_unverified=invocation.allow_unverified or is_prompted,
                    backup_dir=invocation.backup_dir,
                    recheck=is_prompted,
                    on_backup=partial(_print_restore_command, invocation, backend),
                    stop=stop,
                )
            if is_text_format:
                console.write_text(render_result(result, console.has_color()))
            report = invocation.build_report(result.plan, result)
            _show_failures(result)
            _show_held_back(report, result)
            output.write_report(report, to_stdout=not is_text_format)
    return result


def _confirm_plan(plan: Plan, invocation: _ApplyInvocation) -> None:
    """Raise Refused unless `plan` is within an explicit --max-deletes and the user confirms it."""
    if invocation.max_deletes is not None:
        check_deletes(plan, invocation.max_deletes)
    if unrecoverable_fields := list_unrecoverable_fields(plan):
        console.show_warnings(["these cannot be read, so no backup can restore them:"])
        for field in unrecoverable_fields:
            console.print_message(f"  {field}")
    question = f"Apply {format_count(len(plan.changes), 'change')} to {plan.target}"
    move_count = sum(len(process_plan.moves) for process_plan in plan.processes)
    if delete_count := plan.summary[Action.DELETE] - move_count:
        question += f", deleting {format_count(delete_count, 'object')}"
    if edit_count := sum(change.service_edit for change in plan.changes):
        question += f", overwriting {format_count(edit_count, 'edit')} on the service"
        if not invocation.overwrite_edits:
            alternatives = "`--yes` makes only the other changes"
            if not plan.request.undo_backups:
                alternatives += ", and `evalsync pull --update` brings the edits into your files"
            console.print_message(f"To keep the edits, answer no: {alternatives}.", "yellow")
    if not console.ask_confirmation(f"{question}?"):
        raise Refused("not confirmed; nothing was changed")


def _print_restore_command(
    invocation: Invocation, backend: Backend, paths: tuple[Path, ...]
) -> None:
    is_complete = backend.can_read_all_fields
    verb, purpose = ("undo", "undo this") if is_complete else ("apply", "restore it")
    command = invocation.commands.format_command(verb, *(path.as_posix() for path in paths))
    # Written directly, because messages are truncated and the command must be complete.
    console.write_text(f"Backup written. To {purpose}: {escape_text(command)}\n", use_stderr=True)
    if not is_complete:
        console.print_message("Before restoring it, fill in what it lists under `incomplete`.")


def _show_failures(result: Result) -> None:
    console.show_warnings(result.warnings)
    errors = [
        f"{outcome.change.action} of {label} failed: {outcome.reason}"
        for label, outcome in group_outcomes(result, Status.FAILED, is_full=False)
    ]
    hints = [outcome.hint for outcome in result.outcomes if outcome.status is Status.FAILED]
    if result.halted_by:
        errors.insert(0, f"stopped early: {result.halted_by.message}")
        hints.append(result.halted_by.hint)
    for error in (*truncate_lines(errors), *truncate_lines(list(result.problems))):
        console.show_error(error)
    if result.problems:
        hints.append("`evalsync doctor --write` shows what the service stores")
    elif has_failed(result):
        hints.append("applying again is safe, and makes the remaining changes")
    for hint in dict.fromkeys(hints):
        console.show_hint(hint)


def _show_held_back(report: Report, result: Result) -> None:
    if held_changes := [outcome.change for outcome in result.outcomes if outcome.held_back]:
        cause = "to keep edits on the service"
        if all(change.is_redacted for change in held_changes):
            cause = "since the backup lacks a credential"
        console.show_error(f"held back {format_count(len(held_changes), 'change')}, {cause}")
        for notice in list_hold_hints(report):
            console.show_hint(str(notice))
