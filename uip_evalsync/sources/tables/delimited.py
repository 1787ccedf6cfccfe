"""Parse CSV or TSV text into a grid."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.sources.limits import MAX_FILE_BYTES
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables.grid import MAX_ROWS, AnnotatedCell, CellError, Grid, Row
from uip_evalsync.sources.tables.header import MAX_TITLE_ROWS, find_header
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tree import LimitExceededError, build_value_limit_error
from uip_evalsync.text.wording import format_count

QUOTE_HINT = 'put a cell that has the delimiter, a line break or " in quotes, and double each "'
# A row's first cell, if the row was commented out. `#12 late` is a name.
COMMENT = re.compile(r"\s*#(?!\d)")
# What Excel, LibreOffice and Google Sheets export for a failed formula, also in other languages.
ERROR_VALUE = re.compile(
    r"\s*(#(N/[ABD]|NV|GETTING_DATA|¿?(NAME|NOM|NOME|NOMBRE|NAAM)\?|¡?(DIV/0|DEEL/0|NULL?O?|LEEG"
    r"|REF|BEZUG|RIF|VERW|VALUE|WERT|VALEUR|VALORE?|WAARDE|NUM|NÚM|ZAHL|NOMBRE|GETAL|SPILL|CALC"
    r"|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT|ERROR)!)|Err:5\d\d)\s*"
)
_ERROR_VALUE_PROBLEM = (
    "{cell} is a spreadsheet's error value",
    'correct the formula and export again; if the text is intended, put the cell in "quotes"',
)
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t|])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_LINE = re.compile(r".*\n|.+")
# Only this many characters are searched for the header, once for each delimiter.
_HEADER_SEARCH_LENGTH = 1_000_000
# An export of a whole sheet has this many rows, most of them blank.
_MAX_ROW_NUMBER = 2**20


def read_delimited_grid(source: Source, options: IncludeOptions) -> Grid:
    """Return the grid in `source`. Raise ManifestError for invalid quoting or too many cells."""
    previous_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        grid = _parse_header(source, options)
        _append_rows(grid)
        return grid
    finally:
        csv.field_size_limit(previous_limit)


def find_cell_spans(grid: Grid, row: Row) -> list[tuple[int, int]]:
    """Return the span of each cell of `row` in the text of `grid`, including its quotes."""
    padding = " *" if grid.is_spaced or row is grid.header else ""
    pattern = re.compile(rf"{padding}({_QUOTED}|[^{re.escape(grid.delimiter)}\n]*)")
    spans = []
    offset = row.start
    while offset <= row.end and (match := pattern.match(grid.text, offset)):
        spans.append(match.span(1))
        offset = match.end() + 1
    return spans


def list_quote_flags(grid: Grid, row: Row) -> list[bool]:
    """Return for each cell of `row` whether it is in quotes in the text of `grid`."""
    return [grid.text.startswith('"', start) for start, _ in find_cell_spans(grid, row)]


def quote_cell(text: str, delimiter: str, is_forced: bool = False) -> str:
    """Quote `text` if `is_forced`, or if it would not parse as one literal cell at `delimiter`."""
    is_forced |= bool(COMMENT.match(text) or ERROR_VALUE.fullmatch(text) or text.startswith(" "))
    if is_forced or any(character in text for character in ('"', "\n", delimiter)):
        return '"' + text.replace('"', '""') + '"'
    return text


def check_quotes(grid: Grid, row: Row) -> None:
    """Raise CellError if two unescaped quotes may have merged several rows of `grid` into `row`."""
    if grid.text.find("\n", row.start, row.end) < 0:
        return
    index = find_ambiguous_cell(row.cells, len(grid.header.cells), grid)
    if index is not None and not all(list_quote_flags(grid, row)):
        lines = format_count(row.cells[index].count("\n"), "more line")
        message = f"the quote that opens this cell encloses {lines}, which could be rows"
        hint = (
            'if the " is text, put its cell in quotes and double each " in it; '
            "if this is one cell, put every cell of the row in quotes"
        )
        raise CellError(index, message, hint)


def find_ambiguous_cell(cells: list[str], width: int, grid: Grid) -> int | None:
    """Return the index in `cells` of one whose lines could be `width`-cell rows of `grid`."""
    # A comma or semicolon before a space is prose, and a doubled quote implies deliberate quoting.
    is_prose = grid.delimiter in ",;" and not grid.is_spaced
    separator = re.compile(re.escape(grid.delimiter) + ("(?! )" if is_prose else ""))
    for index, cell in enumerate(cells):
        if "\n" in cell and grid.delimiter in cell and not (is_prose and '"' in cell):
            line_widths = [len(separator.findall(line)) + 1 for line in cell.split("\n")]
            row_widths = {index + line_widths[0], line_widths[-1] + len(cells) - index - 1}
            row_widths |= set(line_widths[1:-1]) - {1}
            if row_widths <= {width, len(cells)}:
                return index
    return None


def _parse_header(source: Source, options: IncludeOptions) -> Grid:
    """Return a grid with the dialect of `source` and the header for `options`, but no rows."""
    delimiters = "\t,;|" if source.name.lower().endswith(".tsv") else ",;\t|"
    if separator_match := _SEPARATOR_LINE.match(source.text):
        delimiters = separator_match[1]
    prefix = source.text[:_HEADER_SEARCH_LENGTH]
    candidates = [
        list(islice(_parse_rows(prefix, delimiter, is_spaced=True), MAX_TITLE_ROWS))
        for delimiter in delimiters
    ]
    candidate_index, index = find_header(candidates, options)
    *title_rows, header = candidates[candidate_index][: index + 1]
    delimiter = delimiters[candidate_index]
    _check_cell_count(source, delimiter)
    if header.end == _HEADER_SEARCH_LENGTH:
        message = f"the header does not end in the first {_HEADER_SEARCH_LENGTH:,} characters"
        raise source.build_error(header.start, message, QUOTE_HINT)
    grid = Grid(source.name, source.is_strict, title_rows, header, [], source.text, delimiter)
    grid.is_spaced = f"{delimiter} " in source.text and _detect_spacing(source, delimiter, header)
    return grid


def _parse_rows(
    text: str, delimiter: str, is_spaced: bool, header: Row | None = None
) -> Iterator[Row]:
    """Yield the rows of `text`. With `header`, only those below it, with strict quoting."""
    first_number = header.number + 1 if header else 1
    start = end = header.end + 1 if header else 0

    def iterate_lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text, start):
            end = line.end()
            yield line[0]

    lines = iterate_lines()
    reader = csv.reader(lines, delimiter=delimiter, strict=bool(header), skipinitialspace=is_spaced)
    for row_number, cells in enumerate(reader, first_number):
        yield Row(row_number, cells, start, end - (text[end - 1] == "\n"))
        start = end


def _append_rows(grid: Grid) -> None:
    """Parse the non-empty rows below the header into `grid.rows`."""
    has_error_marker = grid.is_strict and ("#" in grid.text or "Err:" in grid.text)
    row = grid.header
    try:
        for row in _parse_rows(grid.text, grid.delimiter, grid.is_spaced, grid.header):
            if any(row.cells):
                grid.rows.append(row)
            if grid.is_strict and (len(grid.rows) > MAX_ROWS or row.number > _MAX_ROW_NUMBER):
                message = f"the table has more than the limit of {MAX_ROWS:,} rows"
                location = grid.locate_cell(row.number, 0)
                raise LimitExceededError(Problem(location, message, "split it"))
            if has_error_marker and any(map(ERROR_VALUE.fullmatch, row.cells)):
                for index, is_quoted in enumerate(list_quote_flags(grid, row)):
                    if not is_quoted and ERROR_VALUE.fullmatch(row.get_cell(index)):
                        row.cells[index] = AnnotatedCell(row.cells[index], *_ERROR_VALUE_PROBLEM)
    except csv.Error:
        raise _build_quote_error(grid, row) from None


def _check_cell_count(source: Source, delimiter: str) -> None:
    """Raise LimitExceededError if `source` has too many cells. Blank rows do not count."""
    if len(source.text) <= source.max_values:
        return
    separator = re.escape(delimiter)
    cell_pattern = rf"(?: *+{_QUOTED})?+[^{separator}\n]*+(?:{separator}|\n(?:{separator}*+\n)*+)"
    if match := re.match(rf"(?:{cell_pattern}){{{source.max_values}}}+(?!\Z)", source.text):
        raise build_value_limit_error(source, match.end())


def _build_quote_error(grid: Grid, previous_row: Row) -> ManifestError:
    """Return the error for invalid quoting in the row of `grid` after `previous_row`."""
    separator = re.escape(grid.delimiter)
    valid_cell = re.compile(rf'(?: *{_QUOTED}|(?! *")[^{separator}\n]*+){separator}')
    index, offset = 0, previous_row.end + 1
    while match := valid_cell.match(grid.text, offset):
        index, offset = index + 1, match.end()
    is_closed = re.compile(f" *{_QUOTED}").match(grid.text, offset)
    cause = "text follows a closing quote" if is_closed else "a quote is never closed"
    return ManifestError(grid.build_problem(previous_row.number + 1, index, cause, QUOTE_HINT))


def _detect_spacing(source: Source, delimiter: str, header: Row) -> bool:
    """Return whether `source` is written as `a, b, c`. Raise ManifestError if only part of it is.

    Reading such a file as unspaced would add a leading space to nearly every value.
    """
    text, separator = source.text, re.escape(delimiter)
    # Captures the first character of each unquoted, non-empty cell that follows a delimiter.
    cell_start = re.compile(rf'"[^"]*"|{separator}(?=([^{separator}\n"]))')
    is_header_spaced = " " in cell_start.findall(text, header.start, header.end)
    character_counts = Counter(cell_start.findall(text, header.start))
    unspaced_count = character_counts.total() - character_counts[""] - character_counts[" "]
    if is_header_spaced and not unspaced_count:
        return True
    is_mostly_spaced = character_counts[" "] > unspaced_count
    if not source.is_strict or not (is_header_spaced or is_mostly_spaced):
        return False
    matches = cell_start.finditer(text, header.end)
    if not (outlier := next((match for match in matches if match[1] == " "), None)):
        return False
    if is_mostly_spaced:
        matches = cell_start.finditer(text, header.start)
        outlier = next((match for match in matches if match[1] not in (None, " ")), outlier)
    message = (
        f"this {delimiter!r} is followed by {'no' if is_mostly_spaced else 'a'} space, "
        "unlike others, so cells would be sent with a leading space"
    )
    hint = "write a space after every delimiter or after none; quote a space that is text"
    raise source.build_error(outlier.start(), message, hint)
