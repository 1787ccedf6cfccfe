"""Evaluator refs and criteria keys: names in the manifest, ids on the service."""

import pytest

from workspace import MANIFEST

DANGLING_ID = "90e90e90-1111-4222-8333-000000000009"
ONE_EVALUATOR_BODY = (
    "prune: true\nevaluators: [{name: Same, evaluatorTypeId: uipath-exact-match}]\n"
)


@pytest.fixture
def live_rows(synced_project, service):
    """Return the live rows by name."""
    kinds = ("evaluators", "evalSets", "evaluations")
    return {row["name"]: row for kind in kinds for row in service.list_rows(kind)}


def get_ids(live_rows, key="externalId"):
    return [live_rows["Same"][key], live_rows["Judge"][key]]


def set_criteria_keys(live_rows, keys):
    criteria = live_rows["Late parcel"]["evaluationCriterias"]
    items = zip(keys, (criteria[key] for key in get_ids(live_rows, "id")), strict=True)
    live_rows["Late parcel"]["evaluationCriterias"] = dict(items)


def test_refs_ignore_order_repeats_and_id_case(project, live_rows):
    exact_match_id, judge_id = get_ids(live_rows)
    live_rows["Orders"]["evaluatorRefs"] = [exact_match_id.upper(), judge_id, judge_id]
    project.replace_text("[Same, Judge]", "[Judge, Same, Judge]")

    assert project.list_changes() == []


@pytest.mark.parametrize("defect", ["missing", "dangling", "extra", "duplicate", "id", "both ids"])
@pytest.mark.usefixtures("overwrite_edits")
def test_wrong_ref_is_repaired(project, service, live_rows, defect):
    exact_match_id, judge_id = get_ids(live_rows)
    extra_evaluator = service.add_row(
        "evaluators", name="Judge" if defect == "duplicate" else "Extra"
    )
    live_rows["Orders"]["evaluatorRefs"] = {
        "missing": [exact_match_id],
        "dangling": [exact_match_id, judge_id, DANGLING_ID],
        "extra": [exact_match_id, judge_id, extra_evaluator["externalId"]],
        "duplicate": [exact_match_id, extra_evaluator["externalId"]],
        "id": [exact_match_id, live_rows["Judge"]["id"]],
        "both ids": [exact_match_id, judge_id, live_rows["Judge"]["id"]],
    }[defect]

    assert project.list_changes("--prune") == [
        f"delete evaluator {extra_evaluator['name']}",
        "update evalSet Orders",
    ]
    project.apply_manifests("--prune")
    assert sorted(live_rows["Orders"]["evaluatorRefs"]) == sorted([exact_match_id, judge_id])


@pytest.mark.usefixtures("overwrite_edits")
def test_deleted_evaluator_is_recreated_with_its_references(project, service, live_rows):
    service.remove_row("evaluators", live_rows["Judge"])
    project.apply_manifests()

    live_rows["Judge"] = service.get_row("evaluators", "Judge")
    assert set(live_rows["Orders"]["evaluatorRefs"]) == set(get_ids(live_rows))
    assert set(live_rows["Late parcel"]["evaluationCriterias"]) == set(get_ids(live_rows, "id"))


def test_missing_external_id_falls_back_to_id_with_warning(project, service):
    service.on_save = lambda kind, body: body | {"externalId": None}
    project.write_manifest(ONE_EVALUATOR_BODY + "evalSets: [{name: S, evaluatorRefs: [Same]}]")
    project.apply_manifests()

    assert service.get_row("evalSets", "S")["evaluatorRefs"] == [
        service.list_rows("evaluators")[0]["id"]
    ]
    assert "no externalId for 'Same'" in project.run_cli("plan").stderr


@pytest.mark.parametrize("style", ["id", "externalId"])
def test_criteria_accept_either_id_and_keep_key_style(project, live_rows, style):
    set_criteria_keys(live_rows, get_ids(live_rows, style))
    assert project.list_changes() == []
    assert ("doctor --learn" in project.run_cli("plan").stderr) is (style == "externalId")

    project.replace_text("queue: delivery", "queue: courier")
    project.apply_manifests()
    exact_match_id, judge_id = get_ids(live_rows, style)
    assert live_rows["Late parcel"]["evaluationCriterias"] == {
        exact_match_id: None,
        judge_id: {"expectedOutput": {"queue": "courier"}},
    }


@pytest.mark.parametrize(("style", "other_style"), [("id", "externalId"), ("externalId", "id")])
def test_profile_criteria_key_makes_other_style_a_difference(
    project, live_rows, style, other_style
):
    set_criteria_keys(live_rows, get_ids(live_rows, other_style))
    profile_flags = ("--api-profile", project.write_file("profile.yaml", f"criteriaKey: {style}"))

    assert project.list_changes(*profile_flags) == ["update evaluation Late parcel"]
    project.apply_manifests(*profile_flags)
    assert set(live_rows["Late parcel"]["evaluationCriterias"]) == set(get_ids(live_rows, style))


