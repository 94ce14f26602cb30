"""How a search reaches the partitions' leaders, and who scans what it fetches."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from client.network.cluster import ClusterClient
from client.search.scan import ScanOrder, ScanResult
from host import Host
from protocol.names import TopicPartition
from protocol.wire import M, Request

Scanner: TypeAlias = Callable[[ScanOrder], Awaitable[ScanResult]]


class LogAccess(Protocol):
    @property
    def host(self) -> Host: ...

    @property
    def patience_ms(self) -> int:
        """For how long a partition is tried again before a search goes on without it."""

    def leader(self, name: TopicPartition) -> int:
        """Raises KafkaError if the partition has none."""

    def topic_id(self, topic: str) -> bytes:
        """The id that the topic had when the search began."""

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        """Raises OSError if no answer comes."""

    async def recover(self) -> None:
        """Pause after an error, and learn of new leaders."""


@dataclass(eq=False)
class ClusterLogs:
    """The `LogAccess` of a client that has the metadata of the searched topics already."""

    cluster: ClusterClient
    patience_ms: int

    def __post_init__(self) -> None:
        self.host = self.cluster.host
        self._ids = {name: topic.topic_id for name, topic in self.cluster.topics.items()}

    def leader(self, name: TopicPartition) -> int:
        self.cluster.check_not_deleted(name)
        return self.cluster.leader(name)[0]

    def topic_id(self, topic: str) -> bytes:
        return self._ids[topic]

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        return await self.cluster.call(broker_id, request, wait_ms)

    async def recover(self) -> None:
        await self.cluster.recover()
