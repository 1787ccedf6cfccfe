"""Which commits are read to determine the origin of a live value."""

import gc
import shutil

import pytest

import uip_evalsync as evalsync
from fakes.store import OTHER_PROCESS
from uip_evalsync.sources.tree import Tree
from uip_evalsync.sync.plan.ownership import history
from workspace import MANIFEST, build_header_by_key

INLINE_TEMPLATE = "evalSets: [{name: S, evaluations: [{name: a, inputs: {n: %s}}]}]\n"
INCLUDE_TEMPLATE = "prune: true\nevalSets: [{name: S, evaluations: [{name: z}, !include %s ]}]\n"
CASE = "[{name: %s, inputs: {n: %s}}]"


def plan_without_record(project, *arguments):
    """Plan with `arguments`, and return the history status and the number of holds."""
    project.delete_records()
    plan = project.get_plan(*arguments)
    return plan["processes"][0]["history"], sum(item["heldBack"] for item in plan["changes"])


def commit_manifest(project, body):
    project.write_manifest(body)
    project.commit_files()


@pytest.fixture
def applied_project(project):
    commit_manifest(project, INLINE_TEMPLATE % 0)
    project.apply_manifests()
    return project


def test_clean_plan_does_not_start_git(applied_project):
    applied_project.env["PATH"] = ""

    [process] = applied_project.get_plan()["processes"]
    assert (process["history"], process["record"]) == ("unread", "unread")
    applied_project.replace_text("n: 0", "n: 1")
    assert "install git" in applied_project.run_failing_cli("plan")


def test_invalid_commits_are_skipped(applied_project):
    for body in (
        INLINE_TEMPLATE % 1,
        "evalSets: [broken",
        INCLUDE_TEMPLATE % "missing.yaml",
        INLINE_TEMPLATE % 2,
    ):
        commit_manifest(applied_project, body)

    assert plan_without_record(applied_project) == ("whole", 0)


