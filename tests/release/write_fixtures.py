"""Runs evalsync 0.1 or 0.2 to write every kind of file that it stores, with edge cases in them.

    python tests/release/write_fixtures.py PATH_OF_EVALSYNC

The files go to `tests/fixtures/edge-cases/VERSION/`. There, `scenarios.json` lists commands that
read them, each with the exit code and the database rows that the same release gave for it.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from stored_effects import (
    DATABASE,
    LOCAL_ENV,
    MANIFEST,
    commit_history,
    prepare_scenario,
    read_state,
)

TESTS = Path(__file__).resolve().parent.parent
PROCESS = ("--process", "shop", "--folder", "Shared")
HEADER = "apiVersion: evalsync/v1\nprocess: {name: shop, folder: Shared}\n"

FIRST_MANIFEST = rf"""{HEADER}prune: true
evaluators:
- {{name: Same, evaluatorTypeId: uipath-exact-match}}
- name: "Judge #2"
  evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
  evaluatorConfig:
    model: gpt-4.1
    prompt: "# Task\nCompare {{{{ActualOutput}}}} with {{{{ExpectedOutput}}}}\n"
evalSets:
- name: Orders
  batchSize: 5
  evaluatorRefs: [Same, "Judge #2"]
  schedule: {{cron: 0 9 * * 1-5, paused: true}}
  evaluations:
  - name: "Cafe\u0301"
    inputs: {{q: "Has parcel #4471 left?", api_key: made-up-key-1, password: 123456}}
    expectedOutput: {{total: 1.2345678901234568e+16}}
    evaluationCriterias: {{Same: null, "Judge #2": {{expectedOutput: {{total: 0.1}}}}}}
  - name: "#1 formula"
    inputs: {{q: "=SUM(A1)", "Cafe\u0301": "'+31 6"}}
    expectedOutput: {{total: "12345678901234567.89"}}
  - name: Moved
    inputs: {{q: "1234e56", url: "https://user:made-up-key-2@localhost/"}}
    expectedOutput: {{total: 0.30000000000000004}}
- name: Returns
  evaluatorRefs: [Same]
  evaluations:
  - {{name: Edited, inputs: {{q: one}}, expectedOutput: {{a: "#billing"}}}}
  - {{name: Kept, inputs: {{q: "two\n# lines"}}, expectedOutput: {{a: "-1"}}}}
- name: Dropped
  evaluatorRefs: [Same]
  schedule: {{cron: 0 6 * * *}}
  evaluations:
  - {{name: Last, inputs: {{q: three}}, expectedOutput: {{a: b}}}}
"""

# Renames an evaluator and a set, changes secrets and a schedule, moves a case and drops a set.
SECOND_MANIFEST = rf"""{HEADER}prune: true
evaluators:
- {{name: Exact, renamedFrom: Same, evaluatorTypeId: uipath-exact-match}}
- name: "Judge #2"
  evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
  evaluatorConfig: {{model: gpt-4.1, prompt: "{{{{ActualOutput}}}} {{{{ExpectedOutput}}}}"}}
evalSets:
- name: Sales
  renamedFrom: Orders
  batchSize: 6
  evaluatorRefs: [Exact, "Judge #2"]
  schedule: {{cron: 0 8 * * 1-5, paused: true}}
  evaluations:
  - name: "Cafe\u0301"
    inputs: {{q: "Has parcel #4471 left?", api_key: made-up-key-3, password: 654321}}
    expectedOutput: {{total: 1.2345678901234568e+16}}
    evaluationCriterias: {{Exact: null}}
  - name: "#1 formula"
    inputs: {{q: "=SUM(A1)", "Cafe\u0301": "'+31 6"}}
    expectedOutput: {{total: "#N/A"}}
- name: Returns
  evaluatorRefs: [Exact]
  evaluations:
  - {{name: Edited, inputs: {{q: changed in git}}, expectedOutput: {{a: "#billing"}}}}
  - {{name: Kept, inputs: {{q: "two\n# lines"}}, expectedOutput: {{a: "-1"}}}}
  - name: Moved
    inputs: {{q: "1234e56", url: "https://user:made-up-key-2@localhost/"}}
    expectedOutput: {{total: 0.30000000000000004}}
