"""Find a table's header row, and parse it into columns."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.sources.tables import paths
from uip_evalsync.sources.tables.columns_suggestion import suggest_include
from uip_evalsync.sources.tables.grid import Grid, Row, format_column_letter
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tables.paths import ColumnPath, ColumnType, find_field, fold_label
from uip_evalsync.text.redaction import has_secret, is_secret_key
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import group_by

MAX_TITLE_ROWS = 100


class Column(NamedTuple):
    """A column whose cells set the value at `path` in an evaluation."""

    cell_index: int
    path: ColumnPath
    type: ColumnType
    title: str
    """The header, or the column's key in `columns`."""

    def has_value(self, row: Row) -> bool:
        """Return whether the cell in `row` is non-blank. Spaces are text, but not JSON."""
        text = row.get_cell(self.cell_index)
        return bool(text.strip() if self.type is ColumnType.JSON else text)


class Header:
    """The columns of `grid`. Raises ManifestError unless each is a valid path or a note."""

    def __init__(self, grid: Grid, options: IncludeOptions, max_depth: int) -> None:
        self._grid = grid
        self._options = options
        self._problems: list[Problem] = []
        self.titles = [paths.strip_header(cell) for cell in grid.header.cells]
        indexes = range(len(self.titles))
        self._indexes_by_title = group_by(indexes, lambda index: _fold_title(self.titles[index]))
        self.where = {
            self._find_column(title, "where", title): texts
            for title, texts in options.where.items()
        }
        """For each column index, the texts that select a row."""
        self.columns: list[Column] = []
        if options.columns:
            for title, path_text in options.columns.items():
                index = self._find_column(title, "columns", title)
                self._add_column(index, title, str(path_text).strip(), max_depth)
        else:
            for index in self._list_path_indexes():
                self._add_column(index, self.titles[index], self.titles[index], max_depth)
        self.columns.sort()
        self.parent_indexes: dict[int, list[int]] = {}
        """For a column index, the indexes of the :json columns that contain its path."""
        self._check_overlaps()
        if self._problems:
            raise ManifestError(*self._problems)
        self.name_column = self._find_name_column()
        value_indexes = [column.cell_index for column in self.columns]
        self.read_indexes = [*value_indexes, *self.where]
        titled_indexes = {index for index in indexes if self.titles[index] or options.columns}
        self.note_indexes = titled_indexes.difference(value_indexes)
        self._labels = {index: self._fold_labels(index) for index in self.where}

    def is_label(self, index: int, text: str) -> bool:
        """Return whether `where` selects a row that has `text` in the column at `index`."""
        return fold_label(text) in self._labels[index]

    def is_secret(self, index: int, text: str) -> bool:
        """Return whether an error must not quote `text`, a cell of the column at `index`."""
        if "{" in text and any(map(is_secret_key, re.findall(r"[\w-]+", text[:200]))):
            return True
        # An unquoted delimiter may have shifted a cell outside the columns from any of them.
        columns = [column for column in self.columns if column.cell_index == index] or self.columns
        key_paths = [path for column in columns for path in (column.path, (column.title,))]
        return any(has_secret(text, path) for path in key_paths)

    def _fold_labels(self, index: int) -> set[str]:
        """Return the folded texts that `where` accepts at `index`, in each of their encodings."""
        texts = self.where[index]
        labels = [*texts, *(json.dumps(text, ensure_ascii=False) for text in texts)]
        column_types = {column.cell_index: column.type for column in self.columns}
        if column_types.get(index) is ColumnType.ESCAPED:
            labels += [f"'{text}" for text in texts]
        return set(map(fold_label, labels))

    def _find_column(self, title: str, *option_path: str) -> int:
        """Return the index of the column `title`, which the option at `option_path` names."""
        indexes = self._indexes_by_title.get(_fold_title(title), [])
        exact_indexes = [index for index in indexes if self.titles[index] == title.strip()]
        indexes = exact_indexes or indexes
        if len(indexes) == 1:
            return indexes[0]
        subject = f"row {self._grid.header.number} of {self._grid.name}"
        if indexes:
            letters = " and ".join(map(format_column_letter, indexes[:2]))
            message, hint = f"{subject} has {title!r} in columns {letters}", "rename one of them"
        else:
            titles = [other_title[:80] for other_title in self.titles if other_title]
            message = f"{subject} has no header {title!r}, only {format_list(titles)}"
            hint = suggest_closest(title, titles)
        raise self._options.build_error(option_path, message, hint)

    def _list_path_indexes(self) -> list[int]:
        """Return the indexes of the headers that are paths, and report the unknown ones."""
        path_indexes, unknown_indexes = [], []
        for index, title in enumerate(self.titles):
            is_note = title.startswith("#") or (index in self.where and not find_field(title))
            if is_note or not title:
                continue
            # `input.question` is a typo, and not a custom header.
            prefix, dot, _ = title.partition(".")
            if find_field(title) or (dot and suggest_closest(prefix, paths.FIELDS)):
                path_indexes.append(index)
            else:
                unknown_indexes.append(index)
        if unknown_indexes:
            titles = format_list(self.titles[index][:80] for index in unknown_indexes)
            hint = (
                "write each header as a path, such as inputs.question, or start it with # for "
                "a note. To keep these headers, correct this guessed mapping (an answer is not an "
                f"input, and notes are omitted): {suggest_include(self._grid, self._options)}"
            )
            self._report_problem(unknown_indexes[0], f"an evaluation has no field {titles}", hint)
        return path_indexes

    def _add_column(self, index: int, title: str, path_text: str, max_depth: int) -> None:
        """Append the column `title` at `index`, or report why `path_text` is invalid."""
        try:
            path, column_type = paths.parse_path(path_text, max_depth, self._grid.is_json_lines)
            self.columns.append(Column(index, path, column_type, title))
        except paths.HeaderPathError as error:
            if self._options.columns:
                location = self._options.locate(("columns", title))
                message = f"{path_text}: {error.message}"
                self._problems.append(Problem(location, message, error.hint))
            else:
                self._report_problem(index, error.message, error.hint)

    def _check_overlaps(self) -> None:
        """Report columns whose paths overlap. Only a :json column may contain other columns."""
        columns_by_path = group_by(self.columns, lambda column: column.path)
        index_counts = Counter(column.cell_index for column in self.columns)
        for column in self.columns:
            index, path = column.cell_index, column.path
            for length in range(1, len(path) + 1):
                other_column = columns_by_path.get(path[:length], [column])[0]
                if other_column.type is ColumnType.JSON and other_column.path != path:
                    self.parent_indexes.setdefault(index, []).append(other_column.cell_index)
                elif other_column is not column:
                    first_index, second_index = sorted((other_column.cell_index, index))
                    message = f"{self._grid.describe_column(first_index)} sets this value too"
                    hint = "keep one, and make the other a note"
                    self._report_problem(second_index, message, hint)
            if index_counts[index] > 1:
                self._report_problem(index, "`columns` names this column twice", "keep one")

    def _find_name_column(self) -> Column:
        """Return the column of `name` or `nameFrom`. Raise ManifestError unless there is one."""
        options, header_number = self._options, self._grid.header.number
        name_column = next((column for column in self.columns if column.path == ("name",)), None)
        if name_column and options.name_from:
            message = f"the column {name_column.title!r} is the `name` already"
            raise options.build_error(("nameFrom",), message, "keep one")
        if options.name_from:
            index = self._find_column(options.name_from, "nameFrom")
            name_column = {column.cell_index: column for column in self.columns}.get(index)
            if not name_column:
                message = f"{options.name_from!r} is a note"
                raise options.build_error(("nameFrom",), message, "make it the `name` instead")
        if name_column:
            return name_column
        hint = (
            "cases are matched by name: add a column of names, "
            "or add `nameFrom: HEADER` to the !include to name them by another column"
        )
        if options.columns:
            raise options.build_error(("columns",), "no column is the `name`", hint)
        message = f"row {header_number}: the header has no column 'name'"
        raise ManifestError(Problem(self._grid.locate_cell(header_number, 0), message, hint))

    def _report_problem(self, index: int, message: str, hint: str) -> None:
        problem = self._grid.build_problem(self._grid.header.number, index, message, hint)
        self._problems.append(problem)


