"""The text and JSON formats, and `--out`."""

import json
import os
import re

import pytest
from jsonschema import Draft202012Validator

from fakes.uip import FakeUip
from suites import SMALL_SUITE
from uip_evalsync.cli import console
from uip_evalsync.files import load_schema

ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*m")
PADDING_TEXT = "word " * 1000
VALIDATOR = Draft202012Validator(load_schema("plan"))


@pytest.fixture
def edited_project(project, service):
    """A plan with a rename, a line diff, a create, a delete and an unmanaged object."""
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    service.add_row("evalSets", name="Theirs")
    project.replace_text(
        "- name: Same", "- name: Equal\n    renamedFrom: Same\n    description: Same"
    )
    project.replace_text(
        "[Same, Judge]", "[Equal, Judge]\n    prune: true\n    schedule: {cron: 0 9 * * *}"
    )
    project.replace_text("{Same: null", "{Equal: null")
    project.replace_text("to 100.", "to 10.")
    project.replace_text(
        "Double charge\n        inputs: {order_id: 18}", "New\n        inputs: {id: 1}"
    )
    return project


def test_text_plan_matches_expected_layout(edited_project, service):
    body = edited_project.run_cli("plan").stdout.split("\n", 3)
    assert body[0] == f"Target: {service.url} (http)"
    assert body[3] == (
        """
  ~ evaluator Equal  (renamed from Same)
      ~ evaluatorConfig.name: "Same" -> "Equal"
  ~ evaluator Judge
      ~ evaluatorConfig.prompt:
            Expected: {{ExpectedOutput}}
            Actual: {{ActualOutput}}
          - Score from 0 to 100.
          + Score from 0 to 10.

    eval set Orders
      + evaluation New
            inputs: {"id": 1}
            expectedOutput: {"queue": "billing"}
      - evaluation Double charge
            inputs: {"order_id": 18}
            expectedOutput: {"queue": "billing"}
      + schedule "0 9 * * *"  (BILLED: each firing starts jobs)

  ? eval set Theirs  (unmanaged: kept)

This plan sets 1 active schedule: each firing starts billed jobs.
The schedules of the changed sets will start 2 jobs a day (now 0).
Plan: 2 to create, 2 to update, 1 to delete; 1 unmanaged.
"""
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("a\nb\n", "a \nb\n", "+ a   (ends in a space)"),
        ("a\nb", "a\nb\n", "+   (empty line)"),
        ("a\u00a0b", "a b", '"a\\xa0b" -> "a b"'),
        (
            f"{PADDING_TEXT}x{'-' * 300}x{PADDING_TEXT}",
            f"{PADDING_TEXT}y{'-' * 300}y{PADDING_TEXT}",
            f"y{'-' * 300}y",
        ),
    ],
)
def test_whitespace_and_mid_text_edits_are_visible(project, old_text, new_text, expected):
    project.write_manifest({"evalSets": [{"name": "Orders", "description": old_text}]})
    project.apply_manifests()
    project.write_manifest({"evalSets": [{"name": "Orders", "description": new_text}]})
    text = project.run_cli("plan").stdout
    assert expected in text and len(text) < 1500


def test_color_highlights_changed_words_and_preserves_text(edited_project, monkeypatch):
    plain_text = edited_project.run_cli("plan").stdout
    printed_texts = []
    monkeypatch.setattr(console, "has_color", lambda use_stderr=False: True)
    monkeypatch.setattr(
        console,
        "write_text",
        lambda text, use_stderr=False: use_stderr or printed_texts.append(text),
    )
    edited_project.run_cli("plan", "--out", "plan.txt")
    assert "to \x1b[1;4m10\x1b[22;24m." in printed_texts[0]
    assert (
        ANSI_ESCAPE.sub("", printed_texts[0]) == plain_text == edited_project.read_file("plan.txt")
    )


def test_json_reports_conform_to_schema(edited_project, service):
    Draft202012Validator.check_schema(VALIDATOR.schema)
    VALIDATOR.validate(edited_project.get_plan())
    VALIDATOR.validate(
        json.loads(edited_project.run_cli("drift", "--format", "json", expected_code=2).stdout)
    )
    service.inject_fault("POST", "/evaluations$", 400)
    for exit_code in (1, 0, 0):
        record = json.loads(
            edited_project.run_cli(
                "apply", "--yes", "--format", "json", expected_code=exit_code
            ).stdout
        )
        VALIDATOR.validate(record)
        assert record["result"]["ok"] == (exit_code == 0)


@pytest.mark.skipif(os.name == "nt", reason="the fake uip is a script with a #! line")
def test_reports_list_fields_that_uip_cannot_read(project, service, tmp_path):
    project.write_manifest(SMALL_SUITE.partition("evalSets:")[0])
    with FakeUip(service, tmp_path / "bin") as uip:
        uip.bypasses_fetch = True
        project.env = uip.build_environment(project.env)
        assert "verified the fields that uip shows" in project.run_cli("apply", "--yes").stdout
        project.run_cli("plan", "--out", "plan.json", "--out", "plan.md")
        service.edit_row(service.get_row("evaluators", "Same"), description="Theirs")
        drift_text = project.run_cli("drift", "--allow-unverified", expected_code=2).stdout
    assert "evalsync pull --update --force --backend=http\n" in drift_text
    VALIDATOR.validate(json.loads(project.read_file("plan.json")))
    assert "! evaluator Judge  (unverified: evaluatorConfig)" in project.read_file("plan.md")
    assert "Not checked, since uip does not show them" in project.read_file("plan.md")


def test_schema_rejects_unknown_fields(edited_project):
    record = edited_project.get_plan()
    assert not VALIDATOR.is_valid(record | {"surprise": 1})
    assert not VALIDATOR.is_valid(record | {"changes": record["unmanaged"]})


def test_multiple_outputs_read_service_once(edited_project, service):
    service.requests.clear()
    edited_project.run_cli("plan", "--out", "a/plan.json", "--out", "PLAN.MD", "--out", "plan.txt")
    request_count = len(service.requests)
    for name, output_format in (
        ("a/plan.json", "json"),
        ("PLAN.MD", "markdown"),
        ("plan.txt", "text"),
    ):
        assert (
            edited_project.read_file(name)
            == edited_project.run_cli("plan", "--format", output_format).stdout
        )
    assert len(service.requests) == 4 * request_count


@pytest.mark.parametrize(
    ("output_path", "cause"),
    [("plan.html", "must end in"), ("p.md", "overwrite"), ("p.md/p.md", "cannot write")],
)
def test_invalid_out_is_refused_before_any_request(project, service, output_path, cause):
    project.write_file("p.md", "Judge it.")
    project.write_manifest("evalSets: [{name: Orders, description: !text p.md}]")
    assert cause in project.run_failing_cli("apply", "--yes", "--out", output_path)
    assert (service.requests, project.read_file("p.md")) == ([], "Judge it.")
