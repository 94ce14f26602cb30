"""One group of the consumer protocol, as its records leave it.

The group's epoch rises with each change of its subscriptions or their topics. The planner follows
with a target for each member, and each member follows its target at its own pace. All of that is
stored, so a new coordinator goes on in the middle of a rebalance. Only deadlines are soft.

Timers are named (group id, member id) for a member's deadlines, and (group id, None) for work on
the whole group.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.classic.group import CONSUMER
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.member import (
    NO_ASSIGNMENT,
    ConsumerMember,
    CurrentAssignment,
    MemberSubscription,
)
from broker.coordinators.groups.consumer.records import GroupRecord, KeyType
from broker.coordinators.groups.consumer.target_assignment import TargetAssignmentBuilder
from broker.coordinators.groups.offsets.committed import PartitionKey
from broker.coordinators.runtime.shard import Effects
from protocol.errors import Code, KafkaError
from protocol.wire import Message

FIRST_EPOCH = 1
RETRY_MS = 1_000  # before an overdue member is removed again, if the log refused the first time

log = logging.getLogger(__name__)


class ConsumerGroupState(StrEnum):
    """It follows from the epochs, so there are no transitions to guard."""

    EMPTY = "Empty"
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"
    STABLE = "Stable"


class ConsumerGroup:
    protocol_type = CONSUMER

    def __init__(
        self,
        group_id: str,
        config: GroupCoordinatorConfig,
        metadata: MetadataCache,
        knows_topics: Callable[[], bool],
    ) -> None:
        self.id = group_id
        self.config = config
        self.cache = metadata
        self.knows_topics = knows_topics
        self.epoch = self.target_epoch = FIRST_EPOCH
        self.state_timestamp = -1  # of the epoch, and so of its last member's departure
        self.topics_hash = 0
        self.members: dict[str, ConsumerMember] = {}
        self.static: dict[str | None, ConsumerMember] = {}  # by instance id, which is never None
        self.owners: dict[TopicIdPartition, str] = {}  # who has it, or has yet to give it up
        self.matches: dict[str, list[str]] = {}  # the topics of each pattern
        self.target_builder = TargetAssignmentBuilder(self)
        self._subscriptions: Counter[MemberSubscription] = Counter()
        self._votes: Counter[str | None] = Counter()  # for assignors

    def replay(self, entry: GroupRecord, timestamp: int) -> None:
        """Compaction may have left records in any order, so each one makes what it needs."""
        kind, _, name, value = entry
        match value:
            case records.GroupEpochValue():
                self.epoch, self.topics_hash = value.epoch, value.topics_hash
                self.state_timestamp = timestamp
            case records.TargetEpochValue():
                self.target_epoch = value.epoch
            case records.RegularExpressionValue():
                self.matches[name] = sorted(value.topics)
            case records.MemberMetadata():
                self._set_metadata(self._member_or_new(name), value)
            case records.TargetAssignmentValue():
                self._member_or_new(name).target = records.flatten(value.topics)
            case records.CurrentAssignmentValue():
                current = CurrentAssignment.restored(value)
                self._set_current(self._member_or_new(name), current)
            case None if kind is KeyType.TARGET_EPOCH:
                self.target_epoch = FIRST_EPOCH
            case None if kind is KeyType.REGULAR_EXPRESSION:
                self.matches.pop(name, None)
            case None if kind is KeyType.MEMBER_METADATA and name in self.members:
                self._set_current(self.members[name], NO_ASSIGNMENT)
                self._withdraw(self.members.pop(name))
            case None if kind is KeyType.TARGET_ASSIGNMENT and name in self.members:
                self.members[name].target = {}
            case None if kind is KeyType.CURRENT_ASSIGNMENT and name in self.members:
                self._set_current(self.members[name], NO_ASSIGNMENT)

    def write(self, effects: Effects, kind: KeyType, name: str, value: Message | None) -> None:
        effects.write(*records.write(GroupRecord(kind, self.id, name, value)))

    def on_loaded(self, effects: Effects) -> None:
        """Every member gets whole timeouts to find the new coordinator."""
        for member in self.members.values():
            self.expect(effects, member, bool(member.current.revoking))
        effects.schedule((self.id, None), effects.monotonic_ms)

    @property
    def is_empty(self) -> bool:
        return not self.members

    @property
    def state(self) -> ConsumerGroupState:
        if not self.members:
            return ConsumerGroupState.EMPTY
        if self.epoch > self.target_epoch:
            return ConsumerGroupState.ASSIGNING
        settled = all(member.is_at(self.target_epoch) for member in self.members.values())
        return ConsumerGroupState.STABLE if settled else ConsumerGroupState.RECONCILING

    def assignor(self, withdrawn: str | None = None, added: str | None = None) -> str:
        """The one that most members ask for, also if one vote were changed."""
        return max(
            self.config.consumer_assignors,
            key=lambda name: self._votes[name] - (name == withdrawn) + (name == added),
        )

    def subscribed_topics(self) -> set[str] | None:
        """None while a pattern has yet to be matched."""
        subscribed: set[str] = set()
        for topics, pattern in self._subscriptions:
            if pattern and pattern not in self.matches:
                return None
            subscribed.update(topics, self.matches.get(pattern, ()))
        return subscribed

    def identify(self, member_id: str, instance_id: str | None = None) -> ConsumerMember:
        """The member that a request comes from. Raises KafkaError."""
        if instance_id is None:
            member, who = self.members.get(member_id), f"Member {member_id}"
        else:
            member, who = self.static.get(instance_id), f"Instance {instance_id}"
        if member is None:
            raise KafkaError(Code.UNKNOWN_MEMBER_ID, f"{who} is not in group {self.id}.")
        if member.id != member_id:
            raise KafkaError(Code.FENCED_INSTANCE_ID, f"{who} is now member {member.id}.")
        return member

    def validate_offset_fetch(self, member_id: str | None, epoch: int) -> None:
        """Raise KafkaError if an OffsetFetch comes from a member that is out of date."""
        if member_id is None and epoch < 0:
            return
        member = self.identify(member_id or "")
        if epoch != member.current.epoch:
            raise _stale(member)

    def check_writer(
        self, member_id: str, epoch: int, places: Iterable[PartitionKey], knows_epochs: bool
    ) -> None:
        """An earlier epoch may commit for the partitions that it had, and has had ever since."""
        member = self.identify(member_id)
        if not knows_epochs and not member.metadata.classic:
            raise KafkaError(Code.UNSUPPORTED_VERSION)
        current = member.current
        if epoch == current.epoch:
            return
        if epoch > current.epoch:
            raise _stale(member)
        for name, index in places:
            topic = self.cache.topics.get(name)
            partition = topic.id if topic else b"", index
            since = current.assigned.get(partition, current.revoking.get(partition))
            if since is None or epoch < since:
                raise _stale(member)

    def touch(self, effects: Effects, member: ConsumerMember) -> None:
        """Start a member's session timeout again."""
        classic = member.metadata.classic
        timeout_ms = (
            classic.session_timeout_ms if classic else self.config.consumer_session_timeout_ms
        )
        member.session_deadline_ms = effects.monotonic_ms + timeout_ms
        effects.schedule((self.id, member.id), _deadline_ms(member))

    def expect(self, effects: Effects, member: ConsumerMember, to_act: bool) -> None:
        """Likewise, and start or stop its rebalance timeout."""
        due_ms = effects.monotonic_ms + member.metadata.rebalance_timeout_ms
        member.rebalance_deadline_ms = due_ms if to_act else None
        self.touch(effects, member)

    def on_timer(self, effects: Effects, member_id: str | None) -> None:
        if member_id is None:
            self.target_builder.resume(effects)
        elif member := self.members.get(member_id):
            due_ms = _deadline_ms(member)
            if due_ms <= effects.monotonic_ms:
                silent = due_ms == member.session_deadline_ms
                reason = "let its session expire" if silent else "let its rebalance timeout pass"
                self.remove(effects, [member], reason)
                due_ms = effects.monotonic_ms + RETRY_MS
            effects.schedule((self.id, member_id), due_ms)

    def remove(self, effects: Effects, members: Collection[ConsumerMember], reason: str) -> None:
        for member in members:
            self.erase(effects, member)
            log.info("Group %r rebalances: %r %s", self.id, member.id, reason)
        self.raise_epoch(effects)
        if len(members) == len(self.members):  # nobody is left to plan for
            self.target_builder.abandon()
            self.write(
                effects, KeyType.TARGET_EPOCH, "", records.TargetEpochValue(epoch=self.epoch + 1)
            )
        effects.schedule((self.id, None), effects.monotonic_ms)  # only classic members may be left

    def erase(self, effects: Effects, member: ConsumerMember) -> None:
        for kind in (
            KeyType.CURRENT_ASSIGNMENT,
            KeyType.TARGET_ASSIGNMENT,
            KeyType.MEMBER_METADATA,
        ):
            self.write(effects, kind, member.id, None)

    def raise_epoch(self, effects: Effects) -> None:
        value = records.GroupEpochValue(epoch=self.epoch + 1, topics_hash=self.topics_hash)
        self.write(effects, KeyType.GROUP_EPOCH, "", value)

    def delete(self, effects: Effects) -> None:
        """Delete all of the group's records, but for its offsets."""
        for member in self.members.values():
            self.erase(effects, member)
        for pattern in self.matches:
            self.write(effects, KeyType.REGULAR_EXPRESSION, pattern, None)
        self.write(effects, KeyType.TARGET_EPOCH, "", None)
        self.write(effects, KeyType.GROUP_EPOCH, "", None)

    def _member_or_new(self, member_id: str) -> ConsumerMember:
        if member_id not in self.members:
            self.members[member_id] = ConsumerMember(member_id)
            self._enrol(self.members[member_id])
        return self.members[member_id]

    def _set_metadata(self, member: ConsumerMember, metadata: records.MemberMetadata) -> None:
        self._withdraw(member)
        member.metadata, member.subscription = metadata, MemberSubscription.of(metadata)
        self._enrol(member)

    def _enrol(self, member: ConsumerMember) -> None:
        self._subscriptions[member.subscription] += 1
        self._votes[member.metadata.assignor] += 1
        if member.metadata.instance_id is not None:
            self.static[member.metadata.instance_id] = member

    def _withdraw(self, member: ConsumerMember) -> None:
        self._subscriptions[member.subscription] -= 1
        if not self._subscriptions[member.subscription]:
            del self._subscriptions[member.subscription]
        self._votes[member.metadata.assignor] -= 1
        if self.static.get(member.metadata.instance_id) is member:
            del self.static[member.metadata.instance_id]

    def _set_current(self, member: ConsumerMember, current: CurrentAssignment) -> None:
        for partition in member.current.partitions():
            if self.owners.get(partition) == member.id:
                del self.owners[partition]
        member.current = current
        self.owners.update(dict.fromkeys(current.partitions(), member.id))


def _deadline_ms(member: ConsumerMember) -> int:
    if member.rebalance_deadline_ms is None:
        return member.session_deadline_ms
    return min(member.session_deadline_ms, member.rebalance_deadline_ms)


def _stale(member: ConsumerMember) -> KafkaError:
    return KafkaError(
        Code.ILLEGAL_GENERATION if member.metadata.classic else Code.STALE_MEMBER_EPOCH
    )
