"""Computes one process's plan from its manifest and its live suite. Pure and deterministic."""

from collections.abc import Iterator

from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.model.objects import (
    Desired,
    Live,
    Manifest,
    Parent,
    PlanRequest,
    Process,
    Suite,
    get_children,
    list_evaluator_references,
)
from uip_evalsync.model.plans import Action, Change, ProcessPlan, number_creates
from uip_evalsync.pairing import Pairing, get_name_key
from uip_evalsync.sync.live.references import (
    build_label_renames,
    format_duplicate_label,
    get_relabeled_fields,
)
from uip_evalsync.sync.plan.compare import find_changed_fields, list_differences
from uip_evalsync.sync.plan.integrity import check_references
from uip_evalsync.sync.plan.matching import (
    GetRecordedName,
    Matches,
    copy_unmanaged_fields,
    find_blocked_renames,
    find_moves,
    find_rename_candidates,
    match_objects,
)
from uip_evalsync.sync.plan.selection import Selection
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import JsonObject
lazy from uip_evalsync.sources.yaml_quoting import quote_yaml

CHILD_KINDS = (Kind.EVALUATION, Kind.SCHEDULE)
_MAX_SEPARATE_WARNINGS = 4


class Planner:
    """Compares the objects of `manifest` that `request` selects with those of `live_suite`."""

    def __init__(
        self,
        request: PlanRequest,
        manifest: Manifest,
        live_suite: Suite[Live],
        get_recorded_name: GetRecordedName,
    ) -> None:
        self._get_recorded_name = get_recorded_name
        self._manifest = manifest
        self._live_suite = live_suite
        self._should_prune = manifest.prune or request.prune
        self._selection = Selection(request, manifest)
        self._warnings: dict[str, list[str]] = {"blocked": [], "candidate": [], "excluded": []}
        self._label_renames: dict[str, str] = {}
        """Maps each live evaluator label that changes to the name that the plan uses."""
        self._evaluators = self._match_objects(manifest.suite.evaluators, live_suite.evaluators)
        self._label_renames = build_label_renames(
            live_suite.evaluators or (), self._map_evaluator_names()
        )
        eval_sets = self._match_objects(manifest.suite.eval_sets, live_suite.eval_sets)
        self._eval_sets = eval_sets.filter_items(self._selection.is_set_in_scope)

    def list_required_children(self) -> dict[tuple[Kind, str], int]:
        """Return the kind and set id of each list that the plan needs, with its declared size.

        Only the live evaluators and sets need to have been fetched.
        """
        pairs, undeclared_sets = self._eval_sets
        # `check_selectors` needs the name of every evaluation that a flag could match.
        needs_names = self._selection.has_evaluation_flags
        sizes = {}
        declared_names = {get_name_key(desired) for desired, _ in pairs}
        for undeclared_set in undeclared_sets:
            # A duplicate of a declared set may have an active schedule too.
            if self._should_prune or get_name_key(undeclared_set) in declared_names:
                sizes[Kind.SCHEDULE, undeclared_set.id] = 0
            if self._should_prune or needs_names:
                sizes[Kind.EVALUATION, undeclared_set.id] = 0
        undeclared_evaluators = self._evaluators.extra_items
        if self._should_prune and any(map(self._selection.is_selected, undeclared_evaluators)):
            # Any evaluation's criteria may refer to an evaluator that will be deleted.
            sizes |= {(Kind.EVALUATION, live.id): 0 for live in self._live_suite.eval_sets or ()}
        for desired, live in pairs:
            # A change of `evaluatorRefs` may remove an evaluator from the set's evaluations.
            if live and (needs_names or "evaluatorRefs" in self._get_changed_fields(desired, live)):
                sizes[Kind.EVALUATION, live.id] = 0
            for kind in CHILD_KINDS:
                if live and (children := get_children(desired, kind)) is not None:
                    sizes[kind, live.id] = len(children)
        return sizes

    def build_plan(self, process: Process) -> ProcessPlan:
        """Return the plan for `process`. Raise if it would break an evaluator reference."""
        set_changes = list(self._diff_eval_sets())
        evaluator_matches = self._select_evaluators(set_changes)
        changes = [*self._diff_objects(evaluator_matches, None, self._should_prune), *set_changes]
        evaluators = {
            self._label_renames.get(evaluator.handle.label, evaluator.handle.label): evaluator
            for evaluator in self._live_suite.evaluators or ()
        }
        writes = number_creates(
            change for change in changes if change.action is not Action.UNMANAGED
        )
        warnings = check_references(self._manifest, self._live_suite, writes, evaluators)
        for category_warnings in self._warnings.values():
            warnings += _collapse_warnings(category_warnings)
        plan = ProcessPlan(
            source=self._manifest,
            process=process,
            live=self._live_suite,
            evaluators=evaluators,
            changes=writes,
            unmanaged=tuple(change for change in changes if change.action is Action.UNMANAGED),
            warnings=tuple(warnings),
            moves=find_moves(writes),
        )
        return plan.replace_changes(map(copy_unmanaged_fields, plan.moves))

    def _map_evaluator_names(self) -> dict[str, str]:
        """Return the name by which the manifest refers to each live evaluator, by id."""
        matches, suite = self._evaluators, self._manifest.suite
        evaluators = self._live_suite.evaluators or ()
        if suite.evaluators is None and not all(live.name.isascii() for live in evaluators):
            # A reference to an undeclared evaluator may have another Unicode form than its name.
            references = (
                list_evaluator_references(desired.kind, desired.fields) for desired in suite
            )
            placeholders = [
                Desired(Kind.EVALUATOR, name, {}) for name in sorted(set().union(*references))
            ]
            matches = match_objects(placeholders, evaluators, self._is_equal, lambda _: None)
        names = {live.id: desired.name for desired, live in matches.pairs if live}
        # `liveId` may have given an undeclared evaluator's name to another one.
        used_names = set(names.values())
        duplicates = (
            evaluator for evaluator in self._evaluators.extra_items if evaluator.name in used_names
        )
        return names | {evaluator.id: format_duplicate_label(evaluator) for evaluator in duplicates}

    def _match_objects(
        self, desired_objects: tuple[Desired, ...] | None, live_objects: tuple[Live, ...] | None
    ) -> Matches:
        if desired_objects is None:
            return Pairing([], [])
        return match_objects(
            desired_objects, live_objects or (), self._is_equal, self._get_recorded_name
        )

    def _is_equal(self, desired: Desired, live: Live) -> bool:
        return not self._get_changed_fields(desired, live)

    def _get_changed_fields(self, desired: Desired, live: Live) -> JsonObject:
        live_fields = get_relabeled_fields(live, self._label_renames)
        return find_changed_fields(desired, live_fields, live.handle)

    def _select_evaluators(self, set_changes: list[Change]) -> Matches:
        """Return the selected evaluators, and the new ones that `set_changes` refer to."""
        references = (
            list_evaluator_references(change.kind, change.after or {}) for change in set_changes
        )
        required_names = set[str]().union(*references)

        def is_selected(evaluator: Desired | Live, live: Live | None = None) -> bool:
            if isinstance(evaluator, Desired) and live is None and evaluator.name in required_names:
                return not self._selection.is_excluded(evaluator)
            return self._selection.is_selected(evaluator, live)

        return self._evaluators.filter_items(is_selected)

    def _diff_eval_sets(self) -> Iterator[Change]:
        """Yield the changes of the selected sets, and of their evaluations and schedules."""
        selection = self._selection
        candidate_ids = self._detect_renames(self._eval_sets)
        for desired, live in self._eval_sets.pairs:
            case_matches = self._match_objects(desired.evaluations, live and live.evaluations)
            case_matches = case_matches.filter_items(selection.is_evaluation_selected)
            # A targeted evaluation needs its set to exist, but not to be updated.
            is_required = live is None and case_matches.pairs
            is_selected = is_required or selection.is_selected(desired, live)
            if is_selected and (change := self._diff_object(desired, live, None, candidate_ids)):
                yield change
            matches_by_kind = {Kind.EVALUATION: case_matches}
            if not selection.has_evaluation_targets:
                schedule_matches = self._match_objects(desired.schedules, live and live.schedules)
                matches_by_kind[Kind.SCHEDULE] = schedule_matches
            parent = Parent(desired.name, live.id if live else None)
            should_prune = self._should_prune if desired.prune is None else desired.prune
            for kind, matches in matches_by_kind.items():
                is_disabled = desired.declaration.get(KINDS[kind].key) is False
                is_tolerated = desired.prune is False
                yield from self._diff_objects(
                    matches, parent, should_prune or is_disabled, is_tolerated
                )
        for undeclared_set in self._eval_sets.extra_items:
            yield from self._diff_undeclared_set(undeclared_set)

    def _diff_undeclared_set(self, undeclared_set: Live) -> Iterator[Change]:
        """Yield the changes of `undeclared_set` and, when pruning, the deletes of its children."""
        selection, cases = self._selection, undeclared_set.evaluations or ()
        is_selected = selection.is_selected(undeclared_set)
        if is_selected and self._should_prune and any(map(selection.is_excluded, cases)):
            self._warnings["excluded"].append(
                f"eval set {undeclared_set.name!r} is not pruned, "
                "since it has an excluded evaluation"
            )
        elif is_selected:
            yield self._diff_undeclared_object(undeclared_set, None, self._should_prune)
        if self._should_prune:
            schedules = (undeclared_set.schedules or ()) if is_selected else ()
            for child in (*filter(selection.is_evaluation_selected, cases), *schedules):
                yield self._diff_undeclared_object(
                    child, undeclared_set.as_parent, should_prune=True
                )

    def _diff_objects(
        self,
        matches: Matches,
        parent: Parent | None,
        should_prune: bool,
        is_tolerated: bool = False,
    ) -> Iterator[Change]:
        """Yield the changes for `matches` in `parent`, with deletes only if `should_prune`."""
        candidate_ids = self._detect_renames(matches)
        for desired, live in matches.pairs:
            if change := self._diff_object(desired, live, parent, candidate_ids):
                yield change
        for undeclared_object in matches.extra_items:
            yield self._diff_undeclared_object(
                undeclared_object, parent, should_prune, is_tolerated
            )

    def _diff_object(
        self,
        desired: Desired,
        live: Live | None,
        parent: Parent | None,
        candidate_ids: dict[str, str],
    ) -> Change | None:
        if live is None:
            candidate_id = candidate_ids.get(desired.name)
            return Change(Action.CREATE, None, desired, parent, rename_candidate_id=candidate_id)
        live_fields = get_relabeled_fields(live, self._label_renames)
        return build_write_change(desired, live, live_fields, parent)

    def _diff_undeclared_object(
        self, live: Live, parent: Parent | None, should_prune: bool, is_tolerated: bool = False
    ) -> Change:
        """Return a delete of `live` if `should_prune`, or else an unmanaged change."""
        action = Action.DELETE if should_prune else Action.UNMANAGED
        live_fields = get_relabeled_fields(live, self._label_renames)
        return Change(
            action, live, None, parent, live_fields, is_tolerated=is_tolerated and not should_prune
        )

    def _detect_renames(self, matches: Matches) -> dict[str, str]:
        """Warn of the renames in `matches`, and return each create's candidate id by name."""
        for desired in find_blocked_renames(matches):
            self._warnings["blocked"].append(
                f"the {KINDS[desired.kind].noun} {desired.renamed_from!r} is not renamed to "
                f"{desired.name!r}, since names are matched before renamedFrom: "
                "free the name in a separate apply"
            )
        candidates = find_rename_candidates(matches, self._is_equal)
        for desired, live in candidates:
            self._warnings["candidate"].append(
                f"the new {KINDS[desired.kind].noun} {desired.name!r} equals the live "
                f"{live.name!r}: if it was renamed, add `renamedFrom: {quote_yaml(live.name)}` "
                "to keep its id and history"
            )
        return {desired.name: live.id for desired, live in candidates}


