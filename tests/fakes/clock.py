"""A virtual clock: `sleep` advances the time and returns almost immediately."""

import threading
import time

from uip_evalsync.errors import RunInterruptedError


class FakeClock:
    def __init__(self):
        self.time = 0.0
        self.sleeps = []
        self._lock = threading.Lock()

    def get_time(self):
        return self.time

    def sleep(self, seconds, stop_event):
        self.sleeps.append(seconds)
        end_time = self.time + seconds
        time.sleep(min(seconds / 300, 0.01))  # so that the waits of several threads overlap
        if stop_event.is_set():
            raise RunInterruptedError("interrupted")
        with self._lock:
            self.time = max(self.time, end_time)
