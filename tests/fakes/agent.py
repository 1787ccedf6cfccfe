"""A project's `agent` directory, with a fake of UiPath's SDK on PATH."""

import json
import os
import sys
from xml.etree import ElementTree

import pytest

from workspace import REPOSITORY


class Agent:
    def __init__(self, project, tmp_path):
        if os.name == "nt":
            pytest.skip("the fake SDK is a script with a #! line")
        self.program = tmp_path / "sdk" / "uipath"
        self.program.parent.mkdir()
        self.write_program(f"{sys.executable} -IS")
        project.env["PATH"] = f"{self.program.parent}{os.pathsep}{project.env['PATH']}"
        self.project = project
        self.write_script()

    def write_program(self, interpreter):
        """Make `interpreter` run the fake. Without -I and -S, it loads evalsync's hook."""
        source = (REPOSITORY / "tests/fakes/uipath.py").read_text(encoding="utf-8")
        self.program.write_text(f"#!{interpreter}\n{source}")
        self.program.chmod(0o755)

    def write_script(self, cases=None, **behavior):
        """Make the fake SDK score `cases`, by name. `fakes/uipath.py` reads `behavior`."""
        self.project.write_file("agent/script.json", json.dumps({"cases": cases or {}, **behavior}))

    def run_cli(self, *arguments, expected_code=0):
        return self.project.run_cli(
            "run", "--project", "agent", *arguments, expected_code=expected_code
        )

    def run_json(self, *arguments, expected_code=0):
        return json.loads(
            self.run_cli("--format", "json", *arguments, expected_code=expected_code).stdout
        )

    def run_junit(self, *arguments, expected_code=0):
        return ElementTree.fromstring(
            self.run_cli("--format", "junit", *arguments, expected_code=expected_code).stdout
        )

    def save_baseline(self, cases=None):
        """Write a run with the scores in `cases` to `before.json`."""
        self.write_script(cases)
        self.run_cli("--out", "before.json", expected_code=None)

    @property
    def calls(self):
        files = sorted(self.program.parent.glob("call-*.json"))
        return [json.loads(path.read_bytes()) for path in files]
