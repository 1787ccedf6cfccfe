"""The four kinds of object, and the fields of each."""

from collections.abc import Callable
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from uip_evalsync.values import Json


class Kind(StrEnum):
    """In dependency order: creates run first to last, and deletes last to first."""

    EVALUATOR = "evaluator"
    EVAL_SET = "evalSet"
    EVALUATION = "evaluation"
    SCHEDULE = "schedule"


KIND_ORDER = {kind: index for index, kind in enumerate(Kind)}


class FieldType(Enum):
    TEXT = auto()
    NUMBER = auto()
    PAYLOAD = auto()  # any JSON, compared whole
    CONFIG = auto()  # a payload whose `name` defaults to the object's
    SIMULATIONS = auto()  # a payload in which the service fills in `outputSchema`
    REFS = auto()  # a set of evaluators
    CRITERIA = auto()  # a map keyed by evaluator
    PAUSED = auto()  # true or false, which the service stores as a status


class Field(NamedTuple):
    name: str
    type: FieldType
    empty_value: Json
    """The canonical empty value of this field. Shared, so never mutated."""
    is_kept_if_omitted: bool = False
    """If a manifest omits the field, the live value stays unchanged."""
    default: Callable[[str], Json] | None = None
    """Computes the value of an omitted field from the object's name."""
    is_required: bool = False
    """A create must send it, even when it is empty."""
    service_name: str = ""

    @property
    def wire_name(self) -> str:
        """The field's key in request and response bodies."""
        return self.service_name or self.name

    def get_default(self, name: str) -> Json:
        """Return the value that this field has if the object called `name` omits it."""
        return self.default(name) if self.default else self.empty_value


class KindSpec(NamedTuple):
    noun: str
    """The kind's name in messages."""
    key: str
    """The manifest key that lists objects of this kind."""
    fields: tuple[Field, ...]
    identity: tuple[str, ...]
    """The identifier keys that a create request sends besides `fields`."""


_NAME = Field("name", FieldType.TEXT, "", is_required=True)

KINDS = {
    Kind.EVALUATOR: KindSpec(
        noun="evaluator",
        key="evaluators",
        fields=(
            _NAME,
            Field("description", FieldType.TEXT, "", default=lambda name: name, is_required=True),
            Field("evaluatorTypeId", FieldType.TEXT, "", is_required=True),
            Field("evaluatorConfig", FieldType.CONFIG, {}, default=lambda name: {"name": name}),
            Field("version", FieldType.TEXT, "1.0"),
        ),
        identity=("workloadId", "folderKey", "externalId"),
    ),
    Kind.EVAL_SET: KindSpec(
        noun="eval set",
        key="evalSets",
        fields=(
            _NAME,
            Field("description", FieldType.TEXT, ""),
            Field("batchSize", FieldType.NUMBER, None, is_kept_if_omitted=True),
            Field("timeoutMinutes", FieldType.NUMBER, None, is_kept_if_omitted=True),
            Field("evaluatorRefs", FieldType.REFS, [], is_kept_if_omitted=True),
        ),
        identity=("workloadId", "folderKey", "externalId"),
    ),
    Kind.EVALUATION: KindSpec(
        noun="evaluation",
        key="evaluations",
        fields=(
            _NAME,
            Field("inputs", FieldType.PAYLOAD, {}, is_required=True),
            Field("expectedOutput", FieldType.PAYLOAD, {}),
            Field("expectedBehavior", FieldType.TEXT, ""),
            Field("evaluationCriterias", FieldType.CRITERIA, None),
            Field("simulations", FieldType.SIMULATIONS, [], is_kept_if_omitted=True),
        ),
        identity=("folderKey",),
    ),
    Kind.SCHEDULE: KindSpec(
        noun="schedule",
        key="schedule",
        fields=(
            Field("cron", FieldType.TEXT, "", is_required=True, service_name="cronExpression"),
            Field(
                "paused", FieldType.PAUSED, False, is_kept_if_omitted=True, service_name="status"
            ),
        ),
        identity=("evalSetId",),
    ),
}

FIELD_TYPES = {(kind, field.name): field.type for kind in Kind for field in KINDS[kind].fields}

REFERENCE_FIELD = {
    kind: name
    for (kind, name), field_type in FIELD_TYPES.items()
    if field_type in (FieldType.REFS, FieldType.CRITERIA)
}
"""The field that references evaluators, for each kind that has one."""


MERGED_DEFAULT_FIELDS = ("inputs", "evaluationCriterias")
"""The fields that are merged with a set's `defaults` key by key."""


def list_fields_of_type(*types: FieldType) -> list[str]:
    """Return the distinct names of the fields, of any kind, that have one of `types`."""
    names = (name for (_, name), field_type in FIELD_TYPES.items() if field_type in types)
    return list(dict.fromkeys(names))


def describe_object(kind: Kind, name: str, set_name: str | None = None) -> str:
    """Format `kind`, `name` and `set_name` for a message: `evaluation 'Greeting' in 'Smoke'`."""
    noun = KINDS[kind].noun
    subject = noun if kind is Kind.SCHEDULE else f"{noun} {name!r}"
    return subject if set_name is None else f"{subject} in {set_name!r}"
