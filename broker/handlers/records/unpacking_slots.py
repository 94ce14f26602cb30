"""Limits how many batches are being decompressed and checked at one time.

Such a batch keeps its records in memory through its pauses, and they can take a thousand times the
size of its request. Most batches are done without a pause, and so never keep another waiting.
"""

import asyncio
from typing import TypeVar

from broker.handlers.records.delayed_produce import DelayedProduce
from host.time_slice import Steps

T = TypeVar("T")

MAX_UNPACKING = 4


class UnpackingSlots:
    def __init__(self) -> None:
        self._free = MAX_UNPACKING
        self._line: dict[DelayedProduce, asyncio.Future[None]] = {}

    def holding(self, produce: DelayedProduce, steps: Steps[T]) -> Steps[T]:
        """Take a request's steps once it has a slot.

        A request that is dropped at any `yield` gives up its slot, or its place in line.
        """
        produce.is_unpacking = True
        try:
            if self._free:
                self._free -= 1
            else:
                produce.turn = self._line[produce] = asyncio.get_running_loop().create_future()
                yield
            return (yield from steps)
        finally:
            produce.is_unpacking = False
            if not self._line.pop(produce, None):
                self._give_back()

    def _give_back(self) -> None:
        if not self._line:
            self._free += 1
        elif not (turn := self._line.pop(next(iter(self._line)))).done():  # or it is cancelled
            turn.set_result(None)
