"""Random histories of a team, checked by an oracle that tracks the author of each value."""

from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from traceback import format_exception_only

import pytest

from budget import IS_SOAK, list_seeds
from team_oracle import Category
from team_service import TeamService
from team_simulation import Configuration, TeamSimulation

# A soak runs thousands of applies in one test.
pytestmark = [pytest.mark.seeded, *([pytest.mark.timeout(0)] if IS_SOAK else [])]

CONFIGURATIONS = {
    "shared_record": Configuration("shared"),
    "stale_record": Configuration("stale"),
    "no_record": Configuration("none"),
    "no_record_linear": Configuration("none", is_linear=True),
    "no_updated_at": Configuration("shared", has_updated_at=False),
}
# The actions of "no_record" include those of "no_record_linear", which only a soak measures.
DEFAULT_CONFIGURATIONS = [name for name in CONFIGURATIONS if name != "no_record_linear"]
ACTION_WEIGHTS = {
    "commit_change": 20,
    "amend_commit": 4,
    "squash_commits": 3,
    "revert_commit": 3,
    "switch_branch": 5,
    "rebase_branch": 2,
    "merge_branch": 3,
    "edit_in_browser": 22,
    "apply_head": 18,
    "apply_draft": 3,
    "kill_apply": 3,
    "apply_during_edit": 1,
    "overwrite_one_edit": 2,
    "overwrite_all_edits": 3,
    "overwrite_and_undo": 1,
    "undo_apply": 2,
    "pull_edits": 5,
}
NONLINEAR_ACTIONS = (
    "amend_commit",
    "squash_commits",
    "switch_branch",
    "rebase_branch",
    "merge_branch",
)
# Without a record, only values that are in HEAD's history are certain not to be held.
AUTHOR_ACTION_WEIGHTS = {"commit_change": 10, "revert_commit": 2, "apply_head": 5, "kill_apply": 2}
ACTION_COUNT = 30
# Upper bounds for restored values, well above the measured rates in docs/safety.md.
MAX_LOSS_RATES = {
    "shared_record": 0.02,
    "stale_record": 0.05,
    "no_record": 0.2,
    "no_record_linear": 0.1,
    "no_updated_at": 0.1,
}


def generate_actions(seed, weights=ACTION_WEIGHTS, action_count=ACTION_COUNT):
    """Return the actions for `seed`, each with its own seed, so that the list can be shrunk."""
    rng = Random(seed)
    names = rng.choices(list(weights), list(weights.values()), k=action_count)
    return [(name, rng.randrange(10**6)) for name in (*names, "apply_head")]


def run_actions(actions, configuration, clock):
    with TemporaryDirectory() as directory, TeamService(configuration.has_updated_at) as service:
        simulation = TeamSimulation(Path(directory), service, clock, configuration)
        try:
            for action, seed in actions:
                if not (configuration.is_linear and action in NONLINEAR_ACTIONS):
                    simulation.run_action(action, seed)
        except AssertionError as error:
            error.add_note("\n".join(simulation.log))
            raise
    return simulation


@pytest.mark.parametrize("name", CONFIGURATIONS if IS_SOAK else DEFAULT_CONFIGURATIONS)
def test_team_loses_no_edit(name, clock, capsys):
    configuration = CONFIGURATIONS[name]
    is_record_current = configuration.record == "shared"
    protected_categories = {
        Category.NEW,
        *([Category.DELETE, Category.RENAME] if is_record_current else []),
    }
    counts, edit_counts, loss_counts = Counter(), Counter(), Counter()
    violations = {}
    for seed in list_seeds(1):
        try:
            simulation = run_actions(generate_actions(f"{name}-{seed}"), configuration, clock)
        except AssertionError as error:
            violations[seed] = "".join(format_exception_only(error))
            continue
        losses = Counter(category for category, _ in simulation.losses)
        if protected_categories & losses.keys() or (is_record_current and simulation.false_holds):
            violations[seed] = "\n".join(simulation.log)
        counts.update(simulation.counts, false_holds=len(simulation.false_holds))
        edit_counts.update(simulation.oracle.edit_counts)
        loss_counts.update(losses)

    if IS_SOAK:
        with capsys.disabled():
            print(f"\n{name}: {dict(counts)}; failed seeds: {list(violations)}")
            for category in Category:
                print(f"  {category}: lost {loss_counts[category]} of {edit_counts[category]}")
    assert not violations, f"seeds {list(violations)}; the first:\n{violations[min(violations)]}"
    assert edit_counts[Category.NEW]
    assert loss_counts[Category.RESTORED] <= edit_counts[Category.RESTORED] * MAX_LOSS_RATES[name]


def test_linear_history_is_not_held_without_record(clock):
    name = "no_record"
    for seed in list_seeds(1):
        actions = generate_actions(f"{name}-{seed}", AUTHOR_ACTION_WEIGHTS, action_count=10)
        simulation = run_actions(actions, CONFIGURATIONS[name], clock)
        assert not simulation.false_holds, f"seed {seed}:\n" + "\n".join(simulation.log)
