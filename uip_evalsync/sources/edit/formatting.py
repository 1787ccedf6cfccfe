"""Formats values as YAML in the style of `template`, the node that they replace or follow."""

import json
import re
import textwrap
from difflib import SequenceMatcher
from typing import NamedTuple

import yaml

from uip_evalsync.sources.edit.syntax_tree import BLOCK_SCALARS, BLOCKS, FLOWS, QUOTES, Node, Style
from uip_evalsync.sources.tree import VariableReference
from uip_evalsync.sources.yaml_quoting import INVISIBLE_CONTROL, is_plain_safe, quote_yaml
from uip_evalsync.values import Json

_MAX_INLINE_LENGTH = 60
_LINE_WIDTH = 80
_MAX_LINE_GROWTH = 40
_MAX_ALIGNED_TOKENS = 40_000  # alignment takes quadratic time at worst
# Characters that YAML forbids or reads as line breaks. `str.isprintable` also rejects no-break and
# ideographic spaces and joiners, which French, Japanese and Persian text needs.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_WORD = re.compile(r"([^ \t\n]+)")
_DOUBLE_QUOTED_WORD = re.compile(r"\\[nt \n]|((?:[^ \t\n\\]|\\[^nt \n])+)")


class RawYaml(str):
    """Text to write verbatim, such as an alias or a number's literal."""


class PrefixedValue(NamedTuple):
    prefix: str
    """A tag or an anchor."""
    value: Json


MERGE_KEY = RawYaml("<<")


class FormatOptions(NamedTuple):
    mapping_indent: int = 2
    list_indent: int = 2
    line_width: int = _LINE_WIDTH
    allows_block_scalar: bool = True
    """False above a deeply indented comment, which would become part of a block scalar."""


def format_inline(value: Json, template: Node | None = None, in_flow: bool = True) -> str:
    """Return `value` on one line. With `in_flow`, it is valid inside a flow collection too."""
    if type(value) is VariableReference:
        value = PrefixedValue("!var", value.name)
    if type(value) is PrefixedValue:
        return f"{value.prefix} {format_inline(value.value, template, in_flow)}"
    if type(value) is RawYaml:
        return value
    if type(value) is dict:
        members = (
            f"{format_inline(key)}: {format_inline(member, _find_child(template, key))}"
            for key, member in value.items()
        )
        return f"{{{', '.join(members)}}}"
    if type(value) is list:
        return f"[{', '.join(format_inline(item, _find_child(template, None)) for item in value)}]"
    if isinstance(value, str):
        quote = template.style if template and template.style in QUOTES else ""
        return quote_yaml(value, in_flow=in_flow, preferred_quote=quote)
    return json.dumps(value)


def format_entry(
    key: str | None, value: Json, template: Node | None, indent: int, options: FormatOptions
) -> list[str]:
    """Return the lines of a block mapping's entry or, if `key` is None, of a block list's item."""
    indicator = "-" if key is None else f"{format_inline(key, in_flow=False)}:"
    first_line, *lines = format_block_value(value, template, indent, options, in_list=key is None)
    return [f"{' ' * indent}{indicator} {first_line}".rstrip(" "), *lines]


def format_block_value(
    value: Json, template: Node | None, indent: int, options: FormatOptions, in_list: bool
) -> list[str]:
    """Return `value` as the text after a key or dash at `indent`, and the lines below it."""
    if type(value) is PrefixedValue:
        first_line, *lines = format_block_value(
            value.value, template, indent, options, in_list=False
        )
        if in_list and type(value.value) is list:
            lines = [f"  {line}" if line else "" for line in lines]
        return [f"{value.prefix} {first_line}".rstrip(" "), *lines]
    if type(value) is str and (lines := _format_block_scalar(value, template, indent, options)):
        return lines
    if type(value) not in (dict, list) or _is_inline(value, template):
        return [format_inline(value, template, in_flow=False)]
    indent_step = options.mapping_indent if type(value) is dict else options.list_indent
    indent += len("- ") if in_list else indent_step
    lines = []
    members = value.items() if type(value) is dict else ((None, item) for item in value)
    for key, member in members:
        lines += format_entry(key, member, _find_child(template, key), indent, options)
    return [lines[0].lstrip(" "), *lines[1:]] if in_list else ["", *lines]


