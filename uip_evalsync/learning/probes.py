"""Calls every route through `uip` with marker values, and records the requests."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, override
from uuid import uuid4

from uip_evalsync.backends.base import Collection, Row
from uip_evalsync.backends.http.templates import build_run_values
from uip_evalsync.backends.uip.backend import UipBackend
from uip_evalsync.backends.uip.recorder import Exchange
from uip_evalsync.client.session import Session
from uip_evalsync.doctor.scratch import DESCRIPTION, ScratchObject, ScratchStore
from uip_evalsync.errors import ServiceError
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.learning.inference import InexpressibleError
from uip_evalsync.model.objects import Process
from uip_evalsync.values import JsonObject

READ_VERBS = ("list", "get", "results")
# No client would choose these by default. The first page of a scratch collection is not empty.
_MARKER_PAGES = ({"offset": 1, "limit": 37}, {"offset": 53, "limit": 41})
_MARKER_CRONS = ("7 3 29 2 *", "11 4 29 2 *")


class Probe(NamedTuple):
    """One call of the backend."""

    route: str
    """The name of the profile's request, such as `evalSets.update`."""
    exchanges: list[Exchange]
    markers: JsonObject
    """The call's arguments, by placeholder name."""
    rows: list[Row]
    """The object that the call created, read or updated. For a list, the whole collection."""


