"""Credentials are redacted in all output, and a manifest cannot read files that may hold them."""

import os

import pytest

from fakes.server import Response
from fakes.service import TOKEN, build_problem_response
from suites import SMALL_SUITE
from workspace import HEADER


@pytest.mark.usefixtures("overwrite_edits")
def test_echoed_token_is_redacted_in_output_and_files(project, service):
    inputs = {"auth": f"{TOKEN} and more", TOKEN: "x" * 50 + TOKEN}
    set_row = service.add_row("evalSets", name="Orders", description=TOKEN, echo=TOKEN)
    service.add_row("evaluations", evalSetId=set_row["id"], name=TOKEN, inputs=inputs)
    service.inject_fault(
        "PUT", "evalSets", build_problem_response(400, "x" * 585 + TOKEN, traceId=TOKEN)
    )
    project.write_manifest(SMALL_SUITE)

    outputs = [f"--out=report.{extension}" for extension in ("json", "md", "txt")]
    result = project.run_cli(
        "apply", "--yes", "--prune", "--max-deletes=1", "-v", *outputs, expected_code=1
    )
    files = [path for path in project.directory.rglob("*") if path.is_file()]
    assert len(files) == 8 and "holds this run's credential" in result.stderr
    for text in (result.stdout, result.stderr, *map(project.read_file, files)):
        assert TOKEN[:10] not in text
    project.run_cli("validate", *project.directory.glob(".evalsync/backups/*.yaml"))


def test_echoed_client_secret_is_redacted_in_every_encoding(project, service):
    secret = 'p@ss "word"+\\/&1'
    project.sign_in_as_app(secret)
    service.interceptors.append(
        lambda request, _: Response(400, {"error": request.text, "errors": [secret]})
    )
    project.write_manifest(SMALL_SUITE)

    error = project.run_failing_cli("plan", "-v")
    assert "client_secret=[redacted]" in error
    assert "word" not in error


@pytest.mark.parametrize("secret", ["s3cr3t", "k-9!", "sesame", "4711", "q"])
def test_echoed_short_client_secret_is_redacted(project, service, secret):
    project.sign_in_as_app(secret)
    service.interceptors.append(lambda *_: Response(400, {"error": f"not {secret}, sorry"}))
    project.write_manifest(SMALL_SUITE)

    assert "not [redacted], sorry" in project.run_failing_cli("plan", "-v")


@pytest.mark.parametrize(
    ("secret", "expected"),
    [("s3cr3t", "a\n[redacted] xs3cr3t name 17"), ("name", None), ("17", None)],
)
def test_short_credential_is_redacted_in_data_unless_it_is_ordinary_text(project, secret, expected):
    description = "a\ns3cr3t xs3cr3t name 17"
    project.env["UIPATH_CLI_AUTH_TOKEN"] = secret
    project.write_manifest({"evalSets": [{"name": "S", "description": description}]})

    assert project.get_plan()["changes"][0]["after"]["description"] == (expected or description)


@pytest.fixture
def repository(project):
    for name in (
        "outside.txt",
        "repo/.env",
        "repo/.hidden/a.txt",
        "repo/key.pem",
        "repo/out/a.txt",
    ):
        project.write_file(name, "hunter2")
    project.write_file("repo/.gitignore", "*.pem\nout/\n")
    project.write_file("repo/common/prompt.txt", "Fine")
    project.run_git("init", "-q", "repo")
    return project.directory / "repo"


def write_including_manifest(project, target, name="repo/evals/a.evalsync.yaml"):
    project.write_file(name, f"{HEADER}evalSets:\n  - name: S\n    description: !text {target}\n")
    return name


def test_manifest_reads_only_committable_files(project, repository):
    for target, cause in {
        "../../outside.txt": "lies outside the git work tree",
        project.directory / "outside.txt": "lies outside the git work tree",
        "../.env": "is hidden",
        "..\\.git\\config": "is hidden",
        "../.hidden/a.txt": "is hidden",
        "../key.pem": "is ignored by git",
        "../out/a.txt": "is ignored by git",
    }.items():
        error = project.run_failing_cli("plan", write_including_manifest(project, target))
        assert "a.evalsync.yaml:5:18" in error and cause in error and "hunter2" not in error
    project.run_cli("validate", write_including_manifest(project, "../common/prompt.txt"))


def test_symlinks_are_checked_by_target(project, repository):
    for index, target in enumerate(("../outside.txt", ".env", "key.pem")):
        project.create_symlink(f"repo/link{index}", target)
        assert "hunter2" not in project.run_failing_cli(
            "plan", write_including_manifest(project, f"../link{index}")
        )
    project.create_symlink("repo/b.evalsync.yaml", "../outside.txt")
    assert "lies outside" in project.run_failing_cli("plan", "repo")


def test_sandbox_outside_git_is_directory_and_respects_nested_repositories(project, repository):
    assert "is ignored by git" in project.run_failing_cli(
        "plan", write_including_manifest(project, "repo/key.pem", "a.yaml")
    )
    assert "lies outside" in project.run_failing_cli(
        "plan", write_including_manifest(project, "../outside.txt", "b/a.yaml")
    )


@pytest.mark.skipif(os.name == "nt", reason="the program is a script with a #! line")
def test_git_executable_in_repository_is_not_run(project, repository):
    project.write_file("repo/git", "#!/bin/sh\nprintf key.pem\n").chmod(0o755)
    project.env["PATH"] = f".{os.pathsep}{project.env['PATH']}"
    assert "is ignored by git" in project.run_failing_cli(
        "plan", write_including_manifest(project, "../key.pem")
    )


def test_directory_named_git_on_path_is_skipped(project, repository):
    project.write_file("tools/git/notes.txt", "")
    project.env["PATH"] = f"{project.directory / 'tools'}{os.pathsep}{project.env['PATH']}"
    project.run_cli("validate", write_including_manifest(project, "../common/prompt.txt"))
