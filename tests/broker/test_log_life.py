"""Retention, DeleteRecords, compaction and flushing, as a running broker's clients see them."""

import select
import socket
import sys

import pytest

from common.settings import MAX_LONG
from protocol.errors import Code
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.names import OFFSETS_TOPIC
from tests.harness import asking
from tests.harness.asking import TOPIC, batch_of, change, start_offset, trim
from tests.harness.groups.requests import Requests, codes, offsets_in
from tests.harness.requests import append, base_offset, create_topic, end_offset, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

BRISK = {
    "log.retention.check.interval.ms": 20,
    "log.cleaner.backoff.ms": 20,
    "replica.high.watermark.checkpoint.interval.ms": 50,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.segment.bytes": 2000,
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker"), BRISK) as shared:
        yield shared
    assert asking.complaints(shared) == []


@pytest.fixture
def wire(broker):
    with Wire(broker.address) as connection:
        yield connection


def segments(broker, topic):
    return sorted(int(path.stem) for path in (broker.data / f"{topic}-0").glob("*.log"))


def fill(broker, topic, count, size_bytes=1000, **settings):
    """One batch to a segment."""
    settings = {name.replace("_", "."): value for name, value in settings.items()}
    create_topic(broker.address, topic, settings={"segment.bytes": size_bytes + 200} | settings)
    with Wire(broker.address) as wire:
        for _ in range(count):
            append(wire, topic, batch_of(bytes(size_bytes)))


def test_retention_by_size_cuts_its_own_topic_only(broker, wire, topic):
    fill(broker, f"{topic}-other", 10)
    fill(broker, topic, 10, retention_bytes=3000)
    eventually(lambda: segments(broker, topic) == [7, 8, 9])
    assert (start_offset(wire, topic), start_offset(wire, f"{topic}-other")) == (7, 0)
    below = wire.call(asking.fetch_request(topic, 6), 12).responses[0].partitions[0]
    assert below.error_code == Code.OFFSET_OUT_OF_RANGE


def test_retention_by_time_empties_a_topic_whose_offsets_go_on(broker, wire, topic):
    fill(broker, topic, 3)
    change(wire, TOPIC, topic, "retention.ms", "1")
    eventually(lambda: segments(broker, topic) == [3])
    assert (start_offset(wire, topic), end_offset(wire, topic)) == (3, 3)
    assert append(wire, topic, batch_of(b"next")) == 3


def test_deleted_records_stay_deleted_after_kill_9(broker, topic):
    fill(broker, topic, 5)
    with Wire(broker.address) as wire:
        assert trim(wire, topic, 3).low_watermark == trim(wire, topic, 1).low_watermark == 3
    broker.kill()
    with Wire(broker.start().address) as wire:
        assert [record.offset for record in asking.all_records(wire, topic)] == [3, 4]
        assert trim(wire, topic, -1).low_watermark == 5
    eventually(lambda: segments(broker, topic) == [5])


def test_a_fetch_in_flight_survives_the_deletion_of_its_segment(broker, wire, topic):
    value = bytes(range(256)) * 4000
    create_topic(broker.address, topic)
    for _ in range(24):  # far more than the sockets hold
        append(wire, topic, batch_of(value))
    with Wire(broker.address) as slow:
        slow.send(asking.fetch_request(topic, 0, max_bytes=50 << 20), 12)
        slow.socket.recv(1, socket.MSG_PEEK)
        trim(wire, topic, -1)
        eventually(lambda: not list((broker.data / f"{topic}-0").glob(f"{0:020}.log*")))
        records = asking.records_in(slow.receive().responses[0].partitions[0].records)
    assert [record.value == value for record in records] == [True] * 24


def test_compaction_keeps_the_newest_values_and_then_drops_tombstones(broker, wire, topic):
    settings = {"cleanup.policy": "compact", "max.compaction.lag.ms": 50, "delete.retention.ms": 0}
    create_topic(broker.address, topic, settings=settings)
    for key, value in [(b"a", b"1"), (b"b", b"1"), (b"a", b"2"), (b"b", None), (b"c", b"1")]:
        append(wire, topic, batch_of(value, key=key, codec=1))

    def table():
        return [(r.offset, r.key, r.value) for r in asking.all_records(wire, topic)]

    eventually(lambda: table() == [(2, b"a", b"2"), (4, b"c", b"1")])
    assert (start_offset(wire, topic), end_offset(wire, topic)) == (0, 5)


def test_the_offsets_topic_is_compacted_and_still_loads(broker, topic):
    create_topic(broker.address, topic, 2)
    group = Requests(topic)
    with Wire(broker.address) as wire:
        wire.call(FindCoordinatorRequest(coordinator_keys=[topic]))
        eventually(lambda: codes(wire.call(group.commit(7, topic=topic, partitions=[1]))) == [0])
        for offset in range(300):
            assert codes(wire.call(group.commit(offset, topic=topic))) == [0]
        eventually(lambda: len(asking.all_records(wire, OFFSETS_TOPIC)) < 30)
    broker.kill()
    with Wire(broker.start().address) as wire:
        eventually(lambda: not wire.call(group.fetch()).groups[0].error_code)
        assert offsets_in(wire.call(group.fetch())) == {(topic, 0): 299, (topic, 1): 7}


@pytest.mark.parametrize("setting", ["flush.messages", "flush.ms"])
@pytest.mark.parametrize("acks", [1, -1])
def test_a_flush_setting_makes_pipelined_appends_durable(broker, wire, topic, setting, acks):
    create_topic(broker.address, topic, settings={setting: 1})
    frames = [wire.frame(produce_request(topic, batch_of(b"v"), acks=acks)) for _ in range(300)]
    wire.socket.sendall(b"".join(frames))
    assert [base_offset(wire.receive()) for _ in frames] == list(range(300))
    durable = broker.data / "recovery-point-offset-checkpoint"
    eventually(lambda: durable.exists() and f"{topic} 0 300\n" in durable.read_text())


# `klamm` on a disk whose syncs are counted in one file, and last while another exists.
SLOW_DISK = """
import os, runpy, time
from host.real import system

def sync(descriptor, real=system.sync):
    with open("syncs", "a") as count:
        count.write(".")
    while os.path.exists("hold"):
        time.sleep(0.01)
    real(descriptor)

system.sync = sync
runpy.run_module("klamm", run_name="__main__")
"""


@pytest.mark.parametrize(("settings", "acks"), [({"flush.messages": 1}, 1), ({}, -1)])
def test_acknowledgements_that_need_an_fsync_share_one(tmp_path, settings, acks):
    syncs, hold = tmp_path / "syncs", tmp_path / "hold"
    program = sys.executable, "-c", SLOW_DISK
    with Broker(tmp_path, program=program) as broker, Wire(broker.address) as wire:
        create_topic(broker.address, "flushed", settings=settings)
        create_topic(broker.address, "cached", settings={"flush.messages": MAX_LONG})
        append(wire, "flushed", batch_of(b"first"))
        hold.touch()
        syncs.write_text("")
        for _ in range(100):
            wire.send(produce_request("flushed", batch_of(b"v"), acks=acks))
        eventually(syncs.read_text)
        with Wire(broker.address) as other:
            assert append(other, "cached", batch_of(b"v")) == 0
        answered_early = select.select([wire.socket], [], [], 0)[0]
        hold.unlink()
        assert not answered_early
        assert [base_offset(wire.receive()) for _ in range(100)] == list(range(1, 101))
        assert len(syncs.read_text()) < 30
