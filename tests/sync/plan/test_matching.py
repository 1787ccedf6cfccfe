"""Matching declared objects with live ones: by name, by `renamedFrom`, and among duplicates."""

import re

import pytest

from suites import build_case, build_suite

NFC_NAME, NFD_NAME = "B\u00fcro", "Bu\u0308ro"


def write_sets(project, *entries):
    project.write_manifest(f"prune: true\nevalSets: [{', '.join(entries)}]")


def add_live_set(service, name="Orders", **fields):
    return service.add_row("evalSets", name=name, **fields)["id"]


def get_names_by_id(service, kind):
    return {row["id"]: row["name"] for row in service.list_rows(kind)}


@pytest.mark.parametrize("live_name", ["orders", "Or ders", "Order"])
def test_names_match_exactly(project, service, live_name):
    add_live_set(service, live_name)
    write_sets(project, "{name: Orders}")

    assert project.list_changes() == ["create evalSet Orders", f"delete evalSet {live_name}"]


def test_evaluation_matches_only_within_its_set(project, service):
    service.add_row("evaluations", evalSetId=add_live_set(service, "A"), name="e")
    add_live_set(service, "B")
    write_sets(project, "{name: A, evaluations: []}", "{name: B, evaluations: [{name: e}]}")

    changes = {(change["action"], change["evalSet"]) for change in project.get_plan()["changes"]}
    assert changes == {("delete", "A"), ("create", "B")}


@pytest.mark.parametrize(
    ("kind", "old_name"),
    [("evaluator", "Judge"), ("evalSet", "Orders"), ("evaluation", "Late parcel")],
)
def test_rename_is_one_update_that_keeps_id(synced_project, service, kind, old_name):
    old_rows = service.take_snapshot()
    indent = " " * (8 if kind == "evaluation" else 4)
    synced_project.replace_text(old_name, "New")
    synced_project.replace_text("name: New", f"name: New\n{indent}renamedFrom: {old_name}")

    assert synced_project.list_changes("--prune") == [f"update {kind} New"]
    synced_project.apply_manifests("--prune")
    renamed_id = service.get_row(f"{kind}s", "New")["id"]
    new_rows = service.take_snapshot()
    assert old_rows.pop(renamed_id)["name"] == old_name
    assert new_rows.pop(renamed_id)["name"] == "New"
    assert new_rows == old_rows


def test_renamed_set_receives_new_evaluations(project, service):
    set_id = add_live_set(service, "Old")
    write_sets(project, "{name: New, renamedFrom: Old, evaluations: [{name: e}]}")
    project.apply_manifests()

    assert service.get_row("evaluations", "e")["evalSetId"] == set_id


def test_rename_without_live_object_creates(project):
    write_sets(project, "{name: New, renamedFrom: Old}")

    assert project.list_changes() == ["create evalSet New"]


@pytest.mark.parametrize("direction", [1, -1])
def test_name_takes_precedence_over_renamed_from(project, service, direction):
    set_id = add_live_set(service, "A")
    write_sets(project, *["{name: B, renamedFrom: A}", "{name: A}"][::direction])

    assert project.list_changes() == ["create evalSet B"]
    project.apply_manifests()
    assert service.get_row("evalSets", "A")["id"] == set_id


def test_old_name_is_extra_when_both_names_exist(project, service):
    add_live_set(service, "Old")
    add_live_set(service, "New")
    write_sets(project, "{name: New, renamedFrom: Old}")

    assert project.list_changes() == ["delete evalSet Old"]


@pytest.mark.usefixtures("overwrite_edits")
def test_name_swap_exchanges_contents_and_converges(project, service):
    ids = {add_live_set(service, name, description=f"was {name}"): name for name in "AB"}
    write_sets(
        project,
        "{name: B, renamedFrom: A, description: was A}",
        "{name: A, renamedFrom: B, description: was B}",
    )
    project.apply_manifests()

    assert get_names_by_id(service, "evalSets") == ids
    assert service.get_row("evalSets", "B")["description"] == "was A"


