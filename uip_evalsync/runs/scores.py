"""Trials, and the scores of cases and sets, which are all derived from trials.

The name of a field in camel case, or its `name`, is its key in a run's JSON.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct, field

from uip_evalsync.runs.metrics import (
    ConfusionMatrix,
    Metric,
    Prediction,
    build_confusion_matrix,
    compute_metric,
)
from uip_evalsync.values import Json

DEFAULT_PASS_SCORE = 0.5
"""A case that scores less is reported as failed, unless its set has a `minScore`."""
OVERALL = ""
"""The evaluator name that denotes the score of a whole case or set."""

# In floating point, 0.8 - 0.7 is more than 0.1, and the mean of three 0.7s is less than 0.7.
_EPSILON = 5e-10


def is_greater(left: float, right: float) -> bool:
    """Return whether `left` exceeds `right` by more than a rounding error."""
    return left - right > _EPSILON


def parse_min_score(value: Json) -> Mapping[str, float]:
    """Return the `minScore` in `value` by evaluator. A number has the key `OVERALL`."""
    return {OVERALL: value} if isinstance(value, int | float) else value or {}


class Side(StrEnum):
    CURRENT = "current"
    BASE = "base"


class ToolCall(Struct, frozen=True):
    name: str
    arguments: Json = None


class Trial(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One execution of one case. Mappings are keyed by evaluator name."""

    scores: Mapping[str, float] = {}
    overall_score: float | None = field(default=None, name="score")
    """Used only if `scores` is empty, where the service reports a single score."""
    error: str = ""
    output: Json = None
    reasons: Mapping[str, str] = {}
    predictions: Mapping[str, Prediction] = {}
    tool_calls: tuple[ToolCall, ...] | None = None
    """None where the engine does not report them."""
    log: str = ""
    duration: float | None = None
    """In seconds."""
    side: Side = Side.CURRENT
    is_rerun: bool = field(default=False, name="rerun")
    """Whether the gate requested it to confirm a change. It then counts in no score."""
    is_retried: bool = field(default=False, name="retried")
    """Whether it crashed and `--retries` replaced it. It is then ignored."""

    @property
    def score(self) -> float:
        """The mean of its evaluators' scores, or 0 for an error."""
        if self.error:
            return 0.0
        if not self.scores:
            return self.overall_score or 0.0
        return sum(self.scores.values()) / len(self.scores)

    def get_score(self, evaluator: str) -> float:
        """Return the score from `evaluator`, which may be `OVERALL`. An error scores 0."""
        return self.scores.get(evaluator, 0.0) if evaluator else self.score


class Scores(NamedTuple):
    """The scores of a case or a set on one side."""

    score: float | None
    """None if there are only errors."""
    scores: Mapping[str, float]
    """The score from each evaluator, by its name."""

    def get_score(self, evaluator: str) -> float | None:
        """Return the score from `evaluator`, which may be `OVERALL`, or None if it gave none."""
        return self.scores.get(evaluator) if evaluator else self.score


class SourceLine(Struct, frozen=True):
    file: str
    line: int
    label: str
    """As shown to the user, such as `suite.yaml:3:5` or a cell of a sheet."""


class Evaluator(Struct, frozen=True, rename="camel"):
    name: str
    fingerprint: str = ""
    """A hash of its type and settings. Empty if unknown."""
    metric: Metric | None = None
    """For a classification evaluator, what replaces the mean of its cases."""
    aggregators: Mapping[str, Metric] = {}
    renamed_from: str | None = None


