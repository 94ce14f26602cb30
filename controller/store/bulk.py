"""Reads and writes of many znodes at once, built on a session's few calls."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from controller.store import RefusedError, StoreSession
from controller.store.operations import (
    MAX_WRITE_BYTES,
    Check,
    Create,
    Put,
    Znode,
    ZnodeOperation,
    size_bytes,
)
from host.time_slice import LOOP_CLOCK, TimeSlice, sliced

T = TypeVar("T")

PATHS_PER_READ = 1000
_LISTINGS_AT_ONCE = 100


async def read_each(
    session: StoreSession, items: Iterable[T], path_of: Callable[[T], str] = str
) -> AsyncIterator[tuple[T, Znode | None]]:
    """Give each item with its znode. They are read in portions, and given in time slices."""
    remaining, time_slice = iter(items), TimeSlice(LOOP_CLOCK)
    while portion := list(islice(remaining, PATHS_PER_READ)):
        nodes = await session.get(list(map(path_of, portion)))
        for pair in zip(portion, nodes, strict=True):
            yield pair
            if time_slice.is_over():
                await time_slice.pause()


async def each_child(
    session: StoreSession, path: str, watch: asyncio.Event | None = None
) -> AsyncIterator[tuple[str, Znode]]:
    """Give the names and znodes under `path`. `watch` sees them come and go, but not change."""
    names = await session.children(path, watch)
    async for name, node in read_each(session, names, lambda name: f"{path}/{name}"):
        if node:
            yield name, node


async def read_children(
    session: StoreSession, path: str, watch: asyncio.Event | None = None
) -> list[tuple[str, Znode]]:
    """Return all that `each_child` gives."""
    return [child async for child in each_child(session, path, watch)]


async def children_of_each(session: StoreSession, paths: Sequence[str]) -> list[str]:
    """Return the paths of all children of these znodes."""
    found = []
    for start in range(0, len(paths), _LISTINGS_AT_ONCE):
        parents = paths[start : start + _LISTINGS_AT_ONCE]
        listings = await asyncio.gather(*map(session.children, parents))
        families = zip(parents, listings, strict=True)
        children = (f"{parent}/{name}" for parent, names in families for name in names)
        found += [path async for path in sliced(children)]
    return found


async def missing(session: StoreSession, paths: Iterable[str]) -> list[str]:
    """Return those of the paths that have no znode, in their order."""
    return [path async for path, node in read_each(session, paths) if not node]


async def existing(session: StoreSession, paths: Iterable[str]) -> dict[str, Znode]:
    """Return by path those of the znodes that exist, in their order."""
    return {path: node async for path, node in read_each(session, paths) if node}


async def create_missing(session: StoreSession, paths: Sequence[str]) -> None:
    """Create the empty znodes that are missing, parents first. Others may be doing the same."""
    while absent := await missing(session, paths):
        with suppress(RefusedError):  # another broker was quicker
            await session.multi([Create(path) for path in absent])
            return


def put_or_create(path: str, data: bytes, exists: bool) -> ZnodeOperation:
    return Put(path, data) if exists else Create(path, data)


async def write_in_steps(
    session: StoreSession, units: Iterable[Sequence[ZnodeOperation]], fence: Sequence[Check] = ()
) -> None:
    """Write a change that may be too large for one transaction, in order and in few of them.

    The operations of one unit always go in the same transaction, and each begins with `fence`.
    """
    step: list[ZnodeOperation] = []
    size = 0
    async for unit in sliced(units):
        unit_size = sum(map(size_bytes, unit))
        if step and size + unit_size > MAX_WRITE_BYTES // 2:
            await session.multi([*fence, *step])
            step, size = [], 0
        step += unit
        size += unit_size
    if step:
        await session.multi([*fence, *step])
