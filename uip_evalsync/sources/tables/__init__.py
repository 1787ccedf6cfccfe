"""Convert a grid's rows into evaluations. A cell is text unless its header ends in `:json`."""

import re
from bisect import bisect_left, bisect_right
from functools import cached_property

from uip_evalsync.errors import Location, ManifestError, Problem
from uip_evalsync.sources.json_parser import parse_json
from uip_evalsync.sources.limits import MAX_DEPTH
from uip_evalsync.sources.scalars import parse_plain_scalar
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables.grid import AnnotatedCell, CellError, Grid, Row
from uip_evalsync.sources.tables.header import Column, Header
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tables.paths import (
    ColumnPath,
    ColumnType,
    fold_label,
    format_path,
    is_json_like,
)
from uip_evalsync.sources.tables.rows import RowSelection
from uip_evalsync.sources.tree import (
    INVALID,
    AnnotatedValue,
    LimitExceededError,
    Tree,
    build_value_limit_error,
)
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import Json, JsonObject

# In an :escaped column, this starts a cell that is read as in a :json column.
JSON_ESCAPE = "':json"
# The offset of a cell is its row number times this, plus its column index.
_ROW_STRIDE = 2**32
_BLANK = AnnotatedValue("", literal="")
# Most :json cells are such numbers, which round-trip through a float and need no JSON parser.
_SHORT_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{1,6})?")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_JSON_HINTS = {
    r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$": 'to send it as text, drop :json or add "quotes"',
    r"[-+]?[\d. '\xa0]*,[\d,.]*$": "a JSON number has a decimal point and no comma: 1300.5",
    r"[-+]?0\d+$": 'a JSON number has no leading zero: for text, drop :json or write "007"',
    r"[-+$€£]?\s*\d[\d.,]*\s*[%$€£]?$": "a JSON number is only digits: 0.15, not 15% or $15",
    r".*[\u201c\u201d\u201e]": 'replace the curly quotes with straight ones (")',
    r"'|[\[{].*('|\b(True|False|None)\b)": 'JSON has "double quotes", true, false and null',
    r'[^\[{"]': 'text in a :json cell needs "quotes"; for a column of text, drop :json',
    "": 'check its brackets, commas and quotes; JSON is as in {"a": [1, true, "text"]}',
}
_MAX_LISTED_ROWS = 10

type _Mapping = tuple[JsonObject, list[int]]
"""A mapping in a case, with the offsets of its keys."""


