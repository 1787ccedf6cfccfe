"""The sections that follow the table of scores in a run's text and Markdown reports."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uip_evalsync.report.diffs import ReportLine, format_value, truncate_unless_full
from uip_evalsync.report.scores import wording
from uip_evalsync.report.scores.cases import format_case_details, format_error_lines, label_lines
from uip_evalsync.report.scores.document import Section, SectionEntry
from uip_evalsync.runs.model import Run, SuiteChange, SuiteChangeKind, SuiteRegression
from uip_evalsync.runs.scores import CaseResult, SetResult, is_greater
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import group_by, is_json_equal

_MAX_LOWEST_COUNT = 5
_MAX_DECREASE_COUNT = 10
_MAX_INFORMATIONAL_COUNT = 30
_LOW_SCORES_TITLE = "Failed cases that do not fail the run"
_VALUE_CHANGES = (SuiteChangeKind.INPUTS, SuiteChangeKind.EXPECTATION)
_SINGLE_PAIR_NOTE = "only one pair of trials, so it may be noise"


class SectionBuilder(NamedTuple):
    """Builds the sections of `run`. With `is_full`, nothing is grouped or truncated."""

    run: Run
    is_full: bool

    def build_sections(self) -> list[Section]:
        """Return the non-empty sections, those that explain a failed run first."""
        run = self.run
        sections: dict[str, list[SectionEntry]] = {
            "Got worse": [self._format_case("-", *pair) for pair in wording.list_regressions(run)],
            "Got worse overall": list(map(self._format_suite_regression, run.suite_regressions)),
            "Changed tests": list(map(self._format_change, run.changes)),
            "Errors": [entry for eval_set in run.sets for entry in self._format_errors(eval_set)],
            **{title: [] for title in ("Below minScore", _LOW_SCORES_TITLE, "Lowest scores")},
            **{title: [] for title in ("Improved", "Flaky cases", "Known failures", "New cases")},
        }
        shows_lowest = run.ok and not (run.summary["failed"] or run.comparison)
        for eval_set, case in sorted(run.iter_cases(), key=lambda pair: pair[1].score or 0):
            if case.known_failure or case.error or case.has_regressed:
                continue
            if eval_set.is_case_failed(case) and eval_set.is_below_min_score:
                sections["Below minScore"].append(self._format_case("-", eval_set, case))
            elif eval_set.is_case_failed(case):
                sections[_LOW_SCORES_TITLE].append(self._format_case("~", eval_set, case))
            elif shows_lowest and is_greater(1, case.score or 0):
                sections["Lowest scores"].append(self._format_case("~", eval_set, case))
        for eval_set, case in run.iter_cases():
            if case.known_failure:
                sections["Known failures"].append(self._format_known_failure(eval_set, case))
            elif case.is_improved(run.tolerance):
                sections["Improved"].append(self._format_trials("+", eval_set, case))
            if case.is_flaky(run.tolerance):
                sections["Flaky cases"].append(self._format_trials("~", eval_set, case))
            if case.is_new:
                sections["New cases"].append([self._format_heading("+", eval_set, case)])
        del sections["Lowest scores"][_MAX_LOWEST_COUNT:]
        # A large, noisy suite has hundreds of these, which would hide the causes of a failed run.
        for title in (_LOW_SCORES_TITLE, "Improved", "Flaky cases"):
            omitted_count = len(sections[title]) - _MAX_INFORMATIONAL_COUNT
            if omitted_count > 0 and not self.is_full:
                line = ReportLine(" ", 0, f"and {omitted_count:,} more, which --full lists")
                sections[title][_MAX_INFORMATIONAL_COUNT:] = [[line]]
        return [Section(title, entries) for title, entries in sections.items() if entries]

    def format_name(self, name: str) -> str:
        return truncate_unless_full(name, wording.MAX_NAME_LENGTH, self.is_full)

    def format_path(self, process: str, set_name: str, case_name: str = "") -> str:
        """Return `set_name / case_name`, prefixed with `process` if the run has several."""
        has_several_processes = self.run.sets[0].manifest != self.run.sets[-1].manifest
        path = " / ".join(map(self.format_name, filter(None, (set_name, case_name))))
        return ": ".join(filter(None, (process, path))) if has_several_processes else path

    def _format_heading(
        self, sign: str, eval_set: SetResult, case: CaseResult, note: str = ""
    ) -> ReportLine:
        path = self.format_path(eval_set.process, eval_set.name, case.name)
        score = "" if case.error else f": {wording.format_case_score(eval_set, case)}"
        return ReportLine(sign, 0, path + score, note)

    def _format_case(
        self, sign: str, eval_set: SetResult, case: CaseResult, duplicate_names: Iterable[str] = ()
    ) -> SectionEntry:
        """Yield the details of `case`. `duplicate_names` are other cases with the same error."""
        yield self._format_heading(sign, eval_set, case, case.source.label if case.source else "")
        yield from _indent_lines(format_case_details(self.run, case, self.is_full))
        if names := list(map(self.format_name, duplicate_names)):
            count_text = format_count(len(names), "more case")
            yield ReportLine(" ", 1, f"the same error in {count_text}: {format_list(names)}")

    def _format_trials(self, sign: str, eval_set: SetResult, case: CaseResult) -> SectionEntry:
        path = self.format_path(eval_set.process, eval_set.name, case.name)
        text = f"{path}: {wording.describe_trials(self.run, case)}"
        if retry_count := sum(trial.is_retried for trial in case.trials):
            text += f", with {format_count(retry_count, 'crashed trial')} retried"
        is_uncertain = case.has_single_pair and case.is_improved(self.run.tolerance)
        yield ReportLine(sign, 0, text, _SINGLE_PAIR_NOTE if is_uncertain else "")

    def _format_known_failure(self, eval_set: SetResult, case: CaseResult) -> SectionEntry:
        heading = self._format_heading("~", eval_set, case, self.format_name(case.known_failure))
        if eval_set.is_case_passing(case):
            text = f"{heading.text}, passes now: remove its knownFailure"
            yield heading._replace(sign="+", text=text)
            return
        yield heading
        if self.is_full or eval_set.is_partial:
            yield from _indent_lines(format_case_details(self.run, case, self.is_full))

    def _format_suite_regression(self, regression: SuiteRegression) -> SectionEntry:
        run, evaluator = self.run, regression.evaluator
        yield ReportLine("-", 0, wording.describe_suite_regression(run, regression))
        pairs = [
            (eval_set, case)
            for eval_set, case in run.iter_cases()
            if regression.set_name in ("", eval_set.name)
            if evaluator in case.compared_evaluators and not case.has_regressed
            if is_greater(wording.measure_decrease(case, evaluator), run.tolerance)
        ]
        pairs.sort(key=lambda pair: -wording.measure_decrease(pair[1], evaluator))
        max_count = len(pairs) if self.is_full else _MAX_DECREASE_COUNT
        for eval_set, case in pairs[:max_count]:
            path = self.format_path(eval_set.process, eval_set.name, case.name)
            yield ReportLine(" ", 1, f"{path}: {wording.describe_trials(run, case, evaluator)}")
        if len(pairs) > max_count:
            yield ReportLine(" ", 1, f"and {format_count(len(pairs) - max_count, 'more case')}")

    def _format_change(self, change: SuiteChange) -> SectionEntry:
        path = self.format_path(change.process, change.set_name, change.case_name)
        yield ReportLine("~", 0, ": ".join(filter(None, (path, wording.describe_change(change)))))
        if change.kind is SuiteChangeKind.REMOVED_SET:
            yield ReportLine(" ", 1, format_list(map(self.format_name, change.before)))
        elif change.kind in _VALUE_CHANGES and not is_json_equal(change.before, change.after):
            yield from _indent_lines(label_lines("before", [format_value(change.before)]))
            yield from _indent_lines(label_lines("now", [format_value(change.after)]))

    def _format_errors(self, eval_set: SetResult) -> Iterator[SectionEntry]:
        """Yield an entry for the error of `eval_set`, and one for each distinct error of a case."""
        if eval_set.error:
            note = f"run {eval_set.run_id}" if eval_set.run_id else ""
            heading = ReportLine("!", 0, self.format_path(eval_set.process, eval_set.name), note)
            yield [heading, *_indent_lines(format_error_lines(eval_set.error, self.is_full))]
        error_cases = (case for case in eval_set.counted_cases if case.error)
        groups = group_by(error_cases, lambda case: (case.error, self.is_full and case.name))
        for case, *other_cases in groups.values():
            yield self._format_case(
                "!", eval_set, case, [other_case.name for other_case in other_cases]
            )


def _indent_lines(texts: Iterable[str]) -> Iterator[ReportLine]:
    return (ReportLine(" ", 1, text) for text in texts)
