"""Helper processes for the simulation: a job runs in this process, on the node's simulated disk.

Its arguments, results and exceptions are copied as between real processes. Each step takes as long
as a thread's work, so the node does other things between two steps, and may crash there.
"""

from contextlib import asynccontextmanager, suppress

from host.helpers import HelperDiedError
from host.real.helpers import messages

_END = object()


def _copy(value):
    return messages.decode(b"".join(messages.encode(value))[messages.LENGTH.size :])


class SimulatedHelpers:
    cores = 2

    def __init__(self, disk, blocking):
        self.jobs = []  # the name of each job that was begun
        self.steps_until_death = None  # set this to kill the helper that takes a later step
        self._disk = disk
        self._blocking = blocking

    async def run(self, job, *arguments):
        def one_step(disk, *arguments):
            yield job(disk, *arguments)

        async with self._steps(_copy(job), one_step, arguments) as steps:
            [result] = [value async for value in steps]
            return result

    def steps(self, job, *arguments):
        return self._steps(_copy(job), job, arguments)

    @asynccontextmanager
    async def _steps(self, job, generate, arguments):
        self.jobs.append(job.__name__)
        disk = self._disk and self._disk.for_a_helper()
        running = generate(disk, *_copy(arguments))
        is_stopped = False

        def step():
            if is_stopped:
                return _END
            self._die_if_due()
            try:
                value = next(running, _END)
            except Exception as error:
                raise _copy(error).with_traceback(error.__traceback__) from None
            return value if value is _END else _copy(value)

        async def values():
            while (value := await self._blocking(step)) is not _END:
                yield value

        try:
            yield values()
        finally:
            is_stopped = True
            if disk:
                disk.unmount()
            with suppress(OSError):
                running.close()

    def _die_if_due(self):
        if self.steps_until_death == 0:
            self.steps_until_death = None
            raise HelperDiedError("The helper process was ended by the simulation.")
        if self.steps_until_death:
            self.steps_until_death -= 1
