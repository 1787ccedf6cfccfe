"""The delete guard, and the checks of the target tenant and process."""

import pytest

from fakes.server import Response
from fakes.store import FOLDER, OTHER_PROCESS, PROCESS
from suites import SMALL_SUITE, build_case, build_suite
from uip_evalsync.backends.address import parse_address
from uip_evalsync.errors import EvalsyncError
from workspace import build_header, build_header_by_key

PRUNE_ARGUMENTS = ("apply", "--yes", "--prune")


def add_live_cases(service, case_count, process=PROCESS):
    set_id = service.add_row("evalSets", process, name="Orders")["id"]
    for index in range(case_count):
        service.add_row("evaluations", process, evalSetId=set_id, **build_case(f"case {index}"))
    return set_id


@pytest.mark.parametrize(
    ("case_count", "manifest", "reason"),
    [
        (12, build_suite(1), "it deletes 11 objects"),
        (2, build_suite(0), "it deletes every evaluation of 'Orders'"),
        (0, {"evalSets": []}, "it deletes every object"),
    ],
)
def test_guard_refuses_mass_deletes(project, service, case_count, manifest, reason):
    add_live_cases(service, case_count)
    project.record_live_state()
    project.write_manifest(manifest)

    assert reason in project.run_cli("plan", "--prune", "--out", "plan.json").stdout
    assert reason in project.run_failing_cli(*PRUNE_ARGUMENTS)
    assert reason in project.run_failing_cli("apply", "--prune", "--plan", "plan.json")
    assert not (project.directory / ".evalsync/backups").exists()
    project.apply_manifests("--prune", terminal_input="y")


@pytest.mark.usefixtures("overwrite_edits")
def test_max_deletes_replaces_default_limit(project, service):
    add_live_cases(service, 11)
    project.write_manifest(build_suite(1))

    assert "--max-deletes allows 9" in project.run_failing_cli(
        *PRUNE_ARGUMENTS, "--max-deletes", "9"
    )
    project.apply_manifests("--prune")


@pytest.mark.usefixtures("overwrite_edits")
def test_guard_is_per_process_and_max_deletes_is_global(project, service):
    for process in (PROCESS, OTHER_PROCESS):
        add_live_cases(service, 2, process)
    project.write_manifest(build_suite(2), name="a.evalsync.yaml")
    project.write_manifest(
        build_suite(0), header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )
    assert "it deletes every evaluation" in project.run_failing_cli(*PRUNE_ARGUMENTS)

    project.write_manifest(build_suite(1), name="a.evalsync.yaml")
    for max_deletes in (0, 2):
        assert f"--max-deletes allows {max_deletes}" in project.run_failing_cli(
            *PRUNE_ARGUMENTS, "--max-deletes", max_deletes
        )


@pytest.mark.usefixtures("overwrite_edits")
def test_guard_counts_deleted_set_but_not_its_schedule(project, service):
    service.add_row("evalSets", name="Kept")
    service.add_row("schedules", evalSetId=add_live_cases(service, 2), cronExpression="0 9 * * *")
    project.write_manifest("evalSets: [{name: Kept}]")
    assert "it deletes every evaluation of 'Orders'" in project.run_failing_cli(*PRUNE_ARGUMENTS)

    orders_set = {"name": "Orders", "evaluations": [build_case("case 0")], "schedule": False}
    project.write_manifest({"evalSets": [{"name": "Kept"}, orders_set]})
    project.apply_manifests("--prune")


def test_clean_apply_makes_no_extra_request_or_backup(project, service):
    add_live_cases(service, 2)
    project.write_manifest(
        {"evalSets": [{"name": "Orders", "evaluations": [build_case("case 0")]}]}
    )
    project.run_cli("plan", "--out", "plan.json")
    assert len(service.requests) == 3

    project.run_cli("apply", "--yes")
    project.run_cli("apply", "--plan", "plan.json")
    assert len(service.requests) == 9
    assert not (project.directory / ".evalsync/backups").exists()


def test_tenant_mismatch_in_one_manifest_refuses_all(project, service):
    project.write_manifest(SMALL_SUITE + "tenant: staging\n")
    other_header = build_header_by_key(OTHER_PROCESS) + "tenant: Production\n"
    project.write_manifest(SMALL_SUITE, header=other_header, name="z.evalsync.yaml")

    error = project.run_failing_cli("apply", "--yes")
    assert "z.evalsync.yaml:3:1" in error and "suite.evalsync.yaml" not in error
    assert service.requests == []


