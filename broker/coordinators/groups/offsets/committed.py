"""The committed offsets of one shard's groups: Kafka's OffsetMetadataManager.

A commit inside a transaction is pending until its marker comes. Of two commits for one partition,
the one that is later in the log wins, even if the other takes effect last. That is the one that
compaction keeps, so a reload gives the same result.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from broker.coordinators.groups import records
from protocol.records.record import BatchRecord

PartitionKey: TypeAlias = tuple[str, int]  # a topic's name and a partition's index


class StoredCommit(NamedTuple):
    value: records.OffsetCommitValue
    log_offset: int  # of its record in `__consumer_offsets`
    topic_id: bytes | None  # None if Kafka wrote the record


class OffsetMetadataManager:
    """Its dictionaries never hold an empty one, so a group is present only if it has offsets."""

    def __init__(self) -> None:
        # By group, then by topic, then by partition.
        self._committed: dict[str, dict[str, dict[int, StoredCommit]]] = {}
        self._groups_of_topic: dict[str, dict[str, None]] = {}
        # The commits of open transactions, by group and then by producer id.
        self._pending: dict[str, dict[int, dict[PartitionKey, StoredCommit]]] = {}
        self._groups_of_producer: dict[int, dict[str, None]] = {}

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._committed or group_id in self._pending

    def group_ids(self) -> list[str]:
        return [*self._committed, *self._pending]

    def of(self, group_id: str) -> Mapping[str, Mapping[int, StoredCommit]]:
        """Return a group's offsets that are in effect, by topic and partition."""
        return self._committed.get(group_id, {})

    def pending(self, group_id: str) -> dict[PartitionKey, None]:
        """Return the partitions in which an open transaction may yet change the group's offset."""
        transactions = self._pending.get(group_id, {}).values()
        return {key: None for commits in transactions for key in commits}

    def partitions(self, group_id: str) -> dict[PartitionKey, None]:
        """Return the partitions in which the group has an offset, in effect or pending."""
        committed = self.of(group_id).items()
        in_effect = {(topic, index): None for topic, commits in committed for index in commits}
        return in_effect | self.pending(group_id)

    def groups_of(self, topics: Mapping[str, None]) -> Iterator[str]:
        """Yield the groups that have an offset in one of the topics, some more than once."""
        for topic in topics:
            yield from self._groups_of_topic.get(topic, ())
        for group_id in self._pending:
            if any(topic in topics for topic, _ in self.pending(group_id)):
                yield group_id

    def replay(
        self, key: records.OffsetCommitKey, record: BatchRecord, offset: int, producer_id: int
    ) -> None:
        group_id, partition = key.group_id, (key.topic, key.partition)
        if record.value is None:
            self._remove(group_id, *partition)
            return
        value = records.read_value(records.OffsetCommitValue, record.value)
        commit = StoredCommit(value, offset, records.read_topic_id(record))
        if producer_id < 0:
            self.put(group_id, *partition, commit)
        else:
            self._pending.setdefault(group_id, {}).setdefault(producer_id, {})[partition] = commit
            self._groups_of_producer.setdefault(producer_id, {})[group_id] = None

    def put(self, group_id: str, topic: str, partition: int, commit: StoredCommit) -> None:
        topics = self._committed.setdefault(group_id, {})
        if topic not in topics:
            topics[topic] = {}
            self._groups_of_topic.setdefault(topic, {})[group_id] = None
        current = topics[topic].get(partition)
        if current is None or current.log_offset < commit.log_offset:
            topics[topic][partition] = commit

    def end_transaction(self, producer_id: int, commit: bool) -> list[str]:
        """Let a transaction's offsets take effect, or drop them. Return the groups concerned."""
        group_ids = list(self._groups_of_producer.get(producer_id, ()))
        for group_id in group_ids:
            if commit:
                for (topic, partition), pending in self._pending[group_id][producer_id].items():
                    self.put(group_id, topic, partition, pending)
            self._drop_transaction(group_id, producer_id)
        return group_ids

    def _remove(self, group_id: str, topic: str, partition: int) -> None:
        """Apply a tombstone. It also voids the pending commits before it, as compaction would."""
        for producer_id, pending in list(self._pending.get(group_id, {}).items()):
            pending.pop((topic, partition), None)
            if not pending:
                self._drop_transaction(group_id, producer_id)
        commits = self._committed.get(group_id, {}).get(topic, {})
        if commits.pop(partition, None) and not commits:
            _unlink(self._committed, group_id, topic)
            _unlink(self._groups_of_topic, topic, group_id)

    def _drop_transaction(self, group_id: str, producer_id: int) -> None:
        _unlink(self._pending, group_id, producer_id)
        _unlink(self._groups_of_producer, producer_id, group_id)


def _unlink(nested: dict[Any, dict[Any, Any]], outer: object, inner: object) -> None:
    """Delete an entry of an inner dictionary, and that dictionary too if it is left empty."""
    del nested[outer][inner]
    if not nested[outer]:
        del nested[outer]
