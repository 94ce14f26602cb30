"""What a broker writes about itself in the store, and reads there about its own replicas.

Its registration is an ephemeral znode, which disappears when its session ends. That is how the
controller learns that a broker is gone. The id of the transaction that created the znode is the
broker epoch (KIP-380), which tells one registration of a broker from the next.

The functions raise StoreUnavailableError, and those that write also RefusedError.
"""

import asyncio
import logging

from common.settings import ConfigError
from controller.metadata.cluster import Broker
from controller.metadata.metadata_store import read_topics
from controller.store import RefusedError, StoreSession, StoreUnavailableError, znodes
from controller.store.bulk import put_or_create, read_each
from controller.store.operations import Create, Delete
from host.time_slice import sliced
from protocol.names import TopicPartition

log = logging.getLogger(__name__)


async def register(session: StoreSession, broker: Broker, now_ms: int, patience_ms: int) -> int:
    """Register a broker, and return its broker epoch.

    A crash leaves the earlier registration until its session times out, so this waits for it to
    go. Raises ConfigError if that takes longer than `patience_ms`: another broker has this id.
    """
    create = _registration(broker, now_ms)
    stale = asyncio.Event()
    problem = f"Cannot register broker {broker.id}: the metadata store does not answer"
    try:
        async with asyncio.timeout(patience_ms / 1000):
            while True:
                stale.clear()
                [node] = await session.get([create.path], stale)
                if not node:
                    try:
                        await session.multi([create])
                    except (RefusedError, StoreUnavailableError) as error:
                        # It may have been written all the same, which the next read shows.
                        problem = f"Cannot register broker {broker.id}: {error}"
                elif node.owner == session.id:
                    return node.created
                else:
                    problem = f"Another running broker has the broker.id {broker.id}"
                    log.info("Waiting for the earlier registration of broker %d to end", broker.id)
                    await stale.wait()
    except TimeoutError:
        raise ConfigError(problem) from None


async def replace_registration(session: StoreSession, broker: Broker, now_ms: int) -> None:
    """Register a broker anew within its session, which gives it a new broker epoch."""
    create = _registration(broker, now_ms)
    await session.multi([Delete(create.path), create])


async def registered_epoch(session: StoreSession, broker_id: int) -> int | None:
    """Return the broker epoch under which this session has registered a broker, if it has."""
    [node] = await session.get([znodes.broker_path(broker_id)])
    return node.created if node and node.owner == session.id else None


async def admitted_ids(session: StoreSession) -> set[int]:
    """Return the ids of all brokers that have ever joined the cluster."""
    return set(map(int, await session.children(znodes.ADMITTED)))


def _registration(broker: Broker, now_ms: int) -> Create:
    return Create(znodes.broker_path(broker.id), znodes.dump_broker(broker, now_ms), ephemeral=True)


async def report_failed_disk(session: StoreSession, broker_id: int) -> None:
    """Have the controller send a broker all its roles, to learn which fail (KIP-112)."""
    event = znodes.dump(version=1, broker=broker_id, event=1)
    await session.multi([Create(f"{znodes.DISK_EVENTS}/log_dir_event_", event, sequential=True)])


async def read_generation(session: StoreSession, broker_id: int) -> int:
    """Return the generation that a broker's log directories last had, or 0."""
    [node] = await session.get([f"{znodes.GENERATIONS}/{broker_id}"])
    return int(znodes.load(node)["generation"]) if node else 0


async def write_generation(session: StoreSession, broker_id: int, generation: int) -> None:
    path = f"{znodes.GENERATIONS}/{broker_id}"
    [node] = await session.get([path])
    data = znodes.dump(version=1, generation=generation)
    await session.multi([put_or_create(path, data, exists=bool(node))])


async def sole_replicas(session: StoreSession, broker_id: int) -> dict[TopicPartition, bytes]:
    """Return with their topic ids the partitions that only this broker has, and that it has led."""
    held: dict[TopicPartition, bytes] = {}
    async for topic, _ in read_topics(session):
        partitions = sliced(topic.named_partitions())
        held |= {n: topic.id async for n, s in partitions if s.origin == (broker_id,)}
    states = read_each(session, held, znodes.state_path)
    return {name: held[name] async for name, state in states if state}
