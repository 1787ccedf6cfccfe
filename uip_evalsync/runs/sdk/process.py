"""Starts `uipath eval` for one version of an agent, and collects what it reports."""

import json
import logging
import math
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from importlib.resources import read_binary
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple
from uuid import uuid4

from dotenv import dotenv_values

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import find_executables, is_regular_file
from uip_evalsync.processes import start_process
from uip_evalsync.runs.scores import Trial
from uip_evalsync.runs.sdk.results import parse_journal_entry, read_results_file
from uip_evalsync.runs.sdk.suite import SdkSet
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.text.redaction import is_secret_key, mask_text, register_secrets
from uip_evalsync.values import JsonObject

log = logging.getLogger(__name__)

INSTALL_HINT = (
    'list uipath and "opentelemetry-sdk<1.46" in its pyproject.toml and pass --install, or '
    'run: python3.14 -m venv .venv && .venv/bin/pip install uipath "opentelemetry-sdk<1.46"'
)
_PROGRAM_NAME = "uipath.exe" if os.name == "nt" else "uipath"
_SCRIPTS_DIRECTORY = Path(".venv", "Scripts" if os.name == "nt" else "bin")
# The agent may be a pull request's code. It needs no token of the CI system, no file through which
# it could control the later steps of a job, and none of evalsync's own credentials.
_WITHHELD_VARIABLES = (
    *("GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_*TOKEN", "ACTIONS_*", "INPUT_*"),
    *("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"),
    *("GITLAB_*TOKEN", "CI_*TOKEN", "CI_*PASSWORD", "CI_JOB_JWT*", "CI_REPOSITORY_URL"),
    *("SYSTEM_ACCESSTOKEN", "AZURE_DEVOPS_EXT_PAT"),
    *("EVALSYNC_*", "UIPATH_CLIENT_SECRET"),
    "OTEL_*",  # they can drop the spans that tool-call evaluators score
)
_SECRET_VARIABLE = re.compile("(?i)(^|_)(key|pass|pat|dsn|webhook)(_url)?$")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m|\x1b\]8;[^\x1b]*\x1b\\")
_FAULTHANDLER_TIMEOUT = re.compile(r"Timeout \([\d:.]+\)!")
_MAX_OUTPUT_LINES, _MAX_OUTPUT_BYTES = 12, 20_000
_POLL_SECONDS = 0.1
# An agent's non-daemon thread can keep the SDK from exiting after the last trial.
_SHUTDOWN_SECONDS = 5.0


class Execution(NamedTuple):
    """The outcome of one start of the SDK."""

    trials: dict[str, Trial]
    """The finished trials, by id."""
    unfinished_ids: list[str]
    """The trials that were running when the process ended, if any of them may be the cause."""
    exit_code: int | None
    """None if evalsync stopped the process."""
    output: str
    """The end of what it printed, without secrets."""


class Checkout(NamedTuple):
    """One version of an agent, and the SDK that runs it."""

    directory: Path
    program: Path
    entrypoint: str
    """If it is empty, the SDK uses the project's only entry point."""
    redirect: tuple[Path, Path, Path] | None = None
    """For a base, the arguments of `hook.ImportRedirector`."""
    env_file: Path | None = None
    """For a base that has no `.env`, that of the agent."""


def find_venv_program(project: Path) -> Path | None:
    program = project / _SCRIPTS_DIRECTORY / _PROGRAM_NAME
    return program.absolute() if is_regular_file(program) else None


def find_program(project: Path) -> Path:
    """Return the `uipath` in the `.venv` of `project`, or else the one on PATH."""
    if program := find_venv_program(project) or next(find_executables(_PROGRAM_NAME), None):
        return program.absolute()
    cause = f"UiPath's SDK is missing: no `uipath` is in {project / _SCRIPTS_DIRECTORY} or on PATH"
    raise EvalsyncError(cause, INSTALL_HINT)


