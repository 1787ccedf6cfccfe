"""Collects lint warnings, drops the ignored ones, and collapses duplicates."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from uip_evalsync.errors import Location, Problem
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.manifest.defaults import find_declaration
from uip_evalsync.manifest.problem_groups import split_small_group
from uip_evalsync.model.objects import Desired, Manifest
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.sources.tree import Tree
from uip_evalsync.text.wording import format_count, format_list, suggest_closest
from uip_evalsync.values import KeyPath

# Messages quote values, so one mistake can produce thousands of distinct messages.
_MAX_DISTINCT_MESSAGES = 20
# These codes are about a key, whose location in a table is the header cell.
_KEY_CODES = ("odd-input-key", "unknown-criteria-key", "unused-criteria")


class _LintWarning(NamedTuple):
    code: str
    desired: Desired
    path: KeyPath
    message: str
    hint: str


class WarningLog:
    """The lint warnings for `manifest`, grouped by code, kind and message."""

    def __init__(self, manifest: Manifest, tree: Tree) -> None:
        self.eval_set: Desired | None = None
        """The set that is being checked. Its `ignoreWarnings` applies to its evaluations."""
        self.tree = tree
        self._manifest = manifest
        evaluators = manifest.suite.evaluators or ()
        self._evaluators = {evaluator.name: evaluator for evaluator in evaluators}
        self._groups: dict[tuple[str, Kind, str], list[_LintWarning]] = {}
        self._message_counts: Counter[str] = Counter()

    def add_warning(
        self,
        code: str,
        desired: Desired,
        path: KeyPath,
        message: str,
        hint: str,
        evaluator: str = "",
    ) -> None:
        """Report `code` at `path` in `desired`. `evaluator` names the related evaluator, if any."""
        related_objects = filter(None, (desired, self.eval_set, self._evaluators.get(evaluator)))
        if any(is_code_ignored(related_object, code) for related_object in related_objects):
            return
        key = code, desired.kind, message
        if desired.kind is Kind.EVALUATION and key not in self._groups:
            self._message_counts[code] += 1
            if self._message_counts[code] > _MAX_DISTINCT_MESSAGES:
                key = code, desired.kind, ""
                message += "; the rest of this kind are counted here"
        group = self._groups.setdefault(key, [])
        if not group or group[-1].desired is not desired:
            group.append(_LintWarning(code, desired, path, message, hint))

    def build_problems(self) -> list[Problem]:
        """Return one Problem for each group of warnings, sorted by location."""
        groups = []
        for (_, kind, _), group in self._groups.items():
            if kind is Kind.EVALUATION:
                groups.append(group)
            else:
                groups += split_small_group(group, self._locate_warning)
        return sorted(map(self._summarize_group, groups))

    def _summarize_group(self, group: list[_LintWarning]) -> Problem:
        code, desired, _, message, hint = group[0]
        noun = KINDS[desired.kind].noun
        names = format_list((warning.desired.name for warning in group), max_count=3)
        subject = f"{format_count(len(group), noun)} ({names})" if group[1:] else f"{noun} {names}"
        return Problem(self._locate_warning(group[0]), f"{subject}: {message}", hint, code)

    def _locate_warning(self, warning: _LintWarning) -> Location:
        desired, path = warning.desired, warning.path
        if warning.code in _KEY_CODES:
            container = get_value_at(find_declaration(desired, path, self.tree), path[:-1], {})
            if path[-1] in container:  # an evaluator's name may be written untrimmed
                return self.tree.get_key_location(container, path[-1])
        return self._manifest.get_location(desired, path)


def is_code_ignored(desired: Desired, code: str) -> bool:
    """Return whether the `ignoreWarnings` of `desired`, or of its defaults, lists `code`."""
    declarations = desired.declaration, desired.defaults
    return any(code in declaration.get("ignoreWarnings", ()) for declaration in declarations)


@lru_cache(maxsize=256)
def suggest_choice(word: str, choices: tuple[str, ...]) -> str:
    """Suggest the closest of `choices` to `word`, or list all. Cached, since typos repeat."""
    return suggest_closest(word, choices, f"use one of: {', '.join(choices)}")
