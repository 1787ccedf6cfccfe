import threading
from uuid import uuid4

import pytest

from suites import SMALL_SUITE, build_case, build_suite
from uip_evalsync.sync.plan.selection import format_selector

TWO_SETS = SMALL_SUITE + "  - {name: 'Smoke [EU]', evaluatorRefs: [Same]}\n"


def add_process(project, service, name, folder="Shared"):
    key = str(uuid4())
    service.processes.append((folder, name, key))
    header = f"apiVersion: evalsync/v1\nprocess: {{name: {name}, folder: {folder}}}\n"
    project.write_manifest("evalSets: [{name: Orders}]", header=header, name=f"{key}.evalsync.yaml")
    return key


@pytest.mark.parametrize("target", ["evalSet/Smoke*", "evalSet/Smoke [EU]"])
def test_target_includes_only_required_creates(project, target):
    project.write_manifest(TWO_SETS)
    assert project.list_changes("--target", target) == [
        "create evalSet Smoke [EU]",
        "create evaluator Same",
    ]
    project.apply_manifests("--target", target)


def test_targeted_set_uses_evaluator_with_pending_rename(project, service):
    project.write_manifest("evaluators: [{name: Old, evaluatorTypeId: uipath-exact-match}]")
    project.apply_manifests()
    project.replace_text("name: Old", "name: New, renamedFrom: Old")
    project.replace_text(
        "evaluators:", "evalSets: [{name: Orders, evaluatorRefs: [New]}]\nevaluators:"
    )
    project.apply_manifests("--target", "evalSet/Orders")
    reference = service.get_row("evaluators", "Old")["externalId"]
    assert service.get_row("evalSets", "Orders")["evaluatorRefs"] == [reference]


def test_excluded_set_is_neither_read_nor_pruned(project, service):
    excluded_set = service.add_row("evalSets", name="scratch-1")
    service.add_row("evaluations", evalSetId=excluded_set["id"], name="theirs")
    project.write_manifest(
        {"evalSets": [], "prune": True, "exclude": ["evalSet/scratch-*", "evalSet/x"]}
    )
    project.run_cli("drift")
    assert not any(excluded_set["id"] in request.path for request in service.requests)


def test_selection_cannot_break_references(project):
    project.write_manifest(TWO_SETS)
    assert "is excluded" in project.run_failing_cli("apply", "--yes", "--exclude", "evaluator/Same")
    project.apply_manifests()
    project.write_manifest({"evaluators": [], "evalSets": [], "prune": True})
    for selection in ("--exclude=evalSet/Orders", "--target=evaluator/Judge"):
        assert "still uses" in project.run_failing_cli(
            "apply", "--yes", "--max-deletes=99", selection
        )


@pytest.mark.parametrize("flag", ["--target", "--exclude"])
@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("evalSet/Ordres", "did you mean 'evalSet/Orders'?"),
        ("process/other", "matches nothing"),
        ("evaluation/Late parcle", "did you mean 'evaluation/Late parcel'?"),
        ("schedule/Orders", "write process/GLOB"),
        ("evalSet/", "write process/GLOB"),
        ("", "write process/GLOB"),
    ],
)
def test_unmatched_selector_flag_is_an_error(project, flag, selector, cause):
    project.write_manifest(SMALL_SUITE)
    assert cause in project.run_failing_cli("apply", "--yes", flag, selector)


def test_process_target_reads_no_other_process(project, service):
    selected_key, other_key = (
        add_process(project, service, "agent", folder) for folder in ("A", "B")
    )
    project.run_cli("plan", "--target", "process/A/agent", "--out", "plan.json")
    project.apply_manifests("--target", "process/A/agent", flags=("--plan", "plan.json"))
    assert service.list_names("evalSets", selected_key) == ["Orders"]
    assert not any(other_key in request.path for request in service.requests)
    assert len(project.list_changes("--target", "process/agent")) == 1
    assert project.list_changes("--exclude", "process/B/*") == []


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "Releases"), ("GET", "Sets"), ("POST", "Sets")]
)
def test_processes_are_read_and_applied_concurrently(project, service, method, path):
    keys = [add_process(project, service, f"agent{index}") for index in range(4)]
    barrier = threading.Barrier(len(keys), timeout=10)

    def wait_at_barrier(request, proceed):
        if request.method == method and request.path.endswith(path):
            barrier.wait()
        return proceed()

    service.interceptors.append(wait_at_barrier)
    project.apply_manifests()
    assert not barrier.broken
    assert [service.list_names("evalSets", key) for key in keys] == [["Orders"]] * 4


