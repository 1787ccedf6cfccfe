import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes.agent import Agent
from fakes.github import ACTION, BOT, GITHUB_TOKEN, FakeGitHub, is_enabled
from fakes.store import PROCESS
from suites import SMALL_SUITE, build_suite
from workspace import MANIFEST

PLAN_INPUTS = {"command": "plan"}
HUMAN_USER = {"login": "someone", "type": "User"}


@pytest.fixture
def github(tmp_path, project):
    project.write_manifest(SMALL_SUITE)
    with FakeGitHub(tmp_path) as fake:
        yield fake


def test_plan_writes_comment_summary_and_outputs(github, project):
    step = github.run_action(project, PLAN_INPUTS)
    [comment] = github.comments
    markdown = Path(step.outputs["markdown-file"]).read_text(encoding="utf-8")
    assert markdown.startswith("### Plan: 5 to create")
    assert markdown in comment["body"] and markdown in step.summary
    assert "`c0ffee1`" in comment["body"] and "/acme/evals/actions/runs/42" in comment["body"]
    assert (step.exit_code, step.annotations) == (0, [])
    assert [step.outputs[name] for name in ("exit-code", "changes", "create")] == ["0", "true", "5"]
    assert json.loads(step.outputs["targets"]) == [f"process/{PROCESS}"]

    apply_inputs = {"command": "apply", "plan-file": step.outputs["json-file"]}
    assert "Applied and verified" in github.run_action(project, apply_inputs, event={}).summary
    assert github.run_action(project, PLAN_INPUTS).outputs["changes"] == "false"
    assert [item["id"] for item in github.comments] == [comment["id"]]
    assert "### No changes" in comment["body"]


@pytest.mark.parametrize("user", [BOT, {"login": "release-account", "type": "User"}])
def test_each_environment_updates_its_comment_on_any_page(github, project, user):
    github.user = user
    project.write_manifest(SMALL_SUITE + "environments: {staging: {}, production: {}}")
    for _ in range(101):  # a page has 100
        github.add_comment("Looks good", HUMAN_USER)
    for environment in ("staging", "production") * 2:
        github.run_action(project, PLAN_INPUTS | {"environment": environment})
    staging_body, production_body = (comment["body"] for comment in github.comments[101:])
    assert "`staging`" in staging_body and "`production`" in production_body


def test_foreign_copy_is_kept_and_duplicate_is_deleted(github, project):
    github.run_action(project, PLAN_INPUTS)
    body = github.comments.pop()["body"]
    foreign_comment = github.add_comment(body, HUMAN_USER)
    bot_comment = github.add_comment(body, BOT)
    github.add_comment(body, BOT)
    project.apply_manifests()
    github.run_action(project, PLAN_INPUTS)
    assert github.comments == [foreign_comment, bot_comment]
    assert foreign_comment["body"] == body and "No changes" in bot_comment["body"]


def test_large_plan_is_truncated_to_fit_comment(github, project):
    project.write_manifest({"evalSets": [{"name": f"{index:0200}"} for index in range(200)]})
    github.run_action(project, PLAN_INPUTS)
    assert "Left out" in github.comments[0]["body"]


@pytest.mark.parametrize(("mode", "counts"), [("changes", [0, 1, 1]), ("never", [0, 0, 0])])
def test_comment_mode_controls_creation(github, project, mode, counts):
    project.apply_manifests()
    for size, expected_count in zip("565", counts, strict=True):
        project.write_manifest(SMALL_SUITE.replace("batchSize: 5", f"batchSize: {size}"))
        github.run_action(project, PLAN_INPUTS | {"comment": mode})
        assert len(github.comments) == expected_count
    assert all("No changes" in comment["body"] for comment in github.comments)


def test_failure_replaces_previous_plan_comment(github, project, service):
    github.run_action(project, PLAN_INPUTS)
    service.inject_fault("GET", "/evaluators$", 400)
    step = github.run_action(project, PLAN_INPUTS)
    [comment] = github.comments
    assert "evalsync plan failed" in comment["body"] and "to create" not in comment["body"]
    assert (step.exit_code, step.outputs["changes"]) == (1, "")
    assert "400" in comment["body"] and "400" in step.annotations[0]


