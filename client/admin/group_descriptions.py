"""A group and its members, in one shape for both of Kafka's group protocols.

ConsumerGroupDescribe tells of a group on the consumer protocol (KIP-848), and DescribeGroups of a
classic one. Kafka's classes are ConsumerGroupDescription and MemberDescription.
"""

from contextlib import suppress
from typing import NamedTuple

from client.consumer.assignment import read_assignment
from protocol.errors import WireError
from protocol.messages.groups.consumer_groups import DescribedConsumer
from protocol.messages.groups.group_admin import DescribedGroupMember
from protocol.names import TopicPartition


class MemberDescription(NamedTuple):
    id: str
    instance_id: str | None
    client_id: str
    host: str
    partitions: list[TopicPartition]


class GroupDescription(NamedTuple):
    protocol: str  # classic or consumer
    state: str
    assignor: str
    members: list[MemberDescription]


def consumer_member(member: DescribedConsumer) -> MemberDescription:
    topics = member.assignment.topic_partitions
    names = [TopicPartition(t.topic_name, index) for t in topics for index in t.partitions]
    return MemberDescription(
        member.member_id, member.instance_id, member.client_id, member.client_host, names
    )


def classic_member(member: DescribedGroupMember, protocol_type: str) -> MemberDescription:
    """Only consumers are assigned partitions. Connect's workers, for one, are assigned tasks."""
    names = []
    if protocol_type == "consumer":
        with suppress(WireError):  # the group's leader wrote these bytes, and no broker checks them
            names = read_assignment(member.member_assignment)
    return MemberDescription(
        member.member_id, member.group_instance_id, member.client_id, member.client_host, names
    )
