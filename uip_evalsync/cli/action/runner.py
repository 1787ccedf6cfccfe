"""Output to GitHub's runner: annotations, outputs and the job summary."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from uip_evalsync.cli import console
from uip_evalsync.errors import CellLocation, Problem
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.values import JsonObject

_MAX_ANNOTATIONS = 10  # per level: the runner drops the rest
_MAX_MESSAGE_LENGTH = 2000


def annotate_problems(problems: Sequence[Problem]) -> None:
    """Write an annotation at the location of each of `problems`, up to the runner's limit."""
    workspace = Path(os.environ["GITHUB_WORKSPACE"]).resolve()
    errors = [problem for problem in problems if not problem.code]
    warnings = [problem for problem in problems if problem.code]
    for location, message, hint, code in errors[:_MAX_ANNOTATIONS] + warnings[:_MAX_ANNOTATIONS]:
        path = Path(location.file).resolve()
        file = (path.relative_to(workspace) if path.is_relative_to(workspace) else path).as_posix()
        position = {"file": file, "line": str(location.line), "col": str(location.column)}
        # GitHub cannot show a line of a workbook.
        cell = str(location) if isinstance(location, CellLocation) and location.sheet else ""
        level, title = ("warning", f"evalsync {code}") if code else ("error", "evalsync")
        write_annotation(level, cell, message, hint, title=title, **position)


def write_annotation(level: str, *lines: str, title: str = "evalsync", **position: str) -> None:
    """Print the workflow command that annotates `position` with `lines` at `level`."""
    properties = ",".join(
        f"{name}={_escape_message(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in {**position, "title": title}.items()
    )
    message = "%0A".join(map(_escape_message, filter(None, lines)))
    console.write_text(f"::{level} {properties}::{message}\n")


def _escape_message(text: str) -> str:
    return escape_text(truncate_text(text, _MAX_MESSAGE_LENGTH)).replace("%", "%25")


def write_results(outputs: JsonObject, summary: str) -> None:
    """Set the step's `outputs`, and add the Markdown `summary` to the job's."""
    lines = [
        f"{name}={value if type(value) is str else json.dumps(value)}"
        for name, value in outputs.items()
    ]
    for variable, text in (("GITHUB_OUTPUT", "\n".join(lines)), ("GITHUB_STEP_SUMMARY", summary)):
        with Path(os.environ[variable]).open("ab") as file:
            file.write(redact_credentials(f"{text}\n").encode())
