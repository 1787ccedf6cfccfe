"""`run --base` executes the base's code, on a fake of UiPath's SDK."""

import json
import re
import shutil
import subprocess
import sysconfig
import venv
from itertools import pairwise
from pathlib import Path

import pytest

from suites import build_suite

# As setuptools writes it for an editable install with `package_dir`.
EDITABLE_FINDER = """
import sys
from importlib.util import spec_from_file_location

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {init!r}) if name == "rules" else None

sys.meta_path.append(Finder)
"""


@pytest.fixture
def agent(agent, project):
    project.write_manifest(build_suite(2))
    project.write_file("agent/uipath.json", "{}")
    return agent


def list_base_calls(agent):
    return [
        call for call in agent.calls if Path(call["directory"]) != agent.project.directory / "agent"
    ]


def get_side_scores(agent, base="main", expected_code=0):
    """Return the scores of the first case on `base` and on the current code."""
    record = agent.run_json("--base", base, "--max-reruns", 0, expected_code=expected_code)
    case = record["sets"][0]["cases"][0]
    return case["baseline"]["score"], case["score"]


@pytest.fixture
def site_packages(agent, project):
    """The packages of a virtual environment inside the repository, which runs the fake SDK."""
    directory = project.directory / "agent/.venv"
    venv.create(directory, symlinks=True)
    agent.write_program(f"{directory}/bin/python -E")  # as pipx installs a program
    agent.write_script(imports="rules.score")
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))


