"""Builds the JSON files of UiPath projects, in the current and the legacy format."""

import json

from workspace import MANIFEST, PROCESS_KEY_FLAGS

IMPORT_ARGUMENTS = ("import", "agent", *PROCESS_KEY_FLAGS, "--out", MANIFEST)
TIMESTAMPS = {"createdAt": "2026-02-03T04:05:06Z", "updatedAt": "2026-02-03T04:05:06Z"}
OUTPUT_PROMPT = "Is {{ActualOutput}} like {{ExpectedOutput}}?"
TRAJECTORY_PROMPT = "Does {{AgentRunHistory}} show {{ExpectedAgentBehavior}}?"


def build_evaluator(object_id, name, type_name="exact-match", **config):
    return {
        "version": "1.0",
        "id": object_id,
        "evaluatorTypeId": f"uipath-{type_name}",
        "evaluatorConfig": {"name": name, **config},
    }


def build_eval_set(name, refs, *cases, **overrides):
    fields = {"id": name.lower(), "name": name, "evaluatorRefs": refs, "evaluations": list(cases)}
    return {"version": "1.0", **fields, **overrides}


def build_evaluation(name, criteria, **overrides):
    return {
        "id": name,
        "name": name,
        "inputs": {"q": name},
        "evaluationCriterias": criteria,
    } | overrides


def build_legacy_evaluator(object_id, name, category, type_code, **overrides):
    fields = {"id": object_id, "name": name, "category": category, "type": type_code}
    return {**fields, "targetOutputKey": "*", **TIMESTAMPS, **overrides}


def build_legacy_set(name, refs, *cases, **overrides):
    fields = {"id": name.lower(), "name": name, "evaluatorRefs": refs, "evaluations": list(cases)}
    return {"fileName": "set.json", **fields, "modelSettings": [], **TIMESTAMPS, **overrides}


def build_legacy_evaluation(name, output, **overrides):
    disabled_mocking = {"simulateInput": False, "simulateTools": False, "toolsToSimulate": []}
    fields = {"id": name, "name": name, "inputs": {"q": name}, "expectedOutput": output}
    return {**fields, "evalSetId": "set", **disabled_mocking, **TIMESTAMPS, **overrides}


def write_project(project, evaluators, eval_sets, scope="agent/evaluations"):
    """Write `evaluators` and `eval_sets` (lists, or dicts by file stem); return the sets' paths."""
    for directory, objects in (("evaluators", evaluators), ("eval-sets", eval_sets)):
        contents_by_stem = objects if type(objects) is dict else dict(enumerate(objects))
        paths = [
            project.write_file(
                f"{scope}/{directory}/{stem}.json", json.dumps(content, indent=2).encode()
            )
            for stem, content in contents_by_stem.items()
        ]
    return paths


def get_live_refs(service, set_name):
    return sorted(
        _index_evaluator_names(service)[ref]
        for ref in service.get_row("evalSets", set_name)["evaluatorRefs"]
    )


def get_live_criteria(service, case_name):
    criteria = service.get_row("evaluations", case_name).get("evaluationCriterias")
    return criteria and {
        _index_evaluator_names(service)[key]: value for key, value in criteria.items()
    }


def _index_evaluator_names(service):
    rows = service.list_rows("evaluators")
    return {row[key]: row["name"] for row in rows for key in ("id", "externalId")}
