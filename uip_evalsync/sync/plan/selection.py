"""Selects the objects of a plan by `--target`, `--exclude` and a manifest's `exclude`."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from heapq import nsmallest
from itertools import chain, pairwise, product
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError, ManifestError, Problem
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Live, Manifest, PlanRequest, Suite
from uip_evalsync.model.plans import Change
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import group_by

_PROCESS = "process"
_SELECTABLE_KINDS = (_PROCESS, Kind.EVALUATOR.value, Kind.EVAL_SET.value, Kind.EVALUATION.value)
# The syntaxes by which other tools put several patterns in one argument.
_LIST_SYNTAX = re.compile(rf"\{{[^{{}}]*,[^{{}}]*\}}|[,;|]\s*({'|'.join(_SELECTABLE_KINDS)})/")
_LIST_SYNTAX_HINT = "a selector has no {a,b} and no list"
_BRACKET_GROUP = re.compile(r"(\[[^][]*\])")
_MAX_INDEPENDENT_GROUPS = 4
_MAX_SUGGESTION_CANDIDATES = 100

type Address = tuple[str, str]
"""A kind and a name."""
type State = Desired | Live | None
"""An object's declared or live state. None if the object exists on one side only."""


class Selector(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    """Matches a name in NFC."""

    def matches_any(self, addresses: Iterable[Address]) -> bool:
        names = (normalize_name(name) for kind, name in addresses if kind == self.kind)
        return any(map(self.pattern.match, names))


def parse_selector(text: str) -> Selector:
    """Parse `text` so that each `[...]` matches both as a character class and as literal text."""
    kind, _, pattern = normalize_name(text).partition("/")
    if kind not in _SELECTABLE_KINDS or not pattern:
        hint = (
            "write process/GLOB, evaluator/GLOB, evalSet/GLOB or evaluation/GLOB, "
            "such as evalSet/Regression"
        )
        raise EvalsyncError(f"cannot select {text!r}", hint)
    fragments = _BRACKET_GROUP.split(pattern, maxsplit=_MAX_INDEPENDENT_GROUPS)
    alternatives = product(*({fragment, fragment.replace("[", "[[]")} for fragment in fragments))
    expressions = [fnmatch.translate("".join(alternative)) for alternative in alternatives]
    # The name itself matches, however many bracket groups it has.
    return Selector(kind, re.compile("|".join((*expressions, rf"{re.escape(pattern)}\z"))))


@lru_cache
def merge_selectors(texts: tuple[str, ...]) -> Mapping[str, Selector]:
    """Return, by kind, one selector that matches whatever one of `texts` does."""
    selectors_by_kind = group_by(map(parse_selector, texts), lambda selector: selector.kind)
    return {
        kind: Selector(
            kind, re.compile("|".join(selector.pattern.pattern for selector in selectors))
        )
        for kind, selectors in selectors_by_kind.items()
    }


def format_selector(kind: str, name: str) -> str:
    """Return the selector for the object `name`, with its wildcard characters escaped."""
    # `glob.escape` leaves a leading Windows drive, such as `//a/b*`, unescaped.
    return f"{kind}/{''.join(map(glob.escape, name))}"


def list_change_selectors(change: Change) -> list[str]:
    """Return the narrowest `--target` values that select `change` in its process."""
    selectors = [format_selector(Kind.EVAL_SET, change.parent.name)] if change.parent else []
    if change.kind is not Kind.SCHEDULE:
        selectors.append(format_selector(change.kind, change.name))
    return selectors


class Selection:
    """The selected objects of one manifest.

    An object needs to match one target, and evaluations and schedules follow their set. Beside an
    `evaluation/` target, however, `process/` and `evalSet/` targets only narrow its scope.
    """

    def __init__(self, request: PlanRequest, manifest: Manifest) -> None:
        self._process_addresses = _list_process_addresses(manifest)
        self._targets = merge_selectors(request.targets)
        self._excludes = merge_selectors((*request.excludes, *manifest.exclude)).values()
        self.has_evaluation_targets = Kind.EVALUATION in self._targets
        """Whether single evaluations are selected, and therefore no set as a whole."""
        self.has_evaluation_flags = Kind.EVALUATION in merge_selectors(
            (*request.targets, *request.excludes)
        )
        has_object_targets = not self.has_evaluation_targets and self._targets.keys() - {_PROCESS}
        is_in_scope = bool(has_object_targets) or self._satisfies_targets(_PROCESS, ())
        self.is_process_selected = is_in_scope and not self.is_excluded()
        """Whether any object of the process can be selected, so that it must be read."""

    def is_excluded(self, *states: State) -> bool:
        """Return whether the process, or the object with `states`, is excluded."""
        addresses = [
            *self._process_addresses,
            *((state.kind, state.name) for state in states if state),
        ]
        return any(selector.matches_any(addresses) for selector in self._excludes)

    def is_selected(self, *states: State) -> bool:
        """Return whether the evaluator or set with `states` is itself selected."""
        kinds = [Kind.EVALUATOR] if self.has_evaluation_targets else self._targets
        is_target = not self._targets or any(self._matches_target(kind, states) for kind in kinds)
        return is_target and self.is_process_selected and not self.is_excluded(*states)

    def is_set_in_scope(self, *states: State) -> bool:
        """Return whether evaluations of the set with `states` can be selected."""
        if not self.has_evaluation_targets:
            return self.is_selected(*states)
        is_target = self._satisfies_targets(Kind.EVAL_SET, states)
        return is_target and self.is_process_selected and not self.is_excluded(*states)

    def is_evaluation_selected(self, *states: State) -> bool:
        """Return whether the evaluation with `states`, of a set in scope, is selected."""
        is_target = self._satisfies_targets(Kind.EVALUATION, states)
        return is_target and not (self._excludes and self.is_excluded(*states))

    def filter_evaluations(self, eval_set: Desired) -> Desired:
        """Return `eval_set`, a set in scope, with only its selected evaluations."""
        cases = eval_set.evaluations and filter(self.is_evaluation_selected, eval_set.evaluations)
        return eval_set._replace(evaluations=tuple(cases)) if cases else eval_set

    def _satisfies_targets(self, kind: str, states: Iterable[State]) -> bool:
        """Return whether there is no target of `kind`, or one matches the object with `states`."""
        return kind not in self._targets or self._matches_target(kind, states)

    def _matches_target(self, kind: str, states: Iterable[State]) -> bool:
        addresses = [*self._process_addresses, *_list_addresses(states)]
        return kind in self._targets and self._targets[kind].matches_any(addresses)


def check_selectors(request: PlanRequest, live_suites: Sequence[Suite[Live]] | None = None) -> None:
    """Raise if a selector in `request` matches nothing.

    Without `live_suites`, only `process/` selectors are checked.
    """

    @cache
    def list_all_addresses() -> list[Address]:
        addresses = list(_list_addresses(chain.from_iterable(live_suites or ())))
        for manifest in request.manifests:
            addresses += (*_list_process_addresses(manifest), *_list_addresses(manifest.suite))
        return addresses

    def is_unmatched(text: str) -> bool:
        selector = parse_selector(text)
        is_checkable = live_suites is not None or selector.kind == _PROCESS
        return is_checkable and not selector.matches_any(list_all_addresses())

    for flag, texts in (("--target", request.targets), ("--exclude", request.excludes)):
        for text in filter(is_unmatched, texts):
            hint = _suggest_selector(text, list_all_addresses())
            if _LIST_SYNTAX.search(text):
                hint = f"{_LIST_SYNTAX_HINT}: repeat {flag}"
            raise EvalsyncError(f"{flag} {text} matches nothing", hint)
    targets = [text for text in request.targets if parse_selector(text).kind == Kind.EVALUATION]
    if targets and live_suites is not None:
        addresses = list(_list_addresses(_list_cases_in_scope(request, live_suites)))
        for text in targets:
            if not parse_selector(text).matches_any(addresses):
                message = f"--target {text} matches nothing in the selected sets"
                raise EvalsyncError(message, _suggest_selector(text, addresses))
    # A manifest may exclude what does not exist yet, but not in a syntax that protects nothing.
    problems = [
        Problem(
            manifest.get_location(None, ("exclude", index)),
            f"{text!r} matches nothing, and so protects nothing",
            f"{_LIST_SYNTAX_HINT}: write one `exclude` entry per pattern",
        )
        for manifest in request.manifests
        for index, text in enumerate(manifest.exclude)
        if _LIST_SYNTAX.search(text) and Selection(request, manifest).is_process_selected
        if is_unmatched(text)
    ]
    if problems:
        raise ManifestError(*problems)


def _list_cases_in_scope(
    request: PlanRequest, live_suites: Sequence[Suite[Live]]
) -> Iterator[State]:
    """Yield the declared and live evaluations of the sets that `request` has in scope."""
    live_sets = [eval_set for suite in live_suites for eval_set in suite.eval_sets or ()]
    for manifest in request.manifests:
        is_in_scope = Selection(request, manifest).is_set_in_scope
        old_names = set()
        for eval_set in filter(is_in_scope, manifest.suite.eval_sets or ()):
            old_names.add(eval_set.renamed_from)
            yield from eval_set.evaluations or ()
        for live_set in live_sets:
            if live_set.name in old_names or is_in_scope(live_set):
                yield from live_set.evaluations or ()


def _suggest_selector(text: str, addresses: Iterable[Address]) -> str:
    """Return a hint with the one of `addresses` closest to `text`, prefiltered by bigrams."""
    bigrams = set(pairwise(text.casefold()))
    candidates = nsmallest(
        _MAX_SUGGESTION_CANDIDATES,
        (f"{kind}/{name}" for kind, name in addresses if kind != Kind.SCHEDULE),
        key=lambda candidate: len(bigrams.symmetric_difference(pairwise(candidate.casefold()))),
    )
    return suggest_closest(text, candidates)


def _list_process_addresses(manifest: Manifest) -> list[Address]:
    names = manifest.process.name, str(manifest.process), manifest.process.key.upper()
    return [(_PROCESS, name) for name in names if name]


def _list_addresses(states: Iterable[State]) -> Iterator[Address]:
    for state in filter(None, states):
        yield state.kind, state.name
        if isinstance(state, Desired) and state.renamed_from is not None:
            yield state.kind, state.renamed_from
