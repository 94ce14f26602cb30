"""Reads and writes of many znodes at once, built on a session's few calls."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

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


async def read_children(
    session: StoreSession, path: str, watch: asyncio.Event | None = None
) -> list[tuple[str, Znode]]:
    """Return the names and znodes under `path`. `watch` sees them come and go, but not change."""
    names = await session.children(path, watch)
    nodes = await session.get([f"{path}/{name}" for name in names])
    return [(name, node) for name, node in zip(names, nodes, strict=True) if node]


async def missing(session: StoreSession, paths: Sequence[str]) -> list[str]:
    """Return those of the paths that have no znode, in their order."""
    return [path for path, node in zip(paths, await session.get(paths), strict=True) if not node]


async def existing(session: StoreSession, paths: Sequence[str]) -> dict[str, Znode]:
    """Return by path those of the znodes that exist, in their order."""
    return {p: node for p, node in zip(paths, await session.get(paths), strict=True) if node}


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
    for unit in units:
        unit_size = sum(map(size_bytes, unit))
        if step and size + unit_size > MAX_WRITE_BYTES // 2:
            await session.multi([*fence, *step])
            step, size = [], 0
        step += unit
        size += unit_size
    if step:
        await session.multi([*fence, *step])
