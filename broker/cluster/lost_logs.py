"""Keeps a broker from starting, unasked, without the records of a partition that only it has.

The inventory in the log directories says which logs they should hold. It cannot show that all of
the directories are empty, or are an older copy. For that the directories have a generation, a
number that rises at each start and stop, and the store keeps the last one.

A replicated partition is copied back from its leader, so the broker only must not claim that its
data is intact. A partition with no other replica would start again at an earlier offset, so that
needs the operator's consent.
"""

import logging
from collections.abc import Mapping

from controller.metadata import brokers
from controller.store import StoreSession
from host import Host
from host.threads import on_thread
from protocol.names import TopicPartition, by_topic
from protocol.wire import NO_UUID
from storage.directories.inventory import Loss
from storage.errors import DirectoryError
from storage.log_manager import LogManager

log = logging.getLogger(__name__)

_MOST_NAMED = 5


async def check(
    host: Host,
    session: StoreSession,
    logs: LogManager,
    broker_id: int,
    *,
    is_empty: bool,
    adopting: bool,
    accept: bool,
) -> int:
    """Look for missing logs, before the directories are claimed. Raises DirectoryError.

    `is_empty` says that no directory has an owner, and `accept` that the operator consents. A
    broker that is `adopting` its directories will have the only replica of all that they list.
    Returns the generation that the store has.
    """
    generation = await brokers.read_generation(session, broker_id)
    losses, cause_for_all = await on_thread(host, logs.directories.inventory.losses), None
    place = ",".join(logs.directories.online_paths)
    if is_empty and not logs.directories.holds_partitions and not logs.directories.failed_paths:
        cause_for_all = f"{place} is empty, or its disk is not mounted"
    elif logs.directories.inventory.is_older_than(generation):
        cause_for_all = f"{place} is an older copy of what this broker last used"
    if not losses and not cause_for_all:
        return generation
    logs.directories.forget_clean_shutdown()
    causes, held_alone = {}, await brokers.sole_replicas(session, broker_id)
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
    """Save the directories' generation in the store. Call it only while the broker is registered.

    Otherwise a second broker with the same id could make the first one's directories look outdated.
    """
    await brokers.write_generation(session, broker_id, logs.directories.inventory.saved_generation)


def describe(losses: Mapping[TopicPartition, Loss]) -> str:
    """Name some of the missing partitions and their causes, for a message."""
    return _summary({name: loss.cause for name, loss in losses.items()})


def _summary(causes: Mapping[TopicPartition, str]) -> str:
    by_cause = by_topic((cause, str(name)) for name, cause in causes.items())
    return _some([f"{_some(names, ', ')} ({cause})" for cause, names in by_cause], "; ")


def _some(items: list[str], separator: str) -> str:
    rest = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return separator.join(items[:_MOST_NAMED]) + rest
