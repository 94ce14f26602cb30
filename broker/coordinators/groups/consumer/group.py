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
from broker.coordinators.groups.config import GroupConfig
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import Partition
from broker.coordinators.groups.consumer.member import NOTHING, Holding, Member, Subscription
from broker.coordinators.groups.consumer.planner import Planner
from broker.coordinators.groups.consumer.records import Entry, Kind
from broker.coordinators.groups.group import CONSUMER
from broker.coordinators.groups.offsets import Place
from broker.coordinators.machine import Step
from protocol.errors import Code, KafkaError
from protocol.wire import Message

FIRST_EPOCH = 1
RETRY_MS = 1_000  # before an overdue member is removed again, if the log refused the first time

log = logging.getLogger(__name__)


class State(StrEnum):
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
        config: GroupConfig,
        metadata: MetadataCache,
        knows_topics: Callable[[], bool],
    ) -> None:
        self.id = group_id
        self.config = config
        self.metadata = metadata
        self.knows_topics = knows_topics
        self.epoch = self.target_epoch = FIRST_EPOCH
        self.state_timestamp = -1  # of the epoch, and so of its last member's departure
        self.topics_hash = 0
        self.members: dict[str, Member] = {}
        self.static: dict[str | None, Member] = {}  # by instance id, which is never None
        self.owners: dict[Partition, str] = {}  # who has it, or has yet to give it up
        self.matches: dict[str, list[str]] = {}  # the topics of each pattern
        self.planner = Planner(self)
        self._subscriptions: Counter[Subscription] = Counter()
        self._votes: Counter[str | None] = Counter()  # for assignors

    def apply(self, entry: Entry, timestamp: int) -> None:
        """Compaction may have left records in any order, so each one makes what it needs."""
        kind, _, name, value = entry
        match value:
            case records.EpochValue():
                self.epoch, self.topics_hash = value.epoch, value.topics_hash
                self.state_timestamp = timestamp
            case records.TargetEpochValue():
                self.target_epoch = value.epoch
            case records.MatchesValue():
                self.matches[name] = sorted(value.topics)
            case records.Terms():
                self._set_terms(self._member_or_new(name), value)
            case records.TargetValue():
                self._member_or_new(name).target = records.flatten(value.topics)
            case records.HoldingValue():
                holding = Holding.restored(value)
                self._set_holding(self._member_or_new(name), holding)
            case None if kind is Kind.TARGET_EPOCH:
                self.target_epoch = FIRST_EPOCH
            case None if kind is Kind.MATCHES:
                self.matches.pop(name, None)
            case None if kind is Kind.TERMS and name in self.members:
                self._set_holding(self.members[name], NOTHING)
                self._withdraw(self.members.pop(name))
            case None if kind is Kind.TARGET and name in self.members:
                self.members[name].target = {}
            case None if kind is Kind.HOLDING and name in self.members:
                self._set_holding(self.members[name], NOTHING)

    def write(self, step: Step, kind: Kind, name: str, value: Message | None) -> None:
        step.write(*records.write(Entry(kind, self.id, name, value)))

    def start(self, step: Step) -> None:
        """Every member gets whole timeouts to find the new coordinator."""
        for member in self.members.values():
            self.expect(step, member, bool(member.holding.revoking))
        step.wake_by((self.id, None), step.monotonic_ms)

    @property
    def is_empty(self) -> bool:
        return not self.members

    @property
    def state(self) -> State:
        if not self.members:
            return State.EMPTY
        if self.epoch > self.target_epoch:
            return State.ASSIGNING
        settled = all(member.is_at(self.target_epoch) for member in self.members.values())
        return State.STABLE if settled else State.RECONCILING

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

    def identify(self, member_id: str, instance_id: str | None = None) -> Member:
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

    def check_reader(self, member_id: str | None, epoch: int) -> None:
        """Raise KafkaError if an OffsetFetch comes from a member that is out of date."""
        if member_id is None and epoch < 0:
            return
        member = self.identify(member_id or "")
        if epoch != member.holding.epoch:
            raise _stale(member)

    def check_writer(
        self, member_id: str, epoch: int, places: Iterable[Place], knows_epochs: bool
    ) -> None:
        """An earlier epoch may commit for the partitions that it had, and has had ever since."""
        member = self.identify(member_id)
        if not knows_epochs and not member.terms.classic:
            raise KafkaError(Code.UNSUPPORTED_VERSION)
        holding = member.holding
        if epoch == holding.epoch:
            return
        if epoch > holding.epoch:
            raise _stale(member)
        for name, index in places:
            topic = self.metadata.topics.get(name)
            partition = topic.id if topic else b"", index
            since = holding.assigned.get(partition, holding.revoking.get(partition))
            if since is None or epoch < since:
                raise _stale(member)

    def touch(self, step: Step, member: Member) -> None:
        """Start a member's session timeout again."""
        classic = member.terms.classic
        timeout_ms = (
            classic.session_timeout_ms if classic else self.config.consumer_session_timeout_ms
        )
        member.session_deadline_ms = step.monotonic_ms + timeout_ms
        step.wake_by((self.id, member.id), _deadline_ms(member))

    def expect(self, step: Step, member: Member, to_act: bool) -> None:
        """Likewise, and start or stop its rebalance timeout."""
        due_ms = step.monotonic_ms + member.terms.rebalance_timeout_ms
        member.rebalance_deadline_ms = due_ms if to_act else None
        self.touch(step, member)

    def wake(self, step: Step, member_id: str | None) -> None:
        if member_id is None:
            self.planner.resume(step)
        elif member := self.members.get(member_id):
            due_ms = _deadline_ms(member)
            if due_ms <= step.monotonic_ms:
                silent = due_ms == member.session_deadline_ms
                deed = "let its session expire" if silent else "let its rebalance timeout pass"
                self.remove(step, [member], deed)
                due_ms = step.monotonic_ms + RETRY_MS
            step.wake_by((self.id, member_id), due_ms)

    def remove(self, step: Step, members: Collection[Member], deed: str) -> None:
        for member in members:
            self.erase(step, member)
            log.info("Group %r rebalances: %r %s", self.id, member.id, deed)
        self.raise_epoch(step)
        if len(members) == len(self.members):  # nobody is left to plan for
            self.planner.abandon()
            self.write(step, Kind.TARGET_EPOCH, "", records.TargetEpochValue(epoch=self.epoch + 1))
        step.wake_by((self.id, None), step.monotonic_ms)  # only classic members may be left

    def erase(self, step: Step, member: Member) -> None:
        for kind in (Kind.HOLDING, Kind.TARGET, Kind.TERMS):
            self.write(step, kind, member.id, None)

    def raise_epoch(self, step: Step) -> None:
        value = records.EpochValue(epoch=self.epoch + 1, topics_hash=self.topics_hash)
        self.write(step, Kind.EPOCH, "", value)

    def dissolve(self, step: Step) -> None:
        """Delete all of the group's records, but for its offsets."""
        for member in self.members.values():
            self.erase(step, member)
        for pattern in self.matches:
            self.write(step, Kind.MATCHES, pattern, None)
        self.write(step, Kind.TARGET_EPOCH, "", None)
        self.write(step, Kind.EPOCH, "", None)

    def _member_or_new(self, member_id: str) -> Member:
        if member_id not in self.members:
            self.members[member_id] = Member(member_id)
            self._enrol(self.members[member_id])
        return self.members[member_id]

    def _set_terms(self, member: Member, terms: records.Terms) -> None:
        self._withdraw(member)
        member.terms, member.subscription = terms, Subscription.of(terms)
        self._enrol(member)

    def _enrol(self, member: Member) -> None:
        self._subscriptions[member.subscription] += 1
        self._votes[member.terms.assignor] += 1
        if member.terms.instance_id is not None:
            self.static[member.terms.instance_id] = member

    def _withdraw(self, member: Member) -> None:
        self._subscriptions[member.subscription] -= 1
        if not self._subscriptions[member.subscription]:
            del self._subscriptions[member.subscription]
        self._votes[member.terms.assignor] -= 1
        if self.static.get(member.terms.instance_id) is member:
            del self.static[member.terms.instance_id]

    def _set_holding(self, member: Member, holding: Holding) -> None:
        for partition in member.holding.partitions():
            if self.owners.get(partition) == member.id:
                del self.owners[partition]
        member.holding = holding
        self.owners.update(dict.fromkeys(holding.partitions(), member.id))


def _deadline_ms(member: Member) -> int:
    if member.rebalance_deadline_ms is None:
        return member.session_deadline_ms
    return min(member.session_deadline_ms, member.rebalance_deadline_ms)


def _stale(member: Member) -> KafkaError:
    return KafkaError(Code.ILLEGAL_GENERATION if member.terms.classic else Code.STALE_MEMBER_EPOCH)
