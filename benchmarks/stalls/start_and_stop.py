"""A start, a stop, and the work on a broker's log directories that grows with what they hold."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.stalls.stage import Stage, case, wait_for_exit
from protocol.messages.admin import log_admin, topics
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from tests.harness import asking
from tests.harness.servers.broker import Broker
from tests.harness.storage.big_logs import BATCH_BYTES, write_segment
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

_PATIENCE_S = 900
_TOPIC_PARTITIONS = 1000
_SEGMENT_MB = 1000


def _call(broker: Broker, request: Any) -> Any:
    with Wire(broker.address, timeout_s=_PATIENCE_S) as wire:
        return wire.call(request)


def _wait(condition: Any) -> None:
    """Like `eventually`, for a condition that is costly to ask."""
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.25)


def _layout(partitions: int) -> dict[str, range]:
    """Spread partitions over topics."""
    starts = range(0, partitions, _TOPIC_PARTITIONS)
    return {f"t{at}": range(min(_TOPIC_PARTITIONS, partitions - at)) for at in starts}


def _create(broker: Broker, partitions: int, settings: Mapping[str, str] | None = None) -> None:
    for name, indexes in _layout(partitions).items():
        request = asking.new_topic(name, len(indexes), 1, settings)
        assert not _call(broker, request).topics[0].error_code


def _write_to_each(broker: Broker, partitions: int) -> None:
    batch = asking.batch_of(bytes(100))
    for name, indexes in _layout(partitions).items():
        data = [PartitionProduceData(index=index, records=batch) for index in indexes]
        topic = TopicProduceData(name=name, partition_data=data)
        response = _call(broker, ProduceRequest(acks=1, timeout_ms=60_000, topic_data=[topic]))
        assert not any(each.error_code for each in response.responses[0].partition_responses)


def _written(
    stage: Stage, partitions: int, properties: Mapping[str, object] | None = None, **where: bool
) -> Broker:
    """Return a running broker whose partitions each hold a record that is not flushed."""
    broker = stage.broker(properties, **where).start()
    _create(broker, partitions)
    _write_to_each(broker, partitions)
    return broker


def _watch_start(stage: Stage, broker: Broker) -> None:
    with stage.watch(broker.launch(), health=True):
        eventually(lambda: not broker.running or broker.accepts_clients(), _PATIENCE_S)
    assert broker.running, broker.log_text()


def _watch_stop(stage: Stage, broker: Broker, health: bool = True) -> None:
    assert broker.process
    with stage.watch(broker, health=health):
        broker.process.terminate()
        wait_for_exit(broker)
    assert broker.stop() == 0
    assert (broker.data / ".kafka_cleanshutdown").exists()


# Recovery


def _recover(stage: Stage, size_mb: int, *, idempotent: bool) -> None:
    broker = stage.broker(in_cluster=True).start()
    count = -(-size_mb // _SEGMENT_MB)
    batches = size_mb * 1_000_000 // count // BATCH_BYTES
    _create(broker, count)
    broker.kill()
    for index in range(count):
        write_segment(broker.data / f"t0-{index}", 0, batches, idempotent=idempotent)
    _watch_start(stage, broker)
    with Wire(broker.address) as wire:
        assert asking.end_offset(wire, "t0", count - 1) == batches


@case("recovery", size=_SEGMENT_MB)
def recovery(stage: Stage, size_mb: int) -> None:
    """A start after kill -9, with segments of 1 GB that hold batches of one record."""
    _recover(stage, size_mb, idempotent=False)


@case("recovery-with-replay", size=_SEGMENT_MB)
def recovery_with_replay(stage: Stage, size_mb: int) -> None:
    """The same, from an idempotent producer and with no snapshot, so that all is replayed."""
    _recover(stage, size_mb, idempotent=True)


@case("crashed-start", size=10_000)
def crashed_start(stage: Stage, partitions: int) -> None:
    """A start after kill -9, with many written partitions."""
    broker = _written(stage, partitions)
    broker.kill()
    _watch_start(stage, broker)


# A clean stop and start


@case("clean-stop", size=10_000)
def clean_stop(stage: Stage, partitions: int) -> None:
    """A cluster's broker stops, with many partitions of which none has ever been flushed."""
    _watch_stop(stage, _written(stage, partitions, in_cluster=True))


@case("clean-stop-unpolled", size=10_000)
def clean_stop_unpolled(stage: Stage, partitions: int) -> None:
    """The same, without the CPU time that it takes to answer /health 100 times a second."""
    _watch_stop(stage, _written(stage, partitions, in_cluster=True), health=False)


@case("clean-start", size=10_000)
def clean_start(stage: Stage, partitions: int) -> None:
    """A start after a clean stop, with many written partitions."""
    broker = _written(stage, partitions)
    assert broker.process
    broker.process.terminate()
    assert broker.process.wait(_PATIENCE_S) == 0
    _watch_start(stage, broker)


@case("many-segments", size=10_000)
def many_segments(stage: Stage, segments: int) -> None:
    """One log of many segments is recovered, stopped and loaded, and then loses all by age."""
    broker = stage.broker({"log.retention.check.interval.ms": 1000}).start()
    _create(broker, 1)
    broker.kill()
    folder = broker.data / "t0-0"
    for offset in range(segments):
        write_segment(folder, offset, 1)
    _watch_start(stage, broker)
    _watch_stop(stage, broker)
    _watch_start(stage, broker)
    with stage.watch(broker), Wire(broker.address) as wire:
        asking.change(wire, asking.TOPIC, "t0", "retention.ms", "1")
        _wait(lambda: _count_files(folder) < 20)


