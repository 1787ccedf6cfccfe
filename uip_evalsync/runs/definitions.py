"""Converts sets, cases and evaluators of a manifest or the service to a run's plain data."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from uip_evalsync.manifest.evaluator_types import (
    DEFAULT_CRITERIA,
    EXPECTED_BEHAVIOR,
    EXPECTED_OUTPUT,
    load_evaluator_types,
)
from uip_evalsync.model.objects import Desired, Live
from uip_evalsync.project.merger import get_effective_criteria
from uip_evalsync.runs.metrics import Metric
from uip_evalsync.runs.scores import CaseResult, Evaluator, SetResult, parse_min_score
from uip_evalsync.runs.selection import SelectedSet
from uip_evalsync.text.redaction import mask_value, register_secrets
from uip_evalsync.values import Json, JsonObject, is_empty, to_snake_case

_DEFAULT_METRIC_TYPES = {
    "uipath-binary-classification": "precision",
    "uipath-multiclass-classification": "f-score",
}


def define_set(
    selected_set: SelectedSet,
    cases: Sequence[Desired | Live],
    evaluators: Mapping[str, JsonObject],
    skipped_cases: Iterable[str] = (),
) -> SetResult:
    """Return `selected_set` as a result without trials.

    `cases` are those to execute, in the order of the result's cases. `evaluators` has the fields
    of each evaluator of the set by name, including any that `selected_set` excludes.
    """
    manifest, eval_set = selected_set.manifest, selected_set.eval_set
    # An error, a log or a judge's reason may quote one of the secrets.
    register_secrets([*(case.fields for case in cases), *evaluators.values()])
    included_evaluators = {
        name: fields for name, fields in evaluators.items() if selected_set.includes_evaluator(name)
    }
    declared_evaluators = manifest.suite.evaluators or ()
    previous_names = {evaluator.name: evaluator.renamed_from for evaluator in declared_evaluators}
    return SetResult(
        name=eval_set.name,
        process=str(manifest.process),
        manifest=manifest.path.as_posix(),
        environment=manifest.environment,
        evaluators=tuple(
            _define_evaluator(name, fields, previous_names.get(name))
            for name, fields in included_evaluators.items()
        ),
        cases=tuple(_define_case(case, included_evaluators) for case in cases),
        min_scores=parse_min_score(eval_set.min_score),
        is_partial=not all(map(selected_set.includes_case, eval_set.evaluations or ())),
        excluded_evaluators=tuple(name for name in evaluators if name not in included_evaluators),
        skipped_cases=tuple(skipped_cases),
        renamed_from=eval_set.renamed_from,
    )


def _compute_fingerprint(value: Json) -> str:
    """Return a hash of `value` without its secrets, which could be brute-forced from it."""
    text = json.dumps(mask_value(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _define_case(case: Desired | Live, evaluators: Mapping[str, JsonObject]) -> CaseResult:
    inputs = case.fields.get("inputs")
    declared_case = case if isinstance(case, Desired) else Desired(case.kind, case.name, {})
    return CaseResult(
        name=case.name,
        inputs=mask_value(inputs),
        expected={
            name: mask_value(_get_expectation(case.fields, evaluators[name], criteria))
            for name, criteria in get_effective_criteria(case.fields, evaluators).items()
            if name in evaluators
        },
        fingerprint=_compute_fingerprint([inputs or None, case.fields.get("simulations") or None]),
        tags=declared_case.tags,
        known_failure=declared_case.known_failure,
        renamed_from=declared_case.renamed_from,
    )


def _get_expectation(case: JsonObject, evaluator: JsonObject, criteria: Json) -> Json:
    """Return `criteria`, or else the expectation of `case`, or else the default of `evaluator`."""
    evaluator_type = load_evaluator_types().get(evaluator.get("evaluatorTypeId", ""))
    case_expectation = {
        EXPECTED_OUTPUT: case.get(EXPECTED_OUTPUT),
        EXPECTED_BEHAVIOR: case.get("expectedBehavior"),
    }.get(evaluator_type.criteria_key if evaluator_type else EXPECTED_OUTPUT)
    if not criteria and not is_empty(case_expectation):
        return case_expectation
    criteria = criteria or _get_setting(evaluator.get("evaluatorConfig") or {}, DEFAULT_CRITERIA)
    if type(criteria) is dict and list(criteria) == [EXPECTED_OUTPUT]:
        return criteria[EXPECTED_OUTPUT]
    return criteria


def _define_evaluator(name: str, fields: JsonObject, renamed_from: str | None) -> Evaluator:
    type_id, config = fields.get("evaluatorTypeId", ""), fields.get("evaluatorConfig") or {}
    settings = {key: value for key, value in config.items() if key not in ("name", "description")}
    positive_class = _get_setting(config, "positiveClass")
    classes = [positive_class] if positive_class else config.get("classes") or []
    metric = None
    if type_id in _DEFAULT_METRIC_TYPES and classes:
        metric_type = _get_setting(config, "metricType") or _DEFAULT_METRIC_TYPES[type_id]
        metric = _build_metric(metric_type, classes, config)
    aggregators = _build_aggregators(config.get("aggregators") or [], classes) if classes else {}
    fingerprint = _compute_fingerprint([type_id, settings])
    return Evaluator(name, fingerprint, metric, aggregators, renamed_from)


def _build_aggregators(configs: list[JsonObject], classes: list[Json]) -> dict[str, Metric]:
    """Return a metric for each of `configs`, labeled by its type and, if repeated, its settings."""
    type_counts = Counter(config.get("type") for config in configs)
    aggregators = {}
    for config in configs:
        label = str(config.get("type"))
        metric = _build_metric(label.replace("fscore", "f-score"), classes, config)
        if type_counts[label] > 1 and "averaging" in config:
            label += f".{metric.averaging}"
            label += f".fb{metric.f_value}" if metric.type == "f-score" else ""
        aggregators[label] = metric
    return aggregators


def _build_metric(metric_type: str, classes: list[Json], settings: JsonObject) -> Metric:
    f_value = _get_setting(settings, "fValue")
    return Metric(
        metric_type,
        tuple(str(name).lower() for name in classes),
        settings.get("averaging") or "macro",
        1.0 if f_value is None else float(f_value),
    )


def _get_setting(config: JsonObject, key: str) -> Json:
    """Return `key` of `config`, which the SDK also accepts in snake case."""
    return config.get(key, config.get(to_snake_case(key)))
