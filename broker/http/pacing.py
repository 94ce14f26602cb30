"""Long walks in slices, so that an operator's question does not hold up clients."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


async def slices(items: Iterable[T], size: int = 250) -> AsyncIterator[list[T]]:
    """The loop runs between slices, so `items` must be something that it does not change."""
    rest = iter(items)
    while some := list(islice(rest, size)):
        yield some
        await asyncio.sleep(0)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Like `slices`, an item at a time."""
    async for some in slices(items):
        for item in some:
            yield item
