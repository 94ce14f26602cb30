"""A log as files: its folder, its list of segments, and what follows when the disk fails.

Kafka's class is LocalLog. It knows nothing of producers, leader epochs or the high watermark. A
disk failure takes the log's whole directory offline, and reaches callers as KAFKA_STORAGE_ERROR.

Work that waits for the disk can find the log changed when it resumes. It notes `version` before
the wait, and compares it afterwards. `changes` says whether a change is still under way.
"""

import asyncio
import errno
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import islice
from typing import Protocol, TypeVar

from host import Host
from host.disk import ColdReadError
from host.time_slice import Steps, start_steps
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from storage import files
from storage.config import LogConfig
from storage.log.changes import LogChanges
from storage.segment.index import TIME_ENTRY
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment
from storage.segment.segments import LogSegments
from storage.shared_flushes import SharedFlushes

# How often appends check the active segment's name. Doing so before every append would add about
# a tenth to the cost of a small request.
_NAME_CHECK_INTERVAL_MS = 100
_SEGMENTS_PER_STEP = 200
_LARGE_FILE_BYTES = 1 << 20  # a larger file is not removed on the loop

LONGEST_HELPER_PAUSE_MS = 10_000  # between two attempts at a job whose helper has died

T = TypeVar("T")


class ParentDirectory(Protocol):
    """What a log needs of the directory that holds it. LogDirectory describes each member."""

    path: str
    flush_slots: asyncio.Semaphore
    shared_flushes: SharedFlushes
    folders_created: int
    folders_synced: int

    def fail(self, error: OSError) -> None: ...
    def check_present(self) -> None: ...
    def note_change(self) -> None: ...
    def note_folders_synced(self, count: int) -> None: ...
    def record_loss(self, folder: str | None, offset: int) -> None: ...
    async def correct_checkpoints(self, partition: TopicPartition) -> None: ...
    async def save_checkpoints(self) -> None: ...


