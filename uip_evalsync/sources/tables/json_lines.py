"""Convert JSON Lines into a grid, so that `columns` and `where` apply to its keys."""

import json
import os
from functools import lru_cache
from pathlib import Path

from uip_evalsync.errors import Location, ManifestError, Problem
from uip_evalsync.sources.json_parser import parse_json_lines
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables.columns_suggestion import suggest_include
from uip_evalsync.sources.tables.grid import Grid, Row
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tree import Tree, build_value_limit_error

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def read_json_lines_grid(source: Source) -> Grid:
    """Return a grid with a row for each line of `source`, and a column for each top-level key."""
    tree = Tree()
    records = parse_json_lines(source, tree)
    if tree.problems:
        raise ManifestError(*tree.problems)
    locations = [tree.get_location(records, index) for index in range(len(records))]
    for record, location in zip(records, locations, strict=True):
        if type(record) is not dict:
            hint = "`columns`, `nameFrom` and `where` name the keys of an object on each line"
            raise ManifestError(Problem(location, "the line is not a JSON object", hint))
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) * len(records) > source.max_values:
        raise build_value_limit_error(source, 0)
    rows = []
    for record, location in zip(records, locations, strict=True):
        cells = {key: json.dumps(value, ensure_ascii=False) for key, value in record.items()}
        rows.append(Row(location.line, [cells.get(key, "") for key in keys]))
    return Grid(source.name, source.is_strict, [], Row(1, keys), rows)


@lru_cache(maxsize=1)  # every line of a file has the same unknown keys
def suggest_columns(source: Source, including_file: str) -> str:
    """Return a hint with `columns` for `including_file` if `source` is JSON Lines, else ""."""
    if not source.name.lower().endswith(JSON_LINES_SUFFIXES):
        return ""
    try:
        grid = read_json_lines_grid(source)
    except ManifestError:
        return ""
    file = Path(os.path.relpath(source.name, Path(including_file).parent)).as_posix()
    include = suggest_include(grid, IncludeOptions(file, lambda _: Location(including_file)))
    return f"to keep these keys, correct this guessed mapping: {include}"
