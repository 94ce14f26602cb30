"""Reads and writes of many nodes."""

import asyncio
from collections.abc import Iterable, Sequence

from controller.store import MAX_WRITE_BYTES, Check, StoreSession, Znode, ZnodeOperation, size_bytes


async def read_children(
    session: StoreSession, path: str, watch: asyncio.Event | None = None
) -> list[tuple[str, Znode]]:
    """The names and nodes under `path`. Only their coming and going is watched."""
    names = await session.children(path, watch)
    nodes = await session.get([f"{path}/{name}" for name in names])
    return [(name, node) for name, node in zip(names, nodes, strict=True) if node]


async def write_in_steps(
    session: StoreSession, units: Iterable[Sequence[ZnodeOperation]], fence: Sequence[Check] = ()
) -> None:
    """Write in order and in as few steps as fit. No unit is split."""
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
