"""The in-sync replicas (ISR), and how far each follower has got, as one leader epoch sees them.

The leader only proposes changes to the ISR, and the controller decides. Until the controller sends
a newer state, the leader cannot know whether a proposal was accepted. So the high watermark waits
for the old members and the new, which Kafka calls the maximal ISR (KIP-497).

There is no I/O and no clock here. In Kafka this is part of Partition, and of Replica.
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
    """What the leader knows of one follower, from its fetches."""

    caught_up_ms: int  # when it last had all that the leader had
    end_offset: int = -1  # of its log
    start_offset: int = -1  # of its log
    broker_epoch: int = -1  # which changes when its broker restarts
    sent_offset: int = -1  # the offset at which the last records sent to it began
    fetched_ms: int = 0  # when it last fetched
    leader_end_then: int = -1  # the leader's log end offset at `fetched_ms`
    awaited_until_ms: int = 0  # see JOIN_WAIT_MS
    barred_until_ms: int = 0  # see REJOIN_PAUSE_MS

    def note_origin(self, broker_epoch: int, start_offset: int) -> None:
        self.broker_epoch, self.start_offset = broker_epoch, start_offset

    def note_sent(self, offset: int) -> None:
        self.sent_offset = offset


class Isr:
    def __init__(self, leader: int, epoch_start_offset: int) -> None:
        self.epoch_start_offset = epoch_start_offset  # the log end offset at the election
        self.members: Sequence[int] = ()
        self.proposal: Sequence[int] | None = None  # that the controller has yet to decide on
        # A proposal carries each follower's broker epoch, and is refused if that follower has
        # restarted since it caught up (KIP-903).
        self.proposed_epochs: dict[int, int] = {}
        self.followers: dict[int, FollowerState] = {}
        self._leader = leader
        self._awaited: list[FollowerState] = []  # the followers in the maximal ISR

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
        """Note the ISR that is being proposed to the controller, or with None that none is."""
        self.proposal = members
        self.proposed_epochs = {r: f.broker_epoch for r, f in self.followers.items() if members}
        awaited = {*self.members, *(members or ())}
        self._awaited = [f for replica, f in self.followers.items() if replica in awaited]

    def appending(self, leader_end: int, now_ms: int) -> None:
        """Before an append, note that the followers at the log's end have been caught up until now.

        A fetch session leaves idle partitions out of its requests, so `fetched` has not noted it.
        Without this, the first append after a long silence would make them look far behind.
        """
        for follower in self._awaited:
            if follower.end_offset >= leader_end:
                follower.caught_up_ms = now_ms

    def fetched(self, follower: FollowerState, offset: int, leader_end: int, now_ms: int) -> bool:
        """Note a fetch, and return whether the follower keeps up with the leader.

        Under steady writes a follower is never quite at the end. So it also keeps up if it has all
        that the leader had at its previous fetch.
        """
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
        """Return the offset up to which every replica that could be elected has the log."""
        for follower in self._awaited:
            if follower.end_offset < leader_end:
                leader_end = follower.end_offset
        if len(self._awaited) < len(self.followers):
            for follower in self.followers.values():
                if now_ms < follower.awaited_until_ms:
                    leader_end = min(leader_end, follower.end_offset)
        return leader_end

    def may_join(self, follower: FollowerState, high_watermark: int, now_ms: int) -> bool:
        """Whether a follower has every committed record, and may be proposed for the ISR.

        A new leader's high watermark may lag behind what its predecessor committed, so the follower
        must have reached the start of this leader epoch too.
        """
        reached = follower.end_offset >= max(high_watermark, self.epoch_start_offset)
        return reached and self.proposal is None and now_ms >= follower.barred_until_ms

    def wait_for(self, follower: FollowerState, now_ms: int) -> bool:
        """Hold the high watermark for a follower that is about to join. Return whether it does."""
        if may_join := now_ms >= follower.barred_until_ms:
            follower.awaited_until_ms = now_ms + JOIN_WAIT_MS
        return may_join

    def out_of_sync(self, leader_end: int, now_ms: int, max_lag_ms: int) -> list[int]:
        """Return the members that have not been caught up for longer than `max_lag_ms`."""
        return [
            replica
            for replica, follower in self.followers.items()
            if follower.end_offset < leader_end
            and now_ms - follower.caught_up_ms > max_lag_ms
            and replica in self.members
        ]
