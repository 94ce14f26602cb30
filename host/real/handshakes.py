"""The line in which TLS handshakes wait for the loop.

A step of one costs milliseconds, and after an outage thousands come at once. So they run in
slices, with everyone else served in between, and the peers' addresses take turns.
"""

import time
from collections import deque
from collections.abc import Callable

from host.tasks import Tasks

_LEAST_SLICE_S = 0.002


class HandshakeQueue:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._steps: dict[str, deque[Callable[[], None]]] = {}  # by address, whose turn is first
        self._due = False

    def add(self, address: str, step: Callable[[], None]) -> None:
        self._steps.setdefault(address, deque()).append(step)
        if not self._due:
            self._schedule()

    def _schedule(self) -> None:
        self._due, since_s = True, time.monotonic()
        self._tasks.later(0, lambda: self._run(since_s))

    def _run(self, since_s: float) -> None:
        """A slice is half as long as the others' turn was, so a busy loop still lets peers in."""
        started_s = time.monotonic()
        end_s = started_s + max((started_s - since_s) / 2, _LEAST_SLICE_S)
        try:
            while self._steps:
                address = next(iter(self._steps))
                steps = self._steps.pop(address)
                step = steps.popleft()
                if steps:
                    self._steps[address] = steps
                step()
                if time.monotonic() >= end_s:
                    break
        finally:
            self._due = False
            if self._steps:
                self._schedule()
