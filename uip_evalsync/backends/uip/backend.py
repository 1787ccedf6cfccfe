"""The Backend that runs `uip eval`."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from uip_evalsync.backends.address import Address, parse_address
from uip_evalsync.backends.base import Backend, Collection, Page, Row
from uip_evalsync.backends.settings import Settings
from uip_evalsync.backends.uip.commands import (
    build_command,
    build_object_command,
    find_rounding_error,
    find_unsupported_value,
)
from uip_evalsync.backends.uip.executable import REQUIREMENTS_HINT, find_length_violation
from uip_evalsync.backends.uip.login import build_target, read_login_address
from uip_evalsync.backends.uip.output import VERSION_HINT, parse_output
from uip_evalsync.backends.uip.process_finder import ProcessFinder
from uip_evalsync.backends.uip.recorder import Exchange, RequestBlockedError
from uip_evalsync.backends.uip.rows import EvalOutput, PrintedRowParser
from uip_evalsync.backends.uip.runner import UipRunner
from uip_evalsync.backends.uip.runs import build_start_command, check_criteria, has_criteria
from uip_evalsync.errors import ServiceError, TransientError
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Handle, Process
lazy from uip_evalsync.backends.http.profile import load_profile

log = logging.getLogger(__name__)

_NIL_GUID = str(UUID(int=0))
_UNRECORDED_WARNING = (
    "The recorder captured no request, since %s. Prompts, criteria and timeouts cannot be read, "
    "so they stay unverified; --backend http reads them."
)


class UipBackend(Backend):
    can_read_all_fields = False
    can_write_all_fields = False
    needs_first_call = True
    seconds_per_call = 1.0
    max_concurrency = 16
    max_partial_run_size = 10  # the evaluations are on the command line

    def __init__(self, settings: Settings) -> None:
        if settings.api_profile:
            self.criteria_key = load_profile(settings.api_profile)["criteriaKey"]
        self._configured_address = parse_address(settings.url) if settings.url else Address("")
        self._runner = UipRunner(self._configured_address.origin)
        self._login_address = read_login_address(self._runner, settings.tenant)
        self.target = build_target(self._configured_address, self._login_address)
        self._runner.tenant = self._login_address.tenant
        self._process_finder = ProcessFinder(self._runner)
        self._parser = PrintedRowParser()
        self._first_call_lock = threading.Lock()
        self._captured_exchanges: list[Exchange] | None = None
        self._blocks_writes = False
        self.unrecorded_reason = ""
        """Why requests are not recorded, once the first call has shown that they are not."""

    def list_processes(self, folder: str) -> list[Process]:
        return self._process_finder.list_processes(folder)

    def fetch_page(self, collection: Collection, offset: int, limit: int) -> Page:
        """Run `list` for `collection`. `uip` does not page schedules, so they ignore `limit`."""
        is_paged = collection.kind is not Kind.SCHEDULE
        paging = {"limit": limit, "offset": offset} if is_paged else {}
        output = self._call_eval(build_object_command(collection, ["list"], paging))
        printed_objects = output.get_printed_objects()
        rows = [
            self._parser.parse_row(collection.kind, printed_object)
            for printed_object in printed_objects
        ]
        rows = output.get_page(rows, offset, limit) if is_paged else output.get_list(rows)
        byte_count = len(json.dumps(rows))
        if is_paged:
            return Page(rows, None, byte_count)
        return Page(rows[offset:], len(rows), byte_count)

    def get_object(self, collection: Collection, object_id: str) -> Row:
        output = self._call_eval(build_object_command(collection, ["get", object_id], {}))
        return output.get_row(self._parse_printed_row(collection.kind, output))

    def create_object(self, collection: Collection, body: Row) -> Row:
        """Run `create` with `body`. A new evaluator is fetched if its externalId is missing."""
        output = self._call_eval(build_object_command(collection, ["create"], body))
        row = self._parse_printed_row(collection.kind, output)
        row = output.find_row(row["id"]) or row
        if collection.kind is not Kind.EVALUATOR or row.get("externalId"):
            return row
        return self._fetch_created_row(collection, row["id"])

    def update_object(self, collection: Collection, row: Row, changes: Row) -> Row | None:
        """Run `update` with `changes`, and return the recorded response, if there is one."""
        # `uip` writes the whole object back, after converting its numbers to JavaScript's.
        if reason := find_rounding_error(row | changes):
            raise ServiceError(reason, "use --backend http")
        output = self._call_eval(build_object_command(collection, ["update", row["id"]], changes))
        # `uip` reads the object first, and only the write's response has the stored values.
        output.exchanges = [exchange for exchange in output.exchanges if exchange.is_write]
        return output.find_row(row["id"])

    def set_paused(self, collection: Collection, schedule_id: str, is_paused: bool) -> None:
        verb = "pause" if is_paused else "resume"
        self._call_eval(build_object_command(collection, [verb, schedule_id], {}))

    def delete_object(self, collection: Collection, object_id: str) -> None:
        self._call_eval(build_object_command(collection, ["delete", object_id], {}))

    def check_run(self, process: Process, eval_set: Row, evaluations: list[Row]) -> None:
        """Check the criteria of `evaluations` in a blocked request that starts `eval_set`."""
        if not (self.can_read_all_fields and any(map(has_criteria, evaluations))):
            return None
        try:
            self._call_eval(build_start_command(process.key, eval_set), should_block_writes=True)
        except RequestBlockedError as error:
            return check_criteria(error.request, evaluations, "nothing was run")
        raise TransientError("`uip` was not blocked, and may have started the run", VERSION_HINT)

    def start_run(
        self, process: Process, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> str:
        """Start `eval_set`, check the criteria in the recorded request, and return the id."""
        output = self._call_eval(build_start_command(process.key, eval_set))
        run_id = output.get_run_id()
        if output.exchanges and any(map(has_criteria, evaluations)):
            writes = [exchange for exchange in output.exchanges if exchange.is_write]
            start_request = (writes or output.exchanges)[-1]
            check_criteria(start_request, evaluations, f"it has started, as {run_id}")
        return run_id

    def can_run_alone(self, evaluation: Row) -> bool:
        """Return whether `--items` can pass `evaluation` without losing any of its data."""
        # It is unknown whether `--items` forwards criteria and simulations.
        has_optional_fields = has_criteria(evaluation) or evaluation.get("simulations")
        if has_optional_fields or find_rounding_error(evaluation) or not self.can_read_all_fields:
            return False
        return not find_length_violation([json.dumps([evaluation] * self.max_partial_run_size)])

    def start_partial_run(
        self, process: Process, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> str:
        command = build_start_command(process.key, eval_set, evaluators, evaluations)
        return self._call_eval(command).get_run_id()

    def get_run_state(self, process: Process, run_id: str) -> Row:
        output = self._call_eval(build_command(["run", "get", run_id], process.key, {}))
        if not isinstance(state := output.find_row(run_id) or output.printed_data, dict):
            raise ServiceError("`uip` printed something other than an object", VERSION_HINT)
        return state

    def list_run_results(self, process: Process, run_id: str) -> list[Row]:
        output = self._call_eval(build_command(["run", "results", run_id], process.key, {}))
        # The service's rows also have the reason for a failed case, but they may lack an id.
        rows = output.get_printed_objects()
        return [output.find_row(row.get("EvalRunId")) or row for row in rows]

    def fetch_run_page(self, process: Process, offset: int, limit: int) -> Page:
        command = build_command(["run", "list"], process.key, {"limit": limit, "offset": offset})
        return Page(self._call_eval(command).get_printed_objects())

    def close(self) -> None:
        self._runner.close()

    def check_sign_in(self) -> str:
        return "`uip login status` says that it is signed in"

    def build_handle(self, kind: Kind, row: Row) -> Handle:
        if self.can_read_all_fields:
            return super().build_handle(kind, row)
        return self._parser.build_handle(kind, row)

    def get_unsupported_reason(self, kind: Kind, body: Row, *, is_create: bool) -> str:
        """Return why `body` cannot be passed on the command line, or "" if it can."""
        if reason := find_unsupported_value(body, is_create=is_create):
            return reason
        collection = Collection(_NIL_GUID, kind, _NIL_GUID)
        longest_command = build_object_command(collection, ["update", _NIL_GUID], body)
        violation = find_length_violation(self._runner.build_command_line(longest_command))
        return violation and f"it is too long for the command line of `uip`: {violation}"

    @contextmanager
    def capture_exchanges(self, *, should_block_writes: bool = False) -> Iterator[list[Exchange]]:
        """Collect the exchanges of every call in the `with` block, including failed calls.

        With `should_block_writes`, any request other than a GET raises RequestBlockedError.
        """
        if should_block_writes and not self.can_read_all_fields:
            raise ServiceError("cannot block writes, since no request of `uip` has been recorded")
        self._captured_exchanges, self._blocks_writes = [], should_block_writes
        try:
            yield self._captured_exchanges
        finally:
            self._captured_exchanges, self._blocks_writes = None, False

    def _call_eval(self, arguments: list[str], *, should_block_writes: bool = False) -> EvalOutput:
        """Run `uip` with `arguments`. The output has exchanges only if the recorder works."""
        # Calls are serialized until one succeeds, since the first may have to install the tool.
        with self._first_call_lock:
            if self.needs_first_call:
                return self._make_first_call(arguments)
        completed_command = self._runner.run_command(
            arguments, should_block_writes=should_block_writes or self._blocks_writes
        )
        if self._captured_exchanges is not None:
            self._captured_exchanges += completed_command.exchanges
        printed_data = parse_output(completed_command)["Data"]
        if self.can_read_all_fields and not completed_command.exchanges:
            raise TransientError(
                f"no request of `uip {completed_command.command}` was recorded, "
                "unlike in earlier calls",
                "run again; if the error persists, use --backend http",
            )
        exchanges = completed_command.exchanges if self.can_read_all_fields else []
        return EvalOutput(completed_command.command, printed_data, exchanges)

    def _make_first_call(self, arguments: list[str]) -> EvalOutput:
        """Run `uip` with `arguments`, check its host, and detect whether the recorder works."""
        completed_command = self._runner.run_command(arguments)
        for exchange in completed_command.exchanges:
            self.target = build_target(self._configured_address, self._login_address, exchange.url)
        printed_data = parse_output(completed_command, default_hint=REQUIREMENTS_HINT)["Data"]
        self.can_read_all_fields, self.needs_first_call = bool(completed_command.exchanges), False
        if not completed_command.exchanges:
            self.unrecorded_reason = (
                "`uip` does not reach agentsruntime_ through the global `fetch`"
                if completed_command.is_recorder_loaded
                else "`uip` did not load it from NODE_OPTIONS (Bun and some wrappers ignore it)"
            )
            log.warning(_UNRECORDED_WARNING, self.unrecorded_reason)
            if (origin := self._configured_address.origin) and not self._login_address.origin:
                log.warning("Nor does `uip` say whether its host is %s.", origin)
        return EvalOutput(completed_command.command, printed_data, completed_command.exchanges)

    def _parse_printed_row(self, kind: Kind, output: EvalOutput) -> Row:
        """Return the object of `kind` in `output`. Raise TransientError if it has no id."""
        row = (
            self._parser.parse_row(kind, output.printed_data)
            if isinstance(output.printed_data, dict)
            else {}
        )
        if not (isinstance(row.get("id"), str) and row["id"]):
            raise TransientError("`uip` printed an object without its id", VERSION_HINT)
        return row
