"""Takes a log through the changes that wait for the disk, one at a time.

They are a truncation, the repair of a segment, and the end of a move to another directory. Other
work runs while one of them waits, and finds the log in between two states. So each change takes a
place in the log's queue first, from which everyone else can tell:

- Nothing is read or appended while a truncation is in the queue, and the replica keeps its role.
- Retention, compaction and a clean stop leave the log alone while any change is in it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class LogChange:
    truncates: bool = False
    # A task that is of no use once the log has closed, and is then cancelled.
    task: asyncio.Task[None] | None = None


class LogChanges:
    __slots__ = ("_waiting", "helper_wait", "holds_flushes", "is_truncating", "pending")

    def __init__(self) -> None:
        self.pending: tuple[LogChange, ...] = ()  # the first has its turn
        self.is_truncating = False  # whether any of them is a truncation
        self.holds_flushes = False  # whether the first keeps flushes from beginning
        self.helper_wait: asyncio.Timeout | None = None  # while the first waits for a helper
        self._waiting: tuple[Callable[[], object], ...] = ()  # for any of these to change

    def add(self, change: LogChange) -> LogChange:
        """Put a change at the end of the queue. Its owner must `end` it, whatever happens."""
        self.pending += (change,)
        self.is_truncating |= change.truncates
        return change

    def has_turn(self, change: LogChange) -> bool:
        return self.pending[0] is change

    async def turn(self, change: LogChange) -> None:
        await self.until(lambda: self.has_turn(change))

    def hold_flushes(self, holds: bool) -> None:
        self.holds_flushes = holds
        self._wake()

    def end(self, change: LogChange) -> None:
        self.holds_flushes &= not self.has_turn(change)
        self.pending = tuple(other for other in self.pending if other is not change)
        self.is_truncating = any(other.truncates for other in self.pending)
        self._wake()

    def cancel_tasks(self) -> None:
        """End the work that is of no use, since the log has closed."""
        if wait := self.helper_wait:
            self.helper_wait = None
            wait.reschedule(0)
        for change in self.pending:
            if change.task:
                change.task.cancel()

    def when(self, condition: Callable[[], bool], then: Callable[[], object]) -> None:
        """Call back as soon as something is true of the queue, which may be at once."""
        if condition():
            then()
        else:
            self._waiting += (lambda: self.when(condition, then),)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Return at a moment when something is true of the queue."""
        while not condition():
            changed = asyncio.Event()
            self._waiting += (changed.set,)
            await changed.wait()

    async def finished(self) -> None:
        """Return at a moment when the queue is empty."""
        await self.until(lambda: not self.pending)

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, ()
        for wake in waiting:
            wake()