def test_rename_chain_in_two_applies_keeps_ids(project, service):
    first_id, second_id = (add_live_set(service, name) for name in "AB")
    entries = ("{name: B, renamedFrom: A}", "{name: C, renamedFrom: B}")
    write_sets(project, *entries)
    assert project.list_changes() == ["create evalSet C", "delete evalSet A"]

    write_sets(project, "{name: A}", entries[1])
    project.apply_manifests()
    write_sets(project, *entries)
    project.apply_manifests()
    assert get_names_by_id(service, "evalSets") == {first_id: "B", second_id: "C"}


@pytest.mark.parametrize(
    ("live_names", "warned_names"),
    [("A", []), ("AB", ["A", "B"]), ("", []), ("C", []), ("BC", []), ("AC", [])],
)
def test_only_blocked_rename_warns(project, service, live_names, warned_names):
    for name in live_names:
        add_live_set(service, name)
    write_sets(project, "{name: B, renamedFrom: A}", "{name: C, renamedFrom: B}")

    assert re.findall(r"'(.)' is not renamed", project.run_cli("plan").stderr) == warned_names


def test_live_object_is_renamed_only_once(project, service):
    add_live_set(service, "Old")
    write_sets(project, "{name: A, renamedFrom: Old}", "{name: B, renamedFrom: Old}")

    assert project.list_changes() == ["create evalSet B", "update evalSet A"]


@pytest.mark.parametrize("kind", ["evaluators", "evalSets"])
@pytest.mark.usefixtures("overwrite_edits")
def test_oldest_duplicate_matches_even_if_another_is_equal(project, service, kind):
    project.write_manifest(build_suite(0, prune=True))
    project.apply_manifests()
    [equal_row] = service.list_rows(kind)
    oldest_row = service.add_row(kind, name=equal_row["name"], description="outdated")
    # Later as text, and listed last, but earlier in time.
    oldest_row["createdAt"] = "2026-05-04T10:00:00.1234567+02:00"
    project.apply_manifests()

    assert list(get_names_by_id(service, kind)) == [oldest_row["id"]]


def test_naive_timestamp_is_utc_and_missing_one_sorts_last(project, service):
    timestamps = [None, "2026-01-01T09:30:00Z", "2026-01-01T09:00:00"]
    rows = [service.add_row("evalSets", name="Orders") for _ in timestamps]
    for row, timestamp in zip(rows, timestamps, strict=True):
        row["createdAt"] = timestamp
    write_sets(project, "{name: Orders}")

    assert {change["id"] for change in project.get_plan()["changes"]} == {
        rows[0]["id"],
        rows[1]["id"],
    }


def test_oldest_equal_duplicate_evaluation_matches(project, service):
    set_id = add_live_set(service)
    for index in range(60):
        service.add_row(
            "evaluations", evalSetId=set_id, **build_case("e", simulations=[{"n": index}])
        )
    equal_row, _ = (
        service.add_row("evaluations", evalSetId=set_id, **build_case("e")) for _ in range(2)
    )
    project.write_manifest(
        {"evalSets": [{"name": "Orders", "evaluations": [build_case("e", simulations=[])]}]}
    )

    plan = project.get_plan()
    assert plan["changes"] == []
    assert len(plan["unmanaged"]) == 61
    assert equal_row["id"] not in {extra_object["id"] for extra_object in plan["unmanaged"]}


@pytest.mark.usefixtures("overwrite_edits")
def test_oldest_evaluation_matches_when_none_is_equal(project, service):
    set_id = add_live_set(service)
    rows = [
        service.add_row("evaluations", evalSetId=set_id, name="e", inputs={"n": number})
        for number in (1, 2)
    ]
    write_sets(project, "{name: Orders, evaluations: [{name: e, inputs: {n: 3}}]}")
    project.apply_manifests()

    assert list(get_names_by_id(service, "evaluations")) == [rows[0]["id"]]


@pytest.mark.usefixtures("overwrite_edits")
def test_renamed_from_matches_duplicates_by_content(project, service):
    set_id = add_live_set(service)
    rows = [
        service.add_row("evaluations", evalSetId=set_id, name="e", inputs={"n": number})
        for number in (1, 2, 3)
    ]
    cases = [
        {"name": f"e{number}", "renamedFrom": "e", "inputs": {"n": number}} for number in (9, 1)
    ]
    cases.append({"name": "e", "inputs": {"n": 2}})
    project.write_manifest({"evalSets": [{"name": "Orders", "evaluations": cases}]})
    project.apply_manifests()

    assert [row["name"] for row in rows] == ["e1", "e", "e9"]


