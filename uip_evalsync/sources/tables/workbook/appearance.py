"""Evaluate the filters, conditional formats and merges that change a sheet's appearance."""

import operator
import re
from fnmatch import fnmatchcase
from xml.etree.ElementTree import Element

from uip_evalsync.sources.tables.grid import AnnotatedCell, Worksheet, slice_rows
from uip_evalsync.sources.tables.paths import fold_label
from uip_evalsync.sources.tables.workbook.package import XML_TRUE, parse_range

# `$D2="retired"`, `$D2<>""`, `$D2=TRUE` or `$D2`.
_CONDITION = re.compile(r'\$([A-Z]+\d+)\s*(?:(=|<>)\s*(?:"([^"]*)"|(TRUE|FALSE|\d+)(?:\(\))?))?')
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COMPARISONS = {
    "equal": operator.eq,
    "notEqual": operator.ne,
    "lessThan": operator.lt,
    "lessThanOrEqual": operator.le,
    "greaterThan": operator.gt,
    "greaterThanOrEqual": operator.ge,
}


def is_struck(element: Element) -> bool:
    """Return whether the font in `element` has a strikethrough."""
    return any(strike.get("val", "1") in XML_TRUE for strike in element.iterfind(".//{*}strike"))


def apply_filter(sheet: Worksheet, auto_filter: Element) -> None:
    """Remove the rows that `auto_filter` hides, or may hide, from `sheet.hidden_rows`."""
    left, top, _, bottom = parse_range(auto_filter.attrib["ref"])
    conditions = [
        (max(left, 1) - 1 + int(column.get("colId", 0)), column[0], _list_labels(column[0]))
        for column in auto_filter.iterfind("{*}filterColumn")
        if len(column)  # an empty element only hides the column's button
    ]
    for row in slice_rows(sheet.rows, top + 1, bottom):
        if row.number not in sheet.hidden_rows:
            continue
        results = {
            _evaluate_filter(condition, row.get_cell(index))
            for index, condition, labels in conditions
            if fold_label(row.get_cell(index)) not in labels
        }
        if False in results:
            sheet.hidden_rows.remove(row.number)
        elif None in results:
            sheet.hidden_rows.remove(row.number)
            message = "its row is hidden, by hand or by a filter that cannot be evaluated"
            sheet.warnings |= {(row.number, index): message for index in range(len(row.cells))}


def apply_conditional_formats(sheet: Worksheet, root: Element, stylesheet: Element) -> None:
    """Record in `sheet` the cells that the rules in `root` strike out, given `stylesheet`."""
    formats = enumerate(stylesheet.iterfind("{*}dxfs/{*}dxf"))
    struck_format_ids = {str(format_id) for format_id, element in formats if is_struck(element)}
    # A rule that refers to another sheet is an extension, with its range and format as children.
    extensions = root.findall("{*}extLst/*/*/{*}conditionalFormatting")
    for formatting in root.findall("{*}conditionalFormatting") + extensions:
        references = formatting.get("sqref", formatting.findtext("{*}sqref", "")).split()
        for rule in formatting.iterfind("{*}cfRule"):
            if references and (rule.get("dxfId") in struck_format_ids or is_struck(rule)):
                _apply_strikethrough(sheet, rule, references)


def apply_merges(sheet: Worksheet, root: Element, width: int) -> None:
    """Copy the value of each merge in `root` to all of its rows, but only to its first column."""
    for merge in root.iterfind("{*}mergeCells/{*}mergeCell"):
        left, top, right, bottom = parse_range(reference := merge.attrib["ref"])
        rows, right = slice_rows(sheet.rows, top, bottom), min(right, width)
        if not (rows and 0 < left <= right):
            continue
        cell_keys = [(row.number, index) for row in rows for index in range(left - 1, right)]
        if not sheet.merged_ranges.keys().isdisjoint(cell_keys):
            raise ValueError("merged cells overlap")
        sheet.merged_ranges |= dict.fromkeys(cell_keys, reference)
        if rows[0].number == top and (text := rows[0].cells[left - 1]):
            message = f"the cell is merged with others, as {reference}"
            covered_cell = AnnotatedCell("", message, "unmerge them, or delete the row")
            for row in rows:
                row.cells[left - 1 : right] = text, *[covered_cell] * (right - left)


def _apply_strikethrough(sheet: Worksheet, rule: Element, references: list[str]) -> None:
    """Apply `rule` to `references`. Only a comparison of a cell in the same row is evaluated."""
    ranges = list(map(parse_range, references))
    match = _CONDITION.fullmatch(rule.findtext("{*}formula", ""))
    column, anchor_row, *_ = parse_range(match[1]) if match else (0, 0)
    messages, message = sheet.struck_cells, "a conditional format strikes out the cell"
    if not match or rule.get("type") != "expression" or anchor_row != max(ranges[0][1], 1):
        match, messages = None, sheet.warnings
        message = "a conditional format that cannot be evaluated may strike out its cells"
    for left, top, right, bottom in ranges:
        for row in slice_rows(sheet.rows, top, bottom):
            if not match or _is_condition_met(match, row.get_cell(column - 1)):
                indexes = range(max(left, 1) - 1, min(right or len(row.cells), len(row.cells)))
                for index in filter(row.is_filled, indexes):
                    messages[row.number, index] = message


def _list_labels(condition: Element) -> set[str]:
    """Return the folded texts that the filter `condition` accepts, if it is a list of values."""
    labels = {fold_label(value.get("val", "")) for value in condition.iterfind("{*}filter")}
    return labels | {""} if condition.get("blank") in XML_TRUE else labels


def _evaluate_filter(condition: Element, cell: str) -> bool | None:
    """Return whether `condition` accepts `cell`, which it does not list, or None if unknown."""
    if condition.tag.endswith("}filters") and condition.find("{*}dateGroupItem") is None:
        return False
    comparisons = condition.iterfind("{*}customFilter")
    results = {_evaluate_comparison(comparison, cell) for comparison in comparisons}
    if not results or None in results:
        return None
    return all(results) if condition.get("and") in XML_TRUE else any(results)


def _evaluate_comparison(comparison: Element, cell: str) -> bool | None:
    """Return whether `cell` satisfies the custom filter `comparison`, or None if unknown."""
    operator_name = comparison.get("operator", "equal")
    operand = fold_label(comparison.get("val", ""))
    number = getattr(cell, "number", "") or cell
    if _NUMBER.fullmatch(operand):  # or the serial number of a date, which `cell` does not have
        if not _NUMBER.fullmatch(number):
            return None
        return bool(_COMPARISONS[operator_name](float(number), float(operand)))
    if operator_name not in ("equal", "notEqual") or "~" in operand:
        return None
    return fnmatchcase(fold_label(cell), operand.replace("[", "[[]")) == (operator_name == "equal")


def _is_condition_met(match: re.Match[str], text: str) -> bool:
    """Return whether the cell `text` satisfies `match`, a match of `_CONDITION`."""
    _, comparator, string, constant = match.groups()
    if not comparator:
        return text == "TRUE" or bool(re.fullmatch(r"-?[\d.]*[1-9][\d.]*", text))
    is_equal = text.casefold() == (constant or string).casefold()
    return is_equal if comparator == "=" else not is_equal
