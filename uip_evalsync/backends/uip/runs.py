"""Builds the command that starts a run, and checks the request that it sends.

A run silently ignores criteria under the wrong id, so a set that has criteria first gets a dry run,
whose request the recorder blocks.
"""

import json
from collections.abc import Sequence

from uip_evalsync.backends.base import Row
from uip_evalsync.backends.uip.commands import build_command
from uip_evalsync.backends.uip.output import VERSION_HINT
from uip_evalsync.backends.uip.recorder import Exchange
from uip_evalsync.errors import ServiceError
from uip_evalsync.text.wording import format_count

_SET_KEYS = ("workloadId", "folderKey", "batchSize")
_ITEM_KEYS = ("id", "name", "inputs", "expectedOutput", "expectedBehavior")
_EVALUATOR_KEYS = ("id", "version", "evaluatorTypeId", "evaluatorConfig")
_LEARN_HINT = (
    "run `evalsync doctor --learn api-profile.yaml` at the repository's root to find out which id "
    "is needed, and then `evalsync apply` to key the criteria by it"
)


def build_start_command(
    process_key: str, eval_set: Row, evaluators: Sequence[Row] = (), cases: list[Row] | None = None
) -> list[str]:
    """Return the command that runs `eval_set`, or only `cases` unless that is None."""
    fields = {"evalSetId": eval_set["id"]}
    if cases is not None:
        case_bodies = [
            {key: row[key] for key in _ITEM_KEYS if row.get(key) is not None} for row in cases
        ]
        configs = [{key: row.get(key) for key in _EVALUATOR_KEYS} for row in evaluators]
        fields["workloadId"] = process_key
        fields |= {key: eval_set[key] for key in _SET_KEYS if eval_set.get(key)}
        fields |= {"items": json.dumps(case_bodies), "evaluators": json.dumps(configs)}
    return build_command(["execute-and-evaluate"], process_key, fields)


def check_criteria(request: Exchange, evaluations: list[Row], run_status: str) -> None:
    """Raise if the run that `request` starts would ignore the criteria of any of `evaluations`.

    The service silently ignores unknown keys. `run_status` states whether the run has started.
    """
    try:
        body = json.loads(request.body)
        evaluator_ids = {config["id"] for config in body["evaluatorConfigs"]}
        sent_cases = [case for case in body["items"] if has_criteria(case)]
        names = [
            case.get("name")
            for case in sent_cases
            if case["evaluationCriterias"].keys() - evaluator_ids
        ]
    except ValueError, KeyError, TypeError, AttributeError:
        message = f"cannot check the criteria in a run's request of unknown shape; {run_status}"
        raise ServiceError(message, VERSION_HINT) from None
    if names:
        count_text = format_count(len(names), "evaluation")
        raise ServiceError(
            f"the run would ignore the criteria of {count_text}, such as {names[0]!r}: "
            f"their keys are not the ids that it scores by; {run_status}",
            _LEARN_HINT,
        )
    if (omitted_count := sum(map(has_criteria, evaluations)) - len(sent_cases)) > 0:
        message = f"`uip` omits the criteria of {format_count(omitted_count, 'evaluation')}"
        raise ServiceError(f"{message}; {run_status}", "use --backend http")


def has_criteria(evaluation: Row) -> bool:
    return bool(evaluation.get("evaluationCriterias"))
