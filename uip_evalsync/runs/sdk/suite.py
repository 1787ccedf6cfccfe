"""Builds the SDK's input: what `export` would leave in the project, except what a run excludes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.manifest.evaluator_types import CRITERIA
from uip_evalsync.model.objects import Desired, Manifest
from uip_evalsync.project import mocking
from uip_evalsync.project.exporter import find_matching_scopes, get_only_scope, read_project
from uip_evalsync.project.merger import ProjectMerger, get_effective_criteria, merge_case
from uip_evalsync.project.objects import METADATA_KEYS, REF_KEYS, Scope
from uip_evalsync.runs.definitions import define_set
from uip_evalsync.runs.scores import OVERALL, SetResult
from uip_evalsync.runs.sdk.evaluators import SdkEvaluator, build_evaluators
from uip_evalsync.runs.selection import SelectedSet, build_empty_run_error, find_skip_reason
from uip_evalsync.text.redaction import register_secrets
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import Json, JsonObject

# The keys of a set's file that are not settings for the SDK.
_NON_SETTINGS = (
    *(*METADATA_KEYS, *REF_KEYS),
    *("name", "description", "evaluations", "batchSize", "timeoutMinutes"),
)


class SdkSet(NamedTuple):
    definition: SetResult
    cases: list[JsonObject]
    """In the order of `definition.cases`."""
    evaluators: dict[str, SdkEvaluator]
    """By id."""
    settings: JsonObject
    max_workers: int | None
    timeout_minutes: float | None


class SdkSuiteBuilder:
    """Merges the sets of `manifest` with the files of `project`, and collects `warnings`."""

    def __init__(self, manifest: Manifest, project: Path) -> None:
        self.warnings: list[str] = []
        self._manifest = manifest
        self._scopes = read_project(project)
        scopes = find_matching_scopes(self._scopes, manifest.suite)
        # A migrated project may keep its legacy files.
        scopes = [scope for scope in scopes if not scope.is_legacy] or scopes
        scope = get_only_scope(project, scopes, "keep the manifest's in one")
        # The keys of a legacy evaluator would contradict those of the manifest.
        sources = [
            source for source in scope.evaluators if source.custom_code_key or not source.is_legacy
        ]
        scope = Scope(scope.directory, sources + scope.eval_sets)
        self._merger = ProjectMerger(manifest.suite, scope)
        self._evaluators = build_evaluators(manifest.suite, self._merger, project)

    def define_sets(self) -> list[SetResult]:
        """Return all sets without trials, with the project's custom evaluators and mocking."""
        definitions = []
        for eval_set in self._manifest.suite.eval_sets or ():
            evaluators, cases = self._merge_set(eval_set)
            fields = {evaluator.name: evaluator.fields for evaluator in evaluators}
            definitions.append(define_set(SelectedSet(self._manifest, eval_set), cases, fields))
        return definitions

    def build_sets(
        self, selected_sets: Sequence[SelectedSet], skip_unsupported: bool, parallelism: int | None
    ) -> list[SdkSet]:
        """Return the runnable `selected_sets`. Raise if a case is unsafe, or no set is left."""
        eval_sets = list(map(self._select_cases, selected_sets))
        problems = mocking.find_renamed_cases(self._manifest, eval_sets, self._merger, self._scopes)
        problems |= mocking.find_ineffective_mocking(eval_sets, self._merger)
        problems |= mocking.find_simulated_cases(self._manifest, eval_sets)
        self.warnings += mocking.skip_unsupported_cases(problems, skip_unsupported)
        sdk_sets = [
            sdk_set
            for selected_set, eval_set in zip(selected_sets, eval_sets, strict=True)
            if (sdk_set := self._build_set(selected_set, eval_set, problems, parallelism))
        ]
        if not sdk_sets:
            raise build_empty_run_error(self.warnings)
        return sdk_sets

    def _select_cases(self, selected_set: SelectedSet) -> Desired:
        """Return the set of `selected_set` with only its selected cases."""
        eval_set = selected_set.eval_set
        if eval_set.evaluations is None or eval_set.fields.get("evaluatorRefs") is None:
            key = "evaluations" if eval_set.evaluations is None else "evaluatorRefs"
            cause = f"eval set {eval_set.name!r} leaves its {key} to the service"
            hint = "declare them, since the SDK runs what the manifest has; or use --exclude"
            raise ManifestError(Problem(self._manifest.get_location(eval_set, ()), cause, hint))
        cases = tuple(filter(selected_set.includes_case, eval_set.evaluations))
        if len(cases) == len(eval_set.evaluations):
            names = [source.name for source in self._merger.list_undeclared_cases(eval_set.name)]
            self._warn_about_cases(eval_set, names, "not run, being only in the project's file")
        return eval_set._replace(evaluations=cases)

    def _merge_set(self, eval_set: Desired) -> tuple[list[SdkEvaluator], list[Desired]]:
        """Return the evaluators and the cases of `eval_set`, with the project's additions."""
        merger, names = self._merger, eval_set.fields.get("evaluatorRefs") or ()
        custom_evaluators = [
            (ref, self._evaluators[source])
            for ref in merger.eval_sets[eval_set.name].refs
            for source in merger.scope.resolve_ref(ref)
            if source.custom_code_key and source not in merger.evaluators.values()
        ]
        cases = []
        for case in eval_set.evaluations or ():
            source = merger.cases[eval_set.name][case.name]
            stored_criteria = source.get_object(CRITERIA)
            criteria = get_effective_criteria(case.fields, names) | {
                evaluator.name: stored_criteria[ref]
                for ref, evaluator in custom_evaluators
                if ref in stored_criteria
            }
            # Like a change of simulations, a change of mocking is a change of the test.
            simulations = case.fields.get("simulations") or mocking.get_mocking_fields(source)
            fields = case.fields | {CRITERIA: criteria, "simulations": simulations}
            cases.append(case._replace(fields=fields))
        evaluators = [self._evaluators[merger.evaluators[name]] for name in names]
        return evaluators + [evaluator for _, evaluator in custom_evaluators], cases

    def _build_set(
        self,
        selected_set: SelectedSet,
        eval_set: Desired,
        problems: mocking.CaseProblems,
        parallelism: int | None,
    ) -> SdkSet | None:
        """Return `eval_set` without the cases in `problems`, or None if no case is left to run."""
        all_evaluators, all_cases = self._merge_set(eval_set)
        fields = {evaluator.name: evaluator.fields for evaluator in all_evaluators}
        if reason := find_skip_reason(selected_set, len(all_cases), list(fields)):
            self.warnings.append(reason)
            return None
        evaluators = [
            evaluator
            for evaluator in all_evaluators
            if selected_set.includes_evaluator(evaluator.name)
        ]
        ids = {evaluator.name: evaluator.content["id"] for evaluator in evaluators}
        cases, unsafe_names, unscored_names = [], [], []
        for case in all_cases:
            if (eval_set.name, case.name) in problems:
                unsafe_names.append(case.name)
            elif ids.keys().isdisjoint(case.fields[CRITERIA]):
                unscored_names.append(case.name)
            else:
                cases.append(case)
        cause = "not run, for lack of an included evaluator"
        self._warn_about_cases(eval_set, unscored_names, cause)
        if not cases:
            return None

        definition = define_set(selected_set, cases, fields, unsafe_names + unscored_names)
        for evaluator in evaluators:
            self._check_custom_evaluator(evaluator, eval_set, definition)
        source = self._merger.eval_sets[eval_set.name]
        batch_size, timeout_minutes = (
            _get_positive_number(eval_set.fields.get(key) or source.get_value(key))
            for key in ("batchSize", "timeoutMinutes")
        )
        excluded_keys = set(map(source.resolve_key, _NON_SETTINGS))
        worker_limits = map(math.ceil, filter(None, (batch_size, parallelism)))
        return SdkSet(
            definition,
            [self._build_case(eval_set, case, ids) for case in cases],
            {ids[evaluator.name]: evaluator for evaluator in evaluators},
            {key: value for key, value in source.values.items() if key not in excluded_keys},
            min(worker_limits, default=None),
            timeout_minutes,
        )

    def _check_custom_evaluator(
        self, evaluator: SdkEvaluator, eval_set: Desired, definition: SetResult
    ) -> None:
        """Report the cases of `definition` that `evaluator` omits, and an unusable `minScore`."""
        if evaluator.name not in eval_set.fields["evaluatorRefs"]:
            names = [case.name for case in definition.cases if evaluator.name not in case.expected]
            cause = f"not scored by {evaluator.name!r}, for lack of {CRITERIA} in the project"
            self._warn_about_cases(eval_set, names, cause)
        if evaluator.has_reducer:
            cause = (
                f"the score of {evaluator.name!r} is the mean of its cases, not its reduce_scores"
            )
            if {OVERALL, evaluator.name} & definition.applicable_min_scores.keys():
                hint = "give minScore as a mapping that names only the other evaluators"
                location = self._manifest.get_location(eval_set, ("minScore",))
                raise ManifestError(Problem(location, f"minScore cannot be judged: {cause}", hint))
            self.warnings.append(cause)

    def _build_case(self, eval_set: Desired, case: Desired, ids: dict[str, str]) -> JsonObject:
        """Return the SDK's form of `case`, with criteria only for the evaluator names in `ids`."""
        source = self._merger.cases[eval_set.name][case.name]
        all_criteria = self._merger.build_criteria(case, ())
        criteria = {ids[name]: value for name, value in all_criteria.items() if name in ids}
        content = merge_case(case, source, criteria) | mocking.get_mocking_fields(source)
        register_secrets(content)
        return content

    def _warn_about_cases(self, eval_set: Desired, names: list[str], cause: str) -> None:
        if names:
            subject = f"{format_count(len(names), 'evaluation')} of {eval_set.name!r}"
            self.warnings.append(f"{subject} {cause}: {format_list(names)}")


def _get_positive_number(value: Json) -> float | None:
    return value if isinstance(value, int | float) and value > 0 else None
