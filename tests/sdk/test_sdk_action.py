"""The example's regression fails the Action's step, with a comment that names the case."""

import shutil

from fakes.github import FakeGitHub
from workspace import REPOSITORY


def test_regression_fails_step_and_is_named(project, tmp_path):
    shutil.copytree(REPOSITORY / "examples" / "coded-agent", project.directory, dirs_exist_ok=True)
    inputs = {"command": "run", "project": "."}
    with FakeGitHub(tmp_path) as github:
        main_step = github.run_action(project, inputs, event={})
        project.replace_text(', "charged"', "", name="main.py")
        step = github.run_action(project, inputs | {"baseline": main_step.outputs["json-file"]})

    [comment] = github.comments
    assert (main_step.exit_code, step.exit_code) == (0, 2)
    assert "Charged twice" in comment["body"] and "Late parcel" not in comment["body"]
