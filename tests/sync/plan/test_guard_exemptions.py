"""Changes that are exempt from the delete guard, and its refusal messages."""

import pytest

from suites import build_case
from test_guards import write_columns, write_sets

pytestmark = pytest.mark.usefixtures("overwrite_edits")


def test_changing_every_value_in_set_with_defaults_is_not_guarded(project):
    for prefix in ("old", "new"):
        cases = [
            build_case(f"case {index}", expectedBehavior=f"{prefix} {index}") for index in range(12)
        ]
        eval_set = {"name": "S", "defaults": {"expectedBehavior": "Answers"}, "evaluations": cases}
        project.write_manifest({"evalSets": [eval_set]})
        project.apply_manifests(flags=["--max-deletes=0"])


def test_guard_allows_moving_values_to_blank_field(project):
    write_columns(project, {"inputs.q": "Q", "inputs.note": "Refunds"})
    project.apply_manifests()
    write_columns(project, {"inputs.q": "Q", "expectedBehavior": "Refunds"})

    project.apply_manifests(flags=["--max-deletes=0"])


def test_renamed_column_does_not_hide_blank_column(project):
    write_columns(project, {"inputs.q": "Q", "expectedBehavior": "Refunds"})
    project.apply_manifests()
    write_columns(project, {"inputs.question": "Q", "expectedBehavior": ""})

    assert "empties values of expectedBehavior in 11" in project.run_failing_cli("apply", "--yes")


def test_only_criteria_of_removed_evaluator_are_exempt(project):
    criteria = {f"evaluationCriterias.{name}.expectedOutput": name for name in ("Other", "Same")}
    write_columns(project, {"inputs.q": "Q"} | criteria)
    project.apply_manifests()
    write_columns(project, {"inputs.q": "Q"}, evaluators=("Same",), refs=("Same",))
    project.replace_text("name: Same,", "name: Same, description: Updated,")

    assert "empties values of evaluationCriterias in 11" in project.run_failing_cli(
        "apply", "--yes"
    )


def test_refusal_names_the_loss_and_the_remedy(project):
    write_columns(project, {"inputs.q": "Q", "expectedBehavior": "Refunds"})
    project.apply_manifests()
    write_columns(project, {"inputs.q": "Q", "expectedBehavior": ""})
    error = project.run_failing_cli("apply", "--yes")
    assert "refusing to delete or empty 11 objects unattended;" in error
    assert "confirm it at a terminal" in error

    write_sets(project, S=[])
    error = project.run_failing_cli("apply", "--yes", "--max-deletes=10")
    assert "refusing to delete 11 objects;" in error
    assert "if that is meant, pass --max-deletes 11" in error


def test_held_back_deletes_do_not_count(project, service):
    project.overwrites_edits = False
    write_sets(project, Orders=[])
    project.apply_manifests()
    set_id = service.get_row("evalSets", "Orders")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="added")

    plan_text = project.run_cli("plan").stdout
    assert "1 held back" in plan_text and "every evaluation" not in plan_text
    assert "every evaluation" in project.run_failing_cli("apply", "--yes", "--overwrite-edits")


@pytest.mark.parametrize("column", ["inputs.note:json", "evaluationCriterias.Same.note:json"])
def test_guard_allows_removing_key_whose_value_is_blank(project, column):
    cells = {"inputs.q": "Q", "evaluationCriterias.Same.expectedOutput": "A"}
    write_columns(project, cells | {column: "null"})
    project.apply_manifests()
    write_columns(project, cells)

    assert "11 to update" in project.apply_manifests(flags=["--max-deletes=0"]).stdout


def test_guard_allows_removing_criteria_of_deleted_evaluator_that_no_set_uses(project, service):
    write_columns(project, {"inputs.q": "Q", "evaluationCriterias.Same.expectedOutput": "A"})
    project.apply_manifests()
    eval_set = service.get_row("evalSets", "S")
    other_id = service.get_row("evaluators", "Other")["externalId"]
    service.edit_row(eval_set, evaluatorRefs=[other_id])
    write_columns(project, {"inputs.q": "Q"}, evaluators=("Other",), refs=("Other",))

    assert "11 to update" in project.apply_manifests(flags=["--max-deletes=1"]).stdout
