"""A backend that stores objects in an SQLite file, for first runs, demos and rehearsals."""

import json
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import NAMESPACE_URL, uuid4, uuid5

from uip_evalsync.backends.base import Backend, Collection, Page, Row
from uip_evalsync.errors import NotFoundError, ServiceError, TransientError
from uip_evalsync.files import make_directory, path_exists
from uip_evalsync.model.objects import Process, Target

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"EVSY")
_SCHEMA_STATEMENTS = (
    "CREATE TABLE objects (id TEXT PRIMARY KEY, collection TEXT, name TEXT, body TEXT)",
    "CREATE INDEX objects_by_name ON objects (collection, name)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# Created on first use, so that a database without it keeps the same format version.
_NAMES_STATEMENT = "CREATE TABLE IF NOT EXISTS process_names (key TEXT PRIMARY KEY, name TEXT)"
_RESET_HINT = (
    "move or delete it to get an empty database, or name another file in EVALSYNC_LOCAL_DB"
)


class LocalBackend(Backend):
    page_size = sys.maxsize  # one query per collection is a consistent snapshot
    can_run_sets = False
    max_concurrency = 4  # SQLite has one writer, so more threads only contend for its lock

    def __init__(self, path: Path) -> None:
        self.target = Target("local", path.as_posix(), tenant="local", accepts_any_tenant=True)
        self._path = path.absolute()  # a program may change directory while it is connected
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False
        self._known_ids: set[str] = set()
        """The ids that this run has read or created."""
        self._unsaved_names: dict[str, str] = {}
        """By process key, the names that are stored with the first create."""

    def find_process(self, name: str, folder: str) -> Process:
        return Process(name, folder, _derive_key(f"{folder}/{name}"), _derive_key(folder))

    def list_processes(self, folder: str) -> list[Process]:
        """Return the processes in `folder` that have objects. Those from 0.2 have no name."""
        if not path_exists(self._path):
            return []
        folder_key = _derive_key(folder)
        with self._open_transaction("DEFERRED") as database:
            query = "SELECT collection FROM objects WHERE json_extract(body, '$.folderKey') = ?"
            keys = {row[0].partition("/")[0] for row in database.execute(query, [folder_key])}
            names = {}
            if database.execute("PRAGMA table_info(process_names)").fetchall():
                names = dict(database.execute("SELECT key, name FROM process_names").fetchall())
        return [Process(names.get(key, ""), folder, key, folder_key) for key in sorted(keys)]

    def register_process(self, process: Process) -> None:
        if process.name:
            self._unsaved_names[process.key] = process.name

    def fetch_page(self, collection: Collection, offset: int, limit: int) -> Page:
        """Return all rows of `collection` from `offset`. `limit` is ignored."""
        if not path_exists(self._path):
            return Page([], total=0)
        with self._open_transaction("DEFERRED") as database:
            query = "SELECT id, body FROM objects WHERE collection = ?"
            bodies = dict(database.execute(query, [_format_collection(collection)]).fetchall())
            rows = list(map(json.loads, bodies.values()))
            if offset == 0:  # any other page only checks the total, and no plan depends on it
                self._known_ids.update(bodies)
        return Page(rows[offset:], total=len(rows))

    def get_object(self, collection: Collection, object_id: str) -> Row:
        with self._open_transaction("DEFERRED") as database:
            return _load_row(database, object_id)

    def create_object(self, collection: Collection, body: Row) -> Row:
        """Insert `body`, or return the row of the same name that a concurrent run created."""
        row = {**body, "id": str(uuid4()), "createdAt": _format_current_time()}
        collection_key, row_name = _format_collection(collection), _get_row_name(row)
        with self._open_transaction() as database:
            if process_name := self._unsaved_names.pop(collection.process_key, None):
                database.execute(_NAMES_STATEMENT)
                query = "INSERT OR REPLACE INTO process_names VALUES (?, ?)"
                database.execute(query, [collection.process_key, process_name])
            query = "SELECT id, body FROM objects WHERE collection = ? AND name = ?"
            duplicates = database.execute(query, [collection_key, row_name]).fetchall()
            for object_id, body_text in duplicates:
                # Another run created it after this plan. Verification reports any difference.
                if object_id not in self._known_ids:
                    self._known_ids.add(object_id)
                    return dict(json.loads(body_text))
            parameters = [row["id"], collection_key, row_name, json.dumps(row)]
            database.execute("INSERT INTO objects VALUES (?, ?, ?, ?)", parameters)
            self._known_ids.add(row["id"])
        return row

    def update_object(self, collection: Collection, row: Row, changes: Row) -> None:
        """Merge `changes` into the stored state of `row`."""
        with self._open_transaction() as database:
            new_row = (
                _load_row(database, row["id"]) | changes | {"updatedAt": _format_current_time()}
            )
            parameters = [_get_row_name(new_row), json.dumps(new_row), row["id"]]
            database.execute("UPDATE objects SET name = ?, body = ? WHERE id = ?", parameters)

    def set_paused(self, collection: Collection, schedule_id: str, is_paused: bool) -> None:
        status = "paused" if is_paused else "active"
        self.update_object(collection, {"id": schedule_id}, {"status": status})

    def delete_object(self, collection: Collection, object_id: str) -> None:
        with self._open_transaction() as database:
            database.execute("DELETE FROM objects WHERE id = ?", [object_id])

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _open_transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """Yield the connection in a transaction of `mode`. SQLite errors become ServiceErrors."""
        try:
            with self._lock:
                if self._is_closed:  # a failed operation does not wait for its workers
                    raise ServiceError("the local backend is closed")
                self._connection = self._connection or self._open_database()
                with self._connection as database:
                    database.execute(f"BEGIN {mode}")
                    yield database
        except (sqlite3.Error, OSError, ValueError) as error:
            message = f"cannot use the local database {self._path}: {error}"
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise TransientError(message, is_uncertain=False) from None
            raise ServiceError(message, _RESET_HINT) from None

    def _open_database(self) -> sqlite3.Connection:
        """Connect to the database file, creating it and its tables if necessary."""
        make_directory(self._path.parent)
        database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        try:
            with database:
                database.execute("BEGIN IMMEDIATE")
                self._initialize_schema(database)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            database.close()
            raise
        return database

    def _initialize_schema(self, database: sqlite3.Connection) -> None:
        """Create the tables in an empty `database`. Raise if it has another format."""
        if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
            for statement in _SCHEMA_STATEMENTS:
                database.execute(statement)
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ServiceError(f"{self._path} is not an evalsync database", _RESET_HINT)
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version != FORMAT_VERSION:
            raise ServiceError(
                f"{self._path} has format {version}, and this evalsync reads {FORMAT_VERSION}",
                "upgrade evalsync",
            )


def _load_row(database: sqlite3.Connection, object_id: str) -> Row:
    record = database.execute("SELECT body FROM objects WHERE id = ?", [object_id]).fetchone()
    if record is None:
        raise NotFoundError("it no longer exists")
    return dict(json.loads(record[0]))


def _format_collection(collection: Collection) -> str:
    return "/".join(filter(None, collection))


def _get_row_name(row: Row) -> str:
    return str(row["name"] if "name" in row else row["evalSetId"])


def _derive_key(path: str) -> str:
    return str(uuid5(NAMESPACE_URL, f"evalsync:{path.casefold()}"))


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")
