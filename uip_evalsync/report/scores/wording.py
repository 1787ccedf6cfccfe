"""The sentences and numbers that all reports of a run share. Callers escape the results."""

from statistics import fmean

from uip_evalsync.runs.model import Run, SuiteChange, SuiteChangeKind, SuiteRegression
from uip_evalsync.runs.scores import OVERALL, CaseResult, SetResult, Side, is_greater
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import group_by

MAX_NAME_LENGTH = 100
_COMMIT_ID_LENGTH, _SHORT_ID_LENGTH = 40, 10
_CHANGE_TEMPLATES = {
    SuiteChangeKind.REMOVED_CASE: "removed",
    SuiteChangeKind.INPUTS: "its inputs or simulations changed",
    SuiteChangeKind.EXPECTATION: "its expectation for{evaluator} changed",
    SuiteChangeKind.EVALUATOR: "the evaluator{evaluator} changed",
    SuiteChangeKind.REMOVED_EVALUATOR: "no longer scored by{evaluator}",
    SuiteChangeKind.KNOWN_FAILURE: "now a known failure: {after}",
}


def format_verdict(run: Run) -> str:
    """Return the verdict of `run` in one line that contains no user's text."""
    totals = run.summary
    failures = [
        (totals["regressions"], "case", " got worse"),
        (len({group.evaluator for group in run.suite_regressions}), "score", " got worse overall"),
        (totals["errors"], "error", ""),
        (sum(bool(eval_set.error) for eval_set in run.sets), "run", " did not complete"),
        (totals["setsBelowMinScore"], "set", " below minScore"),
    ]
    scope = f"{format_count(totals['cases'], 'case')} in {format_count(totals['sets'], 'set')}"
    if run.ok and totals["failed"]:
        scope += f", {format_count(totals['failed'], 'failed case')}"
    if totals["changedTests"]:
        scope += f", {format_count(totals['changedTests'], 'changed test')}"
    if run.ok:
        return f"{'Partial run' if run.has_unchecked_failures else 'Passed'}: {scope}"
    causes = ", ".join(format_count(count, noun) + verb for count, noun, verb in failures if count)
    return f"{'Interrupted' if run.is_interrupted else 'Failed'}: {causes} ({scope})"


def format_score(
    score: float | None, limit: float | None = None, base_score: float | None = None
) -> str:
    """Return `0.50` or `1.00 -> 0.50`, precise enough to differ from `limit` and `base_score`."""
    if score is None:
        return "none"
    decimals = 2
    while limit and is_greater(limit, score) and not is_greater(limit, round(score, decimals)):
        decimals += 1
    if base_score is None or not is_greater(abs(base_score - score), 0):
        return f"{score:.{decimals}f}"
    while is_greater(base_score, score) and round(base_score, decimals) == round(score, decimals):
        decimals += 1
    return f"{base_score:.{decimals}f} -> {score:.{decimals}f}"


def format_case_score(eval_set: SetResult, case: CaseResult) -> str:
    """Return the score of `case`, and its change if all of its evaluators were compared."""
    is_comparable = set(case.compared_evaluators) in ({OVERALL}, set(case.scores))
    base_score = case.base_scores.score if case.base_scores and is_comparable else None
    return format_score(case.score, eval_set.min_scores.get(OVERALL), base_score)


def format_base_label(run: Run) -> str:
    """Return the name of the base or baseline of `run`, such as `main`, or "" without one."""
    label = run.comparison.label if run.comparison else ""
    is_commit_id = len(label) == _COMMIT_ID_LENGTH and label.isalnum()
    return label[:_SHORT_ID_LENGTH] if is_commit_id else truncate_text(label, MAX_NAME_LENGTH)


def describe_trials(run: Run, case: CaseResult, evaluator: str = OVERALL) -> str:
    """Return the scores of `case`, such as "failed 8 of 8, and passed 8 of 8 on main"."""
    text = _describe_scores(case.list_scores(evaluator))
    if run.comparison and evaluator in (OVERALL, *case.compared_evaluators) and case.base_scores:
        base_text = _describe_scores(case.list_scores(evaluator, Side.BASE))
        preposition = "in" if run.comparison.is_file else "on"
        text += f", and {base_text} {preposition} {format_base_label(run)}"
    return text


