"""The only source of time and sleeps for `client` and `sync`, so that tests can replace it."""

import threading
import time

from uip_evalsync.errors import RunInterruptedError

MAX_WAIT_SECONDS = 120.0
WAIT_SLICE_SECONDS = 0.2  # on Windows, Ctrl-C is noticed only between waits


class Clock:
    def get_time(self) -> float:
        """Return the monotonic time in seconds."""
        return time.monotonic()

    def sleep(self, seconds: float, stop_event: threading.Event) -> None:
        """Sleep for `seconds`. Raise RunInterruptedError as soon as `stop_event` is set."""
        deadline = self.get_time() + seconds
        while not stop_event.is_set():
            if (remaining_seconds := deadline - self.get_time()) <= 0:
                return
            stop_event.wait(min(remaining_seconds, WAIT_SLICE_SECONDS))
        raise RunInterruptedError("interrupted")
