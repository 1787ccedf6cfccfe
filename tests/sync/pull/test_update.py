"""`pull --update`: which edits on the service it writes, and how it reports them."""

import re
import shutil

import pytest

from fakes.service import TOKEN
from sheets import build_workbook
from workspace import HEADER, MANIFEST, build_header_by_key

SUITE = """\
evaluators:
- name: Judge  # the only one
  evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
  evaluatorConfig: {model: 'small', prompt: !text judge.md}
evalSets:
- name: Inline
  evaluatorRefs: [Judge]
  schedule: {cron: 0 6 * * *, paused: false}
  evaluations:
  - name: One
    inputs: {q: Hello}
    evaluationCriterias: {Judge: null}
- name: Sheet
  evaluatorRefs: [Judge]
  evaluations: !include sheet.csv
"""
SHEET = "name,inputs.q,evaluationCriterias.Judge.expectedOutput\nA,Where?,here\nB,When?,now\n"
UPDATE_ARGUMENTS = ("pull", "--update")


def write_suite(project):
    project.write_file("judge.md", "{{ActualOutput}} {{ExpectedOutput}}\n")
    project.write_file("sheet.csv", SHEET)
    project.write_manifest(SUITE)


@pytest.fixture
def applied_project(project):
    write_suite(project)
    project.run_cli("apply", "--yes")
    return project


@pytest.fixture
def committed_project(project):
    write_suite(project)
    project.commit_files()
    project.run_cli("apply", "--yes")
    return project


def add_case(service, set_name, **fields):
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", set_name)["id"], **fields)


def run_update(project, *options):
    result = project.run_cli(*UPDATE_ARGUMENTS, "--force", *options)
    project.run_cli("drift")
    return result.stderr


def edit_case(service, case_name, **fields):
    service.edit_row(service.get_row("evaluations", case_name), **fields)


def test_update_keeps_unapplied_commits(committed_project, service):
    committed_project.replace_text(
        "Where?,here\nB,When?,now", "Committed,here\nC,New,now", "sheet.csv"
    )
    committed_project.replace_text("'small'", "'large'")
    committed_project.commit_files()
    judge = service.get_row("evaluators", "Judge")
    service.edit_row(judge, evaluatorConfig=judge["evaluatorConfig"] | {"temperature": 0})
    sheet, manifest = (
        committed_project.read_file("sheet.csv"),
        committed_project.read_file(MANIFEST),
    )
    service.requests.clear()

    stderr = committed_project.run_cli(*UPDATE_ARGUMENTS).stderr

    assert committed_project.read_file("sheet.csv") == sheet
    assert committed_project.read_file(MANIFEST) == manifest.replace(
        "judge.md}", "judge.md, temperature: 0}"
    )
    assert "stay as they are: 4 objects" in stderr
    assert "evaluation 'C' in 'Sheet'" in stderr
    assert service.writes == []


@pytest.mark.parametrize("has_record", [True, False])
def test_case_added_by_commit_and_service_is_a_conflict(committed_project, service, has_record):
    add_case(service, "Sheet", name="C", inputs={"q": "Live"})
    committed_project.write_file("sheet.csv", SHEET + "C,Committed,now\n")
    committed_project.commit_files()
    if not has_record:
        committed_project.delete_records()

    assert 'replaced: {"q": "Committed"}' in run_update(committed_project)


def test_case_added_on_service_after_commit_is_a_conflict(committed_project, service):
    committed_project.write_file("sheet.csv", SHEET + "C,Committed,now\n")
    committed_project.commit_files()
    add_case(service, "Sheet", name="C", inputs={"q": "Live"})

    assert 'replaced: {"q": "Committed"}' in run_update(committed_project)


