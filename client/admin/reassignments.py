"""One attempt each to list, start and measure the moves of partitions between brokers."""

from collections.abc import Collection, Mapping, Sequence

from client.network.cluster import ClusterClient
from client.network.errors import check
from protocol.errors import Code, KafkaError, code_name
from protocol.messages.admin import leadership, log_admin
from protocol.names import TopicPartition, by_topic

Moves = dict[TopicPartition, leadership.OngoingPartitionReassignment]


async def list_moves(cluster: ClusterClient) -> Moves:
    request = leadership.ListPartitionReassignmentsRequest(timeout_ms=cluster.request_timeout_ms)
    response = await cluster.call(cluster.controller_id, request)
    check(response.error_code, response.error_message)
    return {
        TopicPartition(topic.name, each.partition_index): each
        for topic in response.topics
        for each in topic.partitions
    }


async def move(
    cluster: ClusterClient, targets: Mapping[TopicPartition, Sequence[int] | None]
) -> None:
    """None cancels a partition's move. If one is refused, the others go ahead all the same."""
    wanted = by_topic(
        (topic, leadership.ReassignablePartition(partition_index=index, replicas=replicas))
        for (topic, index), replicas in targets.items()
    )
    request = leadership.AlterPartitionReassignmentsRequest(
        timeout_ms=cluster.request_timeout_ms,
        topics=[
            leadership.ReassignableTopic(name=topic, partitions=items) for topic, items in wanted
        ],
    )
    response = await cluster.call(cluster.controller_id, request)
    check(response.error_code, response.error_message)
    for topic in response.responses:
        for each in topic.partitions:
            if each.error_code not in (0, Code.NO_REASSIGNMENT_IN_PROGRESS):
                cause = each.error_message or code_name(each.error_code)
                raise KafkaError(each.error_code, f"{topic.name}-{each.partition_index}: {cause}")


async def log_sizes(
    cluster: ClusterClient, broker_id: int, names: Collection[TopicPartition]
) -> dict[TopicPartition, int]:
    """The bytes that one broker holds of these partitions."""
    wanted = [
        log_admin.DescribableLogDirTopic(topic=t, partitions=items) for t, items in by_topic(names)
    ]
    response = await cluster.call(broker_id, log_admin.DescribeLogDirsRequest(topics=wanted))
    check(response.error_code)
    return {
        TopicPartition(topic.name, each.partition_index): each.partition_size
        for directory in response.results
        for topic in directory.topics
        for each in topic.partitions
    }