def build_write_change(
    desired: Desired, live: Live | None, live_fields: JsonObject, parent: Parent | None
) -> Change | None:
    """Return the change that turns `live`, which has `live_fields`, into `desired`, if any."""
    if live is None:
        return Change(Action.CREATE, None, desired, parent)
    changed_fields = find_changed_fields(desired, live_fields, live.handle)
    unverified_fields = {}
    if uncertain_names := live.handle.unreadable_fields | live.handle.inexact_fields:
        names = uncertain_names.intersection(desired.declaration).difference(changed_fields)
        unverified_fields = {name: value for name, value in desired.fields.items() if name in names}
    if not (changed_fields or unverified_fields):
        return None
    action = Action.UPDATE if changed_fields else Action.UNVERIFIED
    differences = list_differences(desired.kind, live_fields, changed_fields)
    updates = changed_fields | unverified_fields
    return Change(
        action, live, desired, parent, live_fields, updates, differences, tuple(unverified_fields)
    )


def _collapse_warnings(warnings: list[str]) -> list[str]:
    """Return `warnings`, or if there are too many, the first with a count of the others."""
    if len(warnings) <= _MAX_SEPARATE_WARNINGS:
        return warnings
    return [f"{warnings[0]} (and likewise {format_count(len(warnings) - 1, 'more object')})"]
