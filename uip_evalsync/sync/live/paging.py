"""Fetches whole collections, pages concurrently. An inconsistent list raises an error."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial

from uip_evalsync.backends.base import Backend, Collection, Page, Row
from uip_evalsync.client.rate_limiter import Permit
from uip_evalsync.client.session import Session, TaskBatch, wait_for_result
from uip_evalsync.errors import DoctorHint, NotFoundError, ServiceError, TransientError
from uip_evalsync.kinds import KINDS
from uip_evalsync.sync.live.page_assembly import (
    InconsistentListError,
    PageAssembler,
    Span,
    compute_stride,
    list_remaining_spans,
)

MAX_OBJECTS = 250_000
MAX_PAGES = 5_000
MAX_BYTES = 300_000_000
TOTAL_HINT = "set `envelope: {total: null}` in an API profile, or long lists would be truncated"
_REREAD_DELAYS = (0.0, 0.2, 0.5, 1.0)

type Rows = dict[Collection, list[Row]]
type _PageRequest = tuple[Collection, Span]


def read_collections(
    session: Session, collections: Iterable[Collection], stage: str = "Reading"
) -> Rows:
    """Return all rows of `collections`. `stage` is the name shown in the progress display."""
    rows = CollectionReader(session, stage).read_collections(collections)
    verify_totals(session)
    return rows


def poll_collections(
    session: Session, get_collections: Callable[[], list[Collection]], stage: str, written_at: float
) -> Iterator[tuple[Rows, bool]]:
    """Yield the rows of each poll for the writes up to `written_at`, and whether it is the last.

    `get_collections` returns the collection of each write, which gives their expected sizes.
    """
    for is_last_attempt in session.poll_for_consistency(written_at):
        reader, write_counts = CollectionReader(session, stage), Counter(get_collections())
        reader.prefetch_collections(write_counts)
        try:
            rows = reader.read_collections(write_counts)
        except NotFoundError, InconsistentListError:
            # A new set may not be visible yet, nor its list stable.
            if is_last_attempt:
                raise
        else:
            yield rows, is_last_attempt


def read_collection_sequentially(
    permit: Permit, backend: Backend, collection: Collection
) -> list[Row]:
    """Return all rows of `collection`, fetching its pages sequentially on this thread."""
    assembler, budget = PageAssembler(collection, backend.page_size), _ReadBudget(1)
    spans = [Span(0, backend.page_size)]
    while spans:
        span = spans.pop(0)
        page = permit.send_request(backend.fetch_page, collection, span.offset, span.limit)
        budget.record_page(collection, page)
        spans += assembler.add_page(span, page)
    try:
        return assembler.get_rows()
    except InconsistentListError as error:
        raise TransientError(error.message, error.hint) from None


def verify_totals(session: Session) -> None:
    """Raise `ServiceError` if the service's total counts only a page, which would truncate lists.

    One request for the longest unverified list usually decides it.
    """
    row_ids = session.unverified_totals or {}
    collections = sorted(row_ids, key=lambda collection: -len(row_ids[collection]))
    for collection_group in (collections[:1], collections[1:]):
        tasks = [
            _submit_request(session, collection, Span(len(row_ids[collection]), 1))
            for collection in collection_group
        ]
        for collection, task in zip(collection_group, tasks, strict=True):
            next_page = wait_for_result(task)
            if _is_total_beyond_page(next_page):
                session.unverified_totals = None
                return
            # A service that does not page returns the same list again.
            if next_page.rows and _list_row_ids(next_page) != row_ids[collection]:
                raise ServiceError("the service's total counts one page, not the list", TOTAL_HINT)
    row_ids.clear()


def _is_total_beyond_page(page: Page) -> bool:
    return page.total is not None and page.total > len(page.rows)


def _list_row_ids(page: Page) -> list[str]:
    return [row.get("id", "") if type(row) is dict else "" for row in page.rows]


def _submit_request(session: Session, collection: Collection, span: Span) -> Future[Page]:
    fetch_page = partial(session.backend.fetch_page, collection, span.offset, span.limit)
    return session.submit_task(partial(session.call_with_retries, fetch_page))


class CollectionReader:
    """Fetches the pages of many collections on the session's workers.

    It does not call `verify_totals`, which a caller that finds every expected object can skip.
    """

    def __init__(self, session: Session, stage: str = "Reading") -> None:
        self._session = session
        self._stage = stage
        self._page_size = session.backend.page_size
        self._batch: TaskBatch[_PageRequest, Page] = TaskBatch(session)
        self._submitted_requests: set[_PageRequest] = set()
        self._prefetch_tasks: dict[_PageRequest, Future[Page]] = {}
        self._prefetch_queue: deque[_PageRequest] = deque()
        self._end_prefetch_queue: deque[_PageRequest] = deque()
        """The pages that confirm the end of a list, which are needed only without totals."""
        self._has_totals = True

    def prefetch_collections(self, expected_sizes: Mapping[Collection, int]) -> None:
        """Queue the pages of the collections in `expected_sizes` for a read's idle workers.

        A prefetched page, or its error, takes effect only if a read requires that page.
        """
        page_size, requests = self._page_size, []
        for collection, size in expected_sizes.items():
            offsets = range(0, max(size - 1, 1), compute_stride(page_size))
            requests += [(collection, Span(offset, page_size)) for offset in offsets]
            if size:
                last_span = Span(offsets[-1], page_size)
                end_spans = list_remaining_spans(last_span, size - offsets[-1], has_total=False)
                self._end_prefetch_queue += [(collection, span) for span in end_spans]
        self._prefetch_queue += sorted(requests, key=lambda request: request[1].offset)

    def read_collections(
        self,
        collections: Iterable[Collection],
        on_page: Callable[[Collection, Page], None] = lambda collection, page: None,
    ) -> Rows:
        """Return all rows of `collections`, rereading any list that changes during the read."""
        assemblers = self._fetch_pages(collections, on_page)
        for delay in _REREAD_DELAYS:
            stale_collections = [
                collection
                for collection in assemblers
                if assemblers[collection].find_inconsistency()
            ]
            if not stale_collections:
                break
            self._session.sleep(delay)
            new_reader = CollectionReader(self._session, self._stage)
            assemblers |= new_reader._fetch_pages(stale_collections, on_page)
        return {collection: assembler.get_rows() for collection, assembler in assemblers.items()}

    def _fetch_pages(
        self, collections: Iterable[Collection], on_page: Callable[[Collection, Page], None]
    ) -> dict[Collection, PageAssembler]:
        """Fetch all pages of `collections`, pass each to `on_page`, and return the assemblers."""
        assemblers = {
            collection: PageAssembler(collection, self._page_size) for collection in collections
        }
        self._session.log_expected_duration(self._stage, len(assemblers))
        queue = deque((collection, Span(0, self._page_size)) for collection in assemblers)
        batch, budget = self._batch, _ReadBudget(len(assemblers))
        while queue or batch.pending_count:
            while queue and batch.has_capacity and not self._is_first_call_pending:
                request = queue.popleft()
                prefetch_task = self._prefetch_tasks.pop(request, None)
                batch.add_task(request, prefetch_task or self._submit_page(request))
            self._prefetch_pages(self._prefetch_queue)
            if not self._has_totals:
                self._prefetch_pages(self._end_prefetch_queue)

            (collection, span), task = batch.wait_for_next_task()
            page = task.result()
            budget.record_page(collection, page)
            self._record_total(collection, span, page)
            next_spans = assemblers[collection].add_page(span, page)
            queue += [(collection, next_span) for next_span in next_spans]
            on_page(collection, page)
            known_page_count = budget.page_count + batch.pending_count + len(queue)
            self._session.report_progress(self._stage, budget.page_count, known_page_count)
        return assemblers

    @property
    def _is_first_call_pending(self) -> bool:
        """Whether the backend's first call, which it serializes, is in flight."""
        return self._session.backend.needs_first_call and self._batch.pending_count > 0

    def _submit_page(self, request: _PageRequest) -> Future[Page]:
        self._submitted_requests.add(request)
        return _submit_request(self._session, *request)

    def _prefetch_pages(self, queue: deque[_PageRequest]) -> None:
        """Submit requests from `queue` while the session has idle workers."""
        idle_count = self._session.limiter.concurrency - self._batch.pending_count
        while queue and len(self._prefetch_tasks) < idle_count and not self._is_first_call_pending:
            if (request := queue.popleft()) not in self._submitted_requests:
                self._prefetch_tasks[request] = self._submit_page(request)

    def _record_total(self, collection: Collection, span: Span, page: Page) -> None:
        """Record whether `page` shows that the service's total counts a whole collection."""
        self._has_totals = page.total is not None
        if _is_total_beyond_page(page):
            self._session.unverified_totals = None
        elif page.total and span.offset == 0 and self._session.unverified_totals is not None:
            self._session.unverified_totals[collection] = _list_row_ids(page)


class _ReadBudget:
    """Bounds the requests and memory of one read, across all its collections."""

    def __init__(self, collection_count: int) -> None:
        self._max_page_count = MAX_PAGES + 3 * collection_count
        self.page_count = self._object_count = self._byte_count = 0

    def record_page(self, collection: Collection, page: Page) -> None:
        """Count `page` of `collection`. Raise ServiceError once the read exceeds a limit."""
        self.page_count += 1
        self._object_count += len(page.rows)
        self._byte_count += page.size
        # Each page may repeat a row of the previous one, or be a two-row boundary check.
        object_count = max(self._object_count - 2 * self.page_count, page.total or 0)
        is_too_large = object_count > MAX_OBJECTS or self._byte_count > MAX_BYTES
        if is_too_large or self.page_count > self._max_page_count:
            raise ServiceError(
                f"the service's list of {KINDS[collection.kind].noun}s goes past the limit of "
                f"{MAX_OBJECTS:,} objects, {MAX_PAGES:,} pages or {MAX_BYTES // 10**6} MB in a run",
                DoctorHint(
                    "if the list is really that large, split the run with --target; "
                    "if not, `evalsync doctor --write` checks paging"
                ),
            )
