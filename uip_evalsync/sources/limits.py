"""The size limits of a manifest, and the expanded size of a reused value."""

from uip_evalsync.values import Json

MAX_FILE_BYTES = 100_000_000
MAX_TOTAL_BYTES = 250_000_000
MAX_DEPTH = 100
MAX_INCLUDE_CHAIN = 30
MAX_PARSED_VALUES = 2_500_000
"""The values in the source text. Each takes far more time and memory than a reused one."""
MAX_VALUES = 10_000_000
"""Values after aliases, includes, variables and defaults are expanded."""
# Repeating one long string multiplies memory just as repeating many short values does.
_CHARACTERS_PER_VALUE = 25

DEPTH_LIMIT_MESSAGE = f"nested more than {MAX_DEPTH} levels deep"
VALUE_LIMIT_MESSAGE = (
    f"more than {MAX_VALUES:,} values, once aliases, includes and variables are expanded"
)


class SizeCache:
    """Measures values as if their aliases were expanded, visiting each shared container once."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[Json, int, int]] = {}

    def measure_value(self, value: Json) -> tuple[int, int]:
        """Return the expanded value count and the nesting depth of `value`."""
        if isinstance(value, str):
            return 1 + len(value) // _CHARACTERS_PER_VALUE, 0
        if isinstance(value, int):
            digit_count = value.bit_length() * 3 // 10
            return 1 + digit_count // _CHARACTERS_PER_VALUE, 0
        if not isinstance(value, dict | list):
            return 1, 0
        if id(value) not in self._sizes:
            size, depth = 1, 0
            if isinstance(value, dict):
                size += sum(map(len, value)) // _CHARACTERS_PER_VALUE
            for child in value.values() if isinstance(value, dict) else value:
                child_size, child_depth = self.measure_value(child)
                size += child_size
                depth = max(depth, child_depth)
            self._sizes[id(value)] = value, size, depth + 1
        return self._sizes[id(value)][1:]
