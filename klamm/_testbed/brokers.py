"""A test's brokers, which share one process and one metadata store in memory."""

import asyncio
import logging
import shutil
import socket
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from broker.cluster.metadata_cache import MetadataCache
from broker.config.broker_config import BrokerConfig
from broker.network.dispatch import Interceptor
from broker.network.request_context import Handler
from broker.node import BrokerNode
from broker.wiring import Wiring
from client.network.cluster import ClusterClient
from common.settings import MAX_LONG, suggestion
from controller.metadata import bootstrap
from controller.metadata.cluster import NO_LEADER
from controller.metadata.entities import user_entity
from controller.store.embedded import EmbeddedStore
from host.network import Address
from host.real import real_host
from klamm._testbed.clients import OWN_CLIENT_ID, SeenClients, for_clients
from klamm._testbed.clock import MovableClock
from klamm._testbed.errors import MistakeError, UnableError
from klamm._testbed.incarnation import Incarnation
from klamm._testbed.security import HostedSecurity
from klamm.cli import log_format
from klamm.cli.registered_schemas import open_schemas

log = logging.getLogger(__name__)

POLL_S = 0.003
_HIGH_WATERMARK_WAIT_S = 5
_DEFAULTS = {
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "log.flush.interval.messages": str(MAX_LONG),  # a test's data need not survive a power loss
}
_CLUSTER_DEFAULTS = {
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "auto.leader.rebalance.enable": "false",
    "replica.fetch.backoff.ms": "50",
    "replica.fetch.wait.max.ms": "100",
}
# The properties that a test may not set.
_OURS = (
    *("broker.id", "node.id", "log.dirs", "log.dir", "zookeeper.connect"),
    *("listeners", "advertised.listeners", "listener.security.protocol.map"),
)

_log_prefix = ContextVar("log_prefix", default="")  # tasks and callbacks inherit it


async def until(reached: Callable[[], bool]) -> None:
    """Wait for a condition. A command's own timeout ends the wait."""
    while not reached():
        await asyncio.sleep(POLL_S)


