"""Elects by the replicas' logs where the ISR cannot decide: unclean recovery, as in KIP-966.

This finds a leader for partitions whose last in-sync replicas all stopped uncleanly. Any of them
may have lost its tail, so none is trusted. Once all are back, the controller asks every running
replica how far its log reaches, and elects the furthest. A replica that had left the ISR before
them counts only if its log continues theirs: a deposed leader's may end in a newer epoch and yet
lack records that were committed afterwards.

An unclean election is the same comparison, without the wait for those that are away.
"""

import asyncio
import logging
from collections.abc import Container, Mapping

from controller.controller import Controller
from controller.decisions import leader_election
from controller.metadata.cluster import NO_EPOCH, PartitionState
from protocol.errors import KafkaError
from protocol.extensions import EMPTIED_LOG_EPOCH
from protocol.names import TopicPartition, by_topic

log = logging.getLogger(__name__)

RETRY_MS = 500
_ASK_TIMEOUT_MS = 5000
_NOWHERE = -1, -1

Reach = dict[TopicPartition, dict[int, tuple[int, int]]]


async def run(controller: Controller) -> None:
    while True:
        await controller.leaderless.wait()
        controller.leaderless.clear()
        try:
            await compare(controller)
        except (OSError, KafkaError) as error:
            log.info("Cannot compare the logs of leaderless partitions yet: %s", error)
            await asyncio.sleep(RETRY_MS / 1000)
            controller.leaderless.set()
        except Exception:
            controller.leaderless.set()  # for the next run
            raise


async def compare(controller: Controller, unclean: Container[TopicPartition] = ()) -> None:
    """Elect wherever the logs can decide. `unclean` are those that the operator will not wait for.

    Raises OSError or KafkaError if a running replica does not answer.
    """

    def facts_of(name: TopicPartition, state: PartitionState) -> leader_election.ElectionFacts:
        facts = controller.facts(name, state)
        return facts._replace(unclean=True) if name in unclean else facts

    cluster = controller.cluster
    async with controller.exclusive():
        brokers = cluster.brokers
        waiting = {
            name: state
            for name, state in cluster.partitions()
            if not state.isr and leader_election.awaits_comparison(state, facts_of(name, state))
        }
    if not waiting:
        return
    await controller.wait_for_brokers(_ASK_TIMEOUT_MS)
    reach = await _survey(controller, waiting, {n: s.leader_epoch for n, s in waiting.items()})
    await _discount_diverged(controller, waiting, reach)
    async with controller.exclusive():
        decided = {}
        for name, state in waiting.items():
            unchanged = cluster.brokers == brokers and cluster.find(name) == state
            facts = facts_of(name, state) if unchanged else None  # its topic may be gone
            if not facts or not leader_election.awaits_comparison(state, facts):
                controller.leaderless.set()
            elif (elected := leader_election.elect_longest(state, facts, reach[name])) != state:
                log.info("Broker %d has the longest log of %s, and leads it", elected.leader, name)
                decided[name] = elected
        await controller.save_states(decided)


async def _discount_diverged(
    controller: Controller, waiting: Mapping[TopicPartition, PartitionState], reach: Reach
) -> None:
    """Rank last each log that does not hold all of the furthest among the last in-sync ones."""
    bases = {}
    for name, state in waiting.items():
        base = max((reach[name].get(r, _NOWHERE) for r in state.last_known), default=_NOWHERE)
        if base[0] >= 0 and base[1] > 0 and max(reach[name].values()) > base:
            bases[name] = base
    ends = await _survey(controller, waiting, {name: epoch for name, (epoch, _) in bases.items()})
    for name, base in bases.items():
        for replica, (epoch, _) in reach[name].items():
            if epoch == NO_EPOCH and replica in waiting[name].last_known:
                continue  # it is damaged, and counts by its end
            if epoch != EMPTIED_LOG_EPOCH and ends[name].get(replica, _NOWHERE) < base:
                reach[name][replica] = _NOWHERE


async def _survey(
    controller: Controller,
    waiting: Mapping[TopicPartition, PartitionState],
    epochs: Mapping[TopicPartition, int],
) -> Reach:
    """For each running replica, its newest epoch up to the one given, and where that ends."""
    reach: Reach = {name: {} for name in epochs}
    for broker_id in list(controller.channels):
        await _ask(controller, broker_id, waiting, epochs, reach)
    return reach


async def _ask(
    controller: Controller,
    broker_id: int,
    waiting: Mapping[TopicPartition, PartitionState],
    epochs: Mapping[TopicPartition, int],
    reach: Reach,
) -> None:
    from protocol.messages import log_offsets

    questions = by_topic(
        (
            name.topic,
            log_offsets.OffsetForLeaderPartition(
                partition=name.partition,
                current_leader_epoch=state.leader_epoch,
                leader_epoch=epochs[name],
            ),
        )
        for name, state in waiting.items()
        if name in epochs and broker_id in controller.cluster.online(name, state)
    )
    if not questions or not (channel := controller.channels.get(broker_id)):
        return
    request = log_offsets.OffsetForLeaderEpochRequest(
        replica_id=log_offsets.ANY_REPLICA,
        topics=[
            log_offsets.OffsetForLeaderTopic(topic=t, partitions=asked) for t, asked in questions
        ],
    )
    for topic in (await channel.link.call(request, _ASK_TIMEOUT_MS)).topics:
        for end in topic.partitions:
            if end.error_code:
                raise KafkaError(end.error_code)
            name = TopicPartition(topic.topic, end.partition)
            reach[name][broker_id] = end.leader_epoch, end.end_offset