@pytest.mark.parametrize(
    "process",
    [
        f"{{key: {PROCESS.upper()}, folderKey: {FOLDER}}}",
        "{name: Support-Agent, folder: /Shared/Support/}",
    ],
)
def test_two_manifests_for_one_process_are_refused(project, process):
    project.write_manifest(SMALL_SUITE)
    project.write_manifest(SMALL_SUITE, header=build_header(process), name="b.evalsync.yml")
    assert "already has a manifest" in project.run_failing_cli("apply", "--yes")


def test_redirect_is_not_followed(project, service):
    redirect = Response(307, headers={"Location": f"{service.server.origin}/elsewhere"})
    service.inject_fault("POST", "evaluators", redirect)
    project.write_manifest(build_suite(1))

    assert "redirects are not followed" in project.run_cli("apply", "--yes", expected_code=1).stderr
    assert "/elsewhere" not in [request.path for request in service.requests]


def test_plain_http_requires_loopback():
    assert parse_address("http://localhost:8080/acme/Staging").tenant == "Staging"
    with pytest.raises(EvalsyncError, match="plain http"):
        parse_address("http://localhost.invalid/acme/Staging")


def build_table(row_count, row):
    header = "name,inputs.q,expectedOutput.a,expectedOutput.b\n"
    return header + "".join(f"case {index},{row}\n" for index in range(row_count))


def empty_table_cells(project, row_count, blank_row):
    """Apply a table of `row_count` complete rows, and replace each with `blank_row`."""
    project.write_manifest("evalSets: [{name: S, evaluations: !include c.csv }]")
    project.write_file("c.csv", build_table(row_count, "Q,A,B"))
    project.apply_manifests()
    project.write_file("c.csv", build_table(row_count, blank_row))


def test_guard_allows_emptying_ten_evaluations(project):
    empty_table_cells(project, 10, "Q,,")

    project.apply_manifests(flags=["--max-deletes=0"])


@pytest.mark.parametrize("blank_row", ["Q,,", ",A,B", "Q,,B"])
def test_guard_refuses_blank_text_column(project, blank_row):
    empty_table_cells(project, 11, blank_row)

    assert "--max-deletes 11" in project.run_failing_cli("apply", "--yes")
    assert "apply needs" not in project.apply_manifests(flags=["--max-deletes=11"]).stdout


def test_move_does_not_count_as_delete(project):
    cases = build_suite(12)["evalSets"][0]["evaluations"]
    eval_sets = [{"name": "A", "evaluations": cases}, {"name": "B", "evaluations": []}]
    project.write_manifest({"evalSets": eval_sets})
    project.apply_manifests()
    project.write_manifest(
        {
            "prune": True,
            "evalSets": [{"name": "A", "evaluations": []}, {"name": "B", "evaluations": cases}],
        }
    )

    assert "--max-deletes 12" in project.run_failing_cli("apply", "--yes", "--target=evalSet/A")
    project.apply_manifests(flags=["--max-deletes=0"])


def test_same_name_with_different_inputs_is_not_a_move(project):
    project.write_manifest(
        {"evalSets": [{"name": "A", "evaluations": [{"name": "a", "inputs": {"n": 1}}]}]}
    )
    project.apply_manifests()
    eval_sets = [{"name": "A", "evaluations": []}, {"name": "B", "evaluations": [{"name": "a"}]}]
    project.write_manifest({"prune": True, "evalSets": eval_sets})

    assert "every evaluation" in project.run_failing_cli("apply", "--yes")


def write_sets(project, **cases_by_set):
    eval_sets = [{"name": name, "evaluations": cases} for name, cases in cases_by_set.items()]
    project.write_manifest({"prune": True, "evalSets": eval_sets})


def test_delete_of_case_that_another_set_already_has_is_not_a_move(project):
    cases = [build_case(f"case {index}") for index in range(12)]
    write_sets(project, A=cases, B=cases)
    project.apply_manifests()
    write_sets(project, A=[], B=cases)

    assert "12 to delete" in project.run_cli("plan").stdout
    assert "--max-deletes 12" in project.run_failing_cli("apply", "--yes")


def test_one_create_accounts_for_only_one_delete(project):
    write_sets(project, A=[build_case("a")], B=[build_case("a")], C=[])
    project.apply_manifests()
    write_sets(project, A=[], B=[], C=[build_case("a")])

    assert "--max-deletes 1" in project.run_failing_cli("apply", "--yes")