@dataclass(eq=False, repr=False)
class HostedBroker:
    """One broker of a test. Its ports and its directory stay the same when it is restarted."""

    id: int
    _properties: dict[str, str]
    _listeners: Sequence[str]
    _new_incarnation: Callable[[], Incarnation]
    _intercept: Interceptor

    def __post_init__(self) -> None:
        self.running = False
        self._addresses = dict.fromkeys(self._listeners, Address("127.0.0.1", 0))
        self._properties = {**self._properties, "broker.id": str(self.id)}
        self._placeholders: list[socket.socket] = []

    @property
    def address(self) -> Address:
        """Where the test's clients connect."""
        return self._addresses[self._listeners[0]]

    @property
    def own_address(self) -> Address:
        """Where the test's commands connect."""
        return self._addresses[self._listeners[-1]]

    @property
    def wiring(self) -> Wiring:
        return self._node.wiring

    @property
    def metadata(self) -> MetadataCache:
        return self._node.wiring.metadata

    def high_watermarks(self) -> dict[tuple[str, int], int]:
        held = self._node.wiring.replicas.partitions
        return {name: partition.log.offsets.high_watermark for name, partition in held.items()}

    def has_caught_up(self) -> bool:
        """Say whether its new leaderships show consumers all that was committed before them.

        A new leader's high watermark lags until its in-sync followers have fetched from it.
        """
        return all(
            led.log.offsets.high_watermark >= led.isr.epoch_start_offset
            or follower.end_offset >= led.isr.epoch_start_offset
            for led in self._node.wiring.replicas.partitions.values()
            if led.is_leader
            for replica, follower in led.isr.followers.items()
            if replica in led.isr.members
        )

    async def start(self, scram_users: Mapping[str, str] | None = None) -> None:
        listeners = ",".join(f"{name}://{at}" for name, at in self._addresses.items())
        config = BrokerConfig(self._properties | {"listeners": listeners})
        self._incarnation = self._new_incarnation()
        self._node = BrokerNode(
            self._incarnation.host,
            config,
            self._incarnation,
            self._intercept,
            open_schemas=open_schemas,
        )
        while self._placeholders:
            self._placeholders.pop().close()
        try:
            await self._with_log_prefix(self._start(scram_users))
        except BaseException:
            await self._node.stop()
            await self._end()
            raise
        self.running = True

    async def stop(self, *, hand_over: bool) -> None:
        try:
            await self._with_log_prefix(self._node.stop(hand_over=hand_over))
        finally:
            await self._end()
        log.info("Broker %d has stopped", self.id)

    async def crash(self) -> None:
        log.info("Broker %d crashes", self.id)
        if self._node.http:
            self._node.http.close()
        await self._end()

    async def _start(self, scram_users: Mapping[str, str] | None) -> None:
        await self._node.start(scram_users=scram_users)
        self._addresses = dict(self._node.listeners.addresses)
        log.info("Ready on %s", self.address)

    async def _end(self) -> None:
        self.running = False
        await self._incarnation.revoke()
        # Bound but not listening: clients are refused, and no other test is given the port.
        for address in self._addresses.values():
            self._placeholders.append(placeholder := socket.socket())
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind(address)

    async def _with_log_prefix(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` so that its log lines, and those of all that it starts, name this broker."""
        token = _log_prefix.set(f"[broker {self.id}] ")
        try:
            await work
        finally:
            _log_prefix.reset(token)


class HostedCluster:
    """All the brokers of one test."""

    def __init__(
        self,
        count: int,
        given: Mapping[str, str],
        directory: str,
        security: HostedSecurity,
        inject_faults: Interceptor,
    ) -> None:
        self.security = security
        self.clock = MovableClock()
        self.clients = SeenClients()
        self._directory = directory
        self._inject_faults = inject_faults
        self._store = EmbeddedStore()
        self._resets = 0
        if ours := [name for name in given if name in _OURS]:
            raise MistakeError(f"A test cannot set {ours[0]}: its brokers choose that themselves.")
        if ours := [name for name in given if name.startswith("schema.registry.")]:
            raise MistakeError(f"A test cannot set {ours[0]}: use the fixture schema_registry.")
        defaults = _DEFAULTS | (_CLUSTER_DEFAULTS if count > 1 else {})
        properties = defaults | security.broker_properties(given)
        listeners = ",".join(f"{name}://127.0.0.1:0" for name in security.listeners)
        self.config = BrokerConfig(properties | {"listeners": listeners})
        known = self.config.known_names()
        if unknown := [name for name in given if name not in known]:
            hint = suggestion(unknown[0], known)
            raise MistakeError(f"klamm has no property {unknown[0]}.{hint}")
        log_format.start(self.config.logging.level, self.config.logging.format)
        logging.root.handlers[0].addFilter(_add_log_prefix)
        self.all = [
            HostedBroker(
                n,
                properties | {"log.dirs": f"{directory}/{n}"},
                security.listeners,
                lambda: Incarnation(self._store, self.clock),
                self._intercept,
            )
            for n in range(1, count + 1)
        ]

    async def start(self) -> None:
        """Start all brokers on a store that has no users yet."""
        first, *others = self.all
        passwords = self.security.passwords
        await asyncio.gather(first.start(passwords), *(broker.start() for broker in others))
        await self.settle()
        users = set(map(user_entity, passwords))
        await until(lambda: all(users <= each.wiring.settings.entities.keys() for each in others))

    async def start_afresh(self) -> None:
        """Replace the brokers with empty ones on the same ports, at the machine's time.

        A client may outlive this. So the cluster keeps its id, and hands out no producer id twice.
        """
        log.info("Resetting the brokers, as the test asked")
        cluster_id = self.all[0].metadata.cluster_id
        await asyncio.gather(*(broker.crash() for broker in self.running()))
        for broker in self.all:
            await asyncio.to_thread(shutil.rmtree, f"{self._directory}/{broker.id}")
        self.clock.reset()
        self.clients.reset()
        self._resets += 1
        self._store = EmbeddedStore()
        session = await self._store.connect()
        await bootstrap.create_top_level_paths(session)
        await bootstrap.adopt(session, 1, [], [], self._resets * bootstrap.PRODUCER_ID_MARGIN)
        await bootstrap.create_cluster_id(session, cluster_id)
        await session.close()
        await self.start()

    def new_client(self, brokers: Sequence[HostedBroker]) -> ClusterClient:
        """Make a client that has every right, and that faults spare."""
        host = real_host()
        addresses = [each.own_address for each in brokers]
        security = self.security.for_commands(host)
        return ClusterClient(host, addresses, OWN_CLIENT_ID, security=security)

    def topic_names(self) -> Mapping[bytes, str]:
        """Return the topics by their ids."""
        return self.metadata().names if self.running() else {}

    def _intercept(self, handle: Handler) -> Handler:
        return for_clients(handle, self.clients.intercept(self._inject_faults(handle)))

    def get(self, broker_id: object) -> HostedBroker:
        for broker in self.all:
            if broker.id == broker_id:
                return broker
        raise MistakeError(f"There is no broker {broker_id!r}: ids go from 1 to {len(self.all)}.")

    def running(self) -> list[HostedBroker]:
        return [broker for broker in self.all if broker.running]

    def metadata(self) -> MetadataCache:
        if not (running := self.running()):
            raise UnableError("No broker is running: call restart first.")
        return running[0].metadata

    async def await_high_watermarks(self, leaving: HostedBroker) -> None:
        """Before the last broker but one leaves, wait until the last has its high watermarks.

        A follower learns a high watermark one fetch late. Alone and below `min.insync.replicas` it
        could never advance its own, and would hide committed records.
        """
        [last] = (broker for broker in self.running() if broker is not leaving)
        known = leaving.high_watermarks()
        with suppress(TimeoutError):
            async with asyncio.timeout(_HIGH_WATERMARK_WAIT_S):
                while any(at < known.get(name, 0) for name, at in last.high_watermarks().items()):
                    await asyncio.sleep(POLL_S)

    async def settle(self, reached: Callable[[MetadataCache], bool] = lambda _: True) -> None:
        """Wait until the metadata of each running broker has `reached` a state, and is at rest."""
        running = self.running()
        ids = {broker.id for broker in running}
        while not all(
            reached(each.metadata) and _is_at_rest(each.metadata, ids) and each.has_caught_up()
            for each in running
        ):
            await asyncio.sleep(POLL_S)


def _is_at_rest(metadata: MetadataCache, running: set[int]) -> bool:
    """Say whether the controller, the list of brokers and each ISR agree with who is running."""
    if metadata.brokers.keys() != running or metadata.controller_id not in running:
        return False
    return all(
        state.leader == NO_LEADER or set(state.isr) == running.intersection(state.replicas)
        for topic in metadata.topics.values()
        for state in topic.partitions.values()
    )


def _add_log_prefix(record: logging.LogRecord) -> bool:
    record.msg = f"{_log_prefix.get()}{record.msg}"
    return True
