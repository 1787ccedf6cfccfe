"""The values that a manifest must declare once the live edits are written into it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from uip_evalsync.errors import Problem
from uip_evalsync.kinds import KINDS, REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import Desired, Suite
from uip_evalsync.model.plans import ABSENT, split_fields
from uip_evalsync.sources.edit.writer import UnwritableError
from uip_evalsync.sync.pull.live_edits import NAME, Address, LiveEdit, get_address, index_objects
from uip_evalsync.values import Json, KeyPath, group_by, is_json_equal

SCHEDULE = (KINDS[Kind.SCHEDULE].key,)


class ExpectedSuite:
    """The objects of `suite` after `live_edits`, by their new addresses."""

    def __init__(self, suite: Suite[Desired], live_edits: Sequence[LiveEdit]) -> None:
        self.renames: dict[Address, str] = {}
        for edit in live_edits:  # a set precedes its cases, whose keys have its new name
            if edit.path == NAME:
                self.renames[self.get_address(*get_address(edit.change))] = edit.value
        self.objects = {
            self.get_address(*key): desired_object
            for key, desired_object in index_objects(suite).items()
        }
        self.origins: dict[Address, dict[KeyPath, LiveEdit]] = defaultdict(dict)
        """The live edit that causes the change at each path of an object; under (), at any path."""
        self.new_values: dict[Address, dict[KeyPath, Json]] = defaultdict(dict)
        """The values that differ from those of `objects`."""
        for edits in group_by(live_edits, lambda edit: edit.change.key).values():
            if edits[0].change.kind is Kind.SCHEDULE:
                self._apply_schedule_edits(edits)
            else:
                self._apply_object_edits(edits)
        for edit in live_edits:
            if edit.change.kind is Kind.EVALUATOR and (edit.is_removal or edit.path == NAME):
                self._update_references(edit)

    def get_address(self, kind: Kind, set_name: str, name: str) -> Address:
        """Return the new address of an object, whose `set_name` and `name` may be old or new."""
        set_name = self.renames.get((Kind.EVAL_SET, "", set_name), set_name)
        return kind, set_name, self.renames.get((kind, set_name, name), name)

    def get_values(self, address: Address) -> dict[KeyPath, Json]:
        """Return the expected values of the object at `address`, by path."""
        return _split_object(self.objects[address]) | self.new_values.get(address, {})

    def diff_object(
        self, address: Address, desired_object: Desired
    ) -> Iterator[tuple[KeyPath, Json]]:
        """Yield each path and expected value at which `desired_object` differs from `address`.

        A whole field that one side omits is unmanaged, and not compared.
        """
        values, expected_values = _split_object(desired_object), self.get_values(address)
        if is_json_equal(values, expected_values):
            return
        for path in values | expected_values:
            old_value, new_value = values.get(path, ABSENT), expected_values.get(path, ABSENT)
            is_managed = path[1:] or not (old_value is ABSENT or new_value is ABSENT)
            if is_managed and not is_json_equal(old_value, new_value):
                yield path, new_value

    def list_differences(self, suite: Suite[Desired]) -> Iterator[Address]:
        """Yield the addresses of the objects that `suite` adds, lacks or declares differently."""
        objects_by_address = index_objects(suite)
        yield from self.objects.keys() - objects_by_address.keys()
        for address, desired_object in objects_by_address.items():
            if address not in self.objects or any(self.diff_object(address, desired_object)):
                yield address

    def _set_value(self, address: Address, path: KeyPath, value: Json, origin: LiveEdit) -> None:
        self.new_values[address][path] = value
        # A rename also changes the fields that default to the name.
        self.origins[address].setdefault(() if path == NAME else path, origin)

    def _apply_object_edits(self, edits: list[LiveEdit]) -> None:
        """Apply `edits`, which change, add or remove one evaluator, set or evaluation."""
        change = edits[0].change
        address = self.get_address(*get_address(change))
        if edits[0].path:
            for edit in edits:
                self._set_value(address, edit.path, edit.value, edit)
            return
        self.origins[address][()] = edits[0]
        if not change.desired:
            self.objects[address] = Desired(change.kind, change.name, edits[0].value)
            return
        del self.objects[address]
        for case in change.desired.evaluations or ():
            del self.objects[case.kind, change.name, case.name]

    def _apply_schedule_edits(self, edits: list[LiveEdit]) -> None:
        """Apply `edits`, which change, add or remove one schedule, to its set."""
        change = edits[0].change
        address = self.get_address(Kind.EVAL_SET, "", get_address(change)[1])
        if address not in self.objects:
            raise UnwritableError({edits[0]: Problem(edits[0].location, "its set was not written")})
        schedules = self.get_values(address).get(SCHEDULE, [])
        if not change.desired:
            schedules.append(edits[0].value)
        elif edits[0].is_removal:
            schedules.remove(change.desired.fields)
        else:
            fields = change.desired.fields | {str(edit.path[0]): edit.value for edit in edits}
            schedules[schedules.index(change.desired.fields)] = fields
        self._set_value(address, SCHEDULE, schedules, edits[0])

    def _update_references(self, edit: LiveEdit) -> None:
        """Rename or remove the references to the evaluator that `edit` renames or removes."""
        for address, desired_object in self.objects.items():
            field, name = path = REFERENCE_FIELD.get(desired_object.kind, ""), edit.change.name
            is_referenced = name in (desired_object.fields.get(field) or ())
            if is_referenced or path in self.new_values.get(address, ()):
                origin = self.origins[address].get(path, edit)
                if not edit.is_removal:
                    value = self.get_values(address)[path]
                    self._set_value(address, (field, edit.value), value, origin)
                self._set_value(address, path, ABSENT, origin)


def _split_object(desired_object: Desired) -> dict[KeyPath, Json]:
    """Return the values of `desired_object` by path. Schedules count as a field of a set."""
    values = split_fields(desired_object.kind, desired_object.fields)
    if desired_object.schedules is not None:
        values[SCHEDULE] = [schedule.fields for schedule in desired_object.schedules]
    return values
