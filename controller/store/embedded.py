"""The embedded store: a tree of znodes in this process, which behaves like ZooKeeper's.

A standalone broker uses it, and so do clusters in tests. Given a file, it saves each write there
before anyone can read it. Ephemeral znodes are not saved.
"""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Protocol

from controller.store import Refusal, RefusedError, StoreUnavailableError, check_size
from controller.store.operations import ANY_VERSION, Create, Delete, Put, Znode, ZnodeOperation
from controller.store.paths import check_paths
from host.time_slice import LOOP_CLOCK, finish_steps, sliced, sort_in_steps

Changes = dict[str, Znode | None]


class TreeFile(Protocol):
    """Where a tree is saved, so that it survives a restart."""

    async def load(self) -> tuple[int, dict[str, Znode]]:
        """Return the id of the last transaction, and the znodes by path."""

    async def save(self, transaction: int, changes: Changes) -> None:
        """Save one transaction's changes durably. Raises StoreUnavailableError."""

    async def close(self) -> None: ...


class Tree:
    """The znodes, and the rules by which they change."""

    def __init__(self) -> None:
        self.transaction = 0
        self.nodes = {"/": Znode(b"", 0, 0, 0)}
        self.owners: dict[str, int] = {}  # the session of each ephemeral znode
        self.children: defaultdict[str, set[str]] = defaultdict(set)

    def plan(self, operations: Sequence[ZnodeOperation], session: int) -> Changes:
        """Return what the operations would change, but change nothing. Raises RefusedError."""
        changes: Changes = {}
        gained: defaultdict[str, int] = defaultdict(int)  # children, by parent
        transaction = self.next_transaction(operations)
        sequence = count(self.transaction + 1)

        def find(path: str) -> Znode | None:
            return changes[path] if path in changes else self.nodes.get(path)

        for operation in operations:
            path, parent = operation.path, posixpath.dirname(operation.path)
            if isinstance(operation, Create):
                if operation.sequential:
                    path += f"{next(sequence):010d}"
                if find(path):
                    raise RefusedError(operation, Refusal.NODE_EXISTS)
                if not (above := find(parent)) or above.owner:
                    raise RefusedError(operation, Refusal.NO_NODE)
                owner = session if operation.ephemeral else 0
                changes[path] = Znode(operation.data, 0, transaction, owner)
                gained[parent] += 1
            elif not (node := find(path)):
                raise RefusedError(operation, Refusal.NO_NODE)
            elif operation.version not in (ANY_VERSION, node.version):
                raise RefusedError(operation, Refusal.BAD_VERSION)
            elif isinstance(operation, Put):
                changes[path] = node._replace(data=operation.data, version=node.version + 1)
            elif isinstance(operation, Delete):
                if len(self.children.get(path, ())) + gained[path]:
                    raise RefusedError(operation, Refusal.NOT_EMPTY)
                changes[path] = None
                gained[parent] -= 1
        return changes

    def apply(self, changes: Changes) -> list[str]:
        """Make planned changes. Returns the znodes that were deleted, or whose children changed."""
        listings = []
        for path, node in changes.items():
            parent, name = posixpath.split(path)
            old = self.nodes.get(path)
            if (old and old.created) != (node and node.created):  # made, deleted, or made anew
                listings.append(parent)
            if node and node.owner:
                self.owners[path] = node.owner
            else:
                self.owners.pop(path, None)
            if node:
                self.nodes[path] = node
                if name:
                    self.children[parent].add(name)
            elif self.nodes.pop(path, None):
                listings.append(path)
                self.children[parent].discard(name)
                if not self.children[parent]:
                    del self.children[parent]
        return listings

    def next_transaction(self, operations: Sequence[ZnodeOperation]) -> int:
        """Return the id that a transaction with these operations gets.

        Each sequential name uses up one id, so that no number is ever given twice.
        """
        sequential = sum(isinstance(each, Create) and each.sequential for each in operations)
        return self.transaction + max(1, sequential)


