import json
import os
import re
import shlex
import shutil
import subprocess
from uuid import uuid4

import pytest
from check_jsonschema import main as check_jsonschema
from click.testing import CliRunner
from openpyxl import load_workbook

from fakes.agent import Agent
from fakes.github import FakeGitHub
from pipelines import (
    AZURE_PATH,
    GITLAB_PATH,
    PASSPHRASE,
    PIPELINES_DIRECTORY,
    WORKFLOWS,
    Azure,
    GitHub,
    GitLab,
    read_pipeline,
)
from sheets import build_workbook
from suites import build_suite
from workspace import MANIFEST, REPOSITORY, build_header_by_name

EDITS_BRANCH = "evalsync/edits-production"
ENVIRONMENTS = {"production": {}}


@pytest.fixture(params=[GitHub, GitLab, Azure])
def pipeline(request, project, tmp_path):
    if os.name == "nt" or not shutil.which("gpg"):
        pytest.skip("needs bash and gpg")
    project.write_manifest(build_suite(12, prune=True, environments=ENVIRONMENTS))
    with FakeGitHub(tmp_path) as github:
        yield request.param(project, github, tmp_path)


def decrypt_artifact(pipeline, arguments):
    """Return a fresh clone with the artifacts of `pipeline`, after `gpg --decrypt arguments`."""
    clone = pipeline.clone_repository()
    pipeline.download_artifacts(clone.directory)
    command = f'gpg --batch --passphrase "$KEY" --decrypt {arguments}'
    assert pipeline.run_bash(clone, command, {"KEY": PASSPHRASE}) == 0
    return clone


def test_merge_enforces_delete_guard_and_encrypts_backup(pipeline, project, service):
    project.apply_manifests("--env=production")
    project.write_manifest(build_suite(1, prune=True, environments=ENVIRONMENTS))
    pipeline.push_commit()
    service.requests.clear()
    assert pipeline.run_event("merge") == 1 and "refusing to delete 11 objects" in pipeline.log
    assert service.writes == []

    service.inject_fault("DELETE", "/evaluations/", 400)
    assert pipeline.run_event("merge", max_deletes="11") == 1
    assert len(service.list_rows("evaluations")) == 2
    assert len(pipeline.artifacts) == 2
    assert not any(b"case 5" in content for content in pipeline.artifacts.values())
    clone = decrypt_artifact(pipeline, "backup.tar.gpg | tar -xf -")
    [backup] = clone.directory.glob(".evalsync/backups/*.yaml")
    project.run_cli("undo", backup, "--yes")
    assert len(service.list_rows("evaluations")) == 12


def test_jobs_share_the_record_and_hold_back_edits_until_overwritten(pipeline, project, service):
    project.apply_manifests("--env=production")  # its record is not pushed
    assert pipeline.run_event("merge") == 0  # the plan is empty
    [first_record] = pipeline.list_records()

    # Only the history shows that "Guesses" is not an edit.
    project.replace_text('"case 3"', '"case 3", "expectedBehavior": "Guesses"')
    project.commit_files()
    project.apply_manifests("--env=production")
    project.replace_text("Guesses", "Asks")
    pipeline.push_commit()
    # Only the record shows that this case was deleted on the service, and is not new.
    service.remove_row("evaluations", service.get_row("evaluations", "case 5"))
    service.requests.clear()
    assert pipeline.run_event("review") == 0 and "deleted on the service" in pipeline.log
    assert pipeline.run_event("schedule") == 2 and "deleted on the service" in pipeline.log
    assert service.writes == []

    assert pipeline.run_event("merge") == 1 and "--overwrite-edits" in pipeline.log
    assert service.get_row("evaluations", "case 3")["expectedBehavior"] == "Asks"
    assert "case 5" not in service.list_names("evaluations")
    [second_record] = pipeline.list_records()
    assert second_record != first_record

    # A rejected push of the record is a warning, and does not fail the apply.
    pipeline.allows_pushes = False
    assert pipeline.run_event("merge", overwrite_edits=True) == 0
    assert "Could not push" in pipeline.log and "The push needs" in pipeline.log
    assert pipeline.list_records() == [second_record]
    project.run_cli("plan", "--env=production", "--detailed-exitcode")


@pytest.mark.parametrize("pipeline", [GitHub], indirect=True)
def test_nightly_pull_request_is_refreshed_preserved_and_closed(pipeline, project, service):
    def edit_and_run_nightly(behavior):
        service.edit_row(service.get_row("evaluations", "case 5"), expectedBehavior=behavior)
        assert pipeline.run_event("schedule") == (2 if behavior else 0)
        return pipeline.run_origin_git("rev-parse", EDITS_BRANCH)

    project.apply_manifests("--env=production")
    first_commit, second_commit = (
        edit_and_run_nightly("Apologises"),
        edit_and_run_nightly("Refunds"),
    )
    assert first_commit != second_commit
    assert "case 5" in (pipeline.state_directory / "request").read_text()
    assert "Refunds" in pipeline.run_origin_git("show", f"{EDITS_BRANCH}:{MANIFEST}")
    manual_commit = pipeline.run_origin_git(
        "commit-tree", f"{EDITS_BRANCH}^{{tree}}", "-p", EDITS_BRANCH, "-m", "Fix"
    )
    pipeline.run_origin_git("branch", "--force", EDITS_BRANCH, manual_commit)
    assert edit_and_run_nightly("Escalates") == manual_commit and "left as it is" in pipeline.log
    pipeline.run_origin_git("branch", "--force", EDITS_BRANCH, second_commit)
    edit_and_run_nightly("")
    assert not (pipeline.state_directory / "request").exists()


