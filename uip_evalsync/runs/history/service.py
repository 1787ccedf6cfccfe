"""Builds a history from the runs on the service, scheduled ones included. It only reads."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from copy import replace
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import batched, islice
from typing import NamedTuple

from uip_evalsync.backends.base import Row
from uip_evalsync.client.session import Session, wait_for_result
from uip_evalsync.errors import EvalsyncError, ServiceError
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Live, PlanRequest, Process, parse_time
from uip_evalsync.pairing import pair_by_name
from uip_evalsync.runs.definitions import define_set
from uip_evalsync.runs.history.model import History, summarize_run
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.scores import SetResult, Trial
from uip_evalsync.runs.selection import SelectedSet, select_sets
from uip_evalsync.runs.service import rows
from uip_evalsync.runs.service.stored_sets import build_sets_request
from uip_evalsync.runs.trial_sanitizer import validate_trial
from uip_evalsync.sync.live.page_assembly import build_shape_error
from uip_evalsync.sync.live.paging import MAX_PAGES, verify_totals
from uip_evalsync.sync.live.processes import check_tenants, find_processes
from uip_evalsync.sync.live.references import LabelResolver, get_evaluator_ids
from uip_evalsync.sync.live.suite import build_live_object
from uip_evalsync.sync.plan.fetch import fetch_live_suites
from uip_evalsync.sync.plan.selection import check_selectors
from uip_evalsync.text.redaction import mask_text
from uip_evalsync.values import group_by

# These limit the results that are in memory at the same time.
_MAX_CONCURRENT_RUNS = 10
_MAX_CONCURRENT_SETS = 8


class _ListedRun(NamedTuple):
    """One row of the service's list of runs, without its results."""

    id: str
    set_id: str
    created_at: datetime
    state: Row

    def is_before(self, live_object: Live, key: str) -> bool:
        """Return whether the run started before the timestamp `key` of `live_object`, if any."""
        return self.created_at < (parse_time(live_object.handle.row.get(key)) or self.created_at)


def fetch_history(session: Session, request: PlanRequest, max_run_count: int) -> History:
    """Return the last `max_run_count` runs of each set of `request`, not counting partial ones."""
    target = session.backend.target
    if not session.backend.can_run_sets:
        hint = "use --backend http or uip"
        raise EvalsyncError(f"the {target.backend} backend has no runs", hint)
    selected_sets = select_sets(request)
    sets_request = build_sets_request(selected_sets)
    check_tenants(sets_request.manifests, target)
    processes = find_processes(session, sets_request.manifests, ())
    tasks = [session.submit_task(partial(_list_runs, session, process)) for process in processes]
    jobs = list(zip(sets_request.manifests, processes, strict=True))
    suites = fetch_live_suites(session, sets_request, jobs)
    check_selectors(request, suites)
    verify_totals(session)
    history = History()
    sets_by_path = group_by(selected_sets, lambda selected_set: selected_set.manifest.path)
    readers = []
    for (manifest, process), suite, task in zip(jobs, suites, tasks, strict=True):
        runs_by_set = group_by(wait_for_result(task), lambda run: run.set_id)
        live_sets = {live_set.name: live_set for live_set in reversed(suite.eval_sets or ())}
        evaluators = {evaluator.handle.label: evaluator for evaluator in suite.evaluators or ()}
        for selected_set in sets_by_path[manifest.path]:
            name, old_name = selected_set.eval_set.name, selected_set.eval_set.renamed_from
            if live_set := live_sets.get(name) or live_sets.get(old_name or name):
                runs = iter(runs_by_set.get(live_set.id.lower(), ()))
                reader = _SetReader(session, selected_set, process, live_set, evaluators, runs)
                readers.append(reader)
            else:
                history.warnings.append(f"eval set {name!r} is not on the service")
    for group in batched(readers, _MAX_CONCURRENT_SETS, strict=False):
        for reader in group:
            reader.request_results(max_run_count)
        for reader in group:
            reader.add_runs(history, max_run_count)
    return history


