"""The client of a command, which fails sooner than others because someone is waiting for it.

A lasting client retries for minutes. This one gives up at once on an address that cannot be right,
and after `timeout_ms` on one that may come back. Its error says which address it was.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from client.admin import leaderless
from client.admin.admin import Admin
from client.network.cluster import ClusterClient
from client.network.config import ClientConfig, read_security
from host import Host
from host.network import Address
from klamm.cli.admin import failures
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponse,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from protocol.names import TopicPartition
from protocol.wire import M, Request

_SAME_OUTAGE_MS = 2000  # failures that are further apart are not counted together


class Selection(NamedTuple):
    """A topic that the user has named, perhaps with some of its partitions."""

    topic: str
    partitions: list[int] | None = None  # None for all


def is_awaited(topic: MetadataResponseTopic) -> bool:
    """Whether a topic is still being created, as by `klamm serve --topic`."""
    return topic.error_code == Code.LEADER_NOT_AVAILABLE and not topic.partitions


def why_leaderless(partitions: Mapping[TopicPartition, MetadataResponsePartition]) -> list[str]:
    return leaderless.explain(
        leaderless.leaderless(name, each.replica_nodes, each.isr_nodes, each.offline_replicas)
        for name, each in partitions.items()
        if each.leader_id < 0
    )


class CommandClient(ClusterClient):
    def __init__(self, host: Host, config: ClientConfig, timeout_ms: int) -> None:
        super().__init__(
            host,
            config.bootstrap_servers,
            config.client_id or "klamm-cli",
            request_timeout_ms=config.request_timeout_ms,
            security=read_security(host, config),
        )
        self.timeout_ms = timeout_ms
        self.admin = Admin(self, timeout_ms)
        self.reached = self._bootstrap[0]  # where questions go that any broker can answer
        self._answered: set[Address] = set()
        self._outages: dict[Address | None, tuple[int, int]] = {}  # first and last failure, in ms

    async def connect(self) -> MetadataResponse:
        """Find a bootstrap address that answers, and learn the brokers from it."""
        self.reached, response = await self._first_answer(self._bootstrap)
        self._learn(response)
        return response

    async def greet(self, address: Address) -> MetadataResponse:
        """Make one attempt to get metadata from one address. Raises OSError or KafkaError."""
        response = await super().call_at(address, MetadataRequest(topics=[]))
        self._answered.add(address)
        return response

    async def call_any(self, request: Request[M]) -> M:
        """Ask the broker that was reached last. If it fails, find another for the next attempt."""
        begun_ms = self.host.clock.monotonic_ms()
        try:
            return await super().call_at(self.reached, request)
        except OSError as error:
            try:
                self.reached, _ = await self._first_answer(
                    [*self._bootstrap, *self.brokers.values()]
                )
            except CommandError:
                if self._has_lasted(None, begun_ms):
                    raise
            raise ConnectionError(_cannot_reach(self.reached, error)) from None

    async def call_at(self, address: Address, request: Request[M], wait_ms: int = 0) -> M:
        """Send a request. A failure ends the command if it lasts, or if no broker is reachable."""
        begun_ms = self.host.clock.monotonic_ms()
        try:
            response = await super().call_at(address, request, wait_ms)
        except OSError as error:
            sentence = _cannot_reach(address, error)
            ids = [broker_id for broker_id, known in self.brokers.items() if known == address]
            if ids and address not in self._answered:
                fault = f"cannot be reached from here ({failures.reason(error)})"
                sentence = failures.misadvertised(ids[0], address, fault, self.reached)
            if self._has_lasted(address, begun_ms) or not await self._any_is_well_advertised():
                raise CommandError(sentence, ExitStatus.UNREACHABLE) from None
            raise ConnectionError(sentence) from None
        self._answered.add(address)
        self._outages.pop(address, None)
        return response

    async def describe(self, names: Sequence[str] = ()) -> dict[str, MetadataResponseTopic]:
        """The metadata of these topics, which must exist, or by default of all. Sorted by name."""
        wanted = [MetadataRequestTopic(name=name) for name in dict.fromkeys(names)]
        request = MetadataRequest(topics=wanted or None, allow_auto_topic_creation=False)

        async def attempt() -> MetadataResponse:
            response = await self.call_any(request)
            if names and any(map(is_awaited, response.topics)):
                raise KafkaError(Code.LEADER_NOT_AVAILABLE)
            return response

        response = await self.retry(attempt, self.timeout_ms)
        topics = {topic.name or "": topic for topic in response.topics if not is_awaited(topic)}
        for name, topic in topics.items():
            if topic.error_code in (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.INVALID_TOPIC_EXCEPTION):
                raise failures.missing("Topic", name)
            if topic.error_code not in (0, Code.LEADER_NOT_AVAILABLE):
                raise failures.explain(KafkaError(topic.error_code), name)
        return dict(sorted(topics.items()))

    async def select(
        self, selections: Sequence[Selection] = ()
    ) -> dict[TopicPartition, MetadataResponsePartition]:
        """The metadata of these partitions, which must exist, or by default of all. Sorted."""
        topics = await self.describe([each.topic for each in selections])
        chosen = {}
        for topic, indexes in selections or map(Selection, topics):
            known = {each.partition_index: each for each in topics[topic].partitions}
            for name in (TopicPartition(topic, index) for index in indexes or known):
                if name.partition not in known:
                    raise failures.missing("Partition", name)
                chosen[name] = known[name.partition]
        return dict(sorted(chosen.items()))

    async def _first_answer(self, addresses: Iterable[Address]) -> tuple[Address, MetadataResponse]:
        """Ask all the addresses at once and take the first answer, so no silent one delays it."""
        errors: dict[Address, OSError | KafkaError] = {}

        async def visit(address: Address) -> tuple[Address, MetadataResponse] | None:
            try:
                return address, await self.greet(address)
            except (OSError, KafkaError) as error:
                errors[address] = error
                return None

        visits = [self.host.tasks.spawn(visit(address)) for address in dict.fromkeys(addresses)]
        try:
            for next_one in asyncio.as_completed(visits):
                if answer := await next_one:
                    return answer
        finally:
            for each in visits:
                each.cancel()
        causes = []
        for address, error in errors.items():
            if isinstance(error, KafkaError):
                raise error
            hint = "; check security.protocol" if isinstance(error, ConnectionResetError) else ""
            causes.append(f"{address} ({failures.reason(error)}{hint})")
        raise CommandError(
            f"Cannot reach a broker at {' or '.join(causes)}.", ExitStatus.UNREACHABLE
        )

    async def _any_is_well_advertised(self) -> bool:
        """Whether any broker can be reached at the address that it advertises."""
        if self._answered.isdisjoint(self.brokers.values()):
            try:
                await self._first_answer(self.brokers.values())
            except CommandError:
                return False
        return True

    def _has_lasted(self, address: Address | None, begun_ms: int) -> bool:
        """Count a failure of one address, or with None of all, and say if it is time to give up."""
        now_ms = self.host.clock.monotonic_ms()
        first_ms, latest_ms = self._outages.get(address, (begun_ms, begun_ms))
        if begun_ms - latest_ms > _SAME_OUTAGE_MS:
            first_ms = begun_ms
        self._outages[address] = first_ms, now_ms
        return now_ms - first_ms >= self.timeout_ms


def _cannot_reach(address: Address, error: OSError) -> str:
    return f"Cannot reach the broker at {address} ({failures.reason(error)})."
