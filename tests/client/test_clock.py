"""The real clock, which every other test replaces."""

import threading

import pytest

from uip_evalsync.client.clock import Clock
from uip_evalsync.errors import RunInterruptedError


def test_sleep_lasts_until_its_deadline():
    clock = Clock()
    deadline = clock.get_time() + 0.01
    clock.sleep(0.01, threading.Event())
    assert clock.get_time() >= deadline


def test_stop_interrupts_sleep():
    stop_event = threading.Event()
    threading.Timer(0.01, stop_event.set).start()
    with pytest.raises(RunInterruptedError):
        Clock().sleep(3600, stop_event)
