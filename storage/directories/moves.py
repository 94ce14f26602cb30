"""Moves a log to another directory while it is in use.

Its files are copied into a `-future` directory, off the loop, until little is left to copy.
The rest, and the switch, happen in one step on the loop. The topic id is copied last and marks
the copy as complete; only then does the original become `-delete`.
"""

import logging
from contextlib import suppress

from protocol.errors import Code, KafkaError
from storage import files
from storage.directories.directory import LogDirectory
from storage.files import Numbered
from storage.log import leader_epochs
from storage.log.log import Log
from storage.recovery.loader import render_topic_id
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_MOST_PASSES = 20  # after so many, a log that grows as fast as it is copied is switched anyway


class LogMove:
    def __init__(self, log: Log, target: LogDirectory) -> None:
        self.log = log
        self.target = target
        self.cancelled = False
        self._disk = log.host.disk
        name = files.folder_name(log.partition, "future", log.host.new_uuid())
        self._folder = f"{target.path}/{name}"
        self._version = log.version
        self._complete = False  # from then on the copy may be the only one
        self._copied: dict[LogSegment, int] = {}  # how many bytes of each .log
        self._indexed: list[LogSegment] = []  # those whose indexes are copied too

    @property
    def size_bytes(self) -> int:
        return sum(self._copied.values())

    @property
    def offset_lag(self) -> int:
        """At most how many offsets are still to copy."""
        behind = (s for s in self.log.segments if self._copied.get(s, 0) < s.size_bytes)
        return self.log.offsets.log_end_offset - next(
            (s.base_offset for s in behind), self.log.offsets.log_end_offset
        )

    @property
    def _wanted(self) -> bool:
        return not (self.cancelled or self.log.closed or self.target.failure)

    async def run(self) -> None:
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
        except OSError as error:
            if not files.lacks_descriptors(error):
                self.target.fail(error)
            logger.error("Cannot move %s to %s: %s", self.log.partition, self.target.path, error)
        except KafkaError as error:
            logger.error("Cannot move %s to %s: %s", self.log.partition, self.target.path, error)
        if not self.target.failure and not self._complete:
            self.target.delete_later(self._folder)

    def _forget_outdated(self) -> None:
        """Remove the copies of segments that have since been cut, compacted or deleted."""
        alive = self.log.segments if self.log.version == self._version else []
        self._version = self.log.version
        for segment in [segment for segment in self._copied if segment not in alive]:
            del self._copied[segment]
            with suppress(ValueError):
                self._indexed.remove(segment)
            for kind in files.SEGMENT_KINDS:
                self._disk.remove(self._path(segment, kind))

    def _is_current(self, segment: LogSegment) -> bool:
        return self._wanted and self.log.version == self._version and segment in self.log.segments

    async def _copy_pass(self) -> int:
        """Copy what the log now holds. Returns how many bytes it has gained meanwhile."""
        self._forget_outdated()
        for segment in list(self.log.segments):
            if segment not in self._indexed and self._is_current(segment):
                await self._copy_segment(segment)
        self._forget_outdated()
        return self.log.size_bytes - self.size_bytes

    async def _copy_segment(self, segment: LogSegment) -> None:
        finished, size_bytes = segment is not self.log.segments[-1], segment.size_bytes
        copy = self._disk.open(self._path(segment, files.LOG), create=True)
        try:
            for position in range(self._copied.setdefault(segment, 0), size_bytes, _CHUNK_BYTES):
                if not self._is_current(segment):
                    return
                with self.log.guard():
                    data = await segment.file.load(
                        position, min(_CHUNK_BYTES, size_bytes - position)
                    )
                await copy.store(position, data)
                self._copied[segment] = position + len(data)
            await copy.sync()
        finally:
            copy.close()
        if finished and self._is_current(segment):
            paths = self._copy_indexes(segment)
            await self.log.host.blocking(lambda: self._sync(paths))
            self._indexed.append(segment)

    def _copy_indexes(self, segment: LogSegment) -> list[str]:
        with self.log.guard():
            segment.write_indexes()
        names = [Numbered(segment.base_offset, kind) for kind in files.SEGMENT_KINDS[1:]]
        return self._copy_small([name.path("")[1:] for name in names])

    def _copy_small(self, names: list[str]) -> list[str]:
        with self.log.guard():
            sources = {name: f"{self.log.folder}/{name}" for name in names}
            contents = {n: self._disk.read(p) for n, p in sources.items() if self._disk.exists(p)}
        for name, data in contents.items():
            self._disk.write(f"{self._folder}/{name}", data)
        return [f"{self._folder}/{name}" for name in contents]

    def _complete_copy(self) -> None:
        log, disk = self.log, self._disk
        self._forget_outdated()
        paths = []
        for segment in log.segments:
            if segment not in self._indexed:
                paths += [self._copy_rest(segment), *self._copy_indexes(segment)]
        kept = (files.SNAPSHOT, ".damaged", files.DAMAGE, files.START_OFFSET, files.ABORT_CHECKSUMS)
        with log.guard():
            names = [name for name in disk.list(log.folder) if name.endswith(kept)]
        paths += self._copy_small(names)
        self._sync(paths)
        disk.sync_directory(self.target.path)
        disk.replace(f"{self._folder}/{files.EPOCHS}", leader_epochs.render(log.epochs.entries))
        disk.replace(f"{self._folder}/{files.TOPIC_ID}", render_topic_id(log.topic_id))
        self._complete = True

    def _copy_rest(self, segment: LogSegment) -> str:
        copy = self._disk.open(self._path(segment, files.LOG), create=True)
        try:
            for position in range(self._copied.get(segment, 0), segment.size_bytes, _CHUNK_BYTES):
                with self.log.guard():
                    data = segment.file.read(position, _CHUNK_BYTES)
                copy.write(position, data)
        finally:
            copy.close()
        return copy.path

    def _switch(self) -> None:
        log, source, target = self.log, self.log.directory, self.target
        log.version += 1
        target.logs[log.partition] = log
        try:
            target.save_checkpoints_now()
        finally:
            del target.logs[log.partition]
        with log.guard(fatal=True):
            for segment in log.segments:
                segment.close()
            original = source.set_apart(log.partition, "delete")
        target.logs[log.partition] = log
        log.directory = target
        log.folder = log.snapshots.folder = f"{target.path}/{log.partition}"
        try:
            self._disk.sync_directory(source.path)
        except OSError as error:
            source.fail(error)
        with log.guard(fatal=True):
            self._disk.rename(self._folder, log.folder)
            self._disk.sync_directory(target.path)
        for segment in log.segments:
            segment.reopen(log.folder)
        log.epochs.saved = list(log.epochs.entries)
        source.delete_later(original)
        logger.info("Moved %s from %s to %s", log.partition, source.path, target.path)

    def _sync(self, paths: list[str]) -> None:
        for path in paths:
            self._disk.sync(path)

    def _path(self, segment: LogSegment, kind: str) -> str:
        return Numbered(segment.base_offset, kind).path(self._folder)
