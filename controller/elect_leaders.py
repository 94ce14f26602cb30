"""The leader elections that an operator asks for with ElectLeaders (KIP-183 and KIP-460).

A preferred election gives a partition back to the first of its replicas, which spreads leaders
evenly again after brokers have restarted. An unclean election gives a leader to a partition that
has none, although that replica may lack committed records.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from common.backoff import SLOW_MS, Backoff
from controller import unclean_recovery_manager
from controller.controller import Controller
from controller.decisions.leader_election import elect_preferred
from controller.decisions.unclean_recovery import check_unclean
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition

Outcomes = dict[TopicPartition, KafkaError | None]  # None is a success


async def elect(
    controller: Controller, names: Iterable[TopicPartition] | None, unclean: bool, timeout_ms: int
) -> Outcomes:
    """Hold preferred or unclean elections for some partitions, or with None for all."""

    if names is None:
        names = [name async for name, _ in sliced(controller.cluster.partitions())]
    if unclean:
        outcomes = await _elect_uncleanly(controller, names, timeout_ms)
    else:
        outcomes = await _elect_preferred(controller, names)
    await controller.wait_for_brokers(timeout_ms)
    return outcomes


async def _elect_preferred(controller: Controller, names: Iterable[TopicPartition]) -> Outcomes:
    outcomes: Outcomes = {}
    decided = {}
    async with controller.exclusive():
        async for name in sliced(names):
            try:
                state = controller.cluster.state(name)
                decided[name] = elect_preferred(state, controller.facts(name, state))
                outcomes[name] = None
            except KafkaError as error:
                outcomes[name] = error.with_traceback(None)
        await controller.save_states(decided)
    return outcomes


async def _elect_uncleanly(
    controller: Controller, names: Iterable[TopicPartition], timeout_ms: int
) -> Outcomes:
    """Elect the longest running logs. If a replica does not answer, retry until the timeout."""
    clock, backoff = controller.host.clock, Backoff(SLOW_MS)
    deadline_ms = clock.monotonic_ms() + timeout_ms
    async with controller.exclusive():
        outcomes = {name: _unclean_obstacle(controller, name) async for name in sliced(names)}
    pending = [name async for name, obstacle in sliced(outcomes.items()) if not obstacle]
    while pending:
        cause = "brokers keep coming and going"
        try:
            await unclean_recovery_manager.compare(controller, unclean=set(pending))
        except (OSError, KafkaError) as error:
            cause = str(error)
        async with controller.exclusive():
            obstacles = {
                name: _unclean_obstacle(controller, name) async for name in sliced(pending)
            }
        async for name, obstacle in sliced(obstacles.items()):
            if obstacle and obstacle.code != Code.ELECTION_NOT_NEEDED:
                outcomes[name] = obstacle
        pending = [name async for name, obstacle in sliced(obstacles.items()) if not obstacle]
        if pending and clock.monotonic_ms() >= deadline_ms:
            problem = f"The replicas' logs could not be compared in time: {cause}"
            return outcomes | dict.fromkeys(pending, KafkaError(Code.REQUEST_TIMED_OUT, problem))
        if pending:
            await backoff.wait()
    return outcomes


def _unclean_obstacle(controller: Controller, name: TopicPartition) -> KafkaError | None:
    """Return why a partition cannot have an unclean election or needs none, or else None."""
    try:
        state = controller.cluster.state(name)
        check_unclean(state, controller.facts(name, state))
    except KafkaError as error:
        return error.with_traceback(None)
    return None


async def rebalance(controller: Controller) -> None:
    """Hold preferred elections at intervals, for brokers that lead too few of their partitions.

    This is `auto.leader.rebalance.enable`. Partitions that are being reassigned are left alone.
    """
    config = controller.config
    while config.auto_leader_rebalance_enable:
        await asyncio.sleep(config.leader_imbalance_check_interval_seconds)
        share: Counter[int] = Counter()
        displaced: dict[int, list[TopicPartition]] = {}  # by preferred leader
        async for name, state in sliced(controller.cluster.partitions()):
            if not state.is_reassigning:
                share[state.replicas[0]] += 1
                if state.leader != state.replicas[0]:
                    displaced.setdefault(state.replicas[0], []).append(name)
        limit = config.leader_imbalance_per_broker_percentage
        names = [
            n for b, some in displaced.items() if len(some) * 100 > share[b] * limit for n in some
        ]
        if names:
            with suppress(KafkaError):  # the term is over, and this task with it
                await elect(controller, names, unclean=False, timeout_ms=0)
