"""Collects the edits of table rows into whole cases, and passes them to the table editor."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from copy import deepcopy
from pathlib import Path

from uip_evalsync.errors import Problem
from uip_evalsync.sources.edit.overlay import Overlay
from uip_evalsync.sources.edit.usage_index import Slot
from uip_evalsync.sources.edit.value_edits import Operation, ValueEdit
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.edit import RowEdit, edit_table
from uip_evalsync.sources.tree import Key, Tree
from uip_evalsync.values import Json, freeze_value


class RowWriter:
    """The edits of one CSV file or workbook."""

    def __init__(self) -> None:
        self.refusals: dict[Hashable, Problem] = {}
        self._rows: dict[Hashable, RowEdit] = {}
        self._origins: dict[Hashable, list[tuple[Key, Hashable]]] = defaultdict(list)
        """The field and the origin of each edit of a row or, under None, of the header."""
        self._evaluator_renames: dict[str, str] = {}

    def add_edit(self, tree: Tree, slot: Slot, edit: ValueEdit) -> None:
        """Add `edit` of a row, or of one of its fields or their keys, at `slot`."""
        table, offset = tree.get_position(slot.container)
        assert isinstance(table, Table)
        field, *keys = slot.subpath or ("",)
        if edit.operation is Operation.RENAME:
            self._evaluator_renames[str(keys[0])] = edit.value
            self._origins[None].append((field, edit.origin))
            if tree.get_position(slot.container[field])[0] is table:
                return  # the key is in the header, not in a :json cell
        row = RowEdit(table, offset, deepcopy(edit.case or slot.container) if field else None)
        if edit.operation is Operation.INSERT:
            row = RowEdit(table, None, edit.value[0])
        self._origins[_get_row_key(row)].append((field, edit.origin))
        case: Json = self._rows.setdefault(_get_row_key(row), row).case
        if not field or case is None:
            return
        if keys and not case.get(field):
            case[field] = {}
        parent, key = (case[field], keys[0]) if keys else (case, field)
        if edit.operation is Operation.SET:
            parent[key] = edit.value
        elif edit.operation is Operation.REMOVE:
            parent.pop(key, None)
        elif key in parent:
            parent[edit.value] = parent.pop(key)

    def write_file(
        self, path: Path, tables: Mapping[Table, Mapping[str, Json]], overlay: Overlay
    ) -> list[tuple[Table, str, str]]:
        """Edit `path` in `overlay`. Return the header and value of each new entry of `columns`."""
        rows = self._rows.values()
        result = edit_table(path, overlay.read_bytes(path), tables, rows, self._evaluator_renames)
        overlay.edited_files[path] = result.content
        for row, problem, refused_field in result.refusals:
            for field, origin in self._origins[row and _get_row_key(row)]:
                if refused_field in ("", field):
                    self.refusals[origin] = problem
        return result.columns


def _get_row_key(edit: RowEdit) -> Hashable:
    table, offset, case = edit
    return table, freeze_value(case) if offset is None else offset
