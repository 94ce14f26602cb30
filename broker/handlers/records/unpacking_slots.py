"""Limits how many batches are being decompressed and checked at one time.

Such a batch keeps its records in memory through its pauses, and they can take a thousand times the
size of its request. Most batches are done without a pause, and so never keep another waiting.
"""

import asyncio
from collections import deque

MAX_UNPACKING = 4


class UnpackingSlots:
    def __init__(self) -> None:
        self._free = MAX_UNPACKING
        self._line: deque[asyncio.Future[None]] = deque()

    def take(self) -> asyncio.Future[None] | None:
        """Take a slot. If none is free, return a future that ends once one is the caller's."""
        if self._free:
            self._free -= 1
            return None
        self._line.append(turn := asyncio.get_running_loop().create_future())
        return turn

    def give_back(self) -> None:
        if not self._line:
            self._free += 1
        elif not (turn := self._line.popleft()).done():  # it is cancelled when the broker stops
            turn.set_result(None)
