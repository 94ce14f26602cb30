"""ZooKeeper's rule for paths. Both stores keep to it, so that a tree can move between them.

Names can come from clients, so an illegal path is no fault of ours: it is a node that does not
exist and cannot be created.
"""

import re
from collections.abc import Sequence

from controller.store import Create, Operation, Refusal, RefusedError

_LEGAL = re.compile(r"/|(?:/(?!\.\.?(?:/|\Z))[ -.0-~\xa0-\ud7ff\uf900-\uffef]+)+")


def is_legal(path: str) -> bool:
    return _LEGAL.fullmatch(path) is not None


def check_paths(operations: Sequence[Operation]) -> None:
    for operation in operations:
        digits = "0" if isinstance(operation, Create) and operation.sequential else ""
        if not is_legal(operation.path + digits):
            raise RefusedError(operation, Refusal.NO_NODE)
