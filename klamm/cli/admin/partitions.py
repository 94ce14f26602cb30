"""What the metadata tells about the health of partitions."""

from collections.abc import Mapping

from client.admin.leaderless import explain, leaderless
from protocol.messages.metadata import MetadataResponsePartition
from protocol.names import TopicPartition


def is_under_replicated(partition: MetadataResponsePartition) -> bool:
    """Without a leader nobody is in sync, although the ISR names those that are awaited."""
    return partition.leader_id < 0 or len(partition.isr_nodes) < len(partition.replica_nodes)


def why_leaderless(partitions: Mapping[TopicPartition, MetadataResponsePartition]) -> list[str]:
    return explain(
        leaderless(name, each.replica_nodes, each.isr_nodes, each.offline_replicas)
        for name, each in partitions.items()
        if each.leader_id < 0
    )