"""

TABLE_MANIFEST = f"{HEADER}evalSets: [{{name: Table, evaluations: !include cases.csv}}]\n"
TABLE = "name,inputs.q,expectedOutput.a,# note\nOne,'quoted,x,\nTwo,b,y,Checked\nThree,c,z,\n"


class Release:
    """Runs `program`, and collects the scenarios of the files in `output_directory`."""

    def __init__(self, program):
        self.program = program
        self.version = self.run_program("--version").stdout.split()[-1]
        self.is_first_release = self.version == "0.1.0"
        self.output_directory = TESTS / "fixtures" / "edge-cases" / self.version
        self.output_directory.mkdir(parents=True)
        self.scenarios, self.states = {}, []

    def run_program(self, *arguments, exit_code=0, env=None):
        env = os.environ | LOCAL_ENV | (env or {})
        command = [self.program, *arguments]
        result = subprocess.run(command, env=env, capture_output=True, encoding="utf-8")
        assert result.returncode == exit_code, result.stdout + result.stderr
        return result

    def pull_manifest(self, output_path, *flags):
        self.run_program("pull", *PROCESS, "--out", output_path, *flags)

    def store_path(self, path, name=None):
        """Copy the file or directory `path` to the fixtures."""
        destination = self.output_directory / (name or path)
        (shutil.copytree if Path(path).is_dir() else shutil.copyfile)(path, destination)

    def store_backup(self, stem):
        newest_path = max(Path(".evalsync/backups").glob("*.yaml"))
        for suffix in (".yaml", ".json"):
            self.store_path(newest_path.with_suffix(suffix), stem + suffix)

    def add_scenario(self, name, database, *arguments, has_history=False, exit_code=0):
        scenario = {"database": database, "hasHistory": has_history, "arguments": arguments}
        with TemporaryDirectory() as directory, chdir(directory):
            prepare_scenario(self.output_directory, scenario, Path(directory))
            self.run_program(*arguments, exit_code=exit_code)
            state = read_state(DATABASE)
        if state not in self.states:
            self.states.append(state)
        self.scenarios[name] = scenario | {"exitCode": exit_code, "state": self.states.index(state)}

    def add_manifest(self, path, database=None):
        self.store_path(path)
        self.add_scenario(Path(path).stem, database, "apply", path, "--yes")

    def save_scenarios(self):
        scenarios = [
            f"{json.dumps(name)}: {json.dumps(scenario)}"
            for name, scenario in self.scenarios.items()
        ]
        states = ["[\n" + ",\n".join(map(json.dumps, state)) + "\n]" for state in self.states]
        text = '{{"scenarios": {{\n{}\n}},\n"states": [{}]}}\n'
        path = self.output_directory / "scenarios.json"
        write_text(path, text.format(",\n".join(scenarios), ", ".join(states)))


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8", newline="\n")


def edit_row(row_name, *, is_copy=False, **fields):
    """Edit the row called `row_name`, or add an edited copy of it, as the browser would."""
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    with closing(sqlite3.connect(DATABASE)) as connection, connection:
        query = "SELECT collection, body FROM objects WHERE name = ?"
        collection, body = connection.execute(query, [row_name]).fetchone()
        row = json.loads(body) | fields | {"updatedAt": now}
        if is_copy:
            row |= {key: str(uuid4()) for key in ("id", "externalId") if key in row}
            row["createdAt"] = now
        values = [row["id"], collection, row["name"], json.dumps(row)]
        connection.execute("REPLACE INTO objects VALUES (?, ?, ?, ?)", values)


def write_pulled_manifests(release):
    write_text("first.yaml", FIRST_MANIFEST)
    release.run_program("apply", "first.yaml", "--yes")
    edit_row("Same", is_copy=True, description="A duplicate name")
    edit_row("Kept", is_copy=True, inputs={"q": "a duplicate name"})
    release.pull_manifest("pulled.yaml")
    release.add_manifest("pulled.yaml")
    for layout in () if release.is_first_release else ("yaml", "jsonl", "csv"):
        release.pull_manifest(f"pulled-{layout}/", "--cases", layout)
        release.add_manifest(f"pulled-{layout}")

    suite = f"{HEADER}evalSets: [{{name: Orders, evaluations: []}}]\n"
    write_text("empty.yaml", suite)
    formats = ["yaml"] if release.is_first_release else ["yaml", "json", "tsv"]
    for suffix in formats:
        path = f"pulled-sets/cases.{suffix}"
        release.run_program("pull", "empty.yaml", "--set", "Orders", "--out", path)
    sets = "".join(
        f"- name: {suffix}\n  evaluations: !include cases.{suffix}\n" for suffix in formats
    )
    evaluators = FIRST_MANIFEST[
        FIRST_MANIFEST.index("evaluators:") : FIRST_MANIFEST.index("evalSets:")
    ]
    write_text(f"pulled-sets/{MANIFEST}", f"{HEADER}{evaluators}evalSets:\n{sets}")
    release.add_manifest("pulled-sets")


def write_new_manifests(release):
    release.run_program("init", *PROCESS, "--out", "init.yaml")
    release.add_manifest("init.yaml")

    evaluator = {"version": "1.0", "id": "same", "evaluatorTypeId": "uipath-exact-match"}
    cases = [
        {
            "id": str(index),
            "name": "Ticket #12",
            "inputs": {"q": text, "token": "made-up-key-4", "n": 0.1 + 0.2},
            "evaluationCriterias": {"same": {"expectedOutput": {"a": "Cafe\u0301"}}},
        }
        for index, text in enumerate(["Parcel #4471", "@home"])
    ]
    eval_set = {"version": "1.0", "id": "s", "name": "my_set", "evaluatorRefs": ["same"]}
    write_text("agent/evaluations/evaluators/same.json", json.dumps(evaluator))
    write_text("agent/evaluations/eval-sets/s.json", json.dumps(eval_set | {"evaluations": cases}))
    release.run_program("import", "agent", *PROCESS, "--out", "imported.yaml")
    release.add_manifest("imported.yaml")
    if not release.is_first_release:
        release.run_program("import", "agent", *PROCESS, "--out", "imported-csv/", "--cases", "csv")
        release.add_manifest("imported-csv")


def write_plan_and_backups(release):
    for name, text in (("first.yaml", FIRST_MANIFEST), ("second.yaml", SECOND_MANIFEST)):
        write_text(name, text)
        release.store_path(name)
    release.run_program("apply", "first.yaml", "--yes")
    shutil.rmtree(".evalsync", ignore_errors=True)
    edit_row("Edited", inputs={"q": "edited on the service"}, reviewer="unknown to evalsync")
    edit_row("Kept", is_copy=True, inputs={"q": "a duplicate name"})
    edit_row("Cafe\u0301", is_copy=True, name="Caf\u00e9", inputs={"q": "composed"})
    release.store_path(DATABASE, "before.db")
    commit_history(Path.cwd())
    release.run_program("plan", "--out", "plan.json")
    release.store_path("plan.json")
    apply_arguments = ("apply", MANIFEST, "--plan", "plan.json", "--max-deletes", "9")
    exit_code = 0 if release.is_first_release else 1  # 0.1 holds nothing back
    release.add_scenario(
        "plan", "before.db", *apply_arguments, has_history=True, exit_code=exit_code
    )

    if not release.is_first_release:
        release.run_program(*apply_arguments, exit_code=1)
        release.store_path(DATABASE, "held-back.db")
        release.store_backup("held-back")
        undo_arguments = ("undo", "held-back.yaml", "--yes", "--max-deletes", "9")
        release.add_scenario("undo-held-back", "held-back.db", *undo_arguments)
        shutil.copy(release.output_directory / "before.db", DATABASE)
        apply_arguments += ("--overwrite-edits",)
        release.add_scenario("plan-overwrite", "before.db", *apply_arguments, has_history=True)

    release.run_program(*apply_arguments)
    release.store_path(DATABASE, "after.db")
    release.store_backup("backup")
    restore_arguments = ("apply", "backup.yaml", "--yes", "--prune", "--max-deletes", "9")
    release.add_scenario("restore", "after.db", *restore_arguments)
    release.add_scenario("restore-from-empty", None, *restore_arguments)
    if not release.is_first_release:
        release.add_scenario(
            "undo", "after.db", "undo", "backup.yaml", "--yes", "--max-deletes", "9"
        )


def write_updated_tables(release):
    """`ambiguous` gets cells that 0.2 wrote unquoted, and that a spreadsheet also writes."""
    edits = {
        "updated": {"inputs": {"q": "=1+1"}, "expectedOutput": {"a": "No. #4", "n": 0.1 + 0.2}},
        "ambiguous": {"inputs": {"q": "#N/A"}},
    }
    for name, fields in edits.items():
        Path(DATABASE).unlink(missing_ok=True)
        shutil.rmtree(".evalsync", ignore_errors=True)
        write_text(f"{name}/{MANIFEST}", TABLE_MANIFEST)
        write_text(f"{name}/cases.csv", TABLE)
        release.run_program("apply", name, "--yes")
        edit_row("Two", **fields)
        new_name = "# Four" if name == "ambiguous" else "Cafe\u0301"
        edit_row("Three", is_copy=True, name=new_name, inputs={"q": 'a, "b"\nc'})
        release.run_program("pull", "--update", name, "--force")
        release.add_manifest(name)


def write_runs(release):
    """In the second run, one case regresses and one crashes."""
    write_text("first.yaml", FIRST_MANIFEST)
    sdk = Path("sdk/uipath")
    write_text(sdk, f"#!{sys.executable} -IS\n" + (TESTS / "fakes/uipath.py").read_text("utf-8"))
    sdk.chmod(0o755)
    env = {"PATH": f"{sdk.parent.resolve()}{os.pathsep}{os.environ['PATH']}"}
    arguments = ("run", "first.yaml", "--project", "agent")
    write_text("agent/script.json", json.dumps({"cases": {}}))
    release.run_program(*arguments, "--out", "passed.json", env=env)
    crash = {"execution": {"status": "faulted", "error": {"detail": "Error: no"}}}
    write_text("agent/script.json", json.dumps({"cases": {"Kept": 0, "Last": crash}}))
    release.run_program(
        *arguments, "--baseline", "passed.json", "--out", "failed.json", env=env, exit_code=1
    )
    release.store_path("passed.json")
    release.store_path("failed.json")


def main(program):
    release = Release(Path(program).absolute())
    writers = [write_pulled_manifests, write_new_manifests, write_plan_and_backups]
    if not release.is_first_release:
        writers += [write_updated_tables, write_runs]
    for write_files in writers:
        with TemporaryDirectory() as directory, chdir(directory):
            write_files(release)
    release.save_scenarios()


if __name__ == "__main__":
    main(*sys.argv[1:])
