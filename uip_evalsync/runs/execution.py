"""Executes a run: the first trials, the reruns that the gate requests, and its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from datetime import UTC, datetime
from itertools import chain

from uip_evalsync.model.objects import Manifest
from uip_evalsync.runs.comparison import SuiteComparison
from uip_evalsync.runs.model import Comparison, Run, SuiteRegression
from uip_evalsync.runs.regressions import Sample, Verdict, decide_next_step
from uip_evalsync.runs.runner import CaseIndex, TrialLog
from uip_evalsync.runs.scores import OVERALL, CaseResult, SetResult, Side, SourceLine
from uip_evalsync.runs.settings import RunSettings
from uip_evalsync.sources.git import GitError, Repository, find_work_tree
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import group_by


def execute_run(
    run: Run,
    manifests: Sequence[Manifest],
    trial_log: TrialLog,
    comparison: SuiteComparison,
    settings: RunSettings,
) -> Run:
    """Return `run`, which has only its engine, location and warnings, with the results."""
    run = replace(run, started_at=datetime.now(UTC).replace(microsecond=0))
    if root := find_work_tree(manifests[0].path.absolute().parent):
        with suppress(GitError):
            repository = Repository(root)
            commit, has_changes = repository.head_id, repository.has_uncommitted_changes()
            run = replace(run, commit=commit, is_uncommitted=has_changes)
    indexes = [
        CaseIndex(set_index, case_index)
        for set_index, eval_set in enumerate(trial_log.sets)
        for case_index in range(len(eval_set.cases))
    ]
    trial_log.run_trials(dict.fromkeys(indexes, settings.repeat), is_rerun=False)
    if settings.baseline:
        for index, match in comparison.matches.items():
            trial_log.trials[index] += match.build_base_trials(trial_log.build_case(index))
    verdict = _confirm_regressions(trial_log, indexes, settings)
    sets = tuple(_build_sets(trial_log, comparison, verdict, manifests))
    suite_regressions = []
    for evaluator, set_index, worse_count, better_count in verdict.group_regressions:
        set_name = "" if set_index is None else sets[set_index].name
        suite_regressions.append(SuiteRegression(evaluator, worse_count, better_count, set_name))
    label = settings.base or (settings.baseline and settings.baseline.as_posix())
    is_incomplete = bool(trial_log.set_errors or verdict.unconfirmed_samples)
    return replace(
        run,
        sets=sets,
        warnings=(*run.warnings, *comparison.warnings, *_list_warnings(sets, settings)),
        is_interrupted=trial_log.stop.is_set() and is_incomplete,
        comparison=Comparison(label, is_file=not settings.base) if label else None,
        tolerance=settings.tolerance if label else run.tolerance,
        changes=tuple(comparison.changes.values()),
        suite_regressions=tuple(suite_regressions),
    )


def _confirm_regressions(
    trial_log: TrialLog, indexes: Iterable[CaseIndex], settings: RunSettings
) -> Verdict:
    """Rerun what the gate requests for the cases at `indexes`, until it has a verdict."""
    samples: dict[CaseIndex, list[Sample]] = {}
    while True:
        samples |= {index: list(_build_samples(trial_log, index)) for index in indexes}
        if trial_log.stop.is_set():
            settings = replace(settings, max_reruns=0)
        step = decide_next_step(list(chain.from_iterable(samples.values())), settings)
        if isinstance(step, Verdict):
            return step
        trial_log.run_trials(step, is_rerun=True)
        indexes = step


def _build_samples(trial_log: TrialLog, index: CaseIndex) -> Iterator[Sample]:
    case = trial_log.build_case(index)
    for evaluator in case.compared_evaluators:
        scores = case.list_scores(evaluator, Side.BASE), case.list_scores(evaluator, Side.CURRENT)
        yield Sample(index, index.set_index, evaluator, *scores, trial_log.can_rerun(index))


def _build_sets(
    trial_log: TrialLog,
    comparison: SuiteComparison,
    verdict: Verdict,
    manifests: Sequence[Manifest],
) -> Iterator[SetResult]:
    """Yield the sets of `trial_log` with their trials, errors, and regressions in `verdict`."""
    samples = (*verdict.confirmed_samples, *verdict.unconfirmed_samples)
    regressions = group_by(samples, lambda sample: sample.case_index)
    confirmed_indexes = {sample.case_index for sample in verdict.confirmed_samples}
    declarations = {
        (manifest.path.as_posix(), eval_set.name, case.name): (manifest, case)
        for manifest in manifests
        for eval_set in manifest.suite.eval_sets or ()
        for case in eval_set.evaluations or ()
    }

    def build_case(eval_set: SetResult, index: CaseIndex) -> CaseResult:
        case = trial_log.build_case(index)
        key = (eval_set.manifest, eval_set.name, case.name)
        # Finding a location is slow, and reports show none for a case that scored 1.
        if key in declarations and case.score != 1:
            manifest, declared_case = declarations[key]
            location = manifest.get_location(declared_case, ())
            case = replace(case, source=SourceLine(location.file, location.line, str(location)))
        return replace(
            case,
            is_new=index in comparison.new_cases,
            regressions=tuple(sorted(sample.evaluator for sample in regressions.get(index, ()))),
            is_unconfirmed=index in regressions and index not in confirmed_indexes,
        )

    for set_index, eval_set in enumerate(trial_log.sets):
        indexes = (CaseIndex(set_index, case_index) for case_index in range(len(eval_set.cases)))
        eval_set = replace(eval_set, cases=tuple(build_case(eval_set, index) for index in indexes))
        error = trial_log.set_errors.get(set_index, "")
        if unscored_names := eval_set.checked_min_scores.keys() - {OVERALL, *eval_set.scores}:
            names = format_list(sorted(unscored_names))
            error = error or f"minScore cannot be checked: the run has no score from {names}"
        yield replace(eval_set, run_id=trial_log.run_ids.get(set_index), error=error)


def _list_warnings(sets: Sequence[SetResult], settings: RunSettings) -> Iterator[str]:
    """Yield the reasons why the comparison of `sets` could miss a regression."""
    cases = [case for eval_set in sets for case in eval_set.counted_cases]
    if settings.baseline and not any(case.base_scores for case in cases):
        yield "no case has the same test as in the baseline, so none was compared"
    error_count = sum(any(trial.error for trial in case.list_trials(Side.BASE)) for case in cases)
    if error_count:
        side = "baseline" if settings.baseline else "base"
        yield f"the {side} has an error for {format_count(error_count, 'case')}, which counts as 0"
