"""The template manifest that `init` writes."""

import os
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import read_schema_text, write_file
from uip_evalsync.manifest.discovery import MANIFEST_SUFFIXES
from uip_evalsync.manifest.write.writer import API_VERSION, build_process_declaration
from uip_evalsync.manifest.write.yaml_writer import dump_yaml
from uip_evalsync.model.objects import Process

_MANIFEST_FILE = Path("agent.evalsync.yaml")
_SCHEMA_FILE = "evalsync.schema.json"
_HEADER = f"""\
# yaml-language-server: $schema=./{_SCHEMA_FILE}
# After an upgrade, refresh that file with `evalsync schema`. VS Code also needs this setting:
#   "yaml.customTags": ["!include scalar", "!include mapping", "!text scalar", "!var scalar"]
#
#   evalsync validate                check this file
#   evalsync apply --backend local   try it, with no tenant
#   evalsync plan                    compare it with your tenant
apiVersion: {API_VERSION}

# The Orchestrator process: its name and folder, or its key and folderKey.
"""
_BODY = """
# With true, apply deletes what the service has and this file does not list.
prune: false

# Ways of scoring a run.
evaluators:
  - name: Right queue
    evaluatorTypeId: uipath-exact-match
    evaluatorConfig:
      targetOutputKey: queue  # the part of the output to compare

# Cases that run together, and the evaluators that score them.
evalSets:
  - name: Smoke tests
    evaluatorRefs: [Right queue]
    evaluations:  # or keep them in a spreadsheet: `evaluations: !include cases.csv`
      - name: Double charge
        inputs: {message: I was charged twice.}
        expectedOutput: {queue: billing}
      - name: Late parcel
        inputs: {message: My order has not arrived.}
        expectedOutput: {queue: shipping}
"""


def build_placeholder_process(name: str = "") -> Process:
    return Process(name.strip() or "my-agent", "Shared")


def write_starter_manifest(out: Path | None, process: Process | None) -> list[Path]:
    """Write a manifest for `process` to `out`, and the schema if absent. Return the paths."""
    path = out or _MANIFEST_FILE
    # A second manifest for a placeholder process would break every plan in this directory.
    siblings = () if out else Path().iterdir()
    manifests = [file for file in siblings if file.name.endswith(MANIFEST_SUFFIXES)]
    if existing_path := next(filter(os.path.lexists, (path, *manifests)), None):
        hint = "for another process, name a new file with --out"
        raise EvalsyncError(f"{existing_path} already exists", hint)
    process_declaration = build_process_declaration(process or build_placeholder_process())
    files = {path: _HEADER + dump_yaml({"process": process_declaration}) + _BODY}
    if not os.path.lexists(schema_file := path.with_name(_SCHEMA_FILE)):
        files.setdefault(schema_file, read_schema_text("manifest"))
    for file, text in files.items():
        write_file(file, text)
    return list(files)
