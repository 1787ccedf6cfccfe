"""Renders a run as JUnit XML, which has a failure or an error exactly if the run is not ok."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from uip_evalsync.report.scores import wording
from uip_evalsync.report.scores.cases import format_case_details, format_error_lines
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.scores import OVERALL, CaseResult, SetResult, is_greater
from uip_evalsync.text.escaping import escape_text, truncate_text

_MAX_MESSAGE_LENGTH = 300
_COUNTED_TAGS = {
    "tests": "testcase",
    "failures": "failure",
    "errors": "error",
    "skipped": "skipped",
}


def render_junit(run: Run, is_full: bool) -> str:
    """Return `run` as XML. `escape_text` replaces each character that XML forbids."""
    root = Element("testsuites", name="evalsync")
    for eval_set in run.sets:
        _add_suite(root, run, eval_set, is_full)
    if run.suite_regressions:
        suite = SubElement(root, "testsuite", name="Got worse overall")
        for regression in run.suite_regressions:
            name = " in ".join(filter(None, (regression.evaluator or "Score", regression.set_name)))
            message = wording.describe_suite_regression(run, regression)
            _add_failure(_add_test(suite, name, "evalsync"), "regression", message)
        _add_totals(suite)
    _add_totals(root)
    indent(root)
    # In ASCII, so that the declaration is true in whatever encoding a shell redirects it.
    body = tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _add_suite(root: Element, run: Run, eval_set: SetResult, is_full: bool) -> None:
    suite = SubElement(root, "testsuite", name=escape_text(eval_set.name))
    # GitLab merges tests that have the same class name and name.
    classname = f"{eval_set.process}.{eval_set.name}"
    for case in eval_set.cases:
        seconds = sum(trial.duration or 0 for trial in case.list_trials())
        _add_result(_add_test(suite, case.name, classname, seconds), run, eval_set, case, is_full)
    for name in eval_set.skipped_cases:
        message = "it has simulations, or all of its evaluators are excluded"
        SubElement(_add_test(suite, name, classname), "skipped", message=message)
    if eval_set.error and suite.find("*/error") is None:
        details = format_error_lines(eval_set.error, is_full)
        _add_failure(_add_test(suite, "(the run)", classname), "error", eval_set.error, details)
    # A classification metric can be below minScore although no single case is.
    if eval_set.is_below_min_score and suite.find("*/failure") is None:
        message = "; ".join(_describe_missed_limits(eval_set, eval_set))
        _add_failure(_add_test(suite, "(minScore)", classname), "minScore", message)
    _add_totals(suite)


def _add_test(suite: Element, name: str, classname: str, seconds: float = 0) -> Element:
    names = {"name": escape_text(name), "classname": escape_text(classname)}
    return SubElement(suite, "testcase", names, time=f"{seconds:.3f}")


def _add_result(
    test: Element, run: Run, eval_set: SetResult, case: CaseResult, is_full: bool
) -> None:
    """Add the skip, error or failure of `case` to the element `test`, if it has one."""
    if case.known_failure:
        state = "passes now" if eval_set.is_case_passing(case) else "still fails"
        message = f"known failure that {state}: {case.known_failure}"
        SubElement(test, "skipped", message=escape_text(message))
        return
    if case.error:
        kind, message = "error", case.error.partition("\n")[0]
    elif case.has_regressed:
        kind, message = "regression", f"got worse: {wording.format_case_score(eval_set, case)}"
    elif message := "; ".join(_describe_missed_limits(eval_set, case)):
        kind = "minScore"
    else:
        return
    # GitLab shows only the text, so the text repeats the attributes.
    details = [] if case.error else [message]
    details += format_case_details(run, case, is_full)
    if case.error:
        details += format_error_lines(eval_set.error, is_full)
    if case.source:
        test.attrib |= {"file": escape_text(case.source.file), "line": str(case.source.line)}
        details.append(f"written:  {case.source.label}")
    _add_failure(test, kind, message, details)


def _describe_missed_limits(eval_set: SetResult, result: SetResult | CaseResult) -> Iterator[str]:
    """Yield each `minScore` that `eval_set` misses and that `result` is below."""
    scores = {**result.scores, OVERALL: result.score or 0.0}
    for name, limit in eval_set.missed_min_scores.items():
        if name in scores and is_greater(limit, scores[name]):
            evaluator = f" by {name}" if name else ""
            score = wording.format_score(scores[name], limit)
            yield f"scored {score}{evaluator}, below minScore {limit:g}"


def _add_failure(test: Element, kind: str, message: str, details: Iterable[str] = ()) -> None:
    summary = escape_text(truncate_text(message, _MAX_MESSAGE_LENGTH))
    tag = "error" if kind == "error" else "failure"
    element = SubElement(test, tag, type=kind, message=summary)
    element.text = "\n".join(map(escape_text, details)) or escape_text(message)


def _add_totals(element: Element) -> None:
    for attribute, tag in _COUNTED_TAGS.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    seconds = sum(float(test.attrib["time"]) for test in element.iter("testcase"))
    element.set("time", f"{seconds:.3f}")
