"""Pairs a run's tests with those of a base or baseline, and lists how they changed."""

from collections.abc import Hashable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.model.objects import Manifest
from uip_evalsync.pairing import Pairing, start_pairing
from uip_evalsync.project.merger import normalize_key
from uip_evalsync.runs.definitions import define_set
from uip_evalsync.runs.model import SuiteChange, SuiteChangeKind
from uip_evalsync.runs.run_file import read_run
from uip_evalsync.runs.runner import CaseIndex
from uip_evalsync.runs.scores import CaseResult, Evaluator, SetResult, Side, Trial, is_greater
from uip_evalsync.runs.selection import SelectedSet
from uip_evalsync.text.redaction import mask_value
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import Json, group_by, is_json_equal


class CaseMatch(NamedTuple):
    """The case of the base or baseline that a current case is compared with."""

    old_case: CaseResult
    old_names: Mapping[str, str]
    """The previous name of each evaluator that tests the case in the same way on both sides."""

    def build_base_trials(self, case: CaseResult) -> list[Trial]:
        """Return the trials of `old_case`, with only the scores that `case` is compared with."""
        trials = self.old_case.list_trials()
        # Overall scores are comparable only if both sides have exactly the same evaluators.
        has_single_score = not all(trial.scores or trial.error for trial in (*trials, *case.trials))
        is_unchanged = len(self.old_names) == len(case.expected) == len(self.old_case.expected)
        if case.known_failure or not self.old_names or (has_single_score and not is_unchanged):
            return []
        return [
            Trial(
                scores=self._rename_keys(trial.scores),
                overall_score=trial.overall_score,
                error=trial.error,
                output=trial.output,
                predictions=self._rename_keys(trial.predictions),
                duration=trial.duration,
                side=Side.BASE,
            )
            for trial in trials
        ]

    def _rename_keys[T](self, values: Mapping[str, T]) -> dict[str, T]:
        return {name: values[key] for name, key in self.old_names.items() if key in values}


class _CaseInSet(NamedTuple):
    """A case together with its set, so that a case that moved between sets can be paired."""

    eval_set: SetResult
    case: CaseResult
    set_name: str | None
    """The current name of `eval_set`, or None if it was removed."""
    case_index: CaseIndex | None = None
    """None for a previous case, and for a current one that the run does not select."""


