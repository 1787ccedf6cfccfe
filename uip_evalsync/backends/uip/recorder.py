"""Makes `uip` load recorder.cjs, and parses the records that the script writes."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from uip_evalsync.backends.http_errors import HttpResponse
from uip_evalsync.errors import ServiceError, TransientError

SCRIPT_PATH = Path(__file__).absolute().with_name("recorder.cjs")
REDACTED_TOKEN = "[redacted]"
_RECORD_PREFIX = f"evalsync-recorded-{secrets.token_hex(8)}:"
RECORD_LINE = re.compile(rf"\n{_RECORD_PREFIX}(.*)\n?")
_LOADED_RECORD = '"loaded"'


class Exchange(NamedTuple):
    """One request of `uip` to the evaluation service, with its response."""

    command: str
    """Such as `eval evaluator create`."""
    method: str
    url: str
    body: str
    status: int
    """0 if no complete response arrived."""
    response_body: str
    retry_after: str
    is_blocked: bool
    """Whether the recorder rejected the request instead of sending it."""

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def is_write(self) -> bool:
        return self.method != "GET"

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def response(self) -> HttpResponse:
        body = self.response_body.encode()
        return HttpResponse(f"`uip {self.command}`", self.status, body, self.retry_after)


class RequestBlockedError(ServiceError):
    """The recorder rejected a write, because `should_block_writes` was set."""

    def __init__(self, request: Exchange) -> None:
        super().__init__(f"the {request.method} request of `uip {request.command}` was blocked")
        self.request = request


def add_recorder(environment: Mapping[str, str], *, should_block_writes: bool) -> dict[str, str]:
    """Return `environment` with the recorder enabled. `should_block_writes` covers all routes."""
    # Inside quotes in NODE_OPTIONS a backslash is an escape character, on Windows too.
    path = str(SCRIPT_PATH).replace("\\", "\\\\").replace('"', '\\"')
    return {
        **environment,
        "NODE_OPTIONS": f'--require "{path}" {environment.get("NODE_OPTIONS", "")}',
        "EVALSYNC_RECORDER_PREFIX": _RECORD_PREFIX,
        "EVALSYNC_RECORDER_BLOCK_WRITES": "1" if should_block_writes else "",
    }


def parse_records(command: str, output: str) -> tuple[bool, list[Exchange]]:
    """Return whether `command` loaded the recorder, and the exchanges in its `output`."""
    records = RECORD_LINE.findall(output)
    exchange_records = [record for record in records if record != _LOADED_RECORD]
    try:
        return bool(records), [Exchange(command, **json.loads(text)) for text in exchange_records]
    except ValueError, TypeError:
        message = f"the recording of `uip {command}` is truncated"
        raise TransientError(message, "run again, or use --backend http") from None
