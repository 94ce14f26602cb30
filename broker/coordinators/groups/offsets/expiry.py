"""When offsets expire, and which groups are worth a look when it is time to check."""

import heapq
from typing import TYPE_CHECKING

from broker.coordinators.groups.classic.group import ClassicGroup, ClassicGroupState
from broker.coordinators.groups.offsets.committed import OffsetMetadataManager, PartitionKey

if TYPE_CHECKING:
    from broker.coordinators.groups.consumer.group import ConsumerGroup

_REBALANCING = ClassicGroupState.PREPARING, ClassicGroupState.COMPLETING


def deadlines(
    group_id: str,
    group: "ClassicGroup | ConsumerGroup | None",
    offsets: OffsetMetadataManager,
    retention_ms: int,
) -> dict[PartitionKey, int]:
    """The wall time at which each offset expires, if the group stays as it is.

    Offsets that members may need have none: those of subscribed topics, all of them during a
    classic rebalance or if the members are not consumers, and those that a transaction may change.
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
            else value.expire_timestamp
        )
        for topic, commits in offsets.of(group_id).items()
        if topic not in kept_topics
        for partition, (value, _, _) in commits.items()
        if (topic, partition) not in pending
    }


class ExpiryQueue:
    """Groups that have changed since their last check, and the next deadline of the others.

    A check therefore costs nothing for a group that is idle and not due.
    """

    def __init__(self) -> None:
        self._changed: dict[str, None] = {}
        self._due_ms: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []  # an entry counts only if it matches `_due_ms`

    def note_change(self, group_id: str) -> None:
        self._changed[group_id] = None

    def schedule(self, group_id: str, due_ms: int) -> None:
        """Look at the group again at this time, unless an earlier look is planned."""
        if due_ms < self._due_ms.get(group_id, due_ms + 1):
            self._due_ms[group_id] = due_ms
            heapq.heappush(self._heap, (due_ms, group_id))

    def take(self, now_ms: int) -> list[str]:
        """The groups to check now. Each is off the agenda until it changes or is scheduled."""
        while self._heap and self._heap[0][0] <= now_ms:
            due_ms, group_id = heapq.heappop(self._heap)
            if self._due_ms.get(group_id) == due_ms:
                del self._due_ms[group_id]
                self._changed[group_id] = None
        group_ids, self._changed = list(self._changed), {}
        return group_ids
