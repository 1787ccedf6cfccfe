"""A user's project directory, in which the real command line is run against a fake service."""

import io
import json
import os
import subprocess
import sys
import threading
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple
from unittest.mock import patch

import pytest

from fakes.service import CLIENT_ID, CLIENT_SECRET, TOKEN
from fakes.store import FOLDER, PROCESS
from uip_evalsync.cli import main

REPOSITORY = Path(__file__).parent.parent
MANIFEST = "suite.evalsync.yaml"
PROCESS_KEY_FLAGS = ("--process-key", PROCESS, "--folder-key", FOLDER)
_SCRUBBED_PREFIXES = ("UIPATH_", "EVALSYNC_", "GITHUB_", "GIT_", "SSL_CERT_", "NO_COLOR")
_GIT_SETTINGS = (
    "user.name=Test",
    "user.email=test@localhost",
    "protocol.file.allow=always",
    "maintenance.auto=false",  # otherwise each commit starts another process
)


def build_header(process):
    """Return a manifest's first two lines. `process` is YAML text."""
    return f"apiVersion: evalsync/v1\nprocess: {process}\n"


def build_header_by_key(key):
    return build_header(f"{{key: {key}, folderKey: {FOLDER}}}")


def build_header_by_name(name, folder="Shared/Support"):
    return build_header(f'{{name: "{name}", folder: "{folder}"}}')


