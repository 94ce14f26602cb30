"""Who leads a partition and who is in sync, as functions from one state to the next.

The order of trust is the ISR, then the eligible replicas, then the longest log among the last
known ones, and only by the operator's choice the longest log that is running. `PartitionState`
says why. The last two need the replicas' logs, which `comparison` asks for.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from controller.metadata.cluster import NO_EPOCH, NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError
from protocol.extensions import EMPTIED_LOG_EPOCH


class ElectionFacts(NamedTuple):
    """What an election knows about one partition's replicas."""

    online: Sequence[int]  # in the order of the assignment
    min_isr: int
    unclean: bool = False  # whether a replica that may lack committed records may lead
    stopping: Collection[int] = ()
    restarted: Collection[int] = ()  # registered anew since the state was written
    suspect: Collection[int] = ()  # restarted, and may have lost data

    def by_preference(self, among: Collection[int]) -> list[int]:
        return sorted((r for r in self.online if r in among), key=lambda r: r in self.stopping)


def reconcile(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    """The state after replicas have come, gone, restarted or begun to stop."""
    if state.is_new:
        return _first_election(state, facts)
    staying = [r for r in state.isr if r in facts.online and r not in facts.restarted]
    serving = [r for r in staying if r not in facts.stopping]
    # A stopping broker leads on only where nobody can take over.
    isr = serving or [r for r in staying if r == state.leader] or staying
    state = _distrust(with_isr(state, isr, facts.min_isr), facts.suspect)
    if state.leader in isr:
        return state
    if successors := facts.by_preference(isr):
        return _lead(state, successors[0])
    if successors := facts.by_preference(state.eligible):
        return _lead_alone(state, successors[0], facts.min_isr)
    if len(state.replicas) == 1 and facts.online:
        return _lead_alone(state, facts.online[0], facts.min_isr)
    return state if state.leader == NO_LEADER else _lead(state, NO_LEADER)


def after_damage(state: PartitionState, facts: ElectionFacts, replica: int) -> PartitionState:
    """The state after a running replica has lost records. It counts as if it had crashed.

    The leader epoch rises even if the leader stays. Otherwise a delayed fetch, sent before the
    replica cut its log, could bring it back into the ISR.
    """
    changed = reconcile(state, facts._replace(restarted=(replica,), suspect=(replica,)))
    return changed._replace(leader_epoch=state.leader_epoch + 1)


def with_isr(state: PartitionState, isr: Sequence[int], min_isr: int) -> PartitionState:
    """Change the ISR. Below its minimum, whoever leaves it stays eligible."""
    if len(isr) >= min_isr:
        return state._replace(isr=tuple(isr), eligible=(), last_known=())
    return state._replace(
        isr=tuple(isr),
        eligible=tuple(r for r in (*state.eligible, *state.isr) if r not in isr),
        last_known=tuple(r for r in state.last_known if r not in isr),
    )


def awaits_comparison(state: PartitionState, facts: ElectionFacts) -> bool:
    """Whether the running replicas' logs can decide who leads a partition that has no leader."""
    if state.is_new or state.isr or not facts.online:
        return False
    return facts.unclean or _all_crashed_and_are_back(state, facts)


def awaited(state: PartitionState, online: Collection[int]) -> list[int]:
    """The replicas whose return a partition without a leader is waiting for."""
    last_in_sync = {*state.eligible, *state.last_known}
    away = [replica for replica in state.replicas if replica not in online]
    # If all that were last in sync are back and none leads, they have lost their logs.
    return [replica for replica in away if replica in last_in_sync] or away


def elect_longest(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, tuple[int, int]]
) -> PartitionState:
    """Elect by `logs`: each online replica's last leader epoch and log end offset."""
    if _all_crashed_and_are_back(state, facts):
        elected = _elect_after_crashes(state, facts, logs)
        if elected != state or not facts.unclean:
            return elected
    return _elect_uncleanly(state, facts, logs)


def _all_crashed_and_are_back(state: PartitionState, facts: ElectionFacts) -> bool:
    return not state.eligible and all(replica in facts.online for replica in state.last_known)


