"""Converts an unsuccessful HTTP response to an error with the service's reason and a hint."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from uip_evalsync.errors import (
    AccessDeniedError,
    NotFoundError,
    ServiceError,
    SignInError,
    TransientError,
)
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.values import Json

_ROLE_HINT = (
    "give this account or app a role in the process's folder. An app's roles count only with the "
    "scope OR.Default (UIPATH_CLIENT_SCOPE)"
)
_SESSION_HINT = (
    "the session has expired, or this account has no access to the folder: "
    "{renewal}, and check the folder and your role in it"
)
_FIREWALL_HINT = (
    "a firewall refused it, as it can a text that looks like a shell command. Retrying does not "
    "help: reword that text or, if even reads fail, check your proxy and network"
)
_REDIRECT_HINT = "redirects are not followed: check the host and names in UIPATH_URL"
PROXY_AUTH_HINT = (
    "the proxy requires valid credentials: write HTTPS_PROXY as http://USER:PASSWORD@HOST:PORT, "
    "with special characters percent-encoded"
)
_REASON_KEYS = ("title", "message", "detail", "error", "error_description")
_MAX_REASON_LENGTH = 600
_OVERLOAD_STATUSES = (408, 503, 504, 524)


class ForbiddenError(AccessDeniedError):
    """A 403 from the service itself, which has authenticated the caller."""


class RejectedError(ServiceError):
    """A status such as 400, caused by the request's content and not by the connection."""


class BackendHints(NamedTuple):
    """The hints that depend on the backend."""

    sign_in: str
    renewal: str
    routes: str


class HttpResponse(NamedTuple):
    request_line: str
    """The method and the path, for messages."""
    status: int
    body: bytes
    retry_after: str = ""
    content_type: str = ""

    def parse_json(self) -> Json:
        """Return the parsed body, or None if it is not JSON."""
        try:
            return _JSON_DECODER.decode(self.body.decode("utf-8-sig"))
        except ValueError, RecursionError:
            return None


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(constant)


_JSON_DECODER = json.JSONDecoder(parse_constant=_reject_constant)


def build_http_error(response: HttpResponse, hints: BackendHints) -> ServiceError:
    """Return the error for the status of `response`, with the applicable one of `hints`."""
    status = response.status
    message = describe_response(response)
    if status in (408, 429) or status >= 500:
        is_throttled = status == HTTPStatus.TOO_MANY_REQUESTS
        return TransientError(
            message,
            "lower --parallelism" if is_throttled else "the service is failing: run again later",
            is_uncertain=not is_throttled,
            is_throttled=is_throttled,
            is_overloaded=status in _OVERLOAD_STATUSES,
            retry_after=_parse_retry_after(response.retry_after),
        )
    if 300 <= status < 400:
        return AccessDeniedError(message, _REDIRECT_HINT)
    if status == HTTPStatus.UNAUTHORIZED:
        return SignInError(message, hints.sign_in)
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return SignInError(message, PROXY_AUTH_HINT)
    if status == HTTPStatus.FORBIDDEN:
        is_html = "html" in response.content_type or response.body.lstrip().startswith(b"<")
        if is_html:
            return ServiceError(message, _FIREWALL_HINT)
        return ForbiddenError(message, _ROLE_HINT)
    if status == HTTPStatus.NOT_FOUND:
        return NotFoundError(message, hints.routes)
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        return ServiceError(message, hints.routes)
    if status == HTTPStatus.FAILED_DEPENDENCY:
        return AccessDeniedError(message, _SESSION_HINT.format(renewal=hints.renewal))
    return RejectedError(message)


def describe_response(response: HttpResponse) -> str:
    """Return a message with the status, the redacted reason and the request of `response`."""
    problem = response.parse_json()
    if not isinstance(problem, dict):
        text = problem if isinstance(problem, str) else response.body.decode(errors="replace")
        problem = {"title": "(an HTML page)" if text.lstrip().startswith("<") else text}
    reasons = [str(problem[key]) for key in _REASON_KEYS if problem.get(key)]
    reasons += _format_field_errors(problem.get("errors"))
    reason = redact_credentials(" ".join(dict.fromkeys(reasons)), is_response=True)
    reason = truncate_text(reason, _MAX_REASON_LENGTH)
    message = f"HTTP {response.status}: {reason}" if reason else f"HTTP {response.status}"
    if "traceId" in problem:
        message += f" (trace id {truncate_text(str(problem['traceId']), 100)})"
    return f"{message} from {response.request_line}"


def _format_field_errors(errors: Json) -> list[str]:
    if not isinstance(errors, dict):
        return [str(errors)] if errors else []
    return [
        f"{field}: {' '.join(map(str, messages)) if isinstance(messages, list) else messages}"
        for field, messages in errors.items()
    ]


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait for a `header` of seconds or an HTTP date, or 0 if malformed."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        date = date.replace(tzinfo=date.tzinfo or UTC)  # the asctime format omits its zone, GMT
        return max(0.0, (date - datetime.now(UTC)).total_seconds())
    return 0.0