class Prober(ScratchStore):
    def __init__(self, backend: UipBackend, session: Session, process: Process) -> None:
        super().__init__(session, process)
        self.probes: list[Probe] = []
        self._backend = backend
        self._call_with_retries = session.call_with_retries
        self._context = {"processKey": process.key, "folderKey": process.folder_key}
        self._schedules = Collection(process.key, Kind.SCHEDULE)

    def probe_routes(self) -> list[Probe]:
        """Return the probes of all routes, in chronological order."""
        evaluators, eval_sets, evaluations = groups = self.create_suite()
        self._verify_blocking(evaluators[0])
        evaluator_rows = list(map(self._probe_get, evaluators))
        set_rows = list(map(self._probe_get, eval_sets))
        case_rows = list(map(self._probe_get, evaluations))
        for group in groups:
            self._probe_list(group[-1].collection)
        self._probe_list(self._schedules)

        self._expected_keys[self._schedules] = set()  # in case a create is not blocked
        # Sets of different sizes show which lists in runs.start have one item per object.
        self._probe_billed_routes(0, set_rows[0], evaluator_rows[:1], case_rows[:1])
        self._probe_billed_routes(1, set_rows[1], evaluator_rows, case_rows[1:])

        for group in groups:
            self._probe_update(group[0], evaluators[1:])
            self._probe_update(group[1], evaluators[:1])
        for scratch_object in (*evaluations, *eval_sets, *evaluators):
            markers = {
                key: scratch_object.response[key]
                for key in scratch_object.response.keys() & {"externalId"}
            }
            markers |= {"id": scratch_object.id, "workloadId": self.process.workload_id}
            with self._record_probe(scratch_object.collection, "delete", markers):
                self.delete_object(scratch_object.collection, scratch_object.id)
        return self.probes

    @override
    def create_object(
        self, kind: Kind, evaluators: Sequence[ScratchObject] = (), set_id: str | None = None
    ) -> ScratchObject:
        """Create a scratch object of `kind`, and record its request as a probe."""
        with self._record_probe(Collection(self.process.key, kind, set_id), "create", {}) as probe:
            scratch_object = super().create_object(kind, evaluators, set_id)
        probe.markers.update(scratch_object.body)
        if "externalId" in scratch_object.body:  # `uip` generates its own
            probe.markers["externalId"] = scratch_object.response.get("externalId")
        probe.rows.append(scratch_object.response)
        return scratch_object

    def _probe_get(self, scratch_object: ScratchObject) -> Row:
        """Probe the `get` route with `scratch_object`, and return its row."""
        with self._record_probe(
            scratch_object.collection, "get", {"id": scratch_object.id}
        ) as probe:
            row = self._call_with_retries(
                self._backend.get_object, scratch_object.collection, scratch_object.id
            )
        field_names = {field.wire_name for field in KINDS[scratch_object.collection.kind].fields}
        if names := ", ".join(sorted(field_names - row.keys())):
            raise InexpressibleError(
                f"the service's {scratch_object.noun}s have no field named {names}"
            )
        probe.rows.append(row)
        return row

    def _probe_list(self, collection: Collection) -> None:
        """Probe the `list` route of `collection` with each marker page."""
        rows = self.list_rows(collection)
        if self._expected_keys.get(collection, set()) - {row["id"] for row in rows}:
            raise ServiceError(f"new {KINDS[collection.kind].noun}s are not listed")
        for page in _MARKER_PAGES:
            with self._record_probe(collection, "list", page) as probe:
                self._call_with_retries(
                    self._backend.fetch_page, collection, page["offset"], page["limit"]
                )
            probe.rows.extend(rows)

    def _probe_update(self, scratch_object: ScratchObject, evaluators: list[ScratchObject]) -> None:
        """Change every field of `scratch_object`, and make it refer to `evaluators`."""
        row = self._call_with_retries(
            self._backend.get_object, scratch_object.collection, scratch_object.id
        )
        changes = self.build_fields(scratch_object.collection.kind, evaluators)
        with self._record_probe(scratch_object.collection, "update", row | changes) as probe:
            self._call_with_retries(
                self._backend.update_object, scratch_object.collection, row, changes
            )
        probe.rows.append(row | changes)

    def _probe_billed_routes(
        self, index: int, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> None:
        """Probe the routes of schedules and runs with the markers at `index`, blocking all writes.

        The id belongs to no object, so a request that needs a successful read stays unrecorded.
        """
        backend, process, schedules = self._backend, self.process, self._schedules
        object_id, page = str(uuid4()), _MARKER_PAGES[index]
        cron = {"cronExpression": _MARKER_CRONS[index]}
        body = cron | {"evalSetId": eval_set["id"]}
        calls: dict[str, Callable[[], object]] = {
            "schedules.create": lambda: backend.create_object(schedules, body),
            "schedules.get": lambda: backend.get_object(schedules, object_id),
            "schedules.update": lambda: backend.update_object(schedules, {"id": object_id}, cron),
            "schedules.pause": lambda: backend.set_paused(schedules, object_id, True),
            "schedules.resume": lambda: backend.set_paused(schedules, object_id, False),
            "schedules.delete": lambda: backend.delete_object(schedules, object_id),
            "runs.start": lambda: backend.start_run(process, eval_set, evaluators, evaluations),
            "runs.list": lambda: backend.fetch_run_page(process, page["offset"], page["limit"]),
            "runs.get": lambda: backend.get_run_state(process, object_id),
            "runs.results": lambda: backend.list_run_results(process, object_id),
        }
        markers_by_route = {
            "schedules.create": body | {"workloadId": process.workload_id},
            "runs.start": build_run_values(self._context, eval_set, evaluators, evaluations),
            "runs.list": page,
        }
        for route, call in calls.items():
            markers = self._context | markers_by_route.get(route, {"id": object_id, **cron})
            with backend.capture_exchanges(should_block_writes=True) as exchanges:
                self.probes.append(Probe(route, exchanges, markers, []))
                try:
                    self._call_with_retries(call, is_idempotent=route.endswith(READ_VERBS))
                except ServiceError:
                    continue
            if not route.endswith(READ_VERBS):
                raise ServiceError(f"the recorder could not block {route}, so `uip` sent it")

    def _verify_blocking(self, scratch_object: ScratchObject) -> None:
        """Raise unless the recorder blocks an update of the description of `scratch_object`."""
        backend, changes = self._backend, {"description": DESCRIPTION}
        with (
            backend.capture_exchanges(should_block_writes=True) as exchanges,
            suppress(ServiceError),
        ):
            self._call_with_retries(
                backend.update_object, scratch_object.collection, scratch_object.response, changes
            )
        row = self._call_with_retries(
            backend.get_object, scratch_object.collection, scratch_object.id
        )
        is_blocked = any(exchange.is_blocked for exchange in exchanges)
        if row.get("description") == DESCRIPTION or not is_blocked:
            raise ServiceError("the recorder cannot block the writes of `uip`")

    @contextmanager
    def _record_probe(
        self, collection: Collection, verb: str, markers: JsonObject
    ) -> Iterator[Probe]:
        """Record the `with` block as a probe of `verb` on `collection`, unless it raises."""
        context = dict(self._context)
        if collection.set_id:
            context |= {"evalSetId": collection.set_id, "workloadId": self.process.workload_id}
        with self._backend.capture_exchanges() as exchanges:
            yield (probe := Probe(f"{collection.kind}s.{verb}", exchanges, context | markers, []))
        self.probes.append(probe)
