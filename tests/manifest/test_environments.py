"""Variables and environments."""

import pytest

from pages import PAGES
from uip_evalsync.manifest.load import load_manifests
from workspace import HEADER, MANIFEST

TWO_ENVIRONMENTS = """
    tenant: !var tenant
    vars: {size: 1, about: shared, inputs: {deep: [1, true]}}
    environments:
      staging: {tenant: Staging, size: 2}
      production: {tenant: Production}
    evalSets:
      - name: Orders
        description: !var about
        batchSize: !var size
        evaluations: [{name: One, inputs: !var inputs}]
"""


@pytest.fixture(autouse=True)
def two_environments(project):
    project.write_manifest(TWO_ENVIRONMENTS)


def test_var_flag_overrides_environment_and_environment_overrides_vars(project, service):
    project.apply_manifests("--env", "staging")
    row = service.get_row("evalSets", "Orders")
    assert (row["batchSize"], row["description"]) == (2, "shared")
    assert service.get_row("evaluations", "One")["inputs"] == {"deep": [1, True]}
    project.apply_manifests("--env", "staging", "--var", "size=3", "--var", "about=1.10")
    assert (row["batchSize"], row["description"]) == (3, "1.10")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "choose one with --env: 'staging', 'production'"),
        (("--env", ""), "choose one with --env"),
        (("--env", "stagin"), "did you mean 'staging'?"),
        (("--env", "production"), "is for the tenant 'Production'"),
        (("--env", "staging", "--var", "sise=3"), "did you mean 'size'?"),
        (("--env", "staging", "--var", "size"), "NAME=VALUE"),
        (("--env", "staging", "--var", "size=many"), "batchSize"),
    ],
)
def test_invalid_arguments_are_refused_before_any_request(project, service, arguments, cause):
    assert cause in project.run_failing_cli("apply", "--yes", *arguments)
    assert service.requests == []


def test_validate_checks_every_environment_by_default(project):
    project.run_cli("validate")
    project.replace_text("{tenant: Production}", "{size: 0}")
    errors = project.run_failing_cli("validate")
    assert "'tenant' is not set in environment 'production'" in errors and "batchSize" in errors
    project.run_cli("validate", "--env", "staging")


def test_plan_file_is_stale_for_other_environment(project):
    project.replace_text("Production", "Staging")
    project.run_cli("plan", "--env", "staging", "--out", "plan.json")
    assert "stale" in project.run_failing_cli("apply", "--env", "production", "--plan", "plan.json")


def test_environment_can_select_process(project, service):
    project.write_manifest(
        "environments: {staging: {folder: Shared/Support}, production: {folder: Live}}\n"
        "process: {name: support-agent, folder: !var folder}\nevalSets: [{name: Orders}]",
        header=HEADER.splitlines(keepends=True)[0],
    )
    project.apply_manifests("--env", "staging")
    assert service.list_names("evalSets") == ["Orders"]
    assert "Live" in project.run_failing_cli("plan", "--env", "production")


def test_each_environment_has_separate_values_and_locations(project):
    path = project.write_manifest("""
        environments:
          dev: {city: Oslo}
          prod: {city: Rome}
        evalSets: [{name: S, evaluations: [{name: a, inputs: {to: [!var city]}}]}]
    """)

    results = []
    for manifest in load_manifests([path], None, {}, use_all_environments=True):
        _, case = manifest.suite
        results.append(
            (case.fields["inputs"], manifest.get_location(case, ("inputs", "to", 0)).line)
        )

    assert results == [({"to": ["Oslo"]}, 4), ({"to": ["Rome"]}, 5)]


def test_documented_set_and_schedule_exist_in_one_environment_only(project, service):
    [example] = [block for block in PAGES["environments.md"].blocks if block.is_manifest]
    # The fake service has one tenant, and both environments go to it.
    text = example.text.replace("tenant: !var tenant\n", "")
    project.write_manifest(text, header="")
    project.commit_files()
    project.apply_manifests("--env=staging")
    assert (service.list_names("evalSets"), service.list_rows("schedules")) == (["Smoke"], [])
    project.run_cli("drift", "--env=staging")
    assert project.list_changes("--env=production") == [
        "create evalSet Load",
        "create evaluation Long order",
        "create schedule Smoke",
        "update evaluator Answer quality",
    ]
    project.apply_manifests("--env=production")

    service.edit_row(service.list_rows("schedules")[0], cronExpression="0 4 * * *")
    service.edit_row(service.get_row("evaluations", "Long order"), inputs={"items": 900})
    project.run_cli("pull", "--update", "--env=production")
    assert project.read_file(MANIFEST) == text.replace("0 3", "0 4").replace("500", "900")
