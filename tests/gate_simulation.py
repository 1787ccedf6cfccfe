"""Simulates the gate on agents whose noise is known, for the tests and `benchmarks/gate.py`."""

import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from uip_evalsync.runs.regressions import Sample, Verdict, decide_next_step
from uip_evalsync.runs.settings import RunSettings


def draw_typical_mean(rng):
    """Return a case's mean score: 65% of cases always pass, 10% never do, and 25% are flaky."""
    return rng.choices([1, 0, rng.uniform(0.1, 0.9)], [65, 10, 25])[0]


def draw_binary_score(rng, mean):
    return float(rng.random() < mean)


def draw_graded_score(rng, mean):
    return min(1.0, max(0.0, rng.gauss(mean, 0.15))) if 0 < mean < 1 else float(mean)


def draw_coarse_score(rng, mean):
    return round(draw_graded_score(rng, mean) * 4) / 4


class Shape(NamedTuple):
    case_count: int = 100
    draw_mean: Callable = draw_typical_mean
    draw_score: Callable = draw_binary_score
    evaluator_count: int = 1
    is_correlated: bool = True
    """All evaluators give a trial the same score."""
    set_size: int = 10**6
    repeat: int = 1


SHAPES = {
    **{f"{count:,} cases": Shape(count) for count in (5, 20, 100, 1000, 5000)},
    **{
        f"{count:,} cases, graded judge": Shape(count, draw_score=draw_graded_score)
        for count in (20, 100, 1000)
    },
    "judge with 5 grades": Shape(draw_score=draw_coarse_score),
    "no noise": Shape(draw_mean=lambda rng: float(rng.random() < 0.9)),
    "every case flaky": Shape(draw_mean=lambda rng: rng.uniform(0.1, 0.9)),
    "every case flaky, graded judge": Shape(
        draw_mean=lambda rng: rng.uniform(0.1, 0.9), draw_score=draw_graded_score
    ),
    "every case fails 2% of trials": Shape(draw_mean=lambda rng: 0.98),
    "10% of cases pass 5% of trials": Shape(draw_mean=lambda rng: rng.choice([1] * 9 + [0.05])),
    "4 evaluators that fail together": Shape(evaluator_count=4),
    "4 independent evaluators": Shape(evaluator_count=4, is_correlated=False),
    "20 sets of 5 cases": Shape(set_size=5),
    "--repeat 3": Shape(repeat=3),
}


def keep_means(rng, means):
    return means, means


def break_one_case(rng, means):
    """Return two copies of `means`, in which the first case always passes and always fails."""
    return [1, *means[1:]], [0, *means[1:]]


def decrease_mean_score(rng, means):
    """Return `means`, and a copy whose mean is 0.1 lower, by at most 0.5 for each case."""
    lowered_means, remaining_decrease = list(means), len(means) / 10
    for index in sorted(range(len(means)), key=lambda index: (-means[index], rng.random())):
        decrease = min(0.5, means[index], remaining_decrease)
        lowered_means[index] -= decrease
        remaining_decrease -= decrease
    return means, lowered_means


class Rates(NamedTuple):
    failure_rate: float
    """For `break_one_case`, only a verdict that names the case counts."""
    cost: float
    """The mean number of agent calls, in runs of the suite."""
    max_batch_count: int


def measure_gate(shape, change_means, *, can_rerun_base, suite_count, seed=1):
    rng = random.Random(seed)
    settings = RunSettings(None if can_rerun_base else Path("before.json"), repeat=shape.repeat)
    results = [simulate_run(rng, shape, change_means, settings) for _ in range(suite_count)]
    failures, costs, batch_counts = zip(*results, strict=True)
    return Rates(fmean(failures), fmean(costs), max(batch_counts))


def simulate_run(rng, shape, change_means, settings):
    """Return whether the gate failed, its cost, and its number of batches of reruns."""
    base_means, current_means = change_means(
        rng, [shape.draw_mean(rng) for _ in range(shape.case_count)]
    )
    cases = [
        [
            Sample(index, index // shape.set_size, str(evaluator), [], [])
            for evaluator in range(shape.evaluator_count)
        ]
        for index in range(shape.case_count)
    ]

    def add_trials(counts, side, means):
        for index, trial_count in counts.items():
            for _ in range(trial_count):
                score = shape.draw_score(rng, means[index])
                for sample in cases[index]:
                    getattr(sample, f"{side}_scores").append(score)
                    score = score if shape.is_correlated else shape.draw_score(rng, means[index])

    samples = [sample for case in cases for sample in case]
    step = dict.fromkeys(range(shape.case_count), shape.repeat)
    call_count, batch_count = 0, -1
    while not isinstance(step, Verdict):
        add_trials(step, "current", current_means)
        if settings.can_rerun_base or not call_count:
            add_trials(step, "base", base_means)
        call_count += sum(step.values()) * (2 if settings.can_rerun_base else 1)
        batch_count += 1
        step = decide_next_step(samples, settings)
    has_failed = any(step)
    if change_means is break_one_case:
        has_failed = any(sample.case_index == 0 for sample in step.confirmed_samples)
    return has_failed, call_count / shape.case_count, batch_count
