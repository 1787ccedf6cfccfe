"""Finds the cases for which UiPath's SDK would call real tools although they are mocked."""

import re
from collections.abc import Iterable
from functools import cache

lazy from jsonschema import Draft202012Validator
lazy from jsonschema.exceptions import best_match

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Manifest
from uip_evalsync.project.merger import ProjectMerger
from uip_evalsync.project.objects import FileObject, Scope
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import JsonObject, fold_key, freeze_value

_STRATEGY_KEY, _INPUT_STRATEGY_KEY = "mockingStrategy", "inputMockingStrategy"
_MOCKING_WORD = re.compile("(?i)mock|simulat")
_LEGACY_KEY = "simulateTools"
# The last two have no effect without `simulateTools`.
_SAFE_KEYS = (_INPUT_STRATEGY_KEY, "simulateInput", "simulationInstructions", "toolsToSimulate")
_SKIP_HINT = "or pass --skip-unsupported to leave it out"

type CaseProblems = dict[tuple[str, str], Problem]
"""By set name and case name. Several cases can share a Problem."""


def skip_unsupported_cases(problems: CaseProblems, skip_unsupported: bool) -> list[str]:
    """Raise ManifestError for `problems` or, with `skip_unsupported`, return them as warnings."""
    if problems and not skip_unsupported:
        raise ManifestError(*problems.values())
    unique_problems = dict.fromkeys(problems.values())
    return [f"{problem.place}: left out: {problem.message}" for problem in unique_problems]


def find_simulated_cases(manifest: Manifest, eval_sets: Iterable[Desired]) -> CaseProblems:
    """Return the cases of `eval_sets` that have `simulations`, which the SDK ignores."""
    problems: CaseProblems = {}
    for eval_set in eval_sets:
        if cases := [case for case in eval_set.evaluations or () if case.fields.get("simulations")]:
            cause = (
                f"{format_count(len(cases), 'evaluation')} of {eval_set.name!r} would call real "
                f"tools, since UiPath's SDK ignores simulations: "
                + format_list(case.name for case in cases)
            )
            hint = "run them on the service, or pass --skip-unsupported to leave them out"
            problem = Problem(manifest.get_location(cases[0], ("simulations",)), cause, hint)
            problems |= {(eval_set.name, case.name): problem for case in cases}
    return problems


def find_renamed_cases(
    manifest: Manifest, eval_sets: Iterable[Desired], merger: ProjectMerger, scopes: list[Scope]
) -> CaseProblems:
    """Return the new cases of `eval_sets` that may be mocked cases of `scopes` under new names.

    Candidates are the mocked cases with the same name or inputs, and those no longer declared.
    """
    all_cases = (case for scope in scopes for source in scope.eval_sets for case in source.cases)
    if not (mocked_cases := list(filter(_list_mocking_keys, all_cases))):
        return {}
    cases_by_name = {normalize_name(case.name): case for case in mocked_cases}
    cases_by_inputs = {freeze_value(case.get_value("inputs") or {}): case for case in mocked_cases}
    undeclared_cases = [
        case
        for eval_set in manifest.suite.eval_sets or ()
        if eval_set.evaluations is not None
        for case in filter(_list_mocking_keys, merger.list_undeclared_cases(eval_set.name))
    ]
    problems = {}
    for eval_set in eval_sets:
        for case in eval_set.evaluations or ():
            if not merger.cases[eval_set.name][case.name].is_new:
                continue
            match = cases_by_name.get(normalize_name(case.name))
            match = match or cases_by_inputs.get(freeze_value(case.fields["inputs"] or {}))
            if candidates := [match] if match else undeclared_cases:
                names = format_list(dict.fromkeys(candidate.name for candidate in candidates))
                cause = (
                    f"{case.name!r} is new to the project and would call real tools, "
                    f"but could be the mocked {names} of {candidates[0].path}"
                )
                hint = (
                    "if it or its set is renamed, add renamedFrom; if it is moved, move it in the "
                    "project too; if it needs no mocking, run `evalsync export`"
                )
                problems[eval_set.name, case.name] = Problem(
                    manifest.get_location(case, ()), cause, hint
                )
    return problems


def find_ineffective_mocking(eval_sets: Iterable[Desired], merger: ProjectMerger) -> CaseProblems:
    """Return the cases of `eval_sets` whose mocking, or whose set's, the SDK would ignore."""
    return {
        (eval_set.name, case.name): problem
        for eval_set in eval_sets
        for case in eval_set.evaluations or ()
        for source in (merger.eval_sets[eval_set.name], merger.cases[eval_set.name][case.name])
        if (problem := _find_mocking_problem(source, case.name))
    }


