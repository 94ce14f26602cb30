"""Remembers what was worked out for a schema, since thousands of records in a row share one."""

from collections.abc import Callable
from typing import TypeVar

from klamm.connector import Schema

T = TypeVar("T")

_MAX_SCHEMAS = 64


def cache_by_schema(
    work_out: Callable[[Schema], T], most: int = _MAX_SCHEMAS
) -> Callable[[Schema], T]:
    """Return `work_out` with a cache.

    The cache goes by identity, because comparing two schemas costs more than converting a record.
    """
    known: dict[int, tuple[Schema, T]] = {}  # holding a schema keeps its id from being reused

    def look_up(schema: Schema) -> T:
        if not (found := known.get(id(schema))):
            if len(known) >= most:
                known.clear()
            found = known[id(schema)] = schema, work_out(schema)
        return found[1]

    return look_up
