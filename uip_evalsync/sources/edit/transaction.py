"""Replaces several files, all or none.

A journal lists the digests of each file's old and new content, both of which are staged beside
the file before the first rename. If the process is killed, the next run finds the journal.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError, Refused
from uip_evalsync.text.wording import format_list

_JOURNAL_NAME = ".evalsync-pull.json"
_RECOVERY_HINT = "run `evalsync pull --update`, which finishes it"


class _FileChange(NamedTuple):
    """One file of a transaction. The digest of a file that does not exist is ""."""

    path: Path
    old_digest: str
    new_digest: str

    @property
    def is_replaced(self) -> bool:
        return _hash_file(self.path) == self.new_digest

    @property
    def is_replaceable(self) -> bool:
        is_staged = _hash_file(self.get_staged_path("new")) == self.new_digest
        return is_staged and _hash_file(self.path) == self.old_digest

    def get_staged_path(self, version: str) -> Path:
        digest = _hash_content(self.path.name.encode())
        return self.path.with_name(f".evalsync-{digest[:16]}.{version}")

    def install_version(self, version: str) -> None:
        """Replace or delete `path`, so that it has its "old" or "new" `version`."""
        digest = self.new_digest if version == "new" else self.old_digest
        if digest:
            self.get_staged_path(version).replace(self.path)
        else:
            self.path.unlink()


def build_concurrent_change_error(path: Path) -> Refused:
    return Refused(f"{path} changed meanwhile; nothing was written", "run the command again")


def replace_files(
    contents: Mapping[Path, bytes | None],
    originals: Mapping[Path, bytes],
    manifest_paths: list[Path],
) -> None:
    """Write `contents`, in which None deletes a file, if the files still equal `originals`.

    The journal is written to a common ancestor of `manifest_paths`, for `recover_files`.
    """
    root = Path(os.path.commonpath([path.parent for path in (*contents, *manifest_paths)]))
    changes = [
        _FileChange(path, _hash_content(originals.get(path)), _hash_content(contents[path]))
        for path in contents
    ]
    records = [(path.relative_to(root).as_posix(), *digests) for path, *digests in changes]
    path = journal_path = root / _JOURNAL_NAME
    try:
        _write_durably(journal_path, json.dumps(records).encode(), journal_path)
        for change in changes:
            path = change.path
            _write_durably(change.get_staged_path("new"), contents[path], path)
            _write_durably(change.get_staged_path("old"), originals.get(path), path)
        for change in changes:
            path = change.path
            if not change.is_replaceable:
                raise build_concurrent_change_error(path)
            change.install_version("new")
    except BaseException as error:
        _roll_back(journal_path, changes)
        if not isinstance(error, OSError):
            raise
        raise EvalsyncError(f"cannot write {path}: {error.strerror}; no file was changed") from None
    _remove_staged_files(journal_path, changes)


def check_no_partial_update(manifest_path: Path) -> None:
    """Raise Refused if a killed `pull --update` of `manifest_path` replaced only some files."""
    for _, changes in _read_journals([manifest_path]):
        if description := _describe_partial_update(changes):
            raise Refused(description, _RECOVERY_HINT)


def recover_files(manifest_paths: Iterable[Path]) -> Iterator[str]:
    """Finish each partial update of `manifest_paths`, and yield a warning for it."""
    for journal_path, changes in _read_journals(manifest_paths):
        if description := _describe_partial_update(changes):
            remaining_changes = [change for change in changes if not change.is_replaced]
            paths = [str(change.path) for change in remaining_changes if not change.is_replaceable]
            if paths:
                outcome = f"it cannot be finished, since {format_list(paths)} changed afterward"
            else:
                for change in remaining_changes:
                    change.install_version("new")
                outcome = "its other files are now replaced too"
            yield f"{description}; {outcome}"
        _remove_staged_files(journal_path, changes)


def _roll_back(journal_path: Path, changes: list[_FileChange]) -> None:
    try:
        for change in changes:
            if change.is_replaced:
                change.install_version("old")
    except OSError as error:
        description = _describe_partial_update(changes) or "cannot restore the old files"
        raise EvalsyncError(f"{description}: {error.strerror}", _RECOVERY_HINT) from None
    _remove_staged_files(journal_path, changes)


def _read_journals(manifest_paths: Iterable[Path]) -> Iterator[tuple[Path, list[_FileChange]]]:
    for root in {directory for path in manifest_paths for directory in path.resolve().parents}:
        try:
            records = json.loads((root / _JOURNAL_NAME).read_bytes())
            changes = [
                _FileChange((root / name).resolve(), old_digest, new_digest)
                for name, old_digest, new_digest in records
            ]
        except OSError:
            continue
        except ValueError, TypeError:  # killed while writing it, so nothing is staged
            changes = []
        # A journal may come from a pull request, so paths outside `root` or in `.git` are ignored.
        changes = [change for change in changes if change.path.is_relative_to(root)]
        changes = [change for change in changes if ".git" not in change.path.parts]
        yield root / _JOURNAL_NAME, changes


def _describe_partial_update(changes: list[_FileChange]) -> str:
    """Return a message that names the replaced files of `changes`, or "" if none or all are."""
    names = [os.path.relpath(change.path) for change in changes if change.is_replaced]
    message = f"a `pull --update` was interrupted after it had replaced only {format_list(names)}"
    return message if 0 < len(names) < len(changes) else ""


def _remove_staged_files(journal_path: Path, changes: list[_FileChange]) -> None:
    paths = (change.get_staged_path(version) for change in changes for version in ("new", "old"))
    with suppress(OSError):  # the journal then stays, and the next run tries again
        for path in (*paths, journal_path):
            path.unlink(missing_ok=True)


def _write_durably(path: Path, content: bytes | None, mode_source: Path) -> None:
    path.unlink(missing_ok=True)
    if content is not None:
        with path.open("xb") as file:
            with suppress(FileNotFoundError):
                path.chmod(mode_source.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _hash_content(content: bytes | None) -> str:
    return "" if content is None else sha256(content).hexdigest()


def _hash_file(path: Path) -> str:
    return _hash_content(path.read_bytes() if path.is_file() else None)
