"""Manifest bodies that many tests start from."""

SMALL_SUITE = """\
evaluators:
  - name: Same
    evaluatorTypeId: uipath-exact-match
  - name: Judge
    description: Compares meaning
    evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
    evaluatorConfig:
      model: gpt-4.1-mini
      prompt: |
        Expected: {{ExpectedOutput}}
        Actual: {{ActualOutput}}
        Score from 0 to 100.
evalSets:
  - name: Orders
    batchSize: 5
    evaluatorRefs: [Same, Judge]
    evaluations:
      - name: Late parcel
        inputs: {order_id: 17}
        expectedOutput: {queue: shipping}
        evaluationCriterias: {Same: null, Judge: {expectedOutput: {queue: delivery}}}
      - name: Double charge
        inputs: {order_id: 18}
        expectedOutput: {queue: billing}
"""


def build_case(name, **fields):
    return {"name": name, "inputs": {"about": name}, "expectedOutput": {"ok": True}, **fields}


def build_suite(case_count, **top_level_fields):
    """Return a body with the evaluator Same and the set Orders, of `case_count` evaluations."""
    cases = [build_case(f"case {index}") for index in range(case_count)]
    return {
        "evaluators": [{"name": "Same", "evaluatorTypeId": "uipath-exact-match"}],
        "evalSets": [{"name": "Orders", "evaluatorRefs": ["Same"], "evaluations": cases}],
        **top_level_fields,
    }
