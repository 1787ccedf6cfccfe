"""Applies a plan: sends its changes, verifies them, and updates the apply record."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from uip_evalsync.client.session import Session
from uip_evalsync.errors import RunInterruptedError, ServiceError
from uip_evalsync.model.plans import Plan, ProcessPlan
from uip_evalsync.model.results import Outcome, Result, Status
from uip_evalsync.sync.apply.duplicates import (
    ReplacedIds,
    replace_outcome_ids,
    verify_and_deduplicate,
)
from uip_evalsync.sync.apply.recorder import finish_recorders, start_recorders
from uip_evalsync.sync.apply.scheduler import WriteScheduler
from uip_evalsync.sync.apply.verify import AppliedProcess
from uip_evalsync.text.redaction import register_secrets


def apply_plan(session: Session, plan: Plan, backups: tuple[Path, ...]) -> Result:
    """Apply, verify and record `plan`. `backups` are the paths to report in the result."""
    recorders = start_recorders(plan, session.backend)
    # An error from the service may echo any value that is sent.
    for change in plan.changes:
        register_secrets(change.after or change.before)
    pause_problems = _pause_held_schedules(session, plan.processes)
    scheduler = WriteScheduler(session, plan.processes, recorders)
    outcomes = scheduler.apply_changes()

    problems: list[str] = []
    warnings: list[str] = []
    replaced_ids: ReplacedIds = {}
    is_interrupted = session.stop_event.is_set() and scheduler.halted_by is None
    if not session.stop_event.is_set():
        processes = [
            _build_applied_process(scheduler, *pair) for pair in _split_outcomes(plan, outcomes)
        ]
        try:
            problems, warnings = verify_and_deduplicate(session, processes, replaced_ids)
        except ServiceError as error:
            problems = [f"the changes could not be read back: {error.message}"]
        except RunInterruptedError:
            is_interrupted = True
    if replaced_ids:
        outcomes = replace_outcome_ids(outcomes, replaced_ids)

    for process_plan, process_outcomes in _split_outcomes(plan, outcomes):
        if recorder := recorders.get(process_plan.process.key):
            recorder.record_outcomes(process_outcomes)
    finish_recorders(recorders.values())
    return Result(
        plan=plan,
        outcomes=tuple(outcomes),
        backups=backups,
        problems=(*pause_problems, *problems),
        warnings=tuple(warnings),
        halted_by=scheduler.halted_by,
        interrupted=is_interrupted,
    )


def _split_outcomes(plan: Plan, outcomes: list[Outcome]) -> list[tuple[ProcessPlan, list[Outcome]]]:
    """Pair each process of `plan` with its slice of `outcomes`."""
    outcome_iterator = iter(outcomes)
    return [
        (process_plan, list(islice(outcome_iterator, len(process_plan.changes))))
        for process_plan in plan.processes
    ]


def _build_applied_process(
    scheduler: WriteScheduler, plan: ProcessPlan, outcomes: list[Outcome]
) -> AppliedProcess:
    """Return `plan` with its successful `outcomes` and the state of `scheduler`, to verify it."""
    successes = [outcome for outcome in outcomes if outcome.status is Status.DONE]
    bodies, recorder = scheduler.bodies[plan.process.key], scheduler.recorders.get(plan.process.key)
    return AppliedProcess(plan, successes, bodies, scheduler.edited_fields, recorder)


def _pause_held_schedules(session: Session, plans: Sequence[ProcessPlan]) -> list[str]:
    """Send the held-back pauses in `plans`, since runs are billed. Return the failures."""
    pause_plans = []
    for plan in plans:
        held_pauses = (change for change in plan.changes if change.held_back and change.is_pause)
        pauses = tuple(
            change._replace(updates={"paused": True}, held_back=False) for change in held_pauses
        )
        if pauses:
            pause_plans.append(replace(plan, changes=pauses, moves=()))
    return [
        f"{outcome.change} could not be paused: {outcome.reason}"
        for outcome in WriteScheduler(session, pause_plans).apply_changes()
        if outcome.status is not Status.DONE
    ]