@dataclass
class SuiteComparison:
    """How the tests of a run relate to those of its base or baseline."""

    matches: dict[CaseIndex, CaseMatch] = field(default_factory=dict)
    new_cases: set[CaseIndex] = field(default_factory=set)
    changes: dict[Hashable, SuiteChange] = field(default_factory=dict)
    """By subject, since every case that a changed evaluator scores reports it."""
    warnings: list[str] = field(default_factory=list)

    def add_manifest(
        self, manifest: Manifest, sets: Sequence[SetResult], old_sets: Sequence[SetResult]
    ) -> None:
        """Compare those of the run's `sets` that belong to `manifest` with `old_sets`."""
        path, process = manifest.path.as_posix(), str(manifest.process)
        # A set or case that the run does not select is not removed.
        declared_sets = [
            define_set(SelectedSet(manifest, eval_set), eval_set.evaluations or (), {})
            for eval_set in manifest.suite.eval_sets or ()
        ]
        set_pairs = _pair_by_name(declared_sets, old_sets).pairs
        current_names = {old_set.name: new_set.name for new_set, old_set in set_pairs if old_set}
        selected_sets = {eval_set.name: eval_set for eval_set in sets if eval_set.manifest == path}
        old_tests = [
            _CaseInSet(old_set, case, current_names.get(old_set.name))
            for old_set in old_sets
            for case in old_set.cases
        ]
        pairing = _pair_cases(_list_cases_in_sets(path, sets, declared_sets), old_tests)

        for group in group_by(pairing.extra_items, lambda test: test.eval_set.name).values():
            old_set, set_name = group[0].eval_set, group[0].set_name
            names = [test.case.name for test in group]
            if set_name is None:
                self._add_change(SuiteChangeKind.REMOVED_SET, process, old_set.name, before=names)
            elif set_name in selected_sets:
                for name in names:
                    self._add_change(SuiteChangeKind.REMOVED_CASE, process, set_name, name)
        for declared_set, paired_set in set_pairs:
            if paired_set and declared_set.name in selected_sets:
                self._compare_set(selected_sets[declared_set.name], paired_set)
        for test, old_test in pairing.pairs:
            if test.case_index:
                self._compare_case(test.case_index, test, old_test)

    def _add_change(self, *subject: Json, before: Json = None, after: Json = None) -> None:
        """Add a change whose `subject` is its kind, process, set, and any case and evaluator."""
        self.changes[subject] = replace(SuiteChange(*subject), before=before, after=after)

    def _compare_set(self, eval_set: SetResult, old_set: SetResult) -> None:
        """Add a change for each evaluator or `minScore` of `old_set` that `eval_set` lacks."""
        subject = (eval_set.process, eval_set.name, "")
        pairing = _pair_by_name(eval_set.evaluators, old_set.evaluators)
        for old_evaluator in pairing.extra_items:
            if old_evaluator.name not in eval_set.excluded_evaluators:
                self._add_change(SuiteChangeKind.REMOVED_EVALUATOR, *subject, old_evaluator.name)
        current_names = {
            old_evaluator.name: evaluator.name
            for evaluator, old_evaluator in pairing.pairs
            if old_evaluator
        }
        for old_name, old_limit in old_set.min_scores.items():
            name = current_names.get(old_name, old_name)
            if is_greater(old_limit, (limit := eval_set.min_scores.get(name)) or 0):
                kind = SuiteChangeKind.MIN_SCORE
                self._add_change(kind, *subject, name, before=old_limit, after=limit)

    def _compare_case(
        self, index: CaseIndex, test: _CaseInSet, old_test: _CaseInSet | None
    ) -> None:
        """Add the changes from `old_test` to `test`, and match them under `index`."""
        eval_set, case = test.eval_set, test.case
        subject = (eval_set.process, eval_set.name, case.name)
        if case.known_failure and not (old_test and old_test.case.known_failure):
            self._add_change(SuiteChangeKind.KNOWN_FAILURE, *subject, after=case.known_failure)
        if old_test is None:
            self.new_cases.add(index)
            return
        old_case, old_names, has_changed_expectation = old_test.case, {}, False
        pairing = _pair_by_name(eval_set.evaluators, old_test.eval_set.evaluators)
        # An evaluator that is removed from a whole set is reported once, for the set.
        removed_evaluators = pairing.extra_items if old_test.set_name != eval_set.name else []
        for evaluator, old_evaluator in pairing.pairs:
            if old_evaluator is None or old_evaluator.name not in old_case.expected:
                continue
            name, old_value = evaluator.name, old_case.expected[old_evaluator.name]
            if name not in case.expected:
                removed_evaluators.append(old_evaluator)
            elif old_evaluator.fingerprint not in ("", evaluator.fingerprint):
                self._add_change(SuiteChangeKind.EVALUATOR, eval_set.process, "", "", name)
            elif _is_same_value(value := case.expected[name], old_value):
                old_names[name] = old_evaluator.name
            elif not has_changed_expectation:  # evaluators often share an expectation
                kind, has_changed_expectation = SuiteChangeKind.EXPECTATION, True
                self._add_change(kind, *subject, name, before=mask_value(old_value), after=value)
        for name in (evaluator.name for evaluator in removed_evaluators):
            if name in old_case.expected and name not in eval_set.excluded_evaluators:
                self._add_change(SuiteChangeKind.REMOVED_EVALUATOR, *subject, name)
        if not _has_same_inputs(test, old_test):
            old_names, old_value = {}, mask_value(old_case.inputs)
            self._add_change(SuiteChangeKind.INPUTS, *subject, before=old_value, after=case.inputs)
        self.matches[index] = CaseMatch(old_case, old_names)


def compare_with_baseline(
    manifests: Sequence[Manifest], sets: Sequence[SetResult], path: Path | None
) -> SuiteComparison:
    """Read the baseline at `path`, if any. Raise if it has nothing to compare `sets` with."""
    comparison = SuiteComparison()
    if path is None:
        return comparison
    baseline_sets = read_run(path, "the baseline").sets
    paths = {eval_set.manifest for eval_set in sets}
    missing_processes = []
    for manifest in (manifest for manifest in manifests if manifest.path.as_posix() in paths):
        old_sets = _select_baseline_sets(baseline_sets, manifest, len(paths) == 1)
        comparison.add_manifest(manifest, sets, old_sets)
        if not old_sets:
            missing_processes.append(process := str(manifest.process))
            warning = f"the baseline has no run of {process!r}: it is not compared"
            comparison.warnings.append(warning)
    hint = "pass the JSON of an earlier run of these sets, or run without --baseline"
    if len(missing_processes) == len(paths):
        processes = format_list(dict.fromkeys(eval_set.process for eval_set in baseline_sets))
        cause = f"is of another process: it has {processes}, not {format_list(missing_processes)}"
        raise EvalsyncError(f"the baseline {path} {cause}", hint)
    if not comparison.matches:
        raise EvalsyncError(f"the baseline {path} shares no case with this run", hint)
    return comparison


