"""Write cells into a workbook by replacing their XML. Other cells and parts are unchanged.

A library that loads and saves a workbook drops the parts that it does not support.
"""

import math
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.edit.cells import Cell
from uip_evalsync.sources.tables.edit.changes import GridChanges
from uip_evalsync.sources.tables.edit.formulas import Area, CellSet, FormulaGraph
from uip_evalsync.sources.tables.grid import CellError, CellStyle, format_column_letter, slice_rows
from uip_evalsync.sources.tables.paths import ColumnType
from uip_evalsync.sources.tables.workbook.number_formats import (
    format_number_cell,
    parse_number_cell,
)
from uip_evalsync.sources.tables.workbook.package import Package, parse_range, report_corruption
from uip_evalsync.values import group_by

_MAX_CELL_LENGTH = 32_767
# A sheet is edited as one character for each UTF-8 byte: an emoji would quadruple its memory.
_SHEET_ENCODING = "latin-1"
# Any tag may have a namespace prefix. An element is empty, or ends at its closing tag.
_ELEMENT = r"""(?s)<((?:\w+:)?){0}\s(?:[^>]*?\s)?r=["']([A-Z]*\d+)["'][^>]*?(?:/>|>.*?</\1{0}>)"""
_ROW_OR_END = re.compile(_ELEMENT.format("row") + r"|</((?:\w+:)?)sheetData>")
_CELL = re.compile(_ELEMENT.format("c"))
_UNSUPPORTED_XML = re.compile(
    rb"<(\w+:)?(row|c)(?=[\s/>])(?![^>]*\sr=)|<!|\0|<\?xml[^>]*encoding=.(?!(?i:utf-8))"
)
_MERGE = re.compile(rb"""mergeCell\s[^>]*?\bref=["']([^"']+)""")
_CACHED_VALUE = re.compile(r"""\st=["'](str|[nbe])["']|<(\w+:)?v\b(/>|[^>]*>[^<]*<[^>]*>)""")
_NUMBER_CELL = re.compile(r"""(?![^>]*\st=["'][^n]).*<(\w+:)?v>""", re.DOTALL)
_RANGE = re.compile(r"""(<(?:\w+:)?(dimension|autoFilter|table)\s[^>]*?\bref=["'])([^"']+)""")
_FILTER_NAME = re.compile(r"(_xlnm\._FilterDatabase[^>]*>([^<]*)!)([$:A-Z\d]+)(?=<)")
_TABLE_COLUMN_COUNT = re.compile(r"""(tableColumns\s+count=["'])\d+""")
_TABLE_COLUMN = re.compile(r"""(<(?:\w+:)?tableColumn\s[^>]*?\bname=)("[^"]*"|'[^']*')""")


class WorkbookWriter:
    """Collects the changes to `content`, the workbook at `path` that `tables` read."""

    def __init__(self, path: Path, content: bytes, tables: Iterable[Table]) -> None:
        lock_names = f"~${path.name}", f".~lock.{path.name}#"  # of Excel and of LibreOffice
        self.lock_names = [name for name in lock_names if os.path.lexists(path.parent / name)]
        self._content = content
        self._parts: dict[str, bytes] = {}
        groups = group_by(tables, lambda table: table.grid.sheet_name).values()
        with report_corruption(path.name):
            self.package = Package(path.name, content)
            self.graph = FormulaGraph(self.package)
            self.grid_changes = [_SheetChanges(group, self) for group in groups]
        self.precedents = self.graph.find_precedents(
            sheet.build_area(table.grid.header.number, index)._replace(bottom=0)
            for sheet in self.grid_changes
            for table in sheet.tables
            for index in table.header.read_indexes
        )

    def build_content(self) -> bytes:
        """Return the workbook with `grid_changes` applied."""
        changed_areas = []
        with report_corruption(self.package.name):
            for sheet in filter(lambda sheet: sheet.cells, self.grid_changes):
                self._edit_part(sheet.part_name, sheet.write_rows, _SHEET_ENCODING)
                self._edit_part(self.package.main_part, sheet.extend_filter_name)
                for part_name in self.package.find_related_parts(sheet.part_name, "table").values():
                    self._edit_part(part_name, sheet.write_table_part)
                for row_number, cells in sheet.cells.items():
                    changed_areas += [sheet.build_area(row_number, index) for index in cells]
            dependents = self.graph.find_dependents(changed_areas)
            for part_name, areas in group_by(dependents, lambda area: area.part_name).items():
                self._edit_part(part_name, partial(_drop_cached_values, areas), _SHEET_ENCODING)
            return self.package.replace_parts(self._parts) if self._parts else self._content

    def _edit_part(
        self, name: str, edit_text: Callable[[str], str], encoding: str = "utf-8"
    ) -> None:
        """Replace the part `name` with the result of `edit_text` on its text in `encoding`."""
        content = self._parts.get(name) or self.package.read_part(name)
        self._parts[name] = edit_text(content.decode(encoding)).encode(encoding)


