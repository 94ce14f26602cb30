"""Bounds how many of the port's requests of one kind run at once, and how many wait."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from host.http import HttpError


class RequestQueue:
    """Each kind has its own queue, so that it can take neither all turns nor all connections."""

    def __init__(self, what: str, *, running: int, waiting: int) -> None:
        self._what = what
        self._turns = asyncio.Semaphore(running)
        self._places = running + waiting

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a turn, or raise a 503 if too many wait already."""
        if not self._places:
            raise HttpError(503, f"Too many {self._what} are under way.", {"Retry-After": "1"})
        self._places -= 1
        try:
            async with self._turns:
                yield
        finally:
            self._places += 1
