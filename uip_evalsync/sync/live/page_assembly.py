"""Assembles one collection from pages that arrive in any order and may be short. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from uip_evalsync.backends.base import Collection, Page, Row
from uip_evalsync.errors import DoctorHint, ServiceError
from uip_evalsync.kinds import KINDS

_MAX_READ_AHEAD_PAGES = 16


class InconsistentListError(ServiceError):
    """The pages of a list are inconsistent, typically because it changed during the read."""


class Span(NamedTuple):
    offset: int
    limit: int
    is_boundary_check: bool = False
    """The span only verifies that the rows on both sides of a page boundary are still adjacent."""


def compute_stride(page_size: int) -> int:
    """Return the offset between pages of `page_size` rows, which overlap to detect a shift."""
    return max(page_size - 1, 1)


def list_remaining_spans(span: Span, row_count: int, has_total: bool) -> Iterator[Span]:
    """Yield the spans that fetch the rest of `span`, which returned only `row_count` rows."""
    end_offset, missing_count = span.offset + row_count, span.limit - row_count
    if missing_count <= 0:
        return
    if row_count == 1:  # an overlapping request might return only that row again, forever
        yield Span(end_offset, missing_count)
    elif has_total:
        yield Span(end_offset - 1, missing_count + 1)
    else:  # only an empty page ends the list, and one that overlaps is never empty
        yield Span(end_offset, missing_count)
        yield Span(end_offset - 1, 2, is_boundary_check=True)


class PageAssembler:
    """Takes the response to `Span(0, page_size)` first, and then to each span that it returns."""

    def __init__(self, collection: Collection, page_size: int) -> None:
        self._noun = KINDS[collection.kind].noun
        self._page_size = page_size
        self._rows_by_index: dict[int, Row] = {}
        self._indexes_by_id: dict[str, int] = {}
        self._total: int | None = None
        self._empty_offsets: list[int] = []
        self._requested_end = page_size
        self._open_span_count = 1
        """The number of requested spans whose rows have not all arrived."""
        self._has_started = False
        self._inconsistency = ""

    def add_page(self, span: Span, page: Page) -> list[Span]:
        """Store `page`, the response to `span`, and return the spans to request next."""
        if not self._has_started:
            self._total, self._has_started = page.total, True
        elif page.total != self._total:
            self._inconsistency = f"gave its total as {self._total} and then as {page.total}"
        self._store_rows(span.offset, page)
        if self._inconsistency or span.is_boundary_check:
            return []
        end_offset = span.offset + len(page.rows)
        self._requested_end = max(self._requested_end, end_offset)
        spans: list[Span] = []
        if page.rows and (self._total is None or end_offset < self._total):
            spans += list_remaining_spans(span, len(page.rows), self._total is not None)
        if not spans:
            self._open_span_count -= 1
        while self._needs_next_page():
            self._requested_end += compute_stride(self._page_size)
            spans.append(Span(self._requested_end - self._page_size, self._page_size))
            self._open_span_count += 1
        return spans

    def find_inconsistency(self) -> str:
        """Return why the stored pages are not the complete list, or "" if they are."""
        row_count = len(self._rows_by_index)
        last_index = max(self._rows_by_index, default=-1)
        if self._inconsistency:
            return self._inconsistency
        if self._total is not None and (row_count != self._total or last_index >= row_count):
            return f"has {row_count:,} objects, but gives its total as {self._total:,}"
        if any(offset <= last_index for offset in self._empty_offsets):
            return "continues after an empty page"
        return ""

    def get_rows(self) -> list[Row]:
        """Return the complete list. Raise InconsistentListError if the pages do not form one."""
        if reason := self.find_inconsistency():
            hint = DoctorHint(
                "if someone was editing it, run again; "
                "if the error persists, `evalsync doctor --write` checks paging"
            )
            raise InconsistentListError(f"the service's list of {self._noun}s {reason}", hint)
        return [self._rows_by_index[index] for index in range(len(self._rows_by_index))]

    def _needs_next_page(self) -> bool:
        """Return whether to request a page beyond the last requested one."""
        if self._empty_offsets:
            return False
        if self._total is not None:
            return self._requested_end < self._total
        # Only an empty page ends a list without a total, so read further ahead as it grows.
        page_count = len(self._rows_by_index) // self._page_size
        return self._open_span_count < max(min(page_count // 2, _MAX_READ_AHEAD_PAGES), 1)

    def _store_rows(self, offset: int, page: Page) -> None:
        """Store the rows of `page` from `offset`, and record a repeated or reordered row."""
        if not page.rows:
            self._empty_offsets.append(offset)
        for index, row in enumerate(page.rows, offset):
            object_id = row.get("id") if type(row) is dict else None
            if not object_id or type(object_id) is not str:
                raise build_shape_error(self._noun, "a row has no id")
            if self._indexes_by_id.setdefault(object_id, index) != index:
                self._inconsistency = self._inconsistency or "repeats a page or an object"
            elif self._rows_by_index.setdefault(index, row)["id"] != object_id:
                self._inconsistency = self._inconsistency or "changed its order between pages"


def build_shape_error(noun: str, reason: str) -> ServiceError:
    """Return the error for rows of the kind `noun` whose shape is unknown, for `reason`."""
    return ServiceError(
        f"the service's {noun}s have an unknown shape: {reason}",
        DoctorHint("`evalsync doctor` checks what evalsync assumes about the service"),
    )
