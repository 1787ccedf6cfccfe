"""A shared value changes at its source or is replaced by a literal; nothing is restructured."""

import json

import pytest

from fakes.store import OTHER_PROCESS
from workspace import HEADER, MANIFEST, build_header_by_key

UPDATE_ARGUMENTS = ("pull", "--update", "--force", "--prune")
TWO_CASES = (
    "evalSets:\n- name: S\n  evaluations:\n  - {name: a, inputs: %s}\n  - {name: b, inputs: %s}\n"
)
DEFAULTS = (
    "evalSets:\n- name: S\n  defaults: {inputs: {x: 1}}\n  evaluations:\n  - name: a\n  - name: b\n"
)
ENVIRONMENTS = "environments:\n  dev: {}\n  prod:\n"


def pull_inputs(project, service, body, inputs, *options):
    """Apply `body`, set the `inputs` of each named case, and return the pulled manifest."""
    project.write_manifest(body)
    project.run_cli("apply", "--yes", MANIFEST, *options)
    for name, value in inputs.items():
        service.edit_row(service.get_row("evaluations", name), inputs=value)
    project.run_cli(*UPDATE_ARGUMENTS, MANIFEST, *options)
    project.run_cli("drift", MANIFEST, *options)
    return project.read_file(MANIFEST).removeprefix(HEADER)


@pytest.mark.parametrize(
    ("definition", "reference", "literal"),
    [
        ("x-s: &s {x: 1}", "*s", "{x: 2}"),
        ("x-s: &s 1", "{x: *s}", "{x: 2}"),
        ("x-s: &s {x: 1}", "{<<: *s}", "{<<: *s, x: 2}"),
        ("vars: {v: 1}", "{x: !var v}", "{x: 2}"),
        ("vars: {v: {x: 1}}", "!var v", "{x: 2}"),
    ],
)
@pytest.mark.parametrize("changed_names", ["b", "ab"])
def test_source_changes_only_if_all_uses_changed(
    project, service, definition, reference, literal, changed_names
):
    body = f"{definition}\n{TWO_CASES % (reference, reference)}"

    text = pull_inputs(project, service, body, {name: {"x": 2} for name in changed_names})

    assert text == (
        body.replace("1", "2")
        if changed_names == "ab"
        else f"{definition}\n{TWO_CASES % (reference, literal)}"
    )


@pytest.mark.parametrize(
    ("old_values", "inputs", "expected_values"),
    [
        (("&s {x: 1, y: 1}", "*s"), {"b": {"x": 2, "y": 1}}, ("&s {x: 1, y: 1}", "{<<: *s, x: 2}")),
        (("&s {x: 1, y: 1}", "{<<: *s}"), {"b": {"y": 1}}, ("&s {x: 1, y: 1}", "{y: 1}")),
        (("{x: &s [1], y: *s}", "{}"), {"a": {"x": [1], "y": [2]}}, ("{x: &s [1], y: [2]}", "{}")),
    ],
)
def test_alias_and_merge_are_replaced_by_literal(
    project, service, old_values, inputs, expected_values
):
    assert (
        pull_inputs(project, service, TWO_CASES % old_values, inputs) == TWO_CASES % expected_values
    )


def test_blank_cell_keeps_default(project, service):
    project.write_file("c.csv", "name,inputs.x,inputs.q\na,,A\nb,,B\n")
    body = "evalSets: [{name: S, defaults: {inputs: {x: en}}, evaluations: !include c.csv}]"

    pull_inputs(project, service, body, {"a": {"x": "en", "q": "new"}, "b": {"x": "de", "q": "B"}})

    assert project.read_file("c.csv") == "name,inputs.x,inputs.q\na,,new\nb,de,B\n"


def test_key_of_blank_cell_is_removed(project, service):
    project.write_file("c.csv", "name,inputs.q\na,\n")
    body = "evalSets: [{name: S, defaults: {inputs: {x: en}}, evaluations: !include c.csv}]"

    pull_inputs(project, service, body, {"a": {"x": "en"}})

    assert project.read_file("c.csv") == "name,inputs.q:escaped\na,':json\n"


def test_variable_changes_only_in_pulled_environment(project, service):
    body = f"vars: {{v: 1}}\n{ENVIRONMENTS}{TWO_CASES % ('{x: !var v}', '{}')}"

    text = pull_inputs(project, service, body, {"a": {"x": 2}}, "--env", "prod")

    assert text == body.replace("  prod:\n", "  prod:\n    v: 2\n")


