"""Serializes evaluations as a file to `!include`, in any format that represents them exactly."""

import json
from collections.abc import Iterator
from contextlib import suppress

from uip_evalsync.errors import EvalsyncError, Location
from uip_evalsync.manifest.write.yaml_writer import check_size, dump_yaml
from uip_evalsync.model.plans import ABSENT, get_value_at
from uip_evalsync.sources.json_parser import parse_json, parse_json_lines
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables import JSON_ESCAPE, Table, paths
from uip_evalsync.sources.tables.delimited import quote_cell, read_delimited_grid
from uip_evalsync.sources.tables.edit.cells import Cell, encode_json_cell, encode_text_cell
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tables.paths import ColumnPath, ColumnType
from uip_evalsync.sources.tree import Tree
from uip_evalsync.values import Json, JsonObject, is_empty, is_json_equal
lazy from uip_evalsync.manifest.write.new_workbook import build_workbook
lazy from uip_evalsync.sources.tables.workbook import Workbook

CASE_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx")
_DEPTH = 3  # of a set's cases in its manifest
# A wider table is unreadable, and most of its cells would be blank.
_MAX_COLUMNS = 100
_OPTIONS = IncludeOptions("", lambda _: Location(""))


def format_cases(cases: list[JsonObject], suffix: str) -> tuple[str, str | bytes]:
    """Return the suffix and content of a file of `cases`: YAML, if `suffix` would be lossy."""
    if suffix in (".yaml", ".yml"):
        return suffix, check_size(dump_yaml(cases, _DEPTH))
    with suppress(ValueError, RecursionError, EvalsyncError):
        tree = Tree()
        content, parsed_cases = _round_trip_cases(cases, suffix, tree)
        is_exact = is_json_equal(_drop_empty_fields(cases), _drop_empty_fields(parsed_cases))
        if cases and is_exact and not tree.problems:
            return suffix, content if isinstance(content, bytes) else check_size(content)
    return format_cases(cases, ".yaml")


def _round_trip_cases(cases: list[JsonObject], suffix: str, tree: Tree) -> tuple[str | bytes, Json]:
    """Return `cases` in the format of `suffix`, and the result of parsing that into `tree`."""
    if suffix == ".json":
        text = json.dumps(cases, ensure_ascii=False, indent=2) + "\n"
        return text, parse_json(Source("", text), tree, _DEPTH)
    if suffix in (".jsonl", ".ndjson"):
        text = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
        return text, parse_json_lines(Source("", text), tree, _DEPTH)
    columns = list(_build_columns(_drop_empty_fields(cases), is_workbook=suffix == ".xlsx"))
    content: str | bytes
    if suffix == ".xlsx":
        content = build_workbook(columns)
        grid = Workbook("", content).read_grid(_OPTIONS)
    else:
        delimiter = "," if suffix == ".csv" else "\t"
        rows = zip(*columns, strict=True)
        text = "".join(_format_row(row, delimiter) for row in rows)
        # Without a BOM, Excel decodes the file with a legacy code page.
        content = text if text.isascii() else f"\ufeff{text}"
        grid = read_delimited_grid(Source("", text), _OPTIONS)
    return content, Table(grid, _OPTIONS, _DEPTH).read_cases(tree)


def _format_row(cells: tuple[str, ...], delimiter: str) -> str:
    return delimiter.join(quote_cell(cell, delimiter) for cell in cells) + "\n"


def _drop_empty_fields(cases: list[JsonObject]) -> list[JsonObject]:
    return [
        {field: value for field, value in case.items() if not is_empty(value)} for case in cases
    ]


def _build_columns(cases: list[JsonObject], is_workbook: bool) -> Iterator[list[str]]:
    """Yield the header and cells of each column of `cases`, as :json unless all are strings."""
    all_paths = (path for field in paths.FIELDS for path in _list_column_paths((field,), cases))
    for column_index, path in enumerate(all_paths):
        if column_index == _MAX_COLUMNS:
            raise ValueError(f"more than {_MAX_COLUMNS} columns")
        cells = [_encode_cell(path, case, is_workbook) for case in cases]
        column_type = paths.widen_type(*(cell.type for cell in cells))
        has_json_cell = any(cell.text.startswith(JSON_ESCAPE) for cell in cells)
        if has_json_cell or not paths.is_text_allowed(path):
            column_type = ColumnType.JSON
            cells = [encode_json_cell(get_value_at(case, path)) for case in cases]
        header = paths.format_path(path) + column_type
        yield [header, *(cell.escape_apostrophe(column_type).text for cell in cells)]


def _list_column_paths(path: ColumnPath, parents: list[JsonObject]) -> Iterator[ColumnPath]:
    """Yield `path`, or its children if it is a non-empty mapping in all `parents` that have it."""
    values = [parent[path[-1]] for parent in parents if path[-1] in parent]
    if not all(type(value) is dict and value for value in values):
        yield path
        return
    for key in dict.fromkeys(key for value in values for key in value):
        yield from _list_column_paths((*path, key), values)


def _encode_cell(path: ColumnPath, case: JsonObject, is_workbook: bool) -> Cell:
    """Return the cell of `case` for the text column `path`."""
    value, field = get_value_at(case, path), path[0]
    if value is ABSENT:
        is_blank = field in paths.TEXT_FIELDS or (field == "expectedOutput" and field not in case)
    else:
        is_blank = value == "" and field == "inputs"
    return Cell() if is_blank else encode_text_cell(value, path, is_workbook)