def _count_files(folder: Path) -> int:
    return sum(1 for _ in folder.iterdir())


# Work on many logs of a running broker


@case("retention", size=2000)
def retention(stage: Stage, partitions: int) -> None:
    """Every partition loses its only segment in the same check."""
    broker = _written(stage, partitions, {"log.retention.check.interval.ms": 1000})
    folders = [broker.data / f"{t}-{i}" for t, each in _layout(partitions).items() for i in each]
    with stage.watch(broker), Wire(broker.address, timeout_s=_PATIENCE_S) as wire:
        asking.change(wire, asking.BROKER, "", "log.retention.ms", "1")
        for folder in folders:
            _wait(lambda folder=folder: not (folder / f"{0:020d}.log").exists())


@case("delete-records", size=2000)
def delete_records(stage: Stage, partitions: int) -> None:
    """One DeleteRecords request names every partition."""
    broker = _written(stage, partitions)
    named = [
        log_admin.DeleteRecordsTopic(
            name=name,
            partitions=[
                log_admin.DeleteRecordsPartition(partition_index=i, offset=1) for i in each
            ],
        )
        for name, each in _layout(partitions).items()
    ]
    with stage.watch(broker):
        response = _call(broker, log_admin.DeleteRecordsRequest(topics=named, timeout_ms=600_000))
    assert {each.low_watermark for topic in response.topics for each in topic.partitions} == {1}


@case("periodic-work", size=10_000)
def periodic_work(stage: Stage, partitions: int) -> None:
    """Five seconds of checkpoints, retention checks and expiry, and then DescribeLogDirs."""
    periods = ("log.retention.check", "producer.id.expiration.check")
    broker = _written(stage, partitions, {f"{name}.interval.ms": 2000 for name in periods})
    checkpoint = broker.data / "replication-offset-checkpoint"
    with stage.watch(broker):
        _write_to_each(broker, 1)
        time.sleep(5)
        _wait(lambda: checkpoint.exists() and "\nt0 0 2\n" in checkpoint.read_text())
        [result] = _call(broker, log_admin.DescribeLogDirsRequest(topics=None)).results
    assert sum(len(topic.partitions) for topic in result.topics) == partitions


@case("logs-come-and-go", size=5000)
def logs_come_and_go(stage: Stage, partitions: int) -> None:
    """Many logs are created and listed in the inventory, and then deleted all at once."""
    broker = stage.broker().start()
    deletion = topics.DeleteTopicsRequest(topic_names=list(_layout(partitions)), timeout_ms=600_000)
    with stage.watch(broker), Wire(broker.address, timeout_s=_PATIENCE_S) as wire:
        _create(broker, partitions)
        assert not any(each.error_code for each in wire.call(deletion, 5).responses)
        _wait(lambda: _count_files(broker.data) < 20)


@contextmanager
def _two_directories(stage: Stage, partitions: int) -> Iterator[tuple[Broker, Path, Path]]:
    first, second = stage.directory / "first", stage.directory / "second"
    broker = _written(stage, partitions, {"log.dirs": f"{first},{second}"})
    with stage.watch(broker):
        yield broker, first, second


@case("directory-moves", size=1000)
def directory_moves(stage: Stage, partitions: int) -> None:
    """One request moves all logs of a directory, which are half of the broker's, to the other."""
    named = [
        log_admin.AlterReplicaLogDirTopic(name=name, partitions=list(indexes))
        for name, indexes in _layout(partitions).items()
    ]
    with _two_directories(stage, partitions) as (broker, first, second):
        target = log_admin.AlterReplicaLogDir(path=str(second), topics=named)
        _call(broker, log_admin.AlterReplicaLogDirsRequest(dirs=[target]))
        _wait(lambda: not any(first.glob("t*")))


@case("directory-failure", size=10_000)
def directory_failure(stage: Stage, partitions: int) -> None:
    """One of two directories goes offline, with half of the broker's logs."""
    with _two_directories(stage, partitions) as (broker, _, second):
        second.rename(stage.directory / "gone")
        _wait(lambda: broker.has_logged("is offline until a restart"))
        time.sleep(2)


@case("scrub", size=200)
def scrub(stage: Stage, size_mb: int) -> None:
    """The scrub runs unthrottled through segments of small batches, and finds the last damaged."""
    broker = stage.broker({"log.scrub.bytes.per.second": 0}).start()
    _create(broker, 1)
    broker.kill()
    folder, offset = broker.data / "t0-0", 0
    for _ in range(10):
        last, offset = offset, write_segment(folder, offset, size_mb * 100_000 // BATCH_BYTES)
    broker.start().stop()
    broker.properties |= {
        "log.scrub.bytes.per.second": str(1 << 40),
        "log.scrub.interval.ms": "2000",
    }
    with stage.watch(broker.start()), (folder / f"{last:020d}.log").open("r+b", 0) as file:
        file.seek(-10, 2)
        file.write(b"rot")
        _wait(lambda: broker.has_logged("bytes are set aside"))