@pytest.mark.parametrize("defect", ["dangling", "twice", "empty for null", "omitted"])
@pytest.mark.usefixtures("overwrite_edits")
def test_wrong_criteria_are_repaired(project, live_rows, defect):
    criteria = live_rows["Late parcel"]["evaluationCriterias"]
    expected_criteria, exact_match_id = dict(criteria), live_rows["Same"]["id"]
    if defect == "omitted":
        del criteria[exact_match_id]
    else:
        additions = {
            "dangling": {DANGLING_ID: None},
            "twice": {live_rows["Same"]["externalId"]: None},
        }
        criteria.update(additions.get(defect, {exact_match_id: {}}))

    assert project.list_changes() == ["update evaluation Late parcel"]
    project.apply_manifests()
    assert len(live_rows["Late parcel"]["evaluationCriterias"]) == len(expected_criteria)


@pytest.mark.usefixtures("overwrite_edits")
def test_omitted_criteria_are_cleared(project, live_rows):
    live_rows["Double charge"]["evaluationCriterias"] = dict.fromkeys(get_ids(live_rows))
    project.apply_manifests()

    assert not live_rows["Double charge"]["evaluationCriterias"]


def test_undeclared_evaluator_resolves_to_oldest_live_one(project, service, live_rows):
    service.add_row("evaluators", name="Judge")
    project.write_manifest("evalSets: [{name: New, evaluatorRefs: [Judge]}]")
    project.apply_manifests()
    assert service.get_row("evalSets", "New")["evaluatorRefs"] == [live_rows["Judge"]["externalId"]]

    project.replace_text("[Judge]", "[Jugde]")
    project.run_cli("validate")
    message = project.run_failing_cli("apply", "--yes")
    assert f"{MANIFEST}:3:" in message
    assert "did you mean 'Judge'?" in message


def test_reference_does_not_resolve_to_set_of_same_name(project):
    project.write_manifest("evalSets: [{name: Tone, evaluatorRefs: [Tone]}]")

    assert "needs the evaluator 'Tone'" in project.run_failing_cli("plan")


def test_references_are_limited_to_declared_evaluators(project, live_rows):
    project.write_manifest(
        ONE_EVALUATOR_BODY + "evalSets: [{name: Orders, evaluatorRefs: [Judge]}]"
    )

    assert "there is no evaluator 'Judge'" in project.run_failing_cli("plan")


@pytest.mark.parametrize("key", ["externalId", "id"])
@pytest.mark.parametrize(
    "eval_sets",
    [
        "",
        "evalSets: [{name: Orders, description: Updated}]",
        "evalSets: []\nexclude: [evalSet/Orders]",
    ],
)
def test_evaluator_used_by_kept_set_is_not_deleted(project, live_rows, eval_sets, key):
    live_rows["Orders"]["evaluatorRefs"] = get_ids(live_rows, key)
    project.write_manifest(ONE_EVALUATOR_BODY + eval_sets)

    assert "eval set 'Orders' uses 'Judge'" in project.run_failing_cli("apply", "--yes")


def test_evaluator_used_only_by_criteria_is_deleted_with_warning(project, service, live_rows):
    project.write_manifest(ONE_EVALUATOR_BODY + "evalSets: [{name: Orders, evaluatorRefs: [Same]}]")

    assert (
        "'Judge' stays in the criteria of 1 evaluation in 'Orders'"
        in project.apply_manifests().stderr
    )
    assert service.list_names("evaluators") == ["Same"]


@pytest.mark.parametrize("evaluations", ["[]", "[{name: Late parcel}]"])
def test_removed_criteria_cause_no_warning(project, live_rows, evaluations):
    orders_entry = f"{{name: Orders, evaluatorRefs: [Same], evaluations: {evaluations}}}"
    project.write_manifest(f"{ONE_EVALUATOR_BODY}evalSets: [{orders_entry}]")

    assert "delete evaluator Judge" in project.list_changes()
    assert "stays in the criteria" not in project.run_cli("plan").stderr


def test_renamed_evaluator_has_new_name_in_before_and_after(project, live_rows):
    project.replace_text("Judge", "Tone")
    project.replace_text("name: Tone", "name: Tone\n    renamedFrom: Judge")
    project.replace_text("[Same, Tone]", "[Tone]")

    [change] = [change for change in project.get_plan()["changes"] if change["kind"] == "evalSet"]
    assert change["before"]["evaluatorRefs"] == ["Same", "Tone"]
    project.apply_manifests()
    assert live_rows["Orders"]["evaluatorRefs"] == [live_rows["Judge"]["externalId"]]
