"""Parses the output of a `uip` command into its JSON envelope, or into a typed error."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from uip_evalsync.backends.http_errors import (
    BackendHints,
    HttpResponse,
    RejectedError,
    build_http_error,
)
from uip_evalsync.backends.uip.executable import REQUIREMENTS_HINT
from uip_evalsync.backends.uip.recorder import REDACTED_TOKEN, Exchange, RequestBlockedError
from uip_evalsync.errors import DoctorHint, NotFoundError, ServiceError, SignInError, TransientError
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.values import JsonObject

SIGN_IN_HINT = "run `uip login`, and try again"
VERSION_HINT = DoctorHint(
    "this version of `uip` may differ from its reference: `evalsync doctor` checks it, and "
    "--backend http does not need it"
)
_ROUTES_HINT = DoctorHint("check the process and the tenant with `evalsync doctor`")
_HINTS = BackendHints(sign_in=SIGN_IN_HINT, renewal="run `uip login`", routes=_ROUTES_HINT)
_EXIT_SIGN_IN, _EXIT_INVALID, _EXIT_TIMEOUT = 2, 3, 4
_MAX_REASON_LENGTH = 600
_RETRY = re.compile(r"Retry(?:Later|After(\d{1,6})Seconds?)")
_STATUS = re.compile(r"\b(?:HTTP|returned|status(?: code)?):? ([45]\d\d)\b:?(.*)", re.I | re.S)
# `uip` does not reveal its token, so only the format identifies it.
_TOKEN = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}|\beyJ[\w-]+\.[\w.-]+")
_OBJECT_AT_LINE_START = re.compile(r"^\{", re.MULTILINE)


class CompletedCommand(NamedTuple):
    command: str
    exit_code: int
    stdout: str
    stderr: str
    is_recorder_loaded: bool
    exchanges: list[Exchange]


def parse_output(completed_command: CompletedCommand, default_hint: str = "") -> JsonObject:
    """Return the envelope of `completed_command`, or raise ServiceError if the command failed.

    `default_hint` is the hint for a failure of unknown cause.
    """
    for exchange in completed_command.exchanges:
        if exchange.is_blocked:
            raise RequestBlockedError(exchange)
    envelope = _find_envelope(completed_command.stdout)
    if completed_command.exit_code and not envelope:
        envelope = _find_envelope(completed_command.stderr)
    if completed_command.exit_code == 0 and "Data" in envelope and not _is_failure(envelope):
        return envelope
    build_error = (
        _build_error_from_exchanges if completed_command.exchanges else _build_error_from_message
    )
    raise build_error(completed_command, envelope) or _build_error_from_exit_code(
        completed_command, envelope, default_hint
    )


def _find_envelope(text: str) -> JsonObject:
    """Return the last envelope in `text`, since the log lines before it may be JSON too."""
    envelope: JsonObject = {}
    for match in _OBJECT_AT_LINE_START.finditer(text):
        with suppress(ValueError, RecursionError):
            json_object, _ = json.JSONDecoder().raw_decode(text, match.start())
            if "Result" in json_object or {"Code", "Data"} <= json_object.keys():
                envelope = json_object
    return envelope


def _is_failure(envelope: JsonObject) -> bool:
    return bool(envelope.get("Result", "Success") != "Success")


def _build_error_from_exchanges(
    completed_command: CompletedCommand, envelope: JsonObject
) -> ServiceError | None:
    """Return the error that the exchanges of `completed_command` show, if any."""
    writes = [exchange for exchange in completed_command.exchanges if exchange.is_write]
    last_exchange = completed_command.exchanges[-1]
    if any(write.is_success for write in writes):
        # The write took effect although `uip` failed, so the caller must look the object up.
        return TransientError(_format_error(completed_command, envelope), VERSION_HINT)
    if last_exchange.is_success:
        return None
    if last_exchange.status:
        error = build_http_error(last_exchange.response, _HINTS)
    else:
        error = TransientError(
            _format_error(completed_command, envelope), "check the network, and run again"
        )
    # Without an envelope `uip` crashed, possibly during a write that was not yet recorded.
    if isinstance(error, TransientError) and envelope and not writes:
        error.is_uncertain = False
    return error


def _build_error_from_message(
    completed_command: CompletedCommand, envelope: JsonObject
) -> ServiceError | None:
    """Return the error for the HTTP status that the message in `envelope` names, if any."""
    match = _STATUS.search(_TOKEN.sub(REDACTED_TOKEN, str(envelope.get("Message"))))
    if not match:
        return None
    body, retry_after = match[2].strip().encode(errors="replace"), _parse_retry_after(envelope)
    response = HttpResponse(f"`uip {completed_command.command}`", int(match[1]), body, retry_after)
    error = build_http_error(response, _HINTS)
    if isinstance(error, TransientError):
        error.is_uncertain = True  # the failed request may have followed a write
    return error


def _build_error_from_exit_code(
    completed_command: CompletedCommand, envelope: JsonObject, default_hint: str
) -> ServiceError:
    """Return the error for the exit code of `completed_command` and for `envelope`."""
    message, retry_after = _format_error(completed_command, envelope), _parse_retry_after(envelope)
    is_timeout, is_invalid = (
        completed_command.exit_code == _EXIT_TIMEOUT,
        completed_command.exit_code == _EXIT_INVALID,
    )
    if completed_command.exit_code == _EXIT_SIGN_IN:
        return SignInError(message, SIGN_IN_HINT)
    if retry_after or is_timeout:
        hint, seconds = default_hint or "run again later", float(retry_after or 0)
        return TransientError(message, hint, is_overloaded=is_timeout, retry_after=seconds)
    if envelope.get("ErrorCode") == "not_found":
        return NotFoundError(message, default_hint or _ROUTES_HINT)
    is_usage_error = is_invalid or "unknown command" in completed_command.stderr
    if is_usage_error and not completed_command.exchanges:
        return ServiceError(message, REQUIREMENTS_HINT)
    if is_invalid:
        return RejectedError(message, default_hint)
    if _is_failure(envelope):
        return ServiceError(message, default_hint)
    # A crash or malformed output does not show whether the call took effect.
    return TransientError(message, default_hint or VERSION_HINT)


def _parse_retry_after(envelope: JsonObject) -> str:
    """Return the retry delay in `envelope`, in seconds, or "" if `uip` advises no retry."""
    match = _RETRY.fullmatch(str(envelope.get("Retry")))
    return (match[1] or "0") if match else ""


def _format_error(completed_command: CompletedCommand, envelope: JsonObject) -> str:
    """Return a message with the redacted reason why `completed_command` failed."""
    if envelope:
        messages = [str(envelope[key]) for key in ("Message", "Instructions") if envelope.get(key)]
        reason = " ".join(messages) or "no reason given"
    elif output := completed_command.stderr.strip() or completed_command.stdout.strip():
        lines = output.splitlines()
        error_lines = [line for line in lines if "error" in line.lower()]
        reason = f"no JSON output; it printed: {(error_lines or lines)[-1].strip()}"
    else:
        reason = "it printed nothing"
    reason = redact_credentials(_TOKEN.sub(REDACTED_TOKEN, reason), is_response=True)
    reason = truncate_text(reason, _MAX_REASON_LENGTH)
    return (
        f"`uip {completed_command.command}` failed (exit {completed_command.exit_code}): {reason}"
    )
