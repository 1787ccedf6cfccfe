"""Mutated manifests and plan files give an error or the correct result, never a traceback."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budget import limit_examples
from mutation import BYTE_EDITS, JSON_MUTATIONS, mutate_bytes, mutate_json
from suites import SMALL_SUITE
from uip_evalsync.sync.plan.plan_file import add_checksum
from workspace import HEADER, MANIFEST

LOCAL_BACKEND = ("--backend", "local")
FILES = {
    MANIFEST: HEADER
    + """\
tenant: !var tenant
prune: true
exclude: [evalSet/scratch-*]
vars:
  model: gpt-4.1
  size: 5
environments:
  test:
    tenant: Staging
x-base: &base
  expectedBehavior: "Says \\"hello\\""
  evaluationCriterias: {Same: null}
evaluators:
  - name: Same
    renamedFrom: Equal
    evaluatorTypeId: uipath-exact-match
    version: 1.10
  - name: Judge
    evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
    evaluatorConfig:
      model: !var model
      targetOutputKey: reply
      prompt: !text prompt.md
evalSets:
  - name: Orders
    batchSize: !var size
    evaluatorRefs: [Same, Judge]
    schedule:
      cron: 0 9 * * MON-FRI
      paused: true
    evaluations:
      - <<: *base
        name: inline
        inputs: &a {n: [0, 1.5, ~]}
        expectedOutput: *a
        simulations:
          - componentId: lookup
            componentType: tool
            childSimulations: []
      - !include cases/*.json*
      - !include more.yaml
  - name: Table
    prune: false
    evaluations: !include cases.csv
""",
    "prompt.md": "Compare {{ActualOutput}}\nwith {{ExpectedOutput}}\n",
    "more.yaml": "- name: more\n  inputs:\n    text: |\n      a block\n  expectedOutput: 'x'\n",
    "cases/a.json": '{\n"inputs": {"a": [1, 2.0, "\\u00e9"]},\n"name": "json"\n}\n',
    "cases/b.jsonl": '{"name": "one", "inputs": {}}\n{"name": "two", "inputs": {"b": null}}\n',
    "cases.csv": 'name,inputs.q,inputs.n:json,expectedOutput.a,#n\nr1,"x, y",[1],ok,\nr2,z,,,n\n',
}
FILE_NAMES = st.sampled_from([MANIFEST] * 4 + list(FILES))


@limit_examples(40)
@given(edits=st.lists(st.tuples(FILE_NAMES, BYTE_EDITS), max_size=3))
def test_mutated_manifest_loads_or_reports_location(project, edits):
    files = {name: text.encode() for name, text in FILES.items()}
    files |= dict.fromkeys((".env", "../outside.txt"), b"hunter2")
    for name, edit in edits:
        files[name] = mutate_bytes(files[name], edit)
    for name, content in files.items():
        project.write_file(name, content)

    result = project.run_cli(
        "plan", "--env", "test", "--format", "json", *LOCAL_BACKEND, expected_code=None
    )

    assert "hunter2" not in result.stdout + result.stderr and "\x1b" not in result.stderr
    if result.exit_code == 0:
        json.loads(result.stdout, parse_constant=pytest.fail)
    else:
        assert edits and result.exit_code == 1
        assert re.search(r"^.+:\d+:\d+: error: ", result.stderr, re.MULTILINE), result.stderr


@pytest.fixture
def saved_plan(project):
    """A plan file with creates, an update and a delete."""
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests(*LOCAL_BACKEND)
    project.replace_text("batchSize: 5", "batchSize: 6\n    schedule: {cron: 0 9 * * *}")
    project.replace_text("Double charge", "Charged twice")
    project.run_cli("plan", "--prune", "--out", "plan.json", *LOCAL_BACKEND)
    return project.read_file("plan.json").encode()


def _is_accepted(project, content):
    """Return whether apply accepts the plan file `content`. The delete guard prevents writes."""
    project.write_file("mutated.json", content)
    flags = ("--plan", "mutated.json", "--prune", "--max-deletes", "0")
    result = project.run_cli("apply", *flags, *LOCAL_BACKEND, expected_code=1)
    assert "\x1b" not in result.stderr
    if "refusing to delete 1 object" not in result.stderr:
        assert re.search("stale|damaged|not a plan|plan of format", result.stderr), result.stderr
        return False
    assert "Plan: 2 to create, 1 to update, 1 to delete." in result.stdout
    return True


@limit_examples(20)
@given(edits=st.lists(BYTE_EDITS, max_size=3))
def test_mutated_plan_file_is_accepted_only_if_equal(project, saved_plan, edits):
    content = saved_plan
    for edit in edits:
        content = mutate_bytes(content, edit)

    if _is_accepted(project, content):
        assert json.loads(content) == json.loads(saved_plan)
    else:
        assert content != saved_plan


@limit_examples(30)
@given(mutations=st.lists(JSON_MUTATIONS, max_size=3))
def test_modified_plan_file_with_valid_checksum_never_crashes(project, saved_plan, mutations):
    record = json.loads(saved_plan)
    del record["checksum"]
    for mutation in mutations:
        mutate_json(record, mutation)

    assert _is_accepted(project, json.dumps(add_checksum(record)).encode()) or mutations
