"""Normalizes, sorts and deduplicates object names, and derives file names from them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable

_MAX_STEM_LENGTH = 50


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, the form in which names, headers and selectors compare."""
    return unicodedata.normalize("NFC", name)


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a sort key for `name` that orders `Case 2` before `case 10`."""
    return re.sub("[0-9]+", lambda match: match[0].zfill(20), name.casefold()), name


def fold_name(name: str) -> str:
    """Return `name` in NFC and case-folded, the form in which processes and folders compare."""
    return normalize_name(name).casefold()


def build_slug(name: str) -> str:
    """Return a file stem for `name` that is valid on every file system and has no separator."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())
    stem = "-".join(words)[:_MAX_STEM_LENGTH].rstrip("-") or "unnamed"
    # Windows treats these names as devices, whatever the extension.
    return f"{stem}_" if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem) else stem


class UniqueNames:
    """Deduplicates names: the first claim keeps its name, and later ones get `Name (2)`..."""

    def __init__(
        self,
        names: Iterable[str],
        used_names: Iterable[str] = (),
        reserved_names: Container[str] = (),
    ) -> None:
        """`names` will be claimed, and `used_names` are. `reserved_names` are never generated."""
        self._names = set(map(normalize_name, names))
        self._claimed_names = set(map(normalize_name, used_names))
        self._reserved_names = reserved_names
        self._suffix_counts: Counter[str] = Counter()

    def claim_name(self, name: str) -> str:
        """Reserve and return `name`, with a numeric suffix if it is already claimed."""
        unique_name = name if name.strip() else self._generate_name("unnamed")
        if normalize_name(unique_name) in self._claimed_names:
            unique_name = self._generate_name(name)
        self._claimed_names.add(normalize_name(unique_name))
        return unique_name

    def _generate_name(self, stem: str) -> str:
        while True:
            self._suffix_counts[stem] += 1
            name = f"{stem} ({self._suffix_counts[stem] + 1})"
            key = normalize_name(name)
            is_used = key in self._names or key in self._claimed_names
            if not (is_used or name in self._reserved_names):
                return name
