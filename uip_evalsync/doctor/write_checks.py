"""`doctor --write`. Each check returns a description of its result, or raises ServiceError."""

from contextlib import suppress

from uip_evalsync.backends.base import Collection, Row
from uip_evalsync.backends.http.backend import HttpBackend
from uip_evalsync.client.session import Session
from uip_evalsync.doctor.checklist import BUG_REPORT_HINT, Checklist
from uip_evalsync.doctor.scratch import ScratchObject, ScratchStore
from uip_evalsync.errors import ServiceError
from uip_evalsync.kinds import KINDS, FieldType, Kind
from uip_evalsync.model.objects import Handle, Process
from uip_evalsync.sync.live.paging import TOTAL_HINT
from uip_evalsync.values import fold_keys, is_empty, is_json_equal

# Each needs a run, which is billed, or could leave unreachable objects.
_UNTESTABLE_CHECKS = {
    "evaluatorRefs": "cannot test that they take the externalId: only a run shows it",
    "criteriaKey": "cannot test which id keys evaluationCriterias: --learn shows it",
    "workloadId": "cannot test that a run accepts the one in use",
    "schedule writes": "cannot test create, pause or resume: a schedule may start billed jobs",
    "deleting a set": "cannot test whether its evaluations go too; evalsync deletes them first",
    "rate limits": "cannot test them without exceeding them",
}
# Values that serializers often alter: key styles, nulls, empty values, order, dates and accents.
_PAYLOAD = {
    "order_id": 17,
    "camelCase": {"kebab-key": [3, 1.5, None, True, ""], "empty": {}},
    "date": "2026-01-05T09:00:00+02:00",
    "text": 'Grüße, 東京\n"quoted" ',
}
_LARGE_INTEGER = 2**53 + 1


def run_write_checks(checklist: Checklist, session: Session, process: Process) -> None:
    """Check on scratch objects in `process` what evalsync assumes about writes."""
    checker = _WriteChecker(session, process)
    checklist.add_note("writes", f"scratch objects are named {checker.name_prefix}-N")
    try:
        checker.run_checks(checklist)
    except ServiceError as error:
        checklist.add_failure("create", error)
        checklist.add_skip("writes", "the remaining checks need that object")
    finally:
        checklist.run_check("clean-up", checker.delete_all_objects)
    for name, reason in _UNTESTABLE_CHECKS.items():
        if not (name == "criteriaKey" and session.backend.criteria_key):
            checklist.add_skip(name, reason)


