"""Fits a page into a size budget, allocating it to fragments in order of priority."""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uip_evalsync.values import group_by

# Each fragment of a rank gets the first quota before any gets the second, so none is starved.
_FIRST_QUOTA = 800
_SECOND_QUOTA = 4000
_ELLIPSIS_LINE = "          ...\n"
_MIN_BUDGET = 100


def measure_size(text: str) -> int:
    """Return the worst-case size of `text`: UTF-8 bytes, with CRLF line endings."""
    return len(text.encode()) + text.count("\n")


class Fragment:
    """Related `lines`, which are generated only as far as the budget allows."""

    def __init__(self, lines: Iterable[str], rank: int, frequency: int = 1) -> None:
        self.rank, self.frequency = rank, frequency
        self.visible_lines: list[str] = []
        self.is_complete = False
        self._lines = iter(lines)
        self._next_line = ""

    def include_lines(self, quota: int, budget: int) -> int:
        """Make lines visible up to `quota`, or one line, within `budget`. Return the size used."""
        old_size, added_size = measure_size(self.render_content()), 0
        while line := self._next_line or next(self._lines, ""):
            self._next_line = line
            added_size += measure_size(line)
            exceeds_budget = added_size + measure_size(_ELLIPSIS_LINE) > budget
            if exceeds_budget or (self.visible_lines and added_size > quota):
                break
            self.visible_lines.append(line)
            self._next_line = ""
        self.is_complete = not self._next_line
        return measure_size(self.render_content()) - old_size

    def render_content(self) -> str:
        is_truncated = self.visible_lines and not self.is_complete
        return "".join(self.visible_lines) + (_ELLIPSIS_LINE if is_truncated else "")


class Container:
    """Renders `opening` and `closing` around `children`, if one of them is visible.

    `omission_template` formats the number of direct child fragments that are omitted.
    """

    def __init__(
        self,
        opening: str,
        closing: str,
        children: Iterable[Container | Fragment],
        omission_template: str = "",
    ) -> None:
        self.overhead = measure_size(opening + omission_template.format(10**9) + closing)
        self._opening, self._closing = opening, closing
        self._children = list(children)
        self._omission_template = omission_template

    def walk_slots(self, *ancestors: Container) -> Iterator[_Slot]:
        """Yield a slot for each fragment below this container, which is inside `ancestors`."""
        for index, child in enumerate(self._children):
            if isinstance(child, Container):
                yield from child.walk_slots(*ancestors, self)
            else:
                yield _Slot(child, (child.rank, child.frequency, index), {*ancestors, self})

    def render_content(self) -> str:
        """Return the visible children between `opening` and `closing`, or "" if there is none."""
        content = "".join(child.render_content() for child in self._children)
        fragments = (child for child in self._children if isinstance(child, Fragment))
        omitted_count = sum(not fragment.visible_lines for fragment in fragments)
        omission_note = self._omission_template.format(omitted_count) if omitted_count else ""
        return content and self._opening + content + omission_note + self._closing


class _Slot(NamedTuple):
    fragment: Fragment
    priority: tuple[int, int, int]
    ancestors: set[Container]


def fit_page(page: Container, budget: int) -> None:
    """Select the lines of `page` that fit in `budget`: by rank, by frequency, then round-robin."""
    visible_containers: set[Container] = set()
    for (fragment, _, ancestors), quota in _schedule_quotas(page):
        if budget < _MIN_BUDGET:
            return
        overhead = sum(container.overhead for container in ancestors - visible_containers)
        budget -= fragment.include_lines(quota, budget - overhead)
        if fragment.visible_lines:
            budget -= overhead
            visible_containers |= ancestors


def _schedule_quotas(page: Container) -> Iterator[tuple[_Slot, int]]:
    slots = sorted(page.walk_slots(), key=lambda slot: slot.priority)
    for rank_slots in group_by(slots, lambda slot: slot.fragment.rank).values():
        yield from ((slot, _FIRST_QUOTA) for slot in rank_slots)
        yield from ((slot, _SECOND_QUOTA) for slot in rank_slots if slot.fragment.visible_lines)
    yield from ((slot, sys.maxsize) for slot in slots if slot.fragment.visible_lines)
