"""Counts the uses of each written value, through aliases, merges and includes.

An included evaluator, set or evaluation is one use, however many sets and manifests read it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.sources.file_system import DISK
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tree import Container, Key, Tree, iter_members
from uip_evalsync.values import Json, JsonObject, KeyPath

type Reader = tuple[ParsedManifest, KeyPath]
"""A manifest, and the key path at which it reads an object."""
# The keys that list objects, by the length of their parent's key path.
_OBJECT_LIST_KEYS = {0: ("evaluators", "evalSets"), 2: ("evaluations",)}


class ParsedManifest:
    """The `root` of a manifest's `tree`, before its variables are substituted."""

    def __init__(self, tree: Tree, root: JsonObject) -> None:
        self.tree = tree
        self.root = root
        self.tables: dict[Table, Mapping[str, Json]] = {}
        """Each table with the `defaults` of the set that reads it."""


class SlotType(Enum):
    DECLARED = auto()  # a member that is written in its container
    INHERITED = auto()  # a member that comes from a merge, or from a spliced list
    NEW = auto()  # a key or item to add
    ANCHOR = auto()  # the anchored scalar that a member refers to
    TEXT_FILE = auto()  # the file of a member's `!text`
    ROW = auto()  # an evaluation in a table, or the table for a new one


class Slot(NamedTuple):
    """A location on the key path from a manifest's root to an edited value."""

    type: SlotType
    container: Container
    key: Key
    subpath: KeyPath
    """The key path from this slot to the edited value."""
    identity: Hashable
    """Equal for all uses whose key paths lead through this location to the same value."""
    use_count: int


