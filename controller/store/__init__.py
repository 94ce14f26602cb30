"""The metadata store: a tree of small, versioned znodes. The interface is ZooKeeper's own.

A cluster uses ZooKeeper (`zookeeper`), and a standalone broker a tree in its own process
(`embedded`). Both behave alike, so one broker runs the same code as many. `znodes` says what the
tree holds.

The tree is read and changed through a session. A write has three outcomes: it returns (done),
raises RefusedError (not done), or raises StoreUnavailableError (unknown: it may have been done, or
may still be).
"""

import asyncio
from collections.abc import Sequence
from enum import Enum
from typing import Protocol

from controller.store.operations import MAX_WRITE_BYTES, Znode, ZnodeOperation, size_bytes

METADATA_FILE = "klamm-metadata.sqlite3"  # where a standalone broker keeps its store


class Refusal(Enum):
    """Why the store has refused an operation."""

    NO_NODE = "it or its parent does not exist"
    NODE_EXISTS = "it exists"
    BAD_VERSION = "it has changed"
    NOT_EMPTY = "it has children"
    TOO_LARGE = f"a write is limited to {MAX_WRITE_BYTES} bytes"


class RefusedError(Exception):
    """Nothing of a transaction was written, because the store refused one of its operations."""

    def __init__(self, operation: ZnodeOperation, reason: Refusal) -> None:
        super().__init__(f"the metadata store refused {operation.path}: {reason.value}")
        self.operation = operation
        self.reason = reason


class StoreUnavailableError(Exception):
    """No answer came, or the session has ended."""


class StoreSession(Protocol):
    """One client's session with the store. Its calls raise StoreUnavailableError.

    A read can be given a watch: an event that is set once what was read may be out of date. That
    includes the end of the session and any break in its connection. A watch fires once, and the
    next read with it sets it up again.
    """

    id: int
    ended: asyncio.Event

    @property
    def connected(self) -> bool:
        """Whether it has a connection. Without one, it may have ended unnoticed."""

    @property
    def granted_timeout_ms(self) -> int:
        """The session timeout that the store has granted, or 0 if the store has none."""

    async def get(
        self, paths: Sequence[str], watch: asyncio.Event | None = None
    ) -> list[Znode | None]:
        """Return the znodes at `paths`. A missing one is None, and its creation is watched too."""

    async def children(self, path: str, watch: asyncio.Event | None = None) -> list[str]:
        """Return the sorted names under a znode. A missing znode has none, and is not watched."""

    async def catch_up(self) -> None:
        """Make later reads see all that any session had written before this call."""

    async def multi(self, operations: Sequence[ZnodeOperation]) -> None:
        """Do all of the operations, in order, or none."""

    async def close(self) -> None:
        """End the session, and with it its ephemeral nodes. Never raises."""


class ZnodeStore(Protocol):
    """A store, with which any number of sessions can be opened."""

    async def connect(self) -> StoreSession:
        """Open a new session. Raises StoreUnavailableError."""

    async def close(self) -> None: ...


def check_size(operations: Sequence[ZnodeOperation]) -> None:
    """Raise RefusedError if the operations are too large for one transaction."""
    if sum(map(size_bytes, operations)) > MAX_WRITE_BYTES:
        raise RefusedError(max(operations, key=size_bytes), Refusal.TOO_LARGE)
