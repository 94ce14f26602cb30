"""The queue in which TLS handshakes wait for the loop.

A step of a handshake costs milliseconds of CPU, and after an outage thousands of clients connect at
once. So the steps run in time slices, and the peers' addresses take turns, so that one machine with
many connections does not keep the others out.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from host.real.clock import RealClock
from host.tasks import Tasks
from host.time_slice import TimeSlice


class HandshakeQueue:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._clock = RealClock()
        self._time_slice = TimeSlice(self._clock)
        self._steps: dict[str, deque[Callable[[], None]]] = {}  # by address; the first is next
        self._scheduled = False

    def add(self, address: str, step: Callable[[], None]) -> None:
        """Queue the next step of a handshake with a peer at this address."""
        self._steps.setdefault(address, deque()).append(step)
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._time_slice.pause_then(self._tasks, partial(self._run, self._clock.monotonic_ms()))

    def _run(self, paused_at_ms: int) -> None:
        """Run steps for one slice, which is longer by half of the time that others have had.

        A fixed slice would let hardly anyone connect to a broker that is busy.
        """
        self._time_slice.restart(extra_ms=(self._clock.monotonic_ms() - paused_at_ms) // 2)
        try:
            while self._steps:
                address = next(iter(self._steps))
                steps = self._steps.pop(address)
                step = steps.popleft()
                if steps:
                    self._steps[address] = steps
                step()
                if self._time_slice.is_over():
                    break
        finally:
            self._scheduled = False
            if self._steps:
                self._schedule()
