"""Helper processes, for Python work that is long by nature, such as compacting or checking a log.

A thread would not do: while it runs Python, the loop waits up to 5 ms at each system call. A
process also lets a broker use another core.

A job is a function at the top level of a module, whose first parameter is a `Disk`:

    count = await host.helpers.run(count_batches, path)

    async with host.helpers.steps(check_segments, paths) as steps:   # a generator function
        async for checked_bytes in steps:
            ...

Arguments, results and exceptions are copied, so a job shares nothing with the loop but the files.
It may log, and may use those methods of the disk and its files that are not coroutines. A
memoryview arrives as bytes. A large one is not copied on the loop, so it must not change meanwhile.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar, TypeVarTuple

from host.disk import Disk

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class HelperDiedError(Exception):
    """A helper process could not start, or ended during its job, as when memory ran out.

    The job may have stopped at any point. Nothing is wrong with the disk, so it can be run again.
    """


class Helpers(Protocol):
    """A node's helper processes. They start on demand, end when idle, and end with the node.

    A caller that is cancelled, or leaves `steps` early, goes on only once its job has stopped for
    good. The job's `finally` blocks may not have run.
    """

    @property
    def cores(self) -> int:
        """How many jobs are worth running at once."""

    async def run(self, job: Callable[[Disk, *Arguments], T], *arguments: *Arguments) -> T:
        """Return what a job returns. Only `cores` of these run at once, and the others wait."""

    def steps(
        self, job: Callable[[Disk, *Arguments], Iterator[T]], *arguments: *Arguments
    ) -> AbstractAsyncContextManager[AsyncIterator[T]]:
        """Give what a job yields. After each value it stands still until the next is asked for.

        This suits work that reports progress, is throttled, or has a result too large to take in
        one turn of the loop. It gets a process at once, so that slow work keeps nobody waiting.
        """
