"""The Markdown report: its order, and how it fits the size limit of a comment."""

import re

import pytest

from rendered import COMMENT_LIMIT, RenderedMarkdown
from suites import SMALL_SUITE, build_case, build_suite


def render_plan(project, *arguments):
    text = project.run_cli("plan", "--format", "markdown", *arguments).stdout
    assert len(text.replace("\n", "\r\n").encode()) <= COMMENT_LIMIT
    RenderedMarkdown(text)
    return text


def add_cases(project, set_name, names):
    service = project.service
    set_id = service.get_row("evalSets", set_name)["id"]
    for name in names:
        service.add_row("evaluations", evalSetId=set_id, **build_case(name))
    project.record_live_state()


def test_order_is_totals_target_deletes_then_collapsed_diffs(project, service):
    project.write_manifest(SMALL_SUITE + "prune: true\n")
    project.apply_manifests()
    add_cases(project, "Orders", ["Stray"])
    project.replace_text("Score from 0 to 100.", "Score from 0 to 10.")
    project.replace_text("order_id: 17", "order_id: 71")
    text = render_plan(project)
    assert text.startswith("### Plan: 0 to create, 2 to update, 1 to delete\n")
    header, evaluator_section, set_section = text.split("<details")
    assert service.url in header
    assert "[!CAUTION]" in header and re.search(r"^- +evaluation Stray$", header, re.M)
    assert re.search(r"^\+ +Score from 0 to 10\.$", evaluator_section, re.M)
    assert "<code>Orders</code>" in set_section and "inputs.order_id: 17 -> 71" in set_section
    assert "Left out" not in text


def test_empty_plan_has_only_heading_and_target(project, service):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    assert render_plan(project) == f"### No changes\n\n**Target:** `{service.url}` (http)\n"


def test_deletes_and_diffs_take_priority_over_creates(project, service):
    project.write_manifest(build_suite(1, prune=True))
    project.apply_manifests()
    add_cases(project, "Orders", [f"stray {index}" for index in range(300)])
    suite = build_suite(2000, prune=True)
    suite["evalSets"][0]["evaluations"][0]["inputs"] = {"about": "edited"}
    suite["evalSets"].append({"name": "Last", "evaluations": [build_case("the only one")]})
    project.write_manifest(suite)
    text = render_plan(project)
    assert len(re.findall(r"^- +evaluation stray", text, re.M)) == 300
    assert '"case 0" -> "edited"' in text and "the only one" in text
    assert "--max-deletes 300" in text
    omitted_count = 2001 - len(re.findall(r"^\+ ", text, re.M))
    assert (
        f"**Left out to fit a comment:** {omitted_count:,} objects ({omitted_count:,} to create)."
        in text
    )


def test_set_deletes_take_priority_over_case_deletes(project, service):
    service.add_row("evalSets", name="First")
    service.add_row("evalSets", name="Second")
    add_cases(project, "First", [f"{index} {'語' * 150}" for index in range(300)])
    project.write_manifest({"evalSets": [], "prune": True})
    text = render_plan(project)
    assert "**This plan deletes 302 objects:** 2 eval sets, 300 evaluations." in text
    assert "- eval set Second\n" in text
    omitted_count = 302 - len(re.findall(r"^- ", text, re.M))
    assert f"... and {omitted_count} more" in text and f"({omitted_count} to delete)" in text


@pytest.mark.parametrize("name", ["s", "<&>" * 80, "`" * 250, "\U000e0001" * 250])
def test_size_limit_holds_for_escaped_names(project, name):
    set_count = 600 if len(name) == 1 else 150
    eval_sets = [{"name": f"{name}{index}"} for index in range(set_count)]
    project.write_manifest({"evalSets": eval_sets})
    assert "Left out to fit a comment" in render_plan(project)


@pytest.mark.parametrize(("key_count", "is_truncated"), [(200, False), (2500, True)])
def test_long_diff_is_truncated_only_over_size_limit(project, key_count, is_truncated):
    def build_body(value):
        inputs = {f"key {index}": value for index in range(key_count)}
        return {
            "evalSets": [{"name": "Orders", "evaluations": [build_case("wide", inputs=inputs)]}]
        }

    project.write_manifest(build_body("old"))
    project.apply_manifests()
    project.write_manifest(build_body("new"))
    text = render_plan(project)
    assert ("the end of 1 diff" in text) == is_truncated
    assert (text.count('"old" -> "new"') < key_count) == is_truncated


def test_failed_apply_lists_failed_and_skipped_changes(project, service):
    project.write_manifest(SMALL_SUITE)
    service.inject_fault("POST", "/evalSets$", 400)
    project.run_cli("apply", "--yes", "--out", "apply.md", expected_code=1)
    text = project.read_file("apply.md")
    assert text.startswith("### Apply failed: 2 done, 1 failed, 2 skipped\n")
    summary = text.split("<details")[0]
    assert "failed: eval set 'Orders'" in summary
    assert "skipped: evaluation 'Late parcel' in 'Orders'" in summary


def test_rare_changes_take_priority_over_frequent_changes(project):
    def build_body(suffix, verdict):
        cases = [
            build_case(f"case {index}", inputs={"about": f"{index} {suffix * 150}"})
            for index in range(250)
        ]
        cases[-1]["expectedOutput"] = {"verdict": verdict}
        return {"evalSets": [{"name": "Orders", "evaluations": cases}]}

    project.env["EVALSYNC_BACKEND"] = "local"
    project.write_manifest(build_body("a", "deny"))
    project.run_cli("apply", "--yes")
    body = build_body("b", "APPROVE")
    body["evalSets"][0]["evaluations"] += [
        build_case(index, inputs={"a": "x" * 19_000}) for index in "ABCD"
    ]
    project.write_manifest(body)
    text = render_plan(project)
    assert "Left out to fit a comment" in text and text.count("+     evaluation") == 4
    assert re.search(r'case 249\n~ +expectedOutput.verdict: "deny" -> "APPROVE"', text)
    assert "case 100\n" in text


def test_less_frequent_change_is_listed_completely(project):
    def build_body(suffix):
        cases = [
            build_case(f"case {index}", inputs={"about": f"{index} {suffix * 150}"})
            for index in range(200)
        ]
        cases += [
            build_case(f"late {index}", expectedBehavior=f"{index} {suffix}") for index in range(21)
        ]
        return {"evalSets": [{"name": "Orders", "evaluations": cases}]}

    project.env["EVALSYNC_BACKEND"] = "local"
    project.write_manifest(build_body("a"))
    project.run_cli("apply", "--yes")
    project.write_manifest(build_body("b"))
    text = render_plan(project)
    assert "Left out to fit a comment" in text and text.count("expectedBehavior") == 21
