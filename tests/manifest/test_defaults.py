"""A set's `defaults` and `minScore`, and names with spaces around them."""

import json

import pytest

import uip_evalsync
from workspace import MANIFEST

SUITE = """
evaluators:
  - {name: Exact, evaluatorTypeId: uipath-exact-match}
  - {name: Says, evaluatorTypeId: uipath-contains}
evalSets:
  - name: S
    evaluatorRefs: [Exact, Says]
    defaults:
      inputs: {locale: en, user: {tier: gold, age: 30}}
      expectedOutput: {a: 1}
      expectedBehavior: 1.10
      evaluationCriterias: {Exact: null, Says: {searchText: sorry}}
    evaluations: CASES
"""
DEFAULTS = {
    "name": "c",
    "inputs": {"locale": "en", "user": {"tier": "gold", "age": 30}},
    "expectedOutput": {"a": 1},
    "expectedBehavior": "1.10",
    "evaluationCriterias": {"Exact": None, "Says": {"searchText": "sorry"}},
}


def load_evaluations(project, cases):
    project.write_manifest(SUITE.replace("CASES", cases))
    with project.enter_environment():
        [manifest] = uip_evalsync.load()
    return manifest, manifest.suite.eval_sets[0].evaluations


@pytest.mark.parametrize(
    ("declared_keys", "changed_fields"),
    [
        ("", {}),
        ("inputs: null, evaluationCriterias: {}", {}),
        (
            "inputs: {q: 1, user: {age: 9}}",
            {"inputs": {"locale": "en", "user": {"age": 9}, "q": 1}},
        ),
        ("inputs: {locale: '', user: null}", {"inputs": {"locale": "", "user": None}}),
        ("expectedOutput: {b: 2}", {"expectedOutput": {"b": 2}}),
        ("expectedBehavior: ''", {"expectedBehavior": ""}),
        (
            "evaluationCriterias: {' Says': null}",
            {"evaluationCriterias": {"Exact": None, "Says": None}},
        ),
    ],
)
def test_evaluation_overrides_defaults(project, declared_keys, changed_fields):
    _, [case, default_case] = load_evaluations(
        project, f"[{{name: c, {declared_keys}}}, {{name: d}}]"
    )
    assert case.fields == DEFAULTS | changed_fields
    assert default_case.fields == DEFAULTS | {"name": "d"}


def test_blank_cell_takes_default(project):
    header = "name,inputs.locale,inputs.q,expectedBehavior,evaluationCriterias.Says.searchText"
    project.write_file("c.csv", f"{header}\nc,,,,\nd,de,x,Asks,bitte\n")
    _, [blank_case, filled_case] = load_evaluations(project, "!include c.csv")
    assert blank_case.fields == DEFAULTS | {"inputs": DEFAULTS["inputs"] | {"q": ""}}
    assert filled_case.fields["inputs"]["locale"] == "de"
    assert filled_case.fields["evaluationCriterias"]["Says"] == {"searchText": "bitte"}


def test_value_is_located_in_entry_or_defaults(project):
    manifest, [case] = load_evaluations(project, "[{name: c, inputs: {locale: de}}]")
    paths = [("inputs", "locale"), ("inputs", "user", "age"), ("expectedOutput",), ("inputs", "x")]
    assert [manifest.get_location(case, path).line for path in paths] == [14, 10, 11, 14]


def test_defaults_and_min_score_are_not_sent(project, service):
    project.write_manifest(SUITE.replace("CASES", "[{name: c}]\n    minScore: 0.8"))
    project.apply_manifests()
    assert service.list_rows("evaluations")[0]["inputs"] == DEFAULTS["inputs"]
    snapshot = json.dumps(service.take_snapshot())
    assert "minScore" not in snapshot and "defaults" not in snapshot
    with project.enter_environment():
        assert uip_evalsync.load()[0].suite.eval_sets[0].min_score == 0.8


def test_defaults_count_per_evaluation_against_limit(project):
    cases = [{"name": str(number)} for number in range(1000)]
    defaults = {"inputs": {"page": "x" * 300_000}}
    project.write_manifest(
        {"evalSets": [{"name": "S", "defaults": defaults, "evaluations": cases}]}
    )
    assert "defaults count once for each evaluation" in project.run_failing_cli("validate")


def test_problem_in_defaults_is_reported_once_at_defaults(project):
    suite = SUITE.replace("CASES", "[{name: c}, {name: d}]")
    project.write_manifest(suite.replace("{searchText:", "{text:"))
    stderr = project.run_cli("validate").stderr
    assert stderr.startswith(f"{MANIFEST}:13:49: warning[unknown-criteria-key]: 2 evaluations")
    project.replace_text("defaults:", "defaults:\n      ignoreWarnings: [unknown-criteria-key]")
    project.run_cli("validate", "--strict")
    project.write_manifest(suite.replace("{Exact: null", "{Exakt: null"))
    stderr = project.run_failing_cli("validate")
    assert stderr.startswith(f"{MANIFEST}:13:29: error: there is no evaluator 'Exakt'\n")
    assert "Found 1 error" in stderr


def test_references_ignore_surrounding_spaces(project, service):
    suite = SUITE.replace("CASES", "[{name: ' c '}]").replace("name: Exact", "name: 'Exact '")
    project.write_manifest(suite.replace("[Exact, Says]", "[Exact, ' Says']"))
    project.run_cli("validate", "--strict")
    project.apply_manifests()
    assert service.list_names("evaluations") == ["c"]
    project.replace_text("name: ' c '", "name: d, renamedFrom: 'c '")
    assert project.list_changes() == ["update evaluation d"]


def test_variable_in_defaults_applies_only_where_not_overridden(project):
    suite = SUITE.replace("CASES", "[{name: c, inputs: {q: 1}}, {name: d, inputs: {locale: de}}]")
    project.write_manifest(
        suite.replace("locale: en", "locale: !var language ") + "vars: {language: en}"
    )
    with project.enter_environment():
        [manifest] = uip_evalsync.load()
    inheriting_case, overriding_case = manifest.suite.eval_sets[0].evaluations
    for path in ((), ("inputs",), ("inputs", "locale")):
        assert manifest.get_variables_at(inheriting_case, path) == {"language"}
        assert manifest.get_variables_at(overriding_case, path) == set()
