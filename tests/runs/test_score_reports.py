"""A run's text, Markdown, JSON and JUnit."""

import json
from xml.etree import ElementTree

import jsonschema
from markdown_it import MarkdownIt

from suites import SMALL_SUITE, build_case, build_suite
from uip_evalsync.cli import console
from uip_evalsync.files import load_schema
from uip_evalsync.report.scores.cases import format_case_details
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.scores import CaseResult, ToolCall, Trial

BASELINE_FLAGS = ("--baseline", "before.json")
FILES = ("run.txt", "run.md", "run.json", "run.xml")
OUT_FLAGS = [f"--out={name}" for name in FILES]


def build_crash(detail):
    return {"execution": {"status": "faulted", "output": None, "error": {"detail": detail}}}


def test_each_format_reports_regression_errors_and_changed_cases(project, agent):
    suite = build_suite(6)
    suite["evalSets"][0]["minScore"] = 0.9
    project.write_manifest(suite)
    agent.save_baseline({"case 3": 0.5})
    suite["evalSets"][0]["evaluations"][5] = build_case("Fresh")
    project.write_manifest(suite)
    explained_result = {"score": 0.25, "details": {"justification": "It is curt."}}
    regressed_result = {
        "scores": {"Same": explained_result},
        "execution": {"output": {"ok": False}},
    }
    agent.write_script(
        {
            "case 0": build_crash("no"),
            "case 1": build_crash("no"),
            "case 3": 0.5,
            "case 4": regressed_result,
        }
    )
    agent.run_cli(*BASELINE_FLAGS, *OUT_FLAGS, expected_code=1)

    assert_text_lists_regressions_first(project.read_file("run.txt"))
    assert_markdown_has_table_and_sections(project.read_file("run.md"))
    assert_json_matches_schema(json.loads(project.read_file("run.json")))
    assert_junit_has_test_for_each_case(ElementTree.fromstring(project.read_file("run.xml")))


def assert_text_lists_regressions_first(report):
    lines = [line.split("  suite.evalsync.yaml:")[0] for line in report.splitlines()]

    assert lines == [
        "Failed: 1 case got worse, 2 errors, 1 set below minScore "
        "(6 cases in 1 set, 1 changed test)",
        "Worse than the baseline: 'case 4'",
        "Scored on: agent (sdk), compared with before.json",
        "",
        "Orders  0.46  6 cases, 2 errors, BELOW minScore 0.9, 0.83 -> 0.58 on what was compared",
        "  Same  0.46  0.83 -> 0.58 on what was compared",
        "",
        "Got worse",
        "  - Orders / case 4: 1.00 -> 0.25",
        "      trials:   scored 0.25 in 44 trials, and passed 1 of 1 in before.json",
        '      inputs:   {"about": "case 4"}',
        '      expected: {"ok": true}',
        '      got:      {"ok": false}',
        "      scored:   1.00 -> 0.25 by Same  It is curt.",
        "",
        "Changed tests",
        "  ~ Orders / case 5: removed",
        "",
        "Errors",
        "  ! Orders / case 0",
        "      error:    the agent crashed: no",
        '      inputs:   {"about": "case 0"}',
        '      expected: {"ok": true}',
        "      the same error in 1 more case: 'case 1'",
        "",
        "Below minScore",
        "  - Orders / case 3: 0.50",
        '      inputs:   {"about": "case 3"}',
        '      expected: {"ok": true}',
        '      got:      {"about": "case 3"}',
        "      scored:   0.50 by Same",
        "",
        "New cases",
        "  + Orders / Fresh: 1.00",
    ]


def assert_markdown_has_table_and_sections(report):
    html = MarkdownIt().enable("table").render(report)

    assert html.index("<code>case 4</code>") < html.index("<table>") < html.index("Got worse")
    for text in ("Errors", "Below minScore", "New cases", "Changed tests", "It is curt."):
        assert text in html


