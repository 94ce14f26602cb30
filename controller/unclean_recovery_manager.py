"""Carries out unclean recovery (KIP-966): it asks replicas how far their logs reach, and elects.

This is for partitions that no in-sync or eligible replica can lead. The rules are in
`decisions.unclean_recovery`. The question is an OffsetForLeaderEpoch request, and other changes go
on while the controller waits for the answers.
"""

import logging
from collections.abc import Container, Mapping

from common.backoff import SLOW_MS, Backoff
from controller.controller import Controller
from controller.decisions import unclean_recovery
from controller.decisions.leader_election import ElectionFacts
from controller.decisions.unclean_recovery import LogEnd, awaits_comparison
from controller.metadata.cluster import NO_EPOCH, PartitionState
from host.time_slice import sliced
from protocol.errors import KafkaError
from protocol.extensions import DAMAGED_LOG_EPOCH, EMPTIED_LOG_EPOCH
from protocol.messages import log_offsets as wire
from protocol.names import TopicPartition

log = logging.getLogger(__name__)


_ASK_TIMEOUT_MS = 5000
_NOWHERE = LogEnd(NO_EPOCH, -1)

_Waiting = Mapping[TopicPartition, PartitionState]  # the partitions that need a leader
_LogEnds = dict[TopicPartition, dict[int, LogEnd]]  # by partition and broker


async def run_unclean_recovery(controller: Controller) -> None:
    """Compare logs whenever the controller has left a partition without a leader."""
    backoff = Backoff(SLOW_MS)
    while await controller.leaderless.wait():
        controller.leaderless.clear()
        try:
            await compare(controller)
            backoff.reset()
        except (OSError, KafkaError) as error:
            log.info("Cannot compare the logs of leaderless partitions yet: %s", error)
            await backoff.wait()
            controller.leaderless.set()
        except Exception:
            controller.leaderless.set()  # so that the restarted task tries again
            raise


async def compare(controller: Controller, unclean: Container[TopicPartition] = ()) -> None:
    """Elect a leader for each partition whose replicas' logs can now decide on one.

    For the partitions in `unclean`, the operator has chosen not to wait for absent replicas. Raises
    OSError or KafkaError if a running replica does not answer.
    """

    def facts_of(name: TopicPartition, state: PartitionState) -> ElectionFacts:
        facts = controller.facts(name, state)
        return facts._replace(unclean=True) if name in unclean else facts

    cluster = controller.cluster
    async with controller.exclusive():
        brokers = cluster.brokers
        waiting = {
            name: state
            async for name, state in sliced(cluster.partitions())
            if not state.isr and awaits_comparison(state, facts_of(name, state))
        }
    if not waiting:
        return
    await controller.wait_for_brokers(_ASK_TIMEOUT_MS)  # replicas must know the leader epoch
    epochs = {name: state.leader_epoch async for name, state in sliced(waiting.items())}
    ends = await _ask_replicas(controller, waiting, epochs)
    await _discount_diverged(controller, waiting, ends)
    async with controller.exclusive():  # the cluster may have changed while the replicas answered
        decided = {}
        async for name, state in sliced(waiting.items()):
            unchanged = cluster.brokers == brokers and cluster.find(name) == state
            facts = facts_of(name, state) if unchanged else None  # its topic may be gone
            if not facts or not awaits_comparison(state, facts):
                controller.leaderless.set()
            elif (elected := unclean_recovery.elect_longest(state, facts, ends[name])) != state:
                log.info("Broker %d has the longest log of %s, and leads it", elected.leader, name)
                decided[name] = elected
        await controller.save_states(decided)


async def _discount_diverged(controller: Controller, waiting: _Waiting, ends: _LogEnds) -> None:
    """Rank last each log that does not continue the longest of the last known logs.

    A deposed leader's log may end in a newer epoch, and yet lack records that were committed
    afterwards. So each replica is asked a second time, for where it ends that longest log's epoch.
    """
    bases = {}
    async for name, state in sliced(waiting.items()):
        base = max((ends[name].get(r, _NOWHERE) for r in state.last_known), default=_NOWHERE)
        if base.epoch >= 0 and base.offset > 0 and max(ends[name].values()) > base:
            bases[name] = base
    at_base = await _ask_replicas(controller, waiting, {n: base.epoch for n, base in bases.items()})
    async for name, base in sliced(bases.items()):
        for replica, (epoch, _) in ends[name].items():
            if epoch == DAMAGED_LOG_EPOCH and replica in waiting[name].last_known:
                continue  # a damaged log counts by its offset alone
            if epoch != EMPTIED_LOG_EPOCH and at_base[name].get(replica, _NOWHERE) < base:
                ends[name][replica] = _NOWHERE


async def _ask_replicas(
    controller: Controller, waiting: _Waiting, epochs: Mapping[TopicPartition, int]
) -> _LogEnds:
    """Ask each online replica for its newest epoch up to the one given, and where that ends."""
    ends: _LogEnds = {name: {} async for name in sliced(epochs)}
    for broker_id in list(controller.channels):
        questions: dict[str, list[wire.OffsetForLeaderPartition]] = {}  # by topic
        async for name, epoch in sliced(epochs.items()):
            if broker_id in controller.cluster.online(name, waiting[name]):
                questions.setdefault(name.topic, []).append(_question(name, waiting[name], epoch))
        if not questions or not (channel := controller.channels.get(broker_id)):
            continue
        topics = [
            wire.OffsetForLeaderTopic(topic=t, partitions=asked)
            async for t, asked in sliced(questions.items())
        ]
        request = wire.OffsetForLeaderEpochRequest(replica_id=wire.ANY_REPLICA, topics=topics)
        answered = (await channel.link.call(request, _ASK_TIMEOUT_MS)).topics
        async for topic, end in sliced((t.topic, end) for t in answered for end in t.partitions):
            if end.error_code:
                raise KafkaError(end.error_code)
            name = TopicPartition(topic, end.partition)
            ends[name][broker_id] = LogEnd(end.leader_epoch, end.end_offset)
    return ends


def _question(
    name: TopicPartition, state: PartitionState, epoch: int
) -> wire.OffsetForLeaderPartition:
    return wire.OffsetForLeaderPartition(
        partition=name.partition, current_leader_epoch=state.leader_epoch, leader_epoch=epoch
    )