class Table(Source):
    """The cases in `grid`, with the columns and rows that the `options` of an `!include` select."""

    def __init__(self, grid: Grid, options: IncludeOptions, depth: int = 0) -> None:
        super().__init__(grid.name, grid.text, is_strict=grid.is_strict)
        self.grid = grid
        self.options = options
        self._depth = depth
        self._header_offset = grid.header.number * _ROW_STRIDE
        self.header = Header(grid, options, MAX_DEPTH - depth - 1)
        if self.is_strict:
            self._check_value_count()
        self.rows = RowSelection(grid, self.header, is_mapped=bool(options.columns))
        self.cases: dict[int, JsonObject] = {}
        """The selected cases, by the offset of their rows."""
        self._layout: list[tuple[Column, ColumnPath, str, bool]] = []
        """Each column with its parent path, its key, and whether a cell's text is its value."""
        columns = self.header.columns
        if options.name_from:
            columns = [self.header.name_column._replace(path=("name",)), *columns]
        for column in columns:
            is_nested = column.cell_index in self.header.parent_indexes
            is_text = column.type is not ColumnType.JSON and not is_nested
            self._layout.append((column, column.path[:-1], column.path[-1], is_text))

    def get_location(self, offset: int) -> Location:
        return self.grid.locate_cell(*divmod(offset, _ROW_STRIDE))

    def get_key_location(self, offset: int) -> Location:
        return self.get_location(self._header_offset + offset % _ROW_STRIDE)

    def get_row(self, offset: int) -> Row:
        return self.rows.cases[bisect_left(self.rows.cases, (offset // _ROW_STRIDE,))]

    def read_cases(self, tree: Tree) -> list[Json]:
        """Return the cases and record them in `tree`. Raise ManifestError for invalid rows."""
        if not self.rows.cases:
            message = "there are no rows below the header"
            raise self.build_error(self._header_offset, message, "add a case")
        for row in self.rows.selected_rows:
            self.cases[row.number * _ROW_STRIDE] = self._build_case(row, tree)
        if self.rows.errors:
            raise ManifestError(*(self._merge_errors(*key) for key in self.rows.errors))
        cases: list[Json] = list(self.cases.values())
        tree.record_container(cases, self, self._header_offset, list(self.cases))
        return cases

    def describe_where_columns(self) -> str:
        """Return a hint that lists the texts in the columns of `where`."""
        hints = []
        for index in self.header.where:
            texts = dict.fromkeys(fold_label(row.get_cell(index))[:40] for row in self.rows.cases)
            visible_texts = [text for text in texts if not self.header.is_secret(index, text)]
            hints.append(f"{self.grid.describe_column(index)} has {format_list(visible_texts, 10)}")
        return "; ".join(hints)

    def _check_value_count(self) -> None:
        """Raise LimitExceededError before any case is built, counting unselected rows too."""
        columns, rows = self.header.columns, self.grid.rows
        prefixes = {column.path[:end] for column in columns for end in range(len(column.path) + 1)}
        value_count = len(rows) * len(prefixes)
        for column in columns:
            if column.type is ColumnType.JSON and value_count <= self.max_values:
                text = "\n".join(row.get_cell(column.cell_index) for row in rows)
                value_count += _JSON_STRING.sub("", text).count(",") if "," in text else 0
        if value_count > self.max_values:
            raise build_value_limit_error(self, self._header_offset)

    @cached_property
    def _rows_with_output(self) -> set[int]:
        """The numbers of the selected rows that declare any expected output."""
        columns = [column for column in self.header.columns if column.path[0] == "expectedOutput"]
        rows = self.rows.selected_rows
        return {row.number for row in rows if any(column.has_value(row) for column in columns)}

    def _build_case(self, row: Row, tree: Tree) -> JsonObject:
        """Return the case in `row`, and record the locations of its values in `tree`."""
        row_offset = row.number * _ROW_STRIDE
        case: JsonObject = {}
        mappings: dict[ColumnPath, _Mapping] = {(): (case, [])}
        for column, parent_path, key, is_text in self._layout:
            value: Json = row.cells[column.cell_index]
            # Fast path: most cells are plain text, which needs none of the other checks.
            if not (is_text and type(value) is str and value[:1].isalnum()):
                try:
                    value = self._read_cell(row, column, tree)
                except CellError as error:
                    self.rows.report_error(row, *error.args)
                    continue
                if value is INVALID:
                    continue
            offset = row_offset + column.cell_index
            if parent_path not in mappings:
                _add_mapping(mappings, parent_path, offset)
            mapping, offsets = mappings[parent_path]
            mapping[key] = value if type(value) is str else tree.unwrap_value(mapping, key, value)
            offsets.append(offset)
        for mapping, offsets in mappings.values():
            offset = row_offset if mapping is case else offsets[0]
            tree.record_container(mapping, self, offset, offsets)
        return case

    def _read_cell(self, row: Row, column: Column, tree: Tree) -> Json:
        """Return the value of `column` in `row`, or INVALID to omit its key, or raise CellError."""
        index, path, column_type, _ = column
        text = row.cells[index]
        if isinstance(text, AnnotatedCell):
            is_number = column_type is ColumnType.JSON and text.number
            if text.error and not is_number:
                raise CellError(index, *text.error)
            text = text.number if is_number else str(text)
        parent_indexes = list(filter(row.is_filled, self.header.parent_indexes.get(index, ())))
        if not text.strip():
            if path == ("name",):
                raise CellError(index, "the name is empty", "name every case")
            if column_type is ColumnType.JSON or parent_indexes or path == ("renamedFrom",):
                return INVALID
            if path[0] == "expectedOutput" and row.number not in self._rows_with_output:
                return INVALID
            return text or _BLANK
        if parent_indexes:
            message = f"{self.grid.describe_column(parent_indexes[0])} sets this value too"
            raise CellError(index, message, "fill in only one of the two")
        if column_type is ColumnType.JSON:
            return self._parse_json_cell(row, column, text, tree)
        if column_type is ColumnType.ESCAPED:
            marker, _, json_text = text.partition(" ")
            if marker != JSON_ESCAPE:
                return text.removeprefix("'")
            return self._parse_json_cell(row, column, json_text, tree) if json_text else INVALID
        if column_type is ColumnType.PLAIN and is_json_like(text, path):
            header = format_path(path)
            hint = f"write {header}:json to send JSON values, or {header}:text to send text"
            raise CellError(index, "{cell} is JSON, in a text column", hint)
        return text

    def _parse_json_cell(self, row: Row, column: Column, text: str, tree: Tree) -> Json:
        """Parse `text`, the cell of `column` in `row`, into `tree`, or raise CellError."""
        literal = text.strip().lower()
        if literal in ("true", "false"):
            return literal == "true"
        if _SHORT_NUMBER.fullmatch(literal):
            return AnnotatedValue(parse_plain_scalar(literal), literal=literal)
        index, problem_count = column.cell_index, len(tree.problems)
        source = _CellSource(self, row.number * _ROW_STRIDE + index, text)
        try:
            value = parse_json(source, tree, self._depth + len(column.path) + 1)
            if len(tree.problems) == problem_count:
                return value
        except LimitExceededError:
            raise
        except ManifestError as error:
            tree.problems += error.problems
        _, message, hint, _ = tree.problems[problem_count]
        del tree.problems[problem_count:]
        if self.header.is_secret(index, text):  # the parser's message may quote the value
            message, hint = "not valid JSON, or a number that would be rounded", ""
        prefix = text.strip()[:200]
        hints = (hint for pattern, hint in _JSON_HINTS.items() if re.match(pattern, prefix))
        raise CellError(index, f"{{cell}}: {message}", hint or next(hints))

    def _merge_errors(self, index: int, hint: str) -> Problem:
        """Return one problem that lists the rows whose error in the column `index` has `hint`."""
        errors = self.rows.errors[index, hint]
        row, message = errors[0]
        cell = row.get_cell(index)
        quoted_cell = "[hidden]" if self.header.is_secret(index, cell) else f"{cell!r:.40}"
        message = message.replace("{cell}", quoted_cell, 1)
        if (line_number := bisect_right(self.line_starts, row.start)) > row.number:
            message += f" (line {line_number} of the file)"
        if len(errors) > 1:
            row_numbers = ", ".join(str(row.number) for row, _ in errors[:_MAX_LISTED_ROWS])
            ellipsis = ", ..." if len(errors) > _MAX_LISTED_ROWS else ""
            message += f" (in {format_count(len(errors), 'row')}: {row_numbers}{ellipsis})"
        return self.grid.build_problem(row.number, index, message, hint)


class _CellSource(Source):
    """The `text` of the :json cell at `offset` of `table`. Every value has the cell's location."""

    def __init__(self, table: Table, offset: int, text: str) -> None:
        super().__init__(table.name, text, is_strict=table.is_strict)
        self._table = table
        self._offset = offset

    def get_location(self, offset: int) -> Location:
        return self._table.get_location(self._offset)

    def build_syntax_error(self, offset: int, message: str, hint: str) -> ManifestError:
        return self.build_error(offset, message)


def _add_mapping(mappings: dict[ColumnPath, _Mapping], path: ColumnPath, offset: int) -> None:
    """Add `path` and its missing parents to `mappings`, for the cell at `offset`."""
    parent_path, key = path[:-1], path[-1]
    if parent_path not in mappings:
        _add_mapping(mappings, parent_path, offset)
    parent, offsets = mappings[parent_path]
    parent[key] = {}
    offsets.append(offset)
    mappings[path] = parent[key], []
