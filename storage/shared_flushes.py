"""Syncs the newest records of many logs of one directory in one round.

Most flushes need just one fsync, of the log's active segment. A task and a trip to a thread for
each would cost more than the fsync. So all logs that ask while one round runs join the next, and a
few threads share out its files. Each file still gets an fsync of its own, and its own outcome.

Kafka syncs each log on the thread of the request that has appended to it.
"""

import asyncio
import errno
from collections import deque
from functools import partial
from typing import Protocol

from host import Host
from host.disk import PreparedSync

_LOGS_IN_A_ROUND = 64  # each holds a file descriptor until the round ends
_THREADS = 6
_FILES_FOR_A_THREAD = 2  # a trip to a thread costs about as much as a small fsync


class SharingFlusher(Protocol):
    """A log's `FlushScheduler`, which describes these methods."""

    def begin_shared_round(self) -> PreparedSync | None: ...
    def end_shared_round(self, error: OSError | None) -> None: ...


class SharedFlushes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._waiting: deque[SharingFlusher] = deque()
        self._is_running = False

    def add(self, flusher: SharingFlusher) -> None:
        """Have a log take part in a round that begins after this call."""
        self._waiting.append(flusher)
        if not self._is_running:
            self._is_running = True
            self._host.tasks.spawn(self._run())

    async def _run(self) -> None:
        try:
            while self._waiting:
                await self._round()
        finally:
            self._is_running = False

    async def _round(self) -> None:
        count = min(len(self._waiting), _LOGS_IN_A_ROUND)
        flushers = [self._waiting.popleft() for _ in range(count)]
        syncs = {each: sync for each in flushers if (sync := each.begin_shared_round())}
        if not syncs:
            await asyncio.sleep(0)  # thousands may be waiting, of which none needs the round
            return
        try:
            errors = await self._sync(list(syncs.values()))
        except Exception as fault:
            self._host.tasks.on_fault(fault)
            errors = dict.fromkeys(syncs.values(), interrupted_flush())
        for flusher, sync in syncs.items():
            flusher.end_shared_round(errors.get(sync))

    async def _sync(self, syncs: list[PreparedSync]) -> dict[PreparedSync, OSError]:
        """Return the errors of those that have failed."""
        errors: dict[PreparedSync, OSError] = {}
        threads = min(-(-len(syncs) // _FILES_FOR_A_THREAD), _THREADS)
        shares = [syncs[first::threads] for first in range(threads)]
        trips = [self._host.blocking(partial(_sync_each, share, errors)) for share in shares]
        # Gathering a single trip would take three more passes of the loop.
        await (trips[0] if len(trips) == 1 else asyncio.gather(*trips))
        return errors


def interrupted_flush() -> OSError:
    """After a bug of ours nobody knows what is durable, so it counts as a failure of the disk."""
    return OSError(errno.EIO, "an internal error has interrupted a flush")


def _sync_each(syncs: list[PreparedSync], errors: dict[PreparedSync, OSError]) -> None:
    for sync in syncs:
        try:
            sync()
        except OSError as error:
            errors[sync] = error
