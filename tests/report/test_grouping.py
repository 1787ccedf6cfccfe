"""Grouping of repeated changes, and the display of creates, deletes and moves."""

import re
from uuid import uuid4

import pytest

from rendered import RenderedMarkdown
from suites import build_case
from workspace import build_header_by_key

FORMATS = ("text", "markdown")


def build_sets(**sets):
    eval_sets = [{"name": name, "evaluations": cases} for name, cases in sets.items()]
    return {"evalSets": eval_sets, "prune": True}


def build_cases(numbers, **fields):
    return [build_case(f"case {number}", **fields) for number in numbers]


def prepare_change(project, old_body, new_body):
    project.write_manifest(old_body)
    project.run_cli("apply", "--yes")
    project.write_manifest(new_body)


def render_plan(project, output_format="text", *flags):
    text = project.run_cli("plan", "--format", output_format, *flags).stdout
    if output_format == "markdown":
        RenderedMarkdown(text)
    return text


@pytest.mark.parametrize(("case_count", "expected_count"), [(4, 4), (5, 1)])
def test_identical_changes_are_grouped_from_five_objects(project, case_count, expected_count):
    new_cases = build_cases(range(case_count), expectedBehavior="Cites.")
    prepare_change(project, build_sets(S=build_cases(range(case_count))), build_sets(S=new_cases))
    for output_format in FORMATS:
        assert render_plan(project, output_format).count("Cites.") == expected_count
        assert render_plan(project, output_format, "--full").count("Cites.") == case_count


def test_rare_change_is_listed_first_and_counted_in_group(project):
    new_cases = build_cases(range(10), expectedBehavior="Cites.", simulations=[])
    new_cases[8]["expectedOutput"] = {"ok": 1}
    prepare_change(project, build_sets(S=build_cases(range(10))), build_sets(S=new_cases))
    assert render_plan(project).split("\n", 4)[4] == (
        """\
    eval set S
      ~ evaluation case 8
          ~ expectedOutput.ok: true -> 1
      ~ 10 evaluations
            case 0, case 1, case 2 and 7 more
          ~ expectedBehavior: "" -> "Cites."

Plan: 0 to create, 10 to update, 0 to delete.
"""
    )


def test_true_and_one_are_not_grouped(project):
    new_cases = [*build_cases(range(5), inputs={"a": 1}), build_case("odd", inputs={"a": True})]
    prepare_change(
        project,
        build_sets(S=[{**row, "inputs": {"a": 0}} for row in new_cases]),
        build_sets(S=new_cases),
    )
    assert "5 evaluations" in render_plan(project) and "0 -> true" in render_plan(project)


def test_changes_are_grouped_across_sets_and_processes(project, service):
    def build_body(size):
        return {"evalSets": [{"name": name, "batchSize": size} for name in "ABC"]}

    def write_manifests(size):
        project.write_manifest(build_body(size))
        project.write_manifest(
            build_body(size), header=build_header_by_key(other_key), name="other.evalsync.yaml"
        )

    other_key = str(uuid4())
    write_manifests(1)
    project.apply_manifests()
    write_manifests(2)
    for output_format in FORMATS:
        text = render_plan(project, output_format)
        assert "6 eval sets of 2 processes" in text and text.count("1 -> 2") == 1


@pytest.mark.parametrize(("case_count", "expected_count"), [(20, 20), (21, 1)])
def test_changes_with_same_new_value_are_grouped_above_twenty(project, case_count, expected_count):
    old_cases = [
        build_case(f"case {index}", expectedBehavior=f"old {index}") for index in range(case_count)
    ]
    prepare_change(project, build_sets(S=old_cases), build_sets(S=build_cases(range(case_count))))
    text = render_plan(project)
    assert len(re.findall(r'"old \d+" -> ""', text)) == expected_count
    assert ("the old values differ" in text) == (expected_count == 1)


