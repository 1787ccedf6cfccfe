"""`run` on UiPath's real SDK, with the example that docs/scores.md shows."""

import json
import shutil

import pytest

from pages import PAGES
from workspace import REPOSITORY

MANIFEST = "coded-agent.evalsync.yaml"
CUSTOM_EVALUATOR = """
from uipath.eval.evaluators import BaseEvaluationCriteria, BaseEvaluator, BaseEvaluatorConfig
from uipath.eval.models import BooleanEvaluationResult, ErrorEvaluationResult
from uipath.eval.models import NumericEvaluationResult

from limits import MAX_LENGTH


class Criteria(BaseEvaluationCriteria):
    kind: str


class Config(BaseEvaluatorConfig[Criteria]):
    name: str = "Brevity"


class Brevity(BaseEvaluator[Criteria, Config, str]):
    @classmethod
    def get_evaluator_id(cls):
        return "Brevity"

    async def evaluate(self, execution, criteria):
        if criteria.kind == "error":
            return ErrorEvaluationResult(details="no model")
        length = len(execution.workload_output["reply"])
        if criteria.kind == "boolean":
            return BooleanEvaluationResult(score=length > 0)
        import limits

        assert limits.MAX_LENGTH == MAX_LENGTH
        return NumericEvaluationResult(score=MAX_LENGTH / length)
"""
FAULTY_AGENT = """
import asyncio, logging, os, sys, time

from opentelemetry import trace


async def main(input: dict) -> dict:
    action = input["action"]
    print("[/start]", action)
    call = {"tool.name": "look_up", "input.value": '{"order": 1}'}
    trace.get_tracer("agent").start_span("look_up", attributes=call).end()
    await asyncio.sleep(0.01)
    logging.warning("key %s", os.environ["MODEL_KEY"])
    if action == "await":
        await asyncio.sleep(600)
    if action == "block":
        await asyncio.create_task(block())
    if action == "slow":
        time.sleep(0.8)
    if action == "exit":
        sys.exit(3)
    if action == "exit in task":
        await asyncio.create_task(exit_process())
    if action == "kill":
        os._exit(9)
    if action == "raise":
        raise RuntimeError("made to fail")
    return {"value": float("nan") if action == "nan" else 1}


async def exit_process():
    sys.exit(4)


async def block():
    time.sleep(600)
"""


@pytest.fixture
def example_project(project):
    shutil.copytree(REPOSITORY / "examples/coded-agent", project.directory, dirs_exist_ok=True)
    del project.env["UIPATH_URL"], project.env["UIPATH_ACCESS_TOKEN"]
    return project


def run_set(project, *arguments, expected_code=0):
    result = project.run_cli(
        "run", "--project", ".", "--format", "json", *arguments, expected_code=expected_code
    )
    [eval_set] = json.loads(result.stdout)["sets"]
    return eval_set


def export_set(project):
    project.run_cli("export", "--project", ".")
    [path] = project.directory.glob("evaluations/eval-sets/*.json")
    return path


def add_custom_evaluator(project, kinds):
    """Score the example's cases by `Brevity` too, each with its entry of `kinds`."""
    path = export_set(project)
    content = json.loads(path.read_bytes())
    content["evaluatorRefs"].append("Brevity")
    for case, kind in zip(content["evaluations"], kinds, strict=True):
        case["evaluationCriterias"]["Brevity"] = {"kind": kind}
    path.write_text(json.dumps(content))
    evaluator = {
        "version": "1.0",
        "id": "Brevity",
        "evaluatorTypeId": "file://types/brevity.json",
        "evaluatorSchema": "file://brevity.py:Brevity",
        "evaluatorConfig": {"name": "Brevity"},
    }
    project.write_file("evaluations/evaluators/brevity.json", json.dumps(evaluator))
    project.write_file("evaluations/evaluators/custom/brevity.py", CUSTOM_EVALUATOR)
    project.write_file("limits.py", "MAX_LENGTH = 30")
    return path


def test_example_detects_regression_as_documented(example_project):
    example_project.commit_files()
    example_project.replace_text(', "charged")', ")", "main.py")

    report = example_project.run_cli("run", "--base", "HEAD", expected_code=2).stdout

    assert report in [block.text for page in PAGES.values() for block in page.blocks]


