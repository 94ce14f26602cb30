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

    def count(batches) -> Steps[int]:          # a generator that yields wherever it may pause
        ...
    total = await finish_steps(clock, count(batches))

Other work runs during a pause, so whatever was looked up before it may have changed after it.

All the slices of a loop share one allowance for each of its passes. Work that finds it used up
waits in line, so a pass takes no longer with a thousand pieces of work than with five.
"""

import asyncio
import heapq
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from contextvars import Context
from inspect import isawaitable
from typing import Any, Protocol, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from host.tasks import Tasks

T = TypeVar("T")

# Work that yields between its steps, and returns its result. Whoever runs it decides when to pause.
Steps: TypeAlias = Generator[None, None, T]

SLICE_MS = 2

# A slice also ends after this many steps. A simulated clock stands still while code runs, so this
# is what makes a simulation pause too, and at the same places in each run of a seed.
MAX_STEPS = 250

# New work may take this many steps without asking for a share of the pass. So a small request
# never waits in line, and pays nothing for it.
FREE_STEPS = 4

# `yield from BEFORE_A_LONG_STEP` gives up the free steps, ahead of one that may take milliseconds.
BEFORE_A_LONG_STEP = (None,) * FREE_STEPS

# The allowance of one pass, once for new work's first slices and once for all later ones.
PASS_MS = 6
MAX_RESUMED_IN_A_PASS = 16

_SORTED_AT_ONCE = 5000


class MonotonicClock(Protocol):
    def monotonic_ms(self) -> int: ...


class _LoopClock:
    def monotonic_ms(self) -> int:
        return int(asyncio.get_running_loop().time() * 1000)


# For code that is given no host, like the store's. A simulation's loop has simulated time.
LOOP_CLOCK: MonotonicClock = _LoopClock()


class TimeSlice:
    """How long one piece of work may still hold the loop. Its first slice begins at once."""

    __slots__ = ("_end_ms", "_has_paused", "_has_share", "_now_ms", "_steps_left")

    def __init__(self, clock: MonotonicClock) -> None:
        self._now_ms = clock.monotonic_ms
        self.restart()

    def restart(self) -> None:
        """Begin the first slice of new work."""
        self._end_ms = self._now_ms() + SLICE_MS
        self._steps_left = FREE_STEPS
        self._has_share = self._has_paused = False

    def is_over(self) -> bool:
        """Count one step of the work, and say whether it should pause now."""
        self._steps_left -= 1
        if self._steps_left <= 0:
            if self._has_share or not _may_go_on():
                return True
            self._has_share, self._steps_left = True, MAX_STEPS - FREE_STEPS
        return self._now_ms() >= self._end_ms

    async def pause(self) -> None:
        """Let the loop serve others, and then begin a new slice."""
        await asyncio.sleep(0)
        await _line_of(asyncio.get_running_loop()).wait(is_new=not self._has_paused)
        self._end_ms = self._now_ms() + SLICE_MS
        self._steps_left = MAX_STEPS
        self._has_share = self._has_paused = True

    async def pause_if_over(self) -> None:
        """Count one step of the work, and pause if the slice is over."""
        if self.is_over():
            await self.pause()

    def pause_then(self, tasks: Tasks, carry_on: Callable[[], object]) -> None:
        """Like `pause`, for a plain callback, which must return now. `carry_on` continues it."""

        async def resume() -> None:
            await self.pause()
            carry_on()

        tasks.spawn(resume())

    async def finish(self, steps: Steps[T]) -> T:
        """Run the remaining steps of some work in this slice and further ones."""
        try:
            while True:
                next(steps)
                if self.is_over():
                    await self.pause()
        except StopIteration as end:
            result: T = end.value
            return result


async def in_slices(clock: MonotonicClock, items: Iterable[T]) -> AsyncIterator[T]:
    """Give the items one by one, and pause between two of them whenever a slice is over.

    Pass a copy of any collection that other work may change during a pause.
    """
    time_slice = TimeSlice(clock)
    for item in items:
        yield item
        if time_slice.is_over():
            await time_slice.pause()


def sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """`in_slices` by the loop's own clock."""
    return in_slices(LOOP_CLOCK, items)


def emptying(items: list[T]) -> Iterator[T]:
    """Give a list's items and take each out of it, since freeing them all at once takes long."""
    items.reverse()
    while items:
        yield items.pop()


def sort_in_steps(items: list[T], key: Callable[[T], Any] | None = None) -> Steps[list[T]]:
    """Return a sorted copy. Equal items keep their order."""
    runs: list[list[Any]] = []
    for start in range(0, len(items), _SORTED_AT_ONCE):
        runs.append(items[start : start + _SORTED_AT_ONCE])
        runs[-1].sort(key=key)
        if len(items) <= _SORTED_AT_ONCE:
            return runs[0]
        yield from BEFORE_A_LONG_STEP
    merged = []
    for item in heapq.merge(*runs, key=key):
        merged.append(item)
        yield
    return merged


