"""The expiry of committed offsets, by `offsets.retention.minutes` (KIP-211).

An offset is kept as long as its group's members may need it. Otherwise it expires one retention
period after its commit, or after its group became empty if that was later. An empty group is
deleted together with its last offset. Kafka's class for the rule is OffsetExpirationCondition.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from broker.coordinators.groups.classic.group import ClassicGroup
from broker.coordinators.groups.classic.rebalance import ClassicGroupState
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.offsets import stored_commit
from broker.coordinators.groups.offsets.committed import OffsetMetadataManager, PartitionKey
from broker.coordinators.runtime.shard import Effects
from broker.coordinators.runtime.work_queue import STEP_ITEMS, drain

EXPIRY_TIMER = "expiry"
_REBALANCING = ClassicGroupState.PREPARING, ClassicGroupState.COMPLETING


def deadlines(
    group_id: str,
    group: ClassicGroup | ConsumerGroup | None,
    offsets: OffsetMetadataManager,
    retention_ms: int,
    keys: Iterable[PartitionKey],
) -> dict[PartitionKey, int]:
    """Return the wall time at which each of these offsets expires, if the group stays as it is.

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
    due_ms = {}
    for key in keys:
        if key[0] in kept_topics or key in pending or not (commit := offsets.get(group_id, *key)):
            continue
        value = stored_commit.value(commit)
        due_ms[key] = (
            max(value.commit_timestamp, empty_since_ms) + retention_ms
            if value.expire_timestamp == -1
            else value.expire_timestamp  # which old versions of OffsetCommit can set
        )
    return due_ms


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
    # What the check under way has yet to look at: some groups, and the rest of one's offsets.
    _unchecked: dict[str, None] = field(default_factory=dict)
    _begun: tuple[str, Iterator[PartitionKey]] | None = None
    _check_ms: int | None = None  # the wall time at which it began
    _due_ms: dict[str, int] = field(default_factory=dict)
    _heap: list[tuple[int, str]] = field(default_factory=list)  # valid only if equal to `_due_ms`

    def note_change(self, group_id: str) -> None:
        self._changed[group_id] = None

    def schedule_check(self, effects: Effects) -> None:
        pause_ms = self._config.retention_check_interval_ms if self._check_ms is None else 0
        effects.schedule(EXPIRY_TIMER, effects.monotonic_ms + pause_ms)

    def check(self, effects: Effects) -> dict[str, list[PartitionKey]]:
        """Look at some more groups and offsets, and return the expired ones, for deletion."""
        if self._check_ms is None:
            self._check_ms, self._unchecked, self._changed = effects.now_ms, self._changed, {}
        expired: dict[str, list[PartitionKey]] = {}
        budget = STEP_ITEMS
        while budget > 0:
            budget -= 1
            if self._begun:
                group_id, keys = self._begun
                some = list(islice(keys, STEP_ITEMS))
                expired[group_id] = self._expired(group_id, some, effects.now_ms)
                budget -= len(some)
                if len(some) < STEP_ITEMS:
                    self._begun = None
            elif self._heap and self._heap[0][0] <= self._check_ms:
                due_ms, group_id = heapq.heappop(self._heap)
                if self._due_ms.get(group_id) == due_ms:
                    del self._due_ms[group_id]
                    self._unchecked[group_id] = None
            elif self._unchecked:
                group_id, _ = self._unchecked.popitem()
                self._begun = group_id, self._offsets.partitions(group_id)
            else:
                self._check_ms = None
                break
        self.schedule_check(effects)
        effects.if_refused = lambda _: self._changed.update(dict.fromkeys(expired))
        return expired

    def free(self) -> Iterator[None]:
        """Forget everything, in steps."""
        self._begun = None
        yield from drain(self._changed, self._unchecked, self._due_ms)
        while self._heap:
            del self._heap[-STEP_ITEMS:]
            yield

    def _expired(self, group_id: str, keys: list[PartitionKey], now_ms: int) -> list[PartitionKey]:
        """Return those of a group's offsets that have expired, and note when the next will."""
        retention_ms = self._config.retention_minutes * 60_000
        due = deadlines(group_id, self._find_group(group_id), self._offsets, retention_ms, keys)
        next_ms = min((ms for ms in due.values() if ms > now_ms), default=None)
        if next_ms is not None and next_ms < self._due_ms.get(group_id, next_ms + 1):
            self._due_ms[group_id] = next_ms
            heapq.heappush(self._heap, (next_ms, group_id))
        return [key for key, due_ms in due.items() if due_ms <= now_ms]
