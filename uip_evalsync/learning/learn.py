"""Runs the probes, writes the API profile, and reports the outcome on the doctor's checklist."""

from contextlib import suppress
from copy import replace
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

from uip_evalsync.backends.base import Backend
from uip_evalsync.backends.http.templates import find_placeholders
from uip_evalsync.backends.http_errors import RejectedError
from uip_evalsync.backends.settings import (
    API_PROFILE_NAME,
    find_api_profile,
    read_settings,
    read_tenant_id,
)
from uip_evalsync.backends.uip.backend import UipBackend
from uip_evalsync.client.session import Session
from uip_evalsync.doctor.checklist import BUG_REPORT_HINT, Checklist
from uip_evalsync.errors import EvalsyncError, NotFoundError
from uip_evalsync.files import is_regular_file, load_schema, path_exists, write_file
from uip_evalsync.learning.inference import InexpressibleError
from uip_evalsync.learning.probes import Probe, Prober
from uip_evalsync.learning.profile import build_profile
from uip_evalsync.manifest.write.yaml_writer import dump_yaml
from uip_evalsync.model.objects import Process
from uip_evalsync.sources.yaml_parser import read_plain_yaml
from uip_evalsync.values import JsonObject

_USE_UIP_HINT = f"no profile was written: use --backend uip, and {BUG_REPORT_HINT}"
_HEADER = """\
# An API profile for evalsync's http backend, written by `evalsync doctor --learn` from the requests
# that `uip` made. It holds no host, id or credential, so it can be committed for every tenant.
"""


def connect_for_learning(url: str | None = None, tenant: str | None = None) -> Backend:
    """Open the uip backend for `url` and `tenant`, without the profile, which may not exist."""
    return UipBackend(replace(read_settings("uip", url, tenant), api_profile=None))


def learn_profile(path: Path, checklist: Checklist, session: Session, process: Process) -> None:
    """Learn a profile in `process`, and write it to `path`. `session` has already made a read."""
    try:
        _check_file_replaceable(path)
        probes = _run_probes(checklist, session, process)
        target = session.backend.target
        organization = unquote(target.location.rpartition("/")[0].rpartition("/")[2])
        markers = {"tenant": target.tenant, "organization": organization}
        markers["tenantId"] = read_tenant_id()
        names = [process.name, process.folder, f"{organization}/{target.tenant}", *markers.values()]
        profile, guessed_routes = build_profile(probes, markers, names)
        notes = "".join(f"# Not recorded, so a guess: {route}\n" for route in guessed_routes)
        write_file(path, _HEADER + notes + dump_yaml(profile))
    except EvalsyncError as error:
        if isinstance(error, InexpressibleError):
            error = EvalsyncError(error.message, _USE_UIP_HINT, error.details)
        checklist.add_failure("learning", error)
    else:
        _report_profile(checklist, profile, guessed_routes, path)


def _check_file_replaceable(path: Path) -> None:
    """Raise if `path` has content other than a profile, so that a typo overwrites no manifest."""
    if not path_exists(path) or (is_regular_file(path) and path.stat().st_size == 0):
        return
    with suppress(EvalsyncError):
        values, _ = read_plain_yaml(path)
        if type(values) is dict and set(values) <= set(load_schema("api-profile")["properties"]):
            return
    hint = "name another file, or remove that one"
    raise EvalsyncError(f"{path} exists, and is not an API profile", hint)


def _run_probes(checklist: Checklist, session: Session, process: Process) -> list[Probe]:
    """Return the probes of all routes in `process`, and delete their scratch objects."""
    backend = session.backend
    if not isinstance(backend, UipBackend):
        raise EvalsyncError("learning needs `uip`", "connect with the uip backend")
    if not backend.can_read_all_fields:
        raise InexpressibleError(f"`uip` cannot be recorded: {backend.unrecorded_reason}")
    prober = Prober(backend, session, process)
    checklist.add_note(
        "learning",
        f"will create, update and delete 2 evaluators, 2 eval sets and 3 evaluations, named "
        f"{prober.name_prefix}-N. Requests for schedules and runs are blocked, so none is billed",
    )
    try:
        if process.workload_id == process.key:
            # Equal markers are ambiguous, so first try a distinct workloadId.
            prober.process = replace(process, workload_id=str(uuid4()))
            try:
                return prober.probe_routes()
            except RejectedError, NotFoundError:
                if prober.probes:
                    raise
            prober.process = process
        return prober.probe_routes()
    finally:
        checklist.run_check("clean-up", prober.delete_all_objects)


def _report_profile(
    checklist: Checklist, profile: JsonObject, guessed_routes: list[str], path: Path
) -> None:
    """Report `profile`, its `guessed_routes` and its `path` on `checklist`."""
    checklist.add_pass("routes", f"they start with {profile['prefix']}")
    if criteria_key := profile["criteriaKey"]:
        checklist.add_pass("criteriaKey", f"a run looks criteria up by the {criteria_key}")
    else:
        checklist.add_skip("criteriaKey", "no runs.start request showed it")
    if "tenantId" in find_placeholders(profile):
        hint = "for http to send the tenant's GUID, set UIPATH_TENANT_ID; otherwise it is omitted"
        checklist.add_note("tenantId", hint)
    for route in guessed_routes:
        reason = "not recorded, since `uip` sends it only for existing objects, so it is a guess"
        checklist.add_skip(route, reason)
    checklist.add_pass("profile", f"wrote {path}")
    if (default_profile := find_api_profile()) and default_profile.samefile(path):
        hint = "commit it: every command in this repository uses it, with either backend"
    else:
        hint = f"commit it as {API_PROFILE_NAME} at the repository's root, or pass --api-profile"
    checklist.add_note("next step", hint)
