"""No wait depends on the module `time`, which a test may have frozen or patched."""

import sys
from contextlib import ExitStack, contextmanager
from threading import Timer
from unittest import mock

import freezegun
import pytest
import time_machine

from tests.harness.processes import run


@contextmanager
def patched():
    with ExitStack() as stack:
        for name in ("time.sleep", "time.monotonic", "time.time", "time.perf_counter"):
            stack.enter_context(mock.patch(name, side_effect=AssertionError(name)))
        yield


FREEZERS = {
    "freezegun": lambda: freezegun.freeze_time("2020-01-01"),
    "freezegun ticking": lambda: freezegun.freeze_time("2020-01-01", tick=True),
    "freezegun leaping": lambda: freezegun.freeze_time("2020-01-01", auto_tick_seconds=1000),
    "time-machine": lambda: time_machine.travel(0, tick=False),
    "time-machine ticking": lambda: time_machine.travel(0, tick=True),
    "mock": patched,
}

# The child is suspended, so that closing has to wait for its timeout.
WHOLE_LIFE = """
import freezegun, os, signal, time_machine
from unittest import mock

with (
    time_machine.travel(0, tick=False),
    freezegun.freeze_time("2020-01-01"),
    mock.patch("time.monotonic", return_value=0),
    mock.patch("time.sleep", None),
):
    from klamm.testing import KafkaBroker, _child

    with KafkaBroker() as broker:
        broker.restart()
        try:
            broker.read("t", at_least=1, timeout_s=0.05)
        except TimeoutError:
            print("timed out")
        _child._EXIT_TIMEOUT_S = 0.05
        os.kill(broker._child._process.pid, signal.SIGSTOP)
"""


@pytest.mark.parametrize("freezer", FREEZERS)
def test_a_read_waits_for_its_records_and_no_longer_than_its_timeout(shared, topic, freezer):
    writing = Timer(0.05, shared.produce, [topic, "late"])
    with FREEZERS[freezer]():
        with pytest.raises(TimeoutError):
            shared.read(topic, at_least=1, timeout_s=0.05)
        writing.start()
        assert shared.read(topic, at_least=1, timeout_s=30)[0].value == b"late"
        writing.join()


def test_brokers_start_and_end_if_time_was_frozen_before_the_import():
    assert run([sys.executable, "-c", WHOLE_LIFE], timeout_s=60).stdout == "timed out\n"
