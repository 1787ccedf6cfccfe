"""Generates the values, objects and changes for commits and browser edits."""

from itertools import count
from random import Random

from team_suites import (
    KINDS,
    get_kind,
    get_schedule_key,
    is_removable,
    list_keys,
    remove_orphans,
    set_field,
)

MAIN_FIELDS = {
    "judge": "evaluatorConfig.prompt",
    "set": "description",
    "case": "expectedOutput",
    "schedule": "cron",
}
"""The field of each kind that is changed most often."""
_REQUIRED_FIELDS = {
    "judge": ("description", "evaluatorConfig.prompt"),
    "set": (),
    "case": ("inputs",),
    "schedule": ("cron",),
}
_OPTIONAL_FIELDS = {
    "judge": ("evaluatorConfig.model",),
    "set": ("description", "batchSize", "evaluatorRefs.*"),
    "case": ("expectedOutput", "expectedBehavior", "evaluationCriterias.*", "simulations"),
    "schedule": ("paused",),
}


class ValueGenerator:
    def __init__(self, declared_values):
        self.rng = Random(0)
        self.numbers = count(1)
        self._declared_values = declared_values

    def generate_value(self, key, field):
        """Return a value for `field` of `key` that is unique, unless the field is a boolean."""
        number = next(self.numbers)
        match field.partition(".")[0]:
            case "name":
                return f"{key}-{number}"
            case "inputs" | "expectedOutput":
                return {"n": number}
            case "evaluationCriterias":
                return {"expectedOutput": {"n": number}}
            case "simulations":
                return [{"componentId": f"tool{number}", "componentType": "tool"}]
            case "batchSize":
                return number
            case "cron":
                return f"{number % 60} {number // 60 % 24} * * *"
            case "paused":
                return self.rng.random() < 0.5
            case "evaluatorRefs":
                return True
        return f"text {number}"

    def choose_field(self, suite, key):
        kind = get_kind(key)
        if self.rng.random() < 0.5:
            return MAIN_FIELDS[kind]
        field = self.rng.choice(_REQUIRED_FIELDS[kind] + _OPTIONAL_FIELDS[kind])
        return field.replace("*", self.rng.choice(list_keys(suite, "judge")))

    def choose_value(self, key, field, current_value, restore_probability):
        """Return a new value for `field` of `key`, an earlier one, or None to empty it."""
        is_optional = field not in (*_REQUIRED_FIELDS[get_kind(key)], "name")
        if is_optional and current_value and self.rng.random() < 0.15:
            return None
        old_values = self._declared_values[key, field]
        old_values = [value for value in old_values if value != current_value]
        if old_values and self.rng.random() < restore_probability:
            return self.rng.choice(old_values[-3:])
        value = self.generate_value(key, field)
        return None if value is True and current_value else value

    def add_object(self, suite, kind):
        """Add an object to `suite` and return its key, or None for a set's second schedule."""
        key = f"{kind}{next(self.numbers)}"
        fields = {"name": key}
        if kind in ("case", "schedule"):
            parent = self.rng.choice(list_keys(suite, "set"))
            key = key if kind == "case" else get_schedule_key(parent)
            fields = (fields if kind == "case" else {}) | {"parent": parent}
        if key in suite:
            return None
        suite[key] = fields
        for field in (*_REQUIRED_FIELDS[kind], self.choose_field(suite, key)):
            fields[field] = self.generate_value(key, field)
        return key

    def mutate_suite(self, base_suite):
        """Return `base_suite` after one to four random edits."""
        rng = self.rng
        suite = {key: dict(fields) for key, fields in base_suite.items()}
        for _ in range(rng.randint(1, 4)):
            key = rng.choice(sorted(suite))
            fields = suite[key]
            operation = rng.choice((*["set"] * 10, "add", "add", "remove", "rename", "move"))
            if operation == "add":
                self.add_object(suite, rng.choice((*KINDS, "case", "case")))
            elif operation == "remove" and is_removable(suite, key):
                del suite[key]
                remove_orphans(suite)
            elif operation == "rename" and "name" in fields:
                fields.update(renamedFrom=fields["name"], name=self.generate_value(key, "name"))
            elif operation == "move" and get_kind(key) == "case":
                fields["parent"] = rng.choice(list_keys(suite, "set"))
            else:
                field = self.choose_field(suite, key)
                set_field(fields, field, self.choose_value(key, field, fields.get(field), 0.15))
        return suite
