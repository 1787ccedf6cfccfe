"""Renders a run or a history as one HTML file that loads nothing."""

import hashlib
import math
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from functools import cache, partial
from importlib.resources import read_text
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from uip_evalsync import __version__
from uip_evalsync.report import history as phrases
from uip_evalsync.report.diffs import format_value
from uip_evalsync.report.html.expectations import format_json, list_expectations
from uip_evalsync.report.scores import wording
from uip_evalsync.runs.history.model import CaseHistory, History, RunPoint, SetHistory, get_tenant
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.scores import CaseResult, SetResult
from uip_evalsync.runs.settings import DEFAULT_TOLERANCE
from uip_evalsync.text.escaping import escape_text
from uip_evalsync.text.redaction import mask_text
from uip_evalsync.text.wording import format_count

_PAGE_SIZE = 50
# The order of the cases. Each has the index of its first state in this list.
_STATES = ("worse", "error", "failed", "flaky", "known", "improved", "passed")


class _SetView(NamedTuple):
    title: str
    """The name, and the scope if another set has the same name."""
    scope: str
    result: SetResult | None
    history: SetHistory


class _CaseView(NamedTuple):
    case: CaseResult
    set_index: int
    states: list[str]
    history: CaseHistory


def render_page(history: History, run: Run | None = None, *, is_full: bool = False) -> str:
    """Return the page for `run` with the `history` of its sets, or else for `history` itself."""
    sets = _build_set_views(history, run)
    cases = sorted(
        _build_case_views(sets, run.tolerance if run else DEFAULT_TOLERANCE),
        key=lambda view: (_STATES.index(view.states[0]), view.case.score or 0),
    )
    points = (point for set_history in history.sets for point in set_history.runs)
    template = _build_environment(is_full).get_template("page.html")
    return template.render(
        run=run,
        history=history,
        sets=sets,
        cases=cases,
        counts=Counter(state for view in cases for state in view.states),
        wording=wording,
        times=[point.started_at for point in points if point.started_at],
        style=_load_asset("style.css"),
        script=_load_asset("script.js"),
        page_size=_PAGE_SIZE,
        version=__version__,
    )


def _build_set_views(history: History, run: Run | None) -> list[_SetView]:
    """Return the sets of `run`, or else those of `history`, the failed ones first."""
    pairs = [(set_history.latest_result, set_history) for set_history in history.sets]
    if run:
        tenant = get_tenant(run)
        pairs = [
            (result, history.get_set(result.name, result.process, result.environment, tenant))
            for result in run.sets
        ]
    pairs.sort(key=lambda pair: not (pair[0] and (pair[0].fails_gate or pair[0].has_errors)))
    name_counts = Counter(set_history.name for _, set_history in pairs)
    views = []
    for result, set_history in pairs:
        name, scope = set_history.name, phrases.format_scope(set_history)
        title = f"{name} ({scope})" if name_counts[name] > 1 else name
        views.append(_SetView(title, scope, result, set_history))
    return views


def _build_case_views(sets: Sequence[_SetView], tolerance: float) -> Iterator[_CaseView]:
    for set_index, (*_, result, history) in enumerate(sets):
        if result is None:
            continue
        for case in result.cases:
            case_history = history.cases.get(case.name) or CaseHistory()
            is_failed = result.is_case_failed(case)
            flags = {
                "worse": case.has_regressed,
                "error": is_failed and case.error,
                "failed": is_failed,
                "flaky": case.is_flaky(tolerance) or case_history.is_flaky,
                "known": case.known_failure,
                "improved": case.is_improved(tolerance),
                "passed": not (is_failed or case.known_failure),
            }
            states = [state for state in _STATES if flags[state]]
            yield _CaseView(case, set_index, states, case_history)


@cache
def _build_environment(is_full: bool) -> Environment:
    """Return the Jinja environment. With `is_full`, its filters truncate nothing."""
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        finalize=_sanitize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "axis_floor": _compute_axis_floor,
        "axis_label": _format_axis_label,
        "case_notes": phrases.describe_case,
        "count_of": format_count,
        "expectations": partial(list_expectations, is_full=is_full),
        "height": lambda score, floor: round(100 * (1 - score) / (1 - floor), 2),
        "limit": lambda limit: f"{limit:.2f}" if round(limit, 2) == limit else f"{limit:g}",
        "number": "{:,}".format,
        "one_line": format_value,
        "run_label": phrases.format_run,
        "run_table": partial(phrases.build_run_table, below_note="below a required score"),
        "score": wording.format_score,
        "scores_from": lambda runs, name: [point.scores.get(name) for point in runs],
        "search_text": partial(_build_search_text, is_full=is_full),
        "text": partial(format_json, is_full=is_full),
        "time": lambda time: f"{time.astimezone(UTC):%d %b %Y, %H:%M} UTC".lstrip("0"),
    }
    return environment


def _sanitize_value(value: object) -> object:
    """Hide the secrets in `value`, which a template prints, and make control characters visible."""
    if type(value) is not str:
        return value
    lines = mask_text(value).replace("\r\n", "\n").replace("\t", "    ").split("\n")
    return "\n".join(map(escape_text, lines))


def _load_asset(name: str) -> dict[str, str]:
    """Return the text of the file `name`, and the hash by which the page's CSP allows it."""
    text = read_text(__name__, name)
    digest = b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return {"text": Markup(text), "hash": f"sha256-{digest}"}


def _build_search_text(case: CaseResult, is_full: bool) -> str:
    trial = case.worst_trial
    values = [case.inputs, *case.expected.values(), trial.output, trial.error, trial.log]
    texts = [format_json(value, is_full) for value in (*values, *trial.reasons.values()) if value]
    tool_names = [call.name for call in trial.tool_calls or ()]
    words = " ".join((case.name, *case.tags, case.known_failure, *tool_names, *texts)).split()
    return " ".join(dict.fromkeys(words))


def _compute_axis_floor(scores: Sequence[float | None]) -> float:
    """Return the multiple of 0.2 at which an axis starts, with a margin below all `scores`."""
    min_score = min((score for score in scores if score is not None), default=0)
    return max(math.floor((min_score - 0.02) * 5) / 5, 0)


def _format_axis_label(point: RunPoint, runs: Sequence[RunPoint]) -> str:
    """Return the date of `point`, and its time if `runs` span less than two days."""
    if point.started_at is None:
        return point.source.rpartition("/")[2]
    time, first_time = point.started_at.astimezone(UTC), runs[0].started_at
    is_short = first_time and ((runs[-1].started_at or time) - first_time).days < 2
    return f"{time.day} {time:%b}" + (f" {time:%H:%M}" if is_short else "")
