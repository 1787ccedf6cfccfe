"""The suites in examples/, run as the README describes."""

import shutil

import pytest

from workspace import REPOSITORY

SUPPORT_EXAMPLE = "examples/support-agent"
STAGING_ARGUMENTS = (SUPPORT_EXAMPLE, "--env", "staging")


@pytest.fixture(autouse=True)
def examples(project):
    for name in ("quickstart", "support-agent"):
        shutil.copytree(REPOSITORY / "examples" / name, project.directory / "examples" / name)


def test_examples_have_no_lint_warnings(project):
    result = project.run_cli("validate", "--strict")

    assert "2 manifests" in result.stdout
    assert result.stderr == ""


def test_quickstart_applies_locally_and_is_idempotent(project, service):
    del project.env["UIPATH_URL"], project.env["UIPATH_ACCESS_TOKEN"]
    arguments = ("examples/quickstart", "--backend", "local")

    assert project.list_changes(*arguments) == [
        "create evalSet Smoke Tests",
        "create evaluation Greeting test",
        "create evaluator Semantic Similarity",
    ]
    project.apply_manifests(*arguments)
    assert "No changes." in project.apply_manifests(*arguments).stdout
    assert service.requests == []


def test_quickstart_applies_over_http(project, service):
    project.apply_manifests("examples/quickstart")

    greeting_row = service.get_row(
        "evaluations", "Greeting test", "9e4b2f17-7c3a-4d81-b592-3f6e8a1d5c09"
    )
    assert greeting_row["expectedOutput"] == {"content": "Hi there!"}


def test_support_suite_applies_over_http(project, service):
    project.apply_manifests(*STAGING_ARGUMENTS)

    assert [len(service.list_rows(kind)) for kind in ("evaluators", "evalSets")] == [6, 3]
    assert len(service.list_rows("evaluations")) == 39
    assert [schedule["status"] for schedule in service.list_rows("schedules")] == ["paused"]
    config = service.get_row("evaluators", "Reply quality")["evaluatorConfig"]
    assert config["prompt"] == project.read_file(f"{SUPPORT_EXAMPLE}/prompts/reply-quality.md")
    assert config["model"] == "gpt-4.1-mini-2025-04-14"
    assert service.get_row("evaluations", "Delivery to Norway")["inputs"]["country"] == "NO"
    evaluator_id = service.get_row("evaluators", "Queue")["id"]
    criteria = service.get_row("evaluations", "Charged twice")["evaluationCriterias"]
    assert criteria[evaluator_id] == {"expectedClass": "billing"}
    assert service.get_row("evaluations", "Charged twice")["inputs"]["channel"] == "email"
    assert service.get_row("evaluations", "Discount code refused")["inputs"]["channel"] == "chat"


def test_prompt_edit_rename_and_case_removal_plan_three_changes(project, service):
    project.apply_manifests(*STAGING_ARGUMENTS)
    renamed_id = service.get_row("evaluators", "Tool order")["id"]
    manifest, cases = (
        f"{SUPPORT_EXAMPLE}/support-agent.evalsync.yaml",
        f"{SUPPORT_EXAMPLE}/cases/tool-use.jsonl",
    )

    project.replace_text("- 30 if", "- 40 if", f"{SUPPORT_EXAMPLE}/prompts/reply-quality.md")
    project.replace_text("Tool order", "Tool sequence", cases)
    project.replace_text("Tool order", "Tool sequence", manifest)
    project.replace_text(
        "name: Tool sequence", "name: Tool sequence\n    renamedFrom: Tool order", manifest
    )
    project.replace_text(project.read_file(cases).splitlines(keepends=True)[0], "", cases)

    assert project.list_changes(*STAGING_ARGUMENTS) == [
        "delete evaluation Track an order",
        "update evaluator Reply quality",
        "update evaluator Tool sequence",
    ]
    service.requests.clear()
    project.apply_manifests(*STAGING_ARGUMENTS)
    assert [write.method for write in service.writes] == ["PUT", "PUT", "DELETE"]
    assert service.get_row("evaluators", "Tool sequence")["id"] == renamed_id