def test_limit_counts_only_commits_that_touch_the_manifest(applied_project, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMITS", 2)
    for number in (1, 2):
        commit_manifest(applied_project, INLINE_TEMPLATE % number)
        applied_project.write_file("agent.py", f"{number}")
        applied_project.commit_files()
    assert plan_without_record(applied_project) == ("whole", 0)

    commit_manifest(applied_project, INLINE_TEMPLATE % 3)
    assert plan_without_record(applied_project) == ("limit", 1)


def test_edit_after_the_last_commit_needs_no_older_commit(applied_project, service, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMITS", 1)
    for number in (1, 2, 3):
        commit_manifest(applied_project, INLINE_TEMPLATE % number)
    service.edit_row(service.get_row("evaluations", "a"), inputs={"n": 7})

    assert plan_without_record(applied_project) == ("whole", 1)


def test_merge_and_its_branch_count_once(applied_project, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMITS", 2)
    for number in (1, 2):
        applied_project.run_git("checkout", "-q", "-b", f"branch-{number}")
        commit_manifest(applied_project, INLINE_TEMPLATE % number)
        applied_project.run_git("checkout", "-q", "main")
        applied_project.run_git("merge", "-q", "--no-ff", "-m", "Merge", f"branch-{number}")

    assert plan_without_record(applied_project) == ("whole", 0)


def test_shallow_clone_holds_back_and_suggests_fetch(applied_project, tmp_path):
    commit_manifest(applied_project, INLINE_TEMPLATE % 1)
    applied_project.run_git(
        "clone", "-q", "--depth=1", applied_project.directory.as_uri(), tmp_path / "clone"
    )
    applied_project.directory = tmp_path / "clone"

    assert plan_without_record(applied_project) == ("shallow", 1)
    assert "git fetch --unshallow" in applied_project.run_failing_cli("apply", "--yes")
    applied_project.run_git("fetch", "-q", "--unshallow")
    applied_project.apply_manifests()


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_renamed_manifest_is_followed(applied_project, is_rewritten):
    (applied_project.directory / MANIFEST).unlink()
    padding = "".join(f"# line {number}\n" for number in range(99)) if is_rewritten else ""
    applied_project.write_manifest(
        INLINE_TEMPLATE % 1 + padding, name="evals/[new] name.evalsync.yaml"
    )
    applied_project.commit_files()

    assert plan_without_record(applied_project) == ("whole", 0)


def test_formerly_included_file_counts(project):
    project.write_file("old.yaml", CASE % ("a", 0))
    commit_manifest(project, INCLUDE_TEMPLATE % "old.yaml")
    for number in (1, 2):
        project.write_file("old.yaml", CASE % ("a", number))
        project.commit_files()
        if number == 1:
            project.apply_manifests()
    project.write_file("new.yaml", CASE % ("a", 3))
    commit_manifest(project, INCLUDE_TEMPLATE % "new.yaml")

    assert plan_without_record(project) == ("whole", 0)


def test_former_glob_matches_count(project):
    project.write_file("cases/a.yaml", CASE % ("a", 0))
    commit_manifest(project, INCLUDE_TEMPLATE % "cases/**/*.yaml")
    project.write_file("cases/deep/er/B.YAML", CASE % ("b", 0))
    project.commit_files()
    project.apply_manifests()
    shutil.rmtree(project.directory / "cases/deep")
    assert plan_without_record(project) == ("whole", 0)

    project.commit_files()
    assert plan_without_record(project) == ("whole", 0)


@pytest.mark.parametrize(
    ("link", "target"), [("cases/more", "../common"), ("cases/b.yaml", "../common/b.yaml")]
)
def test_symlinked_files_count(project, link, target):
    project.write_file("cases/a.yaml", CASE % ("a", 0))
    project.write_file("common/b.yaml", CASE % ("b", 0))
    project.create_symlink(link, target)
    commit_manifest(project, INCLUDE_TEMPLATE % "cases/**/*.yaml")
    for number in (1, 2):
        project.write_file("common/b.yaml", CASE % ("b", number))
        project.commit_files()
        if number == 1:
            project.apply_manifests()

    assert project.list_changes() == ["update evaluation b"]
    assert plan_without_record(project) == ("whole", 0)


def test_old_commit_cannot_read_hidden_file(project, service):
    project.write_file(".hidden/a.yaml", CASE % ("a", 7))
    commit_manifest(project, INCLUDE_TEMPLATE % ".hidden/a.yaml")
    commit_manifest(project, INLINE_TEMPLATE % 0)
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "a"), inputs={"n": 7})

    assert plan_without_record(project) == ("whole", 1)


def test_files_in_submodule_count(project, tmp_path):
    outer_directory, project.directory = project.directory, tmp_path / "cases"
    project.write_file("a.yaml", CASE % ("a", 0))
    project.commit_files()
    project.directory = outer_directory
    project.commit_files()
    project.run_git("submodule", "-q", "add", tmp_path / "cases", "cases")
    commit_manifest(project, INCLUDE_TEMPLATE % "cases/*.yaml")
    project.apply_manifests()
    project.write_file("cases/a.yaml", CASE % ("a", 1))
    project.run_git("-C", "cases", "commit", "-qam", "Change a case")
    project.commit_files()

    assert plan_without_record(project) == ("whole", 0)
    shallow_flags = ("--recurse-submodules", "--shallow-submodules")
    project.run_git("submodule", "-q", "set-url", "cases", (outer_directory / "cases").as_uri())
    project.commit_files()
    project.run_git("clone", "-q", *shallow_flags, outer_directory.as_uri(), tmp_path / "clone")
    project.directory = tmp_path / "clone"
    assert plan_without_record(project) == ("shallow", 1)

    project.run_git("submodule", "-q", "deinit", "-f", "cases")
    assert "git submodule update" in project.run_failing_cli("plan")


def test_filtered_files_count(project):
    project.commit_files()
    for direction in ("clean", "smudge"):
        project.run_git("config", f"filter.rot13.{direction}", "tr a-z n-za-m")
    project.write_file(".gitattributes", "a.yaml filter=rot13\n")
    project.write_file("a.yaml", CASE % ("a", 0))
    commit_manifest(project, INCLUDE_TEMPLATE % "a.yaml")
    project.apply_manifests()
    project.write_file("a.yaml", CASE % ("a", 1))
    project.commit_files()

    assert plan_without_record(project) == ("whole", 0)


@pytest.mark.parametrize(
    ("is_downloaded", "expected"), [(True, ("whole", 0)), (False, ("partial", 1))]
)
def test_lfs_filter_runs_only_for_downloaded_objects(project, is_downloaded, expected):
    project.commit_files()
    project.write_file(".gitattributes", "a.yaml filter=lfs\n")
    object_id, content = "ab" * 32, CASE % ("a", 0)
    project.write_file(
        "a.yaml", f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\n"
    )
    commit_manifest(project, INCLUDE_TEMPLATE % "a.yaml")
    project.write_file("a.yaml", content)
    project.apply_manifests()
    project.write_file("a.yaml", CASE % ("a", 1))
    project.commit_files()
    project.write_file(".git/remote-object", content)
    project.run_git(
        "config", "filter.lfs.smudge", "grep -v '^version\\|^oid' || cat .git/remote-object"
    )
    if is_downloaded:
        project.write_file(f".git/lfs/objects/ab/ab/{object_id}", content)

    assert plan_without_record(project) == expected


def test_loaded_versions_are_freed_without_the_collector(applied_project):
    for number in (1, 2, 3):
        commit_manifest(applied_project, INLINE_TEMPLATE % number)
    applied_project.delete_records()
    gc.collect()
    gc.disable()
    try:
        with applied_project.enter_environment(), evalsync.connect() as backend:
            manifests = evalsync.load()
            tree_count = sum(type(item) is Tree for item in gc.get_objects())
            evalsync.plan(manifests, backend)
            assert sum(type(item) is Tree for item in gc.get_objects()) == tree_count
    finally:
        gc.enable()


def test_manifest_is_followed_through_two_renames(applied_project):
    other_path = "other.evalsync.yaml"
    applied_project.run_git("mv", MANIFEST, other_path)
    for number in (1, 2):
        applied_project.write_manifest(INLINE_TEMPLATE % number, name=other_path)
        applied_project.commit_files()
        if number == 1:
            applied_project.apply_manifests()
    applied_project.run_git("mv", other_path, MANIFEST)
    applied_project.commit_files()

    assert plan_without_record(applied_project) == ("whole", 0)


@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
def test_partial_clone_is_reported_and_fetches_nothing(applied_project, tmp_path, object_filter):
    commit_manifest(applied_project, INLINE_TEMPLATE % 1)
    applied_project.run_git("config", "uploadpack.allowFilter", "true")
    applied_project.run_git(
        "clone",
        "-q",
        f"--filter={object_filter}",
        applied_project.directory.as_uri(),
        tmp_path / "clone",
    )
    applied_project.directory = tmp_path / "clone"
    object_count = applied_project.run_git("count-objects", "-v")

    assert plan_without_record(applied_project) == ("partial", 1)
    assert applied_project.run_git("count-objects", "-v") == object_count
    assert "--unshallow" not in applied_project.run_cli("plan").stdout


@pytest.mark.parametrize("mechanism", ["replace", "grafts"])
def test_grafted_history_is_not_reported_as_complete(applied_project, mechanism):
    commit_manifest(applied_project, INLINE_TEMPLATE % 1)
    if mechanism == "replace":
        applied_project.run_git("replace", "--graft", "HEAD")
    else:
        applied_project.write_file(".git/info/grafts", applied_project.run_git("rev-parse", "HEAD"))

    assert plan_without_record(applied_project) == ("partial", 0)


def test_expanded_keyword_does_not_hide_an_edit(applied_project, service):
    applied_project.write_file(".gitattributes", "*.yaml ident\n")
    commit_manifest(applied_project, "# $Id$\n" + INLINE_TEMPLATE % 0)
    (applied_project.directory / MANIFEST).unlink()
    applied_project.run_git("checkout", "-q", MANIFEST)
    service.edit_row(service.get_row("evaluations", "a"), inputs={"n": 7})

    assert plan_without_record(applied_project) == ("whole", 1)


def test_deleted_manifest_of_another_process_is_ignored(project, service):
    padding = "".join(f"# line {number}\n" for number in range(99))
    other_path = project.write_manifest(
        INLINE_TEMPLATE % 7 + padding,
        header=build_header_by_key(OTHER_PROCESS),
        name="o.evalsync.yaml",
    )
    project.commit_files()
    other_path.unlink()
    commit_manifest(project, INLINE_TEMPLATE % 0)
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "a"), inputs={"n": 7})

    assert plan_without_record(project) == ("whole", 1)


def test_earlier_commits_use_var_overrides(project):
    commit_manifest(project, INLINE_TEMPLATE % "0, model: !var model ")
    project.apply_manifests("--var=model=m")
    commit_manifest(project, INLINE_TEMPLATE % "1, model: !var model ")

    assert plan_without_record(project, "--var=model=m") == ("whole", 0)


def test_renamed_environment_is_found_by_its_tenant(project, service):
    body = "tenant: !var t \nenvironments: {%s: {t: Staging, n: %s}, live: {t: Live, n: 7}}\n"
    commit_manifest(project, body % ("test", 1) + INLINE_TEMPLATE % "!var n ")
    project.apply_manifests("--env=test")
    commit_manifest(project, body % ("staging", 2) + INLINE_TEMPLATE % "!var n ")
    assert plan_without_record(project, "--env=staging") == ("whole", 0)

    service.get_row("evaluations", "a")["inputs"] = {"n": 7}
    assert plan_without_record(project, "--env=staging") == ("whole", 1)
