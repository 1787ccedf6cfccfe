"""Prints results to standard output, and messages to standard error."""

import errno
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum

import click

from uip_evalsync.errors import EvalsyncError, ManifestError, Problem, RunInterruptedError
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.text.wording import format_count, suggest_closest, truncate_lines

_MAX_PROBLEMS = 200
_MAX_MESSAGE_LENGTH = 2000
_DRY_RUN_HINTS = {
    "apply": "`evalsync plan` shows what apply would change",
    "plan": "plan never writes to the service",
    "undo": "without --yes, undo shows its plan and asks first",
    "pull": "`evalsync drift` shows what differs, and writes nothing",
    "export": "--check shows what would be written",
    "run": "without --yes, run asks before it starts billed jobs",
}
# Hints for other tools' options, by command. By edit distance, --dry-run would suggest --prune.
_UNSUPPORTED_OPTION_HINTS = {
    "--dry-run": _DRY_RUN_HINTS,
    "--check": _DRY_RUN_HINTS,
    "--auto-approve": dict.fromkeys(("apply", "undo", "run"), "--yes does not ask"),
}


class ExitCode(IntEnum):
    OK = 0
    ERROR = 1  # usage errors too, so that 2 can only mean differences
    DIFFERENCES = 2
    INTERRUPTED = 130


def supports_escapes(use_stderr: bool = False) -> bool:
    """Return whether standard output, or with `use_stderr` standard error, is an ANSI terminal."""
    stream = sys.stderr if use_stderr else sys.stdout  # None if the descriptor is closed
    return bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"


def has_color(use_stderr: bool = False) -> bool:
    return supports_escapes(use_stderr) and not os.environ.get("NO_COLOR")


def is_interactive() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def write_text(text: str, use_stderr: bool = False) -> None:
    """Print the already escaped `text`. Ignore a closed pipe, which must not abort an apply."""
    try:
        click.echo(redact_credentials(text), nl=False, err=use_stderr)
    except OSError as error:
        # Anything still buffered would fail again as the interpreter exits.
        stream = sys.stderr if use_stderr else sys.stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        is_pipe_closed = error.errno in (errno.EPIPE, errno.EINVAL)  # Windows raises EINVAL
        if not (use_stderr or is_pipe_closed):
            raise EvalsyncError(f"cannot write to standard output: {error.strerror}") from None


def print_message(message: str, color: str | None = None, label: str = "") -> None:
    """Print one line to standard error. `color` applies to `label`, or else to `message`."""
    texts = (label, message) if label else (message,)
    escaped_texts = [escape_text(truncate_text(text, _MAX_MESSAGE_LENGTH)) for text in texts]
    if color and has_color(use_stderr=True):
        escaped_texts[0] = click.style(escaped_texts[0], fg=color, bold=bool(label))
    write_text(" ".join(escaped_texts) + "\n", use_stderr=True)


def publish_results(*results: object) -> None:
    """Pass `results` to the GitHub Action, if it is the caller of the current command."""
    if (context := click.get_current_context(silent=True)) and context.obj is not None:
        context.obj += results


def ask_confirmation(question: str) -> bool:
    """Prompt with `question` on standard error, and return whether the user confirms."""
    try:
        return click.confirm(escape_text(question), err=True)
    except click.Abort:
        print_message("")  # ends the prompt's line
        raise


def show_warnings(messages: Iterable[str]) -> None:
    for message in truncate_lines(list(messages), _MAX_PROBLEMS):
        print_message(message, "yellow", "warning:")


def show_error(message: str, hint: str = "", details: Iterable[str] = ()) -> None:
    """Print `message` as an error, followed by `details` and `hint`."""
    print_message(message, "red", "error:")
    for detail in details:
        print_message(f"  {detail}")
    show_hint(hint)


def show_hint(hint: str) -> None:
    if hint:
        print_message(hint, "cyan", "  hint:")


def show_problems(problems: Sequence[Problem]) -> None:
    """Print each of `problems` with its location and hint, up to `_MAX_PROBLEMS`."""
    publish_results(*problems)
    for problem in problems[:_MAX_PROBLEMS]:
        label = str(problem).removesuffix(f" {problem.message}")
        print_message(problem.message, "yellow" if problem.code else "red", label)
        show_hint(problem.hint)
    if len(problems) > _MAX_PROBLEMS:
        print_message(f"and {len(problems) - _MAX_PROBLEMS:,} more")


def report_failure(error: Exception) -> ExitCode:
    """Print `error` and return its exit code. Re-raise an unexpected one, which is a bug."""
    match error:
        case click.Abort() | RunInterruptedError():
            print_message("Interrupted.")
            return ExitCode.INTERRUPTED
        case click.exceptions.NoArgsIsHelpError():
            write_text(f"{error.format_message()}\n", use_stderr=True)
        case click.NoSuchOption(option_name=name, ctx=click.Context() as context):
            hint = f"see `{context.command_path} --help`"
            if name in _UNSUPPORTED_OPTION_HINTS:
                hint = _UNSUPPORTED_OPTION_HINTS[name].get(context.info_name or "", hint)
            else:
                hint = suggest_closest(name, error.possibilities or (), hint)
            show_error(f"there is no option {name}", hint)
        case click.UsageError(ctx=click.Context() as context):
            show_error(error.format_message(), f"see `{context.command_path} --help`")
        case ManifestError():
            show_problems(error.problems)
            print_message(f"Found {format_count(len(error.problems), 'error')}.")
        case EvalsyncError():
            show_error(error.message, error.hint, error.details)
        case OSError() | click.ClickException():
            show_error(str(error))
        case MemoryError():
            show_error("out of memory", "select fewer manifests or sets, or raise the memory limit")
        case RecursionError():
            show_error("a live object is nested too deeply to be handled")
        case _:
            raise error
    return ExitCode.ERROR


class _LogHandler(logging.Handler):
    """Prints log records to standard error, escaped and without secrets."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def configure_logging(verbose: bool) -> None:
    """Print the library's INFO records and, if `verbose`, a DEBUG record for each request."""
    logger = logging.getLogger("uip_evalsync")
    logger.handlers = [_LogHandler()]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
