"""Typos and paste artifacts in YAML load unchanged, or get an error that names the cause."""

import pytest

CASE = "evalSets:\n- name: S\n  evaluations:\n  - name: e\n    inputs:\n      a: {}\n"


@pytest.mark.parametrize("separator", ["\x85", "\u2028", "\u2029"])
@pytest.mark.parametrize("style", ["x{} y", '"x{} y"', "|-\n        x{} y"])
def test_unicode_line_separators_are_text(project, separator, style):
    project.write_manifest(CASE.format(style.format(separator)))

    assert project.get_plan()["changes"][-1]["after"]["inputs"] == {"a": f"x{separator} y"}


@pytest.mark.parametrize(
    ("yaml_text", "column", "expected"),
    [
        ("{to: Paris, Texas}", 22, "quote text that contains a comma"),
        ("{amount: 1,000}", 21, "'000' is read as a key with no value"),
        ("{amount:1}", 11, "a space after each colon"),
        ("!include *.yaml", 20, "quote text that starts with '*'"),
        ('"never closed', 10, "close the quotes"),
        (r'"\ud83d\ude00"', 13, "write the character itself"),
        ("é\x7f", 11, r'escape it: "\u007f"'),
        ("!!int 3", 10, "unknown tag '!!int'"),
    ],
)
def test_value_syntax_error_names_its_cause(project, yaml_text, column, expected):
    project.write_manifest(CASE.format(yaml_text))

    message = project.run_failing_cli("validate")
    assert f":8:{column}: error" in message
    assert expected in message


def test_keys_without_values_are_null(project):
    project.write_manifest(CASE.format("[{x, y}, {x: 1, y: }]"))

    inputs = project.get_plan()["changes"][-1]["after"]["inputs"]
    assert inputs == {"a": [{"x": None, "y": None}, {"x": 1, "y": None}]}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("```yaml\nevalSets: []\n```\n", "remove the ``` lines"),
        ("evalSets:\n- name: S\n  description:\xa0Orders\n  batchSize: 2\n", "no-break space"),
        ("x-a:\n  b:\xa0c\n\n  # note\n  d: e\n", "line 4 has a no-break space"),
        ("evalSets: sets.yaml\n", "put !include before its name"),
    ],
)
def test_structure_syntax_error_names_its_cause(project, body, expected):
    project.write_manifest(body)

    assert expected in project.run_failing_cli("validate")
