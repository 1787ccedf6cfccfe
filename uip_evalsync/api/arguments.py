"""Converts the API's arguments to the model's types."""

from collections.abc import Iterable
from os import PathLike

from uip_evalsync.model.objects import Manifest, PlanRequest

type StrPath = str | PathLike[str]


def build_request(
    manifests: Iterable[Manifest],
    targets: Iterable[str],
    excludes: Iterable[str],
    prune: bool = False,
) -> PlanRequest:
    """Return the request for `manifests`. `targets` and `excludes` may be single strings."""
    return PlanRequest(
        tuple(manifests), prune, _normalize_selectors(targets), _normalize_selectors(excludes)
    )


def _normalize_selectors(selectors: Iterable[str]) -> tuple[str, ...]:
    """Return `selectors` as a tuple. A single string is one selector, not its characters."""
    return (selectors,) if isinstance(selectors, str) else tuple(selectors)
