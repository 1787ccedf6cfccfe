"""Plans a run on the service: finds the stored sets, and checks that they match their manifests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple

from uip_evalsync.backends.base import Backend, Row
from uip_evalsync.client.session import Session
from uip_evalsync.errors import EvalsyncError, Refused
from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.evaluator_types import CRITERIA
from uip_evalsync.model.objects import Desired, Live, PlanRequest, Process, Target
from uip_evalsync.model.plans import Action, ProcessPlan
from uip_evalsync.pairing import Pairing, pair_by_name
from uip_evalsync.project.merger import get_effective_criteria
from uip_evalsync.runs import selection
from uip_evalsync.runs.definitions import define_set
from uip_evalsync.runs.scores import SetResult
from uip_evalsync.runs.selection import SelectedSet
from uip_evalsync.runs.settings import RunSettings
from uip_evalsync.sync.live.paging import verify_totals
from uip_evalsync.sync.live.references import get_evaluator_ids
from uip_evalsync.sync.plan.make_plan import make_plan
from uip_evalsync.sync.plan.selection import check_selectors
from uip_evalsync.text.wording import format_count, format_list, truncate_lines
from uip_evalsync.values import group_by

_MIN_DEFAULT_RERUNS = 50
_DIFFERENCE_TEXTS = {
    Action.CREATE: "is not on the service",
    Action.UPDATE: "is different on the service",
    Action.DELETE: "is only on the service",
    Action.UNMANAGED: "is only on the service",
}


class StoredSet(NamedTuple):
    definition: SetResult
    process: Process
    row: Row
    case_rows: list[Row]
    """Parallel to `definition.cases`."""
    evaluator_rows: list[Row]
    evaluator_names: Mapping[str, str | None]
    """By each of an evaluator's ids, in lowercase. None for one that the run excludes."""


@dataclass(frozen=True)
class RunPlan:
    """The stored sets that a run on `target` would execute."""

    target: Target
    request: PlanRequest = field(repr=False)
    selected_sets: Sequence[SelectedSet] = field(repr=False)
    sets: tuple[StoredSet, ...] = field(repr=False)
    warnings: tuple[str, ...]

    @property
    def jobs(self) -> int:
        """The number of billed jobs in one trial of each case."""
        return sum(len(stored_set.case_rows) for stored_set in self.sets)

    @property
    def definitions(self) -> list[SetResult]:
        return [stored_set.definition for stored_set in self.sets]

    def __str__(self) -> str:
        return self.describe_cost(RunSettings())

    def get_max_reruns(self, settings: RunSettings) -> int:
        """Return the limit on billed reruns: that of `settings`, or else the default."""
        default = max(self.jobs, _MIN_DEFAULT_RERUNS)
        return default if settings.max_reruns is None else settings.max_reruns

    def describe_cost(self, settings: RunSettings) -> str:
        """Return every billed job that a run with `settings` may start, as a noun phrase."""
        jobs = format_count(self.jobs * settings.repeat, "billed job")
        text = f"{jobs} for {format_count(len(self.sets), 'eval set')} on {self.target}"
        if settings.baseline and (max_reruns := self.get_max_reruns(settings)):
            text += f", and up to {max_reruns:,} more to confirm regressions (--max-reruns)"
        if settings.retries:
            text += f", and up to {settings.retries:,} more for each job that fails (--retries)"
        return text


