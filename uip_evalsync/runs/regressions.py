"""Decides from the scores so far which cases to rerun, or which regressions are confirmed.

A pure function of its arguments. `benchmarks/gate.py` measures its error rates and its cost.

Two tests share the 5% of runs in which an unchanged agent may fail:

- A *case* regresses if every current score is below every base score by more than the tolerance,
  in so many trials that noise is an unlikely cause anywhere in the suite.
- A *group*, which is one evaluator over one set or over the whole run, regresses if a sign test
  finds significantly more pairs of trials that decreased than increased.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count
from math import comb, sqrt
from statistics import NormalDist, fmean, stdev
from typing import Any, NamedTuple

from uip_evalsync.runs.scores import is_greater
from uip_evalsync.runs.settings import RunSettings
from uip_evalsync.values import group_by

_CASE_ALPHA = 0.015
_GROUP_ALPHA = 0.032
# A baseline file has a fixed number of trials, so the case test gets the larger share.
_FILE_CASE_ALPHA = 0.025
_FILE_GROUP_ALPHA = 0.012

# The total trial counts at which a case is checked. Each one starts the engine once.
_CASE_CHECKPOINTS = (2, 4)
_FILE_CASE_CHECKPOINTS = (3, 7, 18)
_MIN_CASE_TRIALS = 4
# For each analysis of a group: its number of reruns, and the fraction of the critical z-score below
# which the decrease is dismissed as noise.
_INTERIM_ANALYSES = ((0, 0.0), (1, 0.2), (3, 0.45), (7, 1.0))
# Against a file, the number of flaky cases is estimated from those that changed, which is one in
# three if pass rates are uniform. The constant covers cases that rarely pass, and so rarely change.
_FLAKY_PER_CHANGED = 3
_MIN_FLAKY_COUNT = 50

type CaseKey = Any
"""Any hashable value by which the caller identifies a case."""
type Reruns = dict[CaseKey, int]
"""By case, the trials to add on the current side and, if possible, on the base."""


class Sample(NamedTuple):
    """The scores of one case from one evaluator, in the order of their trials."""

    case_index: CaseKey
    set_index: int
    evaluator: str
    base_scores: Sequence[float]
    current_scores: Sequence[float]
    can_rerun: bool = True


class GroupRegression(NamedTuple):
    evaluator: str
    set_index: int | None
    """None for the whole run."""
    worse_count: int
    better_count: int


class Verdict(NamedTuple):
    confirmed_samples: Sequence[Sample]
    unconfirmed_samples: Sequence[Sample]
    """Regressions that no rerun contradicted, but for which no more reruns are possible."""
    group_regressions: Sequence[GroupRegression]


def decide_next_step(samples: Sequence[Sample], settings: RunSettings) -> Reruns | Verdict:
    """Return the trials to add to `samples`, or the verdict once none are needed or allowed."""
    changed_samples = [sample for sample in samples if any(_count_signs(sample, settings))]
    candidates = [sample for sample in samples if _is_separated(sample, settings)]
    candidates.sort(key=lambda sample: fmean(sample.current_scores) - fmean(sample.base_scores))
    confirmed_samples = [
        sample
        for sample in changed_samples
        if _has_repeated_decrease(sample, settings, len(samples))
    ]
    unconfirmed_samples: list[Sample] = []
    targets: list[tuple[Sample, int]] = []

    # As in Benjamini and Hochberg's procedure, many candidates need less evidence each.
    candidate_count = len({sample.case_index for sample in candidates})
    compute_required_count = partial(
        _compute_required_count, settings, len(samples), len(changed_samples)
    )
    checkpoints = _CASE_CHECKPOINTS if settings.can_rerun_base else _FILE_CASE_CHECKPOINTS
    for sample in candidates:
        if len(sample.current_scores) >= compute_required_count(sample, candidate_count):
            confirmed_samples.append(sample)
        elif not _has_repeated_decrease(sample, settings, len(samples)):
            unconfirmed_samples.append(sample)
            # Enough to confirm the case even if most other candidates are noise.
            required_count = compute_required_count(sample, max(candidate_count // 8, 1))
            totals = (total for total in checkpoints if total > len(sample.current_scores))
            targets.append((sample, min([*totals, required_count])))

    # A case that is confirmed by itself must not also count as a group's decrease.
    confirmed_cases = {sample.case_index for sample in confirmed_samples}
    other_samples = [
        sample for sample in changed_samples if sample.case_index not in confirmed_cases
    ]
    group_regressions, group_targets = _test_groups(samples, other_samples, settings)
    if not (confirmed_samples or group_regressions):
        targets += group_targets
    reruns = _allocate_reruns(targets, samples, settings)
    return reruns or Verdict(confirmed_samples, unconfirmed_samples, group_regressions)


def _compute_required_count(
    settings: RunSettings,
    sample_count: int,
    changed_count: int,
    sample: Sample,
    candidate_count: int,
) -> int:
    """Return the number of current trials that confirm the regression of `sample`.

    Of the run's `sample_count` samples, `changed_count` differ between the sides, and those of
    `candidate_count` cases may have regressed.
    """
    totals, base_count = count(_MIN_CASE_TRIALS), len(sample.base_scores)
    if settings.can_rerun_base:
        # For an unchanged agent, all orders of the two sides' scores are equally likely.
        min_odds = sample_count / (_CASE_ALPHA * candidate_count)
        return next(total for total in totals if comb(2 * total, total) >= min_odds)
    flaky_count = _MIN_FLAKY_COUNT + _FLAKY_PER_CHANGED * max(changed_count - candidate_count, 0)
    min_odds = flaky_count / (_FILE_CASE_ALPHA * candidate_count)
    # The odds against a flaky case, with a uniformly distributed pass rate, passing `base_count`
    # trials and then failing `total`.
    return next(
        total
        for total in totals
        if (total + base_count + 1) * comb(total + base_count, base_count) >= min_odds
    )


def _is_separated(sample: Sample, settings: RunSettings) -> bool:
    """Return whether each current score of `sample` is below each base score by the tolerance."""
    gap = min(sample.base_scores) - max(sample.current_scores)
    if gap > 0 and not settings.can_rerun_base and len(sample.current_scores) > 1:
        # A file's score may be a noisy judge's outlier, and cannot be sampled again.
        gap -= 2 * stdev(sample.current_scores)
    return is_greater(gap, settings.tolerance)


def _has_repeated_decrease(sample: Sample, settings: RunSettings, sample_count: int) -> bool:
    """Return whether `sample`, one of `sample_count`, shows a decrease in its repeats alone."""
    z_score = _compute_z_score(*_count_signs(sample, settings))
    return (
        z_score > 0
        and NormalDist().cdf(-z_score) * sample_count < _CASE_ALPHA / 5
        and is_greater(fmean(sample.base_scores) - fmean(sample.current_scores), settings.tolerance)
    )


def _count_signs(sample: Sample, settings: RunSettings, rerun_count: int = 0) -> tuple[int, int]:
    """Count the pairs of `sample` that decreased and increased, up to `rerun_count` reruns."""
    worse_count = better_count = 0
    current_scores = sample.current_scores[: settings.repeat + rerun_count]
    for base_score, current_score in zip(sample.base_scores, current_scores, strict=False):
        if base_score != current_score:
            worse_count += is_greater(base_score - current_score, settings.tolerance)
            better_count += is_greater(current_score - base_score, settings.tolerance)
    return worse_count, better_count


def _compute_z_score(worse_count: int, better_count: int) -> float:
    """Return the continuity-corrected z-score of a sign test of `worse_count` to `better_count`."""
    return (worse_count - better_count - 1) / sqrt(worse_count + better_count or 1)


def _test_groups(
    samples: Sequence[Sample], changed_samples: Sequence[Sample], settings: RunSettings
) -> tuple[list[GroupRegression], list[tuple[Sample, int]]]:
    """Return the regressed groups of `changed_samples`, and the trial counts that others need.

    Cases whose scores increased are rerun like those that decreased, so that the test has no bias.
    """
    analyses = _INTERIM_ANALYSES if settings.can_rerun_base else _INTERIM_ANALYSES[:1]
    total_alpha = _GROUP_ALPHA if settings.can_rerun_base else _FILE_GROUP_ALPHA
    regressions: list[GroupRegression] = []
    targets: list[tuple[Sample, int]] = []
    set_keys = {(sample.evaluator, sample.set_index) for sample in samples}
    evaluator_count = len({evaluator for evaluator, _ in set_keys})
    groups: dict[tuple[str, int | None], list[Sample]]
    groups = group_by(changed_samples, lambda sample: (sample.evaluator, None))
    if len(set_keys) > evaluator_count:  # the sets' groups get half of alpha
        groups |= group_by(changed_samples, lambda sample: (sample.evaluator, sample.set_index))
        total_alpha /= 2
    for (evaluator, set_index), members in groups.items():
        if any(group.evaluator == evaluator and group.set_index is None for group in regressions):
            continue
        group_count = evaluator_count if set_index is None else len(set_keys)
        critical_z = -NormalDist().inv_cdf(total_alpha / group_count / len(analyses))
        for rerun_count, dismissal_fraction in analyses:
            trial_count = settings.repeat + rerun_count
            if any(len(sample.current_scores) < trial_count for sample in members):
                targets += ((sample, trial_count) for sample in members)
                break
            signs = [_count_signs(sample, settings, rerun_count) for sample in members]
            worse_count, better_count = map(sum, zip(*signs, strict=True))
            z_score = _compute_z_score(worse_count, better_count)
            if z_score >= critical_z:
                regressions.append(GroupRegression(evaluator, set_index, worse_count, better_count))
            if not dismissal_fraction * critical_z <= z_score < critical_z:
                break
    return regressions, targets


def _allocate_reruns(
    targets: Sequence[tuple[Sample, int]], samples: Sequence[Sample], settings: RunSettings
) -> Reruns:
    """Return the reruns that reach the total trial counts in `targets`, within `max_reruns`.

    A budget that is too small is spread evenly, in the order of `targets`.
    """
    requested_counts: Reruns = {}
    for sample, trial_count in targets:
        missing_count = trial_count - len(sample.current_scores)
        if sample.can_rerun and missing_count > requested_counts.get(sample.case_index, 0):
            requested_counts[sample.case_index] = missing_count
    if settings.max_reruns is None:
        return requested_counts
    trial_counts = {sample.case_index: len(sample.current_scores) for sample in samples}
    used_count = sum(trial_counts.values()) - settings.repeat * len(trial_counts)
    side_count = 2 if settings.can_rerun_base else 1
    budget = settings.max_reruns // side_count - used_count
    counts: Reruns = {}
    for trial_number in range(1, max(requested_counts.values(), default=0) + 1):
        for case_index, missing_count in requested_counts.items():
            if budget > 0 and trial_number <= missing_count:
                counts[case_index] = trial_number
                budget -= 1
    return counts
