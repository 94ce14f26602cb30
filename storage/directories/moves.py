"""Moves a log to another directory while it is in use, for AlterReplicaLogDirs (KIP-113).

Its files are copied into a `-future` folder, off the loop, until little is left to copy. Then the
log's flushes are held back, so that its recovery point stands still while appends go on:

1. The copy is made durable beyond that point. Its topic id comes last, and marks it as complete.
2. In one turn of the loop, and with no fsync, the copy gets the last appends, the original is
   renamed to `-delete`, and the log goes on in the copy.
3. Once that rename is durable, the copy gets the partition's name, and flushes begin again.

So a crash leaves at least one whole log, and never two under the partition's name.
Kafka's ReplicaAlterLogDirsThread copies batches instead of files, into a folder of the same name.
"""

import asyncio
import logging
import posixpath
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

from host.disk import Buffer, Disk, File
from protocol.errors import Code, KafkaError
from storage import files
from storage.directories.directory import LogDirectory
from storage.files import OffsetFile
from storage.log import leader_epochs
from storage.log.changes import LogChange
from storage.log.log import Log
from storage.partition_files import render_topic_id
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 8 << 20
_LAST_BYTES = 1 << 20  # so much may be left for the loop to copy
_MOST_PASSES = 20  # after so many, a log that grows as fast as it is copied is switched anyway
_SMALL_FILES = (files.SNAPSHOT, ".damaged", files.DAMAGE, files.START_OFFSET, files.TXN_CHECKSUMS)


