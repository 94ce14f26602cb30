"""ZooKeeper's rule for paths. Both stores keep to it, so that a tree can move between them.

Names can come from clients, so an illegal path is no fault of ours: it is a node that does not
exist and cannot be created.
"""

import re
from collections.abc import Sequence

from controller.store import Create, Operation, Refusal, RefusedError

# The illegal characters are listed, since the ranges of the legal ones take 5 ms to compile.
_ILLEGAL = r"/\0-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff"
_LEGAL = re.compile(rf"/|(?:/(?!\.\.?(?:/|\Z))[^{_ILLEGAL}]+)+")


def is_legal(path: str) -> bool:
    return _LEGAL.fullmatch(path) is not None


def check_paths(operations: Sequence[Operation]) -> None:
    for operation in operations:
        digits = "0" if isinstance(operation, Create) and operation.sequential else ""
        if not is_legal(operation.path + digits):
            raise RefusedError(operation, Refusal.NO_NODE)
