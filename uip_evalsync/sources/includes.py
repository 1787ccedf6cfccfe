"""Resolves `!include` and `!text`, assembling the files of one manifest into one value."""

import os
from functools import cache
from pathlib import Path

from uip_evalsync.errors import Location, Problem
from uip_evalsync.sources.file_system import UnusableFileError
from uip_evalsync.sources.limits import MAX_INCLUDE_CHAIN, MAX_TOTAL_BYTES
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.sources.source import Source, read_bytes, read_source
from uip_evalsync.sources.tree import INVALID, AnnotatedValue, LimitExceededError, Tree
from uip_evalsync.sources.yaml_parser import FileTag, parse_yaml
from uip_evalsync.values import Json
lazy from uip_evalsync.sources.json_parser import parse_json, parse_json_lines
lazy from uip_evalsync.sources.tables import Table
lazy from uip_evalsync.sources.tables.delimited import read_delimited_grid
lazy from uip_evalsync.sources.tables.json_lines import read_json_lines_grid
lazy from uip_evalsync.sources.tables.options import IncludeOptions, read_options
lazy from uip_evalsync.sources.tables.workbook import Workbook

_YAML_SUFFIXES = (".yaml", ".yml")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TABLE_SUFFIXES = (".csv", ".tsv", *_WORKBOOK_SUFFIXES)
_GRID_SUFFIXES = (*_TABLE_SUFFIXES, *_JSON_LINES_SUFFIXES)
_SUFFIXES = (*_YAML_SUFFIXES, ".json", *_JSON_LINES_SUFFIXES, *_TABLE_SUFFIXES)


