"""Says in the broker's log why partitions have no leader, and what would give them one."""

import asyncio
import logging

from broker.cluster.metadata_cache import MetadataCache
from client.admin.leaderless import LeaderlessSummary, leaderless
from controller.metadata.cluster import NO_LEADER
from host.time_slice import sliced
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_GRACE_MS = 1000  # most partitions that lose their leader have another by then


async def report_leaderless(metadata: MetadataCache, updated: asyncio.Event) -> None:
    """Log each new reason once. `updated` is set whenever the metadata cache has changed."""
    reported: list[str] = []
    while await updated.wait():
        await asyncio.sleep(_GRACE_MS / 1000)
        updated.clear()
        sentences = await _explain(metadata)
        for sentence in sentences:
            if sentence not in reported:
                log.warning("%s", sentence)
        if reported and not sentences:
            log.info("Every partition has a leader again")
        reported = sentences


async def _explain(metadata: MetadataCache) -> list[str]:
    summary = LeaderlessSummary()
    async for name, topic in sliced(metadata.topics.copy().items()):
        states = [state for state in topic.partitions.values() if state.leader == NO_LEADER]
        async for state in sliced(states):
            offline = state.offline_replicas
            away = [r for r in state.replicas if r not in metadata.brokers or r in offline]
            partition = TopicPartition(name, state.partition_index)
            if (found := leaderless(partition, state.replicas, state.isr, away)).awaited:
                summary.add(found)
    return summary.sentences()
