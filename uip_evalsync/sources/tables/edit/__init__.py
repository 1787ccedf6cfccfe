"""Write changed, new and removed cases into the rows of a CSV file or a workbook."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import Problem
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.edit.cells import Cell, ColumnLayout
from uip_evalsync.sources.tables.edit.changes import Cells, GridChanges
from uip_evalsync.sources.tables.edit.delimited import DelimitedWriter
from uip_evalsync.sources.tables.grid import CellError
from uip_evalsync.sources.tables.header import Column
from uip_evalsync.sources.tables.paths import ColumnPath, ColumnType, widen_type
from uip_evalsync.values import Json, JsonObject, group_by
lazy from uip_evalsync.sources.tables.edit.workbook import WorkbookWriter


class RowEdit(NamedTuple):
    table: Table
    row: int | None
    """The offset of a case of `table`. None adds a row."""
    case: JsonObject | None
    """The whole case, without the values that defaults supply. None removes the row."""


type Refusal = tuple[RowEdit | None, Problem, str]
"""The edit (None for a renamed evaluator), the cause, and the unwritten field ("" for all)."""


class TableEdit(NamedTuple):
    content: bytes
    columns: list[tuple[Table, str, str]]
    """The header and the path of each entry to set in a table's `columns`."""
    refusals: list[Refusal]


def edit_table(
    path: Path,
    content: bytes,
    tables: Mapping[Table, Mapping[str, Json]],
    edits: Collection[RowEdit],
    evaluator_renames: Mapping[str, str],
) -> TableEdit:
    """Return `content`, the file at `path`, with those of `edits` that can be written.

    `tables` maps every `!include` of the file to the `defaults` of its eval set.
    """
    writer: WorkbookWriter | DelimitedWriter
    if any(table.grid.worksheet for table in tables):
        writer = WorkbookWriter(path, content, tables)
    else:
        writer = DelimitedWriter(content, list(tables))
    editors: dict[Table, _TableEditor] = {}
    for changes in writer.grid_changes:
        peers: list[_TableEditor] = []
        for table in changes.tables:
            layout = ColumnLayout(table, tables[table], evaluator_renames)
            editors[table] = _TableEditor(layout, changes, peers)
            peers.append(editors[table])
    for editor in editors.values():
        editor.rename_headers()
    for edit in edits:
        if edit.case is not None:
            editors[edit.table].write_case(edit, edit.case)
    # Removals come last, since a new row may replace a table's only case.
    removals = {(edit.table, edit.row) for edit in edits if edit.case is None}
    for edit in edits:
        if edit.case is None and edit.row is not None:
            editors[edit.table].remove_case(edit, edit.row, removals)
    columns = [*editor.layout.list_mapping_edits() for editor in editors.values()]
    refusals = [refusal for editor in editors.values() for refusal in editor.refusals]
    return TableEdit(writer.build_content(), columns, refusals)


