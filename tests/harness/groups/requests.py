"""Short ways to write the requests of the group APIs."""

import struct

from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_admin as admin
from protocol.messages.groups import group_membership as membership
from protocol.messages.groups import group_offsets as offsets
from tests.harness.waiting import eventually

SESSION_MS = 10_000
REBALANCE_MS = 60_000


def subscription(*topics):
    names = b"".join(struct.pack(">h", len(topic)) + topic.encode() for topic in topics)
    return struct.pack(">hi", 0, len(topics)) + names + struct.pack(">i", -1)


class Requests:
    """The requests about one group, whose members consume one topic unless told otherwise."""

    def __init__(self, group="g", topic="t"):
        self.group = group
        self.topic = topic

    def join(self, member="", instance=None, protocols=None, **fields):
        protocols = {"range": subscription(self.topic)} if protocols is None else protocols
        defaults = {
            "session_timeout_ms": SESSION_MS,
            "rebalance_timeout_ms": REBALANCE_MS,
            "protocol_type": "consumer",
        }
        return membership.JoinGroupRequest(
            group_id=self.group,
            member_id=member,
            group_instance_id=instance,
            protocols=[
                membership.JoinGroupRequestProtocol(name=n, metadata=m)
                for n, m in protocols.items()
            ],
            **defaults | fields,
        )

    def sync(self, member, generation, assignments=None, instance=None, **fields):
        return membership.SyncGroupRequest(
            group_id=self.group,
            member_id=member,
            generation_id=generation,
            group_instance_id=instance,
            assignments=[
                membership.SyncGroupRequestAssignment(member_id=member_id, assignment=assignment)
                for member_id, assignment in (assignments or {}).items()
            ],
            **{"protocol_type": "consumer", "protocol_name": "range"} | fields,
        )

    def heartbeat(self, member, generation, instance=None):
        return membership.HeartbeatRequest(
            group_id=self.group,
            member_id=member,
            generation_id=generation,
            group_instance_id=instance,
        )

    def leave(self, member, instance=None):
        leaving = membership.MemberIdentity(member_id=member, group_instance_id=instance)
        return membership.LeaveGroupRequest(
            group_id=self.group, member_id=member, members=[leaving]
        )

    def commit(
        self, offset, member="", generation=-1, *, topic=None, partitions=(0,), text="", **fields
    ):
        committed = [
            offsets.OffsetCommitRequestPartition(
                partition_index=index, committed_offset=offset, committed_metadata=text
            )
            for index in partitions
        ]
        return offsets.OffsetCommitRequest(
            group_id=self.group,
            member_id=member,
            generation_id_or_member_epoch=generation,
            topics=[
                offsets.OffsetCommitRequestTopic(name=topic or self.topic, partitions=committed)
            ],
            **fields,
        )

    def fetch(self, partitions=None, **fields):
        """Without partitions, all of the group's offsets."""
        topics = partitions and [
            offsets.OffsetFetchRequestTopic(name=self.topic, partition_indexes=partitions)
        ]
        group = offsets.OffsetFetchRequestGroup(group_id=self.group, topics=topics)
        return offsets.OffsetFetchRequest(
            group_id=self.group, topics=topics, groups=[group], **fields
        )

    def delete_offset(self, topic=None, partition=0):
        partitions = [offsets.OffsetDeleteRequestPartition(partition_index=partition)]
        topics = [offsets.OffsetDeleteRequestTopic(name=topic or self.topic, partitions=partitions)]
        return offsets.OffsetDeleteRequest(group_id=self.group, topics=topics)

    def describe(self, **fields):
        return admin.DescribeGroupsRequest(groups=[self.group], **fields)

    def delete(self):
        return admin.DeleteGroupsRequest(groups_names=[self.group])


def wait_for_coordinator(wire):
    """Until the offsets topic exists, and the partition of the default group is loaded."""
    group = Requests()
    eventually(lambda: not wire.call(FindCoordinatorRequest(key=group.group), 3).error_code)
    eventually(lambda: not wire.call(group.fetch(), 7).error_code)


def codes(response):
    """The error code of each partition."""
    return [partition.error_code for topic in response.topics for partition in topic.partitions]


def offsets_in(response):
    (group,) = response.groups
    assert group.error_code == 0
    return {
        (topic.name, partition.partition_index): partition.committed_offset
        for topic in group.topics
        for partition in topic.partitions
    }
