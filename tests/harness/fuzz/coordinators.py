"""What coordinators parse besides requests: their topics' records, and classic consumers' bytes."""

import asyncio
from contextlib import closing, suppress
from functools import cache

from broker.coordinators.transactions import records as transaction_records
from protocol.errors import Code, WireError
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.groups.bench import Bench
from tests.harness.groups.consumers import Consumers, classic_assignment, classic_partitions
from tests.harness.groups.requests import subscription

group = Consumers()
newcomer = group.enter("newcomer")


def _bench(loop):
    bench = Bench(loop, {"group.consumer.assignment.interval.ms": "0"})
    bench.make_topic("t", b"t" * 16, 4)
    return bench


@cache
def _history():
    """The batches of a classic group that is upgraded, and left in the middle of a rebalance."""
    with closing(asyncio.new_event_loop()) as loop:
        bench = _bench(loop)
        old = bench.enter().response.member_id
        bench.call(bench.sync(old, 1, {old: classic_assignment("t", [0, 1])}))
        bench.call(bench.commit(5, old, 1))
        bench.call(group.enter("a", instance_id="i", subscribed_topic_regex="t.*"))
        bench.call(group.enter("b"))
        bench.call(group.beat("a", 2))
        return bench.partition.batches


def _halves(data):
    """The first byte gives the length of the first."""
    end = 1 + int.from_bytes(data[:1])
    return data[1:end], data[end:]


def _join(first, second):
    return bytes([len(first)]) + first + second


def _record(data):
    key, value = _halves(data)
    return BatchRecord(0, 0, key, value or None)


def _carry_on(bench):
    bench.send(group.beat("a", 2))
    bench.send(newcomer)
    bench.time.advance(0)
    for request in (group.inspect(), bench.describe(), bench.fetch()):
        bench.call(request)
    bench.time.advance(46_000)


def group_record(data):
    """It comes last in the log, and so takes the place of a sound record."""
    if b"\x7f\xff\xff" in data:  # perhaps an epoch that two billion rebalances have used up
        return
    with closing(asyncio.new_event_loop()) as loop:
        bench = _bench(loop)
        for batch in (*_history(), build_batch([_record(data)])):
            bench.partition.append_records_to_leader(batch)
        bench.reload()
        _carry_on(bench)


def classic_member(data):
    """The broker opens a subscription and an assignment when their group changes protocol."""
    metadata, assignment = _halves(data)
    with closing(asyncio.new_event_loop()) as loop:
        bench = _bench(loop)
        old = bench.enter(protocols={"range": metadata}).response.member_id
        bench.call(bench.sync(old, 1, {old: assignment}))
        assert bench.call(newcomer).error_code in (Code.NONE, Code.GROUP_ID_NOT_FOUND)
        bench.enter(protocols={"range": metadata})
        _carry_on(bench)


def transaction_record(data):
    with suppress(WireError):
        transaction_records.read(_record(data))


PARTS = [group_record, classic_member, transaction_record]


def seeds():
    for batch in _history():
        for record in read_records(memoryview(batch)):
            yield b"\0" + _join(record.key, record.value or b"")
    owning = b"\0\1" + subscription("t")[2:] + classic_partitions("t", [0, 1, 2])
    for metadata in (subscription("t", "other"), owning):
        yield b"\1" + _join(metadata, classic_assignment("t", [0, 1]))
    ongoing = b"\1" + classic_partitions("t", [0, 1])
    yield b"\2" + _join(b"\0\0\0\2id", bytes(2 + 8 + 2 + 4) + ongoing + bytes(8 + 8))
