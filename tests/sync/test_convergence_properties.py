"""Convergence for random live states and manifests, under injected faults."""

import threading
from itertools import count
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from budget import limit_examples
from fakes.server import DISCONNECT
from fakes.service import build_problem_response
from invariants import MAX_DELETES_FLAGS, check_invariants
from scenarios import generate_scenario
from uip_evalsync.client.retry import MAX_ATTEMPTS
from workspace import MANIFEST, PROCESS_KEY_FLAGS

SEEDS = st.integers(0, 2**32).map(Random)
APPLY_ARGUMENTS = ("apply", "--plan", "plan.json", *MAX_DELETES_FLAGS)
# Pairs of a response and whether the request takes effect regardless.
FAULTS = (
    (build_problem_response(429), False),
    (build_problem_response(429, headers={"Retry-After": "0.01"}), False),
    (build_problem_response(500), False),
    (build_problem_response(503), False),
    (DISCONNECT, False),
    (build_problem_response(502), True),
    (build_problem_response(504), True),
    (DISCONNECT, True),
)


@limit_examples(4)  # the tests with faults check the same invariants
@given(SEEDS)
def test_apply_converges_and_its_backup_restores(rng):
    with check_invariants(rng) as (scenario, _):
        scenario.project.run_cli(*APPLY_ARGUMENTS)


@limit_examples(8)
@given(SEEDS)
def test_undo_reverses_any_apply(rng):
    with check_invariants(rng, uses_undo=True) as (scenario, _):
        scenario.project.run_cli(*APPLY_ARGUMENTS)


@limit_examples(8)
@given(SEEDS)
def test_pulled_manifest_applies_without_a_record_or_history(rng):
    with generate_scenario(rng) as scenario:
        scenario.project.overwrites_edits = False
        scenario.project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST, "--force")
        scenario.project.apply_manifests()


@limit_examples(8)
@given(SEEDS)
def test_apply_converges_under_faults_at_any_request(rng):
    with check_invariants(rng) as (scenario, _):
        fault_rate = rng.choice((0.05, 0.2, 0.5, 0.7))
        faults = [rng.choice(FAULTS) if rng.random() < fault_rate else None for _ in range(100)]
        request_counter = count()

        def inject_fault(request, proceed):
            response, takes_effect = faults[next(request_counter) % len(faults)] or (None, True)
            real_response = proceed() if takes_effect else None
            return response or real_response

        scenario.service.interceptors.append(inject_fault)
        result = scenario.project.run_cli(*APPLY_ARGUMENTS, expected_code=None)
        scenario.service.interceptors.clear()
        if result.exit_code:
            assert (
                result.exit_code == 1
                and sum(map(bool, faults[: next(request_counter)])) >= MAX_ATTEMPTS
            )
            scenario.project.run_cli(*APPLY_ARGUMENTS)


@limit_examples(3)
@given(SEEDS)
def test_apply_resumes_from_its_plan_after_kill_at_any_request(rng):
    with check_invariants(rng) as (scenario, plan):
        last_request_index = len(scenario.service.requests) + rng.randint(-2, len(plan["changes"]))
        _kill_at_request(scenario, last_request_index)
        scenario.project.run_cli(*APPLY_ARGUMENTS)


def _kill_at_request(scenario, last_request_index):
    """Kill an apply after request `last_request_index` takes effect, before its response."""
    request_counter, lock = count(), threading.Lock()

    def kill_process(request, proceed):
        # A separate token distinguishes the killed run's requests from the next run's.
        if request.headers["Authorization"] != "Bearer token-of-killed-run":
            return proceed()
        with lock:
            request_index = next(request_counter)
            real_response = proceed() if request_index <= last_request_index else DISCONNECT
            if request_index >= last_request_index:
                process.kill()
            return real_response

    scenario.service.tokens.add("token-of-killed-run")
    scenario.service.interceptors.append(kill_process)
    original_env = scenario.project.env
    scenario.project.env = original_env | {"UIPATH_ACCESS_TOKEN": "token-of-killed-run"}
    with lock:
        process = scenario.project.start_cli(*APPLY_ARGUMENTS)
    scenario.project.env = original_env
    process.communicate(timeout=60)
