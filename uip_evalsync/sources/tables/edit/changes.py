"""The pending changes to a grid, independent of its file format."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator

from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.edit.cells import Cell

type Cells = dict[tuple[int, int], Cell]
"""Cells by row number and column index."""


class GridChanges(ABC):
    """The changes to the grid that all of `tables` read."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        self.grid = tables[0].grid
        self.headers = tables[0].rows.headers
        case_rows = {row.number: row for table in tables for row in table.rows.cases}.values()
        self.rows = {row.number: row for row in (*case_rows, *self.headers)}
        self.last_row_number = max(self.rows)
        """Rows with higher numbers are new."""
        self.next_row_number = self.last_row_number + 1
        self.width = len(self.grid.header.cells)
        """The column count, including new columns."""
        self.cells: dict[int, dict[int, Cell]] = defaultdict(dict)
        self.row_numbers_by_name: dict[str, list[int]] = defaultdict(list)
        for index in {table.header.name_column.cell_index for table in tables}:
            for row in case_rows:
                self.row_numbers_by_name[row.get_cell(index)].append(row.number)
        self._apostrophe_rows = {row.number for row in case_rows if "'" in "".join(row.cells)}

    def get_text(self, row_number: int, index: int) -> str:
        """Return the pending text at `row_number` and `index`, or else the stored text."""
        if cell := self.cells.get(row_number, {}).get(index):
            return cell.text
        return self.rows[row_number].get_cell(index) if row_number in self.rows else ""

    def write_cells(self, cells: Cells) -> None:
        """Record all of `cells` that change their text, or raise CellError and record none."""
        cells = {key: cell for key, cell in cells.items() if cell.text != self.get_text(*key)}
        for (row_number, index), cell in cells.items():
            self._check_cell(row_number, index, cell)
        for (row_number, index), cell in cells.items():
            self.cells[row_number][index] = cell
            self.width = max(self.width, index + 1)
            self.next_row_number = max(self.next_row_number, row_number + 1)
            if cell.text.startswith("'"):
                self._apostrophe_rows.add(row_number)

    def iterate_escaped_cells(self, index: int) -> Iterator[tuple[tuple[int, int], Cell]]:
        """Yield the cells at `index` that begin with an apostrophe, with that one doubled."""
        for row_number in self._apostrophe_rows:
            if (text := self.get_text(row_number, index)).startswith("'"):
                yield (row_number, index), Cell(f"'{text}")

    @abstractmethod
    def find_free_row(self) -> int:
        """Return the row number for a new case, or raise CellError."""

    @abstractmethod
    def remove_case(self, row_number: int, indexes: Iterable[int]) -> None:
        """Remove the case in the columns `indexes` of `row_number`, or raise CellError."""

    @abstractmethod
    def _check_cell(self, row_number: int, index: int, cell: Cell) -> None:
        """Raise CellError unless `cell` can be written at `row_number` and `index`."""
