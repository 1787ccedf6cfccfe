"""Input that exceeds a limit is refused with bounded memory."""

import sys
lazy import resource

import pytest

from suites import build_suite
from uip_evalsync.sources import source
from uip_evalsync.sources.limits import MAX_FILE_BYTES
from workspace import HEADER

VALUE_LIMIT_MESSAGE, DEPTH_LIMIT_MESSAGE = "more than 10,000,000 values", "more than 100 levels"
requires_memory_limit = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux enforces RLIMIT_AS"
)


def build_manifest(value, top_level_keys=""):
    case = f"      - name: e\n        inputs:\n          a: {value}\n"
    return f"{HEADER}{top_level_keys}\nevalSets:\n  - name: S\n    evaluations:\n{case}"


def build_flow_list(item, item_count):
    return f"[{', '.join([item] * item_count)}]"


@requires_memory_limit
def test_oversized_expansions_are_refused_within_1_gb(project):
    doubling_aliases = "".join(
        f"x-{level + 1}: &n{level + 1} [*n{level}, *n{level}]\n" for level in range(40)
    )
    number_aliases = f"x-a: &a {'9' * 3999}\nx-b: &b {build_flow_list('*a', 300)}"
    oversized_manifests = {
        "aliases": (
            build_manifest("*n40", f"x-0: &n0 [a]\n{doubling_aliases}"),
            VALUE_LIMIT_MESSAGE,
        ),
        "text": (
            build_manifest(build_flow_list("*t", 300), f"x-t: &t {'a' * 10**6}"),
            VALUE_LIMIT_MESSAGE,
        ),
        "numbers": (
            build_manifest(build_flow_list("*b", 300), number_aliases),
            VALUE_LIMIT_MESSAGE,
        ),
        "variables": (
            build_manifest(build_flow_list("!var v ", 300), f"vars: {{v: {'a' * 10**6}}}"),
            VALUE_LIMIT_MESSAGE,
        ),
        "merges": (
            build_manifest(build_flow_list("{<<: *m}", 300), f"x-m: &m {{k: {'a' * 10**6}}}"),
            VALUE_LIMIT_MESSAGE,
        ),
        "includes": (build_manifest("!include level0.yaml"), VALUE_LIMIT_MESSAGE),
        "nesting": (build_manifest("[" * 101 + "]" * 101), DEPTH_LIMIT_MESSAGE),
        "json": (build_manifest("!include deep.json"), DEPTH_LIMIT_MESSAGE),
        "size": (build_manifest("!text large.txt"), "larger than the limit of 100 MB"),
    }
    for name, (text, _) in oversized_manifests.items():
        project.write_file(f"{name}.evalsync.yaml", text.encode())
    for level in range(9):
        project.write_file(
            f"level{level}.yaml", build_flow_list(f"!include level{level + 1}.yaml ", 10)
        )
    project.write_file("level9.yaml", f"[{'a' * 1000}]")
    project.write_file("deep.json", "[" * 10**6)
    with project.write_file("large.txt", "").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)

    with project.start_cli("validate", preexec_fn=limit_memory) as process:
        lines = process.communicate(timeout=60)[1].splitlines()

    assert process.returncode == 1
    errors = [line for line in lines if ": error: " in line]
    assert len(errors) == len(oversized_manifests)
    for cause in {cause for _, cause in oversized_manifests.values()}:
        expected_count = sum(
            expected_cause == cause for _, expected_cause in oversized_manifests.values()
        )
        assert sum(cause in error for error in errors) == expected_count


@requires_memory_limit
def test_parallel_apply_fits_within_1_gb(project, service):
    service.latency = 0.02
    project.write_manifest(build_suite(40))
    project.env["MALLOC_ARENA_MAX"] = "1"  # otherwise glibc reserves 64 MB for each thread
    with project.start_cli(
        "apply", "--yes", "--parallelism=32", preexec_fn=limit_memory
    ) as process:
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    assert project.list_changes() == []


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


def test_value_at_max_depth_is_applied_updated_and_restored(project):
    project.write_manifest(build_manifest("[" * 94 + "1" + "]" * 94), header="")
    project.apply_manifests()
    project.replace_text("[1]", "[2]")
    project.apply_manifests()
    project.apply_manifests(*project.directory.glob(".evalsync/backups/*.yaml"))
    project.replace_text("[2]", "[[2]]")
    assert DEPTH_LIMIT_MESSAGE in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    ("value", "location"),
    [
        ("1e999", "suite.evalsync.yaml:9:14"),
        ('"\\ud800"', "suite.evalsync.yaml:9:"),
        ("!!binary aGk=", "suite.evalsync.yaml:9:14"),
        ("{[1]: x}", "suite.evalsync.yaml:9:15"),
        ("&loop [*loop]", "suite.evalsync.yaml:9:21"),
        ("!include nan.json", "nan.json:1:5"),
    ],
)
def test_non_json_value_is_refused_with_location(project, value, location):
    project.write_file("nan.json", "[1, NaN]")
    project.write_manifest(build_manifest(value), header="")
    assert location in project.run_failing_cli("validate")


@pytest.mark.parametrize("suffix", ["yaml", "json", "jsonl"])
def test_value_limit_is_checked_before_parsing(project, monkeypatch, suffix):
    monkeypatch.setattr(source, "MAX_PARSED_VALUES", 1000)
    project.write_manifest(build_manifest(f"!include data.{suffix}"), header="")
    item = '{"a": "x, [y], {z}, \\", 1", "b": []}'  # 3 values

    project.write_file(f"data.{suffix}", build_flow_list(item, 320))
    project.run_cli("validate")
    # The parser would report the duplicate keys, and the location of the list.
    project.write_file(f"data.{suffix}", "  " + build_flow_list(item.replace('"b"', '"a"'), 340))
    message = project.run_failing_cli("validate")
    assert message.startswith(f"data.{suffix}:1:1: error: ") and "more than 1,000 values" in message


@pytest.mark.parametrize("item", ["word", "two words", "'quoted'"])
def test_flow_list_over_value_limit_is_refused_before_its_items_are_parsed(
    project, monkeypatch, item
):
    monkeypatch.setattr(source, "MAX_PARSED_VALUES", 1000)
    # libyaml would stop at the `@`, which cannot start an item.
    items = f"{item}, " * 600
    project.write_manifest(build_manifest(f"[{items}@, {items}]"), header="")
    assert "more than 1,000 values" in project.run_failing_cli("validate")


@pytest.mark.parametrize("prefix", ["- a", "a: b\nc: a", "|\n  [a", "- [a, 'b', c] # ["])
def test_commas_outside_flow_list_do_not_count_as_values(project, monkeypatch, prefix):
    monkeypatch.setattr(source, "MAX_PARSED_VALUES", 1000)
    project.write_manifest(build_manifest("!include data.yaml"), header="")
    project.write_file("data.yaml", f"{prefix}{', word' * 1100}\n".encode())
    project.run_cli("validate")


@pytest.mark.parametrize("template", ['"%s"', "'%s'", "|\n  %s", "x\n# %s"])
def test_indicators_in_yaml_text_do_not_count_as_values(project, monkeypatch, template):
    monkeypatch.setattr(source, "MAX_PARSED_VALUES", 1000)
    project.write_manifest(build_manifest("!include data.yaml"), header="")
    lines = "a: b, [c]" + ("\n# " if "#" in template else "\n  ").join(["- a: b"] * 1100)
    project.write_file("data.yaml", f"text: {template % lines}\n".encode())
    project.run_cli("validate")
