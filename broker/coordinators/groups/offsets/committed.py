"""The committed offsets of one shard's groups: Kafka's OffsetMetadataManager.

A commit inside a transaction is pending until its marker comes. Of two commits for one partition,
the one that is later in the log wins, even if the other takes effect last. That is the one that
compaction keeps, so a reload gives the same result.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from broker.coordinators.groups import charges as amounts
from broker.coordinators.groups import records
from broker.coordinators.groups.offsets import stored_commit
from broker.coordinators.groups.offsets.stored_commit import LOG_OFFSET_BYTES, StoredCommit
from broker.coordinators.runtime.limits import Charges, RecordHeaders, read_principal
from broker.coordinators.runtime.work_queue import drain
from protocol.records.record import BatchRecord

PartitionKey: TypeAlias = tuple[str, int]  # a topic's name and a partition's index


class _GroupOffsets:
    """One group's offsets. No dictionary within these two is ever empty."""

    __slots__ = ("id", "pending", "principal", "topics")

    def __init__(self, group_id: str, principal: str) -> None:
        self.id = group_id
        self.principal = principal  # that is charged for this object
        self.topics: dict[str, dict[int, StoredCommit]] = {}
        self.pending: dict[PartitionKey, dict[int, StoredCommit]] = {}  # and then by producer id


