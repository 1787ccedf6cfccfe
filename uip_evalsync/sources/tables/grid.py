"""The raw rows and cells of a table, before its header is parsed."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from uip_evalsync.errors import CellLocation, Location, Problem

# A row is slower to process than a cell, so narrow tables need a limit below the value limit.
MAX_ROWS = 500_000


class Row(NamedTuple):
    """One row of a grid, with the text of each cell."""

    number: int
    """The row number in a spreadsheet, where a cell with line breaks is still one row."""
    cells: list[str]
    start: int = 0
    end: int = 0
    """The span of the row in the file's text, without the line ending."""

    @property
    def size(self) -> int:
        """The approximate length of the row in a CSV file."""
        return len(self.cells) + sum(map(len, self.cells))

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def is_filled(self, index: int) -> bool:
        return bool(self.get_cell(index).strip())


class CellError(Exception):
    """A cell cannot be read or written. The arguments are its column index, a message, a hint."""


class AnnotatedCell(str):
    """The text of a cell that also has a numeric value or an error."""

    number: str
    """The value under a `:json` header, if the cell is numeric."""
    error: tuple[str, ...]
    """The message and hint to report if the cell is read. `{cell}` is replaced by the text."""

    def __new__(cls, text: str, *error: str, number: str = "") -> AnnotatedCell:
        cell = super().__new__(cls, text)
        cell.number, cell.error = number, error
        return cell


class CellStyle(NamedTuple):
    id: int = 0
    """The `s` attribute of the cells that have this style."""
    number_format: str | None = "General"
    """None for a built-in format that depends on Excel's language."""
    is_struck: bool = False


@dataclass
class Worksheet:
    """One sheet of a workbook. Cells are keyed by row number and column index."""

    part_name: str
    epoch: datetime
    default_style: CellStyle
    rows: list[Row] = field(default_factory=list)
    """The non-empty rows, padded to one width."""
    styles: dict[int, dict[int, CellStyle]] = field(default_factory=lambda: defaultdict(dict))
    """Omits the cells that have `default_style`. The style of a whole column is in row 0."""
    merged_ranges: dict[tuple[int, int], str] = field(default_factory=dict)
    """The range, such as `B2:B3`, that covers each merged cell of `rows`."""
    struck_cells: dict[tuple[int, int], str] = field(default_factory=dict)
    """The message for each cell that is struck out."""
    warnings: dict[tuple[int, int], str] = field(default_factory=dict)
    """The message for each cell that a rule, which cannot be evaluated, may hide or strike out."""
    hidden_rows: set[int] = field(default_factory=set)
    """The numbers of the rows that are hidden manually, not by a filter or a collapsed group."""


@dataclass
class Grid:
    """The header and rows of the CSV file, JSON Lines file or sheet that is called `name`."""

    name: str
    is_strict: bool
    """False for a file of a commit, which skips the checks added since 0.2."""
    title_rows: list[Row]
    """The rows above the header."""
    header: Row
    rows: list[Row]
    text: str = ""
    delimiter: str = ""
    """Empty unless the file is CSV or TSV."""
    is_spaced: bool = False
    """Whether spaces after a delimiter belong to it, as in `a, b, c`."""
    worksheet: Worksheet | None = None
    sheet_name: str = ""
    """Empty unless the workbook has several sheets."""

    @property
    def is_json_lines(self) -> bool:
        """Whether the header cells are the keys of JSON objects, and the other cells are JSON."""
        return not self.delimiter and not self.worksheet

    def locate_cell(self, row_number: int, index: int) -> Location:
        column_number = 1 if self.is_json_lines else index + 1
        return CellLocation.from_cell(self.name, row_number, column_number, self.sheet_name)

    def describe_column(self, index: int) -> str:
        title = self.header.get_cell(index).strip()
        return f"column {format_column_letter(index)}" + (f" ({title!r:.80})" if title else "")

    def build_problem(self, row_number: int, index: int, message: str, hint: str) -> Problem:
        message = f"row {row_number}, {self.describe_column(index)}: {message}"
        return Problem(self.locate_cell(row_number, index), message, hint)


def slice_rows(rows: list[Row], top: int, bottom: int) -> list[Row]:
    """Return the `rows` numbered from `top` to `bottom`, or to the end if that is 0."""
    end_index = bisect_left(rows, (bottom + 1,)) if bottom else len(rows)
    return rows[bisect_left(rows, (top,)) : end_index]


def format_column_letter(index: int) -> str:
    """Return the spreadsheet name of the column at `index`: A, B, ..., Z, AA."""
    quotient, remainder = divmod(index, 26)
    return (format_column_letter(quotient - 1) if quotient else "") + chr(ord("A") + remainder)
