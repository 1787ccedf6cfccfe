"""Field comparison, and the request bodies of creates and updates."""

from uuid import UUID

import pytest

from fakes.store import FOLDER, PROCESS
from suites import SMALL_SUITE

SIMULATION = {"componentId": "search", "componentType": "tool"}
WORKLOAD = "0a0b0c0d-1111-4222-8333-000000000003"


def set_up_evaluation(project, service, desired_fields, live_fields):
    """Declare an evaluation with `desired_fields`, and return its row with `live_fields`."""
    project.write_manifest(
        {"evalSets": [{"name": "S", "evaluations": [{"name": "e", **desired_fields}]}]}
    )
    set_id = service.add_row("evalSets", name="S")["id"]
    return service.add_row("evaluations", evalSetId=set_id, name="e", **live_fields)


def test_create_sends_all_fields_with_defaults(project, service):
    project.write_manifest(SMALL_SUITE)
    project.replace_text(
        "batchSize: 5", "batchSize: 5\n    timeoutMinutes: 7\n    description: All"
    )
    project.replace_text("{order_id: 18}", "{}\n        expectedBehavior: Refunds")
    project.apply_manifests()

    bodies = {write.json["name"]: write.json for write in service.writes}
    assert len({UUID(bodies[name].pop("externalId")) for name in ("Same", "Judge", "Orders")}) == 3
    owner_fields = {"folderKey": FOLDER, "workloadId": PROCESS}
    assert bodies["Same"] == owner_fields | {
        "name": "Same",
        "description": "Same",
        "evaluatorTypeId": "uipath-exact-match",
        "evaluatorConfig": {"name": "Same"},
        "version": "1.0",
    }
    del bodies["Orders"]["evaluatorRefs"]
    fields = {"name": "Orders", "description": "All", "batchSize": 5, "timeoutMinutes": 7}
    assert bodies["Orders"] == owner_fields | fields
    assert bodies["Double charge"] == {
        "name": "Double charge",
        "inputs": {},
        "expectedOutput": {"queue": "billing"},
        "expectedBehavior": "Refunds",
        "folderKey": FOLDER,
    }


def test_create_uses_declared_or_live_workload_id(project, service):
    service.add_row("evaluators", name="Old", workloadId=WORKLOAD)
    project.write_manifest("evalSets: [{name: A}]")
    project.apply_manifests()
    project.write_manifest("evalSets: [{name: A}, {name: B}]")
    project.replace_text("folderKey:", f"workloadId: {FOLDER}, folderKey:")
    project.apply_manifests()

    assert [service.get_row("evalSets", name)["workloadId"] for name in "AB"] == [WORKLOAD, FOLDER]


@pytest.mark.parametrize(
    ("kind", "name", "field", "edited_value"),
    [
        ("evaluator", "Same", "description", "edited"),
        ("evaluator", "Same", "evaluatorTypeId", "uipath-contains"),
        ("evaluator", "Same", "evaluatorConfig", {}),
        ("evaluator", "Same", "evaluatorConfig", {"name": "Same", "negated": False}),
        ("evaluator", "Same", "version", "2.0"),
        ("evalSet", "Orders", "description", "edited"),
        ("evalSet", "Orders", "batchSize", None),
        ("evaluation", "Double charge", "inputs", {}),
        ("evaluation", "Double charge", "expectedOutput", "billing"),
        ("evaluation", "Double charge", "expectedBehavior", "edited"),
        ("evaluation", "Late parcel", "evaluationCriterias", None),
    ],
)
@pytest.mark.usefixtures("overwrite_edits")
def test_update_reverts_edit_and_preserves_other_fields(
    synced_project, service, kind, name, field, edited_value
):
    row = service.get_row(f"{kind}s", name)
    service.edit_row(row, addedLater={"list": [1, None]}, isPinned=False, owner=None)
    old_row = dict(row)
    service.edit_row(row, **{field: edited_value})

    assert synced_project.list_changes() == [f"update {kind} {name}"]
    synced_project.apply_manifests()
    assert (row.pop(field) or None) == (old_row.pop(field) or None)
    assert row == old_row | {"updatedAt": row["updatedAt"]}


def test_config_can_declare_its_name(synced_project, service):
    synced_project.replace_text("model:", "name: Semantic\n      model:")
    synced_project.apply_manifests()

    assert service.get_row("evaluators", "Judge")["evaluatorConfig"]["name"] == "Semantic"


def test_omitted_set_settings_are_preserved(synced_project, service):
    orders_row = service.get_row("evalSets", "Orders")
    service.edit_row(orders_row, timeoutMinutes=45, evaluatorRefs=[*orders_row["evaluatorRefs"]])
    old_settings = {
        key: orders_row[key] for key in ("batchSize", "timeoutMinutes", "evaluatorRefs")
    }
    synced_project.write_manifest("evalSets: [{name: Orders}]")
    assert synced_project.list_changes() == []

    synced_project.write_manifest("evalSets: [{name: Orders, description: New}]")
    synced_project.apply_manifests()
    assert orders_row.items() >= old_settings.items()

    synced_project.write_manifest("evalSets: [{name: Orders, batchSize: null, evaluatorRefs: []}]")
    synced_project.apply_manifests()
    assert (orders_row["batchSize"], orders_row["evaluatorRefs"]) == (None, [])


@pytest.mark.parametrize("empty_value", [None, "", {}, []])
@pytest.mark.parametrize("side", ["manifest", "live"])
def test_empty_values_are_equivalent(project, service, side, empty_value):
    fields = ("inputs", "expectedOutput", "expectedBehavior", "evaluationCriterias")
    empty_fields = dict.fromkeys(fields, empty_value)
    set_up_evaluation(
        project, service, *((empty_fields, {}) if side == "manifest" else ({}, empty_fields))
    )

    assert project.list_changes() == []


