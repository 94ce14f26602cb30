"""A group and its members, in one shape for both of Kafka's group protocols."""

from typing import NamedTuple

from client.consumer.assignment import read_assignment
from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, CoordinatorClient
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.consumer_groups import ConsumerGroupDescribeRequest
from protocol.messages.groups.group_admin import DescribeGroupsRequest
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


async def describe_group(
    cluster: ClusterClient, group: str, timeout_ms: int
) -> GroupDescription | None:
    """None if there is no such group. Raises KafkaError or OSError."""
    coordinator = CoordinatorClient(cluster, group, GROUP, timeout_ms)
    try:
        return await _describe_consumer_group(coordinator, group)
    except KafkaError as error:
        if error.code not in (Code.GROUP_ID_NOT_FOUND, Code.UNSUPPORTED_VERSION):
            raise
    request = DescribeGroupsRequest(groups=[group])
    [found] = (await coordinator.call(request, lambda r: [r.groups[0].error_code])).groups
    if found.group_state == "Dead":
        return None
    members = [
        MemberDescription(
            *(each.member_id, each.group_instance_id, each.client_id, each.client_host),
            _assigned(each.member_assignment) if found.protocol_type == "consumer" else [],
        )
        for each in found.members
    ]
    return GroupDescription("classic", found.group_state, found.protocol_data, members)


async def _describe_consumer_group(coordinator: CoordinatorClient, group: str) -> GroupDescription:
    request = ConsumerGroupDescribeRequest(group_ids=[group])
    [found] = (await coordinator.call(request, lambda r: [r.groups[0].error_code])).groups
    members = [
        MemberDescription(
            *(each.member_id, each.instance_id, each.client_id, each.client_host),
            [
                TopicPartition(topic.topic_name, index)
                for topic in each.assignment.topic_partitions
                for index in topic.partitions
            ],
        )
        for each in found.members
    ]
    return GroupDescription("consumer", found.group_state, found.assignor_name, members)


def _assigned(data: bytes) -> list[TopicPartition]:
    """A member wrote these bytes, and no broker has checked them."""
    try:
        return read_assignment(data)
    except WireError:
        return []
