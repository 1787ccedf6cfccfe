"""Tunes the cyclic garbage collector.

Reading a suite allocates hundreds of thousands of long-lived containers, and little cyclic
garbage. With default settings, traversing them takes 12% of a large plan's CPU time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_short_lived = ContextVar("is_short_lived", default=False)


@contextmanager
def pause_collection() -> Iterator[None]:
    """Disable automatic garbage collection during the `with` block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and _is_short_lived.get():
            gc.freeze()  # otherwise the next collection would traverse all that the block allocated
        if was_enabled:
            gc.enable()


def collect_young_generation() -> None:
    """Collect the youngest generation, for work that creates cycles in `pause_collection`."""
    gc.collect(0)


@contextmanager
def tune_short_lived_process() -> Iterator[None]:
    """Raise the collection threshold, for a process that exits after the block."""
    gc.set_threshold(50_000)  # a higher one would accumulate the cycles of HTTP requests
    try:
        with _is_short_lived.set(True):
            yield
    finally:
        gc.freeze()  # skips the collection at exit
