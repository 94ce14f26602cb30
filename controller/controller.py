"""One term of a controller.

Changes take turns. Each is decided by the plain functions of this package, saved by the ledger,
and then carried to the brokers by their couriers. Any doubt about the store ends the term.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from client.network.link import Caller
from controller.broker_channel import BrokerChannel
from controller.config import ControllerConfig
from controller.decisions import leader_election, reassignment
from controller.metadata.cluster import NO_LEADER, Broker, PartitionState, TopicState
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.metadata_store import MetadataStore
from controller.store import RefusedError, StoreSession, StoreUnavailableError, znodes
from host import Host
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition

log = logging.getLogger(__name__)


class Controller:
    def __init__(
        self,
        host: Host,
        broker_id: int,
        config: ControllerConfig,
        store: MetadataStore,
        settings: DynamicConfigManager,
        connect: Callable[[Broker], Caller],
    ) -> None:
        self.host = host
        self.id = broker_id
        self.config = config
        self.store = store
        self.epoch = store.epoch
        self.cluster = store.cluster
        self.settings = settings
        self.channels: dict[int, BrokerChannel] = {}
        self.leaderless = asyncio.Event()  # set when a partition may await a comparison of logs
        self._connect = connect
        self._trips: dict[int, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()
        self._stale = asyncio.Event()
        self._reconfigured: dict[str, None] = {}
        self._default_min_isrs: set[int] = set()  # those that the live brokers use
        self._resignation: str | None = None

    async def serve(self, session: StoreSession) -> str:
        """Follow the store until the term ends, and return why it did."""
        self.settings.on_change.append(self._settings_changed)
        try:
            async with self.exclusive():
                await self.store.load()
                await self.settings.ensure({t.name: t.id for t in self.cluster.topics.values()})
                await self._look(session)
            while True:
                await self._stale.wait()
                async with self.exclusive():
                    await self._look(session)
        except KafkaError as error:
            return self._resignation or str(error)
        finally:
            self.resign("the broker is stopping")
            self.settings.on_change.remove(self._settings_changed)
            for trip in self._trips.values():
                trip.cancel()

    def resign(self, reason: str) -> None:
        self._resignation = self._resignation or reason
        self._stale.set()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """The right to change the cluster. Raises NOT_CONTROLLER once the term is over."""
        async with self._turn:
            if not self._resignation:
                try:
                    yield
                    return
                except (StoreUnavailableError, RefusedError) as error:
                    self.resign(str(error))
                except KafkaError:
                    raise
                except BaseException:
                    self.resign("a change was cut short")
                    raise
            raise KafkaError(Code.NOT_CONTROLLER, f"Broker {self.id} is no longer the controller.")

    def facts(self, name: TopicPartition, state: PartitionState) -> leader_election.ElectionFacts:
        # A replica stays eligible only if no leader commits without it. So where the brokers'
        # defaults differ, as during an upgrade, the lowest counts.
        own = self.settings.own_min_isr(name.topic)
        return leader_election.ElectionFacts(
            self.cluster.online(name, state),
            min(map(state.min_isr, [own] if own else self._default_min_isrs), default=1),
            self.settings.topic(name.topic).unclean_leader_election_enable,
            self.cluster.stopping,
        )

    async def save_states(
        self,
        decided: Mapping[TopicPartition, PartitionState],
        others: Iterable[tuple[TopicPartition, PartitionState]] = (),
        restarted: Collection[int] = (),
        suspect: Collection[int] = (),
    ) -> None:
        """Save the `decided` states, and those of `others` that an election changes."""
        changes = {}
        for name, before in (*others, *decided.items()):
            facts = self.facts(name, before)
            if restarted:
                facts = facts._replace(restarted=restarted, suspect=suspect)
            state = leader_election.reconcile(before, facts)
            if (moved := reassignment.finish_if_due(state)) is not state:
                state = leader_election.reconcile(moved, self.facts(name, moved))
            if state != before or name in decided:
                changes[name] = state
            if state.leader == NO_LEADER:
                self.leaderless.set()
            elif state.recovering and not before.recovering:
                log.warning("Broker %d leads %s and may lack committed records", state.leader, name)
        await self.store.commit(changes)
        if changes:
            self.tell(changes)

    async def elect_for_topics(self, topics: Iterable[TopicState]) -> None:
        states = [
            (TopicPartition(t.name, i), s) for t in topics for i, s in enumerate(t.partitions)
        ]
        await self.save_states({}, states)
        self.tell([name for name, state in states if state.is_new])  # even if nobody can lead

    def tell(self, names: Collection[TopicPartition]) -> None:
        for channel in self.channels.values():
            channel.note(names)

    async def wait_for_brokers(self, timeout_ms: int) -> None:
        """Wait, for so long, until each broker that can be reached knows all changes so far."""
        trips = [channel.next_trip() for channel in self.channels.values()]
        with suppress(TimeoutError):
            async with asyncio.timeout(max(timeout_ms, 0) / 1000):
                for trip in trips:
                    await trip.wait()

    async def delete(self, topic: TopicState) -> None:
        await self.store.delete(topic)
        log.info("Deleted topic %s", topic.name)
        for channel in self.channels.values():
            channel.note_deleted(topic.id, topic.name)

    def check_broker(self, broker_id: int, epoch: int) -> None:
        """Refuse a request from a broker's earlier life, or from one that is yet to be seen."""
        if not (broker := self.cluster.brokers.get(broker_id)) or broker.epoch != epoch:
            raise KafkaError(Code.STALE_BROKER_EPOCH)

    async def replicas_failed(self, broker: Broker, names: Sequence[TopicPartition]) -> None:
        async with self.exclusive():
            if self.cluster.brokers.get(broker.id) != broker:
                return
            failed = self.cluster.failed.setdefault(broker.id, set())
            states = [(n, s) for n in names if n not in failed and (s := self.cluster.find(n))]
            failed.update(names)
            await self.save_states({}, states)
            if states:
                self.tell([name for name, _ in states])

    async def replicas_recovered(self, broker: Broker, names: Sequence[TopicPartition]) -> None:
        """Count replicas as online again, whose broker has taken roles that it had refused."""
        async with self.exclusive():
            if self.cluster.brokers.get(broker.id) != broker:
                return
            self.cluster.failed[broker.id].difference_update(names)
            await self.save_states({}, [(n, s) for n in names if (s := self.cluster.find(n))])
            self.tell(names)

    async def replicas_flushed(self, states: Mapping[TopicPartition, PartitionState]) -> None:
        """Finish moves to one replica, whose broker has answered a LeaderAndIsr with `states`."""
        async with self.exclusive():
            await self.save_states(
                {
                    name: reassignment.finish_if_due(state, flushed=True)
                    for name, state in states.items()
                    if self.cluster.find(name) is state
                }
            )

    async def replicas_removed(self, broker: Broker, done: Mapping[bytes, list[int]]) -> None:
        async with self.exclusive():
            await self.store.forget_removals(broker.id, done)

    async def _look(self, session: StoreSession) -> None:
        """Read all that is watched, and act on what has changed."""
        self._stale.clear()
        [seat] = await session.get([znodes.CONTROLLER], self._stale)
        if not seat or seat.owner != session.id:
            raise StoreUnavailableError(f"{znodes.CONTROLLER} is no longer its own")
        # Deletions go first: a topic that a predecessor left half deleted must get no leaders.
        for name in await session.children(znodes.DELETIONS, self._stale):
            if self.config.delete_topic_enable and name in self.cluster.topics:
                await self.delete(self.cluster.topics[name])
            else:
                await self.store.withdraw_deletion(name)
        brokers = await self.store.read_brokers(self._stale)
        before = self._default_min_isrs
        self._default_min_isrs = await self.settings.default_min_isrs(brokers.values(), self._stale)
        if brokers != self.cluster.brokers:
            await self._brokers_changed(brokers)
        elif self._default_min_isrs != before:
            await self.save_states({}, self.cluster.partitions())
        for broker_id in await self.store.take_disk_events(self._stale):
            if channel := self.channels.get(broker_id):
                channel.note_everything()  # its answer names the partitions that it has lost
        names, self._reconfigured = self._reconfigured, {}
        if topics := [self.cluster.topics[name] for name in names if name in self.cluster.topics]:
            await self.elect_for_topics(topics)

    async def _brokers_changed(self, brokers: dict[int, Broker]) -> None:
        cluster = self.cluster
        for gone in [b for b in cluster.brokers.values() if brokers.get(b.id) != b]:
            log.info("Broker %d has left", gone.id)
            self._trips.pop(gone.id).cancel()
            del self.channels[gone.id]
            cluster.stopping.discard(gone.id)
            cluster.failed.pop(gone.id, None)
        born = [b for b in brokers.values() if cluster.admitted.get(b.id) != b.epoch]
        suspect = {b.id for b in born if cluster.admitted.get(b.id) != b.intact_epoch}
        cluster.brokers = brokers
        await self.save_states({}, cluster.partitions(), {b.id for b in born}, suspect)
        await self.store.admit(born)
        # Whom a partition without a leader is waiting for depends on the live brokers.
        self.tell([name for name, state in cluster.partitions() if state.leader == NO_LEADER])
        for broker in brokers.values():
            if broker.id not in self.channels:
                if broker.id != self.id:
                    log.info("Broker %d has joined", broker.id)
                channel = self.channels[broker.id] = BrokerChannel(
                    self, broker, self._connect(broker)
                )
                self._trips[broker.id] = self.host.tasks.supervise(
                    f"sending changes to broker {broker.id}", channel.run
                )

    def _settings_changed(self, topics: Sequence[str]) -> None:
        if topics:
            self._reconfigured.update(dict.fromkeys(topics))
            self._stale.set()
