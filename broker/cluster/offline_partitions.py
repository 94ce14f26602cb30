"""Says in the broker's log why partitions have no leader, and what would give them one."""

import asyncio
import logging

from broker.cluster.metadata_cache import MetadataCache
from client.admin.leaderless import explain, leaderless
from controller.metadata.cluster import NO_LEADER
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_GRACE_MS = 1000  # most partitions that lose their leader have another by then


async def report_leaderless(metadata: MetadataCache, updated: asyncio.Event) -> None:
    """Log each new reason once. `updated` is set whenever the metadata cache has changed."""
    reported: list[str] = []
    while await updated.wait():
        await asyncio.sleep(_GRACE_MS / 1000)
        updated.clear()
        sentences = _explain(metadata)
        for sentence in sentences:
            if sentence not in reported:
                log.warning("%s", sentence)
        if reported and not sentences:
            log.info("Every partition has a leader again")
        reported = sentences


def _explain(metadata: MetadataCache) -> list[str]:
    found = [
        leaderless(
            TopicPartition(name, index),
            state.replicas,
            state.isr,
            [r for r in state.replicas if r not in metadata.brokers or r in state.offline_replicas],
        )
        for name, topic in metadata.topics.items()
        for index, state in topic.partitions.items()
        if state.leader == NO_LEADER
    ]
    return explain(each for each in found if each.awaited)
