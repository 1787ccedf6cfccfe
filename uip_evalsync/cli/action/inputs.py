"""Reads the Action's inputs from environment variables, and parses them as command options."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from uip_evalsync import api
from uip_evalsync.cli import load_command
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.text.wording import format_list

_VALUE_OPTIONS = {
    "environment": "--env",
    "plan-file": "--plan",
    "max-deletes": "--max-deletes",
    "parallelism": "--parallelism",
    "project": "--project",
    "entrypoint": "--entrypoint",
    "base": "--base",
    "baseline": "--baseline",
    "repeat": "--repeat",
    "retries": "--retries",
    "max-reruns": "--max-reruns",
    "last": "--last",
    "tolerance": "--tolerance",
    "timeout": "--timeout",
}
_LIST_OPTIONS = {"variables": "--var", "target": "--target", "exclude": "--exclude", "tag": "--tag"}
_FLAG_OPTIONS = {
    "prune": "--prune",
    "strict": "--strict",
    "auto-approve": "--yes",
    "allow-unverified": "--allow-unverified",
    "overwrite-edits": "--overwrite-edits",
    "skip-unsupported": "--skip-unsupported",
    "install": "--install",
    "deployed": "--deployed",
    "last-failed": "--last-failed",
    "from-service": "--from-service",
}


def read_text(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def read_lines(name: str) -> list[str]:
    """Return the items of the input `name`: one on each line, or a JSON list of strings."""
    with suppress(ValueError):
        items = json.loads(read_text(name))
        # An empty list stays text, since without a `target` everything would be selected.
        if type(items) is list and items and all(type(item) is str for item in items):
            return items
    return [line.strip() for line in read_text(name).split("\n") if line.strip()]


def read_choice(name: str, choices: tuple[str, ...]) -> str:
    """Return the input `name` in lowercase. Raise EvalsyncError unless it is in `choices`."""
    if (value := read_text(name).lower()) not in choices:
        hint = f"use one of {format_list(choices)}"
        raise EvalsyncError(f"the input {name} is {read_text(name)!r}", hint)
    return value


def read_comment_mode() -> str:
    return read_choice("comment", ("always", "changes", "never"))


def create_context(command: str, out_files: Iterable[Path]) -> click.Context:
    """Parse the inputs with the click options of `command`, which reject inapplicable ones."""
    if command == "apply" and not (read_text("plan-file") or _is_enabled("auto-approve")):
        raise EvalsyncError("apply has no plan", "set plan-file, or else auto-approve: true")
    values = {flag: read_text(name) for name, flag in _VALUE_OPTIONS.items()}
    arguments = [f"{flag}={value}" for flag, value in values.items() if value]
    for name, flag in _LIST_OPTIONS.items():
        arguments += [f"{flag}={line}" for line in read_lines(name)]
    arguments += [flag for name, flag in _FLAG_OPTIONS.items() if _is_enabled(name)]
    arguments += [f"--out={path}" for path in out_files]
    if command == "pull":
        arguments.append("--update")
    arguments += ["--", *read_lines("paths")]
    try:
        # No help option: click would cache one created here, which lacks -h, for the whole process.
        context = load_command(command).make_context(command, arguments, help_option_names=[])
    except click.UsageError as error:
        raise EvalsyncError(f"invalid inputs: {error.format_message()}") from None
    if command == "run" and not (_is_enabled("auto-approve") or _is_local_run(context.params)):
        hint = "set auto-approve: true, or name the agent's code in the manifest or in project"
        raise EvalsyncError("a run on the service starts billed jobs", hint)
    return context


def _is_local_run(options: dict[str, Any]) -> bool:
    if options["project"] or options["deployed"]:
        return bool(options["project"])
    manifests = api.load(*options["paths"], env=options["env"], variables=options["variables"])
    return any(manifest.agent for manifest in manifests)


def _is_enabled(name: str) -> bool:
    return bool(read_text(name)) and read_choice(name, ("true", "false")) == "true"
