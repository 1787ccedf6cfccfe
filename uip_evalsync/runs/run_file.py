"""Writes and reads the JSON of schemas/run.schema.json, and saves the latest runs as such files."""

import json
import logging
from copy import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
lazy import jsonschema_rs

from uip_evalsync import __version__, files
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.runs.model import Run, SuiteChangeKind
from uip_evalsync.runs.scores import OVERALL, CaseResult, SetResult, Trial, parse_min_score
from uip_evalsync.values import JsonObject

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RUNS_DIRECTORY = files.STATE_DIRECTORY / "runs"
MAX_SAVED_RUNS = 200
# The names sort by time. A file with any other name is not evalsync's, and is never deleted.
_NAME_FORMAT = "%Y%m%dT%H%M%S.%fZ.json"
_NAME_PATTERN = "????????T??????.??????Z.json"
_NO_SCORE = "it has no score"
_FORMAT_HINT = "`evalsync run --out FILE.json` writes such a file"


def save_run(run: Run) -> None:
    """Save `run` in `RUNS_DIRECTORY`, and delete the oldest runs beyond `MAX_SAVED_RUNS`.

    A failure is only logged, since a read-only directory must not change a run's verdict.
    """
    path = RUNS_DIRECTORY / datetime.now(UTC).strftime(_NAME_FORMAT)
    try:
        files.write_file(
            path, json.dumps(serialize_run(run), separators=(",", ":")), is_private=True
        )
        for expired_path in list_saved_runs()[MAX_SAVED_RUNS:]:
            expired_path.unlink(missing_ok=True)
    except (EvalsyncError, OSError) as error:
        log.warning("The saved runs could not be updated: %s", error)


def list_saved_runs() -> list[Path]:
    """Return the paths of the saved runs, newest first."""
    paths = RUNS_DIRECTORY.iterdir() if files.is_directory(RUNS_DIRECTORY) else ()
    return sorted((path for path in paths if path.match(_NAME_PATTERN)), reverse=True)


def read_run(path: Path, noun: str = "the run") -> Run:
    """Read and validate the run in `path`. `noun`, such as "the baseline", names it in errors."""
    record = files.read_json_file(path, noun, _FORMAT_HINT)
    if type(record) is not dict or record.get("kind") != "run":
        raise EvalsyncError(f"{noun} {path} is not the JSON of a run", _FORMAT_HINT)
    if record.get("formatVersion") not in (1, FORMAT_VERSION):
        raise EvalsyncError(
            f"{noun} {path} has format {record.get('formatVersion')!r:.20}, "
            f"and this evalsync reads formats up to {FORMAT_VERSION}",
            "upgrade evalsync, or run again with this version",
        )
    try:
        jsonschema_rs.validate(files.load_schema("run"), record)
        if record["tolerance"] is None:
            del record["tolerance"]
        return msgspec.convert(record | {"sets": list(map(_normalize_set, record["sets"]))}, Run)
    except ValueError as error:
        # The validator's message would quote the value, which may be an agent's output.
        location = "/".join(map(str, getattr(error, "instance_path", ()))) or "its top level"
        raise EvalsyncError(f"{noun} {path} is damaged at {location}", _FORMAT_HINT) from None


def _normalize_set(record: JsonObject) -> JsonObject:
    """Return the set in `record` with the fields of a SetResult, some of which format 1 lacks."""
    for case in record["cases"]:
        if "trials" not in case:
            _upgrade_case(case)
    names = dict.fromkeys(name for case in record["cases"] for name in case["expected"])
    defaults = {"environment": None, "evaluators": [{"name": name} for name in names]}
    min_scores = parse_min_score(record["minScore"])
    return defaults | record | {"error": record["error"] or "", "minScore": min_scores}


def _upgrade_case(case: JsonObject) -> None:
    """Add `trials` to `case` of format 1, which is its own trial and has the base's score."""
    trials = [case, case["baseline"] | {"side": "base"}] if case["baseline"] else [case]
    case["trials"] = [
        trial | {"error": "" if trial["score"] is not None else trial.get("error") or _NO_SCORE}
        for trial in trials
    ]
    case["regressions"] = [OVERALL] if case["regressed"] else []


def serialize_run(run: Run) -> JsonObject:
    """Return the JSON of `run`: its fields, and the scores and verdicts derived from them."""
    return {
        "kind": "run",
        "formatVersion": FORMAT_VERSION,
        "evalsyncVersion": __version__,
        "ok": run.ok,
        "summary": run.summary,
        **_serialize_fields(replace(run, sets=())),
        "startedAt": run.started_at and run.started_at.isoformat(),
        "tolerance": run.comparison and run.tolerance,
        "sets": [_serialize_set(run, eval_set) for eval_set in run.sets],
        "removedSets": [
            {"process": change.process, "name": change.set_name, "cases": change.before}
            for change in run.changes
            if change.kind is SuiteChangeKind.REMOVED_SET
        ],
    }


def _serialize_set(run: Run, eval_set: SetResult) -> JsonObject:
    comparison = eval_set.comparison
    return {
        **_serialize_fields(replace(eval_set, cases=())),
        **eval_set.current_scores._asdict(),
        "error": eval_set.error or None,
        "aggregators": eval_set.aggregators,
        "minScore": eval_set.min_score,
        "belowMinScore": eval_set.is_below_min_score,
        "baseline": comparison and comparison.base_scores._asdict(),
        "compared": comparison and comparison.current_scores._asdict(),
        "evaluators": list(map(_serialize_fields, eval_set.evaluators)),
        "removedCases": [
            change.case_name
            for change in run.changes
            if change.kind is SuiteChangeKind.REMOVED_CASE
            if (change.process, change.set_name) == (eval_set.process, eval_set.name)
        ],
        "cases": [_serialize_case(eval_set, case, run.tolerance) for case in eval_set.cases],
    }


def _serialize_case(eval_set: SetResult, case: CaseResult, tolerance: float) -> JsonObject:
    flags = {"improved": case.is_improved(tolerance), "flaky": case.is_flaky(tolerance)}
    return {
        **_serialize_fields(replace(case, trials=())),
        **case.current_scores._asdict(),
        "error": case.error or None,
        "baseline": case.base_scores and case.base_scores._asdict(),
        "regressed": case.has_regressed,
        "failed": eval_set.is_case_failed(case),
        **{key: True for key, is_set in flags.items() if is_set},
        "fingerprint": case.fingerprint,
        "inputs": case.inputs,
        "expected": case.expected,
        "output": case.worst_trial.output,
        "reasons": case.worst_trial.reasons,
        "trials": list(map(_serialize_trial, case.trials)),
    }


def _serialize_trial(trial: Trial) -> JsonObject:
    required_values = {name: getattr(trial, name) for name in ("side", "duration", "output")}
    score = None if trial.error else trial.score
    return _serialize_fields(trial) | required_values | {"score": score, "scores": trial.scores}


def _serialize_fields(struct: msgspec.Struct) -> JsonObject:
    """Return the fields of `struct`, except `renamedFrom`, which no file has."""
    return {
        key: list(value) if type(value) is tuple else value
        for key, value in msgspec.to_builtins(struct).items()
        if key != "renamedFrom"
    }
