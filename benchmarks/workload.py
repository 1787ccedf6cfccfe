"""Generates synthetic suites of any size. An evaluation is about 600 bytes of YAML."""

import csv
import json
from random import Random

import yaml
from openpyxl import Workbook

from benchmarks.measure import Bench
from workspace import HEADER, MANIFEST

_WORDS = ("ticket", "größe", "delivery", "account", "reset", "配送", "missing", "billing", "thanks")
EVALUATOR = {"name": "Same", "evaluatorTypeId": "uipath-exact-match"}


class Workload:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._random = Random(seed)

    def generate_text(self, word_count: int) -> str:
        return " ".join(self._random.choices(_WORDS, k=word_count))

    def generate_cases(self, case_count: int, word_count: int = 24) -> list[dict]:
        return [
            {
                "name": f"case {index}",
                "inputs": {
                    "text": self.generate_text(word_count),
                    "sender": {"number": index, "plan": "team"},
                },
                "expectedOutput": {
                    "queue": self.generate_text(1),
                    "answer": self.generate_text(20),
                },
                "expectedBehavior": self.generate_text(12),
            }
            for index in range(case_count)
        ]

    def generate_suite(self, evaluation_count: int, set_size: int = 0) -> dict:
        """Return a suite of `evaluation_count` cases, by default in sets of 20 to 500."""
        set_size = set_size or min(max(evaluation_count // 10, 20), 500)
        return build_suite_from_sets(
            [self.generate_cases(set_size) for _ in range(evaluation_count // set_size)]
        )


def build_suite_from_sets(sets: list[list[dict]]) -> dict:
    return {
        "evaluators": [EVALUATOR],
        "evalSets": [
            {"name": f"set {index}", "evaluatorRefs": ["Same"], "evaluations": cases}
            for index, cases in enumerate(sets)
        ],
    }


def dump_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False)


def write_manifest(bench: Bench, suite: dict, header: str = HEADER, name: str = MANIFEST) -> None:
    bench.write_file(name, (header + dump_yaml(suite)).encode())


def write_including_manifest(bench: Bench, files: str) -> None:
    eval_sets = f"evalSets: [{{name: All, evaluatorRefs: [Same], evaluations: !include {files}}}]\n"
    bench.write_manifest(dump_yaml({"evaluators": [EVALUATOR]}) + eval_sets)


def write_table_manifest(bench: Bench, workload: Workload, size: int, suffix: str) -> None:
    """Write a manifest that includes `size` cases from a `csv` or `xlsx` file."""
    generate_text, path = workload.generate_text, bench.directory / f"cases.{suffix}"
    header = ["name", "inputs.text", "inputs.number:json", "expectedOutput.answer"]
    rows = [
        [f"case {number}", generate_text(24), number, generate_text(20), generate_text(12)]
        for number in range(size)
    ]
    rows.insert(0, [*header, "expectedBehavior"])
    if suffix == "csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    else:
        workbook = Workbook(write_only=True)
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
        workbook.save(path)
    write_including_manifest(bench, path.name)


def write_agent_project(bench: Bench, suite: dict, directory: str) -> None:
    """Write `suite` as the JSON files that `evalsync import` reads."""
    evaluator = {**EVALUATOR, "version": "1.0", "id": "same", "evaluatorConfig": {"name": "Same"}}
    bench.write_file(
        f"{directory}/evaluations/evaluators/same.json", json.dumps(evaluator).encode()
    )
    for eval_set in suite["evalSets"]:
        evaluations = [
            {**case, "id": case["name"], "evaluationCriterias": {"same": None}}
            for case in eval_set["evaluations"]
        ]
        name = eval_set["name"]
        content = {"version": "1.0", "id": name, "name": name, "evaluatorRefs": ["same"]}
        text = json.dumps({**content, "evaluations": evaluations}, indent=2)
        bench.write_file(f"{directory}/evaluations/eval-sets/{name}.json", text.encode())