@pytest.mark.usefixtures("overwrite_edits")
def test_single_schedule_matches_oldest(project, service):
    set_id = add_live_set(service)
    oldest_row, _ = (
        service.add_row("schedules", evalSetId=set_id, cronExpression=f"0 {hour} * * *")
        for hour in (1, 2)
    )
    write_sets(project, "{name: Orders, schedule: {cron: 0 2 * * *}}")
    project.apply_manifests()

    assert service.list_rows("schedules") == [oldest_row]


def test_schedule_list_matches_by_content(project, service):
    set_id = add_live_set(service)
    for hour in (1, 2):
        service.add_row("schedules", evalSetId=set_id, cronExpression=f"0 {hour} * * *")
    write_sets(project, "{name: Orders, schedule: [{cron: 0 2 * * *}, {cron: 0 1 * * *}]}")

    assert project.list_changes() == []


@pytest.mark.parametrize("old_name", ["Same", "Orders", "Double charge"])
def test_create_equal_to_extra_suggests_rename(synced_project, old_name):
    synced_project.replace_text(old_name, "New")

    assert f"renamedFrom: {old_name}" in synced_project.run_cli("plan").stderr


@pytest.mark.parametrize(
    ("old_name", "replacement"),
    [
        ("Double charge", ("order_id: 18", "order_id: 19")),
        ("Judge", ("gpt-4.1-mini", "gpt-4.1")),
        ("Orders", ("batchSize: 5", "batchSize: 6")),
    ],
)
def test_create_that_differs_suggests_no_rename(synced_project, old_name, replacement):
    synced_project.replace_text(old_name, "New")
    synced_project.replace_text(*replacement)

    assert "renamedFrom" not in synced_project.run_cli("plan").stderr


def test_explicit_config_name_does_not_hide_rename(project, service):
    fields = {"evaluatorTypeId": "t", "description": "d", "evaluatorConfig": {"name": "Own"}}
    service.add_row("evaluators", name="Old", **fields)
    project.write_manifest({"evaluators": [{"name": "New", **fields}]})

    assert "renamedFrom: Old" in project.run_cli("plan").stderr


def test_copy_of_matched_object_suggests_no_rename(synced_project, service):
    service.add_row(
        "evaluations", **service.get_row("evaluations", "Double charge") | {"name": "Copy"}
    )

    assert "renamedFrom" not in synced_project.run_cli("plan").stderr


def test_many_rename_suggestions_are_collapsed(project):
    project.write_manifest(build_suite(13))
    project.apply_manifests()
    project.replace_text('"name": "case', '"name": "test')

    warnings = project.run_cli("plan").stderr
    assert warnings.count("add `renamedFrom") == 1
    assert "12 more" in warnings


def test_plan_is_independent_of_list_order(project, service):
    set_id = add_live_set(service)
    for name in ("e", "e", "f", "g"):
        service.add_row("evaluations", evalSetId=set_id, name=name)["createdAt"] = (
            "2026-01-01T00:00:00"
        )
    write_sets(project, "{name: Orders, evaluations: [{name: e, inputs: {n: 1}}]}")
    original_output = project.run_cli("plan", "--format", "json").stdout

    service.envelope = lambda rows, total: {"value": rows[::-1], "count": total}
    assert project.run_cli("plan", "--format", "json").stdout == original_output


def test_pull_set_matches_as_whole_manifest_does(project, service):
    for name in ("first", "second"):
        service.add_row("evaluations", evalSetId=add_live_set(service, "A"), name=name)
    write_sets(project, "{name: A}", "{name: B, renamedFrom: A, evaluations: []}")

    pulled_text = project.run_cli("pull", "--set", "B").stdout
    assert "second" in pulled_text and "first" not in pulled_text

    write_sets(project, "{name: B, renamedFrom: A}")
    assert "the manifest calls that set 'B'" in project.run_failing_cli("pull", "--set", "A")


