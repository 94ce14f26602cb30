"""Kafka 4 and klamm load each other's consumer groups, in the middle of a rebalance."""

import pytest

from protocol.names import OFFSETS_TOPIC
from tests.harness.groups.consumers import Consumers, outcome, partitions
from tests.harness.groups.requests import wait_for_coordinator
from tests.harness.requests import create_topic, describe
from tests.harness.segments import stored_batches
from tests.harness.servers.kafka import VERSION_4, Kafka
from tests.harness.wire import Wire

pytestmark = pytest.mark.conformance

AT_ONCE = {"group.consumer.assignment.interval.ms": 0}
PROPERTIES = AT_ONCE | {
    "offsets.topic.num.partitions": 1,
    "group.consumer.assignor.offload.enable": False,
}

group = Consumers()


def rebalance_halfway(call):
    call(group.enter("a", instance_id="i", rack_id="r", server_assignor="range"))
    call(group.enter("b", subscribed_topic_regex="t"))
    call(group.join(session_timeout_ms=120_000), 3)
    call(group.enter("gone"))
    call(group.beat("gone", -1))
    return partitions(call(group.beat("a", 2)).assignment)


def summary(call):
    (found,) = call(group.inspect()).groups
    assert len(found.members) == 3
    found.members = sorted(found.members, key=lambda member: member.member_id)
    for member in found.members:
        member.assignment = partitions(member.assignment)
        member.target_assignment = partitions(member.target_assignment)
    return found


def test_each_goes_on_from_the_others_log(new_bench, tmp_path):
    kafka = Kafka(tmp_path, PROPERTIES, VERSION_4)
    with kafka, Wire(kafka.address) as wire:
        create_topic(kafka.address, "t", 6)
        topic_id = describe(wire, "t").topics[0].topic_id
        wait_for_coordinator(wire)
        kept = rebalance_halfway(wire.call)
        theirs = summary(wire.call)
    reader, writer = new_bench(AT_ONCE), new_bench(AT_ONCE)
    for bench in (reader, writer):
        bench.make_topic("t", topic_id, 6)
    for _, batch in stored_batches(kafka, OFFSETS_TOPIC):
        reader.partition.append_records_to_leader(batch)
    reader.reload()
    assert summary(reader.call) == theirs
    assert outcome(reader.call(group.beat("a", 2, kept)))[0] > 2

    kept = rebalance_halfway(writer.call)
    segment = kafka.data / f"{OFFSETS_TOPIC}-0" / f"{0:020}.log"
    segment.write_bytes(b"".join(writer.partition.batches))
    (kafka.data / ".kafka_cleanshutdown").unlink()
    (kafka.data / "replication-offset-checkpoint").unlink()
    with kafka, Wire(kafka.address) as wire:
        wait_for_coordinator(wire)
        assert summary(wire.call) == summary(writer.call)
        assert outcome(wire.call(group.beat("a", 2, kept)))[0] > 2
