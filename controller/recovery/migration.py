"""Copies a stopped standalone broker's tree into an empty store, where it becomes a cluster's.

The copy takes many writes. Until the last, /cluster/id holds a claim in place of an id: no broker
can start on that, and a second attempt knows by it that it may clear the tree and begin again.
The source is retired before the last write, so at no moment can both stores be used.
"""

import asyncio
import posixpath
from collections.abc import Callable, Sequence

from controller.store import StoreSession, znodes
from controller.store.bulk import write_in_steps
from controller.store.operations import Check, Create, Delete, Put, Znode

# These are copied without their children, whose transaction ids or sequence numbers would mean
# nothing in another store.
_LEFT_EMPTY = (
    *(znodes.ADMITTED, znodes.CONFIG_CHANGES, znodes.DISK_EVENTS),
    *(znodes.ACL_CHANGES, znodes.PREFIXED_ACL_CHANGES),
)

_CLAIMED = (znodes.CLUSTER, znodes.CLUSTER_ID)


class MigrationError(Exception):
    """A migration cannot go on. The message is one sentence that tells the operator why."""


async def read_tree(source: StoreSession) -> dict[str, Znode]:
    """Return by path all znodes that are worth copying, parents first."""
    paths = await _walk(source, [f"/{name}" for name in await source.children("/")])
    tree = {
        path: node
        for path, node in zip(paths, await source.get(paths), strict=True)
        if node and not node.owner and posixpath.dirname(path) not in _LEFT_EMPTY
    }
    if znodes.CLUSTER_ID not in tree:
        raise MigrationError("the broker has never finished a start, so there is nothing to copy")
    return tree


def count_topics(tree: dict[str, Znode]) -> int:
    return sum(posixpath.dirname(path) == znodes.TOPICS for path in tree)


async def migrate(
    tree: dict[str, Znode], target: StoreSession, retire: Callable[[], None] | None
) -> None:
    """Copy a tree into `target`, or finish an earlier attempt. Raises MigrationError.

    `retire` makes the source unusable. It is None if an earlier attempt has done so.
    """
    identity = tree[znodes.CLUSTER_ID]
    claim = znodes.dump(version="1", migrating=znodes.load(identity)["id"])
    await target.catch_up()
    [found] = await target.get([znodes.CLUSTER_ID])
    if found and found.data == claim:
        # The new version fences off any write of the earlier attempt that is still on its way.
        await target.multi([Put(znodes.CLUSTER_ID, claim, found.version)])
        fence = Check(znodes.CLUSTER_ID, found.version + 1)
        await _clear(target, [*tree, *znodes.SKELETON], fence)
    elif retire:
        await _claim(target, claim)
        fence = Check(znodes.CLUSTER_ID, 0)
    elif found and found.data == identity.data:
        return
    else:
        raise MigrationError(
            "the broker has been migrated already, and not to this ZooKeeper: "
            "its old metadata is out of date, and is not copied again"
        )
    units = [[Create(path, node.data)] for path, node in tree.items() if path not in _CLAIMED]
    # This node's version is the count of generated broker ids. Other versions may start over.
    generated = tree[znodes.BROKER_SEQUENCE].version if znodes.BROKER_SEQUENCE in tree else 0
    counting = [[Put(znodes.BROKER_SEQUENCE, b"")]] * generated
    await write_in_steps(target, [*units, *counting], [fence])
    if retire:
        retire()
    await target.multi([Put(znodes.CLUSTER_ID, identity.data, fence.version)])


async def _claim(target: StoreSession, claim: bytes) -> None:
    """Mark an empty store as the target of this migration."""
    if names := [name for name in await target.children("/") if name != "zookeeper"]:
        raise MigrationError(
            f"ZooKeeper is not empty (it holds /{names[0]}): "
            "use an empty one, or a new chroot, as in host:2181/klamm"
        )
    await target.multi([Create(znodes.CLUSTER), Create(znodes.CLUSTER_ID, claim)])


async def _clear(target: StoreSession, ours: Sequence[str], fence: Check) -> None:
    """Remove an earlier attempt's nodes, and none that another program has made since."""
    roots = [path for path in await _children(target, "/") if path in ours]
    paths = reversed(await _walk(target, roots))
    await write_in_steps(target, ([Delete(p)] for p in paths if p not in _CLAIMED), [fence])


async def _walk(session: StoreSession, level: Sequence[str]) -> list[str]:
    """Return the given paths and all below them, parents first."""
    paths: list[str] = []
    while level:
        paths += level
        families = await asyncio.gather(*(_children(session, path) for path in level))
        level = [path for family in families for path in family]
    return paths


async def _children(session: StoreSession, path: str) -> list[str]:
    return [posixpath.join(path, name) for name in await session.children(path)]
