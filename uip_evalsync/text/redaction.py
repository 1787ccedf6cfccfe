"""Defines what a secret is, and removes secrets from output.

There are two classes. The run's own credentials become `[redacted]` everywhere, stored files
included (`redact_credentials`). Secrets in users' data become `[hidden]` in reports and messages
only (`hide_secrets` for JSON values, `mask_text` for text), so stored and sent data stays intact.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus

type _KeyPath = tuple[str | int, ...]
type _Replacer = Callable[[str, _KeyPath], str]

HIDDEN = "[hidden]"
_REDACTED = "[redacted]"
# A shorter secret is replaced only as a whole word, since it may be a part of an ordinary one.
_MIN_SUBSTRING_LENGTH = 8
_MIN_WORD_LENGTH = 4
# A word or a number. A short credential of this form is indistinguishable from users' data.
_ORDINARY_TEXT = re.compile(r"[^\W\d]+|[\d.e+-]+|.{0,3}")
# The start of a word, also after an escape sequence of JSON or of a URL.
_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%\w\w))"

# These three are matched against the lowercase letters of a key.
_SECRET_KEY = re.compile(
    "passw(or)?d|passphrase|passcode|pwd$|secret(?!ar[yi])|token(?!i[sz](e|ation))|credential"
    "|authori[sz]ation|^auth$|bearer|jwt|cookies?$|connectionstring"
    "|(api|access|account|private|signing|encryption|subscription)key"
)
_TOKEN_COUNT_KEY = re.compile(
    "(max|min|num|total|input|output|prompt|completion)[a-z]*tokens$"
    "|tokens?(count|limit|budget|usage|used)$"
)
_QUANTITY_KEY = re.compile(
    "(tokens|count|limit|length|size|attempts|amount|cost|ttl|seconds|minutes|days|expiresin)$"
)
# The keys of these mappings are names, such as the evaluator "Leaks no secret" or a tool's.
_KEYED_BY_NAME = ("evaluationCriterias", "toolCallsCount")

# Secrets inside a text, each with a substring without which the slower search is skipped.
# A match with a `key` group counts only if that key is secret.
_SECRET_PATTERNS = {
    re.compile(r"://[^\s/?#\"<>:]*+:(?P<secret>[^\s/?#\"<>]+)@"): "://",
    # A short user name, as in ssh://git@host, is not a token.
    re.compile(r"://(?P<secret>[\w-]{16,}+)(:[^\s/@]*+)?@"): "://",
    re.compile(r"[?&#](?P<key>[\w.-]{1,60})=(?P<secret>[^\s&#?\"'<>\\]+)"): "=",
    # It starts at the colon, since searching for a literal is much faster than ignoring case.
    re.compile(r"(?i):(?<=authorization:) *(?:bearer|basic|token) +(?P<secret>[\w.~+/=-]+)"): ":",
    re.compile(  # a field of serialized JSON or Python
        r"""[{,]\s*+(?P<quote>\\?["'])(?P<key>[\w .-]{1,60})(?P=quote) ?: ?(?P<open>(?P=quote))?"""
        r"""(?P<secret>(?(open)(?:[^"'\\\n]++|(?!(?P=quote))\\?.)++|-?\d[\d.]*))"""
    ): ":",
}
_SIGNATURE_PARAMETER = re.compile("(?i)sig|(x-\\w+-)?signature")

_credentials: set[str] = set()
_data_secrets: set[str] = set()
# An index of `_data_secrets`, so that the time to mask a text does not grow with their number.
_lengths_by_prefix: dict[str, set[int]] = {}


def register_credential(secret: str) -> None:
    """Register `secret`, so that `redact_credentials` replaces it from now on."""
    if secret:
        _credentials.update(_list_encodings(secret))


def redact_credentials(text: str, *, is_response: bool = False) -> str:
    """Return `text` with each registered credential replaced by `[redacted]`.

    A short credential that is an ordinary word or number is replaced only if `is_response` is
    true, meaning that `text` is the service's response to a failed request. Anywhere else it is
    users' data, or evalsync's own text.
    """
    for credential in tuple(_credentials):  # a copy, since another thread may register a new token
        if len(credential) >= _MIN_SUBSTRING_LENGTH:
            text = text.replace(credential, _REDACTED)
        elif credential in text and (is_response or not _ORDINARY_TEXT.fullmatch(credential)):
            text = re.sub(rf"{_WORD_START}{re.escape(credential)}(?![\w-])", _REDACTED, text)
    return text


def _list_encodings(secret: str) -> Iterator[str]:
    """Yield `secret` as it is, and as JSON, a Python literal or a URL encodes it."""
    escaped_secret = secret.replace("\\", "\\\\")
    yield from (secret, escaped_secret, escaped_secret.replace("'", "\\'"))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    for quote_bytes in (quote, quote_plus):
        url_text = quote_bytes(secret.encode(errors="replace"))
        yield from (url_text, re.sub("%..", lambda escape: escape[0].lower(), url_text))


@lru_cache(maxsize=4096)
def is_secret_key(key: str | int) -> bool:
    """Return whether `key` names a secret, in any case and also as a part: `X-Api-Key`."""
    letters = _extract_letters(key)
    return bool(_SECRET_KEY.search(letters)) and not _TOKEN_COUNT_KEY.search(letters[-40:])


def _extract_letters(key: str | int) -> str:
    return re.sub("[^a-z]", "", str(key).casefold())


def _is_secret_member(container: Any, key: str | int, parent_key: str | int) -> bool:
    """Return whether `key` is secret, or is the value of a name/value pair with a secret name."""
    if is_secret_key(key):
        return parent_key not in _KEYED_BY_NAME
    if key not in ("value", "Value", "values") or not isinstance(container, dict):
        return False
    names = (container.get(name_key) for name_key in ("name", "Name", "key", "Key", "header"))
    return any(isinstance(name, str) and is_secret_key(name) for name in names)


def _replace_secrets(value: Any, path: _KeyPath, root: Any, replacer: _Replacer) -> Any:
    """Copy `value`, which is at `path` in `root`, passing each secret through `replacer`."""
    for parent_key, key in pairwise(("", *path)):
        if _is_secret_member(root, key, parent_key):
            return _copy_value(value, path, True, replacer)
        try:
            root = root[key]
        except LookupError, TypeError:
            root = None
    return _copy_value(value, path, False, replacer)


def _copy_value(value: Any, path: _KeyPath, is_secret: bool, replacer: _Replacer) -> Any:
    """Copy `value` with its secrets replaced. `is_secret` is true if a key in `path` is secret."""
    if isinstance(value, str):
        if is_secret and value:
            return replacer(value, path)
        return _replace_text_secrets(value, replacer, path)
    if isinstance(value, dict):
        members, parent_key = dict(value), path[-1] if path else ""
        for key, member in value.items():
            is_secret_member = is_secret or _is_secret_member(value, key, parent_key)
            # Most members are plain text, for which the call would only cost time.
            if is_secret_member or type(member) is not str or ":" in member or "=" in member:
                members[key] = _copy_value(member, (*path, key), is_secret_member, replacer)
        return members
    if isinstance(value, list):
        items = enumerate(value)
        return [_copy_value(item, (*path, index), is_secret, replacer) for index, item in items]
    if is_secret and type(value) in (int, float) and not _is_quantity_key(path[-1]):
        return replacer(str(value), path)
    return value


@lru_cache(maxsize=4096)
def _is_quantity_key(key: str | int) -> bool:
    return bool(_QUANTITY_KEY.search(_extract_letters(key)))


def _replace_text_secrets(text: str, replacer: _Replacer, path: _KeyPath = ()) -> str:
    """Pass the secrets in the URLs, headers and serialized fields of `text` through `replacer`."""
    if ":" not in text and "=" not in text:
        return text

    def replace_match(match: re.Match[str]) -> str:
        key, secret = match.groupdict().get("key"), match["secret"]
        is_public = key and not (is_secret_key(key) or _SIGNATURE_PARAMETER.fullmatch(key))
        is_quantity = key and secret.isdigit() and _is_quantity_key(key)
        if is_public or is_quantity or secret.startswith((HIDDEN[:-1], _REDACTED)):
            return match[0]
        start, end = (offset - match.start() for offset in match.span("secret"))
        return match[0][:start] + replacer(secret, path) + match[0][end:]

    for pattern, substring in _SECRET_PATTERNS.items():
        if substring in text:
            text = pattern.sub(replace_match, text)
    return text


def hide_secrets(value: Any, path: Sequence[str | int] = (), root: Any = None) -> Any:
    """Return a copy of `value` with each secret replaced by `[hidden]`.

    `path` leads to `value` from the fields of its object. Pass those as `root`, so that the value
    of a name/value pair is recognized.
    """
    return _replace_secrets(value, tuple(path), root, lambda *_: HIDDEN)


def mask_value(value: Any) -> Any:
    """Like `hide_secrets(value)`, but also hide the registered secrets, under any key."""
    value = hide_secrets(value)
    return _hide_registered_values(value) if _data_secrets else value


def _hide_registered_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hide_registered_values(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_hide_registered_values, value))
    if isinstance(value, str):
        return value if value.startswith(HIDDEN[:-1]) else _hide_registered_secrets(value)
    return HIDDEN if type(value) in (int, float) and str(value) in _data_secrets else value