class EmbeddedStore:
    """A `ZnodeStore` on a `Tree`. It makes one write at a time, and then fires the watches."""

    def __init__(self, saved: TreeFile | None = None) -> None:
        self.tree = Tree()
        self.node_watches: dict[str, dict[asyncio.Event, EmbeddedSession]] = {}
        self.child_watches: dict[str, dict[asyncio.Event, EmbeddedSession]] = {}
        self._saved = saved
        self._loaded = False
        self._session_ids = count(1)
        self._writing = asyncio.Lock()

    async def connect(self) -> "EmbeddedSession":
        async with self._writing:
            if self._saved and not self._loaded:
                self.tree.transaction, nodes = await self._saved.load()
                async for path, node in sliced(nodes.items()):
                    self.tree.apply({path: node})
                self._loaded = True
        return EmbeddedSession(self, next(self._session_ids))

    async def close(self) -> None:
        async with self._writing:
            if self._saved:
                await self._saved.close()

    async def write(self, session: "EmbeddedSession", operations: Sequence[ZnodeOperation]) -> None:
        async with self._writing:
            session.check_alive()
            changes = self.tree.plan(operations, session.id)
            transaction = self.tree.next_transaction(operations)
            if self._saved:
                await self._saved.save(transaction, changes)
            self.tree.transaction = transaction
            self._apply(changes)

    async def end(self, session: "EmbeddedSession") -> None:
        """End a session: delete its ephemeral znodes, and fire all its watches."""
        async with self._writing:
            session.ended.set()
            owned = [path for path, owner in self.tree.owners.items() if owner == session.id]
            self._apply(dict.fromkeys(owned))
            for watches in (*self.node_watches.values(), *self.child_watches.values()):
                for watch in [watch for watch, owner in watches.items() if owner is session]:
                    del watches[watch]
                    watch.set()

    def _apply(self, changes: Changes) -> None:
        listings = self.tree.apply(changes)
        for watches, paths in ((self.node_watches, changes), (self.child_watches, listings)):
            for path in paths:
                for watch in watches.pop(path, ()):
                    watch.set()


class EmbeddedSession:
    """A `StoreSession` with an embedded store. It never times out."""

    granted_timeout_ms = 0

    def __init__(self, store: EmbeddedStore, session_id: int) -> None:
        self.id = session_id
        self.ended = asyncio.Event()
        self._store = store

    @property
    def connected(self) -> bool:
        return not self.ended.is_set()

    async def get(
        self, paths: Sequence[str], watch: asyncio.Event | None = None
    ) -> list[Znode | None]:
        self.check_alive()
        if watch:
            for path in paths:
                self._store.node_watches.setdefault(path, {})[watch] = self
        return [self._store.tree.nodes.get(path) for path in paths]

    async def children(self, path: str, watch: asyncio.Event | None = None) -> list[str]:
        self.check_alive()
        if watch and path in self._store.tree.nodes:
            self._store.child_watches.setdefault(path, {})[watch] = self
        names = list(self._store.tree.children.get(path, ()))
        return await finish_steps(LOOP_CLOCK, sort_in_steps(names))

    async def catch_up(self) -> None:
        self.check_alive()

    async def multi(self, operations: Sequence[ZnodeOperation]) -> None:
        check_size(operations)
        check_paths(operations)
        # A write that has reached the file must reach the tree, even if its caller is cancelled.
        writing = asyncio.ensure_future(self._store.write(self, operations))
        # Its error may then have nobody to go to, and asyncio would log that as a fault.
        writing.add_done_callback(lambda _: writing.cancelled() or writing.exception())
        await asyncio.shield(writing)

    async def close(self) -> None:
        await self._store.end(self)

    def check_alive(self) -> None:
        if self.ended.is_set():
            raise StoreUnavailableError("the session with the metadata store has ended")
