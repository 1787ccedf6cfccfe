"""Invariants of any apply, checked on the service's rows and independently of the planner."""

import json
import re
from collections import Counter
from contextlib import contextmanager

from hypothesis import assume

from scenarios import generate_scenario

MAX_DELETES_FLAGS = ("--max-deletes", "1000")


@contextmanager
def check_invariants(rng, uses_undo=False):
    """Yield a scenario from `rng` and its plan, in plan.json. Check the invariants on exit."""
    with generate_scenario(rng) as scenario:
        old_rows = scenario.service.take_snapshot()
        result = scenario.project.run_cli("plan", "--out", "plan.json", expected_code=None)
        assert scenario.service.writes == []
        assume("would delete an evaluator that a set still uses" not in result.stderr)
        assert result.exit_code == 0, result.stderr
        plan = json.loads(scenario.project.read_file("plan.json"))
        yield scenario, plan
        _check_applied(scenario, plan, old_rows)
        if plan["summary"]["update"] or plan["summary"]["delete"]:
            (_check_undo if uses_undo else _check_restore)(scenario, old_rows)


def _check_applied(scenario, plan, old_rows):
    scenario.project.run_cli("plan", "--detailed-exitcode")
    new_rows = scenario.service.take_snapshot()
    actions_by_id = {change["id"]: change["action"] for change in plan["changes"]}
    assert len(new_rows.keys() - old_rows.keys()) == plan["summary"]["create"]
    assert old_rows.keys() - new_rows.keys() == {
        key for key in actions_by_id if actions_by_id[key] == "delete"
    }
    for key, row in old_rows.items():
        if key not in actions_by_id or _is_unmanaged(scenario.manifest, row, old_rows):
            assert new_rows[key] == row
        elif key in new_rows:
            assert new_rows[key].get("unknownToEvalsync") == row.get("unknownToEvalsync")
    _check_cases(scenario)


def _is_excluded(manifest, row, rows):
    return "exclude" in manifest and rows.get(row.get("evalSetId"), row)["name"] == "scratch"


def _is_unmanaged(manifest, row, rows):
    parent = rows.get(row.get("evalSetId"), row)
    if _is_excluded(manifest, row, rows):
        return True
    entries = manifest.get("evaluators" if "evaluatorTypeId" in row else "evalSets")
    if entries is None:
        return True
    names = {entry.get(key) for entry in entries for key in ("name", "renamedFrom")}
    return not manifest["prune"] and parent["name"] not in names


def _check_cases(scenario):
    set_names = {row["id"]: row["name"] for row in scenario.service.list_rows("evalSets")}
    stored_cases = {
        _serialize_values(set_names[row["evalSetId"]], row["name"], row["inputs"])
        for row in scenario.service.list_rows("evaluations")
    }
    for entry in scenario.manifest.get("evalSets", ()):
        if not ("exclude" in scenario.manifest and "scratch" in entry.values()):
            for case in entry.get("evaluations", ()):
                assert (
                    _serialize_values(entry["name"], case["name"], case["inputs"]) in stored_cases
                )


def _check_restore(scenario, old_rows):
    backups = sorted(scenario.project.directory.glob(".evalsync/backups/*.yaml"))
    scenario.project.apply_manifests(backups[0], "--prune", flags=MAX_DELETES_FLAGS)
    _check_same_values(scenario, old_rows)


def _check_undo(scenario, old_rows):
    [backup] = scenario.project.directory.glob(".evalsync/backups/*.yaml")
    scenario.project.run_cli("undo", backup, "--yes", *MAX_DELETES_FLAGS)
    _check_same_values(scenario, old_rows)
    # A second undo has no changes, or holds them back if two sets are indistinguishable.
    write_count = len(scenario.service.writes)
    scenario.project.run_cli("undo", backup, "--yes", expected_code=None)
    assert len(scenario.service.writes) == write_count


def _check_same_values(scenario, old_rows):
    expected_counts, actual_counts = (
        _count_objects(rows, scenario.manifest)
        for rows in (old_rows, scenario.service.take_snapshot())
    )
    assert expected_counts == actual_counts, (
        f"missing: {list(expected_counts - actual_counts)}, "
        f"unexpected: {list(actual_counts - expected_counts)}"
    )


def _count_objects(rows, manifest):
    """Count `rows` by content, ignoring ids, suffixes of duplicate names and broken references."""
    evaluator_numbers = {
        row[key]: row["evaluatorConfig"].get("number", -1)
        for row in rows.values()
        for key in ("id", "externalId")
        if "evaluatorTypeId" in row
    }

    def extract_values(row):
        criteria = row.get("evaluationCriterias") or {}
        if _is_excluded(manifest, row, rows):
            criteria = {}  # a restore does not update these to an evaluator's new id
        value_fields = ("description", "evaluatorConfig", "batchSize", "cronExpression", "status")
        value_fields += ("inputs", "expectedOutput", "expectedBehavior", "simulations")
        return [
            extract_values(rows[row["evalSetId"]]) if "evalSetId" in row else None,
            re.sub(r" \(\d+\)$", "", row.get("name", "")),
            [row.get(key) or None for key in value_fields],
            sorted(
                evaluator_numbers[ref]
                for ref in row.get("evaluatorRefs", ())
                if ref in evaluator_numbers
            ),
            {evaluator_numbers[key]: criteria[key] for key in criteria if key in evaluator_numbers},
        ]

    return Counter(_serialize_values(extract_values(row)) for row in rows.values())


def _serialize_values(*values):
    return json.dumps(values, sort_keys=True)
