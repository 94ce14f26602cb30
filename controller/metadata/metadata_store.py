"""The controller's reads and writes of the store, and the `ClusterState` that mirrors them.

Every write also checks that /controller_epoch is unchanged, so a controller that has been replaced
changes nothing. Kafka's KafkaZkClient fences its controller in the same way.

A large change takes several writes, ordered so that a successor can carry on from any point. After
any error the `ClusterState` may be wrong, and the controller must resign.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from controller.metadata import kafka_brokers
from controller.metadata.cluster import (
    Broker,
    ClusterState,
    PartitionState,
    QueuedReassignment,
    ReplicaRemoval,
    TopicState,
)
from controller.store import StoreSession, StoreUnavailableError, znodes
from controller.store.bulk import existing, put_or_create, read_children, write_in_steps
from controller.store.operations import Check, Create, Delete, Put, ZnodeOperation
from controller.store.removals import RemovalNodes
from protocol.names import TopicPartition, parse_uuid, uuid_text

PRODUCER_ID_BLOCK = 1000


def topic_creation(topic: TopicState, settings: Mapping[str, str]) -> list[ZnodeOperation]:
    """Return the operations that create a topic, whose partitions have no state yet."""
    return [
        Create(znodes.topic_config_path(topic.name), znodes.dump_config(settings)),
        Create(znodes.topic_path(topic.name), znodes.dump_topic(topic)),
        Create(znodes.partitions_path(topic.name)),
    ]


def state_creation(name: TopicPartition, state: PartitionState) -> list[ZnodeOperation]:
    """Return the operations that save a partition's first state."""
    data = znodes.dump_state(state)
    return [Create(znodes.partition_path(name)), Create(znodes.state_path(name), data)]