class OffsetMetadataManager:
    """A group is present only if it has offsets, in effect or pending."""

    def __init__(self, charges: Charges) -> None:
        self._charges = charges
        self._groups: dict[str, _GroupOffsets] = {}
        self._groups_of_topic: dict[str, dict[str, None]] = {}  # for the offsets in effect
        self._transactions: dict[int, dict[tuple[str, PartitionKey], None]] = {}  # by producer id

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._groups

    def group_ids(self) -> list[str]:
        return list(self._groups)

    def groups_of(self, topic: str) -> list[str]:
        """Return the groups that have an offset in effect in this topic."""
        return list(self._groups_of_topic.get(topic, ()))

    def producer_ids(self) -> list[int]:
        """Return the producers whose open transactions have offsets."""
        return list(self._transactions)

    def of_producer(self, producer_id: int) -> Collection[tuple[str, PartitionKey]]:
        """Return the group and the partition of each offset in a producer's open transaction."""
        return self._transactions.get(producer_id, ())

    def of(self, group_id: str) -> Mapping[str, Mapping[int, StoredCommit]]:
        """Return a group's offsets that are in effect, by topic and partition."""
        return group.topics if (group := self._groups.get(group_id)) else {}

    def get(self, group_id: str, topic: str, index: int) -> StoredCommit | None:
        group = self._groups.get(group_id)
        return commits.get(index) if group and (commits := group.topics.get(topic)) else None

    def pending(self, group_id: str) -> Mapping[PartitionKey, Mapping[int, StoredCommit]]:
        """Return the group's commits in open transactions, by partition and producer id."""
        return group.pending if (group := self._groups.get(group_id)) else {}

    def has(self, group_id: str, key: PartitionKey) -> bool:
        """Say whether the group has an offset in this partition, in effect or pending."""
        group = self._groups.get(group_id)
        return bool(group and (key[1] in group.topics.get(key[0], ()) or key in group.pending))

    def has_others(self, group_id: str, keys: Collection[PartitionKey]) -> bool:
        """Say whether the group has an offset in any partition but these."""
        if not (group := self._groups.get(group_id)):
            return False
        in_effect = ((name, index) for name, commits in group.topics.items() for index in commits)
        return any(key not in keys for found in (in_effect, group.pending) for key in found)

    def partitions(self, group_id: str) -> Iterator[PartitionKey]:
        """Yield the partitions in which the group has an offset, some perhaps twice.

        The offsets may change meanwhile. The newest come first, since deleting those leaves no gap
        at the start of a dictionary, which `has_others` would have to pass each time.
        """
        if group := self._groups.get(group_id):
            yield from reversed(list(group.pending))
            for topic in reversed(list(group.topics)):
                for index in reversed(list(group.topics.get(topic, ()))):
                    yield topic, index

    def replay(
        self, key: records.OffsetCommitKey, record: BatchRecord, offset: int, producer_id: int
    ) -> None:
        partition = key.topic, key.partition
        if record.value is None:
            self._remove(key.group_id, partition)
            return
        if not records.is_plain_offset(record.value):
            records.read_value(records.OffsetCommitValue, record.value)  # to find any damage now
        commit = stored_commit.make(offset, record.headers, record.value)
        group = self._groups.get(key.group_id) or self._new_group(key.group_id, record.headers)
        if producer_id < 0:
            self.put(group.id, *partition, commit)
            return
        pending = group.pending.setdefault(partition, {})
        if replaced := pending.get(producer_id):
            self._charge(replaced, -1, amounts.PENDING_OFFSET_BYTES)
        pending[producer_id] = commit
        self._charge(commit, 1, amounts.PENDING_OFFSET_BYTES)
        self._transactions.setdefault(producer_id, {})[group.id, partition] = None

    def replay_simple(self, found: list[BatchRecord]) -> list[BatchRecord]:
        """Enter each first commit of a partition that has no metadata, and return the rest.

        This does what `replay` does, five times as fast. It is most of the work of a load.
        """
        rest, is_plain = [], records.is_plain_offset
        prefix = label = b""
        headers: RecordHeaders | None = None
        commits: dict[int, StoredCommit] = {}
        principal, count = "", 0
        for record in found:
            offset, _, key, value, own_headers = record
            if not (key and value and is_plain(value)):
                rest.append(record)
                continue
            if key[:-4] != prefix or not prefix:
                if not (names := records.read_group_and_topic(key)):
                    rest.append(record)
                    continue
                group = self._groups.get(names[0]) or self._new_group(names[0], own_headers)
                prefix, commits = key[:-4], self._commits(group, names[1])
            if (index := int.from_bytes(key[-4:], signed=True)) in commits:
                rest.append(record)
                continue
            if own_headers is not headers:
                self._charges.add(principal, count * amounts.OFFSET_BYTES)
                headers, label = own_headers, stored_commit.label(own_headers)
                principal, count = read_principal(own_headers), 0
            commits[index] = offset.to_bytes(LOG_OFFSET_BYTES) + label + value
            count += 1
        self._charges.add(principal, count * amounts.OFFSET_BYTES)
        return rest

    def put(self, group_id: str, topic: str, partition: int, commit: StoredCommit) -> None:
        commits = self._commits(self._groups[group_id], topic)
        current = commits.get(partition)
        if current is not None and current > commit:
            return
        commits[partition] = commit
        charge = stored_commit.charge(commit)
        if current is None:
            self._charges.add(*charge)
        elif stored_commit.charge(current) != charge:
            self._charge(current, -1)
            self._charges.add(*charge)

    def end_transaction(self, producer_id: int, commit: bool) -> list[str]:
        """Let a transaction's offsets take effect, or drop them. Return the groups concerned."""
        group_ids: dict[str, None] = {}
        for group_id, partition in self._transactions.pop(producer_id, ()):
            group_ids[group_id] = None
            pending = _unlink(self._groups[group_id].pending, partition, producer_id)
            self._charge(pending, -1, amounts.PENDING_OFFSET_BYTES)
            if commit:
                self.put(group_id, *partition, pending)
        for group_id in group_ids:
            self._forget_if_empty(self._groups[group_id])
        return list(group_ids)

    def free(self) -> Iterator[None]:
        """Forget everything, in steps."""
        while self._groups:
            _, group = self._groups.popitem()
            while group.topics:
                group.topics.popitem()
                yield
            yield from drain(group.pending)
        for table in (self._groups_of_topic, self._transactions):
            while table:
                table.popitem()
                yield

    def _new_group(self, group_id: str, headers: RecordHeaders) -> _GroupOffsets:
        group = self._groups[group_id] = _GroupOffsets(group_id, read_principal(headers))
        self._charges.add(group.principal, amounts.GROUP_OF_OFFSETS_BYTES + len(group_id))
        return group

    def _commits(self, group: _GroupOffsets, topic: str) -> dict[int, StoredCommit]:
        """Return a group's offsets in a topic. If there are none, the caller must add one."""
        if (commits := group.topics.get(topic)) is None:
            commits = group.topics[topic] = {}
            self._groups_of_topic.setdefault(topic, {})[group.id] = None
        return commits

    def _remove(self, group_id: str, partition: PartitionKey) -> None:
        """Apply a tombstone. It also voids the pending commits before it, as compaction would."""
        if not (group := self._groups.get(group_id)):
            return
        for producer_id, pending in group.pending.pop(partition, {}).items():
            self._charge(pending, -1, amounts.PENDING_OFFSET_BYTES)
            _unlink(self._transactions, producer_id, (group_id, partition))
        topic, index = partition
        if index in group.topics.get(topic, ()):
            self._charge(_unlink(group.topics, topic, index), -1)
            if topic not in group.topics:
                _unlink(self._groups_of_topic, topic, group_id)
        self._forget_if_empty(group)

    def _forget_if_empty(self, group: _GroupOffsets) -> None:
        if not group.topics and not group.pending:
            del self._groups[group.id]
            self._charges.add(group.principal, -amounts.GROUP_OF_OFFSETS_BYTES - len(group.id))

    def _charge(self, commit: StoredCommit, sign: int, extra_bytes: int = 0) -> None:
        principal, size_bytes = stored_commit.charge(commit)
        self._charges.add(principal, sign * (size_bytes + extra_bytes))


def _unlink(nested: dict[Any, dict[Any, Any]], outer: object, inner: object) -> Any:
    """Take an entry out of an inner dictionary, and delete that too if it is left empty."""
    entry = nested[outer].pop(inner)
    if not nested[outer]:
        del nested[outer]
    return entry
