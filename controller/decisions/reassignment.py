"""Reassignment (KIP-455): moving a partition to other brokers, as functions from state to state.

During a reassignment, the partition's replicas are the target ones followed by those that will go.
The new ones copy the log like any follower. Once every target replica is in sync, the others are
dropped. A target of one replica must also have flushed its log, since a power loss could otherwise
take records whose other copies have just been deleted.
"""

from collections.abc import Collection, Sequence

from controller.metadata.cluster import NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError


def begin(state: PartitionState, target: Sequence[int], live: Collection[int]) -> PartitionState:
    """Start a reassignment to `target`, in place of any that is under way. Raises KafkaError."""
    origin = state.origin
    adding = tuple(r for r in target if r not in origin)
    if not target or len(set(target)) < len(target):
        problem = f"The replicas {list(target)} must be one or more different brokers."
        raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)
    if absent := [r for r in adding if r not in live]:
        problem = f"Replicas cannot move to brokers that are not running: {absent}."
        raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)
    removing = tuple(r for r in origin if r not in target)
    return _assign(state, (*target, *removing))._replace(adding=adding, removing=removing)


def cancel(state: PartitionState) -> PartitionState:
    """Go back to the replicas from before the reassignment. Raises KafkaError."""
    if not state.is_reassigning:
        raise KafkaError(Code.NO_REASSIGNMENT_IN_PROGRESS, "The partition is not being moved.")
    return _assign(state, state.origin)


def sole_target(state: PartitionState) -> int | None:
    """Return the target of a reassignment to a single replica once it is in sync, or else None."""
    target = state.target
    return target[0] if state.removing and len(target) == 1 and target[0] in state.isr else None


def finish_if_due(state: PartitionState, *, flushed: bool = False) -> PartitionState:
    """End a reassignment whose target is in sync. Otherwise, return the same state.

    `flushed` says that the `sole_target` has taken its role in this state, and has flushed its log.
    """
    if not state.is_reassigning or (sole_target(state) is not None and not flushed):
        return state
    return _assign(state, state.target) if all(r in state.isr for r in state.target) else state


def _assign(state: PartitionState, replicas: tuple[int, ...]) -> PartitionState:
    """Keep only `replicas`. If that drops the leader, the caller must hold an election."""

    def kept(members: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(r for r in members if r in replicas)

    trusted = state.isr or state.eligible or state.last_known
    if trusted and not kept(trusted):
        problem = f"That would drop every replica that is in sync: {list(trusted)}."
        raise KafkaError(Code.INVALID_REPLICA_ASSIGNMENT, problem)
    # A new leader epoch fences the replicas that go.
    fences = kept(state.replicas) != state.replicas and not state.is_new
    return state._replace(
        replicas=replicas,
        adding=(),
        removing=(),
        leader=state.leader if state.leader in replicas else NO_LEADER,
        leader_epoch=state.leader_epoch + fences,
        isr=kept(state.isr),
        eligible=kept(state.eligible),
        last_known=kept(state.last_known),
    )
