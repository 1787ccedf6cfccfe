"""Classify a grid's rows as cases, repeated headers or errors, and apply `where`."""

import re

from uip_evalsync.sources.tables.delimited import COMMENT, ERROR_VALUE, QUOTE_HINT, check_quotes
from uip_evalsync.sources.tables.grid import AnnotatedCell, CellError, Grid, Row, Worksheet
from uip_evalsync.sources.tables.header import Header
from uip_evalsync.sources.tables.paths import ColumnType, find_field, fold_label, strip_header
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import format_count

TOTAL = re.compile(
    r"\s*+((grand|sub)[ -]?)?(totals?|totale|totaal|summe|gesamt(summe|ergebnis)?|合計|合计)"
    r"\s*+(:\s*+\d*|\(\d+\))?\s*+",
    re.IGNORECASE,
)
_PATH_START = re.compile(r"\W?[\w ]+(\.\w|\[|:json)")
_EXCLUDE_HINT = "otherwise delete the row, or exclude it with `where`"


class RowSelection:
    """The rows of `grid` that are cases, given its `header`."""

    def __init__(self, grid: Grid, header: Header, is_mapped: bool) -> None:
        self._grid = grid
        self._header = header
        self._name_index = header.name_column.cell_index
        self._value_indexes = [column.cell_index for column in header.columns]
        self._folded_titles = {fold_label(header.titles[index]) for index in self._value_indexes}
        self._titled_indexes = header.note_indexes.union(self._value_indexes)
        self.errors: dict[tuple[int, str], list[tuple[Row, str]]] = {}
        """The row and message of each error, by column index and hint."""
        self.warnings: dict[int, str] = {}
        """By row number, why a selected row may be hidden or struck out in the sheet."""
        self.headers = [grid.header]
        """The header, and its repeats in concatenated files."""
        self.cases: list[Row] = []
        """The case rows, including those that `where` does not select."""
        for row in grid.title_rows:
            self._check_title_row(row, is_mapped)
        for row in filter(self._has_content, grid.rows):
            if self._is_header(row):
                self._add_repeated_header(row)
            else:
                self.cases.append(row)
        self._is_rectangular = len({len(row.cells) for row in self.cases}) == 1
        self.selected_rows = list(filter(self._select_row, self.cases))
        if grid.worksheet and grid.is_strict:
            self._check_appearance(grid.worksheet)
        is_last_selected = len(self.cases) > 1 and self.selected_rows[-1:] == self.cases[-1:]
        if is_last_selected and not grid.is_json_lines:
            self._check_last_row(*self.cases[-2:])

    def report_error(self, row: Row, index: int, message: str, hint: str) -> None:
        """Record an error at `index` of `row`. `{cell}` in `message` is replaced by the cell."""
        self.errors.setdefault((index, hint), []).append((row, message))

    def _check_title_row(self, row: Row, is_mapped: bool) -> None:
        """Report `row` if it is a case above the header, as results from sorting a whole sheet."""
        filled_indexes = list(filter(row.is_filled, self._value_indexes))
        if len(filled_indexes) < 2 or len(row.cells) <= self._value_indexes[-1]:
            return
        has_name = row.is_filled(self._name_index) and not self._has_title(row, self._name_index)
        is_title = row.cells[0].startswith("#") or row.cells[0].rstrip().endswith(":")
        # Custom headers may have a row of group titles above them.
        if not is_title and (has_name or not is_mapped):
            message = f"this looks like a case, but the header is in row {self._grid.header.number}"
            hint = "move it below the header; if it is a title, start it with #"
            self.report_error(row, filled_indexes[1], message, hint)

    def _has_title(self, row: Row, index: int) -> bool:
        title = normalize_name(self._header.titles[index])
        return normalize_name(strip_header(row.get_cell(index))) == title

    def _has_content(self, row: Row) -> bool:
        """Return whether `row` has a non-blank cell outside the note columns."""
        for index, cell in enumerate(row.cells):
            if cell.strip() and index not in self._header.note_indexes:
                return True
        return False

    def _is_header(self, row: Row) -> bool:
        """Return whether two cells of `row` are headers, or one if the table has one column."""
        titles = self._folded_titles
        # A fast pre-check, so that `fold_label` runs on few rows.
        cells = [normalize_name(cell.strip("\ufeff ").casefold()) for cell in row.cells]
        if titles.isdisjoint(cells):
            return False
        matches = {cell for cell in row.cells if fold_label(cell) in titles}
        matches |= {cell for cell in row.cells if find_field(cell) and _PATH_START.match(cell)}
        return len(matches) >= min(2, len(titles))

    def _add_repeated_header(self, row: Row) -> None:
        """Record `row` as a header, and report it if it differs from the first header."""
        indexes = self._header.read_indexes
        differing_indexes = [index for index in indexes if not self._has_title(row, index)]
        differing_indexes += self._list_untitled_indexes(row)
        if differing_indexes:
            message = "this row is a second header, which has {cell} here"
            hint = "use the same columns in the same order below each header, or separate files"
            self.report_error(row, differing_indexes[0], message, hint)
        elif self.cases and self._has_only_name(self.cases[-1]):
            message = f"this looks like the title of the header in row {row.number}"
            hint = "delete the title or, if it is a case, that second header"
            self.report_error(self.cases[-1], self._name_index, message, hint)
        self.headers.append(row)

    def _select_row(self, row: Row) -> bool:
        """Return whether `row` is valid and `where` selects it. Report its first error."""
        try:
            self._check_comment(row)
            self._check_width(row)
            check_quotes(self._grid, row)
            return self._matches_where(row)
        except CellError as error:
            self.report_error(row, *error.args)
            return False

    def _matches_where(self, row: Row) -> bool:
        """Return whether `where` selects `row`. Raise CellError for an error cell."""
        for index in self._header.where:
            cell = row.get_cell(index)
            if isinstance(cell, AnnotatedCell) and cell.error:
                raise CellError(index, *cell.error)
            if not self._header.is_label(index, cell):
                return False
        return True

    def _check_comment(self, row: Row) -> None:
        """Raise CellError if `row` was commented out with `#`, unless `where` excludes it."""
        grid, cell = self._grid, row.cells[0]
        if not COMMENT.match(cell) or ERROR_VALUE.fullmatch(cell):
            return
        is_text, quoting_hint = grid.text.startswith('"', row.start), 'put the cell in "quotes"'
        if grid.worksheet:
            # A workbook has no quotes, so only a name is checked, and `:text` allows it.
            is_text = self._name_index != 0 or self._header.name_column.type is not ColumnType.PLAIN
            quoting_hint = "end the column's path in :text"
        is_incomplete = len(row.cells) != len(self._header.titles)
        if grid.is_strict and not is_text and (is_incomplete or self._matches_where(row)):
            cause = "the row starts with #, but a table has no comments: it would be sent as a case"
            raise CellError(0, cause, f"delete the row; if the # is text, {quoting_hint}")

    def _check_width(self, row: Row) -> None:
        """Raise CellError if `row` lacks a cell that is read, or has one without a header."""
        width, expected_width = len(row.cells), len(self._header.titles)
        if width == expected_width == len(self._titled_indexes):
            return
        message = f"the row has {format_count(width, 'cell')} and the header {expected_width}"
        if untitled_indexes := self._list_untitled_indexes(row):
            detail = f": {message}" if width > expected_width else ""
            hint = "add a header to the column (# marks a note)"
            hint += f", or {QUOTE_HINT}" if self._grid.delimiter else ""
            raise CellError(untitled_indexes[0], f"{{cell}} has no header above it{detail}", hint)
        # An unquoted delimiter before an empty last cell adds an extra cell to only some rows.
        has_extra_cell = width > expected_width and not self._is_rectangular
        if has_extra_cell or width <= self._value_indexes[-1]:
            hint = f"write a cell for each column in every row, even if empty, and {QUOTE_HINT}"
            raise CellError(min(width, expected_width), message, hint)

    def _list_untitled_indexes(self, row: Row) -> list[int]:
        """Return the indexes of the non-blank cells of `row` that have no header."""
        filled_indexes = filter(row.is_filled, range(len(row.cells)))
        return [index for index in filled_indexes if index not in self._titled_indexes]

    def _check_appearance(self, sheet: Worksheet) -> None:
        """Report the selected rows that are hidden, merged or struck out in `sheet`."""
        name_ranges = set()
        for row in self.selected_rows:
            if row.number in sheet.hidden_rows:
                hint = f"unhide it if it is a case; {_EXCLUDE_HINT}"
                self.report_error(row, self._name_index, "the row is hidden", hint)
            if name_range := sheet.merged_ranges.get((row.number, self._name_index)):
                if name_range in name_ranges:
                    message = f"the case's name is merged over several rows, as {name_range}"
                    hint = "a case is one row: join the rows, or unmerge the cells and name each"
                    self.report_error(row, self._name_index, message, hint)
                name_ranges.add(name_range)
        if not (sheet.struck_cells or sheet.warnings):
            return
        for row in (self._grid.header, *self.selected_rows):
            for index in self._header.read_indexes:
                if warning := sheet.warnings.get((row.number, index)):
                    self.warnings[row.number] = warning
                if cause := sheet.struck_cells.get((row.number, index)):
                    hint = f"remove the struck-out text or its strikethrough; {_EXCLUDE_HINT}"
                    self.report_error(row, index, cause, hint)
                    break

    def _check_last_row(self, previous_row: Row, row: Row) -> None:
        """Report `row`, which follows `previous_row`, if it is a totals row or a footer."""
        name = row.cells[self._name_index]
        hint = "delete the row; if it is a case, move it up"
        # "Sum" is also a plausible case name, but a case has values in the same columns.
        expected_indexes = filter(previous_row.is_filled, self._value_indexes)
        has_missing_values = not all(map(row.is_filled, expected_indexes))
        if TOTAL.fullmatch(name) or (fold_label(name) == "sum" and has_missing_values):
            message = "{cell} looks like a row of totals, not a case"
            self.report_error(row, self._name_index, message, hint)
        elif self._has_only_name(row) and row.number > previous_row.number + 1:
            message = "{cell} looks like a note below the table"
            self.report_error(row, self._name_index, message, hint)

    def _has_only_name(self, row: Row) -> bool:
        filled_indexes = list(filter(row.is_filled, self._value_indexes))
        return len(self._value_indexes) > 1 and filled_indexes == [self._name_index]
