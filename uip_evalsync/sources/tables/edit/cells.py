"""Encode a case's values as the cells of a table's columns."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from uip_evalsync.kinds import MERGED_DEFAULT_FIELDS
from uip_evalsync.model.plans import ABSENT, get_value_at
from uip_evalsync.sources.source import is_read_unchanged
from uip_evalsync.sources.tables import JSON_ESCAPE, Table, paths
from uip_evalsync.sources.tables.delimited import COMMENT
from uip_evalsync.sources.tables.grid import Row
from uip_evalsync.sources.tables.header import Column
from uip_evalsync.sources.tables.paths import TEXT_FIELDS, ColumnPath, ColumnType
from uip_evalsync.sources.tables.rows import TOTAL
from uip_evalsync.values import Json, JsonObject, is_empty, is_json_equal

_CRITERIA = "evaluationCriterias"
# East Asian versions of Excel also start a formula at the full-width forms.
_FORMULA = re.compile(r"\s*(?!-\d+(\.\d+)?\Z)[-+=@\uff0d\uff0b\uff1d\uff20]|\t")


class Cell(NamedTuple):
    """The content to write into one cell."""

    text: str = ""
    type: ColumnType = ColumnType.PLAIN
    """The narrowest column type that reads `text` as the intended value."""
    value: Json = None
    """The value of a :json cell. A workbook stores numbers and booleans natively."""

    @property
    def unescaped_text(self) -> str:
        return self.text.removeprefix("'") if self.type is ColumnType.ESCAPED else self.text

    def escape_apostrophe(self, column_type: ColumnType) -> Cell:
        """Return the cell with a leading apostrophe doubled, if `column_type` would drop it."""
        is_unescaped = self.type is not ColumnType.ESCAPED and self.text.startswith("'")
        if is_unescaped and column_type is ColumnType.ESCAPED:
            return Cell(f"'{self.text}", column_type)
        return self


def encode_json_cell(value: Json) -> Cell:
    text = "" if value is ABSENT else json.dumps(value, ensure_ascii=False)
    return Cell(text, ColumnType.JSON, value)


def encode_text_cell(value: Json, path: ColumnPath, is_workbook: bool) -> Cell:
    """Return `value` as a non-blank cell of the text column `path`, never as a formula."""
    # The comma prevents whitespace, which is valid in a cell, from counting as an empty file.
    if type(value) is not str or not value or not is_read_unchanged(f"{value},"):
        return Cell(f"{JSON_ESCAPE} {encode_json_cell(value).text}".rstrip(), ColumnType.ESCAPED)
    is_name = path == ("name",)
    if (not is_workbook and _FORMULA.match(value)) or (is_name and TOTAL.fullmatch(value)):
        return Cell(f"'{value}", ColumnType.ESCAPED)
    is_comment = is_workbook and is_name and COMMENT.match(value)
    is_ambiguous = is_comment or paths.is_json_like(value, path)
    return Cell(value, ColumnType.TEXT if is_ambiguous else ColumnType.PLAIN)


class ColumnLayout:
    """The columns that `table` reads, before and after the edits."""

    def __init__(
        self, table: Table, defaults: Mapping[str, Json], renames: Mapping[str, str]
    ) -> None:
        """`defaults` are those of the table's set, and `renames` maps evaluators to new names."""
        self.table = table
        criteria = defaults.get(_CRITERIA) or {}
        criteria = {renames.get(name, name): criteria[name] for name in criteria}
        self._defaults = {**defaults, _CRITERIA: criteria}
        self._old_columns = {column.cell_index: column for column in table.header.columns}
        self.columns = dict(self._old_columns)
        for index, column in self._old_columns.items():
            field, *keys = column.path
            if field == _CRITERIA and keys and keys[0] in renames:
                self.columns[index] = column._replace(path=(field, renames[keys[0]], *keys[1:]))

    def build_column(self, path: ColumnPath, index: int) -> Column:
        """Return a new column for `path` at `index`, in which a blank cell omits the key."""
        column_type = ColumnType.PLAIN if path[0] in TEXT_FIELDS else ColumnType.JSON
        title = paths.format_path(path) + column_type
        while title in self.table.header.titles:
            title += " (new)"  # only a note of a table with `columns` can have this title
        return Column(index, path, column_type, title)

    def list_changed_columns(self) -> list[Column]:
        return sorted(set(self.columns.values()).difference(self._old_columns.values()))

    def list_mapping_edits(self) -> list[tuple[Table, str, str]]:
        """Return the table, header and path of each entry to set in the table's `columns`."""
        columns = self.list_changed_columns() if self.table.options.columns else []
        return [(self.table, column.title, self.format_column(column)) for column in columns]

    def format_column(self, column: Column) -> str:
        """Return the path and type of `column`, preserving the source text of an unchanged path."""
        old_column, mapping = self._old_columns.get(column.cell_index), self.table.options.columns
        if not old_column or old_column.path != column.path:
            return paths.format_path(column.path) + column.type
        path_text = str(mapping[column.title]) if mapping else column.title
        return paths.replace_type_suffix(path_text, column.type)

    def encode_changes(self, offset: int | None, case: JsonObject) -> dict[ColumnPath, Cell]:
        """Return the cells that turn the row at `offset`, or a new one, into `case`."""
        row = Row(0, []) if offset is None else self.table.get_row(offset)
        old_values = {}
        for index, column in self._old_columns.items():
            if offset is not None and column.has_value(row):
                value = get_value_at(self.table.cases[offset], column.path)
                if self._is_significant(column.path, value):
                    old_values[self.columns[index].path] = value
        values = self._split_case(row, case)
        columns = {column.path: column for column in self.columns.values()}
        cells = {}
        for path in columns | values:
            value = values.get(path, ABSENT)
            is_unchanged = is_json_equal(value, old_values.get(path, ABSENT))
            column = columns.get(path) or self.build_column(path, 0)
            if column.type is ColumnType.JSON:
                if not is_unchanged:
                    cells[path] = encode_json_cell(value)
            # The meaning of a blank text cell depends on the other cells of its row.
            elif value in (ABSENT, "") and self._is_read_from_blank(path, values):
                # A cell that is already blank is not written: another set may have edited it.
                if path in columns and (offset is None or column.has_value(row)):
                    cells[path] = Cell()
            elif value in (ABSENT, "") or not is_unchanged:
                cells[path] = encode_text_cell(value, path, bool(self.table.grid.worksheet))
        return cells

    def _split_case(self, row: Row, case: JsonObject) -> dict[ColumnPath, Json]:
        """Return the values of `case` by column path, for `row`. Some may need a new column."""
        column_paths = {column.path for column in self.columns.values()}
        parents = {path[:length] for path in column_paths for length in range(1, len(path))}
        # A non-blank :json cell contains all of its children.
        parents -= {self.columns[index].path for index in filter(row.is_filled, self._old_columns)}

        def split_value(path: ColumnPath, value: Json) -> Iterator[tuple[ColumnPath, Json]]:
            is_new_field = len(path) == 1 and path not in column_paths
            if type(value) is dict and value and (path in parents or is_new_field):
                for key, child in value.items():
                    yield from split_value((*path, key), child)
            elif self._is_significant(path, value):
                yield path, value

        fields = [field for field in case if field != "name" or not self.table.options.name_from]
        values: dict[ColumnPath, Json] = {}
        for field in fields:
            values.update(split_value((field,), case[field]))
        return values

    def _is_read_from_blank(self, path: ColumnPath, values: dict[ColumnPath, Json]) -> bool:
        """Return whether a blank text cell reads as the "" or ABSENT of `values` at `path`."""
        if any(path[:length] in values for length in range(1, len(path))):
            return True
        scope = path[:2] if path[0] in MERGED_DEFAULT_FIELDS else path[:1]  # a default's path
        if path[0] != "expectedOutput" and get_value_at(self._defaults, scope) is ABSENT:
            return path in values or path[0] in TEXT_FIELDS
        siblings = [values[key] for key in values if key[: len(scope)] == scope]
        return any(value != "" for value in siblings) if path in values else not siblings

    def _is_significant(self, path: ColumnPath, value: Json) -> bool:
        """Return False if `value` is an empty field at `path` that equals an omitted one."""
        if len(path) > 1 or not is_empty(value) or path[0] == "simulations":
            return True
        return path[0] in self._defaults and path[0] not in MERGED_DEFAULT_FIELDS
