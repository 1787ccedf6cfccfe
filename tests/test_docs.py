"""The examples in the README and docs/ run, and the references are complete and current."""

import json
import re
import runpy
import shutil
import tomllib
from inspect import isfunction, signature
from itertools import pairwise
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import pytest

import uip_evalsync
from pages import PAGES, load_page
from suites import SMALL_SUITE
from uip_evalsync.cli import evalsync, load_command
from uip_evalsync.files import load_schema
from workspace import HEADER, MANIFEST, REPOSITORY

PACKAGE = REPOSITORY / "uip_evalsync"


def parametrize_pages(predicate):
    return pytest.mark.parametrize("page", list(filter(predicate, PAGES.values())), ids=str)


def parametrize_pages_with_commands(*languages):
    return parametrize_pages(
        lambda page: any(words[0] == "evalsync" for words in page.list_commands(*languages))
    )


@pytest.fixture
def page_project(project, page):
    """A project with the files that the page shows."""
    for block in page.blocks:
        if block.file_name:
            project.write_file(block.file_name, block.text.encode())
    return project


def copy_examples(project):
    shutil.copytree(REPOSITORY / "examples", project.directory / "examples", dirs_exist_ok=True)


def create_preconditions(project, page, command, *arguments):
    """Create what `command` requires: a second process, an agent to import, or a manifest."""
    if command == "pull" and "--folder" in arguments and "--process" not in arguments:
        key = str(uuid4())
        project.service.processes.append(("Shared/Support", "billing-agent", key))
        project.service.add_row("evalSets", process=key, name="Regression")
    if command == "import":
        evaluator = {"version": "1.0", "id": "Same", "evaluatorTypeId": "uipath-exact-match"}
        project.write_file(
            f"{arguments[0]}/evaluations/evaluators/same.json", json.dumps(evaluator)
        )
    elif command in ("init", "pull") or "--process" in arguments:
        return
    elif not any(project.directory.rglob("*.evalsync.yaml")):
        manifests = (block.text for block in page.blocks if block.is_manifest)
        project.write_file(MANIFEST, next(manifests, HEADER + SMALL_SUITE))


def get_section(page_name, heading):
    pattern = rf"^## {heading}\n(.*?)(?=^## |\Z)"
    return re.search(pattern, PAGES[page_name].text, re.MULTILINE | re.DOTALL)[1]


def list_code_spans(text):
    return re.findall(r"`([^`\n]+)`", text)


def collect_code_words(text):
    return set(re.findall(r"\w+", " ".join(list_code_spans(text))))


@parametrize_pages(lambda page: any(block.is_manifest for block in page.blocks))
def test_manifests_apply_in_each_environment(page_project, page):
    for index, block in enumerate(block for block in page.blocks if block.is_manifest):
        path = page_project.write_file(block.file_name or "example.yaml", block.text.encode())
        page_project.run_cli("validate", path)
        environments = re.search(r"^environments:.*\n((?: .*\n)+)", block.text, re.MULTILINE)
        for name in re.findall(r"^  (\w+):", environments[1], re.M) if environments else [""]:
            page_project.env["EVALSYNC_LOCAL_DB"] = f"{index}{name}.db"
            page_project.apply_manifests(
                path, "--backend", "local", *(["--env", name] if name else [])
            )


@parametrize_pages_with_commands("sh", "shell")
def test_command_lines_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for program, *arguments in page.list_commands("sh", "shell"):
        if program == "evalsync":
            name, *command_arguments = arguments
            for flag, value in pairwise(arguments):
                if flag in ("import", "--project"):
                    (tmp_path / value).mkdir(exist_ok=True)
            parent = evalsync.make_context("evalsync", [name])
            load_command(name).make_context(name, command_arguments, parent)


@parametrize_pages_with_commands("sh")
def test_command_lines_run_in_order(page_project, page):
    for program, *arguments in page.list_commands("sh"):
        if any(argument.startswith("examples/") for argument in arguments):
            copy_examples(page_project)
        # tests/learning covers --learn, which starts the fake uip dozens of times.
        if program == "evalsync" and "--learn" not in arguments:
            create_preconditions(page_project, page, *arguments)
            page_project.run_cli(*arguments, terminal_input="y")


@parametrize_pages(lambda page: any(block.language == "python" for block in page.blocks))
def test_python_examples_print_the_documented_output(page_project, page, capsys):
    copy_examples(page_project)
    for block, next_block in pairwise([*page.blocks, None]):
        if block.language == "python":
            with page_project.enter_environment():
                exec(block.text, {})
            output = capsys.readouterr().out
            if next_block and next_block.language == "text":
                assert output == next_block.text


@parametrize_pages(lambda page: page.links)
def test_relative_links_resolve(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            path = page.path.parent / unquote(link.path) if link.path else page.path
            assert path.exists(), link.geturl()
            assert not link.fragment or link.fragment in load_page(path.resolve()).anchors, (
                link.geturl()
            )


def test_readme_links_every_page():
    page_links = {f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md")}

    assert page_links <= set(PAGES["README.md"].links)


def test_command_reference_is_current():
    generator = runpy.run_path(REPOSITORY / "scripts/write_command_reference.py")
    text = PAGES["commands.md"].text

    assert text == generator["render_page"](text), "run scripts/write_command_reference.py"


def test_architecture_lists_the_enforced_layers_in_order():
    pyproject = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))
    layers = pyproject["tool"]["importlinter"]["contracts"][0]["layers"]
    first_cells = re.findall(r"^\| (`.*?) \|", get_section("architecture.md", "Layers"), re.M)

    assert [" | ".join(re.findall(r"`(\w+)[/.]", cell)) for cell in first_cells] == layers


def test_contributing_names_only_paths_that_exist():
    spans = list_code_spans(get_section("CONTRIBUTING.md", "Where to change what"))
    paths = [span for span in spans if span.endswith(("/", ".py", ".yaml"))]

    assert paths and [path for path in paths if not (PACKAGE / path).exists()] == []


def test_every_setting_is_listed():
    source = (PACKAGE / "backends/settings.py").read_text(encoding="utf-8")
    # The UIPATH_CLI_ variables are uip's own.
    variables = set(re.findall(r'"((?:UIPATH(?!_CLI_)|EVALSYNC)_[A-Z_]+)"', source))
    text = get_section("commands.md", "Environment variables")
    text += get_section("connecting.md", "The http backend")

    assert "UIPATH_URL" in variables
    assert variables <= collect_code_words(text)


def test_every_manifest_field_is_listed():
    root = load_schema("manifest")
    kinds = ("evaluator", "evalSet", "evaluation", "simulation", "schedule")
    rules = [root, root["properties"]["process"], *(root["definitions"][kind] for kind in kinds)]

    keys = {key for rule in rules for key in rule["properties"]}
    assert keys <= collect_code_words(get_section("manifests.md", "Fields"))


def test_every_name_and_argument_of_the_api_is_listed():
    functions = filter(isfunction, (getattr(uip_evalsync, name) for name in uip_evalsync.__all__))
    arguments = {name for function in functions for name in signature(function).parameters}

    assert {*uip_evalsync.__all__, *arguments} <= collect_code_words(PAGES["python-api.md"].text)