def plan_run(session: Session, request: PlanRequest, sets: Sequence[SelectedSet]) -> RunPlan:
    """Read the selected `sets` from the service. Raise Refused if one differs from its manifest."""
    backend = session.backend
    if not backend.can_run_sets:
        raise EvalsyncError(
            f"the {backend.target.backend} backend only stores suites, and runs nothing",
            "score the agent's code with --project DIR, or use --backend http or uip",
        )
    if not sets:
        return RunPlan(backend.target, request, sets, (), (selection.NO_FAILURES_WARNING,))
    process_plans = make_plan(session, build_sets_request(sets)).processes
    plans = {plan.manifest.path: _PlanIndex(plan) for plan in process_plans}
    check_selectors(request, [plan.live for plan in process_plans])
    verify_totals(session)  # an evaluation that was not read could still be run and billed
    differences = [
        (selected_set.eval_set.name, text)
        for selected_set in sets
        for text in plans[selected_set.manifest.path].describe_differences(selected_set)
    ]
    if differences:
        names, details = (list(dict.fromkeys(column)) for column in zip(*differences, strict=True))
        cause = f"the service does not hold {format_list(names)} as the manifest has it"
        raise Refused(
            f"nothing was run: {cause}",
            "a score belongs to a commit: apply it first, or keep edits with `pull --update` "
            "(`evalsync drift` shows which); or score the agent's code with --project DIR",
            truncate_lines(details),
        )
    warnings = list(selection.describe_excluded_sets(request))
    stored_sets = []
    for selected_set in sets:
        plan_index = plans[selected_set.manifest.path]
        if stored_set := _build_stored_set(selected_set, plan_index, backend, warnings):
            stored_sets.append(stored_set)
    if not stored_sets:
        raise selection.build_empty_run_error(warnings)
    if unchecked_fields := {name for plan in process_plans for name in plan.unchecked_fields}:
        fields = ", ".join(sorted(unchecked_fields))
        warnings.append(f"the backend cannot read {fields}: they may differ from git")
    return RunPlan(backend.target, request, sets, tuple(stored_sets), tuple(warnings))


def build_sets_request(sets: Sequence[SelectedSet]) -> PlanRequest:
    """Return a request that reads the whole of `sets`, and nothing unrelated to their scores."""
    manifests = []
    for group in group_by(sets, lambda selected_set: selected_set.manifest.path).values():
        eval_sets = []
        for selected_set in group:
            eval_set = replace(selected_set.eval_set, schedules=None)
            if eval_set.evaluations is None:
                # Unmanaged evaluations are read too, but do not count as differences.
                eval_set = replace(eval_set, evaluations=(), prune=False)
            eval_sets.append(eval_set)
        suite = replace(group[0].manifest.suite, eval_sets=tuple(eval_sets))
        manifests.append(replace(group[0].manifest, suite=suite, prune=False, exclude=()))
    return PlanRequest(tuple(manifests))


class _PlanIndex:
    """Finds the live objects and the changes of one set, without a search of all of `plan`."""

    def __init__(self, plan: ProcessPlan) -> None:
        self.plan = plan
        self._extra_ids = {change.id for change in plan.unmanaged}
        pairing = self.pair_with_live(plan.manifest.suite.eval_sets, plan.live.eval_sets)
        self._live_sets = {eval_set.name: live_set for eval_set, live_set in pairing.pairs}
        self._changes_by_set = group_by(
            (*plan.changes, *plan.unmanaged),
            lambda change: change.name if change.kind is Kind.EVAL_SET else change.set_name,
        )

    def pair_with_live(
        self, desired_objects: Iterable[Desired] | None, live_objects: Iterable[Live] | None
    ) -> Pairing[Desired, Live]:
        """Pair `desired_objects` with the `live_objects` that the plan matched them with."""
        matched_objects = (live for live in live_objects or () if live.id not in self._extra_ids)
        return pair_by_name(desired_objects or (), matched_objects)

    def find_live_set(self, eval_set: Desired) -> tuple[Live | None, list[str]]:
        """Return the live `eval_set` and its evaluators, which are the live ones if undeclared."""
        live_set = self._live_sets[eval_set.name]
        fields = (live_set or eval_set).fields | eval_set.fields
        return live_set, list(fields.get("evaluatorRefs") or ())

    def describe_differences(self, selected_set: SelectedSet) -> Iterator[str]:
        """Yield a line for each change that affects the scores of `selected_set`."""
        _, references = self.find_live_set(selected_set.eval_set)
        evaluator_changes = self._changes_by_set.get(None, ())
        set_changes = self._changes_by_set.get(selected_set.eval_set.name, ())
        for change in (*evaluator_changes, *set_changes):
            if change.parent:
                # The evaluations of a missing set are not listed one by one.
                is_relevant = bool(change.parent.id) and selected_set.includes_case(change.subject)
            elif change.kind is Kind.EVALUATOR:
                is_used = change.name in references and selected_set.includes_evaluator(change.name)
                is_relevant = change.desired is not None and is_used
            else:
                is_relevant = change.desired is not None
            if is_relevant and change.action in _DIFFERENCE_TEXTS and not change.is_tolerated:
                yield f"{change} {_DIFFERENCE_TEXTS[change.action]}"