def test_base_runs_its_package_with_current_evaluator_and_env_file(example_project, tmp_path):
    example_project.write_file("limits.py", "MAX_LENGTH = 1")
    example_project.write_file("src/words.py", 'SUFFIX = ""')
    example_project.replace_text('more?")', 'more?" + SUFFIX + os.environ["SIGNATURE"])', "main.py")
    imports = "import os\nimport limits\nfrom words import SUFFIX\nfrom pydantic"
    example_project.replace_text("from pydantic", imports, "main.py")
    example_project.commit_files()
    shutil.copytree(example_project.directory, tmp_path / "copy")
    example_project.write_file(".env", "SIGNATURE=!")
    example_project.write_file("src/words.py", 'SUFFIX = "?"')
    add_custom_evaluator(example_project, ["number"] * 4)
    # An editable install adds the same entry to `sys.path`.
    example_project.env["PYTHONPATH"] = str(example_project.directory / "src")

    for base in ("main", tmp_path / "copy"):
        greeting_case = run_set(example_project, "--base", base)["cases"][3]

        assert greeting_case["baseline"]["scores"]["Brevity"] == pytest.approx(30 / 35)
        assert greeting_case["scores"]["Brevity"] == pytest.approx(30 / 36)


def test_custom_evaluator_scores_equal_those_of_sdk(example_project, sdk):
    path = add_custom_evaluator(example_project, ["number", "boolean", "error", "number"])
    expected_scores = [
        {row["evaluatorName"]: row["result"]["score"] for row in case["evaluationRunResults"]}
        for case in sdk("evaluate", example_project.directory, path)
    ]

    numeric_case, boolean_case, error_case, other_case = run_set(example_project, expected_code=1)[
        "cases"
    ]

    assert [numeric_case["scores"], other_case["scores"]] == [
        expected_scores[0],
        expected_scores[3],
    ]
    assert (boolean_case["scores"]["Brevity"], expected_scores[1]["Brevity"]) == (1, 100)
    assert (error_case["error"], expected_scores[2]["Brevity"]) == (
        "the evaluator 'Brevity' failed: no model",
        0,
    )


def test_metrics_equal_those_of_sdk(example_project, sdk):
    classes = {"targetOutputKey": "queue", "classes": ["Billing", "shipping", "general", "unused"]}
    aggregators = [
        {"type": metric, "averaging": averaging, "fValue": 2}
        for metric in ("precision", "recall", "fscore")
        for averaging in ("macro", "micro")
    ]
    configs = {"Exact": ("exact-match", classes | {"aggregators": aggregators})}
    for metric in ("precision", "recall", "f-score", None):
        config = {"metricType": metric, "fValue": 0.5} if metric else {}
        binary_config = {"targetOutputKey": "queue", "positiveClass": "Billing"}
        configs[f"binary {metric}"] = "binary-classification", config | binary_config
        for averaging in ("macro", "micro"):
            multiclass_config = config | classes | {"averaging": averaging}
            configs[f"{averaging} {metric}"] = "multiclass-classification", multiclass_config
    labels = [("refund", "billing"), ("invoice", "BILLING"), ("charged", "shipping")]
    labels += [
        ("hello", "billing"),
        ("money", "billing"),
        ("parcel", "shipping"),
        ("hi", "general"),
    ]
    cases = [
        {
            "name": text,
            "inputs": {"text": text},
            "expectedOutput": {"queue": label},
            "evaluationCriterias": {name: {"expectedClass": label} for name in configs}
            | {"Exact": None},
        }
        for text, label in labels
    ]
    evaluators = [
        {"name": name, "evaluatorTypeId": f"uipath-{kind}", "evaluatorConfig": config}
        for name, (kind, config) in configs.items()
    ]
    eval_sets = [{"name": "S", "evaluatorRefs": list(configs), "evaluations": cases}]
    example_project.write_manifest({"evaluators": evaluators, "evalSets": eval_sets}, name=MANIFEST)
    expected = sdk("summarize", example_project.directory, export_set(example_project))

    eval_set = run_set(example_project, "--repeat", 2)

    assert len({round(score, 6) for score in expected["scores"].values()}) > 5
    assert eval_set["scores"] == pytest.approx(expected["scores"])
    assert eval_set["score"] == pytest.approx(expected["score"])
    actual_aggregators = eval_set["aggregators"]
    assert len(actual_aggregators) == 6 and actual_aggregators == pytest.approx(
        expected["aggregators"]
    )


def run_actions(example_project, *actions):
    """Return, by action, the result of a case for each of the `actions` of FAULTY_AGENT."""
    criteria = {"Calls": {"toolCallsCount": {"look_up": ["=", 1]}}}
    cases = [
        {"name": f"{index}", "inputs": {"action": action}, "evaluationCriterias": criteria}
        for index, action in enumerate(actions)
    ]
    suite = {
        "evaluators": [{"name": "Calls", "evaluatorTypeId": "uipath-tool-call-count"}],
        "evalSets": [{"name": "S", "evaluatorRefs": ["Calls"], "evaluations": cases}],
    }
    example_project.write_manifest(suite, name=MANIFEST)
    example_project.write_file("main.py", FAULTY_AGENT)
    example_project.write_file(".env", "MODEL_KEY=made-up-1\nOTEL_SDK_DISABLED=true")
    example_project.env["OTEL_TRACES_SAMPLER"] = "always_off"
    example_project.write_file(
        "evaluations/eval-sets/s.json", '{"name": "S", "timeoutMinutes": 0.05}'
    )
    return dict(zip(actions, run_set(example_project, expected_code=1)["cases"], strict=True))


