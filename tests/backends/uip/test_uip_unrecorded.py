"""Values that `uip` cannot write, and fields that it cannot read without the recorder."""

import sys

import pytest

from suites import build_case, build_suite
from uip_evalsync.backends.uip.commands import find_rounding_error, find_unsupported_value
from uip_evalsync.backends.uip.rows import PrintedRowParser
from uip_evalsync.kinds import Kind
from uip_evalsync.sync.live import paging
from workspace import PROCESS_KEY_FLAGS


@pytest.fixture
def synced_uip(synced_project, request):
    """A `uip` that bypasses the recorder, after SMALL_SUITE was applied over http."""
    return request.getfixturevalue("uip")


def build_single_case_suite(**fields):
    return {"evalSets": [{"name": "Orders", "evaluations": [build_case("c", **fields)]}]}


def test_text_is_sent_verbatim_and_unreadable_fields_are_named(project, service, uip):
    text = '--output table & echo %PATH% $(id) `x` "q" \\ \n東京 \N{PARTY POPPER} '
    fields = {"inputs": {"--tenant": text, "nul": "\0"}, "expectedBehavior": text}
    project.write_manifest(
        {"evalSets": [{"name": "--help", "evaluations": [build_case("-x", **fields)]}]}
    )
    result = project.run_cli("apply", "--yes")

    assert service.list_names("evalSets") == ["--help"]
    assert fields.items() <= service.get_row("evaluations", "-x").items()
    assert (
        "evalSet.timeoutMinutes" in result.stdout
        and "evaluation.evaluationCriterias" in result.stdout
    )
    assert (
        result.stderr.count("recorder captured no request") == 1
        and "global `fetch`" in result.stderr
    )


def test_warning_names_unloaded_recorder(project, uip):
    program = uip.directory / "uip"
    program.write_text(program.read_text().replace("exec", "unset NODE_OPTIONS; exec", 1))
    project.write_manifest("evalSets: []")
    assert "did not load it" in project.run_cli("plan").stderr


def test_unreadable_fields_require_a_flag_and_make_manifests_incomplete(project, synced_uip):
    project.replace_text("gpt-4.1-mini", "gpt-5")
    assert "--allow-unverified" in project.run_failing_cli("apply", "--yes")
    assert "`incomplete`" in project.run_cli("apply", "--yes", "--allow-unverified").stderr
    project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", "pulled.yaml")
    [backup] = project.directory.glob(".evalsync/backups/*.yaml")

    project.env = synced_uip.http_env
    assert project.list_changes() == []
    for path in (project.directory / "pulled.yaml", backup):
        assert "evaluatorConfig of 2 evaluators could not be read" in project.read_file(path)
        assert "incomplete" in project.run_failing_cli("apply", "--yes", "--allow-unverified", path)


def test_omitted_unreadable_field_is_not_sent(project, service, synced_uip):
    initial_config = service.get_row("evaluators", "Judge")["evaluatorConfig"]
    project.write_manifest("evaluators: [{name: Judge, description: new, evaluatorTypeId: mine}]")
    project.run_cli("apply", "--yes")

    judge = service.get_row("evaluators", "Judge")
    assert (judge["description"], judge["evaluatorConfig"]) == ("new", initial_config)


def test_deleting_object_with_unreadable_field_requires_a_flag(project, synced_uip):
    project.write_manifest("evalSets: [{name: Orders, evaluations: []}]\nprune: true")
    assert "evaluationCriterias" in project.run_failing_cli("apply", "--yes", "--max-deletes", 2)


@pytest.mark.usefixtures("overwrite_edits")
def test_possibly_recased_keys_are_unverified_and_require_a_flag(project, service, uip):
    uip.recases_keys = True
    set_id = service.add_row("evalSets", name="Orders")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="c", inputs={"a": [{"order_id": 1}]})
    project.write_manifest(
        build_single_case_suite(inputs={"a": [{"order_id": 1}]}, expectedOutput={})
    )
    assert project.list_changes() == ["unverified evaluation c"]
    project.replace_text('"order_id": 1', '"order_id": 2')
    assert "'c' in 'Orders': inputs" in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(
    ("printed_object", "unreadable_fields", "inexact_fields"),
    [
        ({"Inputs": {}}, {"evaluationCriterias"}, set()),
        ({"Inputs": {"OrderId": 1}}, {"evaluationCriterias"}, {"inputs"}),
        ({"Inputs": {"OrderId": [{"b-c": 1}]}}, {"evaluationCriterias"}, set()),
        ({"EvaluationCriterias": {"ab-12": None}}, set(), set()),
        ({"EvaluationCriterias": {"Ab12": None}}, {"evaluationCriterias"}, set()),
    ],
)
def test_keys_are_inexact_until_uip_preserves_one(
    printed_object, unreadable_fields, inexact_fields
):
    parser = PrintedRowParser()
    row = parser.parse_row(Kind.EVALUATION, {"EvaluationId": "e", **printed_object})
    handle = parser.build_handle(Kind.EVALUATION, row)
    assert (handle.id, handle.unreadable_fields, handle.inexact_fields) == (
        "e",
        unreadable_fields,
        inexact_fields,
    )


def test_unsupported_argument_values_are_named():
    assert "clear evaluatorRefs" in find_unsupported_value({"evaluatorRefs": []}, is_create=False)
    assert "no command line" in find_unsupported_value({"description": "a\0b"}, is_create=True)
    assert not find_unsupported_value({"description": ""}, is_create=True)
    assert not find_unsupported_value({"inputs": {}}, is_create=False)
    assert not find_rounding_error({"inputs": {"a": [2**53, 1e300]}})


def test_unsupported_value_fails_plan(project, synced_uip):
    project.replace_text("description: Compares meaning", "description: ''")
    project.replace_text("id: 18", "id: -9007199254740993")
    message = project.run_failing_cli("plan")
    assert "clear description" in message and "beyond 2^53" in message
    assert "--backend http" in message and "suite.evalsync.yaml:" in message


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_longest_planned_argument_applies(project, uip):
    max_length = 131_071 - len('--inputs={"a":""}')
    project.write_manifest(build_single_case_suite(inputs={"a": "x" * (max_length + 1)}))
    assert "too long" in project.run_failing_cli("plan")
    project.write_manifest(build_single_case_suite(inputs={"a": "x" * max_length}))
    project.run_cli("apply", "--yes")


def test_printed_size_counts_toward_read_limit(project, synced_uip, monkeypatch):
    monkeypatch.setattr(paging, "MAX_BYTES", 100)
    assert "goes past the limit" in project.run_failing_cli("plan")


def test_slow_plan_prints_time_estimate(project, uip):
    project.write_manifest(build_suite(200))
    assert "minutes" in project.run_cli("plan", "--parallelism", 1).stderr
