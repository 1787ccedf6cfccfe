"""`minScore`, `--baseline` and `--tolerance`."""

import json
import shutil

import pytest

import uip_evalsync as evalsync
from suites import SMALL_SUITE, build_case, build_suite
from workspace import REPOSITORY, build_header, build_header_by_name

# test_reruns.py covers the confirmation of regressions.
BASELINE_FLAGS = ("--baseline", "before.json", "--max-reruns", 0)
PASSING_TRIAL = {"side": "current", "score": 1, "scores": {"Same": 1}}


def build_gated_suite(case_count, min_score):
    suite = build_suite(case_count)
    suite["evalSets"][0]["minScore"] = min_score
    return suite


@pytest.mark.parametrize(
    ("scores", "exit_code"), [((0.7, 0.7, 0.7), 0), ((1, 1, 0.1), 0), ((0.7, 0.7, 0.69), 2)]
)
def test_mean_must_meet_min_score(project, agent, scores, exit_code):
    project.write_manifest(build_gated_suite(3, 0.7))
    agent.write_script({f"case {index}": score for index, score in enumerate(scores)})

    report = agent.run_cli(expected_code=exit_code).stdout

    assert ("0.697  3 cases, BELOW minScore 0.7" in report) == bool(exit_code)


def test_min_score_mapping_judges_each_included_evaluator(project, agent):
    project.write_manifest(SMALL_SUITE.replace("batchSize: 5", "minScore: {Same: 1, Judge: 0.6}"))
    agent.write_script({"Late parcel": {"scores": {"Judge": 0}}})

    [failure] = agent.run_junit("--out", "run.txt", expected_code=2).iter("failure")

    assert failure.get("message") == "scored 0.00 by Judge, below minScore 0.6"
    assert "Judge  0.50  BELOW minScore 0.6\n  Same   1.00  meets" in project.read_file("run.txt")
    agent.run_cli("--exclude", "evaluator/Judge")
    agent.run_cli("--exclude", "evaluator/Same", expected_code=2)
    assert "matches nothing" in agent.run_cli("--exclude", "evaluator/Sam", expected_code=1).stderr


def test_numeric_min_score_is_not_judged_without_all_evaluators(project, agent):
    project.write_manifest(SMALL_SUITE.replace("batchSize: 5", "minScore: 1"))
    agent.write_script({"Late parcel": 0})

    assert "is not judged without all" in agent.run_cli("--exclude", "evaluator/Judge").stdout


def test_min_score_of_unknown_evaluator_is_refused_before_agent_starts(project, agent):
    project.write_manifest(SMALL_SUITE.replace("batchSize: 5", "minScore: {Jugde: 1}"))

    assert "error: minScore names 'Jugde'" in agent.run_cli(expected_code=1).stderr
    assert agent.calls == []


def test_error_takes_precedence_over_gate(project, agent):
    project.write_manifest(build_gated_suite(2, 0.1))
    agent.write_script({"case 0": None})
    agent.run_cli(expected_code=1)
    agent.write_script({"case 0": None, "case 1": 0})
    agent.run_cli(expected_code=1)


def test_decrease_beyond_tolerance_fails_although_other_case_improves(project, agent):
    project.write_manifest(build_suite(5))
    agent.save_baseline({"case 0": 0} | {f"case {index}": 0.8 for index in range(1, 5)})
    agent.write_script({"case 1": 0.79, "case 2": 0.7, "case 3": 0.69, "case 4": 0.3})

    def count_regressions(*flags, expected_code=2):
        return agent.run_json(*BASELINE_FLAGS, *flags, expected_code=expected_code)["summary"][
            "regressions"
        ]

    assert count_regressions() == 2
    assert count_regressions("--tolerance", 0) == 4
    assert count_regressions("--tolerance", 0.5, expected_code=0) == 0


