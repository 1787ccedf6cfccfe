"""Which lists the planner reads, and how it pairs and compares objects."""

from suites import build_case, build_suite


def list_read_collections(project, service):
    """Plan, and return the last path segment of each request."""
    service.requests.clear()
    project.run_cli("plan")
    return {request.path.rpartition("/")[2] for request in service.requests}


def test_schedules_of_extra_set_are_read_only_if_it_is_a_duplicate(project, service):
    project.write_manifest("evalSets: [{name: Orders}]")
    project.apply_manifests()
    service.add_row("evalSets", name="Other")
    assert "schedules" not in list_read_collections(project, service)

    service.add_row("evalSets", name="Orders")
    assert "schedules" in list_read_collections(project, service)


def test_undeclared_evaluations_are_read_only_if_refs_change(project, service):
    project.write_manifest(build_suite(1))
    project.apply_manifests()
    project.write_manifest("evalSets: [{name: Orders, evaluatorRefs: [Same]}]")
    assert "evaluations" not in list_read_collections(project, service)

    project.write_manifest("evalSets: [{name: Orders, evaluatorRefs: []}]")
    assert "evaluations" in list_read_collections(project, service)


def test_renamed_from_matches_object_that_the_service_renamed_too(project, service):
    project.write_manifest("evalSets: [{name: Old}]")
    project.apply_manifests()
    service.edit_row(service.get_row("evalSets", "Old"), name="Edited", description="Edited")
    project.write_manifest("evalSets: [{name: New, renamedFrom: Old}]")

    assert project.list_changes() == ["update evalSet New"]


def test_equal_list_items_are_not_shown_as_differences(project):
    def write_items(*items):
        case = build_case("a", inputs={"items": items})
        project.write_manifest({"evalSets": [{"name": "S", "evaluations": [case]}]})

    write_items(1, "old")
    project.apply_manifests()
    write_items(1.0, "new")

    plan_text = project.run_cli("plan").stdout
    assert "items[1]" in plan_text and "items[0]" not in plan_text
