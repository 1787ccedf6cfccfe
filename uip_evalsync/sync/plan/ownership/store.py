"""Stores the apply record in a git ref or, outside git, in `.evalsync/`."""

import json
from collections.abc import Mapping
from functools import cached_property
from io import BytesIO
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import STATE_DIRECTORY, path_exists, write_file
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Live, Manifest, Process, Target
from uip_evalsync.sources.git import REF_PREFIX, Repository, RepositoryPool, find_work_tree
from uip_evalsync.sync.plan.ownership.fingerprints import hash_value
from uip_evalsync.sync.plan.ownership.history import find_manifest_work_tree
from uip_evalsync.sync.plan.ownership.record import ApplyRecord, RecordEntry
from uip_evalsync.values import group_by

_FILE_IN_REF = "record.json"
_FORMAT_VERSION = 1
_ENTRY_TYPES = tuple(map(type, RecordEntry("", "")))
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class RecordStore:
    """The record of `process` in `target`. It is read and parsed lazily."""

    def __init__(
        self, manifest: Manifest, process: Process, target: Target, repositories: RepositoryPool
    ) -> None:
        self.repositories = repositories
        self.warning = ""
        """The reason why an existing record was ignored."""
        self._needs_save = False
        """The record must be written even if its content stays the same."""
        self._manifest = manifest
        self._process = process
        self._target = target

    @cached_property
    def record(self) -> ApplyRecord:
        """The record as first read or last saved. It is empty if it is missing or unreadable."""
        try:
            if self._content is None:
                return ApplyRecord({}, [])
            document = json.loads(self._content)
            if (version := document["formatVersion"]) == _FORMAT_VERSION:
                entries = {key: _parse_entry(entry) for key, entry in document["entries"].items()}
                return ApplyRecord(entries, list(map(_parse_entry, document["pendingCreates"])))
            is_later = version > _FORMAT_VERSION
            cause = "is from a later release of evalsync" if is_later else "is damaged"
        except _PARSE_ERRORS:
            cause = "is damaged"
        except OSError as error:
            cause = f"cannot be read ({error.strerror})"
        except EvalsyncError as error:
            cause = f"cannot be read ({error.message})"
        location = self._ref if self._work_tree else self._path
        self.warning = f"the apply record {location} {cause}, so it counts as missing"
        self._needs_save = True
        return ApplyRecord({}, [])

    def read_set_ids(self) -> dict[str, str]:
        """Return the id of each recorded set by its name's fingerprint, from the first line only.

        The result is only a hint for prefetching, so it is empty if the record is unreadable.
        """
        try:
            header = json.loads(BytesIO(self._content or b"").readline() + b"}")
            return {name_hash: str(set_id) for name_hash, set_id in header["setIds"].items()}
        except (*_PARSE_ERRORS, OSError, EvalsyncError):
            return {}

    def get_recorded_name(self, live_object: Live) -> str | None:
        """Return the fingerprint of the name with which `live_object` was last applied."""
        entry = self.record.entries.get(live_object.id)
        return entry and entry.name_hash

    @staticmethod
    def save_records(records: Mapping[RecordStore, ApplyRecord]) -> list[EvalsyncError]:
        """Atomically replace each of `records` that differs from its store's. Return any errors."""
        errors = []
        stores = (store for store in records if records[store] != store.record or store._needs_save)
        for root, root_stores in group_by(stores, lambda store: store._work_tree or store).items():
            try:
                if isinstance(root, Path):
                    contents = {
                        store._ref: _serialize_record(records[store]) for store in root_stores
                    }
                    Repository(root).write_ref_files(_FILE_IN_REF, contents)
                else:
                    write_file(root._path, _serialize_record(records[root]))
            except EvalsyncError as error:
                errors.append(error)
                continue
            for store in root_stores:
                store.record, store._needs_save = records[store], False
        return errors

    @cached_property
    def _content(self) -> bytes | None:
        """The record's bytes, from the git ref or else from a file, or None if it is missing."""
        if self._work_tree:
            repository = self.repositories.open_repository(self._work_tree)
            if (content := repository.read_ref_file(self._ref, _FILE_IN_REF)) is not None:
                return content
        # The same record is found from any working directory, and for a backup's YAML.
        directories = (*self._manifest.path.resolve().parents, Path.cwd())
        for path in filter(path_exists, map(self._build_path, directories)):
            # In git, the file from before `git init` counts until an apply writes the ref.
            self._path, self._needs_save = path, bool(self._work_tree)
            return path.read_bytes()
        return None

    @cached_property
    def _work_tree(self) -> Path | None:
        root = find_manifest_work_tree(self._manifest)
        return root or (find_work_tree(Path.cwd()) if self._manifest.is_backup else None)

    @property
    def _ref(self) -> str:
        assert self._work_tree
        return REF_PREFIX + self._compute_name(self._work_tree)

    @cached_property
    def _path(self) -> Path:
        """The file for a new record, unless `_content` finds an existing one."""
        directories = self._manifest.path.resolve().parents
        return self._build_path(Path.cwd() if Path.cwd() in directories else directories[0])

    def _build_path(self, directory: Path) -> Path:
        return directory / STATE_DIRECTORY / "records" / f"{self._compute_name(directory)}.json"

    def _compute_name(self, root: Path) -> str:
        """Return a hash of the process key and the tenant, or database relative to `root`."""
        if self._target.accepts_any_tenant:
            database = Path(self._target.location).resolve()
            is_inside = database.is_relative_to(root)
            tenant = (database.relative_to(root) if is_inside else database).as_posix()
        else:
            # The organization and the tenant, since `uip` may not report the host.
            tenant = "/".join(self._target.location.casefold().split("/")[-2:])
        return hash_value([tenant, self._process.key.lower()])


def _serialize_record(record: ApplyRecord) -> bytes:
    """Return `record` as one JSON object, whose first line `read_set_ids` parses by itself."""
    set_ids = {
        entry.name_hash: object_id
        for object_id, entry in record.entries.items()
        if entry.kind == Kind.EVAL_SET
    }
    return (
        f'{{"formatVersion":{_FORMAT_VERSION},"setIds":{_encode_json(set_ids)}\n'
        f',"entries":{_encode_json(record.entries)}\n'
        f',"pendingCreates":{_encode_json(record.pending_creates)}}}\n'
    ).encode()


def _parse_entry(values: list[object]) -> RecordEntry:
    if tuple(map(type, values)) != _ENTRY_TYPES:
        raise TypeError(f"a record entry must have the types {_ENTRY_TYPES}")
    return RecordEntry._make(values)