def infer_scalar_options(body: str, indent: int, options: FormatOptions) -> FormatOptions:
    """Return `options` with the indentation and the width of `body`, a block scalar at `indent`."""
    if not (lines := [line for line in body.split("\n") if line.strip()]):
        return options
    indent_step = min(len(line) - len(line.lstrip(" ")) for line in lines) - indent
    line_width = max(map(len, lines)) if lines[1:] else max(len(lines[0]), _LINE_WIDTH)
    return options._replace(mapping_indent=max(indent_step, 1), line_width=line_width)


def set_chomping(header: str, break_count: int) -> str:
    """Return the block scalar's `header` for a value that ends in `break_count` line breaks."""
    indicator = {0: "-", 1: ""}.get(break_count, "+")
    return re.sub(r"^([|>])[-+]?(\d?)[-+]?", rf"\1\g<2>{indicator}", header)


def patch_scalar(node: Node, header: str, body: str, value: str, indent: int) -> str | None:
    """Return `body`, the source of the scalar `node`, with only the words of `value` that differ.

    `header` is a block scalar's first line, and `indent` that of the enclosing entry. Return None
    if the result would not parse as `value`, or would need rewrapping.
    """
    if _needs_escapes(value, node) or ("\n" in value and not header and "\n" not in node.text):
        return None
    # Line breaks and non-ASCII characters do not make a plain scalar ambiguous.
    ascii_value = re.sub(r"[^ -~]", "x", value)
    if node.style is Style.PLAIN and not is_plain_safe(ascii_value, in_flow=False):
        return None
    quote = node.style if node.style in QUOTES else ""
    content = body.removeprefix(quote).removesuffix(quote)
    source_tokens = _split_words(content, _DOUBLE_QUOTED_WORD if quote == '"' else _WORD)
    old_tokens, new_tokens = _WORD.split(node.text), _WORD.split(value)
    if len(source_tokens) != len(old_tokens) or len(old_tokens) > _MAX_ALIGNED_TOKENS:
        return None
    margins = re.findall(r"\n( *)[^ \n]", f"\n{body}" if header else body)
    margin = min(margins, default=" " * (indent + 2))
    tokens = [_encode_token(token, node.style, margin) for token in new_tokens]
    for index, old_index in _align_tokens(old_tokens, new_tokens, source_tokens).items():
        if new_tokens[index] == old_tokens[old_index]:
            tokens[index] = source_tokens[old_index]
    patched_text = f"{quote}{''.join(tokens)}{quote}"
    old_width, new_width = (max(map(len, text.split("\n"))) for text in (body, patched_text))
    is_wrapped = node.style is Style.FOLDED or (not header and "\n" in body)
    if is_wrapped and new_width > max(old_width, _LINE_WIDTH) + _MAX_LINE_GROWTH:
        return None
    is_in_flow = node.parent and node.parent.style in FLOWS
    document = f"[{patched_text}]" if is_in_flow else f"{' ' * indent}- {header}{patched_text}\n"
    try:
        return patched_text if yaml.load(document, yaml.CBaseLoader) == [value] else None
    except yaml.YAMLError:
        return None


def _needs_escapes(text: str, template: Node | None) -> bool:
    """Return whether `text` has a forbidden character, or an invisible one that is new."""
    old_controls = INVISIBLE_CONTROL.findall(template.text) if template else ()
    return bool(_NEEDS_ESCAPE.search(text) or {*INVISIBLE_CONTROL.findall(text)} - {*old_controls})


