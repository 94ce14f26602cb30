"""The replicas on this broker, for handlers to look up and for coordinators to observe."""

from collections.abc import Callable
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.replication.partition import Partition
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition, check_topic_name
from storage.log_manager import LogManager


class LeadershipObserver(NamedTuple):
    on_lead: Callable[[Partition], object]
    on_resign: Callable[[TopicPartition], None]


class ReplicaManager:
    def __init__(
        self, logs: LogManager, metadata: MetadataCache, is_current: Callable[[], bool]
    ) -> None:
        self.isr_shrinks = self.isr_expands = 0  # of the partitions that this broker leads
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.observers: dict[str, LeadershipObserver] = {}  # by topic
        self._logs = logs
        self._metadata = metadata
        self._is_current = is_current

    def leader(self, topic: str, index: int, leader_epoch: int = -1) -> Partition:
        """The partition, if this broker leads it in that epoch. Raises KafkaError."""
        partition = self.partitions.get((topic, index)) or self.replica(topic, index)
        if leader_epoch >= 0 and leader_epoch != partition.leader_epoch:
            partition.check_epoch(leader_epoch)
        if not partition.is_leader:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        return partition

    def replica(self, topic: str, index: int) -> Partition:
        """The partition, in whatever role. Raises KafkaError."""
        if partition := self.partitions.get((topic, index)):
            return partition
        if not self._metadata.has_partition(topic, index):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
        if self._logs.is_offline(TopicPartition(topic, index)):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)

    def check_letter_case(self, topic: str, index: int) -> None:
        """Raise KafkaError if a new partition could get the folder of one in other letter case."""
        check_topic_name(topic)
        if self._logs.confuses_case(TopicPartition(topic, index)):
            raise KafkaError(Code.INVALID_TOPIC_EXCEPTION)

    def error_if_ahead(self, code: int) -> int:
        """The error for a client that is ahead of a leader's log: `code`, if that log is the truth.

        A deposed leader lacks what its successor took. Clients take such a `code` as final, and
        give up or reset their offsets, so a broker that cannot be sure sends them to look again.
        """
        return code if self._is_current() else Code.NOT_LEADER_OR_FOLLOWER

    def observe(
        self,
        topic: str,
        on_lead: Callable[[Partition], object],
        on_resign: Callable[[TopicPartition], None],
    ) -> None:
        """Hear of each leader epoch in which this broker leads one of a topic's partitions."""
        self.observers[topic] = LeadershipObserver(on_lead, on_resign)
        view = self._metadata.topics.get(topic)
        for index in view.partitions if view else ():
            if (partition := self.partitions.get((topic, index))) and partition.is_leader:
                on_lead(partition)
