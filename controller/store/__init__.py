"""Where the cluster's metadata lives. The interface is ZooKeeper's own.

A tree of versioned nodes is read and changed through a session. A write has three outcomes: it
returns (done), raises RefusedError (not done), or raises StoreUnavailableError (unknown: it may
have been done, or may still be).
"""

import asyncio
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Protocol, TypeAlias

ANY_VERSION = -1
METADATA_FILE = "klamm-metadata.sqlite3"  # where a standalone broker keeps its store

# ZooKeeper drops the connection of a client that sends a megabyte at once.
MAX_WRITE_BYTES = 900_000


class Znode(NamedTuple):
    data: bytes
    version: int  # 0 when created, one more with each Put
    created: int  # the id of the transaction that created it; later ones have higher ids
    owner: int  # the session of an ephemeral node, or 0


class Create(NamedTuple):
    path: str
    data: bytes = b""
    ephemeral: bool = False
    sequential: bool = False  # ten rising digits are added to the name


class Put(NamedTuple):
    path: str
    data: bytes
    version: int = ANY_VERSION


class Delete(NamedTuple):
    path: str
    version: int = ANY_VERSION


class Check(NamedTuple):
    path: str
    version: int


ZnodeOperation: TypeAlias = Create | Put | Delete | Check


class Refusal(Enum):
    NO_NODE = "it or its parent does not exist"
    NODE_EXISTS = "it exists"
    BAD_VERSION = "it has changed"
    NOT_EMPTY = "it has children"
    TOO_LARGE = f"a write is limited to {MAX_WRITE_BYTES} bytes"


class RefusedError(Exception):
    """Nothing was written, because of one operation."""

    def __init__(self, operation: ZnodeOperation, reason: Refusal) -> None:
        super().__init__(f"the metadata store refused {operation.path}: {reason.value}")
        self.operation = operation
        self.reason = reason


class StoreUnavailableError(Exception):
    """No answer came, or the session has ended."""


class StoreSession(Protocol):
    """A watch is an event that is set once what was read may be stale.

    That includes the end of the session and any break in its connection. It fires once, and
    reading again arms it again.
    """

    id: int
    ended: asyncio.Event

    @property
    def connected(self) -> bool:
        """If not, the session may have ended without our hearing of it."""

    @property
    def granted_timeout_ms(self) -> int:
        """How long it outlives a silent client, if the store has decided that, or else 0."""

    async def get(
        self, paths: Sequence[str], watch: asyncio.Event | None = None
    ) -> list[Znode | None]:
        """The nodes at `paths`, with None for a missing one, whose creation is watched too."""

    async def children(self, path: str, watch: asyncio.Event | None = None) -> list[str]:
        """The sorted names under a node. A missing node has none, and is not watched."""

    async def catch_up(self) -> None:
        """Make later reads see all that any session had written before this call."""

    async def multi(self, operations: Sequence[ZnodeOperation]) -> None:
        """Do all of the operations, in order, or none."""

    async def close(self) -> None:
        """End the session, and with it its ephemeral nodes. Never raises."""


class ZnodeStore(Protocol):
    async def connect(self) -> StoreSession:
        """A new session. Raises StoreUnavailableError."""

    async def close(self) -> None: ...


def size_bytes(operation: ZnodeOperation) -> int:
    """An upper bound on what an operation adds to a request, a chroot and an ACL included."""
    return 256 + len(operation.path.encode()) + len(getattr(operation, "data", b""))


def check_size(operations: Sequence[ZnodeOperation]) -> None:
    if sum(map(size_bytes, operations)) > MAX_WRITE_BYTES:
        raise RefusedError(max(operations, key=size_bytes), Refusal.TOO_LARGE)
