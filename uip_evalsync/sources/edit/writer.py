"""Makes each edit where its value is written, unless that would change another use of the value.

An alias or a merge is first replaced by a copy, which changes no value. The caller then loads
the files again and repeats the remaining edits. Files, anchors and variables are never added.
"""

import os
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from uip_evalsync.errors import Problem
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.sources.edit.editor import Editor
from uip_evalsync.sources.edit.formatting import MERGE_KEY, PrefixedValue, RawYaml
from uip_evalsync.sources.edit.json_editor import JsonEditor
from uip_evalsync.sources.edit.overlay import Overlay, Splice, apply_splices
from uip_evalsync.sources.edit.rows import RowWriter
from uip_evalsync.sources.edit.syntax_tree import LISTS, MAPPINGS, SCALARS, Addition, Node, Style
from uip_evalsync.sources.edit.usage_index import ParsedManifest, Reader, Slot, SlotType, UsageIndex
from uip_evalsync.sources.edit.value_edits import MovedItem, Operation, ValueEdit
from uip_evalsync.sources.edit.yaml_editor import YamlEditor
from uip_evalsync.sources.scalars import is_parsed_as_string
from uip_evalsync.sources.source import Source, is_read_unchanged
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tree import Container, Key, Tree
from uip_evalsync.text.names import build_slug
from uip_evalsync.values import Json, freeze_value, group_by

_FILE_TAGS = ("!include", "!text")
_OBJECT_LISTS = ("evaluators", "evalSets", "evaluations")
# Each key of _KEYED_FIELDS is edited independently, as is each item of _UNORDERED_FIELDS.
_KEYED_FIELDS = ("evaluatorConfig", "evaluationCriterias", "defaults")
_UNORDERED_FIELDS = ("evaluations", "evaluatorRefs")
_CONFLICT_MESSAGE = "several sets or manifests read this object, and edited it differently"


class UnwritableError(Exception):
    """`refusals` has a problem for the origin of each edit that cannot be written."""

    def __init__(self, refusals: Mapping[Hashable, Problem]) -> None:
        self.refusals = refusals


class _RefusalError(Exception):
    """An edit of `node` in `source` cannot be written, for `reason`."""

    def __init__(self, source: Source, node: Node, reason: str) -> None:
        self.problem = Problem(source.get_location(node.start), reason)


def write_edits[Manifest: ParsedManifest](
    edits: Mapping[Manifest, Sequence[ValueEdit]], overlay: Overlay
) -> set[Reader]:
    """Write `edits` into `overlay`, and return the readers of each edited object that has several.

    `edits` must have every manifest that shares a file with an edited one. After UnwritableError,
    `overlay` may be partly edited, and must be discarded.
    """
    writer = _Writer(list(edits), overlay)
    writer.write_edits([(manifest, edit) for manifest in edits for edit in edits[manifest]])
    if writer.refusals:
        raise UnwritableError(writer.refusals)
    for path, editor in writer.editors.items():
        if splices := editor.build_splices():
            overlay.splice_file(path, splices)
    return writer.shared_readers


