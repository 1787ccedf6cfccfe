"""Messages that suggest the next step to a new user."""

from uuid import uuid4

import pytest

from fakes.service import build_problem_response
from suites import SMALL_SUITE, build_case, build_suite
from workspace import MANIFEST, PROCESS_KEY_FLAGS, build_header_by_key


@pytest.mark.parametrize(
    ("flag", "hint"),
    [("--dry-run", "evalsync plan"), ("--auto-approve", "--yes"), ("--evn", "mean '--env'?")],
)
def test_unknown_flag_suggests_alternative(project, flag, hint):
    stderr = project.run_failing_cli("apply", flag)
    assert hint in stderr and "--prune" not in stderr


@pytest.mark.parametrize(
    ("command", "hint"), [("export", "--check"), ("pull", "drift"), ("drift", "drift --help")]
)
def test_dry_run_flag_suggests_preview_of_command(project, command, hint):
    assert hint in project.run_failing_cli(command, "--dry-run")


@pytest.mark.parametrize(
    ("command", "hint"), [("diff", "mean 'plan'?"), ("aply", "mean 'apply'?"), ("help", "--help")]
)
def test_unknown_command_suggests_alternative(project, command, hint):
    assert hint in project.run_failing_cli(command)


def test_pull_warns_about_undiscoverable_file_name(project):
    assert (
        "pass evals.yaml"
        in project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", "evals.yaml").stderr
    )
    assert "warning" not in project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST).stderr


def test_init_quotes_suggested_command(project):
    stderr = project.run_cli("init", "--out", "my evals/a.evalsync.yaml").stderr
    assert "apply 'my evals/a.evalsync.yaml' --backend" in stderr.replace('"', "'")


def test_extra_objects_are_listed_by_name(project, service):
    project.write_manifest("evalSets: [{name: Orders, evaluations: []}]")
    set_id = service.add_row("evalSets", name="Orders")["id"]
    for name in ("case 10", "case 2", "Case 3"):
        service.add_row("evaluations", evalSetId=set_id, **build_case(name))
    project.record_live_state()
    lines = project.run_cli("plan", "--prune").stdout.splitlines()
    assert [line.split()[-1] for line in lines if "- evaluation" in line] == ["2", "3", "10"]


def test_failure_names_process_in_multi_process_run(project, service):
    other_key = str(uuid4())
    project.write_manifest(SMALL_SUITE)
    project.write_manifest(
        SMALL_SUITE, header=build_header_by_key(other_key), name="other.evalsync.yaml"
    )

    def reject_other_process(request, forward_request):
        if request.method == "POST" and other_key in request.path:
            return build_problem_response(400)
        return forward_request()

    service.interceptors.append(reject_other_process)
    result = project.run_cli("apply", "--yes", "--out", "report.md", expected_code=1)
    for text in (result.stdout, project.read_file("report.md")):
        assert f"evaluator 'Same' of {other_key}" in text
        assert f"eval set 'Orders' of {other_key}" in text
    assert f"create of evaluator 'Same' of {other_key} failed" in result.stderr


def test_max_deletes_is_enforced_before_prompt(project):
    project.write_manifest(build_suite(3))
    project.apply_manifests()
    project.write_manifest(build_suite(1, prune=True))
    stderr = project.run_failing_cli("apply", "--max-deletes", "1", terminal_input="y")
    assert "--max-deletes 2" in stderr and "[y/N]" not in stderr
    project.apply_manifests(flags=("--max-deletes", "2"), terminal_input="y")
