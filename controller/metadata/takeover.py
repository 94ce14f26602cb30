"""Prepares the znodes that Apache Kafka has left, before a klamm controller reads them.

klamm's controllers record their epoch in a znode of their own. If a newly elected one finds that
its predecessor has not done so, that may have been Kafka's. Kafka writes a topic's znodes one at a
time, so it can leave half of them, and it knows nothing of the fields that klamm adds to a state.
Every step here can be repeated, and does no harm after a klamm controller.
"""

import logging
from collections.abc import Callable

from controller.metadata.cluster import PartitionState, TopicState
from controller.store import Check, Create, Delete, Put, StoreSession, Znode, ZnodeOperation, znodes
from controller.store.bulk import read_children, write_in_steps
from protocol.names import TopicPartition
from protocol.wire import NO_UUID

log = logging.getLogger(__name__)

_TOPIC_CONFIGS = f"{znodes.CONFIG}/topics"


async def succession(session: StoreSession, epoch: int) -> list[ZnodeOperation]:
    """What to write along with the election to `epoch`, if klamm had the epoch before it."""
    [recorded] = await session.get([znodes.KLAMM_EPOCH])
    if recorded and int(recorded.data) == epoch - 1:
        return [Put(znodes.KLAMM_EPOCH, b"%d" % epoch)]
    return []


async def prepare(
    session: StoreSession, epoch: int, fence: Check, new_uuid: Callable[[], bytes]
) -> None:
    """Run by the controller of `epoch`. It does nothing if the election recorded that epoch."""
    [recorded] = await session.get([znodes.KLAMM_EPOCH])
    if recorded and int(recorded.data) == epoch:
        return
    topics, writes = [], []
    for name, node in await read_children(session, znodes.TOPICS):
        topic = znodes.load_topic(name, node)
        if topic.id == NO_UUID:
            log.info("Giving topic %s the id that it lacks", name)
            topic = topic._replace(id=new_uuid())
            writes.append(Put(znodes.topic_path(name), znodes.dump_topic(topic), node.version))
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
    """A topic has settings and a parent for its partitions, and no settings are without a topic."""
    names = {topic.name for topic in topics}
    configured = set(await session.children(_TOPIC_CONFIGS))
    parents = [znodes.topic_path(topic.name) + "/partitions" for topic in topics]
    found = zip(parents, await session.get(parents), strict=True)
    empty = znodes.dump_config({})
    return [
        *(Create(path) for path, node in found if not node),
        *(Create(f"{_TOPIC_CONFIGS}/{name}", empty) for name in sorted(names - configured)),
        *(Delete(f"{_TOPIC_CONFIGS}/{name}") for name in sorted(configured - names)),
    ]


async def _correct_states(session: StoreSession, topics: list[TopicState]) -> list[ZnodeOperation]:
    assigned = {
        TopicPartition(topic.name, index): state
        for topic in topics
        for index, state in enumerate(topic.partitions)
    }
    nodes = await session.get([znodes.state_path(name) for name in assigned])
    operations: list[ZnodeOperation] = []
    stateless = []
    for (name, state), node in zip(assigned.items(), nodes, strict=True):
        if node:
            operations += _doubt_eligible(name, state, node)
        else:
            stateless.append(znodes.partition_path(name))
    # klamm creates and deletes a partition's znode together with its state.
    found = zip(stateless, await session.get(stateless), strict=True)
    return [*operations, *(Delete(path) for path, node in found if node)]


def _doubt_eligible(
    name: TopicPartition, assigned: PartitionState, node: Znode
) -> list[ZnodeOperation]:
    """Kafka may have kept this state's leader, and committed records that the eligible lack."""
    state = znodes.load_state(assigned, node)
    if not state.isr or not state.eligible:
        return []
    state = state._replace(eligible=(), last_known=state.last_known + state.eligible)
    return [Put(znodes.state_path(name), znodes.dump_state(state), node.version)]