def test_interrupt_exits_130(github, project, monkeypatch):
    monkeypatch.setattr("uip_evalsync.api.plan", Mock(side_effect=KeyboardInterrupt))
    step = github.run_action(project, PLAN_INPUTS)
    assert (step.exit_code, step.outputs["exit-code"]) == (130, "130")


def test_read_only_token_causes_warning(github, project):
    github.can_write = False
    step = github.run_action(project, PLAN_INPUTS)
    [warning] = step.annotations
    assert warning.startswith("::warning") and "pull-requests: write" in warning
    assert step.exit_code == 0 and "5 to create" in step.summary


def test_problems_are_annotated_at_their_location(github, project):
    project.write_manifest("evalSets: !include a,100%.yaml", name="evals/x.evalsync.yaml")
    project.write_file("evals/a,100%.yaml", '- name: Orders\n  "batchSise\\n::error::": 1\n')
    step = github.run_action(project, {"command": "validate", "working-directory": "evals"})
    [error] = step.annotations
    assert error.startswith("::error file=evals/a%2C100%25.yaml,line=2,col=3,title=evalsync::")
    assert (step.exit_code, github.comments) == (1, [])
    assert "validate failed" in step.summary and "batchSise" in step.summary


def test_lint_warnings_fail_only_if_strict(github, project):
    project.replace_text("{Same: null, Judge", "{Judge")
    step = github.run_action(project, {"command": "validate"})
    assert step.exit_code == 0 and step.annotations[0].startswith(
        "::warning file=suite.evalsync.yaml,"
    )
    assert github.run_action(project, {"command": "validate", "strict": "true"}).exit_code == 1


def test_lint_warnings_are_annotated_when_plan_fails(github, project, service):
    project.replace_text("{Same: null, Judge", "{Judge")
    service.inject_fault("GET", "/evaluators$", 400)
    error, warning = github.run_action(project, PLAN_INPUTS).annotations
    assert error.startswith("::error") and warning.startswith(f"::warning file={MANIFEST},")


def test_annotations_are_limited_to_runner_maximum(github, project):
    project.write_manifest(
        {"evalSets": [{"name": str(index), f"key{index}": 1} for index in range(12)]}
    )
    step = github.run_action(project, {"command": "validate"})
    assert len(step.annotations) == 10 and "key11" in step.summary


def test_failed_write_is_annotated(github, project, service):
    service.inject_fault("POST", "/evaluations$", 400)
    step = github.run_action(project, {"command": "apply", "auto-approve": "true"})
    [error] = step.annotations
    assert step.exit_code == 1 and "1 failed" in error and "400" in error


def test_pull_writes_edits_and_reports_changes(github, project, service):
    project.apply_manifests()
    project.commit_files()
    assert github.run_action(project, {"command": "pull"}).outputs["changes"] == "false"
    service.edit_row(service.get_row("evalSets", "Orders"), batchSize=7)
    step = github.run_action(project, {"command": "pull"})
    assert (step.exit_code, step.outputs["changes"], github.comments) == (0, "true", [])
    assert "batchSize: 7" in project.read_file(MANIFEST) and "Orders" in step.summary

    project.commit_files()
    service.edit_row(service.get_row("evaluations", "Late parcel"), inputs={"password": "hunter2"})
    step = github.run_action(project, {"command": "pull"})
    assert step.exit_code == 1 and step.annotations[0].startswith(f"::error file={MANIFEST},")
    assert "hunter2" not in step.log + step.summary


def test_scores_get_separate_comment_and_agent_gets_no_token(github, project, tmp_path):
    agent = Agent(project, tmp_path)
    run_inputs = {"command": "run", "project": "agent"}
    github.run_action(project, PLAN_INPUTS)
    baseline_step = github.run_action(project, run_inputs | {"comment": "changes"})
    assert (baseline_step.exit_code, len(github.comments)) == (0, 1)

    agent.write_script({"Late parcel": 0})
    step = github.run_action(project, run_inputs | {"baseline": baseline_step.outputs["json-file"]})
    plan_comment, score_comment = github.comments
    assert "to create" in plan_comment["body"] and "Late parcel" in score_comment["body"]
    assert step.exit_code == 2 and step.annotations[0].startswith("::error")
    assert "<failure" in Path(step.outputs["junit-file"]).read_text(encoding="utf-8")
    comment_inputs = {"command": "comment", "markdown-file": baseline_step.outputs["markdown-file"]}
    github.run_action(project, comment_inputs)
    assert "to create" in plan_comment["body"] and "Passed" in score_comment["body"]
    # The step that starts the agent has no token, since a child can read a parent's environment.
    context = {"inputs.command": "run", "steps.run.outputs.markdown-file": "run.md"}
    steps = [step for step in ACTION["runs"]["steps"] if is_enabled(step, context, False)]
    assert [step["id"] for step in steps if "github-token" in str(step)] == ["comment"]
    assert GITHUB_TOKEN not in json.dumps(agent.calls)