@pytest.mark.parametrize(("name", "is_conflict"), [("A", True), ("B", False)])
def test_pruned_case_is_a_conflict_if_commit_changed_it(
    committed_project, service, name, is_conflict
):
    committed_project.replace_text("Where?", "Committed", "sheet.csv")
    committed_project.commit_files()
    service.remove_row("evaluations", service.get_row("evaluations", name))

    stderr = committed_project.run_cli(*UPDATE_ARGUMENTS, "--prune").stderr

    assert f"removed evaluation {name!r}" in stderr
    assert ("conflict" in stderr) is ('"Committed"' in stderr) is is_conflict


def test_reference_to_renamed_evaluator_is_removed(applied_project, service):
    service.edit_row(service.get_row("evaluators", "Judge"), name="Critic")
    service.edit_row(service.get_row("evalSets", "Inline"), evaluatorRefs=[])
    edit_case(service, "One", evaluationCriterias=None)

    run_update(applied_project)

    assert "- name: Inline\n  evaluatorRefs: []\n" in applied_project.read_file(MANIFEST)


def test_evaluator_is_renamed_inside_json_cell(project, service):
    sheet = 'name,evaluationCriterias:json\nA,"{""Judge"": null}"\n'
    project.write_file("judge.md", "{{ActualOutput}} {{ExpectedOutput}}\n")
    project.write_file("sheet.csv", sheet)
    project.write_manifest(SUITE)
    project.run_cli("apply", "--yes")
    service.edit_row(service.get_row("evaluators", "Judge"), name="Critic")

    run_update(project)

    assert project.read_file("sheet.csv") == sheet.replace("Judge", "Critic")


def test_new_set_is_added_to_variable_that_lists_sets(project, service):
    project.write_file("sets.yaml", "- name: Shared\n")
    project.write_manifest(body := "evalSets: !var sets\nvars: {sets: !include sets.yaml}")
    project.run_cli("apply", "--yes")
    new_set = service.add_row("evalSets", name="New")
    service.add_row("schedules", evalSetId=new_set["id"], cronExpression="0 7 * * *")

    run_update(project)

    assert project.read_file(MANIFEST) == HEADER + body
    assert "cron: 0 7 * * *" in project.read_file("sets.yaml")


def test_invisible_control_is_written_as_escape(applied_project, service):
    edit_case(service, "One", expectedBehavior="pay\u202e\nnow")

    run_update(applied_project)

    assert 'expectedBehavior: "pay\\u202e\\nnow"' in applied_project.read_file(MANIFEST)


def test_lines_name_their_manifest_if_there_are_several(committed_project, service):
    header = build_header_by_key("00000000-0000-4000-8000-00000000000b")
    committed_project.write_manifest(
        "evalSets: [{name: Sheet}]", header=header, name="b.evalsync.yaml"
    )
    committed_project.commit_files()
    edit_case(service, "A", inputs={"q": "Edited"})

    stderr = committed_project.run_cli(*UPDATE_ARGUMENTS).stderr

    assert f"changed evaluation 'A' in 'Sheet': inputs ({MANIFEST})" in stderr
    assert "eval set 'Sheet' (b.evalsync.yaml)" in stderr


def test_bisection_is_bounded(project, service, monkeypatch):
    monkeypatch.setattr("uip_evalsync.sync.pull.rewriting._MAX_BISECTIONS", 1)
    project.write_file("shared.csv", "name\nA\nB\nC\n")
    project.write_manifest("""
        evalSets:
        - {name: S, evaluations: !include shared.csv }
        - {name: T, evaluations: [!include shared.csv , {name: A2}, {name: B2}, {name: C2}]}
    """)
    project.run_cli("apply", "--yes")
    for row in service.list_rows("evaluations"):
        if row["evalSetId"] == service.get_row("evalSets", "S")["id"]:
            service.edit_row(row, name=f"{row['name']}2")

    stderr = project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")

    assert stderr.count("the files would not load with it") == 1
    assert stderr.count("too many edits failed") == 2


