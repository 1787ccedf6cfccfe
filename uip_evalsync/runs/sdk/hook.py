"""Runs inside the SDK's process, as `sitecustomize`. evalsync copies it and never imports it.

`uipath eval` has no timeout for a case, writes its results only at the end, omits the log of a
crashed case, and imports an editable install from wherever it points. This module adds what is
missing and changes no score. It must run on Python 3.11, with the standard library alone.

If the SDK's internals differ from those of uipath 2.14, the journal stays empty, and evalsync
reads the SDK's output file instead.
"""

import asyncio
import builtins
import faulthandler
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import distributions
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname
from weakref import WeakKeyDictionary

_TICK_SECONDS = 0.1
_CANCEL_SECONDS = 2.0
_PREFIXES = {Path(prefix).resolve() / "lib" for prefix in (sys.prefix, sys.base_prefix)}
_resolve_path = cache(lambda path: Path(path).resolve())


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or not _PREFIXES.isdisjoint(path.parents)


class ImportRedirector:
    """Imports from the directory `target` the modules that would come from `source`.

    A module under `exclusive_root` that `target` lacks is not importable. Other ones are shared.
    """

    def __init__(self, source: str, target: str, exclusive_root: str) -> None:
        self.source, self.target = Path(source), Path(target)
        self._exclusive_root = Path(exclusive_root)
        self._installed_copies = dict(self._find_installed_copies())

    def map_path(self, location: str) -> Path | None:
        """Return the counterpart of `location` in `target`, or None if it is not in `source`."""
        path = _resolve_path(location)
        if _is_installed(path):
            return None
        # One directory can contain the other, and then the inner one owns the path.
        roots = (root for root in (path, *path.parents) if root in (self.source, self.target))
        if next(roots, None) != self.source:
            return None
        return self.target / path.relative_to(self.source)

    def redirect_spec(self, spec: ModuleSpec) -> ModuleSpec:
        """Return the spec of the module in `target` that replaces `spec`, or else `spec`."""
        if not (spec.has_location and spec.origin):
            return spec
        path = _resolve_path(spec.origin)
        counterpart = self.map_path(spec.origin)
        project, candidates = self._installed_copies.get(path, (path, []))
        for candidate in [counterpart] if counterpart else candidates:
            if candidate.is_file():
                return spec_from_file_location(spec.name, candidate) or spec
        if (counterpart or candidates) and project.is_relative_to(self._exclusive_root):
            message = f"No module named {spec.name!r}: only the other side of --base has {path}"
            raise ModuleNotFoundError(message, name=spec.name)
        return spec

    def _find_installed_copies(self) -> Iterator[tuple[Path, tuple[Path, list[Path]]]]:
        """Yield each module that `pip install DIRECTORY` copied, with its project and sources."""
        for distribution in distributions():
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if "dir_info" not in origin or origin["dir_info"].get("editable"):
                continue
            project = url2pathname(urlsplit(origin["url"]).path)
            if root := self.map_path(project):
                for file in distribution.files or ():
                    if file.suffix == ".py":
                        sources = [root / "src" / file, root / file]
                        yield _resolve_path(str(file.locate())), (_resolve_path(project), sources)


