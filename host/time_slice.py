"""The time slice: the one way in which long work shares the event loop.

A broker has one thread, so while one piece of work runs, no client is served. Work that grows with
a request or with stored data therefore asks its `TimeSlice` between its steps whether to pause.

    time_slice = TimeSlice(clock)              # in a coroutine
    for batch in batches:
        check(batch)
        await time_slice.pause_if_over()

    async for log in in_slices(clock, logs):   # the same, for a walk or a generator's steps
        ...

    if time_slice.is_over():                   # in a plain callback
        return time_slice.pause_then(tasks, carry_on)

Other work runs during a pause, so whatever was looked up before it may have changed after it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from host import Clock
from host.tasks import Tasks

T = TypeVar("T")

SLICE_MS = 2

# A slice also ends after this many steps. A simulated clock stands still while code runs, so this
# is what makes a simulation pause too, and at the same places in each run of a seed.
MAX_STEPS = 250


class TimeSlice:
    """How long one piece of work may still hold the loop. Its first slice begins at once."""

    __slots__ = ("_end_ms", "_now_ms", "_steps_left")

    def __init__(self, clock: Clock) -> None:
        self._now_ms = clock.monotonic_ms
        self.restart()

    def restart(self, extra_ms: int = 0) -> None:
        """Begin a new slice. Call this when the loop has served others in the meantime."""
        self._end_ms = self._now_ms() + SLICE_MS + extra_ms
        self._steps_left = MAX_STEPS

    def is_over(self) -> bool:
        """Count one step of the work, and say whether it should pause now."""
        self._steps_left -= 1
        return self._steps_left <= 0 or self._now_ms() >= self._end_ms

    async def pause(self) -> None:
        """Let the loop serve others, and then begin a new slice."""
        await asyncio.sleep(0)
        self.restart()

    async def pause_if_over(self) -> None:
        """Count one step of the work, and pause if the slice is over."""
        if self.is_over():
            await self.pause()

    def pause_then(self, tasks: Tasks, carry_on: Callable[[], object]) -> None:
        """Like `pause`, for a plain callback, which must return now. `carry_on` continues it."""

        def resume() -> None:
            self.restart()
            carry_on()

        tasks.later(0, resume)


async def in_slices(clock: Clock, items: Iterable[T]) -> AsyncIterator[T]:
    """Give the items one by one, and pause between two of them whenever a slice is over.

    Pass a copy of any collection that other work may change during a pause.
    """
    time_slice = TimeSlice(clock)
    for item in items:
        yield item
        if time_slice.is_over():
            await time_slice.pause()
