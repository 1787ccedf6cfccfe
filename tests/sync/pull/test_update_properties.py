"""For any layout, commit and edits, `pull --update` writes whole fields and nothing else."""

import re
import tempfile
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import uip_evalsync as evalsync
from budget import limit_examples
from fakes.service import FakeService
from layouts import CASE_FORMATS, RandomLayout, edit_randomly
from sheets import pack_parts, unpack_parts
from uip_evalsync.model.plans import ABSENT, split_fields
from uip_evalsync.values import is_json_equal
from workspace import MANIFEST, Project

# The documented reasons. Any other, such as a failed verification, is a defect of the editors.
EXPECTED_REFUSALS = re.compile(
    "would have to move|need a new variable|need a copy|edited it differently|defaults give"
    "|another set reads|without a case|name is empty or taken|is empty$|which is not in"
)


def read_files(project):
    paths = (path for path in project.directory.rglob("*.*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not {".evalsync", ".git"} & {*path.parts}}


def index_fields(suite):
    objects = [("", item) for item in suite.top_level]
    objects += [(parent.name, case) for parent in suite.eval_sets for case in parent.evaluations]
    return {(name, item.name): split_fields(item.kind, item.fields) for name, item in objects}


def commit_unapplied_change(project, layout):
    """Change values in every kind of file. Return the set, case and field of each change."""

    def load_fields():
        with project.enter_environment():
            return index_fields(evalsync.load(env=layout.environment)[0].suite)

    def replace_values(content):
        return content.replace(b"kept: 1", b"kept: 2").replace(b"plain", b"merged")

    old_fields = load_fields()
    for name in layout.files.keys() - {"text.md"}:
        content = (project.directory / name).read_bytes()
        if name.endswith(".xlsx"):
            parts = unpack_parts(content)
            project.write_file(name, pack_parts({key: replace_values(parts[key]) for key in parts}))
        else:
            project.write_file(name, replace_values(content))
    project.commit_files()
    return [
        (*address, path[0])
        for address, fields in load_fields().items()
        for path in (("inputs",), ("expectedOutput",))
        if fields.get(path) != old_fields[address].get(path)
    ]


def edit_committed_field(service, set_name, name, field):
    """Add a key to `field` on the service. Return False if the case was renamed or removed."""
    set_id = service.get_row("evalSets", set_name)["id"]
    for row in service.list_rows("evaluations"):
        if (row["evalSetId"], row["name"]) == (set_id, name):
            service.edit_row(row, **{field: (row[field] or {}) | {"expert": "live"}})
            return True
    return False


def check_random_update(seed, project, service, case_formats, has_commit):
    rng = Random(seed)
    layout = RandomLayout(rng, case_formats)
    layout.write_files(project)
    project.commit_files()
    options = ["--env", layout.environment] if layout.environment else []
    project.run_cli("apply", "--yes", *options)
    committed_fields = commit_unapplied_change(project, layout) if has_commit else []
    applied_names = {row["id"]: row["name"] for row in service.list_rows("evaluations")}
    edited_names = edit_randomly(rng, service)
    former_names = {
        row["name"]: applied_names.get(row["id"])
        for row in service.list_rows("evaluations")
        if row["name"] not in applied_names.values()
    }
    conflicts = [item for item in committed_fields[:2] if edit_committed_field(service, *item)]
    old_files = read_files(project)

    with project.enter_environment(), evalsync.connect() as backend:
        [old_manifest] = evalsync.load(env=layout.environment)
        update = evalsync.pull_update([old_manifest], backend, prune=True)
        [new_manifest] = evalsync.load(env=layout.environment)
        pulled_process = evalsync.pull(new_manifest.process, backend, allow_secrets=True)

    assert [item for item in update.unwritten if not EXPECTED_REFUSALS.search(item.message)] == []
    reported_conflicts = {
        (change.parent.name, change.name, *difference.path)
        for change, _, difference in update.conflicts
        if change.parent
    }
    for set_name, name, field in set(conflicts) - reported_conflicts:
        subject = f"{field} of evaluation {name!r} in {set_name!r}"
        assert any(subject in problem.message for problem in update.unwritten), update
    old_objects, live_objects = index_fields(old_manifest.suite), index_fields(pulled_process.suite)
    is_renamed = any(line.startswith("renamed evaluator") for line in update.written_lines)
    for (set_name, name), fields in index_fields(new_manifest.suite).items():
        if is_renamed or any(repr(name) in line for line in update.followers):
            continue
        old_fields = old_objects.get((set_name, former_names.get(name, name)), {})
        live_fields = live_objects.get((set_name, name), {})
        for path, value in fields.items():
            candidates = old_fields.get(path, ABSENT), live_fields.get(path, ABSENT)
            assert any(is_json_equal(value, candidate) for candidate in candidates), (name, path)
    new_files = read_files(project)
    assert new_files.keys() == old_files.keys()
    if not (has_commit or update.unwritten or update.followers):
        project.run_cli("drift", MANIFEST, *options)
    texts = []
    for path, old_content in old_files.items():
        if path.suffix != ".xlsx":
            content = new_files[path]
            assert old_content.startswith(b"\xef\xbb\xbf") == content.startswith(b"\xef\xbb\xbf")
            if b"\n" in old_content:
                assert content.count(b"\r\n") == content.count(b"\n") * (b"\r\n" in old_content)
            texts.append(content.decode("utf-8-sig").replace("\r", ""))
    for name, lines in layout.case_lines.items():
        # An anchored value changes if all of its uses do, and a last block scalar may get a `-`.
        if name not in edited_names and not has_commit and not re.search("[*&|>]", "".join(lines)):
            assert "\n".join(lines).rstrip("\n") in "\n".join(texts)
    old_cases, new_cases = (
        {
            (parent.name, case.name): case
            for parent in suite.eval_sets
            for case in parent.evaluations
        }
        for suite in (old_manifest.suite, new_manifest.suite)
    )
    for key in old_cases.keys() & new_cases.keys():
        assert new_cases[key].tags == old_cases[key].tags
        assert new_cases[key].known_failure == old_cases[key].known_failure


@pytest.mark.parametrize("has_commit", [False, True])
@pytest.mark.parametrize("case_formats", [CASE_FORMATS, ("xlsx",)], ids=["any", "workbooks"])
@limit_examples(3)
@given(seed=st.integers(0, 2**32))
def test_update_writes_only_values_of_the_service_or_the_files(seed, case_formats, has_commit):
    with FakeService() as service, tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), service)
        check_random_update(seed, project, service, case_formats, has_commit)
