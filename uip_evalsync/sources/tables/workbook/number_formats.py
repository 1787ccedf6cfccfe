"""Format a workbook's number as its cell displays it: `15%`, `01067` or `2026-01-05`."""

import math
import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import cast

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import from_excel, to_excel

from uip_evalsync.sources.tables.grid import AnnotatedCell

type _Slots = list[int]
"""The indexes of digit placeholders among the tokens of a format."""

FORMATS: dict[int, str] = {
    **BUILTIN_FORMATS,
    # These depend on the viewer's region, so they are read as ISO 8601.
    14: "yyyy-mm-dd",
    22: "yyyy-mm-dd hh:mm",
    # openpyxl's table lacks their semicolons and colon.
    44: BUILTIN_FORMATS[44].replace(")_(", ");_("),
    47: "mm:ss.0",
}
_REGIONAL_FORMATS = {
    **dict.fromkeys(("[$-f800]", "[$-x-sysdate]"), FORMATS[14]),
    **dict.fromkeys(("[$-f400]", "[$-x-systime]"), "hh:mm:ss"),
}
_PRECISION = 15  # the significant digits of a spreadsheet
_MAX_CODE_LENGTH = 255
_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|y+|m+|d+|h+|s+|(?<=s)\.0+|.')
_COLOR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.I)
_LOCALE = re.compile(r"\[\$([^-]*)(?:-(.*))?\]")
# The digit and calendar bytes of `[$-107041E]` or `[$-th-TH,107]`.
_LOCALE_OPTIONS = re.compile(r"\[\$[^-\]]*-(?:([0-9a-f]+)[0-9a-f]{4}|[^,\]]*,([0-9a-f]+))\]", re.I)
_ENGLISH = re.compile(r"en\b.*|[0-9a-f]{0,2}09", re.IGNORECASE)
_PADDING = {"0": "0", "#": "", "?": " "}
# Excludes fractions, over 12 decimals, and a comma after the digits, which divides by 1,000.
_SUPPORTED_PLACEHOLDERS = re.compile(r"[0#?]+(,+[0#?]+)*(\.[0#?]{0,12})?|,*\.?,*")
_TIME_UNIT = re.compile(r"\[?([ymdhs])\1*\]?")
_NUMERIC_DIRECTIVES = {"y": "%y", "m": "%m", "d": "%d", "h": "%H", "s": "%S"}
_NAME_DIRECTIVES = {"mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_TEXT_HINT = "format the cell as Text, and type it again"
_is_date_format = lru_cache(is_date_format)


def format_number_cell(value: float, code: str | None, epoch: datetime, is_strict: bool) -> str:
    """Return `value` in the format `code`, which is None if it depends on Excel's language."""
    if not math.isfinite(value):
        raise ValueError(f"a cell has the value {value}")
    number = Decimal(f"{value:.{_PRECISION}g}")
    digits = f"{number:f}"
    if number.adjusted() >= _PRECISION:
        message = f"a spreadsheet stores {_PRECISION} digits, so {{cell}} may be rounded"
        return AnnotatedCell(digits, message, _TEXT_HINT)
    if code in ("General", "@", ""):
        return digits
    if code is None or len(code) > _MAX_CODE_LENGTH:
        return AnnotatedCell(digits, "its format depends on Excel's language", _TEXT_HINT)
    json_number = "" if _is_date_format(code) else digits
    if is_strict and _has_other_calendar(code):
        message = f"the format {code!r:.40} uses another calendar or other digits"
        hint = f"choose a Gregorian format with the digits 0-9, or {_TEXT_HINT}"
        return AnnotatedCell(digits, message, hint, number=json_number)
    with suppress(ValueError, ArithmeticError):
        text = _format_number(number, code) if json_number else _format_date(value, code, epoch)
        return AnnotatedCell(text.strip(), number=json_number)
    message = f"cannot display {{cell}} in the format {code!r:.40}"
    hint = f"choose a simpler format, or {_TEXT_HINT}"
    return AnnotatedCell(digits, message, hint, number=json_number)


def parse_number_cell(text: str, code: str | None, epoch: datetime) -> float | None:
    """Return a number that the format `code` displays as `text`, or None if none is found."""
    with suppress(ValueError, re.PatternError):
        if code and _is_date_format(code):
            candidates = [_parse_date(text, code, epoch)]
        else:
            digits = re.sub(r"^\D*?(?=\.?\d)|\D*$|[^\d.]", "", text)
            candidates = [float(f"{sign}{digits}e{power}") for power in (0, -2) for sign in "+-"]
        for value in candidates:
            displayed_text = format_number_cell(value, code, epoch, is_strict=True)
            if displayed_text == text and not getattr(displayed_text, "error", None):
                return value
    return None


@lru_cache
def _has_other_calendar(code: str) -> bool:
    """Return whether a locale in `code` selects a non-Gregorian calendar or non-ASCII digits."""
    options = (divmod(int("".join(groups), 16), 256) for groups in _LOCALE_OPTIONS.findall(code))
    # Calendar 2 is Gregorian in English, and the high bit is a flag.
    return any(digit_set > 1 or calendar & 0x7F > 2 for digit_set, calendar in options)


def _format_number(number: Decimal, code: str) -> str:
    """Return `number` in the section of `code` for its sign. Raise ValueError if unsupported."""
    sections = _split_sections(code)
    section_index = 2 if number == 0 else int(number < 0)
    has_section = section_index < len(sections)
    tokens = sections[section_index if has_section else 0]
    default_texts, integer_slots, decimal_slots = _compile_number_section(tokens)
    magnitude = abs(number).scaleb(2 * tokens.count("%"))
    token_texts = [f"{magnitude:f}" if text is None else text for text in default_texts]
    if integer_slots:
        magnitude = magnitude.quantize(Decimal(1).scaleb(-len(decimal_slots)), ROUND_HALF_UP)
        integer_digits, _, decimal_digits = f"{magnitude:f}".lstrip("0").partition(".")
        for slot, digit in zip(reversed(integer_slots), reversed(integer_digits), strict=False):
            token_texts[slot] = digit
        for slot, digit in zip(decimal_slots, decimal_digits.rstrip("0"), strict=False):
            token_texts[slot] = digit
        # The first slot also displays the digits that have no slot.
        start, stop = integer_slots[0], integer_slots[-1] + 1
        text = integer_digits[: -len(integer_slots)] + "".join(token_texts[start:stop])
        if "," in tokens:
            text = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", text)
        token_texts[start:stop] = [text]
    sign = "-" if number < 0 and magnitude and not has_section else ""
    return sign + "".join(token_texts)


@lru_cache
def _compile_number_section(tokens: tuple[str, ...]) -> tuple[list[str | None], _Slots, _Slots]:
    """Return the text of each of `tokens` (None for `General`), then integer and decimal slots."""
    placeholders = "".join(token for token in tokens if token in "0#?.,/")
    if not _SUPPORTED_PLACEHOLDERS.fullmatch(placeholders):
        raise ValueError(f"unsupported placeholders {placeholders!r}")
    slots = [index for index, token in enumerate(tokens) if token in _PADDING]
    texts = _PADDING | {",": "" if slots else ","}
    token_texts = [
        None if token.lower() == "general" else texts.get(token, _parse_literal(token))
        for token in tokens
    ]
    integer_count = len(placeholders.partition(".")[0].replace(",", ""))
    return token_texts, slots[:integer_count], slots[integer_count:]


@lru_cache(maxsize=4096)  # the dates of a sheet repeat
def _format_date(value: float, code: str, epoch: datetime) -> str:
    """Return `value`, in days since `epoch`, in the format `code`, or raise ValueError."""
    if value < 0:
        raise ValueError(f"the date serial {value} is negative")
    directives = _compile_date_format(code)
    precision = max(
        (len(field) - 1 for field, _ in directives if field.startswith(".0")), default=0
    )
    duration = timedelta(seconds=round(value * 86400, precision))
    day = cast(datetime, from_excel(duration.days, epoch)) if duration.days else epoch
    timestamp = day + duration % timedelta(days=1)
    text = ""
    for field, directive in directives:
        if field.startswith("["):
            unit_count = int(duration.total_seconds()) // _SECONDS_PER_UNIT[field[1]]
            text += f"{unit_count:0{len(field) - 2}}"
        elif field.startswith(".0"):
            text += timestamp.strftime(directive)[: len(field)]
        elif field in ("m", "d", "h", "s"):
            text += timestamp.strftime(directive).removeprefix("0")
        else:
            text += timestamp.strftime(directive) if field else directive
    return text


def _parse_date(text: str, code: str, epoch: datetime) -> float:
    """Return the days since `epoch` of `text` in the format `code`, or raise ValueError."""
    pattern = "".join(directive for _, directive in _compile_date_format(code)).strip()
    if "%y" in pattern.lower():
        return float(to_excel(datetime.strptime(text, pattern), epoch))  # type: ignore[no-untyped-call]
    if re.search("%[mdbB]", pattern):
        raise ValueError(f"the format {code!r} has a date but no year")
    return (datetime.strptime(text, pattern) - datetime(1900, 1, 1)) / timedelta(days=1)


@lru_cache
def _compile_date_format(code: str) -> list[tuple[str, str]]:
    """Return each field of `code` with its strftime directive, and each literal as `"", text`."""
    code = _REGIONAL_FORMATS.get(code[: code.find("]") + 1].lower(), code)
    tokens = _split_sections(code)[0]
    fields = [token.lower() for token in tokens]
    units = [match[1] if (match := _TIME_UNIT.fullmatch(field)) else "" for field in fields]
    locales = [match[2] or "" for match in map(_LOCALE.fullmatch, tokens) if match]
    directives = []
    for index, (field, unit) in enumerate(zip(fields, units, strict=True)):
        previous_unit, next_unit = "".join(units[:index])[-1:], "".join(units[index + 1 :])[:1]
        if field in _NAME_DIRECTIVES and all(map(_ENGLISH.fullmatch, locales)):
            directive = _NAME_DIRECTIVES[field]
        elif field in ("m", "mm") and (previous_unit == "h" or next_unit == "s"):
            directive = "%M"
        elif field in ("h", "hh") and "am/pm" in fields:
            directive = "%I"
        elif unit and len(field) <= 2:
            directive = _NUMERIC_DIRECTIVES[unit]
        elif field.startswith("yyy"):
            directive = "%Y"
        elif field.startswith("[") and unit in _SECONDS_PER_UNIT:
            directive = f"%{unit.upper()}"
        elif field.startswith(".0"):
            directive = ".%f"
        else:
            field, directive = "", _parse_literal(tokens[index])
        directives.append((field, directive))
    return directives


@lru_cache
def _split_sections(code: str) -> list[tuple[str, ...]]:
    """Return the tokens of `code` for positive numbers, negative numbers and zero."""
    sections: list[tuple[str, ...]] = [()]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append(())
        elif not _COLOR.fullmatch(token):
            sections[-1] += (token,)
    # Text, a format's fourth section, may also be second or third.
    return sections[:-1] if len(sections) > 1 and "@" in sections[-1] else sections


def _parse_literal(token: str) -> str:
    """Return the text that `token` displays. Raise ValueError if it is an unsupported field."""
    if token[0] in '"\\':
        return token[1:-1] if token[0] == '"' else token[1:]
    if token[0] in "_*":
        return " " if token[0] == "_" else ""
    if locale := _LOCALE.fullmatch(token):
        return locale[1]
    if token[0] in "[@" or (token.isascii() and token[0].isalpha()):
        raise ValueError(f"unsupported format token {token!r}")
    return token
