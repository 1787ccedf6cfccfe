"""The input of every format of a plan's report: its entries, their categories and their totals."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from uip_evalsync.kinds import REFERENCE_FIELD
from uip_evalsync.model.objects import BrokenReference, list_evaluator_references
from uip_evalsync.model.plans import Action, Change, Difference, Plan, ProcessPlan
from uip_evalsync.model.results import Result
from uip_evalsync.report.commands import Commands
from uip_evalsync.text.escaping import truncate_text


class Category(Enum):
    """The label under which the totals count an entry, in display order."""

    CREATE = "to create"
    UPDATE = "to update"
    DELETE = "to delete"
    MOVE = "to move"
    DRIFT_MISSING = "missing"
    DRIFT_EDITED = "edited"
    DRIFT_ADDED = "added"
    DRIFT_NOT_APPLIED = "not applied yet"
    DRIFT_BROKEN = "to repair"
    UNMANAGED = "unmanaged"
    UNVERIFIED = "unverified"


@dataclass(eq=False, slots=True)
class Entry:
    """One object in a report. For a move, `change` is the delete and `action` is None."""

    plan: ProcessPlan
    change: Change
    action: Action | None
    category: Category
    differences: tuple[Difference, ...]
    """From live to desired in a plan, and from desired to live in a drift report."""
    target_set_name: str | None = None

    @property
    def is_flagged(self) -> bool:
        return self.change.service_edit or self.change.held_back

    @property
    def is_drift(self) -> bool:
        return self.category.name.startswith("DRIFT_")

    @property
    def is_whole_object(self) -> bool:
        """Whether the entry shows an object's fields, and is therefore never grouped."""
        is_addition = self.action is Action.UNMANAGED and self.is_drift
        return is_addition or self.action in (Action.CREATE, Action.DELETE)


class Notice(NamedTuple):
    """A sentence in two parts, because Markdown may contain users' text only in code spans."""

    text: str
    """Contains no user-supplied text."""
    quote: str = ""
    """A command, a name or a message that follows `text`."""

    def __str__(self) -> str:
        return f"{self.text} {self.quote}" if self.quote else self.text


@dataclass(frozen=True)
class Report:
    """A plan, its result if it was applied, and the options for rendering them."""

    plan: Plan
    result: Result | None = None
    """The result of applying `plan`, if it was applied."""
    is_drift: bool = False
    """Describe the differences as changes on the service."""
    commands: Commands = field(default_factory=Commands)
    is_full: bool = False
    """Disable grouping and truncation."""

    @cached_property
    def entries(self) -> list[Entry]:
        """The entries of all processes, in the order of the plan."""
        return [
            entry for plan in self.plan.processes for entry in _list_entries(plan, self.is_drift)
        ]

    def truncate_text(self, text: str, width: int = 200) -> str:
        """Truncate `text` to `width`, unless the report `is_full`."""
        return text if self.is_full else truncate_text(text, width)

    def format_summary(self) -> str:
        """Return the sentence that totals the entries."""
        counts = Counter(entry.category for entry in self.entries)
        if self.is_drift:
            totals = format_totals(entry for entry in self.entries if entry.is_drift)
            summary = f"Drift: {totals}" if totals else "No drift"
        elif self.plan.changes:
            categories = (Category.CREATE, Category.UPDATE, Category.DELETE)
            summary = f"Plan: {_join_counts(counts, categories)}"
            summary += _format_clause(", ", counts[Category.MOVE], "to move")
            summary += _format_clause(
                ", ", counts[Category.UNVERIFIED], "unverified to write again"
            )
            summary += format_held_count(self.entries)
        else:
            summary = "No changes"
        remainder = Category.UNVERIFIED if self.is_drift else Category.UNMANAGED
        return summary + _format_clause("; ", counts[remainder], remainder.value) + "."


def format_totals(entries: Iterable[Entry]) -> str:
    """Return the number of `entries` in each category, such as "2 to create, 1 unmanaged"."""
    counts = Counter(entry.category for entry in entries)
    return _join_counts(counts, filter(counts.get, Category))


def _join_counts(counts: Counter[Category], categories: Iterable[Category]) -> str:
    return ", ".join(f"{counts[category]:,} {category.value}" for category in categories)


def format_held_count(entries: Iterable[Entry]) -> str:
    """Return the suffix of a total that counts the held-back `entries`, or "" if there are none."""
    return _format_clause("; ", sum(entry.change.held_back for entry in entries), "held back")


def _format_clause(separator: str, entry_count: int, label: str) -> str:
    return f"{separator}{entry_count:,} {label}" if entry_count else ""


def _list_entries(plan: ProcessPlan, is_drift: bool) -> Iterator[Entry]:
    """Yield an entry for each change in `plan`, with one entry for both halves of a move."""
    # Drift reports a move made on the service as a delete in one set and a create in the other.
    moves = {move.delete.key: move for move in plan.moves if not (is_drift and move.delete.edits)}
    create_keys = {move.create.key for move in moves.values()}
    for change in (*plan.changes, *plan.unmanaged):
        move = moves.get(change.key)
        differences = (move or change).differences
        if is_drift:
            differences = tuple(
                Difference(path, after, before) for path, before, after in differences
            )
        if move:
            category = Category.DRIFT_NOT_APPLIED if is_drift else Category.MOVE
            yield Entry(plan, change, None, category, differences, move.create.set_name)
        elif change.key not in create_keys:
            category = _classify_change(change, is_drift)
            yield Entry(plan, change, change.action, category, differences)


def _classify_change(change: Change, is_drift: bool) -> Category:
    if not is_drift or change.is_tolerated or change.action is Action.UNVERIFIED:
        return Category[change.action.name]
    if change.action is Action.CREATE:
        return Category.DRIFT_MISSING
    if edited_paths := change.unexplained_paths:
        return Category.DRIFT_ADDED if () in edited_paths else Category.DRIFT_EDITED
    references = list_evaluator_references(change.kind, change.before or {})
    has_broken_reference = any(isinstance(name, BrokenReference) for name in references)
    is_repair = has_broken_reference and set(change.updates) == {REFERENCE_FIELD[change.kind]}
    return Category.DRIFT_BROKEN if is_repair else Category.DRIFT_NOT_APPLIED
