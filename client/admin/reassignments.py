"""The admin client's calls that move replicas and leaders between brokers (KIP-455, KIP-460).

They stand apart from `Admin`, so that only the few programs that need them load their messages.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from client.admin.admin import Admin
from client.network.errors import check, is_retriable
from protocol.errors import Code, KafkaError, code_name
from protocol.messages.admin import leadership
from protocol.names import TopicPartition, by_topic

Moves = dict[TopicPartition, leadership.OngoingPartitionReassignment]

# `move` reports these itself, so that it can say which partition was refused.
_REFUSALS = [code for code in Code if not is_retriable(KafkaError(code))]


async def list_moves(admin: Admin) -> Moves:
    """The reassignments that are under way."""
    request = leadership.ListPartitionReassignmentsRequest(timeout_ms=admin.request_timeout_ms)
    return {
        TopicPartition(topic.name, each.partition_index): each
        for topic in (await admin.call_controller(request)).topics
        for each in topic.partitions
    }


def replicas_due(replicas: Iterable[int], adding: Iterable[int]) -> int:
    """How many replicas must be in sync for a partition not to be under-replicated.

    As in Kafka, those that a reassignment adds do not count. While that reassignment is queued,
    they are not among the replicas yet.
    """
    return len(set(replicas).difference(adding))


async def move(admin: Admin, targets: Mapping[TopicPartition, Sequence[int] | None]) -> None:
    """Start to move partitions to these replicas, or with None cancel a partition's move.

    If one is refused, the others go ahead all the same, and the error names it.
    """
    wanted = by_topic(
        (topic, leadership.ReassignablePartition(partition_index=index, replicas=replicas))
        for (topic, index), replicas in targets.items()
    )
    request = leadership.AlterPartitionReassignmentsRequest(
        timeout_ms=admin.request_timeout_ms,
        topics=[leadership.ReassignableTopic(name=t, partitions=items) for t, items in wanted],
    )
    response = await admin.call_controller(request, _REFUSALS)
    check(response.error_code, response.error_message)
    for topic in response.responses:
        for each in topic.partitions:
            if each.error_code not in (0, Code.NO_REASSIGNMENT_IN_PROGRESS):
                cause = each.error_message or code_name(each.error_code)
                raise KafkaError(each.error_code, f"{topic.name}-{each.partition_index}: {cause}")


async def elect_leaders(
    admin: Admin, names: Iterable[TopicPartition], unclean: bool, tolerated: Collection[int] = ()
) -> dict[TopicPartition, int]:
    """Give the lead to the preferred replicas, or if `unclean`, to any where there is no leader.

    Returns the code of each partition that needed an election: 0, or a `tolerated` error.
    """
    topics = [leadership.ElectLeadersTopic(topic=t, partitions=p) for t, p in by_topic(names)]
    request = leadership.ElectLeadersRequest(
        election_type=unclean, topic_partitions=topics, timeout_ms=admin.request_timeout_ms
    )
    response = await admin.call_controller(request, [Code.ELECTION_NOT_NEEDED, *tolerated])
    return {
        TopicPartition(topic.topic, each.partition_id): each.error_code
        for topic in response.replica_election_results
        for each in topic.partition_result
        if each.error_code != Code.ELECTION_NOT_NEEDED
    }
