"""A cluster as a client knows it: its brokers, its leaders, and the ways to reach them.

What it knows may be stale. Whoever meets an error that says so calls `refresh` and tries again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from client.link import DEFAULT_TIMEOUT_MS, Link
from host import Host
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import (
    MetadataRequest,
    MetadataResponse,
    PartitionMetadata,
    TopicMetadata,
    WantedTopic,
)
from protocol.names import TopicPartition
from protocol.wire import M, Request

if TYPE_CHECKING:
    from client.login import Security

T = TypeVar("T")

RETRY_MS = 100

_PASSING = frozenset(
    {
        *(Code.UNKNOWN_TOPIC_OR_PARTITION, Code.UNKNOWN_TOPIC_ID, Code.INCONSISTENT_TOPIC_ID),
        *(Code.LEADER_NOT_AVAILABLE, Code.NOT_LEADER_OR_FOLLOWER, Code.REPLICA_NOT_AVAILABLE),
        *(Code.FENCED_LEADER_EPOCH, Code.UNKNOWN_LEADER_EPOCH, Code.OFFSET_NOT_AVAILABLE),
        *(Code.NOT_ENOUGH_REPLICAS, Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND),
        *(Code.REQUEST_TIMED_OUT, Code.KAFKA_STORAGE_ERROR, Code.NOT_CONTROLLER),
        *(Code.COORDINATOR_LOAD_IN_PROGRESS, Code.COORDINATOR_NOT_AVAILABLE, Code.NOT_COORDINATOR),
        Code.UNSTABLE_OFFSET_COMMIT,
    }
)


def is_passing(error: Exception) -> bool:
    """Whether the same request may succeed later, perhaps at another broker."""
    return error.code in _PASSING if isinstance(error, KafkaError) else isinstance(error, OSError)


def check(code: int, message: str | None = None) -> None:
    if code:
        raise KafkaError(code, message)


class Cluster:
    def __init__(
        self,
        host: Host,
        bootstrap: Sequence[Address],
        client_id: str,
        *,
        request_timeout_ms: int = DEFAULT_TIMEOUT_MS,
        create_topics: bool = False,
        security: "Security | None" = None,
    ) -> None:
        """With `create_topics`, asking for a missing topic lets the brokers create it."""
        if not bootstrap:
            raise ValueError("A client needs the address of at least one broker.")
        self.host = host
        self.request_timeout_ms = request_timeout_ms
        self.brokers: dict[int, Address] = {}
        self.controller_id = -1
        self.topics: dict[str, TopicMetadata] = {}
        self._bootstrap = bootstrap
        self._client_id = client_id
        self._create_topics = create_topics
        self._security = security
        self._wanted: dict[str, None] = {}
        self._partitions: dict[TopicPartition, PartitionMetadata] = {}
        self._links: dict[tuple[Address, str], Link] = {}
        self._turn = host.random.randrange(len(bootstrap))
        self._refreshing = asyncio.Lock()
        self._refreshes = 0  # how many have begun

    def leader(self, name: TopicPartition) -> tuple[int, int]:
        """A partition's leader and leader epoch. Raises KafkaError if none is known."""
        self._wanted[name.topic] = None
        if not (partition := self._partitions.get(name)):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, f"Partition {name} does not exist.")
        if partition.leader_id not in self.brokers:
            raise KafkaError(Code.LEADER_NOT_AVAILABLE, f"Partition {name} has no leader.")
        return partition.leader_id, partition.leader_epoch

    def has_epoch_after(self, name: TopicPartition, leader_epoch: int) -> bool:
        return name in self._partitions and self._partitions[name].leader_epoch > leader_epoch

    def has_leader(self, name: TopicPartition) -> bool:
        return name in self._partitions and self._partitions[name].leader_id in self.brokers

    async def partition_count(self, topic: str) -> int:
        """Raises KafkaError or OSError."""
        if not (known := self.topics.get(topic)) or known.error_code:
            await self.refresh([topic])
        if not (known := self.topics.get(topic)) or known.error_code:
            code = known.error_code if known else Code.UNKNOWN_TOPIC_OR_PARTITION
            raise KafkaError(code, f"Topic {topic!r} is not available.")
        return len(known.partitions)

    async def refresh(self, topics: Iterable[str] = ()) -> None:
        """Ask one broker about these topics and all earlier ones. Callers share a request."""
        self._wanted.update(dict.fromkeys(topics))
        begun = self._refreshes
        async with self._refreshing:
            if self._refreshes == begun:
                self._refreshes += 1
                self._learn(await self.call_any(self._metadata_request()))

    async def canvass(self) -> None:
        """Ask every broker that can be reached, so as to know the newest leaders that any does."""

        async def ask(address: Address) -> None:
            with suppress(OSError, KafkaError):
                self._learn(await self.call_at(address, self._metadata_request()))

        async with self._refreshing:
            await asyncio.gather(*map(ask, self._addresses()))

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        """Raises OSError. `wait_ms` is how long the broker may rightly hold the request."""
        if not (address := self.brokers.get(broker_id)):
            raise ConnectionError(f"broker {broker_id} is not in the cluster")
        return await self.call_at(address, request, wait_ms)

    async def call_any(self, request: Request[M]) -> M:
        """Brokers take turns, so one that is cut off from the rest cannot mislead for long."""
        addresses = self._addresses()
        self._turn += 1
        return await self.call_at(addresses[self._turn % len(addresses)], request)

    async def call_at(self, address: Address, request: Request[M], wait_ms: int = 0) -> M:
        """Each API has its own connection, so that none queues behind a request that waits."""
        key = address, type(request).__name__
        if key not in self._links:
            self._links[key] = Link(self.host, address, self._client_id, None, self._security)
        return await self._links[key].call(request, self.request_timeout_ms + wait_ms)

    async def find_coordinator(self, key: str, key_type: int) -> Address:
        from protocol.messages.coordinator import FindCoordinatorRequest

        request = FindCoordinatorRequest(key=key, key_type=key_type, coordinator_keys=[key])
        response = await self.call_any(request)
        found = response.coordinators[0] if response.coordinators else response
        check(found.error_code, found.error_message)
        return Address(found.host, found.port)

    async def persist(self, attempt: Callable[[], Awaitable[T]], timeout_ms: int) -> T:
        """Repeat an attempt while its errors may pass. After `timeout_ms`, raise the last one."""
        deadline_ms = self.host.clock.monotonic_ms() + timeout_ms
        while True:
            try:
                return await attempt()
            except (OSError, KafkaError) as error:
                if not is_passing(error) or self.host.clock.monotonic_ms() >= deadline_ms:
                    raise
            await self.recover()

    async def recover(self) -> None:
        """What to do between a passing error and the next attempt."""
        await asyncio.sleep(RETRY_MS / 1000)
        try:
            await self.refresh()
        except OSError:
            return  # the next attempt fails too, and another broker is asked

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _addresses(self) -> list[Address]:
        return list(dict.fromkeys((*self._bootstrap, *self.brokers.values())))

    def _metadata_request(self) -> MetadataRequest:
        return MetadataRequest(
            topics=[WantedTopic(name=name) for name in self._wanted],
            allow_auto_topic_creation=self._create_topics,
        )

    def _learn(self, response: MetadataResponse) -> None:
        self.brokers = {b.node_id: Address(b.host, b.port) for b in response.brokers}
        self.controller_id = response.controller_id
        earlier, self._partitions = self._partitions, {}
        for topic in response.topics:
            topic_name = topic.name or ""
            known = self.topics.get(topic_name)
            same_topic = known and known.topic_id == topic.topic_id
            self.topics[topic_name] = topic
            for partition in topic.partitions:
                name = TopicPartition(topic_name, partition.partition_index)
                old = earlier.get(name, partition) if same_topic else partition
                stale = partition.leader_epoch < old.leader_epoch  # the broker lags behind us
                self._partitions[name] = old if stale else partition
