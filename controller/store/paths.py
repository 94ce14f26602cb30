"""ZooKeeper's rule for paths. Both stores keep to it, so that a tree can move between them.

Names can come from clients, so an illegal path is not treated as a bug. It is a znode that does not
exist and cannot be created.
"""

import re
from collections.abc import Sequence

from controller.store import Refusal, RefusedError
from controller.store.operations import Create, ZnodeOperation

_LEGAL = re.compile(r"/|(?:/(?!\.\.?(?:/|\Z))[^/\0-\x1f\x7f-\x9f]+)+")
_RESERVED = r"[\ud800-\uf8ff\ufff0-\U0010ffff]"  # compiled on first use, since that is slow


def is_legal(path: str) -> bool:
    return bool(_LEGAL.fullmatch(path)) and (path.isascii() or not re.search(_RESERVED, path))


def check_paths(operations: Sequence[ZnodeOperation]) -> None:
    """Raise RefusedError if an operation has an illegal path."""
    for operation in operations:
        digits = "0" if isinstance(operation, Create) and operation.sequential else ""
        if not is_legal(operation.path + digits):
            raise RefusedError(operation, Refusal.NO_NODE)
