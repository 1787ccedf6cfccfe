"""Computes the changes that reverse an apply.

A change is held back if its object matches neither the state before that apply nor the one after.
"""

from collections import defaultdict
from collections.abc import Iterator

from uip_evalsync.kinds import KIND_ORDER, Kind
from uip_evalsync.model.objects import (
    Desired,
    Live,
    Parent,
    Suite,
    list_children,
    list_evaluator_references,
)
from uip_evalsync.model.plans import Action, Change, ProcessPlan, number_creates
from uip_evalsync.sync.apply.conflicts import build_initial_fields
from uip_evalsync.sync.apply.undo.record import RecordedChange, UndoRecord
from uip_evalsync.sync.live.references import (
    build_label_renames,
    get_relabeled_fields,
    repair_references,
)
from uip_evalsync.sync.plan.compare import find_changed_fields
from uip_evalsync.sync.plan.matching import find_moves
from uip_evalsync.sync.plan.order import hold_dependents
from uip_evalsync.sync.plan.planner import build_write_change
from uip_evalsync.sync.plan.restore import extract_unknown_fields
from uip_evalsync.text.names import UniqueNames, normalize_name
from uip_evalsync.values import JsonObject

type _Match = tuple[RecordedChange, Live | None, Parent | None]
_HOLD_REASON = "it would reverse a change that was made on the service after the apply"


