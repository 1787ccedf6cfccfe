"""File system access: atomic writes, directory searches, and the bundled schemas."""

import json
import os
import stat
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from pkgutil import get_data

from uip_evalsync.errors import EvalsyncError, Refused
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.values import Json, JsonObject

STATE_DIRECTORY = Path(".evalsync")
_PRIVATE_MODE = 0o600
_MAX_SAVED_BYTES = 500_000_000


def path_exists(path: Path) -> bool:
    """Like `Path.exists`, but an inaccessible `path` raises EvalsyncError and is not "missing"."""
    return _read_mode(path) != 0


def is_regular_file(path: Path) -> bool:
    """Like `Path.is_file`, but an inaccessible `path` raises EvalsyncError."""
    return stat.S_ISREG(_read_mode(path))


def is_directory(path: Path) -> bool:
    """Like `Path.is_dir`, but an inaccessible `path` raises EvalsyncError."""
    return stat.S_ISDIR(_read_mode(path))


def _read_mode(path: Path) -> int:
    """Return the `st_mode` of `path`, or 0 if no file has, or can have, that name."""
    try:
        return path.stat().st_mode
    except PermissionError as error:
        raise EvalsyncError(f"cannot access {path}: {error.strerror}") from None
    except OSError, ValueError:
        return 0


def make_directory(directory: Path) -> None:
    """Create `directory`. A `.evalsync` ancestor gets a .gitignore, since it contains live data."""
    directory.mkdir(parents=True, exist_ok=True)
    for ancestor in (directory, *directory.parents):
        if ancestor.name == STATE_DIRECTORY.name and not (ancestor / ".gitignore").exists():
            _replace_atomically(ancestor / ".gitignore", b"*\n")


def make_private_directory(directory: Path) -> None:
    """Create `directory` for live data. If it is new, it gets a .gitignore for its contents."""
    try:
        is_new = not path_exists(directory)
        make_directory(directory)
        if is_new and STATE_DIRECTORY.name not in directory.parts:
            _replace_atomically(directory / ".gitignore", b"*\n")
    except OSError as error:
        raise EvalsyncError(f"cannot write {directory}: {error.strerror}") from None


def write_file(
    path: Path, content: str | bytes, *, is_private: bool = False, mode: int | None = None
) -> None:
    """Write `content` atomically, text as UTF-8. A symlink at `path` is replaced, not followed.

    With `is_private`, only its owner can access the file. Otherwise it gets `mode`, or the default.
    """
    if isinstance(content, str):
        content = redact_credentials(content).encode()
    try:
        make_directory(path.parent)
        _replace_atomically(path, content, _PRIVATE_MODE if is_private else mode)
    except OSError as error:
        raise EvalsyncError(f"cannot write {path}: {error.strerror}") from None


def rewrite_file(path: Path, content: bytes) -> None:
    """Atomically write `content` to `path`, following a symlink and keeping the file's mode."""
    write_file(path.resolve(), content, mode=_read_mode(path) or None)


def _replace_atomically(path: Path, content: bytes, mode: int | None = None) -> None:
    """Write `content` to a temporary file with `mode`, and rename that file to `path`."""
    temporary_path = path.parent / f".{os.urandom(16).hex()}.tmp"
    try:
        # Created with `mode`, so that a private file is never readable by others.
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
            if mode and mode != _PRIVATE_MODE:
                temporary_path.chmod(mode)  # the umask may have removed permissions
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_json_file(path: Path, noun: str, damage_hint: str) -> Json:
    """Parse `path`, which evalsync saved. `noun`, such as "the plan", names it in errors.

    Raise Refused if it is unreadable, or with `damage_hint` if it is not JSON.
    """
    try:
        if path.stat().st_size > _MAX_SAVED_BYTES:
            raise Refused(f"{path} is larger than the limit of {_MAX_SAVED_BYTES // 10**6} MB")
        if not path.is_file():
            raise Refused(f"{noun} {path} is not a file")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise Refused(f"cannot read {noun} {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{noun} {path} is damaged, or is not JSON: {error}", damage_hint) from None


def walk_visible_directories(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk(root)`, but skip hidden names, and raise for an unreadable directory."""

    def raise_error(error: OSError) -> None:
        # A silently skipped directory could contain a manifest whose drift would go unreported.
        raise EvalsyncError(f"cannot search {error.filename}: {error.strerror}")

    for directory, subdirectories, names in os.walk(root, onerror=raise_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        yield Path(directory), subdirectories, [name for name in names if not name.startswith(".")]


def find_executables(*names: str) -> Iterator[Path]:
    """Yield the executables that have one of `names`, in the order of PATH.

    On Windows `shutil.which` searches the working directory, which a pull request controls.
    """
    for directory in filter(None, os.get_exec_path()):
        for name in names:
            path = Path(directory.strip('"'), name)
            if os.access(path, os.X_OK) and path.is_file():
                yield path


def read_schema_text(name: str) -> str:
    schema_bytes = get_data("uip_evalsync.schemas", f"{name}.schema.json")
    assert schema_bytes is not None
    return schema_bytes.decode()


@cache
def load_schema(name: str) -> JsonObject:
    """Return the parsed, bundled JSON Schema `name`. The result is shared, so never mutate it."""
    document: JsonObject = json.loads(read_schema_text(name))
    return document
