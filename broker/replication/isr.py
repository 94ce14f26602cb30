"""A leader's account of its followers, for one leader epoch. No I/O and no clock.

The leader only proposes changes to the ISR. Until the controller sends a newer state, it cannot
know whether one was accepted, so the high watermark waits for the old members and the new.
"""

from collections.abc import Sequence
from dataclasses import dataclass

# How long the high watermark waits for a follower that is one fetch away from joining. Without
# that it could never catch up with a busy leader.
JOIN_WAIT_MS = 250

# The pause before a follower that the controller has turned down or removed is proposed again.
REJOIN_PAUSE_MS = 500


@dataclass(slots=True)
class FollowerState:
    caught_up_ms: int  # when it last had all that the leader had
    end_offset: int = -1
    start_offset: int = -1
    broker_epoch: int = -1
    sent_offset: int = -1  # from which it was last sent records
    fetched_ms: int = 0
    leader_end_then: int = -1  # the leader's log end offset at `fetched_ms`
    awaited_until_ms: int = 0
    barred_until_ms: int = 0


class Isr:
    def __init__(self, leader: int, epoch_start_offset: int) -> None:
        self.epoch_start_offset = epoch_start_offset
        self.members: Sequence[int] = ()
        self.proposal: Sequence[int] | None = None
        self.proposed_epochs: dict[int, int] = {}  # the lives in which its followers caught up
        self.followers: dict[int, FollowerState] = {}
        self._leader = leader
        self._awaited: list[FollowerState] = []

    def accept(self, replicas: Sequence[int], members: Sequence[int], now_ms: int) -> None:
        """Take a newer state from the controller. It settles any proposal."""
        dropped = {*self.members, *(self.proposal or ())}.difference(members)
        followers = {}
        for replica in replicas:
            if replica in dropped:
                followers[replica] = FollowerState(now_ms, barred_until_ms=now_ms + REJOIN_PAUSE_MS)
            elif replica != self._leader:
                followers[replica] = self.followers.get(replica) or FollowerState(now_ms)
        self.followers, self.members = followers, members
        self.propose(None)

    def propose(self, members: Sequence[int] | None) -> None:
        self.proposal = members
        self.proposed_epochs = {r: f.broker_epoch for r, f in self.followers.items() if members}
        awaited = {*self.members, *(members or ())}
        self._awaited = [f for replica, f in self.followers.items() if replica in awaited]

    def appending(self, leader_end: int, now_ms: int) -> None:
        """The log is about to grow. Followers of an idle log are caught up without a word."""
        for follower in self._awaited:
            if follower.end_offset >= leader_end:
                follower.caught_up_ms = now_ms

    def fetched(self, follower: FollowerState, offset: int, leader_end: int, now_ms: int) -> bool:
        """Note a fetch. Returns whether the follower keeps up with the leader."""
        keeps_up = True
        if offset >= leader_end:
            follower.caught_up_ms = now_ms
        elif keeps_up := offset >= follower.leader_end_then >= 0:
            follower.caught_up_ms = max(follower.caught_up_ms, follower.fetched_ms)
        follower.end_offset = offset
        follower.fetched_ms = now_ms
        follower.leader_end_then = leader_end
        return keeps_up

    def committed(self, leader_end: int, now_ms: int) -> int:
        """The offset up to which every replica that could be elected has the log."""
        for follower in self._awaited:
            if follower.end_offset < leader_end:
                leader_end = follower.end_offset
        if len(self._awaited) < len(self.followers):
            for follower in self.followers.values():
                if now_ms < follower.awaited_until_ms:
                    leader_end = min(leader_end, follower.end_offset)
        return leader_end

    def may_join(self, follower: FollowerState, high_watermark: int, now_ms: int) -> bool:
        """A new leader's high watermark may lag, so the epoch's start counts too."""
        reached = follower.end_offset >= max(high_watermark, self.epoch_start_offset)
        return reached and self.proposal is None and now_ms >= follower.barred_until_ms

    def laggards(self, leader_end: int, now_ms: int, max_lag_ms: int) -> list[int]:
        return [
            replica
            for replica, follower in self.followers.items()
            if follower.end_offset < leader_end
            and now_ms - follower.caught_up_ms > max_lag_ms
            and replica in self.members
        ]
