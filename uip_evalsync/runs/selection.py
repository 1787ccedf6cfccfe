"""Selects the sets, cases and evaluators of a run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from uip_evalsync.errors import EvalsyncError, ManifestError, Problem
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Live, Manifest, PlanRequest, Suite
from uip_evalsync.pairing import get_name_key
from uip_evalsync.runs.run_file import list_saved_runs, read_run
from uip_evalsync.runs.scores import OVERALL, SetResult, parse_min_score
from uip_evalsync.sync.plan.selection import Selection, check_selectors
from uip_evalsync.text.names import fold_name, normalize_name
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import group_by

NO_FAILURES_WARNING = "--last-failed: no evaluation failed in the newest run, so none was run"


class SelectedSet(NamedTuple):
    """A set of a manifest, with the filters that the run's selectors define."""

    manifest: Manifest
    eval_set: Desired
    """With all of its evaluations, selected or not."""
    includes_case: Callable[[Desired | Live], bool] = lambda case: True
    includes_evaluator: Callable[[str], bool] = lambda name: True

    def list_cases(self) -> list[Desired]:
        return list(filter(self.includes_case, self.eval_set.evaluations or ()))

    def narrow_cases(self, names: Iterable[str]) -> list[SelectedSet]:
        """Return a list of this set with only the cases in `names`, or [] without `names`."""
        keys = set(map(normalize_name, names))

        def includes_case(case: Desired | Live) -> bool:
            return normalize_name(case.name) in keys and self.includes_case(case)

        return [self._replace(includes_case=includes_case)] if keys else []


def select_sets(
    request: PlanRequest, tags: Iterable[str] = (), last_failed: bool = False
) -> list[SelectedSet]:
    """Return the sets and cases that satisfy the selectors of `request`, `tags` and `last_failed`.

    The result is empty only with `last_failed`, if the newest run has no failed case.
    """
    # An exclude may name an evaluator that only the service or the agent's project has.
    check_selectors(replace(request, excludes=()), live_suites=())
    sets = []
    for manifest in request.manifests:
        sets += _select_manifest_sets(manifest, request)
    if not sets:
        hint = "select sets with --target evalSet/GLOB, evaluation/GLOB or process/GLOB"
        details = describe_excluded_sets(request)
        raise EvalsyncError("there is no eval set to run", hint if request.targets else "", details)
    tag_texts = [tags] if isinstance(tags, str) else tags
    if tag_names := [name.strip() for text in tag_texts for name in text.split(",")]:
        sets = _select_tagged_cases(sets, tag_names)
    return _select_failed_cases(sets) if last_failed else sets


def describe_excluded_sets(request: PlanRequest) -> Iterator[str]:
    """Yield a warning for the sets of `request` that only the `exclude` of their manifest omits."""
    for manifest in (manifest for manifest in request.manifests if manifest.exclude):
        is_excluded = Selection(PlanRequest((manifest,)), manifest).is_excluded
        candidates = _select_manifest_sets(replace(manifest, exclude=()), request)
        if names := [eval_set.name for _, eval_set, *_ in candidates if is_excluded(eval_set)]:
            yield f"not run, since `exclude` in {manifest.path} matches: {format_list(names)}"


def check_excludes(request: PlanRequest, sets: Iterable[SetResult] | None) -> None:
    """Raise if an exclude of `request` matches nothing in its manifests, nor in `sets`.

    While `sets` is None, custom evaluators are unknown, so evaluators are not checked.
    """
    names: list[str] = []
    for eval_set in sets or ():
        names += (evaluator.name for evaluator in eval_set.evaluators)
        names += eval_set.excluded_evaluators
    if sets is None:
        excludes = tuple(text for text in request.excludes if not text.startswith("evaluator/"))
        request = replace(request, excludes=excludes)
    project_suite: Suite[Any] = Suite(tuple(Desired(Kind.EVALUATOR, name, {}) for name in names))
    check_selectors(request, [project_suite])


def find_skip_reason(selected_set: SelectedSet, case_count: int, evaluator_names: list[str]) -> str:
    """Return why `selected_set` is skipped, or "". Raise if its `minScore` cannot be checked."""
    manifest, eval_set = selected_set.manifest, selected_set.eval_set
    if case_count and evaluator_names:
        for name in parse_min_score(eval_set.min_score).keys() - {OVERALL, *evaluator_names}:
            cause = f"minScore names {name!r}, which is no evaluator of {eval_set.name!r}"
            hint = f"its evaluators are {format_list(evaluator_names)}"
            hint = suggest_closest(name, evaluator_names, hint)
            raise ManifestError(
                Problem(manifest.get_location(eval_set, ("minScore",)), cause, hint)
            )
        return ""
    missing_kind = "evaluators" if case_count else "evaluations"
    cause = f"eval set {eval_set.name!r} has no {missing_kind} to run"
    if case_count or eval_set.min_score is not None:
        hint = f'add some, or leave the set out with --exclude "evalSet/{eval_set.name}"'
        raise ManifestError(Problem(manifest.get_location(eval_set, ()), cause, hint))
    return cause


