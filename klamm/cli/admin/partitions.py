"""What the metadata tells about the health of partitions, for `klamm topics` and `klamm health`."""

from collections.abc import Mapping

from client.admin.leaderless import explain, leaderless
from protocol.messages.metadata import MetadataResponsePartition
from protocol.names import TopicPartition


def is_under_replicated(partition: MetadataResponsePartition) -> bool:
    """Whether a replica is out of sync.

    Without a leader none is in sync, although the ISR still names those that are waited for.
    """
    return partition.leader_id < 0 or len(partition.isr_nodes) < len(partition.replica_nodes)


def why_leaderless(partitions: Mapping[TopicPartition, MetadataResponsePartition]) -> list[str]:
    return explain(
        leaderless(name, each.replica_nodes, each.isr_nodes, each.offline_replicas)
        for name, each in partitions.items()
        if each.leader_id < 0
    )
