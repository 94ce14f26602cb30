"""One partition's log: append batches, read them, and cut them off. Kafka's class is UnifiedLog.

`Log` is what the broker calls. It keeps these parts in step, and each part owns its own state:

    offsets          LogOffsets            the log start offset, high watermark, log end offset...
    local            LocalLog              the folder and its segments, and disk failures
    producer_state   ProducerStateManager  producers' sequences and open transactions
    epochs           LeaderEpochCache      the offset at which each leader epoch starts
    flusher          LogFlusher            what is not durable yet, and the fsyncs that make it so
    damage           LogDamage             whether records are lost, and who knows of it

What waits for the disk has modules of its own: `lookups`, `truncation` and `repair`.

An append goes to the page cache. What lies below the recovery point survives a power loss.
"""

from collections.abc import Callable
from itertools import islice
from typing import TypeAlias

from host.disk import Region
from host.time_slice import TimeSlice, finish_steps
from protocol.errors import Code, KafkaError
from protocol.records.batch import CONTROL, PREFIX_BYTES, Header, batches, stamp
from protocol.records.record import Marker, read_marker
from storage import files
from storage.config import LogConfig
from storage.errors import DamageError, LogBusyError
from storage.log.damage import DamageState, LogDamage
from storage.log.flusher import LogFlusher
from storage.log.local_log import LocalLog
from storage.log.lookups import load_batches, search_by_time
from storage.log.repair import begin_repair
from storage.log.truncation import Truncation, run_truncation
from storage.log.validation import check_replicated
from storage.log.verification import BatchVerifier
from storage.partition_files import render_topic_id
from storage.producer_state.accounts import PrincipalAccount
from storage.producer_state.manager import marker_if_any
from storage.producer_state.producers import ProducerStates
from storage.recovery.loader import LoadedLog
from storage.segment.segment import MAX_RELATIVE_OFFSET
from storage.segment.time_search import TimestampAndOffset

Appended: TypeAlias = tuple[int, int, int]  # a batch's base offset, end offset and max timestamp
RunHeaders: TypeAlias = list[tuple[Header, PrincipalAccount]]  # of batches that share a write

