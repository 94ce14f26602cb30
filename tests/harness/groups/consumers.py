"""Short ways to write the requests of the consumer protocol, and to read their answers."""

import struct

from protocol.messages.groups import consumer_groups as wire
from protocol.messages.groups.group_offsets import OffsetFetchRequest, OffsetFetchRequestGroup
from tests.harness.groups.requests import REBALANCE_MS, Requests


class Consumers(Requests):
    """Partitions are sets of (topic id, index)."""

    def beat(self, member, epoch, owned=None, **fields):
        if owned is not None:
            fields["topic_partitions"] = [
                wire.TopicPartitions(topic_id=topic_id, partitions=[index])
                for topic_id, index in sorted(owned)
            ]
        return wire.ConsumerGroupHeartbeatRequest(
            **{"group_id": self.group, "member_id": member, "member_epoch": epoch} | fields
        )

    def enter(self, member, topics=None, **fields):
        defaults = {
            "rebalance_timeout_ms": REBALANCE_MS,
            "subscribed_topic_names": [self.topic] if topics is None else topics,
            "topic_partitions": [],
        }
        return self.beat(member, 0, **defaults | fields)

    def inspect(self, **fields):
        return wire.ConsumerGroupDescribeRequest(group_ids=[self.group], **fields)

    def fetch_as(self, member, epoch):
        wanted = OffsetFetchRequestGroup(group_id=self.group, member_id=member, member_epoch=epoch)
        return OffsetFetchRequest(groups=[wanted])


def partitions(assignment):
    """None if a response has no assignment."""
    if assignment is None:
        return None
    return {(t.topic_id, index) for t in assignment.topic_partitions for index in t.partitions}


def outcome(response):
    """A successful heartbeat's epoch, and how many partitions it names, if any."""
    assert (response.error_code, response.error_message) == (0, None)
    assigned = partitions(response.assignment)
    return response.member_epoch, None if assigned is None else len(assigned)


def classic_partitions(topic, indexes):
    """As a classic consumer writes one topic's, in an assignment and from subscription 1."""
    name = struct.pack(">h", len(topic)) + topic.encode()
    numbers = struct.pack(f">i{len(indexes)}i", len(indexes), *indexes)
    return b"\0\0\0\1" + name + numbers if indexes else bytes(4)


def classic_assignment(topic, indexes, version=0):
    return version.to_bytes(2) + classic_partitions(topic, indexes) + b"\xff" * 4
