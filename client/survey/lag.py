"""How far a group is behind. These plain functions are the only place where that is reckoned.

Lag counts offsets, as in Kafka: those from where the group would read next up to the high
watermark. It would read next at its commit, or at the log's start if that is later or if it has
never committed. If those offsets hold only transaction markers, aborted records and compacted gaps,
the group has caught up. Lag in time is the age of the next record, by that record's timestamp.

A figure that is not known is None, and so is every sum of which it is a part.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from client.admin.group_descriptions import MemberDescription
from client.admin.share_groups import ShareOffset
from client.survey.survey import NextRecord, Offsets, Place
from protocol.names import TopicPartition

# The settings of a share group that its lag depends on.
SHARE_SETTINGS = _RESET, _ISOLATION = "share.auto.offset.reset", "share.isolation.level"

# A record from the future has the age 0 if clocks may differ by that much, and else no known age.
_CLOCK_SKEW_MS = 60_000


class GroupPosition(NamedTuple):
    """What a group's coordinator knows. A share group's start offsets stand for the commits."""

    members: Sequence[MemberDescription]
    commits: Mapping[Place, int]
    # Only for a share group: how many offsets from each start offset on are not finished.
    unfinished: Mapping[Place, int | None] | None = None
    settings: Mapping[str, str | None] = {}  # a share group's, which say how it reads

    @classmethod
    def of_share_group(
        cls,
        members: Sequence[MemberDescription],
        offsets: Mapping[TopicPartition, ShareOffset],
        settings: Mapping[str, str | None],
    ) -> Self:
        starts: Offsets = {place: at.start for place, at in offsets.items()}
        return cls(members, starts, {place: at.lag for place, at in offsets.items()}, settings)

    def topics(self) -> Iterator[str]:
        """The topics of which the group is to read every partition. One may come repeatedly."""
        for member in self.members:
            if member.topics is None:  # they are not told during a classic rebalance
                yield from (topic for topic, _ in self.commits)
                return
            yield from member.topics


@dataclass
class LogFacts:
    """What the partitions' leaders have told. Only `ends` is needed where no group is behind."""

    now_ms: int = 0
    ends: Offsets = field(default_factory=dict)
    starts: Offsets = field(default_factory=dict)
    stable: Offsets = field(default_factory=dict)  # the last stable offsets
    next_records: dict[tuple[Place, int], NextRecord] = field(default_factory=dict)


class PartitionLag(NamedTuple):
    committed: int | None  # None if the group has never committed here
    end: int | None
    lag: int | None = None
    lag_ms: int | None = None
    expired: int | None = None  # offsets that were deleted before the group had read them
    held: int | None = None  # the part of the lag that an open transaction keeps from it
    past_end: int | None = None  # by how much the commit lies beyond the end
    held_from: int | None = None  # that transaction's first offset


def may_be_behind(group: GroupPosition, place: Place, facts: LogFacts) -> bool:
    """Whether the lag depends on more facts than the partition's end."""
    if (committed := group.commits.get(place)) is None:
        # Only a share group's brokers know where it will begin. A consumer decides that by itself.
        if group.settings.get(_RESET) == "latest":
            return False
        committed = 0
    return committed < facts.ends.get(place, 0)


def next_offset(group: GroupPosition, place: Place, facts: LogFacts) -> int | None:
    """Where a group that `may_be_behind` would read next."""
    if (start := facts.starts.get(place)) is None:
        return None
    return min(max(group.commits.get(place, start), start), facts.ends[place])


def partition_lag(group: GroupPosition, place: Place, facts: LogFacts) -> PartitionLag:
    committed, end = group.commits.get(place), facts.ends.get(place)
    if end is None:
        return PartitionLag(committed, end)
    if not may_be_behind(group, place, facts):
        return PartitionLag(committed, end, 0, 0, 0, 0, max((committed or 0) - end, 0))
    offset, stable = next_offset(group, place, facts), facts.stable.get(place)
    if offset is None or stable is None:
        return PartitionLag(committed, end)
    lag, expired = end - offset, 0 if committed is None else offset - committed
    if group.unfinished is not None and committed is not None:
        if (unfinished := group.unfinished[place]) is None:
            return PartitionLag(committed, end)
        lag = min(lag, unfinished)
    record = facts.next_records.get((place, offset))
    if not lag or (record and record.offset >= end):
        return PartitionLag(committed, end, 0, 0, expired, 0, 0)
    # A group that has got past the last stable offset does not wait for transactions.
    waits = offset <= stable and group.settings.get(_ISOLATION) != "read_uncommitted"
    held = min(max(end - stable, 0), lag) if waits else 0
    age_ms = _age_ms(record, facts.now_ms)
    return PartitionLag(committed, end, lag, age_ms, expired, held, 0, stable if held else None)


def _age_ms(record: NextRecord | None, now_ms: int) -> int | None:
    if not record or not 0 <= record.timestamp <= now_ms + _CLOCK_SKEW_MS:
        return None
    return max(now_ms - record.timestamp, 0)


@dataclass(slots=True)
class LagTotal:
    """The figures of several partitions together."""

    partitions: int = 0
    lag: int | None = 0
    lag_ms: int | None = 0  # the greatest
    never_committed: int | None = 0  # the part of the lag in partitions that have no commit
    expired: int | None = 0
    held: int | None = 0
    past_end: int | None = 0

    def add(self, one: PartitionLag) -> None:
        self.partitions += 1
        if one.lag is None:
            self.lag = self.lag_ms = self.never_committed = None
            self.expired = self.held = self.past_end = None
        elif self.lag is not None and (one.lag or one.expired or one.past_end):
            self.lag += one.lag
            self.expired = _sum(self.expired, one.expired)
            self.held = _sum(self.held, one.held)
            self.past_end = _sum(self.past_end, one.past_end)
            if one.committed is None:
                self.never_committed = _sum(self.never_committed, one.lag)
            if self.lag_ms is not None:
                self.lag_ms = None if one.lag_ms is None else max(self.lag_ms, one.lag_ms)


def _sum(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other