HEADER = build_header_by_key(PROCESS)


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class Project:
    def __init__(self, directory, service):
        self.directory = directory
        self.service = service
        self.overwrites_edits = False
        """Pass --overwrite-edits to every apply."""
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_SCRUBBED_PREFIXES) and not name.lower().endswith("_proxy")
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # avoids recompiling at each start
        self.env |= {"UIPATH_URL": service.url, "UIPATH_ACCESS_TOKEN": TOKEN}

    def write_file(self, name, content):
        """Write `content` to the file `name`. Text is dedented, and bytes are unchanged."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    def read_file(self, name):
        return (self.directory / name).read_text(encoding="utf-8")

    def write_manifest(self, body, *, header=HEADER, name=MANIFEST):
        """Write `header` and `body`, which is YAML text or a dict of top-level keys, to `name`."""
        if isinstance(body, dict):
            body = "".join(
                f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in body.items()
            )
        return self.write_file(name, (header + dedent(body).lstrip("\n")).encode())

    def replace_text(self, old_text, new_text, name=MANIFEST):
        text = self.read_file(name)
        assert old_text in text
        self.write_file(name, text.replace(old_text, new_text).encode())

    def sign_in_as_app(self, secret=CLIENT_SECRET):
        del self.env["UIPATH_ACCESS_TOKEN"]
        self.env |= {"UIPATH_CLIENT_ID": CLIENT_ID, "UIPATH_CLIENT_SECRET": secret}

    def create_symlink(self, name, target):
        """Link `name` to `target`, or skip the test if that needs a privilege, as on Windows."""
        path = self.directory / name
        try:
            path.symlink_to(target, target_is_directory=(path.parent / target).is_dir())
        except OSError as error:
            if getattr(error, "winerror", None) != 1314:  # ERROR_PRIVILEGE_NOT_HELD
                raise
            pytest.skip("this account may not create symlinks")

    def run_git(self, *arguments):
        command = ["git", *[*("-c", setting) for setting in _GIT_SETTINGS], *arguments]
        return subprocess.check_output(command, cwd=self.directory, env=self.env, text=True)

    def commit_files(self, date=None):
        """Commit every file at `date`, by default between the service's last and next writes."""
        if not (self.directory / ".git").exists():
            self.run_git("init", "-q", "--template=", "--initial-branch=main")
        self.run_git("add", "-A")
        timestamp = f"{date}T00:00:00Z" if date else self.service.advance_clock()
        with patch.dict(self.env, GIT_COMMITTER_DATE=timestamp):
            self.run_git("commit", "-q", "--allow-empty", "-m", "Change the suite")

    def record_live_state(self):
        """Outside git, pull and apply the live objects, so that they do not count as edits."""
        path = self.write_file(
            "live.yaml", self.run_cli("pull", *PROCESS_KEY_FLAGS).stdout.encode()
        )
        self.run_cli("apply", "--yes", path)
        path.unlink()

    def delete_records(self):
        """Delete the apply records in git, as in a fresh clone."""
        for ref in self.run_git("for-each-ref", "--format=%(refname)", "refs/evalsync").split():
            self.run_git("update-ref", "-d", ref)

    def _build_arguments(self, arguments):
        if self.overwrites_edits and arguments[:1] == ("apply",):
            arguments += ("--overwrite-edits",)
        return list(map(str, arguments))

    @contextmanager
    def enter_environment(self):
        """Enter the project's directory and environment."""
        with chdir(self.directory), patch.dict(os.environ, self.env, clear=True):
            try:
                yield
            finally:
                if self.env.get("UIPATH_URL", "").startswith("https:"):
                    _join_workers()

    def run_cli(self, *arguments, expected_code=0, terminal_input=None):
        """Run the CLI in this process, which avoids an interpreter start for each call.

        `terminal_input` simulates a terminal: it is text, or a function that is called at the
        prompt and returns the text. `expected_code=None` accepts any exit code.
        """
        stdin, stdout, stderr = io.StringIO(), io.StringIO(), io.StringIO()
        if terminal_input:
            stdin, stderr = _FakeTerminal(terminal_input), _FakeTerminal()
        with (
            self.enter_environment(),
            patch.dict(os.environ, {"NO_COLOR": "1"} if terminal_input else {}),
            patch.object(sys, "stdin", stdin),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            exit_code = main(self._build_arguments(arguments))
        result = CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())
        output = result.stdout[-3000:] + result.stderr[-3000:]
        assert expected_code in (None, exit_code), f"exit {exit_code}\n{output}"
        assert not any(secret in result.stdout + result.stderr for secret in (TOKEN, CLIENT_SECRET))
        return result

    def start_cli(self, *arguments, **options):
        """Start the CLI with `arguments` as a child process. `options` are those of `Popen`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "uip_evalsync", *self._build_arguments(arguments)]
        options = {**pipes, "encoding": "utf-8", **options}
        return subprocess.Popen(command, cwd=self.directory, env=self.env, **options)

    def run_failing_cli(self, *arguments, **options):
        """Run `arguments`, and expect exit code 1 and no write. Return standard error."""
        write_count = len(self.service.writes)
        result = self.run_cli(*arguments, expected_code=1, **options)
        assert len(self.service.writes) == write_count
        return result.stderr

    def get_plan(self, *arguments):
        return json.loads(self.run_cli("plan", "--format", "json", *arguments).stdout)

    def list_changes(self, *arguments):
        """Summarize the plan for `arguments` as `["create evaluation Greeting", ...]`, sorted."""
        plan = self.get_plan(*arguments)
        return sorted(
            f"{change['action']} {change['kind']} {change['name'] or change['evalSet']}"
            for change in (*plan["changes"], *plan["unmanaged"])
        )

    def apply_manifests(self, *arguments, flags=(), **options):
        """Apply, and expect the next plan to be clean. `flags` are those that only apply takes."""
        is_confirmed = "terminal_input" in options or "--plan" in flags
        apply_flags = flags if is_confirmed else ("--yes", *flags)
        result = self.run_cli("apply", *apply_flags, *arguments, **options)
        self.run_cli("plan", "--detailed-exitcode", *arguments)
        return result


def _join_workers():
    """Wait for the requests that a failed command abandoned.

    OpenSSL reads the environment during a handshake, and crashes if it changes at that moment.
    """
    for thread in threading.enumerate():
        if thread.name.startswith("evalsync_"):
            thread.join(timeout=2)


class _FakeTerminal(io.StringIO):
    def __init__(self, text=""):
        super().__init__()
        self._input = text

    def isatty(self):
        return True

    def readline(self, *_):
        return (self._input() if callable(self._input) else self._input) + "\n"
