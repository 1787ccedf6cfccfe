"""The fake service's state. As on the real one, neither names nor references are checked."""

import threading
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

PROCESS = "5a1c0de5-1111-4222-8333-000000000001"
OTHER_PROCESS = "5a1c0de5-1111-4222-8333-000000000007"
FOLDER = "f01de400-1111-4222-8333-000000000002"
NO_ROW = object()
"""As a score: the run's results have no row for that evaluation."""

_SERVER_DEFAULTS = {
    "evaluators": {"description": "", "evaluatorConfig": {}, "version": "1.0"},
    "evalSets": {"description": "", "batchSize": None, "timeoutMinutes": 15, "evaluatorRefs": []},
    "evaluations": {"inputs": {}, "expectedOutput": None, "expectedBehavior": None},
    "schedules": {"status": "active"},
}
_SERVER_OWNED = ("id", "createdAt", "evalSetId", "status")
_EPOCH = datetime(2026, 5, 4, 9, tzinfo=UTC)


@dataclass
class StartedRun:
    """A run that was started, and so billed."""

    request: dict
    created_at: str
    id: str = field(default_factory=lambda: str(uuid4()))
    poll_count: int = 0
    rows: list | None = None
    """The fixed results of a scheduled run, whose `status` is fixed too."""
    status: str | None = None


