"""Escapes users' text, so that it cannot act as a terminal escape sequence or a CI command."""

import re

from uip_evalsync.text.redaction import mask_text

# GitHub reads `##[` and Azure `##vso[` anywhere in a line, and GitHub `::` at the start of one.
INLINE_COMMAND = re.compile(r"##(\w{0,20})\[")
_LEADING_COMMAND = re.compile(r"^([^\S\n]*)::", re.MULTILINE)


def escape_text(text: str) -> str:
    """Return `text` as one printable line, without secrets or CI commands."""
    text = mask_text(text)
    if not text.isprintable():
        text = "".join(
            character if character.isprintable() else ascii(character)[1:-1] for character in text
        )
    if "##" in text:
        text = INLINE_COMMAND.sub(r"##\1\\[", text)
    return _LEADING_COMMAND.sub(r"\1:\\:", text) if "::" in text else text


def has_ci_command(text: str) -> bool:
    """Return whether a CI runner would read a part of `text` as a command."""
    has_marker = "##" in text or "::" in text
    return has_marker and bool(INLINE_COMMAND.search(text) or _LEADING_COMMAND.search(text))


def escape_ci_commands_in_json(text: str) -> str:
    """Return JSON that is equivalent to `text` and contains no CI command."""
    return INLINE_COMMAND.sub(r"#\\u0023\1[", text) if "##" in text else text


def truncate_text(text: str, width: int) -> str:
    """Truncate `text` to `width` characters, ending in an ellipsis."""
    if len(text) <= width:
        return text
    # Masked first, because a truncated secret would not be recognized later.
    return mask_text(text)[: width - 3] + "..."
