"""Fetches the live state that the planner needs, for all processes concurrently."""

from collections.abc import Mapping, Sequence

from uip_evalsync.backends.base import Collection, Page
from uip_evalsync.client.session import Session
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Live, Manifest, PlanRequest, Process, Suite, get_children
from uip_evalsync.sync.live.paging import CollectionReader
from uip_evalsync.sync.live.suite import build_live_suite, get_collection, list_top_collections
from uip_evalsync.sync.plan.ownership.fingerprints import hash_name
from uip_evalsync.sync.plan.ownership.store import RecordStore
from uip_evalsync.sync.plan.planner import CHILD_KINDS, Planner
from uip_evalsync.sync.plan.selection import Selection, check_selectors

type _ChildSizes = dict[str, dict[Kind, int]]
"""By the fingerprint of a set's name, the number of its declared children of each kind."""


def fetch_live_suites(
    session: Session,
    request: PlanRequest,
    manifest_processes: Sequence[tuple[Manifest, Process]],
    stores: Mapping[str, RecordStore] = frozendict(),
) -> list[Suite[Live]]:
    """Return the live suite of each of `manifest_processes`, without verifying totals.

    The evaluators and sets determine which other lists are needed. Those that a manifest declares
    are prefetched as soon as their set's id is known, from `stores` or from the service. `stores`,
    by process key, also identify the sets that were renamed on the service.
    """
    manifests = {
        process.key: manifest
        for manifest, process in manifest_processes
        if manifest.suite != Suite()
    }
    top_collections = [
        collection for key in manifests for collection in reversed(list_top_collections(key))
    ]
    # Reading a record can start git, which is faster only if many workers would be idle.
    has_idle_workers = 2 * len(top_collections) <= session.limiter.concurrency
    reader = CollectionReader(session)
    sizes_by_process = {
        key: _index_child_sizes(request, manifest) for key, manifest in manifests.items()
    }
    for key, manifest in manifests.items():
        set_ids = stores[key].read_set_ids() if has_idle_workers and key in stores else {}
        sizes = {Collection(key, Kind.EVALUATOR): len(manifest.suite.evaluators or ())}
        reader.prefetch_collections(sizes | _get_child_sizes(key, set_ids, sizes_by_process[key]))

    def prefetch_children(collection: Collection, page: Page) -> None:
        if collection.kind is Kind.EVAL_SET:
            key = collection.process_key
            set_ids = {hash_name(str(row.get("name")).strip()): row["id"] for row in page.rows}
            reader.prefetch_collections(_get_child_sizes(key, set_ids, sizes_by_process[key]))

    rows = reader.read_collections(top_collections, prefetch_children)

    shallow_suites = [
        build_live_suite(session.backend, process.key, rows) for _, process in manifest_processes
    ]
    child_sizes = {}
    for (manifest, process), suite in zip(manifest_processes, shallow_suites, strict=True):
        store = stores.get(process.key)
        planner = Planner(
            request, manifest, suite, store.get_recorded_name if store else lambda _: None
        )
        for (kind, set_id), size in planner.list_required_children().items():
            child_sizes[get_collection(process.key, kind, set_id)] = size
    reader.prefetch_collections(child_sizes)
    rows |= reader.read_collections(child_sizes)
    suites = [
        build_live_suite(session.backend, process.key, rows) for _, process in manifest_processes
    ]
    check_selectors(request, suites)
    return suites


def _index_child_sizes(request: PlanRequest, manifest: Manifest) -> _ChildSizes:
    """Return the sizes that `manifest` declares for the sets that `request` selects."""
    selection = Selection(request, manifest)
    return {
        hash_name(eval_set.name): {
            kind: len(children)
            for kind in CHILD_KINDS
            if (children := get_children(eval_set, kind)) is not None
        }
        for eval_set in manifest.suite.eval_sets or ()
        if selection.is_set_in_scope(eval_set)
    }


def _get_child_sizes(
    process_key: str, set_ids: Mapping[str, str], declared_sizes: _ChildSizes
) -> dict[Collection, int]:
    """Return `declared_sizes` by collection, for `set_ids`, which has the same kind of key."""
    return {
        get_collection(process_key, kind, set_id): size
        for name_hash, set_id in set_ids.items()
        if set_id
        for kind, size in declared_sizes.get(name_hash, {}).items()
    }
