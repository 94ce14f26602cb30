"""One log directory, used in turn by Apache Kafka and by klamm's storage."""

import asyncio
import logging
from contextlib import ExitStack

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer
from confluent_kafka import TopicPartition as Assignment

from host.real import real_host
from storage.config import LogConfig, StorageConfig
from storage.log_manager import LogManager
from tests.harness.servers.kafka import Kafka, run_tool
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.storage.rig import PARTITION, append, contents, end_transaction, value_at

SEGMENT_BYTES = "20000"


def write_with_kafka(kafka):
    """Offsets 0-199 are committed and 201-210 aborted; markers lie at 200 and 211."""
    settings = {"bootstrap.servers": kafka.address, "transactional.id": "t", "batch.size": 2000}
    producer = Producer(settings)
    producer.init_transactions()
    for offsets, end in (
        (range(200), producer.commit_transaction),
        (range(201, 211), producer.abort_transaction),
    ):
        producer.begin_transaction()
        for offset in offsets:
            producer.produce(PARTITION.topic, value_at(offset, 300))
        producer.flush()
        end()
    assert committed(kafka, until_offset=212) == list(range(200))


def committed(kafka, until_offset):
    settings = {"bootstrap.servers": kafka.address, "group.id": "g", "enable.partition.eof": True}
    consumer = Consumer(settings | {"enable.auto.commit": False})
    consumer.assign([Assignment(*PARTITION, OFFSET_BEGINNING)])
    offsets = []
    while not (message := consumer.poll(60)).error() or message.offset() < until_offset:
        if not message.error():
            assert message.value() == value_at(message.offset(), 300)
            offsets.append(message.offset())
    consumer.close()
    return offsets


async def continue_with_klamm(directory):
    """Adds 212-311, and the aborted 312 with its marker. Deletes the first five."""
    logs = LogManager(real_host(), StorageConfig({"log.dirs": str(directory)}))
    assert logs.directories.open().broker_id == 1
    await logs.load(LogConfig({"segment.bytes": SEGMENT_BYTES}))
    log = logs.get(PARTITION)
    assert "__cluster_metadata" not in {log.partition.topic for log in logs.all()}
    assert await contents(log) == {o: value_at(o, 300) for o in range(211) if o != 200}
    producer_id, epoch = await logs.highest_producer_id(), log.latest_epoch
    assert log.aborted_transactions(0, 212) == [(producer_id, 201)]
    assert log.topic_id != bytes(16)
    assert (await log.offset_for_time(0)).offset == 0
    now_ms = log.host.clock.now_ms()
    for offset in range(212, 313):
        fields = {"producer_id": 5000, "producer_epoch": 0, "base_sequence": offset - 212}
        value = value_at(offset, 300)
        append(log, value, epoch=epoch, timestamp=now_ms, transactional=offset == 312, **fields)
    end_transaction(log, 5000, False, epoch=epoch)
    log.advance_high_watermark(log.offsets.log_end_offset)
    log.advance_log_start_offset(5)
    await logs.close(logs.directories.previous_broker_epoch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "how"), [("kraft", "stop"), pytest.param("zookeeper", "kill", marks=pytest.mark.soak)]
)
def test_each_reads_what_the_other_wrote(tmp_path, caplog, mode, how):
    properties = {"log.segment.bytes": SEGMENT_BYTES, "transaction.state.log.num.partitions": 1}
    properties["offsets.topic.num.partitions"] = 1
    with ExitStack() as stack:
        zookeeper = None
        if mode == "zookeeper":
            zookeeper = stack.enter_context(ZooKeeper(tmp_path / "zookeeper"))
            properties["zookeeper.session.timeout.ms"] = 2000
        kafka = stack.enter_context(Kafka(tmp_path / "kafka", properties, zookeeper=zookeeper))
        write_with_kafka(kafka)
        getattr(kafka, how)()

        asyncio.run(continue_with_klamm(kafka.data))
        assert [r.message for r in caplog.records if r.levelno >= logging.WARNING] == []

        files = ",".join(map(str, sorted((kafka.data / str(PARTITION)).glob("0*"))))
        dump = run_tool("kafka.tools.DumpLogSegments", "--deep-iteration", "--files", files)
        assert (dump.stderr, dump.stdout.count("isvalid: false")) == ("", 0)
        assert "producerId: 5000 firstOffset: 312 lastOffset: 313" in dump.stdout

        kafka.start()
        assert committed(kafka, until_offset=314) == [*range(5, 200), *range(212, 312)]
        assert f"recovered for {PARTITION}" not in kafka.log_text()
