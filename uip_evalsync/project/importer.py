"""Imports a project's evaluators and sets, with criteria that preserve each case's scoring."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError, ManifestError, Problem
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.manifest.evaluator_types import (
    CRITERIA,
    EXPECTED_BEHAVIOR,
    EXPECTED_OUTPUT,
    SAME_AS_AGENT,
    load_evaluator_types,
)
from uip_evalsync.model.objects import Desired, Suite
from uip_evalsync.project.layout import find_project
from uip_evalsync.project.objects import METADATA_KEYS, REF_KEYS, FileObject, Scope, read_scopes
from uip_evalsync.text.names import UniqueNames
from uip_evalsync.text.wording import format_count, format_list, suggest_closest
from uip_evalsync.values import JsonObject, group_by, is_empty, is_json_equal

# By legacy category/type: the current type, and the settings that give equal scores.
_CURRENT_TYPES: dict[str, tuple[str, JsonObject]] = {
    "0/1": ("uipath-exact-match", {"caseSensitive": True}),
    "0/6": ("uipath-json-similarity", {}),
    "1/5": ("uipath-llm-judge-output-semantic-similarity", {"model": SAME_AS_AGENT}),
    "3/7": ("uipath-llm-judge-trajectory-similarity", {"model": SAME_AS_AGENT}),
}
_UNSUPPORTED_TYPES = {"0/10": "CSV columns", "1/8": "context precision", "1/9": "faithfulness"}
# By legacy key, the current setting.
_LEGACY_SETTINGS = {
    **{key: key for key in ("model", "prompt", "temperature", "maxTokens", "targetOutputKey")},
    "lineByLineEvaluation": "lineByLineEvaluator",
    "lineDelimiter": "lineDelimiter",
}
_MOCKING_LOSS = (
    "and without it a run would call real tools",
    "rewrite it as `simulations` in a manifest",
)
_INPUT_LOSS = "and without it a run would have other inputs", "write its inputs explicitly"
# Keys that affect a run but have no manifest equivalent: the effect of dropping each, and a hint.
_UNSUPPORTED_KEYS = {
    **dict.fromkeys(("mockingStrategy", "simulateTools", "simulations"), _MOCKING_LOSS),
    **dict.fromkeys(("inputMockingStrategy", "simulateInput", "conversationalInputs"), _INPUT_LOSS),
    "conversationalExpectedOutput": (
        "since only the project expands it",
        "write expectedOutput explicitly",
    ),
    "nodeEval": (
        "and without it a run would start the whole flow",
        "keep running it in the project",
    ),
}
_FIX_HINT = "correct the file"
_LIMIT_KEYS = ("batchSize", "timeoutMinutes")
_MAX_INT32 = 2**31 - 1


class ImportResult(NamedTuple):
    project_name: str
    suite: Suite[Desired]
    warnings: list[str]
    left_out: list[str]
    """Counts, such as `2 evaluations`."""


class _UnsupportedObjectError(Exception):
    """An object cannot be converted. `args` are the offending key, the cause and a hint."""


class _Finding(NamedTuple):
    """A warning about `key` of `source`, or the reason to skip `source` or a part of it."""

    source: FileObject
    key: str
    cause: str
    hint: str = ""
    skipped_part: str = ""
    """A noun, such as `dangling ref`."""


def import_project(root: Path, judge_model: str | None, skip_unsupported: bool) -> ImportResult:
    """Convert the project at `root`. Raise ManifestError for unreadable or unsupported objects."""
    directory, files, nested_projects = find_project(root)
    if not files:
        raise EvalsyncError(
            f"{root} has no evaluators/*.json and no eval-sets/*.json",
            "pass an agent's or a Flow's project, which has them in evaluations/ or evals/",
        )
    importer = _Importer(read_scopes(files), judge_model)
    suite = importer.convert_suite()
    skip_problems = sorted(_group_findings(importer.skips))
    if skip_problems and not skip_unsupported:
        raise ManifestError(*(problem for problem, _ in skip_problems))
    warnings = [f"{path} is another project: import it by itself" for path in nested_projects]
    for problem, skipped_part in skip_problems:
        prefix = f"a {skipped_part} of " if skipped_part else ""
        warnings.append(f"{problem.place}: left out {prefix}{problem.message}")
    for problem, _ in sorted(_group_findings(importer.warnings)):
        warnings.append(f"{problem.place}: {problem.message}")
    counts = Counter(skip.skipped_part or KINDS[skip.source.kind].noun for skip in importer.skips)
    skipped_counts = [format_count(count, noun) for noun, count in counts.items()]
    return ImportResult(directory.resolve().name, suite, warnings, skipped_counts)


def _group_findings(findings: list[_Finding]) -> Iterator[tuple[Problem, str]]:
    """Yield one Problem, with its `skipped_part`, for the `findings` of each file and cause."""
    groups = group_by(findings, attrgetter("source.path", "source.kind", "cause"))
    for group in groups.values():
        source, key, cause, hint, skipped_part = group[0]
        noun, names = KINDS[source.kind].noun, format_list(finding.source.name for finding in group)
        subject = f"{format_count(len(group), noun)} ({names})" if group[1:] else f"{noun} {names}"
        hint += ", or pass --skip-unsupported to leave it out"
        yield Problem(source.locate_key(key), f"{subject}: {cause}", hint), skipped_part


class _Importer:
    """Converts the objects of `scopes`, and collects `warnings` and `skips`."""

    def __init__(self, scopes: list[Scope], judge_model: str | None) -> None:
        self.warnings: list[_Finding] = []
        self.skips: list[_Finding] = []
        self._scopes = {source: scope for scope in scopes for source in scope.sources}
        self._judge_model = judge_model
        self._evaluators: dict[FileObject, Desired] = {}
        self._trajectory_judges: set[str] = set()
        self._output_evaluators: set[str] = set()
        """The evaluators that compare an empty `expectedOutput`, which a manifest omits."""

    def convert_suite(self) -> Suite[Desired]:
        """Return the suite of the supported evaluators and sets."""
        sources = group_by(self._scopes, lambda source: source.kind)
        self._evaluators = self._convert_objects(
            sources.get(Kind.EVALUATOR, ()), self._convert_evaluator
        )
        for source, evaluator in self._evaluators.items():
            if evaluator_type := load_evaluator_types().get(evaluator.fields["evaluatorTypeId"]):
                is_legacy_judge = evaluator_type.is_judge and not source.has_key("evaluatorTypeId")
                if evaluator_type.is_trajectory:
                    self._trajectory_judges.add(evaluator.name)
                elif evaluator_type.criteria_key == EXPECTED_OUTPUT and not is_legacy_judge:
                    self._output_evaluators.add(evaluator.name)
        eval_sets = self._convert_objects(sources.get(Kind.EVAL_SET, ()), self._convert_eval_set)
        return Suite(tuple(self._evaluators.values()), tuple(eval_sets.values()))

    def _convert_objects(
        self, sources: Iterable[FileObject], convert: Callable[[FileObject], Desired]
    ) -> dict[FileObject, Desired]:
        """Apply `convert` to `sources`, skip the unsupported ones, and make the names unique."""
        declarations = {}
        for source in sources:
            try:
                if type_error := source.find_type_error():
                    raise _UnsupportedObjectError(*type_error, _FIX_HINT)
                declarations[source] = convert(source)
            except _UnsupportedObjectError as error:
                self.skips.append(_Finding(source, *error.args))
        names = UniqueNames(source.name for source in declarations)
        for source, declaration in declarations.items():
            if (name := names.claim_name(source.name)) != source.name:
                cause = "the name is repeated, so it gets a suffix such as (2)"
                self._add_warning(source, "name", cause)
                fields = declaration.fields | {"name": name}
                declarations[source] = declaration._replace(name=name, fields=fields)
        return declarations

    def _convert_evaluator(self, source: FileObject) -> Desired:
        """Return the evaluator in `source`, or raise _UnsupportedObjectError."""
        if key := source.custom_code_key:
            cause = "it is custom code, which is stored in the project and not on the service"
            raise _UnsupportedObjectError(key, cause, "replace it with a built-in type")
        if type_id := source.get_text("evaluatorTypeId").strip():
            config, version = dict(source.get_object("evaluatorConfig")), source.get_text("version")
            converted_keys = ["evaluatorTypeId", "evaluatorConfig"]
        else:
            type_id, config, converted_keys = _convert_legacy_config(source)
            version = ""

        model = str(config.get("model") or "").strip().lower()
        evaluator_type = load_evaluator_types().get(type_id)
        if self._judge_model and not model and evaluator_type and evaluator_type.is_judge:
            cause = f"it names no model, so it gets {self._judge_model!r}"
            self._add_warning(source, "evaluatorConfig", cause)
            config["model"] = self._judge_model
        elif self._judge_model and model == SAME_AS_AGENT:
            config["model"] = self._judge_model
        elif model == SAME_AS_AGENT:
            cause = f"the model {SAME_AS_AGENT!r} has a meaning only inside the agent's project"
            raise _UnsupportedObjectError("model", cause, "name a model with --judge-model")

        self._report_dropped_keys(source, "description", *converted_keys)
        fields = {
            "name": source.name,
            "description": source.get_text("description"),
            "evaluatorTypeId": type_id,
            "evaluatorConfig": config,
            "version": version,
        }
        fields = {key: value for key, value in fields.items() if value}
        return Desired(Kind.EVALUATOR, source.name, fields)

    def _convert_eval_set(self, source: FileObject) -> Desired:
        """Return the set in `source` with its cases, or raise _UnsupportedObjectError."""
        if not any(map(source.has_key, ("evaluations", *REF_KEYS))):
            cause = "it has neither evaluations nor evaluatorRefs"
            raise _UnsupportedObjectError("", cause, "move the file out of eval-sets/")
        fields: JsonObject = {"name": source.name, "description": source.get_text("description")}
        for key in _LIMIT_KEYS:
            text = source.get_text(key).removesuffix(".0")
            if re.fullmatch(r"\d{1,11}", text) and 0 < int(text) <= _MAX_INT32:
                fields[key] = int(text)
            elif not is_empty(source.get_value(key)):
                cause = f"{key} is not carried over: it is not a positive integer"
                self._add_warning(source, key, cause)
        names = fields["evaluatorRefs"] = list(dict.fromkeys(self._convert_refs(source)))
        set_level_key = next(filter(source.get_value, _UNSUPPORTED_KEYS), "")
        cases = self._convert_objects(
            source.cases, lambda case: self._convert_case(case, source, names, set_level_key)
        )
        converted_keys = ("description", "evaluations", *REF_KEYS, *_LIMIT_KEYS)
        self._report_dropped_keys(source, *converted_keys, *_UNSUPPORTED_KEYS)
        return Desired(Kind.EVAL_SET, source.name, fields, evaluations=tuple(cases.values()))

    def _convert_refs(self, eval_set: FileObject) -> Iterator[str]:
        """Yield the names of the imported evaluators that `eval_set` refers to."""
        key = eval_set.ref_key
        for weighted_ref in eval_set.get_value(key) or ():
            if type(weighted_ref) is dict and weighted_ref.get("weight") not in (None, 1):
                weight, ref = weighted_ref["weight"], weighted_ref.get("ref")
                cause = f"the weight {weight} of {ref!r} is not carried over"
                self._add_warning(eval_set, key, f"{cause}: all evaluators have equal weight")
        for ref in eval_set.refs:
            sources = self._scopes[eval_set].resolve_ref(ref)
            if not sources:
                self._skip_dangling_ref(eval_set, key, ref, self._scopes[eval_set], "dangling ref")
            elif len(sources) > 1:
                names = format_list(self._evaluators.get(match, match).name for match in sources)
                cause = f"{names} share the id {ref!r}, so it refers to each"
                self._add_warning(eval_set, key, cause)
            for source in sources:
                if source in self._evaluators:
                    yield self._evaluators[source].name
                else:
                    cause = f"it is no longer scored by {source.name!r} or its criteria"
                    self._add_warning(eval_set, key, cause)

    def _convert_case(
        self, case: FileObject, eval_set: FileObject, evaluator_names: list[str], set_level_key: str
    ) -> Desired:
        """Convert `case` of `eval_set`, which has the evaluators `evaluator_names`.

        `set_level_key` is a key of `eval_set` that makes each of its cases unsupported, or "".
        """
        if key := set_level_key or next(filter(case.get_value, _UNSUPPORTED_KEYS), ""):
            effect, hint = _UNSUPPORTED_KEYS[key]
            raise _UnsupportedObjectError(key, f"{key} cannot be imported, {effect}", hint)
        behavior_key = EXPECTED_BEHAVIOR if case.get_text(EXPECTED_BEHAVIOR) else "expectedBehavior"
        output, behavior = case.get_value(EXPECTED_OUTPUT), case.get_text(behavior_key)
        if not behavior and case.get_value(behavior_key):
            raise _UnsupportedObjectError(behavior_key, f"{behavior_key} is not text", _FIX_HINT)

        criteria = self._convert_criteria(case, eval_set)
        is_scored_by_all = eval_set.is_legacy or not criteria
        if eval_set.is_legacy and criteria:
            cause = f"its {CRITERIA} now count, though UiPath ignores them in a set with no version"
            self._add_warning(case, CRITERIA, cause)
        elif evaluator_names and not (eval_set.is_legacy or criteria):
            cause = (
                f"{CRITERIA} names none of the imported evaluators; a manifest cannot leave "
                f"a case unscored, so now all score it: {format_list(evaluator_names)}"
            )
            self._add_warning(case, CRITERIA, cause)
        if is_scored_by_all:
            criteria = dict.fromkeys(evaluator_names) | criteria
        # Null criteria must not lose an expectation that is implicit in the project.
        has_implicit_behavior = eval_set.is_legacy or (is_scored_by_all and behavior)
        for name in [name for name, value in criteria.items() if not value]:
            if name in self._output_evaluators and output is not None and is_empty(output):
                criteria[name] = {EXPECTED_OUTPUT: output}
            elif name in self._trajectory_judges and has_implicit_behavior:
                criteria[name] = {EXPECTED_BEHAVIOR: behavior}

        self._report_dropped_keys(case, "inputs", EXPECTED_OUTPUT, behavior_key, CRITERIA)
        fields: JsonObject = {"name": case.name, "inputs": case.get_object("inputs")}
        if output is not None:
            fields[EXPECTED_OUTPUT] = output
        fields["expectedBehavior"] = behavior
        fields[CRITERIA] = None if is_scored_by_all and not any(criteria.values()) else criteria
        return Desired(Kind.EVALUATION, case.name, fields)

    def _convert_criteria(self, case: FileObject, eval_set: FileObject) -> JsonObject:
        """Return the criteria that `case` of `eval_set` declares, by evaluator name."""
        scope = self._scopes[eval_set]
        criteria: JsonObject = {}
        for ref, value in case.get_object(CRITERIA).items():
            if eval_set.is_legacy and not value:
                continue
            sources = scope.resolve_ref(ref)
            if not sources and ref not in eval_set.refs:
                self._skip_dangling_ref(case, CRITERIA, ref, scope, "dangling criteria key")
            for evaluator in filter(None, map(self._evaluators.get, sources)):
                if value is not None and type(value) is not dict:
                    cause = f"the criteria for {ref!r} are neither an object nor null"
                    raise _UnsupportedObjectError(CRITERIA, cause, _FIX_HINT)
                if not is_json_equal(criteria.setdefault(evaluator.name, value), value):
                    cause = f"it has two different criteria for {evaluator.name!r}"
                    raise _UnsupportedObjectError(CRITERIA, cause, "remove one")
        return criteria

    def _skip_dangling_ref(
        self, source: FileObject, key: str, ref: str, scope: Scope, noun: str
    ) -> None:
        cause = f"{ref!r} in {key} is the id or file name of no evaluator"
        hint = f"add its file to {scope.directory / 'evaluators'}"
        if suggestion := suggest_closest(ref, scope.evaluators_by_id):
            hint = f"{suggestion} Correct it"
        self.skips.append(_Finding(source, key, cause, hint, noun))

    def _report_dropped_keys(self, source: FileObject, *converted_keys: str) -> None:
        for key in source.list_other_keys(("name", *METADATA_KEYS, *converted_keys)):
            cause = f"{key!r:.80} is not carried over: a manifest cannot represent it"
            self._add_warning(source, key, cause)

    def _add_warning(self, source: FileObject, key: str, cause: str) -> None:
        self.warnings.append(_Finding(source, key, cause))


def _convert_legacy_config(source: FileObject) -> tuple[str, JsonObject, list[str]]:
    """Return the current type id and config of the legacy evaluator `source`, and the keys read."""
    if not source.has_key("category") and not source.has_key("type"):
        cause = "it has neither evaluatorTypeId nor category and type"
        hint = "add its type, or move the file out of evaluators/"
        raise _UnsupportedObjectError("", cause, hint)
    code = f"{source.get_text('category')}/{source.get_text('type')}"
    if code not in _CURRENT_TYPES:
        label = f" ({_UNSUPPORTED_TYPES[code]})" if code in _UNSUPPORTED_TYPES else ""
        cause = f"the legacy category/type {code}{label} has no counterpart on the service"
        raise _UnsupportedObjectError("type", cause, "replace it with a built-in type")
    type_id, implied_config = _CURRENT_TYPES[code]
    config, converted_keys = dict(implied_config), ["category", "type"]
    for key, setting in _LEGACY_SETTINGS.items():
        value = source.get_value(key)
        if setting in load_evaluator_types()[type_id].settings and not is_empty(value):
            config[setting] = value
            converted_keys.append(key)
    # Every legacy file has it, even where the type reads no output.
    if source.get_value("targetOutputKey") == "*":
        converted_keys.append("targetOutputKey")
    return type_id, config, converted_keys
