"""Reads whose cost must not depend on the rest of a long log: aborts, and searches by time."""

from collections.abc import Iterable, Iterator

from benchmarks.stalls.stage import Stage, case
from protocol.messages import fetch, log_offsets
from protocol.messages.admin.log_admin import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from protocol.records.batch import batches, stamp
from protocol.records.record import BatchRecord, build_batch, build_marker
from tests.harness.requests import FETCH_BY_NAME, check, create_topic, end_offset
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TOPIC = "long"
NOW_MS = 1_700_000_000_000


def broker_with_log(stage: Stage, written: Iterable[bytearray]) -> Broker:
    """A running broker, whose one partition has these batches of one record each."""
    broker = stage.broker().start()
    create_topic(broker.address, TOPIC, settings={"retention.ms": -1, "segment.ms": 1 << 60})
    broker.stop()
    folder, count = broker.data / f"{TOPIC}-0", 0
    for index in folder.glob("*index"):
        index.unlink()
    with (folder / f"{0:020d}.log").open("wb") as segment:
        for count, batch in enumerate(written, 1):
            stamp(batch, count - 1, 0)
            segment.write(batch)
    broker.start()
    with Wire(broker.address) as wire:
        eventually(lambda: end_offset(wire, TOPIC) == count, 120)
    return broker


def aborted(count: int) -> Iterator[bytearray]:
    """So many aborted transactions, all within a long one that is committed."""
    record = [BatchRecord(0, NOW_MS, None, b"value")]
    yield build_batch(record, producer_id=1, producer_epoch=0, base_sequence=0, transactional=True)
    marker = build_marker(2, 0, False, 0, NOW_MS)
    for sequence in range(count):
        yield build_batch(
            record, producer_id=2, producer_epoch=0, base_sequence=sequence, transactional=True
        )
        yield marker
    yield build_marker(1, 0, True, 0, NOW_MS)


def read_committed(wire: Wire, offset: int, max_bytes: int) -> tuple[int, int]:
    """Return the offset that one fetch reaches, and how many aborts it lists."""
    wanted = fetch.FetchPartition(partition=0, fetch_offset=offset, partition_max_bytes=max_bytes)
    topics = [fetch.FetchTopic(topic=TOPIC, partitions=[wanted])]
    request = fetch.FetchRequest(max_wait_ms=500, min_bytes=1, isolation_level=1, topics=topics)
    found = wire.call(request, FETCH_BY_NAME).responses[0].partitions[0]
    check(found.error_code, "Fetch")
    assert isinstance(found.records, memoryview)
    ends = [header.last_offset + 1 for header, _ in batches(found.records)]
    return max(ends, default=offset), len(found.aborted_transactions or ())


@case("aborts", size=100_000)
def aborts(stage: Stage, count: int) -> None:
    """A read_committed fetch of 1 KB with many aborts later in the log, and then the backlog."""
    broker = broker_with_log(stage, aborted(count))
    with Wire(broker.address) as wire, stage.watch(broker):
        offset, listed = read_committed(wire, 0, 1024)
        stage.figures["aborts listed for 1 KB"] = listed
        while offset < 2 * count + 2:
            offset, more = read_committed(wire, offset, 50 << 20)
            listed += more
    assert listed >= count


@case("search-by-time", size=1_000_000)
def search_by_time(stage: Stage, count: int) -> None:
    """Searches across backfilled records, with the indexes' help and without it."""

    def batch(timestamp: int) -> bytearray:
        return build_batch([BatchRecord(0, timestamp, None, b"value")])

    def search(timestamp: int) -> int:
        wanted = log_offsets.ListOffsetsPartition(partition_index=0, timestamp=timestamp)
        topics = [log_offsets.ListOffsetsTopic(name=TOPIC, partitions=[wanted])]
        found = wire.call(log_offsets.ListOffsetsRequest(replica_id=-1, topics=topics))
        return found.topics[0].partitions[0].offset

    old = [batch(NOW_MS - 1000)] * (count // 2)
    broker = broker_with_log(stage, [batch(NOW_MS), *old, batch(NOW_MS + 5), *old])
    newest = len(old) + 1
    with Wire(broker.address, timeout_s=600) as wire, stage.watch(broker):
        assert search(NOW_MS + 1) == search(log_offsets.MAX_TIMESTAMP) == newest
        # Without the newest record, only a walk can tell which is the newest of the rest.
        trim = DeleteRecordsPartition(partition_index=0, offset=newest + 1)
        topics = [DeleteRecordsTopic(name=TOPIC, partitions=[trim])]
        wire.call(DeleteRecordsRequest(topics=topics, timeout_ms=30_000))
        assert search(log_offsets.MAX_TIMESTAMP) == newest + 1
