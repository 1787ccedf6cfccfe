"""Select a sheet of an .xlsx workbook, and parse its XML into the text that each cell displays.

No library exposes all the required data: python-calamine omits number formats, fonts, hidden rows
and error values, and openpyxl returns a formula or its value, never both, and rejects Strict
Open XML. Both drop a repeated row without an error. Namespaces are ignored, so Strict is read.
"""

import re
from functools import cache
from io import BytesIO
from xml.etree.ElementTree import Element, iterparse

from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_ISO8601, to_excel
from openpyxl.utils.escape import unescape

from uip_evalsync.sources.file_system import UnusableFileError
from uip_evalsync.sources.limits import MAX_PARSED_VALUES, MAX_VALUES
from uip_evalsync.sources.tables.grid import (
    MAX_ROWS,
    AnnotatedCell,
    CellStyle,
    Grid,
    Row,
    Worksheet,
    format_column_letter,
)
from uip_evalsync.sources.tables.header import MAX_TITLE_ROWS, find_header
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tables.paths import find_field, fold_label
from uip_evalsync.sources.tables.workbook import appearance
from uip_evalsync.sources.tables.workbook.number_formats import FORMATS, format_number_cell
from uip_evalsync.sources.tables.workbook.package import (
    XML_TRUE,
    Package,
    build_size_error,
    report_corruption,
)
from uip_evalsync.text.wording import format_list, suggest_closest
lazy from uip_evalsync.sources.edit.formatting import format_inline

_DOCUMENTATION_TITLE = re.compile(r"read[ _-]?me|instruction|about|help|legend|notes?$", re.I)
_RESAVE_HINT = "open the workbook in Excel or LibreOffice, recalculate it, and save it"


class Workbook:
    """An .xlsx file. Raises UnusableFileError if it is damaged or lacks the requested sheet."""

    def __init__(self, name: str, content: bytes, *, is_strict: bool = True) -> None:
        if content.startswith(b"version https://git-lfs"):
            raise UnusableFileError(f"{name} is only a Git LFS pointer", "run `git lfs pull`")
        self._name = name
        self._is_strict = is_strict
        with report_corruption(name):
            self._package = Package(name, content)
            self._read_sheet = cache(_SheetParser(self._package, is_strict).parse_sheet)
        self.size = self._package.size
        """The total size of the unpacked parts."""

    def read_grid(self, options: IncludeOptions) -> Grid:
        """Return the sheet that `options` names, or else the only visible one with data."""
        with report_corruption(self._name):
            title = self._select_sheet(options)
            sheet = self._read_sheet(title)
        if not (rows := sheet.rows):
            raise UnusableFileError(f"the sheet {title!r} of {self._name} is empty")
        _, index = find_header([rows[:MAX_TITLE_ROWS]], options)
        grid = Grid(self._name, self._is_strict, rows[:index], rows[index], rows[index + 1 :])
        grid.worksheet = sheet
        grid.sheet_name = title if len(self._package.sheet_parts) > 1 else ""
        return grid

    def _select_sheet(self, options: IncludeOptions) -> str:
        """Return the title of the sheet to read for `options`, or raise UnusableFileError."""
        titles, hidden_titles = list(self._package.sheet_parts), self._package.hidden_titles
        if (name := options.sheet) is not None:
            if matches := [title for title in titles if fold_label(title) == fold_label(name)]:
                return name if name in matches else matches[0]
            message = f"{self._name} has no sheet {name!r}, only {format_list(titles)}"
            raise UnusableFileError(message, suggest_closest(name, titles))
        visible_titles = (title for title in titles if title not in hidden_titles)
        if candidates := [title for title in visible_titles if self._read_sheet(title).rows]:
            if len(candidates) == 1:
                return candidates[0]
            message = f"several sheets of {self._name} contain data"
        elif candidates := hidden_titles:
            message = f"{self._name} is empty, but for hidden sheets"
        else:
            raise UnusableFileError(f"{self._name} is empty")
        best_title = max(candidates, key=lambda title: self._rank_sheet(title, options))
        include = format_inline({"file": options.file, "sheet": best_title})
        hint = f"choose one with `sheet`: !include {include}"
        raise UnusableFileError(f"{message}: {format_list(candidates)}", hint)

    def _rank_sheet(self, title: str, options: IncludeOptions) -> tuple[bool, int, int]:
        """Return a sort key for `title` that is highest for the sheet most likely to have cases."""
        rows = self._read_sheet(title).rows
        headers = {fold_label(header) for header in options.columns or ()}
        header_counts = (
            sum(bool(fold_label(cell) in headers or find_field(cell)) for cell in row.cells)
            for row in rows[:MAX_TITLE_ROWS]
        )
        cell_count = sum(bool(cell) for row in rows for cell in row.cells)
        return not _DOCUMENTATION_TITLE.search(title), max(header_counts, default=0), cell_count


