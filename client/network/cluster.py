"""A client's view of a cluster, and its way to each broker. See Kafka's Metadata and NetworkClient.

A client starts with a few bootstrap addresses. It learns the brokers and the partitions' leaders
from the answer to a Metadata request, and that knowledge goes stale. So whoever meets a retriable
error calls `recover` and tries again, or lets `retry` do both. No error tells of added partitions,
so whoever depends on their number calls `refresh_if_old`.

A broker's own metadata may lag too. So an answer with fewer partitions or a lower leader epoch than
an earlier one is believed only once the brokers have kept to it for MAX_LAG_MS.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from client.network.errors import DeletedError, check_response, is_retriable
from client.network.link import DEFAULT_TIMEOUT_MS, BrokerLink
from client.network.login import Security
from common.backoff import SLOW_MS, Backoff
from host import Host
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponse,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from protocol.names import TopicPartition
from protocol.wire import NO_UUID, M, Request

T = TypeVar("T")

METADATA_MAX_AGE_MS = 5000
MAX_LAG_MS = 10_000  # how long brokers are expected to go on giving outdated metadata

_AVOIDED_MS = 2000  # how long `call_any` passes over a broker that has failed
_REFRESH_WAIT_S = 1  # how long `refresh_if_old` waits for its answer


def same_topic(one_id: bytes, other_id: bytes) -> bool:
    """Whether two ids may be those of one topic.

    Brokers before Kafka 2.8 have no topic ids, and their topics get one at an upgrade (KIP-516).
    """
    return one_id == other_id or NO_UUID in (one_id, other_id)


@dataclass(eq=False, repr=False)
class ClusterClient:
    """Sends requests to a cluster's brokers, and keeps track of which of them leads what.

    With `create_topics`, `partition_count` lets the brokers create a missing topic.
    That holds only for a topic that this client has never seen, so a deleted one stays deleted.
    """

    host: Host
    _bootstrap: Sequence[Address]
    _client_id: str
    _: KW_ONLY
    request_timeout_ms: int = DEFAULT_TIMEOUT_MS
    create_topics: bool = False
    security: Security | None = None

    def __post_init__(self) -> None:
        if not self._bootstrap:
            raise ValueError("A client needs the address of at least one broker.")
        self.brokers: dict[int, Address] = {}
        self.controller_id = -1
        self.topics: dict[str, MetadataResponseTopic] = {}
        self._wanted: dict[str, None] = {}  # the topics that each refresh asks about
        self._partitions: dict[TopicPartition, MetadataResponsePartition] = {}
        self._seen_topics: set[str] = set()  # that have had partitions at some time
        # Since when the brokers have left out a known partition, or given it a lower epoch.
        self._doubted_ms: dict[TopicPartition, int] = {}
        self._learned_ms = self._renewed_ms = self.host.clock.monotonic_ms()
        self._backoff = Backoff()
        self._failed_ms = 0
        self._renewal: asyncio.Task[None] | None = None
        self._links: dict[tuple[Address, str], BrokerLink] = {}
        self._turn = self.host.random.randrange(len(self._bootstrap))  # whom `call_any` asks next
        self._avoided: dict[Address, int] = {}  # whom it passes over, and until when
        self._refreshing = asyncio.Lock()
        self._refreshes = 0  # how many have begun, by which concurrent callers share one

    def leader(self, name: TopicPartition) -> tuple[int, int]:
        """A partition's leader and leader epoch. Raises KafkaError if none is known."""
        self._wanted[name.topic] = None
        if not (partition := self._partitions.get(name)):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, f"Partition {name} does not exist.")
        if partition.leader_id not in self.brokers:
            raise KafkaError(Code.LEADER_NOT_AVAILABLE, f"Partition {name} has no leader.")
        return partition.leader_id, partition.leader_epoch

    def has_epoch_after(self, name: TopicPartition, leader_epoch: int) -> bool:
        """Whether the partition is known to have had an election since this leader epoch."""
        return name in self._partitions and self._partitions[name].leader_epoch > leader_epoch

    def has_leader(self, name: TopicPartition) -> bool:
        return name in self._partitions and self._partitions[name].leader_id in self.brokers

    def check_not_deleted(self, name: TopicPartition) -> None:
        """Raise DeletedError if the brokers have long been saying that the partition is gone."""
        if name not in self._partitions:
            for each in name._replace(partition=0), name:
                if each not in self._partitions and self._has_long_been_doubted(each):
                    raise DeletedError(each)

    async def check_still_leads(self, name: TopicPartition, leader_epoch: int) -> None:
        """Raise NOT_LEADER_OR_FOLLOWER if any broker knows of a later leader than this one."""
        await self.refresh_from_all()
        if self.has_epoch_after(name, leader_epoch):
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)

    async def partition_count(self, topic: str) -> int:
        """How many partitions a topic has. Raises KafkaError or OSError after one attempt."""
        if not (known := self.topics.get(topic)) or known.error_code:
            if self.create_topics and topic not in self._seen_topics:
                await self.call_any(MetadataRequest(topics=[MetadataRequestTopic(name=topic)]))
            await self.refresh([topic])
        if not (known := self.topics.get(topic)) or known.error_code:
            code = known.error_code if known else Code.UNKNOWN_TOPIC_OR_PARTITION
            raise KafkaError(code, f"Topic {topic!r} is not available.")
        return len(known.partitions)

    async def refresh(self, topics: Iterable[str] = ()) -> None:
        """Ask one broker about these topics and all earlier ones.

        Callers that wait while a request is under way share the next one.
        """
        self._wanted.update(dict.fromkeys(topics))
        begun = self._refreshes
        async with self._refreshing:
            if self._refreshes == begun:
                self._refreshes += 1
                self._learn(await self.call_any(self._metadata_request()))

    async def refresh_if_old(self) -> None:
        """Refresh if the metadata is older than METADATA_MAX_AGE_MS.

        This neither fails nor waits for long, since what is known will do if a broker is silent.
        """

        async def renew() -> None:
            with suppress(OSError, KafkaError):
                await self.refresh()

        now_ms = self.host.clock.monotonic_ms()
        is_old = now_ms - max(self._learned_ms, self._renewed_ms) >= METADATA_MAX_AGE_MS
        if is_old and (not self._renewal or self._renewal.done()):
            self._renewed_ms, self._renewal = now_ms, self.host.tasks.spawn(renew())
            await asyncio.wait([self._renewal], timeout=_REFRESH_WAIT_S)

    async def refresh_from_all(self) -> None:
        """Ask every broker that can be reached, to learn the newest leaders that any knows."""

        async def ask(address: Address) -> None:
            with suppress(OSError, KafkaError):
                self._learn(await self.call_at(address, self._metadata_request()))

        async with self._refreshing:
            await asyncio.gather(*map(ask, self._addresses()))

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        """Send a request to one broker. Raises OSError if no answer comes.

        `wait_ms` is how long the broker may rightly hold the request. It is added to the timeout.
        """
        if not (address := self.brokers.get(broker_id)):
            raise ConnectionError(f"broker {broker_id} is not in the cluster")
        return await self.call_at(address, request, wait_ms)

    async def call_any(self, request: Request[M]) -> M:
        """Send a request that any broker can answer.

        The brokers take turns, so one that is cut off from the rest cannot mislead for long. One
        that has just failed sits out, or a series of calls could meet it again at every retry.
        """
        addresses, now_ms = self._addresses(), self.host.clock.monotonic_ms
        self._avoided = {at: ms for at, ms in self._avoided.items() if now_ms() < ms}
        for _ in addresses:
            self._turn += 1
            if (address := addresses[self._turn % len(addresses)]) not in self._avoided:
                break
        else:
            self._avoided = {}
            self._turn += 1
            address = addresses[self._turn % len(addresses)]
        try:
            return await self.call_at(address, request)
        except OSError:
            self._avoided[address] = now_ms() + _AVOIDED_MS
            raise

    async def call_at(self, address: Address, request: Request[M], wait_ms: int = 0) -> M:
        """Send a request to an address.

        A broker answers a connection's requests in order. So each API has a connection of its own,
        and no request queues behind a fetch that waits.
        """
        key = address, type(request).__name__
        if key not in self._links:
            self._links[key] = BrokerLink(self.host, address, self._client_id, None, self.security)
        return await self._links[key].call(request, self.request_timeout_ms + wait_ms)

    async def find_coordinator(self, key: str, key_type: int) -> Address:
        """Make one attempt to find the broker in charge of a group or of a transactional id."""
        request = FindCoordinatorRequest(key=key, key_type=key_type, coordinator_keys=[key])
        response = await self.call_any(request)
        check_response(response)
        found = response.coordinators[0] if response.coordinators else response
        return Address(found.host, found.port)

    async def retry(self, attempt: Callable[[], Awaitable[T]], timeout_ms: int) -> T:
        """Repeat an attempt while its errors are retriable, and for at most `timeout_ms`.

        Then the last error is raised.
        """
        deadline_ms = self.host.clock.monotonic_ms() + timeout_ms
        while True:
            try:
                return await attempt()
            except (OSError, KafkaError) as error:
                if not is_retriable(error) or self.host.clock.monotonic_ms() >= deadline_ms:
                    raise
            await self.recover()

    async def recover(self) -> None:
        """Back off and refresh the metadata. Call this between an error and the next attempt."""
        now_ms = self.host.clock.monotonic_ms()
        if now_ms - self._failed_ms > SLOW_MS:  # all went well for a while, so this is a new outage
            self._backoff.reset()
        self._failed_ms = now_ms
        await self._backoff.wait()
        with suppress(OSError):  # the next attempt then fails too, and another broker is asked
            await self.refresh()

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _addresses(self) -> list[Address]:
        return list(dict.fromkeys((*self._bootstrap, *self.brokers.values())))

    def _metadata_request(self) -> MetadataRequest:
        return MetadataRequest(
            topics=[MetadataRequestTopic(name=name) for name in self._wanted],
            allow_auto_topic_creation=False,
        )

    def _learn(self, response: MetadataResponse) -> None:
        self.brokers = {b.node_id: Address(b.host, b.port) for b in response.brokers}
        self.controller_id = response.controller_id
        self._learned_ms = self.host.clock.monotonic_ms()
        for topic in response.topics:
            self._learn_topic(topic.name or "", topic)
        if response.controller_id < 0:  # a broker that has just started knows no topic
            self._doubted_ms = {}

    def _learn_topic(self, topic_name: str, topic: MetadataResponseTopic) -> None:
        """Take in one topic's metadata, but doubt whatever looks older than what is known.

        A partition is doubted if it is missing or has a lower leader epoch than before. As long as
        the topic is the same one, its old state is then kept, until the doubt has lasted for
        MAX_LAG_MS.
        """
        known = self.topics.get(topic_name, topic)
        is_same = known.topic_id == topic.topic_id and bool(topic.partitions)
        given = {each.partition_index: each for each in topic.partitions}
        if given:
            self._seen_topics.add(topic_name)
        self.topics[topic_name] = topic
        for index in sorted({*given, *(each.partition_index for each in known.partitions), 0}):
            name = TopicPartition(topic_name, index)
            old, new = self._partitions.pop(name, None), given.get(index)
            is_behind = not new or (is_same and old and new.leader_epoch < old.leader_epoch)
            if not is_behind or topic.error_code not in (0, Code.UNKNOWN_TOPIC_OR_PARTITION):
                self._doubted_ms.pop(name, None)
            else:
                if topic_name in self._seen_topics:
                    self._doubted_ms.setdefault(name, self._learned_ms)
                if is_same and not self._has_long_been_doubted(name):
                    if not new:
                        self.topics[topic_name] = known
                    new = old
            if new:
                self._partitions[name] = new

    def _has_long_been_doubted(self, name: TopicPartition) -> bool:
        return self._learned_ms - self._doubted_ms.get(name, self._learned_ms) >= MAX_LAG_MS
