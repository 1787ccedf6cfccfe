"""UiPath's built-in evaluator types, loaded from the manifest's JSON Schema."""

from functools import cache, cached_property

from jsonschema_rs import Draft7Validator

from uip_evalsync.files import load_schema
from uip_evalsync.values import Json, JsonObject

CRITERIA = "evaluationCriterias"
DEFAULT_CRITERIA = "defaultEvaluationCriteria"
EXPECTED_OUTPUT = "expectedOutput"
EXPECTED_BEHAVIOR = "expectedAgentBehavior"
SAME_AS_AGENT = "same-as-agent"


class Setting:
    """A config key or a criteria key, whose `property_schema` has an `x-accepts` rule."""

    def __init__(self, property_schema: JsonObject) -> None:
        self.needed_key: str | None = property_schema.get("x-needs")
        self._subschema = property_schema.get("x-accepts", {})

    def is_valid(self, value: Json) -> bool:
        return self._validator.is_valid(value)

    @cached_property
    def _validator(self) -> Draft7Validator:
        shapes = load_schema("manifest")["x-shapes"]
        return Draft7Validator({"allOf": [self._subschema], "x-shapes": shapes})

    def __str__(self) -> str:
        if "enum" in self._subschema:
            return f"one of {', '.join(self._subschema['enum'])}"
        return str(_resolve_ref(self._subschema)["title"])


class EvaluatorType:
    """A built-in type, read from `config`, the schema of its `evaluatorConfig`."""

    def __init__(self, config: JsonObject) -> None:
        properties: JsonObject = {}
        for group in (*map(_resolve_ref, config["allOf"]), config):
            properties |= group.get("properties", {})
        [(self.criteria_key, criteria_schema)] = properties[DEFAULT_CRITERIA]["properties"].items()
        self.criteria = Setting(criteria_schema)
        self.settings = {
            key: Setting(property_schema) for key, property_schema in properties.items()
        }
        self.required_keys: list[str] = config.get("x-required", [])
        self.placeholders: list[str] = config.get("x-placeholders", [])
        self.counts_values: bool = config.get("x-counts-values", False)
        """Whether the score is the fraction of matching values, which is 1 if none are expected."""
        self.is_judge = "model" in self.settings
        self.is_trajectory: bool = self.criteria_key == EXPECTED_BEHAVIOR


@cache
def load_evaluator_types() -> dict[str, EvaluatorType]:
    """Return the built-in evaluator types by `evaluatorTypeId`."""
    return {
        type_id: EvaluatorType(branch["then"]["properties"]["evaluatorConfig"])
        for branch in load_schema("manifest")["definitions"]["evaluatorTypes"]["allOf"]
        for type_id in branch["if"]["properties"]["evaluatorTypeId"]["enum"]
    }


def _resolve_ref(subschema: JsonObject) -> Json:
    if "$ref" not in subschema:
        return subschema
    _, group, name = subschema["$ref"].split("/")
    return load_schema("manifest")[group][name]