def test_text_file_of_other_manifest_is_unchanged(project, service):
    project.write_file("t.md", "shared")
    body = TWO_CASES % ("{x: !text t.md}", "{}")
    other_body = body.replace("t.md", "../t.md")
    project.write_manifest(
        other_body, header=build_header_by_key(OTHER_PROCESS), name="other/o.evalsync.yaml"
    )
    project.run_git("init", "-q")

    text = pull_inputs(project, service, body, {"a": {"x": "literal"}})

    assert (text, project.read_file("t.md")) == (TWO_CASES % ("{x: literal}", "{}"), "shared")


def test_shared_multiline_text_replaces_tag(project, service):
    project.write_file("t.md", b"one\r\ntwo\r\n")
    body = TWO_CASES % ("{x: !text t.md}", "{x: !text t.md}")

    text = pull_inputs(project, service, body, {"b": {"x": "one\n2\n"}})

    assert text == TWO_CASES % ("{x: !text t.md}", '{x: "one\\n2\\n"}')
    assert (project.directory / "t.md").read_bytes() == b"one\r\ntwo\r\n"


@pytest.fixture
def shared_table(project):
    project.write_file("c.csv", "name,inputs.q\na,1\n")
    sets = (f"- {{name: {name}, evaluations: !include c.csv}}\n" for name in ("One", "Two"))
    project.write_manifest(f"evalSets:\n{''.join(sets)}")
    project.run_cli("apply", "--yes")
    return project


def list_cases(service, set_name):
    return list(
        service.get_table("evaluations", service.get_row("evalSets", set_name)["id"]).values()
    )


def test_new_case_is_added_beside_shared_include(shared_table, service):
    for case in service.list_rows("evaluations"):
        service.edit_row(case, inputs={"q": "2"})
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "Two")["id"], name="b")

    shared_table.run_cli(*UPDATE_ARGUMENTS)

    assert shared_table.read_file("c.csv") == "name,inputs.q\na,2\n"
    assert "evaluations: [!include c.csv, {name: b, inputs: {}}]" in shared_table.read_file(
        MANIFEST
    )
    shared_table.run_cli("drift")


def test_row_that_one_reader_deleted_is_listed(shared_table, service):
    service.remove_row("evaluations", *list_cases(service, "One"))
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "One")["id"], name="b")

    assert "would need a copy of the file" in shared_table.run_failing_cli(*UPDATE_ARGUMENTS)
    assert shared_table.read_file("c.csv") == "name,inputs.q\na,1\n"


def test_key_is_removed_from_shared_row(shared_table, service):
    for case in service.list_rows("evaluations"):
        service.edit_row(case, inputs={})

    shared_table.run_cli(*UPDATE_ARGUMENTS)

    shared_table.run_cli("drift")


def test_includes_with_different_columns_are_independent(project, service):
    project.write_file("c.csv", "Case,A,B,Set\nx,1,2,one\n")
    include_template = "!include {file: c.csv, columns: {Case: name, %s: inputs.q}%s}"
    first_include, second_include = (
        include_template % ("A", ", where: {Set: one}"),
        include_template % ("B", ""),
    )
    project.write_manifest(f"""
        evalSets:
        - name: One
          evaluations: {first_include}
        - name: Two
          evaluations: {second_include}
    """)
    project.run_cli("apply", "--yes")
    service.edit_row(*list_cases(service, "One"), inputs={"q": "9", "n": 1})
    service.add_row(
        "evaluations",
        evalSetId=list_cases(service, "Two")[0]["evalSetId"],
        name="y",
        inputs={"q": "3"},
    )

    project.run_cli(*UPDATE_ARGUMENTS)

    assert project.read_file("c.csv") == "Case,A,B,Set,inputs.n:json\nx,9,2,one,1\ny,,3,,\n"
    project.run_cli("drift")


def test_glob_file_is_created_and_deleted_with_its_case(project, service):
    project.write_file("cases/a.yaml", "name: a\n")
    project.write_file("cases/b.yaml", b"# About b\r\nname: b\r\ninputs: {q: 1}\r\n")
    project.write_manifest("evalSets: [{name: S, evaluations: !include cases/*.yaml}]")
    project.run_cli("apply", "--yes")
    removed_case = service.get_row("evaluations", "a")
    service.remove_row("evaluations", removed_case)
    service.add_row(
        "evaluations", evalSetId=removed_case["evalSetId"], name="../New one", inputs={"q": 2}
    )

    project.run_cli(*UPDATE_ARGUMENTS)

    files = {path.name: path.read_bytes() for path in (project.directory / "cases").iterdir()}
    assert files.keys() == {"b.yaml", "new-one.yaml"}
    assert files["new-one.yaml"] == b"name: ../New one\r\ninputs: {q: 2}\r\n"