def build_empty_run_error(reasons: Iterable[str]) -> EvalsyncError:
    return EvalsyncError("there is no evaluation to run", details=reasons)


def _select_manifest_sets(manifest: Manifest, request: PlanRequest) -> list[SelectedSet]:
    """Return the sets of `manifest` that the targets and excludes of `request` select."""
    selection = Selection(request, manifest)
    # A manifest's `exclude` protects objects from apply, and does not change how a set is scored.
    flag_selection = Selection(request, replace(manifest, exclude=()))
    includes_case = flag_selection.is_evaluation_selected

    def includes_evaluator(name: str) -> bool:
        return not flag_selection.is_excluded(Desired(Kind.EVALUATOR, name, {}))

    return [
        SelectedSet(manifest, eval_set, includes_case, includes_evaluator)
        for eval_set in manifest.suite.eval_sets or ()
        if selection.is_set_in_scope(eval_set)
        if any(map(includes_case, eval_set.evaluations or ()))
        or not (eval_set.evaluations or selection.has_evaluation_targets)
    ]


def _select_tagged_cases(sets: Sequence[SelectedSet], tags: Sequence[str]) -> list[SelectedSet]:
    """Narrow `sets` to the cases with any of `tags`. Raise if a tag matches none of them."""
    cases = [case for selected_set in sets for case in selected_set.list_cases()]
    declared_tags = sorted({tag for case in cases for tag in case.tags})
    for tag in tags:
        if fold_name(tag) not in map(fold_name, declared_tags):
            names = format_list(declared_tags)
            hint = f"the tags: {names}" if declared_tags else "none of them has `tags`"
            message = f"--tag {tag!r} matches none of the selected evaluations"
            raise EvalsyncError(message, suggest_closest(tag, declared_tags, hint))
    matching_tags = {tag for tag in declared_tags if fold_name(tag) in map(fold_name, tags)}
    narrowed_sets = []
    for selected_set in sets:
        cases = [case for case in selected_set.list_cases() if matching_tags & set(case.tags)]
        narrowed_sets += selected_set.narrow_cases(case.name for case in cases)
    return narrowed_sets


def _select_failed_cases(sets: Sequence[SelectedSet]) -> list[SelectedSet]:
    """Narrow `sets` to the cases that failed in the newest saved run, following `renamedFrom`."""
    if not (paths := list_saved_runs()):
        hint = "run once without it; runs are saved in .evalsync/runs under the current directory"
        raise EvalsyncError("--last-failed found no saved run", hint)
    run = read_run(paths[0], "the saved run")
    results_by_name = group_by(run.sets, get_name_key)
    narrowed_sets = []
    for selected_set in sets:
        names: set[str] = set()
        for set_name in _list_names(selected_set.eval_set):
            for result in results_by_name.get(set_name, ()):
                if _is_result_of(selected_set.manifest, result):
                    names.update(map(get_name_key, filter(result.is_case_failed, result.cases)))
        if selected_set.eval_set.evaluations is not None:
            names = {case.name for case in selected_set.list_cases() if names & _list_names(case)}
        narrowed_sets += selected_set.narrow_cases(names)
    failed_names = [case.name for result, case in run.iter_cases() if result.is_case_failed(case)]
    if failed_names and not narrowed_sets:
        hint = f"not selected, or removed: {format_list(failed_names)}"
        raise EvalsyncError("--last-failed: no selected evaluation failed in the newest run", hint)
    return narrowed_sets


def _is_result_of(manifest: Manifest, result: SetResult) -> bool:
    # The process can differ between environments, and the manifest's path between commands.
    is_same_manifest = Path(result.manifest).resolve() == manifest.path.resolve()
    return is_same_manifest or result.process == str(manifest.process)


def _list_names(declaration: Desired) -> set[str]:
    """Return the name and any `renamedFrom` of `declaration`, in NFC."""
    return {normalize_name(name) for name in (declaration.name, declaration.renamed_from) if name}