def _elect_after_crashes(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, tuple[int, int]]
) -> PartitionState:
    """Elect the longest log, now that every replica that was last in sync has been heard.

    If none of the last known has an epoch, they have lost their disks, and any other replica
    may hold more. So then all must be heard. A damaged log has no epoch either, and ends with
    the first record that it lost or at its high watermark, whichever is further. Among the last
    known it gives way only to a log that reaches as far, since a shorter one would lose more.

    An emptied log has lost nothing, and all below its end was committed. Among the last known
    it gives way only to another of them that reaches as far: with no epoch to compare, nobody
    else can show that its log continues this one.
    """

    def end_of(replica: int) -> int:
        return logs[replica][1]

    emptied = [replica for replica in facts.online if logs[replica][0] == EMPTIED_LOG_EPOCH]
    if last_emptied := [replica for replica in emptied if replica in state.last_known]:
        best = max(last_emptied, key=end_of)
        epoch, end_offset = max(logs[replica] for replica in state.last_known)
        if end_offset < end_of(best) or (epoch < 0 and end_offset == end_of(best)):
            return _lead_alone(state._replace(last_known=()), best, facts.min_isr)
    wiped = all(logs[replica][0] == NO_EPOCH for replica in state.last_known)
    if wiped and len(facts.online) < len(state.replicas):
        return state
    best = max(facts.online, key=lambda replica: logs[replica])
    damaged = [r for r in state.last_known if logs[r][0] == NO_EPOCH and end_of(r) >= 0]
    best = max((best, *(damaged or (emptied if wiped else ()))), key=end_of)
    return _lead_alone(state._replace(last_known=()), best, facts.min_isr)


def elect_preferred(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    preferred = state.replicas[0]
    if state.leader == preferred:
        raise KafkaError(Code.ELECTION_NOT_NEEDED, "The preferred replica leads already.")
    if preferred not in facts.by_preference(state.isr) or preferred in facts.stopping:
        problem = f"The preferred replica, {preferred}, is not running and in sync."
        raise KafkaError(Code.PREFERRED_LEADER_NOT_AVAILABLE, problem)
    return _lead(state, preferred)


def check_unclean(state: PartitionState, facts: ElectionFacts) -> None:
    """Raise KafkaError if an unclean election is not needed, or cannot be held."""
    if state.leader != NO_LEADER:
        raise KafkaError(Code.ELECTION_NOT_NEEDED, "The partition has a leader.")
    if not facts.online:
        raise KafkaError(Code.ELIGIBLE_LEADERS_NOT_AVAILABLE, "No replica is running.")


def _elect_uncleanly(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, tuple[int, int]]
) -> PartitionState:
    """Elect the longest log that is running. The others will cut theirs to match.

    A later epoch counts before a higher offset, since what an earlier leader wrote beyond the start
    of that epoch was never committed. A damaged or emptied log has no epoch, and counts by its end.
    """
    running = facts.by_preference(state.replicas)
    furthest = max(running, key=lambda replica: logs[replica])
    without_epoch = [replica for replica in running if logs[replica][0] < 0]
    longest = max((furthest, *without_epoch), key=lambda replica: logs[replica][1])
    state = state._replace(eligible=(), last_known=(), recovering=True)
    return _lead_alone(state, longest, facts.min_isr)


def _first_election(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    """All logs are empty, so every replica holds all that was committed."""
    if not facts.online:
        return state
    isr = [r for r in facts.online if r not in facts.stopping] or facts.online
    return _lead(with_isr(state._replace(isr=state.replicas), isr, facts.min_isr), isr[0])


def _distrust(state: PartitionState, suspect: Collection[int]) -> PartitionState:
    if not (demoted := tuple(r for r in state.eligible if r in suspect)):
        return state
    eligible = tuple(r for r in state.eligible if r not in demoted)
    return state._replace(eligible=eligible, last_known=state.last_known + demoted)


def _lead(state: PartitionState, leader: int) -> PartitionState:
    return state._replace(leader=leader, leader_epoch=state.leader_epoch + 1)


def _lead_alone(state: PartitionState, leader: int, min_isr: int) -> PartitionState:
    return _lead(with_isr(state, [leader], min_isr), leader)
