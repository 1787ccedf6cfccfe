"""The pure gate: its decisions, and its error rates on seeded simulations."""

from copy import replace
from pathlib import Path

import pytest

from gate_simulation import SHAPES, break_one_case, decrease_mean_score, keep_means, measure_gate
from uip_evalsync.runs.regressions import Sample, Verdict, decide_next_step
from uip_evalsync.runs.settings import RunSettings

BASE_SETTINGS = RunSettings(tolerance=0.1)
BASELINE_SETTINGS = replace(BASE_SETTINGS, baseline=Path("before.json"))
PASSING_VERDICT = Verdict([], [], [])


def build_samples(*score_pairs, set_size=1000):
    return [
        Sample(index, index // set_size, "Same", base_scores, current_scores)
        for index, (base_scores, current_scores) in enumerate(score_pairs)
    ]


def run_gate(score_pairs, settings, **options):
    """Return the verdict and each batch of reruns, for cases whose scores never vary."""
    samples = build_samples(
        *(([old_score], [new_score]) for old_score, new_score in score_pairs), **options
    )
    batches = []
    while not isinstance(step := decide_next_step(samples, settings), Verdict):
        batches.append(step)
        for index, count in step.items():
            sample = samples[index]
            sample.current_scores.extend(sample.current_scores[:1] * count)
            sample.base_scores.extend(sample.base_scores[:1] * count * settings.can_rerun_base)
    return step, batches


@pytest.mark.parametrize("settings", [BASE_SETTINGS, BASELINE_SETTINGS])
def test_unchanged_and_improved_cases_are_not_rerun(settings):
    assert run_gate([(1, 1), (0, 0), (0, 1), (0.8, 0.7)], settings) == (PASSING_VERDICT, [])


@pytest.mark.parametrize("settings", [BASE_SETTINGS, BASELINE_SETTINGS])
@pytest.mark.parametrize("case_count", [1, 5000])
def test_broken_case_is_confirmed_alone_in_four_batches(settings, case_count):
    verdict, batches = run_gate([(1, 0)] + [(1, 1)] * (case_count - 1), settings)

    assert [sample.case_index for sample in verdict.confirmed_samples] == [0]
    assert (verdict.unconfirmed_samples, verdict.group_regressions) == ([], [])
    assert 2 <= len(batches) <= 4
    assert all(batch.keys() == {0} for batch in batches)


@pytest.mark.parametrize(
    ("settings", "base_scores", "current_scores"),
    [
        (BASE_SETTINGS, [1, 1], [0, 1]),
        (BASE_SETTINGS, [1, 0], [0, 0]),
        (BASELINE_SETTINGS, [1], [0, 0, 1]),
    ],
)
def test_one_contradicting_rerun_dismisses_case(settings, base_scores, current_scores):
    assert (
        decide_next_step(build_samples((base_scores, current_scores), ([0], [1])), settings)
        == PASSING_VERDICT
    )


def test_tolerance_against_file_widens_with_judge_noise():
    assert (
        decide_next_step(build_samples(([0.9], [0.5, 0.7, 0.3])), BASELINE_SETTINGS)
        == PASSING_VERDICT
    )
    assert decide_next_step(build_samples(([0.9], [0.5, 0.55, 0.45])), BASELINE_SETTINGS) == {0: 4}


def test_broken_agent_needs_fewer_trials_per_case_than_one_broken_case():
    _, one_case_batches = run_gate([(1, 0)] + [(1, 1)] * 499, BASELINE_SETTINGS)
    verdict, all_case_batches = run_gate([(1, 0)] * 500, BASELINE_SETTINGS)

    assert len(verdict.confirmed_samples) == 500
    assert sum(batch[0] for batch in all_case_batches) * 5 < sum(
        batch[0] for batch in one_case_batches
    )


@pytest.mark.parametrize(
    ("settings", "calls_per_rerun"), [(BASE_SETTINGS, 2), (BASELINE_SETTINGS, 1)]
)
@pytest.mark.parametrize("max_reruns", [0, 1, 7])
def test_uncontradicted_regressions_fail_at_max_reruns(settings, calls_per_rerun, max_reruns):
    verdict, batches = run_gate([(1, 0), (1, 0.5)], replace(settings, max_reruns=max_reruns))

    assert sum(sum(batch.values()) for batch in batches) == max_reruns // calls_per_rerun
    assert [sample.case_index for sample in verdict.unconfirmed_samples] == [0, 1]


def test_case_that_cannot_be_rerun_is_unconfirmed():
    samples = [Sample(0, 0, "Same", [1], [0], can_rerun=False)]

    assert decide_next_step(samples, BASELINE_SETTINGS) == Verdict([], samples, [])


def test_high_repeat_confirms_case_that_passes_some_trials():
    samples = build_samples(([1] * 30, [1, 0, 0] * 10), ([1] * 30, [1] * 30))

    assert decide_next_step(samples, replace(BASE_SETTINGS, repeat=30)) == Verdict(
        samples[:1], [], []
    )


def test_increase_in_one_set_does_not_hide_regression_in_another():
    worse_scores, better_scores = ([1, 1, 1, 1], [0, 1, 0, 0]), ([0, 1, 0, 0], [1, 1, 1, 1])
    samples = build_samples(*[worse_scores] * 10, *[better_scores] * 10, set_size=10)

    [regression] = decide_next_step(samples, replace(BASE_SETTINGS, repeat=4)).group_regressions

    assert regression == ("Same", 0, 30, 0)


@pytest.mark.parametrize("shape_name", ["20 cases", "100 cases", "100 cases, graded judge"])
@pytest.mark.parametrize(("can_rerun_base", "max_cost"), [(True, 3.3), (False, 1.3)])
def test_simulated_error_rates_and_cost(shape_name, can_rerun_base, max_cost):
    def measure_rates(change, suite_count):
        shape = SHAPES[shape_name]
        return measure_gate(shape, change, can_rerun_base=can_rerun_base, suite_count=suite_count)

    unchanged_rates = measure_rates(keep_means, 100)

    assert unchanged_rates.failure_rate <= 0.05
    assert unchanged_rates.cost <= max_cost
    assert measure_rates(break_one_case, 20).failure_rate >= 0.95
    if can_rerun_base and SHAPES[shape_name].case_count == 100:
        assert measure_rates(decrease_mean_score, 40).failure_rate >= 0.9