def test_renamed_new_and_removed_cases(project, agent):
    suite = build_suite(3)
    orders_set = suite["evalSets"][0]
    suite["evalSets"] += [{**orders_set, "name": "Dropped"}, {**orders_set, "name": "Not chosen"}]
    project.write_manifest(suite)
    agent.save_baseline()
    simulated_case = build_case(
        "case 2", simulations=[{"componentId": "pay", "componentType": "tool"}]
    )
    cases = [
        build_case("case 0") | {"name": "First", "renamedFrom": "case 0"},
        build_case("Fresh"),
        simulated_case,
    ]
    suite["evalSets"][:2] = [
        orders_set | {"name": "Sales", "renamedFrom": "Orders", "evaluations": cases}
    ]
    project.write_manifest(suite)
    agent.write_script({"First": 0, "Fresh": 0})

    record = agent.run_json(
        *BASELINE_FLAGS, "--target", "evalSet/Sales", "--skip-unsupported", expected_code=2
    )

    [sales_set] = record["sets"]
    assert [(case["name"], case["regressed"]) for case in sales_set["cases"]] == [
        ("First", True),
        ("Fresh", False),
    ]
    assert sales_set["removedCases"] == ["case 1"]
    assert [eval_set["name"] for eval_set in record["removedSets"]] == ["Dropped"]
    assert (record["summary"]["new"], record["summary"]["removed"]) == (1, 4)


def test_baseline_of_same_process_name_in_another_folder_is_compared(project, agent):
    project.write_manifest(build_suite(1), header=build_header_by_name("agent", "Staging"))
    agent.save_baseline()
    (project.directory / "suite.evalsync.yaml").unlink()
    project.write_manifest(
        build_suite(1), header=build_header_by_name("agent", "Dev"), name="moved.evalsync.yaml"
    )
    agent.write_script({"case 0": 0})

    agent.run_cli(*BASELINE_FLAGS, expected_code=2)


def test_sets_with_same_name_are_matched_by_process(project, agent):
    project.write_manifest(build_suite(1), header=build_header_by_name("weak"))
    agent.save_baseline({"case 0": 0.2})
    record = json.loads(project.read_file("before.json"))
    [low_score_set] = record["sets"]
    high_score_set = low_score_set | {
        "process": "Shared/Support/strong",
        "manifest": "strong.evalsync.yaml",
    }
    record["sets"].append(
        high_score_set | {"cases": [low_score_set["cases"][0] | {"trials": [PASSING_TRIAL]}]}
    )
    project.write_file("before.json", json.dumps(record))

    agent.run_cli(*BASELINE_FLAGS)
    project.write_manifest(build_suite(1), header=build_header_by_name("weak", "Elsewhere"))
    assert agent.run_json(*BASELINE_FLAGS)["summary"]["new"] == 0
    project.write_manifest(build_suite(1), header=build_header_by_name("strong"))
    agent.run_cli(*BASELINE_FLAGS, expected_code=2)


def test_baseline_of_another_process_is_refused_unless_environment_differs(project, agent):
    suite = build_suite(1, environments={"a": {"NAME": "one"}, "b": {"NAME": "two"}})
    project.write_manifest(suite, header=build_header("{name: !var NAME, folder: Shared}"))
    agent.run_cli("--env", "a", "--out", "before.json")
    agent.write_script({"case 0": 0})

    agent.run_cli(*BASELINE_FLAGS, "--env", "b", expected_code=2)
    error = agent.run_cli(
        *BASELINE_FLAGS, "--env", "a", "--var", "NAME=three", expected_code=1
    ).stderr

    assert "before.json is of another process" in error
    assert len(agent.calls) == 2


def test_increase_in_one_evaluator_does_not_hide_regression_in_another(project, agent):
    project.write_manifest(SMALL_SUITE)
    agent.save_baseline({"Late parcel": {"scores": {"Judge": 0}}})
    agent.write_script({"Late parcel": {"scores": {"Same": 0}}})

    report = agent.run_cli(*BASELINE_FLAGS, expected_code=2).stdout

    assert ", and passed 1 of 1 in before.json  (Same)" in report


def test_improvement_in_several_trials_has_no_noise_note(project, agent):
    project.write_manifest(build_suite(1))
    agent.save_baseline({"case 0": 0})
    agent.write_script()

    report = agent.run_cli(*BASELINE_FLAGS, "--repeat=3").stdout

    assert "Improved" in report and "may be noise" not in report


