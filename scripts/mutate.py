"""Run mutmut on one area of the source, in a copy of the tree, and print the surviving mutants.

    uv run --with mutmut==3.10.0 scripts/mutate.py guards --sample 50

Each area is run against its own tests only, which is quick, so another test of the suite may
still detect a survivor. To check that, or a new test, pass --mutant and --tests.
"""

import argparse
import json
import os
import random
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

# mutmut reads its settings on import, so that must follow the change of directory.
lazy from mutmut import __main__ as mutmut  # type: ignore[import-not-found]

REPOSITORY = Path(__file__).resolve().parent.parent
# These mutations reword a message or pass None, which mypy rejects.
DISABLED_MUTATIONS = ["string", "argument", "assignment"]


class Area(NamedTuple):
    sources: list[str]
    """Globs below uip_evalsync/sync."""
    tests: list[str]
    """Globs below tests."""


AREAS = {
    "guards": Area(
        ["plan/guards.py"], ["sync/plan/test_guard*.py", "backends/uip/test_uip_unverified.py"]
    ),
    "planner": Area(
        ["plan/planner.py", "plan/matching.py", "plan/compare.py"],
        [
            "sync/plan/test_match*.py",
            "sync/plan/test_fields.py",
            "sync/plan/test_ref*.py",
            "sync/plan/test_prun*.py",
        ],
    ),
    "ownership": Area(["plan/ownership/rule.py"], ["sync/plan/ownership/test_*.py"]),
    "applier": Area(
        ["apply/applier.py", "apply/scheduler.py", "apply/conflicts.py"], ["sync/apply/test_*.py"]
    ),
}


def copy_tree(area: Area, directory: Path) -> None:
    """Copy the source and the tests to `directory`, and configure mutmut there for `area`."""
    ignore_caches = shutil.ignore_patterns("__pycache__")
    for name in ("uip_evalsync", "schemas", "tests"):
        shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore_caches)
    settings = {
        "source_paths": ["uip_evalsync"],
        "also_copy": ["schemas"],
        "only_mutate": [f"uip_evalsync/sync/{pattern}" for pattern in area.sources],
        "pytest_add_cli_args": ["--numprocesses=0"],
        # In a new copy, the run that maps functions to tests has just shown that all pass.
        # With assertion rewriting, pytest warns that it cannot rewrite the plugin of mutmut.
        "pytest_add_cli_args_clean_run": ["--collect-only", "--assert=plain"],
        "pytest_add_cli_args_test_selection": [
            path.relative_to(directory).as_posix()
            for pattern in area.tests
            for path in sorted(directory.glob(f"tests/{pattern}"))
        ],
        "disable_mutation_types": DISABLED_MUTATIONS,
    }
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    with (directory / "pyproject.toml").open("w", encoding="utf-8") as file:
        file.write((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))
        file.write(f"\n[tool.mutmut]\n{table}")


def read_statuses() -> dict[str, str]:
    """Return the status of each mutant by name, such as `killed` or `not checked`."""
    mutants, _ = mutmut.collect_source_file_mutation_data(mutant_names=())
    return {name: mutmut.status_by_exit_code[exit_code] for _, name, exit_code in mutants}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("area", choices=AREAS)
    parser.add_argument("--sample", type=int, help="how many mutants to draw; default: all")
    parser.add_argument("--seed", type=int, default=0, help="the seed of --sample")
    parser.add_argument("--mutant", nargs="+", help="run only the mutants with these names")
    parser.add_argument("--tests", nargs="+", help="globs below tests, in place of the area's")
    parser.add_argument("--jobs", type=int, default=1, help="how many mutants to run at a time")
    options = parser.parse_args()

    directory = Path(tempfile.mkdtemp(prefix=f"mutate-{options.area}-"))
    print(f"Working in {directory}")
    area = AREAS[options.area]
    copy_tree(area._replace(tests=options.tests or area.tests), directory)
    os.chdir(directory)
    mutmut.copy_src_dir()
    mutmut.create_mutants(options.jobs)
    all_names = sorted(read_statuses())
    sample_size = min(options.sample or len(all_names), len(all_names))
    names = options.mutant or random.Random(options.seed).sample(all_names, sample_size)
    mutmut.run.callback(names, max_children=options.jobs)

    statuses = read_statuses()
    survivors = sorted(name for name in names if statuses[name] not in ("killed", "timeout"))
    for name in survivors:
        mutmut.show.callback(name)
    print(f"{len(survivors)} of {len(names)} mutants survived; the area has {len(all_names)}.")


if __name__ == "__main__":
    main()