@pytest.mark.parametrize("selector", ["evalSet/{Alpha,Beta}", "evalSet/Alpha, evalSet/B*"])
def test_exclude_with_list_syntax_is_an_error_unless_it_matches(project, service, selector):
    service.add_row("evalSets", name="Alpha")
    project.write_manifest({"prune": True, "exclude": [selector], "evalSets": [{"name": "Mine"}]})

    assert "protects nothing" in project.run_failing_cli("apply", "--yes")
    service.add_row("evalSets", name=selector.removeprefix("evalSet/"))
    assert project.list_changes() == ["create evalSet Mine", "delete evalSet Alpha"]


@pytest.mark.parametrize(
    ("glob", "protected_names"),
    [
        ("[WIP]*", {"[WIP] Refunds", "[WIP] run 7", "Payments"}),
        ("[WIP] run [0-9]", {"[WIP] run 7"}),
        ("*[[]EU]", {"Smoke [EU]"}),
        ("* [EU]", {"Smoke [EU]"}),
        ("Bu\u0308ro*", {"B\u00fcro 1", "Bu\u0308ro 2"}),
        ("B?ro*", {"B\u00fcro 1", "Bu\u0308ro 2"}),
    ],
)
@pytest.mark.parametrize("is_flag", [False, True])
def test_exclude_matches_literal_brackets_classes_and_equivalent_unicode(
    project, service, glob, protected_names, is_flag
):
    names = {
        "[WIP] Refunds",
        "[WIP] run 7",
        "Payments",
        "Smoke [EU]",
        "B\u00fcro 1",
        "Bu\u0308ro 2",
    }
    for name in names:
        service.add_row("evalSets", name=name)
    selector = f"evalSet/{glob}"
    project.write_manifest(
        {"prune": True, "evalSets": [], "exclude": [] if is_flag else [selector]}
    )

    changes = project.get_plan(*(["--exclude", selector] if is_flag else []))["changes"]
    assert {change["name"] for change in changes} == names - protected_names


def test_target_matches_equivalent_unicode(project):
    project.write_manifest({"evalSets": [{"name": "B\u00fcro"}, {"name": "Other"}]})

    assert project.list_changes("--target", "evalSet/Bu\u0308ro") == ["create evalSet B\u00fcro"]


@pytest.mark.parametrize("glob", ["[WIP]*", "[WIP] [a] [b] [c] [d] [e]"])
def test_target_matches_literal_brackets(project, glob):
    project.write_manifest({"evalSets": [{"name": "[WIP] [a] [b] [c] [d] [e]"}, {"name": "Other"}]})

    assert len(project.list_changes("--target", f"evalSet/{glob}")) == 1


def test_formatted_selector_matches_only_its_name(project):
    names = ["a*", "ab", "a?", "[ab]", "a", "x/y"]
    project.write_manifest({"evalSets": [{"name": name} for name in names]})

    for name in names:
        selector = format_selector("evalSet", name)
        assert project.list_changes("--target", selector) == [f"create evalSet {name}"]


def write_two_sets(project, version=1, **top_level_keys):
    """Write the sets A and B, in which every object's content depends on `version`."""
    eval_sets = [
        {
            "name": set_name,
            "description": f"v{version}",
            "evaluatorRefs": ["Same"],
            "schedule": {"cron": f"0 {version} * * *"},
            "evaluations": [
                build_case(name, expectedOutput={"version": version})
                for name in ("shared", f"only {set_name}")
            ],
        }
        for set_name in "AB"
    ]
    evaluator = {"name": "Same", "evaluatorTypeId": "uipath-exact-match", "version": f"{version}.0"}
    project.write_manifest({"evaluators": [evaluator], "evalSets": eval_sets, **top_level_keys})


def list_addresses(project, *arguments):
    """Summarize the plan as `["update A/shared", ...]`, sorted."""
    plan = project.get_plan(*arguments)
    return sorted(
        f"{change['action']} {change.get('evalSet') or ''}/{change['name'] or ''}"
        for change in (*plan["changes"], *plan["unmanaged"])
    )