def find_secrets(value: Any, path: _KeyPath = (), root: Any = None) -> list[tuple[_KeyPath, str]]:
    """Return the key path and text of each secret in `value`. See `hide_secrets` for `root`."""
    secrets = []

    def collect_secret(secret: str, secret_path: _KeyPath) -> str:
        secrets.append((secret_path, secret))
        return HIDDEN

    _replace_secrets(value, path, root, collect_secret)
    return secrets


def format_secret_path(path: _KeyPath) -> str:
    """Return `path` as dotted keys without list indexes, for naming a secret in a message."""
    return ".".join(key for key in path if isinstance(key, str))


def has_secret(value: Any, path: _KeyPath = (), root: Any = None) -> bool:
    """Return whether `hide_secrets` would replace a part of `value`."""
    return bool(find_secrets(value, path, root))


def register_secrets(value: Any) -> None:
    """Make `mask_text` hide the secrets in `value`, also where a text quotes them without a key."""
    for _, text in find_secrets(value):
        secret = re.sub("(?i)^(bearer|basic|token) +", "", text)
        # A placeholder such as "password" would hide the key of the same name.
        if len(secret) < _MIN_WORD_LENGTH or _SECRET_KEY.fullmatch(secret.casefold()):
            continue
        for encoding in _list_encodings(secret):
            _data_secrets.add(encoding)
            _lengths_by_prefix.setdefault(encoding[:_MIN_WORD_LENGTH], set()).add(len(encoding))


def mask_text(text: str) -> str:
    """Return `text` without credentials or secrets. It is applied to every message and report."""
    text = redact_credentials(text)
    if _data_secrets:
        text = _hide_registered_secrets(text)
    return _replace_text_secrets(text, lambda *_: HIDDEN)


def _hide_registered_secrets(text: str) -> str:
    segments = []
    copied_length = 0
    for start in range(len(text)):
        lengths = _lengths_by_prefix.get(text[start : start + _MIN_WORD_LENGTH])
        if not lengths or start < copied_length:
            continue
        for length in sorted(lengths, reverse=True):
            end = start + length
            is_inside_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            if length < _MIN_SUBSTRING_LENGTH and is_inside_word:
                continue
            if text[start:end] in _data_secrets:
                segments += [text[copied_length:start], HIDDEN]
                copied_length = end
                break
    return "".join(segments) + text[copied_length:]
