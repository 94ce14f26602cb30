"""The changes of leader, ISR and assignment that brokers and operators ask of the controller."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from controller import unclean_recovery_manager
from controller.controller import Controller
from controller.decisions import leader_election
from controller.metadata.cluster import PartitionState
from protocol.errors import Code, KafkaError
from protocol.extensions import is_damage_report
from protocol.messages.controller import AlterPartitionData
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

Outcomes = dict[TopicPartition, KafkaError | None]

_HANDOVER_MS = 5000


async def alter_partition(
    controller: Controller,
    broker_id: int,
    broker_epoch: int,
    changes: Mapping[tuple[bytes, int], AlterPartitionData],
) -> dict[tuple[bytes, int], tuple[int, PartitionState | None]]:
    """A leader's proposals, by topic id and partition. Returns an error code and the state.

    A leader gives up a proposal only when it is sent a newer state. So even a refusal is saved,
    as the same state under a new partition epoch, and no late copy of the proposal can apply.

    An empty ISR without a leader epoch is any replica's report that its own log is damaged.
    """
    cluster = controller.cluster
    async with controller.exclusive():
        controller.check_broker(broker_id, broker_epoch)
        names = {key: TopicPartition(cluster.names.get(key[0], ""), key[1]) for key in changes}
        codes, decided = {}, {}
        for key, change in changes.items():
            name = names[key]
            codes[key], state = _judge(controller, name, broker_id, change)
            if state:
                decided[name] = state
        await controller.save_states(decided)
        controller.channels[broker_id].note(names.values())
        return {key: (code, cluster.find(names[key])) for key, code in codes.items()}


def _judge(
    controller: Controller, name: TopicPartition, proposer: int, change: AlterPartitionData
) -> tuple[int, PartitionState | None]:
    if not (state := controller.cluster.find(name)):
        return Code.UNKNOWN_TOPIC_ID, None
    if is_damage_report(change):
        if proposer not in state.replicas or state.is_new:
            return Code.NONE, None
        log.warning("Broker %d has found damage in its replica of %s", proposer, name)
        return Code.NONE, leader_election.after_damage(
            state, controller.facts(name, state), proposer
        )
    if change.leader_epoch > state.leader_epoch or change.partition_epoch > state.partition_epoch:
        return Code.NOT_CONTROLLER, None  # a newer controller has been at work
    if change.leader_epoch < state.leader_epoch or proposer != state.leader:
        return Code.FENCED_LEADER_EPOCH, None
    if change.partition_epoch < state.partition_epoch:
        return Code.INVALID_UPDATE_VERSION, None
    facts = controller.facts(name, state)
    epochs = {member.broker_id: member.broker_epoch for member in change.new_isr_with_epochs}
    if proposer not in epochs:
        return Code.INVALID_REQUEST, state
    for joiner in epochs.keys() - state.isr:
        # With an older epoch, it caught up in an earlier life, perhaps on another disk.
        fit = joiner in facts.online and joiner not in facts.stopping
        if not fit or controller.cluster.brokers[joiner].epoch != epochs[joiner]:
            return Code.INELIGIBLE_REPLICA, state
    changed = leader_election.with_isr(state, list(epochs), facts.min_isr)
    return Code.NONE, changed._replace(recovering=False)


async def controlled_shutdown(
    controller: Controller, broker_id: int, broker_epoch: int
) -> list[TopicPartition]:
    """Take a stopping broker's leads away. Returns those that another may yet be able to take."""
    cluster = controller.cluster
    async with controller.exclusive():
        controller.check_broker(broker_id, broker_epoch)
        cluster.stopping.add(broker_id)
        held = [(n, s) for n, s in cluster.partitions() if broker_id in s.isr and len(s.isr) > 1]
        await controller.save_states({}, held)
    await controller.wait_for_brokers(_HANDOVER_MS)
    return [
        name
        for name, state in cluster.partitions()
        if state.leader == broker_id and set(cluster.online(name, state)) - cluster.stopping
    ]


async def elect(
    controller: Controller, names: Iterable[TopicPartition] | None, unclean: bool, timeout_ms: int
) -> Outcomes:
    """Elect preferred or unclean leaders, for some partitions or with None for all."""

    def preferred(name: TopicPartition, state: PartitionState) -> PartitionState:
        return leader_election.elect_preferred(state, controller.facts(name, state))

    if names is None:
        names = [name for name, _ in controller.cluster.partitions()]
    if unclean:
        outcomes = await _elect_uncleanly(controller, names, timeout_ms)
    else:
        outcomes = await _change(controller, names, preferred)
    await controller.wait_for_brokers(timeout_ms)
    return outcomes


async def _elect_uncleanly(
    controller: Controller, names: Iterable[TopicPartition], timeout_ms: int
) -> Outcomes:
    """Compare the running replicas' logs, again and again while one of them does not answer."""
    clock = controller.host.clock
    deadline_ms = clock.monotonic_ms() + timeout_ms
    async with controller.exclusive():
        outcomes = {name: _unclean_obstacle(controller, name) for name in names}
    pending = [name for name, obstacle in outcomes.items() if not obstacle]
    while pending:
        cause = "brokers keep coming and going"
        try:
            await unclean_recovery_manager.compare(controller, unclean=set(pending))
        except (OSError, KafkaError) as error:
            cause = str(error)
        async with controller.exclusive():
            obstacles = {name: _unclean_obstacle(controller, name) for name in pending}
        for name, obstacle in obstacles.items():
            if obstacle and obstacle.code != Code.ELECTION_NOT_NEEDED:
                outcomes[name] = obstacle
        pending = [name for name, obstacle in obstacles.items() if not obstacle]
        if pending and clock.monotonic_ms() >= deadline_ms:
            problem = f"The replicas' logs could not be compared in time: {cause}"
            return outcomes | dict.fromkeys(pending, KafkaError(Code.REQUEST_TIMED_OUT, problem))
        if pending:
            await asyncio.sleep(unclean_recovery_manager.RETRY_MS / 1000)
    return outcomes


def _unclean_obstacle(controller: Controller, name: TopicPartition) -> KafkaError | None:
    try:
        state = controller.cluster.state(name)
        leader_election.check_unclean(state, controller.facts(name, state))
    except KafkaError as error:
        return error
    return None


async def rebalance(controller: Controller) -> None:
    """Now and then, give brokers that lead too few of their partitions the lead back."""
    config = controller.config
    while config.auto_leader_rebalance_enable:
        await asyncio.sleep(config.leader_imbalance_check_interval_seconds)
        settled = [(n, s) for n, s in controller.cluster.partitions() if not s.adding + s.removing]
        owed = [(name, s.replicas[0]) for name, s in settled if s.leader != s.replicas[0]]
        share = Counter(state.replicas[0] for _, state in settled)
        missing = Counter(broker for _, broker in owed)
        limit = config.leader_imbalance_per_broker_percentage
        names = [name for name, broker in owed if missing[broker] * 100 > share[broker] * limit]
        if names:
            with suppress(KafkaError):  # the term is over, and this task with it
                await elect(controller, names, unclean=False, timeout_ms=0)


async def _change(
    controller: Controller,
    names: Iterable[TopicPartition],
    decide: Callable[[TopicPartition, PartitionState], PartitionState],
) -> Outcomes:
    outcomes: Outcomes = {}
    decided = {}
    async with controller.exclusive():
        for name in names:
            try:
                decided[name] = decide(name, controller.cluster.state(name))
                outcomes[name] = None
            except KafkaError as error:
                outcomes[name] = error
        await controller.save_states(decided)
    return outcomes