def test_twenty_rarest_creates_are_expanded(project):
    prompt = "First line\n" + "word " * 400 + "THE END"
    judge = {"name": "Judge", "evaluatorTypeId": "x", "evaluatorConfig": {"prompt": prompt}}
    single_case = build_case("single", expectedOutput={"a": "RARE"})
    project.write_manifest(
        {"evaluators": [judge], **build_sets(Many=build_cases(range(30)), Few=[single_case])}
    )
    for output_format in FORMATS:
        text = render_plan(project, output_format)
        assert "THE END" in text and "RARE" in text
        assert text.count('{"ok": true}') == 16
        assert 'evaluation case 29  {"about": "case 29"}' in text
        assert render_plan(project, output_format, "--full").count('{"ok": true}') == 30


def test_full_disables_truncation(project):
    name, old_text, new_text = "n" * 250, "a" * 70_000, "a" * 70_000 + "b"
    old_body = build_sets(S=[build_case(name, expectedBehavior=old_text)])
    prepare_change(project, old_body, build_sets(S=[build_case(name, expectedBehavior=new_text)]))
    for output_format in FORMATS:
        assert len(render_plan(project, output_format)) < 2000
        text = render_plan(project, output_format, "--full")
        assert (
            f"evaluation {name}\n" in text and f'"{old_text}"' in text and f'"{new_text}"' in text
        )


def test_moves_are_grouped_and_show_differences(project):
    moved_cases = build_cases(range(2, 8))
    moved_cases[3]["expectedOutput"] = {"ok": False}
    prepare_change(
        project,
        build_sets(A=build_cases(range(8)), B=[]),
        build_sets(A=build_cases(range(2)), B=moved_cases),
    )
    for output_format in FORMATS:
        text = render_plan(project, output_format)
        assert re.search(r"evaluation case 5  \(moved to B\)\n.*ok: true -> false", text)
        assert "6 evaluations  (moved to B)" in text and "CAUTION" not in text
        assert "0 to create, 0 to update, 0 to delete, 6 to move" in text


@pytest.mark.parametrize("command", ["plan", "drift"])
def test_secrets_are_hidden_in_all_value_displays(project, service, command):
    def build_inputs(number, suffix):
        return {"user": f"u{suffix}", "auth_data": [{"API Key": f"hunter{number}\nhunter{suffix}"}]}

    old_cases = [
        build_case("edited", inputs=build_inputs(0, "a")),
        build_case("gone", inputs=build_inputs(1, "a")),
    ]
    old_cases += [build_case("gains", inputs={"a": 1}), build_case("filled", inputs={})]
    new_cases = [
        build_case("edited", inputs=build_inputs(0, "b")),
        build_case("filled", inputs=build_inputs(2, "a")),
    ]
    new_cases += [build_case("gains", inputs={"a": 1, "secrets": ["hunter"], "maxTokens": 4242})]
    new_cases += [build_case(f"new {index}", inputs={"password": "hunter"}) for index in range(22)]
    prepare_change(project, build_sets(S=old_cases), build_sets(S=new_cases))
    for output_format in FORMATS:
        for flags in ((), ("--full",)):
            text = project.run_cli(
                command, "--format", output_format, *flags, expected_code=None
            ).stdout
            assert "hunter" not in text and "API Key" in text and "4242" in text


def test_moves_to_different_sets_are_not_grouped(project):
    new_body = build_sets(A=[], B=build_cases(range(5)), C=build_cases([5]))
    prepare_change(project, build_sets(A=build_cases(range(6))), new_body)
    text = render_plan(project)
    assert "5 evaluations  (moved to B)" in text and "case 5  (moved to C)" in text


def test_unmanaged_objects_are_grouped_in_plan_and_expanded_in_drift(project):
    prepare_change(
        project,
        build_sets(S=build_cases(range(5))),
        {"evalSets": [{"name": "S", "evaluations": []}]},
    )
    assert "? 5 evaluations  (unmanaged: kept)" in render_plan(project)
    assert project.run_cli("drift", expected_code=2).stdout.count('{"ok": true}') == 5
