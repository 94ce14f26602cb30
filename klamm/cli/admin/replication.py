"""Which partitions have replicas that are behind."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from client.admin.reassignments import list_moves, replicas_due
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError
from protocol.errors import KafkaError
from protocol.messages.metadata import MetadataResponsePartition
from protocol.names import TopicPartition


def is_behind(partition: MetadataResponsePartition) -> bool:
    """Whether a partition has a leader, and a replica that is out of sync with it."""
    return partition.leader_id >= 0 and len(partition.isr_nodes) < len(partition.replica_nodes)


async def under_replicated(
    brokers: CommandClient, partitions: Mapping[TopicPartition, MetadataResponsePartition]
) -> set[TopicPartition]:
    """Those with a leader and too few replicas in sync, as the console and the metrics count.

    A replica that a reassignment has yet to fill counts only if the controller does not tell of
    reassignments, which takes Describe on the cluster.
    """
    short = {name: each for name, each in partitions.items() if is_behind(each)}
    adding: dict[TopicPartition, Sequence[int]] = {}
    with suppress(CommandError, KafkaError, OSError):
        moves = await list_moves(brokers.admin) if short else {}
        adding = {name: move.adding_replicas for name, move in moves.items()}
    return {
        name
        for name, each in short.items()
        if len(each.isr_nodes) < replicas_due(each.replica_nodes, adding.get(name, ()))
    }