def describe_regression(run: Run, case: CaseResult) -> list[str]:
    """Return the evidence for the regression of `case`, naming evaluators where they differ."""
    texts = group_by(case.regressions, lambda evaluator: describe_trials(run, case, evaluator))
    has_all_evaluators = len(texts) == 1 and len(case.regressions) >= len(case.scores)
    lines = [
        text if has_all_evaluators or names == [OVERALL] else f"{text}  ({', '.join(names)})"
        for text, names in texts.items()
    ]
    if case.is_unconfirmed:
        lines.append("not confirmed: no rerun contradicted it, and no more reruns were possible")
    return lines


def describe_suite_regression(run: Run, regression: SuiteRegression) -> str:
    """Return the trial counts of `regression`, compared with the base or baseline of `run`."""
    subject = regression.evaluator or "The score"
    scope = f" in {regression.set_name}" if regression.set_name else ""
    worse_text = format_count(regression.worse_count, "trial")
    return (
        f"{subject}{scope}: lower than {format_base_label(run)} in {worse_text} and higher in "
        f"{regression.better_count:,}, which is unlikely to be noise"
    )


def describe_change(change: SuiteChange) -> str:
    """Return what `change` changed, without the names of its set and case."""
    evaluator = f" {change.evaluator!r}" if change.evaluator else ""
    if change.kind is SuiteChangeKind.REMOVED_SET:
        return f"the whole set was removed, with {format_count(len(change.before), 'case')}"
    if change.kind is SuiteChangeKind.MIN_SCORE:
        subject = f"minScore for{evaluator}" if evaluator else "minScore"
        if change.after is None:
            return f"{subject} {change.before:g} was removed"
        return f"{subject} was lowered from {change.before:g} to {change.after:g}"
    return _CHANGE_TEMPLATES[change.kind].format(evaluator=evaluator, after=change.after)


def describe_min_score(eval_set: SetResult, evaluator: str = OVERALL) -> str:
    """Return how `eval_set` or its `evaluator` relates to its `minScore`, or "" without one."""
    limit = eval_set.min_scores.get(evaluator)
    if limit is None or eval_set.score is None:
        return ""
    if evaluator not in eval_set.checked_min_scores:
        scope = "on a part of a set" if eval_set.is_partial else "without all evaluators"
        return f"minScore {limit:g} is not judged {scope}"
    return f"{'BELOW' if evaluator in eval_set.missed_min_scores else 'meets'} minScore {limit:g}"


def measure_decrease(case: CaseResult, evaluator: str) -> float:
    """Return the base's mean score of `case` by `evaluator`, minus the current one."""
    return fmean(case.list_scores(evaluator, Side.BASE)) - fmean(case.list_scores(evaluator))


def list_regressions(run: Run) -> list[tuple[SetResult, CaseResult]]:
    """Return the cases of `run` that regressed, the largest decrease first."""

    def measure_largest_decrease(regression: tuple[SetResult, CaseResult]) -> float:
        _, case = regression
        return max(measure_decrease(case, evaluator) for evaluator in case.regressions)

    regressions = [(eval_set, case) for eval_set, case in run.iter_cases() if case.has_regressed]
    return sorted(regressions, key=measure_largest_decrease, reverse=True)


def _describe_scores(scores: list[float]) -> str:
    count, min_score, max_score = len(scores), min(scores), max(scores)
    if set(scores) <= {0, 1}:
        if max_score:
            return f"passed {scores.count(1):,} of {count:,}"
        return f"failed {count:,} of {count:,}"
    interval = " to ".join(dict.fromkeys(f"{score:.2f}" for score in (min_score, max_score)))
    return f"scored {interval} in {format_count(count, 'trial')}"