@pytest.mark.parametrize("is_separate_manifest", [False, True])
def test_new_file_that_other_glob_matches_is_refused(project, service, is_separate_manifest):
    project.write_file("cases/near.yaml", "name: near")
    project.write_file("cases/z.yaml", "name: z")
    first_set = "- {name: One, evaluations: !include cases/*.yaml}\n"
    second_set = "- {name: Two, evaluations: !include cases/n*.yaml}\n"
    project.write_manifest(f"evalSets:\n{first_set}{'' if is_separate_manifest else second_set}")
    if is_separate_manifest:
        project.write_manifest(
            f"evalSets:\n{second_set}",
            header=build_header_by_key(OTHER_PROCESS),
            name="o.evalsync.yaml",
        )
    project.run_cli("apply", "--yes", MANIFEST)
    old_text = project.read_file(MANIFEST)
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "One")["id"], name="new")

    assert "'new' in 'One' was not written" in project.run_failing_cli(*UPDATE_ARGUMENTS, MANIFEST)
    assert not (project.directory / "cases/new.yaml").exists()
    assert project.read_file(MANIFEST) == old_text


def test_copy_from_other_directory_keeps_text_path(project, service):
    project.write_file("parts/t.md", "text")
    project.write_file("parts/base.yaml", "deep: {t: !text t.md, x: 1}")
    merge_text = "{<<: !include parts/base.yaml}"

    text = pull_inputs(
        project,
        service,
        TWO_CASES % (merge_text, merge_text),
        {"b": {"deep": {"t": "text", "x": 2}}},
    )

    assert text == TWO_CASES % (
        merge_text,
        merge_text[:-1] + ", deep: {t: !text parts/t.md, x: 2}}",
    )


def test_default_changes_only_if_all_cases_changed(project, service):
    text = pull_inputs(project, service, DEFAULTS, {"b": {"x": 2}})
    assert text == DEFAULTS + "    inputs:\n      x: 2\n"
    project.write_manifest(DEFAULTS)
    service.edit_row(service.get_row("evaluations", "a"), inputs={"x": 2})
    project.run_cli(*UPDATE_ARGUMENTS)
    assert project.read_file(MANIFEST) == HEADER + DEFAULTS.replace("1", "2")


def test_copy_of_default_keeps_its_variable(project, service):
    body = f"vars: {{v: 1}}\n{ENVIRONMENTS}" + DEFAULTS.replace("x: 1", "x: {p: !var v, q: 1}")

    text = pull_inputs(project, service, body, {"b": {"x": {"p": 1, "q": 2}}}, "--env", "prod")

    assert text == body + "    inputs:\n      x:\n        p: !var v\n        q: 2\n"


@pytest.mark.parametrize(
    ("body", "inputs", "line_number", "reason"),
    [
        (TWO_CASES % ("&s {x: 1}", "*s"), {"x": 2}, 6, "&s, which would have to move"),
        (TWO_CASES % ("{x: &s 1, y: 1}", "{x: *s}"), {"y": 2}, 6, "&s, which would have to move"),
        (TWO_CASES % (("!include i.yaml",) * 2), {"x": 2}, 6, "would need a copy of the file"),
        (DEFAULTS, {"y": 2}, 5, "it lacks 'x', which the set's defaults give"),
        (DEFAULTS.replace("name: a", "{name: a, inputs: {x: 2}}"), {}, 5, "it lacks 'x'"),
        (TWO_CASES % (("{x: !var v, y: 1}",) * 2), {"x": 2, "y": 2}, 6, "need a new variable"),
        (DEFAULTS.replace("1", "!var v"), {"x": 2}, 9, "need a new variable"),
    ],
)
def test_edit_that_needs_restructuring_is_listed(
    project, service, body, inputs, line_number, reason
):
    project.write_file("i.yaml", "x: 1\n")
    body += f"  - {{name: c, expectedBehavior: old}}\nvars: {{v: 1}}\n{ENVIRONMENTS}"
    project.write_manifest(body)
    project.run_cli("apply", "--yes", "--env", "prod")
    service.edit_row(service.get_row("evaluations", "a"), inputs=inputs)
    service.edit_row(service.get_row("evaluations", "c"), expectedBehavior="new")

    stderr = project.run_failing_cli(*UPDATE_ARGUMENTS, "--env", "prod")

    assert reason in stderr
    assert f"hint: on the service it is {json.dumps(inputs)}" in stderr
    assert f"{MANIFEST}:{line_number}:" in stderr
    assert project.read_file(MANIFEST) == HEADER + body.replace("old", "new")
    assert project.read_file("i.yaml") == "x: 1\n"


