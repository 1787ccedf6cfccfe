"""Write cells into CSV or TSV text. Every other byte is preserved."""

from collections.abc import Iterable, Iterator

from uip_evalsync.sources.edit.overlay import Splice, apply_splices
from uip_evalsync.sources.tables import Table, delimited
from uip_evalsync.sources.tables.delimited import list_quote_flags, quote_cell
from uip_evalsync.sources.tables.edit.cells import Cell
from uip_evalsync.sources.tables.edit.changes import GridChanges
from uip_evalsync.sources.tables.grid import CellError, Row


class DelimitedWriter(GridChanges):
    """Collects the changes to `content`, the file that `tables` read."""

    def __init__(self, content: bytes, tables: list[Table]) -> None:
        super().__init__(tables)
        self.grid_changes = [self]
        self._content = content
        self._removed_rows: set[int] = set()
        self._separator = self.grid.delimiter + (" " if self.grid.is_spaced else "")

    def find_free_row(self) -> int:
        return self.next_row_number

    def remove_case(self, row_number: int, indexes: Iterable[int]) -> None:
        self._check_cell(row_number, 0, Cell())
        self._removed_rows.add(row_number)

    def build_content(self) -> bytes:
        return apply_splices(self._content, self._build_splices())

    def _build_splices(self) -> Iterator[Splice]:
        """Yield the splices that write the changes into `grid.text`."""
        grid, last_row = self.grid, self.rows[self.last_row_number]
        # If the last line has no line ending, each row is removed or added with the one before it.
        is_terminated = grid.text.endswith("\n")
        for row in self.rows.values():
            if row.number in self._removed_rows:
                yield Splice(row.start - (not is_terminated), row.end + is_terminated, "")
            elif row.number in self.cells or self.width > len(grid.header.cells):
                yield from self._splice_row(row)
        end = last_row.end + is_terminated
        for row_number in sorted(self.cells.keys() - self.rows.keys()):
            texts, is_ambiguous = self._list_texts(row_number, max(self.width, len(last_row.cells)))
            line = self._join_cells(texts, is_ambiguous)
            yield Splice(end, end, f"{line}\n" if is_terminated else f"\n{line}")

    def _splice_row(self, row: Row) -> Iterator[Splice]:
        """Yield the splices for the changed and appended cells of `row`."""
        grid, cells = self.grid, self.cells.get(row.number, {})
        width = self.width if self.width > len(grid.header.cells) else max(cells) + 1
        texts, is_ambiguous = self._list_texts(row.number, max(width, len(row.cells)))
        quote_flags = list_quote_flags(grid, row)
        for index, span in enumerate(delimited.find_cell_spans(grid, row)):
            is_quoted, old_text = quote_flags[index], row.get_cell(index)
            if index in cells or (is_ambiguous and not is_quoted):
                # Optional quotes are a style, and are preserved. Required ones are not.
                is_optional = is_quoted and quote_cell(old_text, grid.delimiter) == old_text
                is_forced = is_ambiguous or is_optional or all(quote_flags)
                yield Splice(*span, quote_cell(texts[index], grid.delimiter, is_forced))
        if appended_texts := texts[len(row.cells) :]:
            text = self._separator + self._join_cells(appended_texts, is_ambiguous)
            yield Splice(row.end, row.end, text)

    def _list_texts(self, row_number: int, width: int) -> tuple[list[str], bool]:
        """Return `width` cells of `row_number`, and whether all of them need quotes."""
        texts = [self.get_text(row_number, index) for index in range(width)]
        return texts, delimited.find_ambiguous_cell(texts, self.width, self.grid) is not None

    def _join_cells(self, texts: list[str], is_forced: bool) -> str:
        is_forced = is_forced or all(list_quote_flags(self.grid, self.grid.header))
        cells = (quote_cell(text, self.grid.delimiter, is_forced) for text in texts)
        return self._separator.join(cells)

    def _check_cell(self, row_number: int, index: int, cell: Cell) -> None:
        if self.grid.is_json_lines:
            raise CellError(index, "evalsync does not write JSON Lines that is read as a table", "")