class ReversalPlanner:
    """Refers to evaluators and sets by label: their name after the undo, made unique."""

    def __init__(self, record: UndoRecord, live_suite: Suite[Live]) -> None:
        self._record, self._suite = record, live_suite
        self._objects: dict[str, Live | None] = {
            live_object.id: live_object for live_object in live_suite
        }
        """By live or recorded id. A recorded object may have another id now, or be deleted."""
        self._new_objects: dict[tuple[str | None, Kind, str], list[Live]] = defaultdict(list)
        """By set id, kind and name, the unmatched objects that the apply did not read."""
        for live_object, eval_set in live_suite.iterate_with_sets():
            if live_object.id not in record.rows:
                set_id = eval_set and eval_set.id
                new_objects = self._get_new_objects(set_id, live_object.kind, live_object.name)
                new_objects.append(live_object)
        self._labels: dict[str, str] = {}
        """By live id, or by recorded id for an object that the undo recreates."""
        self._live_renames: dict[str, str] = {}
        self._warnings: list[str] = []

    def build_plan(self) -> ProcessPlan:
        """Return the plan that reverses the recorded changes, with holds for later edits."""
        # Evaluators and sets are matched first, since the other objects refer to them.
        matches = self._match_top_level_objects()
        self._assign_labels(matches)
        matches += self._match_children()
        changes = [change for match in matches if (change := self._reverse_change(*match))]
        changes += self._list_added_children(changes)
        changes.sort(key=lambda change: KIND_ORDER[change.kind])
        numbered_changes = number_creates(self._hold_evaluators_in_use(changes))
        plan = ProcessPlan(
            source=self._record.path,
            process=self._record.process,
            live=self._suite,
            evaluators={
                self._labels[evaluator.id]: evaluator for evaluator in self._suite.evaluators or ()
            },
            changes=numbered_changes,
            unmanaged=(),
            warnings=tuple(dict.fromkeys(self._warnings)),
            moves=find_moves(numbered_changes),
        )
        return hold_dependents(plan)

    def _match_top_level_objects(self) -> list[_Match]:
        """Match the recorded evaluators and sets to live objects."""
        record = self._record
        matches: list[_Match] = [
            (change, self._find_object(change, None), None)
            for change in record.changes
            if not change.parent
        ]
        self._objects |= {change.id: live_object for change, live_object, _ in matches}
        # The undo of a later apply may have recreated a referenced object with a new id.
        parents = [change.parent for change in record.changes if change.parent]
        references = [(Kind.EVALUATOR, *pair) for pair in record.evaluator_ids.items()]
        references += [(Kind.EVAL_SET, *parent) for parent in parents]
        for kind, name, old_id in references:
            if old_id in self._objects:
                continue
            if new_objects := self._get_new_objects(None, kind, name):
                self._objects[old_id] = new_objects.pop(0)
        return matches

    def _assign_labels(self, matches: list[_Match]) -> None:
        """Label each evaluator and set with its name after the reversal of `matches`."""
        for kind in (Kind.EVALUATOR, Kind.EVAL_SET):
            names = {
                live_object.id: live_object.name
                for live_object in self._suite.top_level
                if live_object.kind is kind
            }
            for change, live_object, _ in matches:
                restores_name = live_object is None or "name" in change.new_fields
                if change.kind is kind and change.action is not Action.CREATE and restores_name:
                    names[live_object.id if live_object else change.id] = change.old_fields["name"]
            unique_names = UniqueNames(names.values())
            self._labels |= {key: unique_names.claim_name(name) for key, name in names.items()}
        self._live_renames = build_label_renames(self._suite.evaluators or (), self._labels)

    def _match_children(self) -> Iterator[_Match]:
        """Match the recorded evaluations and schedules whose set exists or is recreated."""
        for change in self._record.changes:
            if not change.parent:
                continue
            set_name, set_id = change.parent
            if eval_set := self._objects.get(set_id):
                parent = Parent(self._labels[eval_set.id], eval_set.id)
                yield change, self._find_object(change, eval_set.id), parent
            elif set_id in self._labels:
                yield change, None, Parent(self._labels[set_id], None)
            elif change.action is not Action.CREATE:
                self._warnings.append(f"the set {set_name!r} has been deleted since")

    def _find_object(self, change: RecordedChange, set_id: str | None) -> Live | None:
        """Match `change` by id, or else to a new object of the same name, preferably equal."""
        if change.id in self._objects:
            return self._objects[change.id]
        old_fields, new_fields = change.old_fields, change.new_fields
        for recorded_fields in (old_fields | new_fields, old_fields or new_fields):
            fields = {
                name: recorded_fields[name] for name in recorded_fields if name != "evaluatorRefs"
            }
            fields, cron = (
                self._relabel_recorded_fields(change.kind, fields),
                recorded_fields.get("cron"),
            )
            new_objects = self._get_new_objects(set_id, change.kind, fields.get("name", ""))
            candidates = [
                new_object for new_object in new_objects if new_object.fields.get("cron") == cron
            ]
            if candidates:
                equal_objects = (
                    new_object
                    for new_object in candidates
                    if not self._find_changed_names(fields, new_object)
                )
                new_objects.remove(best_match := next(equal_objects, candidates[0]))
                return best_match
        return None

    def _reverse_change(
        self, change: RecordedChange, live_object: Live | None, parent: Parent | None
    ) -> Change | None:
        """Return the reversal of `change`, whose object is now `live_object` in `parent`."""
        kind = change.kind
        old_fields = self._relabel_recorded_fields(kind, change.old_fields)
        new_fields = self._relabel_recorded_fields(kind, change.new_fields)
        if change.action is Action.CREATE:
            if live_object is None:
                return None
            edited_names = self._find_changed_names(
                build_initial_fields(kind, new_fields), live_object
            )
            if new_fields.get("paused"):  # an interrupted apply may have left a new schedule active
                edited_names.discard("paused")
            return _hold_change(self._build_delete(live_object, parent), bool(edited_names))

        self._warn_of_missing_evaluators(change, live_object)
        if live_object is None:  # if the apply did not delete it, another client did
            is_edited = change.action is not Action.DELETE
        elif live_object.id != change.id and self._find_changed_names(
            old_fields | new_fields, live_object
        ):
            is_edited = True  # another client created an object of the same name
        else:
            # The apply never wrote a field that still has its old value.
            changed_names = self._find_changed_names(old_fields, live_object) & new_fields.keys()
            is_edited = bool(changed_names & self._find_changed_names(new_fields, live_object))
            old_fields = {name: old_fields[name] for name in old_fields if name in changed_names}
            if "name" in old_fields:  # another object may have that name now
                set_id = parent and parent.id
                is_edited |= bool(self._get_new_objects(set_id, kind, old_fields["name"]))

        name = self._get_label(change.id) or old_fields.get(
            "name", live_object.name if live_object else ""
        )
        deleted_row = {} if live_object else self._record.rows.get(change.id, {})
        unknown_fields = extract_unknown_fields(kind, deleted_row)
        desired_object = Desired(kind, name, old_fields, old_fields, unknown_fields=unknown_fields)
        live_fields = self._relabel_live_fields(live_object) if live_object else {}
        restoring_change = build_write_change(desired_object, live_object, live_fields, parent)
        return restoring_change and _hold_change(restoring_change, is_edited)

    def _warn_of_missing_evaluators(self, change: RecordedChange, live_object: Live | None) -> None:
        """Add a warning for each deleted evaluator that the old fields of `change` refer to."""
        names = change.new_fields if live_object else change.old_fields
        fields = {name: change.old_fields.get(name) for name in names}
        self._warnings += [
            f"the evaluator {name!r} is gone, so references to it are not restored"
            for name in list_evaluator_references(change.kind, fields)
            if not self._get_evaluator_label(name)
        ]

    def _list_added_children(self, changes: list[Change]) -> list[Change]:
        """Return held deletes for the children added later to the sets that `changes` delete."""
        deleted_ids = {change.id for change in changes if change.action is Action.DELETE}
        return [
            _hold_change(self._build_delete(child, Parent(self._labels[eval_set.id], eval_set.id)))
            for eval_set in self._suite.eval_sets or ()
            if eval_set.id in deleted_ids
            for child in list_children(eval_set)
            if child.id not in deleted_ids
        ]

    def _hold_evaluators_in_use(self, changes: list[Change]) -> Iterator[Change]:
        """Yield `changes`, holding the deletes of evaluators that remain referenced afterwards."""
        final_fields = {change.id: change.after or {} for change in changes}
        used_labels = set()
        for live_object in self._suite:
            fields = final_fields.get(live_object.id, self._relabel_live_fields(live_object))
            used_labels.update(list_evaluator_references(live_object.kind, fields))
        for change in changes:
            deletes_evaluator = change.kind is Kind.EVALUATOR and change.action is Action.DELETE
            yield _hold_change(change, deletes_evaluator and change.name in used_labels)

    def _build_delete(self, live_object: Live, parent: Parent | None) -> Change:
        labeled_object = live_object._replace(
            name=self._labels.get(live_object.id, live_object.name)
        )
        return Change(
            Action.DELETE, labeled_object, None, parent, self._relabel_live_fields(live_object)
        )

    def _get_new_objects(self, set_id: str | None, kind: Kind, name: str) -> list[Live]:
        return self._new_objects[set_id, kind, normalize_name(name)]

    def _get_label(self, recorded_id: str) -> str | None:
        live_object = self._objects.get(recorded_id)
        return self._labels.get(live_object.id if live_object else recorded_id)

    def _get_evaluator_label(self, recorded_name: str) -> str | None:
        return self._get_label(self._record.evaluator_ids.get(recorded_name, ""))

    def _relabel_live_fields(self, live_object: Live) -> JsonObject:
        return get_relabeled_fields(live_object, self._live_renames)

    def _relabel_recorded_fields(self, kind: Kind, fields: JsonObject) -> JsonObject:
        """Return `fields` with references as labels, omitting those to missing evaluators."""
        return repair_references(kind, fields, self._get_evaluator_label)

    def _find_changed_names(self, expected_fields: JsonObject, live_object: Live) -> set[str]:
        """Return the keys of `expected_fields` for which `live_object` has another value."""
        desired_object = Desired(
            live_object.kind, live_object.name, expected_fields, expected_fields
        )
        live_fields = repair_references(live_object.kind, self._relabel_live_fields(live_object))
        return set(find_changed_fields(desired_object, live_fields, live_object.handle))


def _hold_change(change: Change, is_edited: bool = True) -> Change:
    """Return `change`, held back as an edit on the service if `is_edited`."""
    if not is_edited:
        return change
    return change._replace(service_edit=True, held_back=True, hold_reason=_HOLD_REASON)
