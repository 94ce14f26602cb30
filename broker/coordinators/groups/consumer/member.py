"""One member of a consumer group, and the step that takes it towards its target.

A member first gives up what it is to lose, in its old epoch. Once it has said so, it enters the
target's epoch, and gets each partition that it is to gain as soon as nobody else holds it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from protocol.errors import Code, KafkaError, WireError


class MemberState(IntEnum):
    STABLE = 0
    UNREVOKED = 1  # it has partitions to give up
    UNRELEASED = 2  # it waits for others to give up theirs


class CurrentAssignment(NamedTuple):
    """What a member has been told. Each partition comes with the epoch in which it got it."""

    epoch: int
    previous_epoch: int
    progress: MemberState
    assigned: Mapping[TopicIdPartition, int]
    revoking: Mapping[TopicIdPartition, int]

    @classmethod
    def restored(cls, value: records.CurrentAssignmentValue) -> Self:
        if value.state not in tuple(MemberState):
            raise WireError(f"a member has the unknown state {value.state}")
        return cls(
            value.epoch,
            value.previous_epoch,
            MemberState(value.state),
            records.flatten_held(value.assigned, value.epoch),
            records.flatten_held(value.revoking, value.epoch),
        )

    def stored(self) -> records.CurrentAssignmentValue:
        return records.CurrentAssignmentValue(
            epoch=self.epoch,
            previous_epoch=self.previous_epoch,
            state=self.progress,
            assigned=records.nest_held(self.assigned),
            revoking=records.nest_held(self.revoking),
        )

    def partitions(self) -> list[TopicIdPartition]:
        return [*self.assigned, *self.revoking]


NO_ASSIGNMENT = CurrentAssignment(0, -1, MemberState.STABLE, {}, {})


class MemberSubscription(NamedTuple):
    topics: frozenset[str]
    pattern: str

    @classmethod
    def of(cls, metadata: records.MemberMetadata) -> Self:
        return cls(frozenset(metadata.topics), metadata.pattern or "")


@dataclass(slots=True)
class ConsumerMember:
    id: str
    metadata: records.MemberMetadata = field(default_factory=records.MemberMetadata)
    subscription: MemberSubscription = field(default=MemberSubscription(frozenset(), ""))
    target: Mapping[TopicIdPartition, None] = field(default_factory=dict)
    current: CurrentAssignment = NO_ASSIGNMENT
    # Soft state: when its session ends, and by when it must have done its part of a rebalance.
    session_deadline_ms: int = 0
    rebalance_deadline_ms: int | None = None

    def is_at(self, epoch: int) -> bool:
        return self.current.progress is MemberState.STABLE and self.current.epoch == epoch

    def check_epoch(self, epoch: int, owned: Collection[TopicIdPartition] | None) -> None:
        """Its previous epoch will do if it has only lost an answer. Raises KafkaError."""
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
        """`epoch` is the target's. `owned` is what the member says that it has, if it says."""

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
        progress = (
            MemberState.STABLE if len(assigned) == len(self.target) else MemberState.UNRELEASED
        )
        return CurrentAssignment(epoch, now.epoch, progress, assigned, {})