async def finish_steps(clock: MonotonicClock, steps: Steps[T]) -> T:
    """Run work to its end, and pause between two of its steps whenever a slice is over."""
    return await TimeSlice(clock).finish(steps)


def start_steps(clock: MonotonicClock, steps: Steps[T]) -> T | Coroutine[Any, Any, T]:
    """Run work for one slice. Return its result, or else a coroutine that will finish it.

    So short work needs no task. If the result is itself to be awaited, that coroutine awaits it.
    """
    time_slice = TimeSlice(clock)
    try:
        next(steps)
        while not time_slice.is_over():
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    return _finish_later(time_slice, steps)


async def _finish_later(time_slice: TimeSlice, steps: Steps[Any]) -> Any:
    await time_slice.pause()
    result = await time_slice.finish(steps)
    return await result if isawaitable(result) else result


class _SliceLine:
    """The allowance of one loop's present pass, and the work that waits for a later one.

    Work that has paused only once takes turns with the rest, so that what needs just two slices
    does not wait for a whole round of long work.
    """

    def __init__(self) -> None:
        self._new: deque[asyncio.Future[None]] = deque()
        self._old: deque[asyncio.Future[None]] = deque()
        self._put_back: deque[asyncio.Future[None]] = deque()  # woken when no time was left
        self._is_turn_of_new = True
        self._first_slices_end_s: float | None = None
        self._later_slices_end_s: float | None = None
        self._resumed = 0
        self._is_planned = False  # whether `_begin_pass` will run in the next pass

    @property
    def is_in_use(self) -> bool:
        return self._is_planned

    def has_time_for_first_slice(self, loop: asyncio.AbstractEventLoop) -> bool:
        if self._first_slices_end_s is None:
            self._first_slices_end_s = loop.time() + PASS_MS / 1000
            self._plan(loop)
        return loop.time() < self._first_slices_end_s

    async def wait(self, is_new: bool) -> None:
        """Return when it is the caller's turn, which is at once if there is no line."""
        loop = asyncio.get_running_loop()
        if not (self._new or self._old or self._put_back) and self._take_share(loop):
            return
        queue = self._new if is_new else self._old
        while True:
            queue.append(turn := loop.create_future())
            self._plan(loop)
            await turn
            if self._take_share(loop):
                return
            queue = self._put_back

    def _take_share(self, loop: asyncio.AbstractEventLoop) -> bool:
        self._resumed += 1
        if self._later_slices_end_s is None:
            self._later_slices_end_s = loop.time() + PASS_MS / 1000
            self._plan(loop)
            return True
        return self._resumed <= MAX_RESUMED_IN_A_PASS and loop.time() < self._later_slices_end_s

    def _plan(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._is_planned:
            self._is_planned = True
            # The nodes of a simulation share a loop, and the line belongs to none of them.
            loop.call_soon(self._begin_pass, loop, context=Context())

    def _begin_pass(self, loop: asyncio.AbstractEventLoop) -> None:
        """Renew the allowance, and wake those at the head of the line for the next pass."""
        self._first_slices_end_s = self._later_slices_end_s = None
        self._resumed = 0
        self._is_planned = False
        for _ in range(MAX_RESUMED_IN_A_PASS):
            if not (turn := self._next_in_line()):
                break
            self._plan(loop)  # ahead of the work that is woken, which thus finds a new allowance
            if not turn.done():  # or its task has been cancelled
                turn.set_result(None)

    def _next_in_line(self) -> asyncio.Future[None] | None:
        if self._put_back:
            return self._put_back.popleft()
        self._is_turn_of_new = not self._is_turn_of_new
        queue = (self._new or self._old) if self._is_turn_of_new else (self._old or self._new)
        return queue.popleft() if queue else None


# A line is part of its loop, which several nodes may share, and asyncio has no place to keep it.
_LINES: WeakKeyDictionary[asyncio.AbstractEventLoop, _SliceLine] = WeakKeyDictionary()


def _line_of(loop: asyncio.AbstractEventLoop) -> _SliceLine:
    return _LINES.get(loop) or _LINES.setdefault(loop, _SliceLine())


def is_slicing() -> bool:
    """Whether any work on this loop is going on in time slices at present."""
    return _line_of(asyncio.get_running_loop()).is_in_use


def _may_go_on() -> bool:
    """Whether this pass has time for the rest of a first slice."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # without a loop nobody else is waiting
        return True
    return _line_of(loop).has_time_for_first_slice(loop)