class PatchingFinder:
    """The first import finder. It applies `redirector`, and calls `patches` after imports."""

    def __init__(self) -> None:
        self.redirector: ImportRedirector | None = None
        self.patches: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the other finders' spec for the module `name`, patched and redirected."""
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                search_path = self._extend_search_path(path) if finder is PathFinder else path
                if spec := finder.find_spec(name, search_path, target):
                    break
        else:
            return None
        if name in self.patches:
            self._patch_after_import(spec.loader, self.patches.pop(name))
        return self.redirector.redirect_spec(spec) if self.redirector else spec

    def _extend_search_path(self, path: Any) -> Any:
        """Return `path` with each directory preceded by its redirected counterpart."""
        if self.redirector is None:
            return path
        directories = [
            directory
            for directory in (sys.path if path is None else path)
            if type(directory) is str
        ]
        pairs = ((self.redirector.map_path(directory), directory) for directory in directories)
        return [str(directory) for pair in pairs for directory in pair if directory is not None]

    def _patch_after_import(self, loader: Any, patch: Callable[[Any], None]) -> None:
        exec_module = loader.exec_module

        def exec_and_patch(module: ModuleType) -> None:
            exec_module(module)
            patch(module)

        loader.exec_module = exec_and_patch

    def isolate_evaluator_imports(self) -> None:
        """Give import statements in the current code a separate copy of the current modules.

        On the base, only custom evaluators and what they import are current code.
        """
        to_base, import_name = self.redirector, builtins.__import__
        assert to_base
        to_current = ImportRedirector(str(to_base.target), str(to_base.source), os.devnull)
        current_modules: dict[str, ModuleType] = {}

        def import_for_caller(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
            file = globals and globals.get("__name__") != "__main__" and globals.get("__file__")
            if self.redirector is to_current or not (file and to_base.map_path(file)):
                return import_name(name, globals, *args, **kwargs)
            base_modules = _pop_modules(to_current)
            sys.modules.update(current_modules)
            self.redirector = to_current
            try:
                return import_name(name, globals, *args, **kwargs)
            finally:
                self.redirector = to_base
                current_modules.update(_pop_modules(to_base))
                sys.modules.update(base_modules)

        builtins.__import__ = import_for_caller


def _pop_modules(redirector: ImportRedirector) -> dict[str, ModuleType]:
    """Remove from `sys.modules`, and return, the importable modules from `redirector.source`."""
    names = []
    for name, module in sys.modules.copy().items():
        attributes = getattr(module, "__dict__", {})
        file = attributes.get("__file__")
        # A namespace package has no file.
        locations = [file] if file else attributes.get("__path__") or ()
        is_evaluator = name.startswith("_custom_evaluator_")
        if not is_evaluator and name != "__main__" and any(map(redirector.map_path, locations)):
            names.append(name)
    return {name: sys.modules.pop(name) for name in names}


@dataclass(eq=False)
class ActiveTrial:
    id: str
    task: "asyncio.Task[Any]"
    elapsed_seconds: float = 0.0
    """Its duration so far, less the time during which other trials blocked the event loop."""
    is_timed_out: bool = False
    log_records: list[Any] = field(default_factory=list)
    evaluator_errors: dict[str, str] = field(default_factory=dict)


_current_trial: ContextVar[ActiveTrial | None] = ContextVar("evalsync_trial", default=None)


class TrialSupervisor:
    """Appends the start and the result of each trial to `journal`, and enforces `timeout`."""

    def __init__(self, journal: str, timeout: float | None) -> None:
        self._journal = Path(journal)
        self._timeout = timeout
        self._lock = threading.Lock()
        self._active_trials: dict[str, ActiveTrial] = {}
        self._trials_by_task: WeakKeyDictionary[Any, ActiveTrial | None] = WeakKeyDictionary()
        self._has_watchdog = False

    def patch_runtime(self, module: Any) -> None:
        """Wrap the SDK's runtime class in `module`, to record each trial, its log and errors."""
        runtime_class = module.UiPathEvalRuntime
        execute_eval = runtime_class._execute_eval
        setup_logging = runtime_class._setup_execution_logging
        run_evaluator = runtime_class.run_evaluator

        async def execute_trial(runtime: Any, case: Any, *args: Any, **kwargs: Any) -> Any:
            execution = execute_eval(runtime, case, *args, **kwargs)
            if result := await self._supervise_trial(case.id, execution):
                return result
            return module.UiPathEvalRunResult(evaluation_name=case.name, evaluation_run_results=[])

        def capture_log(*args: Any, **kwargs: Any) -> Any:
            handler = setup_logging(*args, **kwargs)
            if trial := _current_trial.get():
                trial.log_records = handler.buffer
            return handler

        async def capture_error(runtime: Any, evaluator: Any, *args: Any, **kwargs: Any) -> Any:
            # The SDK's row for an ErrorEvaluationResult is an ordinary score of 0.
            result = await run_evaluator(runtime, evaluator, *args, **kwargs)
            if (trial := _current_trial.get()) and result.score_type.name == "ERROR":
                trial.evaluator_errors[evaluator.id] = str(result.details)
            return result

        runtime_class._execute_eval = execute_trial
        runtime_class._setup_execution_logging = capture_log
        runtime_class.run_evaluator = capture_error

    async def _supervise_trial(self, trial_id: str, execution: Any) -> Any:
        """Return the result of `execution`, or None if it exits or times out."""
        loop = asyncio.get_running_loop()
        if self._timeout and not self._has_watchdog:
            self._has_watchdog = True
            loop.set_task_factory(self._create_task)
            threading.Thread(target=self._watch_trials, args=[loop], daemon=True).start()

        async def record_execution() -> Any:
            _current_trial.set(trial)
            self._trials_by_task[trial.task] = trial
            try:
                result = await execution
            except BaseException as error:
                if trial.task.cancelling() and not trial.is_timed_out:
                    raise  # the event loop is shutting down, perhaps because of another trial
                self._finish_trial(trial, {"exception": repr(error)})
                return None
            self._finish_trial(trial, {"row": result.model_dump(by_alias=True)})
            return result

        self._write_entry({"id": trial_id})
        trial = ActiveTrial(trial_id, asyncio.create_task(record_execution()))
        self._active_trials[trial_id] = trial
        return await trial.task

    def _create_task(self, loop: Any, coroutine: Any, **options: Any) -> Any:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._trials_by_task[task] = _current_trial.get()
        return task

    def _watch_trials(self, loop: asyncio.AbstractEventLoop) -> None:
        """Cancel each trial of `loop` that exceeds the timeout, and exit if it blocks `loop`."""
        assert self._timeout
        sample_time = time.monotonic()
        while True:
            # Code that holds the GIL stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(self._timeout + _CANCEL_SECONDS, exit=True, file=2)
            time.sleep(_TICK_SECONDS)
            elapsed_seconds = time.monotonic() - sample_time
            sample_time += elapsed_seconds
            task = asyncio.current_task(loop)
            running_trial = self._trials_by_task.get(task) if task else None
            for trial in [running_trial] if running_trial else list(self._active_trials.values()):
                trial.elapsed_seconds += elapsed_seconds
                if trial.elapsed_seconds > self._timeout and not trial.is_timed_out:
                    trial.is_timed_out = True
                    loop.call_soon_threadsafe(trial.task.cancel)
                elif trial.elapsed_seconds > self._timeout + _CANCEL_SECONDS:
                    # It blocks the event loop. evalsync restarts the SDK for the other trials.
                    self._finish_trial(trial, {"is_fatal": True})
                    os._exit(1)

    def _finish_trial(self, trial: ActiveTrial, outcome: dict[str, Any]) -> None:
        self._active_trials.pop(trial.id, None)
        lines = []
        for record in trial.log_records:
            with suppress(Exception):  # its arguments do not fit its format
                lines.append(record.getMessage())
        outcome |= {"evaluator_errors": trial.evaluator_errors, "is_timed_out": trial.is_timed_out}
        self._write_entry({"id": trial.id, "log": "\n".join(lines), **outcome})

    def _write_entry(self, journal_entry: dict[str, Any]) -> None:
        line = json.dumps(journal_entry, default=str)
        with self._lock, self._journal.open("a", encoding="ascii") as journal:
            journal.write(f"{line}\n")


def install_hook() -> None:
    """Install the import finder and the SDK patches that settings.json configures."""
    directory = Path(__file__).parent
    settings = json.loads((directory / "settings.json").read_bytes())
    finder = PatchingFinder()
    supervisor = TrialSupervisor(settings["journal"], settings["timeout"])

    def patch_environment(cli_module: Any) -> None:
        (directory / "loaded").touch()
        if settings["env_file"]:
            cli_module.load_dotenv(settings["env_file"], override=True)
        # The SDK has loaded `.env`. These variables can drop the spans that evaluators score.
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            del os.environ[name]

    def patch_runtime(module: Any) -> None:
        with suppress(AttributeError):
            supervisor.patch_runtime(module)

    def write_bytecode(loader: Any, path: str, *args: Any, **kwargs: Any) -> None:
        if _is_installed(_resolve_path(path)):  # a run leaves no `__pycache__` in the work tree
            set_data(loader, path, *args, **kwargs)

    set_data = SourceFileLoader.set_data
    SourceFileLoader.set_data = write_bytecode  # type: ignore[assignment]
    finder.patches["uipath._cli"] = patch_environment
    finder.patches["uipath.eval.runtime.runtime"] = patch_runtime
    if settings["redirect"]:
        finder.redirector = ImportRedirector(*settings["redirect"])
    if settings["redirect"] and settings["has_custom_evaluators"]:
        finder.isolate_evaluator_imports()
    sys.meta_path.insert(0, finder)

    # This module shadows the environment's own `sitecustomize`.
    sys.path[:] = [
        search_directory for search_directory in sys.path if Path(search_directory) != directory
    ]
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    try:
        install_hook()
    except Exception:
        # Python would continue without the hook, and the base could then run the current code.
        traceback.print_exc()
        os._exit(1)