def test_uncommitted_file_requires_force(committed_project, service):
    committed_project.write_file("sheet.csv", SHEET + "\n")
    edit_case(service, "A", inputs={"q": "Edited"})
    edit_case(service, "One", inputs={"q": "Edited"})

    stderr = committed_project.run_failing_cli(*UPDATE_ARGUMENTS)

    assert "--force" in stderr
    assert "sheet.csv" in stderr
    assert committed_project.read_file(MANIFEST) == HEADER + SUITE


def test_shallow_clone_without_record_is_refused(committed_project):
    committed_project.replace_text("Hello", "Committed")
    committed_project.commit_files()
    committed_project.write_file(
        ".git/shallow", committed_project.run_git("rev-parse", "HEAD").strip() + "\n"
    )

    committed_project.run_cli(*UPDATE_ARGUMENTS)
    committed_project.delete_records()

    assert "git fetch --unshallow" in committed_project.run_failing_cli(*UPDATE_ARGUMENTS)
    assert "Committed" in committed_project.read_file(MANIFEST)


def test_new_case_in_set_that_commit_removed_is_listed(committed_project, service):
    committed_project.write_manifest(SUITE[: SUITE.index("- name: Sheet")])
    committed_project.commit_files()
    add_case(service, "Sheet", name="Late")

    assert (
        "'Late' in 'Sheet' was not written: its set is not in"
        in committed_project.run_failing_cli(*UPDATE_ARGUMENTS)
    )
    assert "Sheet" not in committed_project.read_file(MANIFEST)


@pytest.mark.parametrize("has_record", [True, False])
def test_renamed_evaluator_is_renamed_in_every_reference(committed_project, service, has_record):
    if not has_record:
        committed_project.delete_records()
    service.edit_row(service.get_row("evaluators", "Judge"), name="Critic")
    edit_case(service, "B", inputs={"q": "Why?"})

    assert "renamed evaluator 'Judge' to 'Critic'" in run_update(committed_project)

    pinned_fields = ".md, name: Judge}\n  description: Judge\n"
    assert committed_project.read_file(MANIFEST) == HEADER + SUITE.replace(
        "Judge", "Critic"
    ).replace(".md}\n", pinned_fields)
    assert committed_project.read_file("sheet.csv") == SHEET.replace("Judge", "Critic").replace(
        "When", "Why"
    )


@pytest.mark.parametrize("has_record", [True, False])
def test_renamed_set_keeps_its_file_and_gets_its_edits(committed_project, service, has_record):
    if not has_record:
        committed_project.delete_records()
    service.edit_row(service.get_row("evalSets", "Sheet"), name="Table")
    edit_case(service, "A", name="Z")

    run_update(committed_project)

    assert committed_project.read_file(MANIFEST) == HEADER + SUITE.replace(
        "name: Sheet", "name: Table"
    )
    assert committed_project.read_file("sheet.csv") == SHEET.replace("\nA,", "\nZ,")


def test_set_with_other_cases_is_not_matched_without_record(committed_project, service):
    committed_project.delete_records()
    service.edit_row(service.get_row("evalSets", "Sheet"), name="Other")
    for name in "AB":
        edit_case(service, name, name=f"Other {name}", inputs={"other": name})

    committed_project.run_cli(*UPDATE_ARGUMENTS, "--force")

    assert committed_project.read_file("sheet.csv") == SHEET
    assert committed_project.list_changes() == [
        f"create {name}" for name in ("evalSet Sheet", "evaluation A", "evaluation B")
    ]


def test_new_set_is_added_with_its_children(applied_project, service):
    config = {"name": "Exact"}
    exact_evaluator = service.add_row(
        "evaluators",
        name="Exact",
        description="Exact",
        evaluatorTypeId="uipath-exact-match",
        evaluatorConfig=config,
    )
    new_set = service.add_row("evalSets", name="New", evaluatorRefs=[exact_evaluator["externalId"]])
    service.add_row("evaluations", evalSetId=new_set["id"], name="N", inputs={"q": "a\nb\n"})
    service.add_row(
        "schedules", evalSetId=new_set["id"], cronExpression="0 7 * * *", status="paused"
    )

    run_update(applied_project)

    assert applied_project.read_file(MANIFEST).endswith(
        "- name: New\n  timeoutMinutes: 15\n  evaluatorRefs: [Exact]\n"
        "  schedule:\n    cron: 0 7 * * *\n    paused: true\n"
        "  evaluations:\n  - name: N\n    inputs:\n      q: |\n        a\n        b\n"
    )


