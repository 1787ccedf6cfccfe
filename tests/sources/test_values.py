"""Values reach the service as they are written."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uip_evalsync import load
from workspace import MANIFEST


def plan_inputs(project, yaml_text):
    project.write_manifest(
        f"evalSets:\n- name: S\n  evaluations:\n  - name: e\n    inputs: {yaml_text}\n"
    )
    return project.get_plan()["changes"][-1]["after"]["inputs"]


def test_plain_scalars_outside_json_grammar_are_strings(project):
    scalars = "NO no on Off y 01234 -01 12:30 2026-01-05 = 1_000 0x1F 0o7 .5 5. +1 .inf NaN 1e 1,5"
    texts = [*scalars.split(), "tRUE", "Null", "NULL", "None", "1\u0662"]

    yaml_text = "".join(f"\n      {text}: {text}" for text in texts)
    assert plan_inputs(project, yaml_text) == {text: text for text in texts}


@pytest.mark.parametrize(
    ("yaml_text", "expected_json"),
    [
        ("[null, ~, {b: }]", '[null, null, {"b": null}]'),
        ("[true, True, TRUE, false, False, FALSE]", "[true, true, true, false, false, false]"),
        ("[0, -7, 1.5, 1.0, 1e3, -2.5E-1]", "[0, -7, 1.5, 1.0, 1000.0, -0.25]"),
        ("9007199254740993123456789", "9007199254740993123456789"),
        ("""["1", 'true', "null", '', !!str 5]""", '["1", "true", "null", "", "5"]'),
        ("{1.10: a, 1.1: b, true: c, ~: d}", '{"1.10": "a", "1.1": "b", "true": "c", "~": "d"}'),
        ("'${HOME} $HOME {{ x }} !var y %PATH%'", '"${HOME} $HOME {{ x }} !var y %PATH%"'),
    ],
)
def test_service_receives_values_as_written(project, service, yaml_text, expected_json):
    plan_inputs(project, f"{{a: {yaml_text}}}")
    project.apply_manifests()

    assert json.dumps(service.get_row("evaluations", "e")["inputs"]["a"]) == expected_json


@pytest.mark.parametrize(
    "number", ["1e400", "1e-400", "9" * 4001], ids=["overflow", "underflow", "digit-count"]
)
def test_number_out_of_range_is_refused(project, number):
    project.write_manifest(f"vars: {{a: {number}}}")

    assert f"{MANIFEST}:3:11: error" in project.run_failing_cli("validate")


def test_text_fields_keep_source_text_through_aliases_variables_and_includes(project, service):
    project.write_file("case.json", '{"name": 2.50, "expectedBehavior": 1e3}')
    project.write_manifest("""
        vars: {version: 1.10}
        x-base: &base {description: 0.50}
        evaluators:
          - {<<: *base, name: &name 404, evaluatorTypeId: t, version: !var version}
          - {name: True, evaluatorTypeId: t, version: 2.0}
        evalSets:
          - name: 1.0
            evaluatorRefs: [*name, True]
            evaluations:
              - !include case.json
              - {name: -0, evaluationCriterias: {404: null, True: null}}
        """)
    project.apply_manifests()

    evaluator = service.get_row("evaluators", "404")
    assert (evaluator["description"], evaluator["version"]) == ("0.50", "1.10")
    assert service.get_row("evaluators", "True")["version"] == "2.0"
    assert len(service.get_row("evalSets", "1.0")["evaluatorRefs"]) == 2
    assert service.list_names("evaluations") == ["-0", "2.50"]
    assert service.get_row("evaluations", "2.50")["expectedBehavior"] == "1e3"


def test_explicit_keys_and_earlier_merges_take_precedence(project):
    project.write_file("shared.yaml", "{a: included, d: included}")
    yaml_text = "{x: [&one {a: 1, b: 1}, &two {b: 2, c: 2}], y: {a: 0, <<: [*one, *two]}, "

    inputs = plan_inputs(project, yaml_text + 'z: {<<: !include shared.yaml, d: own, "<<": key}}')
    assert inputs["y"] == {"a": 0, "b": 1, "c": 2}
    assert inputs["z"] == {"a": "included", "d": "own", "<<": "key"}


def test_objects_sharing_an_anchor_get_separate_defaults(project, service):
    project.write_manifest("""
        x-config: &config {strict: true}
        evaluators:
          - {name: A, evaluatorTypeId: t, evaluatorConfig: *config}
          - {name: B, evaluatorTypeId: t, evaluatorConfig: *config}
        """)
    project.apply_manifests()

    for name in "AB":
        assert service.get_row("evaluators", name)["evaluatorConfig"] == {
            "name": name,
            "strict": True,
        }


def test_variable_replaces_whole_value_of_any_type(project):
    plan_inputs(project, "{}")
    project.replace_text(
        "inputs: {}", "inputs: {a: !var a, b: [!var b]}\nvars: {a: {x: [1]}, b: 1}"
    )

    for argument, value in [("1.5", 1.5), ("NO", "NO"), ("", None), ("a=[1]", "a=[1]")]:
        inputs = project.get_plan("--var", f"b={argument}")["changes"][-1]["after"]["inputs"]
        assert inputs == {"a": {"x": [1]}, "b": [value]}


_JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=3)
    ),
    max_leaves=8,
)


def test_json_values_round_trip_through_json_and_json_lines(project):
    project.write_manifest("evalSets: [{name: S, evaluations: !include 'case.*'}]")

    @settings(max_examples=40, derandomize=True, database=None, deadline=None)
    @given(_JSON_VALUES, st.booleans())
    def check_round_trip(value, ensure_ascii):
        for name, indent in (("case.json", 1), ("case.jsonl", None)):
            case = {"name": name, "inputs": {"a": value}}
            project.write_file(
                name, json.dumps(case, indent=indent, ensure_ascii=ensure_ascii).encode()
            )
        [manifest] = load(project.directory)
        loaded_values = [
            case.fields["inputs"]["a"] for case in manifest.suite.eval_sets[0].evaluations
        ]
        assert json.dumps(loaded_values) == json.dumps([value, value])

    check_round_trip()
