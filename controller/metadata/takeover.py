"""Prepares the znodes that Apache Kafka has left, before a klamm controller reads them.

klamm's controllers record their epoch in a znode of their own. If a newly elected one finds that
its predecessor has not done so, that may have been Kafka's. Kafka writes a topic's znodes one at a
time, so it can leave half of them, and it knows nothing of the fields that klamm adds to a state.
Every step here can be repeated, and does no harm after a klamm controller.
"""

import logging
from collections.abc import Callable
from itertools import chain

from controller.metadata.cluster import PartitionState, TopicState
from controller.metadata.metadata_store import dump_in_slices, read_topics
from controller.store import StoreSession, znodes
from controller.store.bulk import existing, missing, read_each, write_in_steps
from controller.store.operations import Check, Create, Delete, Put, Znode, ZnodeOperation
from host.time_slice import sliced
from protocol.names import TopicPartition
from protocol.wire import NO_UUID

log = logging.getLogger(__name__)


async def succession(session: StoreSession, epoch: int) -> list[ZnodeOperation]:
    """Return what to write along with the election to `epoch`, so that `prepare` can be skipped.

    That is nothing, unless the epoch before it is known to have been klamm's.
    """
    [recorded] = await session.get([znodes.KLAMM_EPOCH])
    if recorded and int(recorded.data) == epoch - 1:
        return [Put(znodes.KLAMM_EPOCH, b"%d" % epoch)]
    return []


async def prepare(
    session: StoreSession, epoch: int, fence: Check, new_uuid: Callable[[], bytes]
) -> None:
    """Mend what a Kafka controller may have left, before the controller of `epoch` loads it."""
    [recorded] = await session.get([znodes.KLAMM_EPOCH])
    if recorded and int(recorded.data) == epoch:
        return
    topics, writes = [], []
    async for topic, node in read_topics(session):
        if topic.id == NO_UUID:
            log.info("Giving topic %s the id that it lacks", topic.name)
            topic = topic._replace(id=new_uuid())
            data = await dump_in_slices(topic)
            writes.append(Put(znodes.topic_path(topic.name), data, node.version))
        topics.append(topic)
    record = Put if recorded else Create
    operations = [
        *writes,
        *await _complete_topics(session, topics),
        *await _correct_states(session, topics),
        record(znodes.KLAMM_EPOCH, b"%d" % epoch),
    ]
    await write_in_steps(session, ([operation] for operation in operations), [fence])


async def _complete_topics(session: StoreSession, topics: list[TopicState]) -> list[ZnodeOperation]:
    """Give each topic the znodes that it lacks, and delete settings that have no topic."""
    names = {topic.name for topic in topics}
    configured = set(await session.children(znodes.TOPIC_CONFIGS))
    parents = (znodes.partitions_path(topic.name) for topic in topics)
    empty = znodes.dump_config({})
    operations = chain[ZnodeOperation](
        map(Create, await missing(session, parents)),
        (Create(znodes.topic_config_path(name), empty) for name in sorted(names - configured)),
        (Delete(znodes.topic_config_path(name)) for name in sorted(configured - names)),
    )
    return [operation async for operation in sliced(operations)]


async def _correct_states(session: StoreSession, topics: list[TopicState]) -> list[ZnodeOperation]:
    """Correct the partitions' states, and delete the znodes of partitions that have none."""
    assigned = (each for topic in topics for each in topic.named_partitions())
    operations: list[ZnodeOperation] = []
    stateless = []
    async for (name, state), node in read_each(
        session, assigned, lambda p: znodes.state_path(p[0])
    ):
        if node:
            operations += _doubt_eligible(name, state, node)
        else:
            stateless.append(znodes.partition_path(name))
    # klamm creates and deletes a partition's znode together with its state.
    return [*operations, *map(Delete, await existing(session, stateless))]


def _doubt_eligible(
    name: TopicPartition, assigned: PartitionState, node: Znode
) -> list[ZnodeOperation]:
    """Stop trusting the eligible replicas of a partition that has a leader.

    Kafka may have kept that leader, and committed records that the eligible replicas lack.
    """
    state = znodes.load_state(assigned, node)
    if not state.isr or not state.eligible:
        return []
    state = state._replace(eligible=(), last_known=state.last_known + state.eligible)
    return [Put(znodes.state_path(name), znodes.dump_state(state), node.version)]
