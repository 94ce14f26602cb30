"""Moves a log to another directory while it is in use, for AlterReplicaLogDirs (KIP-113).

Its files are copied into a `-future` folder, off the loop, until little is left to copy. The rest,
and the switch, happen in one step on the loop. The topic id is copied last, and marks the copy as
complete. Only then is the original renamed to `-delete`, so a crash leaves at least one whole log.
Kafka's ReplicaAlterLogDirsThread copies batches instead of files, into a folder of the same name.
"""

import logging
from contextlib import closing

from protocol.errors import Code, KafkaError
from storage import files
from storage.directories.directory import LogDirectory
from storage.files import OffsetFile
from storage.log import leader_epochs
from storage.log.log import Log
from storage.partition_files import render_topic_id
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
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
        self._complete = False  # from then on the copy may be the only one
        self._copied: dict[LogSegment, int] = {}  # how many bytes of each segment are copied
        self._finished: set[LogSegment] = set()  # those that are copied whole, with their indexes

    @property
    def size_bytes(self) -> int:
        return sum(self._copied.values())

    @property
    def offset_lag(self) -> int:
        """At most how many offsets are still to copy."""
        end_offset = self.log.offsets.log_end_offset
        behind = (s for s in self.log.segments if self._copied.get(s, 0) < s.size_bytes)
        return end_offset - next((segment.base_offset for segment in behind), end_offset)

    @property
    def _wanted(self) -> bool:
        return not (self._cancelled or self.log.closed or self.target.failure)

    def cancel(self) -> None:
        self._cancelled = True

    async def run(self) -> None:
        """Copy and switch. After a failure or a cancellation, the log stays where it was."""
        try:
            self._disk.make_directory(self._folder)
            for _ in range(_MOST_PASSES):
                if not self._wanted or await self._copy_pass() <= _CHUNK_BYTES:
                    break
            if self._wanted:
                if self._disk.exists(home := f"{self.target.path}/{self.log.partition}"):
                    raise KafkaError(Code.KAFKA_STORAGE_ERROR, files.folder_taken(home))
                self._complete_copy()
                self._switch()
                return
        except (OSError, KafkaError) as error:
            # The source's failures come as KafkaErrors, so an OSError is the target's.
            if isinstance(error, OSError) and not files.lacks_descriptors(error):
                self.target.fail(error)
            logger.error("Cannot move %s to %s: %s", self.log.partition, self.target.path, error)
        if not self.target.failure and not self._complete:
            self.target.delete_later(self._folder)

    def _forget_outdated(self) -> None:
        """Remove the copies of segments that have since been truncated, compacted or deleted."""
        alive = set(self.log.segments) if self._local.version == self._version else set()
        self._version = self._local.version
        for segment in [segment for segment in self._copied if segment not in alive]:
            del self._copied[segment]
            self._finished.discard(segment)
            for kind in files.SEGMENT_KINDS:
                self._disk.remove(self._path(segment, kind))

    def _is_current(self, segment: LogSegment) -> bool:
        is_unchanged = self._local.version == self._version and segment in self.log.segments
        return self._wanted and is_unchanged

    async def _copy_pass(self) -> int:
        """Copy what the log holds now. Returns how many bytes it has gained meanwhile."""
        self._forget_outdated()
        for segment in list(self.log.segments):
            if segment not in self._finished and self._is_current(segment):
                await self._copy_segment(segment)
        self._forget_outdated()
        return self.log.size_bytes - self.size_bytes

    async def _copy_segment(self, segment: LogSegment) -> None:
        is_active, size = segment is self.log.segments[-1], segment.size_bytes
        with closing(self._disk.open(self._path(segment, files.LOG), create=True)) as copy:
            for position in range(self._copied.setdefault(segment, 0), size, _CHUNK_BYTES):
                if not self._is_current(segment):
                    return
                with self._local.guard():
                    data = await segment.file.load(position, min(_CHUNK_BYTES, size - position))
                await copy.store(position, data)
                self._copied[segment] = position + len(data)
            await copy.sync()
        if not is_active and self._is_current(segment):
            paths = self._copy_indexes(segment)
            await self.log.host.blocking(lambda: self._sync(paths))
            self._finished.add(segment)

    def _copy_indexes(self, segment: LogSegment) -> list[str]:
        with self._local.guard():
            segment.write_indexes()
        kinds = files.SEGMENT_KINDS[1:]
        return self._copy_small([OffsetFile(segment.base_offset, kind).name for kind in kinds])

    def _copy_small(self, names: list[str]) -> list[str]:
        """Copy those of the named files that exist. Returns the paths of the copies."""
        with self._local.guard():
            sources = {name: f"{self._local.folder}/{name}" for name in names}
            contents = {n: self._disk.read(p) for n, p in sources.items() if self._disk.exists(p)}
        for name, data in contents.items():
            self._disk.write(f"{self._folder}/{name}", data)
        return [f"{self._folder}/{name}" for name in contents]

    def _complete_copy(self) -> None:
        """Copy all that is left and make it durable, holding up the loop so that nothing grows."""
        log, disk = self.log, self._disk
        self._forget_outdated()
        paths = []
        for segment in log.segments:
            if segment not in self._finished:
                paths += [self._copy_rest(segment), *self._copy_indexes(segment)]
        with self._local.guard():
            names = [name for name in disk.list(self._local.folder) if name.endswith(_SMALL_FILES)]
        self._sync(paths + self._copy_small(names))
        disk.sync_directory(self.target.path)
        disk.replace(f"{self._folder}/{files.EPOCHS}", leader_epochs.render(log.epochs.entries))
        disk.replace(f"{self._folder}/{files.TOPIC_ID}", render_topic_id(log.topic_id))
        self._complete = True

    def _copy_rest(self, segment: LogSegment) -> str:
        with closing(self._disk.open(self._path(segment, files.LOG), create=True)) as copy:
            for position in range(self._copied.get(segment, 0), segment.size_bytes, _CHUNK_BYTES):
                with self._local.guard():
                    data = segment.file.read(position, _CHUNK_BYTES)
                copy.write(position, data)
        return copy.path

    def _switch(self) -> None:
        """Make the copy the log. The original durably loses its name before the copy gets it."""
        log, local, source, target = self.log, self._local, self._source, self.target
        local.raise_version()
        target.save_checkpoints_now(log)
        with local.guard(fatal=True):
            for segment in log.segments:
                segment.close()
            original = source.set_apart(log.partition, "delete")
        target.take_over(log)
        try:
            self._disk.sync_directory(source.path)
        except OSError as error:
            source.fail(error)
        with local.guard(fatal=True):
            self._disk.rename(self._folder, local.folder)
            self._disk.sync_directory(target.path)
        for segment in log.segments:
            segment.reopen(local.folder)
        log.epochs.mark_saved(log.epochs.entries)
        source.delete_later(original)
        logger.info("Moved %s from %s to %s", log.partition, source.path, target.path)

    def _sync(self, paths: list[str]) -> None:
        for path in paths:
            self._disk.sync(path)

    def _path(self, segment: LogSegment, kind: str) -> str:
        return OffsetFile(segment.base_offset, kind).path(self._folder)
