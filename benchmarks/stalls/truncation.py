"""A follower's truncations and appends, many producer ids, a repair, and a move between disks.

The large logs are written straight into a stopped broker's files, as batches of one record.
"""

import sys
import time
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks.stalls.stage import Stage, case
from protocol.messages import produce
from protocol.messages.admin import log_admin
from protocol.records.batch import HEADER_BYTES, assemble, read_header, stamp
from protocol.records.record import BatchRecord, build_batch
from storage.files import LOG, SNAPSHOT, OffsetFile
from storage.producer_state.manager import SNAPSHOT_INTERVAL_BATCHES
from storage.producer_state.producers import ProducerStates
from tests.harness.requests import append, check, create_topic, describe, produce_request, read
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TOPIC = "events"
SETTINGS = {"segment.bytes": (1 << 31) - 1, "retention.ms": -1}
PATIENCE_S = 900
BATCH_BYTES = 72
_DAY_MS = 86_400_000
_BATCHES_AT_ONCE = 100_000


def _batch(
    producer_id: int = -1, sequence: int = 0, age_ms: int = 0, *, transactional: bool = False
) -> bytearray:
    batch = build_batch(
        [BatchRecord(0, int(time.time() * 1000) - age_ms, None, b"four")],
        producer_id=producer_id,
        producer_epoch=min(producer_id, 0),
        base_sequence=min(producer_id, sequence) if producer_id < 0 else sequence,
        transactional=transactional,
    )
    stamp(batch, 0, 0)
    assert len(batch) == BATCH_BYTES
    return batch


