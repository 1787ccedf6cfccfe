"""Random live states with a random manifest. Names are few, so that they collide and repeat."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fakes.service import FakeService
from workspace import Project

_EVALUATORS = ("Same", "Judge", "404", "Tone: polite")
_SETS = ("Orders", "Refunds", "scratch")
_CASES = ("one", "two", "null", "fünf")
_CRONS = ("0 9 * * *", "30 6 * * MON", "0 0 1 * *")
_PAYLOADS = (
    {},
    {"n": 1},
    {"n": True},
    {"zip": "01234", "none": None},
    {"text": "a \nb\r\n\n", "list": [1.5, [], {}]},
)
_TEXTS = ("", "NO", "two\nlines\n")
_SIMULATIONS = ([], [{"componentId": "lookup", "componentType": "tool", "mockValue": {"a": 1}}])


class Scenario(NamedTuple):
    project: Project
    service: FakeService
    manifest: dict


@contextmanager
def generate_scenario(rng):
    with TemporaryDirectory() as directory, FakeService() as service:
        project = Project(Path(directory), service)
        project.overwrites_edits = True  # no apply wrote the random live state
        _populate_service(service, rng)
        manifest = _generate_manifest(rng, service.list_names("evaluators"))
        project.write_manifest(manifest)
        yield Scenario(project, service, manifest)
        assert service.broken_references == []


def _choose_with_repeats(rng, choices, max_count):
    return [rng.choice(choices) for _ in range(rng.randint(0, max_count))]


def _choose_subset(rng, choices):
    return [choice for choice in choices if rng.random() < 0.6]


def _populate_service(service, rng):
    references = ["dead0000-0000-4000-8000-000000000000"]
    for index, name in enumerate(_choose_with_repeats(rng, _EVALUATORS, 4)):
        row = service.add_row(
            "evaluators",
            name=name,
            description=rng.choice(_TEXTS),
            evaluatorTypeId="custom",
            evaluatorConfig={"name": name, "number": index},
            unknownToEvalsync=index,
        )
        references.append(row["id" if rng.random() < 0.2 else "externalId"])
    for name in _choose_with_repeats(rng, _SETS, 3):
        set_id = service.add_row(
            "evalSets",
            name=name,
            description=rng.choice(_TEXTS),
            batchSize=rng.choice((None, 5)),
            evaluatorRefs=[ref for ref in references if rng.random() < 0.3],
        )["id"]
        for case_name in _choose_with_repeats(rng, _CASES, 4):
            fields = _generate_case(rng, case_name, references)
            service.add_row("evaluations", evalSetId=set_id, **fields)
        for cron in _choose_with_repeats(rng, _CRONS, 2):
            status = rng.choice(("active", "paused"))
            service.add_row("schedules", evalSetId=set_id, cronExpression=cron, status=status)


def _generate_case(rng, name, evaluators):
    criteria = {key: rng.choice((None, {"n": 1})) for key in _choose_subset(rng, evaluators)}
    return {"name": name, "inputs": rng.choice(_PAYLOADS)} | _choose_fields(
        rng,
        expectedOutput=rng.choice(_PAYLOADS),
        expectedBehavior=rng.choice(_TEXTS),
        evaluationCriterias=criteria,
        simulations=rng.choice(_SIMULATIONS),
    )


def _choose_fields(rng, **fields):
    return {key: fields[key] for key in _choose_subset(rng, fields)}


def _choose_rename(rng, names):
    return {"renamedFrom": rng.choice(names)} if rng.random() < 0.3 else {}


def _generate_manifest(rng, live_evaluators):
    manifest = {"prune": rng.random() < 0.6}
    evaluator_names = sorted(set(live_evaluators))
    if rng.random() < 0.85:
        evaluator_names = _choose_subset(rng, _EVALUATORS)
        manifest["evaluators"] = [
            {"name": name, "evaluatorTypeId": "custom", **_choose_rename(rng, _EVALUATORS)}
            | _choose_fields(rng, description="new", evaluatorConfig=rng.choice(_PAYLOADS))
            for name in evaluator_names
        ]
    if rng.random() < 0.9:
        manifest["evalSets"] = [
            _generate_set(rng, name, evaluator_names) for name in _choose_subset(rng, _SETS)
        ]
    if rng.random() < 0.2:
        manifest["exclude"] = ["evalSet/scr*"]
    return manifest


def _generate_set(rng, name, evaluators):
    entry = {"name": name, **_choose_rename(rng, _SETS)}
    if rng.random() < 0.85:
        entry["evaluatorRefs"] = _choose_subset(rng, evaluators)
    if rng.random() < 0.85:
        entry["evaluations"] = [
            _generate_case(rng, case, evaluators) | _choose_rename(rng, _CASES)
            for case in _choose_subset(rng, _CASES)
        ]
    if rng.random() < 0.2:
        entry["prune"] = False
    schedules = [
        {"cron": cron} | _choose_fields(rng, paused=rng.random() < 0.5)
        for cron in _choose_with_repeats(rng, _CRONS, 2)
    ]
    schedule = schedules[0] if len(schedules) == 1 else schedules or False
    return entry | _choose_fields(rng, description="new", batchSize=7, schedule=schedule)