@pytest.mark.parametrize(
    ("targets", "expected_names"),
    [
        (["evaluation/shared"], ["A/shared", "B/shared"]),
        (["evaluation/shared", "evalSet/B"], ["B/shared"]),
        (["evaluation/shared", "evaluation/only*", "evalSet/A"], ["A/only A", "A/shared"]),
        (["evaluation/only A", "process/*"], ["A/only A"]),
        (["evaluation/only A", "evaluator/Same"], ["/Same", "A/only A"]),
    ],
)
def test_evaluation_target_is_narrowed_by_other_targets(project, targets, expected_names):
    write_two_sets(project)
    project.apply_manifests()
    write_two_sets(project, version=2)

    flags = [f"--target={target}" for target in targets]
    assert list_addresses(project, *flags) == [f"update {name}" for name in expected_names]
    project.apply_manifests(*flags)
    assert len(project.list_changes()) == 9 - len(expected_names)


def test_evaluation_target_creates_only_its_dependencies(project):
    write_two_sets(project)

    assert project.list_changes("--target=evaluation/only B") == [
        "create evalSet B",
        "create evaluation only B",
        "create evaluator Same",
    ]
    project.apply_manifests("--target=evaluation/only B")


def test_process_target_narrows_evaluation_target(project, service):
    keys = [add_process(project, service, name) for name in ("first", "second")]
    for key in keys:
        project.replace_text("Orders", "Orders, evaluations: [{name: c}]", f"{key}.evalsync.yaml")

    project.apply_manifests("--target=process/first", "--target=evaluation/c")
    assert [service.list_names("evalSets", key) for key in keys] == [["Orders"], []]
    assert not any(keys[1] in request.path for request in service.requests)


@pytest.mark.parametrize("flag", ["--target=evalSet/A", "--exclude=evalSet/B"])
def test_evaluation_target_outside_selected_sets_is_an_error(project, flag):
    write_two_sets(project)

    error = project.run_failing_cli("plan", flag, "--target=evaluation/only B")
    assert "matches nothing in the selected sets" in error
    assert "did you mean 'evaluation/only A'?" in error


def test_unmatched_evaluation_target_gets_suggestion_in_large_suite(project):
    project.write_manifest(build_suite(700))

    error = project.run_failing_cli("plan", "--target=evaluation/caes 650")
    assert "did you mean 'evaluation/case 650'?" in error


def test_evaluation_target_matches_old_names(project, service):
    project.write_manifest({"evalSets": [{"name": "Old", "evaluations": [{"name": "old"}]}]})
    project.apply_manifests()
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "Old")["id"], name="extra")
    case = {"name": "new", "renamedFrom": "old"}
    project.write_manifest(
        {"evalSets": [{"name": "New", "renamedFrom": "Old", "evaluations": [case]}]}
    )

    assert list_addresses(project, "--target=evaluation/old") == ["update New/new"]
    flags = ("--target=evalSet/New", "--target=evaluation/extra")
    assert list_addresses(project, *flags) == ["unmanaged New/extra"]


def test_prune_deletes_only_targeted_evaluations(project, service):
    write_two_sets(project)
    project.apply_manifests()
    project.write_manifest({"evaluators": [], "evalSets": [{"name": "A", "evaluations": []}]})

    flags = ("--prune", "--target=evaluation/shared")
    assert list_addresses(project, *flags) == ["delete A/shared", "delete B/shared"]
    project.run_cli("apply", "--yes", *flags)
    assert service.list_names("evaluations") == ["only A", "only B"]


@pytest.mark.parametrize("is_flag", [False, True])
def test_excluded_evaluation_is_not_written_and_keeps_its_set(project, service, is_flag):
    write_two_sets(project)
    project.apply_manifests()
    cases = [build_case(name) for name in ("shared", "only A", "only new")]
    exclude = [] if is_flag else ["evaluation/only *"]
    eval_sets = [{"name": "A", "description": "v1", "evaluations": cases}]
    project.write_manifest({"prune": True, "exclude": exclude, "evalSets": eval_sets})

    flags = ["--exclude=evaluation/only *"] if is_flag else []
    assert list_addresses(project, *flags) == ["delete B/", "delete B/shared", "update A/shared"]
    result = project.apply_manifests(*flags)
    assert "eval set 'B' is not pruned" in result.stdout + result.stderr
    assert sorted(service.list_names("evaluations")) == ["only A", "only B", "shared"]


def test_exclude_flag_matches_evaluation_of_unmanaged_set(project, service):
    service.add_row(
        "evaluations", evalSetId=service.add_row("evalSets", name="Theirs")["id"], name="c"
    )
    project.write_manifest({"evalSets": []})

    assert project.list_changes("--exclude=evaluation/c") == ["unmanaged evalSet Theirs"]