class _SheetChanges(GridChanges):
    """The changes to the sheet of `workbook` that `tables` read."""

    def __init__(self, tables: list[Table], workbook: WorkbookWriter) -> None:
        super().__init__(tables)
        assert self.grid.worksheet
        self._workbook = workbook
        self._sheet = self.grid.worksheet
        self.part_name = self._sheet.part_name
        xml = workbook.package.read_part(self.part_name)
        self._is_unsupported = bool(_UNSUPPORTED_XML.search(xml))
        merges = map(bytes.decode, _MERGE.findall(xml))
        self._merged_cells = CellSet(Area.from_reference(self.part_name, merge) for merge in merges)
        self._totals_rows = {
            parse_range(table.attrib["ref"])[3]
            for table in workbook.package.parse_related_parts(self.part_name, "table")
            if table.get("totalsRowCount", "0") != "0"
        }

    def build_area(self, row_number: int, index: int) -> Area:
        return Area(self.part_name, index + 1, row_number, index + 1, row_number)

    def find_free_row(self) -> int:
        """Return the first visible row below the cases that has no notes other than formulas."""
        row_number, formula_cells = self.next_row_number, self._workbook.graph.formula_cells
        while row_number not in self._totals_rows:
            note_areas = [
                self.build_area(row_number, index)
                for row in slice_rows(self._sheet.rows, row_number, row_number)
                for index, text in enumerate(row.cells)
                if text and self.grid.header.is_filled(index)
            ]
            is_hidden = row_number in self._sheet.hidden_rows
            if not is_hidden and all(map(formula_cells.has_overlap, note_areas)):
                return row_number
            row_number += 1
        cause = f"a new case would replace the table's total row, row {row_number}"
        raise CellError(0, cause, "insert blank rows above it, or turn it off")

    def remove_case(self, row_number: int, indexes: Iterable[int]) -> None:
        """Clear `indexes` of `row_number`. Deleting the row would drop notes and shift cells."""
        self.write_cells({(row_number, index): Cell() for index in indexes})

    def _check_cell(self, row_number: int, index: int, cell: Cell) -> None:
        workbook, header = self._workbook, self.grid.header
        area, reference = self.build_area(row_number, index), _format_reference(row_number, index)
        title = header.get_cell(index).casefold()
        hint = "make the change in the sheet, or undo it on the service"
        if workbook.lock_names:
            cause = "the workbook is open in a spreadsheet program, which would overwrite the edit"
            hint = f"close it or, if it is closed, delete {workbook.lock_names[0]}"
        elif self._is_unsupported:
            cause = "the sheet's XML has comments, cells without addresses or an unusual encoding"
            hint = "open the workbook in Excel or LibreOffice, and save it"
        elif workbook.graph.formula_cells.has_overlap(area):
            cause = f"cell {reference} contains a formula"
        elif self._merged_cells.has_overlap(area):
            cause = f"cell {reference} is merged with others"
        elif workbook.precedents.has_overlap(area):
            cause = f"a formula in a column that is read depends on cell {reference}"
        elif row_number == header.number and title in workbook.graph.column_names:
            cause = f"the header in cell {reference} must change, but a formula refers to it"
        elif len(cell.text.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_CELL_LENGTH:
            cause = f"cell {reference} cannot store more than {_MAX_CELL_LENGTH:,} characters"
            hint = "shorten the value on the service, or move the case to a YAML file"
        elif self._select_value(row_number, index, cell)[1] is None:
            cause = (
                f"the number format or strikethrough of cell {reference} cannot display the value"
            )
            hint = "clear the cell's formatting, or undo the change on the service"
        else:
            return
        raise CellError(index, cause, hint)

    def _select_value(
        self, row_number: int, index: int, cell: Cell, is_number_cell: bool = False
    ) -> tuple[CellStyle, str | float | None]:
        """Return the style and stored value for `cell`. None means that it cannot be displayed."""
        sheet, row = self._sheet, self.rows.get(row_number)
        is_header = row_number == self.grid.header.number
        old_text = row.get_cell(index) if row else ""
        style = sheet.styles.get(row_number, {}).get(index)
        if not style and not old_text:
            # A new row is formatted like the last one, and a new header like its neighbor.
            template_styles = sheet.styles.get(row_number if row else self.last_row_number, {})
            template_index = len(self.grid.header.cells) - 1 if is_header else index
            style = template_styles.get(template_index) or sheet.styles[0].get(index)
        style = style or sheet.default_style
        value = self._convert_cell(cell, style.number_format, is_number_cell)
        # A number format does not apply to a cell that already contains text.
        if value is None and (is_header or (type(old_text) is str and old_text)):
            value = cell.text
        if style.is_struck and cell.text:
            value = None
        if value is None and not row:
            return sheet.default_style, cell.text
        return style, value

    def _convert_cell(
        self, cell: Cell, format_code: str | None, is_number_cell: bool
    ) -> str | float | None:
        """Return the stored value that `format_code` displays as `cell`, or None."""
        epoch, is_general = self._sheet.epoch, format_code in ("General", "")
        if type(cell.value) is bool:
            return cell.value
        if not cell.text or format_code == "@":
            return cell.text
        numeric_value = None
        if type(cell.value) in (int, float) and abs(cell.value) < 10**15:
            text = format_number_cell(cell.value, format_code, epoch, is_strict=True)
            is_date = getattr(text, "number", None) == ""
            if not is_date and parse_number_cell(text, format_code, epoch) == cell.value:
                numeric_value = float(cell.value)
        elif cell.type is not ColumnType.JSON and (is_number_cell or not is_general):
            numeric_value = parse_number_cell(cell.text, format_code, epoch)
        return cell.text if numeric_value is None and is_general else numeric_value

    def write_rows(self, xml: str) -> str:
        """Return the sheet's `xml` with the changed rows replaced, and the new ones inserted."""
        pending_rows = sorted(self.cells, reverse=True)

        def replace_row(match: re.Match[str]) -> str:
            prefix = match[1] or match[3] or ""
            matched_row = int(match[2]) if match[2] else math.inf  # the end of the rows
            rows = {matched_row: match[0]}
            while pending_rows and pending_rows[-1] <= matched_row:
                row_number = pending_rows.pop()
                row = rows.get(row_number, f'<{prefix}row r="{row_number}"/>')
                rows[row_number] = self._write_row(row_number, prefix, row)
            return "".join(map(rows.__getitem__, sorted(rows)))

        return self._extend_ranges(_ROW_OR_END.sub(replace_row, xml))

    def _write_row(self, row_number: int, prefix: str, xml: str) -> str:
        """Return the row element `xml` with the changes of `row_number`. Tags get `prefix`."""
        start_tag, _, body = xml.partition(">")
        elements = {parse_range(match[2])[0] - 1: match[0] for match in _CELL.finditer(body)}
        cells = self.cells[row_number]
        if row_number not in self.rows:
            # Blank cells inherit the last row's borders and fills.
            styled_indexes = self._sheet.styles[self.last_row_number].keys() - elements
            cells = dict.fromkeys(styled_indexes, Cell()) | cells
        if cells.keys() - elements:
            start_tag = re.sub(r"\sspans=\S*[\"']", "", start_tag)  # optional, and now outdated
        for index, cell in cells.items():
            is_number_cell = bool(_NUMBER_CELL.match(elements.get(index, "")))
            style, value = self._select_value(row_number, index, cell, is_number_cell)
            reference = _format_reference(row_number, index)
            elements[index] = _format_cell(prefix, reference, style, value)
        suffix = _CELL.sub("", body).lstrip() or f"</{prefix}row>"
        body = "".join(map(elements.__getitem__, sorted(elements)))
        return f"{start_tag.removesuffix('/')}>{body}{suffix}"

    def write_table_part(self, xml: str) -> str:
        """Extend the Excel table in `xml`. Excel requires its column names to equal its headers."""
        xml = self._extend_ranges(xml)
        left, top, right, _ = parse_range(_RANGE.findall(xml)[0][2])
        cells = self.cells.get(top, {}) if top == self.grid.header.number else {}
        titles = {index: quoteattr(escape_cell_text(cell.text)) for index, cell in cells.items()}
        indexes = iter(range(left - 1, right))
        xml = _TABLE_COLUMN.sub(lambda match: match[1] + titles.get(next(indexes), match[2]), xml)
        last_id = max(map(int, re.findall(r"""tableColumn\s[^>]*?\bid=["'](\d+)""", xml)))
        for column_id, index in enumerate(indexes, last_id + 1):
            start, prefix, end = re.split(r"</((?:\w+:)?)tableColumns>", xml)
            start = _TABLE_COLUMN_COUNT.sub(rf"\g<1>{index - left + 2}", start)
            column = f'<{prefix}tableColumn id="{column_id}" name={titles[index]}/>'
            xml = f"{start}{column}</{prefix}tableColumns>{end}"
        return xml

    def extend_filter_name(self, xml: str) -> str:
        """Extend the filter's defined name in the workbook's `xml`. LibreOffice uses that range."""
        title = self.grid.sheet_name or next(iter(self._workbook.package.sheet_parts))
        title = escape(title).replace("'", "''")

        def extend_name(match: re.Match[str]) -> str:
            is_in_sheet = match[2].replace("&apos;", "'") in (title, f"'{title}'")
            return match[1] + self._extend_range(match[3]) if is_in_sheet else match[0]

        return _FILTER_NAME.sub(extend_name, xml)

    def _extend_ranges(self, xml: str) -> str:
        return _RANGE.sub(lambda match: match[1] + self._extend_range(match[3], match[2]), xml)

    def _extend_range(self, reference: str, tag: str = "") -> str:
        """Extend `reference` of the element `tag` to the new cells, if it covers the old ones."""
        left, top, right, bottom = bounds = parse_range(reference)
        header = self.grid.header
        if tag != "dimension" and not (top <= header.number and bottom >= self.last_row_number):
            return reference
        if tag == "dimension" or (top == header.number and right == len(header.cells)):
            right = max(right, self.width)
        for row_number, cells in self.cells.items():
            if row_number > bottom and any(left <= index + 1 <= right for index in cells):
                bottom = row_number
        if (left, top, right, bottom) == bounds or not all(bounds):
            return reference
        absolute_marker = "$" if "$" in reference else ""
        corners = (top, left - 1), (bottom, right - 1)
        return ":".join(_format_reference(*corner, absolute_marker) for corner in corners)


def escape_cell_text(text: str) -> str:
    """Return `text` with `_xHHHH_` for each character that XML forbids or that starts an escape."""
    pattern = "[\0-\b\v-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})"
    return re.sub(pattern, lambda match: f"_x{ord(match[0]):04X}_", text)


def _format_cell(prefix: str, reference: str, style: CellStyle, value: str | float | None) -> str:
    """Return a `c` element for `value`. Text is inline, so the shared strings are unchanged."""
    start = f'<{prefix}c r="{reference}"' + (f' s="{style.id}"' if style.id else "")
    if isinstance(value, int | float):
        cell_type = ' t="b"' if type(value) is bool else ""
        return f"{start}{cell_type}><{prefix}v>{value:.15g}</{prefix}v></{prefix}c>"
    if not value:
        return f"{start}/>"
    escaped_text = escape(escape_cell_text(value)).encode().decode(_SHEET_ENCODING)
    text = f'<{prefix}t xml:space="preserve">{escaped_text}</{prefix}t>'
    return f'{start} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'


def _drop_cached_values(areas: list[Area], xml: str) -> str:
    """Remove from `xml` the cached values of the formulas at `areas`, to force recalculation."""
    references = {_format_reference(area.top, area.left - 1) for area in areas}
    return _CELL.sub(
        lambda match: _CACHED_VALUE.sub("", match[0]) if match[2] in references else match[0], xml
    )


def _format_reference(row_number: int, index: int, absolute_marker: str = "") -> str:
    return f"{absolute_marker}{format_column_letter(index)}{absolute_marker}{row_number}"
