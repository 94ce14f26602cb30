"""A group and its members, in one shape for both of Kafka's group protocols.

ConsumerGroupDescribe tells of a group on the consumer protocol (KIP-848), and DescribeGroups of a
classic one. Kafka's classes are ConsumerGroupDescription and MemberDescription.
"""

from contextlib import suppress
from typing import NamedTuple

from client.consumer.assignment import read_assignment
from client.network.coordinator import CoordinatorClient
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.consumer_groups import ConsumerGroupDescribeRequest, DescribedConsumer
from protocol.messages.groups.group_admin import DescribedGroupMember, DescribeGroupsRequest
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


async def describe_group(coordinator: CoordinatorClient, group: str) -> GroupDescription | None:
    """Ask by the newer protocol, and then by the classic one. None if there is no such group."""
    try:
        [new] = (await coordinator.call(ConsumerGroupDescribeRequest(group_ids=[group]))).groups
        members = list(map(consumer_member, new.members))
        return GroupDescription("consumer", new.group_state, new.assignor_name, members)
    except KafkaError as error:
        if error.code not in (Code.GROUP_ID_NOT_FOUND, Code.UNSUPPORTED_VERSION):
            raise
    [old] = (await coordinator.call(DescribeGroupsRequest(groups=[group]))).groups
    if old.group_state == "Dead":
        return None
    members = [classic_member(member, old.protocol_type) for member in old.members]
    return GroupDescription("classic", old.group_state, old.protocol_data, members)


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