def test_schedules_are_changed_added_and_removed(applied_project, service):
    [schedule] = service.list_rows("schedules")
    service.edit_row(schedule, status="paused")
    run_update(applied_project)
    assert applied_project.read_file(MANIFEST) == HEADER + SUITE.replace(
        "paused: false", "paused: true"
    )

    second_schedule = service.add_row(
        "schedules", evalSetId=schedule["evalSetId"], cronExpression="0 9 * * *"
    )
    run_update(applied_project)
    assert "0 9 * * *" in applied_project.read_file(MANIFEST)

    applied_project.run_cli("apply", "--yes")
    service.remove_row("schedules", second_schedule)
    service.remove_row("schedules", schedule)
    run_update(applied_project, "--prune")
    assert "  schedule: []\n" in applied_project.read_file(MANIFEST)


def test_reference_to_unapplied_evaluator_is_kept(applied_project, service):
    applied_project.replace_text(
        "evalSets:", "- {name: New, evaluatorTypeId: uipath-exact-match}\nevalSets:"
    )
    applied_project.replace_text("[Judge]\n  schedule", "[Judge, New]\n  schedule")
    old_text = applied_project.read_file(MANIFEST)
    service.edit_row(service.get_row("evalSets", "Inline"), evaluatorRefs=[])

    applied_project.run_cli(*UPDATE_ARGUMENTS, "--force", "--prune", "--target=evalSet/Inline")

    assert applied_project.read_file(MANIFEST) == old_text.replace("[Judge, New]", "[New]")


def test_evaluator_refs_are_merged_by_name(project, service):
    evaluators = ", ".join(f"{{name: {name}, evaluatorTypeId: t}}" for name in "ABC")
    project.write_manifest(
        f"evaluators: [{evaluators}]\nevalSets: [{{name: S, evaluatorRefs: [A]}}]"
    )
    project.commit_files()
    project.run_cli("apply", "--yes")
    project.replace_text("[A]", "[A, B]")
    project.commit_files()
    refs = [service.get_row("evaluators", name)["externalId"] for name in "AC"]
    service.edit_row(service.get_row("evalSets", "S"), evaluatorRefs=refs)

    assert "stay as they are: 1 object" in project.run_cli(*UPDATE_ARGUMENTS).stderr
    assert "[A, B, C]" in project.read_file(MANIFEST)

    project.commit_files()
    project.run_cli(*UPDATE_ARGUMENTS)
    assert "[A, B, C]" in project.read_file(MANIFEST)


def test_evaluator_without_config_name_is_written(applied_project, service):
    service.add_row("evaluators", name="New", evaluatorTypeId="t", evaluatorConfig={"a": 1})
    judge = service.get_row("evaluators", "Judge")
    prompt = judge["evaluatorConfig"]["prompt"]
    service.edit_row(judge, evaluatorConfig={"model": "large", "prompt": prompt})

    applied_project.run_cli(*UPDATE_ARGUMENTS, "--force")

    assert "{model: 'large', prompt: !text judge.md}\n- name: New\n" in applied_project.read_file(
        MANIFEST
    )


def test_table_with_name_from_is_edited(project, service):
    project.write_file("c.csv", "user_query,expected_value\nRent?,900\n")
    project.write_manifest("evalSets: [{name: S, evaluations: !include c.csv}]")
    [suggested_include] = re.findall(r"!include \{.*\}", project.run_failing_cli("validate"))
    project.replace_text("!include c.csv", suggested_include)
    project.run_cli("apply", "--yes")
    assert service.get_row("evaluations", "Rent?")["inputs"] == {"user_query": "Rent?"}

    edit_case(service, "Rent?", expectedOutput={"expected_value": "950"})
    run_update(project)
    assert project.read_file("c.csv") == "user_query,expected_value\nRent?,950\n"

    edit_case(service, "Rent?", inputs={"user_query": "Gas?"})
    assert "both this value and the name" in project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")


