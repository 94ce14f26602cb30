"""Checks a request for a new or larger topic, and works out the replicas of each new partition.

Kafka does this in ZkAdminManager. Nothing is saved here, so `validate_only` takes the same way. The
planner waits for nothing, and its methods are coroutines only so that they can pause.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

from common.settings import ConfigError
from controller.config import ControllerConfig
from controller.decisions import placement, topic_size
from controller.metadata.cluster import ClusterState, PartitionState, TopicState
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin.topics import CreatableTopic, CreatePartitionsTopic
from protocol.names import INTERNAL_TOPICS, check_topic_name
from storage.config import check_topic_settings

log = logging.getLogger(__name__)

MAX_PARTITIONS_IN_A_REQUEST = 10_000
MAX_REPLICAS_IN_A_TOPIC = 60_000  # its assignment must fit into one znode

_KRAFT_TOPIC = "__cluster_metadata"  # storage would mistake its folder for KRaft's metadata log


class TopicPlanner:
    """Plans the topics of one request, which share its limits. Its methods raise KafkaError."""

    def __init__(self, cluster: ClusterState, config: ControllerConfig) -> None:
        self._cluster = cluster
        self._config = config
        serving = [b for b in cluster.brokers.values() if b.id not in cluster.stopping]
        self._ring = placement.ring(serving or cluster.brokers.values())
        self._position = cluster.partition_count
        self._allowance = MAX_PARTITIONS_IN_A_REQUEST  # how many more the request may add
        self._planned: dict[str, str] = {}  # the request's new topics, by `_metric_name`
        self._planned_partitions = 0

    async def create(self, wanted: CreatableTopic) -> tuple[list[PartitionState], dict[str, str]]:
        """Return the partitions and the settings of a new topic."""
        check_topic_name(wanted.name)
        if wanted.name == _KRAFT_TOPIC:
            raise KafkaError(Code.INVALID_REQUEST, f"The name {_KRAFT_TOPIC} is reserved.")
        if wanted.name in self._cluster.topics:
            raise KafkaError(Code.TOPIC_ALREADY_EXISTS, f"Topic '{wanted.name}' already exists.")
        key, alike = _metric_name(wanted.name), self._cluster.topics_like(wanted.name)
        if rival := next((n for n in alike if _metric_name(n) == key), self._planned.get(key)):
            problem = f"Topic '{wanted.name}' collides with existing topic: {rival}"
            raise KafkaError(Code.INVALID_TOPIC_EXCEPTION, problem)
        settings = _settings(wanted)
        planned = self._as_assigned(wanted) if wanted.assignments else self._as_counted(wanted)
        partitions = [state async for state in sliced(planned)]
        await _check_size(partitions)
        self._take_room(wanted.name, len(partitions))
        self._planned[key] = wanted.name
        self._position += len(partitions)
        return partitions, settings

    async def grow(self, wanted: CreatePartitionsTopic) -> TopicState:
        """Return an existing topic with the partitions that are to be added to it."""
        if not (topic := self._cluster.topics.get(wanted.name)):
            problem = f"The topic '{wanted.name}' does not exist."
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, problem)
        moving = any(state.is_reassigning for state in topic.partitions)
        if moving or topic.id in self._cluster.queued:
            raise KafkaError(Code.REASSIGNMENT_IN_PROGRESS, "The topic is being reassigned.")
        present, replicas = len(topic.partitions), topic.partitions[0].replicas
        if wanted.count <= present:
            problem = f"Topic already has {present} partitions, and can only gain more."
            raise KafkaError(Code.INVALID_PARTITIONS, problem)
        self._count_against_limits(wanted.count - present, wanted.count * len(replicas))
        if wanted.assignments is None:
            ids = [broker.id for broker in self._ring]
            start = ids.index(replicas[0]) if replicas[0] in ids else 0
            planned = self._place(range(start + present, start + wanted.count), len(replicas))
        elif len(wanted.assignments) != wanted.count - present:
            problem = f"Give one assignment for each of the {wanted.count - present} partitions."
            raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)
        else:
            planned = (self._checked(item.broker_ids, len(replicas)) for item in wanted.assignments)
        added = [state async for state in sliced(planned)]
        await _check_size(topic.partitions + added)
        self._take_room(wanted.name, len(added))
        return topic._replace(partitions=topic.partitions + added)

    def _as_counted(self, wanted: CreatableTopic) -> Iterator[PartitionState]:
        """Place the partitions of a topic that is given by its size, where -1 means the default."""
        count, factor = wanted.num_partitions, wanted.replication_factor
        count = self._config.num_partitions if count == -1 else count
        if factor == -1:
            factor = self._config.replication_factor(len(self._ring) + len(self._absent))
        if count < 1:
            raise KafkaError(Code.INVALID_PARTITIONS, "Number of partitions must be larger than 0.")
        if factor < 1:
            problem = "Replication factor must be larger than 0."
            raise KafkaError(Code.INVALID_REPLICATION_FACTOR, problem)
        self._check_factor(factor)
        self._count_against_limits(count, count * factor)
        return self._place(range(self._position, self._position + count), factor)

    def _as_assigned(self, wanted: CreatableTopic) -> Iterator[PartitionState]:
        """Check the partitions of a topic whose request names their replicas."""
        if (wanted.num_partitions, wanted.replication_factor) != (-1, -1):
            problem = "Give either an assignment, or partitions and a replication factor."
            raise KafkaError(Code.INVALID_REQUEST, problem)
        self._check_allowance(len(wanted.assignments))
        items = sorted(wanted.assignments, key=lambda item: item.partition_index)
        if [item.partition_index for item in items] != list(range(len(items))):
            problem = "The assignment must number its partitions from 0, without gaps."
            raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)
        factor = len(items[0].broker_ids)
        self._count_against_limits(len(items), len(items) * factor)
        return (self._checked(item.broker_ids, factor) for item in items)

    def _checked(self, replicas: Sequence[int], factor: int) -> PartitionState:
        if not replicas or len(replicas) != factor or len(set(replicas)) != factor:
            problem = f"Each partition needs as many different brokers, unlike {list(replicas)}."
        elif unknown := [r for r in replicas if r not in self._cluster.admitted]:
            problem = f"The assignment names brokers that have never joined: {unknown}."
        else:
            return PartitionState(tuple(replicas))
        raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)

    def _place(self, positions: range, factor: int) -> Iterator[PartitionState]:
        """Choose replicas among the running brokers, and among absent ones if those are too few."""
        self._check_factor(factor)
        spare = self._absent[: factor - len(self._ring)] if factor > len(self._ring) else ()
        return (PartitionState(placement.place(self._ring, p, factor) + spare) for p in positions)

    def _check_factor(self, factor: int) -> None:
        if factor > len(self._ring) and factor > (most := len(self._ring) + len(self._absent)):
            problem = f"Replication factor: {factor} larger than available brokers: {most}."
            raise KafkaError(Code.INVALID_REPLICATION_FACTOR, problem)

    @cached_property
    def _absent(self) -> tuple[int, ...]:
        """The brokers that are away or stopping but hold replicas, and so are expected back."""
        holders = {broker_id for broker_id, count in self._cluster.replica_counts.items() if count}
        return tuple(sorted(holders - {broker.id for broker in self._ring}))

    def _take_room(self, topic: str, partitions: int) -> None:
        """Count new partitions against the cluster's limit, which internal topics may exceed."""
        present = self._cluster.partition_count + self._planned_partitions
        if present + partitions > self._config.max_partitions and topic not in INTERNAL_TOPICS:
            raise KafkaError(
                Code.POLICY_VIOLATION,
                f"The cluster has {present} partitions, and {partitions} more would exceed "
                f"max.partitions, which is {self._config.max_partitions}. Delete topics, or raise "
                "that property on every broker.",
            )
        self._planned_partitions += partitions

    def _check_allowance(self, partitions: int) -> None:
        if partitions > self._allowance:
            problem = f"One request may add at most {MAX_PARTITIONS_IN_A_REQUEST} partitions."
            raise KafkaError(Code.POLICY_VIOLATION, problem)

    def _count_against_limits(self, partitions: int, topic_replicas: int) -> None:
        self._check_allowance(partitions)
        if topic_replicas > MAX_REPLICAS_IN_A_TOPIC:
            problem = f"A topic may have at most {MAX_REPLICAS_IN_A_TOPIC} replicas in all."
            raise KafkaError(Code.POLICY_VIOLATION, problem)
        self._allowance -= partitions


def _metric_name(topic: str) -> str:
    """Metrics treat '.' and '_' alike, so Kafka forbids names that differ only there."""
    return topic.replace(".", "_")


async def _check_size(partitions: Sequence[PartitionState]) -> None:
    if await topic_size.topic_bytes(partitions) > topic_size.MAX_RESTING_BYTES:
        raise KafkaError(Code.POLICY_VIOLATION, topic_size.TOO_LARGE)


def _settings(wanted: CreatableTopic) -> dict[str, str]:
    settings = {}
    for config in wanted.configs:
        if config.value is None:
            raise KafkaError(Code.INVALID_CONFIG, f"The setting {config.name} has no value.")
        settings[config.name] = config.value
    check_settings(wanted.name, settings)
    return settings


def check_settings(topic: str, settings: dict[str, str]) -> None:
    """Raise KafkaError for invalid topic settings, and log those that have no effect in klamm."""
    try:
        idle = check_topic_settings(settings)
    except ConfigError as error:
        raise KafkaError(Code.INVALID_CONFIG, str(error)) from None
    for name in idle:
        log.warning("The setting %s of topic %s has no effect in klamm", name, topic)
