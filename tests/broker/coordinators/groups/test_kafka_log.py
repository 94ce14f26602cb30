"""Kafka's offsets topic loads in klamm, and klamm's in Kafka."""

import confluent_kafka
import pytest

from protocol.errors import Code
from protocol.names import OFFSETS_TOPIC
from tests.harness.groups.requests import Requests, offsets_in, wait_for_coordinator
from tests.harness.requests import create_topic
from tests.harness.segments import stored_batches
from tests.harness.servers.kafka import Kafka
from tests.harness.wire import Wire

pytestmark = pytest.mark.soak

PROPERTIES = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}


def commit_one_transaction_and_abort_another(address):
    outsider = confluent_kafka.Consumer({"group.id": "g"})
    producer = confluent_kafka.Producer({"bootstrap.servers": address, "transactional.id": "x"})
    producer.init_transactions(60)
    for offset, end in ((20, producer.commit_transaction), (30, producer.abort_transaction)):
        producer.begin_transaction()
        offsets = [confluent_kafka.TopicPartition("t", 1, offset)]
        producer.send_offsets_to_transaction(offsets, outsider.consumer_group_metadata(), 60)
        end(60)
    outsider.close()


def test_kafkas_log_loads(bench, tmp_path):
    with Kafka(tmp_path, PROPERTIES) as kafka, Wire(kafka.address) as wire:
        create_topic(kafka.address, "t", 2)
        wait_for_coordinator(wire)
        commit_one_transaction_and_abort_another(kafka.address)
        member = wire.call(bench.join(instance="a")).member_id
        wire.call(bench.sync(member, 1, {member: b"mine"}))
        wire.call(bench.commit(10, member, 1))
        wire.call(Requests("deleted").commit(1))
        wire.call(Requests("deleted").delete())
        described = wire.call(bench.describe())
    for _, batch in stored_batches(kafka, OFFSETS_TOPIC):
        bench.partition.append_records_to_leader(batch)
    bench.reload()
    assert bench.group_ids() == ["g"]
    assert bench.call(bench.describe()) == described
    assert bench.committed() == {("t", 0): 10, ("t", 1): 20}


def test_kafka_loads_our_log(bench, tmp_path):
    (member,) = bench.form("a")
    bench.call(bench.commit(10, member, 2))
    bench.call(bench.commit(20, member, 2, partitions=[1], retention_time_ms=1 << 50), 2)
    kafka = Kafka(tmp_path, PROPERTIES)
    with kafka, Wire(kafka.address) as wire:
        wait_for_coordinator(wire)
    segment = kafka.data / f"{OFFSETS_TOPIC}-0" / f"{0:020}.log"
    segment.write_bytes(b"".join(bench.partition.batches))
    (kafka.data / ".kafka_cleanshutdown").unlink()
    with kafka, Wire(kafka.address) as wire:
        wait_for_coordinator(wire)
        assert wire.call(bench.heartbeat(member, 2, "a")).error_code == Code.NONE
        assert wire.call(bench.describe()) == bench.call(bench.describe())
        assert offsets_in(wire.call(bench.fetch())) == bench.committed()
