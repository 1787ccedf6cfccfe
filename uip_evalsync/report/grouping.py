"""Arranges a plan for review: groups repeated changes, and ranks the others by rarity."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from uip_evalsync.kinds import KIND_ORDER, Kind
from uip_evalsync.model.plans import Action, Difference, ProcessPlan
from uip_evalsync.report.report import Entry, Report
from uip_evalsync.text.names import get_natural_sort_key
from uip_evalsync.values import KeyPath, freeze_value, group_by

MIN_GROUP_SIZE = 5
REVIEW_LIMIT = 20
"""The maximum number of objects that a report expands for individual review."""

type _Occurrence = tuple[Entry, Difference | None]
"""One difference of an entry or, with None, its heading."""


@dataclass(eq=False)
class Block:
    """A heading and its differences, for one entry or for several that share them."""

    entries: list[Entry]
    differences: list[Difference] = field(default_factory=list)
    example_paths: tuple[KeyPath, ...] = ()
    """The paths at which the entries share only the new value."""
    is_expanded: bool = False
    """Show every declared field of the object."""
    frequency: int = 1
    """The number of blocks that share this one's rarest feature."""

    def __post_init__(self) -> None:
        self.first_entry = self.entries[0]
        self.is_grouped = len(self.entries) > 1
        self.process_count = len({entry.plan.process.key for entry in self.entries})
        set_keys = {(entry.plan.process.key, entry.change.eval_set) for entry in self.entries}
        self.set_count = len(set_keys)
        self.eval_set = self.first_entry.change.eval_set if self.set_count == 1 else None
        """None for evaluators, and if the entries are in several sets."""


def build_blocks(report: Report) -> list[Block]:
    """Return a block for each entry's unique changes in `report`, then one for each group."""
    if report.is_full:
        return [Block([entry], [*entry.differences], is_expanded=True) for entry in report.entries]
    grouped_blocks: dict[tuple[Entry, ...], Block] = {}
    grouped_paths: set[tuple[Entry, KeyPath | None]] = set()
    for occurrences, is_example in _find_repeated_changes(report):
        members, difference = tuple(entry for entry, _ in occurrences), occurrences[0][1]
        block = grouped_blocks.setdefault(members, Block(list(members)))
        grouped_paths.update((entry, difference and difference.path) for entry in members)
        if difference:
            block.differences.append(difference)
            block.example_paths += (difference.path,) if is_example else ()
    blocks = []
    for entry in report.entries:
        differences = [
            difference
            for difference in entry.differences
            if (entry, difference.path) not in grouped_paths
        ]
        needs_heading = entry.action is not Action.UPDATE and (entry, None) not in grouped_paths
        if differences or needs_heading:
            blocks.append(Block([entry], differences))
    blocks += grouped_blocks.values()
    _assign_frequencies(blocks)
    _expand_rarest_blocks(blocks)
    return blocks


def arrange_blocks(
    report: Report, blocks: Iterable[Block]
) -> Iterator[tuple[ProcessPlan | None, list[list[Block]]]]:
    """Yield each process with its `blocks` by set, then None with those that span processes."""
    blocks_by_process = group_by(
        blocks,
        lambda block: None if block.process_count > 1 else block.first_entry.plan.process.key,
    )
    for plan in report.plan.processes:
        if process_blocks := blocks_by_process.get(plan.process.key):
            groups = group_by(process_blocks, lambda block: (block.set_count > 1, block.eval_set))
            # Evaluators come first, and blocks that span sets last.
            keys = sorted(groups, key=lambda key: (key[0], key[1] is not None))
            yield plan, [sorted(groups[key], key=_get_sort_key) for key in keys]
    if None in blocks_by_process:
        yield None, [blocks_by_process[None]]


def _get_sort_key(block: Block) -> tuple[bool, int, tuple[str, ...]]:
    """Return the sort key of `block`. Undeclared objects sort by name: live order is arbitrary."""
    change = block.first_entry.change
    name_key = () if change.desired else get_natural_sort_key(change.name)
    return block.is_grouped, KIND_ORDER[change.kind], name_key


def _find_repeated_changes(report: Report) -> Iterator[tuple[list[_Occurrence], bool]]:
    """Yield each repeated change in `report`, and whether only its new value is shared."""
    occurrences_by_new_value: dict[Hashable, list[_Occurrence]] = {}
    for entry in report.entries:
        if entry.is_whole_object:
            continue
        change = entry.change
        edited_paths = change.unexplained_paths if report.is_drift or change.service_edit else ()
        flags = bool(edited_paths), () in edited_paths, change.held_back, change.is_tolerated
        heading = entry.action, change.kind, entry.target_set_name, change.unverified_fields, flags
        if entry.action is not Action.UPDATE:
            occurrences_by_new_value.setdefault(heading, []).append((entry, None))
        for difference in entry.differences:
            path = difference.path
            key = heading, path, path in edited_paths, freeze_value(difference.after)
            occurrences_by_new_value.setdefault(key, []).append((entry, difference))
    for occurrences in occurrences_by_new_value.values():
        if len(occurrences) < MIN_GROUP_SIZE:
            continue
        groups = group_by(occurrences, _freeze_old_value).values()
        yield from ((group, False) for group in groups if len(group) >= MIN_GROUP_SIZE)
        # For example, a cleared column. Below the limit, each old value stays visible.
        other_occurrences = [*group for group in groups if len(group) < MIN_GROUP_SIZE]
        if len(other_occurrences) > REVIEW_LIMIT:
            yield other_occurrences, True


def _freeze_old_value(occurrence: _Occurrence) -> Hashable:
    _, difference = occurrence
    return difference and freeze_value(difference.before)


def _assign_frequencies(blocks: list[Block]) -> None:
    """Set the `frequency` of each of `blocks`, and move its frequent differences to the end."""
    features_by_block = list(map(_list_features, blocks))
    feature_counts = Counter(chain.from_iterable(features_by_block))
    for block, features in zip(blocks, features_by_block, strict=True):
        counts = [feature_counts[feature] for feature in features]
        block.frequency = min(counts)
        if len(counts) > 1:
            indexes = sorted(range(len(counts)), key=lambda index: max(counts[index], REVIEW_LIMIT))
            block.differences = [block.differences[index] for index in indexes]


def _list_features(block: Block) -> list[Hashable]:
    entry, kind = block.first_entry, block.first_entry.change.kind
    features: list[Hashable] = [
        (kind, difference.path, block.is_grouped) for difference in block.differences
    ]
    return features or [(entry.action, kind, entry.plan.process.key, entry.change.parent)]


def _expand_rarest_blocks(blocks: list[Block]) -> None:
    """Set `is_expanded` on the rarest `blocks` of each action."""
    candidates = [
        block
        for block in blocks
        # A schedule's heading already shows all of its fields.
        if not block.is_grouped and block.first_entry.change.kind is not Kind.SCHEDULE
    ]
    candidates.sort(key=lambda block: (block.frequency, KIND_ORDER[block.first_entry.change.kind]))
    for action_blocks in group_by(candidates, lambda block: block.first_entry.action).values():
        for block in action_blocks[:REVIEW_LIMIT]:
            block.is_expanded = True
