"""The temporary objects of `doctor --write` and `--learn`, which write to no other object."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple
from uuid import uuid4

from uip_evalsync.backends.base import Collection, Row
from uip_evalsync.client.session import Session
from uip_evalsync.errors import EvalsyncError, NotFoundError, ServiceError, TransientError
from uip_evalsync.kinds import KIND_ORDER, KINDS, Kind
from uip_evalsync.model.objects import Process
from uip_evalsync.sync.live.bodies import build_identity_fields
from uip_evalsync.sync.live.paging import read_collections
from uip_evalsync.sync.live.references import get_external_id
from uip_evalsync.text.wording import format_count

DESCRIPTION = "Made by evalsync doctor. Safe to delete."


class ScratchObject(NamedTuple):
    collection: Collection
    id: str
    body: Row
    response: Row

    @property
    def noun(self) -> str:
        return KINDS[self.collection.kind].noun


class ScratchStore:
    """Creates, reads and deletes scratch objects, and tracks them for `delete_all_objects`."""

    def __init__(self, session: Session, process: Process) -> None:
        self.session = session
        self.process = process
        self.name_prefix = f"evalsync-doctor-{uuid4().hex[:8]}"
        self.extra_inputs: Row = {}
        """Added to the `inputs` and `expectedOutput` of new evaluations."""
        self.criteria_key: str | None = None
        self._serial_numbers = count(1)
        self._expected_keys: dict[Collection, set[str]] = {}
        """The id of each scratch object, or its name if its create got no response."""
        self._deleted_ids: set[str] = set()
        self._written_at = session.clock.get_time()
        self._cached_lists: dict[Collection, list[Row]] = {}
        """The lists read since the last write."""

    def create_suite(self) -> list[list[ScratchObject]]:
        """Create and return two evaluators, two sets and three evaluations, grouped by kind.

        The first set has one evaluator and one evaluation, and the second has two of each.
        """
        evaluators = [self.create_object(Kind.EVALUATOR) for _ in range(2)]
        eval_sets, evaluations = [], []
        for references in (evaluators[:1], evaluators):
            eval_set = self.create_object(Kind.EVAL_SET, references)
            eval_sets.append(eval_set)
            for _ in references:
                evaluations.append(self.create_object(Kind.EVALUATION, references, eval_set.id))
        return [evaluators, eval_sets, evaluations]

    def build_fields(self, kind: Kind, evaluators: Sequence[ScratchObject]) -> Row:
        """Return all fields of `kind`, with unique values and references to `evaluators`."""
        number = next(self._serial_numbers)
        name = f"{self.name_prefix}-{number}"
        external_ids = [get_external_id(evaluator.response) for evaluator in evaluators]
        is_external = self.criteria_key == "externalId"
        criteria_ids = external_ids if is_external else [evaluator.id for evaluator in evaluators]
        simulation = {"componentType": "tool", "simulationStrategy": 0}
        values = {
            "name": name,
            "description": f"{DESCRIPTION} {name}",
            "evaluatorTypeId": ("uipath-exact-match", "uipath-json-similarity")[number % 2],
            "evaluatorConfig": {"name": name, "targetOutputKey": "*"},
            "version": f"1.{number}",
            "batchSize": number,
            "timeoutMinutes": 20 + number,
            "evaluatorRefs": external_ids,
            "inputs": {"question": name, **self.extra_inputs},
            "expectedOutput": {"answer": name, **self.extra_inputs},
            "expectedBehavior": f"Answers {name}",
            "evaluationCriterias": {key: {"expectedOutput": {"id": name}} for key in criteria_ids},
            "simulations": [{"componentId": name, "outputSchema": {"type": "object"}} | simulation],
        }
        return {field.wire_name: values[field.wire_name] for field in KINDS[kind].fields}

    def create_object(
        self, kind: Kind, evaluators: Sequence[ScratchObject] = (), set_id: str | None = None
    ) -> ScratchObject:
        """Create an object of `kind` that refers to `evaluators`, in the set `set_id` if any."""
        collection = Collection(self.process.key, kind, set_id)
        body = self.build_fields(kind, evaluators) | build_identity_fields(kind, self.process)
        expected_keys = self._expected_keys.setdefault(collection, set())
        expected_keys.add(body["name"])
        try:
            response = self._send_write(
                self.session.backend.create_object, collection, body, is_idempotent=False
            )
        except ServiceError as error:
            if not isinstance(error, TransientError):
                expected_keys.remove(body["name"])
            raise
        expected_keys.add(response["id"])
        expected_keys.remove(body["name"])
        return ScratchObject(collection, response["id"], body, response)

    def list_rows(self, collection: Collection, stale_row: Row | None = None) -> list[Row]:
        """Return the rows of `collection`, polling until they reflect all writes or a timeout.

        `stale_row` is a row as it was before an update.
        """
        if collection not in self._cached_lists:
            expected_keys = self._expected_keys.get(collection, set()) - self._deleted_ids
            for _ in self.session.poll_for_consistency(self._written_at):
                rows = read_collections(self.session, [collection])[collection]
                keys = {str(row.get(key)) for row in rows for key in ("id", "name")}
                if expected_keys <= keys and not keys & self._deleted_ids and stale_row not in rows:
                    break
            self._cached_lists[collection] = rows
        return self._cached_lists[collection]

    def read_object(self, scratch_object: ScratchObject, stale_row: Row | None = None) -> Row:
        """Return the row of `scratch_object` in its list, once that differs from `stale_row`."""
        for row in self.list_rows(scratch_object.collection, stale_row):
            if row["id"] == scratch_object.id:
                return row
        raise ServiceError(
            f"the list of {scratch_object.noun}s lacks the id that a create returned"
        )

    def update_object(self, scratch_object: ScratchObject, row: Row, changes: Row) -> Row:
        """Write `row` with `changes`, and return the updated row of `scratch_object`."""
        original_row = self.read_object(scratch_object)
        self._send_write(
            self.session.backend.update_object, scratch_object.collection, row, changes
        )
        return self.read_object(scratch_object, stale_row=original_row)

    def delete_object(self, collection: Collection, object_id: str) -> None:
        self._send_write(self.session.backend.delete_object, collection, object_id)
        self._deleted_ids.add(object_id)

    def delete_all_objects(self) -> str:
        """Delete every scratch object, dependents first. Raise if any may remain."""
        self._cached_lists.clear()
        errors: list[str] = []
        for collection in sorted(self._expected_keys, key=lambda key: -KIND_ORDER[key.kind]):
            if collection.set_id in self._deleted_ids:
                continue
            if remaining_ids := self._delete_scratch_objects(collection, errors):
                noun = KINDS[collection.kind].noun
                errors.append(f"not deleted: {format_count(len(remaining_ids), noun)}")
                break  # keep its parent and its evaluators, so that the user can find it
        if errors:
            hint = f"delete each object whose name starts with {self.name_prefix}"
            raise EvalsyncError("scratch objects may be left", f"in {self.process}, {hint}", errors)
        return "no scratch object is left"

    def _send_write[T, *Arguments](
        self, method: Callable[[*Arguments], T], *arguments: *Arguments, is_idempotent: bool = True
    ) -> T:
        try:
            return self.session.call_with_retries(method, *arguments, is_idempotent=is_idempotent)
        finally:
            self._written_at = self.session.clock.get_time()
            self._cached_lists.clear()

    def _delete_scratch_objects(self, collection: Collection, errors: list[str]) -> set[str]:
        """Delete the scratch objects in `collection`, and return the ids known to remain."""
        keys = self._expected_keys[collection] - self._deleted_ids
        ids = {key for key in keys if not key.startswith(self.name_prefix)}
        with suppress(ServiceError):  # if listing fails, still delete the known ids
            ids |= self._list_scratch_ids(collection)
        self._expected_keys[collection] = ids
        for object_id in ids:
            try:
                self.delete_object(collection, object_id)
            except NotFoundError:
                self._deleted_ids.add(object_id)
            except ServiceError as error:
                errors.append(error.message)
        try:
            return self._list_scratch_ids(collection)
        except ServiceError as error:
            errors.append(error.message)
            return ids - self._deleted_ids

    def _list_scratch_ids(self, collection: Collection) -> set[str]:
        """Return the ids in `collection` of scratch objects, and of scratch sets' schedules."""
        set_ids = self._expected_keys.get(Collection(self.process.key, Kind.EVAL_SET), ())
        return {
            row["id"]
            for row in self.list_rows(collection)
            if row["id"] in self._expected_keys[collection]
            or str(row.get("name")).startswith(self.name_prefix)
            or (collection.kind is Kind.SCHEDULE and row.get("evalSetId") in set_ids)
        }