class LocalLog:
    def __init__(
        self,
        host: Host,
        directory: ParentDirectory,
        partition: TopicPartition,
        segments: LogSegments,
    ) -> None:
        self.host = host
        self.directory = directory
        self.partition = partition
        self.folder = f"{directory.path}/{partition}"
        self.segments = segments
        self.closed = False
        self.version = 0  # rises whenever the log is truncated, repaired, moved or closed
        self.changes = LogChanges()
        self.in_repair: tuple[int, ...] = ()  # the base offsets of segments that may not be read
        self._jitter = host.random.random()  # this log's share of segment.jitter.ms
        self._untimed_since_ms = host.clock.now_ms()  # gives a segment without timestamps its age
        self._name_checked_ms = 0

    def configure(self, config: LogConfig) -> None:
        """Take up the limits at which a segment rolls. Call this before the first append."""
        jitter_ms = int(self._jitter * min(config.segment_jitter_ms, config.segment_ms))
        self._roll_ms = config.segment_ms - jitter_ms
        self._segment_bytes = config.segment_bytes
        self._max_index_entries = max(config.segment_index_bytes // TIME_ENTRY.size - 1, 1)

    # Adding and removing segments

    def fits(
        self, size_bytes: int, last_offset: int, timestamp: int, now_ms: int, batches: int = 1
    ) -> bool:
        """Whether the active segment may take such an append, or else the log has to roll."""
        segment = self.segments[-1]
        if segment.first_timestamp >= 0:
            age_ms = timestamp - segment.first_timestamp
        elif segment.size_bytes:
            age_ms = now_ms - self._untimed_since_ms
        else:
            age_ms, self._untimed_since_ms = 0, now_ms
        return (
            segment.size_bytes + size_bytes <= self._segment_bytes
            and age_ms <= self._roll_ms
            and last_offset - segment.base_offset <= MAX_RELATIVE_OFFSET
            and segment.offset_index.count + batches <= self._max_index_entries
        )

    def add_segment(self, base_offset: int) -> None:
        """Create an empty segment, and make it the active one."""
        self.segments.append(LogSegment(self.host.disk, self.folder, base_offset, create=True))
        self._untimed_since_ms = self.host.clock.now_ms()

    def replace_segments(self, old: list[LogSegment], new: LogSegment) -> None:
        """Put a cleaned or repaired segment, whose files are in place, where adjacent ones were."""
        first = self.segments.index(old[0])
        self.segments[first : first + len(old)] = [new]

    def retire_oldest(self) -> list[str]:
        """Take the oldest segment out of the log. Returns its files, for `delete_files`."""
        return self.segments.pop(0).retire()

    def retire_newest(self) -> list[str]:
        """Take the newest segment out of the log. Returns its files, for `delete_files`."""
        return self.segments.pop().retire()

    def remove_file(self, path: str) -> None:
        """Take a file's name away at once. A large one's space is freed off the loop."""
        disk = self.host.disk
        if disk.exists(path) and disk.size(path) > _LARGE_FILE_BYTES:
            disk.rename(path, path + files.DELETED)
            self.delete_later([path + files.DELETED])
        else:
            disk.remove(path)

    def delete_later(self, paths: list[str]) -> None:
        if paths:
            self.host.tasks.spawn(self.delete_files(paths))

    async def delete_files(self, paths: list[str]) -> None:
        """Remove the files of retired segments, off the loop."""
        disk, folder, version = self.host.disk, self.folder, self.version

        def remove() -> None:
            disk.sync_directory(folder)
            for path in paths:
                disk.remove(path)

        try:
            await self.host.blocking(remove)
        except OSError as error:
            if self.version == version:
                self.fail(error)

    # Changes that wait for the disk. `storage.log.changes` has the rules.

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Guard a step that must not stop halfway, and raise the version after it."""
        try:
            with self.guard(fatal=True):
                yield
        finally:
            self.raise_version()

    @asynccontextmanager
    async def using_a_helper(self) -> AsyncIterator[None]:
        """Guard a change's job. If the log closes, this ends the helper and raises KafkaError."""
        self.check_open()
        try:
            async with asyncio.timeout(None) as self.changes.helper_wait:
                yield
        except TimeoutError:
            self.check_open()
            raise
        finally:
            self.changes.helper_wait = None
        self.check_open()

    async def sync(self, paths: list[str], *, with_folder: bool = False) -> None:
        """Make files durable, and perhaps the names in the folder, in one trip to a thread."""
        disk, folder = self.host.disk, self.folder

        def sync_all() -> None:
            for path in paths:
                disk.sync(path)
            if with_folder:
                disk.sync_directory(folder)

        await self.host.blocking(sync_all)
        self.check_open()

    async def when_cached(self, work: Callable[[], T]) -> T:
        """Run `work` again and again, until all that it reads is in the page cache."""
        while True:
            self.check_open()
            try:
                return work()
            except ColdReadError as cold:
                await cold.warm()

    def raise_version(self) -> None:
        """Tell all work that is waiting for the disk that the segments are about to change."""
        self.version += 1

    def move_to(self, directory: ParentDirectory, folder: str) -> None:
        """Go on with the copies of the log's files that are in another folder."""
        self.directory, self.folder = directory, folder
        self.version += 1
        for segment in self.segments:
            segment.reopen(folder)

    # Noticing deleted files. An open file takes writes and fsyncs even after someone has deleted
    # it, and all of them are lost at the next start. So the active segment's name is checked after
    # each fsync and regularly before an append. All names are checked now and then, and at a stop.

    def check_writable(self, now_ms: int) -> None:
        """Raise KafkaError if the log is closed or truncating, or its active segment is gone."""
        if self.changes.is_truncating:
            raise self.truncating_error()
        if self.closed or not 0 <= now_ms - self._name_checked_ms < _NAME_CHECK_INTERVAL_MS:
            with self.guard():
                self.segments[-1].check_name()
            self._name_checked_ms = now_ms

    def check_names(self) -> Steps[None]:
        """Raise KafkaError if the log is closed, or any of its segments has been deleted."""
        offset = 0
        while True:
            with self.guard():
                some = list(islice(self.segments.since(offset), _SEGMENTS_PER_STEP))
                for segment in filter(self._is_settled, some):
                    segment.check_name()
            if len(some) < _SEGMENTS_PER_STEP:
                return
            offset = some[-1].base_offset
            yield

    def _is_settled(self, segment: LogSegment) -> bool:
        """Whether a segment's files are not being cut or replaced."""
        return not self.changes.is_truncating and segment.base_offset not in self.in_repair

    def _record_missing_segment(self) -> OSError | None:
        """If a segment is gone, record the loss for the next start, and name it in an error."""
        try:
            self.directory.check_present()
        except OSError as error:
            return error  # nothing may be written to a directory that is no longer this broker's
        if not (lost := next(filter(_is_gone, filter(self._is_settled, self.segments)), None)):
            return None
        path = self.folder
        with suppress(OSError):
            has_folder = self.host.disk.exists(self.folder)
            path = lost.file.path if has_folder else path
            self.directory.record_loss(self.folder if has_folder else None, lost.base_offset)
        return OSError(errno.ENOENT, f"{path} was deleted or replaced while the broker was running")

    # Failing and closing

    @contextmanager
    def guard(self, *, fatal: bool = False) -> Iterator[None]:
        """Refuse a closed log, and turn the OSErrors of a block into KafkaErrors, with `fail`."""
        if self.closed:
            raise self.closed_error()
        try:
            yield
        except OSError as error:
            raise self.fail(error, fatal=fatal) from error

    def fail(self, error: OSError, *, fatal: bool = False) -> KafkaError:
        """Take the directory offline if the disk is to blame, and return the error to raise.

        The disk is not to blame if the process is out of file descriptors, or if a file was closed
        or truncated under a reader. With `fatal` the directory goes offline even then, which is
        for work that must not stop halfway.
        """
        if error.errno == errno.ENOENT and not self.closed:
            error = self._record_missing_segment() or error
        is_harmless = error.errno in (errno.EBADF, errno.ESTALE) or files.lacks_descriptors(error)
        if not self.closed and (fatal or not is_harmless):
            self.directory.fail(error)
        message = f"The log of {self.partition} cannot be used: {error.strerror or error}."
        return KafkaError(Code.KAFKA_STORAGE_ERROR, message)

    def check_open(self) -> None:
        if self.closed:
            raise self.closed_error()

    def truncating_error(self) -> KafkaError:
        """Only a follower truncates, so a client does best to look for the leader."""
        return KafkaError(Code.NOT_LEADER_OR_FOLLOWER, f"{self.partition} is being truncated.")

    def closed_error(self) -> KafkaError:
        return self.fail(OSError(errno.EBADF, "it is closed or offline"))

    def mark_closed(self) -> None:
        """Refuse all further use. This is the part of `close` that cannot wait."""
        self.closed = True
        self.version += 1

    def close(self) -> None:
        """Let go of the files. Those of a very long log's older segments follow in time slices."""
        self.mark_closed()
        self.changes.cancel_tasks()
        if rest := start_steps(self.host.clock, _close_segments(self.segments[::-1])):
            self.host.tasks.spawn(rest)


def _close_segments(segments: list[LogSegment]) -> Steps[None]:
    for at, segment in enumerate(segments, 1):
        segment.close()
        if not at % _SEGMENTS_PER_STEP:
            yield


def _is_gone(segment: LogSegment) -> bool:
    try:
        segment.check_name()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
