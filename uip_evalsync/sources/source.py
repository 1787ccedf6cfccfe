"""Reads a file as text, and converts offsets in that text to locations."""

import re
from bisect import bisect_right
from functools import cached_property
from io import BytesIO, TextIOWrapper
from pathlib import Path

from uip_evalsync.errors import Location, ManifestError, Problem
from uip_evalsync.sources.file_system import DISK, FileSystem, UnusableFileError
from uip_evalsync.sources.limits import MAX_FILE_BYTES, MAX_PARSED_VALUES, MAX_VALUES

# Every release starts a backup with this text.
BACKUP_HEADER = "# The live state before an apply."
UNREDACTED_NOTE = "# No credential was removed from this backup.\n"
# Artifacts of text that was pasted from a chat, a web page or a word processor.
_PASTE_HINTS = {
    r"^```": "remove the ``` lines, which are Markdown",
    r"[{\[:,]\s*[\u201c\u201d]": 'replace the curly quotes with straight ones (")',
}
_NO_BREAK_SPACE = r'(?m)^[ -]*+("?\w++"?:)?\xa0'
RELATIVE_PATH_HINT = "paths are relative to this file"
_ENCODING_HINT = (
    'save it as UTF-8 text (in Excel: File > Save As > "CSV UTF-8"; '
    "in PowerShell: Out-File -Encoding utf8)"
)


class Source:
    """A file's `text`, without a BOM and with \\n line endings. Messages call the file `name`."""

    def __init__(self, name: str, text: str, *, is_strict: bool = True) -> None:
        self.name = name
        self.text = text
        self.is_strict = is_strict
        """False for a file of a commit or a backup, which skips the checks added since 0.2."""
        self.is_stored = not is_strict or text.startswith(BACKUP_HEADER)
        """Whether it is in a commit or is any backup, and so may contain any live value."""
        self.max_values = MAX_VALUES if self.is_stored else MAX_PARSED_VALUES

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def get_location(self, offset: int) -> Location:
        """Return the line and column of `offset`."""
        if offset == 0:  # a file that exceeds a limit is refused without indexing its lines
            return Location(self.name)
        line = bisect_right(self.line_starts, offset)
        return Location(self.name, line, offset - self.line_starts[line - 1] + 1)

    def get_key_location(self, offset: int) -> Location:
        """Return the location of the key of the value at `offset`. A table overrides this."""
        return self.get_location(offset)

    def has_more_characters(self, characters: str, max_count: int) -> bool:
        """Return whether `characters` occur more than `max_count` times in total."""
        counts = (self.text.count(character) for character in characters if character in self.text)
        return len(self.text) > max_count and sum(counts) > max_count

    def build_error(self, offset: int, message: str, hint: str = "") -> ManifestError:
        return ManifestError(Problem(self.get_location(offset), message, hint))

    def build_syntax_error(self, offset: int, message: str, hint: str) -> ManifestError:
        """Build an error at `offset`. A paste artifact near `offset` replaces `hint`."""
        end = offset + len(self.text[offset : offset + 200].partition("\n")[0])
        # YAML parses a no-break space as text, and may fail only many lines later.
        if match := re.search(_NO_BREAK_SPACE, self.text[:end]):
            line_number = self.get_location(match.start()).line
            hint = f"line {line_number} has a no-break space (U+00A0): retype its spaces"
        line_start = offset - self.get_location(offset).column + 1
        context = self.text[max(line_start, offset - 500) : end]
        for pattern, paste_hint in _PASTE_HINTS.items():
            if re.search(pattern, context):
                return self.build_error(offset, message, paste_hint)
        return self.build_error(offset, message, hint)


def read_source(path: Path, name: str, files: FileSystem = DISK) -> Source:
    """Read `path` as UTF-8. Raise if it is empty, is binary or has a merge conflict marker."""
    try:
        text = TextIOWrapper(BytesIO(read_bytes(path, name, files)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        prefix = error.object[: error.start].decode()
        raise _build_encoding_error(name, prefix, error.object[error.start]) from None
    if (zero_index := text.find("\0")) >= 0:
        raise _build_encoding_error(name, text[:zero_index], 0)
    if not text or text.isspace():
        raise UnusableFileError(f"{name} is empty")
    # A backup that is named like a manifest may be edited as one, so it is checked for typos.
    is_backup = text.startswith(BACKUP_HEADER) and ".evalsync." not in path.name.lower()
    source = Source(name, text, is_strict=files.is_strict and not is_backup)
    if marker := _find_conflict_marker(text):
        hint = "resolve the conflict; if the line is meant as text, put it in a YAML string"
        raise source.build_error(marker.start(), "merge conflict marker", hint)
    return source


def is_read_unchanged(text: str) -> bool:
    """Return whether `read_source` returns `text` unchanged from a file that contains it."""
    is_changed = "\r" in text or text.startswith("\ufeff")
    return bool(text.strip()) and not (is_changed or "\0" in text or _find_conflict_marker(text))


def read_bytes(path: Path, name: str, files: FileSystem = DISK) -> bytes:
    """Return the content of `path`. Raise UnusableFileError if it is unreadable or too large."""
    try:
        size = files.get_size(path)
        if not files.is_file(path):
            raise UnusableFileError(f"{name} is not a file")
        if size > MAX_FILE_BYTES:
            message = f"{name} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB"
            raise UnusableFileError(message, "split it, and read the parts with !include")
        return files.read_bytes(path)
    except FileNotFoundError, NotADirectoryError:
        raise UnusableFileError(f"{name} does not exist", RELATIVE_PATH_HINT) from None
    except OSError as error:
        raise UnusableFileError(f"cannot read {name}: {error.strerror}") from None


def _find_conflict_marker(text: str) -> re.Match[str] | None:
    # `in` scans a large file many times faster than the pattern does.
    may_match = any(character in text and character * 7 in text for character in "<>")
    return re.search(r"(?m)^(<{7}|>{7})( |$)", text) if may_match else None


def _build_encoding_error(name: str, prefix: str, byte: int) -> ManifestError:
    """Build the error for an invalid `byte` that follows the decoded text `prefix`."""
    source = Source(name, re.sub("\r\n?", "\n", prefix))
    message = f"{name} is not UTF-8 text: it contains the byte 0x{byte:02X}"
    return source.build_error(len(source.text), message, _ENCODING_HINT)
