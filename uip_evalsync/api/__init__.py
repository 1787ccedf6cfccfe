"""The Python API: one function for each command. The CLI is built on it."""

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
