"""Reads the service's rows from what `uip` prints, and from the responses that it received."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from uip_evalsync.backends.base import Row
from uip_evalsync.backends.uip.output import VERSION_HINT
from uip_evalsync.backends.uip.recorder import Exchange
from uip_evalsync.errors import ServiceError, TransientError
from uip_evalsync.kinds import KINDS, FieldType, Kind, list_fields_of_type
from uip_evalsync.model.objects import Handle
from uip_evalsync.values import Json, fold_key, walk_json

type ResponsePath = tuple[str, ...]
"""A URL's path and a key path into its response. The rows of one list have the same path."""

JSON_FIELDS = list_fields_of_type(
    FieldType.PAYLOAD, FieldType.CONFIG, FieldType.CRITERIA, FieldType.SIMULATIONS
)
_NUMBER_FIELDS = list_fields_of_type(FieldType.NUMBER)
# No documented output has these.
_UNPRINTED_FIELDS = {"evaluatorConfig", "timeoutMinutes", "evaluationCriterias"}
# `uip` may print a default for a version or a number, but not for these.
_FIELDS_WITHOUT_DEFAULT = (
    *("name", "description", "expectedBehavior", "cronExpression"),
    *("externalId", "evaluatorTypeId", "evaluatorRefs", *JSON_FIELDS),
)
_UNSET_NUMBER = "-"
_UNSET_VALUES: tuple[Json, ...] = (None, "", _UNSET_NUMBER, "N/A", [], {})
_NON_PASCAL_CASE_KEY = re.compile(r"[a-z][\w-]*", re.ASCII)
_TOTAL_KEY = re.compile(r"(@odata\.)?count|total(count|items|records|elements|results|size)?")


class PrintedRowParser:
    """Converts the objects that `uip` prints to rows.

    `uip` may convert the keys inside payloads to PascalCase, so those keys count as inexact until
    it has printed one that the conversion would have changed.
    """

    _preserves_keys = False

    def parse_row(self, kind: Kind, printed_object: Row) -> Row:
        """Return `printed_object`, an object of `kind`, with the service's keys."""
        row = {key[:1].lower() + key[1:]: value for key, value in printed_object.items()}
        row["id"] = row.pop(f"{kind}Id", None)
        row |= {field: None for field in _NUMBER_FIELDS if row.get(field) == _UNSET_NUMBER}
        keys = _iterate_keys([row.get(field) for field in JSON_FIELDS])
        if not self._preserves_keys and any(map(_NON_PASCAL_CASE_KEY.fullmatch, keys)):
            self._preserves_keys = True
        return row

    def build_handle(self, kind: Kind, row: Row) -> Handle:
        """Return the handle of `row`, with the fields that are unreadable or inexact."""
        fields = () if self._preserves_keys else JSON_FIELDS
        inexact_fields = frozenset(name for name in fields if list(_iterate_keys(row.get(name))))
        missing_fields = {field.name for field in KINDS[kind].fields} - row.keys()
        # Criteria whose ids were re-cased match no evaluator.
        unreadable_fields = inexact_fields & {"evaluationCriterias"}
        unreadable_fields |= missing_fields & _UNPRINTED_FIELDS
        return Handle(row["id"], row, unreadable_fields, inexact_fields - unreadable_fields)


class RecordingMismatchError(ServiceError):
    """The recorded responses differ from what `uip` printed, so neither can be trusted."""

    def __init__(self, command: str, detail: str) -> None:
        message = f"the output of `uip {command}` differs from the service's response: {detail}"
        super().__init__(message, VERSION_HINT)


