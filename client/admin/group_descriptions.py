"""A group and its members, in one shape for both of Kafka's group protocols.

ConsumerGroupDescribe tells of a group on the consumer protocol (KIP-848), and DescribeGroups of a
classic one. Kafka's classes are ConsumerGroupDescription and MemberDescription.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from client.consumer.assignment import read_assignment, read_subscription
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
    topics: Sequence[str] | None  # its subscription; None while a classic group rebalances


class GroupDescription(NamedTuple):
    protocol: str  # classic or consumer
    state: str
    assignor: str
    members: list[MemberDescription]


def consumer_member(member: DescribedConsumer) -> MemberDescription:
    topics = member.assignment.topic_partitions
    names = [TopicPartition(t.topic_name, index) for t in topics for index in t.partitions]
    # The topics that a pattern matches show only in the assignments.
    matched = [topic.topic_name for topic in member.target_assignment.topic_partitions]
    identity = member.member_id, member.instance_id, member.client_id, member.client_host
    return MemberDescription(*identity, names, [*member.subscribed_topic_names, *matched])


def classic_member(member: DescribedGroupMember, protocol_type: str) -> MemberDescription:
    """Only consumers are assigned partitions. Connect's workers, for one, are assigned tasks."""
    names = []
    topics: Sequence[str] | None = ()
    if protocol_type == "consumer":
        # Clients wrote these bytes, and no broker checks them.
        with suppress(WireError):
            names = read_assignment(member.member_assignment)
        with suppress(WireError):
            topics = read_subscription(member.member_metadata) if member.member_metadata else None
    identity = member.member_id, member.group_instance_id, member.client_id, member.client_host
    return MemberDescription(*identity, names, topics)
