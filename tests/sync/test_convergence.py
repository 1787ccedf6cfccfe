"""From any live state, an apply with prune produces exactly the declared objects.

The result is read from the service's rows, so that a defect in the planner cannot affect the check.
"""

from random import Random

import pytest

pytestmark = pytest.mark.usefixtures("overwrite_edits")

NAMES = "ABCD"
PAYLOADS = [{"n": 1}, {"n": True}, {"n": [1, 2]}, {"n": [2, 1]}, {"n": None}]


def choose_subset(rng, choices):
    return rng.sample(list(choices), rng.randint(0, len(choices)))


def populate_service(service, rng):
    """Add duplicate names, and references by either id, to duplicates and to missing evaluators."""
    ids = ["90e90e90-1111-4222-8333-000000000009"]
    for name in rng.choices(NAMES, k=4):
        row = service.add_row("evaluators", name=name, description=name, evaluatorTypeId="t")
        ids += [row["id"], row["externalId"]]
    for set_name in rng.choices(NAMES, k=2):
        refs = choose_subset(rng, ids)
        set_id = service.add_row("evalSets", name=set_name, evaluatorRefs=refs)["id"]
        for name in rng.choices(NAMES, k=3):
            service.add_row(
                "evaluations",
                evalSetId=set_id,
                name=name,
                inputs=rng.choice(PAYLOADS),
                evaluationCriterias=dict.fromkeys(rng.sample(ids, rng.randint(0, 2))),
            )


def generate_named_objects(rng):
    return [{"name": name, "renamedFrom": rng.choice(NAMES)} for name in choose_subset(rng, NAMES)]


def generate_suite(rng):
    evaluators = [evaluator | {"evaluatorTypeId": "t"} for evaluator in generate_named_objects(rng)]
    names = [evaluator["name"] for evaluator in evaluators]
    eval_sets = generate_named_objects(rng)
    for eval_set in eval_sets:
        eval_set |= {
            "evaluatorRefs": choose_subset(rng, names),
            "evaluations": generate_named_objects(rng),
        }
        for case in eval_set["evaluations"]:
            case["inputs"] = rng.choice(PAYLOADS)
            case["evaluationCriterias"] = {
                name: {"for": name} for name in choose_subset(rng, names)
            }
    return {"prune": True, "evaluators": evaluators, "evalSets": eval_sets}


def summarize_suite(evaluators, eval_sets, get_cases, get_ref_name=str, get_key_name=str):
    lines = [evaluator["name"] for evaluator in evaluators]
    for eval_set in eval_sets:
        lines.append(f"{eval_set['name']} {sorted(map(get_ref_name, eval_set['evaluatorRefs']))}")
        for case in get_cases(eval_set):
            criteria = (case.get("evaluationCriterias") or {}).items()
            named_criteria = sorted((get_key_name(key), value) for key, value in criteria)
            lines.append(f"{eval_set['name']}/{case['name']} {case['inputs']} {named_criteria}")
    return sorted(lines)


@pytest.mark.parametrize("seed", range(5))
def test_one_apply_converges(project, service, seed):
    rng = Random(seed)
    populate_service(service, rng)
    suite = generate_suite(rng)
    project.write_manifest(suite)
    project.apply_manifests(flags=["--max-deletes", "99"])

    evaluators = service.list_rows("evaluators")
    names_by_external_id = {row["externalId"]: row["name"] for row in evaluators}
    names_by_id = names_by_external_id | {row["id"]: row["name"] for row in evaluators}
    assert summarize_suite(
        evaluators,
        service.list_rows("evalSets"),
        lambda eval_set: service.get_table("evaluations", eval_set["id"]).values(),
        names_by_external_id.get,
        names_by_id.get,
    ) == summarize_suite(
        suite["evaluators"], suite["evalSets"], lambda eval_set: eval_set["evaluations"]
    )
