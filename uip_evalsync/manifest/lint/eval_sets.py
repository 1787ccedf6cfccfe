"""Lint rules for an eval set and its evaluations. Unmanaged fields are not checked."""

from collections.abc import Mapping
from datetime import UTC, datetime

lazy from cronsim import CronSim

from uip_evalsync.files import load_schema
from uip_evalsync.manifest.evaluator_types import CRITERIA, EXPECTED_OUTPUT
from uip_evalsync.manifest.lint.criteria import CriteriaChecker
from uip_evalsync.manifest.lint.inputs import check_contradictions, check_input_keys
from uip_evalsync.manifest.lint.warnings import WarningLog, suggest_choice
from uip_evalsync.model.objects import Desired
from uip_evalsync.values import JsonObject, KeyPath


def check_eval_set(
    eval_set: Desired, checkers: dict[str, CriteriaChecker], log: WarningLog
) -> None:
    """Check `eval_set`. `checkers` has each evaluator of a built-in type, by name."""
    refs: list[str] | None = eval_set.fields.get("evaluatorRefs")
    if refs is not None:
        checkers = {name: checkers[name] for name in refs if name in checkers}
    referenced_checkers = list(checkers.values()) if refs else []
    _check_settings(eval_set, refs, log)
    _check_schedules(eval_set, referenced_checkers, log)
    check_contradictions(eval_set.evaluations or (), log)
    check_input_keys(eval_set.evaluations or (), log)
    referenced_names = set(refs or ())
    for case in eval_set.evaluations or ():
        if type(case.fields[EXPECTED_OUTPUT]) not in (dict, str):
            message = "expectedOutput is neither a mapping nor text, so the whole run aborts"
            hint = "put the value under the name of the agent's output, such as {result: 42}"
            log.add_warning("invalid-expected-output", case, (EXPECTED_OUTPUT,), message, hint)
        if simulations := case.fields.get("simulations"):
            _check_simulations(case, simulations, ("simulations",), log)
        if not (criteria := case.fields[CRITERIA]):
            for checker in referenced_checkers:
                checker.check_case(case, None)
            continue
        if refs is not None and criteria.keys() != referenced_names:
            _check_coverage(case, criteria, referenced_names, log)
        for name, evaluator_criteria in criteria.items():
            if name in checkers:
                checkers[name].check_case(case, evaluator_criteria)


def _check_settings(eval_set: Desired, refs: list[str] | None, log: WarningLog) -> None:
    if refs == []:
        message, hint = "it has no evaluators, so a run scores nothing", "name one in evaluatorRefs"
        log.add_warning("no-evaluators", eval_set, ("evaluatorRefs",), message, hint)
    if eval_set.evaluations == () and eval_set.prune is not False:
        message = "it has no evaluations, so a run scores nothing"
        hint = "add one; if they are kept in the browser, give the set `prune: false`"
        log.add_warning("no-evaluations", eval_set, ("evaluations",), message, hint)
    # Only a warning, since a custom evaluator of the agent's project is in no `evaluatorRefs`.
    limits_by_name = eval_set.min_score if isinstance(eval_set.min_score, Mapping) else {}
    for name in limits_by_name:
        if refs and name not in refs:
            message = f"its minScore names {name!r}, which is not among its evaluatorRefs"
            hint = suggest_choice(name, tuple(refs))
            log.add_warning("unknown-min-score-key", eval_set, ("minScore", name), message, hint)


def _check_schedules(eval_set: Desired, checkers: list[CriteriaChecker], log: WarningLog) -> None:
    for checker in checkers:
        if checker.type.is_trajectory and eval_set.schedules:
            name = checker.name
            message = f"the service does not schedule trajectory evaluators such as {name!r}"
            hint = "move that evaluator to a set without a schedule"
            log.add_warning("scheduled-trajectory", eval_set, ("schedule",), message, hint, name)
    for index, schedule in enumerate(eval_set.schedules or ()):
        cron = schedule.fields["cron"]
        run_count = len(CronSim(cron, datetime.now(UTC)).minutes)
        if run_count > 1 and not schedule.fields.get("paused"):
            message = f"{cron!r} fires {run_count} times an hour, with a billed job for each case"
            hint = "the first field is the minute: '0 * * * *' is hourly, and '0 9 * * *' daily"
            is_list = type(eval_set.declaration["schedule"]) is list
            path = ("schedule", index, "cron") if is_list else ("schedule", "cron")
            log.add_warning("frequent-schedule", eval_set, path, message, hint)


def _check_coverage(case: Desired, criteria: JsonObject, refs: set[str], log: WarningLog) -> None:
    """Warn of each evaluator that is in only one of `criteria` and the set's `refs`."""
    for name in sorted(refs.difference(criteria)):
        message = f"the criteria leave out {name!r}, so a run skips it and the average can rise"
        hint = "add it with the value null, or remove the map to score with every evaluator"
        log.add_warning("skipped-evaluator", case, (CRITERIA,), message, hint, name)
    for name in sorted(criteria.keys() - refs):
        message = f"the set does not reference {name!r}, so a run ignores these criteria"
        hint = "add it to the set's evaluatorRefs, or remove its criteria"
        log.add_warning("unused-criteria", case, (CRITERIA, name), message, hint, name)


def _check_simulations(
    case: Desired, simulations: list[JsonObject], path: KeyPath, log: WarningLog
) -> None:
    valid_keys = load_schema("manifest")["definitions"]["simulation"]["properties"]
    for index, simulation in enumerate(simulations):
        for key in sorted(simulation.keys() - valid_keys):
            message = f"a simulation has the unknown key {key!r}, which a run may ignore"
            hint = suggest_choice(key, tuple(valid_keys))
            log.add_warning("unknown-simulation-key", case, (*path, index, key), message, hint)
        if children := simulation.get("childSimulations"):
            _check_simulations(case, children, (*path, index, "childSimulations"), log)
