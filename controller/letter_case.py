"""Finds out whether a topic can exist beside one whose name differs only in letter case.

Kafka allows both `orders` and `Orders`. On a disk that ignores letter case, as macOS's does by
default, their partitions would share folders. Any broker may come to hold any partition, so the
controller asks every running broker before it creates such a topic. One that cannot be asked is
protected by its storage, which never creates a log in another's folder.
"""

import asyncio
import logging
from collections.abc import Iterable

from controller.broker_channel import BrokerChannel
from controller.controller import Controller
from controller.metadata.cluster import ClusterState
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.extensions import LETTER_CASE_CHECK
from protocol.messages import log_offsets as wire

log = logging.getLogger(__name__)

_TIMEOUT_MS = 3000


async def twins(wanted: Iterable[str], cluster: ClusterState) -> dict[str, str]:
    """Map new names to the existing or earlier names that differ from them only in case."""
    first: dict[str, str] = {}
    found = {}
    async for name in sliced(wanted):
        existing = (other for other in cluster.topics_like(name) if other.lower() == name.lower())
        twin = first.setdefault(name.lower(), next(existing, name))
        if name != twin and name not in cluster.topics:
            found[name] = twin
    return found


async def refusals(controller: Controller, names: dict[str, str]) -> dict[str, KafkaError]:
    """Ask every broker about some `twins`, and return an error for each that cannot be created."""
    channels = list(controller.channels.values())
    answers = await asyncio.gather(*(_ask(channel, names) for channel in channels))
    return {
        name: KafkaError(
            Code.INVALID_TOPIC_EXCEPTION,
            f"Topic '{name}' collides with topic '{names[name]}': broker {channel.broker.id} has "
            "a disk that ignores letter case, where both would use the same folders.",
        )
        for channel, refused in zip(channels, answers, strict=True)
        async for name in sliced(refused)
    }


async def _ask(channel: BrokerChannel, names: Iterable[str]) -> list[str]:
    """Return the names that one broker refuses. A broker that does not answer refuses none."""
    first = [wire.OffsetForLeaderPartition(partition=0, leader_epoch=0)]
    request = wire.OffsetForLeaderEpochRequest(
        replica_id=LETTER_CASE_CHECK,
        topics=[
            wire.OffsetForLeaderTopic(topic=name, partitions=first) async for name in sliced(names)
        ],
    )
    try:
        response = await channel.link.call(request, _TIMEOUT_MS)
    except OSError as error:
        log.warning("Cannot ask broker %d about letter case: %s", channel.broker.id, error)
        return []
    return [
        topic.topic
        async for topic in sliced(response.topics)
        if any(end.error_code == Code.INVALID_TOPIC_EXCEPTION for end in topic.partitions)
    ]
