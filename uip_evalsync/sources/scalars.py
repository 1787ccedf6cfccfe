"""Parses a plain scalar as null, true, false, a number in JSON's grammar, or else a string."""

import math
import re
lazy from decimal import Decimal

from uip_evalsync.values import Json

_KEYWORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
NON_STRING_INITIALS = frozenset("-0123456789").union(keyword[:1] for keyword in _KEYWORDS)
"""A plain scalar that starts with any other character is a string."""
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# Python refuses to convert between strings and integers much longer than this.
_MAX_DIGITS = 4000


class UnusableNumberError(ValueError):
    """A number cannot be sent unchanged. The message omits it, since it may be a secret."""


def parse_plain_scalar(text: str, *, refuse_rounding: bool = False) -> Json:
    """Return the value of the plain scalar `text`. Raise UnusableNumberError if out of range."""
    match = _NUMBER.fullmatch(text)
    if match is None:
        return _KEYWORDS.get(text, text)
    if len(text) > _MAX_DIGITS:
        raise UnusableNumberError(f"a number cannot have more than {_MAX_DIGITS:,} digits")
    if match.lastindex is None:  # neither a fraction nor an exponent
        return int(text)
    value = float(text)
    has_underflowed = value == 0 and text.lower().partition("e")[0].strip("-0.")
    if has_underflowed or math.isinf(value):
        raise UnusableNumberError("this number is beyond the range of a JSON number")
    # Zero is exact, and its exponent may exceed the range of Decimal.
    if refuse_rounding and value and repr(value) != text and Decimal(repr(value)) != Decimal(text):
        raise UnusableNumberError("this number would be rounded to fit a 64-bit float")
    return value


def is_id_like_number(text: str | None) -> bool:
    """Return whether `text` is a hexadecimal id that parses as a float: `1234e56`, not `1e6`."""
    return re.fullmatch("(?=.{5})[0-9]+[eE][0-9]+", text or "") is not None


def is_parsed_as_string(text: str) -> bool:
    """Return whether evalsync parses unquoted `text` as a string."""
    return text not in _KEYWORDS and not _NUMBER.fullmatch(text)