def register_agent_secrets(directory: Path) -> None:
    """Register the secrets in the environment and in the `.env` files of `directory`."""
    # A short value in the environment, as in USE_TOKEN=true, is a setting. PWD is not a password.
    variables = [
        (name, value)
        for name, value in os.environ.items()
        if len(value) >= 8 and name not in ("PWD", "OLDPWD")
    ]
    # An agent's own `load_dotenv()` searches upward.
    directory = directory.resolve()
    root = find_work_tree(directory) or directory
    paths = (path / ".env" for path in (directory, *directory.parents) if path.is_relative_to(root))
    for path in filter(is_regular_file, paths):
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            values = dotenv_values(stream=stream, interpolate=False)
        variables += [(name, value) for name, value in values.items() if value]
    for name, value in variables:
        is_secret = is_secret_key(name) or _SECRET_VARIABLE.search(name)
        register_secrets({"secret" if is_secret else "value": value})


def execute_set(
    checkout: Checkout, sdk_set: SdkSet, should_continue: Callable[[int], bool]
) -> Execution:
    """Run `sdk_set` in `checkout` while `should_continue(finished_count)` returns true."""
    trial_count = len(sdk_set.cases)
    log.debug("uipath eval in %s, trials: %d", checkout.directory, trial_count)
    with TemporaryDirectory(prefix="evalsync-", ignore_cleanup_errors=True) as temporary_directory:
        directory = Path(temporary_directory).resolve()
        command = _prepare_command(directory, checkout, sdk_set)
        environment = _build_environment(directory, checkout.program)
        with ExitStack() as stack:
            journal = stack.enter_context((directory / "journal.jsonl").open("w+b"))
            output = stack.enter_context((directory / "output.txt").open("wb"))
            process = start_process(
                command, environment, output=output, working_directory=checkout.directory
            )
            try:
                child = stack.enter_context(process)
            except OSError as error:
                cause = f"cannot start {checkout.program}: {error.strerror}"
                raise EvalsyncError(cause, INSTALL_HINT) from None
            journal_entries, exit_code = _follow_journal(
                child, journal, trial_count, should_continue
            )
        try:
            return _collect_results(directory, sdk_set, journal_entries, exit_code)
        except (AttributeError, KeyError, TypeError) as error:
            raise EvalsyncError(
                f"`uipath eval` wrote results in a form that evalsync does not support: {error!r}",
                "the form is that of uipath 2.14: install that version, or a newer evalsync",
            ) from None


def list_last_lines(output: str) -> list[str]:
    return [line for line in output.splitlines() if line.strip()][-_MAX_OUTPUT_LINES:]


def _prepare_command(directory: Path, checkout: Checkout, sdk_set: SdkSet) -> list[str]:
    """Write `sdk_set` and the hook to `directory`, and return the command that runs them."""
    evaluators = sdk_set.evaluators
    documents = {f"evaluators/{key}.json": evaluators[key].content for key in evaluators}
    documents["eval-sets/set.json"] = sdk_set.settings | {
        "version": "1.0",
        "id": str(uuid4()),
        "evaluatorRefs": list(evaluators),
        "evaluations": sdk_set.cases,
    }
    documents["hook/settings.json"] = {
        "journal": directory / "journal.jsonl",
        "timeout": sdk_set.timeout_minutes and sdk_set.timeout_minutes * 60,
        "redirect": checkout.redirect,
        "has_custom_evaluators": any(evaluator.is_custom for evaluator in evaluators.values()),
        "env_file": checkout.env_file,
    }
    for name, content in documents.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(json.dumps(content, default=os.fspath).encode())
    (directory / "hook/sitecustomize.py").write_bytes(read_binary(__name__, "hook.py"))

    command = [str(checkout.program), "eval", checkout.entrypoint]
    command += [str(directory / "eval-sets/set.json"), "--no-report", "--verbose"]
    command += ["--workers", str(sdk_set.max_workers)]
    command += ["--output-file", str(directory / "results.json")]
    # The `-E` in the shebang that pipx writes would disable the hook.
    with suppress(OSError), checkout.program.open("rb") as file:
        if shebang := re.fullmatch(rb"#!(\S+) -E\s*", file.readline(1000)):
            command.insert(0, os.fsdecode(shebang[1]))
    return command


