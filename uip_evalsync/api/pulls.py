"""Reads live objects into manifests and their files."""

from collections.abc import Iterable

from uip_evalsync import garbage_collection
from uip_evalsync.api.arguments import build_request
from uip_evalsync.backends.base import Backend, Progress
from uip_evalsync.client.session import Session
from uip_evalsync.manifest.builder import normalize_folder_path
from uip_evalsync.model.objects import Manifest, Process
lazy from uip_evalsync.sync.pull import adoption
lazy from uip_evalsync.sync.pull.adoption import PulledFolder, PulledProcess, PulledSet
lazy from uip_evalsync.sync.pull.update import Update, update_files


@garbage_collection.pause_collection()
def pull(
    process: Process,
    backend: Backend,
    *,
    allow_secrets: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> PulledProcess:
    """Return the live objects of `process` as a suite, for `save`.

    Without `allow_secrets`, raise Refused if they contain a secret.
    """
    with Session(backend, parallelism, progress) as session:
        return adoption.pull_process(session, process, allow_secrets)


@garbage_collection.pause_collection()
def pull_folder(
    folder: str,
    backend: Backend,
    *,
    allow_secrets: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> PulledFolder:
    """Return each process in the Orchestrator `folder` that has objects, for `save_folder`.

    Without `allow_secrets`, raise Refused if any of them contains a secret.
    """
    with Session(backend, parallelism, progress) as session:
        return adoption.pull_processes(session, normalize_folder_path(folder), allow_secrets)


def pull_set(
    manifest: Manifest,
    set_name: str,
    backend: Backend,
    *,
    allow_secrets: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> PulledSet:
    """Return the live evaluations of the set `set_name` that `manifest` does not declare.

    Without `allow_secrets`, raise Refused if they contain a secret.
    """
    with Session(backend, parallelism, progress) as session:
        return adoption.pull_set(session, manifest, set_name, allow_secrets)


@garbage_collection.pause_collection()
def pull_update(
    manifests: Iterable[Manifest],
    backend: Backend,
    *,
    prune: bool = False,
    force: bool = False,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
    allow_secrets: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> Update:
    """Write edits on the service into the files of `manifests`. Check the result's `unwritten`.

    Without `force`, raise Refused if a file to be changed is uncommitted or untracked.
    Without `allow_secrets`, an edit that contains a secret is left in `unwritten`.
    """
    request = build_request(manifests, targets, excludes, prune)
    with Session(backend, parallelism, progress) as session:
        return update_files(session, request, force=force, allow_secrets=allow_secrets)
