"""One partition's log: append batches, read them, and cut them off. Kafka's class is UnifiedLog.

`Log` is what the broker calls. It keeps these parts in step, and each part owns its own state:

    offsets          LogOffsets            the log start offset, high watermark, log end offset...
    local            LocalLog              the folder and its segments, and disk failures
    producer_state   ProducerStateManager  producers' sequences and open transactions
    epochs           LeaderEpochCache      the offset at which each leader epoch starts
    flusher          LogFlusher            what is not durable yet, and the fsyncs that make it so
    damage           LogDamage             whether records are lost, and who knows of it

An append goes to the page cache. What lies below the recovery point survives a power loss.
"""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from host.disk import ColdReadError, Region
from host.time_slice import TimeSlice
from protocol.errors import Code, KafkaError
from protocol.records.batch import CONTROL, PREFIX_BYTES, Header, batches, stamp
from protocol.records.record import Marker, read_marker
from storage import files
from storage.config import LogConfig
from storage.errors import DamageError
from storage.log.damage import DamageState, LogDamage
from storage.log.flusher import LogFlusher
from storage.log.local_log import LocalLog
from storage.log.validation import check_replicated
from storage.log.verification import BatchVerifier
from storage.partition_files import render_topic_id
from storage.producer_state.producers import ProducerStates
from storage.recovery.loader import LoadedLog
from storage.recovery.salvage import NO_LIMIT, salvage
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment
from storage.segment.time_search import SliceOverError, TimeSearch, TimestampAndOffset

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Log:
    def __init__(self, local: LocalLog, config: LogConfig, loaded: LoadedLog) -> None:
        self.local = local
        self.host, self.partition, self.segments = local.host, local.partition, local.segments
        self.offsets = loaded.offsets
        self.producer_state = loaded.producer_state
        self.epochs = loaded.epochs
        self.flusher = LogFlusher(local, config, loaded)
        self.damage = LogDamage(local, loaded.damaged_from)
        self.verifier = BatchVerifier(local, self.epochs, self.offsets)
        self.topic_id = loaded.topic_id  # all zeros if the folder does not say
        self.config = config
        self.configured = False  # until then `config` has the broker's defaults, not the topic's
        local.configure(config)

    @property
    def size_bytes(self) -> int:
        return self.segments.size_bytes

    @property
    def producers(self) -> ProducerStates:
        return self.producer_state.producers

    @property
    def damaged(self) -> bool:
        return self.damage.from_offset is not None

    @property
    def closed(self) -> bool:
        return self.local.closed

    @property
    def ends_in_gap(self) -> bool:
        """Whether no batch holds the last offset, as when damage has taken the last batches."""
        last = self.offsets.log_end_offset - 1
        return last >= self.offsets.log_start_offset and not self.segments.reaching(last).size_bytes

    def configure(self, config: LogConfig) -> None:
        """Apply the topic's settings. Retention and compaction leave a log alone until then."""
        self.config, self.configured = config, True
        self.local.configure(config)
        self.flusher.configure(config)

    def assign_topic_id(self, topic_id: bytes) -> None:
        """Give a topic id to a log whose folder had none."""
        with self.local.guard():
            self.host.disk.write(f"{self.local.folder}/{files.TOPIC_ID}", render_topic_id(topic_id))
        self.topic_id = topic_id
        self.local.directory.note_change()
        self.flusher.note_new_topic_id()

    def flush(self, then: Callable[[], None]) -> None:
        """Make all that was appended durable, and then call `then`, unless the disk fails."""
        self.flusher.request(then)

    def close(self) -> None:
        """Let go of the files, writing nothing."""
        self.flusher.cancel_timer()
        self.local.close()

    # Appending

    def append_as_leader(
        self, batch: memoryview, header: Header, leader_epoch: int, now_ms: int
    ) -> tuple[int, int, int]:
        """Append a batch at the next offsets. Returns its base offset, end offset and timestamp.

        A retry of one of a producer's last five batches is not appended. It gets the offsets and
        the timestamp of the original.
        """
        local, marker = self.local, None
        local.check_writable(now_ms)
        if header.producer_id >= 0:
            if header.attributes & CONTROL:
                marker = read_marker(batch)
            if original := self.producer_state.producers.check(header, marker):
                return original.base_offset, original.end_offset, original.timestamp
        base_offset, timestamp = self.offsets.log_end_offset, header.max_timestamp
        size_bytes, end_offset = len(batch), base_offset + header.last_offset_delta + 1
        stamp(batch, base_offset, leader_epoch)
        if not local.fits(size_bytes, end_offset - 1, timestamp, now_ms):
            if size_bytes > self.config.segment_bytes:
                limit = f"segment.bytes is {self.config.segment_bytes}"
                message = f"The batch has {size_bytes} bytes, and {limit}."
                raise KafkaError(Code.RECORD_LIST_TOO_LARGE, message)
            self.roll()
        try:  # `guard` does the same, but is too slow for every append
            self.segments[-1].write(batch)
        except OSError as error:
            raise local.fail(error) from error
        self._note_written(header, base_offset, leader_epoch, marker, now_ms)
        if end_offset >= self.flusher.due_offset:
            self.flusher.note_append()
        return base_offset, end_offset, timestamp

    def append_as_follower(self, data: memoryview, now_ms: int) -> None:
        """Append a leader's batches as they are. A partial batch at the end is ignored."""
        self.local.check_writable(now_ms)
        if not (received := list(batches(data))):
            return
        first, last, end_offset = received[0][0], received[-1][0], self.offsets.log_end_offset
        # An empty log was started at the leader's log start offset, which may lie within a batch.
        straddles = first.base_offset < end_offset <= first.last_offset and not self.size_bytes
        check_replicated(received, first.base_offset if straddles else end_offset)
        if straddles:
            self.truncate_fully_and_start_at(first.base_offset)
        size_bytes = sum(len(batch) for _, batch in received)
        in_one_write = self.local.fits(size_bytes, last.last_offset, last.max_timestamp, now_ms)
        try:
            if in_one_write:
                self.segments[-1].write(data[:size_bytes])
            for header, batch in received:
                if not in_one_write:
                    self._make_room(header, now_ms)
                    self.segments[-1].write(batch)
                # Compaction may have left a control batch without its marker.
                has_marker = header.producer_id >= 0 and header.is_control and header.count_
                marker = read_marker(batch) if has_marker else None
                self._note_written(header, header.base_offset, header.leader_epoch, marker, now_ms)
        except OSError as error:
            raise self.local.fail(error) from error
        if self.offsets.log_end_offset >= self.flusher.due_offset:
            self.flusher.note_append()

    def _note_written(
        self, header: Header, base_offset: int, epoch: int, marker: Marker | None, now_ms: int
    ) -> None:
        """Tell each part of the log about a batch that is now in the active segment's file."""
        segment, last_offset = self.segments[-1], base_offset + header.last_offset_delta
        size_bytes, interval_bytes = PREFIX_BYTES + header.length, self.config.index_interval_bytes
        segment.note(size_bytes, last_offset, header.max_timestamp, interval_bytes)
        if epoch != self.epochs.latest:
            self.epochs.assign(epoch, base_offset)
        if header.producer_id >= 0 and (
            abort := self.producer_state.producers.apply(header, base_offset, marker, now_ms)
        ):
            segment.txn_index.add(abort)
        self.offsets.advance_log_end_offset(last_offset + 1)

    def _make_room(self, header: Header, now_ms: int) -> None:
        if not self.local.fits(header.size_bytes, header.last_offset, header.max_timestamp, now_ms):
            self.roll()
            # A gap in a compacted log may be too wide for an index's 32-bit relative offsets.
            if header.last_offset - self.offsets.log_end_offset > MAX_RELATIVE_OFFSET:
                self._roll_at(header.base_offset)

    def roll(self) -> None:
        """Start a new segment and flush the old one, unless that is empty."""
        if self.segments[-1].size_bytes:
            self._roll_at(self.offsets.log_end_offset)

    def _roll_at(self, base_offset: int) -> None:
        with self.local.guard():
            self.local.add_segment(base_offset)
        self.offsets.advance_log_end_offset(base_offset)
        self.producer_state.take_snapshot(base_offset)
        self.flusher.note_finished_segment(self.segments[-2])

    def advance_high_watermark(self, offset: int) -> None:
        self.offsets.advance_high_watermark(offset, self.producer_state.producers)

    def advance_log_start_offset(self, offset: int) -> None:
        """Hide the records below `offset`. Retention removes their segments later."""
        if self.offsets.advance_log_start_offset(offset):
            self.flusher.request()  # which saves the log's own copy of that offset

    async def save_start_offset(self) -> None:
        """Return once the log start offset, as it is now, survives any crash."""
        with self.local.guard():
            await self.local.directory.save_checkpoints()
        self._check_readable(self.offsets.log_start_offset)

    async def make_durable(self, offset: int) -> None:
        """Return once the saved recovery point has reached `offset` and the high watermark.

        The high watermark counts because the markers that end the transactions below `offset`
        may lie anywhere up to it.
        """
        wanted_offset = max(offset, self.offsets.high_watermark)
        if self.offsets.recovery_point < wanted_offset or not self.flusher.is_settled:
            await self.flusher.complete()
        await self.save_start_offset()

    # Reading

    def is_recent(self, offset: int) -> bool:
        """Whether the batches from `offset` on are so new that a read need not check them."""
        return self.verifier.is_recent(offset)

    def read(
        self,
        offset: int,
        until_offset: int,
        max_bytes: int,
        at_least_one: bool,
        min_bytes: int = 0,
        check: bool = False,
        aborts: list[tuple[int, int]] | None = None,
    ) -> Region | None:
        """Return the region of one segment's file that holds the batches for a fetch.

        It starts with the batch that holds `offset`, or with the next if there is a gap. The result
        is None if there is no batch below `until_offset`, or if the first exceeds `max_bytes` and
        `at_least_one` is false.

        The last batch may be cut off at `max_bytes`. A client discards such a part, so a large one
        is left out if `min_bytes` come before it. With `check` the batches are checked for damage
        first. A list given as `aborts` is set to the aborted transactions that overlap the whole
        batches. Raises ColdReadError if it needs bytes that are not in the page cache.
        """
        repaired = None
        while True:
            self._check_readable(offset)
            if offset >= until_offset:
                return None
            try:
                segment = self.segments.reaching(offset)
                span = segment.span(offset, until_offset, max_bytes, at_least_one, min_bytes)
                if span and check:
                    self.verifier.check(segment, *span)
                if span and aborts is not None:
                    aborts[:] = self.segments.aborts_of_read(segment, offset, span[1])
                return segment.file.region(span[0], span[1] - span[0]) if span else None
            except DamageError as damage:
                repaired = self._repair_once(damage, repaired)
            except OSError as error:
                raise self.local.fail(error) from error

    def _check_readable(self, offset: int) -> None:
        if self.local.closed:
            raise self.local.closed_error()
        if self.damage.from_offset is not None and self.damage.state is DamageState.UNFIT:
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, f"The log of {self.partition} is damaged.")
        start_offset, end_offset = self.offsets.log_start_offset, self.offsets.log_end_offset
        if not start_offset <= offset <= end_offset:
            held = f"{self.partition} has offsets {start_offset} to {end_offset}"
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE, f"{held}, not {offset}.")

    def in_active_segment(self, offset: int) -> bool:
        return offset >= self.segments[-1].base_offset

    async def load(self, offset: int, max_bytes: int) -> bytes:
        """Read and check whole batches, from the first that reaches `offset`. b"" at the end."""

        def locate() -> tuple[LogSegment, int]:
            self._check_readable(offset)
            segment = self.segments.reaching(offset)
            return segment, segment.locate(offset)[0]

        while True:
            segment, position = await self._look_up(locate)
            version = self.local.version
            try:
                data = await self.verifier.load(segment, position, max_bytes)
                if self.local.version == version:
                    return data
            except DamageError as damage:
                if self.local.version == version and segment in self.segments:
                    self.repair(damage)
            except OSError as error:
                # Retention or the cleaner may have removed the segment during the read.
                if error.errno != errno.EBADF or segment in self.segments:
                    raise self.local.fail(error) from error

    async def offset_for_time(self, timestamp_ms: int) -> TimestampAndOffset | None:
        """The first record with that timestamp or a later one."""
        return await self._search_by_time(timestamp_ms)

    async def offset_of_max_timestamp(self) -> TimestampAndOffset | None:
        return await self._search_by_time(None)

    async def _search_by_time(self, timestamp_ms: int | None) -> TimestampAndOffset | None:
        time_slice = TimeSlice(self.host.clock)
        search = TimeSearch(self.segments, timestamp_ms, time_slice)
        while True:
            try:
                return await self._look_up(
                    lambda: search.go_on(self.offsets.log_start_offset, self.local.version)
                )
            except SliceOverError:
                await time_slice.pause()

    async def _look_up(self, search: Callable[[], T]) -> T:
        """Run `search` again and again, until all that it reads is in the page cache and sound."""
        repaired = None
        while True:
            with self.local.guard():
                try:
                    return search()
                except ColdReadError as cold:
                    await cold.warm()
                except DamageError as damage:
                    repaired = self._repair_once(damage, repaired)

    def aborted_transactions(self, from_offset: int, until_offset: int) -> list[tuple[int, int]]:
        return self.segments.aborted_transactions(from_offset, until_offset)

    # Leader epochs

    @property
    def latest_epoch(self) -> int:
        return self.epochs.latest

    def assign_epoch_start_offset(self, leader_epoch: int) -> None:
        """Note that this replica leads from the log's end on, in a new leader epoch.

        The log no longer counts as damaged, since the other replicas will now be made to match it.
        """
        self.epochs.assign(leader_epoch, self.offsets.log_end_offset)
        with self.local.guard():
            self.damage.forget()

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int]:
        return self.epochs.end_of(epoch, self.offsets.log_end_offset)

    def epoch_at(self, offset: int) -> int:
        return self.epochs.at(offset)

    # Truncating and repairing. These are rare, and hold up the loop until they are durable.
    # Otherwise a power loss could bring dropped batches back among those that took their place.

    def truncate_to(self, offset: int) -> None:
        """Drop the batch that holds `offset` and all after it, as a diverged follower must."""
        if offset < self.segments[0].base_offset:
            self.truncate_fully_and_start_at(offset)
            return
        with self.local.guard(fatal=True):
            must_cut = offset < self.offsets.log_end_offset
            while must_cut:
                try:
                    self._cut(offset)
                    break
                except DamageError as damage:
                    self.repair(damage)
            # Even if no batch went, the leader may not have an epoch in which nothing was written.
            self.epochs.truncate_from_end(self.offsets.log_end_offset)
            if self.damage.from_offset is not None and offset <= self.damage.from_offset:
                self.damage.forget()
        self.flusher.plan()

    def _cut(self, offset: int) -> None:
        kept = sum(segment.base_offset <= offset for segment in self.segments)
        segment = self.segments[kept - 1]
        position, end_offset = segment.truncation_point(offset)
        self._begin_truncation(end_offset)
        self.local.keep_oldest(kept)
        self.flusher.forget_removed_segments()
        segment.truncate(position, end_offset)
        segment.sync_now()
        self.offsets.end_truncation(end_offset)
        self.local.directory.correct_checkpoints(self.partition)
        self.producer_state.truncate_to(end_offset, self.segments)
        self.offsets.update_last_stable_offset(self.producers)

    def truncate_fully_and_start_at(self, offset: int) -> None:
        """Drop everything, and go on from `offset`."""
        disk, folder = self.host.disk, self.local.folder
        with self.local.guard(fatal=True):
            self._begin_truncation(0)
            self.producer_state.clear()
            self.local.keep_oldest(0)
            self.flusher.forget_removed_segments()
            disk.remove(f"{folder}/{files.EPOCHS}")
            self.local.add_segment(offset)
            disk.sync_directory(folder)
            self.epochs.clear()
            self.offsets.start_at(offset)
            self.local.directory.correct_checkpoints(self.partition)
            self.damage.forget()
        self.flusher.plan()

    def _begin_truncation(self, offset: int) -> None:
        """Remove what other files say about the batches above `offset`, before those go."""
        self.local.raise_version()
        self.offsets.begin_truncation(offset)
        self.local.directory.correct_checkpoints(self.partition)
        self.producer_state.drop_snapshots(lambda snapshot_offset: snapshot_offset > offset)
        self.flusher.remove_start_offset_above(offset)

    def repair(self, damage: DamageError) -> None:
        """Check a whole segment, rebuild its indexes, and set its bad bytes aside."""
        with self.local.guard(fatal=True):
            segment = next((s for s in self.segments if s.base_offset == damage.base_offset), None)
            if segment is None:
                return
            logger.warning("Checking the whole segment, because %s", damage)
            if segment is self.segments[-1]:
                self.roll()  # so that the log end offset stays where it is, whatever is lost
            self.local.raise_version()
            limit_offset = self.segments.following(segment).base_offset
            interval_bytes = self.config.index_interval_bytes
            findings = salvage(self.host.disk, segment, limit_offset, NO_LIMIT, interval_bytes)
            segment.sync_now()
            if findings.damaged_from is not None:
                self.damage.note_loss(findings.damaged_from)
                # The saved recovery point must pass the gap before an election can make the log
                # forget its damage. Recovery would take a gap above that point for lost writes,
                # and set aside all that follows.
                self.flusher.flush_now(limit_offset)
                self.local.directory.save_checkpoints_now()

    def _repair_once(self, damage: DamageError, repaired_offset: int | None) -> int:
        """Repair a segment and return its base offset, unless its last repair has not helped."""
        if damage.base_offset == repaired_offset:
            raise damage
        self.repair(damage)
        return damage.base_offset
