"""One partition's log: segments in the order of their offsets, the last of them active.

    start_offset <= last_stable_offset <= high_watermark <= end_offset

Appends go to the page cache. What lies below `recovery_point` survives a power loss. A disk
failure takes the log's whole directory offline, and surfaces as KAFKA_STORAGE_ERROR.
"""

import errno
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar

from host.disk import ColdReadError, Region
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.records.batch import CONTROL, Header, stamp
from protocol.records.record import read_marker
from storage import files
from storage.config import LogConfig
from storage.errors import DamageError
from storage.log import following, presence, truncation, verification
from storage.log.damage import DamageState, LogDamage
from storage.log.flusher import LogFlusher
from storage.log.offsets import LogOffsets
from storage.recovery.loader import LoadedLog, render_topic_id
from storage.segment import time_search
from storage.segment.index import TIME_ENTRY
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment
from storage.segment.time_search import TimestampAndOffset

if TYPE_CHECKING:
    from storage.directories.directory import LogDirectory

T = TypeVar("T")

_base_offset = attrgetter("base_offset")


class Log:
    def __init__(
        self,
        directory: "LogDirectory",
        partition: TopicPartition,
        config: LogConfig,
        contents: LoadedLog,
    ) -> None:
        self.host = directory.host
        self.directory = directory
        self.folder = f"{directory.path}/{partition}"
        self.partition = partition
        self.topic_id = contents.topic_id  # all zeros if the directory does not say
        self.segments = contents.segments
        self.epochs = contents.epochs
        self.producers = contents.producers
        self.snapshots = contents.snapshots
        self.damage = LogDamage(self.host.tasks, contents.damaged_from)
        self.flusher = LogFlusher(self, contents)
        self.offsets = LogOffsets(self.segments[0].base_offset, self.segments[-1].end_offset)
        self.configured = False  # until then its topic's retention is not known
        self.closed = False
        self.version = 0  # rises when segments are cut, mended, moved or closed
        self._jitter = self.host.random.random()
        self._untimed_since_ms = self.host.clock.now_ms()  # ages a segment without timestamps
        self._verifier = verification.BatchVerifier(
            self.offsets.log_end_offset, self.host.clock.monotonic_ms()
        )
        self._looked_up_ms = 0  # when an append last checked that the active segment has its name
        self._apply(config)

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self.segments)

    @property
    def damaged(self) -> bool:
        """Whether records are missing. It holds until `assign_epoch_start_offset` or a cut below the loss."""
        return self.damage.from_offset is not None

    @property
    def ends_in_gap(self) -> bool:
        """Whether no batch holds the last offset."""
        last_offset = self.offsets.log_end_offset - 1
        return (
            last_offset >= self.offsets.log_start_offset
            and not self.segment_from(last_offset).size_bytes
        )

    def configure(self, config: LogConfig) -> None:
        self.configured = True
        self._apply(config)
        self.flusher.reconsider()

    def _apply(self, config: LogConfig) -> None:
        self.config = config
        jitter_ms = int(self._jitter * min(config.segment_jitter_ms, config.segment_ms))
        self._roll_ms = config.segment_ms - jitter_ms
        self._max_index_entries = max(config.segment_index_bytes // TIME_ENTRY.size - 1, 1)

    def assign_topic_id(self, topic_id: bytes) -> None:
        """Name the topic of a log whose directory did not."""
        with self.guard():
            self.host.disk.write(f"{self.folder}/{files.TOPIC_ID}", render_topic_id(topic_id))
        self.topic_id = topic_id
        self.directory.on_change()
        self.flusher.is_new = True
        self.flusher.request()

    # Appending

    def append_as_leader(
        self, batch: memoryview, header: Header, leader_epoch: int, now_ms: int
    ) -> tuple[int, int, int]:
        """Give a batch the next offsets. Returns its base offset, end offset and timestamp.

        A retry of one of a producer's last five batches gets the first answer again.
        """
        if self.closed:
            raise self.fail(_closed())
        marker = None
        if has_producer := header.producer_id >= 0:
            if header.attributes & CONTROL:
                marker = read_marker(batch)
            if sent := self.producers.check(header, marker):
                return sent[2:]
        base_offset, size_bytes, timestamp = (
            self.offsets.log_end_offset,
            len(batch),
            header.max_timestamp,
        )
        last_offset = base_offset + header.last_offset_delta
        stamp(batch, base_offset, leader_epoch)
        try:
            if not 0 <= now_ms - self._looked_up_ms < presence.INTERVAL_MS:
                self._look_up(now_ms)
            if not self.fits(size_bytes, last_offset, timestamp, now_ms):
                if size_bytes > self.config.segment_bytes:
                    limit = f"segment.bytes is {self.config.segment_bytes}"
                    message = f"The batch has {size_bytes} bytes, and {limit}."
                    raise KafkaError(Code.RECORD_LIST_TOO_LARGE, message)
                self.roll()
            segment = self.segments[-1]
            segment.write(batch)
        except OSError as error:
            raise self.fail(error) from error
        segment.note(size_bytes, last_offset, timestamp, self.config.index_interval_bytes)
        if leader_epoch != self.epochs.latest:
            self.epochs.begin(leader_epoch, base_offset)
        if has_producer and (abort := self.producers.apply(header, base_offset, marker, now_ms)):
            segment.aborts.add(abort)
        self.offsets.log_end_offset = end_offset = last_offset + 1
        if end_offset >= self.flusher.due_offset:
            self.flusher.note_append()
        return base_offset, end_offset, timestamp

    def append_as_follower(self, data: memoryview, now_ms: int) -> None:
        """Add a leader's batches as they are. A partial one at the end is ignored."""
        if self.closed:
            raise self.fail(_closed())
        try:  # as `guard` would, which is too slow for every fetch
            if not 0 <= now_ms - self._looked_up_ms < presence.INTERVAL_MS:
                self._look_up(now_ms)
            following.append(self, data, now_ms)
        except OSError as error:
            raise self.fail(error) from error
        if self.offsets.log_end_offset >= self.flusher.due_offset:
            self.flusher.note_append()

    def _look_up(self, now_ms: int) -> None:
        presence.check(self.segments[-1])
        self._looked_up_ms = now_ms

    def fits(self, size_bytes: int, last_offset: int, timestamp: int, now_ms: int) -> bool:
        """Whether the active segment may take so much, by its size, age, offsets and index."""
        segment = self.segments[-1]
        if segment.first_timestamp >= 0:
            age_ms = timestamp - segment.first_timestamp
        elif segment.size_bytes:
            age_ms = now_ms - self._untimed_since_ms
        else:
            age_ms, self._untimed_since_ms = 0, now_ms
        return (
            segment.size_bytes + size_bytes <= self.config.segment_bytes
            and age_ms <= self._roll_ms
            and last_offset - segment.base_offset <= MAX_RELATIVE_OFFSET
            and segment.offsets.count < self._max_index_entries
        )

    def roll(self) -> None:
        """Start a new segment, unless the active one is empty, and flush the old one."""
        if self.segments[-1].size_bytes:
            self.start_segment(self.offsets.log_end_offset)

    def start_segment(self, base_offset: int) -> None:
        with self.guard():
            segment = LogSegment(self.host.disk, self.folder, base_offset, create=True)
        self.flusher.unsynced.append(self.segments[-1])
        self.segments.append(segment)
        self.offsets.log_end_offset = base_offset
        self.snapshots.take(base_offset, self.producers)
        self.flusher.request()
        self._untimed_since_ms = self.host.clock.now_ms()

    def advance_high_watermark(self, offset: int) -> None:
        if offset > self.offsets.high_watermark:
            self.offsets.high_watermark = offset = min(offset, self.offsets.log_end_offset)
            if self.producers.unstable:
                offset = max(self.producers.stable_offset(offset), self.offsets.log_start_offset)
            self.offsets.last_stable_offset = offset

    # Reading

    def is_recent(self, offset: int) -> bool:
        """Whether the batches from `offset` on were appended too lately to have rotted."""
        return self._verifier.is_recent(
            offset, self.offsets.log_end_offset, self.host.clock.monotonic_ms()
        )

    def read(
        self,
        offset: int,
        until_offset: int,
        max_bytes: int,
        at_least_one: bool,
        min_bytes: int = 0,
        check: bool = False,
    ) -> Region | None:
        """Batches of one segment, from the first that reaches `offset`. The last may be cut.

        A reader discards a cut batch, so a large one is left out if `min_bytes` come before it.
        None if there are none below `until_offset`, or if the first is too large and not owed.
        With `check` the batches are read and checked first. May raise ColdReadError.
        """
        self._check_range(offset)
        if offset >= until_offset:
            return None
        limits = until_offset, max_bytes, at_least_one, min_bytes
        repaired = None
        while True:
            try:
                return self._region(offset, limits, check)
            except DamageError as damage:
                if damage.base_offset == repaired:
                    raise
                repaired = damage.base_offset
                self.repair(damage)
                self._check_range(offset)
            except OSError as error:
                raise self.fail(error) from error

    def _region(
        self, offset: int, limits: tuple[int, int, bool, int], check: bool
    ) -> Region | None:
        segment = self.segment_from(offset)
        if not (span := segment.span(offset, *limits)):
            return None
        start, end = span
        if check:
            self._verifier.check(self, segment, start, end)
        return segment.file.region(start, end - start)

    def _check_range(self, offset: int) -> None:
        if self.closed:
            raise self.fail(_closed())
        if self.damage.from_offset is not None and self.damage.state is DamageState.UNFIT:
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, f"The log of {self.partition} is damaged.")
        if not self.offsets.log_start_offset <= offset <= self.offsets.log_end_offset:
            held = f"{self.partition} has offsets {self.offsets.log_start_offset} to {self.offsets.log_end_offset}"
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE, f"{held}, not {offset}.")

    def segment_from(self, offset: int) -> LogSegment:
        """The first segment with a batch that reaches `offset`, or else the active one."""
        segments = self.segments
        if offset >= segments[-1].base_offset:
            return segments[-1]
        at = max(bisect_right(segments, offset, key=_base_offset) - 1, 0)
        while at + 1 < len(segments) and (
            segments[at].end_offset <= offset or not segments[at].size_bytes
        ):
            at += 1
        return segments[at]

    def in_active_segment(self, offset: int) -> bool:
        return offset >= self.segments[-1].base_offset

    async def load(self, offset: int, max_bytes: int) -> bytes:
        """Whole, checked batches from the first that reaches `offset`; b"" at the end."""

        def place() -> tuple[LogSegment, int]:
            self._check_range(offset)
            segment = self.segment_from(offset)
            return segment, segment.locate(offset)[0]

        while True:
            segment, position = await self._warmly(place)
            version = self.version
            try:
                data = await verification.load(self, segment, position, max_bytes)
                if self.version == version:
                    return data
            except DamageError as damage:
                if self.version == version and segment in self.segments:
                    self.repair(damage)
            except OSError as error:
                if error.errno != errno.EBADF or segment in self.segments:
                    raise self.fail(error) from error

    async def offset_for_time(self, timestamp_ms: int) -> TimestampAndOffset | None:
        """The first record with that timestamp or a later one."""
        return await self._warmly(
            lambda: time_search.first_since(
                self.segments, timestamp_ms, self.offsets.log_start_offset
            )
        )

    async def offset_of_max_timestamp(self) -> TimestampAndOffset | None:
        return await self._warmly(
            lambda: time_search.newest(self.segments, self.offsets.log_start_offset)
        )

    async def _warmly(self, look: Callable[[], T]) -> T:
        """Look again until all that it needs is in memory, and sound."""
        repaired = None
        while True:
            with self.guard():
                try:
                    return look()
                except ColdReadError as cold:
                    await cold.warm()
                except DamageError as damage:
                    if damage.base_offset == repaired:
                        raise
                    repaired = damage.base_offset
                    self.repair(damage)

    def aborted_transactions(self, from_offset: int, until_offset: int) -> list[tuple[int, int]]:
        """The producer id and first offset of each aborted transaction that overlaps a range."""
        found = []
        first = max(bisect_right(self.segments, from_offset, key=_base_offset) - 1, 0)
        for segment in self.segments[first:]:
            for abort in segment.aborts.since(from_offset):
                if abort.first_offset < until_offset:
                    found.append((abort.producer_id, abort.first_offset))
                if abort.last_stable_offset >= until_offset:
                    return found
        return found

    # Leader epochs

    @property
    def latest_epoch(self) -> int:
        return self.epochs.latest

    def assign_epoch_start_offset(self, leader_epoch: int) -> None:
        """Note an election. A leader's log is the truth, so it no longer counts as damaged."""
        self.epochs.begin(leader_epoch, self.offsets.log_end_offset)
        with self.guard():
            truncation.forget_damage(self)

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int]:
        return self.epochs.end_of(epoch, self.offsets.log_end_offset)

    def epoch_at(self, offset: int) -> int:
        return self.epochs.at(offset)

    # Cutting

    def truncate_to(self, offset: int) -> None:
        """Drop every batch that reaches `offset`, durably."""
        with self.guard(fatal=True):
            truncation.truncate(self, offset)
        self.flusher.plan()

    def truncate_fully_and_start_at(self, offset: int) -> None:
        """Drop everything, durably, and go on from `offset`."""
        with self.guard(fatal=True):
            truncation.truncate_fully_and_start_at(self, offset)
        self.flusher.plan()

    def repair(self, damage: DamageError) -> None:
        """Rebuild a segment's indexes and set aside its bad bytes. Holds up the loop."""
        with self.guard(fatal=True):
            truncation.repair(self, damage)

    def advance_log_start_offset(self, offset: int) -> None:
        """Hide the records below `offset`. Retention removes their segments."""
        offset = min(offset, self.offsets.high_watermark)
        if offset > self.offsets.log_start_offset:
            self.offsets.log_start_offset = offset
            self.offsets.last_stable_offset = max(self.offsets.last_stable_offset, offset)
            self.flusher.request()  # which saves the log's own copy of it

    async def save_start_offset(self) -> None:
        """Return once the start offset, as it is now, survives any crash."""
        with self.guard():
            await self.directory.save_checkpoints()
        self._check_range(self.offsets.log_start_offset)

    async def discard(self, paths: list[str]) -> None:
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

    # Flushing

    def flush(self, then: Callable[[], None]) -> None:
        """Make all that was appended durable, then call back. A failure calls nobody."""
        self.flusher.request(then)

    async def secure(self, offset: int) -> None:
        """Return once recovery would trust what lies below `offset`, and the markers for it."""
        if (
            self.offsets.recovery_point < max(offset, self.offsets.high_watermark)
            or not self.flusher.is_settled
        ):
            await self.flusher.complete()
        await self.save_start_offset()

    # Failing and closing

    @contextmanager
    def guard(self, *, fatal: bool = False) -> Iterator[None]:
        """Turn disk failures into KafkaErrors. `fatal` is for work that cannot stop halfway."""
        try:
            if self.closed:
                raise _closed()
            yield
        except OSError as error:
            raise self.fail(error, fatal=fatal) from error

    def fail(self, error: OSError, *, fatal: bool = False) -> KafkaError:
        """Take the directory offline if the disk is to blame, and return the error to raise."""
        if error.errno == errno.ENOENT and not self.closed:
            error = presence.record_loss(self) or error
        overtaken = error.errno in (errno.EBADF, errno.ESTALE)  # closed or cut under a reader
        if not self.closed and (fatal or not (overtaken or files.lacks_descriptors(error))):
            self.directory.fail(error)
        message = f"The log of {self.partition} cannot be used: {error.strerror or error}."
        return KafkaError(Code.KAFKA_STORAGE_ERROR, message)

    def close(self) -> None:
        """Let go of the files, writing nothing."""
        self.closed = True
        self.version += 1
        self.flusher.cancel_timer()
        for segment in self.segments:
            segment.close()


def _closed() -> OSError:
    return OSError(errno.EBADF, "it is closed or offline")