def assert_json_matches_schema(record):
    definitions = load_schema("run")["definitions"]

    jsonschema.validate(record, load_schema("run"))
    assert record.keys() == load_schema("run")["properties"].keys()
    assert (
        record["summary"].keys() == load_schema("run")["properties"]["summary"]["properties"].keys()
    )
    assert record["sets"][0].keys() == definitions["set"]["properties"].keys()
    for case in record["sets"][0]["cases"]:
        assert case.keys() <= definitions["case"]["properties"].keys()
        assert case["trials"][0].keys() <= definitions["trial"]["properties"].keys()
    assert not record["ok"]


def assert_junit_has_test_for_each_case(root):
    failures = {
        test.get("name"): [(failure.tag, failure.get("type")) for failure in test]
        for test in root.iter("testcase")
    }
    assert failures == {
        "case 0": [("error", "error")],
        "case 1": [("error", "error")],
        "case 2": [],
        "case 3": [("failure", "minScore")],
        "case 4": [("failure", "regression")],
        "Fresh": [],
    }
    for element in (root, root.find("testsuite")):
        assert [element.get(key) for key in ("tests", "failures", "errors")] == ["6", "2", "2"]
    assert root.find(".//testcase[@name='case 4']").get("file") == "suite.evalsync.yaml"
    # GitLab shows only the text.
    assert all(failure.text.startswith(failure.get("message")) for failure in root.iter("failure"))


def test_long_informational_list_is_truncated(project, agent):
    project.write_manifest(build_suite(32))
    agent.write_script({f"case {index}": 0 for index in range(32)})

    report = agent.run_cli().stdout

    assert report.startswith("Passed: 32 cases in 1 set, 32 failed cases\n")
    assert report.endswith("and 2 more, which --full lists\n")
    assert agent.run_cli("--full").stdout.count("~ Orders") == 32


def test_junit_has_no_failure_if_run_passes(project, agent):
    suite = build_suite(2)
    suite["evalSets"][0]["minScore"] = 0.5
    project.write_manifest(suite)
    agent.write_script({"case 0": 0})

    assert agent.run_junit().get("failures") == "0"


def test_non_finite_output_is_error_and_valid_json(project, agent):
    project.write_manifest(build_suite(1))
    agent.write_script({"case 0": {"execution": {"output": {"amount": [float("inf")]}}}})

    [case] = agent.run_json(expected_code=1)["sets"][0]["cases"]

    assert "NaN or an infinity" in case["error"]
    assert case["output"] == {"amount": ["Infinity"]}


def test_result_files_are_written_before_printing(project, agent, monkeypatch):
    project.write_manifest(build_suite(1))
    files_at_first_write = []

    def record_files(text, err=False):
        files_at_first_write.append(sorted(path.name for path in project.directory.glob("run.*")))

    monkeypatch.setattr(console, "write_text", record_files)

    agent.run_cli(*OUT_FLAGS)

    assert files_at_first_write[0] == sorted(FILES)


def test_details_show_tool_calls_and_end_of_log():
    expected = {"Tools": {"toolCallsOrder": ["search"]}}
    log = "\n".join(f"line {index}" for index in range(20))

    def format_details(tool_calls):
        trial = Trial({"Tools": 0}, tool_calls=tool_calls, log=log)
        case = CaseResult("First", expected=expected, trials=(trial,))
        return "\n".join(format_case_details(Run("sdk", "agent", ()), case, is_full=False))

    assert 'called:   pay({"amount": 5})' in format_details((ToolCall("pay", {"amount": 5}),))
    assert "called:   no tool" in format_details(())
    assert "called:" not in format_details(None)
    assert "log:      ...\n          line 12\n" in format_details(None)


def test_failing_sets_come_first_and_have_distinct_junit_classes(project, agent):
    suite = build_suite(1)
    suite["evalSets"].append({**suite["evalSets"][0], "name": "Strict", "minScore": 1})
    project.write_manifest(suite)
    agent.write_script({"case 0": 0.5})

    report = agent.run_cli("--out", "run.xml", expected_code=2).stdout

    assert report.index("Strict") < report.index("Orders")
    tests = ElementTree.parse(project.directory / "run.xml").iter("testcase")
    assert len({test.get("classname") for test in tests}) == 2


