"""One member of a consumer group, and its reconciliation with its target assignment.

A member first gives up the partitions that it is to lose, still in its old epoch. Once it has said
so, it enters the target's epoch, and gets each new partition as soon as nobody else has it. So no
partition ever has two owners. Kafka's classes are ConsumerGroupMember and CurrentAssignmentBuilder.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from broker.coordinators.groups.charges import MEMBER_BYTES, NAME_BYTES
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from protocol.errors import Code, KafkaError, WireError


class MemberState(IntEnum):
    STABLE = 0
    UNREVOKED = 1  # it has partitions to give up
    UNRELEASED = 2  # it waits for partitions that others have yet to give up


class CurrentAssignment(NamedTuple):
    """What a member has been told. Each partition maps to the epoch in which it was given."""

    epoch: int = 0
    previous_epoch: int = -1
    state: MemberState = MemberState.STABLE
    assigned: Mapping[TopicIdPartition, int] = {}
    revoking: Mapping[TopicIdPartition, int] = {}  # those that it has been told to give up

    @classmethod
    def restored(cls, value: records.CurrentAssignmentValue | records.FlatAssignmentValue) -> Self:
        if value.state not in tuple(MemberState):
            raise WireError(f"a member has the unknown state {value.state}")
        if isinstance(value, records.FlatAssignmentValue):
            state = MemberState(value.state)
            return cls(value.epoch, value.previous_epoch, state, value.assigned, value.revoking)
        return cls(
            value.epoch,
            value.previous_epoch,
            MemberState(value.state),
            records.flatten_with_epochs(value.assigned, value.epoch),
            records.flatten_with_epochs(value.revoking, value.epoch),
        )

    def stored(self) -> records.FlatAssignmentValue:
        return records.FlatAssignmentValue(
            epoch=self.epoch,
            previous_epoch=self.previous_epoch,
            state=self.state,
            assigned=self.assigned,
            revoking=self.revoking,
        )

    def partitions(self) -> list[TopicIdPartition]:
        return [*self.assigned, *self.revoking]


@dataclass(slots=True)
class ConsumerMember:
    id: str
    principal: str  # that is charged for it
    metadata: records.MemberMetadata = field(default_factory=records.MemberMetadata)
    subscription: records.MemberSubscription = field(default=records.MemberSubscription())
    target: Mapping[TopicIdPartition, None] = field(default_factory=dict)
    current: CurrentAssignment = field(default=CurrentAssignment())
    metadata_bytes: int = 0  # what `metadata_bytes` gives for it
    # Soft state: when its session ends, and by when it must have done its part of a rebalance.
    session_deadline_ms: int = 0
    rebalance_deadline_ms: int | None = None

    def copy(self) -> "ConsumerMember":
        """Return the stored state as it is now. Its parts are replaced, and never changed."""
        return ConsumerMember(
            self.id, self.principal, self.metadata, self.subscription, self.target, self.current
        )

    def is_at(self, epoch: int) -> bool:
        """Say whether the member has reached its target of this epoch."""
        return self.current.state is MemberState.STABLE and self.current.epoch == epoch

    def check_epoch(self, epoch: int, owned: Collection[TopicIdPartition] | None) -> None:
        """Raise KafkaError if a heartbeat's epoch is wrong, which fences the member.

        Its previous epoch will do if it has only lost an answer, and owns nothing that it should
        not.
        """
        current = self.current
        if epoch == current.epoch:
            return
        missed_answer = epoch == current.previous_epoch < current.epoch
        if not missed_answer or owned is None or any(p not in current.assigned for p in owned):
            raise KafkaError(
                Code.FENCED_MEMBER_EPOCH,
                f"The member's epoch is {current.epoch}, not {epoch}. "
                "It must abandon its partitions and join again.",
            )

    def next_assignment(
        self,
        epoch: int,
        owned: Collection[TopicIdPartition] | None,
        owners: Mapping[TopicIdPartition, str],
    ) -> CurrentAssignment:
        """Return what the member may have now, on its way to the target of this epoch.

        `owned` is what the member says that it has, or None if it does not say. `owners` tells who
        has each of the group's partitions.
        """

        def still_owns(partitions: Mapping[TopicIdPartition, int]) -> bool:
            return bool(partitions) and (owned is None or any(p in partitions for p in owned))

        now = self.current
        if self.is_at(epoch) or still_owns(now.revoking):
            return now
        kept = {p: since for p, since in now.assigned.items() if p in self.target}
        lost = {p: since for p, since in now.assigned.items() if p not in self.target}
        if still_owns(lost):
            return CurrentAssignment(now.epoch, now.epoch, MemberState.UNREVOKED, kept, lost)
        gained = {p: epoch for p in self.target if owners.get(p, self.id) == self.id}
        assigned = gained | kept
        has_all = len(assigned) == len(self.target)
        state = MemberState.STABLE if has_all else MemberState.UNRELEASED
        return CurrentAssignment(epoch, now.epoch, state, assigned, {})


def metadata_bytes(member_id: str, metadata: records.MemberMetadata) -> int:
    """Return what is charged for a member with this metadata, apart from its partitions."""
    texts = member_id, metadata.instance_id, metadata.rack_id, metadata.client_id, metadata.pattern
    size_bytes = MEMBER_BYTES + sum(len(text or "") for text in texts)
    size_bytes += NAME_BYTES * len(metadata.topics) + sum(map(len, metadata.topics))
    for protocol in metadata.classic.protocols if metadata.classic else ():
        size_bytes += NAME_BYTES + len(protocol.name) + len(protocol.metadata)
    return size_bytes
