"""The last flush of a directory's logs, at a clean stop.

It takes each log through a round of its flusher, but thousands of them in step: all write their
files, then all are synced, then all rename theirs. That saves each log its trips to a thread, and
lets the system write the many small files together.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from host import Host
from host.time_slice import TimeSlice, in_slices
from protocol.errors import KafkaError
from storage.log.flusher import FlushRound, LogChangedError
from storage.log.log import Log

_LOGS_IN_STEP = 10_000  # this bounds the memory for their rounds
_THREADS = 4
# For fewer paths it is not worth waiting for what other programs have written to the same disk.
_WRITE_BACK_PATHS = 500
# For how long a stop waits for truncations and repairs, whose helper processes may be stuck.
CHANGES_TIMEOUT_MS = 15_000

logger = logging.getLogger(__name__)


class LastFlush:
    def __init__(self, host: Host, directory: str) -> None:
        self.is_complete = True  # false once any log could not be flushed
        self._host = host
        self._directory = directory
        self._time_slice = TimeSlice(host.clock)

    async def run(self, logs: list[Log]) -> None:
        """Appends must have ended. Raises OSError if a sync fails."""
        await self._end_changes([log for log in logs if log.local.changes.pending])
        for at in range(0, len(logs), _LOGS_IN_STEP):
            await self._flush(logs[at : at + _LOGS_IN_STEP])

    async def _end_changes(self, logs: list[Log]) -> None:
        """Wait for the logs' changes. A log that takes too long is left as a crash would."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CHANGES_TIMEOUT_MS / 1000):
                for log in logs:
                    await log.local.changes.finished()
                return
        async for log in in_slices(self._host.clock, logs):
            if log.local.changes.pending:
                logger.warning(
                    "The truncation or repair of %s has not ended, so the stop does not count as "
                    "clean, and the next start recovers that log",
                    log.partition,
                )
                log.close()
        for log in logs:
            await log.local.changes.finished()  # so that no helper writes once the lock is gone

    async def _flush(self, logs: list[Log]) -> None:
        clock, disk, time_slice = self._host.clock, self._host.disk, self._time_slice
        written: list[tuple[Log, FlushRound]] = []
        paths = []
        for log in logs:
            with self._using(log):
                await time_slice.finish(log.local.check_names())
                if flush := await log.flusher.begin_last_round(time_slice):
                    written.append((log, flush))
                    paths += flush.paths
            await time_slice.pause_if_over()
        if not written:
            return
        await self._sync(disk.sync, paths)
        for log, flush in written:
            with self._using(log):
                await log.flusher.rename_files(flush, time_slice)
            await time_slice.pause_if_over()
        folders = [self._directory, *(log.local.folder for log, _ in written)]
        await self._sync(disk.sync_directory, folders)
        async for log, flush in in_slices(clock, written):
            with self._using(log):
                log.flusher.end_round(flush)

    @contextmanager
    def _using(self, log: Log) -> Iterator[None]:
        """Carry on with the others if one log fails, since a flushed log needs no recovery."""
        try:
            yield
        except OSError as error:
            log.local.fail(error, fatal=True)
            self.is_complete = False
        except (KafkaError, LogChangedError):
            self.is_complete = False

    async def _sync(self, sync: Callable[[str], None], paths: list[str]) -> None:
        """Each path still gets its own fsync, which alone promises anything and reports errors."""
        host = self._host
        if len(paths) >= _WRITE_BACK_PATHS:
            await host.blocking(partial(host.disk.write_back, self._directory))

        def sync_each(share: list[str]) -> None:
            for path in share:
                sync(path)

        shares = filter(None, (paths[first::_THREADS] for first in range(_THREADS)))
        syncs = (host.blocking(partial(sync_each, share)) for share in shares)
        for error in filter(None, await asyncio.gather(*syncs, return_exceptions=True)):
            raise error
