"""The replicas on this broker, and their roles. Kafka's class is ReplicaManager.

Handlers look a `Partition` up here, and then append to it or read from it. A replica becomes a
leader or a follower only when the controller says so with LeaderAndIsr, and is deleted only when it
says so with StopReplica. Such a request may arrive late or twice, so each partition in it is
checked against its topic id and its epochs.
"""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.registration import BrokerRegistration
from broker.replication.damaged_replicas import DamagedReplicas, cut_for_copying
from broker.replication.fetcher_manager import ReplicaFetcherManager
from broker.replication.partition import Partition
from controller.metadata.cluster import NO_LEADER, PartitionState
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Host
from host.time_slice import Steps, finish_steps, sliced, start_steps
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition, check_topic_name
from protocol.wire import NO_UUID
from storage.log.damage import DamageState
from storage.log.log import Log
from storage.log_manager import LogManager


class LeadershipObserver(NamedTuple):
    """What a coordinator wants called when this broker starts or stops leading its partitions."""

    on_lead: Callable[[Partition], object]
    on_resign: Callable[[TopicPartition], None]


@dataclass(eq=False, repr=False)
class ReplicaManager:
    """Holds a `Partition` for each replica that has a role on this broker."""

    _host: Host
    _logs: LogManager
    _metadata: MetadataCache
    _settings: DynamicConfigManager
    _registration: BrokerRegistration
    _fetchers: ReplicaFetcherManager
    _damaged: DamagedReplicas
    _new_partition: Callable[[Log], Partition]

    def __post_init__(self) -> None:
        self.partitions: dict[tuple[str, int], Partition] = {}  # by topic and index
        self.isr_shrinks = self.isr_expands = 0  # of the partitions that this broker leads
        self.closed = False
        self._observers: dict[str, LeadershipObserver] = {}  # by topic
        self._settings.on_topic_change.append(self._reconfigure)

    # What clients' requests need

    def leader(self, topic: str, index: int, leader_epoch: int = -1) -> Partition:
        """Return a partition that this broker leads, in that epoch if given. Raises KafkaError."""
        partition = self.partitions.get((topic, index)) or self.replica(topic, index)
        if leader_epoch >= 0 and leader_epoch != partition.leader_epoch:
            partition.check_epoch(leader_epoch)
        if not partition.is_leader:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        return partition

    def replica(self, topic: str, index: int) -> Partition:
        """Return a partition in whatever role. Raises KafkaError if this broker has none."""
        if partition := self.partitions.get((topic, index)):
            return partition
        if not self._metadata.has_partition(topic, index):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
        if self._logs.is_offline(TopicPartition(topic, index)):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)

    def error_if_ahead(self, code: int) -> int:
        """Return the error for a client that is ahead of a leader's log: normally `code`.

        Clients take such a code as final, and give up or reset their offsets. But a leader that has
        been replaced lacks what its successor took. So a broker that cannot be sure that it still
        leads sends the client to look for the leader again.
        """
        return code if self._registration.is_current() else Code.NOT_LEADER_OR_FOLLOWER

    def check_letter_case(self, topic: str, index: int) -> None:
        """Raise KafkaError if a new partition could get the folder of one in other letter case."""
        check_topic_name(topic)
        if self._logs.confuses_case(TopicPartition(topic, index)):
            raise KafkaError(Code.INVALID_TOPIC_EXCEPTION)

    # What the controller orders

    def become_leader_or_follower(
        self, name: TopicPartition, topic_id: bytes, state: PartitionState, is_new: bool
    ) -> None:
        """Give a replica the role that `state` names, and create its log if it has none.

        A state that is no newer than the replica's own is ignored. Raises KafkaError, and
        LogBusyError if the role has to wait for the disk.
        """
        if self.closed:
            raise KafkaError(Code.BROKER_NOT_AVAILABLE)
        if self._metadata.names.get(topic_id) != name.topic or name.partition < 0:
            raise KafkaError(Code.UNKNOWN_TOPIC_ID)  # the topic has been deleted since
        self._withdraw_if_unfit(name)
        log = self._logs.get(name)
        is_this_topics = log and log.topic_id == topic_id
        if log and is_this_topics and not self._damaged.may_take_role(log, state.partition_epoch):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        if log and is_this_topics:
            log.check_may_change_role()
        # A state counts as new until it first changes. A restart changes it only for a member of
        # the ISR, so any other replica may have created its log in an earlier run.
        partition = self._open(name, topic_id, is_new and self._metadata.broker_id in state.isr)
        if state.partition_epoch <= partition.state.partition_epoch:
            return
        self._change_role(partition, state)
        damage = partition.log.damage
        if damage.state is DamageState.UNFIT:  # it had the only full copy until now
            self._withdraw(partition)
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        if damage.from_offset is not None and state.leader != NO_LEADER and not partition.in_sync:
            cut_for_copying(partition.log, damage.from_offset)

    def stop_replica(
        self, name: TopicPartition, topic_id: bytes, leader_epoch: int | None, delete: bool
    ) -> int:
        """End a replica's role, and perhaps delete its log. Returns an error code.

        `leader_epoch` is None for a deleted topic, whose replicas stop whatever their epoch.
        """
        log = self._logs.get(name)
        if not log or log.topic_id not in (topic_id, NO_UUID):
            return Code.NONE
        partition = self.partitions.get(name)
        if partition and leader_epoch is not None and leader_epoch < partition.leader_epoch:
            return Code.FENCED_LEADER_EPOCH
        self._stop(name, Code.NOT_LEADER_OR_FOLLOWER)
        try:
            if delete:
                self._logs.remove(log)
        except KafkaError as error:
            return error.code
        return Code.NONE

    async def quarantine_strays(self, assigned: Container[tuple[str, int]]) -> None:
        """Set aside each log that is neither `assigned` nor this broker's in the metadata cache."""
        async for log in sliced(self._logs.all()):
            cached = self._metadata.find(*log.partition)
            is_ours = cached and self._metadata.broker_id in cached.replicas
            if log.partition not in assigned and not is_ours and not (log.closed or self.closed):
                with suppress(KafkaError):  # its directory has failed, which has been logged
                    self._quarantine(log)

    # What the rest of the broker calls

    def observe(
        self,
        topic: str,
        on_lead: Callable[[Partition], object],
        on_resign: Callable[[TopicPartition], None],
    ) -> None:
        """Have functions called as this broker starts and stops leading a topic's partitions.

        `on_lead` is called again for each new leader epoch. Call this before any role is given.
        """
        self._observers[topic] = LeadershipObserver(on_lead, on_resign)

    async def maybe_shrink_isrs(self, now_ms: int, max_lag_ms: int) -> None:
        """Have lagging followers taken out of the ISRs of the partitions that this broker leads."""
        async for partition in sliced(list(self.partitions.values())):
            if partition.is_leader and partition.isr.followers:
                partition.maybe_shrink_isr(now_ms, max_lag_ms)

    def disk_failed(self, names: Sequence[TopicPartition]) -> None:
        """Stop replicas whose logs cannot be used, and let the controller know."""

        def stop_and_report() -> Steps[None]:
            yield from self._stop_each(held, Code.KAFKA_STORAGE_ERROR)
            self._registration.report_failed_disk()

        held = list(filter(None, map(self.partitions.get, names)))
        if rest := start_steps(self._host.clock, stop_and_report()):
            self._host.tasks.spawn(rest)

    async def close(self) -> None:
        """Give up every role, and take no more."""
        self.closed = True
        held = list(self.partitions.values())
        await finish_steps(self._host.clock, self._stop_each(held, Code.NOT_LEADER_OR_FOLLOWER))

    def _stop_each(self, partitions: list[Partition], code: int) -> Steps[None]:
        for at, partition in enumerate(partitions):
            if at:
                yield
            if self.partitions.get(partition.name) is partition:
                self._stop(partition.name, code)

    def _open(self, name: TopicPartition, topic_id: bytes, is_new: bool) -> Partition:
        """Return a replica's partition. A log of an earlier topic with that name is set aside."""
        log = self._logs.get(name)
        if log and log.topic_id == NO_UUID:  # its file was lost, or is older than topic ids
            log.assign_topic_id(topic_id)
        if log and log.topic_id != topic_id:
            self._quarantine(log)
            log = None
        if partition := self.partitions.get(name):
            return partition
        config = self._settings.topic(name.topic)
        log = log or self._logs.create(name, topic_id, config, is_new=is_new)
        log.damage.watch(partial(self._withdraw_if_unfit, name))
        partition = self._new_partition(log)
        partition.configure(config)
        self.partitions[name] = partition
        return partition

    def _change_role(self, partition: Partition, state: PartitionState) -> None:
        """Make a replica the leader or a follower, and tell its fetcher and its coordinator."""
        led_in = partition.leader_epoch if partition.is_leader else None
        earlier_isr = set(partition.state.isr)
        if state.leader == self._metadata.broker_id:
            partition.make_leader(state)
            if earlier_isr:
                self.isr_shrinks += not earlier_isr.issubset(state.isr)
                self.isr_expands += not earlier_isr.issuperset(state.isr)
        else:
            partition.make_follower(state)
        self._fetchers.follow(partition)
        if observer := self._observers.get(partition.name.topic):
            if partition.is_leader and partition.leader_epoch != led_in:
                observer.on_lead(partition)
            elif led_in is not None and not partition.is_leader:
                observer.on_resign(partition.name)

    def _stop(self, name: TopicPartition, code: int) -> None:
        """End a replica's role. The requests that wait on it are answered with `code`."""
        if partition := self.partitions.pop(name, None):
            led = partition.is_leader
            partition.stop(code)
            self._fetchers.follow(partition)
            if led and (observer := self._observers.get(name.topic)):
                observer.on_resign(name)

    def _quarantine(self, log: Log) -> None:
        self._stop(log.partition, Code.NOT_LEADER_OR_FOLLOWER)
        self._logs.quarantine(log)

    def _withdraw_if_unfit(self, name: TopicPartition) -> None:
        partition = self.partitions.get(name)
        if partition and partition.log.damage.state is DamageState.UNFIT:
            self._withdraw(partition)

    def _withdraw(self, partition: Partition) -> None:
        """Take a damaged replica offline, as `damaged_replicas` describes."""
        self._damaged.add(partition.log)
        self.disk_failed([partition.name])

    async def _reconfigure(self, topic: str) -> None:
        """Give a topic's replicas their changed settings."""
        cached = self._metadata.topics.get(topic)
        async for index in sliced(list(cached.partitions) if cached else ()):
            # A topic that has been deleted in the meantime has no settings.
            partition = self.partitions.get((topic, index))
            if partition and self._metadata.topics.get(topic) is cached:
                partition.configure(self._settings.topic(topic))
                self._withdraw_if_unfit(partition.name)
