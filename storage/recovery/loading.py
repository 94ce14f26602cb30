"""Loads a start's logs off the loop. Kafka does this with its recovery threads.

A thread opens one log after another, and checks what little a crash may have left in doubt. So a
clean or small start needs no other process. The logs with more to check are left to helper
processes, one for each core.

That thread runs Python and uses open files, which no other does. It may, because until the logs
are loaded the loop only answers /health, and has no file open.
"""

import asyncio
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

from host import Host
from host.helpers import HelperDiedError
from host.threads import on_thread
from storage.errors import DirectoryError
from storage.recovery.loader import Checkpointed, LoadedLog, LongCheckError, load_log
from storage.recovery.progress import LoadProgress, ReplayedBytes

logger = logging.getLogger(__name__)

# The thread checks so many bytes in all, and after that only logs that are quicker to check than
# to send back from a helper.
THREAD_BYTES = 4 << 20
SMALL_LOG_BYTES = 32 << 10

_TRIP_BYTES = 1 << 20  # a trip to the thread ends after so many bytes or steps, so a stop is prompt
_TRIP_STEPS = 200
_ATTEMPTS = 3


@dataclass(eq=False, repr=False)
class DirectoryLoad:
    """The folders of one log directory, and what has come of loading them."""

    folders: dict[str, Checkpointed]
    loaded: dict[str, LoadedLog] = field(default_factory=dict)
    failure: OSError | None = None  # after this, the rest of its folders are left alone


@dataclass(eq=False, repr=False)
class _LongCheck:
    directory: DirectoryLoad
    folder: str
    size_bytes: int


class LogLoading:
    def __init__(self, host: Host, index_interval_bytes: int, progress: LoadProgress) -> None:
        self._host = host
        self._interval_bytes = index_interval_bytes
        self._progress = progress
        self._long_checks: list[_LongCheck] = []

    async def run(self, directories: list[DirectoryLoad]) -> None:
        """Fill in each directory's `loaded` or `failure`. Raises DirectoryError."""
        self._progress.total_logs = sum(len(each.folders) for each in directories)
        steps = self._load_quick_logs(directories)
        while self._progress.total_logs and await on_thread(self._host, lambda: _trip(steps)):
            pass
        self._long_checks.sort(key=lambda check: check.size_bytes)  # the last is taken first
        count = min(self._host.helpers.cores, len(self._long_checks))
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(count):
                    group.create_task(self._run_long_checks())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._progress.total_logs = self._progress.loaded_logs

    def _load_quick_logs(self, directories: list[DirectoryLoad]) -> Iterator[int]:
        for directory in directories:
            try:
                for folder in directory.folders:
                    yield from self._load_if_quick(directory, folder)
            except OSError as error:
                directory.failure = error

    def _load_if_quick(self, directory: DirectoryLoad, folder: str) -> Iterator[int]:
        progress, saved = self._progress, directory.folders[folder]
        most_bytes = max(THREAD_BYTES - progress.checked_bytes, SMALL_LOG_BYTES)
        steps = load_log(self._host.disk, folder, saved, self._interval_bytes, most_bytes)
        try:
            while True:
                if not isinstance(size_bytes := next(steps), ReplayedBytes):
                    progress.total_bytes += size_bytes
                    progress.checked_bytes += size_bytes
                yield size_bytes
        except StopIteration as end:
            directory.loaded[folder] = end.value
            progress.loaded_logs += 1
        except LongCheckError as error:
            self._long_checks.append(_LongCheck(directory, folder, error.size_bytes))
            progress.total_bytes += error.size_bytes

    async def _run_long_checks(self) -> None:
        while self._long_checks:
            directory = (check := self._long_checks.pop()).directory
            try:
                if not directory.failure:
                    directory.loaded[check.folder] = await self._load_in_a_helper(check)
                    self._progress.loaded_logs += 1
            except OSError as error:
                directory.failure = directory.failure or error

    async def _load_in_a_helper(self, check: _LongCheck) -> LoadedLog:
        """A helper's death is to the log like a crash during a start, so it just begins again."""
        from storage.recovery.transfer import LogReceiver, load_and_send  # it loads pickle

        host, progress, folder = self._host, self._progress, check.folder
        arguments = folder, check.directory.folders[folder], self._interval_bytes
        for attempt in range(1, _ATTEMPTS + 1):
            receiver, checked_bytes = LogReceiver(host.disk), 0
            try:
                async with host.helpers.steps(load_and_send, *arguments) as steps:
                    async for step in steps:
                        if isinstance(step, ReplayedBytes):
                            progress.replayed_bytes += step
                        elif isinstance(step, int):
                            checked_bytes += step
                            progress.checked_bytes += step
                        else:
                            receiver.take(step)
            except HelperDiedError as error:
                progress.checked_bytes -= checked_bytes
                if attempt == _ATTEMPTS:
                    raise DirectoryError(
                        f"Cannot recover {folder}, in {attempt} attempts. {error} Nothing is lost: "
                        "see that the machine has free memory, and start again."
                    ) from error
                logger.warning("%s The recovery of %s begins again", error, folder)
            else:
                break
        progress.checked_bytes += check.size_bytes - checked_bytes
        return receiver.loaded


def _trip(steps: Iterator[int]) -> bool:
    """Take some of the steps. Returns whether any may be left."""
    trip_bytes = 0
    for count, size_bytes in enumerate(steps, 1):
        trip_bytes += size_bytes
        if count >= _TRIP_STEPS or trip_bytes >= _TRIP_BYTES:
            return True
    return False
