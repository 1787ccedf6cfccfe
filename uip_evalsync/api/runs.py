"""Runs eval sets, and gates on their scores."""

import threading
from collections.abc import Iterable
from pathlib import Path

from uip_evalsync import garbage_collection
from uip_evalsync.api.arguments import StrPath, build_request
from uip_evalsync.backends.base import Backend, Progress
from uip_evalsync.client.session import Session
from uip_evalsync.model.objects import Manifest
from uip_evalsync.runs.settings import DEFAULT_TIMEOUT_MINUTES, DEFAULT_TOLERANCE, RunSettings
lazy from uip_evalsync.runs.model import Run
lazy from uip_evalsync.runs.sdk.agents import run_agents
lazy from uip_evalsync.runs.selection import select_sets
lazy from uip_evalsync.runs.service import stored_sets
lazy from uip_evalsync.runs.service.runner import run_stored_sets


def run_project(
    manifests: Iterable[Manifest],
    project: StrPath | None = None,
    *,
    entrypoint: str | None = None,
    install: bool = False,
    skip_unsupported: bool = False,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
    tags: Iterable[str] = (),
    last_failed: bool = False,
    base: StrPath | None = None,
    baseline: StrPath | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    repeat: int = 1,
    retries: int = 0,
    max_reruns: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_MINUTES,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run the code in `project`, or each manifest's agent, with UiPath's SDK. Check `ok`.

    `base` is a git ref or a directory, `baseline` an earlier run's JSON, and `timeout` in minutes.
    `install` first creates each agent's `.venv` with uv.
    """
    settings = RunSettings(
        base=None if base is None else str(base),
        baseline=None if baseline is None else Path(baseline),
        tolerance=tolerance,
        repeat=repeat,
        retries=retries,
        max_reruns=max_reruns,
        timeout=timeout,
        project=None if project is None else Path(project),
        entrypoint=entrypoint,
        install=install,
        skip_unsupported=skip_unsupported,
    )
    request = build_request(manifests, targets, excludes)
    selected_sets = select_sets(request, tags, last_failed)
    return run_agents(request, selected_sets, settings, parallelism, progress or (lambda *_: None))


@garbage_collection.pause_collection()
def plan_run(
    manifests: Iterable[Manifest],
    backend: Backend,
    *,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
    tags: Iterable[str] = (),
    last_failed: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> stored_sets.RunPlan:
    """Return the stored sets of `manifests` for `run`, and their billed `jobs`. Write nothing.

    Raise Refused if a set differs from its manifest.
    """
    request = build_request(manifests, targets, excludes)
    with Session(backend, parallelism, progress) as session:
        return stored_sets.plan_run(session, request, select_sets(request, tags, last_failed))


def run(
    plan: stored_sets.RunPlan,
    backend: Backend,
    *,
    baseline: StrPath | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    repeat: int = 1,
    retries: int = 0,
    max_reruns: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_MINUTES,
    recheck: bool = True,
    parallelism: int | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Run:
    """Start the billed jobs of `plan`, and wait for their scores. Check `ok` on the result.

    With a `baseline`, up to `max_reruns` more jobs confirm regressions. Disable `recheck` only for
    a plan that was just made. Setting `stop` ends the polling.
    """
    baseline_path = None if baseline is None else Path(baseline)
    settings = RunSettings(baseline_path, tolerance, repeat, retries, max_reruns, timeout)
    with Session(backend, parallelism, progress, stop) as session:
        return run_stored_sets(session, plan, settings, recheck)