class _WriteChecker(ScratchStore):
    def run_checks(self, checklist: Checklist) -> None:
        """Create the scratch objects, and report each write check on `checklist`."""
        backend, run_check = self.session.backend, checklist.run_check
        self.criteria_key, self.extra_inputs = backend.criteria_key, _PAYLOAD
        evaluators, eval_sets, evaluations = self.create_suite()
        scratch_objects = [evaluators[1], eval_sets[1], evaluations[1]]
        self.extra_inputs = {"number": _LARGE_INTEGER}
        large_case = self.create_object(Kind.EVALUATION, set_id=eval_sets[1].id)
        has_paging, has_whole_put = backend.target.backend == "uip", False
        if isinstance(backend, HttpBackend):
            has_paging = bool((backend.requests["evaluations.list"].paging or {}).get("limit"))
            update_request = backend.requests["evalSets.update"]
            has_whole_put = update_request.method == "PUT" and not update_request.sends_only_changes

        run_check("ids", self._check_ids, evaluators[0])
        if has_paging:
            run_check("paging", self._check_paging, large_case.collection, 3)
        run_check("set scope", self._check_set_scope)
        for scratch_object in scratch_objects:
            run_check(f"{scratch_object.noun} fields", self._check_stored_fields, scratch_object)
        run_check("get", self._check_get, scratch_objects)
        with suppress(ServiceError):  # an object that cannot be read has just failed its check
            self._report_limitations(checklist, scratch_objects, large_case)
        for scratch_object in scratch_objects:
            run_check(f"{scratch_object.noun} update", self._check_update, scratch_object)
        for scratch_object in scratch_objects[1:]:
            if empty_fields := self._get_clearable_fields(scratch_object):
                run_check(
                    f"{scratch_object.noun} clearing",
                    self._check_clearing,
                    scratch_object,
                    empty_fields,
                )
            else:
                checklist.add_skip(
                    f"{scratch_object.noun} clearing", "this backend cannot clear its fields"
                )
        if has_whole_put:
            run_check("whole-object PUT", self._check_whole_object_put, eval_sets[0])
        run_check("delete", self._check_delete, large_case)

    def _check_ids(self, evaluator: ScratchObject) -> str:
        """Check that `evaluator` is listed with its `externalId` and `createdAt`."""
        row = self.read_object(evaluator)
        is_http = isinstance(self.session.backend, HttpBackend)  # `uip` generates the externalId
        hint = f"evaluatorRefs may then be wrong: run a set to check its scores; {BUG_REPORT_HINT}"
        if not row.get("externalId"):
            raise ServiceError("an evaluator shows no externalId", hint)
        if row["externalId"] != evaluator.response.get("externalId"):
            raise ServiceError("an evaluator's create and its list differ in externalId", hint)
        if is_http and row["externalId"] != evaluator.body["externalId"]:
            raise ServiceError("an evaluator's externalId is not the one that was sent", hint)
        if not row.get("createdAt"):
            hint = "where live names repeat, the oldest is unknown: keep them unique"
            raise ServiceError("an evaluator shows no createdAt", f"{hint}; {BUG_REPORT_HINT}")
        return "an evaluator is listed with its id, externalId and createdAt"

    def _check_paging(self, collection: Collection, row_count: int) -> str:
        """Check that pages of one row return each of the `row_count` rows of `collection` once."""
        self.list_rows(collection)  # waits until all `row_count` objects are listed
        pages = [
            self.session.call_with_retries(self.session.backend.fetch_page, collection, offset, 1)
            for offset in range(row_count + 1)
        ]
        if len(pages[0].rows) != 1:
            raise ServiceError(f"a page with a limit of 1 contains {len(pages[0].rows)} objects")
        if pages[0].rows == pages[1].rows:
            raise ServiceError("the offset is ignored: the second page repeats the first")
        rows = [str(row) for page in pages for row in page.rows]
        if pages[-1].rows or not len(rows) == len(set(rows)) == row_count:
            raise ServiceError(f"offsets 0 to {row_count} do not give each object once")
        if wrong_totals := [page.total for page in pages if page.total not in (None, row_count)]:
            message = f"a list of {row_count} objects gives its total as {wrong_totals[0]}"
            raise ServiceError(message, TOTAL_HINT)
        total_text = "the total is the whole list's" if pages[0].total else "there is no total"
        return f"pages give each object once, and {total_text}"

    def _check_set_scope(self) -> str:
        empty_set = self.create_object(Kind.EVAL_SET)
        if self.list_rows(Collection(self.process.key, Kind.EVALUATION, empty_set.id)):
            hint = f"do not apply, especially with --prune, until that is fixed; {BUG_REPORT_HINT}"
            raise ServiceError("a new eval set lists evaluations of other sets", hint)
        return "a set lists only its own evaluations"

    def _check_stored_fields(self, scratch_object: ScratchObject) -> str:
        """Check that `scratch_object` is stored with the fields that its create sent."""
        ignored_names = {"externalId"}
        if not self.session.backend.can_read_all_fields:
            ignored_names |= {
                "workloadId",
                "folderKey",
                *self._read_handle(scratch_object).unreadable_fields,
            }
        sent_fields = {
            name: scratch_object.body[name]
            for name in scratch_object.body
            if name not in ignored_names
        }
        stored_row = self.read_object(scratch_object)
        if names := self._format_differences(scratch_object, sent_fields, stored_row):
            hint = f"an apply that writes these will not verify, so omit them; {BUG_REPORT_HINT}"
            raise ServiceError(f"did not come back as sent: {names}", hint)
        return f"came back as sent: {', '.join(sent_fields)}"

    def _check_get(self, scratch_objects: list[ScratchObject]) -> str:
        """Check that each of `scratch_objects`, read by id, equals its row in the list."""
        get_object = self.session.backend.get_object
        for scratch_object in scratch_objects:
            row = self.session.call_with_retries(
                get_object, scratch_object.collection, scratch_object.id
            )
            listed_row = self.read_object(scratch_object)
            if names := self._format_differences(scratch_object, listed_row, row):
                raise ServiceError(
                    f"read by id, an {scratch_object.noun} differs from its list in {names}"
                )
        return "an object read by its id equals its row in the list"

    def _check_update(self, scratch_object: ScratchObject) -> str:
        """Check that renaming `scratch_object` changes no other field."""
        original_row, changes = (
            self.read_object(scratch_object),
            {"name": f"{scratch_object.body['name']}-renamed"},
        )
        updated_row = self.update_object(scratch_object, original_row, changes)
        if updated_row.get("name") != changes["name"]:
            raise ServiceError("an update was accepted, but the name did not change")
        if names := self._format_differences(scratch_object, original_row | changes, updated_row):
            raise ServiceError(f"a rename also changed {names}")
        return "a rename keeps the id and the other fields"

    def _check_clearing(self, scratch_object: ScratchObject, empty_fields: Row) -> str:
        """Check that an update with `empty_fields` clears those fields of `scratch_object`."""
        row = self.update_object(scratch_object, self.read_object(scratch_object), empty_fields)
        if names := ", ".join(name for name in empty_fields if not is_empty(row.get(name))):
            hint = "clear such a field in the browser, or delete the object and apply"
            message = f"kept its value when sent empty: {names}"
            raise ServiceError(message, f"{hint}; {BUG_REPORT_HINT}")
        return f"can be cleared: {', '.join(empty_fields)}"

    def _check_whole_object_put(self, scratch_object: ScratchObject) -> str:
        """Check that a PUT of `scratch_object` clears a field that it omits."""
        row = {
            key: value
            for key, value in self.read_object(scratch_object).items()
            if key != "description"
        }
        if self.update_object(scratch_object, row, {}).get("description"):
            message = "a PUT without the description kept it, so it merges rather than replaces"
            hint = "evalsync sends every field, so it matters only if clearing fails"
            raise ServiceError(message, f"{hint}; {BUG_REPORT_HINT}")
        return "a field that a PUT omits is cleared"

    def _check_delete(self, scratch_object: ScratchObject) -> str:
        """Check that deleting `scratch_object` removes only its row from the list."""
        initial_ids = {row["id"] for row in self.list_rows(scratch_object.collection)}
        self.delete_object(scratch_object.collection, scratch_object.id)
        final_ids = {row["id"] for row in self.list_rows(scratch_object.collection)}
        if scratch_object.id in final_ids:
            raise ServiceError(f"a deleted {scratch_object.noun} is still listed")
        if final_ids != initial_ids - {scratch_object.id}:
            raise ServiceError(
                f"deleting one {scratch_object.noun} changed which others are listed"
            )
        return f"a deleted {scratch_object.noun} is no longer listed, and the others still are"

    def _report_limitations(
        self, checklist: Checklist, scratch_objects: list[ScratchObject], large_case: ScratchObject
    ) -> None:
        """Add a note to `checklist` for each limitation in `scratch_objects` or `large_case`."""
        if not self.session.backend.can_read_all_fields:
            handles = [self._read_handle(scratch_object) for scratch_object in scratch_objects]
            names = [name for handle in handles for name in sorted(handle.unreadable_fields)]
            text = f"not printed, so not checked: {', '.join(names)}"
            checklist.add_note("printed", text if names else "every field is printed")
            is_recased = any(handle.inexact_fields for handle in handles)
            status = "re-cased, so payloads stay unverified" if is_recased else "kept as written"
            checklist.add_note("keys", f"the keys inside payloads are {status}")
        if str(_LARGE_INTEGER) not in str(self.read_object(large_case).get("inputs")):
            checklist.add_note("integers", "one beyond 2^53 was not kept: write it as text")

    def _get_clearable_fields(self, scratch_object: ScratchObject) -> Row:
        """Return the empty values for `scratch_object` that the backend can send and read back."""
        backend, kind = self.session.backend, scratch_object.collection.kind
        return {
            field.name: field.empty_value
            for field in KINDS[kind].fields
            if not (field.is_required or field.type is FieldType.NUMBER)
            and field.name
            not in backend.build_handle(kind, scratch_object.response).unreadable_fields
            and not backend.get_unsupported_reason(
                kind, {field.name: field.empty_value}, is_create=False
            )
        }

    def _read_handle(self, scratch_object: ScratchObject) -> Handle:
        return self.session.backend.build_handle(
            scratch_object.collection.kind, self.read_object(scratch_object)
        )

    def _format_differences(
        self, scratch_object: ScratchObject, expected_row: Row, actual_row: Row
    ) -> str:
        """List the fields of `scratch_object` that differ in `expected_row` and `actual_row`."""
        handle = self.session.backend.build_handle(scratch_object.collection.kind, actual_row)
        differing_names = []
        readable_names = expected_row.keys() - handle.unreadable_fields
        for name in sorted(scratch_object.body.keys() & readable_names):
            values = [expected_row[name], actual_row.get(name)]
            if not is_json_equal(*(fold_keys(values) if name in handle.inexact_fields else values)):
                differing_names.append(name)
        return ", ".join(differing_names)
