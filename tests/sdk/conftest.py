"""Runs UiPath's own SDK, offline. Its `uipath` must be on PATH, in an environment of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from uip_evalsync import api

# Returns the queue of its input, after one tool call.
AGENT_SOURCE = """
from dataclasses import dataclass

from opentelemetry import trace


@dataclass
class Ticket:
    queue: str = "billing"
    calls_tool: bool = True


def main(input: Ticket) -> dict:
    if input.calls_tool:
        call = {"tool.name": "look_up", "input.value": '{"order": 1}', "output.value": "7"}
        trace.get_tracer("agent").start_span("look_up", attributes=call).end()
    return {"queue": input.queue}
"""


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    """Return a function that calls a function of sdk_worker.py."""
    program = shutil.which("uipath")
    assert program, "these tests need UiPath's SDK on PATH: see docs/scores.md"
    python = shutil.which("python", path=Path(program).resolve().parent)
    environment = {key: value for key, value in os.environ.items() if "UIPATH_" not in key}
    with subprocess.Popen(
        [python, Path(__file__).with_name("sdk_worker.py")],
        cwd=tmp_path_factory.mktemp("sdk"),
        env=environment | {"UIPATH_TELEMETRY_ENABLED": "false"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:

        def call_worker(function_name, *paths):
            print(json.dumps([function_name, *map(str, paths)]), file=worker.stdin, flush=True)
            response = json.loads(worker.stdout.readline())
            assert "error" not in response
            return response["value"]

        yield call_worker


@pytest.fixture
def export_manifest(project):
    """Return a function that exports a manifest, and returns the paths of the sets."""

    def export_sets(manifest_path):
        manifest, *_ = api.validate(manifest_path)
        result = api.export(manifest, project.directory / "exported", skip_unsupported=True)
        return [path for path in result.created_files if path.parent.name == "eval-sets"]

    return export_sets


@pytest.fixture
def score_set(project, sdk):
    """Return a function that gives the SDK's scores by case and evaluator, or None if it aborts."""
    project.write_file("main.py", AGENT_SOURCE)
    project.write_file("uipath.json", json.dumps({"functions": {"main": "main.py:main"}}))

    def compute_scores(set_path):
        rows = sdk("evaluate", project.directory, set_path)
        if rows is None:
            return None
        return {
            (case["evaluationName"], row["evaluatorName"]): row["result"]["score"]
            for case in rows
            for row in case["evaluationRunResults"]
        }

    return compute_scores
