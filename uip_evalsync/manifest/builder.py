"""Builds a Suite from a manifest's parsed values, with defaults applied.

Values that violate the schema are skipped, so that later checks still see the rest.
"""

import re

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.kinds import KINDS, Field, FieldType, Kind
from uip_evalsync.manifest.defaults import apply_defaults, find_declaration
from uip_evalsync.model.objects import Desired, Process, Suite
from uip_evalsync.sources.limits import MAX_VALUES, VALUE_LIMIT_MESSAGE
from uip_evalsync.sources.tree import Tree
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, is_empty

_TAG_SEPARATOR = r"[,;\n\u3001\uff0c\uff1b]"
# The boolean forms of a `knownFailure` cell, including spreadsheets' localized checkbox values.
_FALSE_TEXT = (
    r"(?i)(false|f|no?|none|off|n/?a|0|falsch|nein|faux|non|falso|não|onwaar|nee|いいえ|否)\.?"
    r"|[-\u2013\u2014\u2610]*"
)
_TRUE_TEXT = r"(?i)true|y(es)?|x|1"


def normalize_folder_path(text: str) -> str:
    """Normalize the Orchestrator folder path `text`: `/Shared/Support/` is `Shared/Support`."""
    return "/".join(segment.strip() for segment in text.split("/") if segment.strip())


def build_process(declaration: JsonObject, tree: Tree) -> Process:
    """Return the process in `declaration`, with trimmed names and lowercase keys."""
    return Process(
        name=tree.get_text(declaration, "name").strip(),
        folder=normalize_folder_path(tree.get_text(declaration, "folder")),
        key=declaration.get("key", "").lower(),
        folder_key=declaration.get("folderKey", "").lower(),
        workload_id=declaration.get("workloadId", "").lower(),
        label=tree.get_text(declaration, "label").strip(),
    )


