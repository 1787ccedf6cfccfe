"""Keep UiPath evaluators, eval sets and evaluations in git. `api/` has the functions.

The imports are lazy, so that `evalsync --help` loads little more than click.
"""

lazy from uip_evalsync.api.connection import connect, diagnose
lazy from uip_evalsync.api.history import scores, scores_from_service
lazy from uip_evalsync.api.manifests import (
    export,
    import_project,
    load,
    save,
    save_folder,
    validate,
)
lazy from uip_evalsync.api.plans import apply, find_last_backups, plan, plan_undo
lazy from uip_evalsync.api.pulls import pull, pull_folder, pull_set, pull_update
lazy from uip_evalsync.api.runs import plan_run, run, run_project
lazy from uip_evalsync.backends.base import Backend
lazy from uip_evalsync.errors import EvalsyncError, ManifestError, Problem, Refused, ServiceError
lazy from uip_evalsync.kinds import Kind
lazy from uip_evalsync.model.objects import Manifest, Process
lazy from uip_evalsync.model.plans import ABSENT, Action, Change, Difference, Plan
lazy from uip_evalsync.model.results import Outcome, Result, Status
lazy from uip_evalsync.runs.history.model import History
lazy from uip_evalsync.runs.model import Run

__version__ = "0.3.0"

__all__ = [
    "ABSENT",
    "Action",
    "Backend",
    "Change",
    "Difference",
    "EvalsyncError",
    "History",
    "Kind",
    "Manifest",
    "ManifestError",
    "Outcome",
    "Plan",
    "Problem",
    "Process",
    "Refused",
    "Result",
    "Run",
    "ServiceError",
    "Status",
    "apply",
    "connect",
    "diagnose",
    "export",
    "find_last_backups",
    "import_project",
    "load",
    "plan",
    "plan_run",
    "plan_undo",
    "pull",
    "pull_folder",
    "pull_set",
    "pull_update",
    "run",
    "run_project",
    "save",
    "save_folder",
    "scores",
    "scores_from_service",
    "validate",
]
