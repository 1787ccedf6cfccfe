"""Reads scores over time. Nothing here starts a run."""

from collections.abc import Iterable
from pathlib import Path

from uip_evalsync.api.arguments import StrPath, build_request
from uip_evalsync.backends.base import Backend
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory
from uip_evalsync.model.objects import Manifest, PlanRequest
from uip_evalsync.runs.settings import DEFAULT_SERVICE_RUN_COUNT
from uip_evalsync.sync.plan.selection import parse_selector
lazy from uip_evalsync.client.session import Session
lazy from uip_evalsync.runs.history.files import read_history
lazy from uip_evalsync.runs.history.model import History, SetSummary
lazy from uip_evalsync.runs.history.service import fetch_history
lazy from uip_evalsync.runs.run_file import RUNS_DIRECTORY


def scores(
    *paths: StrPath,
    last: int | None = None,
    env: str | None = None,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
) -> History:
    """Return the history of the runs in `paths`, or else of the saved runs. Check `ok` on it.

    Each path is a run's JSON or a directory of them. `last` limits the runs of each set.
    """
    request = build_request((), targets, excludes)
    _check_arguments(request, last)
    if not (paths or is_directory(RUNS_DIRECTORY)):
        raise EvalsyncError(
            f"there is no run in {RUNS_DIRECTORY.as_posix()}",
            "`evalsync run` saves its runs there; or name run files, or pass --from-service",
        )

    def includes_set(summary: SetSummary) -> bool:
        process_names = (summary.process, summary.process.rpartition("/")[2])
        addresses = [("evalSet", summary.name), *(("process", name) for name in process_names)]
        is_target, is_excluded = (
            any(parse_selector(text).matches_any(addresses) for text in selectors)
            for selectors in (request.targets or ["evalSet/*"], request.excludes)
        )
        return is_target and not is_excluded and (not env or summary.environment == env)

    history = read_history(list(map(Path, paths)) or [RUNS_DIRECTORY], last, includes_set)
    if not history.sets:
        is_filtered = env or request.targets or request.excludes
        cause = "matches --env, --target and --exclude" if is_filtered else "could be read"
        raise EvalsyncError(f"no run {cause}", details=history.warnings)
    return history


def scores_from_service(
    manifests: Iterable[Manifest],
    backend: Backend,
    *,
    last: int = DEFAULT_SERVICE_RUN_COUNT,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
) -> History:
    """Return the history of the `last` runs of each set on the service. Check `ok` on it."""
    request = build_request(manifests, targets, excludes)
    _check_arguments(request, last)
    with Session(backend) as session:
        return fetch_history(session, request, last)


def _check_arguments(request: PlanRequest, last: int | None) -> None:
    if last is not None and last < 1:
        raise EvalsyncError(f"last must be at least 1, not {last}")
    for text in (*request.targets, *request.excludes):
        if parse_selector(text).kind not in ("process", "evalSet"):
            hint = "write process/GLOB or evalSet/GLOB"
            raise EvalsyncError(f"cannot select {text!r}: scores are of whole sets", hint)
