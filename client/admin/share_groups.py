"""Looks at share groups and changes their offsets, through their coordinators.

It is apart from `admin` because most programs never load the messages of share groups.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from client.admin.group_descriptions import GroupDescription, MemberDescription
from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, CoordinatorClient
from protocol.errors import Code, KafkaError
from protocol.messages.share import share_offsets as wire
from protocol.messages.share.share_groups import DescribedShareMember, ShareGroupDescribeRequest
from protocol.names import TopicPartition, by_topic

SHARE = "share"  # the type of such a group, in a list of groups
GROUP_RESOURCE = 32  # the kind of resource that has a group's settings

_PARTITIONS_IN_A_REQUEST = 5000


class ShareOffset(NamedTuple):
    start: int  # every record before it is finished
    lag: int | None  # the later offsets that are not, or None if the leader does not say


class ShareGroupAdmin:
    """Like `Admin`, it retries until the timeout, and then raises KafkaError or OSError."""

    def __init__(self, cluster: ClusterClient, group: str, timeout_ms: int = 60_000) -> None:
        self._group = group
        self._coordinator = CoordinatorClient(cluster, group, GROUP, timeout_ms)

    async def describe(self) -> GroupDescription | None:
        """The group with its members, or None if there is no such share group."""
        request = ShareGroupDescribeRequest(group_ids=[self._group])
        try:
            [group] = (await self._coordinator.call(request)).groups
        except KafkaError as error:
            if error.code in (Code.GROUP_ID_NOT_FOUND, Code.UNSUPPORTED_VERSION):
                return None
            raise
        members = list(map(share_member, group.members))
        return GroupDescription(SHARE, group.group_state, group.assignor_name, members)

    async def offsets(self) -> dict[TopicPartition, ShareOffset]:
        """The partitions in which the group has begun to read."""
        [group] = (await self._coordinator.call(offsets_request(self._group))).groups
        return dict(share_offsets(group))

    async def alter_offsets(self, starts: Mapping[TopicPartition, int]) -> None:
        """Set the start offsets. Raises NON_EMPTY_GROUP if the group has members."""
        item = wire.AlterShareGroupOffsetsRequestPartition
        every = [
            (n.topic, item(partition_index=n.partition, start_offset=starts[n])) for n in starts
        ]
        for at in range(0, len(every), _PARTITIONS_IN_A_REQUEST):
            topics = [
                wire.AlterShareGroupOffsetsRequestTopic(topic_name=name, partitions=partitions)
                for name, partitions in by_topic(every[at : at + _PARTITIONS_IN_A_REQUEST])
            ]
            request = wire.AlterShareGroupOffsetsRequest(group_id=self._group, topics=topics)
            await self._coordinator.call(request)


def share_member(member: DescribedShareMember) -> MemberDescription:
    topics = member.assignment.topic_partitions
    names = [TopicPartition(t.topic_name, index) for t in topics for index in t.partitions]
    identity = member.member_id, None, member.client_id, member.client_host
    return MemberDescription(*identity, names, member.subscribed_topic_names)


def offsets_request(*groups: str) -> wire.DescribeShareGroupOffsetsRequest:
    wanted = [wire.DescribeShareGroupOffsetsRequestGroup(group_id=group) for group in groups]
    return wire.DescribeShareGroupOffsetsRequest(groups=wanted)


def share_offsets(
    group: wire.DescribeShareGroupOffsetsResponseGroup,
) -> Iterator[tuple[TopicPartition, ShareOffset]]:
    for topic in group.topics:
        for each in topic.partitions:
            if each.start_offset >= 0 and not each.error_code:
                found = ShareOffset(each.start_offset, each.lag if each.lag >= 0 else None)
                yield TopicPartition(topic.topic_name, each.partition_index), found