class CaseResult(Struct, frozen=True, dict=True, rename="camel", omit_defaults=True):
    """An evaluation and its trials. Secrets are hidden in all of it."""

    name: str
    inputs: Json = None
    expected: Mapping[str, Json] = {}
    """For each evaluator that scores the case, what it compares with."""
    fingerprint: str = ""
    """A hash of what the agent receives: inputs and simulations. Empty if unknown."""
    tags: tuple[str, ...] = ()
    known_failure: str = ""
    renamed_from: str | None = None
    source: SourceLine | None = None
    trials: tuple[Trial, ...] = ()
    """Of both sides. Those from a baseline file have only the scores that are comparable."""
    is_new: bool = field(default=False, name="new")
    """Whether the base or baseline lacks it."""
    regressions: tuple[str, ...] = ()
    """The evaluators for which the gate found a regression. May contain `OVERALL`."""
    is_unconfirmed: bool = field(default=False, name="unconfirmed")
    """Whether the reruns of its regression ended at `--max-reruns`, or were not possible."""

    def list_trials(
        self, side: Side = Side.CURRENT, *, include_reruns: bool = False
    ) -> list[Trial]:
        """Return the trials of `side` that count in scores, and reruns if `include_reruns`."""
        return [
            trial
            for trial in self.trials
            if trial.side is side
            and not trial.is_retried
            and (include_reruns or not trial.is_rerun)
        ]

    @cached_property
    def worst_trial(self) -> Trial:
        """The trial that a report shows: an error, or else the lowest score."""
        trials = self.list_trials() or [Trial()]
        return min(trials, key=lambda trial: (not trial.error, trial.score))

    @property
    def error(self) -> str:
        return self.worst_trial.error

    @cached_property
    def current_scores(self) -> Scores:
        return Scores(None, {}) if self.error else _average_trials(self.list_trials())

    @cached_property
    def base_scores(self) -> Scores | None:
        """The mean scores of the base's trials, or None if the case was not compared."""
        trials = self.list_trials(Side.BASE)
        return _average_trials(trials) if trials else None

    @property
    def score(self) -> float | None:
        return self.current_scores.score

    @property
    def scores(self) -> Mapping[str, float]:
        return self.current_scores.scores

    @property
    def has_regressed(self) -> bool:
        return bool(self.regressions)

    @property
    def compared_evaluators(self) -> list[str]:
        """The evaluators that scored both sides, or `[OVERALL]` if a side has only one score."""
        if self.base_scores is None or self.score is None:
            return []
        if self.base_scores.score is None:
            return list(self.scores) or [OVERALL]
        return [name for name in self.scores if name in self.base_scores.scores] or [OVERALL]

    def list_scores(self, evaluator: str, side: Side = Side.CURRENT) -> list[float]:
        """Return the score from `evaluator` in each trial of `side`, including reruns."""
        return [trial.get_score(evaluator) for trial in self.list_trials(side, include_reruns=True)]

    def is_flaky(self, tolerance: float) -> bool:
        """Return whether the current side's trials differ by more than `tolerance`."""
        if len(self.trials) == 1:
            return False
        if any(trial.is_retried and trial.side is Side.CURRENT for trial in self.trials):
            return not self.error
        samples = (self.list_scores(evaluator) for evaluator in (OVERALL, *self.scores))
        return any(is_greater(max(scores) - min(scores), tolerance) for scores in samples if scores)

    def is_improved(self, tolerance: float) -> bool:
        """Return whether an evaluator's current scores all exceed its base's by `tolerance`."""
        gaps = (
            min(self.list_scores(name)) - max(self.list_scores(name, Side.BASE))
            for name in self.compared_evaluators
        )
        return not self.has_regressed and any(is_greater(gap, tolerance) for gap in gaps)

    @property
    def has_single_pair(self) -> bool:
        """Whether each side has exactly one trial, so that a difference may be noise."""
        return all(len(self.list_trials(side, include_reruns=True)) == 1 for side in Side)


class SetComparison(NamedTuple):
    """A set's scores on both sides, over only the cases and evaluators that both have."""

    base_scores: Scores
    current_scores: Scores