class EvalOutput:
    """The data that a `uip eval` command printed, and the complete rows in its responses.

    Rows are looked up by their printed ids. Without `exchanges`, only the printed rows exist.
    """

    def __init__(self, command: str, printed_data: Json, exchanges: list[Exchange]) -> None:
        self.command, self.printed_data, self.exchanges = command, printed_data, exchanges

    def get_printed_objects(self) -> list[Row]:
        """Return the printed list of objects. Raise ServiceError if it has another shape."""
        if not (
            isinstance(self.printed_data, list)
            and all(type(row) is dict for row in self.printed_data)
        ):
            raise ServiceError("`uip` printed something other than a list of objects", VERSION_HINT)
        return self.printed_data

    def get_run_id(self) -> str:
        """Return the printed `EvalSetRunId`, or raise TransientError."""
        run_id = (
            self.printed_data.get("EvalSetRunId") if isinstance(self.printed_data, dict) else None
        )
        if not (run_id and isinstance(run_id, str)):
            raise TransientError("`uip` printed no EvalSetRunId", VERSION_HINT)
        return run_id

    def find_row(self, object_id: str | None) -> Row | None:
        """Return the recorded row of `object_id`, or None if there is none."""
        with suppress(RecordingMismatchError):
            return self._find_recorded_row({"id": object_id})[1]
        return None

    def get_row(self, printed_row: Row) -> Row:
        """Return the recorded row for `printed_row`, or `printed_row` if nothing was recorded."""
        return self._find_recorded_row(printed_row)[1] if self.exchanges else printed_row

    def get_page(self, printed_rows: list[Row], offset: int, limit: int) -> list[Row]:
        """Return the rows for `printed_rows`, which may omit only rows outside the page."""
        if not self.exchanges:
            return printed_rows
        matches = [self._find_recorded_row(row) for row in printed_rows]
        list_paths = {path for path, _ in matches} or self._find_unprinted_list()
        received_count = sum(len(self._rows_by_path[path]) for path in list_paths)
        printed_count = len(set(map(_get_id, printed_rows)))
        if printed_count not in (received_count, limit, max(received_count - offset, 0)):
            detail = f"it printed {printed_count} of {received_count} objects"
            raise RecordingMismatchError(self.command, detail)
        return [row for _, row in matches]

    def get_list(self, printed_rows: list[Row]) -> list[Row]:
        """Return the rows for `printed_rows` of an unpaged list. Raise if the service has more."""
        rows = self.get_page(printed_rows, 0, sys.maxsize)
        response = self.exchanges[-1].response.parse_json() if self.exchanges else None
        if (total := max(_iterate_totals(response), default=0)) > len(rows):
            raise ServiceError(
                f"`uip {self.command}` lists only {len(rows):,} of {total:,} objects",
                "use --backend http, with the API profile that `evalsync doctor --learn` writes",
            )
        return rows

    @cached_property
    def _rows_by_path(self) -> dict[ResponsePath, dict[str, Row]]:
        """The objects in the responses by path, outermost first, and then by id."""
        rows_by_path: dict[ResponsePath, dict[str, Row]] = defaultdict(dict)
        for exchange in filter(lambda exchange: exchange.is_success, self.exchanges):
            for path, row in _iterate_rows(exchange.response.parse_json(), (exchange.path,)):
                rows_by_path[path][_get_id(row)] = row
        return {path: rows_by_path[path] for path in sorted(rows_by_path, key=len)}

    def _find_recorded_row(self, printed_row: Row) -> tuple[ResponsePath, Row]:
        """Return the outermost object with the id and the fields of `printed_row`, and its path."""
        row_id = _get_id(printed_row)
        keys = [key for key in _FIELDS_WITHOUT_DEFAULT if printed_row.get(key) not in _UNSET_VALUES]
        for path, rows in self._rows_by_path.items():
            if row_id in rows and rows[row_id].keys() >= set(keys):
                return path, rows[row_id]
        contents = ", ".join([f"the id {row_id!r}", *keys])
        raise RecordingMismatchError(self.command, f"no response has an object with {contents}")

    def _find_unprinted_list(self) -> list[ResponsePath]:
        """Return the path of the outermost list of rows in the last response, if it has one."""
        exchange = self.exchanges[-1]
        is_json = not exchange.response_body.strip() or exchange.response.parse_json() is not None
        if not (exchange.is_success and is_json):
            raise RecordingMismatchError(self.command, "the response is not JSON")
        for path, rows in self._rows_by_path.items():
            is_list = path[0] == exchange.path and path[-1] == "[]"
            if is_list and all(row.keys() & {"name", "cronExpression"} for row in rows.values()):
                return [path]
        return []


def _get_id(row: Row) -> str:
    return str(row.get("id")).lower()


def _iterate_keys(value: Json) -> Iterator[str]:
    """Yield the keys of every object in `value`, at any depth."""
    for _, node in walk_json(value):
        if isinstance(node, dict):
            yield from node


def _iterate_totals(response: Json) -> Iterator[int]:
    """Yield the integers in the envelope of `response` whose keys denote a list's total."""
    for key, value in response.items() if isinstance(response, dict) else ():
        if type(value) is int and _TOTAL_KEY.fullmatch(fold_key(key)):
            yield value
        yield from _iterate_totals(value)


def _iterate_rows(value: Json, path: ResponsePath) -> Iterator[tuple[ResponsePath, Row]]:
    """Yield each object with an `id` in `value`, which is at `path`, with its own path."""
    if isinstance(value, list):
        for item in value:
            yield from _iterate_rows(item, (*path, "[]"))
    elif isinstance(value, dict):
        if isinstance(value.get("id"), str):
            yield path, value
        for key in value:
            if key not in JSON_FIELDS:  # payloads are user data, and contain no rows
                yield from _iterate_rows(value[key], (*path, key))