def test_schedule_that_declares_paused_matches_first(project, service):
    set_id = add_live_set(service)
    for status in ("paused", "active"):
        service.add_row("schedules", evalSetId=set_id, cronExpression="0 9 * * *", status=status)
    write_sets(
        project, "{name: Orders, schedule: [{cron: 0 9 * * *}, {cron: 0 9 * * *, paused: true}]}"
    )

    assert project.list_changes() == []


@pytest.mark.parametrize(
    ("live_name", "declared_name"), [(" Judge ", "Judge"), ("Judge", "Judge ")]
)
def test_outer_whitespace_in_names_is_ignored(project, service, live_name, declared_name):
    config = {"name": " Judge "}
    row = service.add_row(
        "evaluators",
        name=live_name,
        description="Judge ",
        evaluatorTypeId="x",
        evaluatorConfig=config,
    )
    service.add_row("evalSets", name=live_name, evaluatorRefs=[row["externalId"]])
    evaluators = [{"name": declared_name, "evaluatorTypeId": "x"}]
    project.write_manifest(
        {
            "evaluators": evaluators,
            "evalSets": [{"name": declared_name, "evaluatorRefs": [declared_name]}],
        }
    )

    assert project.list_changes() == []


def build_named_suite(name):
    evaluation = {"name": name, "inputs": {"q": 1}, "evaluationCriterias": {name: None}}
    return {
        "prune": True,
        "evaluators": [{"name": name, "evaluatorTypeId": "x"}],
        "evalSets": [{"name": name, "evaluatorRefs": [name], "evaluations": [evaluation]}],
    }


@pytest.mark.parametrize(
    ("live_form", "declared_form"), [(NFC_NAME, NFD_NAME), (NFD_NAME, NFC_NAME)]
)
def test_names_are_sent_as_written_and_compared_in_nfc(project, service, live_form, declared_form):
    project.write_manifest(build_named_suite(live_form))
    project.apply_manifests()
    assert [write.json["name"] for write in service.writes] == [live_form] * 3

    suite = build_named_suite(declared_form)
    project.write_manifest(suite)
    assert project.list_changes() == []

    del suite["evaluators"]
    project.write_manifest(suite)
    assert project.list_changes() == []


@pytest.mark.usefixtures("overwrite_edits")
def test_values_are_not_compared_in_nfc(project, service):
    row = service.add_row("evalSets", name="S", description=NFC_NAME)
    project.write_manifest({"evalSets": [{"name": "S", "description": NFD_NAME}]})
    project.apply_manifests()

    assert row["description"] == NFD_NAME


def test_renamed_from_is_compared_in_nfc(project, service):
    set_id = add_live_set(service, NFC_NAME)
    project.write_manifest({"evalSets": [{"name": "Office", "renamedFrom": NFD_NAME}]})

    assert "not renamed" not in project.apply_manifests().stderr
    assert get_names_by_id(service, "evalSets") == {set_id: "Office"}


@pytest.mark.usefixtures("overwrite_edits")
def test_identical_name_takes_precedence_over_older_equivalent_one(project, service):
    add_live_set(service, NFC_NAME)
    set_id = add_live_set(service, NFD_NAME)
    project.write_manifest({"prune": True, "evalSets": [{"name": NFD_NAME}]})
    project.apply_manifests()

    assert get_names_by_id(service, "evalSets") == {set_id: NFD_NAME}


def test_identical_schedules_are_separate_creates(project, service):
    write_sets(project, "{name: S, schedule: [{cron: 0 9 * * *}, {cron: 0 9 * * *}]}")
    project.apply_manifests(flags=["--overwrite-edits"])

    assert len(service.list_rows("schedules")) == 2


@pytest.mark.parametrize("old_name", ["Plain name", "a: b #1", "*star", " padded ", 'say "hi"'])
def test_suggested_renamed_from_line_is_valid_yaml(project, service, old_name):
    project.write_manifest(
        {"evalSets": [{"name": "S", "evaluations": [build_case(old_name, inputs={})]}]}
    )
    project.apply_manifests()
    body = """
        evalSets:
          - name: S
            evaluations:
              - name: new
                expectedOutput: {ok: true}
    """
    project.write_manifest(body)
    [suggested_line] = re.findall(r"`(renamedFrom: .*)`", project.run_cli("plan").stderr)

    project.replace_text("- name: new", f"- name: new\n        {suggested_line}")
    assert project.list_changes() == ["update evaluation new"]
