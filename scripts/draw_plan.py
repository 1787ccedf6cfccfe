"""Draw docs/plan.svg from a real plan of the support-agent example after a few edits.

python scripts/dev.py python scripts/draw_plan.py
"""

import io
import os
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

import uip_evalsync as evalsync
from uip_evalsync.report.report import Report
from uip_evalsync.report.text import render_text

REPOSITORY = Path(__file__).resolve().parent.parent
_MANIFEST = "support-agent.evalsync.yaml"
_EDITS = [
    ("prompts/reply-quality.md", "You review replies", "You strictly review replies"),
    (_MANIFEST, "{channel: email}", "{channel: email, locale: en}"),
    (_MANIFEST, "[Reply quality, No guarantees]", "[Reply quality]"),
    (
        "cases/replies/shipping.yaml",
        "- name: Cost of shipping",
        "- name: Lost parcel\n  inputs: {message: It never arrived.}\n"
        "  expectedOutput: {reply: We will send it again today.}\n- name: Cost of shipping",
    ),
]
_SERVICE_EDITS = [("cases/triage.csv", "shipping,high", "shipping,normal")]


def edit_files(edits: list[tuple[str, str, str]]) -> None:
    for file_name, old_text, new_text in edits:
        path = Path(file_name)
        text = path.read_text(encoding="utf-8")
        path.write_text(text.replace(old_text, new_text, 1), encoding="utf-8")


def commit_files() -> None:
    identity = ["-c", "user.name=Example", "-c", "user.email=example@localhost"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Edit"]):
        subprocess.run(["git", *identity, *arguments], check=True)


def plan_staging(backend: evalsync.Backend) -> evalsync.Plan:
    return evalsync.plan(evalsync.load(env="staging"), backend)


def render_edited_plan(other_directory: str) -> str:
    os.environ.pop("EVALSYNC_LOCAL_DB", None)
    commit_files()
    with evalsync.connect("local") as backend:
        evalsync.apply(plan_staging(backend), backend)
        # That directory has its own apply record, so its apply simulates an edit in the browser.
        with chdir(other_directory):
            edit_files(_SERVICE_EDITS)
            evalsync.apply(plan_staging(backend), backend, overwrite_edits=True)
        edit_files(_EDITS)
        commit_files()
        return render_text(Report(plan_staging(backend)), True)


def main() -> None:
    with (
        TemporaryDirectory() as directory,
        TemporaryDirectory() as other_directory,
        chdir(directory),
    ):
        for destination in (directory, other_directory):
            shutil.copytree(REPOSITORY / "examples/support-agent", destination, dirs_exist_ok=True)
        plan = render_edited_plan(other_directory)
    console = Console(record=True, width=112, file=io.StringIO())
    console.print(Text.from_ansi(plan.rstrip()))
    title = "evalsync plan --env staging --backend local"
    svg = console.export_svg(title=title, theme=MONOKAI, unique_id="plan")
    svg_without_fonts = re.sub(r"(?s)@font-face \{.*?\}", "", svg)
    (REPOSITORY / "docs/plan.svg").write_text(svg_without_fonts, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
