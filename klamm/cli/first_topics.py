"""`klamm serve --topic NAME:PARTITIONS`: topics that exist by the time of the ready line.

The broker serves clients meanwhile, since in a cluster the wait can be long. Its metadata lists
the topics that are still to come as having no leader, which is how `klamm health` knows of them.
"""

import argparse
import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from broker.wiring import Wiring
from common.settings import ConfigError
from protocol.errors import Code, KafkaError, code_name
from protocol.names import INTERNAL_TOPICS, check_topic_name

log = logging.getLogger(__name__)

_PEERS_WAIT_MS = 10_000
_PAUSE_MS = 200
_TIMEOUT_MS = 10_000


class FirstTopic(NamedTuple):
    name: str
    partitions: int  # -1 for the broker's default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--topic",
        action="append",
        type=_parse,
        default=[],
        metavar="NAME[:PARTITIONS]",
        help="a topic to create unless it exists; may be repeated",
    )


def _parse(text: str) -> FirstTopic:
    name, colon, count = text.partition(":")
    if colon and not re.fullmatch("[1-9][0-9]{0,8}", count):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME:PARTITIONS, like orders:3")
    if name in INTERNAL_TOPICS:
        raise argparse.ArgumentTypeError(f"the broker creates {name} itself")
    try:
        check_topic_name(name)
    except KafkaError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return FirstTopic(name, int(count or -1))


async def create(wiring: Wiring, topics: Sequence[FirstTopic]) -> None:
    """Waits for a controller, and for as many brokers as a topic needs. Raises ConfigError."""
    if topics:
        await _wait_for_peers(wiring)
    for topic in topics:
        logged = None
        while obstacle := await _attempt(wiring, topic):
            if obstacle != logged:
                log.info("Waiting to create topic %s: %s", topic.name, obstacle)
            logged = obstacle
            await asyncio.sleep(_PAUSE_MS / 1000)
        wiring.metadata.awaited.remove(topic.name)


async def _wait_for_peers(wiring: Wiring) -> None:
    """Of brokers that are started together, the first must not give the topics one replica."""
    if wiring.config.standalone:
        return
    metadata, wanted = wiring.metadata, wiring.config.controller.default_replication_factor
    with suppress(TimeoutError):
        async with asyncio.timeout(_PEERS_WAIT_MS / 1000):
            while len(metadata.brokers) < wanted and set(metadata.awaited) - metadata.topics.keys():
                await asyncio.sleep(_PAUSE_MS / 1000)


async def _attempt(wiring: Wiring, topic: FirstTopic) -> str | None:
    """What stands in the way for now, if anything."""
    from protocol.messages.admin.topics import CreatableTopic, CreateTopicsRequest

    new = CreatableTopic(name=topic.name, num_partitions=topic.partitions, replication_factor=-1)
    request = CreateTopicsRequest(topics=[new], timeout_ms=_TIMEOUT_MS)
    try:
        [result] = (await wiring.peers.call_controller(request)).topics
    except OSError as error:
        return str(error)
    code, cause = result.error_code, result.error_message or code_name(result.error_code)
    if code in (0, Code.TOPIC_ALREADY_EXISTS) and topic.name not in wiring.metadata.topics:
        return "the controller has yet to tell this broker of it"
    if code == Code.TOPIC_ALREADY_EXISTS:
        log.info("Topic %s exists, and keeps the partitions that it has", topic.name)
    elif code in (Code.NOT_CONTROLLER, Code.REQUEST_TIMED_OUT) or (
        code == Code.INVALID_REPLICATION_FACTOR and not wiring.config.standalone
    ):
        return cause
    elif code:
        raise ConfigError(f"Cannot create topic {topic.name}: {cause}")
    return None