def test_new_evaluator_is_added_beside_shared_include(project, service):
    body = "evaluators: !include shared.yaml  # common\n"
    project.write_file("shared.yaml", "- {name: A, evaluatorTypeId: t}\n")
    project.write_manifest(body)
    project.write_manifest(body, header=build_header_by_key(OTHER_PROCESS), name="o.evalsync.yaml")
    project.run_cli("apply", "--yes", MANIFEST)
    service.add_row("evaluators", name="B", description="B", evaluatorTypeId="t", version="1.0")

    project.run_cli(*UPDATE_ARGUMENTS, MANIFEST)

    items = "  - !include shared.yaml\n  - name: B\n    evaluatorTypeId: t\n"
    assert project.read_file(MANIFEST) == f"{HEADER}evaluators:  # common\n{items}"


def test_invalid_other_manifest_is_reported(project, service):
    project.write_file("o.evalsync.yaml", "evaluators: !include missing.yaml")
    project.write_manifest(TWO_CASES % ("{}", "{}"))
    project.run_cli("apply", "--yes", MANIFEST)
    service.edit_row(service.get_row("evaluations", "a"), inputs={"x": 1})

    stderr = project.run_cli(*UPDATE_ARGUMENTS, MANIFEST, "--out", "report.md").stderr

    assert "o.evalsync.yaml does not load" in stderr
    assert "o.evalsync.yaml does not load" in project.read_file("report.md")


def test_edit_of_var_override_is_listed(project, service):
    body = "vars: {v: 1}\n" + TWO_CASES % ("{x: !var v}", "{}")
    project.write_manifest(body)
    project.run_cli("apply", "--yes", "--var", "v=2")
    service.edit_row(service.get_row("evaluations", "a"), inputs={"x": 3})

    assert "--var v sets this value" in project.run_failing_cli(*UPDATE_ARGUMENTS, "--var", "v=2")
    assert project.read_file(MANIFEST) == HEADER + body


def test_many_unwritable_edits_do_not_block_other_edits(project, service):
    names = [f"c{index}" for index in range(9)]
    for name in names:
        project.write_file(f"{name}.jsonl", f'{{"name": "{name}"}}\n')
    includes = ", ".join(f"!include {name}.jsonl" for name in names)
    project.write_manifest(f"evalSets: [{{name: S, evaluations: [{includes}, {{name: a}}]}}]")
    project.run_cli("apply", "--yes")
    for name in names:
        service.remove_row("evaluations", service.get_row("evaluations", name))
    service.edit_row(service.get_row("evaluations", "a"), expectedBehavior="kind")

    assert "9 edits must be made by hand" in project.run_failing_cli(*UPDATE_ARGUMENTS)
    assert "expectedBehavior: kind" in project.read_file(MANIFEST)


@pytest.mark.parametrize("suffix", ["csv", "yaml"])
def test_shared_case_changes_at_source_unless_edited_differently(project, service, suffix):
    template = {
        "csv": "name,inputs.q,inputs.r\na,%s,old\n",
        "yaml": "- {name: a, inputs: {q: %s, r: old}}\n",
    }
    project.write_file(f"c.{suffix}", template[suffix] % "old")
    sets = (f"- {{name: {name}, evaluations: !include c.{suffix}}}\n" for name in ("One", "Two"))
    project.write_manifest(f"evalSets:\n{''.join(sets)}")
    project.run_cli("apply", "--yes")
    service.edit_row(*list_cases(service, "One"), inputs={"q": "new", "r": "old"})
    service.edit_row(*list_cases(service, "Two"), inputs={"q": "old", "r": "new"})

    assert project.run_failing_cli(*UPDATE_ARGUMENTS).count("edited it differently") == 2
    assert project.read_file(f"c.{suffix}") == template[suffix] % "old"

    stderr = project.run_cli(*UPDATE_ARGUMENTS, "--target=evalSet/One").stderr
    assert f"declare:\n  evaluation 'a' in 'Two' of {MANIFEST}\n" in stderr
    assert project.read_file(f"c.{suffix}") == template[suffix] % "new"


def test_evaluator_of_several_manifests_changes_with_its_prompt_file(project, service):
    body = "evaluators: !include shared.yaml\n"
    project.write_file(
        "shared.yaml", "- {name: J, evaluatorTypeId: t, evaluatorConfig: {p: !text p.md}}\n"
    )
    project.write_file("p.md", "old\n")
    project.write_manifest(body)
    project.write_manifest(body, header=build_header_by_key(OTHER_PROCESS), name="o.evalsync.yaml")
    project.commit_files()
    project.run_cli("apply", "--yes", MANIFEST)
    service.edit_row(
        service.get_row("evaluators", "J"), evaluatorConfig={"name": "J", "p": "new\n"}
    )

    assert "evaluator 'J' of o.evalsync.yaml" in project.run_cli(*UPDATE_ARGUMENTS, MANIFEST).stderr
    assert project.run_git("status", "--short") == " M p.md\n"
