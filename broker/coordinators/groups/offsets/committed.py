"""The committed offsets of one shard's groups, as the log's records leave them.

A commit inside a transaction is pending until its marker. Of two commits for one partition the
later in the log wins, whichever takes effect last, since that is the one that compaction keeps.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from broker.coordinators.groups.records import OffsetCommitValue

PartitionKey: TypeAlias = tuple[str, int]  # topic and partition


class StoredCommit(NamedTuple):
    value: OffsetCommitValue
    log_offset: int
    topic_id: bytes | None


class OffsetMetadataManager:
    """No dictionary in here is left empty, so a group or a topic is present only if in use."""

    def __init__(self) -> None:
        self._committed: dict[
            str, dict[str, dict[int, StoredCommit]]
        ] = {}  # group, topic, partition
        self._groups_of_topic: dict[str, dict[str, None]] = {}
        self._pending: dict[
            str, dict[int, dict[PartitionKey, StoredCommit]]
        ] = {}  # group, producer
        self._groups_of_producer: dict[int, dict[str, None]] = {}

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._committed or group_id in self._pending

    def group_ids(self) -> list[str]:
        return [*self._committed, *self._pending]

    def of(self, group_id: str) -> Mapping[str, Mapping[int, StoredCommit]]:
        """A group's offsets in effect, by topic and partition."""
        return self._committed.get(group_id, {})

    def pending(self, group_id: str) -> dict[PartitionKey, None]:
        """Where an open transaction may yet change the group's offset."""
        transactions = self._pending.get(group_id, {}).values()
        return {place: None for commits in transactions for place in commits}

    def places(self, group_id: str) -> dict[PartitionKey, None]:
        """Where the group has an offset, in effect or pending."""
        committed = self.of(group_id).items()
        in_effect = {(topic, index): None for topic, commits in committed for index in commits}
        return in_effect | self.pending(group_id)

    def groups_of(self, topics: Mapping[str, None]) -> Iterator[str]:
        """The groups with an offset in one of the topics, some more than once."""
        for topic in topics:
            yield from self._groups_of_topic.get(topic, ())
        for group_id in self._pending:
            if any(topic in topics for topic, _ in self.pending(group_id)):
                yield group_id

    def put(self, group_id: str, topic: str, partition: int, commit: StoredCommit) -> None:
        topics = self._committed.setdefault(group_id, {})
        if topic not in topics:
            topics[topic] = {}
            self._groups_of_topic.setdefault(topic, {})[group_id] = None
        current = topics[topic].get(partition)
        if current is None or current.log_offset < commit.log_offset:
            topics[topic][partition] = commit

    def put_pending(
        self, producer_id: int, group_id: str, place: PartitionKey, commit: StoredCommit
    ) -> None:
        self._pending.setdefault(group_id, {}).setdefault(producer_id, {})[place] = commit
        self._groups_of_producer.setdefault(producer_id, {})[group_id] = None

    def end_transaction(self, producer_id: int, commit: bool) -> list[str]:
        """Returns the groups that took part."""
        group_ids = list(self._groups_of_producer.get(producer_id, ()))
        for group_id in group_ids:
            if commit:
                for (topic, partition), pending in self._pending[group_id][producer_id].items():
                    self.put(group_id, topic, partition, pending)
            self._drop_transaction(group_id, producer_id)
        return group_ids

    def remove(self, group_id: str, topic: str, partition: int) -> None:
        """A tombstone also voids the pending commits before it, as compaction would."""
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
    del nested[outer][inner]
    if not nested[outer]:
        del nested[outer]
