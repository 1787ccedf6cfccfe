"""Shows the progress of a long stage, and handles Ctrl-C as a graceful stop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
lazy import shutil

lazy from tqdm import tqdm

from uip_evalsync.cli import console

BAR_DELAY_SECONDS = 0.7
FIRST_LINE_DELAY_SECONDS = 2.0
LINE_INTERVAL_SECONDS = 10.0
_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {n:,}/{total:,}  {remaining} left"
_MAX_BAR_WIDTH = 80
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


class ProgressDisplay:
    """A bar on a terminal, or periodic lines in a log, inside each slow `with` block."""

    def __init__(self, allow_bar: bool) -> None:
        self._use_bar = allow_bar and console.supports_escapes(use_stderr=True)
        self._bar: Any = None
        self._handlers = logging.getLogger("uip_evalsync").handlers
        self._next_update_time = math.inf
        self._unfinished_stage = ""
        """The stage of the last printed line, if that line showed it as incomplete."""

    def __call__(self, stage: str, done_count: int, total_count: int) -> None:
        is_last_line = done_count == total_count and stage == self._unfinished_stage
        if time.monotonic() < self._next_update_time and not is_last_line:
            return
        if self._use_bar:
            self._draw_bar(stage, done_count, total_count)
        else:
            console.print_message(f"{stage}: {done_count:,} of {total_count:,}")
            self._unfinished_stage = stage if done_count < total_count else ""
            self._next_update_time = time.monotonic() + LINE_INTERVAL_SECONDS

    def __enter__(self) -> Self:
        delay = BAR_DELAY_SECONDS if self._use_bar else FIRST_LINE_DELAY_SECONDS
        self._next_update_time = time.monotonic() + delay
        for handler in self._handlers:
            handler.addFilter(self._clear_bar)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in self._handlers:
            handler.removeFilter(self._clear_bar)
        self._close_bar()

    def _clear_bar(self, _: logging.LogRecord) -> bool:
        """Clear the bar before a log record is printed. The next update redraws it."""
        if (bar := self._bar) is not None:
            bar.clear()
        return True

    def _draw_bar(self, stage: str, done_count: int, total_count: int) -> None:
        if self._bar is None or self._bar.desc != stage:
            self._close_bar()
            # tqdm would draw nothing on a terminal that reports its size as 0, as containers' do.
            columns, lines = shutil.get_terminal_size()
            self._bar = tqdm(
                desc=stage,
                initial=done_count,
                total=total_count,
                leave=False,
                bar_format=_BAR_FORMAT,
                ncols=min(columns, _MAX_BAR_WIDTH) - 1,
                nrows=lines,
            )
        self._bar.total = total_count
        self._bar.update(done_count - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A further Ctrl-C raises KeyboardInterrupt."""
    stop = threading.Event()

    def request_stop() -> None:
        if not stop.is_set():
            stop.set()
            console.print_message(
                "Stopping once the calls in flight have ended. Ctrl-C again quits immediately."
            )

    def handle_signal(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The interrupted code may hold the lock of the event or of the console.
        threading.Thread(target=request_stop).start()

    previous_handlers = [signal.signal(signal_number, handle_signal) for signal_number in _SIGNALS]
    try:
        yield stop
    finally:
        for signal_number, handler in zip(_SIGNALS, previous_handlers, strict=True):
            signal.signal(signal_number, handler)
