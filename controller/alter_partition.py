"""The controller's side of AlterPartition (KIP-497): it judges leaders' changes to their ISRs.

Only a leader sees how far its followers have come, and only the controller may change the ISR. So
the leader proposes a new ISR, for the state that it knows. Kafka judges the proposal in
`KafkaController.processAlterPartition`.

The same request carries any replica's report that its log is damaged: see `protocol.extensions`.
"""

import logging
from collections.abc import Mapping

from controller.controller import Controller
from controller.decisions import leader_election
from controller.metadata.cluster import PartitionState
from host.time_slice import sliced
from protocol.errors import Code
from protocol.extensions import is_damage_report
from protocol.messages.controller import AlterPartitionData
from protocol.names import TopicPartition

log = logging.getLogger(__name__)


async def alter_partition(
    controller: Controller,
    broker_id: int,
    broker_epoch: int,
    changes: Mapping[tuple[bytes, int], AlterPartitionData],
) -> dict[tuple[bytes, int], tuple[int, PartitionState | None]]:
    """Judge one broker's proposals, and return an error code and the new state for each.

    Proposals and results are keyed by topic id and partition.

    A leader gives up a proposal only when it is sent a newer state. So even a refusal is saved, as
    the same state under a new partition epoch, and no late copy of the proposal can apply.
    """
    cluster = controller.cluster
    async with controller.exclusive():
        controller.check_broker(broker_id, broker_epoch)
        names, codes, decided = {}, {}, {}
        async for key, change in sliced(changes.items()):
            name = names[key] = TopicPartition(cluster.names.get(key[0], ""), key[1])
            codes[key], state = _judge(controller, name, broker_id, change)
            if state:
                decided[name] = state
        await controller.save_states(decided)
        if channel := controller.channels.get(broker_id):  # it has none once the term is over
            channel.note(names.values())
        return {key: (code, cluster.find(names[key])) async for key, code in sliced(codes.items())}


def _judge(
    controller: Controller, name: TopicPartition, proposer: int, change: AlterPartitionData
) -> tuple[int, PartitionState | None]:
    """Return the error code for one proposal, and the state to save, if there is one."""
    if not (state := controller.cluster.find(name)):
        return Code.UNKNOWN_TOPIC_ID, None
    facts = controller.facts(name, state)
    if is_damage_report(change):
        if proposer not in state.replicas or state.is_new:
            return Code.NONE, None
        log.warning("Broker %d has found damage in its replica of %s", proposer, name)
        return Code.NONE, leader_election.after_damage(state, facts, proposer)
    if change.leader_epoch > state.leader_epoch or change.partition_epoch > state.partition_epoch:
        return Code.NOT_CONTROLLER, None  # only a newer controller can have made that state
    if change.leader_epoch < state.leader_epoch or proposer != state.leader:
        return Code.FENCED_LEADER_EPOCH, None
    if change.partition_epoch < state.partition_epoch:
        return Code.INVALID_UPDATE_VERSION, None
    epochs = {member.broker_id: member.broker_epoch for member in change.new_isr_with_epochs}
    if proposer not in epochs:
        return Code.INVALID_REQUEST, state
    for joiner in epochs.keys() - state.isr:
        # If it has registered again since it caught up, it may have come back with less data.
        fit = joiner in facts.online and joiner not in facts.stopping
        if not fit or controller.cluster.brokers[joiner].epoch != epochs[joiner]:
            return Code.INELIGIBLE_REPLICA, state
    changed = leader_election.with_isr(state, list(epochs), facts.min_isr)
    return Code.NONE, changed._replace(recovering=False)
