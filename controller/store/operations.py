"""A znode, and the four operations of which a transaction on the store is made."""

from typing import NamedTuple, TypeAlias

ANY_VERSION = -1  # for an operation that applies whatever the znode's version

# ZooKeeper drops the connection of a client that sends a megabyte at once.
MAX_WRITE_BYTES = 900_000


class Znode(NamedTuple):
    """One node of the tree, as a read returns it."""

    data: bytes
    version: int  # 0 when created, one more with each Put
    created: int  # the id of the transaction that created it; later ones have higher ids
    owner: int  # the session of an ephemeral node, or 0


class Create(NamedTuple):
    """Creates a znode. An ephemeral one disappears when its session ends."""

    path: str
    data: bytes = b""
    ephemeral: bool = False
    sequential: bool = False  # ten rising digits are added to the name


class Put(NamedTuple):
    """Replaces a znode's data, if it has that version."""

    path: str
    data: bytes
    version: int = ANY_VERSION


class Delete(NamedTuple):
    """Deletes a znode, if it has that version and no children."""

    path: str
    version: int = ANY_VERSION


class Check(NamedTuple):
    """Changes nothing, but fails its transaction unless the znode has that version."""

    path: str
    version: int


ZnodeOperation: TypeAlias = Create | Put | Delete | Check


def size_bytes(operation: ZnodeOperation) -> int:
    """Return the most that an operation can add to a request, with a chroot and an ACL."""
    return 256 + len(operation.path.encode()) + len(getattr(operation, "data", b""))
