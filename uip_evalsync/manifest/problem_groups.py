"""Collapses problems that have one cause into one message with a count."""

from collections.abc import Callable, Iterable
from operator import attrgetter

from uip_evalsync.errors import Location, Problem
from uip_evalsync.values import group_by

# Fewer problems than this are probably independent, so each location is reported.
_MIN_GROUP_SIZE = 5


def group_problems(
    problems: Iterable[Problem], get_cause: Callable[[Problem], str] = attrgetter("message")
) -> list[Problem]:
    """Return `problems`, with those that have the same `get_cause` result collapsed."""
    return [
        _summarize_group(group)
        for similar_problems in group_by(problems, get_cause).values()
        for group in split_small_group(similar_problems, lambda problem: problem.place)
    ]


def split_small_group[T](group: list[T], get_location: Callable[[T], Location]) -> list[list[T]]:
    """Split `group` by `get_location`, unless it has `_MIN_GROUP_SIZE` items or more."""
    if len(group) >= _MIN_GROUP_SIZE:
        return [group]
    return list(group_by(group, get_location).values())


def _summarize_group(group: list[Problem]) -> Problem:
    first_problem = min(group)
    if len(group) == 1:
        return first_problem
    file_count = len({problem.place.file for problem in group})
    suffix = f", in {file_count:,} files" if file_count > 1 else ""
    return first_problem._replace(
        message=f"{first_problem.message} ({len(group):,} like this{suffix})"
    )