def test_run_inputs_reach_the_command_and_scores_reads_the_result(github, project, tmp_path):
    agent = Agent(project, tmp_path)
    suite = build_suite(3, agent={"project": "agent"})
    suite["evalSets"][0]["evaluations"][1]["tags"] = ["billing"]
    project.write_manifest(suite)
    agent.write_script({"case 1": 0})
    inputs = {"command": "run", "tag": "billing", "repeat": "2", "retries": "1", "max-reruns": "0"}
    step = github.run_action(project, inputs)
    [eval_set] = json.loads(Path(step.outputs["json-file"]).read_bytes())["sets"]
    assert [(case["name"], len(case["trials"])) for case in eval_set["cases"]] == [("case 1", 2)]

    step = github.run_action(project, {"command": "run", "comment": "never"})
    step = github.run_action(project, {"command": "scores", "paths": step.outputs["json-file"]})
    assert "case 1" in Path(step.outputs["html-file"]).read_text(encoding="utf-8")
    assert (step.exit_code, step.outputs["changes"], len(github.comments)) == (0, "false", 2)
    deployed_step = github.run_action(project, {"command": "run", "deployed": "true"})
    assert deployed_step.exit_code == 1 and "starts billed jobs" in deployed_step.annotations[0]


def test_every_input_is_passed_to_a_step():
    steps = str(ACTION["runs"]["steps"])
    assert [name for name in ACTION["inputs"] if f"inputs.{name} }}}}" not in steps] == []


def test_drift_fails_step(github, project, service):
    project.apply_manifests()
    assert github.run_action(project, {"command": "drift"}, event={}).exit_code == 0
    service.add_row("evalSets", name="Theirs")
    step = github.run_action(project, {"command": "drift"}, event={})
    assert (step.exit_code, step.outputs["changes"], github.comments) == (2, "true", [])
    assert "Theirs" in step.summary and step.annotations[0].startswith("::error")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"command": "destroy"}, "the input command"),
        ({"command": "apply"}, "apply has no plan"),
        ({"command": "run"}, "starts billed jobs"),
        ({"command": "apply", "auto-approve": "true", "target": "[]"}, "cannot select"),
        ({"command": "apply", "auto-approve": "true", "comment": "often"}, "the input comment"),
        ({"command": "comment", "markdown-file": "gone.md"}, "cannot read the markdown-file"),
        ({"command": "apply", "auto-approve": "yes"}, "the input auto-approve"),
        ({"command": "apply", "auto-approve": "true", "max-deletes": "1 --prune"}, "max-deletes"),
        ({"command": "apply", "auto-approve": "true", "paths": "--prune"}, "does not exist"),
    ],
)
def test_invalid_inputs_write_nothing(github, project, service, inputs, cause):
    step = github.run_action(project, inputs)
    assert (step.exit_code, service.writes) == (1, [])
    assert cause in step.annotations[0]


def test_scripts_contain_no_expression():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@pytest.mark.skipif(os.name == "nt", reason="needs bash")
def test_shell_step_treats_inputs_as_text_and_ignores_checkout_modules(github, project):
    project.write_file("click.py", "raise SystemExit('imported from the checkout')")
    project.write_manifest("evalSets: [{name: !var name}]")
    name = "$(echo a) `echo b` \"c\" 'd' é"
    step = github.run_action(project, PLAN_INPUTS | {"variables": f"name={name}"}, use_shell=True)
    assert step.exit_code == 0 and name in github.comments[0]["body"]
