"""Refuses a new plan with changes that the serialized, reviewed plan lacks."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import itemgetter

from uip_evalsync.errors import Refused
from uip_evalsync.model.objects import PlanRequest, Target
from uip_evalsync.model.plans import Action, Change, Plan, ProcessPlan
from uip_evalsync.sync.live.references import format_duplicate_label, relabel_fields
from uip_evalsync.sync.plan.compare import find_changed_fields
from uip_evalsync.sync.plan.guards import apply_guards
from uip_evalsync.sync.plan.order import hold_dependents
from uip_evalsync.sync.plan.plan_file import REPLAN_HINT, compute_digest, serialize_request
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.text.wording import truncate_lines
from uip_evalsync.values import Json, JsonObject, group_by, is_json_equal


def check_settings(saved_plan: JsonObject, target: Target, request: PlanRequest) -> None:
    """Raise Refused if `target` or `request` differs from `saved_plan`. Sends no request."""
    with _refuse_malformed_plan():
        saved_changes = saved_plan["changes"]
        if any(saved_change.get("secretDigests", {}) is None for saved_change in saved_changes):
            raise Refused(
                "the plan hides secrets and has no digests of them, so a change to one would go "
                "unnoticed; nothing was changed",
                "save the plan with `evalsync plan --out plan.json`, not from standard output",
            )
        _refuse_stale_plan(list(_diff_settings(saved_plan, target, request)))


def check_changes(saved_plan: JsonObject, plan: Plan) -> None:
    """Raise Refused unless each change of `plan` is in `saved_plan`, with its object unedited.

    An object may be in the state before or after its reviewed change, so a partial apply resumes.
    """
    with _refuse_malformed_plan():
        process_keys = {process["key"] for process in saved_plan["processes"]}
        saved_changes = {
            (saved_change["process"], saved_change["id"]): saved_change
            for saved_change in saved_plan["changes"]
        }
        creates = (
            saved_change
            for saved_change in saved_plan["changes"]
            if saved_change["action"] == Action.CREATE
        )
        creates_by_address = group_by(creates, _get_address)
        reasons = list(_diff_target(saved_plan, plan.target))  # uip reports its host only late
        for process_plan in plan.processes:
            key = process_plan.process.key
            if key not in process_keys:
                reasons.append(f"{process_plan.process} is now another process, with key {key}")
                continue
            # After a partial apply has renamed an evaluator, its duplicate is labeled by name.
            renames = {
                format_duplicate_label(evaluator): name
                for name, evaluator in process_plan.evaluators.items()
            }
            for change in process_plan.changes:
                if change.id and (saved_change := saved_changes.get((key, change.id))):
                    reason = _diff_reviewed_change(change, saved_change, renames)
                else:
                    address = _build_address(process_plan, change)
                    reason = _consume_reviewed_create(change, creates_by_address.get(address, []))
                if reason:
                    reasons.append(f"{change} {reason}")
        _refuse_stale_plan(reasons)


def keep_holds(saved_plan: JsonObject, plan: Plan) -> Plan:
    """Return `plan` with the holds of `saved_plan`, which may have had another apply record."""
    held_changes = (
        saved_change for saved_change in saved_plan["changes"] if saved_change.get("heldBack")
    )
    held_keys = {saved_change["id"] or _get_address(saved_change) for saved_change in held_changes}
    if not held_keys:
        return plan

    def add_holds(process_plan: ProcessPlan) -> ProcessPlan:
        new_holds = (
            change._replace(held_back=True, hold_reason="the saved plan held it back")
            for change in process_plan.changes
            if not change.held_back
            and (change.id or _build_address(process_plan, change)) in held_keys
        )
        return hold_dependents(process_plan.replace_changes(new_holds))

    return apply_guards(replace(plan, processes=tuple(map(add_holds, plan.processes))))


def _get_address(saved_change: JsonObject) -> tuple[Json, ...]:
    return (
        saved_change["process"],
        saved_change["kind"],
        saved_change["evalSet"],
        saved_change["name"],
    )


def _build_address(plan: ProcessPlan, change: Change) -> tuple[Json, ...]:
    return plan.process.key, change.kind, change.set_name, change.name or None


def _diff_reviewed_change(change: Change, saved_change: JsonObject, renames: dict[str, str]) -> str:
    """Return why the reviewed `saved_change` does not permit `change`, or "" if it does."""
    is_delete, was_delete = change.action is Action.DELETE, saved_change["action"] == Action.DELETE
    if is_delete != was_delete or (not is_delete and change.name != (saved_change["name"] or "")):
        return "matches a different object than in the saved plan"
    states = [
        relabel_fields(change.kind, state, renames)
        for state in (saved_change["before"], saved_change["after"])
        if state is not None
    ]
    secret_digests = saved_change.get("secretDigests", {})

    def is_reviewed(name: str, value: Json) -> bool:
        if name in secret_digests:
            return compute_digest(value) in secret_digests[name]
        return any(name in state and _is_saved_as(value, state[name]) for state in states)

    assert change.live and change.before
    edited_fields = [name for name, value in change.before.items() if not is_reviewed(name, value)]
    if change.desired:  # a field that already matches the manifest may have server defaults
        changed_fields = find_changed_fields(change.desired, change.before, change.live.handle)
        converged_fields = change.desired.fields.keys() - changed_fields.keys()
        edited_fields = [name for name in edited_fields if name not in converged_fields]
    return f"has changed on the service: {', '.join(edited_fields)}" if edited_fields else ""


def _is_saved_as(value: Json, saved_value: Json) -> bool:
    """Return whether a plan, which omits the run's credentials, saves `value` as `saved_value`."""
    if is_json_equal(value, saved_value):
        return True
    return redact_credentials(json.dumps(value)) == json.dumps(saved_value)


