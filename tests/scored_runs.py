"""Builds runs as plain data, for the tests and benchmarks of reports and history."""

import json
from datetime import UTC, datetime, timedelta

from uip_evalsync.runs.model import Run
from uip_evalsync.runs.run_file import serialize_run
from uip_evalsync.runs.scores import CaseResult, Evaluator, SetResult, Trial

FIRST_DAY = datetime(2026, 3, 1, 2, tzinfo=UTC)


def build_case(name, score=1.0, *, trial=None, **fields):
    """Return a case that `Match` gave `score`. None is an error. `trial` overrides its fields."""
    result = {"error": "it crashed"} if score is None else {"scores": {"Match": score}}
    output = {"queue": "billing" if score == 1 else "general", "reply": "We will answer today."}
    defaults = {
        "inputs": {"text": f"about {name}"},
        "expected": {"Match": {"queue": "billing", "reply": "We will answer today."}},
        "fingerprint": "1",
        "trials": (Trial(**{**result, "output": output, **(trial or {})}),),
    }
    return CaseResult(name, **defaults | fields)


def build_set(cases, name="Smoke", **fields):
    """Return a set of `cases`. A number is the score of a case named `case INDEX`."""
    cases = tuple(
        case if isinstance(case, CaseResult) else build_case(f"case {index}", case)
        for index, case in enumerate(cases)
    )
    defaults = {"process": "Shared/agent", "evaluators": (Evaluator("Match", "1"),)}
    return SetResult(name, manifest="suite.evalsync.yaml", cases=cases, **defaults | fields)


def build_run(day, *sets, **fields):
    started_at = FIRST_DAY + timedelta(days=day)
    return Run(
        **{"engine": "sdk", "location": ".", "sets": sets, "started_at": started_at} | fields
    )


def write_saved_run(directory, run):
    """Write `run` to the saved runs of `directory`, and return its path."""
    path = directory / f".evalsync/runs/{run.started_at:%Y%m%dT%H%M%S.%f}Z.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(serialize_run(run)))
    return path
