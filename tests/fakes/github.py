"""GitHub's issue comments, as its documentation describes them, and a runner for the action."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple
from unittest.mock import patch

import yaml

from fakes.server import LoopbackServer, Response
from uip_evalsync.cli.action import run_step
from uip_evalsync.cli.action.comments import run_comment_step
from workspace import REPOSITORY

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_bytes())
GITHUB_TOKEN = "ghs_fake0123456789"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
PULL_REQUEST = {"pull_request": {"number": 7, "head": {"sha": "c0ffee12" * 5}}}
BASH = ("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c")
_OPERATORS = {"!=": "!=", "!": " not ", "&&": " and ", "||": " or "}
_TOKEN = re.compile(r"'[^']*'|!=|!|&&|\|\||[a-z][\w.-]*(\(\))?")
_PYTHON_STEPS = {"run": run_step, "comment": run_comment_step}
_ISSUES = "/api/v3/repos/acme/evals/issues"


def expand_expressions(text, context):
    """Return `text` with each `${{ expression }}` evaluated."""
    return re.sub(
        r"\$\{\{ (.*?) \}\}", lambda match: str(evaluate_expression(match[1], context)), str(text)
    )


def evaluate_expression(expression, context):
    """Evaluate `expression` as Python. As on a runner, a name that `context` lacks is empty."""

    def translate_token(match):
        if match[0].startswith("'"):
            return match[0]
        return _OPERATORS.get(match[0]) or repr(context.get(match[0], ""))

    return eval(_TOKEN.sub(translate_token, f"({expression})"))


def is_enabled(step, context, has_failed):
    """Return whether a job or a step runs. Without a status function, a failure skips it."""
    condition = step.get("if", "").removeprefix("${{").removesuffix("}}")
    if has_failed and not re.search(r"(always|cancelled|failure)\(\)", condition):
        return False
    status_functions = {"always()": True, "failure()": bool(has_failed)}
    return not condition or bool(evaluate_expression(condition, context | status_functions))


def read_outputs(path):
    return dict(line.split("=", 1) for line in path.read_text("utf-8").splitlines())


class StepResult(NamedTuple):
    exit_code: int
    log: str
    outputs: dict
    summary: str

    @property
    def annotations(self):
        return [line for line in self.log.splitlines() if line.startswith("::")]


class FakeGitHub:
    def __init__(self, temp_directory):
        self.comments = []
        self.user = BOT
        """The owner of the token."""
        self.can_write = True
        self.timed_out_command = None
        """The command whose step reaches its timeout-minutes, after evalsync has finished."""
        self._temp_directory = temp_directory
        self._ids = count(1)
        self.server = LoopbackServer(self._handle_request)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.close()

    def add_comment(self, body, user):
        self.comments.append({"id": next(self._ids), "body": body, "user": user})
        return self.comments[-1]

    def run_action(self, project, inputs, event=PULL_REQUEST, use_shell=False):
        """Run the Action's steps after installation. Python steps are in-process by default."""
        assert inputs.keys() <= ACTION["inputs"].keys()
        defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        values = defaults | {"github-token": GITHUB_TOKEN} | inputs
        context = {f"inputs.{name}": value for name, value in values.items()}
        context["steps.install.outputs.python"] = sys.executable
        temp_directory = Path(mkdtemp(dir=self._temp_directory))
        runner_env = project.env | self._create_runner_variables(project, temp_directory, event)
        # The apply record's steps need bash, and a remote.
        has_origin = os.name != "nt" and (project.directory / ".git/refs/remotes").exists()
        step_ids = [*_PYTHON_STEPS, *(("fetch-record", "push-record") if has_origin else ())]
        exit_code, log = 0, ""
        for step in ACTION["runs"]["steps"]:
            if step["id"] in step_ids and is_enabled(step, context, exit_code):
                env = runner_env | {
                    name: expand_expressions(value, context) for name, value in step["env"].items()
                }
                subdirectory = expand_expressions(step["working-directory"], context)
                directory = project.directory / subdirectory
                if use_shell or step["id"] not in _PYTHON_STEPS:
                    step_exit_code, step_log = _run_in_shell(step["run"], directory, env)
                else:
                    step_exit_code, step_log = _run_in_process(
                        _PYTHON_STEPS[step["id"]], directory, env
                    )
                exit_code, log = exit_code or step_exit_code, log + step_log
                for name, value in read_outputs(temp_directory / "output").items():
                    context[f"steps.{step['id']}.outputs.{name}"] = value
                if step["id"] == "run" and inputs["command"] == self.timed_out_command:
                    exit_code = 1
                    break  # the later steps share the timeout, even those with `always()`
        outputs = {
            name: expand_expressions(spec["value"], context)
            for name, spec in ACTION["outputs"].items()
        }
        summary = (temp_directory / "summary").read_text("utf-8")
        assert read_outputs(temp_directory / "output").keys() <= outputs.keys()
        assert GITHUB_TOKEN not in log + summary
        return StepResult(exit_code, log, outputs, summary)

    def _create_runner_variables(self, project, temp_directory, event):
        for name, content in (("event", json.dumps(event)), ("output", ""), ("summary", "")):
            (temp_directory / name).write_text(content, "utf-8")
        return {
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "GITHUB_API_URL": f"{self.server.origin}/api/v3",
            "GITHUB_EVENT_PATH": str(temp_directory / "event"),
            "GITHUB_OUTPUT": str(temp_directory / "output"),
            "GITHUB_REPOSITORY": "acme/evals",
            "GITHUB_RUN_ID": "42",
            "GITHUB_SERVER_URL": self.server.origin,
            "GITHUB_STEP_SUMMARY": str(temp_directory / "summary"),
            "GITHUB_WORKSPACE": str(project.directory),
            "RUNNER_TEMP": str(temp_directory),
        }

    def _handle_request(self, request):
        if request.headers["Authorization"] != f"Bearer {GITHUB_TOKEN}":
            return Response(401, {"message": "Bad credentials"})
        denied_response = Response(403, {"message": "Resource not accessible by integration"})
        call = request.method, request.path
        if call == ("GET", "/api/v3/user"):
            return denied_response if self.user is BOT else Response(200, self.user)
        if call == ("GET", f"{_ISSUES}/7/comments"):
            return self._build_page(request)
        if not self.can_write:
            return denied_response
        if request.text and len(request.json["body"]) > 65_536:
            return Response(422, {"message": "Validation Failed"})
        if call == ("POST", f"{_ISSUES}/7/comments"):
            return Response(201, self.add_comment(request.json["body"], self.user))
        for comment in self.comments:
            if call == ("PATCH", f"{_ISSUES}/comments/{comment['id']}"):
                comment["body"] = request.json["body"]
                return Response(200, comment)
            if call == ("DELETE", f"{_ISSUES}/comments/{comment['id']}"):
                self.comments.remove(comment)
                return Response(204)
        return Response(404, {"message": "Not Found"})

    def _build_page(self, request):
        page_size, page = (
            min(int(request.query.get("per_page", 30)), 100),
            int(request.query["page"]),
        )
        next_url = f"{self.server.origin}{request.path}?per_page={page_size}&page={page + 1}"
        link_header = (
            {"Link": f'<{next_url}>; rel="next"'} if len(self.comments) > page_size * page else {}
        )
        return Response(200, self.comments[page_size * (page - 1) : page_size * page], link_header)


def _run_in_process(function, directory, env):
    log = io.StringIO()
    with (
        chdir(directory),
        patch.dict(os.environ, env, clear=True),
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        return function(), log.getvalue()


def _run_in_shell(script, directory, env):
    command = [*BASH, script]
    result = subprocess.run(command, cwd=directory, env=env, capture_output=True, encoding="utf-8")
    return result.returncode, result.stdout + result.stderr
