"""Helpers shared by `write_fixtures.py` and the tests of stored formats."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

DATABASE = "local.db"
MANIFEST = "suite.evalsync.yaml"
LOCAL_ENV = {"EVALSYNC_BACKEND": "local", "EVALSYNC_LOCAL_DB": DATABASE}
_GENERATED_KEYS = {"id", "externalId", "createdAt", "updatedAt", "folderKey", "workloadId"}


def read_state(database):
    """Return the rows in `database`, sorted, with names for ids and without empty fields."""
    with closing(sqlite3.connect(database)) as connection:
        rows = [json.loads(body) for (body,) in connection.execute("SELECT body FROM objects")]
    names = {
        row[key]: row.get("name") for row in rows for key in ("id", "externalId") if key in row
    }

    def normalize_row(row):
        criteria = (row.get("evaluationCriterias") or {}).items()
        row = row | {
            "evalSetId": row.get("evalSetId") and names[row["evalSetId"]],
            "evaluatorRefs": sorted(names[ref] for ref in row.get("evaluatorRefs") or ()),
            "evaluationCriterias": {names[key]: value for key, value in criteria},
        }
        return {
            key: value
            for key, value in row.items()
            if key not in _GENERATED_KEYS and value not in (None, "", [], {})
        }

    return sorted(map(normalize_row, rows), key=lambda row: json.dumps(row, sort_keys=True))


def commit_history(directory):
    """Commit `first.yaml` as MANIFEST before any stored row's time, and `second.yaml` after it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run([*git, "init", "-q", "--template="], cwd=directory, env=env, check=True)
    for name, year in (("first.yaml", 2020), ("second.yaml", 2090)):
        shutil.copy(directory / name, directory / MANIFEST)
        env["GIT_COMMITTER_DATE"] = f"{year}-01-01T00:00:00Z"
        for arguments in (["add", MANIFEST], ["commit", "-q", "-m", f"Use {name}"]):
            subprocess.run([*git, *arguments], cwd=directory, env=env, check=True)


def prepare_scenario(fixture_directory, scenario, directory):
    """Copy the fixtures to `directory`, with the database and the history of `scenario`."""
    shutil.copytree(fixture_directory, directory, dirs_exist_ok=True)
    if scenario["database"]:
        shutil.copy(directory / scenario["database"], directory / DATABASE)
    if scenario["hasHistory"]:
        commit_history(directory)
