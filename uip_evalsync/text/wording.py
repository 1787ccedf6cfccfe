"""Formats counts, lists and suggestions for messages."""

from collections.abc import Iterable
from itertools import islice
lazy from difflib import get_close_matches


def suggest_closest(word: str, candidates: Iterable[str], default: str = "") -> str:
    """Return a hint that names the candidate closest to `word`, or `default` if none is close."""
    # Bounded, since difflib's cost grows with the square of a word's length.
    names_by_folded_name = {name[:80].casefold(): name for name in islice(candidates, 500)}
    matches = get_close_matches(word[:80].casefold(), names_by_folded_name, n=1, cutoff=0.7)
    return f"did you mean {names_by_folded_name[matches[0]]!r}?" if matches else default


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which is pluralized unless `count` is 1."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_list(words: Iterable[str], max_count: int = 20) -> str:
    """Quote and join `words`, truncated after `max_count`."""
    quoted_words = truncate_lines(list(map(repr, words)), max_count)
    return " ".join([", ".join(quoted_words[:max_count]) or "none", *quoted_words[max_count:]])


def truncate_lines(lines: list[str], max_count: int = 20) -> list[str]:
    """Return the first `max_count` of `lines`, followed by the number of the others."""
    omitted_count = len(lines) - max_count
    return [*lines[:max_count], f"and {omitted_count:,} more"] if omitted_count > 0 else lines
