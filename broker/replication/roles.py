"""Obeys the controller. Its three requests are the only way in which a replica's role changes.

Each is fenced by the controller's epoch and this broker's, and each partition in it by its
topic id and its own epochs, since a request may arrive late or twice. A controller that has
given up on a request sends an empty StopReplica next. From then on only that connection counts,
so that what it gave up cannot undo what it has said since.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.cluster.registration import BrokerRegistration
from broker.network.request_context import RequestContext
from broker.replication.damaged_replicas import DamagedReplicas, cut_for_copying
from broker.replication.fetcher_manager import ReplicaFetcherManager
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from controller.decisions.reassignment import sole_target
from controller.metadata.cluster import NO_LEADER, PartitionState
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.store import StoreUnavailableError
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.extensions import is_fence
from protocol.messages import control_requests
from protocol.names import TopicPartition, check_topic_name
from protocol.wire import NO_UUID
from storage.log.damage import DamageState
from storage.log.log import Log
from storage.log_manager import LogManager

logger = logging.getLogger(__name__)

_ROLES_AT_ONCE = 200  # creating thousands of logs must not hold up the other clients


class Roles:
    def __init__(
        self,
        replicas: ReplicaManager,
        logs: LogManager,
        metadata: MetadataCache,
        settings: DynamicConfigManager,
        registration: BrokerRegistration,
        peers: Peers,
        fetchers: ReplicaFetcherManager,
        new_partition: Callable[[Log], Partition],
    ) -> None:
        self._replicas = replicas
        self._partitions = replicas.partitions
        self._logs = logs
        self._metadata = metadata
        self._settings = settings
        self._registration = registration
        self._peers = peers
        self._fetchers = fetchers
        self._new_partition = new_partition
        self._controller_epoch = 0
        self._swept_in: tuple[int, int] | None = None
        self._lines: dict[tuple[int, int], Address] = {}  # the connection that counts, by epochs
        self._damaged = DamagedReplicas(peers, registration)
        self._closed = False
        self._turn = asyncio.Lock()
        settings.on_change.append(self._reconfigure)

    def update_metadata(
        self, context: RequestContext, request: control_requests.UpdateMetadataRequest
    ) -> control_requests.UpdateMetadataResponse:
        if code := self._fence(context, request.controller_epoch, request.broker_epoch):
            return control_requests.UpdateMetadataResponse(error_code=code)
        self._settings.forget(self._metadata.update(request))
        self._peers.disconnect_departed()
        return control_requests.UpdateMetadataResponse()

    async def leader_and_isr(
        self, context: RequestContext, request: control_requests.LeaderAndIsrRequest
    ) -> control_requests.LeaderAndIsrResponse:
        epochs = request.controller_epoch, request.broker_epoch
        async with self._turn:
            try:
                for topic in request.topic_states:
                    check_topic_name(topic.topic_name)
                await self._settings.ensure(
                    {t.topic_name: t.topic_id for t in request.topic_states}
                )
            except KafkaError as error:
                return control_requests.LeaderAndIsrResponse(error_code=error.code, topics=[])
            except StoreUnavailableError:
                return control_requests.LeaderAndIsrResponse(
                    error_code=Code.BROKER_NOT_AVAILABLE, topics=[]
                )
            if code := self._fence(context, *epochs):
                return control_requests.LeaderAndIsrResponse(error_code=code, topics=[])
            results = await self._assume_all(request.topic_states)
            # Only the first full list of a term is swept by: a late copy would lack newer topics.
            if request.type_ == control_requests.ALL_ROLES and self._swept_in != epochs:
                self._swept_in = epochs
                self._sweep(request.topic_states)
                self._registration.admitted(request.broker_epoch)
        await self._flush_sole_targets(request.topic_states, results)
        return control_requests.LeaderAndIsrResponse(topics=results)

    async def stop_replica(
        self, context: RequestContext, request: control_requests.StopReplicaRequest
    ) -> control_requests.StopReplicaResponse:
        epochs = request.controller_epoch, request.broker_epoch
        async with self._turn:
            if code := self._fence(context, *epochs, takes_over=is_fence(request.topic_states)):
                return control_requests.StopReplicaResponse(error_code=code, partition_errors=[])
            results = [
                control_requests.StopReplicaPartitionError(
                    topic_name=topic.topic_name,
                    partition_index=order.partition_index,
                    error_code=self._stop_as_ordered(topic, order),
                )
                for topic in request.topic_states
                for order in topic.partition_states
            ]
        return control_requests.StopReplicaResponse(partition_errors=results)

    def disk_failed(self, names: Sequence[TopicPartition]) -> None:
        for name in names:
            self._stop(name, Code.KAFKA_STORAGE_ERROR)
        self._registration.report_failed_disk()

    def inspect(self, now_ms: int, max_lag_ms: int) -> None:
        """Have lagging followers taken out of their ISRs."""
        for partition in self._partitions.values():
            if partition.is_leader and partition.isr.followers:
                partition.maybe_shrink_isr(now_ms, max_lag_ms)

    def _withdraw_if_unfit(self, name: TopicPartition) -> None:
        if (
            partition := self._partitions.get(name)
        ) and partition.log.damage.state is DamageState.UNFIT:
            self._withdraw(partition)

    def _withdraw(self, partition: Partition) -> None:
        self._damaged.add(partition.log)
        self.disk_failed([partition.name])

    def close(self) -> None:
        """Give up every role, and take no more."""
        self._closed = True
        for partition in list(self._partitions.values()):
            self._stop(partition.name, Code.NOT_LEADER_OR_FOLLOWER)

    def _fence(
        self,
        context: RequestContext,
        controller_epoch: int,
        broker_epoch: int,
        takes_over: bool = False,
    ) -> int:
        if self._closed:
            return Code.BROKER_NOT_AVAILABLE
        if controller_epoch < self._controller_epoch:
            return Code.STALE_CONTROLLER_EPOCH
        if not self._registration.accepts_broker_epoch(broker_epoch):
            return Code.STALE_BROKER_EPOCH
        self._controller_epoch = controller_epoch
        if takes_over:
            self._lines = {(controller_epoch, broker_epoch): context.peer}
        if self._lines.get((controller_epoch, broker_epoch), context.peer) != context.peer:
            return Code.BROKER_NOT_AVAILABLE
        return Code.NONE

    async def _assume_all(
        self, topics: Sequence[control_requests.LeaderAndIsrTopicState]
    ) -> list[control_requests.LeaderAndIsrTopicError]:
        results = []
        count = 0
        for topic in topics:
            outcomes = []
            for role in topic.partition_states:
                outcome = control_requests.LeaderAndIsrPartitionError(
                    partition_index=role.partition_index
                )
                try:
                    self._assume(topic, role)
                except KafkaError as error:
                    outcome.error_code = error.code
                outcomes.append(outcome)
                if not (count := count + 1) % _ROLES_AT_ONCE:
                    await asyncio.sleep(0)
            results.append(
                control_requests.LeaderAndIsrTopicError(
                    topic_id=topic.topic_id, partition_errors=outcomes
                )
            )
        return results

    async def _flush_sole_targets(
        self,
        topics: Sequence[control_requests.LeaderAndIsrTopicState],
        results: Sequence[control_requests.LeaderAndIsrTopicError],
    ) -> None:
        """When a partition moves to this broker alone, our answer has its other copies deleted."""
        unflushed = [
            (partition.log, outcome)
            for topic, result in zip(topics, results, strict=True)
            for role, outcome in zip(topic.partition_states, result.partition_errors, strict=True)
            if role.removing_replicas and sole_target(_state(role)) == self._metadata.broker_id
            if (partition := self._partitions.get((topic.topic_name, role.partition_index)))
            and partition.awaits_flush(partition.log.offsets.log_end_offset)
        ]
        await asyncio.gather(*(log.flusher.complete() for log, _ in unflushed))
        for log, outcome in unflushed:
            if log.closed:
                outcome.error_code = Code.KAFKA_STORAGE_ERROR

    def _assume(
        self,
        topic: control_requests.LeaderAndIsrTopicState,
        role: control_requests.LeaderAndIsrPartitionState,
    ) -> None:
        name = TopicPartition(topic.topic_name, role.partition_index)
        if self._closed:
            raise KafkaError(Code.BROKER_NOT_AVAILABLE)
        if self._metadata.names.get(topic.topic_id) != name.topic or name.partition < 0:
            raise KafkaError(Code.UNKNOWN_TOPIC_ID)  # a late word on a topic since deleted
        self._withdraw_if_unfit(name)
        log = self._logs.get(name)
        is_this_topics = log and log.topic_id == topic.topic_id
        if log and is_this_topics and not self._damaged.may_take_role(log, role.partition_epoch):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        partition = self._open(name, topic.topic_id, role.is_new)
        if role.partition_epoch <= partition.state.partition_epoch:
            return
        led_in = partition.leader_epoch if partition.is_leader else None
        earlier_isr = set(partition.state.isr)
        if role.leader == self._metadata.broker_id:
            partition.make_leader(_state(role))
        else:
            partition.make_follower(_state(role))
        if partition.is_leader and earlier_isr:
            self._replicas.isr_shrinks += not earlier_isr.issubset(role.isr)
            self._replicas.isr_expands += not earlier_isr.issuperset(role.isr)
        self._fetchers.follow(partition)
        if observer := self._replicas.observers.get(name.topic):
            if partition.is_leader and partition.leader_epoch != led_in:
                observer.on_lead(partition)
            elif led_in is not None and not partition.is_leader:
                observer.on_resign(name)
        damaged_from = partition.log.damage.from_offset
        if partition.log.damage.state is DamageState.UNFIT:  # it had the only full copy until now
            self._withdraw(partition)
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        if damaged_from is not None and role.leader != NO_LEADER and not partition.in_sync:
            cut_for_copying(partition.log, damaged_from)

    def _open(self, name: TopicPartition, topic_id: bytes, is_new: bool) -> Partition:
        log = self._logs.get(name)
        if log and log.topic_id == NO_UUID:  # its file was lost, or is older than topic ids
            log.assign_topic_id(topic_id)
        if log and log.topic_id != topic_id:
            self._quarantine(log)
            log = None
        if partition := self._partitions.get(name):
            return partition
        config = self._settings.topic(name.topic)
        log = log or self._logs.create(name, topic_id, config, is_new=is_new)
        log.damage.watch(partial(self._withdraw_if_unfit, name))
        partition = self._new_partition(log)
        partition.configure(config)
        self._partitions[name] = partition
        return partition

    def _sweep(self, topics: Sequence[control_requests.LeaderAndIsrTopicState]) -> None:
        held = {(t.topic_name, p.partition_index) for t in topics for p in t.partition_states}
        for log in self._logs.all():
            state = self._metadata.find(*log.partition)
            if log.partition not in held and not (
                state and self._metadata.broker_id in state.replicas
            ):
                with suppress(KafkaError):  # its directory has failed, and has said so
                    self._quarantine(log)

    def _quarantine(self, log: Log) -> None:
        self._stop(log.partition, Code.NOT_LEADER_OR_FOLLOWER)
        self._logs.quarantine(log)

    def _stop_as_ordered(
        self,
        topic: control_requests.StopReplicaTopicState,
        order: control_requests.StopReplicaPartitionState,
    ) -> int:
        name = TopicPartition(topic.topic_name, order.partition_index)
        log = self._logs.get(name)
        if not log or log.topic_id not in (topic.topic_id, NO_UUID):
            return Code.NONE
        partition = self._partitions.get(name)
        if partition and control_requests.DELETED != order.leader_epoch < partition.leader_epoch:
            return Code.FENCED_LEADER_EPOCH
        self._stop(name, Code.NOT_LEADER_OR_FOLLOWER)
        try:
            if order.delete_partition:
                self._logs.remove(log)
        except KafkaError as error:
            return error.code
        return Code.NONE

    def _stop(self, name: TopicPartition, code: int) -> None:
        if partition := self._partitions.pop(name, None):
            led = partition.is_leader
            partition.stop(code)
            self._fetchers.follow(partition)
            if led and (observer := self._replicas.observers.get(name.topic)):
                observer.on_resign(name)

    def _reconfigure(self, topics: Sequence[str]) -> None:
        for topic in topics:
            view = self._metadata.topics.get(topic)
            for index in view.partitions if view else ():
                if partition := self._partitions.get((topic, index)):
                    partition.configure(self._settings.topic(topic))
                    self._withdraw_if_unfit(partition.name)


def _state(role: control_requests.LeaderAndIsrPartitionState) -> PartitionState:
    return PartitionState(
        replicas=tuple(role.replicas),
        adding=tuple(role.adding_replicas),
        removing=tuple(role.removing_replicas),
        leader=role.leader,
        leader_epoch=role.leader_epoch,
        isr=tuple(role.isr),
        recovering=bool(role.leader_recovery_state),
        partition_epoch=role.partition_epoch,
    )