class _TableEditor:
    """Converts the edits of one table into `changes`. `peers` edit the tables of the same grid."""

    def __init__(
        self, layout: ColumnLayout, changes: GridChanges, peers: list[_TableEditor]
    ) -> None:
        self.layout = layout
        self.refusals: list[Refusal] = []
        self._table = layout.table
        self._header = layout.table.header
        self._changes = changes
        self._peers = peers
        self._case_count = len(layout.table.cases)

    def rename_headers(self) -> None:
        """Write the headers of the columns whose evaluator was renamed."""
        for column in self.layout.list_changed_columns():
            with self._record_refusal(None, column.path[0]):
                self._changes.write_cells(self._build_header_cells(column))

    def write_case(self, edit: RowEdit, case: JsonObject) -> None:
        """Write `case` into a new row, or each of its fields into the row of `edit`."""
        name_index, name_path, *_ = self._header.name_column
        with self._record_refusal(edit):
            if str(get_value_at(case, name_path)).strip() != str(case["name"]).strip():
                cause = "by `nameFrom`, one cell would have to contain both this value and the name"
                hint = "make them equal on the service, or add a `name` column to the table"
                raise CellError(name_index, cause, hint)
            cells = self.layout.encode_changes(edit.row, case)
            if edit.row is None:
                self._add_case(cells)
                self._case_count += 1
                return
            for field, paths in group_by(cells, lambda path: path[0]).items():
                field_cells = {path: cells[path] for path in paths}
                is_name_source = self._table.options.name_from and name_path[0] == field
                with self._record_refusal(edit, "" if is_name_source else field):
                    self._write_row(self._table.get_row(edit.row).number, field_cells, {})

    def remove_case(
        self, edit: RowEdit, offset: int, removals: set[tuple[Table, int | None]]
    ) -> None:
        """Remove the case at `offset`, or only its label if a table outside `removals` reads it."""
        row_number, header = self._table.get_row(offset).number, self._header
        layouts = [peer.layout for peer in self._peers if offset in peer.layout.table.cases]
        note_indexes = [index for index in header.where if index in header.note_indexes]
        label_indexes = [index for index in note_indexes if not header.is_label(index, "")]
        with self._record_refusal(edit):
            if self._case_count == 1:
                raise CellError(0, "a table cannot be left without a case", "")
            if all((layout.table, offset) in removals for layout in layouts):
                indexes = {index for layout in layouts for index in layout.columns}
                self._changes.remove_case(row_number, sorted(indexes))
            elif label_indexes:
                self._changes.write_cells({(row_number, label_indexes[0]): Cell()})
            else:
                raise CellError(header.name_column.cell_index, "another set reads this row too", "")
            self._case_count -= 1

    @contextmanager
    def _record_refusal(self, edit: RowEdit | None, field: str = "") -> Iterator[None]:
        """Convert a CellError into a refusal of `field` of `edit`."""
        try:
            yield
        except CellError as error:
            index, cause, hint = error.args
            row = self._table.get_row(edit.row) if edit and edit.row else self._table.grid.header
            problem = Problem(self._table.grid.locate_cell(row.number, index), cause, hint)
            self.refusals.append((edit, problem, field))

    def _add_case(self, cells: dict[ColumnPath, Cell]) -> None:
        """Add a row of `cells` or, if another set already has that row, set its `where` cells."""
        changes, where = self._changes, self._header.where
        texts = {}
        for index, column in self.layout.columns.items():
            cell = cells.get(column.path, Cell())
            if index in where and not cell.text:
                # The service stores no tags, so setting them causes no drift.
                cell = Cell(where[index][0]) if column.path == ("tags",) else cell
                cells[column.path] = cell
            texts[index] = cell.escape_apostrophe(column.type).text
        labels = {index: where[index][0] for index in where if index not in texts}
        row_numbers = changes.row_numbers_by_name[texts[self._header.name_column.cell_index]]
        for row_number in row_numbers:
            is_equal = all(changes.get_text(row_number, index) == texts[index] for index in texts)
            is_deselected = any(
                table.header.is_label(index, changes.get_text(row_number, index))
                and not table.header.is_label(index, labels[index])
                for table in changes.tables
                for index in labels.keys() & table.header.where
            )
            if is_equal and not is_deselected:
                self._write_row(row_number, cells, labels)
                return
        row_number = changes.find_free_row()
        self._write_row(row_number, cells, labels)
        row_numbers.append(row_number)

    def _write_row(
        self, row_number: int, cells: dict[ColumnPath, Cell], labels: dict[int, str]
    ) -> None:
        """Write `cells` and `labels` into `row_number` atomically, adding or retyping columns."""
        new_cells = {(row_number, index): Cell(text) for index, text in labels.items()}
        column_changes: list[tuple[_TableEditor, Column]] = []
        free_indexes = count(self._changes.width)
        columns = self._collect_columns()
        for path, cell in cells.items():
            old_column = columns.get(path) or self.layout.build_column(path, next(free_indexes))
            column = old_column._replace(type=widen_type(old_column.type, cell.type))
            index = column.cell_index
            is_filter_column = index in self._header.where
            if is_filter_column and not self._header.is_label(index, cell.unescaped_text):
                raise CellError(index, "`where` would not select the row with this value", "")
            if column != self.layout.columns.get(index):
                column_changes += self._share_column(column)
            if column.type is ColumnType.ESCAPED and column != old_column:
                new_cells.update(self._changes.iterate_escaped_cells(index))
            new_cells[row_number, index] = cell.escape_apostrophe(column.type)
        for editor, column in column_changes:
            new_cells |= editor._build_header_cells(column)
        self._changes.write_cells(new_cells)
        for editor, column in column_changes:
            editor.layout.columns[column.cell_index] = column

    def _collect_columns(self) -> dict[ColumnPath, Column]:
        """Return the table's columns by path, and those that its peers have added."""
        columns = [column for peer in self._peers for column in peer.layout.columns.values()]
        old_width = len(self._header.titles)
        new_columns = [column for column in columns if column.cell_index >= old_width]
        return {column.path: column for column in (*new_columns, *self.layout.columns.values())}

    def _share_column(self, column: Column) -> Iterator[tuple[_TableEditor, Column]]:
        """Yield each editor that the new or retyped `column` affects, with its updated column."""
        is_new = column.cell_index >= len(self._header.titles)
        for editor in self._peers:
            if old_column := editor.layout.columns.get(column.cell_index):
                if widen_type(old_column.type, column.type) is not old_column.type:
                    yield editor, old_column._replace(type=column.type)
            # Without `columns`, an `!include` reads every column of the file.
            elif is_new and (editor is self or not editor.layout.table.options.columns):
                yield editor, column

    def _build_header_cells(self, column: Column) -> Cells:
        """Return the header cells of `column`. With `columns`, an existing one is unchanged."""
        is_mapped = self._table.options.columns
        if is_mapped and column.cell_index < self._changes.width:
            return {}
        cell = Cell(column.title if is_mapped else self.layout.format_column(column))
        return {(row.number, column.cell_index): cell for row in self._changes.headers}