_FOLLOWER_BATCHES = 500  # a follower appends so many batches in about 2 ms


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
        self.producer_state.remove_file = local.remove_file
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
        self.producers.release_accounts()
        if self.producers.is_large and not self.closed:
            former = self.producer_state.adopt(ProducerStates())
            self.host.tasks.spawn(finish_steps(self.host.clock, former.free()))
        self.local.close()

    # Appending

    def append_as_leader(
        self,
        batch: memoryview,
        header: Header,
        leader_epoch: int,
        now_ms: int,
        account: PrincipalAccount | None = None,
    ) -> Appended:
        """Append a batch at the next offsets.

        A retry of one of a producer's last five batches is not appended. It gets the offsets and
        the timestamp of the original. A producer id that is new here counts against `account`.
        """
        local, marker = self.local, None
        local.check_writable(now_ms)
        if header.producer_id >= 0:
            if header.attributes & CONTROL:
                marker = read_marker(batch)
            if original := self.producer_state.producers.check(header, marker, account):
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
        self._note_written(header, base_offset, leader_epoch, marker, now_ms, account)
        self._flush_if_due()
        return base_offset, end_offset, timestamp

    def append_run_as_leader(
        self, data: bytearray, headers: RunHeaders, leader_epoch: int, now_ms: int
    ) -> list[Appended]:
        """Append several batches in one write, or none if the log may have to roll among them.

        Each must have no producer id, or be its producer's next, so that none can be refused.
        """
        self.local.check_writable(now_ms)
        appended, view = [], memoryview(data)
        offset, position = self.offsets.log_end_offset, 0
        for header, _ in headers:
            stamp(view[position:], offset, leader_epoch)
            position += PREFIX_BYTES + header.length
            appended.append((offset, offset := offset + header.count_, header.max_timestamp))
        segment, latest = self.segments[-1], max([timestamp for _, _, timestamp in appended])
        fits = self.local.fits(position, offset - 1, latest, now_ms, len(headers))
        if not (fits and segment.size_bytes):
            return []
        with self.local.guard():
            segment.write(data)
        for header, account in headers:
            base_offset = self.offsets.log_end_offset
            self._note_written(header, base_offset, leader_epoch, None, now_ms, account)
        self._flush_if_due()
        return appended

    def append_as_follower(self, data: memoryview, now_ms: int) -> int:
        """Append the first of a leader's batches as they are, and return how many bytes they had.

        It takes only as many as is quick. The result is 0 if there is no whole batch.
        """
        self.local.check_writable(now_ms)
        if not (received := list(islice(batches(data), _FOLLOWER_BATCHES))):
            return 0
        last = received[-1][0]
        check_replicated(received, self.offsets.log_end_offset)
        size_bytes = sum(len(batch) for _, batch in received)
        in_one_write = self.local.fits(size_bytes, last.last_offset, last.max_timestamp, now_ms)
        try:
            if in_one_write:
                self.segments[-1].write(data[:size_bytes])
            for header, batch in received:
                if not in_one_write:
                    self._make_room(header, now_ms)
                    self.segments[-1].write(batch)
                is_control = header.producer_id >= 0 and header.is_control
                marker = marker_if_any(batch) if is_control else None
                self._note_written(header, header.base_offset, header.leader_epoch, marker, now_ms)
        except OSError as error:
            raise self.local.fail(error) from error
        self._flush_if_due()
        return size_bytes

    def straddling_offset(self, data: memoryview) -> int | None:
        """The base offset of a leader's first batch, if this log is empty and starts within that.

        A follower starts afresh at its leader's log start offset, which may lie within a batch. It
        must then start again at the batch's base offset, before it can take the batch.
        """
        if self.segments[-1].size_bytes or self.size_bytes:
            return None
        if not (first := list(islice(batches(data), 1))):
            return None
        header, end_offset = first[0][0], self.offsets.log_end_offset
        check_replicated(first, header.base_offset)
        return header.base_offset if header.base_offset < end_offset <= header.last_offset else None

    def _note_written(
        self,
        header: Header,
        base_offset: int,
        epoch: int,
        marker: Marker | None,
        now_ms: int,
        account: PrincipalAccount | None = None,
    ) -> None:
        """Tell each part of the log about a batch that is now in the active segment's file."""
        segment, last_offset = self.segments[-1], base_offset + header.last_offset_delta
        size_bytes, interval_bytes = PREFIX_BYTES + header.length, self.config.index_interval_bytes
        segment.note(size_bytes, last_offset, header.max_timestamp, interval_bytes)
        if epoch != self.epochs.latest:
            self.epochs.assign(epoch, base_offset)
        state = self.producer_state
        state.batches_until_snapshot -= 1
        if header.producer_id >= 0 and (
            abort := state.producers.apply(header, base_offset, marker, now_ms, account)
        ):
            segment.txn_index.add(abort)
        self.offsets.advance_log_end_offset(last_offset + 1)

    def _flush_if_due(self) -> None:
        if self.offsets.log_end_offset >= self.flusher.due_offset:
            self.flusher.note_append()
        if self.producer_state.batches_until_snapshot <= 0 and self.producers.end_offset:
            self.flusher.take_snapshot()

    def _make_room(self, header: Header, now_ms: int) -> None:
        if not self.local.fits(header.size_bytes, header.last_offset, header.max_timestamp, now_ms):
            self.roll()
            # A gap in a compacted log may be too wide for an index's 32-bit relative offsets.
            if header.last_offset - self.offsets.log_end_offset > MAX_RELATIVE_OFFSET:
                self._roll_at(header.base_offset)

    def roll(self, *, within_change: bool = False) -> None:
        """Start a new segment and flush the old one, unless that is empty or being truncated."""
        if self.segments[-1].size_bytes and (within_change or not self.local.changes.is_truncating):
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
        if not self.local.changes.is_truncating and self.offsets.advance_log_start_offset(offset):
            self.flusher.request()  # which saves the log's own copy of that offset

    async def save_start_offset(self) -> None:
        """Return once the log start offset, as it is now, survives any crash."""
        await self.local.changes.finished()  # it may be moving to another directory
        with self.local.guard():
            await self.local.directory.save_checkpoints()
        self.check_readable(self.offsets.log_start_offset)

    async def make_durable(self, offset: int) -> None:
        """Return once the saved recovery point has reached `offset` and the high watermark."""
        await self.flush_up_to(offset)
        await self.save_start_offset()

    async def flush_up_to(self, offset: int) -> None:
        """Return once the recovery point has reached `offset` and the high watermark.

        The high watermark counts because the markers that end the transactions below `offset`
        may lie anywhere up to it.
        """
        wanted_offset = max(offset, self.offsets.high_watermark)
        if self.offsets.recovery_point < wanted_offset or not self.flusher.is_settled:
            await self.flusher.complete()

    async def expire_producers(self, now_ms: int, expiration_ms: int) -> None:
        """Forget the producers that have been silent for longer than `expiration_ms`."""
        with self.local.guard():
            steps = self.producer_state.expire(self.segments, now_ms, expiration_ms)
            time_slice = TimeSlice(self.host.clock)
            for _ in steps:
                await time_slice.pause_if_over()
                self.local.check_open()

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
        `at_least_one` is false, or while its segment is being repaired.

        The last batch may be cut off at `max_bytes`. A client discards such a part, so a large one
        is left out if `min_bytes` come before it. With `check` the batches are checked for damage
        first. A list given as `aborts` is set to the aborted transactions that overlap the whole
        batches. Raises ColdReadError if it needs bytes that are not in the page cache.
        """
        self.check_readable(offset)
        if offset >= until_offset:
            return None
        segment = self.segments.reaching(offset)
        if segment.base_offset in self.local.in_repair:
            return None
        try:
            span = segment.span(offset, until_offset, max_bytes, at_least_one, min_bytes)
            if span and check:
                self.verifier.check(segment, *span)
            if span and aborts is not None:
                aborts[:] = self.segments.aborts_of_read(segment, offset, span[1])
            return segment.file.region(span[0], span[1] - span[0]) if span else None
        except DamageError as damage:
            self.begin_repair(damage)
            return None
        except OSError as error:
            raise self.local.fail(error) from error

    def check_readable(self, offset: int) -> None:
        if self.local.closed:
            raise self.local.closed_error()
        if self.local.changes.is_truncating:
            raise self.local.truncating_error()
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
        return await load_batches(self, offset, max_bytes)

    async def offset_for_time(self, timestamp_ms: int) -> TimestampAndOffset | None:
        """The first record with that timestamp or a later one."""
        return await search_by_time(self, timestamp_ms)

    async def offset_of_max_timestamp(self) -> TimestampAndOffset | None:
        return await search_by_time(self, None)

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
            if self.damaged:
                self.damage.forget()
                self.flusher.note_changed_names()

    def check_may_change_role(self) -> None:
        """Raise LogBusyError during a truncation, and any change that an election could upset."""
        changes = self.local.changes
        if changes.is_truncating or (changes.pending and self.damaged):
            raise LogBusyError(changes.finished)

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int]:
        return self.epochs.end_of(epoch, self.offsets.log_end_offset)

    def epoch_at(self, offset: int) -> int:
        return self.epochs.at(offset)

    # Truncating and repairing

    async def truncate_to(self, offset: int) -> None:
        """Drop the batch that holds `offset` and all after it, as a diverged follower must."""
        await run_truncation(Truncation(self, offset))
        self.local.check_open()

    async def truncate_fully_and_start_at(self, offset: int) -> None:
        """Drop everything, and go on from `offset`."""
        await run_truncation(Truncation(self, offset, fully=True))
        self.local.check_open()

    def begin_repair(self, damage: DamageError) -> None:
        """Have a whole segment checked, its indexes rebuilt, and its bad bytes set aside."""
        begin_repair(self, damage)

    async def repair(self, damage: DamageError) -> None:
        """Like `begin_repair`, and return once that has ended."""
        self.begin_repair(damage)
        await self.local.changes.finished()
        self.local.check_open()