class UsageIndex:
    """The readers of each object in `manifests`, and the use count of each value."""

    def __init__(self, manifests: Sequence[ParsedManifest]) -> None:
        self.resolve_name = cache(lambda name: DISK.resolve_path(Path(name)))
        self.readers: dict[Hashable, list[Reader]] = defaultdict(list)
        """The readers of each object, by its identity."""
        self._object_identities: dict[Reader, Hashable] = {}
        self._direct_counts: Counter[Hashable] = Counter()
        self._base_counts: Counter[Hashable] = Counter()
        """The uses through a merge or a splice: of a container, and of each of its members."""
        self._tables: dict[Hashable, list[Table]] = defaultdict(list)
        for manifest in manifests:
            self._index_object(manifest, (), manifest.root, manifest)

    def get_identity(self, tree: Tree, container: Container) -> Hashable:
        """Return the position of `container` in its file, equal in every manifest's `tree`."""
        source, start = tree.get_position(container)
        sheet_name = source.grid.sheet_name if isinstance(source, Table) else ""
        return self.resolve_name(source.name), sheet_name, start, type(container) is dict

    def find_owner(self, manifest: ParsedManifest, path: KeyPath) -> tuple[Hashable, KeyPath]:
        """Return the identity of the innermost object around `path`, and the rest of `path`."""
        readers = ((manifest, path[:depth]) for depth in (4, 2, 0) if depth < len(path))
        reader = next(filter(self._object_identities.__contains__, readers))
        return self._object_identities[reader], path[len(reader[1]) :]

    def trace_slots(self, manifest: ParsedManifest, path: KeyPath, is_insert: bool) -> list[Slot]:
        """Return the slots along `path` in `manifest`, outermost first."""
        tree = manifest.tree
        container: Container = manifest.root
        slots: list[Slot] = []
        for depth, key in enumerate(path, 1):
            subpath = path[depth:]
            has_member = key in container if type(container) is dict else key != -1
            member_chain = tree.trace_member(container, key) if has_member else [(container, key)]
            if not subpath and (is_insert or not has_member):
                return slots + [self._build_new_slot(tree, *member) for member in member_chain]
            value = container[key]
            if is_row(tree, value):  # the table editor tracks which other includes read a row
                table = tree.get_position(value)[0]
                assert isinstance(table, Table)
                rows_identity = self.get_identity(tree, member_chain[-1][0])
                use_count = 1 if subpath else self._tables[rows_identity].count(table)
                return [*slots, Slot(SlotType.ROW, value, key, subpath, id(value), use_count)]
            for parent, parent_key in member_chain:
                identity = self.get_identity(tree, parent)
                use_count = self._direct_counts[identity] + self._base_counts[identity, parent_key]
                slot_type = (
                    SlotType.DECLARED if parent is member_chain[-1][0] else SlotType.INHERITED
                )
                member = identity, parent_key, subpath
                slots.append(Slot(slot_type, parent, parent_key, subpath, member, use_count))
            for slot_type, link in () if subpath else self._find_links(tree, container, key):
                slots.append(Slot(slot_type, container, key, (), link, self._direct_counts[link]))
            container = value
        return slots

    def _index_object(
        self, manifest: ParsedManifest, path: KeyPath, declaration: JsonObject, identity: Hashable
    ) -> None:
        """Add `manifest` and `path` as a reader of `declaration` and of its child objects."""
        tree, source = manifest.tree, manifest.tree.get_position(declaration)[0]
        keys = [
            key
            for key in _OBJECT_LIST_KEYS.get(len(path), ())
            if type(declaration.get(key)) is list
        ]
        self._object_identities[reader := (manifest, path)] = identity
        self.readers[identity].append(reader)
        if len(self.readers[identity]) == 1 and not isinstance(source, Table):
            # An `x-` key of the root only defines values for others to use.
            unused_keys = [key for key in declaration if not path and key.startswith("x-")]
            self._count_uses(tree, declaration, [*keys, *unused_keys])
            for key in keys:
                self._count_uses(tree, declaration[key], range(len(declaration[key])))
        for key in keys:
            for index, child in enumerate(declaration[key]):
                if type(child) is dict:
                    is_inline = tree.get_position(child)[0] is source
                    owner = (identity, key, index) if is_inline else self.get_identity(tree, child)
                    self._index_object(manifest, (*path, key, index), child, owner)

    def _count_uses(self, tree: Tree, container: Container, skipped_keys: Sequence[Key]) -> None:
        """Count one use of `container`, and recursively of its members, except `skipped_keys`."""
        self._direct_counts[self.get_identity(tree, container)] += 1
        if bases := tree.list_bases(container):
            self._base_counts.update(self.get_identity(tree, base) for base in bases)
        for items in (container, *bases) if type(container) is list else ():
            if isinstance(source := tree.get_position(items)[0], Table):
                self._tables[self.get_identity(tree, items)].append(source)
        for key, value in iter_members(container):
            for base, base_key in tree.trace_member(container, key)[1:] if bases else ():
                self._base_counts[self.get_identity(tree, base), base_key] += 1
            if type(value) in (dict, list) and key not in skipped_keys:
                self._count_uses(tree, value, ())
            elif tree.has_links and key not in skipped_keys:
                for _, link in self._find_links(tree, container, key):
                    self._direct_counts[link] += 1

    def _find_links(
        self, tree: Tree, container: Container, key: Key
    ) -> Iterator[tuple[SlotType, Hashable]]:
        """Yield the anchor and the `!text` file of the scalar `container[key]`, if it has any."""
        scalar = tree.get_annotated(container, key)
        if scalar.anchor:
            yield SlotType.ANCHOR, (self.resolve_name(scalar.anchor[0].name), scalar.anchor[1])
        if scalar.origin:
            yield SlotType.TEXT_FILE, self.resolve_name(scalar.origin.file)

    def _build_new_slot(self, tree: Tree, container: Container, key: Key) -> Slot:
        source, identity = tree.get_position(container)[0], self.get_identity(tree, container)
        if isinstance(source, Table):
            use_count = sum(
                _selects_new_rows(other_table, source) for other_table in self._tables[identity]
            )
            return Slot(SlotType.ROW, container, key, (), identity, use_count)
        use_count = self._direct_counts[identity] + self._base_counts[identity]
        return Slot(SlotType.NEW, container, key, (), (identity, key), use_count)


def is_row(tree: Tree, value: Json) -> bool:
    return type(value) is dict and isinstance(tree.get_position(value)[0], Table)


def _selects_new_rows(other_table: Table, table: Table) -> bool:
    """Return whether the `where` of `other_table` selects a row that is added for `table`."""
    new_cells = {header: texts[0].casefold() for header, texts in table.options.where.items()}
    return all(
        new_cells.get(header, "") in map(str.casefold, texts)
        for header, texts in other_table.options.where.items()
    )
