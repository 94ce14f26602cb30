"""Leader election: who leads a partition and who is in sync, as functions from state to state.

A leader must hold every committed record. So the controller looks for one in this order:

1. The ISR, whose members have them all.
2. The eligible leader replicas of KIP-966, which left the ISR when nothing more could be committed.
3. The replicas' logs, which `unclean_recovery` compares.

Kafka has these rules in PartitionLeaderElectionAlgorithms, and with KRaft in
PartitionChangeBuilder.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from controller.metadata.cluster import NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError


class ElectionFacts(NamedTuple):
    """What an election needs to know beside the partition's state."""

    online: Sequence[int]  # the replicas that can serve, in the order of the assignment
    min_isr: int
    unclean: bool = False  # whether a replica that may lack committed records may lead
    stopping: Collection[int] = ()  # the brokers in a controlled shutdown
    restarted: Collection[int] = ()  # the brokers that have registered since the state was saved
    suspect: Collection[int] = ()  # those of the restarted brokers that may have lost data

    def by_preference(self, among: Collection[int]) -> list[int]:
        """Return the online replicas among these in the assignment's order, stopping ones last."""
        return sorted((r for r in self.online if r in among), key=lambda r: r in self.stopping)


def reconcile(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    """Return a partition's state after replicas have come, gone, restarted or begun to stop."""
    if state.is_new:
        return _first_election(state, facts)
    staying = [r for r in state.isr if r in facts.online and r not in facts.restarted]
    serving = [r for r in staying if r not in facts.stopping]
    # A stopping broker stays in the ISR only where no other can take over.
    isr = serving or [r for r in staying if r == state.leader] or staying
    state = _distrust(with_isr(state, isr, facts.min_isr), facts.suspect)
    if state.leader in isr:
        return state
    if successors := facts.by_preference(isr):
        return _lead(state, successors[0])
    if successors := facts.by_preference(state.eligible):
        return lead_alone(state, successors[0], facts.min_isr)
    if len(state.replicas) == 1 and facts.online:
        return lead_alone(state, facts.online[0], facts.min_isr)
    return state if state.leader == NO_LEADER else _lead(state, NO_LEADER)


def after_damage(state: PartitionState, facts: ElectionFacts, replica: int) -> PartitionState:
    """Return the state after a running replica has lost records, which counts as a crash.

    The leader epoch rises even if the leader stays. Otherwise a delayed fetch, sent before the
    replica truncated its log, could bring it back into the ISR.
    """
    changed = reconcile(state, facts._replace(restarted=(replica,), suspect=(replica,)))
    return changed._replace(leader_epoch=state.leader_epoch + 1)


def with_isr(state: PartitionState, isr: Sequence[int], min_isr: int) -> PartitionState:
    """Return the state with a new ISR. If that is below its minimum, those that left are eligible.

    Nothing is committed while the ISR is that small, so they go on holding every committed record.
    """
    if len(isr) >= min_isr:
        return state._replace(isr=tuple(isr), eligible=(), last_known=())
    return state._replace(
        isr=tuple(isr),
        eligible=tuple(r for r in (*state.eligible, *state.isr) if r not in isr),
        last_known=tuple(r for r in state.last_known if r not in isr),
    )


def awaited(state: PartitionState, online: Collection[int]) -> list[int]:
    """Return the replicas for which a partition without a leader is waiting."""
    last_in_sync = {*state.eligible, *state.last_known}
    away = [replica for replica in state.replicas if replica not in online]
    # If all that were last in sync are back and none leads, they have lost their logs.
    return [replica for replica in away if replica in last_in_sync] or away


def elect_preferred(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    """Make the first replica the leader. Raises KafkaError if it leads already, or cannot."""
    preferred = state.replicas[0]
    if state.leader == preferred:
        raise KafkaError(Code.ELECTION_NOT_NEEDED, "The preferred replica leads already.")
    if preferred not in facts.by_preference(state.isr) or preferred in facts.stopping:
        problem = f"The preferred replica, {preferred}, is not running and in sync."
        raise KafkaError(Code.PREFERRED_LEADER_NOT_AVAILABLE, problem)
    return _lead(state, preferred)


def _first_election(state: PartitionState, facts: ElectionFacts) -> PartitionState:
    """Elect a new partition's leader. All logs are empty, so every replica counts as in sync."""
    if not facts.online:
        return state
    isr = [r for r in facts.online if r not in facts.stopping] or facts.online
    return _lead(with_isr(state._replace(isr=state.replicas), isr, facts.min_isr), isr[0])


def _distrust(state: PartitionState, suspect: Collection[int]) -> PartitionState:
    """Make replicas that may have lost data ineligible, and list them in `last_known`.

    Unclean recovery waits for those, since one of them probably has the best log.
    """
    if not (demoted := tuple(r for r in state.eligible if r in suspect)):
        return state
    eligible = tuple(r for r in state.eligible if r not in demoted)
    return state._replace(eligible=eligible, last_known=state.last_known + demoted)


def _lead(state: PartitionState, leader: int) -> PartitionState:
    """Give the partition a leader, or NO_LEADER, in a new leader epoch."""
    return state._replace(leader=leader, leader_epoch=state.leader_epoch + 1)


def lead_alone(state: PartitionState, leader: int, min_isr: int) -> PartitionState:
    """Elect a replica from outside the ISR, which becomes the ISR's only member."""
    return _lead(with_isr(state, [leader], min_isr), leader)
