"""Process lookup by name and folder, over http and through `uip`."""

from uuid import uuid4

import pytest

from fakes.store import FOLDER, PROCESS
from workspace import MANIFEST, build_header_by_name

ONE_SET = "evalSets: [{name: Orders}]"


def write_manifest(project, name, folder="Shared/Support", file_name=MANIFEST):
    project.write_manifest(ONE_SET, header=build_header_by_name(name, folder), name=file_name)


@pytest.mark.parametrize("backend_name", ["http", "uip"])
def test_exact_name_is_preferred_to_similar_names(project, service, request, backend_name):
    if backend_name == "uip":
        request.getfixturevalue("uip")
    name, folder = "o'brien & co #1+", "Équipe/東京"
    service.max_page_size = 1
    service.processes = [(folder, f"{name} v2", str(uuid4())), (folder, name, PROCESS)]
    write_manifest(project, name, folder)
    project.run_cli("apply", "--yes")

    assert service.get_row("evalSets", "Orders")["folderKey"] == FOLDER


def test_decomposed_name_matches_composed_process(project, service):
    service.processes = [("Shared/Support", "B\u00fcro", PROCESS)]
    write_manifest(project, "Bu\u0308ro")
    project.apply_manifests()

    assert service.list_names("evalSets") == ["Orders"]


def test_unknown_name_error_lists_the_processes(project):
    write_manifest(project, "suport-agent")
    message = project.run_failing_cli("plan")
    assert "suite.evalsync.yaml:2:" in message and "it has: 'support-agent'" in message


def test_several_matches_are_listed_by_key(project, service):
    service.processes.append(("Shared/Support", "support-agent", duplicate_key := str(uuid4())))
    write_manifest(project, "support-agent")
    message = project.run_failing_cli("plan")
    assert PROCESS in message and duplicate_key in message


def test_404_hint_names_the_tenant(project, service):
    service.inject_fault("GET", "Releases", 404)
    write_manifest(project, "support-agent")
    assert "the tenant in UIPATH_URL" in project.run_failing_cli("plan")


def test_uip_suggests_a_similar_folder(project, uip):
    write_manifest(project, "support-agent", "Shared/Suport")
    assert "did you mean 'Shared/Support'?" in project.run_failing_cli("plan")


def test_uip_looks_up_a_shared_folder_once(project, service, uip):
    service.processes.append(("Shared/Support", "other", str(uuid4())))
    write_manifest(project, "support-agent")
    write_manifest(project, "other", "shared/support", file_name="other.evalsync.yaml")
    project.run_cli("plan")

    lookups = [tuple(call.arguments) for call in uip.calls if call.verb.startswith("or ")]
    assert len(lookups) == len(set(lookups)) == 3
