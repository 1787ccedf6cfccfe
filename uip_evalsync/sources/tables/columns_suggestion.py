"""Suggest an `!include` with `columns` for a table whose headers are not paths."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from uip_evalsync.sources.limits import MAX_DEPTH
from uip_evalsync.sources.tables import paths
from uip_evalsync.sources.tables.grid import Grid
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tables.paths import ColumnPath, ColumnType, find_field, fold_label
lazy from uip_evalsync.sources.edit.formatting import format_inline

_MAX_SUGGESTED_COLUMNS = 20
_MAX_TITLE_LENGTH = 200
_NAME_WORDS = re.compile(r"((test|case|test ?case|scenario)[ _-]?)?(name|id|title|no\.?)?")
_OUTPUT_WORDS = re.compile("expect|answer|output|result|response|label|target|truth|reference")


def suggest_include(grid: Grid, options: IncludeOptions) -> str:
    """Return an `!include` that loads `grid` with `options`, and a guessed path for each header."""
    cells_by_title = _collect_columns(grid)
    unique_titles = [
        title
        for title, cells in cells_by_title.items()
        if len({fold_label(cell) for cell in cells} - {""}) == len(cells)
    ]
    name_titles = [title for title in unique_titles if find_field(title) == "name"]
    name_titles += [title for title in unique_titles if _NAME_WORDS.fullmatch(title.lower())]
    columns = _guess_columns(cells_by_title, name_titles[:1], grid.is_json_lines)
    unique_titles = [title for title in unique_titles if title in columns]
    input_titles = [title for title in unique_titles if columns[title].startswith("inputs")]
    mapping = {
        "file": options.file,
        "sheet": grid.sheet_name,
        "columns": columns if unique_titles else {"Unique name": "name"} | columns,
        "nameFrom": None if name_titles else next(iter(input_titles or unique_titles), None),
        "where": {title: list(texts) for title, texts in options.where.items()},
    }
    include = f"!include {format_inline({key: value for key, value in mapping.items() if value})}"
    if unique_titles:
        return include
    return f"no column can name the cases, so add one, 'Unique name', and use {include}"


def _guess_columns(
    cells_by_title: dict[str, list[str]], name_titles: list[str], is_json: bool
) -> dict[str, str]:
    """Map `name_titles` to `name`, and the other headers of `cells_by_title` to disjoint paths."""
    path_texts = dict.fromkeys(name_titles, "name")
    used_paths: set[ColumnPath] = {("name",)}
    # Headers that are already paths are mapped first, so that no guess collides with them.
    titles = [title for title in cells_by_title if title not in path_texts]
    for title in sorted(titles, key=lambda title: not find_field(title)):
        for path, column_type in _guess_paths(title, len(used_paths), is_json):
            if all(path[: len(used_path)] != used_path[: len(path)] for used_path in used_paths):
                used_paths.add(path)
                suffix = "" if is_json else column_type or _guess_type(path, cells_by_title[title])
                path_texts[title] = paths.format_path(path) + suffix
                break
    return {title: path_texts[title] for title in cells_by_title if title in path_texts}


def _collect_columns(grid: Grid) -> dict[str, list[str]]:
    """Return the cells of `grid` below each header that `columns` can name without ambiguity."""
    titles = [" ".join(paths.strip_header(cell).split()) for cell in grid.header.cells]
    title_counts = Counter(map(fold_label, titles))
    indexes = [
        index
        for index, title in enumerate(titles)
        if 0 < len(title) <= _MAX_TITLE_LENGTH and title[0] != "#"
        if title_counts[fold_label(title)] == 1
    ][:_MAX_SUGGESTED_COLUMNS]
    rows = [row for row in grid.rows if any(map(row.is_filled, indexes))]
    return {titles[index]: [row.get_cell(index) for row in rows] for index in indexes}


def _guess_paths(
    title: str, serial_number: int, is_json: bool
) -> Iterator[tuple[ColumnPath, ColumnType]]:
    """Yield candidate paths for `title`, best first. The last ends in `serial_number`."""
    with suppress(paths.HeaderPathError):
        yield paths.parse_path(title, MAX_DEPTH, is_json)
    key = "_".join(re.findall(r"\w+", title.lower())) or title
    field = "expectedOutput" if _OUTPUT_WORDS.search(title.lower()) else "inputs"
    yield (field, key), ColumnType.PLAIN
    yield (field, f"{key}_{serial_number}"), ColumnType.PLAIN


def _guess_type(path: ColumnPath, cells: list[str]) -> ColumnType:
    """Return the type under which all `cells` of the column `path` load."""
    json_flags = [paths.is_json_like(cell, path) for cell in cells if cell.strip()]
    if not any(json_flags):
        return ColumnType.PLAIN
    return ColumnType.JSON if all(json_flags) else ColumnType.TEXT
