"""The files that each release stored load completely in this one.

In a fixture, the database holds the manifest but for one value, which the plan changes. The backup
is from before an earlier apply, which had changed another.
"""

import json
import shutil

import pytest
import yaml

from fakes.service import Dialect
from suites import SMALL_SUITE
from uip_evalsync.runs.run_file import read_run
from workspace import REPOSITORY

STAGING_FLAGS = ("--env", "staging")
PROCESS = ("--process", "shop-agent", "--folder", "Shared/Shop")


@pytest.fixture(
    params=[plan.parent for plan in sorted(REPOSITORY.glob("tests/fixtures/*/plan.json"))],
    ids=lambda path: path.name,
)
def stored_project(request, project):
    shutil.copytree(request.param, project.directory, dirs_exist_ok=True)
    project.env |= {"EVALSYNC_BACKEND": "local", "EVALSYNC_LOCAL_DB": "local.db"}
    return project


def pull_cases(project):
    [eval_set] = yaml.safe_load(project.run_cli("pull", *PROCESS).stdout)["evalSets"]
    return {case["name"]: case for case in eval_set["evaluations"]}


def pull_queues(project):
    cases = pull_cases(project)
    return [cases[name]["expectedOutput"]["queue"] for name in ("Late parcel", "Double charge")]


def test_stored_manifest_matches_stored_database(stored_project):
    assert stored_project.list_changes(*STAGING_FLAGS) == ["update evaluation Late parcel"]
    assert pull_cases(stored_project)["404"]["inputs"] == {
        "country": "NO",
        "zip": "01234",
        "big": 12345678901234567890,
        "city": "Tromsø",
    }


def test_stored_plan_applies(stored_project):
    stored_project.apply_manifests(
        *STAGING_FLAGS, flags=["--plan", "plan.json", "--overwrite-edits"]
    )

    assert pull_queues(stored_project) == ["delivery", "refunds"]


def test_stored_backup_restores(stored_project):
    assert stored_project.list_changes("backup.yaml") == ["update evaluation Double charge"]
    # There is no record and no history.
    stored_project.apply_manifests("backup.yaml", flags=["--overwrite-edits"])

    assert pull_queues(stored_project) == ["shipping", "billing"]


def test_stored_backup_recreates_all_raw_objects(stored_project):
    (stored_project.directory / "local.db").unlink()
    stored_project.apply_manifests("backup.yaml")

    raw_backup = json.loads(stored_project.read_file("backup.json"))
    assert {row["name"]: row["inputs"] for row in raw_backup["evaluations"]} == {
        name: case["inputs"] for name, case in pull_cases(stored_project).items()
    }


def test_stored_backup_is_undone_or_refused_with_restore_hint(stored_project):
    if "undo" in json.loads(stored_project.read_file("backup.json")):
        stored_project.run_cli("undo", "backup.yaml", "--yes")
        assert pull_queues(stored_project) == ["shipping", "billing"]
        assert stored_project.list_changes("backup.yaml") == []
    else:
        assert "evalsync apply" in stored_project.run_failing_cli("undo", "backup.yaml", "--yes")


@pytest.mark.parametrize("stored_project", [REPOSITORY / "tests/fixtures/0.3.0"], indirect=True)
def test_stored_record_explains_the_applied_value(stored_project):
    assert [
        change["heldBack"] for change in stored_project.get_plan(*STAGING_FLAGS)["changes"]
    ] == [True]

    shutil.copytree(
        stored_project.directory / "records", stored_project.directory / ".evalsync/records"
    )
    stored_project.apply_manifests(*STAGING_FLAGS)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_stored_run_has_its_scores(release):
    path = REPOSITORY / f"tests/fixtures/{release}/run.json"
    [eval_set] = json.loads(path.read_bytes())["sets"]

    [parsed_set] = read_run(path).sets
    assert parsed_set.score == eval_set["score"]
    assert [(case.name, case.scores) for case in parsed_set.cases] == [
        (case["name"], case["scores"]) for case in eval_set["cases"]
    ]


# The dialect of each profile. 0.1.0's is its built-in profile, and 0.2.0's a learned one.
DIALECTS = {
    "0.1.0": Dialect(prefix="agentsruntime_/api/execution"),
    "0.2.0-built-in": Dialect(),
    "0.2.0": Dialect(
        prefix="agentsruntime_/api/v2",
        segments={"evalSets": "datasets"},
        query={"workloadType": "Agents"},
        paging=("take", "skip"),
        items="data.rows",
        total="data.total",
        constants={"workloadType": "Agents"},
        has_nested_schedules=True,
    ),
}


@pytest.mark.parametrize("release", DIALECTS)
def test_stored_profile_reaches_its_service(project, service, release):
    service.dialect = DIALECTS[release]
    project.env["EVALSYNC_API_PROFILE"] = str(
        REPOSITORY / f"tests/fixtures/profiles/{release}.yaml"
    )
    project.write_manifest(SMALL_SUITE + "    schedule: {cron: 0 9 * * *, paused: true}\n")
    project.apply_manifests()
    project.replace_text("billing", "refunds")
    project.replace_text("0 9", "0 6")
    project.apply_manifests()