class Store:
    """Kinds are named as in routes: evaluators, evalSets, evaluations and schedules."""

    def __init__(self):
        self.lock = threading.RLock()
        self.broken_references = []
        """Every write through the API that left a reference dangling, even temporarily."""
        self.runs = []
        self.score = lambda case, evaluator: 1.0
        """Takes a case's and an evaluator's name. None fails the job, and its row has no result."""
        self.statuses = ["running", None]
        """A run's status at each poll. The last repeats, and None derives it from the rows."""
        self._tables = defaultdict(dict)
        self._clock = count()

    def get_table(self, kind, set_id=None, process=PROCESS):
        return self._tables[process, kind, set_id if kind == "evaluations" else None]

    def list_rows(self, kind, process=PROCESS):
        with self.lock:
            return [
                row
                for (table_process, table_kind, _), table in self._tables.items()
                if (table_process, table_kind) == (process, kind)
                for row in table.values()
            ]

    def list_names(self, kind, process=PROCESS):
        return sorted(row["name"] for row in self.list_rows(kind, process))

    def get_row(self, kind, name, process=PROCESS):
        [row] = [row for row in self.list_rows(kind, process) if row["name"] == name]
        return row

    def take_snapshot(self):
        """Return a copy of every object, by id."""
        with self.lock:
            rows = [row for table in self._tables.values() for row in table.values()]
            return {row["id"]: deepcopy(row) for row in rows}

    def add_row(self, kind, process=PROCESS, **fields):
        """Create an object as the browser does. Evaluations and schedules need an `evalSetId`."""
        row = {**deepcopy(_SERVER_DEFAULTS[kind]), "folderKey": FOLDER}
        if kind in ("evaluators", "evalSets"):
            row |= {"externalId": str(uuid4()), "workloadId": process}
        with self.lock:
            row |= {**fields, "id": str(uuid4()), "createdAt": self._get_timestamp()}
            self.get_table(kind, row.get("evalSetId"), process)[row["id"]] = row
        return row

    def edit_row(self, row, **fields):
        with self.lock:
            row.update(fields, updatedAt=self._get_timestamp())

    def replace_row(self, kind, row, body):
        """Replace `row` as a PUT does: fields that `body` omits are lost."""
        server_fields = {key: row[key] for key in _SERVER_OWNED if key in row}
        row.clear()
        self.edit_row(row, **{**deepcopy(_SERVER_DEFAULTS[kind]), **body, **server_fields})

    def remove_row(self, kind, row, process=PROCESS):
        with self.lock:
            del self.get_table(kind, row.get("evalSetId"), process)[row["id"]]

    def check_new_references(self, process, old_row, new_row):
        new_refs = set(new_row.get("evaluatorRefs") or ()) - set(old_row.get("evaluatorRefs") or ())
        evaluators = self.list_rows("evaluators", process) if new_refs else ()
        if new_refs - set(map(_get_reference_id, evaluators)):
            self.broken_references.append(f"{new_row['name']} got a ref to no evaluator")

    def check_removal(self, process, kind, row):
        is_in_use = False
        if kind == "evaluators":
            eval_sets = self.list_rows("evalSets", process)
            is_in_use = any(
                _get_reference_id(row) in (other_row["evaluatorRefs"] or ())
                for other_row in eval_sets
            )
        elif kind == "evalSets":
            scheduled_set_ids = {
                other_row["evalSetId"] for other_row in self.list_rows("schedules", process)
            }
            is_in_use = row["id"] in scheduled_set_ids or self.get_table(
                "evaluations", row["id"], process
            )
        if is_in_use:
            self.broken_references.append(f"{row['name']} was deleted while in use")

    def start_run(self, request):
        evaluator_ids = {evaluator["id"] for evaluator in request["evaluatorConfigs"]}
        for item in request["items"]:
            if set(item.get("evaluationCriterias") or ()) - evaluator_ids:
                self.broken_references.append(f"a run ignored the criteria of {item['name']}")
        self.runs.append(StartedRun(request, self._get_timestamp()))
        return self.runs[-1]

    def fire_schedule(self, set_name, *, case_names=None, status=None, process=PROCESS):
        """Add a run of a stored set, or of only `case_names`, with the current `score`."""
        eval_set = self.get_row("evalSets", set_name, process)
        cases = self.get_table("evaluations", eval_set["id"], process).values()
        cases_by_name = {row["name"]: row for row in deepcopy(list(cases))}
        request = {
            "context": {"evalSetId": eval_set["id"]},
            "executionConfig": {"processKey": process},
            "evaluatorConfigs": [
                row
                for row in self.list_rows("evaluators", process)
                if _get_reference_id(row) in eval_set["evaluatorRefs"]
            ],
            "items": [
                cases_by_name[name]
                for name in (cases_by_name if case_names is None else case_names)
            ],
        }
        run = StartedRun(request, self._get_timestamp(), status=status)
        run.rows = [row for item in request["items"] if (row := self._build_result(run, item))]
        self.runs.append(run)
        return run

    def get_run_table(self, process):
        """Return the states of the runs of `process` by id, in an order unrelated to time."""
        return {
            run.id: self._build_state(run)
            for run in sorted(self.runs, key=lambda run: run.id)
            if run.request["executionConfig"].get("processKey") == process
        }

    def poll_run(self, run):
        run.poll_count += 1
        return self._build_state(run)

    def _build_state(self, run):
        rows = self.list_results(run)
        score_lists = [row["result"]["scores"] for row in rows if row["result"]]
        values = [score["value"] for scores in score_lists for score in scores]
        status = self._get_status(run)
        if status is None:
            is_complete = len(score_lists) == len(run.request["items"])
            status = "partiallyCompleted" if score_lists else "failed"
            status = "completed" if is_complete else status
        return {
            "id": run.id,
            "evalSetId": run.request["context"]["evalSetId"],
            "createdAt": run.created_at,
            "status": status,
            "score": sum(values) / len(values) if values else None,
            "numberOfEvalsExecuted": len(rows),
        }

    def list_results(self, run):
        if run.rows is not None:
            return run.rows
        if str(self._get_status(run)).lower() in ("pending", "running", "0", "1"):
            return []
        rows = [self._build_result(run, item) for item in run.request["items"]]
        return [row for row in rows if row]

    def _get_status(self, run):
        polled_statuses = self.statuses[: max(run.poll_count, 1)]
        return polled_statuses[-1] if run.rows is None else run.status

    def _build_result(self, run, item):
        values = {
            evaluator["id"]: self.score(item["name"], evaluator["evaluatorConfig"].get("name"))
            for evaluator in run.request["evaluatorConfigs"]
        }
        row = {"id": f"{run.id}-{item['id']}", "evalSnapshot": item}
        if NO_ROW in values.values():
            return None
        if None in values.values():
            return {**row, "status": "failed", "result": None, "errorMessage": "The job faulted."}
        scores = [{"evaluatorId": key, "value": value} for key, value in values.items()]
        return {**row, "status": "completed", "result": {"output": {}, "scores": scores}}

    def advance_clock(self):
        """Return a timestamp that is seconds after the last write, and seconds before the next."""
        return [self._get_timestamp() for _ in range(5)][2]

    def _get_timestamp(self):
        timestamp = _EPOCH + timedelta(seconds=next(self._clock))
        return timestamp.strftime("%Y-%m-%dT%H:%M:%SZ")


def _get_reference_id(evaluator):
    return evaluator.get("externalId") or evaluator["id"]
