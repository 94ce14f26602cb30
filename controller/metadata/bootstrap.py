"""Bootstrap: what a starting broker does in the store before it registers.

It finds the cluster there, or else creates one. A standalone broker can also adopt logs that the
store knows nothing about, and then describes them as topics.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from random import Random

from common.settings import ConfigError
from controller.metadata.cluster import PartitionState, TopicState
from controller.metadata.dynamic_config import KEEP_EVERYTHING
from controller.metadata.metadata_store import state_creation, topic_creation
from controller.store import RefusedError, StoreSession, znodes
from controller.store.bulk import create_missing, write_in_steps
from controller.store.operations import Create, Put, ZnodeOperation
from host import Host
from host.time_slice import sliced
from protocol.names import INTERNAL_TOPICS, TopicPartition
from protocol.wire import NO_UUID
from storage.log.log import Log

log = logging.getLogger(__name__)

# Running producers may hold ids that they have not written with, so leave room for those.
PRODUCER_ID_MARGIN = 1_000_000


async def read_cluster_id(session: StoreSession) -> str | None:
    """Return the id of the cluster in the store, or None if there is none.

    Raises ConfigError if a migration or a recovery has written only part of one.
    """
    await session.catch_up()
    [node] = await session.get([znodes.CLUSTER_ID])
    if not node:
        return None
    if "migrating" in (cluster := znodes.load(node)):
        raise ConfigError("ZooKeeper holds an unfinished migration: run `klamm migrate` again")
    if "recovering" in cluster:
        raise ConfigError(
            "ZooKeeper holds an unfinished recovery: run `klamm recover` until it has the "
            "directories of every broker"
        )
    return str(cluster["id"])


async def create_top_level_paths(session: StoreSession) -> None:
    """Create the znodes that every cluster has, unless they exist."""
    await create_missing(session, znodes.SKELETON)


async def create_cluster_id(session: StoreSession, cluster_id: str) -> str:
    """Give the cluster its id, unless another broker was quicker. Returns the id that it has."""
    with suppress(RefusedError):
        await session.multi([Create(znodes.CLUSTER_ID, znodes.dump(version="1", id=cluster_id))])
    return await read_cluster_id(session) or cluster_id


async def generate_broker_id(session: StoreSession, above: int) -> int:
    """Return an unused broker id over `above`. As in Kafka, a znode's version counts them."""
    while True:
        [node] = await session.get([znodes.BROKER_SEQUENCE])
        version = node.version if node else 0
        with suppress(RefusedError):
            await session.multi([Put(znodes.BROKER_SEQUENCE, b"", version)])
            return above + version + 1


async def decoy_key(session: StoreSession, random: Random) -> bytes:
    """Return the cluster's secret for the salts of unknown users. The first to ask makes it."""
    while not (node := (await session.get([znodes.DECOY_KEY]))[0]):
        with suppress(RefusedError):
            await session.multi([Create(znodes.DECOY_KEY, random.randbytes(32))])
    return node.data


async def adopt(
    session: StoreSession,
    broker_id: int,
    logs: Sequence[Log],
    lost: Iterable[TopicPartition],
    highest_producer_id: int,
) -> None:
    """Create topics for a standalone broker's logs, in a store that has no cluster yet.

    `lost` are the partitions that it is known to have had besides. They count for their topics'
    sizes, on which the partition of a key or of a group depends.

    It is safe to run again if it was cut short, since `create_cluster_id` comes only afterwards.
    """
    by_topic: dict[str, dict[int, Log]] = {}
    async for held in sliced(logs):
        by_topic.setdefault(held.partition.topic, {})[held.partition.partition] = held
    sizes = {name: max(partitions) + 1 for name, partitions in by_topic.items()}
    for name, index in lost:
        sizes[name] = max(sizes.get(name, 0), index + 1)
    described = set(await session.children(znodes.TOPICS))
    units: list[Sequence[ZnodeOperation]] = []
    async for name, partitions in sliced(by_topic.items()):
        states = [_state(broker_id, partitions.get(i)) async for i in sliced(range(sizes[name]))]
        if len(states) > len(partitions):
            log.warning("Some partitions of %s are not in the directory, and start empty", name)
        topic = TopicState(name, next(iter(partitions.values())).topic_id, states)
        if name not in described:
            units.append(topic_creation(topic, settings_of_unknown(name)))
        started = set(await session.children(znodes.partitions_path(name)))
        units += [
            state_creation(TopicPartition(name, index), state)
            async for index, state in sliced(enumerate(states))
            if str(index) not in started
        ]
    last_id = highest_producer_id + PRODUCER_ID_MARGIN
    units.append([Put(znodes.PRODUCER_IDS, znodes.dump_producer_ids(broker_id, 0, last_id))])
    await write_in_steps(session, units)
    if names := [name for name in by_topic if name not in INTERNAL_TOPICS]:
        log.warning(
            "Adopted %d topic(s). A log directory holds no topic settings, so they delete "
            "nothing until you set their retention.ms, retention.bytes or cleanup.policy: %s",
            len(names),
            ", ".join(names),
        )


def settings_of_unknown(topic: str) -> dict[str, str]:
    """Return settings for a topic that is known only from its logs. They delete nothing by age."""
    return {"cleanup.policy": "compact"} if topic in INTERNAL_TOPICS else KEEP_EVERYTHING


def assign_topic_ids(host: Host, logs: Sequence[Log]) -> None:
    """Give an id to each log that lacks one. Kafka gave topics no ids before 2.8."""
    ids = {held.partition.topic: held.topic_id for held in logs if held.topic_id != NO_UUID}
    for held in logs:
        if held.topic_id == NO_UUID:
            held.assign_topic_id(ids.setdefault(held.partition.topic, host.new_uuid()))


def _state(broker_id: int, held: Log | None) -> PartitionState:
    """Return a state without a leader, so that the first election raises the log's last epoch."""
    epoch = max(held.latest_epoch, 0) if held else 0
    return PartitionState((broker_id,), leader_epoch=epoch, eligible=(broker_id,))