class SetResult(Struct, frozen=True, dict=True, rename="camel"):
    """An eval set with the results of its cases."""

    name: str
    process: str
    """Its folder and name, or its key."""
    manifest: str
    """The manifest's path, with forward slashes."""
    environment: str | None = ""
    """None if unknown, as in a file of format 1."""
    evaluators: tuple[Evaluator, ...] = ()
    cases: tuple[CaseResult, ...] = ()
    min_scores: Mapping[str, float] = field(default_factory=dict, name="minScore")
    is_partial: bool = field(default=False, name="partial")
    """Whether only some of its cases were selected, so `min_scores` is not checked."""
    excluded_evaluators: tuple[str, ...] = ()
    skipped_cases: tuple[str, ...] = ()
    """The cases that `--skip-unsupported` omitted."""
    renamed_from: str | None = None
    run_id: str | None = None
    """The id of its run on the service."""
    error: str = ""
    """Why the run of the whole set did not complete."""

    @cached_property
    def counted_cases(self) -> list[CaseResult]:
        """Its cases except known failures, which count in no score and fail nothing."""
        return [case for case in self.cases if not case.known_failure]

    @cached_property
    def current_scores(self) -> Scores:
        rows = [(case, case.scores or case.expected) for case in self.counted_cases]
        return self._aggregate_scores(rows, Side.CURRENT)

    @cached_property
    def comparison(self) -> SetComparison | None:
        """The scores of both sides over the compared cases, or None if none was compared."""
        # A file of format 1 has no predictions, and accuracy must not replace a metric.
        unknown_metrics = {
            name
            for name in self.metrics
            for trial in self._list_trials(Side.BASE)
            if name in trial.scores and name not in trial.predictions
        }
        rows = [
            (case, names)
            for case in self.counted_cases
            if (names := set(case.compared_evaluators) - unknown_metrics)
        ]
        scores = (self._aggregate_scores(rows, side) for side in (Side.BASE, Side.CURRENT))
        return SetComparison(*scores) if rows else None

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metric of each classification evaluator."""
        return {
            evaluator.name: evaluator.metric for evaluator in self.evaluators if evaluator.metric
        }

    @property
    def score(self) -> float | None:
        return self.current_scores.score

    @property
    def scores(self) -> Mapping[str, float]:
        return self.current_scores.scores

    @cached_property
    def aggregators(self) -> dict[str, float | ConfusionMatrix]:
        """The results of its evaluators' `aggregators`, keyed `EVALUATOR::TYPE`."""
        results: dict[str, float | ConfusionMatrix] = {}
        for evaluator in self.evaluators:
            name = evaluator.name
            trials = self._list_trials(Side.CURRENT) if evaluator.aggregators else ()
            predictions = [trial.predictions[name] for trial in trials if name in trial.predictions]
            if not predictions:
                continue
            for label, metric in evaluator.aggregators.items():
                is_matrix = label == "confusion_matrix"
                aggregate = build_confusion_matrix if is_matrix else compute_metric
                results[f"{name}::{label}"] = aggregate(metric, predictions)
        return results

    @property
    def min_score(self) -> Json:
        """`min_scores` as a manifest has it: a number, a mapping or None."""
        return self.min_scores.get(OVERALL, dict(self.min_scores) or None)

    @property
    def applicable_min_scores(self) -> dict[str, float]:
        """The entries of `min_scores` that apply to the selected cases and evaluators."""
        omitted_names = {OVERALL, *self.excluded_evaluators} if self.excluded_evaluators else set()
        limits = {} if self.is_partial else self.min_scores
        return {name: limit for name, limit in limits.items() if name not in omitted_names}

    @property
    def checked_min_scores(self) -> dict[str, float]:
        return {} if self.score is None else self.applicable_min_scores

    @cached_property
    def missed_min_scores(self) -> dict[str, float]:
        """The entries of `checked_min_scores` whose threshold exceeds the set's score."""
        scores = {**self.scores, OVERALL: self.score or 0.0}
        return {
            name: threshold
            for name, threshold in self.checked_min_scores.items()
            if is_greater(threshold, scores.get(name, threshold))
        }

    @property
    def is_below_min_score(self) -> bool:
        return bool(self.missed_min_scores)

    @property
    def is_complete(self) -> bool:
        """Whether the run selected all of the set's cases and evaluators."""
        return not (self.is_partial or self.excluded_evaluators)

    @property
    def has_errors(self) -> bool:
        return bool(self.error) or any(case.error for case in self.counted_cases)

    @property
    def fails_gate(self) -> bool:
        return self.is_below_min_score or any(case.has_regressed for case in self.cases)

    def is_case_passing(self, case: CaseResult) -> bool:
        """Return whether `case` has no error or regression, and meets `min_scores`."""
        if case.score is None or case.has_regressed:
            return False
        scores = {**case.scores, OVERALL: case.score}
        limits = {name: limit for name, limit in self.min_scores.items() if name in scores}
        limits = limits or {OVERALL: DEFAULT_PASS_SCORE}
        return not any(is_greater(limit, scores[name]) for name, limit in limits.items())

    def is_case_failed(self, case: CaseResult) -> bool:
        """Return whether `case` is not passing, and is not a known failure."""
        return not (case.known_failure or self.is_case_passing(case))

    def _list_trials(self, side: Side) -> list[Trial]:
        return [trial for case in self.counted_cases for trial in case.list_trials(side)]

    def _aggregate_scores(
        self, rows: Sequence[tuple[CaseResult, Collection[str]]], side: Side
    ) -> Scores:
        """Return the scores of `side` for `rows`, each a case and the evaluators to count.

        An error counts as 0, since a crash must not raise a mean.
        """
        case_means: dict[str, list[float]] = defaultdict(list)
        predictions: dict[str, list[Prediction]] = defaultdict(list)
        scored_trials: list[Trial] = []
        for case, evaluators in rows:
            trials = case.list_trials(side)
            scored_trials += (trial for trial in trials if not trial.error)
            for name in {OVERALL, *evaluators}:
                case_means[name].append(fmean([trial.get_score(name) for trial in trials] or [0]))
                if name in self.metrics:
                    predictions[name] += (_get_prediction(case, trial, name) for trial in trials)
        if not scored_trials:
            return Scores(None, {})
        scores = {name: fmean(case_means[name]) for name in sorted(case_means)}
        overall_score = scores.pop(OVERALL)
        if not (scores and all(trial.scores for trial in scored_trials)):
            return Scores(overall_score, {})
        for name, evaluator_predictions in predictions.items():
            scores[name] = compute_metric(self.metrics[name], evaluator_predictions)
        return Scores(fmean(scores.values()), scores)


def _average_trials(trials: Sequence[Trial]) -> Scores:
    """Return the mean scores of `trials`, in which an error counts as 0 unless all are errors."""
    if all(trial.error for trial in trials):
        return Scores(None, {})
    if len(trials) == 1:
        return Scores(trials[0].score, trials[0].scores)
    names = sorted({name for trial in trials for name in trial.scores})
    scores = {name: fmean(trial.get_score(name) for trial in trials) for name in names}
    return Scores(fmean(trial.score for trial in trials), scores)


def _get_prediction(case: CaseResult, trial: Trial, evaluator: str) -> Prediction:
    """Return the prediction of `evaluator` in `trial`, of `case`. An error predicts no class."""
    if evaluator in trial.predictions:
        return trial.predictions[evaluator]
    criteria = case.expected.get(evaluator)
    expected_class = str(criteria.get("expectedClass")) if type(criteria) is dict else ""
    return Prediction(expected_class, actual="")
