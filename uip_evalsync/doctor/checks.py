"""Runs the checks in order, and skips those that depend on one that failed."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from uip_evalsync.backends.base import Backend, Collection
from uip_evalsync.backends.settings import API_PROFILE_NAME
from uip_evalsync.client.session import Session
from uip_evalsync.doctor.checklist import BUG_REPORT_HINT, Checklist
from uip_evalsync.doctor.write_checks import run_write_checks
from uip_evalsync.errors import EvalsyncError, ManifestError, ServiceError, SignInError
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.model.objects import Manifest, Process
from uip_evalsync.sync.live.paging import Rows, read_collections
from uip_evalsync.sync.live.processes import assign_workload_id, check_tenants, resolve_process
from uip_evalsync.sync.live.suite import build_live_suite, get_collection, list_top_collections
from uip_evalsync.text.wording import format_count

type Subject = Manifest | Process
"""A process to check, from a manifest or from flags."""
_SKIPPED_REASON = "not tried until the checks above pass"
_DEFAULT_FIXES = {
    "http": "run `evalsync doctor --learn api-profile.yaml` at the repository's root, or put your "
    "team's API profile there; check the process and the tenant, or use --backend uip",
    "uip": f"check the process and the tenant, update `uip`, or use --backend http; "
    f"{BUG_REPORT_HINT}",
}


def run_checks(
    checklist: Checklist,
    load_subjects: Callable[[], Sequence[Subject]],
    connect_backend: Callable[[], Backend],
    parallelism: int | None,
    should_check_writes: bool,
    learn_profile: Callable[[Checklist, Session, Process], None] | None = None,
) -> None:
    """Report each check on `checklist`. If all pass, call `learn_profile` with a process."""
    subjects = _load_subjects(checklist, load_subjects)
    process = None
    if backend := _connect_backend(checklist, connect_backend):
        with backend, Session(backend, parallelism) as session:
            if checklist.run_check("sign-in", _check_sign_in, session, subjects):
                processes = [_check_process(checklist, session, subject) for subject in subjects]
                # The remaining checks are about the service, so one process is enough.
                process = next(filter(None, processes), None)
            if should_check_writes and process:
                run_write_checks(checklist, session, process)
            if learn_profile and process and not checklist.failure_count:
                learn_profile(checklist, session, process)
                return
    if learn_profile:
        checklist.add_skip("learning", _SKIPPED_REASON)
    elif not (should_check_writes and process):
        checklist.add_skip(
            "writes", _SKIPPED_REASON if should_check_writes else "--write tests them"
        )


def _load_subjects(
    checklist: Checklist, load_subjects: Callable[[], Sequence[Subject]]
) -> list[Subject]:
    """Return the result of `load_subjects`, or report its error on `checklist` and return []."""
    try:
        return list(load_subjects())
    except ManifestError as error:
        # The problems themselves may quote prompts and test data.
        count_text = format_count(len(error.problems), "error")
        message = f"{count_text}, the first at {error.problems[0].place}"
        fix = "`evalsync validate`, with the same paths, --env and --var, shows them"
    except EvalsyncError as error:
        message = error.message
        fix = "; or ".join(filter(None, (error.hint, "name a process with --process and --folder")))
    checklist.add_failure("manifests", EvalsyncError(message, fix))
    return []


def _connect_backend(
    checklist: Checklist, connect_backend: Callable[[], Backend]
) -> Backend | None:
    """Return the backend from `connect_backend`, or None, and report it on `checklist`."""
    try:
        backend = connect_backend()
    except EvalsyncError as error:
        checklist.default_fix = "set that up, or choose another --backend"
        checklist.add_failure("sign-in" if isinstance(error, SignInError) else "settings", error)
        return None
    checklist.default_fix = _DEFAULT_FIXES.get(backend.target.backend, BUG_REPORT_HINT)
    checklist.add_pass("settings", str(backend.target))
    if backend.api_profile:
        checklist.add_pass("API profile", str(backend.api_profile))
    elif backend.target.backend == "http":
        reason = f"none is named, and the repository's root has no {API_PROFILE_NAME}"
        checklist.add_note("API profile", f"{reason}, so the routes are guesses")
    return backend


def _check_sign_in(session: Session, subjects: Sequence[Subject]) -> str:
    """Describe the credentials of `session`. Raise ServiceError if they are rejected."""
    try:
        return session.call_with_retries(session.backend.check_sign_in)
    except ServiceError:
        # A token may be valid only for evaluations, which suffices if the process has a key.
        if keys := [process.key for process in map(_get_process, subjects) if process.key]:
            with suppress(ServiceError):
                session.backend.fetch_page(Collection(keys[0], Kind.EVALUATOR), 0, 1)
                return "accepted for evaluations, but not to find a process by name"
        raise


def _check_process(checklist: Checklist, session: Session, subject: Subject) -> Process | None:
    """Return the resolved process of `subject`, or None if it or a collection is unreadable."""
    try:
        if isinstance(subject, Manifest):
            check_tenants([subject], session.backend.target)
        process = resolve_process(session, _get_process(subject))
    except EvalsyncError as error:
        checklist.add_failure("process", error)
        return None
    if process.name:
        checklist.add_pass("process", f"{process} has the key {process.key}")
    else:
        checklist.add_note("process", f"{process} is given by key, so is not looked up")

    rows: Rows = {collection: [] for collection in list_top_collections(process.key)}
    has_failed = False
    for kind, spec in KINDS.items():
        set_ids = [row["id"] for row in rows[Collection(process.key, Kind.EVAL_SET)]]
        if kind is Kind.EVALUATION and not set_ids:
            checklist.add_skip("evaluations", "no eval set was found to read them in")
            continue
        collection = get_collection(process.key, kind, *set_ids[:1])
        try:
            new_rows = rows | read_collections(session, [collection])
            # Raises ServiceError for rows of an unknown shape.
            live_suite = build_live_suite(session.backend, process.key, new_rows)
        except ServiceError as error:
            checklist.add_failure(f"{spec.noun}s", error)
            if isinstance(error, SignInError):
                return None
            has_failed = True
        else:
            rows, scope = new_rows, " in the first set" if collection.set_id else ""
            count_text = format_count(len(rows[collection]), spec.noun)
            checklist.add_pass(f"{spec.noun}s", f"read {count_text}{scope}")
    return None if has_failed else assign_workload_id(process, live_suite)


def _get_process(subject: Subject) -> Process:
    return subject.process if isinstance(subject, Manifest) else subject