@pytest.mark.parametrize("value", [0, False, " ", [None], {"a": None}])
@pytest.mark.usefixtures("overwrite_edits")
def test_falsy_values_are_not_empty(project, service, value):
    row = set_up_evaluation(project, service, {"expectedOutput": value}, {})
    project.apply_manifests()
    assert repr(row["expectedOutput"]) == repr(value)

    project.write_manifest("evalSets: [{name: S, evaluations: [{name: e}]}]")
    project.apply_manifests()
    assert row["expectedOutput"] in (None, {})


# The desired inputs, the live ones, and the path of their difference.
UNEQUAL_PAYLOADS = [
    ({"a": 1}, {"a": True}, ["a"]),
    ({"a": [[False]]}, {"a": [[0]]}, ["a", 0, 0]),
    ({"a": 1}, {"a": "1"}, ["a"]),
    ({"a": 2**53 + 1}, {"a": 2**53}, ["a"]),
    ({"a": 2**53 + 1}, {"a": float(2**53)}, ["a"]),
    ({"a": 0.3}, {"a": 0.30000000000000004}, ["a"]),
    ({"a": None}, {"a": ""}, ["a"]),
    ({"a": {}}, {"a": []}, ["a"]),
    ({"a": "x"}, {"a": "x\n"}, ["a"]),
    ({"a": "x"}, {"a": "X"}, ["a"]),
    ({"a": 1, "b": None}, {"a": 1}, ["b"]),
    ({"a": 1}, {"a": 1.0, "__b": None}, ["__b"]),
    ({"a": [1]}, {"a": [1, 1]}, ["a", 1]),
]


@pytest.mark.usefixtures("overwrite_edits")
def test_payloads_are_compared_exactly(project, service):
    set_id = service.add_row("evalSets", name="S")["id"]
    cases, expected_paths = [], {}
    for index, (desired_inputs, live_inputs, path) in enumerate(UNEQUAL_PAYLOADS):
        name = f"case {index}"
        service.add_row("evaluations", evalSetId=set_id, name=name, inputs=live_inputs)
        cases.append({"name": name, "inputs": desired_inputs})
        expected_paths[name] = [["inputs", *path]]
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": cases}]})

    changes = project.get_plan()["changes"]
    assert {change["name"]: change["paths"] for change in changes} == expected_paths
    project.apply_manifests()
    for case in cases:
        assert repr(service.get_row("evaluations", case["name"])["inputs"]) == repr(case["inputs"])


@pytest.mark.parametrize(
    ("live_value", "expected_changes"),
    [({"b": [1.0, 2], "a": 1}, []), ({"a": 1, "b": [2, 1]}, ["update evaluation e"])],
)
def test_list_order_matters_and_key_order_does_not(project, service, live_value, expected_changes):
    set_up_evaluation(project, service, {"inputs": {"a": 1.0, "b": [1, 2]}}, {"inputs": live_value})

    assert project.list_changes() == expected_changes


@pytest.mark.parametrize("desired_value", [["a"], {}])
def test_retyped_or_empty_payload_differs_as_a_whole(project, service, desired_value):
    set_up_evaluation(
        project, service, {"expectedOutput": desired_value}, {"expectedOutput": {"a": 1}}
    )

    assert project.get_plan()["changes"][0]["paths"] == [["expectedOutput"]]


@pytest.mark.usefixtures("overwrite_edits")
def test_simulation_can_be_added(project, service):
    row = set_up_evaluation(project, service, {"simulations": [SIMULATION]}, {})
    project.apply_manifests()

    assert row["simulations"] == [SIMULATION]


@pytest.mark.usefixtures("overwrite_edits")
def test_omitted_simulations_are_kept_and_empty_list_removes_them(project, service):
    row = set_up_evaluation(project, service, {"inputs": {"a": 1}}, {"simulations": [SIMULATION]})
    project.apply_manifests()
    assert row["simulations"] == [SIMULATION]

    project.replace_text('"inputs"', '"simulations": [], "inputs"')
    project.apply_manifests()
    assert row["simulations"] == []


def test_omitted_strategy_equals_only_default(project, service):
    simulation = {"componentId": "search", "componentType": "tool"}
    live_value = simulation | {"simulationStrategy": "Llm"}
    row = set_up_evaluation(
        project, service, {"simulations": [simulation]}, {"simulations": [live_value]}
    )
    assert project.list_changes() == []

    service.edit_row(row, simulations=[simulation | {"simulationStrategy": 2}])
    assert project.list_changes() == ["update evaluation e"]


@pytest.mark.usefixtures("overwrite_edits")
def test_omitted_output_schema_is_kept_at_every_level(project, service):
    other_simulation = SIMULATION | {"componentId": "fetch"}
    child_simulation = SIMULATION | {"outputSchema": {"of": "child"}}
    live_simulations = [
        other_simulation | {"outputSchema": {"of": "fetch"}},
        SIMULATION | {"outputSchema": {"of": "search"}, "childSimulations": [child_simulation]},
    ]
    simulations = [other_simulation, SIMULATION | {"childSimulations": [SIMULATION]}]
    row = set_up_evaluation(
        project, service, {"simulations": simulations}, {"simulations": live_simulations}
    )
    assert project.list_changes() == []

    service.edit_row(row, simulations=live_simulations[::-1])
    assert project.list_changes() == ["update evaluation e"]
    project.apply_manifests()
    assert row["simulations"] == live_simulations

    project.replace_text('"fetch"', '"fetch", "outputSchema": {"of": "mine"}')
    project.apply_manifests()
    assert row["simulations"][0]["outputSchema"] == {"of": "mine"}