class SuiteBuilder:
    """Builds the suite of a manifest whose source text is recorded in `tree`."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._evaluator_names: dict[str, str] = {}
        """The name of each evaluator, by that name and by its NFC form."""
        self._default_value_count = 0
        """The number of values that `defaults` have added to evaluations."""

    def build_suite(self, root: JsonObject) -> Suite[Desired]:
        """Return the evaluators and sets that `root` declares, with defaults applied."""
        evaluators = self._build_objects(Kind.EVALUATOR, root.get("evaluators"))
        names = {evaluator.name: evaluator.name for evaluator in evaluators or ()}
        self._evaluator_names = {normalize_name(name): name for name in names} | names
        eval_sets = self._build_objects(Kind.EVAL_SET, root.get("evalSets"))
        return Suite(evaluators, eval_sets and tuple(map(self._add_children, eval_sets)))

    def _build_objects(self, kind: Kind, declarations: Json) -> tuple[Desired, ...] | None:
        if type(declarations) is not list:
            return None
        mappings = [declaration for declaration in declarations if type(declaration) is dict]
        return tuple([self._build_object(kind, mapping) for mapping in mappings])

    def _build_object(self, kind: Kind, declaration: JsonObject) -> Desired:
        untrimmed_name = self._tree.get_text(declaration, "name")
        fields = {}
        for field in KINDS[kind].fields:
            if declaration.get(field.name) is not None:
                fields[field.name] = self._build_field(field, declaration, untrimmed_name)
            elif not field.is_kept_if_omitted or field.name in declaration:
                fields[field.name] = field.get_default(untrimmed_name)
        name = untrimmed_name.strip()
        if "name" in fields:
            fields["name"] = name
        former_name = None
        if "renamedFrom" in declaration:
            former_name = self._tree.get_text(declaration, "renamedFrom").strip()
        live_id = declaration.get("liveId")
        return Desired(kind, name, fields, declaration, former_name, live_id=live_id)

    def _build_field(self, field: Field, declaration: JsonObject, name: str) -> Json:
        """Return the canonical form of `field` in `declaration`, whose object is called `name`."""
        value = declaration[field.name]
        match field.type:
            case FieldType.TEXT:
                return self._tree.get_text(declaration, field.name) or field.empty_value
            case FieldType.CONFIG:
                return {"name": name, **(value if type(value) is dict else {})}
            case _ if not value and is_empty(value):
                return field.empty_value
            case FieldType.PAYLOAD:
                return value
            case FieldType.CRITERIA:
                return self._resolve_keys(value) if type(value) is dict else None
            case FieldType.REFS if type(value) is list:
                references = self._list_texts(declaration, field.name)
                return sorted(set(map(self._resolve_name, references)))
            case FieldType.SIMULATIONS:
                return self._build_simulations(value)
        return int(value) if type(value) is float else value

    def _build_simulations(self, declarations: Json) -> list[JsonObject]:
        simulations = []
        for declaration in declarations if type(declarations) is list else ():
            if type(declaration) is dict:
                simulations.append(simulation := dict(declaration))
                for key in ("componentId", "simulationInstruction"):
                    if declaration.get(key) is not None:
                        simulation[key] = self._tree.get_text(declaration, key)
                if children := declaration.get("childSimulations"):
                    simulation["childSimulations"] = self._build_simulations(children)
        return simulations

    def _add_children(self, eval_set: Desired) -> Desired:
        """Return `eval_set` with its evaluations, its schedules, and its keys that are not sent."""
        declaration = eval_set.declaration
        cases = self._build_objects(Kind.EVALUATION, declaration.get("evaluations"))
        if cases and type(declaration.get("defaults")) is dict:
            cases = self._apply_defaults(cases, declaration)
        schedules, min_score = declaration.get("schedule"), declaration.get("minScore")
        if schedules is not None and type(schedules) is not list:
            schedules = [schedules]  # `false` is skipped, which leaves none
        if type(min_score) is dict:
            min_score = self._resolve_keys(min_score) or None
        return eval_set._replace(
            evaluations=cases and tuple(map(self._add_run_settings, cases)),
            schedules=self._build_objects(Kind.SCHEDULE, schedules),
            prune=declaration.get("prune"),
            min_score=min_score,
        )

    def _apply_defaults(
        self, cases: tuple[Desired, ...], set_declaration: Json
    ) -> tuple[Desired, ...]:
        tree, defaults = self._tree, set_declaration["defaults"]
        value_count, _ = tree.size_cache.measure_value(defaults)
        self._default_value_count += value_count * len(cases)
        if self._default_value_count > MAX_VALUES:
            hint = "defaults count once for each evaluation of their set"
            location = tree.get_location(set_declaration, "defaults")
            raise ManifestError(Problem(location, VALUE_LIMIT_MESSAGE, hint))
        fields = self._build_object(Kind.EVALUATION, defaults).fields
        fields = {name: fields[name] for name in fields if name in defaults and name != "name"}
        return tuple(
            case._replace(fields=apply_defaults(case, fields, tree), defaults=defaults)
            for case in cases
        )

    def _add_run_settings(self, case: Desired) -> Desired:
        """Return `case` with the `tags` and `knownFailure` that it or its `defaults` declare."""
        if "tags" in case.declaration or "tags" in case.defaults:
            texts = self._list_texts(find_declaration(case, ("tags",), self._tree), "tags")
            tags = filter(None, [*_split_tags(text) for text in texts])
            case = case._replace(tags=tuple(dict.fromkeys(tags)))
        if "knownFailure" in case.declaration or "knownFailure" in case.defaults:
            declaration = find_declaration(case, ("knownFailure",), self._tree)
            reason = "".join(self._list_texts(declaration, "knownFailure")).strip()
            if re.fullmatch(_TRUE_TEXT, reason):
                reason = "no reason given"
            if not re.fullmatch(_FALSE_TEXT, reason):
                case = case._replace(known_failure=reason)
        return case

    def _list_texts(self, declaration: Json, key: str) -> list[str]:
        """Return the source text of the scalar `declaration[key]`, or of each item of that list."""
        if type(value := declaration[key]) is list:
            return [self._tree.get_text(value, index) for index in range(len(value))]
        return [] if value is None else [self._tree.get_text(declaration, key)]

    def _resolve_name(self, reference: str) -> str:
        """Return the declared evaluator name that equals `reference` in NFC, or else the NFC."""
        name = reference.strip()
        if name not in self._evaluator_names:
            name = normalize_name(name)
        return self._evaluator_names.get(name, name)

    def _resolve_keys(self, values_by_reference: JsonObject) -> JsonObject:
        return {self._resolve_name(key): value for key, value in values_by_reference.items()}


def _split_tags(text: str) -> list[str]:
    """Split `text` into tags. It may be a cell in the syntax of a YAML or JSON list."""
    if list_match := re.fullmatch(r"\[([^][]*)\]", text.strip()):
        return [tag.strip().strip("\"'") for tag in re.split(_TAG_SEPARATOR, list_match[1])]
    return [tag.strip() for tag in re.split(_TAG_SEPARATOR, text)]
