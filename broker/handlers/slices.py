"""Collects what a handler needs from a long request or a large cluster, in time slices.

Each function takes any iterable. If that is a generator, its own work is sliced too.

Python would free all the items of a long collection in one go when the handler returns, which takes
up to a microsecond for each. So they are kept until the handler's task has ended, and then let go
bit by bit.
"""

import asyncio
from collections.abc import Collection, Iterable
from functools import partial
from typing import TypeVar

from host.time_slice import sliced

K = TypeVar("K")
T = TypeVar("T")

_FREED_IN_A_PASS = 2000


async def listed(items: Iterable[T]) -> list[T]:
    result = [item async for item in sliced(items)]
    free_later(result)
    return result


async def mapped(pairs: Iterable[tuple[K, T]]) -> dict[K, T]:
    result = {key: value async for key, value in sliced(pairs)}
    free_later(result, result.values())
    return result


async def counted(keys: Iterable[K]) -> dict[K, int]:
    counts: dict[K, int] = {}
    async for key in sliced(keys):
        counts[key] = counts.get(key, 0) + 1
    free_later(counts)
    return counts


async def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    async for key, item in sliced(pairs):
        groups.setdefault(key, []).append(item)
    free_later(groups, groups.values())
    return groups


def free_later(*collections: Collection[object]) -> None:
    """Keep the items of long collections until the present task ends, and free them in slices."""
    for items in collections:
        if len(items) > _FREED_IN_A_PASS and (task := asyncio.current_task()):
            task.add_done_callback(partial(_free_some, list(items)))


def _free_some(items: list[object], task: asyncio.Task[object]) -> None:
    del items[-_FREED_IN_A_PASS:]
    if items:
        task.get_loop().call_soon(_free_some, items, task)
