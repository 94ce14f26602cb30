"""The expiry of committed offsets, by `offsets.retention.minutes` (KIP-211).

An offset is kept as long as its group's members may need it. Otherwise it expires one retention
period after its commit, or after its group became empty if that was later. An empty group is
deleted together with its last offset. Kafka's class for the rule is OffsetExpirationCondition.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from broker.coordinators.groups.classic.group import ClassicGroup
from broker.coordinators.groups.classic.rebalance import ClassicGroupState
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.offsets.committed import OffsetMetadataManager, PartitionKey
from broker.coordinators.runtime.shard import Effects

EXPIRY_TIMER = "expiry"
CHECK_SIZE = 500  # how many groups and offsets one decision looks at
_REBALANCING = ClassicGroupState.PREPARING, ClassicGroupState.COMPLETING


def deadlines(
    group_id: str,
    group: ClassicGroup | ConsumerGroup | None,
    offsets: OffsetMetadataManager,
    retention_ms: int,
) -> dict[PartitionKey, int]:
    """Return the wall time at which each offset expires, if the group stays as it is.

    An offset has no deadline if its topic is subscribed to, or if an open transaction may change
    it. None has one while the subscriptions are unknown, which they are during a classic rebalance
    and if the members are not consumers.
    """
    kept_topics: set[str] = set()
    empty_since_ms = -1
    if group and group.is_empty:
        empty_since_ms = group.state_timestamp
    elif group:
        subscribed = None if group.state in _REBALANCING else group.subscribed_topics()
        if subscribed is None:
            return {}
        kept_topics = subscribed
    pending = offsets.pending(group_id)
    return {
        (topic, partition): (
            max(value.commit_timestamp, empty_since_ms) + retention_ms
            if value.expire_timestamp == -1
            else value.expire_timestamp  # which old versions of OffsetCommit can set
        )
        for topic, commits in offsets.of(group_id).items()
        if topic not in kept_topics
        for partition, (value, _, _) in commits.items()
        if (topic, partition) not in pending
    }


@dataclass(eq=False, repr=False)
class ExpiryQueue:
    """Finds expired offsets at each check, without looking at every group.

    It looks only at groups that have changed since their last check, or whose next deadline has
    come. So a group that is idle costs nothing.
    """

    _config: GroupCoordinatorConfig
    _offsets: OffsetMetadataManager
    _find_group: Callable[[str], ClassicGroup | ConsumerGroup | None]
    _changed: dict[str, None] = field(default_factory=dict)
    _unchecked: list[str] = field(default_factory=list)  # left for the current check to look at
    _due_ms: dict[str, int] = field(default_factory=dict)
    _heap: list[tuple[int, str]] = field(default_factory=list)  # valid only if equal to `_due_ms`

    def note_change(self, group_id: str) -> None:
        self._changed[group_id] = None

    def schedule_check(self, effects: Effects) -> None:
        pause_ms = 0 if self._unchecked else self._config.retention_check_interval_ms
        effects.schedule(EXPIRY_TIMER, effects.monotonic_ms + pause_ms)

    def check(self, effects: Effects) -> dict[str, set[PartitionKey]]:
        """Look at some more groups, and return the expired offsets of each, for deletion."""
        self._unchecked = self._unchecked or self._take_due(effects.now_ms)
        expired: dict[str, set[PartitionKey]] = {}
        budget, retention_ms = CHECK_SIZE, self._config.retention_minutes * 60_000
        while self._unchecked and budget > 0:
            group_id = self._unchecked.pop()
            due = deadlines(group_id, self._find_group(group_id), self._offsets, retention_ms)
            expired[group_id] = {key for key, due_ms in due.items() if due_ms <= effects.now_ms}
            next_ms = min((ms for ms in due.values() if ms > effects.now_ms), default=None)
            if next_ms is not None and next_ms < self._due_ms.get(group_id, next_ms + 1):
                self._due_ms[group_id] = next_ms
                heapq.heappush(self._heap, (next_ms, group_id))
            budget -= 1 + len(due)
        self.schedule_check(effects)
        effects.if_refused = lambda _: self._changed.update(dict.fromkeys(expired))
        return expired

    def _take_due(self, now_ms: int) -> list[str]:
        while self._heap and self._heap[0][0] <= now_ms:
            due_ms, group_id = heapq.heappop(self._heap)
            if self._due_ms.get(group_id) == due_ms:
                del self._due_ms[group_id]
                self._changed[group_id] = None
        group_ids, self._changed = list(self._changed), {}
        return group_ids
