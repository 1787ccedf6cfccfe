"""Opens a backend, and checks the connection to its service."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from uip_evalsync.api.arguments import StrPath
from uip_evalsync.api.manifests import load, validate
from uip_evalsync.backends.base import Backend, Progress
from uip_evalsync.backends.connect import open_backend
from uip_evalsync.backends.settings import read_settings
from uip_evalsync.errors import EvalsyncError, ManifestError
from uip_evalsync.model.objects import Manifest, Process
from uip_evalsync.text.wording import format_list
lazy from uip_evalsync.doctor.checklist import Checklist, CheckResult
lazy from uip_evalsync.doctor.checks import run_checks
lazy from uip_evalsync.learning.learn import learn_profile


def connect(
    backend: str | None = None,
    *,
    url: str | None = None,
    tenant: str | None = None,
    api_profile: StrPath | None = None,
    paths: Iterable[StrPath] = (),
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> Backend:
    """Open `backend`, which is `http`, `uip` or `local`, to be used in a `with` block.

    Credentials and omitted settings come from the environment. The last default for `api_profile`
    is api-profile.yaml in the repository of `paths`, or of the current directory. `parallelism`
    and `progress` apply to every function that is passed this backend, unless it overrides them.
    `progress` is called with the name of a stage, its completed steps, and its steps known so far.
    """
    profile = Path(api_profile) if api_profile else None
    client = open_backend(read_settings(backend, url, tenant, profile, map(Path, paths)))
    client.parallelism, client.progress = parallelism, progress
    return client


def diagnose(
    *paths: StrPath,
    env: str | None = None,
    variables: Mapping[str, str] | None = None,
    process: Process | None = None,
    connect: Callable[[], Backend] = connect,
    write: bool = False,
    learn: StrPath | None = None,
    parallelism: int | None = None,
    on_check: Callable[[CheckResult], None],
) -> int:
    """Check access to the processes of `paths`, or to `process`. Return the failure count.

    `connect` opens the backend, and `on_check` is called with the result of each check.
    `learn` is the API profile's output path, and requires `connect` to return the uip backend.
    """

    def load_subjects() -> tuple[Manifest | Process, ...]:
        if process:
            return (process,)
        try:
            return load(*paths, env=env, variables=variables)
        except ManifestError:
            # If this passes, only `env` was missing.
            manifests = validate(*paths, env=env, variables=variables)
        environments = dict.fromkeys(manifest.environment for manifest in manifests)
        names = format_list(filter(None, environments))
        raise EvalsyncError("an environment is needed", f"choose one with --env: {names}")

    checklist = Checklist(on_check)
    learn_step = partial(learn_profile, Path(learn)) if learn else None
    run_checks(checklist, load_subjects, connect, parallelism, write, learn_step)
    return checklist.failure_count
