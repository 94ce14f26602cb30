"""The rebalance of a classic group: its states, and the requests that wait in it.

A rebalance begins when a member joins, leaves or changes its subscription. It has two rounds.

1. PreparingRebalance. The members learn of it from their heartbeats, and each sends JoinGroup. The
   replies wait until all have done so, or until the rebalance timeout. That starts a new
   generation, in which one member is the leader and is told everyone's subscription.
2. CompletingRebalance. Each member sends SyncGroup. The replies wait for the leader's request,
   which carries the assignments. The group is then Stable.

`ClassicGroup` in `group.py` decides on each of these moves. In Kafka the waiting is done by
DelayedJoin, InitialDelayedJoin and DelayedSync.
"""

from enum import StrEnum

from broker.coordinators.runtime.shard import Effects, Waiter
from protocol.errors import Code
from protocol.messages.groups.group_membership import JoinGroupResponse, SyncGroupResponse


class ClassicGroupState(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


EMPTY, PREPARING, COMPLETING, STABLE = ClassicGroupState

# The states that may follow each state.
TRANSITIONS = {
    EMPTY: (PREPARING,),
    PREPARING: (COMPLETING, EMPTY),
    COMPLETING: (STABLE, PREPARING),
    STABLE: (PREPARING,),
}


def join_refusal(code: int, member_id: str) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=code, leader="", member_id=member_id, members=())


class Rebalance:
    """One group's held requests, by member id, and the deadline of the current round."""

    def __init__(self, group_id: str) -> None:
        self.joining: dict[str, Waiter[JoinGroupResponse]] = {}
        self.syncing: dict[str, Waiter[SyncGroupResponse]] = {}
        self.unsynced: dict[str, None] = {}  # who has yet to send SyncGroup in this generation
        self.deadline_ms = 0
        self.delay_limit_ms: int | None = None  # set during the initial delay, to its latest end
        self._has_grown = False  # since the initial delay was last extended
        self._timer = group_id, None

    def hold_join(
        self, effects: Effects, member_id: str, waiter: Waiter[JoinGroupResponse]
    ) -> None:
        if earlier := self.joining.get(member_id):
            effects.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.joining[member_id] = waiter

    def hold_sync(
        self, effects: Effects, member_id: str, waiter: Waiter[SyncGroupResponse]
    ) -> None:
        self.unsynced.pop(member_id, None)
        if not self.unsynced:
            effects.cancel(self._timer)
        if earlier := self.syncing.get(member_id):
            effects.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.syncing[member_id] = waiter

    def take_syncs(self) -> dict[str, Waiter[SyncGroupResponse]]:
        waiting, self.syncing = self.syncing, {}
        return waiting

    def drop(self, effects: Effects, member_id: str, code: int) -> None:
        """Stop waiting for a member that is gone, and refuse its held requests."""
        self.unsynced.pop(member_id, None)
        if joining := self.joining.pop(member_id, None):
            own_id = "" if code == Code.UNKNOWN_MEMBER_ID else member_id
            effects.reply(joining, join_refusal(code, own_id))
        if syncing := self.syncing.pop(member_id, None):
            effects.refuse(syncing, code)

    def set_deadline(self, effects: Effects, duration_ms: int) -> None:
        self.deadline_ms = effects.monotonic_ms + duration_ms
        effects.schedule(self._timer, self.deadline_ms)

    def begin_delay(self, effects: Effects, delay_ms: int, timeout_ms: int) -> None:
        """Let an empty group wait for more members, to save a rebalance for each (KIP-134)."""
        self.delay_limit_ms = effects.monotonic_ms + timeout_ms
        self.set_deadline(effects, delay_ms)

    def note_new_member(self) -> None:
        self._has_grown = self.delay_limit_ms is not None

    def extend_delay(self, effects: Effects, delay_ms: int) -> bool:
        """Wait once more if members are still arriving, or else end the delay. Says which."""
        left_ms = (self.delay_limit_ms or 0) - effects.monotonic_ms
        is_extended, self._has_grown = self._has_grown and left_ms > 0, False
        if is_extended:
            self.set_deadline(effects, min(delay_ms, left_ms))
        else:
            self.delay_limit_ms = None
        return is_extended