def test_new_case_is_added_to_file_with_most_cases(project, service):
    project.write_file("most.jsonl", '{"name": "a"}\n{"name": "b"}')
    project.write_manifest("evalSets: [{name: S, evaluations: [!include most.jsonl, {name: c}]}]")
    project.run_cli("apply", "--yes")
    add_case(service, "S", name="d")

    run_update(project)

    assert project.read_file("most.jsonl").endswith('"b"}\n{"name": "d", "inputs": {}}')


def test_text_with_carriage_return_replaces_text_tag(applied_project, service):
    judge = service.get_row("evaluators", "Judge")
    service.edit_row(judge, evaluatorConfig=judge["evaluatorConfig"] | {"prompt": "a\r\nb"})

    run_update(applied_project)

    assert 'prompt: "a\\r\\nb"}' in applied_project.read_file(MANIFEST)


def test_pruned_evaluator_is_removed_from_references(applied_project, service):
    service.remove_row("evaluators", service.get_row("evaluators", "Judge"))
    applied_project.run_cli(*UPDATE_ARGUMENTS, "--force")
    assert applied_project.read_file(MANIFEST) == HEADER + SUITE

    applied_project.run_cli(*UPDATE_ARGUMENTS, "--force", "--prune")
    assert "Judge" not in applied_project.read_file(MANIFEST)
    applied_project.run_cli("validate")


@pytest.mark.parametrize(
    "option", ["--target=evalSet/Inline", "--exclude=evalSet/Sheet", "--target=evaluation/One"]
)
def test_selectors_limit_written_edits(applied_project, service, option):
    edit_case(service, "One", inputs={"q": "Edited"})
    edit_case(service, "A", inputs={"q": "Edited"})

    applied_project.run_cli(*UPDATE_ARGUMENTS, "--force", option)

    assert applied_project.list_changes() == ["update evaluation A"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"inputs": {"q": "Hello", "apiKey": "sk-1234"}}, "looks like a secret"),
        ({"inputs": {"q": f"Use {TOKEN}"}}, "looks like a secret"),
        ({"inputs": ["no mapping"]}, "no manifest can declare its inputs"),
        ({"inputs": {"q": "\ud83d"}}, "a character that no file can"),
    ],
)
def test_unwritable_value_is_listed_and_others_are_written(applied_project, service, fields, cause):
    edit_case(service, "One", **fields)
    edit_case(service, "A", inputs={"q": "Edited"})

    stderr = applied_project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")

    assert f"{MANIFEST}:1" in stderr
    assert cause in stderr
    assert "sk-1234" not in stderr
    assert applied_project.read_file(MANIFEST) == HEADER + SUITE
    assert "Edited" in applied_project.read_file("sheet.csv")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"name": "A"}, "empty or taken"), ({"name": "C", "inputs": {"token": "abc"}}, "a secret")],
)
def test_unwritable_addition_is_listed(applied_project, service, fields, cause):
    add_case(service, "Sheet", **fields)

    assert cause in applied_project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")
    assert applied_project.read_file("sheet.csv") == SHEET


def test_edit_that_breaks_loading_is_listed(project, service):
    project.write_file("last.jsonl", '{"name": "last"}\n')
    project.write_manifest("evalSets: [{name: S, evaluations: [{name: a}, !include last.jsonl]}]")
    project.run_cli("apply", "--yes")
    service.remove_row("evaluations", service.get_row("evaluations", "last"))
    edit_case(service, "a", expectedBehavior="kind")

    stderr = project.run_failing_cli(*UPDATE_ARGUMENTS, "--force", "--prune")

    assert (
        "'last' in 'S' was not written: the files would not load with it: last.jsonl is" in stderr
    )
    assert project.list_changes() == ["create evaluation last"]