def _consume_reviewed_create(change: Change, creates: list[JsonObject]) -> str:
    """Pop one of `creates` to permit `change`. Return why none does, or "" on success."""
    if not creates or change.action is Action.DELETE:
        verb = "is gone from" if change.action is Action.CREATE else "has changed or appeared on"
        return f"is not in the plan: it {verb} the service"
    creates.pop()
    # A schedule is created active and then paused, so a partial apply may leave it active.
    pending_pause = (("paused",), False, True)
    differences = (difference for difference in change.differences if difference != pending_pause)
    fields = sorted({str(difference.path[0]) for difference in differences})
    return f"has appeared on the service, with other {', '.join(fields)}" if fields else ""


def _refuse_stale_plan(reasons: list[str]) -> None:
    if reasons:
        raise Refused(
            "the plan is stale; nothing was changed", REPLAN_HINT, truncate_lines(reasons)
        )


@contextmanager
def _refuse_malformed_plan() -> Iterator[None]:
    try:
        yield
    except LookupError, TypeError, AttributeError:
        raise Refused("the plan is damaged: a part of it is missing", REPLAN_HINT) from None


def _diff_settings(saved_plan: JsonObject, target: Target, request: PlanRequest) -> Iterator[str]:
    """Yield each way in which `target` and `request` differ from those of `saved_plan`."""
    yield from _diff_target(saved_plan, target)
    saved_settings = saved_plan["desired"]
    current_settings = serialize_request(request, is_masked=saved_settings.get("masked", False))
    for flag in ("prune", "target", "exclude"):
        if saved_settings[flag] != current_settings[flag]:
            yield (
                f"the plan was made with {_format_flag(flag, saved_settings[flag])}, "
                f"and this run has {_format_flag(flag, current_settings[flag])}"
            )
    saved_digests, digests = saved_settings["manifests"], current_settings["manifests"]
    environments = sorted({process["environment"] for process in saved_plan["processes"]} - {None})
    for manifest in request.manifests:
        identity, path, environment = manifest.process.identity, manifest.path, manifest.environment
        if identity not in saved_digests:
            yield f"the plan had no manifest for {manifest.process} ({path})"
            continue
        old_digests, new_digests = saved_digests[identity], digests[identity]
        if old_digests != new_digests and environments and environment not in ("", *environments):
            yield f"the plan was made with --env {environments[0]}, not --env {environment}"
        for label in old_digests | new_digests:
            if old_digests.get(label) != new_digests.get(label):
                yield f"the manifest {path} has changed (or a file it includes, or --var): {label}"
    for identity in sorted(saved_digests.keys() - digests.keys()):
        yield f"the plan had a manifest for {identity}, and this run has none"


def _diff_target(saved_plan: JsonObject, target: Target) -> Iterator[str]:
    backend, tenant, location = itemgetter("backend", "tenant", "location")(saved_plan["target"])
    is_same_tenant = backend == target.backend and tenant.casefold() == target.tenant.casefold()
    if not (is_same_tenant and target.matches_location(location)):
        yield f"the target was {location} ({backend}), and is now {target}"


def _format_flag(flag: str, value: bool | list[str]) -> str:
    if isinstance(value, list) and value:
        return " ".join(f"--{flag} {selector}" for selector in value)
    return f"--{flag}" if value else f"no --{flag}"
