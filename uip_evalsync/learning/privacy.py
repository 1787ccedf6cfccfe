"""Decides, by format and key, which constants in requests may be written to a committed file."""

import re

from uip_evalsync.backends.http.templates import PLACEHOLDER
from uip_evalsync.backends.uip.recorder import REDACTED_TOKEN
from uip_evalsync.text.redaction import is_secret_key, redact_credentials
from uip_evalsync.values import fold_key

_MAX_LENGTH = 200
_COMMON_WORD = re.compile(r"[A-Za-z][a-z]*\d?|[A-Z]+\d?")
_GENERIC_VALUE = re.compile("|true|false|none|null|default|me|self|system|cli|uip", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LARGE_NUMBER = re.compile(r"[1-9]\d{2,}")
_DATE = re.compile(r"20\d\d([01]\d([0-3]\d)?)?")
_ADDRESS = re.compile(r"\w@[A-Za-z]|//")
_OPAQUE_TOKEN = re.compile(r"[0-9a-fA-F]{16}|\beyJ|\b(?=[A-Za-z\d]{20})([A-Za-z]*\d+[A-Za-z]){2}")

_ID_KEY = re.compile(r"(^f?id|[_.-]id|Id|ID)$")
# These match the result of `fold_key`.
_SCOPES = "tenant|org|organi[sz]ation|account|folder|process|release|agent|project|package"
_SCOPE_KEY = re.compile(rf"({_SCOPES})s?(name|path|slug)?$")
_NAME_KEY = re.compile(
    rf"({_SCOPES})(name|path)$|(user|author|owner|account|email|host|machine)(name)?$"
    "|(created|updated|modified|requested|owned)by$"
)
_SETTING_KEY = re.compile("(type|kind|mode|scheme|version)(id)?$")


def find_privacy_violation(text: str, private_names: list[str], key: str) -> str:
    """Return why the constant `text` must not be stored, or "". A path segment has no `key`."""
    folded_key = fold_key(key)
    is_specific = not (_GENERIC_VALUE.fullmatch(text) or _SETTING_KEY.search(folded_key))
    has_token = REDACTED_TOKEN in text or redact_credentials(text) != text
    if has_token or (is_specific and is_secret_key(key)):
        return "may contain a credential"
    is_name = is_specific and _NAME_KEY.search(folded_key)
    if _LARGE_NUMBER.fullmatch(text):
        is_id = _SCOPE_KEY.search(folded_key) or _ID_KEY.search(key)
        is_private = is_name or (is_specific and (is_id if key else not _DATE.fullmatch(text)))
    else:
        is_text = not _NUMBER.fullmatch(text)
        is_private = is_text and (is_name or not is_public(text, private_names, key))
    return "may contain an id, a host or user data" if is_private else ""


def is_public(text: str, private_names: list[str], key: str = "") -> bool:
    """Return whether `text` is short, and has no address, no token and none of `private_names`."""
    names = [name for name in private_names if name and is_identifying(name, key)]
    patterns = [_ADDRESS, _OPAQUE_TOKEN, PLACEHOLDER]
    patterns += [re.compile(rf"(?<!\w){re.escape(name)}(?!\w)") for name in names]
    is_plain = len(text) <= _MAX_LENGTH and text.isprintable()
    return is_plain and not any(pattern.search(text) for pattern in patterns)


def is_identifying(name: str, key: str) -> bool:
    """Return whether `name` under `key` identifies the user, unlike a word such as `Default`."""
    return not _COMMON_WORD.fullmatch(name) or bool(_SCOPE_KEY.search(fold_key(key)))