def _list_runs(session: Session, process: Process) -> list[_ListedRun]:
    """Return all runs of `process`, newest first. The service's own order is unknown."""
    runs: dict[str, _ListedRun] = {}
    offset, limit = 0, session.backend.page_size
    for _ in range(MAX_PAGES):
        page = session.call_with_retries(session.backend.fetch_run_page, process, offset, limit)
        previous_count = len(runs)
        runs |= {run.id: run for run in map(_parse_listed_run, page.rows)}
        offset += len(page.rows)
        if len(runs) == previous_count:
            # A repeated page is the whole list, unless it is full or the total is larger.
            if page.rows and (len(page.rows) == limit or (page.total or 0) > len(runs)):
                break
            return sorted(runs.values(), key=lambda run: run.created_at, reverse=True)
    raise ServiceError(
        "the service's list of runs is not paged as expected, so the latest may be missing",
        "`evalsync doctor --learn FILE` writes an API profile with its paging",
    )


def _parse_listed_run(state: Row) -> _ListedRun:
    run_id = rows.get_member(state, "id", "evalSetRunId")
    created_at = parse_time(rows.get_member(state, "createdAt"))
    if not (type(run_id) is str and created_at):
        raise build_shape_error("run", "one has no id or no createdAt")
    return _ListedRun(run_id, str(rows.get_member(state, "evalSetId")).lower(), created_at, state)


