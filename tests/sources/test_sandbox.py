"""A glob reads every matching file, or fails: the cases of a skipped file would be pruned."""

from pathlib import Path

import pytest

GLOB_MANIFEST = "prune: true\nevalSets: [{name: S, evaluations: !include cases/**/*.yaml }]"


@pytest.fixture
def glob_project(project):
    project.write_file("cases/own.yaml", "[{name: own}]")
    project.write_file("common/more.yaml", "[{name: common}]")
    project.write_manifest(GLOB_MANIFEST)
    return project


def test_symlinked_directory_in_loop_is_read_once(glob_project, service):
    glob_project.create_symlink("cases/common", "../common")
    glob_project.create_symlink("common/back", "../cases")
    glob_project.apply_manifests()

    assert service.list_names("evaluations") == ["common", "own"]


def test_dangling_symlink_is_refused(glob_project):
    glob_project.create_symlink("cases/common", "../moved")

    assert "cases/common leads to no file" in glob_project.run_failing_cli("validate").replace(
        "\\", "/"
    )


def test_symlink_outside_sandbox_is_refused(glob_project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    glob_project.create_symlink("cases/out", "../../elsewhere")

    assert "lies outside" in glob_project.run_failing_cli("validate")


def test_symlink_checked_out_as_text_is_refused(glob_project):
    glob_project.create_symlink("cases/common", "../common")
    glob_project.commit_files()
    (glob_project.directory / "cases/common").unlink()
    glob_project.write_file("cases/common", "../common")

    assert "core.symlinks" in glob_project.run_failing_cli("validate")


@pytest.mark.parametrize("name", ["cases", "cases/common"])
def test_uninitialized_submodule_is_refused(glob_project, name):
    glob_project.commit_files()
    glob_project.run_git("rm", "-q", "--cached", "cases/own.yaml")
    commit_id = glob_project.run_git("rev-parse", "HEAD").strip()
    glob_project.run_git("update-index", "--add", "--cacheinfo", f"160000,{commit_id},{name}")
    (glob_project.directory / name).mkdir(exist_ok=True)

    assert "git submodule update --init" in glob_project.run_failing_cli("validate")


def test_sparse_checkout_is_refused_only_if_glob_matches_skipped_file(glob_project):
    glob_project.write_file("cases/deep/more.yaml", "[{name: deep}]")
    glob_project.write_file("cases/deep/notes.txt", "Not a case.")
    glob_project.commit_files()

    for name, exit_code in (("cases/deep/notes.txt", 0), ("cases/deep/more.yaml", 1)):
        glob_project.run_git("update-index", "--skip-worktree", name)
        (glob_project.directory / name).unlink()
        result = glob_project.run_cli("validate", expected_code=exit_code)
    assert "sparse checkout" in result.stderr


def test_dubious_ownership_is_one_error_with_hint(glob_project):
    glob_project.write_manifest(
        "evalSets: [{name: S, evaluations: [!include cases/own.yaml , !include common/more.yaml ]}]"
    )
    glob_project.commit_files()
    glob_project.env |= {
        "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "HOME": str(glob_project.directory),
    }

    message = glob_project.run_failing_cli("validate")
    assert message.count("error:") == 1 and "safe.directory" in message and "\\n" not in message


@pytest.mark.parametrize(
    ("denied_name", "arguments", "expected"),
    [("own.yaml", (), ":4:35: error: cannot "), ("cases", ("cases",), "cannot access cases")],
)
def test_inaccessible_path_is_not_reported_as_missing(
    glob_project, monkeypatch, denied_name, arguments, expected
):
    real_stat = Path.stat

    def stat_or_deny(path, **options):
        if path.name == denied_name:
            raise PermissionError(13, "Permission denied")
        return real_stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat_or_deny)

    message = glob_project.run_failing_cli("validate", *arguments)
    assert expected in message and "Permission denied" in message