def test_simulations_are_written_without_server_defaults(project, service):
    tool = "{componentId: 12, componentType: tool, mockValue: 1}"
    project.write_manifest(
        f"evalSets: [{{name: S, evaluations: [{{name: a, simulations: [{tool}]}}]}}]"
    )
    project.run_cli("apply", "--yes")
    [simulation] = service.get_row("evaluations", "a")["simulations"]
    old_text = project.read_file(MANIFEST)
    edit_case(service, "a", simulations=[simulation | {"mockValue": 2, "outputSchema": {"a": 1}}])

    run_update(project)

    assert project.read_file(MANIFEST) == old_text.replace("mockValue: 1", "mockValue: 2")


def test_update_outside_git_edits_file_in_parent_directory(project, service):
    project.write_file("cases.yaml", "- name: a\n")
    project.write_manifest(
        "evalSets: [{name: S, evaluations: !include ../cases.yaml}]", name=f"in/{MANIFEST}"
    )
    project.run_cli("apply", "--yes")
    edit_case(service, "a", expectedBehavior="kind")

    assert "--force" in project.run_failing_cli(*UPDATE_ARGUMENTS)
    run_update(project)

    assert project.read_file("cases.yaml") == "- name: a\n  expectedBehavior: kind\n"


def test_var_override_is_not_written(project, service):
    body = "vars: {v: 1}\nevalSets: [{name: S, description: !var v}]"
    project.write_manifest(body)
    project.run_cli("apply", "--yes")

    project.run_cli(*UPDATE_ARGUMENTS, "--force", "--var", "v=2", expected_code=None)

    assert project.read_file(MANIFEST) == HEADER + body


def test_conflict_takes_whole_field_and_names_replaced_value(committed_project, service):
    committed_project.replace_text(
        "{q: Hello}", "{q: Hello, tone: '```@team', password: hunter2-old}"
    )
    committed_project.replace_text("'small'", "'large'")
    committed_project.commit_files()
    edit_case(service, "One", inputs={"q": "Edited"})
    edit_case(service, "A", inputs={"q": "Edited"}, expectedOutput={"token": "abc"})

    stderr = committed_project.run_failing_cli(*UPDATE_ARGUMENTS, "--out", "report.md")

    expected_text = SUITE.replace("Hello", "Edited").replace("'small'", "'large'")
    assert committed_project.read_file(MANIFEST) == HEADER + expected_text
    assert "Edited" in committed_project.read_file("sheet.csv")
    for report in (stderr, committed_project.read_file("report.md")):
        assert "1 conflict with" in report
        assert f"{MANIFEST}:13:5: inputs of evaluation 'One' in 'Inline'" in report
        assert 'replaced: {"q": "Hello", "tone": "```@team", "password": "[hidden]"}' in report
        assert "expectedOutput of evaluation 'A' in 'Sheet' was not written" in report
    assert not re.search(
        r"^ {0,3}\S.*@team", committed_project.read_file("report.md"), re.MULTILINE
    )


def test_edit_of_object_that_commit_removed_is_conflict(committed_project, service):
    committed_project.replace_text("B,When?,now\n", "", "sheet.csv")
    committed_project.commit_files()
    edit_case(service, "B", inputs={"q": "Edited"})

    assert "replaced: nothing" in run_update(committed_project)
    assert committed_project.read_file("sheet.csv") == SHEET.replace("When?", "Edited")


def test_prune_removes_only_applied_objects(committed_project, service):
    committed_project.write_file("sheet.csv", SHEET + "C,Why?,so\n")
    committed_project.commit_files()
    service.remove_row("evaluations", service.get_row("evaluations", "A"))

    assert "The service lacks 1 object" in committed_project.run_cli(*UPDATE_ARGUMENTS).stderr
    committed_project.run_cli(*UPDATE_ARGUMENTS, "--prune")

    assert (
        committed_project.read_file("sheet.csv")
        == SHEET.replace("A,Where?,here\n", "") + "C,Why?,so\n"
    )


