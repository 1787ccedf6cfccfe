"""Checks each manifest's tenant against the target, and resolves its process."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from uip_evalsync.client.session import Session, wait_for_result
from uip_evalsync.errors import ManifestError, NotFoundError, Problem
from uip_evalsync.manifest.load import describe_duplicate_process
from uip_evalsync.model.objects import Live, Manifest, Process, Suite, Target

_NO_WORKLOAD = "00000000-0000-0000-0000-000000000000"


def check_tenants(manifests: Sequence[Manifest], target: Target) -> None:
    """Raise `ManifestError` for each of `manifests` whose tenant is not that of `target`."""
    problems = [
        Problem(
            manifest.get_location(None, ("tenant",)),
            f"this manifest is for the tenant {manifest.tenant!r}, but the run is against {target}",
            "choose the right --env, or the right tenant with UIPATH_URL or --tenant",
        )
        for manifest in manifests
        if manifest.tenant and manifest.tenant.casefold() != target.tenant.casefold()
    ]
    if problems and not target.accepts_any_tenant:
        raise ManifestError(*problems)


def resolve_process(session: Session, process: Process) -> Process:
    """Return `process` with its key and folder key, looking them up if necessary."""
    if not process.key:
        find_process = session.backend.find_process
        match = session.call_with_retries(find_process, process.name, process.folder)
        process = replace(process, key=match.key, folder_key=match.folder_key)
    session.backend.register_process(process)
    return process


def find_processes(
    session: Session,
    selected_manifests: Sequence[Manifest],
    unselected_manifests: Sequence[Manifest],
) -> list[Process]:
    """Return the processes of `selected_manifests`. Raise if two resolve to one process."""
    # Two different names are two processes, but a name and a key may be one.
    has_any_key = any(manifest.process.key for manifest in selected_manifests)
    possible_duplicates = [
        manifest for manifest in unselected_manifests if has_any_key or manifest.process.key
    ]
    manifests = [*selected_manifests, *possible_duplicates]
    processes = [manifest.process for manifest in manifests]
    lookup_count = sum(not process.key for process in processes)
    session.log_expected_duration("Finding the processes", lookup_count)
    tasks = [
        session.submit_task(partial(resolve_process, session, process)) for process in processes
    ]
    manifests_by_key: dict[str, Manifest] = {}
    problems = []
    for index, (manifest, task) in enumerate(zip(manifests, tasks, strict=True)):
        try:
            key = wait_for_result(task).key
        except NotFoundError as error:
            hint, flag = error.hint, shlex.quote(f"--exclude=process/{manifest.process}")
            if len(selected_manifests) > 1:
                hint = f"{hint}; to continue with the other processes, pass {flag}"
            if index < len(selected_manifests):
                problems.append(
                    Problem(manifest.get_location(None, ("process",)), error.message, hint)
                )
            continue
        if manifests_by_key.setdefault(key, manifest) is not manifest:
            problems.append(describe_duplicate_process(manifest, manifests_by_key[key]))
    if problems:
        raise ManifestError(*problems)
    return [task.result() for task in tasks[: len(selected_manifests)]]


def assign_workload_id(process: Process, live_suite: Suite[Live]) -> Process:
    """Return `process` with a workloadId: its own, the most common in `live_suite`, or its key."""
    rows = (live_object.handle.row for live_object in live_suite.top_level)
    usage_counts = Counter(str(row.get("workloadId") or _NO_WORKLOAD) for row in rows)
    del usage_counts[_NO_WORKLOAD]
    most_common_id = max(usage_counts, key=usage_counts.__getitem__, default=process.key)
    return replace(process, workload_id=process.workload_id or most_common_id)
