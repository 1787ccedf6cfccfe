"""A changed test is listed, and is never compared with a baseline's score."""

import json

import pytest

from suites import build_case, build_suite

BASELINE_FLAGS = ("--baseline", "before.json")


@pytest.fixture
def suite(project, agent):
    """A suite with two evaluators, which passed in `before.json`. Each test edits it."""
    suite = build_suite(2)
    suite["evaluators"].append({"name": "Close", "evaluatorTypeId": "uipath-json-similarity"})
    suite["evalSets"][0] |= {"evaluatorRefs": ["Same", "Close"], "minScore": 0.2}
    project.write_manifest(suite)
    agent.save_baseline()
    return suite


@pytest.fixture
def run_changed_suite(project, agent, suite):
    """Return a function that runs `suite`, and returns its JSON and its section of changes."""

    def run_suite(scores, *arguments, expected_code=0):
        project.write_manifest(suite)
        agent.write_script(scores)
        flags = (*BASELINE_FLAGS, "--max-reruns", 0, "--out", "run.txt", *arguments)
        record = agent.run_json(*flags, expected_code=expected_code)
        section = project.read_file("run.txt").partition("Changed tests\n")[2].partition("\n\n")[0]
        return record, [line.strip(" ~") for line in section.splitlines()]

    return run_suite


def get_cases(suite):
    return suite["evalSets"][0]["evaluations"]


@pytest.mark.parametrize(
    ("fields", "expected_lines"),
    [
        (
            {"inputs": {"about": "harder"}},
            [
                "Orders / case 0: its inputs or simulations changed",
                'before:   {"about": "case 0"}',
                'now:      {"about": "harder"}',
            ],
        ),
        (
            {"expectedOutput": {"ok": False}},
            [
                "Orders / case 0: its expectation for 'Close' changed",
                'before:   {"ok": true}',
                'now:      {"ok": false}',
            ],
        ),
    ],
)
def test_changed_case_is_listed_and_excluded_from_means(
    suite, run_changed_suite, fields, expected_lines
):
    get_cases(suite)[0] |= fields

    record, lines = run_changed_suite({"case 0": 0})

    [orders_set] = record["sets"]
    assert lines == expected_lines
    assert orders_set["score"] == 0.5
    assert orders_set["baseline"]["score"] == orders_set["compared"]["score"] == 1


def test_stricter_evaluator_is_no_regression_but_others_still_compare(
    project, suite, run_changed_suite
):
    suite["evaluators"][0]["evaluatorConfig"] = {"caseSensitive": True}

    _, lines = run_changed_suite({"case 0": {"scores": {"Same": 0}}})

    assert lines == ["the evaluator 'Same' changed"]
    assert project.read_file("run.txt").startswith("Passed: 2 cases in 1 set, 1 changed test\n")
    record, _ = run_changed_suite({"case 0": 0}, expected_code=2)
    assert record["sets"][0]["cases"][0]["regressions"] == ["Close"]


def test_renamed_evaluator_is_still_compared(suite, run_changed_suite):
    suite["evaluators"][0] |= {"name": "Equal", "renamedFrom": "Same", "description": "New text"}
    suite["evalSets"][0]["evaluatorRefs"][0] = "Equal"

    record, lines = run_changed_suite({"case 0": {"scores": {"Equal": 0}}}, expected_code=2)

    assert (record["sets"][0]["cases"][0]["regressions"], lines) == (["Equal"], [])


def test_removed_evaluators_and_lowered_min_score_are_listed(suite, run_changed_suite):
    get_cases(suite)[0]["evaluationCriterias"] = {"Same": None}
    suite["evalSets"][0]["minScore"] = 0.1
    assert run_changed_suite({})[1] == [
        "Orders: minScore was lowered from 0.2 to 0.1",
        "Orders / case 0: no longer scored by 'Close'",
    ]

    suite["evalSets"][0] |= {"evaluatorRefs": ["Same"], "minScore": None}
    assert run_changed_suite({})[1] == [
        "Orders: no longer scored by 'Close'",
        "Orders: minScore 0.2 was removed",
    ]


def test_moved_case_is_compared_and_its_removed_evaluator_is_listed(suite, run_changed_suite):
    moved_case = get_cases(suite).pop()
    suite["evalSets"].append(
        {"name": "Other", "evaluatorRefs": ["Same"], "evaluations": [moved_case]}
    )

    record, lines = run_changed_suite({"case 1": 0}, expected_code=2)

    assert lines == ["Other / case 1: no longer scored by 'Close'"]
    assert (record["summary"]["regressions"], record["summary"]["new"]) == (1, 0)


def test_case_with_same_name_and_other_inputs_in_another_set_is_new(suite, run_changed_suite):
    get_cases(suite).pop()
    cases = [build_case("case 1", inputs={"about": "something else"})]
    suite["evalSets"].append({"name": "Other", "evaluatorRefs": ["Same"], "evaluations": cases})

    record, lines = run_changed_suite({"case 1": 0})

    assert (lines, record["summary"]["new"]) == (["Orders / case 1: removed"], 1)


def test_removed_set_is_listed_with_its_cases_that_did_not_move(suite, run_changed_suite):
    suite["evalSets"][0] |= {"name": "Other", "evaluations": get_cases(suite)[:1]}

    assert run_changed_suite({})[1] == [
        "Orders: the whole set was removed, with 1 case",
        "'case 1'",
    ]


def test_added_evaluator_leaves_the_others_compared(suite, run_changed_suite):
    suite["evaluators"].append({"name": "Strict", "evaluatorTypeId": "uipath-exact-match"})
    suite["evalSets"][0]["evaluatorRefs"].append("Strict")

    record, lines = run_changed_suite({"case 0": {"scores": {"Strict": 0}}})

    assert (record["sets"][0]["compared"]["score"], lines) == (1, [])


def test_no_comparable_case_is_a_warning(suite, run_changed_suite):
    for case in get_cases(suite):
        case["inputs"] = {}

    record, _ = run_changed_suite({})

    assert "none was compared" in record["warnings"][0]


def test_baseline_with_only_overall_scores_compares_only_unchanged_cases(
    project, suite, run_changed_suite
):
    baseline = json.loads(project.read_file("before.json"))
    for case in baseline["sets"][0]["cases"]:
        case["trials"][0]["scores"] = {}
    project.write_file("before.json", json.dumps(baseline))
    get_cases(suite)[0]["evaluationCriterias"] = {"Same": None}

    record, _ = run_changed_suite({"case 0": 0, "case 1": 0.5}, expected_code=2)

    assert [case.get("regressions") for case in record["sets"][0]["cases"]] == [None, [""]]
