"""Small steps that the tests of clients and of tools share."""

import time
from contextlib import suppress

from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import append
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def settles(ask, expected):
    """Changes reach the brokers one by one, and a client may ask any of them."""
    __tracebackhide__ = True
    with suppress(AssertionError):
        eventually(lambda: ask() == expected)
        return
    assert ask() == expected


def fill(cluster, topic, count, value=b"v"):
    """Append batches of one record to a partition that broker 1 leads."""
    with Wire(cluster[1].address) as wire:
        for _ in range(count):
            append(wire, topic, build_batch([BatchRecord(0, int(time.time() * 1000), None, value)]))
