"""The groups of one partition of `__consumer_offsets`: the machine that a shard runs.

A group exists while it has offsets, members or a stored generation. One that only keeps offsets,
as for consumers that assign their own partitions, has no `ClassicGroup` and counts as empty.

An id belongs to a classic group or to a consumer group, never to both, and keeps its offsets when
it changes hands. The code of consumer groups is imported when the first one appears.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups import records
from broker.coordinators.groups.classic.group import CONSUMER, ClassicGroup, ClassicGroupState
from broker.coordinators.groups.classic.members import JoinRequest
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import migration
from broker.coordinators.groups.consumer import records as consumer_records
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.offsets import expiry
from broker.coordinators.groups.offsets.committed import (
    OffsetMetadataManager,
    PartitionKey,
    StoredCommit,
)
from broker.coordinators.runtime.shard import Effects, Waiter
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import JoinGroupResponse, MemberIdentity
from protocol.messages.groups.group_offsets import OffsetCommitRequest, TxnOffsetCommitRequest
from protocol.records.record import BatchRecord
from protocol.wire import NO_UUID

EXPIRY_TIMER = "expiry"
EXPIRY_SLICE = 500  # groups and offsets looked at in one step


def topic_id(metadata: MetadataCache, topic: str) -> bytes:
    known = metadata.topics.get(topic)
    return known.id if known else NO_UUID


class GroupMetadataManager:
    def __init__(
        self,
        config: GroupCoordinatorConfig,
        metadata: MetadataCache,
        knows_topics: Callable[[], bool],
    ) -> None:
        """Until `knows_topics`, the view may be older than the log."""
        self.offsets = OffsetMetadataManager()
        self._config = config
        self._metadata = metadata
        self._knows_topics = knows_topics
        self._consumers: dict[str, ConsumerGroup] = {}
        self._stored: dict[str, records.GroupMetadataValue] = {}
        self._groups: dict[str, ClassicGroup] = {}
        self._expiry_queue = expiry.ExpiryQueue()
        self._to_check: list[str] = []

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._groups or group_id in self._consumers or group_id in self.offsets

    def group_ids(self) -> list[str]:
        return list(dict.fromkeys([*self._groups, *self._consumers, *self.offsets.group_ids()]))

    def classic_group(self, group_id: str) -> ClassicGroup | None:
        return self._groups.get(group_id)

    def consumer_group(self, group_id: str) -> ConsumerGroup | None:
        return self._consumers.get(group_id)

    def require_consumer_group(self, group_id: str) -> ConsumerGroup:
        if group := self._consumers.get(group_id):
            return group
        problem = "is not a consumer group" if group_id in self else "was not found"
        raise KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group_id} {problem}.")

    def is_stale(self, topic: str, commit: StoredCommit) -> bool:
        """Whether the commit was for a topic that has been deleted. Raises KafkaError.

        Such a commit is left if a crash or a change of coordinator came before its tombstone.
        """
        if commit.topic_id in (None, topic_id(self._metadata, topic)):
            return False
        if self._knows_topics():
            return True
        raise KafkaError(Code.COORDINATOR_LOAD_IN_PROGRESS)

    def group(self, group_id: str) -> ClassicGroup | ConsumerGroup | None:
        return self._groups.get(group_id) or self._consumers.get(group_id)

    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        key = records.read_key(record.key)
        if key is None:
            self._apply_to_consumer_group(record)
            return
        if isinstance(key, records.GroupMetadataKey):
            if record.value is None:
                self._stored.pop(key.group_id, None)
                self._groups.pop(key.group_id, None)
            else:
                self._stored[key.group_id] = records.read_value(
                    records.GroupMetadataValue, record.value
                )
        elif record.value is None:
            self.offsets.remove(key.group_id, key.topic, key.partition)
        else:
            value = records.read_value(records.OffsetCommitValue, record.value)
            commit = StoredCommit(value, offset, records.read_topic_id(record))
            if producer_id < 0:
                self.offsets.put(key.group_id, key.topic, key.partition, commit)
            else:
                place = key.topic, key.partition
                self.offsets.put_pending(producer_id, key.group_id, place, commit)
        self._expiry_queue.note_change(key.group_id)

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        for group_id in self.offsets.end_transaction(producer_id, commit):
            self._expiry_queue.note_change(group_id)

    def on_loaded(self, effects: Effects) -> None:
        for group_id, value in self._stored.items():
            group = self._groups[group_id] = ClassicGroup(group_id, self._config)
            group.restore(effects, value)
            # Kafka on ZooKeeper passes over a consumer group's records, and leaves them behind
            # when classic members take its id.
            if outdated := self._consumers.pop(group_id, None):
                outdated.delete(effects)
                effects.atomic = False
        for consumers in self._consumers.values():
            consumers.on_loaded(effects)
        effects.schedule(
            EXPIRY_TIMER, effects.monotonic_ms + self._config.retention_check_interval_ms
        )

    def on_timer(self, effects: Effects, timer: Any) -> None:
        if timer == EXPIRY_TIMER:
            self._check_expiry(effects)
        elif group := self._groups.get(timer[0]):
            group.on_timer(effects, timer[1])
            self._review(group)
        elif consumers := self._consumers.get(timer[0]):
            downgraded = timer[1] is None and self._downgrade(effects, consumers)
            if not downgraded:
                consumers.on_timer(effects, timer[1])

    def waiters(self) -> list[Waiter[Any]]:
        return [waiter for group in self._groups.values() for waiter in group.waiters()]

    def group_of_member(self, group_id: str) -> ClassicGroup:
        """The group that a member claims to be in. Raises KafkaError."""
        if group := self._groups.get(group_id):
            return group
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)

    def join(
        self,
        effects: Effects,
        waiter: Waiter[JoinGroupResponse],
        group_id: str,
        request: JoinRequest,
    ) -> None:
        """The id must not belong to a consumer group that has members."""
        if group_id not in self._groups and not request.has_id:
            self._begin_classic(effects, group_id)
        group = self.group_of_member(group_id)
        try:
            group.join(effects, waiter, request)
        finally:
            self._review(group)

    def upgrade(self, effects: Effects, group_id: str) -> None:
        """Make a consumer group, with the members of the classic one if any. Raises KafkaError."""
        group = self._groups.get(group_id)
        migration.upgrade(effects, group_id, group, self._config, self._metadata)

    def leave(self, effects: Effects, group_id: str, member: MemberIdentity) -> int:
        """Returns the member's error code."""
        try:
            group = self.group_of_member(group_id)
            group.leave(effects, member.member_id, member.group_instance_id)
        except KafkaError as error:
            return error.code
        self._review(group)
        return Code.NONE

    def validate_commit(
        self,
        effects: Effects,
        request: OffsetCommitRequest,
        version: int,
        places: Iterable[PartitionKey],
    ) -> None:
        """Raise KafkaError unless the sender may commit. A classic member's is a heartbeat too."""
        group_id, generation = request.group_id, request.generation_id_or_member_epoch
        if generation < 0 and self._is_empty(group_id):
            return
        if consumers := self._consumers.get(group_id):
            consumers.check_writer(request.member_id, generation, places, version >= 9)
            return
        if group_id not in self:
            raise KafkaError(Code.ILLEGAL_GENERATION)
        group = self.group_of_member(group_id)
        member = group.current(request.member_id, request.group_instance_id, generation)
        if group.state is ClassicGroupState.COMPLETING:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        group.touch(effects, member)

    def validate_transactional_commit(
        self, request: TxnOffsetCommitRequest, places: Iterable[PartitionKey]
    ) -> None:
        """Likewise for a producer, which need not say for which member it commits."""
        group_id, generation = request.group_id, request.generation_id
        member_id, instance_id = request.member_id, request.group_instance_id
        anonymous = not member_id and instance_id is None
        if generation < 0 and (anonymous or self._is_empty(group_id)):
            return
        if not (consumers := self._consumers.get(group_id)):
            self.group_of_member(group_id).current(member_id, instance_id, generation)
            return
        try:
            consumers.check_writer(member_id, generation, places, knows_epochs=True)
        except KafkaError as error:
            if error.code == Code.STALE_MEMBER_EPOCH:  # which producers do not know
                raise KafkaError(Code.ILLEGAL_GENERATION) from None
            raise

    def commit(
        self,
        effects: Effects,
        group_id: str,
        values: Mapping[PartitionKey, records.OffsetCommitValue],
        producer: tuple[int, int] | None = None,
    ) -> None:
        effects.producer = producer
        effects.too_large = Code.INVALID_COMMIT_OFFSET_SIZE
        for (topic, partition), value in values.items():
            key = records.offset_key(group_id, topic, partition)
            headers = records.offset_headers(topic_id(self._metadata, topic))
            effects.write(key, records.offset_value(value), headers)

    def delete_offsets(
        self, effects: Effects, group_id: str, places: Iterable[PartitionKey]
    ) -> set[str]:
        """Returns the topics whose offsets stay because members consume them."""
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        wanted = dict.fromkeys(places)
        in_use: set[str] = set()
        if (group := self.group(group_id)) and not group.is_empty:
            if group.protocol_type != CONSUMER:
                raise KafkaError(Code.NON_EMPTY_GROUP)
            subscribed = group.subscribed_topics()
            in_use = {topic for topic, _ in wanted} if subscribed is None else subscribed
        self._erase(effects, group_id, {place for place in wanted if place[0] not in in_use})
        return in_use

    def delete_group(self, effects: Effects, group_id: str) -> None:
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        if not self._is_empty(group_id):
            raise KafkaError(Code.NON_EMPTY_GROUP)
        if group := self._groups.get(group_id):
            group.pending.clear()
        self._erase(effects, group_id, self.offsets.places(group_id))

    def delete_topics(self, effects: Effects, topics: Iterable[str]) -> None:
        """A topic that is made again under the same name must not inherit offsets."""
        deleted = dict.fromkeys(topics)
        for group_id in dict.fromkeys(self.offsets.groups_of(deleted)):
            places = self.offsets.places(group_id)
            self._erase(effects, group_id, {place for place in places if place[0] in deleted})

    def _is_empty(self, group_id: str) -> bool:
        group = self.group(group_id)
        return not group or group.is_empty

    def _apply_to_consumer_group(self, record: BatchRecord) -> None:
        if not (entry := consumer_records.read(record.key or b"", record.value)):
            return
        group_id = entry.group_id
        if entry.value is None and entry.kind is consumer_records.KeyType.GROUP_EPOCH:
            self._consumers.pop(group_id, None)
        elif entry.value is not None and group_id not in self._consumers:
            self._consumers[group_id] = ConsumerGroup(
                group_id, self._config, self._metadata, self._knows_topics
            )
        if consumers := self._consumers.get(group_id):
            consumers.replay(entry, record.timestamp)
        self._expiry_queue.note_change(group_id)

    def _downgrade(self, effects: Effects, consumers: ConsumerGroup) -> bool:
        if value := migration.downgraded(consumers, effects.now_ms):
            self._begin_classic(effects, consumers.id).take_over(effects, value)
        return value is not None

    def _begin_classic(self, effects: Effects, group_id: str) -> ClassicGroup:
        group = self._groups[group_id] = ClassicGroup(group_id, self._config)

        def retract(effects: Effects) -> None:
            self._groups.pop(group_id, None)
            for waiter in group.waiters():
                effects.refuse(waiter, Code.COORDINATOR_NOT_AVAILABLE)

        if consumers := self._consumers.get(group_id):
            consumers.target_builder.abandon()  # or, should the group stay, nothing would resume it
            consumers.delete(effects)
            effects.if_refused = retract
        return group

    def _erase(self, effects: Effects, group_id: str, doomed: Container[PartitionKey]) -> None:
        """Delete these offsets, and with the last of them a group that has no members."""
        effects.atomic = False
        offsets_remain = False
        for place in self.offsets.places(group_id):
            if place in doomed:
                effects.write(records.offset_key(group_id, *place), None)
            else:
                offsets_remain = True
        if offsets_remain or not (group := self.group(group_id)) or not group.is_empty:
            return
        if not isinstance(group, ClassicGroup):
            group.delete(effects)
        elif group.pending:
            return
        elif group_id in self._stored:
            effects.write(records.group_key(group_id), None)
        else:
            del self._groups[group_id]

    def _review(self, group: ClassicGroup) -> None:
        """After its members have changed: forget a group that never began, or plan its check."""
        if group.state is not ClassicGroupState.EMPTY or group.pending:
            return
        if group.generation or group.id in self._stored:
            self._expiry_queue.note_change(group.id)
        else:
            del self._groups[group.id]

    def _check_expiry(self, effects: Effects) -> None:
        self._to_check = self._to_check or self._expiry_queue.take(effects.now_ms)
        checked: list[str] = []
        budget = EXPIRY_SLICE
        while self._to_check and budget > 0:
            checked.append(self._to_check.pop())
            budget -= 1 + self._expire(effects, checked[-1])
        pause_ms = 0 if self._to_check else self._config.retention_check_interval_ms
        effects.schedule(EXPIRY_TIMER, effects.monotonic_ms + pause_ms)

        def check_again(_: Effects) -> None:
            for group_id in checked:
                self._expiry_queue.note_change(group_id)

        effects.if_refused = check_again

    def _expire(self, effects: Effects, group_id: str) -> int:
        """Returns how many offsets it looked at."""
        retention_ms = self._config.retention_minutes * 60_000
        due = expiry.deadlines(group_id, self.group(group_id), self.offsets, retention_ms)
        self._erase(effects, group_id, {place for place in due if due[place] <= effects.now_ms})
        if later := [due_ms for due_ms in due.values() if due_ms > effects.now_ms]:
            self._expiry_queue.schedule(group_id, min(later))
        return len(due)