def test_guard_refuses_move_that_drops_a_value(project):
    cases = [build_case(f"case {index}", expectedBehavior="Refunds") for index in range(11)]
    write_sets(project, A=cases, B=[])
    project.apply_manifests()
    write_sets(project, A=[], B=[build_case(f"case {index}") for index in range(11)])

    assert "empties values of expectedBehavior in 11" in project.run_failing_cli("apply", "--yes")


def write_columns(project, cells, evaluators=("Same", "Other"), refs=("Same", "Other")):
    """Write a manifest whose set has 11 evaluations, each with `cells` by column header."""
    entries = ", ".join(f"{{name: {name}, evaluatorTypeId: x}}" for name in evaluators)
    eval_set = f"{{name: S, evaluatorRefs: [{', '.join(refs)}], evaluations: !include c.csv }}"
    project.write_manifest(f"prune: true\nevaluators: [{entries}]\nevalSets: [{eval_set}]")
    rows = "".join(f"case {index},{','.join(cells.values())}\n" for index in range(11))
    project.write_file("c.csv", f"name,{','.join(cells)}\n{rows}")


@pytest.mark.parametrize(
    ("column", "cell", "other_column"),
    [
        ("expectedOutput.amount:json", "0", "expectedOutput.queue"),
        ("inputs.order.urgent:json", "false", "inputs.order.id"),
        ("inputs.tags:json", "[1]", "inputs.q"),
        ("expectedBehavior", "Refunds", "inputs.q"),
        ("evaluationCriterias.Same.expectedOutput", "billing", "inputs.q"),
        ("evaluationCriterias.Same.expectedOutput", "a", "evaluationCriterias.Other.searchText"),
        ("evaluationCriterias.Same:json", "null", "inputs.q"),
        ("evaluationCriterias.Same:json", "null", "evaluationCriterias.Other.searchText"),
    ],
)
def test_guard_refuses_blank_column_of_any_type(project, column, cell, other_column):
    write_columns(project, {column: cell, other_column: "text"})
    project.apply_manifests()
    write_columns(project, {column: "", other_column: "text"})

    assert "--max-deletes 11" in project.run_failing_cli("apply", "--yes")


def test_guard_allows_renamed_column_only_if_it_keeps_its_values(project):
    write_columns(project, {"inputs.q": "Where?", "inputs.n:json": "1"})
    project.apply_manifests()
    write_columns(project, {"inputs.q": "Where?", "inputs.m:json": "2"})
    assert "--max-deletes 11" in project.run_failing_cli("apply", "--yes")

    write_columns(project, {"inputs.question": "Where?", "inputs.order.n:json": "1"})
    project.apply_manifests(flags=["--max-deletes=0"])


@pytest.mark.parametrize("evaluators", [("Other",), ("Same", "Other")])
def test_guard_allows_removing_criteria_together_with_their_evaluator(project, evaluators):
    write_columns(project, {"inputs.q": "Q", "evaluationCriterias.Same.expectedOutput": "A"})
    project.apply_manifests()
    write_columns(project, {"inputs.q": "Q"}, evaluators, refs=("Other",))

    project.apply_manifests()


def test_guard_allows_repair_of_dangling_criteria(project, service):
    write_columns(project, {"inputs.q": "Q"})
    project.apply_manifests()
    for row in service.list_rows("evaluations"):
        service.edit_row(row, evaluationCriterias={FOLDER: {"expectedOutput": "A"}})

    project.apply_manifests(flags=["--max-deletes=0"])


def test_blank_column_that_falls_back_to_default_is_guarded(project):
    def write_suite(default_output, get_cell):
        rows = "".join(f"case {index},{get_cell(index)}\n" for index in range(30))
        project.write_file("cases.csv", f"name,expectedOutput.answer\n{rows}")
        project.write_manifest(f"""
            evalSets:
              - name: S
                defaults: {{expectedOutput: {{answer: {default_output}}}}}
                evaluations: !include cases.csv
        """)

    for default_output in ("old", "new"):
        write_suite(default_output, lambda index: f"answer {index}" if index % 2 else "")
        project.commit_files()
        project.apply_manifests()
    write_suite("new", lambda index: "")
    project.commit_files()

    assert "empties values of expectedOutput" in project.run_failing_cli("apply", "--yes")
    project.apply_manifests(flags=("--max-deletes", "15"))
