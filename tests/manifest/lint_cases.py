"""Misconfigured deterministic evaluators: the expected lint code, and the outcome of a run.

test_lint.py checks the first, and tests/sdk the second against UiPath's SDK.
"""

from typing import NamedTuple

RUN_ABORTED = "aborts"
NOT_SCORED = "skipped"
AGENT_OUTPUT = {"queue": "billing"}
"""The agent's output in every case."""
OTHER_OUTPUT = {"queue": "shipping"}
CLASSES = {"targetOutputKey": "queue", "classes": ["billing", "shipping"]}
RECALL = {"type": "recall", "averaging": "macro"}
ANY_ARGUMENTS = {"toolCalls": [{"name": "look_up", "args": {}}]}
NO_PAYMENT = {"toolCallsCount": {"pay": ["=", 0]}}


class LintCase(NamedTuple):
    code: str
    """Empty for a valid configuration that resembles an invalid one."""
    outcome: float | str
    """The score of the evaluator Subject, or RUN_ABORTED or NOT_SCORED."""
    kind: str
    config: dict | None = None
    criteria: dict | None = None
    output: object = None
    version: str = "1.0"
    is_in_criteria: bool = True
    is_in_refs: bool = True
    inputs: dict | None = None

    def build_suite(self):
        """Return a manifest body in which Subject and a valid evaluator score one case."""
        subject = {
            "name": "Subject",
            "evaluatorTypeId": f"uipath-{self.kind}",
            "evaluatorConfig": self.config or {},
            "version": self.version,
        }
        criteria = {"Sound": {"searchText": "bill"}}
        if self.is_in_criteria:
            criteria["Subject"] = self.criteria
        case = {"name": "Case", "expectedOutput": self.output, "evaluationCriterias": criteria}
        if self.inputs:
            case["inputs"] = self.inputs
        refs = ["Sound", "Subject"] if self.is_in_refs else ["Sound"]
        return {
            "evaluators": [subject, {"name": "Sound", "evaluatorTypeId": "uipath-contains"}],
            "evalSets": [{"name": "Set", "evaluatorRefs": refs, "evaluations": [case]}],
        }


def _build_default_config(**criteria):
    return {"defaultEvaluationCriteria": criteria}


