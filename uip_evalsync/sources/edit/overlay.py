"""An in-memory layer over the disk, so that edited files can be loaded before they are saved."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from itertools import chain, count
from os.path import lexists
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.model.plans import ABSENT
from uip_evalsync.sources.file_system import FileSystem

_LINE_ENDING = re.compile(rb"\r\n?|(?<!\r)\n")
_CONTINUATION_BYTES = re.compile(rb"(?<=\r)\n|[\x80-\xbf]*")


class Splice(NamedTuple):
    """Replaces a range of `Source.text`. Offsets may assume that the last line is terminated."""

    start: int
    end: int
    text: str


class Overlay(FileSystem):
    """The disk with `edited_files` applied. Files that are read are cached in `originals`."""

    def __init__(self, originals: dict[Path, bytes]) -> None:
        self.originals = originals
        """The content of each file when it was first read, by resolved path."""
        self.edited_files: dict[Path, bytes | None] = {}
        """The new content of each edited file, or None if it is deleted."""

    def is_file(self, path: Path) -> bool:
        content = self.edited_files.get(self.resolve_path(path), ABSENT)
        return super().is_file(path) if content is ABSENT else content is not None

    def list_names(self, directory: Path, /) -> list[str]:
        """Return the names in `directory`, with new files added and deleted files omitted."""
        parent = self.resolve_path(directory)
        new_paths = self.edited_files.keys() - self.originals.keys()
        new_names = (path.name for path in new_paths if path.parent == parent)
        names = {*super().list_names(directory), *new_names}
        return [name for name in names if self.edited_files.get(parent / name, ABSENT) is not None]

    def get_size(self, path: Path) -> int:
        is_edited = self.resolve_path(path) in self.edited_files
        return len(self.read_bytes(path)) if is_edited else super().get_size(path)

    def read_bytes(self, path: Path) -> bytes:
        """Return the edited content of `path`, or else its content when it was first read."""
        path = self.resolve_path(path)
        if path not in self.edited_files and path not in self.originals:
            self.originals[path] = super().read_bytes(path)
        if (content := self.edited_files.get(path, self.originals.get(path))) is None:
            raise FileNotFoundError(path)
        return content

    def find_unused_path(self, sibling: Path, stem: str) -> Path:
        """Return a path like `sibling` but with `stem`, with a number appended if it is in use."""
        stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
        paths = (self.resolve_path(sibling.parent) / f"{name}{sibling.suffix}" for name in stems)
        return next(path for path in paths if not (path in self.edited_files or lexists(path)))

    def splice_file(self, path: Path, splices: Iterable[Splice]) -> None:
        self.edited_files[path] = apply_splices(self.read_bytes(path), splices)


def apply_splices(content: bytes, splices: Iterable[Splice]) -> bytes:
    """Apply `splices` to the UTF-8 `content`, which keeps its BOM and its line endings.

    `content` is never decoded whole, since one emoji makes text four times as large.
    """
    default_ending = match[0] if (match := _LINE_ENDING.search(content)) else b"\n"
    terminator = b"" if content.endswith((b"\n", b"\r")) else default_ending
    content += terminator
    byte_offset = len(BOM_UTF8) if content.startswith(BOM_UTF8) else 0
    character_offset = 0
    chunks = [content[:byte_offset]]
    for splice in sorted(splices, key=lambda splice: (splice.start, splice.end)):
        start = _skip_characters(content, byte_offset, splice.start - character_offset)
        end = _skip_characters(content, start, splice.end - max(splice.start, character_offset))
        match = _LINE_ENDING.search(content, max(end - 2, 0)) if "\n" in splice.text else None
        text = splice.text.encode().replace(b"\n", match[0] if match else default_ending)
        chunks += content[byte_offset:start], text
        byte_offset, character_offset = end, max(character_offset, splice.end)
    return b"".join([*chunks, content[byte_offset:]]).removesuffix(terminator)


def _skip_characters(content: bytes, start: int, character_count: int) -> int:
    """Return the byte offset `character_count` characters after `start`. CRLF counts as one."""
    while character_count > 0 and start < len(content):
        match = _CONTINUATION_BYTES.match(content, start + character_count)
        chunk = content[start : match and match.end()]
        character_count -= len(chunk.decode()) - chunk.count(b"\r\n")
        start += len(chunk)
    return start
