"""The requests about offsets that consumers, the admin client and the console have in common.

ListOffsets asks a partition's leader where its log starts or ends, or which offset goes with a
time. OffsetCommit and OffsetFetch store and read a group's positions at the group's coordinator.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from client.network.cluster import ClusterClient
from client.network.errors import check_response
from protocol.messages import log_offsets
from protocol.messages.groups import group_offsets
from protocol.names import TopicPartition, by_topic


class Committed(NamedTuple):
    """A group's position in one partition, like Kafka's OffsetAndMetadata."""

    offset: int
    metadata: str = ""
    leader_epoch: int = -1  # of the record before the offset, if the consumer knew it


def list_offsets_request(
    names: Iterable[tuple[str, int]], timestamp: int, read_committed: bool, leader_epoch: int = -1
) -> log_offsets.ListOffsetsRequest:
    """`timestamp` is a time, EARLIEST or LATEST."""
    item = log_offsets.ListOffsetsPartition
    topics = by_topic(
        (topic, item(partition_index=index, current_leader_epoch=leader_epoch, timestamp=timestamp))
        for topic, index in names
    )
    return log_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=read_committed,
        topics=[log_offsets.ListOffsetsTopic(name=t, partitions=items) for t, items in topics],
    )


def listed_offsets(
    response: log_offsets.ListOffsetsResponse,
) -> Iterator[tuple[TopicPartition, log_offsets.ListOffsetsPartitionResponse]]:
    for topic in response.topics:
        yield from ((TopicPartition(topic.name, p.partition_index), p) for p in topic.partitions)


async def list_offset(
    cluster: ClusterClient, name: TopicPartition, timestamp: int, read_committed: bool = False
) -> log_offsets.ListOffsetsPartitionResponse:
    """Make one attempt to find a partition's offset for a time, EARLIEST or LATEST."""
    leader, epoch = cluster.leader(name)
    request = list_offsets_request([name], timestamp, read_committed, epoch)
    response = await cluster.call(leader, request)
    check_response(response)
    return response.topics[0].partitions[0]


def commit_request(
    group: str, offsets: Mapping[TopicPartition, Committed], generation: int = -1, member: str = ""
) -> group_offsets.OffsetCommitRequest:
    """Without a generation and a member id, it succeeds only if the group has no members."""
    topics = by_topic(
        (
            topic,
            group_offsets.OffsetCommitRequestPartition(
                partition_index=index,
                committed_offset=offset,
                committed_metadata=metadata,
                committed_leader_epoch=epoch,
            ),
        )
        for (topic, index), (offset, metadata, epoch) in offsets.items()
    )
    return group_offsets.OffsetCommitRequest(
        group_id=group,
        generation_id_or_member_epoch=generation,
        member_id=member,
        topics=[group_offsets.OffsetCommitRequestTopic(name=t, partitions=p) for t, p in topics],
    )


async def fetch_offsets(
    call: Callable[
        [group_offsets.OffsetFetchRequest], Awaitable[group_offsets.OffsetFetchResponse]
    ],
    group: str,
    names: Iterable[TopicPartition] | None = None,
) -> dict[TopicPartition, Committed]:
    """Read a group's offsets in these partitions, or in all, through a `call` to its coordinator.

    Whoever names partitions is about to read from them. That fails with a retriable error while a
    transaction has offsets pending there, since the reader would repeat its work (KIP-447).
    """
    wanted = group_offsets.OffsetFetchRequestTopic
    topics = None
    if names is not None:
        topics = [wanted(name=topic, partition_indexes=p) for topic, p in by_topic(names)]
    groups = [group_offsets.OffsetFetchRequestGroup(group_id=group, topics=topics)]
    request = group_offsets.OffsetFetchRequest(
        group_id=group, topics=topics, groups=groups, require_stable=names is not None
    )
    response = await call(request)
    return committed_offsets((response.groups[0] if response.groups else response).topics)


def committed_offsets(
    topics: Sequence[group_offsets.OffsetFetchResponseTopic],
) -> dict[TopicPartition, Committed]:
    """One group's part of an OffsetFetch response, without the partitions that have no offset."""
    return {
        TopicPartition(topic.name, found.partition_index): Committed(
            found.committed_offset, found.metadata or "", found.committed_leader_epoch
        )
        for topic in topics
        for found in topic.partitions
        if found.committed_offset >= 0
    }