def test_nightly_jobs_pull_workbook_edit_and_report_regression(pipeline, project, service):
    def commit_behavior(behavior):
        project.write_file(
            "cases.xlsx", build_workbook([["name", "expectedBehavior"], ["a", behavior]])
        )
        pipeline.push_commit()

    project.write_manifest("""
        evaluators: [{name: Same, evaluatorTypeId: uipath-exact-match}]
        evalSets:
          - {name: Orders, evaluations: !include cases.xlsx }
          - name: Scored
            minScore: 1
            evaluatorRefs: [Same]
            evaluations: [{name: Regressed, expectedOutput: {ok: true}}]
    """)
    commit_behavior("Guesses")
    project.apply_manifests()
    service.score = lambda case, evaluator: 0.0
    service.fire_schedule("Scored")
    service.edit_row(service.get_row("evaluations", "a"), expectedBehavior="Apologises")
    commit_behavior("Escalates")
    assert pipeline.run_nightly_jobs() == [2, 2]

    if isinstance(pipeline, GitHub):
        report = (pipeline.state_directory / "request").read_text()
        clone = pipeline.clone_repository()
        clone.run_git("switch", "--quiet", EDITS_BRANCH)
    else:
        report = pipeline.reports["edits.md"]
        clone = decrypt_artifact(pipeline, "edits.patch.gpg | git apply")
    assert "conflict" in report.lower() and "Escalates" in report
    assert load_workbook(clone.directory / "cases.xlsx").active["B2"].value == "Apologises"

    assert "Regressed" in pipeline.log
    assert not any(b"Regressed" in content for content in pipeline.artifacts.values())
    clone = decrypt_artifact(pipeline, "scores.html.gpg > scores.html")
    assert "Regressed" in clone.read_file("scores.html")


def test_merge_refuses_commit_behind_head(pipeline, service):
    stale_commit = pipeline.sha
    pipeline.push_commit()
    pipeline.sha = stale_commit
    assert pipeline.run_event("merge") == 1 and "has moved on" in pipeline.log
    assert service.writes == []


@pytest.mark.parametrize("pipeline", [GitHub], indirect=True)
def test_record_is_pushed_after_apply_step_times_out(pipeline):
    pipeline.github.timed_out_command = "apply"
    assert pipeline.run_event("merge") == 1 and len(pipeline.list_records()) == 1


def add_agents(project, tmp_path):
    """Add an agent to the manifest of `project`, and add a second manifest with another."""
    agent = Agent(project, tmp_path)
    project.write_file("agent/pyproject.toml", "")
    shutil.copytree(project.directory / "agent", project.directory / "billing")
    project.write_file("billing/uv.lock", "")
    project.replace_text("prune:", "agent: {project: agent}\nprune:")
    body, header = build_suite(2, agent={"project": "."}), build_header_by_name("billing")
    project.write_manifest(body, header=header, name="billing/billing.evalsync.yaml")
    return agent


def test_pull_request_scores_all_agents_against_base(pipeline, project, tmp_path):
    assert pipeline.run_event("score") == 0 and "nothing is scored" in pipeline.log
    agent = add_agents(project, tmp_path)
    pipeline.push_commit()
    agent.write_script({"case 4": 0.5})
    pipeline.push_commit()
    assert pipeline.run_event("score") == 2
    assert "case 4" in pipeline.log and "14 cases" in pipeline.log
    uv_calls = set((pipeline.state_directory / "uv-calls").read_text().splitlines())
    assert {"agent pip", "billing sync"} <= uv_calls and "billing pip" not in uv_calls
    [report] = [content for (_, file), content in pipeline.artifacts.items() if ".html" in file]
    assert b"case 4" in report
    if isinstance(pipeline, GitHub):
        [comment] = pipeline.github.comments
        assert "case 4" in comment["body"]


def test_new_agent_named_by_variable_is_scored_without_base(pipeline, project, tmp_path):
    Agent(project, tmp_path)
    project.write_file("agent/pyproject.toml", "")
    pipeline.variables["SCORE_PROJECT"] = "agent"
    pipeline.push_commit()
    assert pipeline.run_event("score") == 0
    assert "minScore" in pipeline.log and "12 cases" in pipeline.log


@pytest.mark.parametrize("pipeline", [GitLab], indirect=True)
@pytest.mark.parametrize("secret", ["UIPATH_CLIENT_SECRET", "EVALSYNC_RECORD_TOKEN"])
def test_score_job_refuses_unscoped_secret(pipeline, project, secret):
    project.write_manifest("agent: {project: .}")
    pipeline.push_commit()
    pipeline.variables[secret] = "for every job"
    assert pipeline.run_event("score") == 1 and "Scope the secrets" in pipeline.log