def _list_cases_in_sets(
    path: str, sets: Sequence[SetResult], declared_sets: Sequence[SetResult]
) -> list[_CaseInSet]:
    """Return the cases of `sets` from the manifest at `path`, then the rest of `declared_sets`."""
    tests = [
        _CaseInSet(eval_set, case, eval_set.name, CaseIndex(set_index, case_index))
        for set_index, eval_set in enumerate(sets)
        if eval_set.manifest == path
        for case_index, case in enumerate(eval_set.cases)
    ]
    selected_keys = {(test.set_name, test.case.name) for test in tests}
    return tests + [
        _CaseInSet(eval_set, case, eval_set.name)
        for eval_set in declared_sets
        for case in eval_set.cases
        if (eval_set.name, case.name) not in selected_keys
    ]


def _select_baseline_sets(
    sets: Sequence[SetResult], manifest: Manifest, is_only_manifest: bool
) -> list[SetResult]:
    """Return those of a baseline's `sets` that belong to the process of `manifest`.

    Another environment may name another process, and another checkout may have other paths.
    """
    process, path = str(manifest.process).casefold(), manifest.path.as_posix()
    if process_sets := [result for result in sets if result.process.casefold() == process]:
        return [result for result in process_sets if result.manifest == path] or process_sets
    is_unambiguous = is_only_manifest and len({result.manifest for result in sets}) == 1
    process_name = process.rpartition("/")[2]
    matching_sets = []
    for result in sets:
        is_other_environment = (result.environment or "") != manifest.environment
        has_same_name = result.process.casefold().rpartition("/")[2] == process_name
        if (is_unambiguous or result.manifest == path) and (is_other_environment or has_same_name):
            matching_sets.append(result)
    return matching_sets


def _get_name_key(named_object: SetResult | Evaluator) -> Hashable:
    return normalize_key(named_object.name)


def _pair_by_name[Named: (SetResult, Evaluator)](
    named_objects: Sequence[Named], old_objects: Sequence[Named]
) -> Pairing[Named, Named]:
    """Pair `named_objects` with `old_objects` by name, and then by `renamedFrom`."""
    pairing = start_pairing(named_objects, old_objects).extend_by_key(_get_name_key, _get_name_key)
    return pairing.extend_by_key(
        lambda named_object: normalize_key(named_object.renamed_from), _get_name_key
    )


def _pair_cases(
    tests: list[_CaseInSet], old_tests: list[_CaseInSet]
) -> Pairing[_CaseInSet, _CaseInSet]:
    """Pair `tests` with `old_tests` by name or `renamedFrom`, first within each set."""

    def get_name(test: _CaseInSet) -> Hashable:
        return normalize_key(test.case.name)

    def get_old_name(test: _CaseInSet) -> Hashable:
        return normalize_key(test.case.renamed_from)

    def get_qualified_name(test: _CaseInSet) -> Hashable:
        return test.set_name, get_name(test)

    return (
        start_pairing(tests, old_tests)
        .extend_by_key(get_qualified_name, get_qualified_name)
        .extend_by_key(lambda test: (test.set_name, get_old_name(test)), get_qualified_name)
        .extend_by_key(get_name, get_name, is_match=_has_same_inputs)
        .extend_by_key(get_old_name, get_name, is_match=_has_same_inputs)
    )


def _has_same_inputs(test: _CaseInSet, old_test: _CaseInSet) -> bool:
    if old_test.case.fingerprint:
        return test.case.fingerprint == old_test.case.fingerprint
    return _is_same_value(test.case.inputs or None, old_test.case.inputs or None)


def _is_same_value(value: Json, old_value: Json) -> bool:
    """Compare the masked `value` with `old_value`, in which format 1 masked fewer secrets."""
    return is_json_equal(value, old_value) or is_json_equal(value, mask_value(old_value))
