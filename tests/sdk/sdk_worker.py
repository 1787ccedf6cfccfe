"""Runs in the SDK's own environment, so that many tests share one start.

Each line of standard input is a call, `[name, argument...]`, and gets one line in response.
"""

import asyncio
import json
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner
from uipath._cli import cli
from uipath.eval.evaluators.llm_as_judge_evaluator import LLMJudgeMixin
from uipath.eval.helpers import EvalHelpers
from uipath.eval.runtime import runtime


def evaluate_set(directory, set_path):
    """Return the rows of `uipath eval`, or None if the run aborts."""
    results_path = Path(directory, "results.json")
    command = ["eval", "main", set_path, "--no-report", "--output-file", str(results_path)]
    with chdir(directory), patch.object(sys, "path", [directory, *sys.path]):
        if CliRunner().invoke(cli, command).exit_code:
            return None
    return json.loads(results_path.read_bytes())["evaluationSetResults"]


def summarize_set(directory, set_path):
    """Return the scores that `uipath eval` computes for the set, its evaluators and aggregators."""
    summary = {}
    compute_scores = runtime.compute_evaluator_scores

    def record_scores(*arguments):
        summary["score"], summary["scores"] = compute_scores(*arguments)
        return summary["score"], summary["scores"]

    # The results file lacks them, and the console rounds them.
    with patch.object(runtime, "compute_evaluator_scores", record_scores):
        evaluate_set(directory, set_path)
    rows = json.loads(Path(directory, "results.json").read_bytes())["datasetEvaluatorResults"]
    return summary | {"aggregators": {key: row["score"] for key, row in rows.items()}}


def load_set(set_path):
    """Return the keys that the SDK reads, of each evaluator by name and of all criteria."""
    eval_set, _ = EvalHelpers.load_eval_set(set_path)
    # A judge would sign in when it is constructed.
    with patch.object(LLMJudgeMixin, "_get_llm_service"):
        evaluators = asyncio.run(EvalHelpers.load_evaluators(set_path, eval_set))
    evaluators_by_id = {evaluator.id: evaluator for evaluator in evaluators}
    return {
        "evaluators": {evaluator.name: _list_keys(evaluator) for evaluator in evaluators},
        "criteria": [
            [
                criteria,
                evaluators_by_id[ref]
                .validate_evaluation_criteria(criteria)
                .model_dump(by_alias=True),
            ]
            for case in eval_set.evaluations
            for ref, criteria in case.evaluation_criterias.items()
            if criteria
        ],
        "cases": len(eval_set.evaluations),
    }


def _list_keys(evaluator):
    return {
        "config": list(evaluator.evaluator_config.model_dump(by_alias=True)),
        "criteria": list(evaluator.evaluation_criteria_type.model_json_schema()["properties"]),
    }


FUNCTIONS = {"evaluate": evaluate_set, "summarize": summarize_set, "load": load_set}
response_stream, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    function_name, *arguments = json.loads(line)
    try:
        response = {"value": FUNCTIONS[function_name](*arguments)}
    except Exception as error:
        response = {"error": repr(error)}
    print(json.dumps(response), file=response_stream, flush=True)
