"""The znodes of removals, which list the replicas that brokers have yet to delete.

Because they are stored, a topic's deletion need not wait for a broker that is away. A topic has one
znode for them. Absent brokers can have more replicas of a large topic than one znode can list, so a
broker's share that does not fit gets a znode of its own, where it always fits.
"""

from collections.abc import Mapping

from controller.metadata.cluster import ReplicaRemoval
from controller.store import StoreSession, znodes
from controller.store.bulk import each_child, put_or_create
from controller.store.operations import MAX_WRITE_BYTES, Delete, Znode, ZnodeOperation
from host.time_slice import sliced
from protocol.names import parse_uuid, uuid_text

MAX_SHARED_BYTES = MAX_WRITE_BYTES // 2
FOLDERS = znodes.REMOVALS, znodes.MORE_REMOVALS


def removals_in(nodes: Mapping[str, Znode]) -> dict[bytes, ReplicaRemoval]:
    """Return by topic id the removals among these znodes, which are given by their paths."""
    removals: dict[bytes, ReplicaRemoval] = {}
    for path, node in nodes.items():
        if path.rpartition("/")[0] in FOLDERS:
            _add_node(removals, path, node)
    return removals


def _add_node(removals: dict[bytes, ReplicaRemoval], path: str, node: Znode) -> None:
    part = znodes.load_removal(node)
    whole = removals.setdefault(_topic_id(path), ReplicaRemoval(part.topic, {})).partitions
    for broker_id, indexes in part.partitions.items():
        whole[broker_id] = sorted({*whole.get(broker_id, ()), *indexes})


def _topic_id(path: str) -> bytes:
    return parse_uuid(path.rpartition("/")[2].partition(".")[0])


class RemovalNodes:
    """Remembers what the removals' znodes hold, so that only those that change are written."""

    def __init__(self) -> None:
        self._stored: dict[bytes, dict[str, bytes]] = {}  # the nodes' data, by topic id and path

    async def load(self, session: StoreSession) -> dict[bytes, ReplicaRemoval]:
        nodes = {
            f"{folder}/{name}": node
            for folder in FOLDERS
            async for name, node in each_child(session, folder)
        }
        removals: dict[bytes, ReplicaRemoval] = {}
        async for path, node in sliced(nodes.items()):
            self._stored.setdefault(_topic_id(path), {})[path] = node.data
            _add_node(removals, path, node)
        return removals

    def writes(self, topic_id: bytes, removal: ReplicaRemoval) -> list[list[ZnodeOperation]]:
        """Return the operations that save `removal`. Cut short anywhere, they lose no replica."""
        stored = self._stored.pop(topic_id, {})
        wanted = _nodes(topic_id, removal, stored)
        if wanted:
            self._stored[topic_id] = wanted
        writes: list[ZnodeOperation] = [
            put_or_create(path, data, path in stored)
            for path, data in wanted.items()
            if stored.get(path) != data
        ]
        writes += (Delete(path) for path in stored if path not in wanted)
        return [[write] for write in writes]


def _nodes(
    topic_id: bytes, removal: ReplicaRemoval, stored: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Return the data for each znode of a removal, with the topic's shared znode last.

    A share that has a znode of its own never goes back to the shared one.
    """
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
        data = znodes.dump_removal(ReplicaRemoval(removal.topic, shared))
        nodes[znodes.removal_path(topic_id)] = data
    return nodes
