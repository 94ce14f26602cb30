"""Keeps in the store the replicas that brokers have yet to delete.

A topic has one node for them. Brokers that stay away can owe more of a large topic than a node
holds, so a broker's share that does not fit gets a node of its own, which always does.
"""

from collections.abc import Mapping

from controller.metadata.cluster import ReplicaRemoval
from controller.store import (
    MAX_WRITE_BYTES,
    Create,
    Delete,
    Put,
    StoreSession,
    Znode,
    ZnodeOperation,
    znodes,
)
from controller.store.bulk import read_children
from protocol.names import parse_uuid, uuid_text

MAX_SHARED_BYTES = MAX_WRITE_BYTES // 2
FOLDERS = znodes.REMOVALS, znodes.MORE_REMOVALS


def removals_in(nodes: Mapping[str, Znode]) -> dict[bytes, ReplicaRemoval]:
    """By topic id, the removals that are among these nodes, which are given by their paths."""
    removals: dict[bytes, ReplicaRemoval] = {}
    for path, node in nodes.items():
        if path.rpartition("/")[0] in FOLDERS:
            part = znodes.load_removal(node)
            whole = removals.setdefault(_topic_id(path), ReplicaRemoval(part.topic, {})).partitions
            for broker_id, indexes in part.partitions.items():
                whole[broker_id] = sorted({*whole.get(broker_id, ()), *indexes})
    return removals


def _topic_id(path: str) -> bytes:
    return parse_uuid(path.rpartition("/")[2].partition(".")[0])


class RemovalNodes:
    def __init__(self) -> None:
        self._stored: dict[bytes, dict[str, bytes]] = {}  # the nodes' data, by topic id and path

    async def load(self, session: StoreSession) -> dict[bytes, ReplicaRemoval]:
        nodes = {
            f"{folder}/{name}": node
            for folder in FOLDERS
            for name, node in await read_children(session, folder)
        }
        for path, node in nodes.items():
            self._stored.setdefault(_topic_id(path), {})[path] = node.data
        return removals_in(nodes)

    def writes(self, topic_id: bytes, removal: ReplicaRemoval) -> list[list[ZnodeOperation]]:
        """What makes the store hold `removal`. Cut short anywhere, it loses no replica."""
        stored = self._stored.pop(topic_id, {})
        wanted = _nodes(topic_id, removal, stored)
        if wanted:
            self._stored[topic_id] = wanted
        writes: list[ZnodeOperation] = [
            Put(path, data) if path in stored else Create(path, data)
            for path, data in wanted.items()
            if stored.get(path) != data
        ]
        writes += (Delete(path) for path in stored if path not in wanted)
        return [[write] for write in writes]


def _nodes(
    topic_id: bytes, removal: ReplicaRemoval, stored: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The topic's node comes last. A share never goes back to it from a node of its own."""
    nodes, shared, shared_bytes = {}, {}, 0
    for broker_id, indexes in removal.partitions.items():
        path = f"{znodes.MORE_REMOVALS}/{uuid_text(topic_id)}.{broker_id}"
        data = znodes.dump_removal(ReplicaRemoval(removal.topic, {broker_id: indexes}))
        if path in stored or shared_bytes + len(data) > MAX_SHARED_BYTES:
            nodes[path] = data
        else:
            shared[broker_id] = indexes
            shared_bytes += len(data)
    if shared:
        nodes[znodes.removal_path(topic_id)] = znodes.dump_removal(
            ReplicaRemoval(removal.topic, shared)
        )
    return nodes