class _SheetParser:
    """Parses the sheets of `package`, which share its strings and styles."""

    def __init__(self, package: Package, is_strict: bool) -> None:
        self._package = package
        self._is_strict = is_strict
        root = package.root
        namespace = root.tag.removesuffix("workbook")
        # `find` is several times faster with a full tag than with `{*}`.
        self._tags = {name: namespace + name for name in ("row", "v", "f", "is", "t", "r")}
        properties = root.iterfind("{*}workbookPr")
        is_1904 = any(element.get("date1904") in XML_TRUE for element in properties)
        self._epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
        # Programs that cannot calculate save a placeholder for each formula, and set this flag.
        flags = [element.get("fullCalcOnLoad") for element in root.iterfind("{*}calcPr")]
        self._has_placeholders = "1" in flags or (is_strict and "true" in flags)
        self._shared_strings = [
            self._read_rich_text(element)
            for strings in package.parse_related_parts(package.main_part, "sharedStrings")
            for element in strings.iterfind("{*}si")
        ]
        stylesheets = package.parse_related_parts(package.main_part, "styles")
        self._stylesheet = stylesheets[0] if stylesheets else Element("styleSheet")
        self._styles = _read_styles(self._stylesheet)

    def parse_sheet(self, title: str) -> Worksheet:
        """Return the rows and metadata of the sheet `title`."""
        sheet = Worksheet(self._package.sheet_parts[title], self._epoch, self._styles[0])
        root = self._parse_rows(sheet, f"the sheet {title!r} of {self._package.name}")
        width = len(sheet.rows[0].cells) if sheet.rows else 0
        for column in root.iterfind("{*}cols/{*}col[@style]"):
            style = self._styles.get(int(column.get("style") or 0), sheet.default_style)
            indexes = range(int(column.get("min", 1)) - 1, min(int(column.get("max", 0)), width))
            sheet.styles[0] |= dict.fromkeys(indexes, style)
        if sheet.hidden_rows:
            for parent in (root, *self._package.parse_related_parts(sheet.part_name, "table")):
                if (auto_filter := parent.find("{*}autoFilter[@ref]")) is not None:
                    appearance.apply_filter(sheet, auto_filter)
        appearance.apply_conditional_formats(sheet, root, self._stylesheet)
        appearance.apply_merges(sheet, root, width)
        # A shared string is stored once, however many cells display it.
        self._package.check_size(sum(row.size for row in sheet.rows))
        return sheet

    def _parse_rows(self, sheet: Worksheet, subject: str) -> Element:
        """Fill `sheet.rows`, and return the sheet's root element. Errors call it `subject`."""
        content = self._package.read_part(sheet.part_name)
        # Counting tags rejects an oversized sheet before it is parsed.
        max_cells = MAX_PARSED_VALUES if self._is_strict else MAX_VALUES
        row_count = content.count(b"</c></row>")
        if self._is_strict and row_count > MAX_ROWS:
            raise build_size_error(f"{subject} has more than {MAX_ROWS:,} rows")
        if content.count(b"</c>") + 2 * row_count > max_cells:  # a row adds a case and its `inputs`
            raise build_size_error(f"{subject} has more than {max_cells:,} values")
        cells_by_row: dict[int, dict[int, str]] = {}
        row_number = 0
        for _, element in iterparse(BytesIO(content)):
            if element.tag != self._tags["row"]:
                continue
            row_number = int(element.get("r") or row_number + 1)
            if cells := self._read_row(element, row_number, sheet):
                if self._is_strict and cells.keys() & cells_by_row.get(row_number, {}).keys():
                    message = f"{subject} repeats the row number {row_number}"
                    raise UnusableFileError(message, _RESAVE_HINT)
                cells_by_row.setdefault(row_number, {}).update(cells)
            element.clear()
        width = max(map(max, cells_by_row.values()), default=-1) + 1
        if width * len(cells_by_row) > max_cells:
            hint = f"split it, or clear column {format_column_letter(width - 1)}"
            raise UnusableFileError(f"{subject} has more than {max_cells:,} cells", hint)
        for row_number, cells in sorted(cells_by_row.items()):
            sheet.rows.append(Row(row_number, [cells.get(index, "") for index in range(width)]))
        return element

    def _read_row(self, row: Element, row_number: int, sheet: Worksheet) -> dict[int, str]:
        """Return the non-empty cells of `row` by index, and record their metadata in `sheet`."""
        # A collapsed group, like a filter, is only a view of the rows.
        is_hidden = row.get("hidden") in XML_TRUE or row.get("ht") == "0"
        if is_hidden and row.get("outlineLevel", "0") == "0":
            sheet.hidden_rows.add(row_number)
        cells = {}
        index = -1
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            index = column_index_from_string(letters) - 1 if letters else index + 1
            style = self._styles.get(int(cell.get("s") or 0), sheet.default_style)
            if style.id:
                sheet.styles[row_number][index] = style
            text, has_struck_run = self._read_cell(cell, style) if len(cell) else ("", False)
            if text:
                cells[index] = text
                if has_struck_run or style.is_struck:
                    sheet.struck_cells[row_number, index] = "text in the cell is struck out"
        return cells

    def _read_cell(self, cell: Element, style: CellStyle) -> tuple[str, bool]:
        """Return the text of `cell` in `style`, and whether a run of that text is struck out."""
        cell_type, value = cell.get("t"), cell.findtext(self._tags["v"])
        if cell_type == "s" and value:
            return self._shared_strings[int(value)]
        if cell_type == "inlineStr" and (inline_string := cell.find(self._tags["is"])) is not None:
            return self._read_rich_text(inline_string)
        if cell.find(self._tags["f"]) is not None and self._is_placeholder(value, cell_type):
            return AnnotatedCell("=", "the formula has no saved value", _RESAVE_HINT), False
        text = self._format_value(value, cell_type, style) if value else ""
        return text, False

    def _is_placeholder(self, value: str | None, cell_type: str | None) -> bool:
        """Return whether `value`, the cached result of a formula, was never calculated."""
        if cell_type == "str" and value is not None:
            return self._is_strict and self._has_placeholders and value in ("", "0")
        return not value or (self._has_placeholders and value == "0")

    def _format_value(self, value: str, cell_type: str | None, style: CellStyle) -> str:
        """Return the displayed text of the stored `value`, given `cell_type` and `style`."""
        match cell_type:
            case "str":
                return _decode_text(value)
            case "b":
                return "TRUE" if value in XML_TRUE else "FALSE"
            case "e":
                return AnnotatedCell(
                    value, f"the cell has the error {value:.20}", "correct its formula"
                )
            case "d":
                value = to_excel(from_ISO8601(value), self._epoch)  # type: ignore[no-untyped-call]
        return format_number_cell(float(value), style.number_format, self._epoch, self._is_strict)

    def _read_rich_text(self, element: Element) -> tuple[str, bool]:
        """Return the text of `element` without phonetic guides, and whether a run is struck out."""
        text = element.findtext(self._tags["t"], "")
        is_struck = False
        for run in element.findall(self._tags["r"]):
            run_text = run.findtext(self._tags["t"], "")
            is_struck |= bool(run_text.strip()) and appearance.is_struck(run)
            text += run_text
        return _decode_text(text), is_struck


def _read_styles(stylesheet: Element) -> dict[int, CellStyle]:
    format_codes = FORMATS | {
        int(element.attrib["numFmtId"]): element.attrib["formatCode"]
        for element in stylesheet.iterfind("{*}numFmts/{*}numFmt")
    }
    fonts = enumerate(stylesheet.iterfind("{*}fonts/{*}font"))
    struck_font_ids = {font_id for font_id, font in fonts if appearance.is_struck(font)}
    styles = {0: CellStyle()}
    for style_id, style in enumerate(stylesheet.iterfind("{*}cellXfs/{*}xf")):
        format_code = format_codes.get(int(style.get("numFmtId") or 0))
        is_struck = int(style.get("fontId") or 0) in struck_font_ids
        styles[style_id] = CellStyle(style_id, format_code, is_struck)
    return styles


def _decode_text(text: str) -> str:
    """Return `text` with its `_xHHHH_` escapes decoded and its line endings as LF."""
    if "_x" in text:
        try:
            # An emoji may be escaped as a surrogate pair.
            text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            message = "the text contains half of a surrogate pair, such as a truncated emoji"
            return AnnotatedCell(text, message, "retype or delete that character")
    return re.sub("\r\n?", "\n", text) if "\r" in text else text
