"""Instructions for adding an `!include` to a set's evaluations."""

import os
import re
from pathlib import Path

from uip_evalsync.model.objects import Manifest
from uip_evalsync.pairing import get_name_key
from uip_evalsync.sources.source import read_source
from uip_evalsync.sources.yaml_quoting import quote_yaml
from uip_evalsync.text.names import normalize_name

# The forms of the `evaluations` value: a block sequence, or a single include.
_BLOCK_LIST = re.compile(r"evaluations:(?: &\S+)? *(?:#.*)?\n(?: *(?:#.*)?\n)*(?P<indent> *)- ")
_ONE_INCLUDE = re.compile(r"evaluations:\s+(?P<include>!include [^\n{}]*)$", re.MULTILINE)
_ANY_INCLUDE = re.compile(r"evaluations:\s+!include\b")


def format_include_advice(manifest: Manifest, set_name: str, file: Path) -> list[str]:
    """Return an instruction, then the indented lines that make `set_name` include `file`."""
    eval_sets = {get_name_key(eval_set): eval_set for eval_set in manifest.suite.eval_sets or ()}
    eval_set = eval_sets.get(normalize_name(set_name))
    location = manifest.get_location(eval_set, ("evaluations",) if eval_set else ("evalSets",))
    include = f"!include {_format_path(file, Path(location.file).parent)}"
    if eval_set is None:
        instruction = f"Add {set_name!r} to the evalSets at {location}, with:"
        return [instruction, f"  evaluations: {include}"]
    indent = " " * (location.column - 1)
    if eval_set.evaluations is None:
        return [f"Add this line to the set at {location}:", f"{indent}evaluations: {include}"]
    source = read_source(Path(location.file), location.file)
    start = source.line_starts[location.line - 1] + location.column - 1
    subject = f"the evaluations at {location}"
    if match := _BLOCK_LIST.match(source.text, start):
        return [f"Add this line to {subject}:", f"{match['indent']}- {include}"]
    if match := _ONE_INCLUDE.match(source.text, start):
        item_lines = (f"{indent}  - {tag}" for tag in (match["include"], include))
        return [f"Replace {subject} with:", f"{indent}evaluations:", *item_lines]
    if _ANY_INCLUDE.match(source.text, start):
        instruction = f"Make {subject} a list, with its !include as one item, and this:"
        return [instruction, f"{indent}  - {include}"]
    return [f"Add this item to the list of evaluations at {location}:", f"  - {include}"]


def _format_path(file: Path, directory: Path) -> str:
    """Return `file` as a YAML scalar, relative to `directory` unless it is on another drive."""
    if file.resolve().drive == directory.resolve().drive:
        file = Path(os.path.relpath(file, directory))
    return quote_yaml(file.as_posix())
