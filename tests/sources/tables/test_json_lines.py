"""JSON Lines with custom keys, read through `columns`."""

import re

import pytest

from sheets import include_table, load_cases

LINES = """\
{"id": 7, "query": "true", "items": [1, null], "answer": 2.5, "smoke": true}

{"id": "b", "query": "#N/A", "smoke": false}
"""


def test_columns_maps_keys_and_keeps_types(project, service):
    columns = "{id: name, query: inputs.q, items: inputs.items, answer: expectedOutput.a}"
    include_table(project, LINES, "c.jsonl", f"columns: {columns}")
    assert load_cases(project) == [
        {"name": 7, "inputs": {"q": "true", "items": [1, None]}, "expectedOutput": {"a": 2.5}},
        {"name": "b", "inputs": {"q": "#N/A"}},
    ]
    project.apply_manifests()
    assert service.get_row("evaluations", "7")["expectedOutput"] == {"a": 2.5}


def test_where_and_name_from_apply_to_keys(project):
    options = "columns: {query: inputs.q}, nameFrom: query, where: {smoke: false}"
    include_table(project, LINES, "c.jsonl", options)
    assert load_cases(project) == [{"name": "#N/A", "inputs": {"q": "#N/A"}}]


def test_custom_keys_get_columns_suggestion(project):
    project.write_file("evals/c.jsonl", LINES)
    project.write_manifest("evalSets: [{name: S, evaluations: !include evals/c.jsonl }]")
    suggestion = re.findall("!include .*", project.run_failing_cli("validate"))[0]
    project.replace_text("!include evals/c.jsonl", suggestion)
    assert load_cases(project)[1] == {"name": "b", "inputs": {"query": "#N/A", "smoke": False}}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ('{"id": "a"}\n[1]\n', "{id: name}", "c.jsonl:2:1: error: the line is not a JSON object"),
        ('{"id": "a"}\n{"q": 1}\n', "{id: name, q: inputs.q}", "c.jsonl:2:1: error: row 2"),
        ('{"id": "a", "id": "b"}\n', "{id: name}", "c.jsonl:1:13: error"),
        ('{"id": "a"}\n', "{id: 'name:text'}", "already have types"),
    ],
)
def test_invalid_line_or_mapping_is_refused(project, text, columns, message):
    include_table(project, text, "c.jsonl", f"columns: {columns}")
    assert message in project.run_failing_cli("validate")


def test_pull_update_leaves_mapped_file_unchanged(project, service):
    include_table(project, LINES, "c.jsonl", "columns: {id: name, items: inputs.items}")
    project.commit_files()
    project.apply_manifests()
    service.get_row("evaluations", "7")["inputs"] = {"items": [2, None]}
    assert "does not write JSON Lines" in project.run_failing_cli("pull", "--update")
    assert (project.directory / "c.jsonl").read_text() == LINES
