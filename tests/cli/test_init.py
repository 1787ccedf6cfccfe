"""`evalsync init`."""

import json
import re

import yaml
from jsonschema import Draft7Validator

from suites import SMALL_SUITE
from workspace import PROCESS_KEY_FLAGS


def test_starter_passes_strict_validation_and_applies(project):
    project.run_cli("init")
    project.run_cli("validate", "--strict")
    assert project.get_plan("--backend", "local")["summary"]["create"] == 4
    project.apply_manifests("--backend", "local")


def test_starter_references_schema_file(project):
    project.run_cli("init", *PROCESS_KEY_FLAGS, "--out", "evals/mine.evalsync.yaml")
    text = project.read_file("evals/mine.evalsync.yaml")
    schema = project.read_file(
        "evals/" + re.match(r"# yaml-language-server: \$schema=(.+)", text)[1]
    )
    assert schema == project.run_cli("schema").stdout
    Draft7Validator.check_schema(json.loads(schema))
    Draft7Validator(json.loads(schema)).validate(yaml.safe_load(text))
    project.apply_manifests()


def test_init_overwrites_nothing(project):
    project.write_file("evalsync.schema.json", "mine")
    project.run_cli("init")
    project.write_file("agent.evalsync.yaml", "edited")
    assert "already exists" in project.run_failing_cli("init")
    assert project.read_file("evalsync.schema.json") == "mine"
    assert project.read_file("agent.evalsync.yaml") == "edited"


def test_init_requires_out_for_second_manifest(project):
    project.write_manifest(SMALL_SUITE)
    assert "--out" in project.run_failing_cli("init")
    project.run_cli("init", "--out", "other.evalsync.yaml")
    assert "2 manifests" in project.run_cli("validate").stdout
