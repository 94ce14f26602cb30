"""A real broker whose large batches are checked in a helper process, which dies on the way."""

import sys
from contextlib import suppress

import psutil

from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import append, base_offset, create_topic, produce_request, read
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

# It counts as busy at all times, and as having a second core.
ALWAYS_BUSY = (
    "import runpy; from host.real import helpers; from host.real.helpers import second_core as s; "
    "s.WINDOW_S = 1e-9; s.BUSY_CORES = s.GAINFUL_CORES = s.PAUSE_AFTER_DEATH_S = 0; "
    "helpers._usable_cores = lambda: 2; runpy.run_module('klamm', run_name='__main__')"
)


def large(mark):
    return build_batch([BatchRecord(n, 5, None, bytes([mark]) * (40 + n % 9)) for n in range(1000)])


def test_order_holds_when_the_helper_is_killed_and_it_ends_with_its_broker(tmp_path):
    sent = [large(mark) for mark in range(12)]
    program = sys.executable, "-P", "-c", ALWAYS_BUSY
    with Broker(tmp_path, program=program) as broker, Wire(broker.address) as wire:
        create_topic(broker.address, "t")

        def working_helper():
            append(wire, "t", sent[0])
            found = psutil.Process(broker.pid).children()
            return next((c for c in found if c.status() == psutil.STATUS_SLEEPING), None)

        helper = eventually(working_helper)
        first = append(wire, "t", sent[0]) + 1000
        helper.suspend()
        for batch in sent:
            wire.send(produce_request("t", batch))
        with suppress(psutil.NoSuchProcess):  # on a slow machine the broker has done so already
            helper.kill()
        assert [base_offset(wire.receive()) - first for _ in sent] == list(range(0, 12_000, 1000))
        stored = [bytes(batch[16:]) for _, batch in batches(read(wire, "t", first))]
        assert stored == [batch[16:] for batch in sent]

        eventually(lambda: not helper.is_running())
        successor = eventually(working_helper)
        psutil.Process(broker.pid).kill()
        eventually(lambda: not successor.is_running() or successor.status() == psutil.STATUS_ZOMBIE)
        broker.kill()
