"""Checks that every reference still resolves after a plan is applied."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from uip_evalsync.errors import ManifestError, Problem, Refused
from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import (
    Live,
    Manifest,
    Suite,
    get_referenced_evaluator,
    list_evaluator_references,
)
from uip_evalsync.model.plans import Action, Change
from uip_evalsync.text.wording import format_count, format_list, suggest_closest


def check_references(
    manifest: Manifest,
    live_suite: Suite[Live],
    changes: Sequence[Change],
    evaluators: Mapping[str, Live],
) -> list[str]:
    """Raise if `changes` would break a reference, and otherwise return the warnings."""
    if problems := list(_find_unresolved_references(manifest, changes, evaluators)):
        raise ManifestError(*problems)
    return [
        *_check_deleted_evaluators(live_suite, changes),
        *warn_of_missing_external_ids(evaluators),
    ]


def warn_of_missing_external_ids(evaluators: Mapping[str, Live]) -> Iterator[str]:
    """Yield a warning if any of `evaluators` has no externalId."""
    names = [
        name for name, evaluator in evaluators.items() if not evaluator.handle.row.get("externalId")
    ]
    if names:
        yield (
            f"the service shows no externalId for {format_list(names)}, so references use the id: "
            "run a set once to see that it scores"
        )


def _find_unresolved_references(
    manifest: Manifest, changes: Sequence[Change], evaluators: Mapping[str, Live]
) -> Iterator[Problem]:
    """Yield a problem for each name in `changes` that is neither created nor in `evaluators`."""
    writes = [change for change in changes if change.desired]
    known_names = {*evaluators, *(write.name for write in writes if write.kind is Kind.EVALUATOR)}
    for write in writes:
        for name in list_evaluator_references(write.kind, write.subject.fields):
            if name in known_names:
                continue
            known_names.add(name)  # reports each name once
            cause, hint = "does not exist yet and is excluded", "exclude the set too, or neither"
            if manifest.suite.evaluators is None:
                cause = "the service does not have"
                hint = suggest_closest(
                    name, evaluators, f"its evaluators: {format_list(evaluators)}"
                )
            location = manifest.get_location(write.desired, (REFERENCE_FIELD[write.kind], name))
            yield Problem(location, f"{write} needs the evaluator {name!r}, which {cause}", hint)


def _check_deleted_evaluators(live_suite: Suite[Live], changes: Sequence[Change]) -> list[str]:
    """Raise if `changes` delete an evaluator that a set uses. Return warnings for criteria."""
    deleted_names = {
        change.live.handle.label: change.name
        for change in changes
        if change.live and change.kind is Kind.EVALUATOR and change.action is Action.DELETE
    }
    if not deleted_names:
        return []
    # A deleted object has no references, and a rewritten one refers only to declared evaluators.
    rewritten_ids = {
        change.id
        for change in changes
        if change.desired is None or REFERENCE_FIELD.get(change.kind) in change.updates
    }
    set_usages = []
    criteria_counts: Counter[tuple[str, str]] = Counter()
    for live_object, eval_set in live_suite.iterate_with_sets():
        if live_object.id in rewritten_ids:
            continue
        references = list_evaluator_references(live_object.kind, live_object.fields)
        for label in map(get_referenced_evaluator, references):
            if label in deleted_names and eval_set:
                criteria_counts[eval_set.name, deleted_names[label]] += 1
            elif label in deleted_names:
                set_usages.append(f"eval set {live_object.name!r} uses {deleted_names[label]!r}")
    if set_usages:
        raise Refused(
            "this plan would delete an evaluator that a set still uses",
            "keep the evaluator, or have the same plan delete the set or change its evaluatorRefs",
            set_usages,
        )
    return [
        f"the deleted evaluator {name!r} stays in the criteria of "
        f"{format_count(case_count, 'evaluation')} in {set_name!r}"
        for (set_name, name), case_count in criteria_counts.items()
    ]
