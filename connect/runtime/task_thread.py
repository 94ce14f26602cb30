"""The thread on which one connector's or task's own code runs.

Plug-ins may block, and even hang, so each unit has a thread to itself. It is a daemon thread,
unlike an executor's, so that a plug-in that never returns cannot keep the process from ending.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class TaskThread:
    """Runs functions one after another. `await thread(work)` gives what `work` returns."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    async def __call__(self, work: Callable[[], T], /) -> T:
        """Run `work` on the thread. Cancelling the wait does not stop the work."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        self._calls.put((work, outcome))
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        """Let the thread end, once it has run what it has been given."""
        self._calls.put(None)

    def _run(self) -> None:
        for work, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(work())
            except BaseException as error:
                if isinstance(error, StopIteration) or not isinstance(error, Exception):
                    # These mean something else to asyncio: SystemExit would end the worker.
                    cause, error = error, RuntimeError(f"The code raised {error!r}")
                    error.__cause__ = cause
                outcome.set_exception(error)


async def off_the_loop(work: Callable[[], T]) -> T:
    """Run `work` on a new thread. This is for a single call that may run users' code."""
    thread = TaskThread("check")
    try:
        return await thread(work)
    finally:
        thread.close()