def install_package(source_root, site_packages, method):
    """Install the package `rules` of `source_root/src` as pip would with `method`."""
    package_directory = source_root / "src/rules"
    if method == "path":
        (site_packages / "rules.pth").write_text(str(package_directory.parent))
    elif method == "finder":
        code = EDITABLE_FINDER.format(init=str(package_directory / "__init__.py"))
        (site_packages / "rules_finder.py").write_text(code)
        (site_packages / "rules.pth").write_text("import rules_finder")
    elif method == "symlink":
        (site_packages / "rules").symlink_to(package_directory)
    else:
        shutil.copytree(package_directory, site_packages / "rules")
        (metadata_directory := site_packages / "rules-1.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text("Name: rules\nVersion: 1\n")
        (metadata_directory / "RECORD").write_text("rules/__init__.py,,\nrules/score.py,,\n")
        origin = {"url": source_root.as_uri(), "dir_info": {}}
        (metadata_directory / "direct_url.json").write_text(json.dumps(origin))


@pytest.mark.parametrize(
    ("directory", "method"),
    [("agent", "path"), ("shared", "finder"), ("shared", "symlink"), ("agent", "copy")],
)
def test_base_imports_its_version_of_installed_package(
    project, agent, site_packages, directory, method
):
    project.write_file(f"{directory}/src/rules/__init__.py", "")
    project.write_file(f"{directory}/src/rules/score.py", "from rules.removed import SCORE")
    removed_module = project.directory / directory / "src/rules/removed.py"
    removed_module.write_text("SCORE = 0.25")
    project.commit_files()
    removed_module.unlink()
    project.write_file(f"{directory}/src/rules/score.py", "SCORE = 0.75")
    install_package(project.directory / directory, site_packages, method)

    assert get_side_scores(agent) == (0.25, 0.75)


def test_base_cannot_import_module_that_it_lacks(project, agent, site_packages):
    project.commit_files()
    project.write_file("agent/src/rules/__init__.py", "")
    project.write_file("agent/src/rules/score.py", "SCORE = 1")
    install_package(project.directory / "agent", site_packages, "path")

    error = agent.run_cli("--base", "main", expected_code=1).stderr

    assert "on the base main" in error and "No module named 'rules'" in error


@pytest.mark.parametrize("base", ["old", "agent/old", "copy/agent"])
def test_base_directory_imports_its_version(project, agent, site_packages, base):
    directory = "shared" if base == "copy/agent" else "agent"
    base_directory = "copy/shared" if base == "copy/agent" else base
    for root, score in ((directory, 0.75), (base_directory, 0.25)):
        project.write_file(f"{root}/src/rules/score.py", f"SCORE = {score}")  # a namespace package
    project.write_file(f"{base}/script.json", project.read_file("agent/script.json"))
    project.write_file(f"{base}/uipath.json", "{}")
    project.commit_files()
    install_package(project.directory / directory, site_packages, "path")

    assert get_side_scores(agent, base) == (0.25, 0.75)


def test_base_ref_has_env_file_and_changes_nothing(project, agent, tmp_path):
    (external_file := tmp_path / "outside.env").write_text("unchanged")
    project.create_symlink("agent/.env", external_file)
    project.write_file(".gitattributes", "agent/prompt.txt export-ignore\n")
    project.write_file("agent/prompt.txt", "old")
    agent.write_script(reads=[".env", "prompt.txt"])
    project.commit_files()
    (project.directory / "agent/.env").unlink()
    project.write_file("agent/.env", "MODEL=small")
    project.write_file("agent/prompt.txt", "staged")
    project.run_git("add", "agent/prompt.txt")
    index_content = (project.directory / ".git/index").read_bytes()

    agent.run_cli("--base", "HEAD")

    [call] = list_base_calls(agent)
    assert call["files"] == {".env": "MODEL=small", "prompt.txt": "old"}
    assert not Path(call["directory"]).exists()
    assert (project.directory / ".git/index").read_bytes() == index_content
    assert (project.read_file("agent/prompt.txt"), external_file.read_text()) == (
        "staged",
        "unchanged",
    )


def test_base_ref_has_ignored_generated_module(project, agent, site_packages):
    project.write_file(".gitignore", "generated.py\n*.index\n.venv\n")
    project.write_file("shared/src/rules/score.py", "from rules.generated import SCORE")
    project.write_file("shared/src/rules/generated.py", "SCORE = 1")
    project.write_file("agent/data/search.index", "built")
    agent.write_script(imports="rules.score", reads=["data/search.index"])
    project.commit_files()
    project.write_file("shared/src/rules/score.py", "SCORE = 0")
    install_package(project.directory / "shared", site_packages, "path")

    error = agent.run_cli("--base", "main", "--max-reruns", 0, expected_code=2).stderr

    assert "the current git-ignored modules: 'shared/src/rules/generated.py';" in error
    assert list_base_calls(agent)[0]["files"] == {"data/search.index": "built"}
    assert not list((project.directory / "shared").rglob("__pycache__"))


def test_sdk_with_other_internals_is_read_from_its_results_file(project, agent, site_packages):
    for name, code in {
        "_cli": "",
        "eval/runtime/runtime": "import uipath._cli\nSCORE = 0.5",
    }.items():
        project.write_file(f"{site_packages}/uipath/{name}.py", code)
    agent.write_script(imports="uipath.eval.runtime.runtime")

    result = agent.run_cli("--format", "json")

    assert json.loads(result.stdout)["sets"][0]["score"] == 0.5
    assert "cases have no log and no timeoutMinutes" in result.stderr


def test_base_ref_has_its_submodules(project, agent):
    def commit_prompt(text):
        project.write_file("agent/prompts/system.txt", text)
        project.run_git("-C", "agent/prompts", "add", ".")
        project.run_git("-C", "agent/prompts", "commit", "-qm", text)

    project.run_git("init", "-q", "--template=", "agent/prompts")
    commit_prompt("old")
    agent.write_script(reads=["prompts/system.txt"])
    project.commit_files()
    commit_prompt("new")

    agent.run_cli("--base", "main")

    assert list_base_calls(agent)[0]["files"] == {"prompts/system.txt": "old"}


def test_changed_dependency_files_are_reported(project, agent):
    project.write_file("agent/pyproject.toml", b"a\n")
    project.write_file("agent/requirements.txt", "a")
    project.commit_files()
    project.write_file("agent/pyproject.toml", b"a\r\n")
    assert "dependencies" not in agent.run_cli("--base", "main").stderr

    project.write_file("agent/requirements.txt", "b")
    project.write_file("uv.lock", "new")

    result = agent.run_cli("--base", "main", "--format", "markdown")
    assert "differ: 'agent/requirements.txt', 'uv.lock'" in result.stderr
    assert "requirements.txt" in result.stdout


@pytest.mark.parametrize("has_directory", [False, True])
def test_base_without_agent_judges_only_min_score(project, agent, has_directory):
    shutil.rmtree(project.directory / "agent")
    if has_directory:
        project.write_file("agent/README.md", "")
    project.commit_files()
    project.write_file("agent/uipath.json", "{}")
    agent.write_script({"case 0": 0})

    assert "the base main has no agent yet" in agent.run_cli("--base", "main").stderr
    assert len(agent.calls) == 1


def test_base_that_fails_to_start_is_an_error(project, agent):
    agent.write_script(exit=1, prints="Error occurred: No module named 'old'")
    project.commit_files()
    agent.write_script()

    error = agent.run_cli("--base", "main", expected_code=1).stderr

    assert "on the base main failed" in error and "No module named 'old'" in error


def test_base_directory_uses_its_venv(project, agent):
    project.write_file("old/uipath.json", "{}")
    (project.directory / "old/.venv/bin").mkdir(parents=True)
    project.create_symlink("old/.venv/bin/uipath", agent.program)

    agent.run_cli("--base", "old")

    assert list_base_calls(agent)[0]["program"] == str(project.directory / "old/.venv/bin/uipath")


@pytest.mark.parametrize(("parallelism", "worker_count"), [(6, "3"), (1, "1")])
def test_sides_share_concurrency_limit(project, agent, parallelism, worker_count):
    project.commit_files()

    agent.run_cli("--base", "main", "--parallelism", parallelism)

    worker_counts = [dict(pairwise(call["arguments"]))["--workers"] for call in agent.calls]
    assert worker_counts == [worker_count] * 2


def test_hints_make_base_usable_in_partial_clone_of_one_branch(project, agent, tmp_path):
    project.commit_files()
    project.run_git("config", "uploadpack.allowFilter", "true")
    project.run_git("switch", "--quiet", "--create", "change")
    agent.write_script({"case 0": 1})
    project.commit_files()
    origin, project.directory = project.directory, tmp_path / "clone"
    options = ("--quiet", "--filter=blob:none", origin.as_uri(), project.directory)
    subprocess.run(["git", "clone", *options], env=project.env, check=True)

    assert "pass --base origin/main" in agent.run_cli("--base=main", expected_code=1).stderr
    error = agent.run_cli("--base=origin/main", expected_code=1).stderr
    project.run_git(*re.search("`git (.*)` fetches them", error)[1].split())
    assert "compared with origin/main" in agent.run_cli("--base=origin/main").stdout


def test_invalid_base_is_refused(project, agent):
    assert "not in a git work tree" in agent.run_cli("--base", "main", expected_code=1).stderr
    project.write_file("main/uipath.json", "{}")
    project.commit_files()

    for base, message in {
        "origin/main": "neither a git ref nor a directory",
        "--all": "neither a git ref nor a directory",
        "main": "both a git ref and a directory",
        "agent": "is the agent itself",
    }.items():
        assert message in agent.run_cli(f"--base={base}", expected_code=1).stderr
    assert agent.calls == []


def test_base_agent_behind_external_symlink_is_refused(project, agent, tmp_path):
    (project.directory / "agent").rename(tmp_path / "elsewhere")
    project.create_symlink("agent", tmp_path / "elsewhere")
    project.commit_files()
    (project.directory / "agent").unlink()
    project.write_file("agent/.env", "MODEL=small")

    assert "leaves the repository" in agent.run_cli("--base", "main", expected_code=1).stderr
    assert not (tmp_path / "elsewhere/.env").exists()


def test_moved_agent_is_compared_with_its_old_directory(project, agent):
    project.write_manifest(build_suite(2, agent={"project": "agent"}))
    project.commit_files()
    agent.write_script({"case 0": 0})
    project.run_git("mv", "agent", "support")
    project.write_manifest(build_suite(2, agent={"project": "support"}))

    assert (
        "'case 0'"
        in project.run_cli("run", "--base", "main", "--max-reruns", 0, expected_code=2).stdout
    )


def test_run_with_uncommitted_changes_is_marked(project, agent):
    project.commit_files()
    assert agent.run_json()["uncommitted"] is False
    agent.write_script({"case 0": 0})
    assert agent.run_json()["uncommitted"] is True

    [failure_line] = (
        line for line in project.run_cli("scores").stdout.splitlines() if "since" in line
    )

    assert ", edited)" in failure_line