@dataclass
class _SetReader:
    """Converts the runs of `live_set`, whose cases and evaluators may have changed since."""

    session: Session
    selected_set: SelectedSet
    process: Process
    live_set: Live
    evaluators: dict[str, Live]
    """All evaluators of the process, by label."""
    runs: Iterator[_ListedRun]
    """The runs whose results have not been requested, newest first."""
    _tasks: deque[tuple[_ListedRun, Future[list[Row]]]] = field(default_factory=deque)

    def request_results(self, max_run_count: int) -> None:
        """Start to fetch the results of the next finished `runs`, up to `max_run_count`."""
        finished_runs = (run for run in self.runs if rows.get_run_status(run.state).has_ended)
        for run in islice(finished_runs, min(max_run_count, _MAX_CONCURRENT_RUNS)):
            task = self.session.submit_task(partial(self._fetch_results, run.id))
            self._tasks.append((run, task))

    def add_runs(self, history: History, max_run_count: int) -> None:
        """Add the requested runs, and older ones, to `history` until it has `max_run_count`."""
        session, manifest = self.session, self.selected_set.manifest
        name, target = self.selected_set.eval_set.name, session.backend.target
        process_name = str(manifest.process)
        set_history = history.get_set(name, process_name, manifest.environment, target.location)
        while self._tasks:
            listed_run, task = self._tasks.popleft()
            result = self._build_result(listed_run, wait_for_result(task))
            if result.error and result.is_partial and not set_history.latest_result:
                subject = f"run {listed_run.id}, of a part of {name!r}"
                history.warnings.append(f"{subject}, failed: {result.error}")
            run = Run(target.backend, target.location, (result,), listed_run.created_at)
            set_history.add_older_run(summarize_run(run), 0, listed_run.id, partial(replace, run))
            session.report_progress("Reading runs", len(set_history.runs), max_run_count)
            if len(set_history.runs) == max_run_count:
                self._tasks.clear()
            elif not self._tasks:
                self.request_results(max_run_count)

    def _fetch_results(self, run_id: str) -> list[Row]:
        """Fetch the result rows of the run `run_id`, with retries."""
        list_results = self.session.backend.list_run_results
        return self.session.call_with_retries(list_results, self.process, run_id)

    def _build_result(self, run: _ListedRun, results: list[Row]) -> SetResult:
        """Return the set with a case and its trial for each of `results`, the rows of `run`."""
        live_cases = self.live_set.evaluations or ()
        is_completed = rows.get_run_status(run.state) is rows.RunStatus.COMPLETED
        required_cases = [case for case in live_cases if not run.is_before(case, "createdAt")]
        # A run that failed before it had any result is assumed to be of the whole set.
        cases = self._find_cases(results) if results or is_completed else required_cases
        id_counts = Counter(case.id for case in cases)
        result_ids = (rows.get_evaluation_identity(row)[0] for row in results)
        is_complete = (
            set(id_counts.values()) == {1}
            and all(case.id in id_counts for case in required_cases)
            and set(map(rows.derive_copy_id, id_counts)).isdisjoint(result_ids)
        )
        names_by_id, definition = self._define_set(run, results, cases)
        trials = [rows.parse_trial(row, names_by_id) for row in results] or [Trial()] * len(cases)
        case_results = tuple(
            replace(case, trials=(validate_trial(trial, case, definition),))
            for case, trial in zip(definition.cases, trials, strict=True)
        )
        error = rows.describe_run_error(
            run.state,
            trials,
            has_all_rows=is_complete,
            # An evaluator may have been deleted or edited since it computed a metric.
            has_metric=bool(definition.metrics) or any(trial.predictions for trial in trials),
        )
        return replace(
            definition,
            cases=case_results,
            is_partial=not (is_complete and required_cases),
            run_id=run.id,
            error=mask_text(error),
        )

    def _find_cases(self, results: list[Row]) -> list[Live]:
        """Return the evaluation of each of `results`, as it was then if that has a snapshot."""
        live_cases = self.live_set.evaluations or ()
        rows_by_id = {case.id.lower(): case.handle.row for case in live_cases}
        rows_by_name = {case.name: case.handle.row for case in live_cases}
        labels, cases = LabelResolver(self.evaluators.values(), None), []
        for result in results:
            case_id, name = rows.get_evaluation_identity(result)
            deleted_row = {"id": case_id or name, "name": name}
            row = rows_by_id.get(case_id) or rows_by_name.get(name) or deleted_row
            if type(snapshot := rows.get_member(result, "evalSnapshot")) is dict:
                row = row | snapshot | {"id": row["id"], "name": row["name"]}
            cases.append(build_live_object(self.session.backend, Kind.EVALUATION, row, labels))
        return cases

    def _define_set(
        self, run: _ListedRun, results: list[Row], cases: list[Live]
    ) -> tuple[dict[str, str], SetResult]:
        """Return the evaluators' names by id, and the set of `cases` as `run` scored it."""
        scoring_ids = {key for row in results for key, _ in rows.list_score_entries(row)}
        names_by_id = {key: f"deleted evaluator {key:.8}" for key in scoring_ids}
        for name, stored_evaluator in self.evaluators.items():
            names_by_id |= dict.fromkeys(get_evaluator_ids(stored_evaluator.handle.row), name)
        names = {names_by_id[key] for key in scoring_ids}
        if not (names and run.is_before(self.live_set, "updatedAt")):
            names |= self.evaluators.keys() & self.live_set.fields.get("evaluatorRefs", ())
        live_fields = {name: evaluator.fields for name, evaluator in self.evaluators.items()}
        fields = {name: live_fields.get(name, {}) for name in sorted(names)}
        # The manifest has the tags and known failures.
        pairs = pair_by_name(cases, self.selected_set.eval_set.evaluations or ()).pairs
        merged_cases = [
            declaration._replace(fields=case.fields) if declaration else case
            for case, declaration in pairs
        ]
        definition = define_set(self.selected_set, merged_cases, fields)
        evaluators = []
        for evaluator in definition.evaluators:
            live_evaluator = self.evaluators.get(evaluator.name)
            if live_evaluator and run.is_before(live_evaluator, "updatedAt"):
                evaluator = replace(evaluator, fingerprint="earlier")
            evaluators.append(evaluator)
        return names_by_id, replace(definition, evaluators=tuple(evaluators))
