"""Quotes YAML strings, for written files and for snippets in hints."""

import json
import re

from yaml.resolver import Resolver

from uip_evalsync.sources.scalars import is_parsed_as_string
from uip_evalsync.text.escaping import escape_ci_commands_in_json, has_ci_command

# YAML allows these unescaped, but they reorder or hide text on a terminal and in a diff.
INVISIBLE_CONTROL = re.compile("[\u200b\u202a-\u202e\u2060-\u206f]")
_LEADING_SYNTAX = re.compile(r"""[-?:,\[\]{}#&*!|>'"%@` ]|\.\.\.|<<""")
_FLOW_SYNTAX = re.compile(r"[,\[\]{}?:]")


def is_plain_safe(text: str, *, in_flow: bool = True) -> bool:
    """Return whether `text` parses as the same string without quotes.

    That includes the YAML 1.1 of editors and linters, where `NO` and `12:30` are not strings.
    With `in_flow`, it must also hold inside `[...]` and `{...}`.
    """
    if not text.isprintable() or has_ci_command(text) or not is_parsed_as_string(text):
        return False
    if _LEADING_SYNTAX.match(text) or ": " in text or " #" in text or text.endswith((":", " ")):
        return False
    if in_flow and _FLOW_SYNTAX.search(text):
        return False
    resolvers = Resolver.yaml_implicit_resolvers.get(text[:1], ())
    return not any(pattern.match(text) for _, pattern in resolvers)


def quote_yaml(text: str, *, in_flow: bool = True, preferred_quote: str = "") -> str:
    """Return `text` as a one-line YAML scalar, quoted if necessary.

    `preferred_quote`, `'` or `"`, forces quotes. Text that needs escapes always gets `"`.
    """
    if not preferred_quote and is_plain_safe(text, in_flow=in_flow):
        return text
    if preferred_quote == "'" and text.isprintable() and not has_ci_command(text):
        return "'{}'".format(text.replace("'", "''"))
    quoted_text = escape_ci_commands_in_json(json.dumps(text, ensure_ascii=False))
    if quoted_text.isprintable():
        return quoted_text
    return "".join(map(_escape_character, quoted_text))


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    code_point = ord(character)
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"
