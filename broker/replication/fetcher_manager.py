"""Keeps one fetcher for each broker that leads a partition which this broker follows.

Kafka's class is ReplicaFetcherManager.
"""

from collections.abc import Callable

from broker.replication.fetcher import ReplicaFetcher
from broker.replication.partition import Partition
from controller.metadata.cluster import NO_LEADER


class ReplicaFetcherManager:
    def __init__(self, new_fetcher: Callable[[int], ReplicaFetcher]) -> None:
        """`new_fetcher` makes the fetcher for a source, which is the id of a leading broker."""
        self._new_fetcher = new_fetcher
        self._by_source: dict[int, ReplicaFetcher] = {}
        self._sources: dict[Partition, int] = {}

    def follow(self, partition: Partition) -> None:
        """Fetch a partition from whoever its state now names as its leader, if anyone."""
        source = NO_LEADER if partition.is_leader else partition.state.leader
        former = self._sources.pop(partition, source)
        if former != source and not self._by_source[former].remove(partition):
            self._by_source.pop(former).close()
        if source != NO_LEADER:
            self._sources[partition] = source
            if source not in self._by_source:
                self._by_source[source] = self._new_fetcher(source)
            self._by_source[source].add(partition)
