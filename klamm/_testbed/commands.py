"""The commands that a test can send. Arguments and results are JSON, with bytes in hexadecimal.

Every test waits for this module's imports, so a command that few tests use imports its own code.
"""

import asyncio
import gc
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from client.admin.admin import Admin
from client.consumer.consumer import Consumer
from client.network.cluster import ClusterClient
from client.producer.partitioner import partition_of
from client.producer.producer import Outgoing, Producer
from controller.metadata.cluster import NO_LEADER, PartitionInfo
from klamm._testbed.brokers import HostedBroker, HostedCluster, until
from klamm._testbed.errors import MistakeError, UnableError
from klamm._testbed.faults import Faults
from klamm._testbed.security import HostedSecurity
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import OFFSETS_TOPIC, TopicPartition

if TYPE_CHECKING:
    from klamm._testbed.schema_registry import HostedRegistry

_RETRYING_MS = 10_000
_CLOSING_S = 0.1  # for how long a reset waits for the connections of clients that are closing


class Commands:
    """Each public method is a command. `klamm/testing/_brokers.py` describes what they do."""

    _brokers: HostedCluster
    _faults: Faults

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._round_robin: defaultdict[str, count[int]] = defaultdict(count)  # by topic
        self._registries: dict[str, HostedRegistry] = {}  # by URL
        self._first_acls: list[dict[str, Any]] = []

    # Brokers

    async def open(
        self,
        count: int,
        properties: dict[str, str],
        acls: list[dict[str, Any]] | None,
        **logins: Any,
    ) -> list[str]:
        security = HostedSecurity(self._directory, has_acls=acls is not None, **logins)
        self._first_acls = acls or []
        self._faults = Faults(lambda: self._brokers.topic_names(), bool(security.passwords))
        self.fail = self._faults.fail
        self.drop = self._faults.drop
        self.delay = self._faults.delay
        self.clear_faults = self._faults.clear
        self._brokers = HostedCluster(
            count, properties, self._directory, security, self._faults.intercept
        )
        await self._brokers.start()
        await self._add_first_acls()
        gc.freeze()
        return [str(broker.address) for broker in self._brokers.all]

    async def reset(self, keep_clients: list[str]) -> list[str]:
        """Return the ids of the clients that were still connected, apart from `keep_clients`."""
        clients, delayed = self._brokers.clients, self._faults.delayed
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                await until(lambda: clients.connected(delayed) <= set(keep_clients))
        left_over = clients.connected(delayed).difference(keep_clients)
        await self._faults.clear()
        self._round_robin.clear()
        for registry in self._registries.values():
            await registry.stop()
        await self._brokers.start_afresh()
        await self._add_first_acls()
        for registry in self._registries.values():
            await registry.start()
        return sorted(left_over)

    async def stop(self, broker_id: object) -> None:
        broker = await self._prepare_to_lose(broker_id)
        await broker.stop(hand_over=len(self._brokers.running()) > 1)
        await self._brokers.settle()

    async def crash(self, broker_id: object) -> None:
        broker = await self._prepare_to_lose(broker_id)
        await broker.crash()
        await self._brokers.settle()

    async def restart(self, broker_id: object) -> None:
        broker = self._brokers.get(broker_id)
        if broker.running:
            await self.stop(broker_id)
        await broker.start()
        await self._brokers.settle()
        if self._brokers.clock.ahead_ms:  # it may have missed a jump
            await self.advance_clock(0, silent=False)

    async def _prepare_to_lose(self, broker_id: object) -> HostedBroker:
        """Return a broker, once the cluster can do without it."""
        broker = self._brokers.get(broker_id)
        if not broker.running:
            raise UnableError(f"Broker {broker.id} is not running.")
        # Create the internal topics now if they could not be created with one broker less.
        for name, topic in self._brokers.config.internal_topics.items():
            needs_all = topic.replication_factor == len(self._brokers.running()) > 1
            if needs_all and name not in broker.metadata.topics:
                await self._create(name, topic.partitions, topic.replication_factor, topic.settings)
        if len(self._brokers.running()) == 2:
            await self._brokers.await_high_watermarks(broker)
        self._brokers.clients.note_broker_end(broker.address)
        self._brokers.clock.note_ends(broker.wiring.logs.all())
        return broker

    # Time

    async def advance_clock(self, step_ms: int, silent: list[str] | bool) -> None:
        from klamm._testbed.ageing import Ageing

        await Ageing(self._brokers, silent).advance(step_ms)

    async def now_ms(self) -> int:
        return self._brokers.clock.now_ms()

    # Security

    async def client(
        self, user: str | None, mechanism: str | None, password: str | None
    ) -> dict[str, object]:
        servers = ",".join(str(broker.address) for broker in self._brokers.all)
        return self._brokers.security.client(servers, user, mechanism, password)

    async def change_acls(self, acls: list[dict[str, Any]], add: bool) -> None:
        from klamm._testbed.acls import change_acls, parse_acls

        await change_acls(self._brokers, parse_acls(acls, self._brokers.security), add=add)

    async def _add_first_acls(self) -> None:
        if self._first_acls:
            await self.change_acls(self._first_acls, add=True)

    # Schema registries

    async def open_registry(self, properties: dict[str, str]) -> str:
        from klamm._testbed.schema_registry import HostedRegistry

        self._brokers.metadata()
        registry = HostedRegistry(self._brokers, properties)
        url = await registry.start()
        self._registries[url] = registry
        return url

    async def close_registry(self, url: str) -> None:
        if registry := self._registries.pop(url, None):
            await registry.stop()

    # Topics

    async def create_topic(
        self, topic: str, partitions: int | None, replicas: int | None, config: dict[str, str]
    ) -> None:
        if not await self._create(topic, partitions or -1, replicas or -1, config):
            raise UnableError(f"The topic {topic!r} exists already.")

    async def delete_topic(self, topic: str) -> bool:
        if not self._partition_count(topic):
            return False
        old_id = self._brokers.metadata().topics[topic].id
        async with self._client() as cluster:
            await Admin(cluster, _RETRYING_MS).delete_topic(topic)
        await self._brokers.settle(lambda metadata: old_id not in metadata.names)
        self._round_robin.pop(topic, None)
        return True

    async def leader(self, topic: str, partition: int) -> int:
        return self._partition_with_leader(topic, partition).leader

    async def move_leader(self, topic: str, partition: int, to: object) -> int:
        """Make the new leader the preferred replica, and then ask for a preferred election."""
        from client.admin.reassignments import elect_leaders, move

        await self._brokers.settle()
        state = self._partition_with_leader(topic, partition)
        name, at = TopicPartition(topic, partition), list(state.replicas).index(state.leader)
        others = [r for r in (*state.replicas[at + 1 :], *state.replicas[:at]) if r in state.isr]
        if to is None and not others:
            raise UnableError(f"No other replica of {name} is in sync.")
        target = others[0] if to is None else self._brokers.get(to).id
        if target not in state.isr:
            raise UnableError(f"Broker {target} has no replica of {name} that is in sync.")
        at = list(state.replicas).index(target)
        order = [*state.replicas[at:], *state.replicas[:at]]
        async with self._client() as cluster:
            admin = Admin(cluster, _RETRYING_MS)
            await move(admin, {name: order})
            await elect_leaders(admin, [name], unclean=False)
        await self._brokers.settle(
            lambda metadata: metadata.topics[topic].partitions[partition].leader == target
        )
        return target

    async def _create(
        self, topic: str, partitions: int, replicas: int, config: dict[str, str]
    ) -> bool:
        async with self._client() as cluster:
            admin = Admin(cluster, _RETRYING_MS)
            created = await admin.create_topic(topic, partitions, replicas, config)
        await self._brokers.settle(lambda metadata: topic in metadata.topics)
        return created

    def _partition_count(self, topic: str) -> int:
        known = self._brokers.metadata().topics.get(topic)
        return len(known.partitions) if known else 0

    def _partition_with_leader(self, topic: str, partition: int) -> PartitionInfo:
        if not (partitions := self._partition_count(topic)):
            raise UnableError(f"There is no topic {topic!r}.")
        if not (state := self._brokers.metadata().find(topic, partition)):
            last = partitions - 1
            raise MistakeError(f"The topic {topic!r} has partitions 0 to {last}, not {partition}.")
        if state.leader == NO_LEADER:
            replicas = ", ".join(map(str, state.replicas))
            raise UnableError(f"{topic}-{partition} has no leader; its brokers are {replicas}.")
        return state

    # Records and offsets

    async def produce(
        self,
        topic: str,
        values: list[str | None],
        key: str | None,
        headers: list[tuple[str, str | None]],
        partition: int | None,
        timestamp_ms: int | None,
    ) -> None:
        if not self._partition_count(topic):
            await self._create(topic, -1, -1, {})
        partitions, turn = self._partition_count(topic), self._round_robin[topic]
        if partition is None and key is not None:
            partition = partition_of(bytes.fromhex(key), partitions)
        places = [next(turn) % partitions if partition is None else partition for _ in values]
        for place in set(places):
            self._partition_with_leader(topic, place)
        pairs = [(bytes.fromhex(name), _bytes(data)) for name, data in headers]
        records = [
            Outgoing(_bytes(value), _bytes(key), place, pairs, timestamp_ms)
            for value, place in zip(values, places, strict=True)
        ]
        async with self._client() as cluster:
            producer = Producer(cluster, batch_bytes=16 << 10, delivery_timeout_ms=_RETRYING_MS)
            await (await producer.send_all(topic, records))

    async def read(
        self, topic: str, positions: list[int], required: bool
    ) -> tuple[list[object], list[int]]:
        """Return the records from each partition's position on, and the positions after them."""
        names = [TopicPartition(topic, index) for index in range(self._partition_count(topic))]
        if required:
            for index in range(len(names)):
                self._partition_with_leader(topic, index)
        if not names:
            return [], []
        rows: list[object] = []
        async with self._client() as cluster:
            admin, consumer = Admin(cluster, _RETRYING_MS), Consumer(cluster, read_committed=True)
            reached = await admin.list_offsets(names, EARLIEST)
            reached.update(zip(names, positions, strict=False))
            ends = await admin.list_offsets(names, LATEST, read_committed=True)
            consumer.assign({name: at for name, at in reached.items() if at < ends[name]})
            while any(at < ends[name] for name, at in consumer.positions.items()):
                for (_, index), records in (await consumer.poll(_RETRYING_MS)).items():
                    for offset, timestamp, key, value, headers in records:
                        pairs = [(n.decode(errors="replace"), _hex(data)) for n, data in headers]
                        rows.append((index, offset, timestamp, _hex(key), _hex(value), pairs))
        return rows, list((reached | consumer.positions).values())

    async def committed(self, group: str) -> list[tuple[str, int, int]]:
        from client.admin.share_groups import ShareGroupAdmin

        if not self._partition_count(OFFSETS_TOPIC):
            return []
        async with self._client() as cluster:
            if offsets := await Admin(cluster, _RETRYING_MS).fetch_offsets(group):
                return [(*name, found.offset) for name, found in sorted(offsets.items())]
            shared = await ShareGroupAdmin(cluster, group, _RETRYING_MS).offsets()
        return [(*name, found.start) for name, found in sorted(shared.items())]

    async def lag(self, group: str) -> list[tuple[str, int, int]]:
        from client.survey.client_survey import lag_of

        if not self._partition_count(OFFSETS_TOPIC):
            return []
        async with self._client() as cluster:
            found = await lag_of(cluster, group, _RETRYING_MS)
        lags = [(*name, at.lag) for name, at in sorted(found.items()) if at.lag is not None]
        if len(lags) < len(found):
            raise UnableError(f"A partition that the group {group!r} reads has no leader.")
        return lags

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[ClusterClient]:
        """Make a client for one command, so that it has no stale metadata."""
        self._brokers.metadata()
        cluster = self._brokers.new_client(self._brokers.running())
        try:
            yield cluster
        finally:
            cluster.close()
            await cluster.host.tasks.close()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)


def _hex(data: bytes | None) -> str | None:
    return None if data is None else data.hex()
