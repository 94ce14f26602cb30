"""One member of a consumer group, and the step that takes it towards its target.

A member first gives up what it is to lose, in its old epoch. Once it has said so, it enters the
target's epoch, and gets each partition that it is to gain as soon as nobody else holds it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import Partition
from protocol.errors import Code, KafkaError, WireError


class Progress(IntEnum):
    STABLE = 0
    UNREVOKED = 1  # it has partitions to give up
    UNRELEASED = 2  # it waits for others to give up theirs


class Holding(NamedTuple):
    """What a member has been told. Each partition comes with the epoch in which it got it."""

    epoch: int
    previous_epoch: int
    progress: Progress
    assigned: Mapping[Partition, int]
    revoking: Mapping[Partition, int]

    @classmethod
    def restored(cls, value: records.HoldingValue) -> Self:
        if value.state not in tuple(Progress):
            raise WireError(f"a member has the unknown state {value.state}")
        return cls(
            value.epoch,
            value.previous_epoch,
            Progress(value.state),
            records.flatten_held(value.assigned, value.epoch),
            records.flatten_held(value.revoking, value.epoch),
        )

    def stored(self) -> records.HoldingValue:
        return records.HoldingValue(
            epoch=self.epoch,
            previous_epoch=self.previous_epoch,
            state=self.progress,
            assigned=records.nest_held(self.assigned),
            revoking=records.nest_held(self.revoking),
        )

    def partitions(self) -> list[Partition]:
        return [*self.assigned, *self.revoking]


NOTHING = Holding(0, -1, Progress.STABLE, {}, {})


class Subscription(NamedTuple):
    topics: frozenset[str]
    pattern: str

    @classmethod
    def of(cls, terms: records.Terms) -> Self:
        return cls(frozenset(terms.topics), terms.pattern or "")


@dataclass(slots=True)
class Member:
    id: str
    terms: records.Terms = field(default_factory=records.Terms)
    subscription: Subscription = field(default=Subscription(frozenset(), ""))
    target: Mapping[Partition, None] = field(default_factory=dict)
    holding: Holding = NOTHING
    # Soft state: when its session ends, and by when it must have done its part of a rebalance.
    session_deadline_ms: int = 0
    rebalance_deadline_ms: int | None = None

    def is_at(self, epoch: int) -> bool:
        return self.holding.progress is Progress.STABLE and self.holding.epoch == epoch

    def check_epoch(self, epoch: int, owned: Collection[Partition] | None) -> None:
        """Its previous epoch will do if it has only lost an answer. Raises KafkaError."""
        holding = self.holding
        if epoch == holding.epoch:
            return
        missed_answer = epoch == holding.previous_epoch < holding.epoch
        if not missed_answer or owned is None or any(p not in holding.assigned for p in owned):
            raise KafkaError(
                Code.FENCED_MEMBER_EPOCH,
                f"The member's epoch is {holding.epoch}, not {epoch}. "
                "It must abandon its partitions and join again.",
            )

    def next_holding(
        self, epoch: int, owned: Collection[Partition] | None, owners: Mapping[Partition, str]
    ) -> Holding:
        """`epoch` is the target's. `owned` is what the member says that it has, if it says."""

        def still_owns(partitions: Mapping[Partition, int]) -> bool:
            return bool(partitions) and (owned is None or any(p in partitions for p in owned))

        now = self.holding
        if self.is_at(epoch) or still_owns(now.revoking):
            return now
        kept = {p: since for p, since in now.assigned.items() if p in self.target}
        lost = {p: since for p, since in now.assigned.items() if p not in self.target}
        if still_owns(lost):
            return Holding(now.epoch, now.epoch, Progress.UNREVOKED, kept, lost)
        gained = {p: epoch for p in self.target if owners.get(p, self.id) == self.id}
        assigned = gained | kept
        progress = Progress.STABLE if len(assigned) == len(self.target) else Progress.UNRELEASED
        return Holding(epoch, now.epoch, progress, assigned, {})
