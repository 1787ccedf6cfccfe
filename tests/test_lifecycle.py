"""End-to-end tests of `apply`."""

from suites import SMALL_SUITE, build_suite


def test_apply_creates_everything_and_resolves_names_to_ids(project, service):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()

    exact_match_row, judge_row = (service.get_row("evaluators", name) for name in ("Same", "Judge"))
    refs = service.get_row("evalSets", "Orders")["evaluatorRefs"]
    assert sorted(refs) == sorted([exact_match_row["externalId"], judge_row["externalId"]])
    assert service.get_row("evaluations", "Late parcel")["evaluationCriterias"] == {
        exact_match_row["id"]: None,
        judge_row["id"]: {"expectedOutput": {"queue": "delivery"}},
    }
    assert (exact_match_row["description"], exact_match_row["evaluatorConfig"]) == (
        "Same",
        {"name": "Same"},
    )


def test_second_apply_writes_nothing(project, service):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    service.requests.clear()

    assert "No changes." in project.apply_manifests().stdout
    assert service.writes == []


def test_apply_prompt_accepts_yes_and_no(project, service):
    project.write_manifest(build_suite(2))

    assert "not confirmed" in project.run_failing_cli("apply", terminal_input="n")
    project.apply_manifests(terminal_input="y")
    assert service.list_names("evaluations") == ["case 0", "case 1"]
