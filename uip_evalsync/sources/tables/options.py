"""The options in the mapping form of `!include`: a table's sheet, columns and row filter."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from uip_evalsync.errors import Location, ManifestError, Problem
from uip_evalsync.sources.tree import Container, Key, Tree, VariableReference
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import JsonObject, KeyPath

_KEYS = ("file", "sheet", "columns", "nameFrom", "where")
_EXAMPLES = {"columns": "{Case: name, Question: inputs.question}", "where": '{Smoke: "yes"}'}


class IncludeOptions(NamedTuple):
    """The parsed arguments of one `!include`."""

    file: str
    locate: Callable[[KeyPath], Location]
    """Returns the location of a key path in the mapping."""
    sheet: str | None = None
    columns: JsonObject | None = None
    """The path for each header. This is the manifest's mapping, not a copy."""
    where: Mapping[str, tuple[str, ...]] = frozendict()
    """For each header, the texts that select a row."""
    name_from: str | None = None
    """The header of a column whose cells are both the case names and mapped values."""

    @property
    def has_table_options(self) -> bool:
        return bool(self.sheet is not None or self.columns or self.where or self.name_from)

    def build_error(self, path: KeyPath, message: str, hint: str) -> ManifestError:
        return ManifestError(Problem(self.locate(path), message, hint))


def read_options(mapping: JsonObject, tree: Tree) -> IncludeOptions:
    """Return the options in `mapping`. Raise ManifestError at the first invalid key or value."""
    options = IncludeOptions("", partial(tree.locate_path, mapping))

    def read_text(container: Container, key: Key, path: KeyPath) -> str:
        if type(container[key]) is VariableReference:
            hint = "files are read before variables have values"
            raise options.build_error(path, "!var cannot be used inside an !include", hint)
        if not isinstance(container[key], str | int | float | None):
            hint = "quote text that starts with { or ["
            raise options.build_error(path, f"{path[-1]} must be text", hint)
        return tree.get_text(container, key)

    def read_labels(header: str) -> tuple[str, ...]:
        path, value = ("where", header), mapping["where"][header]
        if type(value) is list and value:
            return tuple(read_text(value, index, path) for index in range(len(value)))
        return (read_text(mapping["where"], header, path),)

    text_options = {}
    for key, value in mapping.items():
        if key not in _KEYS:
            hint = suggest_closest(key, _KEYS, f"its keys are {', '.join(_KEYS)}")
            raise options.build_error((key,), f"an !include has no key {key!r}", hint)
        if key not in _EXAMPLES:
            text_options[key] = read_text(mapping, key, (key,))
        elif not (type(value) is dict and value):
            hint = f"such as {_EXAMPLES[key]}"
            raise options.build_error((key,), f"{key} must be a mapping by header", hint)
    if not (file := text_options.get("file")):
        hint = "add one, as in `file: cases.xlsx`"
        raise options.build_error((), "this !include names no file", hint)
    columns = mapping.get("columns")
    for header in columns or ():
        if not read_text(columns, header, ("columns", header)):
            hint = "add one, such as inputs.question, or omit it to make it a note"
            message = f"the column {header!r} has no path"
            raise options.build_error(("columns", header), message, hint)
    where = {header: read_labels(header) for header in mapping.get("where", ())}
    sheet, name_from = text_options.get("sheet"), text_options.get("nameFrom")
    return IncludeOptions(file, options.locate, sheet, columns, where, name_from)
