"""Kafka on ZooKeeper has had the offsets topic for a while, and knows only classic groups."""

from broker.coordinators.groups import records
from protocol.errors import Code
from protocol.records.record import BatchRecord, build_batch
from tests.harness.groups.consumers import Consumers


def test_a_classic_group_of_kafkas_replaces_the_consumer_group_of_its_id(bench):
    bench.make_topic("t", b"t" * 16)
    consumers = Consumers()
    assert not bench.call(consumers.enter("before")).error_code
    empty = records.GroupMetadataValue(
        protocol_type="consumer", generation=2, protocol=None, leader=None, members=[]
    )
    by_kafka = BatchRecord(
        0, bench.time.now_ms(), records.group_key("g"), records.group_value(empty)
    )
    bench.partition.append_records_to_leader(build_batch([by_kafka]))
    bench.reload()
    assert bench.call(consumers.inspect()).groups[0].error_code == Code.GROUP_ID_NOT_FOUND
    assert not bench.call(consumers.enter("after")).error_code
    bench.reload()
    [group] = bench.call(consumers.inspect()).groups
    assert [member.member_id for member in group.members] == ["after"]
