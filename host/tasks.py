"""The tasks, timers and callbacks of one node, which all end when the node does.

It does the job of Kafka's `KafkaScheduler` and background threads. Work that the node cannot do
without is started with `supervise` or `every`. If it raises, it is started again, and until it has
recovered `failing` names it, which makes the node unhealthy. `spawn` is for work whose failure
affects nothing else, such as one request's.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from host.socket_turns import SocketTurns

T = TypeVar("T")
Timer: TypeAlias = asyncio.TimerHandle

log = logging.getLogger(__name__)

_FIRST_PAUSE_MS = 100
_LONGEST_PAUSE_MS = 2000
RECOVERED_AFTER_MS = 5000  # restarted work has recovered if it returns, or runs for this long

# Callbacks run in a row for this long, and at most so many. The count is for a simulation's clock.
_IN_A_ROW_S = 0.003
MAX_IN_A_ROW = 250


def log_fault(error: BaseException) -> None:
    log.error("Internal error", exc_info=error)


class Tasks:
    """Runs a node's work. An exception that escapes is a bug of ours, and goes to `on_fault`."""

    def __init__(self, on_fault: Callable[[BaseException], None] = log_fault) -> None:
        self.on_fault = on_fault
        self._loop = asyncio.get_running_loop()
        self.socket_turns = SocketTurns(self._loop)
        self._running: dict[asyncio.Task[Any], None] = {}
        self._failing: dict[object, str] = {}  # the names of supervised work, by its task
        self._ready: deque[Callable[[], object]] = deque()
        self._last: deque[Callable[[], object]] = deque()
        self._overflow: deque[Callable[[], object]] = deque()  # left by `_ready` for later passes
        self._draining = False  # whether a run of the queues is under way or planned
        self._closed = False

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task. It is kept alive until it ends, and `close` cancels it."""
        task = self._loop.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    def supervise(self, name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Run `work` until it returns or is cancelled, and start it again after each fault.

        So `work` must pick up what a fault has left undone. `name` tells an operator what it
        does, as in "following the ACLs".
        """
        return self.spawn(self._until_done(name, work))

    def every(
        self,
        period_ms: Callable[[], int],
        work: Callable[[], Awaitable[object] | None],
        name: str,
    ) -> asyncio.Task[None]:
        """Run `work` after each pause of `period_ms()`. Each run is supervised."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(period_ms() / 1000)
                await self._until_done(name, work)

        return self.spawn(repeat())

    def failing(self) -> list[str]:
        """Return a sentence for each kind of supervised work that has not recovered yet."""
        return [
            f"An internal error has interrupted {name}. It is being retried; the log has the cause."
            for name in dict.fromkeys(self._failing.values())
        ]

    def later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        """Call back after a delay, unless the timer is cancelled or the node has ended."""
        return self._loop.call_later(delay_ms / 1000, self._run, callback)

    def soon(self, callback: Callable[[], object]) -> None:
        """Call back once the current callback has returned.

        Callbacks run in the same pass of the loop, before any socket is served. If they take too
        long, as when one append wakes thousands of fetches, the rest are spread over later passes.
        They keep their order, but those that are queued after that point do not wait for them.
        """
        self._ready.append(callback)
        if not self._draining:
            self._plan_drain()

    def last(self, callback: Callable[[], object]) -> None:
        """Like `soon`, but call back after those of `soon` that run in this pass."""
        self._last.append(callback)
        if not self._draining:
            self._plan_drain()

    def serve(self, event: Callable[[], None]) -> None:
        """Handle a socket's event, and then at once run whatever it has queued with `soon`.

        A fetch that a Produce has woken is thus answered without waiting for another pass of the
        loop, and before the producer is. That takes 4% off the latency from end to end.
        """
        was_draining = self._draining
        self._draining = True
        try:
            event()
        finally:
            if self._ready:
                self._run_ready(self._loop.time() + _IN_A_ROW_S)
            self._draining = was_draining
            if (self._last or self._overflow) and not was_draining:
                self._plan_drain()

    async def close(self) -> None:
        """Cancel everything, and wait for the tasks to end."""
        self._closed = True
        others = [task for task in self._running if task is not asyncio.current_task()]
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _until_done(self, name: str, work: Callable[[], Awaitable[object] | None]) -> None:
        """Run `work` until it returns. Pause after a fault, and longer after each further one."""
        task = asyncio.current_task()
        assert task
        pause_ms = 0
        recovery: Timer | None = None
        try:
            while True:
                try:
                    if (rest := work()) is not None:
                        await rest
                    return
                except (Exception, asyncio.CancelledError) as error:
                    # A future that someone else has cancelled raises CancelledError too.
                    if task.cancelling():
                        raise
                    self.on_fault(error)
                finally:
                    if recovery:
                        recovery.cancel()
                again = task in self._failing
                pause_ms = min(2 * pause_ms, _LONGEST_PAUSE_MS) if again else _FIRST_PAUSE_MS
                self._failing[task] = name
                await asyncio.sleep(pause_ms / 1000)
                recovery = self.later(RECOVERED_AFTER_MS, lambda: self._failing.pop(task))
        finally:
            self._failing.pop(task, None)

    def _plan_drain(self) -> None:
        self._draining = True
        self._loop.call_soon(self._drain)

    def _drain(self) -> None:
        if self._overflow:
            self._run_overflow()
        if self._ready:
            self._run_ready(self._loop.time() + _IN_A_ROW_S)
        last = self._last
        while last:  # each follows from work that this pass or the one before had time for
            self._run(last.popleft())
        self._draining = False
        if self._overflow or self._ready:
            self._plan_drain()

    def _run_ready(self, end_s: float) -> None:
        """Run what `soon` has queued until a given time, and leave the rest to later passes."""
        ready, left = self._ready, MAX_IN_A_ROW
        while ready:
            self._run(ready.popleft())
            left -= 1
            if ready and (not left or self._loop.time() >= end_s):
                self._overflow += ready
                ready.clear()

    def _run_overflow(self) -> None:
        """Run some of what earlier passes have left, ahead of what is in `_ready`."""
        end_s = self._loop.time() + _IN_A_ROW_S
        for _ in range(min(len(self._overflow), MAX_IN_A_ROW)):
            self._run(self._overflow.popleft())
            if self._loop.time() >= end_s:
                break

    def _run(self, callback: Callable[[], object]) -> None:
        if self._closed:
            return
        try:
            callback()
        except (Exception, asyncio.CancelledError) as error:  # as from a future's result()
            self.on_fault(error)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if task.cancelled():
            # The task keeps its CancelledError until it is asked for it. That error's traceback
            # leads back to the task, and such a cycle would keep all that the work has used.
            with suppress(asyncio.CancelledError):
                task.result()
        elif error := task.exception():
            self.on_fault(error)
