"""The README and the pages in docs/, parsed for the documentation tests."""

import re
import shlex
from functools import cache, cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

from markdown_it import MarkdownIt

from workspace import REPOSITORY

_FILE_NAME = re.compile(r"# (\S+\.\w+)\n")
_MANIFEST = re.compile(r"(#.*\n)*apiVersion: evalsync/v1\b")
_ASSIGNMENT = re.compile(r"[A-Z_]+=")
_LAUNCHERS = (["scripts/dev.py", "evalsync"], ["-m", "uip_evalsync"])


class Block(NamedTuple):
    language: str
    file_name: str | None
    """From a first line `# FILE-NAME`, which is not part of the text."""
    text: str

    @property
    def is_manifest(self):
        return self.language == "yaml" and bool(_MANIFEST.match(self.text))


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text(encoding="utf-8")

    def __str__(self):
        return self.path.name

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    @property
    def blocks(self):
        for token in self._tokens:
            if token.type == "fence":
                file_name_match = _FILE_NAME.match(token.content) if token.info != "sh" else None
                text = token.content[file_name_match.end() if file_name_match else 0 :]
                yield Block(token.info, file_name_match and file_name_match[1], text)

    @property
    def links(self):
        spans = (span for token in self._tokens for span in token.children or ())
        return [link for span in spans if (link := span.attrGet("href") or span.attrGet("src"))]

    @property
    def anchors(self):
        """The anchors that GitHub generates from the headings."""
        return {
            re.sub(r"[^\w -]", "", self._tokens[index + 1].content.lower()).replace(" ", "-")
            for index, token in enumerate(self._tokens)
            if token.type == "heading_open"
        }

    def list_commands(self, *languages):
        """Return the words of each command in blocks of `languages`, with launchers normalized."""
        return [
            command
            for block in self.blocks
            if block.language in languages
            for line in block.text.replace("\\\n", "").splitlines()
            for command in _parse_commands(line)
        ]


@cache
def load_page(path):
    return Page(path)


def _parse_commands(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, group in groupby(lexer, lambda word: word in ("|", "||", "&&", ";")):
        words = list(takewhile(lambda word: word not in (">", ">>"), group))
        while words and _ASSIGNMENT.match(words[0]):
            del words[0]
        if words and not is_operator:
            yield ["evalsync", *words[3:]] if words[1:3] in _LAUNCHERS else words


PAGES = {
    path.name: load_page(path)
    for path in (
        REPOSITORY / "README.md",
        REPOSITORY / "CONTRIBUTING.md",
        *sorted(REPOSITORY.glob("docs/*.md")),
    )
}
