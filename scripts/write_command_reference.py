"""Write the generated part of docs/commands.md from the click commands and their help texts.

python scripts/dev.py python scripts/write_command_reference.py
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from uip_evalsync.cli import COMMANDS, load_command, options

PAGE_PATH = Path(__file__).resolve().parent.parent / "docs/commands.md"
_MARKER = "<!-- scripts/write_command_reference.py generates the rest of this page. -->\n"
_LINE_WIDTH = 105
# Options that are listed once, and linked from each command that has all of a group.
_SHARED_OPTIONS = {
    heading: add_options(click.Command(heading)).params
    for heading, add_options in {
        "Environment options": options.environment,
        "Selector options": options.selectors,
        "Process options": options.process,
        "Connection options": options.connection,
    }.items()
}
_CODE = re.compile(
    r"""
    `[^`]*`                                          # already marked
    | (?<![\w-]) --[a-z-]+                           # a flag
    | \b[A-Z]+(?:_[A-Z]+)+\b                         # an environment variable
    | (?<![\w.]) [\w*/.-]* \.[a-z]{2,} [\w/.-]* \b   # a file name, an extension or a key path
    """,
    re.VERBOSE,
)


def mark_code(text: str) -> str:
    """Return the help `text` with its flags, variables and file names in backticks."""
    return _CODE.sub(lambda match: f"`{match[0].strip('`')}`", text)


def wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def format_option_table(parameters: Iterable[click.Parameter], context: click.Context) -> str:
    rows = ["| Option | Meaning |", "|---|---|"]
    for parameter in parameters:
        if help_record := parameter.get_help_record(context):
            flags, description = help_record
            cells = f"`{flags}`", mark_code(" ".join(description.split()))
            rows.append(f"| {' | '.join(cell.replace('|', r'\|') for cell in cells)} |")
    return "\n".join(rows)


def format_paragraphs(help_text: str | None) -> Iterator[str]:
    """Yield the paragraphs of `help_text` as Markdown. One that click does not wrap is a block."""
    for paragraph in filter(None, inspect.cleandoc(help_text or "").split("\n\n")):
        if paragraph.startswith("\b\nExamples:\n"):
            yield f"```shell\n{textwrap.dedent(paragraph.split('\n', 2)[2])}\n```"
        elif paragraph.startswith("\b\n"):
            yield f"```text\n{paragraph.removeprefix('\b\n')}\n```"
        else:
            yield wrap_paragraph(mark_code(paragraph))


def format_command(name: str) -> Iterator[str]:
    command = load_command(name)
    context = click.Context(command)
    yield f"## {name}"
    yield f"`evalsync {name} {' '.join(command.collect_usage_pieces(context))}`"
    yield from format_paragraphs(command.help)
    yield from format_paragraphs(command.epilog)

    command_options = {
        parameter.name: parameter
        for parameter in command.params
        if isinstance(parameter, click.Option)
    }
    links = []
    for heading, shared_options in _SHARED_OPTIONS.items():
        if all(option.name in command_options for option in shared_options):
            links.append(f"[{heading.split()[0].lower()}](#{heading.lower().replace(' ', '-')})")
            for option in shared_options:
                del command_options[option.name]
    if command_options:
        yield format_option_table(command_options.values(), context)
    if links:
        yield wrap_paragraph(f"Shared options: {', '.join(links)}.")


def render_page(current_text: str) -> str:
    """Return `current_text` with everything after the marker generated again."""
    blocks = [block for name in COMMANDS for block in format_command(name)]
    context = click.Context(click.Command("evalsync"))
    for heading, shared_options in _SHARED_OPTIONS.items():
        blocks += [f"## {heading}", format_option_table(shared_options, context)]
    introduction = current_text[: current_text.index(_MARKER)]
    return f"{introduction}{_MARKER}\n{'\n\n'.join(blocks)}\n"


if __name__ == "__main__":
    page_text = render_page(PAGE_PATH.read_text(encoding="utf-8"))
    PAGE_PATH.write_text(page_text, encoding="utf-8", newline="\n")