class _Writer:
    """Applies edits to the syntax trees and tables of `manifests`, and collects `refusals`."""

    def __init__(self, manifests: Sequence[ParsedManifest], overlay: Overlay) -> None:
        self.editors: dict[Path, Editor] = {}
        self.refusals: dict[Hashable, Problem] = {}
        self.shared_readers: set[Reader] = set()
        self._manifests = manifests
        self._overlay = overlay
        self._usage = UsageIndex(manifests)
        self._written_keys: set[Hashable] = set()
        self._row_writers: dict[Path, RowWriter] = defaultdict(RowWriter)
        self._edited_alias_keys: dict[Node, set[Key]] = defaultdict(set)

    def write_edits(self, edits: list[tuple[ParsedManifest, ValueEdit]]) -> None:
        """Make each of `edits` at the innermost slot whose uses all have the same edit."""
        slots_by_edit: list[dict[Hashable, Slot]] = []
        uses_by_key: dict[Hashable, set[Hashable]] = defaultdict(set)
        for manifest, (operation, path, value, *_) in edits:
            slots = self._usage.trace_slots(manifest, path, operation is Operation.INSERT)
            slots_by_key: dict[Hashable, Slot] = {
                (slot.identity, operation, freeze_value(value)): slot for slot in slots
            }
            slots_by_edit.append(slots_by_key)
            for key in slots_by_key:
                uses_by_key[key].add(self._usage.find_owner(manifest, path))
        self._check_shared_objects(edits)
        for (manifest, edit), slots_by_key in zip(edits, slots_by_edit, strict=True):
            try:
                for key, slot in reversed(slots_by_key.items()):
                    is_unanimous = len(uses_by_key[key]) >= slot.use_count
                    if is_unanimous and self._write_slot(manifest.tree, slot, edit, key):
                        break
            except _RefusalError as error:
                self.refusals.setdefault(edit.origin, error.problem)
        self._write_tables()

    def _check_shared_objects(self, edits: list[tuple[ParsedManifest, ValueEdit]]) -> None:
        """Record the readers of the objects in `edits`, and refuse fields where they differ."""
        edits_by_field: dict[Hashable, dict[Reader, set[Hashable]]] = defaultdict(dict)
        problems_by_field: dict[Hashable, dict[Hashable, Problem]] = defaultdict(dict)
        for manifest, (operation, path, value, origin, _) in edits:
            owner, subpath = self._usage.find_owner(manifest, path)
            if len(readers := self._usage.readers[owner]) == 1:
                continue
            self.shared_readers.update(readers)
            if subpath[0] in _UNORDERED_FIELDS:
                continue
            object_path = path[: -len(subpath)]
            source, _ = manifest.tree.get_position(get_value_at(manifest.root, object_path))
            # With other `columns`, the same field is read from other cells.
            columns = freeze_value(source.options.columns) if isinstance(source, Table) else None
            field_key = owner, columns, subpath[: 2 if subpath[0] in _KEYED_FIELDS else 1]
            edit_key = operation, subpath, freeze_value(value)
            edits_by_field[field_key].setdefault((manifest, object_path), set()).add(edit_key)
            location = manifest.tree.locate_path(manifest.root, path)
            problems_by_field[field_key][origin] = Problem(location, _CONFLICT_MESSAGE)
        for key, edits_by_reader in edits_by_field.items():
            if len(set(map(frozenset, edits_by_reader.values()))) > 1:
                self.refusals |= problems_by_field[key]

    def _write_slot(self, tree: Tree, slot: Slot, edit: ValueEdit, key: Hashable) -> bool:
        """Write `edit` at `slot`, once for each `key`. Return False to try the parent slot."""
        if slot.type is SlotType.ROW:
            path = self._usage.resolve_name(tree.get_position(slot.container)[0].name)
            self._row_writers[path].add_edit(tree, slot, edit)
        elif key in self._written_keys or self._edit_node(tree, slot, edit):
            self._written_keys.add(key)
        return slot.type is SlotType.ROW or key in self._written_keys

    def _edit_node(self, tree: Tree, slot: Slot, edit: ValueEdit) -> bool:
        """Make `edit`, or a copy that it needs, at `slot`. Return False if that is not possible."""
        source, _ = tree.get_position(slot.container)
        if slot.type in (SlotType.TEXT_FILE, SlotType.ANCHOR):
            return edit.operation is Operation.SET and self._write_link(tree, slot, edit.value)
        if not (parent := self._find_container(tree, slot.container)):
            return self._write_glob_file(tree, slot, edit)
        if slot.type is SlotType.NEW and isinstance(slot.key, str):
            parent.add_key(slot.key, edit.value)
        elif slot.type is SlotType.NEW:
            self._insert_items(tree, slot, parent, edit)
        elif slot.type is SlotType.INHERITED and type(slot.container) is dict:
            self._override_merge(tree, slot, parent, edit)
        elif slot.subpath or slot.type is SlotType.INHERITED:
            self._unshare_node(source, self._get_node(tree, slot.container, slot.key), slot, edit)
        elif edit.operation is Operation.RENAME:
            self._get_node(tree, slot.container, slot.key).new_key = edit.value
        else:
            node = self._get_node(tree, slot.container, slot.key)
            self._check_no_aliases(source, node)
            node.new_value, node.is_removed = edit.value, edit.operation is Operation.REMOVE
        return True

    def _insert_items(self, tree: Tree, slot: Slot, parent: Node, edit: ValueEdit) -> None:
        """Add the new and moved items of `edit` to the list `parent`, after the item of `slot`."""
        source, _ = tree.get_position(slot.container)
        index = -1 if slot.key == -1 else self._get_node(tree, slot.container, slot.key).index
        for item in edit.value:
            if type(item) is MovedItem:
                if slot.key != edit.path[-1] or tree.list_bases(slot.container):
                    raise _RefusalError(source, parent, "an item cannot move across an `!include`")
                item = parent.children[item.old_index]
                for node in item.walk_subtree():  # an alias must not move above its anchor
                    target = self._get_editor(source).alias_targets.get(node.start)
                    if target and parent.start < target.start < item.start:
                        self._check_no_aliases(source, target)
            parent.additions.append(Addition(index, None, item))

    def _write_link(self, tree: Tree, slot: Slot, value: Json) -> bool:
        """Write `value` to the anchor or the `!text` file of `slot`, or return False."""
        scalar = tree.get_annotated(slot.container, slot.key)
        if slot.type is SlotType.ANCHOR and scalar.anchor:
            source, offset = scalar.anchor
            if node := self._get_editor(source).root.find_descendant(offset, SCALARS):
                node.new_value = value
            return bool(node)
        if not (scalar.origin and type(value) is str and is_read_unchanged(value)):
            return False
        # The common prefix and suffix stay, since their line endings may be mixed.
        start = _measure_common_prefix(scalar.value, value)
        suffix_length = _measure_common_prefix(scalar.value[start:][::-1], value[start:][::-1])
        text = value[start : len(value) - suffix_length]
        splice = Splice(start, len(scalar.value) - suffix_length, text)
        self._overlay.splice_file(self._usage.resolve_name(scalar.origin.file), [splice])
        return True

    def _override_merge(self, tree: Tree, slot: Slot, parent: Node, edit: ValueEdit) -> None:
        """Add a member to the mapping `parent` that overrides the merged key of `slot`."""
        source, keys = tree.get_position(slot.container)[0], [str(slot.key)]
        if not slot.subpath and edit.operation is Operation.SET:
            parent.add_key(keys[0], edit.value)
            return
        if not slot.subpath:  # a merge cannot omit a key, so it is expanded
            merge = next(child for child in parent.children if child.is_merge)
            self._check_no_aliases(source, merge)
            merge.is_removed, keys = True, list(slot.container)
        for key in keys:
            if (base := tree.trace_member(slot.container, key)[-1][0]) is not slot.container:
                node, base_source = self._get_node(tree, base, key), tree.get_position(base)[0]
                parent.add_key(key, self._copy_node(node, base_source, source))

    def _write_glob_file(self, tree: Tree, slot: Slot, edit: ValueEdit) -> bool:
        """Create or delete a file for `edit`, if each file in the glob of `slot` is one object."""
        neighbor = slot.container[slot.key]
        is_whole_file = (
            type(neighbor) is dict and len(tree.trace_member(slot.container, slot.key)) == 1
        )
        if slot.subpath or not is_whole_file:
            return False
        if len(self._usage.readers[self._usage.get_identity(tree, neighbor)]) != slot.use_count:
            return False
        source, overlay = tree.get_position(neighbor)[0], self._overlay
        if edit.operation is not Operation.INSERT:
            overlay.edited_files[self._usage.resolve_name(source.name)] = None
            return True
        source_path = Path(source.name)
        for declaration in edit.value:  # each gets the style, BOM and line endings of `source`
            text = self._get_editor(source).format_document(declaration)
            splice = Splice(0, len(source.text.rstrip("\n")), text)
            path = overlay.find_unused_path(source_path, build_slug(declaration["name"]))
            overlay.edited_files[path] = apply_splices(overlay.read_bytes(source_path), [splice])
        return True

    def _unshare_node(self, source: Source, node: Node, slot: Slot, edit: ValueEdit) -> None:
        """Replace the shared `node` by a copy that can take `edit`, or raise _RefusalError."""
        if node.style is Style.ALIAS:
            value, edited_keys = slot.container[slot.key], self._edited_alias_keys[node]
            is_override = len(slot.subpath) > 1 or edit.operation is Operation.SET
            edited_keys.update(slot.subpath[:1])
            if type(value) is dict and is_override and value.keys() - edited_keys:
                node.new_value = {MERGE_KEY: RawYaml(f"*{node.text}")}  # it shares the other keys
            else:
                target = self._get_editor(source).alias_targets[node.start]
                node.new_value = self._copy_node(target, source, source)
            return
        self._check_no_aliases(source, node)
        is_new_object = edit.operation is Operation.INSERT and slot.key in _OBJECT_LISTS
        if not (is_new_object and node.tag == "!include" and len(slot.subpath) == 1):
            reason = "this file is included elsewhere, so the change would need a copy of the file"
            raise _RefusalError(source, node, reason)
        node.new_value = [self._copy_node(node, source, source)]  # the object is added to this list

    def _check_no_aliases(self, source: Source, node: Node) -> None:
        """Raise _RefusalError if an alias outside `node` refers to an anchor in it."""
        last_aliases = self._get_editor(source).last_aliases
        for target in node.walk_subtree() if last_aliases else ():
            if target.anchor and last_aliases.get(target.start, 0) >= node.end:
                reason = f"aliases refer to the anchor &{target.anchor}, which would have to move"
                raise _RefusalError(source, target, reason)

    def _write_tables(self) -> None:
        manifests = {table: manifest for manifest in self._manifests for table in manifest.tables}
        tables_by_path = group_by(manifests, lambda table: self._usage.resolve_name(table.name))
        for path, row_writer in self._row_writers.items():
            tables = {table: manifests[table].tables[table] for table in tables_by_path[path]}
            for table, header, column in row_writer.write_file(path, tables, self._overlay):
                tree, columns = manifests[table].tree, table.options.columns or {}
                if header in columns:
                    self._get_node(tree, *tree.trace_member(columns, header)[-1]).new_value = column
                elif parent := self._find_container(tree, columns):
                    parent.add_key(header, column)
            self.refusals |= row_writer.refusals

    def _find_container(self, tree: Tree, container: Container) -> Node | None:
        """Return the node of `container`, or None for the list of a glob, which has no text."""
        source, start = tree.get_position(container)
        styles = MAPPINGS if type(container) is dict else LISTS
        return self._get_editor(source).root.find_descendant(start, styles)

    def _get_node(self, tree: Tree, container: Container, key: Key) -> Node:
        parent = self._find_container(tree, container)
        assert parent is not None
        return parent.get_child_at(tree.get_offset(container, key))

    def _get_editor(self, source: Source) -> Editor:
        if (path := self._usage.resolve_name(source.name)) not in self.editors:
            suffix = Path(source.name).suffix.lower()
            if suffix in (".json", ".jsonl", ".ndjson"):
                self.editors[path] = JsonEditor(source.text, is_json_lines=suffix != ".json")
            else:
                self.editors[path] = YamlEditor(source.text)
        return self.editors[path]

    def _copy_node(self, node: Node, source: Source, destination: Source) -> Json:
        """Return `node` of `source` as a value for `destination`, with its aliases and tags."""
        copy_child = partial(self._copy_node, source=source, destination=destination)
        value: Json = node.text
        if node.style is Style.ALIAS:
            target = self._get_editor(source).alias_targets[node.start]
            return RawYaml(f"*{node.text}") if source is destination else copy_child(target)
        if node.style in LISTS:
            value = list(map(copy_child, node.children))
        elif node.style in MAPPINGS:
            members = ((child.key.text, child) for child in node.children if child.key)
            value = {
                MERGE_KEY if child.is_merge else key: copy_child(child) for key, child in members
            }
        elif node.tag in _FILE_TAGS and source is not destination:
            path = Path(source.name).parent / node.text
            value = Path(os.path.relpath(path, Path(destination.name).parent)).as_posix()
        elif node.style is Style.PLAIN and not node.tag and not is_parsed_as_string(node.text):
            value = RawYaml(node.text or "null")
        return PrefixedValue(node.tag, value) if node.tag in (*_FILE_TAGS, "!var") else value


def _measure_common_prefix(old_text: str, new_text: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, old_text, new_text, strict=False)))
