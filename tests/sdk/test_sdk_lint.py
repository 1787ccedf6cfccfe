"""Each lint rule for a deterministic evaluator matches the behavior of UiPath's SDK."""

import pytest

from manifest.lint_cases import LINT_CASE_IDS, LINT_CASES, NOT_SCORED, RUN_ABORTED
from suites import build_suite


@pytest.mark.parametrize("lint_case", LINT_CASES, ids=LINT_CASE_IDS)
def test_sdk_outcome_matches_lint(project, export_manifest, score_set, lint_case):
    [path] = export_manifest(project.write_manifest(lint_case.build_suite()))
    scores = score_set(path)
    assert (
        RUN_ABORTED if scores is None else scores.get(("Case", "Subject"), NOT_SCORED)
    ) == lint_case.outcome


@pytest.mark.parametrize("key", ["evaluatorRefs", "evaluations"])
def test_empty_set_has_no_scores(project, export_manifest, score_set, key):
    suite = build_suite(1)
    suite["evalSets"][0][key] = []
    [path] = export_manifest(project.write_manifest(suite))
    assert not score_set(path)