def build_agent_environment() -> dict[str, str]:
    """Return the environment for the agent's code, which also runs while it is installed."""
    return {
        name: value
        for name, value in os.environ.items()
        if not any(fnmatchcase(name.upper(), pattern) for pattern in _WITHHELD_VARIABLES)
    }


def _build_environment(directory: Path, program: Path) -> dict[str, str]:
    environment = {"UIPATH_TELEMETRY_ENABLED": "false"} | build_agent_environment()
    path_prefixes = {"PYTHONPATH": directory / "hook"}
    if program.parent.parts[-2:] == _SCRIPTS_DIRECTORY.parts:
        path_prefixes["PATH"] = program.parent  # as activation would, for the agent's subprocesses
    for name, prefix in path_prefixes.items():
        environment[name] = os.pathsep.join(filter(None, (str(prefix), environment.get(name))))
    # The agent's temporary files are removed together with `directory`.
    return environment | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(directory))


def _follow_journal(
    child: subprocess.Popen[bytes],
    journal: IO[bytes],
    trial_count: int,
    should_continue: Callable[[int], bool],
) -> tuple[dict[str, JsonObject], int | None]:
    """Return each trial's last entry in `journal`, and the exit code of `child` if it exited."""
    journal_entries: dict[str, JsonObject] = {}
    finished_ids = set()
    partial_line, deadline = b"", math.inf
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
        *lines, partial_line = (partial_line + journal.read()).split(b"\n")
        for journal_entry in map(json.loads, lines):
            journal_entries[journal_entry["id"]] = journal_entry
            if "log" in journal_entry:
                finished_ids.add(journal_entry["id"])
        if len(finished_ids) == trial_count:
            deadline = min(deadline, time.monotonic() + _SHUTDOWN_SECONDS)
        must_stop = not should_continue(len(finished_ids)) or time.monotonic() >= deadline
        if child.returncode is not None or must_stop:
            return journal_entries, child.returncode


def _collect_results(
    directory: Path, sdk_set: SdkSet, journal_entries: dict[str, JsonObject], exit_code: int | None
) -> Execution:
    """Return the outcome in `journal_entries`, or else in the files in `directory`."""
    output = _read_output(directory / "output.txt")
    if exit_code == 0 and not journal_entries:
        trials = read_results_file(directory / "results.json", sdk_set)
        if trials and is_regular_file(directory / "hook/loaded"):
            log.warning("with this version of the SDK, cases have no log and no timeoutMinutes")
        return Execution(trials, [], exit_code, output)
    # Only the entry that finishes a trial has a log.
    unfinished_ids = [
        trial_id
        for trial_id, journal_entry in journal_entries.items()
        if "log" not in journal_entry
    ]
    if exit_code is None or any(
        journal_entry.get("is_fatal") for journal_entry in journal_entries.values()
    ):
        unfinished_ids = []
    elif len(unfinished_ids) == 1:
        is_timed_out = _FAULTHANDLER_TIMEOUT.search(output)  # the trial held the GIL
        journal_entries[unfinished_ids.pop()] = {
            "exception": f"it ended the SDK's process, with exit code {exit_code}",
            "is_timed_out": is_timed_out,
            "log": "" if is_timed_out else "\n".join(list_last_lines(output)),
        }
    trials = {
        trial_id: parse_journal_entry(journal_entry, sdk_set)
        for trial_id, journal_entry in journal_entries.items()
        if "log" in journal_entry
    }
    return Execution(trials, unfinished_ids, exit_code, output)


def _read_output(path: Path) -> str:
    """Return the end of the file at `path`, without escape sequences and secrets."""
    with path.open("rb") as file:
        offset = file.seek(max(path.stat().st_size - _MAX_OUTPUT_BYTES, 0))
        if offset:
            file.readline()  # a partial line can contain the unrecognizable end of a secret
        return mask_text(_ESCAPE_SEQUENCE.sub("", file.read().decode(errors="replace")))
