"""Live objects that a manifest does not declare."""

import pytest

EXTRA_OBJECTS = ["evalSet Extra", "evaluation Extra", "evaluator Extra"]


@pytest.fixture
def extra_objects(synced_project, service):
    service.add_row("evaluators", name="Extra")
    service.add_row("evalSets", name="Extra")
    service.add_row(
        "evaluations", name="Extra", evalSetId=service.get_row("evalSets", "Orders")["id"]
    )


def test_extras_are_listed_and_kept_without_prune(project, service, extra_objects):
    assert project.list_changes() == [f"unmanaged {extra_object}" for extra_object in EXTRA_OBJECTS]
    project.apply_manifests()

    assert service.writes == []


@pytest.mark.parametrize(
    ("line", "flags"), [("prune: true", []), ("", ["--prune"]), ("prune: false", ["--prune"])]
)
@pytest.mark.usefixtures("overwrite_edits")
def test_prune_key_or_flag_deletes_extras(project, service, extra_objects, line, flags):
    project.replace_text("evaluators:", f"{line}\nevaluators:")

    assert project.list_changes(*flags) == [
        f"delete {extra_object}" for extra_object in EXTRA_OBJECTS
    ]
    project.apply_manifests(*flags)
    assert len(service.take_snapshot()) == 5


@pytest.mark.parametrize(
    ("set_prune_value", "flags", "evaluation_action", "top_level_action"),
    [("false", ["--prune"], "unmanaged", "delete"), ("true", [], "delete", "unmanaged")],
)
def test_set_prune_overrides_manifest_prune(
    project, extra_objects, set_prune_value, flags, evaluation_action, top_level_action
):
    project.replace_text("batchSize: 5", f"prune: {set_prune_value}")

    assert set(project.list_changes(*flags)) == {
        f"{evaluation_action} evaluation Extra",
        f"{top_level_action} evaluator Extra",
        f"{top_level_action} evalSet Extra",
    }


@pytest.mark.parametrize(
    ("body", "expected_deletes"),
    [
        ("", []),
        ("evalSets: [{name: Orders}, {name: Extra}]", []),
        ("evalSets: [{name: Orders}]", ["evalSet Extra"]),
        (
            "evalSets: [{name: Orders, evaluations: []}, {name: Extra}]",
            ["evaluation Double charge", "evaluation Extra", "evaluation Late parcel"],
        ),
    ],
)
def test_omitted_collection_is_unmanaged_and_empty_one_is_managed(
    project, extra_objects, body, expected_deletes
):
    project.write_manifest(body)

    assert project.list_changes("--prune") == [f"delete {subject}" for subject in expected_deletes]
    project.run_cli("drift", expected_code=2 if expected_deletes else 0)


def test_omitted_sets_are_kept_while_evaluators_are_pruned(project, extra_objects):
    project.write_file(
        "suite.evalsync.yaml", project.read_file("suite.evalsync.yaml").split("evalSets")[0]
    )

    assert project.list_changes("--prune") == ["delete evaluator Extra"]


@pytest.mark.usefixtures("overwrite_edits")
def test_set_delete_includes_only_its_children(synced_project, service):
    declared_set = service.add_row("evalSets", name="Kept")
    for eval_set in (service.get_row("evalSets", "Orders"), declared_set):
        service.add_row("schedules", evalSetId=eval_set["id"], cronExpression="0 9 * * *")
    synced_project.write_manifest("evalSets: [{name: Kept}]")

    assert synced_project.list_changes() == ["unmanaged evalSet Orders"]
    assert synced_project.get_plan("--prune")["summary"]["delete"] == 4
    synced_project.apply_manifests("--prune", flags=["--max-deletes", "4"])
    assert service.list_rows("evaluations") == []
    assert [schedule["evalSetId"] for schedule in service.list_rows("schedules")] == [
        declared_set["id"]
    ]


def test_unmanaged_objects_are_drift_but_not_changes(project, service, extra_objects):
    project.run_cli("plan", "--detailed-exitcode")
    project.run_cli("drift", expected_code=2)

    for kind in ("evaluators", "evalSets"):
        service.remove_row(kind, service.get_row(kind, "Extra"))
    project.run_cli("drift", expected_code=2)
    project.replace_text("batchSize: 5", "prune: false")
    assert "Extra" in project.run_cli("drift").stdout
