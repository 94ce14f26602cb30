"""Keeps a broker from starting, unasked, without the records of a partition that only it has.

The inventory in the log directories says what they should hold. It cannot show that all of them
are empty or older, so the store keeps the generation that they last had. A replicated partition is
copied back from its leader, and the broker only must not count as intact. A partition with no other
replica would start again at an earlier offset, so that needs the operator's consent.
"""

import logging
from collections.abc import Mapping

from controller.store import Create, Put, StoreSession, znodes
from controller.store.bulk import read_children
from protocol.names import TopicPartition
from protocol.wire import NO_UUID
from storage.directories.inventory import Loss
from storage.errors import DirectoryError
from storage.log_manager import LogManager

log = logging.getLogger(__name__)

_MOST_NAMED = 5


async def check(
    session: StoreSession,
    logs: LogManager,
    broker_id: int,
    *,
    is_empty: bool,
    adopting: bool,
    accept: bool,
) -> int:
    """Before the logs are claimed. Returns the generation in the store, or raises DirectoryError.

    `is_empty` says that no directory has an owner, and `accept` that the operator consents.
    A broker that is `adopting` its directories will have the only replica of all that they list.
    """
    [node] = await session.get([_path(broker_id)])
    generation = int(znodes.load(node)["generation"]) if node else 0
    losses, cause_for_all = logs.directories.inventory.losses(), None
    place = ",".join(logs.directories.online_paths)
    if is_empty and not logs.directories.holds_partitions and not logs.directories.failed_paths:
        cause_for_all = f"{place} is empty, or its disk is not mounted"
    elif logs.directories.inventory.is_older_than(generation):
        cause_for_all = f"{place} is an older copy of what this broker last used"
    if not losses and not cause_for_all:
        return generation
    logs.directories.forget_clean_shutdown()
    causes, held_alone = {}, await _held_alone(session, broker_id)
    if adopting:
        held_alone = {name: loss.topic_id for name, loss in losses.items()}
    for name, topic_id in held_alone.items():
        loss = losses.pop(name, None)
        if cause_for_all or (loss and loss.topic_id in (topic_id, NO_UUID)):
            causes[name] = cause_for_all or (loss.cause if loss else "")
    if causes and not accept:
        raise DirectoryError(
            f"Broker {broker_id} has the only replica of partitions whose records are missing: "
            f"{_summary(causes)}. Put the data back, or correct log.dirs. To go on without those "
            "records, start once with `klamm serve --accept-lost-logs`; their offsets are then "
            "given to new records."
        )
    if causes:
        log.error("Going on without the records of %s", _summary(causes))
    if losses:
        log.warning("Missing, and copied back if they are still wanted: %s", describe(losses))
    return generation


async def record_generation(session: StoreSession, logs: LogManager, broker_id: int) -> None:
    """Only a registered broker may: a second one with its id would make it look outdated."""
    path = _path(broker_id)
    data = znodes.dump(version=1, generation=logs.directories.inventory.saved_generation)
    [node] = await session.get([path])
    await session.multi([Put(path, data) if node else Create(path, data)])


def describe(losses: Mapping[TopicPartition, Loss]) -> str:
    return _summary({name: loss.cause for name, loss in losses.items()})


def _path(broker_id: int) -> str:
    return f"{znodes.GENERATIONS}/{broker_id}"


async def _held_alone(session: StoreSession, broker_id: int) -> dict[TopicPartition, bytes]:
    """The partitions that have had a leader and have no other replica, with their topic ids."""
    held = {}
    for name, node in await read_children(session, znodes.TOPICS):
        topic = znodes.load_topic(name, node)
        for index, state in enumerate(topic.partitions):
            if [r for r in state.replicas if r not in state.adding] == [broker_id]:
                held[TopicPartition(name, index)] = topic.id
    states = await session.get([znodes.state_path(name) for name in held])
    return {name: held[name] for name, state in zip(held, states, strict=True) if state}


def _summary(causes: Mapping[TopicPartition, str]) -> str:
    by_cause: dict[str, list[str]] = {}
    for name, cause in causes.items():
        by_cause.setdefault(cause, []).append(str(name))
    return _some([f"{_some(names, ', ')} ({cause})" for cause, names in by_cause.items()], "; ")


def _some(items: list[str], separator: str) -> str:
    rest = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return separator.join(items[:_MOST_NAMED]) + rest
