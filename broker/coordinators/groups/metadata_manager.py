"""The groups of one partition of `__consumer_offsets`: Kafka's GroupMetadataManager.

This is the group coordinator's shard. It makes, finds and deletes groups, and passes each record
and timer on to its group.

A group exists while it has offsets, members or a stored generation. Consumers that assign their
own partitions only keep offsets. Their group has no object here, and counts as empty. An id belongs
to a classic group or to a consumer group, never to both, and keeps its offsets when that changes.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups import records
from broker.coordinators.groups.classic.group import CONSUMER, ClassicGroup, JoinWaiter
from broker.coordinators.groups.classic.members import JoinRequest
from broker.coordinators.groups.classic.rebalance import COMPLETING
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import migration
from broker.coordinators.groups.consumer import records as consumer_records
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.offsets import committed
from broker.coordinators.groups.offsets.committed import PartitionKey, StoredCommit
from broker.coordinators.groups.offsets.expiry import EXPIRY_TIMER, ExpiryQueue
from broker.coordinators.runtime.shard import Effects, Waiter
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import MemberIdentity
from protocol.messages.groups.group_offsets import OffsetCommitRequest, TxnOffsetCommitRequest
from protocol.records.record import BatchRecord
from protocol.wire import NO_UUID


class GroupMetadataManager:
    def __init__(
        self, config: GroupCoordinatorConfig, cache: MetadataCache, knows_topics: Callable[[], bool]
    ) -> None:
        """Until `knows_topics` says so, the metadata cache may be older than the log."""
        self.offsets = committed.OffsetMetadataManager()
        self._config = config
        self._cache = cache
        self._knows_topics = knows_topics
        self._consumer_groups: dict[str, ConsumerGroup] = {}
        self._classic_groups: dict[str, ClassicGroup] = {}
        self._stored: dict[str, records.GroupMetadataValue] = {}  # classic groups, as in the log
        self._expiry = ExpiryQueue(config, self.offsets, self.group)

    def __contains__(self, group_id: str) -> bool:
        return self.group(group_id) is not None or group_id in self.offsets

    def group_ids(self) -> list[str]:
        ids = *self._classic_groups, *self._consumer_groups, *self.offsets.group_ids()
        return list(dict.fromkeys(ids))

    def group(self, group_id: str) -> ClassicGroup | ConsumerGroup | None:
        return self._classic_groups.get(group_id) or self._consumer_groups.get(group_id)

    def classic_group(self, group_id: str) -> ClassicGroup | None:
        return self._classic_groups.get(group_id)

    def consumer_group(self, group_id: str) -> ConsumerGroup | None:
        return self._consumer_groups.get(group_id)

    def group_of_member(self, group_id: str) -> ClassicGroup:
        """Return the classic group that a member claims to be in. Raises KafkaError."""
        if group := self._classic_groups.get(group_id):
            return group
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)

    def require_consumer_group(self, group_id: str) -> ConsumerGroup:
        if group := self._consumer_groups.get(group_id):
            return group
        problem = "is not a consumer group" if group_id in self else "was not found"
        raise KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group_id} {problem}.")

    # What the runtime calls: see CoordinatorShard.

    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        key = records.read_key(record.key)
        if key is None:
            self._replay_consumer_record(record)
            return
        if isinstance(key, records.OffsetCommitKey):
            self.offsets.replay(key, record, offset, producer_id)
        elif record.value is None:
            self._stored.pop(key.group_id, None)
            self._classic_groups.pop(key.group_id, None)
        else:
            self._stored[key.group_id] = records.read_value(
                records.GroupMetadataValue, record.value
            )
        self._expiry.note_change(key.group_id)

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        for group_id in self.offsets.end_transaction(producer_id, commit):
            self._expiry.note_change(group_id)

    def on_loaded(self, effects: Effects) -> None:
        for group_id, value in self._stored.items():
            group = self._classic_groups[group_id] = ClassicGroup(group_id, self._config)
            group.restore(effects, value)
            # Kafka on ZooKeeper passes over a consumer group's records, and leaves them behind
            # when classic members take its id.
            if outdated := self._consumer_groups.pop(group_id, None):
                outdated.delete(effects)
                effects.atomic = False
        for consumer_group in self._consumer_groups.values():
            consumer_group.on_loaded(effects)
        self._expiry.schedule_check(effects)

    def on_timer(self, effects: Effects, timer: Any) -> None:
        if timer == EXPIRY_TIMER:
            for group_id, expired in self._expiry.check(effects).items():
                self._delete_offsets(effects, group_id, expired)
        elif group := self._classic_groups.get(timer[0]):
            group.on_timer(effects, timer[1])
            self._after_members_changed(group)
        elif consumer_group := self._consumer_groups.get(timer[0]):
            if timer[1] is None and (value := migration.downgraded(consumer_group, effects.now_ms)):
                self._new_classic_group(effects, timer[0]).take_over(effects, value)
            else:
                consumer_group.on_timer(effects, timer[1])

    def waiters(self) -> list[Waiter[Any]]:
        return [waiter for group in self._classic_groups.values() for waiter in group.waiters()]

    # Membership.

    def join(
        self, effects: Effects, waiter: JoinWaiter, group_id: str, request: JoinRequest
    ) -> None:
        """Serve JoinGroup. The id must not belong to a consumer group that has members."""
        if group_id not in self._classic_groups and not request.has_id:
            self._new_classic_group(effects, group_id)
        group = self.group_of_member(group_id)
        try:
            group.join(effects, waiter, request)
        finally:
            self._after_members_changed(group)

    def leave(self, effects: Effects, group_id: str, member: MemberIdentity) -> int:
        """Remove a member from a classic group, and return the member's error code."""
        try:
            group = self.group_of_member(group_id)
            group.leave(effects, member.member_id, member.group_instance_id)
        except KafkaError as error:
            return error.code
        self._after_members_changed(group)
        return Code.NONE

    def upgrade(self, effects: Effects, group_id: str) -> None:
        """Make a consumer group, with the members of the classic one if any. Raises KafkaError."""
        migration.upgrade(
            effects, group_id, self.classic_group(group_id), self._config, self._cache
        )

    def delete_group(self, effects: Effects, group_id: str) -> None:
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        if not self._is_empty(group_id):
            raise KafkaError(Code.NON_EMPTY_GROUP)
        if group := self._classic_groups.get(group_id):
            group.pending.clear()
        self._delete_offsets(effects, group_id, self.offsets.partitions(group_id))

    # Offsets.

    def validate_commit(
        self, effects: Effects, request: OffsetCommitRequest, version: int, keys: list[PartitionKey]
    ) -> None:
        """Raise KafkaError unless the sender may commit, so that no former owner moves an offset.

        A classic member's commit counts as a heartbeat too.
        """
        group_id, generation = request.group_id, request.generation_id_or_member_epoch
        if generation < 0 and self._is_empty(group_id):  # a consumer that assigns for itself
            return
        if consumer_group := self._consumer_groups.get(group_id):
            consumer_group.validate_commit(request.member_id, generation, keys, version >= 9)
            return
        if group_id not in self:
            raise KafkaError(Code.ILLEGAL_GENERATION)
        group = self.group_of_member(group_id)
        member = group.sender(request.member_id, request.group_instance_id, generation)
        if group.state is COMPLETING:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        group.renew_session(effects, member)

    def validate_transactional_commit(
        self, request: TxnOffsetCommitRequest, keys: list[PartitionKey]
    ) -> None:
        """Do the same for a producer, which need not say for which member it commits."""
        group_id, generation = request.group_id, request.generation_id
        member_id, instance_id = request.member_id, request.group_instance_id
        anonymous = not member_id and instance_id is None
        if generation < 0 and (anonymous or self._is_empty(group_id)):
            return
        if not (consumer_group := self._consumer_groups.get(group_id)):
            self.group_of_member(group_id).sender(member_id, instance_id, generation)
            return
        try:
            consumer_group.validate_commit(member_id, generation, keys, knows_epochs=True)
        except KafkaError as error:
            if error.code == Code.STALE_MEMBER_EPOCH:  # producers do not know this code
                raise KafkaError(Code.ILLEGAL_GENERATION) from None
            raise

    def commit(
        self,
        effects: Effects,
        group_id: str,
        values: Mapping[PartitionKey, records.OffsetCommitValue],
        producer: tuple[int, int] | None = None,
    ) -> None:
        """Write offsets. With `producer`, they are part of its transaction."""
        effects.producer, effects.too_large = producer, Code.INVALID_COMMIT_OFFSET_SIZE
        for (topic, index), value in values.items():
            key = records.offset_key(group_id, topic, index)
            headers = records.offset_headers(self._topic_id(topic))
            effects.write(key, records.offset_value(value), headers)

    def is_stale(self, topic: str, commit: StoredCommit) -> bool:
        """Say whether a commit was for a topic that has since been deleted. Raises KafkaError.

        Such a commit is left if a crash or a change of coordinator came before its tombstone.
        """
        if commit.topic_id in (None, self._topic_id(topic)):
            return False
        if self._knows_topics():
            return True
        raise KafkaError(Code.COORDINATOR_LOAD_IN_PROGRESS)

    def delete_offsets(self, effects: Effects, group_id: str, keys: list[PartitionKey]) -> set[str]:
        """Serve OffsetDelete. Return the topics whose offsets stay because members consume them."""
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        in_use: set[str] = set()
        if (group := self.group(group_id)) and not group.is_empty:
            if group.protocol_type != CONSUMER:
                raise KafkaError(Code.NON_EMPTY_GROUP)
            subscribed = group.subscribed_topics()
            in_use = {topic for topic, _ in keys} if subscribed is None else subscribed
        self._delete_offsets(effects, group_id, {key for key in keys if key[0] not in in_use})
        return in_use

    def delete_topics(self, effects: Effects, topics: Iterable[str]) -> None:
        """Delete all offsets in these topics, which a new topic of the same name must not get."""
        deleted = dict.fromkeys(topics)
        for group_id in dict.fromkeys(self.offsets.groups_of(deleted)):
            keys = self.offsets.partitions(group_id)
            self._delete_offsets(effects, group_id, {key for key in keys if key[0] in deleted})

    def _is_empty(self, group_id: str) -> bool:
        return not (group := self.group(group_id)) or group.is_empty

    def _topic_id(self, topic: str) -> bytes:
        return known.id if (known := self._cache.topics.get(topic)) else NO_UUID

    def _replay_consumer_record(self, record: BatchRecord) -> None:
        if not (parsed := consumer_records.read(record.key or b"", record.value)):
            return
        groups, group_id = self._consumer_groups, parsed.group_id
        if parsed.value is None and parsed.kind is consumer_records.KeyType.GROUP_EPOCH:
            groups.pop(group_id, None)
        elif parsed.value is not None and group_id not in groups:
            groups[group_id] = ConsumerGroup(
                group_id, self._config, self._cache, self._knows_topics
            )
        if group := groups.get(group_id):
            group.replay(parsed, record.timestamp)
        self._expiry.note_change(group_id)

    def _new_classic_group(self, effects: Effects, group_id: str) -> ClassicGroup:
        """Make a classic group, and delete the consumer group that has had the id, if any."""
        group = self._classic_groups[group_id] = ClassicGroup(group_id, self._config)

        def undo(effects: Effects) -> None:
            self._classic_groups.pop(group_id, None)
            for waiter in group.waiters():
                effects.refuse(waiter, Code.COORDINATOR_NOT_AVAILABLE)

        if consumer_group := self._consumer_groups.get(group_id):
            # If the log refuses the deletion, no timer would resume a half-built assignment.
            consumer_group.target_builder.abandon()
            consumer_group.delete(effects)
            effects.if_refused = undo
        return group

    def _delete_offsets(
        self, effects: Effects, group_id: str, keys: Container[PartitionKey]
    ) -> None:
        """Delete these offsets. If none is left and the group has no members, delete it too."""
        effects.atomic = False
        offsets_remain = False
        for key in self.offsets.partitions(group_id):
            if key in keys:
                effects.write(records.offset_key(group_id, *key), None)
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
            del self._classic_groups[group_id]

    def _after_members_changed(self, group: ClassicGroup) -> None:
        """If the group is now empty, have its expiry checked, or forget it if it never began."""
        if not group.is_empty or group.pending:
            return
        if group.generation or group.id in self._stored:
            self._expiry.note_change(group.id)
        else:
            del self._classic_groups[group.id]
