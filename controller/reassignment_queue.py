"""Starts the moves of partitions for which their topic's znode has room, and queues the others.

A queued move is saved, listed and cancelled like any other, and starts when earlier ones end.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from controller.controller import Controller
from controller.decisions import reassignment, topic_size
from controller.decisions.topic_size import entry_bytes, partition_bytes
from controller.metadata.cluster import ClusterState, PartitionState, QueuedReassignment, TopicState
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition, by_topic

_PAUSE_MS = 500  # in which moves that end gather, so that the next ones start in one write

Outcomes = dict[TopicPartition, KafkaError | None]
_Changes = dict[int, QueuedReassignment | None]  # by partition; None takes a move out of the queue


class _Room:
    """Counts what one topic's znode holds, while its moves are decided."""

    def __init__(self, topic: TopicState, queued: Mapping[int, QueuedReassignment]) -> None:
        self._states = topic.partitions
        self._used_bytes = topic_size.topic_bytes(topic.partitions)
        self._resting = [
            _resting_bytes(index, state, queued[index].target if index in queued else ())
            for index, state in enumerate(topic.partitions)
        ]
        self._resting_bytes = sum(self._resting)

    def accept(self, index: int, moving: PartitionState) -> None:
        """Raises KafkaError unless the move fits once no other is under way."""
        resting = max(_resting_bytes(index, moving), self._resting[index])
        total = self._resting_bytes + resting - self._resting[index]
        grows_too_large = total > max(self._resting_bytes, topic_size.MAX_RESTING_BYTES)
        peak = total - resting + partition_bytes(index, moving)
        if grows_too_large or peak > topic_size.MAX_BYTES:
            raise KafkaError(Code.POLICY_VIOLATION, topic_size.TOO_LARGE)
        self._resting[index], self._resting_bytes = resting, total

    def take(self, index: int, moving: PartitionState) -> bool:
        """Whether the move fits now. If so, it is counted."""
        more = partition_bytes(index, moving) - partition_bytes(index, self._states[index])
        limit = min(self._resting_bytes + topic_size.MAX_MOVES_BYTES, topic_size.MAX_BYTES)
        if more > 0 and self._used_bytes + more > limit:
            return False
        self._used_bytes += more
        return True


async def reassign(
    controller: Controller, targets: Mapping[TopicPartition, Sequence[int] | None], timeout_ms: int
) -> Outcomes:
    """Start or queue moves, or with None for a target cancel them."""
    cluster = controller.cluster
    outcomes: Outcomes = dict.fromkeys(targets)
    decided: dict[TopicPartition, PartitionState] = {}
    async with controller.exclusive():
        for name in targets:
            try:
                cluster.state(name)
            except KafkaError as error:
                outcomes[name] = error
        for topic_name, indexes in by_topic(name for name in targets if not outcomes[name]):
            topic = cluster.topics[topic_name]
            queued = cluster.queued.get(topic.id, {})
            room = _Room(topic, queued)
            changes: _Changes = {}
            for index in indexes:
                name, state = TopicPartition(topic_name, index), topic.partitions[index]
                try:
                    if (target := targets[name]) is not None:
                        moving = reassignment.begin(state, target, cluster.brokers)
                        room.accept(index, moving)
                        if not room.take(index, moving):
                            changes[index] = QueuedReassignment(_destination(state), tuple(target))
                            continue
                        decided[name] = moving
                    elif state.adding or state.removing or index not in queued:
                        decided[name] = reassignment.cancel(state)
                    if index in queued:
                        changes[index] = None
                except KafkaError as error:
                    outcomes[name] = error
            await controller.store.queue_moves(topic.id, changes)
        await controller.save_states(decided)
    await controller.wait_for_brokers(timeout_ms)
    return outcomes


def as_requested(cluster: ClusterState) -> Iterator[tuple[TopicPartition, PartitionState]]:
    """All partitions, with each queued move shown as if it had started."""
    for topic in cluster.topics.values():
        queued = cluster.queued.get(topic.id, {})
        for index, state in enumerate(topic.partitions):
            if move := queued.get(index):
                with suppress(KafkaError):
                    state = reassignment.begin(state, move.target, move.target)
            yield TopicPartition(topic.name, index), state


async def run(controller: Controller) -> None:
    """Start queued moves as room comes free and as their brokers return."""
    committed = controller.store.committed
    committed.set()
    while await committed.wait():
        committed.clear()
        if controller.cluster.queued:
            with suppress(KafkaError):  # the term is over, and this task with it
                async with controller.exclusive():
                    for topic_id in list(controller.cluster.queued):
                        await _start_queued(controller, topic_id)
            await asyncio.sleep(_PAUSE_MS / 1000)


async def _start_queued(controller: Controller, topic_id: bytes) -> None:
    cluster = controller.cluster
    queued = cluster.queued[topic_id]
    if topic_id not in cluster.names:
        await controller.store.queue_moves(topic_id, dict.fromkeys(queued))
        return
    topic = cluster.topics[cluster.names[topic_id]]
    room = _Room(topic, queued)
    started: dict[TopicPartition, PartitionState] = {}
    done: _Changes = {}
    for index, move in queued.items():
        state = topic.partitions[index]
        if _destination(state) != move.follows:
            # A predecessor has started it, or one that knows no queue has moved the partition.
            done[index] = None
            continue
        with suppress(KafkaError):  # it waits for a broker that is away
            moving = reassignment.begin(state, move.target, cluster.brokers)
            if not room.take(index, moving):
                break
            started[TopicPartition(topic.name, index)], done[index] = moving, None
    if started:
        await controller.save_states(started)
    await controller.store.queue_moves(topic_id, done)


def _destination(state: PartitionState) -> tuple[int, ...]:
    return tuple(r for r in state.replicas if r not in state.removing)


def _resting_bytes(index: int, state: PartitionState, queued_target: Sequence[int] = ()) -> int:
    """The most that a partition takes once its moves have ended, or have been cancelled."""
    origin = [r for r in state.replicas if r not in state.adding]
    return max(entry_bytes(index, each) for each in (origin, _destination(state), queued_target))