class MetadataStore:
    """The store as one term of a controller uses it. `fence` is the check of its epoch."""

    def __init__(self, session: StoreSession, epoch: int, fence: Check) -> None:
        self.cluster = ClusterState()
        self.epoch = epoch
        self.committed = asyncio.Event()  # set by each change that may let a queued move start
        self._session = session
        self._fence = fence
        self._removal_nodes = RemovalNodes()

    async def load(self) -> None:
        """Read the whole cluster but for the live brokers, at the start of a term."""
        cluster = self.cluster
        for name, node in await read_children(self._session, znodes.TOPICS):
            self._remember(znodes.load_topic(name, node))
        assigned = list(cluster.partitions())
        nodes = await self._session.get([znodes.state_path(name) for name, _ in assigned])
        for ((topic, index), state), found in zip(assigned, nodes, strict=True):
            if found:
                cluster.topics[topic].partitions[index] = znodes.load_state(state, found)
        for name, node in await read_children(self._session, znodes.ADMITTED):
            cluster.admitted[int(name)] = znodes.load(node)["epoch"]
        cluster.removals.update(await self._removal_nodes.load(self._session))
        for name in await self._session.children(znodes.QUEUED_MOVES):
            moves = await read_children(self._session, f"{znodes.QUEUED_MOVES}/{name}")
            queued = {int(index): znodes.load_queued_move(node) for index, node in moves}
            cluster.queued[parse_uuid(name)] = dict(sorted(queued.items()))

    async def check_still_controller(self, watch: asyncio.Event) -> None:
        """Raise StoreUnavailableError unless this session still owns /controller."""
        [holder] = await self._session.get([znodes.CONTROLLER], watch)
        if not holder or holder.owner != self._session.id:
            raise StoreUnavailableError(f"{znodes.CONTROLLER} is no longer its own")

    async def requested_deletions(self, watch: asyncio.Event | None = None) -> list[str]:
        """Return the topics that are marked for deletion, by a controller or by an old tool."""
        return await self._session.children(znodes.DELETIONS, watch)

    async def read_brokers(self, watch: asyncio.Event) -> dict[int, Broker]:
        """Return the live brokers. Apache Kafka's count as down, since they cannot take roles."""
        found = await read_children(self._session, znodes.BROKERS, watch)
        found = [(name, node) for name, node in found if not kafka_brokers.is_kafka(node)]
        brokers = [znodes.load_broker(int(name), node) for name, node in found]
        return {broker.id: broker for broker in sorted(brokers, key=lambda broker: broker.id)}

    async def take_disk_events(self, watch: asyncio.Event) -> list[int]:
        """Return the brokers that have reported a failed disk, and delete their reports."""
        events = await read_children(self._session, znodes.DISK_EVENTS, watch)
        await self._write([Delete(f"{znodes.DISK_EVENTS}/{name}")] for name, _ in events)
        return [znodes.load(node)["broker"] for _, node in events]

    async def admit(self, brokers: Sequence[Broker]) -> None:
        """Record that these brokers' restarts have been applied to every partition."""
        admitted = self.cluster.admitted
        nodes = {b.id: znodes.dump(epoch=b.epoch) for b in brokers}
        await self._write(
            [put_or_create(f"{znodes.ADMITTED}/{i}", data, i in admitted)]
            for i, data in nodes.items()
        )
        admitted.update((broker.id, broker.epoch) for broker in brokers)

    async def create(self, topics: Sequence[tuple[TopicState, Mapping[str, str]]]) -> None:
        """Save new topics, each with its settings."""
        await self._write(topic_creation(topic, settings) for topic, settings in topics)
        for topic, _ in topics:
            self._remember(topic)

    async def grow(self, topics: Sequence[TopicState]) -> None:
        """Save topics that have gained partitions."""
        await self._write([Put(znodes.topic_path(t.name), znodes.dump_topic(t))] for t in topics)
        for topic in topics:
            self._remember(topic)

    async def commit(self, changes: Mapping[TopicPartition, PartitionState]) -> None:
        """Save partitions' new states, and then the assignments that have changed with them.

        Each saved state gets the next partition epoch. Replicas that were dropped become removals.
        """
        units: list[Sequence[ZnodeOperation]] = []
        saved: dict[str, dict[int, PartitionState]] = {}
        dropped: dict[str, list[tuple[int, int]]] = {}
        for name, state in changes.items():
            old = self.cluster.state(name)
            if state.assignment != old.assignment:
                gone = [(r, name.partition) for r in old.replicas if r not in state.replicas]
                dropped.setdefault(name.topic, []).extend(gone)
            if not old.is_new or state.isr:
                epoch = old.partition_epoch
                state = state._replace(partition_epoch=epoch + 1, controller_epoch=self.epoch)
                put = Put(znodes.state_path(name), znodes.dump_state(state), epoch)
                units.append(state_creation(name, state) if old.is_new else [put])
            saved.setdefault(name.topic, {})[name.partition] = state
        for topic_name, replicas in dropped.items():
            topic = self.cluster.topics[topic_name]
            states = [saved[topic_name].get(i, old) for i, old in enumerate(topic.partitions)]
            data = znodes.dump_topic(topic._replace(partitions=states))
            put = Put(znodes.topic_path(topic_name), data)
            # Removals are saved first. That is safe: a replica that is assigned is never deleted.
            units += [*self._add_removals(topic, replicas), [put]]
        await self._write(units)
        # Channels send from `cluster` at any moment, so it must not run ahead of the store.
        for topic_name, by_index in saved.items():
            for index, state in by_index.items():
                self.cluster.topics[topic_name].partitions[index] = state
        self.committed.set()

    async def queue_moves(
        self, topic_id: bytes, moves: Mapping[int, QueuedReassignment | None]
    ) -> None:
        """Save a topic's queued reassignments, by partition. None takes one out of the queue."""
        folder = f"{znodes.QUEUED_MOVES}/{uuid_text(topic_id)}"
        before = self.cluster.queued.get(topic_id)
        after = {index: move for index, move in {**(before or {}), **moves}.items() if move}
        writes: list[ZnodeOperation] = [Create(folder)] if after and before is None else []
        for index, move in moves.items():
            path, exists = f"{folder}/{index}", index in (before or ())
            writes.append(
                put_or_create(path, znodes.dump_queued_move(move), exists) if move else Delete(path)
            )
        if not after and before is not None:
            writes.append(Delete(folder))
        await self._write([write] for write in writes)
        if after:
            self.cluster.queued[topic_id] = after
        else:
            self.cluster.queued.pop(topic_id, None)

    async def request_deletion(self, topics: Sequence[str]) -> None:
        """Mark topics for deletion, so that a successor finishes it if this controller cannot."""
        requested = await self.requested_deletions()
        paths = [f"{znodes.DELETIONS}/{name}" for name in topics if name not in requested]
        await self._write([Create(path)] for path in paths)

    async def withdraw_deletion(self, topic: str) -> None:
        """Remove the mark of a topic that does not exist, or may not be deleted."""
        await self._write([[Delete(f"{znodes.DELETIONS}/{topic}")]])

    async def delete(self, topic: TopicState) -> None:
        """Delete a marked topic's znodes. Its replicas become removals, for the brokers to do."""
        states = topic.named_partitions()
        replicas = [(r, name.partition) for name, state in states for r in state.replicas]
        units = [
            [Delete(znodes.state_path(name)), Delete(znodes.partition_path(name))]
            for name, state in states
            if not state.is_new
        ]
        own = znodes.partitions_path, znodes.topic_path, znodes.topic_config_path
        last = [*(path_of(topic.name) for path_of in own), f"{znodes.DELETIONS}/{topic.name}"]
        present = await existing(self._session, last)
        await self._write([*self._add_removals(topic, replicas), *units, [*map(Delete, present)]])
        del self.cluster.topics[topic.name], self.cluster.names[topic.id]
        self.committed.set()

    async def forget_removals(self, broker_id: int, done: Mapping[bytes, Sequence[int]]) -> None:
        """Drop the removals that a broker has carried out, which are given by topic id."""
        units: list[list[ZnodeOperation]] = []
        for topic_id, indexes in done.items():
            if not (removal := self.cluster.removals.get(topic_id)):
                continue
            if rest := set(removal.partitions.pop(broker_id, ())).difference(indexes):
                removal.partitions[broker_id] = sorted(rest)
            if not removal.partitions:
                del self.cluster.removals[topic_id]
            units += self._removal_nodes.writes(topic_id, removal)
        await self._write(units)

    async def allocate_producer_ids(self, broker_id: int) -> range:
        """Give a broker the next block of producer ids. No id is ever given twice."""
        [node] = await self._session.get([znodes.PRODUCER_IDS])
        first = znodes.next_producer_id(node)
        data = znodes.dump_producer_ids(broker_id, first, first + PRODUCER_ID_BLOCK - 1)
        await self._write([[Put(znodes.PRODUCER_IDS, data, node.version if node else 0)]])
        return range(first, first + PRODUCER_ID_BLOCK)

    def _remember(self, topic: TopicState) -> None:
        self.cluster.topics[topic.name] = topic
        self.cluster.names[topic.id] = topic.name

    def _add_removals(
        self, topic: TopicState, replicas: Sequence[tuple[int, int]]
    ) -> list[list[ZnodeOperation]]:
        """Note replicas, given as broker and partition, for deletion. Returns what saves that."""
        if not replicas:
            return []
        removal = self.cluster.removals.setdefault(topic.id, ReplicaRemoval(topic.name, {}))
        for broker_id, index in replicas:
            removal.partitions.setdefault(broker_id, []).append(index)
        for broker_id, indexes in removal.partitions.items():
            removal.partitions[broker_id] = sorted(set(indexes))
        return self._removal_nodes.writes(topic.id, removal)

    async def _write(self, units: Iterable[Sequence[ZnodeOperation]]) -> None:
        await write_in_steps(self._session, units, [self._fence])
