"""A session's reads and writes, as kazoo calls on one link. Reads take paths with the chroot."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from kazoo import exceptions
from kazoo.protocol import serialization

from controller.store import Refusal, RefusedError
from controller.store.operations import Create, Delete, Put, Znode, ZnodeOperation
from controller.store.zookeeper import multi_read
from controller.store.zookeeper.access import new_acl
from controller.store.zookeeper.address import Ensemble
from controller.store.zookeeper.link import ZooKeeperLink, fire
from host.time_slice import LOOP_CLOCK, finish_steps, sort_in_steps

_REFUSALS = {
    exceptions.NoNodeError: Refusal.NO_NODE,
    exceptions.NoChildrenForEphemeralsError: Refusal.NO_NODE,
    exceptions.NodeExistsError: Refusal.NODE_EXISTS,
    exceptions.BadVersionError: Refusal.BAD_VERSION,
    exceptions.NotEmptyError: Refusal.NOT_EMPTY,
}


async def get(
    paths: Sequence[str], watch: asyncio.Event | None, link: ZooKeeperLink
) -> list[Znode | None]:
    # kazoo keeps a set of callbacks for each path, so it gets the same one every time.
    callback = link.on_node_change if watch else None
    if watch:
        for path in paths:
            link.node_watches.setdefault(path, {})[watch] = None
    replies = await link.call(paths, partial(link.client.get_async, watch=callback))
    if watch:
        # Only `exists` can watch a missing node.
        missing = [path for path, reply in zip(paths, replies, strict=True) if not reply]
        found = await link.call(missing, partial(link.client.exists_async, watch=callback))
        for path, created_since in zip(missing, found, strict=True):
            if created_since:
                fire(link.node_watches, path)
    return [_node(*reply) if reply else None for reply in replies]


async def get_many(paths: Sequence[str], link: ZooKeeperLink) -> list[Znode | None]:
    return [_node(*reply) if reply else None for reply in await multi_read.read(paths, link)]


async def children(path: str, watch: asyncio.Event | None, link: ZooKeeperLink) -> list[str]:
    callback = link.on_child_change if watch else None
    if watch:
        link.child_watches.setdefault(path, {})[watch] = None
    [names] = await link.call([path], partial(link.client.get_children_async, watch=callback))
    return await finish_steps(LOOP_CLOCK, sort_in_steps(list[str](names or ())))


async def catch_up(link: ZooKeeperLink) -> None:
    await link.call(["/"], link.client.sync_async)


async def multi(
    operations: Sequence[ZnodeOperation], ensemble: Ensemble, link: ZooKeeperLink
) -> None:
    transaction = link.client.transaction()
    # The transaction's own methods cannot write null data.
    transaction.operations = [_request(each, ensemble) for each in operations]
    [results] = await link.call([transaction], lambda each: each.commit_async())
    # A failed transaction does not raise, and the operations before the culprit are "rolled back".
    for operation, result in zip(operations, results, strict=True):
        if type(result) in _REFUSALS:
            raise RefusedError(operation, _REFUSALS[type(result)])
        if isinstance(result, Exception) and not isinstance(result, exceptions.RolledBackError):
            raise result


def _node(data: bytes | None, stat: Any) -> Znode:
    return Znode(data or b"", stat.version, stat.czxid, stat.ephemeralOwner)


def _request(operation: ZnodeOperation, ensemble: Ensemble) -> object:
    path = ensemble.absolute(operation.path)
    if isinstance(operation, Create):
        flags = operation.ephemeral | operation.sequential << 1
        acl = new_acl(operation.path, ensemble.digest)
        return serialization.Create(path, operation.data or None, acl, flags)
    if isinstance(operation, Put):
        return serialization.SetData(path, operation.data or None, operation.version)
    if isinstance(operation, Delete):
        return serialization.Delete(path, operation.version)
    return serialization.CheckVersion(path, operation.version)
