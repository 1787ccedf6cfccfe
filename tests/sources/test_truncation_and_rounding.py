"""A value that would be truncated or rounded is refused, except in a commit or a backup."""

import json

import pytest

from workspace import HEADER, MANIFEST

CASE = "evalSets:\n- name: S\n  evaluations:\n  - name: e\n    "
BACKUP_HEADER = "# The live state before an apply. Applying this file restores it.\n"
LONG_NUMBER = "12345678901234567.89"


def get_planned_inputs(project, *arguments):
    return project.get_plan(*arguments)["changes"][-1]["after"]["inputs"]


@pytest.mark.parametrize(
    ("body", "location"),
    [
        (CASE + "inputs:\n      q: Has parcel #4471 left?", "8:21"),
        (CASE + "inputs:\n      channel: #billing", "8:16"),
        (CASE + "inputs:\n      flat: 12\t#4B", "8:16"),
        (CASE + "inputs:\n      q: #4471 is\n        late", "8:10"),
        (CASE + "inputs:\n      q: Has parcel\n        #4471 left?", "9:9"),
        (CASE + "inputs:\n      tags:\n      - #billing", "9:9"),
        (CASE + "inputs: {q: Parcel #4471\n      }", "7:24"),
        (CASE + "inputs: {q: [a, #billing,\n      c]}", "7:21"),
        (CASE + "expectedBehavior: Cites #12", "7:29"),
        (CASE.replace("name: e", "name: Ticket #12"), "6:18"),
        ("evalSets:\n- name: Sprint #12", "4:16"),
        ("evalSets:\n- name: S\n  description: Covers #12", "5:23"),
        ("evaluators:\n- name: Judge #2\n  evaluatorTypeId: t", "4:15"),
        ("x-a: &a Parcel #1\n" + CASE + "expectedOutput: *a", "3:16"),
        ("x-a: &a\n  q: Parcel #1\n" + CASE + "inputs: {<<: *a}", "4:13"),
        ("vars:\n  v: Parcel #1\n" + CASE + "expectedOutput: !var v", "4:13"),
        ("evalSets:\n- name: S\n  defaults:\n    expectedOutput: a #1", "6:23"),
        (
            "evaluators:\n- name: J\n  evaluatorTypeId: t\n  evaluatorConfig:\n    prompt: Rule #1",
            "7:18",
        ),
    ],
)
def test_value_truncated_by_comment_is_refused(project, body, location):
    project.write_manifest(body)

    message = project.run_failing_cli("apply", "--yes")
    assert message.startswith(f"{MANIFEST}:{location}: error: YAML reads this #")
    assert "quote the whole value" in message and "Found 1 error" in message


def test_comments_and_quoted_number_signs_load(project):
    project.write_manifest("""
        prune: true #setting
        evalSets:
        - name: S
          evaluations:
          - name: e
            inputs: #mapping
              a: "Parcel #4471" #quoted
              b: text # comment
              c: issue#12 ## comment
              #d: commented out
              e: |
                Parcel #4471
        """)

    expected_inputs = {"a": "Parcel #4471", "b": "text", "c": "issue#12", "e": "Parcel #4471\n"}
    assert get_planned_inputs(project) == expected_inputs


@pytest.mark.parametrize("suffix", ["yaml", "json", "jsonl"])
@pytest.mark.parametrize("number", [LONG_NUMBER, "9007199254740993.0", "1.2345678901234567891e5"])
def test_number_that_would_be_rounded_is_refused(project, suffix, number):
    project.write_file(f"c.{suffix}", f'{{"name": "e", "inputs": {{"n": {number}}}}}')
    project.write_manifest(f"evalSets: [{{name: S, evaluations: [!include c.{suffix}]}}]")

    message = project.run_failing_cli("validate")
    assert f"c.{suffix}:1:31: error: this number would be rounded" in message
    assert number[:10] not in message  # it may be a secret
    project.replace_text(number, f'"{number}"', f"c.{suffix}")
    assert get_planned_inputs(project) == {"n": number}


def test_numbers_that_keep_their_value_load(project):
    numbers = "[0.1, 1.10, 0.30000000000000004, 1e22, 2.500000000000000000000, -0.0]"
    project.write_manifest(CASE + f"inputs: {{n: {numbers}}}")

    assert get_planned_inputs(project) == {"n": json.loads(numbers)}


def test_var_flag_refuses_rounding_and_accepts_string_tag(project):
    project.write_manifest(CASE + "inputs: {n: !var n }")

    assert "--var 'n=!!str VALUE'" in project.run_failing_cli("plan", "--var", f"n={LONG_NUMBER}")
    assert get_planned_inputs(project, "--var", f"n=!!str {LONG_NUMBER}") == {"n": LONG_NUMBER}
    assert get_planned_inputs(project, "--var", "n=Parcel #1") == {"n": "Parcel #1"}
    assert "[id-like-number]" in project.run_cli("validate", "--var", "n=1234e56").stderr


def test_pull_writes_values_that_load_unchanged(project, service):
    inputs = {"a": "Parcel #4471", "b": "#billing", "c": LONG_NUMBER, "d": "1234e56", "e": 1.2e59}
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": [{"name": "e"}]}]})
    project.apply_manifests()
    service.get_row("evaluations", "e")["inputs"] = inputs
    project.run_cli("pull", "--update", "--force")

    assert "id-like-number" not in project.run_cli("validate").stderr
    assert project.list_changes() == []
    assert service.get_row("evaluations", "e")["inputs"] == inputs


def test_commit_that_quotes_a_value_is_not_a_service_edit(project, service):
    project.write_manifest(CASE + "inputs:\n      q: Parcel\n      n: 1.2345678901234568e+16")
    project.apply_manifests()
    project.write_manifest(CASE + f"inputs:\n      q: Parcel #4471\n      n: {LONG_NUMBER}")
    project.commit_files()
    project.write_manifest(CASE + f"inputs:\n      q: 'Parcel #4471'\n      n: '{LONG_NUMBER}'")
    project.commit_files()
    project.apply_manifests()

    assert service.get_row("evaluations", "e")["inputs"] == {"q": "Parcel #4471", "n": LONG_NUMBER}


def test_backup_is_checked_for_truncation_only_if_named_like_a_manifest(project):
    body = CASE + "expectedBehavior: Cites #12"
    for name in ("backup.yaml", MANIFEST):
        project.write_manifest(body, header=BACKUP_HEADER + HEADER, name=name)

    assert "2 objects" in project.run_cli("validate", "backup.yaml").stdout
    assert f"{MANIFEST}:8:29" in project.run_failing_cli("validate", MANIFEST)