def test_prune_without_record_warns_and_needs_force_outside_git(applied_project, service):
    shutil.rmtree(applied_project.directory / ".evalsync")
    service.remove_row("evaluations", service.get_row("evaluations", "A"))

    assert "sheet.csv" in applied_project.run_failing_cli(*UPDATE_ARGUMENTS, "--prune")
    assert applied_project.read_file("sheet.csv") == SHEET

    assert "never applied looks like a deleted one" in run_update(applied_project, "--prune")
    assert applied_project.read_file("sheet.csv") == SHEET.replace("A,Where?,here\n", "")


def test_pruned_set_is_removed_with_its_cases(committed_project, service):
    service.remove_row("evalSets", service.get_row("evalSets", "Sheet"))

    run_update(committed_project, "--prune")

    assert committed_project.read_file(MANIFEST) == HEADER + SUITE[: SUITE.index("- name: Sheet")]


def test_rename_to_name_in_use_is_listed(applied_project, service):
    edit_case(service, "A", name="B", inputs={"q": "Edited"})

    assert "empty or taken" in applied_project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")


def test_open_workbook_is_listed_and_other_files_are_written(project, service):
    header = ["name", "evaluationCriterias.Judge.expectedOutput"]
    project.write_file("book.xlsx", workbook := build_workbook([header, ["A", "here"]]))
    project.write_file("judge.md", "{{ActualOutput}} {{ExpectedOutput}}\n")
    project.write_manifest(SUITE.replace("sheet.csv", "book.xlsx"))
    project.run_cli("apply", "--yes")
    project.write_file("~$book.xlsx", b"lock")
    judge = service.get_row("evaluators", "Judge")
    service.edit_row(
        judge, name="Critic", evaluatorConfig=judge["evaluatorConfig"] | {"name": "Critic"}
    )
    edit_case(service, "A", inputs={"q": "Edited"})
    edit_case(service, "One", inputs={"q": "Edited"})

    stderr = project.run_failing_cli(*UPDATE_ARGUMENTS, "--force")

    assert re.search("book.xlsx:.* name of evaluator 'Judge' was not written", stderr)
    assert "inputs of evaluation 'A' in 'Sheet' was not written" in stderr
    assert (project.directory / "book.xlsx").read_bytes() == workbook
    assert "Edited" in project.read_file(MANIFEST)
    assert "Critic" not in project.read_file(MANIFEST)


@pytest.mark.parametrize("reference", ["' é'", "e\u0301"])
def test_reference_in_another_form_is_edited_and_renamed(project, service, reference):
    criteria = f"evaluationCriterias: {{{reference}: {{k: 1}}}}"
    project.write_manifest(
        body := f"""\
evaluators: [{{name: é, description: d, evaluatorTypeId: t, evaluatorConfig: {{name: n}}}}]
evalSets:
- {{name: S, evaluatorRefs: [é], evaluations: [{{name: a, {criteria}}}]}}
- {{name: T, evaluatorRefs: [{reference}], defaults: {{{criteria}}}, evaluations: [{{name: b}}]}}
- {{name: U, evaluatorRefs: [é], minScore: {{{reference}: 0.5}}}}
"""
    )
    project.run_cli("apply", "--yes")
    [evaluator] = service.list_rows("evaluators")
    for name in "ab":
        edit_case(service, name, evaluationCriterias={evaluator["id"]: {"k": 2}})

    run_update(project)
    assert project.read_file(MANIFEST) == HEADER + (body := body.replace("k: 1", "k: 2"))

    service.edit_row(evaluator, name="New")
    run_update(project)
    assert project.read_file(MANIFEST) == HEADER + re.sub("(?<=') é|é|e\u0301", "New", body)
