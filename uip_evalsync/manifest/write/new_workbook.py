"""Builds a new workbook of cases, formatted for editing in a spreadsheet program."""

from io import BytesIO

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.worksheet.dimensions import RowDimension

from uip_evalsync.sources.tables.edit.workbook import escape_cell_text
from uip_evalsync.sources.tables.grid import format_column_letter
from uip_evalsync.text.redaction import redact_credentials

_MAX_WIDTH = 60
_PADDING = 5  # for a bold header and its filter button
_LINE_HEIGHT = 15
_MAX_HEIGHT = 409  # Excel's limit, in points


class _EstimatedRow(RowDimension):
    """A row whose height is not marked as custom, so that auto-fit still applies after edits."""

    customHeight = False


def build_workbook(columns: list[list[str]]) -> bytes:
    """Return a workbook of `columns`, with a frozen header, a filter and wrapped text."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Cases")
    font, alignment = Font("Calibri", 11), Alignment(wrap_text=True, vertical="top")
    # The Text format disables type conversion: 007 is not a number, and =1 is not a formula.
    workbook.add_named_style(NamedStyle("Case", font, alignment=alignment, number_format="@"))
    fill = PatternFill("solid", "DDE6F0")
    workbook.add_named_style(NamedStyle("Case header", Font("Calibri", 11, bold=True), fill))
    for index, column in enumerate(columns):
        max_length = max(len(line) for text in column for line in text.split("\n"))
        dimension = sheet.column_dimensions[format_column_letter(index)]
        dimension.width = max(min(max_length, _MAX_WIDTH), len(column[0])) + _PADDING
        dimension.number_format, dimension.alignment = "@", alignment
    sheet.freeze_panes = "A2"
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    rows = list(zip(*columns, strict=True))
    sheet.auto_filter.ref = f"A1:{format_column_letter(len(columns) - 1)}{len(rows)}"
    for row_index, row in enumerate(rows):
        # LibreOffice does not auto-fit the rows when it opens the file.
        height = min(max(map(_count_wrapped_lines, row)) * _LINE_HEIGHT, _MAX_HEIGHT)
        sheet.row_dimensions[row_index + 1] = _EstimatedRow(sheet, row_index + 1, ht=height)
        cells = []
        for text in row:
            cell = WriteOnlyCell(sheet, escape_cell_text(redact_credentials(text)) or None)
            cell.data_type = "s"  # openpyxl infers a formula from a leading =
            cell.style = "Case" if row_index else "Case header"
            cells.append(cell)
        sheet.append(cells)
    stream = BytesIO()
    workbook.save(stream)
    return stream.getvalue()


def _count_wrapped_lines(text: str) -> int:
    return sum(len(line) // _MAX_WIDTH + 1 for line in text.split("\n"))