class ManifestAssembler:
    """Reads a manifest and the files that it includes. Problems are collected in `tree`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.tree = Tree()
        self.contents: dict[Path, str | bytes] = {}
        """The `Source.text` of each file that was read, or the bytes of a workbook."""
        self.tables: list[Table] = []
        self._sandbox = sandbox
        self._expand_glob = cache(sandbox.expand_glob)
        self._total_bytes = 0
        self._include_stack: dict[Path, str] = {}
        """The YAML files that are being parsed, with their display names."""
        self._values: dict[tuple[str, Path], Json] = {}
        """The value of each file, by tag name and path."""
        self._workbooks: dict[Path, Workbook] = {}

    def load_manifest(self, path: Path) -> Json:
        """Return the root value of the manifest at `path`, or INVALID if it cannot be parsed."""
        with self.tree.collect_problems(Source(str(path), "")):
            return self._parse_yaml(self._sandbox.files.resolve_path(path), str(path), 0)
        return INVALID

    def _resolve_tag(self, tag: FileTag) -> Json:
        with self.tree.collect_problems(tag.source, tag.offset):
            options = read_options(tag.target, self.tree) if type(tag.target) is dict else None
            target = options.file if options else tag.target
            table_count = len(self.tables)
            if tag.name == "!include" and self._sandbox.is_glob(tag.source.name, target):
                value = self._load_glob(target, tag, options)
            else:
                name = self._sandbox.resolve_name(tag.source.name, target)
                value = self._load_file(name, tag, options)
            # With prune, a typo in `where` would delete every case.
            if options and value == [] and self.tables[table_count:]:
                message = f"`where` chooses no row of {target}"
                hint = self.tables[table_count].describe_where_columns()
                return self.tree.report_problem(options.locate(("where",)), message, hint)
            return value
        return INVALID

    def _load_glob(self, glob: str, tag: FileTag, options: IncludeOptions | None) -> list[Json]:
        """Return one list of the values of the files that match `glob`, with lists spliced in."""
        items: list[Json] = []
        for name in self._expand_glob(tag.source.name, glob):
            value = INVALID
            with self.tree.collect_problems(tag.source, tag.offset):
                value = self._load_file(name, tag._replace(depth=tag.depth + 1), options)
            if type(value) is list:
                self.tree.extend_container(items, value)
            else:
                items.append(self.tree.unwrap_value(items, len(items), value))
        self.tree.record_container(items, tag.source, tag.offset, [tag.offset] * len(items))
        return items

    def _load_file(self, name: str, tag: FileTag, options: IncludeOptions | None) -> Json:
        path = self._sandbox.authorize_file(Path(name), name)
        if path in self._include_stack:
            cycle = " -> ".join([*self._include_stack.values(), name])
            raise UnusableFileError(f"the includes form a cycle: {cycle}")
        if len(self._include_stack) > MAX_INCLUDE_CHAIN:
            raise UnusableFileError(f"includes are nested more than {MAX_INCLUDE_CHAIN} files deep")
        if options and options.has_table_options:
            return self._load_table(path, name, options, tag.depth)
        key = tag.name, path
        if key in self._values:
            self.tree.count_reuse(self._values[key], tag.depth, tag.source, tag.offset)
        else:
            self._values[key] = INVALID  # so that an invalid file is parsed only once
            self._values[key] = self._parse_file(path, name, tag)
        return self._values[key]

    def _parse_file(self, path: Path, name: str, tag: FileTag) -> Json:
        """Return the value of the file at `path` for `tag`, in the format of `name`'s suffix."""
        suffix = Path(name).suffix.lower()
        if tag.name == "!text":
            return AnnotatedValue(self._read_source(path, name).text, origin=Location(name))
        if suffix in _YAML_SUFFIXES:
            return self._parse_yaml(path, name, tag.depth)
        if suffix in _TABLE_SUFFIXES:
            relative_name = Path(os.path.relpath(name, Path(tag.source.name).parent)).as_posix()
            options = IncludeOptions(relative_name, lambda _: tag.source.get_location(tag.offset))
            return self._load_table(path, name, options, tag.depth)
        if suffix in _SUFFIXES:
            parse_source = parse_json if suffix == ".json" else parse_json_lines
            return parse_source(self._read_source(path, name), self.tree, tag.depth)
        if suffix in (".xlsb", ".xls", ".ods", ".numbers"):
            cause = "only .xlsx workbooks are read"
            hint = 'save it as .xlsx, or save the sheet as CSV ("CSV UTF-8" in Excel)'
        elif self._sandbox.files.is_directory(path):
            cause, hint = "it is a directory", "for the files in it, add /*.yaml"
        else:
            cause = f"its name ends in none of {', '.join(_SUFFIXES)}"
            hint = "for a file's text, use !text"
        raise UnusableFileError(f"cannot include {name}: {cause}", hint)

    def _parse_yaml(self, path: Path, name: str, depth: int) -> Json:
        self._include_stack[path] = name
        try:
            return parse_yaml(self._read_source(path, name), self.tree, self._resolve_tag, depth)
        finally:
            del self._include_stack[path]

    def _load_table(self, path: Path, name: str, options: IncludeOptions, depth: int) -> list[Json]:
        suffix = Path(name).suffix.lower()
        if suffix in _WORKBOOK_SUFFIXES:
            grid = self._open_workbook(path, name).read_grid(options)
            self._count_bytes(sum(row.size for row in grid.rows), name)
        elif suffix not in _GRID_SUFFIXES:
            hint = f"sheet, columns, nameFrom and where are for {', '.join(_GRID_SUFFIXES)} files"
            raise UnusableFileError(f"{name} is not a table", hint)
        elif options.sheet is not None:
            hint = "remove `sheet`, which is for workbooks"
            raise UnusableFileError(f"{name} has no sheets", hint)
        elif suffix in _JSON_LINES_SUFFIXES:
            grid = read_json_lines_grid(self._read_source(path, name))
        else:
            grid = read_delimited_grid(self._read_source(path, name), options)
        self.tables.append(Table(grid, options, depth))
        return self.tables[-1].read_cases(self.tree)

    def _open_workbook(self, path: Path, name: str) -> Workbook:
        if path not in self._workbooks:
            files = self._sandbox.files
            content = self.contents[path] = read_bytes(path, name, files)
            self._workbooks[path] = Workbook(name, content, is_strict=files.is_strict)
            self._count_bytes(self._workbooks[path].size, name)
        return self._workbooks[path]

    def _read_source(self, path: Path, name: str) -> Source:
        source = read_source(path, name, self._sandbox.files)
        self.contents[path] = source.text
        self._count_bytes(len(source.text), name)
        return source

    def _count_bytes(self, size: int, name: str) -> None:
        self._total_bytes += size
        if self._total_bytes > MAX_TOTAL_BYTES:
            limit = f"{MAX_TOTAL_BYTES // 10**6} MB"
            message = f"the manifest and its files add up to more than {limit}"
            raise LimitExceededError(Problem(Location(name), message))