def _build_stored_set(
    selected_set: SelectedSet, plan_index: _PlanIndex, backend: Backend, warnings: list[str]
) -> StoredSet | None:
    """Return the stored `selected_set`, or None if it has nothing to run. Extend `warnings`."""
    eval_set, includes_evaluator = selected_set.eval_set, selected_set.includes_evaluator
    plan = plan_index.plan
    live_set, references = plan_index.find_live_set(eval_set)
    assert live_set
    if dangling_refs := [str(name) for name in references if name not in plan.evaluators]:
        raise Refused(
            f"nothing was run: eval set {eval_set.name!r} refers to {format_list(dangling_refs)}",
            "declare its evaluatorRefs in the manifest, and apply",
        )
    # A declared object equals the live one, of which a backend may not read every field.
    suite = selected_set.manifest.suite
    declared_evaluators = {evaluator.name: evaluator for evaluator in suite.evaluators or ()}
    evaluators = {name: plan.evaluators[name] for name in references}
    fields = {
        name: declared_evaluators.get(name, evaluator).fields
        for name, evaluator in evaluators.items()
    }
    pairs = _pair_cases(plan_index, eval_set, live_set)
    selected_pairs = [pair for pair in pairs if selected_set.includes_case(pair[0])]
    cases, case_rows, unscored_names = [], [], []
    for case, live_case in selected_pairs:
        names = get_effective_criteria(case.fields, references)
        if names and not any(map(includes_evaluator, names)):
            unscored_names.append(case.name)
        else:
            _refuse_unreadable_criteria(eval_set.name, case, live_case, references)
            cases.append(case)
            case_rows.append(live_case.handle.row)
    definition = define_set(selected_set, cases, fields, unscored_names)
    if len(selected_pairs) < len(pairs):
        definition = replace(definition, is_partial=True)
    if unscored_names:
        cause = "not run, for lack of an included evaluator"
        warnings.append(f"in {eval_set.name!r}, {cause}: {format_list(unscored_names)}")
    if not (cases or definition.is_complete):
        return None
    if reason := selection.find_skip_reason(selected_set, len(cases), references):
        warnings.append(reason)
        return None
    for row in case_rows:
        if not (definition.is_complete or backend.can_run_alone(row)):
            raise Refused(
                f"nothing was run: the {backend.target.backend} backend cannot run a part of "
                f"{eval_set.name!r}, since {row['name']!r} may have criteria or simulations",
                "use --backend http, or run the whole set with all of its evaluators",
            )
    evaluator_rows = [evaluators[name].handle.row for name in filter(includes_evaluator, fields)]
    evaluator_names = {
        evaluator_id: name if includes_evaluator(name) else None
        for name, evaluator in evaluators.items()
        for evaluator_id in get_evaluator_ids(evaluator.handle.row)
    }
    return StoredSet(
        definition, plan.process, live_set.handle.row, case_rows, evaluator_rows, evaluator_names
    )


def _pair_cases(
    plan_index: _PlanIndex, eval_set: Desired, live_set: Live
) -> list[tuple[Desired | Live, Live]]:
    """Return each case of `live_set`, preceded by its declaration in `eval_set` or by itself."""
    pairing = plan_index.pair_with_live(eval_set.evaluations, live_set.evaluations)
    pairs = {live_case.id: (case, live_case) for case, live_case in pairing.pairs if live_case}
    live_pairs = [(case, case) for case in live_set.evaluations or () if case.id not in pairs]
    return [*pairs.values(), *live_pairs]


def _refuse_unreadable_criteria(
    set_name: str, case: Desired | Live, live_case: Live, references: list[str]
) -> None:
    """Raise if `case` may have unreadable criteria, which a run ignores under a wrong id."""
    criteria = case.fields.get(CRITERIA)
    may_have_criteria = case is live_case or (criteria and criteria != dict.fromkeys(references))
    if may_have_criteria and CRITERIA in live_case.handle.unreadable_fields:
        raise Refused(
            f"nothing was run: this backend cannot read {CRITERIA}, so it cannot tell "
            f"whether a run of {set_name!r} would score by them",
            "use --backend http, or see with `evalsync doctor --learn` why uip is not recorded",
        )
