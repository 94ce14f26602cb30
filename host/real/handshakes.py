"""The queue in which TLS handshakes wait for the loop.

A step of a handshake costs milliseconds of CPU, and after an outage thousands of clients connect at
once. So the steps get a slice of each pass of the loop, and the peers' addresses take turns, so
that one machine with many connections does not keep the others out.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic

from host.tasks import Tasks

_SHORTEST_SLICE_S = 0.002
_LONGEST_SLICE_S = 0.008


class HandshakeQueue:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._steps: dict[str, deque[Callable[[], None]]] = {}  # by address; the first is next
        self._scheduled = False

    def add(self, address: str, step: Callable[[], None]) -> None:
        """Queue the next step of a handshake with a peer at this address."""
        self._steps.setdefault(address, deque()).append(step)
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._tasks.later(0, partial(self._run, monotonic()))

    def _run(self, paused_at_s: float) -> None:
        """Run steps for one slice, which is longer by half of the time that others have had.

        A fixed slice would let hardly anyone connect to a broker that is busy.
        """
        now_s = monotonic()
        end_s = now_s + min(_SHORTEST_SLICE_S + (now_s - paused_at_s) / 2, _LONGEST_SLICE_S)
        try:
            while self._steps:
                address = next(iter(self._steps))
                steps = self._steps.pop(address)
                step = steps.popleft()
                if steps:
                    self._steps[address] = steps
                step()
                if monotonic() >= end_s:
                    break
        finally:
            self._scheduled = False
            if self._steps:
                self._schedule()
