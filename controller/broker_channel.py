"""Tells one broker what has changed.

A courier keeps no queue of requests. It notes which partitions are stale at its broker, and
builds requests from the present state, so a slow broker costs no memory and skips old news.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from client.network.link import Caller
from client.network.security import PROTOCOLS
from controller.decisions.leader_election import awaited
from controller.decisions.reassignment import sole_target
from controller.metadata.cluster import NO_LEADER, Broker, ClusterState, PartitionState
from protocol.errors import Code, KafkaError, code_name
from protocol.extensions import FENCE_TOPICS
from protocol.messages import control_requests
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_RETRY_MS = 100


class ChannelOwner(Protocol):
    """The controller, as its couriers see it."""

    id: int
    epoch: int
    cluster: ClusterState

    def resign(self, reason: str) -> None: ...

    async def replicas_failed(self, broker: Broker, names: Sequence[TopicPartition]) -> None: ...

    async def replicas_recovered(self, broker: Broker, names: Sequence[TopicPartition]) -> None: ...

    async def replicas_flushed(self, states: Mapping[TopicPartition, PartitionState]) -> None: ...

    async def replicas_removed(self, broker: Broker, done: Mapping[bytes, list[int]]) -> None: ...

    def exclusive(self) -> AbstractAsyncContextManager[None]: ...


class BrokerChannel:
    def __init__(self, sender: ChannelOwner, broker: Broker, link: Caller) -> None:
        self.broker = broker
        self.link = link
        self._sender = sender
        self._cluster = sender.cluster
        self._everything = True
        self._failing = False  # whether the last trip was given up
        self._stale: dict[TopicPartition, None] = {}
        self._deleted: dict[bytes, str] = {}
        self._due = asyncio.Event()
        self._next_trip = asyncio.Event()  # set at the end of the next trip to start
        self._due.set()

    def note(self, names: Iterable[TopicPartition] = ()) -> None:
        """The live brokers have changed, or these partitions have."""
        self._stale.update(dict.fromkeys(names))
        self._due.set()

    def note_deleted(self, topic_id: bytes, name: str) -> None:
        self._deleted[topic_id] = name
        self._due.set()

    def note_everything(self) -> None:
        self._everything = True
        self._due.set()

    def next_trip(self) -> asyncio.Event:
        """Set once all that was noted so far has been delivered, or failed to be."""
        self._due.set()
        return self._next_trip

    async def run(self) -> None:
        self._next_trip.clear()
        try:
            while True:
                await self._due.wait()
                try:
                    await self._trip(after_failure=self._failing)
                    self._failing = False
                except (OSError, KafkaError) as error:
                    if not self._failing:
                        log.warning("Cannot reach broker %d, retrying: %s", self.broker.id, error)
                    self._failing = True
                    await asyncio.sleep(_RETRY_MS / 1000)
        finally:
            self._failing = True  # for a run after a fault
            self._next_trip.set()
            self.link.close()

    async def _trip(self, after_failure: bool) -> None:
        everything, stale, deleted = self._everything, self._stale, self._deleted
        this_trip, self._next_trip = self._next_trip, asyncio.Event()
        self._everything, self._stale, self._deleted = False, {}, {}
        self._due.clear()
        try:
            if after_failure:
                # What was given up may yet arrive. This makes the broker heed no other connection.
                await self._order_stops(FENCE_TOPICS)
            states = self._states(None if everything else stale)
            await self._update_metadata(states, deleted, everything)
            await self._stop_replicas()
            await self._assign_roles(self._states(None if everything else stale), everything)
        except Exception:
            self._everything |= everything
            self._deleted.update(deleted)
            self.note(stale)
            raise
        finally:
            this_trip.set()

    def _states(
        self, names: Iterable[TopicPartition] | None
    ) -> dict[str, list[tuple[int, PartitionState]]]:
        if names is None:
            return {t.name: list(enumerate(t.partitions)) for t in self._cluster.topics.values()}
        states: dict[str, list[tuple[int, PartitionState]]] = {}
        for name in names:
            if state := self._cluster.find(name):
                states.setdefault(name.topic, []).append((name.partition, state))
        return states

    async def _update_metadata(
        self,
        states: Mapping[str, list[tuple[int, PartitionState]]],
        deleted: Mapping[bytes, str],
        everything: bool,
    ) -> None:
        topics = [
            control_requests.UpdateMetadataTopicState(
                topic_name=name, topic_id=topic_id, partition_states=[_GONE]
            )
            for topic_id, name in deleted.items()
        ]
        for name, partitions in states.items():
            updates = [self._update(TopicPartition(name, i), state) for i, state in partitions]
            topic_id = self._cluster.topics[name].id
            topics.append(
                control_requests.UpdateMetadataTopicState(
                    topic_name=name, topic_id=topic_id, partition_states=updates
                )
            )
        request = control_requests.UpdateMetadataRequest(
            controller_id=self._sender.id,
            controller_epoch=self._sender.epoch,
            broker_epoch=self.broker.epoch,
            type_=control_requests.ALL_METADATA if everything else 0,
            topic_states=topics,
            live_brokers=[_live(broker) for broker in self._cluster.brokers.values()],
        )
        self._check((await self.link.call(request)).error_code)

    def _update(
        self, name: TopicPartition, state: PartitionState
    ) -> control_requests.UpdateMetadataPartitionState:
        """For a partition without a leader, clients are shown the awaited replicas as its ISR."""
        failed, isr = self._cluster.failed, list(state.isr)
        if state.leader == NO_LEADER:
            isr = awaited(state, self._cluster.online(name, state))
        return control_requests.UpdateMetadataPartitionState(
            partition_index=name.partition,
            controller_epoch=state.controller_epoch,
            leader=state.leader,
            leader_epoch=state.leader_epoch,
            isr=isr,
            zk_version=state.partition_epoch,
            replicas=state.replicas,
            offline_replicas=[r for r in state.replicas if name in failed.get(r, ())],
        )

    async def _stop_replicas(self) -> None:
        if not any(self.broker.id in r.partitions for r in self._cluster.removals.values()):
            return
        async with self._sender.exclusive():  # a removal is due only once its change is saved
            due = {
                topic_id: list(removal.partitions[self.broker.id])
                for topic_id, removal in self._cluster.removals.items()
                if self.broker.id in removal.partitions
            }
            topics = [self._stop(topic_id, indexes) for topic_id, indexes in due.items()]
        await self._order_stops(topics)
        await self._sender.replicas_removed(self.broker, due)

    async def _order_stops(self, topics: Sequence[control_requests.StopReplicaTopicState]) -> None:
        request = control_requests.StopReplicaRequest(
            controller_id=self._sender.id,
            controller_epoch=self._sender.epoch,
            broker_epoch=self.broker.epoch,
            topic_states=topics,
        )
        self._check((await self.link.call(request)).error_code)

    def _stop(
        self, topic_id: bytes, indexes: Sequence[int]
    ) -> control_requests.StopReplicaTopicState:
        name = self._cluster.removals[topic_id].topic
        epochs = dict.fromkeys(indexes, control_requests.DELETED)
        if topic_id in self._cluster.names:
            states = self._cluster.topics[name].partitions
            # A replica that has since been assigned to this broker again stays.
            away = [index for index in indexes if self.broker.id not in states[index].replicas]
            epochs = {index: states[index].leader_epoch for index in away}
        partitions = [
            control_requests.StopReplicaPartitionState(
                partition_index=index, leader_epoch=epoch, delete_partition=True
            )
            for index, epoch in epochs.items()
        ]
        return control_requests.StopReplicaTopicState(
            topic_name=name, topic_id=topic_id, partition_states=partitions
        )

    async def _assign_roles(
        self, states: Mapping[str, list[tuple[int, PartitionState]]], everything: bool
    ) -> None:
        topics = []
        for name, partitions in states.items():
            held = [(i, s) for i, s in partitions if self.broker.id in s.replicas and not s.is_new]
            if held:
                topics.append(
                    control_requests.LeaderAndIsrTopicState(
                        topic_name=name,
                        topic_id=self._cluster.topics[name].id,
                        partition_states=[_role(index, state) for index, state in held],
                    )
                )
        if not topics and not everything:
            return
        request = control_requests.LeaderAndIsrRequest(
            controller_id=self._sender.id,
            controller_epoch=self._sender.epoch,
            broker_epoch=self.broker.epoch,
            type_=control_requests.ALL_ROLES if everything else 0,
            topic_states=topics,
            live_leaders=[],  # the broker has had their addresses with the metadata
        )
        response = await self.link.call(request)
        self._check(response.error_code)
        if failed := self._answered(response, Code.KAFKA_STORAGE_ERROR):
            await self._sender.replicas_failed(self.broker, failed)
        if (offline := self._cluster.failed.get(self.broker.id)) and (
            recovered := [name for name in self._answered(response, Code.NONE) if name in offline]
        ):
            await self._sender.replicas_recovered(self.broker, recovered)
        if flushed := self._flushed(states, response):
            await self._sender.replicas_flushed(flushed)

    def _answered(
        self, response: control_requests.LeaderAndIsrResponse, code: int
    ) -> list[TopicPartition]:
        return [
            TopicPartition(self._cluster.names[topic.topic_id], result.partition_index)
            for topic in response.topics
            for result in topic.partition_errors
            if result.error_code == code and topic.topic_id in self._cluster.names
        ]

    def _flushed(
        self,
        states: Mapping[str, list[tuple[int, PartitionState]]],
        response: control_requests.LeaderAndIsrResponse,
    ) -> dict[TopicPartition, PartitionState]:
        """The partitions that move to this broker alone, which it flushes before it answers."""
        refused = {
            (self._cluster.names.get(topic.topic_id), result.partition_index)
            for topic in response.topics
            for result in topic.partition_errors
            if result.error_code
        }
        return {
            TopicPartition(name, index): state
            for name, partitions in states.items()
            for index, state in partitions
            if state.removing and sole_target(state) == self.broker.id
            if (name, index) not in refused
        }

    def _check(self, code: int) -> None:
        if code == Code.STALE_CONTROLLER_EPOCH:
            self._sender.resign(f"broker {self.broker.id} knows a newer controller")
        if code:
            raise KafkaError(code, f"it answers {code_name(code)}")


_GONE = control_requests.UpdateMetadataPartitionState(
    partition_index=0,
    controller_epoch=0,
    leader=control_requests.DELETED,
    leader_epoch=control_requests.DELETED,
    isr=(),
    zk_version=0,
    replicas=(),
)


def _live(broker: Broker) -> control_requests.UpdateMetadataBroker:
    endpoints = [
        control_requests.UpdateMetadataEndpoint(
            host=host,
            port=port,
            listener=listener,
            security_protocol=PROTOCOLS.index(broker.protocols.get(listener, "PLAINTEXT")),
        )
        for listener, (host, port) in broker.endpoints.items()
    ]
    return control_requests.UpdateMetadataBroker(
        id_=broker.id, endpoints=endpoints, rack=broker.rack
    )


def _role(index: int, state: PartitionState) -> control_requests.LeaderAndIsrPartitionState:
    return control_requests.LeaderAndIsrPartitionState(
        partition_index=index,
        controller_epoch=state.controller_epoch,
        leader=state.leader,
        leader_epoch=state.leader_epoch,
        isr=state.isr,
        partition_epoch=state.partition_epoch,
        replicas=state.replicas,
        adding_replicas=state.adding,
        removing_replicas=state.removing,
        is_new=state.partition_epoch == 0,
        leader_recovery_state=int(state.recovering),
    )
