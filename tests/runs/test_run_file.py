"""A run's JSON loads as the run that wrote it."""

import json
from datetime import UTC, datetime

from uip_evalsync.runs.metrics import Metric, Prediction
from uip_evalsync.runs.model import Comparison, Run, SuiteChange, SuiteChangeKind, SuiteRegression
from uip_evalsync.runs.run_file import read_run, serialize_run
from uip_evalsync.runs.scores import (
    CaseResult,
    Evaluator,
    SetResult,
    Side,
    SourceLine,
    ToolCall,
    Trial,
)
from workspace import REPOSITORY


def test_every_field_is_preserved_by_round_trip(tmp_path):
    metric = Metric("recall", ("a", "b"), "micro", 2.0)
    trials = (
        Trial(error="crashed", is_retried=True, log="starting"),
        Trial(
            scores={"Class": 0.0},
            overall_score=0.0,
            output={"class": "b"},
            reasons={"Class": "wrong"},
            predictions={"Class": Prediction("a", "b")},
            tool_calls=(ToolCall("search", {"text": "x"}),),
            duration=1.5,
        ),
        Trial(overall_score=1.0, side=Side.BASE, tool_calls=()),
        Trial(overall_score=0.5, is_rerun=True),
    )
    case = CaseResult(
        name="First",
        inputs={"text": "x"},
        expected={"Class": {"expectedClass": "a"}},
        fingerprint="12",
        tags=("billing",),
        source=SourceLine("suite.yaml", 3, "suite.yaml:3:1"),
        trials=trials,
        is_new=True,
        regressions=("Class",),
        is_unconfirmed=True,
    )
    eval_set = SetResult(
        name="Orders",
        process="Shared/agent",
        manifest="suite.yaml",
        environment="staging",
        evaluators=(Evaluator("Class", "34", metric, {"recall": metric}),),
        cases=(case, CaseResult("Second", known_failure="later", trials=(Trial(error="no"),))),
        min_scores={"Class": 0.5},
        is_partial=True,
        excluded_evaluators=("Judge",),
        skipped_cases=("Third",),
        run_id="56",
        error="stopped",
    )
    changes = (
        SuiteChange(SuiteChangeKind.MIN_SCORE, "Shared/agent", "Orders", "", "Class", 1, 0.5),
    )
    run = Run(
        engine="sdk",
        location="agent",
        sets=(eval_set,),
        started_at=datetime(2027, 1, 2, tzinfo=UTC),
        commit="78",
        is_uncommitted=True,
        warnings=("a warning",),
        is_interrupted=True,
        comparison=Comparison("main", False),
        tolerance=0.2,
        changes=changes,
        suite_regressions=(SuiteRegression("Class", 9, 1, "Orders"),),
    )
    path = tmp_path / "run.json"
    path.write_text(json.dumps(serialize_run(run)))

    assert read_run(path) == run


def test_format_1_keeps_its_comparison_and_errors(tmp_path):
    record = json.loads((REPOSITORY / "tests/fixtures/0.2.0/run.json").read_bytes())
    [eval_set] = record["sets"]
    record["tolerance"] = 0.1
    eval_set["cases"][0] |= {"regressed": True, "baseline": {"score": 1, "scores": {}}}
    eval_set["cases"][1] |= {"score": None, "scores": {}, "error": "crashed"}
    eval_set["scores"] = {}
    path = tmp_path / "run.json"
    path.write_text(json.dumps(record))

    run = read_run(path)

    assert [run.summary[key] for key in ("regressions", "errors")] == [1, 1]
    assert (run.sets[0].cases[0].base_scores.score, run.sets[0].score) == (1, 0.75)
    assert len(run.sets[0].evaluators) == 2
    assert run.sets[0].cases[2].worst_trial.output["queue"] == "shipping"
