"""Moving a partition to other brokers.

While it moves, its replicas are the target followed by those that will go. Once every target
replica is in sync, the others are dropped. A target of one replica must also have flushed its
log, since a power loss could otherwise take records whose other copies have just been deleted.
"""

from collections.abc import Collection, Sequence

from controller.metadata.cluster import NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError


def begin(state: PartitionState, target: Sequence[int], live: Collection[int]) -> PartitionState:
    """Head for `target`, in place of any move that is under way."""
    origin = _origin(state)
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
    if not state.adding and not state.removing:
        raise KafkaError(Code.NO_REASSIGNMENT_IN_PROGRESS, "The partition is not being moved.")
    return _assign(state, _origin(state))


def sole_target(state: PartitionState) -> int | None:
    """The one replica that a move will leave, once it is in sync."""
    target = [r for r in state.replicas if r not in state.removing]
    return target[0] if state.removing and len(target) == 1 and target[0] in state.isr else None


def finish_if_due(state: PartitionState, *, flushed: bool = False) -> PartitionState:
    """`flushed` says that the `sole_target` has taken its role in this state, and flushed."""
    if sole_target(state) is not None and not flushed:
        return state
    if not state.adding and not state.removing:
        return state
    target = tuple(r for r in state.replicas if r not in state.removing)
    return _assign(state, target) if all(r in state.isr for r in target) else state


def _origin(state: PartitionState) -> tuple[int, ...]:
    return tuple(r for r in state.replicas if r not in state.adding)


def _assign(state: PartitionState, replicas: tuple[int, ...]) -> PartitionState:
    """Keep only `replicas`. If that drops the leader, an election must follow."""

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
