"""The command line. A command's module is imported only when the command runs."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

import click

from uip_evalsync import __version__
from uip_evalsync.cli.console import ExitCode, report_failure
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.garbage_collection import tune_short_lived_process
from uip_evalsync.text.wording import suggest_closest

_COMMANDS_BY_SECTION = {
    "Start": {
        "doctor": "Check the connection, or learn the service's routes from uip.",
        "pull": "Write live objects as a manifest, or their edits into your files.",
        "import": "Convert a UiPath project's JSON files to a manifest.",
        "init": "Write a starter manifest.",
        "schema": "Print the manifest's JSON Schema.",
    },
    "Change": {
        "validate": "Check manifests, without calling any service.",
        "plan": "Show what apply would change.",
        "apply": "Make the service match the manifests.",
        "drift": "Report what was changed on the service.",
        "undo": "Reverse one apply, and nothing else.",
    },
    "Score": {
        "run": "Run eval sets, and gate on their scores.",
        "scores": "Show scores over time, from saved runs, files or the service.",
        "export": "Write a manifest into an agent's project.",
    },
}
COMMANDS = [name for commands in _COMMANDS_BY_SECTION.values() for name in commands]
# Each other command has a module of its own name.
_MODULES = {"drift": "plan", "undo": "apply"}
_MODULES |= dict.fromkeys(("init", "schema", "validate"), "manifests")

_EPILOG = """\b
Examples:
  evalsync init                    write a starter manifest
  evalsync apply --backend local   try it on a file, with no tenant
  evalsync plan                    show what differs from the service
  evalsync apply                   make those changes
  evalsync pull --update           keep what was edited in the browser
  evalsync run --project .         score the agent's code

Exit codes: 0 success, 1 error, 2 differences or a failed gate, 130 interrupted."""
# The names that other tools use for these commands.
_COMMAND_SYNONYMS = {
    "diff": "plan",
    "push": "apply",
    "sync": "apply",
    "status": "drift",
    "rollback": "undo",
    "eval": "run",
    "lint": "validate",
}


class _LazyGroup(click.Group):
    """A group that imports a command only when it is invoked."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Return the command `cmd_name`. Raise EvalsyncError with a suggestion if unknown."""
        if cmd_name in COMMANDS:
            return load_command(cmd_name)
        if not (ctx.resilient_parsing or cmd_name.startswith("-")):
            intended_name = _COMMAND_SYNONYMS.get(cmd_name, cmd_name)
            hint = suggest_closest(intended_name, COMMANDS, "see `evalsync --help`")
            raise EvalsyncError(f"there is no command {cmd_name!r}", hint)
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands by section to `formatter`, without importing them."""
        width = max(map(len, COMMANDS))
        for section, commands in _COMMANDS_BY_SECTION.items():
            with formatter.section(section):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


def load_command(name: str) -> click.Command:
    """Import and return the command `name`."""
    identifier = f"{name}_" if iskeyword(name) else name
    module = import_module(f"{__name__}.{_MODULES.get(name, identifier)}")
    command: click.Command = getattr(module, identifier)
    return command


@click.group(
    cls=_LazyGroup, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="evalsync")
def evalsync() -> None:
    """Keep UiPath evaluators, eval sets and evaluations in git."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, and return the exit code."""
    try:
        # By default click expands wildcards on Windows, even in `--target evalSet/*`.
        exit_code = evalsync.main(
            arguments, "evalsync", standalone_mode=False, windows_expand_args=False
        )
        return int(exit_code or ExitCode.OK)
    except Exception as error:
        return report_failure(error)


def run_program() -> None:
    """Configure the process, run `main`, and exit. This is the console script."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.stdout:
        # Reopened with a buffer: under PYTHONUNBUFFERED, a short write to a full disk is ignored.
        sys.stdout = open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    with tune_short_lived_process():
        exit_code = main()
    if exit_code == ExitCode.INTERRUPTED:
        os._exit(exit_code)  # `sys.exit` would wait for the threads of abandoned reads
    sys.exit(exit_code)
