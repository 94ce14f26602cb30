"""A thread for code that may block, such as a user's. One that never returns holds up nobody."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class TaskThread:
    """Runs calls in order. Unlike an executor's thread, it does not keep the process alive."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    async def __call__(self, work: Callable[[], T], /) -> T:
        """Cancelling does not stop the work."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        self._calls.put((work, outcome))
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        """The thread ends after the calls that it has been given."""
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
    thread = TaskThread("check")
    try:
        return await thread(work)
    finally:
        thread.close()