def _repeated(batch: bytearray, offsets: range) -> Iterator[bytes]:
    """The same batch at each offset. Only a leader looks at its sequence, when it takes it in."""
    for start in offsets[::_BATCHES_AT_ONCE]:
        some = array("q", range(start, min(start + _BATCHES_AT_ONCE, offsets.stop)))
        if sys.byteorder == "little":
            some.byteswap()
        words = array("q", bytes(batch) * len(some))
        words[:: BATCH_BYTES // 8] = some
        yield words.tobytes()


def _of_new_producers(count: int, *, transactional: bool = False) -> Iterator[bytearray]:
    """A batch of each producer id below `count`. They are so old that the next append rolls."""
    model = _batch(0, age_ms=30 * _DAY_MS, transactional=transactional)
    header, records = read_header(model), model[HEADER_BYTES:]
    for number in range(count):
        yield assemble(header._replace(base_offset=number, producer_id=number), records)


def _write(broker: Broker, data: Iterable[bytes | bytearray], base_offset: int = 0) -> Path:
    """Make these batches the only segment of a partition that has never had any."""
    folder = broker.data / f"{TOPIC}-0"
    (folder / OffsetFile(0, LOG).name).unlink()
    with (path := folder / OffsetFile(base_offset, LOG).name).open("wb") as file:
        file.writelines(data)
    return path


def _start(broker: Broker) -> None:
    broker.launch()
    eventually(broker.accepts_clients, PATIENCE_S, 0.1)


def _alone(stage: Stage, properties: dict[str, object] | None = None) -> Broker:
    """A stopped broker that has the topic."""
    broker = stage.broker(properties).start()
    create_topic(broker.address, TOPIC, settings=SETTINGS)
    broker.stop()
    return broker


def _pair(stage: Stage, partitions: int = 1) -> tuple[Broker, Broker]:
    """The leader and the follower of every partition of the topic."""
    leader, follower = (stage.broker(in_cluster=True).start() for _ in range(2))
    with Wire(leader.address, timeout_s=PATIENCE_S) as wire:
        eventually(lambda: len(describe(wire).brokers) == 2)
    create_topic(leader.address, TOPIC, settings=SETTINGS, assignment=[[1, 2]] * partitions)
    return leader, follower


def _stopped_pair(stage: Stage) -> tuple[Broker, Broker]:
    """The follower has stopped first, so it has left the ISR."""
    leader, follower = _pair(stage)
    follower.stop()
    leader.stop()
    return leader, follower


def _rejoin(stage: Stage, leader: Broker, follower: Broker) -> None:
    """Start the follower, and watch it from its leader's start until it is in every ISR."""

    def is_in_sync() -> bool:
        with Wire(leader.address, timeout_s=PATIENCE_S) as wire:
            partitions = describe(wire, TOPIC).topics[0].partitions
        return bool(partitions) and all(len(each.isr_nodes) == 2 for each in partitions)

    _start(follower)
    with stage.watch(follower):
        _start(leader)
        eventually(is_in_sync, PATIENCE_S, 0.2)


def _drop_two(stage: Stage, count: int, data: Iterable[bytes | bytearray], snapshot: bool) -> None:
    """The leader lacks the follower's last two batches. It needs none of the older ones either."""
    leader, follower = _stopped_pair(stage)
    batch = _batch(0)
    _write(leader, _repeated(batch, range(count - 1, count)), count - 1)
    segment = _write(follower, chain(data, _repeated(batch, range(count, count + 2))))
    if snapshot and (offset := count - SNAPSHOT_INTERVAL_BATCHES + 3) > 0:
        producers = ProducerStates()  # the oldest that can be a follower's newest
        producers.apply(read_header(batch), offset - 1, None, 0)
        segment.with_name(OffsetFile(offset, SNAPSHOT).name).write_bytes(
            bytes(producers.snapshot())
        )
    _rejoin(stage, leader, follower)
    assert segment.stat().st_size == count * BATCH_BYTES


@case("truncation", size=2_500_000)
def truncation(stage: Stage, count: int) -> None:
    """A follower drops two records after a failover, in a segment of one-record batches."""
    _drop_two(stage, count, _repeated(_batch(0), range(count)), snapshot=True)


@case("truncation-without-snapshot", size=2_500_000, ten_times=False)
def truncation_without_snapshot(stage: Stage, count: int) -> None:
    """The same in a segment that Kafka has written, all of which has to be replayed."""
    _drop_two(stage, count, _repeated(_batch(0), range(count)), snapshot=False)


@case("truncation-open-transactions", size=200_000)
def truncation_with_open_transactions(stage: Stage, count: int) -> None:
    """The same in a log with many producers, each of which has a transaction open."""
    _drop_two(stage, count, _of_new_producers(count, transactional=True), snapshot=False)


@case("follower-behind-retention", size=250)
def follower_behind_retention(stage: Stage, count: int) -> None:
    """A follower returns after its leader's logs have come to start beyond its own ends."""
    leader, follower = _pair(stage, count)

    def write_to_all() -> None:
        batch = memoryview(_batch())
        data = [produce.PartitionProduceData(index=index, records=batch) for index in range(count)]
        request = produce_request(TOPIC, batch)
        request.timeout_ms = PATIENCE_S * 1000
        request.topic_data[0].partition_data = data
        with Wire(leader.address, timeout_s=PATIENCE_S) as wire:
            for result in wire.call(request).responses[0].partition_responses:
                check(result.error_code, "Produce")

    write_to_all()
    follower.stop()
    write_to_all()
    ends = [log_admin.DeleteRecordsPartition(partition_index=n, offset=2) for n in range(count)]
    wanted = [log_admin.DeleteRecordsTopic(name=TOPIC, partitions=ends)]
    with Wire(leader.address, timeout_s=PATIENCE_S) as wire:
        wire.call(log_admin.DeleteRecordsRequest(topics=wanted, timeout_ms=PATIENCE_S * 1000))
    leader.stop()
    _rejoin(stage, leader, follower)
    assert len(list(follower.data.glob(f"{TOPIC}-*/{OffsetFile(2, LOG).name}"))) == count


@case("follower-small-batches", size=500_000)
def follower_of_small_batches(stage: Stage, count: int) -> None:
    """A follower copies a backlog of one-record batches, a megabyte to a response."""
    leader, follower = _stopped_pair(stage)
    name = _write(leader, _repeated(_batch(0), range(count))).name
    _rejoin(stage, leader, follower)
    assert (follower.data / f"{TOPIC}-0" / name).stat().st_size == count * BATCH_BYTES


@case("roll-producers", size=200_000)
def roll_with_many_producers(stage: Stage, count: int) -> None:
    """A segment rolls in a log that knows many producer ids."""
    broker = _alone(stage)
    snapshot = _write(broker, _of_new_producers(count)).with_name(OffsetFile(count, SNAPSHOT).name)
    _start(broker)
    with stage.watch(broker), Wire(broker.address) as wire:
        append(wire, TOPIC, _batch())
        eventually(snapshot.exists, PATIENCE_S)
    assert snapshot.stat().st_size > 46 * count


@case("expire-producers", size=200_000)
def expire_many_producers(stage: Stage, count: int) -> None:
    """Many producer ids expire at once."""
    expiry = {"producer.id.expiration.ms": 1, "producer.id.expiration.check.interval.ms": 3000}
    broker = _alone(stage, dict(expiry))
    _write(broker, _of_new_producers(count))
    _start(broker)

    def is_forgotten(producer_id: int) -> bool:
        response = wire.call(produce_request(TOPIC, _batch(producer_id, 9, 30 * _DAY_MS), acks=1))
        return not response.responses[0].partition_responses[0].error_code

    with stage.watch(broker), Wire(broker.address) as wire:
        assert not is_forgotten(0)
        for producer_id in range(min(count, 100)):
            eventually(partial(is_forgotten, producer_id), PATIENCE_S, 0.1)


@case("repair", size=1_000_000)
def repair(stage: Stage, count: int) -> None:
    """A fetch meets a damaged batch in a large segment."""
    broker = _alone(stage)
    segment = _write(broker, _repeated(_batch(), range(count)))
    _start(broker)
    with segment.open("r+b") as file:
        file.seek(count // 2 * BATCH_BYTES + HEADER_BYTES + 7)
        file.write(b"?")
    with stage.watch(broker), Wire(broker.address) as wire:
        records = eventually(lambda: read(wire, TOPIC, count // 2), PATIENCE_S, 0.1)
    assert read_header(records).base_offset == count // 2 + 1


@case("move", size=1_000_000)
def move(stage: Stage, count: int) -> None:
    """A log moves to another directory while a producer writes to it."""
    broker = _alone(stage)
    _write(broker, _repeated(_batch(), range(count)))
    target = broker.directory / "other"
    broker.properties["log.dirs"] = f"{broker.data},{target}"
    _start(broker)
    topics = [log_admin.AlterReplicaLogDirTopic(name=TOPIC, partitions=[0])]
    wanted = [log_admin.AlterReplicaLogDir(path=str(target), topics=topics)]
    with stage.watch(broker), Wire(broker.address) as wire:
        wire.call(log_admin.AlterReplicaLogDirsRequest(dirs=wanted))
        eventually(
            lambda: append(wire, TOPIC, _batch()) and (target / f"{TOPIC}-0").exists(), PATIENCE_S
        )
