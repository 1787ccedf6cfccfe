"""Users' text never acts as markup, a mention, a terminal escape or a CI command."""

import json
import subprocess

import pytest

from fakes.service import build_problem_response
from rendered import RenderedMarkdown
from suites import build_case, build_suite

SPECIAL_TEXTS = [
    "```\n~~~\n</details></summary></code><img src=x> [a](b) | **c** <!-- @octocat",
    "::error::a\r::add-mask::b\n  ::warning::c\u2028::notice::d\x85::debug::e @octocat",
    "##vso[task.complete] ##[error] ###[group] \x1b[2J\x9b31m\x07\u202e @octocat",
    "`` ` @octocat #12 :smile: https://example.com $x$ \\`",
]
ALLOWED_TAGS = {"h3", "h4", "p", "strong", "b", "code", "pre", "details", "summary", "blockquote"}
ALLOWED_TAGS |= {"ul", "li"}
OUT_FLAGS = ("--out", "out.md", "--out", "out.json", "--out", "out.txt")


def assert_escaped(project, *arguments, expected_code=0):
    result = project.run_cli(*arguments, *OUT_FLAGS, expected_code=expected_code)
    files = [project.read_file(name) for name in OUT_FLAGS[1::2]]
    for text in (result.stdout, result.stderr, *files):
        assert all(character.isprintable() for character in text.replace("\n", ""))
        assert "##vso[" not in text and "##[" not in text
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())
    page = RenderedMarkdown(files[0])
    assert page.tags <= ALLOWED_TAGS
    assert "@octocat" in page.code and "@" not in page.prose
    return json.loads(files[1])


@pytest.mark.parametrize("text", SPECIAL_TEXTS)
def test_special_text_is_escaped_in_every_format(project, service, text):
    def write_manifest(description):
        cases = [build_case(text, inputs={text: description})]
        eval_set = {"name": text, "description": description, "evaluations": cases}
        environments = {"production": {}}
        body = {"evalSets": [eval_set], "prune": True, "environments": environments}
        project.write_manifest(
            "".join(f"{key}: {json.dumps(value)}\n" for key, value in body.items())
        )

    env_flag = "--env=production"
    write_manifest(text)
    assert assert_escaped(project, "plan", env_flag)["changes"][0]["after"]["description"] == text
    service.inject_fault("POST", "/evaluations$", build_problem_response(400, text))
    assert_escaped(project, "apply", "--yes", env_flag, expected_code=1)
    project.apply_manifests(env_flag)

    set_row = service.get_row("evalSets", text)
    service.edit_row(set_row, description=f"{text}\n{text}!")
    set_row["updatedAt"] = text
    service.add_row("evaluations", evalSetId=set_row["id"], name=f"{text}?")
    service.add_row(
        "evaluations", evalSetId=service.add_row("evalSets", name=f"{text}!")["id"], name=text
    )
    assert_escaped(project, "drift", env_flag, expected_code=2)
    assert all(
        change["holdReason"] for change in assert_escaped(project, "plan", env_flag)["changes"]
    )
    project.overwrites_edits = True
    assert "refusing to delete" in project.run_failing_cli("apply", "--yes", env_flag)


def test_output_is_utf8_under_legacy_code_page(project):
    project.write_manifest({"evalSets": [{"name": "注文 ✓"}]})
    project.env |= {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0", "LC_ALL": "C"}
    process = project.start_cli("plan", "--out", "plan.md")
    stdout, _ = process.communicate()
    assert process.returncode == 0
    assert "注文 ✓" in stdout and "注文 ✓" in project.read_file("plan.md")


def test_closed_pipe_preserves_out_files_and_exit_code(project):
    project.write_manifest(build_suite(3))
    arguments = ("plan", "--detailed-exitcode", "--out", "plan.json")
    with project.start_cli(*arguments, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 2)
    assert json.loads(project.read_file("plan.json"))["summary"]["create"] == 5