def test_out_replaces_baseline_only_with_passing_run(project, agent):
    project.write_manifest(build_suite(2))
    agent.save_baseline({"case 1": 0})
    baseline = project.read_file("before.json")
    flags = (*BASELINE_FLAGS, "--out", "./before.json", "--out", "after.json")
    agent.write_script({"case 0": 0})

    assert "does not replace the baseline" in agent.run_cli(*flags, expected_code=2).stderr
    assert project.read_file("before.json") == baseline != project.read_file("after.json")

    agent.write_script()
    report = agent.run_cli(*flags).stdout
    assert "Improved\n  + Orders / case 1: passed 1 of 1, and failed" in report
    assert "only one pair of trials, so it may be noise" in report
    assert project.read_file("before.json") == project.read_file("after.json")

    assert "only some of its cases" in agent.run_cli(*flags, "--target", "evaluation/case 0").stderr
    assert project.read_file("before.json") != project.read_file("after.json")

    project.write_manifest(build_suite(1))
    agent.run_cli(*flags)
    assert project.read_file("before.json") == project.read_file("after.json")


@pytest.mark.parametrize(
    "arguments", [{"tolerance": float("nan")}, {"repeat": 0}, {"retries": -1}, {"max_reruns": -1}]
)
def test_api_refuses_invalid_settings(arguments):
    with pytest.raises(evalsync.EvalsyncError, match=next(iter(arguments))):
        evalsync.run_project([], "agent", **arguments)


def test_baseline_error_warns_and_disjoint_baseline_is_refused(project, agent):
    project.write_manifest(build_suite(2))
    agent.save_baseline({"case 0": None})
    agent.write_script({"case 0": 0})
    assert "has an error for 1 case" in agent.run_cli(*BASELINE_FLAGS).stderr

    project.write_manifest(json.loads(json.dumps(build_suite(2)).replace("case ", "other ")))
    assert "shares no case" in agent.run_cli(*BASELINE_FLAGS, expected_code=1).stderr


def test_invalid_baseline_is_refused_before_agent_starts(project, agent):
    project.write_manifest(build_suite(1))
    agent.save_baseline()
    valid_text = project.read_file("before.json")

    for text, message in {
        "": "is not JSON",
        "[]": "is not the JSON of a run",
        '{"formatVersion": 1, "changes": []}': "is not the JSON of a run",
        valid_text.replace('"formatVersion": 2', '"formatVersion": 3'): "has format 3",
        valid_text.replace('"score": 1.0', '"score": NaN'): "is damaged at sets/0",
    }.items():
        project.write_file("before.json", text)
        assert message in agent.run_cli(*BASELINE_FLAGS, expected_code=1).stderr
    assert len(agent.calls) == 1


@pytest.mark.parametrize(
    "flags",
    [
        ("--tolerance", "nan"),
        ("--tolerance", 10),
        ("--timeout", "nan"),
        ("--repeat", 0),
        ("--base", ""),
        ("--base", "main", *BASELINE_FLAGS),
    ],
)
def test_values_that_would_disable_gate_are_refused(project, agent, flags):
    project.write_manifest(build_suite(1))

    assert flags[0] in agent.run_cli(*flags, expected_code=1).stderr


@pytest.mark.parametrize(
    "stored_run",
    sorted(REPOSITORY.glob("tests/fixtures/*/run.json")),
    ids=lambda path: path.parent.name,
)
def test_run_of_each_release_loads_as_baseline(project, agent, stored_run):
    shutil.copy(REPOSITORY / "examples/coded-agent/coded-agent.evalsync.yaml", project.directory)
    agent.write_script({"Refund": 0.5})

    [routing_set] = agent.run_json("--baseline", stored_run, "--max-reruns", 0, expected_code=2)[
        "sets"
    ]

    assert [case["baseline"]["score"] for case in routing_set["cases"]] == [1, 1, 1, 1]
    assert [case["name"] for case in routing_set["cases"] if case["regressed"]] == ["Refund"]