def find_header(candidates: Sequence[Sequence[Row]], options: IncludeOptions) -> tuple[int, int]:
    """Return the index of the candidate that has the header, and the header's index in it.

    Each of `candidates` is a table's first rows, split at a different delimiter. If no row
    matches `options`, return the most probable header, so that errors can name it.
    """
    expected_titles = {fold_label(title) for title in options.columns or ()}
    ranks: dict[tuple[int, int], tuple[int, ...]] = {}
    for candidate_index, rows in enumerate(candidates):
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        regular_row_count = max(widths.values(), default=0)
        max_filled_count = 0
        for index, row in enumerate(rows):
            filled_count = sum(bool(cell.strip()) for cell in row.cells)
            fields = [] if expected_titles else list(filter(None, map(find_field, row.cells)))
            # In a sheet with custom headers, a case may contain the word "name".
            is_case = len(fields) == 1 and 1 < filled_count <= max_filled_count
            has_notes = options.where or any(cell.startswith("#") for cell in row.cells)
            key = candidate_index, index
            # In order of preference: keys of `columns`, field names, the most non-blank cells.
            if expected_titles and (matches := expected_titles & set(map(fold_label, row.cells))):
                ranks[key] = -len(matches), row.start, -len(row.cells)
            elif fields and (has_notes or not is_case):
                ranks[key] = 0, "name" not in fields, len(fields) < 2, row.start, -len(row.cells)
            else:
                ranks[key] = 1, -regular_row_count, candidate_index, -filled_count
            max_filled_count = max(max_filled_count, filled_count)
    return min(ranks, key=ranks.__getitem__)


def _fold_title(title: str) -> str:
    """Return the lookup key of `title`, which ignores a note's `#` and a type suffix."""
    return fold_label(paths.replace_type_suffix(title.removeprefix("#"), ColumnType.PLAIN))
