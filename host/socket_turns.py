"""Bounds the time that one pass of the loop gives to sockets, however many of them are ready.

Sockets are served in the order in which the system reports them, until the pass's allowance is used
up. The rest wait in one of two lines, and each line gets some of every later pass. One is for
sockets with only a small request to read, so that a quiet client need not wait for all who move
bulk data. Kafka leaves this to the system, which schedules its threads.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sized
from time import monotonic

# What a pass gives to the sockets that have just become ready, and to each of the two lines.
READY_S = 0.010
SMALL_LINE_S = 0.004
BULK_LINE_S = 0.006

# Nothing tells us when a pass ends but a callback in the next. That would add 5% to a small
# request, so one is planned only after this much work.
_UNWATCHED_S = 0.001


class SocketTurns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_free = True  # whether any socket may be served at once
        self._loop = loop
        self._spent_s = 0.0
        self._small: deque[Callable[[], None]] = deque()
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

    def wait(self, event: Callable[[], None], is_small: bool) -> None:
        """Serve a socket when its turn comes."""
        (self._small if is_small else self._bulk).append(event)
        self._plan()

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._loop.call_soon(self._begin_pass)

    def _begin_pass(self) -> None:
        self._is_planned = False
        try:
            # Half goes to the newest, who would have been served at once but for one long pass.
            _serve_line(self._small, self._small.pop, SMALL_LINE_S / 2)
            _serve_line(self._small, self._small.popleft, SMALL_LINE_S / 2)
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
