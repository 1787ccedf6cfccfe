"""Pairs the items of two collections one to one: by name, or by any other key."""

from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple, Protocol

from uip_evalsync.text.names import normalize_name


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Pairing[Left, Right](NamedTuple):
    pairs: list[tuple[Left, Right | None]]
    """Every left item in input order, with its right item if it has one."""
    extra_items: list[Right]
    """The unpaired right items, in input order."""

    @property
    def unpaired_items(self) -> list[Left]:
        """The left items that have no right item."""
        return [left for left, right in self.pairs if right is None]

    def filter_items(self, is_selected: Callable[..., bool]) -> Pairing[Left, Right]:
        """Return the pairs and the extra items for which `is_selected` returns True."""
        pairs = [pair for pair in self.pairs if is_selected(*pair)]
        return Pairing(pairs, list(filter(is_selected, self.extra_items)))

    def extend_by_key(
        self,
        get_left_key: Callable[[Left], Hashable],
        get_right_key: Callable[[Right], Hashable],
        *,
        is_match: Callable[[Left, Right], bool] | None = None,
        max_candidates: int | None = None,
    ) -> Pairing[Left, Right]:
        """Pair each unpaired left item with the first extra item of equal key, in a new pairing.

        A left key of None pairs with nothing. `is_match` restricts the pairs further, and is
        called for at most `max_candidates` extra items per left item.
        """
        if not self.extra_items or not self.unpaired_items:
            return self
        items_by_index = dict(enumerate(self.extra_items))
        indexes_by_key: dict[Hashable, list[int]] = {}
        # Reversed, so that taking the first candidate removes the end of a list.
        for index in reversed(items_by_index):
            indexes_by_key.setdefault(get_right_key(items_by_index[index]), []).append(index)

        def pop_extra_item(left: Left) -> Right | None:
            key = get_left_key(left)
            indexes = indexes_by_key.get(key, []) if key is not None else []
            for position in islice(reversed(range(len(indexes))), max_candidates):
                if is_match is None or is_match(left, items_by_index[indexes[position]]):
                    return items_by_index.pop(indexes.pop(position))
            return None

        pairs = [
            (left, pop_extra_item(left) if right is None else right) for left, right in self.pairs
        ]
        return Pairing(pairs, list(items_by_index.values()))


def start_pairing[Left, Right](
    left_items: Iterable[Left], right_items: Iterable[Right]
) -> Pairing[Left, Right]:
    """Return a pairing of `left_items` and `right_items` with no pairs, for `extend_by_key`."""
    return Pairing([(left, None) for left in left_items], list(right_items))


def get_name_key(item: Named) -> str:
    """Return `item.name`, normalized for comparison."""
    return normalize_name(item.name)


def pair_by_name[Left: Named, Right: Named](
    left_items: Iterable[Left],
    right_items: Iterable[Right],
    *,
    is_match: Callable[[Left, Right], bool] | None = None,
) -> Pairing[Left, Right]:
    """Pair each left item with the first unpaired right item of that name that `is_match`."""
    pairing = start_pairing(left_items, right_items)
    return pairing.extend_by_key(get_name_key, get_name_key, is_match=is_match)
