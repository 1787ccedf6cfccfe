"""The fake service of the simulation, and random edits as made in the browser."""

from datetime import UTC, datetime, timedelta

from fakes.service import FakeService
from team_suites import (
    KINDS,
    get_kind,
    get_live_suite,
    is_removable,
    read_live_objects,
    write_live_field,
)

_EPOCH = datetime(2026, 5, 4, tzinfo=UTC)


class TeamService(FakeService):
    """A fake service whose `time` also provides the commit dates."""

    def __init__(self, has_updated_at):
        super().__init__()
        self.time = 0
        self._has_updated_at = has_updated_at

    def edit_row(self, row, **fields):
        super().edit_row(row, **fields)
        if not self._has_updated_at:
            del row["updatedAt"]

    def _get_timestamp(self):
        self.time += 1
        return format_time(self.time)


def format_time(seconds):
    return (_EPOCH + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Browser:
    def __init__(self, service, generator):
        self._service, self._generator = service, generator

    def edit_live_object(self, objects):
        rng, suite = self._generator.rng, get_live_suite(objects)
        key = rng.choice(sorted(objects))
        operation = rng.choice((*["set"] * 24, "add", "remove", "rename"))
        if len(objects[key]) > 1:
            return
        if operation == "add":
            self._add_live_object(objects, rng.choice((*KINDS, "case", "case")))
        elif operation == "remove" and is_removable(suite, key):
            for other_key, duplicates in objects.items():
                for item in duplicates:
                    if key in (other_key, item.fields.get("parent")):
                        self._service.remove_row(KINDS[get_kind(other_key)], item.row)
        else:
            is_rename = operation == "rename" and "name" in suite[key]
            field = "name" if is_rename else self._generator.choose_field(suite, key)
            value = self._generator.choose_value(key, field, suite[key].get(field), 0.7)
            write_live_field(self._service, objects, key, field, value)

    def _add_live_object(self, objects, kind):
        suite = get_live_suite(objects)
        if not (key := self._generator.add_object(suite, kind)):
            return
        fields = suite[key]
        row = {"cronExpression": fields["cron"]} if kind == "schedule" else {"name": key}
        if "parent" in fields:
            row["evalSetId"] = objects[fields.pop("parent")][0].row["id"]
        if kind == "judge":
            row |= {"evaluatorTypeId": "custom", "evaluatorConfig": {"name": key}}
        self._service.add_row(KINDS[kind], **row)
        objects = read_live_objects(self._service)
        for field, value in fields.items():
            write_live_field(self._service, objects, key, field, value)
