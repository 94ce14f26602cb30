"""The cluster as the controller knows it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition

NO_LEADER = -1
NO_EPOCH = -1
MIN_ISR_UNSET = 0
MIN_ISR_UNKNOWN = -1


def default_min_isr(replica_count: int) -> int:
    """Where it is not set, a write needs two replicas, provided that a third can be lost."""
    return 2 if replica_count >= 3 else 1


class Broker(NamedTuple):
    """One registration of a broker."""

    id: int
    endpoints: dict[str, Address]  # by listener name
    rack: str | None = None
    epoch: int = NO_EPOCH  # rises with each registration
    intact_epoch: int = NO_EPOCH  # an earlier registration, since which it has lost no data
    protocols: Mapping[str, str] = MappingProxyType({})  # by listener name; else PLAINTEXT
    min_isr: int = MIN_ISR_UNKNOWN  # the min.insync.replicas of its properties, or MIN_ISR_UNSET


class PartitionState(NamedTuple):
    """Every member of `isr` and of `eligible` holds all committed records.

    `eligible` are the replicas that left while the ISR was below its minimum, when the high
    watermark cannot move. `last_known` would be eligible, had they not stopped uncleanly.
    """

    replicas: tuple[int, ...]
    adding: tuple[int, ...] = ()
    removing: tuple[int, ...] = ()
    leader: int = NO_LEADER
    leader_epoch: int = NO_EPOCH
    isr: tuple[int, ...] = ()
    eligible: tuple[int, ...] = ()
    last_known: tuple[int, ...] = ()
    recovering: bool = False  # elected uncleanly, and the leader has not yet confirmed it
    partition_epoch: int = NO_EPOCH  # the version of its znode, which a new partition lacks
    controller_epoch: int = 0

    @property
    def is_new(self) -> bool:
        return self.partition_epoch == NO_EPOCH

    @property
    def assignment(self) -> tuple[tuple[int, ...], ...]:
        return self.replicas, self.adding, self.removing

    def min_isr(self, configured: int | None) -> int:
        """`min.insync.replicas`, capped as in Kafka at what the partition can ever have."""
        replica_count = len(self.replicas) - len(self.adding)
        return min(configured or default_min_isr(replica_count), replica_count)


class TopicState(NamedTuple):
    name: str
    id: bytes
    partitions: list[PartitionState]


class ReplicaRemoval(NamedTuple):
    """Replicas of one topic that brokers have yet to delete. It outlives the topic."""

    topic: str
    partitions: dict[int, list[int]]  # by broker


class QueuedReassignment(NamedTuple):
    """A move that waits for room in its topic's znode."""

    follows: tuple[int, ...]  # the replicas that the partition had, or was moving to, at the time
    target: tuple[int, ...]


@dataclass(slots=True, eq=False, repr=False)
class ClusterState:
    """What a controller knows."""

    brokers: dict[int, Broker] = field(default_factory=dict)  # the live ones
    admitted: dict[int, int] = field(default_factory=dict)  # the last epoch given roles, by broker
    stopping: set[int] = field(default_factory=set)
    failed: dict[int, set[TopicPartition]] = field(default_factory=dict)  # on bad disks, by broker
    topics: dict[str, TopicState] = field(default_factory=dict)
    names: dict[bytes, str] = field(default_factory=dict)  # by topic id
    removals: dict[bytes, ReplicaRemoval] = field(default_factory=dict)  # by topic id
    queued: dict[bytes, dict[int, QueuedReassignment]] = field(
        default_factory=dict
    )  # by topic id, index

    def partitions(self) -> Iterator[tuple[TopicPartition, PartitionState]]:
        for topic in self.topics.values():
            for index, state in enumerate(topic.partitions):
                yield TopicPartition(topic.name, index), state

    def find(self, name: TopicPartition) -> PartitionState | None:
        topic = self.topics.get(name.topic)
        if topic and 0 <= name.partition < len(topic.partitions):
            return topic.partitions[name.partition]
        return None

    def state(self, name: TopicPartition) -> PartitionState:
        if state := self.find(name):
            return state
        raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, f"Partition {name} does not exist.")

    def online(self, name: TopicPartition, state: PartitionState) -> list[int]:
        """A partition's replicas that are on a live broker and a working disk."""
        brokers, failed = self.brokers, self.failed
        return [r for r in state.replicas if r in brokers and name not in failed.get(r, ())]


@dataclass(frozen=True, slots=True)
class PartitionInfo:
    """What every broker knows of a partition, and tells clients."""

    partition_index: int
    leader: int
    leader_epoch: int
    partition_epoch: int
    isr: tuple[int, ...]  # without a leader, the replicas that the controller is waiting for
    replicas: tuple[int, ...]
    offline_replicas: tuple[int, ...]  # on a live broker whose disk has failed
