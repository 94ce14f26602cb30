"""Work that waits for the disk, for many logs at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from host.time_slice import TimeSlice, in_slices
from protocol.errors import KafkaError
from storage.log.local_log import ParentDirectory
from storage.log.log import Log

_LOGS_AT_ONCE = 8  # enough to keep a disk busy, and few enough for one turn of the loop


async def for_each_log(logs: Sequence[Log], work: Callable[[Log], Awaitable[object]]) -> None:
    """It passes over a log that raises KafkaError, which has been closed or taken offline."""
    waiting = iter(logs)

    async def take_turns() -> None:
        time_slice = TimeSlice(logs[0].host.clock)
        for log in waiting:
            with suppress(KafkaError):
                await work(log)
            await time_slice.pause_if_over()

    await asyncio.gather(*(take_turns() for _ in range(min(len(logs), _LOGS_AT_ONCE))))


async def save_start_offsets(logs: Sequence[Log]) -> dict[Log, KafkaError]:
    """Like `Log.save_start_offset`, with one save for each directory. Returns the errors."""
    if not logs:
        return {}
    clock, errors = logs[0].host.clock, {}
    held: dict[ParentDirectory, list[Log]] = {}
    async for log in in_slices(clock, logs):
        await log.local.changes.finished()  # it may be moving to another directory
        held.setdefault(log.local.directory, []).append(log)
    for directory, its_logs in held.items():
        failure = None
        try:
            await directory.save_checkpoints()
        except OSError as error:
            failure = error
        async for log in in_slices(clock, its_logs):
            if failure or log.closed:
                errors[log] = log.local.fail(failure) if failure else log.local.closed_error()
    return errors
