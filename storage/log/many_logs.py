"""Runs the same work, which waits for the disk, on each of many logs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from host.time_slice import TimeSlice
from protocol.errors import KafkaError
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
