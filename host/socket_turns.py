"""Bounds the time that one pass of the loop gives to sockets, however many of them are ready.

Sockets are served in the order in which the system reports them, until the pass's allowance is used
up. The rest wait in one of two lines, and each line gets some of every later pass. One is for
sockets with only a small request to read, so that a quiet client need not wait for all who move
bulk data. Kafka leaves this to the system, which schedules its threads.
"""

import asyncio
import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Sized
from itertools import count
from time import monotonic

# What a pass gives to the sockets that have just become ready, and to each of the two lines.
READY_S = 0.010
SMALL_LINE_S = 0.004
BULK_LINE_S = 0.006

# Nothing tells us when a pass ends but a callback in the next. That would add 5% to a small
# request, so one is planned only after this much work.
_UNWATCHED_S = 0.001


class _SmallRequests:
    """The line of sockets with little to read, from which the oldest or the shortest is taken."""

    def __init__(self) -> None:
        self._numbers = count()
        self._events: OrderedDict[int, Callable[[], None]] = OrderedDict()  # by their numbers
        # A heap of sizes with negated numbers. It may still list some that were taken as oldest.
        self._by_size: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return len(self._events)

    def add(self, event: Callable[[], None], size_bytes: int) -> None:
        if len(self._by_size) > 2 * len(self._events):
            self._by_size = [each for each in self._by_size if -each[1] in self._events]
            heapq.heapify(self._by_size)
        self._events[number := next(self._numbers)] = event
        heapq.heappush(self._by_size, (size_bytes, -number))

    def take_oldest(self) -> Callable[[], None]:
        return self._events.popitem(last=False)[1]

    def take_shortest(self) -> Callable[[], None]:
        """Of equal ones it takes the newest, which would have been served but for one long pass."""
        while not (event := self._events.pop(-heapq.heappop(self._by_size)[1], None)):
            pass
        return event


class SocketTurns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_free = True  # whether any socket may be served at once
        self._loop = loop
        self._spent_s = 0.0
        self._small = _SmallRequests()
        self._bulk: deque[Callable[[], None]] = deque()
        self._is_planned = False

    def admits_small(self) -> bool:
        """Whether a small request may be served at once, ahead of the lines."""
        return self._spent_s < READY_S

    def serve(self, event: Callable[[], None]) -> None:
        """Serve a socket now, and count the time that this takes."""
        began_s = monotonic()
        event()
        self._spent_s += monotonic() - began_s
        if self._spent_s > _UNWATCHED_S:
            self.is_free = self.is_free and self._spent_s < READY_S
            self._plan()

    def wait(self, event: Callable[[], None], small_bytes: int | None = None) -> None:
        """Serve a socket when its turn comes. `small_bytes` is what it has to read, if little."""
        if small_bytes is None:
            self._bulk.append(event)
        else:
            self._small.add(event, small_bytes)
        self._plan()

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._loop.call_soon(self._begin_pass)

    def _begin_pass(self) -> None:
        self._is_planned = False
        try:
            # A lone heartbeat thus passes a burst of longer requests, and yet nobody starves.
            _serve_line(self._small, self._small.take_shortest, SMALL_LINE_S / 2)
            _serve_line(self._small, self._small.take_oldest, SMALL_LINE_S / 2)
            _serve_line(self._bulk, self._bulk.popleft, BULK_LINE_S)
        finally:
            self._spent_s = 0.0
            self.is_free = not (self._small or self._bulk)
            if not self.is_free:
                self._plan()


def _serve_line(line: Sized, take: Callable[[], Callable[[], None]], allowance_s: float) -> None:
    end_s = monotonic() + allowance_s
    while line:
        take()()
        if monotonic() >= end_s:
            break
