"""Builds a history from run files, such as the saved runs or the artifacts of a pipeline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import msgspec

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, is_regular_file, walk_visible_directories
from uip_evalsync.model.objects import parse_time
from uip_evalsync.runs.history import model
from uip_evalsync.runs.history.model import History, RunHeader, RunSummary, SetSummary
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.run_file import RUNS_DIRECTORY, read_run

# Format 1 has no time. Such runs come first, in the order in which they were given.
_UNKNOWN_TIME = datetime.min.replace(tzinfo=UTC)
# A larger file is left to `read_run`, which has the size limit.
_MAX_FAST_BYTES = 100_000_000


def read_history(
    paths: Sequence[Path], max_run_count: int | None, includes_set: Callable[[SetSummary], bool]
) -> History:
    """Return the last `max_run_count` runs of each set in `paths`, which are files or directories.

    An unreadable file is an error, but only a warning if it was found in a directory.
    """
    history = History()
    file_paths = {file.resolve(): file for path in paths for file in _list_json_files(path)}

    @contextmanager
    def skip_if_unreadable(path: Path) -> Iterator[None]:
        try:
            yield
        except EvalsyncError as error:
            if path in paths:
                raise
            history.warnings.append(f"skipped a file: {error.message}")

    start_times = {}
    for path in file_paths.values():
        with skip_if_unreadable(path):
            header = _decode_file(path, RunHeader)
            start_times[path] = parse_time(header.started_at) or _UNKNOWN_TIME
    for path in sorted(start_times, key=start_times.__getitem__)[::-1]:
        with skip_if_unreadable(path):
            run, load_run = _decode_file(path, RunSummary), cache(partial(read_run, path))
            tenant = model.get_tenant(run)
            for index, summary in enumerate(run.sets):
                if not includes_set(summary):
                    continue
                set_key = (summary.name, summary.process, summary.environment, tenant)
                set_history = history.get_set(*set_key)
                if len(set_history.runs) != max_run_count:
                    set_history.add_older_run(run, index, path.as_posix(), load_run)
    return history


def read_saved_history(run: Run) -> History:
    """Return the recent history of the sets of `run`, from the saved runs."""
    keys = {(eval_set.name, eval_set.process) for eval_set in run.sets}

    def includes_set(summary: SetSummary) -> bool:
        return (summary.name, summary.process) in keys

    with suppress(EvalsyncError):  # the report of `run` must be written regardless
        return read_history([RUNS_DIRECTORY], model.RECENT_RUN_COUNT, includes_set)
    return History()


def _list_json_files(path: Path) -> list[Path]:
    """Return the JSON files in the directory `path`, or else `path` itself."""
    if not is_directory(path):
        return [path]
    paths = (
        directory / name for directory, _, names in walk_visible_directories(path) for name in names
    )
    return sorted(file for file in paths if file.suffix.lower() == ".json")


def _decode_file[Record: RunHeader](path: Path, record_type: type[Record]) -> Record | RunSummary:
    """Decode the run in `path` as `record_type`. `read_run` handles format 1 and errors."""
    with suppress(OSError, ValueError, RecursionError):
        if is_regular_file(path) and path.stat().st_size <= _MAX_FAST_BYTES:
            return msgspec.json.decode(path.read_bytes(), type=record_type)
    return model.summarize_run(read_run(path))