def test_each_evaluator_shows_its_expectation(project, agent):
    project.write_manifest(SMALL_SUITE)
    agent.write_script({"Late parcel": 0})

    report = agent.run_cli().stdout

    assert 'expected: {"queue": "shipping"}  (Same)' in report
    assert 'expected: {"queue": "delivery"}  (Judge)' in report


def test_user_text_is_escaped_in_every_format(project, agent):
    unsafe_text = "a|b `c` ```\n::error::x ##[group]y \x1b[2J <img src=x> @all ]]> \x00\ufffe\ud800"
    name = "a|b `c` <img src=x> ##[group]"
    suite = build_suite(0)
    suite["evalSets"][0] |= {
        "name": name,
        "minScore": 1,
        "evaluations": [build_case(name), build_case("b")],
    }
    project.write_manifest(suite)
    agent.save_baseline()
    wrong_result = {
        "scores": {"Same": {"score": 0, "details": unsafe_text}},
        "execution": {"output": unsafe_text},
    }
    agent.write_script({name: wrong_result, "b": build_crash(unsafe_text)})

    result = agent.run_cli(*BASELINE_FLAGS, *OUT_FLAGS, "--max-reruns", 0, expected_code=1)

    for text in (result.stdout, result.stderr, *map(project.read_file, FILES)):
        assert all(line.isprintable() for line in text.split("\n"))
        assert "##[" not in text
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())
    html = MarkdownIt().enable("table").render(project.read_file("run.md"))
    assert "<img" not in html
    assert html.count("<td>") == 8
    assert "a|b" in html.partition("<td>")[2].partition("</td>")[0]
    assert "]]> \\x00" in ElementTree.parse(project.directory / "run.xml").find(".//error").text
    assert json.loads(project.read_file("run.json"))["sets"][0]["cases"][0]["output"] == unsafe_text


def test_text_under_secret_keys_is_in_no_report(project, agent):
    secret_inputs = {"login": {"password": "made-up-1"}}
    cases = [
        build_case(name, inputs=secret_inputs, expectedOutput={"token": "made-up-2"})
        for name in "ab"
    ]
    suite = build_suite(0)
    suite["evalSets"][0] |= {"minScore": 1, "evaluations": cases}
    project.write_manifest(suite)
    judge_result = {"score": 0, "details": "made-up-3 is not made-up-2"}
    wrong_result = {
        "scores": {"Same": judge_result},
        "execution": {"output": {"apiKey": "made-up-3"}},
    }
    agent.write_script({"a": wrong_result, "b": build_crash("cannot sign in with made-up-1")})

    agent.run_cli(*OUT_FLAGS, expected_code=1)

    for text in map(project.read_file, FILES):
        assert "made-up" not in text
        assert "cannot sign in with [hidden]" in text
    agent.write_script(exit=1, prints="bad input made-up-1")
    assert "bad input [hidden]" in agent.run_cli(expected_code=1).stderr


def test_markdown_is_within_comment_limit_and_text_lists_every_case(project, agent):
    project.write_manifest(build_suite(90))
    agent.save_baseline()
    flags = (*BASELINE_FLAGS, "--max-reruns", 0)
    wrong_result = {"scores": {"Same": 0.5}, "execution": {"output": "é" * 1000}}
    agent.write_script(
        {f"case {index}": wrong_result for index in range(90)} | {"case 89": 0, "case 7": None}
    )

    report = agent.run_cli(*flags, "--out", "run.md", expected_code=1).stdout

    markdown = project.read_file("run.md")
    assert len(markdown.encode()) < 65_000
    assert "Shortened to fit" in markdown
    assert "! Orders / case 7" in markdown
    assert "**Worse than the baseline:** `case 89`, " in markdown
    assert report.count("Orders / case ") == 90
    assert report.count("got:  ") == 20

    report = agent.run_cli(
        *flags, "--full", "--out", "run.md", "--out", "run.xml", expected_code=1
    ).stdout
    for text in (
        report,
        project.read_file("run.md"),
        project.read_file("run.xml").replace("&#233;", "é"),
    ):
        assert text.count("é" * 1000) == 88
