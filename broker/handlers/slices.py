"""Collects what a handler needs from a long request or a large cluster, in time slices.

Each function takes any iterable. If that is a generator, its own work is sliced too.
"""

from collections.abc import Iterable
from typing import TypeVar

from host.time_slice import sliced

K = TypeVar("K")
T = TypeVar("T")


async def listed(items: Iterable[T]) -> list[T]:
    return [item async for item in sliced(items)]


async def mapped(pairs: Iterable[tuple[K, T]]) -> dict[K, T]:
    return {key: value async for key, value in sliced(pairs)}


async def counted(keys: Iterable[K]) -> dict[K, int]:
    counts: dict[K, int] = {}
    async for key in sliced(keys):
        counts[key] = counts.get(key, 0) + 1
    return counts


async def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    async for key, item in sliced(pairs):
        groups.setdefault(key, []).append(item)
    return groups
