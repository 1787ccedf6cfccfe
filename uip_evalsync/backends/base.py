"""The backend interface: thread-safe single requests on rows in the service's format."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from uip_evalsync.errors import EvalsyncError, NotFoundError, ServiceError, TransientError
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Handle, Process, Target
from uip_evalsync.text.names import fold_name
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import Json, JsonObject

Row = JsonObject
"""An object in the service's format: camelCase keys, an `id`, and ids in its references."""
type Progress = Callable[[str, int, int], None]
"""Receives the stage's name, its completed step count and its step count so far."""


class Collection(NamedTuple):
    process_key: str
    kind: Kind
    set_id: str | None = None
    """Set for evaluations only. Schedules are listed for the whole process."""


class Page(NamedTuple):
    rows: list[Json]
    total: int | None = None
    """The row count of the whole collection, if the service reports it."""
    size: int = 0
    """The response size in bytes."""


class Backend(ABC):
    """The client of one service. It owns the connections, the options and the learned rate limit.

    Each method makes one attempt and raises ServiceError; the caller retries and pages.
    """

    target: Target
    api_profile: Path | None = None
    page_size: int = 100
    criteria_key: str | None = None
    """Which id keys a criteria map, `id` or `externalId`, if the API profile sets it."""
    can_read_all_fields: bool = True
    """False if `build_handle` may report fields as unread or inexact."""
    can_write_all_fields: bool = True
    """False if `get_unsupported_reason` may return a reason."""
    seconds_per_call: float = 0.0
    """A fixed cost per call, used to announce long operations."""
    max_concurrency: int = 64
    """The backend's own cap on concurrent requests."""
    needs_first_call: bool = False
    """True while the backend serializes its calls, until one of them has succeeded."""
    can_run_sets: bool = True
    """False if the methods for runs are not implemented."""
    max_partial_run_size: int = 0
    """The maximum number of evaluations in one `start_partial_run`, or 0 for no limit."""
    parallelism: int | None = None
    """The user's cap on concurrent requests."""
    progress: Progress | None = None
    rate_limit_estimator: Any = None
    """Set by the first `Session`, so that an apply starts with the limit that its plan learned."""

    def find_process(self, name: str, folder: str) -> Process:
        """Return the process `name` in `folder`, with its keys, or raise NotFoundError."""
        return select_process(name, folder, self.list_processes(folder))

    @abstractmethod
    def list_processes(self, folder: str) -> list[Process]:
        """Return the processes of the Orchestrator folder `folder`, with their keys."""

    @abstractmethod
    def fetch_page(self, collection: Collection, offset: int, limit: int) -> Page:
        """Return up to `limit` rows of `collection`, starting at `offset`."""

    @abstractmethod
    def get_object(self, collection: Collection, object_id: str) -> Row:
        """Return the current row of `object_id`. Raise NotFoundError if it no longer exists."""

    @abstractmethod
    def create_object(self, collection: Collection, body: Row) -> Row:
        """Create `body`, and return a row with at least its `id` and any `externalId`."""

    @abstractmethod
    def update_object(self, collection: Collection, row: Row, changes: Row) -> Row | None:
        """Write `changes` to the object that was read as `row`, keeping all its other fields.

        Return the object as it was stored, if the response has it.
        """

    @abstractmethod
    def set_paused(self, collection: Collection, schedule_id: str, is_paused: bool) -> None:
        """Pause the schedule `schedule_id` if `is_paused`, and otherwise resume it."""

    @abstractmethod
    def delete_object(self, collection: Collection, object_id: str) -> None:
        """Delete the object `object_id` from `collection`."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections and child processes."""

    def check_run(self, process: Process, eval_set: Row, evaluations: list[Row]) -> None:
        """Raise ServiceError if a run of `eval_set` would ignore its criteria. Start nothing."""
        return

    def start_run(
        self, process: Process, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> str:
        """Start a billed job for each of `evaluations`, and return the run's id. Not idempotent."""
        raise NotImplementedError

    def can_run_alone(self, evaluation: Row) -> bool:
        """Return whether `start_partial_run` would score `evaluation` as a run of its set does."""
        return True

    def start_partial_run(
        self, process: Process, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> str:
        """Like `start_run`, but `evaluators` or `evaluations` are a subset of `eval_set`'s."""
        return self.start_run(process, eval_set, evaluators, evaluations)

    def get_run_state(self, process: Process, run_id: str) -> Row:
        """Return the row of the run `run_id` of `process`, with its status."""
        raise NotImplementedError

    def list_run_results(self, process: Process, run_id: str) -> list[Row]:
        """Return a result row for each evaluation of the run `run_id` of `process`."""
        raise NotImplementedError

    def fetch_run_page(self, process: Process, offset: int, limit: int) -> Page:
        """Return a page of the runs of all the sets of `process`. Their order is unknown."""
        raise NotImplementedError

    def register_process(self, process: Process) -> None:
        """Register `process`, with its keys, before any request for its collections."""
        return

    def build_handle(self, kind: Kind, row: Row) -> Handle:
        """Return the handle of `row`, which lists the fields that this backend cannot read."""
        return Handle(row["id"], row)

    def get_unsupported_reason(self, kind: Kind, body: Row, *, is_create: bool) -> str:
        """Return why this backend cannot write `body`, or an empty string if it can."""
        return ""

    def check_sign_in(self) -> str:
        """Describe the credentials. Raise ServiceError if the tenant rejects them."""
        return "none is needed"

    def _fetch_created_row(self, collection: Collection, object_id: str) -> Row:
        """Return the row of the new `object_id`, whose create response lacked the `externalId`."""
        try:
            return self.get_object(collection, object_id)
        except ServiceError as error:
            # The object exists, so the caller must look it up and not report a failure.
            raise TransientError(error.message, error.hint) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def select_process(name: str, folder: str, candidates: list[Process]) -> Process:
    """Return the only one of `candidates` named `name`, preferring an identical name."""
    folded_name = fold_name(name)
    folded_matches = [process for process in candidates if fold_name(process.name) == folded_name]
    matches = [process for process in folded_matches if process.name == name] or folded_matches
    if len(matches) > 1:
        raise EvalsyncError(
            f"the folder {folder!r} has several processes named {name!r}",
            "give the process by key and folderKey",
            [f"key: {process.key}, folderKey: {process.folder_key}" for process in matches],
        )
    if not matches:
        names = [process.name for process in candidates]
        raise NotFoundError(
            f"the folder {folder!r} has no process named {name!r}; it has: {format_list(names)}",
            suggest_closest(name, names, "check the name, the folder and the tenant"),
        )
    return matches[0]