class LogMove:
    def __init__(self, log: Log, source: LogDirectory, target: LogDirectory) -> None:
        self.log, self._local, self._disk = log, log.local, log.host.disk
        self._source, self.target = source, target
        name = files.folder_name(log.partition, "future", log.host.new_uuid())
        self._folder = f"{target.path}/{name}"
        self._version = log.local.version
        self._cancelled = False
        self._is_ending = False  # whether it has its turn among the log's changes
        self._switched = False  # from then on the copy may be the only one
        # How many bytes of each segment's files are copied, by their kinds. They only ever grow.
        self._copied: dict[LogSegment, dict[str, int]] = {}
        self._finished: set[LogSegment] = set()  # those that are copied whole, and durably

    @property
    def size_bytes(self) -> int:
        return sum(map(self._copied_bytes, self._copied))

    @property
    def offset_lag(self) -> int:
        """At most how many offsets are still to copy."""
        end_offset = self.log.offsets.log_end_offset
        behind = (s for s in self.log.segments if self._copied_bytes(s) < s.size_bytes)
        return end_offset - next((segment.base_offset for segment in behind), end_offset)

    def _copied_bytes(self, segment: LogSegment, kind: str = files.LOG) -> int:
        return self._copied.get(segment, {}).get(kind, 0)

    @property
    def _wanted(self) -> bool:
        return not (self._cancelled or self.log.closed or self.target.failure)

    def cancel(self) -> None:
        self._cancelled = True

    async def run(self, copy_slots: asyncio.Semaphore) -> None:
        """Copy and switch. After a failure or a cancellation, the log stays where it was."""
        if await self._attempt(partial(self._copy, copy_slots)):
            await self._end_move()
        if not self.target.failure and not self._switched:
            self.target.delete_later(self._folder)

    async def _attempt(self, steps: Callable[[], Awaitable[None]]) -> bool:
        try:
            await steps()
            return True
        except (OSError, KafkaError) as error:
            # The source's failures come as KafkaErrors, so an OSError is the target's.
            if isinstance(error, OSError) and not files.lacks_descriptors(error):
                self.target.fail(error)
            logger.error("Cannot move %s to %s: %s", self.log.partition, self.target.path, error)
            return False

    # Copying

    async def _copy(self, copy_slots: asyncio.Semaphore) -> None:
        self._disk.make_directory(self._folder)  # by which a start knows of a move that has to wait
        async with copy_slots:
            await self._catch_up(durably=True)

    async def _catch_up(self, *, durably: bool) -> None:
        for _ in range(_MOST_PASSES):
            if not self._wanted or await self._copy_pass(durably) <= _LAST_BYTES:
                return

    async def _copy_pass(self, durably: bool) -> int:
        """Copy what the log holds now. Returns how many bytes it has gained meanwhile."""
        if not self._is_ending:
            await self._local.changes.finished()
        await self._forget_outdated()
        for segment in list(self.log.segments):
            if segment not in self._finished:
                await self._copy_segment(segment, durably)
        await self._forget_outdated()
        return self.log.size_bytes - self.size_bytes

    async def _forget_outdated(self) -> None:
        """Remove the copies of segments that have since been truncated, compacted or deleted."""
        while paths := self._outdated_paths():
            await self.log.host.blocking(partial(_remove_all, self._disk, paths))

    def _outdated_paths(self) -> list[str]:
        alive = set(self.log.segments) if self._local.version == self._version else set()
        self._version, paths = self._local.version, []
        for segment in [segment for segment in self._copied if segment not in alive]:
            del self._copied[segment]
            self._finished.discard(segment)
            paths += [self._path(segment, kind) for kind in files.SEGMENT_KINDS]
        return paths

    def _is_current(self, segment: LogSegment) -> bool:
        local, in_its_place = self._local, next(self.log.segments.since(segment.base_offset))
        is_unchanged = local.version == self._version and in_its_place is segment
        return self._wanted and is_unchanged and (self._is_ending or not local.changes.pending)

    def _files_of(self, segment: LogSegment) -> list[tuple[str, File, int]]:
        """The kind and the size of each of a segment's files, which are brought up to date."""
        with self._local.guard():
            indexes = segment.write_indexes()
            kinds = (posixpath.splitext(file.path)[1] for file in indexes)
            sizes = (file.size() for file in indexes)
            found = zip(kinds, indexes, sizes, strict=True)
            return [(files.LOG, segment.file, segment.size_bytes), *found]

    async def _copy_segment(self, segment: LogSegment, durably: bool) -> None:
        if not self._is_current(segment):
            return
        is_active, copied = segment is self.log.segments[-1], self._copied.setdefault(segment, {})
        for kind, file, size in self._files_of(segment):
            with closing(self._disk.open(self._path(segment, kind), create=True)) as copy:
                for position in range(copied.setdefault(kind, 0), size, _CHUNK_BYTES):
                    if not self._is_current(segment):
                        return
                    with self._local.guard():
                        data = await file.load(position, min(_CHUNK_BYTES, size - position))
                    await copy.store(position, data)
                    copied[kind] = position + len(data)
                if durably:
                    await copy.sync()
        if durably and not is_active and self._is_current(segment):
            self._finished.add(segment)

    # The end of the move

    async def _end_move(self) -> None:
        """Take the three steps in the log's turn. A cancellation waits for them to end or stop."""
        changes = self._local.changes
        await changes.finished()
        if not self._wanted:
            return
        change = changes.add(LogChange())
        ending = self.log.host.tasks.spawn(self._attempt(self._take_last_steps))
        try:
            await asyncio.shield(ending)
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.gather(ending, return_exceptions=True)
            raise
        finally:
            self.target.arriving.pop(self.log.partition, None)
            changes.end(change)

    async def _take_last_steps(self) -> None:
        local, self._is_ending = self._local, True
        is_current = local.version == self._version
        local.raise_version()
        if is_current:
            self._version = local.version  # the copies stay right, as nothing else has changed
        local.changes.hold_flushes(True)
        await self._copy_pass(durably=True)
        if not self._wanted:
            return
        epochs, topic_id = list(self.log.epochs.entries), self.log.topic_id
        await self._complete_copy(epochs, topic_id)
        await self._catch_up(durably=False)
        with local.guard():
            rest = await local.when_cached(self._read_rest)
        if not self._wanted or self.log.topic_id != topic_id:
            return
        if self._disk.exists(home := f"{self.target.path}/{self.log.partition}"):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, files.folder_taken(home))
        for path, position, data in rest:
            with closing(self._disk.open(path, create=True)) as copy:
                copy.write(position, data)
        self.log.epochs.mark_saved(epochs)
        await self._switch(home)

    async def _complete_copy(self, epochs: list[tuple[int, int]], topic_id: bytes) -> None:
        """Durably give the copy its small files, and its directory's checkpoints its offsets."""
        disk, blocking, source = self._disk, self.log.host.blocking, self._local.folder
        with self._local.guard():
            names = [name for name in disk.list(source) if name.endswith(_SMALL_FILES)]
        for name in names:
            with self._local.guard():
                data = await blocking(partial(disk.read, f"{source}/{name}"))
            await blocking(partial(_write_durably, disk, f"{self._folder}/{name}", data))

        def mark_complete() -> None:
            disk.sync_directory(self.target.path)
            disk.replace(f"{self._folder}/{files.EPOCHS}", leader_epochs.render(epochs))
            disk.replace(f"{self._folder}/{files.TOPIC_ID}", render_topic_id(topic_id))

        self.target.arriving[self.log.partition] = self.log
        await self.target.save_checkpoints()
        if self._wanted:
            await blocking(mark_complete)

    def _read_rest(self) -> list[tuple[str, int, Buffer]]:
        """The path, position and bytes of each write that the copy lacks. Raises ColdReadError."""
        rest = []
        for segment in self.log.segments:
            for kind, file, size in () if segment in self._finished else self._files_of(segment):
                position = self._copied_bytes(segment, kind)
                data = file.read_cached(position, size - position) if size > position else b""
                rest.append((self._path(segment, kind), position, data))
        return rest

    async def _switch(self, home: str) -> None:
        """Make the copy the log. The original durably loses its name before the copy gets it."""
        log, local, source, target = self.log, self._local, self._source, self.target
        self._switched = True
        with local.guard(fatal=True):
            for segment in log.segments:
                segment.close()
            original = source.set_apart(log.partition, "delete")
        target.take_over(log, self._folder)
        try:
            await log.host.blocking(partial(self._disk.sync_directory, source.path))
        except OSError as error:
            source.fail(error)
        with local.changing():
            for segment in log.segments:
                segment.close()
            self._disk.rename(self._folder, home)
            target.take_over(log, home)
            await log.host.blocking(partial(self._disk.sync_directory, target.path))
        source.delete_later(original)
        logger.info("Moved %s from %s to %s", log.partition, source.path, target.path)

    def _path(self, segment: LogSegment, kind: str) -> str:
        return OffsetFile(segment.base_offset, kind).path(self._folder)


def _write_durably(disk: Disk, path: str, data: bytes) -> None:
    disk.write(path, data)
    disk.sync(path)


def _remove_all(disk: Disk, paths: list[str]) -> None:
    for path in paths:
        disk.remove(path)