@pytest.mark.parametrize("pipeline", [Azure], indirect=True)
def test_apply_uses_latest_plan_attempt(pipeline, project, service):
    for pipeline.attempt in (9, 10):
        project.write_manifest(build_suite(pipeline.attempt, environments=ENVIRONMENTS))
        pipeline.push_commit()
        assert list(pipeline.run_stage("plan")) == [0]
    assert list(pipeline.run_stage("apply")) == [0]
    assert len(service.list_rows("evaluations")) == 10


@pytest.mark.parametrize("pipeline", [GitHub], indirect=True)
def test_each_changed_process_gets_separate_jobs(pipeline, project, service):
    project.apply_manifests("--env=production")
    for index, name in enumerate(("agent*", "agent [v2]")):
        service.processes.append(("Shared", name, str(uuid4())))
        header = f"apiVersion: evalsync/v1\nprocess: {{name: '{name}', folder: Shared}}\n"
        project.write_manifest(build_suite(index), header=header, name=f"{index}.evalsync.yaml")
    pipeline.push_commit()
    assert pipeline.run_event("merge") == 0
    assert [name for name, _ in pipeline.artifacts] == ["plan-0", "plan-1"]
    assert "verified 2 changes" in pipeline.log and "verified 3 changes" in pipeline.log
    project.run_cli("plan", "--env=production", "--detailed-exitcode")


def test_missing_passphrase_prevents_apply_and_upload(pipeline, service):
    del pipeline.secrets["EVALSYNC_PASSPHRASE"]
    assert pipeline.run_event("merge") == 1 and "EVALSYNC_PASSPHRASE" in pipeline.log
    assert (service.writes, pipeline.artifacts) == ([], {})


@pytest.mark.parametrize(
    ("schema", "files"),
    [
        ("github-actions", [REPOSITORY / "action.yml"]),
        ("github-workflows", WORKFLOWS),
        ("gitlab-ci", [GITLAB_PATH, *(GITLAB_PATH.parent / ".gitlab").glob("*.yml")]),
        ("azure-pipelines", [AZURE_PATH, *(AZURE_PATH.parent / ".azure-pipelines").glob("*.yml")]),
    ],
)
def test_files_match_published_schemas(tmp_path, schema, files):
    arguments = [f"--builtin-schema=vendor.{schema}", "--regex-variant=nonunicode"]
    if schema == "gitlab-ci":  # the checker cannot read a header that is a document of its own
        for path in files:
            (tmp_path / f"{path.stem}.json").write_text(json.dumps(read_pipeline(path)))
        files = list(tmp_path.iterdir())
    result = CliRunner().invoke(check_jsonschema, [*arguments, *map(str, files)])
    assert result.exit_code == 0, result.output


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_pass_actionlint():
    result = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_score_jobs_have_no_write_permission_or_secret():
    writable_job_names = set()
    for workflow in map(read_pipeline, WORKFLOWS):
        assert workflow["permissions"] == {"contents": "read"}
        for name, job in workflow["jobs"].items():
            if "write" in job.get("permissions", {}).values():
                writable_job_names.add(name)
            if name in ("score", "comment"):
                assert "secrets." not in str(job) and "environment" not in job
                assert ("actions/checkout" in str(job)) == (name == "score")
    assert writable_job_names == {"plan", "comment", "drift", "record", "apply"}
    stages = {stage["stage"]: str(stage) for stage in read_pipeline(AZURE_PATH)["stages"]}
    git_credentials = re.compile("persistCredentials|AccessToken|RECORD_TOKEN")
    assert [name for name in stages if git_credentials.search(stages[name])] == ["apply"]
    assert "group" not in stages["score"] and "evalsync-production" not in stages["review"]
    assert "environment" not in read_pipeline(GITLAB_PATH)["score"]


def test_action_hook_and_pipelines_use_project_python_version():
    expected = (REPOSITORY / ".python-version").read_text().strip()
    files = [REPOSITORY / "action.yml", REPOSITORY / ".pre-commit-hooks.yaml"]
    for path in [*files, *PIPELINES_DIRECTORY.rglob("*.yml")]:
        assert set(re.findall(r"(?<![\d.])3\.\d+", path.read_text())) <= {expected}, path


def test_gitlab_holds_lock_until_child_pipeline_ends():
    job = read_pipeline(GITLAB_PATH)["deploy"]
    assert job["resource_group"] and job["trigger"]["strategy"] == "mirror"


def test_hook_validates_included_files_regardless_of_staging(project):
    [hook] = read_pipeline(REPOSITORY / ".pre-commit-hooks.yaml")
    assert hook["always_run"] and not hook["pass_filenames"]
    project.write_manifest("evalSets: !include sets.yaml")
    project.write_file("sets.yaml", "- {name: Orders, batchSize: 0}")
    assert "sets.yaml:1:" in project.run_failing_cli(*shlex.split(hook["entry"])[1:])