def get_mocking_fields(case: FileObject) -> JsonObject:
    """Return the mocking of `case` under the keys that the SDK reads in the current format."""
    fields = {key: case.get_value(key) for key in (_STRATEGY_KEY, _INPUT_STRATEGY_KEY)}
    prompt = case.get_value("inputGenerationInstructions")
    if prompt and case.get_value("simulateInput") and not fields[_INPUT_STRATEGY_KEY]:
        fields[_INPUT_STRATEGY_KEY] = {"prompt": prompt}
    if _has_legacy_mocking(case):
        fields[_STRATEGY_KEY] = {
            "type": "llm",
            "prompt": case.get_value("simulationInstructions") or "",
            "toolsToSimulate": case.get_value("toolsToSimulate"),
        }
    return {key: value for key, value in fields.items() if value is not None}


def _has_legacy_mocking(case: FileObject) -> bool:
    """Return whether `case` has `simulateTools` in the form that the SDK converts to a strategy."""
    is_enabled = case.get_value(_LEGACY_KEY) is True and case.get_value("toolsToSimulate")
    return bool(is_enabled) and case.get_value(_STRATEGY_KEY) is None


def _list_mocking_keys(source: FileObject) -> list[str]:
    """Return the keys of `source` that appear to mock tools, including misspelled ones."""
    return list(filter(_MOCKING_WORD.search, source.list_other_keys(_SAFE_KEYS)))


def _find_mocking_problem(source: FileObject, case_name: str) -> Problem | None:
    """Return a Problem if the SDK would ignore the mocking in `source`, a case or its set."""
    subject = f"{case_name!r} would call real tools"
    effective_key = _LEGACY_KEY if _has_legacy_mocking(source) else _STRATEGY_KEY
    for key in _list_mocking_keys(source):
        if source.kind is Kind.EVAL_SET or fold_key(key) != fold_key(effective_key):
            cause = f"{subject}, since UiPath's SDK would ignore {key}"
            hint = f"rewrite it as the evaluation's {_STRATEGY_KEY}, {_SKIP_HINT}"
            return Problem(source.locate_key(key), cause, hint)
    strategy = get_mocking_fields(source).get(_STRATEGY_KEY)
    if strategy is not None and (error := best_match(_build_validator().iter_errors(strategy))):
        key_path = error.json_path.replace("$", effective_key, 1)
        cause = f"{subject}, since its {key_path} is malformed: {error.message}"
        return Problem(source.locate_key(effective_key), cause, f"correct it, {_SKIP_HINT}")
    return None


@cache
def _build_validator() -> Draft202012Validator:
    """Return a validator for `mockingStrategy`. The SDK loads an invalid one, and mocks nothing."""

    def build_object(required_properties: JsonObject, **other_properties: JsonObject) -> JsonObject:
        properties = required_properties | other_properties
        return {"type": "object", "required": list(required_properties), "properties": properties}

    def build_list(keys: tuple[str, str], item_schema: JsonObject) -> JsonObject:
        """Return the schema of an object with a list of `item_schema` under one of `keys`."""
        properties = {key: {"type": "array", "items": item_schema} for key in keys}
        key, alias = keys
        return {"properties": properties, "if": {"required": [alias]}, "else": {"required": [key]}}

    text_schema = {"type": "string"}
    number_schema = {"type": ["number", "null"]}
    model = build_object(
        {"model": text_schema}, topP=number_schema, topK=number_schema, maxTokens=number_schema
    )
    llm = build_object({"prompt": text_schema}, model=model | {"type": ["object", "null"]})
    tools = build_list(
        ("toolsToSimulate", "tools_to_simulate"), build_object({"name": text_schema})
    )
    response = build_object({"type": {"enum": ["return", "raise"]}, "value": {}})
    arguments = build_object({}, args={"type": "array"}, kwargs={"type": "object"})
    behavior = build_object(
        {"function": text_schema, "then": {"type": "array", "items": response}},
        arguments=arguments | {"type": ["object", "null"]},
    )
    strategies = {
        "llm": {"allOf": [llm, tools]},
        "mockito": build_list(("behaviors", "config"), behavior),
    }
    schema = build_object({"type": {"enum": list(strategies)}})
    schema["allOf"] = [
        {"if": build_object({"type": {"const": name}}), "then": strategy}
        for name, strategy in strategies.items()
    ]
    return Draft202012Validator(schema)
