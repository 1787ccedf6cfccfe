"""The dependency graph of a plan's changes: their write order, and their prerequisites."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from graphlib import TopologicalSorter
from itertools import chain, count

from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import list_evaluator_references
from uip_evalsync.model.plans import Change, Move, ProcessPlan
from uip_evalsync.sync.live.references import get_evaluator_ids, get_referenced_ids
from uip_evalsync.values import group_by

type IndexedChanges = dict[int, Change]


class ChangeGraph:
    """Orders the changes of all processes, each identified by its index in `Plan.changes`."""

    def __init__(self, plans: Sequence[ProcessPlan]) -> None:
        self.prerequisites: dict[int, list[int]] = defaultdict(list)
        """For each change, those whose hold propagates to it: a subset of its predecessors."""
        self._graph: TopologicalSorter[Hashable] = TopologicalSorter()
        indexes = count()
        for plan in plans:
            changes = {next(indexes): change for change in plan.changes}
            writes = {index: change for index, change in changes.items() if change.desired}
            self._order_writes(writes)
            self._order_schedules(writes, plan)
            deletes = {index: change for index, change in changes.items() if not change.desired}
            if deletes:
                self._order_deletes(writes, deletes)
                self._add_delete_prerequisites(changes, deletes, plan.moves)
        self._graph.prepare()

    def mark_done(self, index: int) -> None:
        self._graph.done(index)

    def pop_ready_indexes(self) -> list[int]:
        """Return the changes whose predecessors have all completed since the last call."""
        ready_indexes = []
        while nodes := self._graph.get_ready():
            for node in nodes:
                if isinstance(node, int):
                    ready_indexes.append(node)
                else:
                    self._graph.done(node)  # a boundary between stages
        return ready_indexes

    def _order_writes(self, writes: IndexedChanges) -> None:
        """Order each of `writes` after the creates of its set and of its evaluators."""
        create_indexes = {
            (change.kind, change.name): index
            for index, change in writes.items()
            if change.live is None and change.parent is None
        }
        for index, change in writes.items():
            names = list_evaluator_references(change.kind, change.after or {})
            keys = [(Kind.EVALUATOR, name) for name in names]
            if change.parent:
                keys.append((Kind.EVAL_SET, change.parent.name))
            self.prerequisites[index] = [
                create_indexes[key] for key in keys if key in create_indexes
            ]
            self._graph.add(index, *self.prerequisites[index])

    def _order_schedules(self, writes: IndexedChanges, plan: ProcessPlan) -> None:
        """Order each schedule in `writes` after its set and evaluators: its runs are billed."""
        indexes_by_kind = group_by(writes, lambda index: writes[index].kind)
        if not (schedule_indexes := indexes_by_kind.pop(Kind.SCHEDULE, None)):
            return
        evaluator_indexes = {
            writes[index].name: index for index in indexes_by_kind.get(Kind.EVALUATOR, ())
        }
        refs_by_set = {
            eval_set.name: eval_set.fields.get("evaluatorRefs", evaluator_indexes)
            for eval_set in plan.declared_sets
        }
        other_indexes = chain.from_iterable(indexes_by_kind.values())
        indexes_by_set = group_by(other_indexes, lambda index: writes[index].eval_set)
        for index in schedule_indexes:
            change = writes[index]
            if change.updates == {"paused": True}:
                continue
            names = refs_by_set.get(change.set_name or "", evaluator_indexes)
            set_indexes = indexes_by_set.setdefault(change.parent, [])
            predecessors = set_indexes + [
                evaluator_indexes[name] for name in names if name in evaluator_indexes
            ]
            self._graph.add(index, *predecessors)
            # A schedule that is already active runs whether or not its cron changes.
            is_active = not (change.after or {}).get("paused")
            if is_active and (change.live is None or "paused" in change.updates):
                self.prerequisites[index] += predecessors
            # A set's schedules are distinguished by age, so they are created sequentially.
            set_indexes.append(index)

    def _order_deletes(self, writes: IndexedChanges, deletes: IndexedChanges) -> None:
        """Order `deletes` after all `writes`, so that a failed write loses no data."""
        predecessors = list(writes)
        for kind in reversed(Kind):
            if indexes := [index for index, change in deletes.items() if change.kind is kind]:
                stage_boundary = object()
                self._graph.add(stage_boundary, *predecessors)
                for index in indexes:
                    self._graph.add(index, stage_boundary)
                predecessors = indexes

    def _add_delete_prerequisites(
        self, changes: IndexedChanges, deletes: IndexedChanges, moves: Sequence[Move]
    ) -> None:
        """Make each of `deletes` depend on the changes to its children, referrers and move.

        The delete of a child also depends on that of its set, if the set was edited.
        """
        indexes = {change.key: index for index, change in changes.items()}
        for move in moves:
            self.prerequisites[indexes[move.delete.key]].append(indexes[move.create.key])
        evaluator_indexes: dict[str, int] = {}
        for index, change in deletes.items():
            set_index = indexes.get(change.parent.id or "", -1) if change.parent else -1
            if set_delete := deletes.get(set_index):
                self.prerequisites[set_index].append(index)
                if set_delete.held_back and set_delete.service_edit:
                    self.prerequisites[index].append(set_index)
            if change.live and change.kind is Kind.EVALUATOR:
                evaluator_indexes |= dict.fromkeys(get_evaluator_ids(change.live.handle.row), index)
        if not evaluator_indexes:
            return
        for index, change in changes.items():
            row = change.live.handle.row if change.live else {}
            for reference in evaluator_indexes.keys() & get_referenced_ids(change.kind, row):
                self.prerequisites[evaluator_indexes[reference]].append(index)


def hold_dependents(plan: ProcessPlan) -> ProcessPlan:
    """Return `plan` with every change held back that depends on a held-back one."""
    if not (held_changes := {change.key: change for change in plan.changes if change.held_back}):
        return plan
    # If a moved object stays in its set, the create in the other one would duplicate it.
    dependents = defaultdict(list, {move.delete.key: [move.create] for move in plan.moves})
    for index, prerequisites in ChangeGraph([plan]).prerequisites.items():
        for prerequisite in prerequisites:
            dependents[plan.changes[prerequisite].key].append(plan.changes[index])
    stack = list(held_changes.values())
    while stack:
        held_change = stack.pop()
        for change in dependents[held_change.key]:
            if change.key not in held_changes:
                reason = f"it depends on {held_change}, which is held back"
                held_changes[change.key] = change._replace(held_back=True, hold_reason=reason)
                stack.append(change)
    return plan.replace_changes(held_changes.values())