def _split_words(text: str, pattern: re.Pattern[str]) -> list[str]:
    """Split `text` into alternating separators and words, which are group 1 of `pattern`."""
    bounds = [bound for match in pattern.finditer(text) if match[1] for bound in match.span()]
    return [text[start:end] for start, end in zip([0, *bounds], [*bounds, None], strict=True)]


def _align_tokens(
    old_tokens: list[str], new_tokens: list[str], source_tokens: list[str]
) -> dict[int, int]:
    """Map each index of `new_tokens` to the index of `old_tokens` that it replaces.

    `source_tokens` are `old_tokens` as the file has them, with escapes and line breaks.
    """
    old_indexes: dict[int, int] = {}
    opcodes = SequenceMatcher(None, old_tokens[1::2], new_tokens[1::2]).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        for offset in range(2 * min(old_end - old_start, new_end - new_start)):
            old_indexes.setdefault(2 * new_start + offset, 2 * old_start + offset)
        gap_before, gap_after = source_tokens[2 * old_start], source_tokens[2 * old_end]
        if tag == "delete" and "\n" in gap_before and "\n" not in gap_after:
            old_indexes[2 * new_start] = 2 * old_start  # the line break before a deleted word stays
    return old_indexes | {0: 0, len(new_tokens) - 1: len(old_tokens) - 1}


def _encode_token(token: str, style: Style, margin: str) -> str:
    if style is Style.DOUBLE:
        return json.dumps(token, ensure_ascii=False)[1:-1]
    if style is Style.SINGLE:
        token = token.replace("'", "''")
    # Except in a literal block, a single line break is folded into a space.
    extra_break = "" if style is Style.LITERAL else "\n"
    return re.sub("\n+", rf"\g<0>{extra_break}{margin}", token)


def _find_child(template: Node | None, key: str | None) -> Node | None:
    """Return the child of `template` that has `key` or, for None, its last item."""
    children = reversed(template.children if template else ())
    return next((child for child in children if (child.key and child.key.text) == key), None)


def _is_inline(container: Json, template: Node | None) -> bool:
    """Return whether `container` is written in flow style, given the style of `template`."""
    if not container or (template and template.style in BLOCKS):
        return not container
    line = format_inline(container, template)
    if template and template.style in FLOWS and template.children:
        return "\\n" not in line
    nested_types = dict, list, PrefixedValue
    is_flat = type(container) is list and all(type(item) not in nested_types for item in container)
    was_alias = template is not None and template.style is Style.ALIAS
    return (is_flat or was_alias) and len(line) <= _MAX_INLINE_LENGTH and "\\n" not in line


def _format_block_scalar(
    text: str, template: Node | None, indent: int, options: FormatOptions
) -> list[str]:
    """Return the header and lines of `text` as a block scalar, or [] if it should be quoted."""
    style = template.style if template else Style.PLAIN
    lines = text.removesuffix("\n").split("\n")
    is_preferred = style in BLOCK_SCALARS or (len(lines) > 1 and style is not Style.DOUBLE)
    has_blank_end = not (lines[0].strip(" \t") and lines[-1].strip(" \t"))
    is_allowed = is_preferred and options.allows_block_scalar
    if has_blank_end or not is_allowed or _needs_escapes(text, template):
        return []
    margin = " " * (indent + options.mapping_indent)
    header: str = Style.LITERAL
    if style is Style.FOLDED:
        width = max(options.line_width - len(margin), 20)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        paragraphs = list(map(wrapper.wrap, lines))
        # Folding would change a text with repeated or leading spaces.
        if list(map(" ".join, paragraphs)) == lines and "\n " not in f"\n{text}":
            header = Style.FOLDED
            lines = [line for paragraph in paragraphs for line in (*paragraph, "")][:-1]
    header += str(options.mapping_indent) if text[0] in " \t" else ""
    header += "" if text.endswith("\n") else "-"
    return [header, *(margin + line if line else "" for line in lines)]