def test_faulty_case_does_not_affect_other_cases(example_project):
    # The slow cases exceed the timeout of 3 seconds only together.
    results = run_actions(example_project, "await", "block", "exit", "raise", "nan", *["slow"] * 5)

    errors = {action: case["error"] for action, case in results.items()}
    assert errors["await"] == errors["block"] == "it did not finish within timeoutMinutes: 0.05"
    assert errors["exit"] == "the agent crashed: SystemExit(3)"
    assert errors["raise"].startswith("the agent crashed: made to fail")
    assert "NaN" in errors["nan"] and results["slow"]["score"] == 1
    for action, case in results.items():
        assert case["trials"][0]["log"] == f"[/start] {action}\nkey [hidden]"
    [trial] = results["slow"]["trials"]
    assert trial["toolCalls"] == [{"name": "look_up", "arguments": {"order": 1}}]
    assert trial["duration"] >= 0.8


def test_case_that_ends_process_does_not_affect_other_cases(example_project):
    results = run_actions(example_project, "exit in task", "kill", "pass")

    assert [case["score"] for case in results.values()] == [None, None, 1]
    assert "with exit code 9" in results["kill"]["error"]


def test_mocked_tool_is_not_called(example_project):
    agent_code = """
from uipath.eval.mocks import mockable

@mockable()
def find_queue() -> str:
    open("called", "w").close()
    return "real"

def main(input: dict) -> dict:
    return {"queue": find_queue(), "reply": "within a day"}
"""
    example_project.write_file("main.py", agent_code)
    path = export_set(example_project)
    content = json.loads(path.read_bytes())
    behavior = {"function": "find_queue", "then": [{"type": "return", "value": "billing"}]}
    content["evaluations"][0]["mockingStrategy"] = {"type": "mockito", "behaviors": [behavior]}
    path.write_text(json.dumps(content))

    [case] = run_set(example_project, "--target", "evaluation/Refund", "--repeat", 2)["cases"]

    assert case["score"] == 1 and not (example_project.directory / "called").exists()

    del content["evaluations"][0]["mockingStrategy"]
    content["evaluations"][0] |= {
        "simulateTools": True,
        "toolsToSimulate": [{"name": "find_queue"}],
    }
    path.write_text(json.dumps(content))

    # The model that would simulate the tool needs a tenant, which is not configured.
    [case] = run_set(example_project, "--target", "evaluation/Refund", expected_code=1)["cases"]

    assert "crashed" in case["error"] and not (example_project.directory / "called").exists()


def test_case_that_sdk_cannot_score_is_an_error(example_project):
    example_project.replace_text("{text: I would like a refund.}", "{}", MANIFEST)
    example_project.replace_text("{searchText: tell us more}", "{text: tell us more}", MANIFEST)
    line_by_line_config = "targetOutputKey: queue, lineByLineEvaluator: true"
    example_project.replace_text("targetOutputKey: queue", line_by_line_config, MANIFEST)
    example_project.replace_text("{queue: shipping}", '{queue: "shipping\\nlate"}', MANIFEST)

    refund_case, charge_case, parcel_case, greeting_case = run_set(
        example_project, expected_code=1
    )["cases"]

    assert "text: Field required" in refund_case["error"]
    assert charge_case["score"] == 1
    assert parcel_case["scores"] == {"Promises a time": 1, "Right queue": 0.5}
    assert "could not score it" in greeting_case["error"]


def test_start_failure_names_its_cause(example_project):
    example_project.write_file("broken.py", "import no_such_module")
    example_project.replace_text('"main":', '"broken": "broken.py:main", "main":', "uipath.json")

    ambiguous_entrypoint_error = example_project.run_failing_cli("run")
    broken_agent_error = example_project.run_failing_cli("run", "--entrypoint", "broken")
    example_project.write_file("incompatible/coverage.py", "raise ImportError('incompatible')")
    example_project.env["PYTHONPATH"] = str(example_project.directory / "incompatible")
    incompatible_sdk_error = example_project.run_failing_cli("run", "--entrypoint", "main")

    assert "--entrypoint" in ambiguous_entrypoint_error and "- broken" in ambiguous_entrypoint_error
    assert (
        "No module named 'no_such_module'" in broken_agent_error
        and "entry point" in broken_agent_error
    )
    assert (
        "opentelemetry-sdk<1.46" in incompatible_sdk_error
        and "entry point" not in incompatible_sdk_error
    )