LINT_CASES = [
    LintCase("unknown-config-key", 1, "contains", {"ignoreCase": False}, {"searchText": "BILL"}),
    LintCase("unknown-config-key", 1, "exact-match", {"negate": True}, output=AGENT_OUTPUT),
    LintCase(
        "unknown-criteria-key",
        1,
        "exact-match",
        None,
        {"expectedOuput": OTHER_OUTPUT},
        AGENT_OUTPUT,
    ),
    LintCase(
        "unknown-criteria-key",
        1,
        "exact-match",
        None,
        {"expected_output": OTHER_OUTPUT},
        AGENT_OUTPUT,
    ),
    LintCase("unknown-criteria-key", 0, "exact-match", None, {"expectedOuput": AGENT_OUTPUT}),
    LintCase(
        "unknown-criteria-key",
        0,
        "contains",
        _build_default_config(searchText="bill"),
        {"text": "bill"},
    ),
    LintCase(
        "skipped-evaluator", NOT_SCORED, "exact-match", output=OTHER_OUTPUT, is_in_criteria=False
    ),
    LintCase(
        "unused-criteria", NOT_SCORED, "contains", None, {"searchText": "x"}, is_in_refs=False
    ),
    LintCase("nothing-to-compare", 0, "exact-match"),
    LintCase("nothing-to-compare", 0, "contains", output=AGENT_OUTPUT),
    LintCase("nothing-to-compare", 0, "tool-call-order", None, {}),
    LintCase("invalid-criteria", 0, "contains", None, {"searchText": 5}),
    LintCase("invalid-criteria", 0, "exact-match", None, {"expectedOutput": [1]}),
    LintCase("invalid-criteria", 0, "tool-call-order", None, {"toolCallsOrder": "look_up"}),
    LintCase("invalid-criteria", 0, "tool-call-args", None, {"toolCalls": [{"name": "look_up"}]}),
    LintCase("invalid-criteria", 0, "tool-call-count", None, {"toolCallsCount": {"look_up": 1}}),
    LintCase(
        "invalid-criteria", 0, "tool-call-count", None, {"toolCallsCount": {"look_up": ["=>", 1]}}
    ),
    LintCase(
        "invalid-criteria",
        0,
        "tool-call-output",
        None,
        {"toolOutputs": [{"name": "look_up", "output": 7}]},
    ),
    LintCase(
        "invalid-criteria", 0, "multiclass-classification", CLASSES, {"expectedClass": "bill"}
    ),
    LintCase(
        "invalid-criteria",
        RUN_ABORTED,
        "contains",
        _build_default_config(searchText=5),
        {"searchText": "bill"},
    ),
    LintCase(
        "missing-target-key", 0, "exact-match", {"targetOutputKey": "queue"}, output="billing"
    ),
    LintCase(
        "missing-target-key", 0, "exact-match", {"targetOutputKey": "a[0]"}, output=AGENT_OUTPUT
    ),
    LintCase(
        "missing-target-key", 0, "json-similarity", {"targetOutputKey": ["queue"]}, output={"a": 1}
    ),
    LintCase("always-passes", 1, "json-similarity", None, {"expectedOutput": {}}),
    LintCase("always-passes", 1, "json-similarity", _build_default_config(expectedOutput={})),
    LintCase("always-passes", 1, "json-similarity", output={"items": []}),
    LintCase("always-passes", 1, "contains", None, {"searchText": ""}),
    LintCase("always-passes", 1, "exact-match", {"targetOutputKey": []}, output=OTHER_OUTPUT),
    LintCase("unsupported-version", RUN_ABORTED, "exact-match", output=AGENT_OUTPUT, version="2.0"),
    LintCase("unknown-type", RUN_ABORTED, "exact-macth", output=AGENT_OUTPUT),
    LintCase("missing-config", RUN_ABORTED, "binary-classification", None, {"expectedClass": "a"}),
    LintCase(
        "missing-config", RUN_ABORTED, "multiclass-classification", None, {"expectedClass": "a"}
    ),
    LintCase(
        "invalid-config", RUN_ABORTED, "exact-match", {"negated": "maybe"}, output=AGENT_OUTPUT
    ),
    LintCase("invalid-expected-output", RUN_ABORTED, "exact-match", output=[1]),
    LintCase("invalid-expected-output", RUN_ABORTED, "exact-match", output=0),
    LintCase("", 1, "exact-match", {"target_output_key": "queue"}, output='{"queue": "BILLING"}'),
    LintCase("", 1, "exact-match", None, {"expected_output": AGENT_OUTPUT}),
    LintCase("", 1, "exact-match", _build_default_config(expectedOutput=AGENT_OUTPUT)),
    LintCase("", 1, "contains", {"negated": "no"}, {"search_text": "bill"}),
    LintCase("", 1, "multiclass-classification", CLASSES, {"expectedClass": "Billing"}),
    LintCase("", 1, "tool-call-order", None, {"toolCallsOrder": ["look_up"]}),
    LintCase("", 1, "tool-call-args", {"subset": True}, ANY_ARGUMENTS),
    LintCase("unchecked-arguments", 1, "tool-call-args", None, ANY_ARGUMENTS),
    LintCase(
        "zero-tool-calls", 0, "tool-call-count", None, NO_PAYMENT, inputs={"calls_tool": False}
    ),
    LintCase("", 1, "tool-call-count", None, {"toolCallsCount": {}}, inputs={"calls_tool": False}),
    LintCase(
        "", 1, "tool-call-count", None, {"toolCallsCount": {"pay": ["<", 1], "look_up": ["!=", 0]}}
    ),
    *(
        LintCase(code, outcome, "exact-match", CLASSES | config, output=AGENT_OUTPUT)
        for code, outcome, config in [
            ("", 1, {"aggregators": [RECALL, {"type": "confusion_matrix"}], "negated": "no"}),
            ("", 1, {"aggregators": [RECALL | {"type": "fscore", "fValue": 2}]}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [{"type": "recall"}]}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL | {"type": "f-score"}]}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL | {"averaging": "weighted"}]}),
            (
                "invalid-config",
                RUN_ABORTED,
                {"aggregators": [RECALL | {"type": "fscore", "fValue": 0}]},
            ),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL], "case_sensitive": True}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL], "negated": "yes"}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL], "lineByLineEvaluator": True}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL], "classes": ["a", "A"]}),
            ("invalid-config", RUN_ABORTED, {"aggregators": [RECALL], "classes": ["a "]}),
            ("missing-config", RUN_ABORTED, {"aggregators": [RECALL], "classes": []}),
        ]
    ),
    LintCase("", 1, "tool-call-count", None, {"toolCallsCount": {"look_up": [">=", "1"]}}),
    LintCase(
        "", 1, "tool-call-output", None, {"toolOutputs": [{"name": "look_up", "output": "7"}]}
    ),
]
LINT_CASE_IDS = [f"{lint_case.code or 'valid'}-{lint_case.kind}" for lint_case in LINT_CASES]
