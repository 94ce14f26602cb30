"""The machine's helper processes, as `host.helpers.Helpers`. The methods are described there.

`process` is the node's end of one helper, `worker` is the program that a helper runs, and
`messages` is what the two say to each other.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

from host.disk import Disk
from host.tasks import Tasks

if TYPE_CHECKING:
    from host.real.helpers.process import HelperProcess

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

IDLE_MS = 10_000  # for how long a helper waits for another job
MOST_CORES = 8  # more jobs than this would only compete for the disk


class RealHelpers:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self.cores = min(_usable_cores(), MOST_CORES)
        self._free_cores = asyncio.Semaphore(self.cores)
        self._idle: dict[asyncio.Task[None], HelperProcess] = {}  # by the task that times it

    async def run(self, job: Callable[[Disk, *Arguments], T], *arguments: *Arguments) -> T:
        async with self._free_cores, self._process() as process:
            result: T = await process.run(job, arguments)
            return result

    @asynccontextmanager
    async def steps(
        self, job: Callable[[Disk, *Arguments], Iterator[T]], *arguments: *Arguments
    ) -> AsyncIterator[AsyncIterator[T]]:
        async with self._process() as process:
            yield process.steps(job, arguments)

    @asynccontextmanager
    async def _process(self) -> AsyncIterator["HelperProcess"]:
        """Lend a process for one job. It is kept for another only if that job came to its end."""
        from host.real.helpers.process import HelperProcess  # an idle node saves its memory

        process = self._take_idle() or HelperProcess()
        try:
            yield process
        finally:
            if process.has_job:
                await process.kill()
            else:
                # The task is also cancelled when the node ends, and so the process ends too.
                timer = self._tasks.spawn(asyncio.sleep(IDLE_MS / 1000))
                timer.add_done_callback(self._dismiss)
                self._idle[timer] = process

    def _take_idle(self) -> "HelperProcess | None":
        """Take the helper that worked last, so that the others reach the end of their wait."""
        while self._idle:
            timer, process = self._idle.popitem()
            timer.cancel()
            if process.is_alive():
                return process
            process.dismiss()
        return None

    def _dismiss(self, timer: asyncio.Task[None]) -> None:
        if process := self._idle.pop(timer, None):
            process.dismiss()


def _usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
