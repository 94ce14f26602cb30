"""The long work of one coordinator, which shares a single time slice.

A broker has up to fifty shards, and one event often gives work to all of them. If each had a slice
of its own, a turn of the loop would last for fifty slices.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from host import Host
from host.time_slice import TimeSlice

T = TypeVar("T")

STEP_ITEMS = 200  # how many groups, offsets or the like one step of long work handles


class WorkQueue:
    """Runs generators a step at a time and in turns, so that a long one keeps no other waiting."""

    def __init__(self, host: Host) -> None:
        self._tasks = host.tasks
        self._time_slice = TimeSlice(host.clock)
        self._waiting: deque[Iterator[None]] = deque()
        self._is_busy = False

    def add(self, steps: Iterator[None]) -> None:
        """Queue work. Its first step comes after the current callback has returned."""
        self._waiting.append(steps)
        if not self._is_busy:
            self._is_busy = True
            self._tasks.soon(self._run)

    def _run(self) -> None:
        waiting = self._waiting
        self._time_slice.restart()
        try:
            while waiting:
                steps = waiting.popleft()
                for _ in steps:
                    waiting.append(steps)
                    break
                if self._time_slice.is_over():
                    return
        finally:
            self._is_busy = bool(waiting)
            if waiting:
                self._tasks.later(0, self._run)


def portions(items: Sequence[T], size: int = STEP_ITEMS) -> Iterator[Sequence[T]]:
    """Cut a sequence into the runs that one step each can handle."""
    return (items[start : start + size] for start in range(0, len(items), size))


def drain(*tables: dict[Any, Any]) -> Iterator[None]:
    """Empty tables in steps. Freeing a million entries at once would hold the loop."""
    for table in tables:
        while table:
            for _ in range(min(len(table), STEP_ITEMS)):
                table.popitem()
            yield
