"""Makes one log durable, off the loop, in rounds of fsyncs that all who wait share.

A round syncs what was appended before it began. It also syncs whatever recovery needs to find and
trust that: finished segments' indexes, producer snapshots, leader epochs, and the names of new
files. Then it moves the log's recovery point. In the steady state that takes one fsync, and the log
joins a round that it shares with others (storage/shared_flushes.py).

Kafka does this in UnifiedLog.flush, for the same two settings, flush.messages and flush.ms.
"""

import asyncio
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

from common.backoff import Backoff
from common.settings import MAX_LONG
from host.disk import PreparedSync
from host.tasks import Timer
from host.time_slice import Steps, TimeSlice, in_slices
from storage import files
from storage.config import LogConfig
from storage.flush_scheduler import FlushScheduler
from storage.log import leader_epochs
from storage.log.local_log import LocalLog
from storage.partition_files import render_start_offset
from storage.producer_state.entries import ProducerSnapshot
from storage.recovery import txn_indexes
from storage.recovery.loader import LoadedLog
from storage.segment.segment import LogSegment

# A log with more than this to sync has a round of its own, so that it keeps no others waiting.
_MAX_SHARED_BYTES = 256 << 10


class LogChangedError(Exception):
    """The log was truncated, repaired, moved or closed during a round."""


@dataclass(eq=False, repr=False, slots=True)
class FlushRound:
    """What one round covers. Appends go on meanwhile, so it is noted when the round begins."""

    version: int
    end_offset: int
    unsynced: list[LogSegment]
    snapshots: dict[int, ProducerSnapshot]
    epochs: list[tuple[int, int]]
    start_offset: int
    checksums: bytes | None
    paths: list[str] = field(default_factory=list)  # the files to sync
    replaced: list[str] = field(default_factory=list)  # the small files but for the snapshots


class LogFlusher:
    def __init__(self, local: LocalLog, config: LogConfig, loaded: LoadedLog) -> None:
        self.must_flush = False  # whether more records await an fsync than flush.messages allows
        self.due_offset = 0  # the log end offset from which an append has to call `note_append`
        self.unsynced = loaded.unsynced  # the segments to sync together with their indexes
        self._local, self._host, self._segments = local, local.host, local.segments
        self._config = config
        self._offsets = loaded.offsets
        self._epochs = loaded.epochs
        self._producer_state = loaded.producer_state
        self._saved_start_offset = loaded.saved_start_offset
        self._saved_txn_checksums = loaded.saved_txn_checksums
        self._is_new = loaded.is_new  # whether the folder's name and topic id may not be durable
        self._names_changed = loaded.names_changed  # whether the folder needs an fsync
        self._timer: Timer | None = None
        self._scheduler: FlushScheduler | None = None  # while a round is running or requested
        self._when_idle: dict[Callable[[], None], None] = {}  # is called when that ends
        self._synced_bytes = 0  # the active segment's size when the latest round began
        self._is_stopping = False  # once true, only the last round may still run

    @property
    def is_settled(self) -> bool:
        """Whether no round is under way, and none is needed for more than the newest records."""
        return not (self._scheduler or self.unsynced or self._producer_state.unwritten)

    @property
    def owes_start_offset(self) -> bool:
        """Whether the segments hold deleted records that the `log-start-offset` file lets show."""
        hidden_below = max(self._segments[0].base_offset, self._saved_start_offset)
        return self._offsets.log_start_offset > hidden_below

    # When to flush

    def configure(self, config: LogConfig) -> None:
        """Apply changed settings, also to what is still unflushed."""
        self._config = config
        self.cancel_timer()
        self.plan()
        if self._offsets.log_end_offset > self._offsets.recovery_point:
            self.note_append()

    def plan(self) -> None:
        """Bring `due_offset` and `must_flush` up to date with the log's offsets."""
        unflushed_from = max(self._offsets.recovery_point, self._segments[0].base_offset)
        self.due_offset = unflushed_from + self._config.flush_messages
        self.must_flush = self._offsets.log_end_offset >= self.due_offset
        if self._config.flush_ms < MAX_LONG and not self._timer:
            self.due_offset = 0  # the very next append has to start the timer

    def note_append(self) -> None:
        """Start the timer of flush.ms, and a round if flush.messages asks for one."""
        if self._config.flush_ms < MAX_LONG and not self._timer:
            self._timer = self._host.tasks.later(self._config.flush_ms, self._on_time)
        self.plan()
        if self.must_flush:
            self.request()

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _on_time(self) -> None:
        self._timer = None
        self.plan()
        self.request()

    # What else has changed in the log's folder

    def note_finished_segment(self, segment: LogSegment) -> None:
        self.unsynced.append(segment)
        self.request()

    def note_new_topic_id(self) -> None:
        self._is_new = True
        self.request()

    def note_changed_names(self) -> None:
        self._names_changed = True
        self.request()

    def take_snapshot(self) -> None:
        """Take a producer snapshot at the log's end, and flush it with the batches below it."""
        self._producer_state.take_snapshot(self._offsets.log_end_offset)
        if self._producer_state.unwritten:
            self.unsynced.append(self._segments[-1])
            self.request()

    def forget_removed_segments(self) -> None:
        kept = set(self._segments) if self.unsynced else ()
        self.unsynced[:] = [segment for segment in self.unsynced if segment in kept]

    def remove_start_offset_above(self, offset: int) -> None:
        """Before a truncation, remove a `log-start-offset` file that would hide new records."""
        if self._saved_start_offset > offset:
            self._host.disk.remove(self._path(files.START_OFFSET))
            self._saved_start_offset = 0

    async def update_txn_checksums(self) -> None:
        """After compaction, rewrite the checksums that still describe the old segments."""
        if self._saved_txn_checksums is not None:
            self._names_changed = True
            await self.complete()

    # Asking for a flush

    def request(self, then: Callable[[], None] | None = None) -> None:
        """Have a round begin after this call, and call back at its end unless it fails."""
        if self._scheduler:
            self._scheduler.request(then)
        elif not self._is_stopping:
            self._scheduler = scheduler = FlushScheduler(self._local, self, self._become_idle)
            scheduler.request(then)
            scheduler.go_on()

    def _become_idle(self) -> None:
        self._scheduler = None
        for wake in self._when_idle:
            wake()

    async def complete(self) -> None:
        """Wait for a round that begins after this call, or for the log to close."""
        if self._is_stopping:
            raise self._local.closed_error()
        done = asyncio.Event()
        self.request(done.set)
        await self._wait(done)

    async def _wait(self, event: asyncio.Event) -> None:
        """Wait for an event, but no longer than rounds are running."""
        self._when_idle[event.set] = None
        try:
            if self._scheduler:
                await event.wait()
        finally:
            del self._when_idle[event.set]

    async def begin_last_round(self, time_slice: TimeSlice) -> FlushRound | None:
        """At a clean stop, write what lets the next start trust the log without reading it.

        The caller runs the rest of the round, if one is needed. Appends must have ended.
        """
        while self._scheduler or self._local.changes.pending:
            await (
                self._wait(asyncio.Event()) if self._scheduler else self._local.changes.finished()
            )
        self._local.check_open()
        self._is_stopping = True
        end_offset, epochs = self._offsets.log_end_offset, self._epochs
        if not end_offset:
            # Losing an empty log loses nothing, so it is not worth an fsync.
            if not epochs.is_saved:
                data = leader_epochs.render(epochs.entries)
                self._host.disk.write(self._path(files.EPOCHS), data)
            return None
        self.take_snapshot()
        flush = await self._begin_round(True, time_slice)
        return flush if flush.paths or self._is_new else None

    # The rounds

    def may_share(self) -> bool:
        """Whether a round would only have to sync a few new records in the active segment."""
        if self._is_new or self._names_changed or self.unsynced or self._producer_state.unwritten:
            return False
        return (
            0 < self._segments[-1].size_bytes - self._synced_bytes <= _MAX_SHARED_BYTES
            and not (self._local.closed or self._local.changes.pending)
            and self._epochs.is_saved
            and not self.owes_start_offset
        )

    def prepare_shared_round(self) -> tuple[PreparedSync, int]:
        """Return the one fsync that is needed, and the offset up to which it covers the log."""
        active = self._segments[-1]
        self._synced_bytes = active.size_bytes
        return active.file.prepare_sync(), self._offsets.log_end_offset

    async def try_round(self, backoff: Backoff) -> bool:
        """Run one round. Returns False if it has to be repeated, or the log has closed."""
        names_changed, self._names_changed = self._names_changed, False
        try:
            await self._round(names_changed)
            return True
        except LogChangedError:
            pass
        except OSError as error:
            # After a failed fsync the kernel may have dropped the pages, so a second one proves
            # nothing, and `fail` closes the log. It stays open after a lack of file descriptors.
            self._local.fail(error)
            if not self._local.closed:
                await backoff.wait()
        self._names_changed = True
        return False

    async def _round(self, names_changed: bool) -> None:
        """Sync the data, then rename the small files that describe it, then sync the names."""
        disk, time_slice = self._host.disk, TimeSlice(self._host.clock)
        active, is_new = self._segments[-1], self._is_new
        self._synced_bytes = active.size_bytes
        flush = await self._begin_round(names_changed, time_slice)
        if flush.paths == [active.file.path]:
            await active.file.sync()  # the steady state, which need not open the file again
            flush.paths = []
        await self._sync(disk.sync, flush.paths, flush.version)
        await self.rename_files(flush, time_slice)
        if is_new:
            await self._sync_new_folder(flush.version)
        elif names_changed or flush.unsynced or flush.snapshots or flush.replaced:
            await self._sync(disk.sync_directory, [self._local.folder], flush.version)
        self.end_round(flush)

    async def _begin_round(self, names_changed: bool, time_slice: TimeSlice) -> FlushRound:
        """Complete the indexes, write the outdated small files, and list what to sync."""
        offsets, state, active = self._offsets, self._producer_state, self._segments[-1]
        flush = FlushRound(
            self._local.version,
            offsets.log_end_offset,
            list(self.unsynced),
            dict(state.unwritten),
            list(self._epochs.entries),
            offsets.log_start_offset if self.owes_start_offset else self._saved_start_offset,
            self._saved_txn_checksums,
        )
        if flush.end_offset > offsets.recovery_point and active not in flush.unsynced:
            flush.paths.append(active.file.path)
        if self._is_new and self._host.disk.exists(path := self._path(files.TOPIC_ID)):
            flush.paths.append(path)
        contents: dict[str, bytes | ProducerSnapshot] = {}
        if not self._epochs.is_saved:
            contents[self._path(files.EPOCHS)] = leader_epochs.render(flush.epochs)
        if flush.start_offset != self._saved_start_offset:
            contents[self._path(files.START_OFFSET)] = render_start_offset(flush.start_offset)
        for segment in dict.fromkeys(flush.unsynced):
            indexes = segment.write_indexes()
            if not segment.offset_index.count:  # an empty file is durable once its name is
                indexes.remove(segment.offset_index.file)
            flush.paths += [file.path for file in (segment.file, *indexes)]
            await self._pause_if_over(flush, time_slice)
        if flush.snapshots or flush.unsynced or names_changed:
            flush.checksums = await time_slice.finish(self._txn_checksums())
            self._check_version(flush.version)
            if flush.checksums and flush.checksums != self._saved_txn_checksums:
                contents[self._path(files.TXN_CHECKSUMS)] = flush.checksums
        flush.replaced += contents
        snapshots = ((state.snapshot_path(at), each) for at, each in flush.snapshots.items())
        for path, content in chain(contents.items(), snapshots):
            await self._write(path + files.UNFINISHED, content, flush.version)
            flush.paths.append(path + files.UNFINISHED)
            await self._pause_if_over(flush, time_slice)
        return flush

    async def rename_files(self, flush: FlushRound, time_slice: TimeSlice) -> None:
        """Give the small files their names, once they and the batches they describe are durable.

        The checksums come before the snapshots, because a snapshot makes a start trust the indexes.
        """
        disk, state = self._host.disk, self._producer_state
        self._check_version(flush.version)
        del self.unsynced[: len(flush.unsynced)]
        for path in flush.replaced:
            disk.rename(path + files.UNFINISHED, path)
        self._epochs.mark_saved(flush.epochs)
        self._saved_start_offset, self._saved_txn_checksums = flush.start_offset, flush.checksums
        for offset in flush.snapshots:
            disk.rename(state.snapshot_path(offset) + files.UNFINISHED, state.snapshot_path(offset))
            state.mark_written([offset])
            await self._pause_if_over(flush, time_slice)

    def end_round(self, flush: FlushRound) -> None:
        """Move the recovery point, once the names in the folder are durable too."""
        self._check_version(flush.version)
        self.mark_flushed(flush.end_offset)
        if flush.snapshots:
            high_watermark = self._offsets.high_watermark
            self._producer_state.drop_outdated_snapshots(self._segments, high_watermark)

    def mark_flushed(self, end_offset: int) -> None:
        """Move the recovery point. Raises OSError if someone has deleted the active segment."""
        self._segments[-1].check_name()
        self._offsets.mark_flushed(end_offset)
        self.plan()

    async def _pause_if_over(self, flush: FlushRound, time_slice: TimeSlice) -> None:
        if time_slice.is_over():
            await time_slice.pause()
            self._check_version(flush.version)

    def _check_version(self, version: int) -> None:
        if self._local.version != version:
            raise LogChangedError

    async def _write(self, path: str, content: bytes | ProducerSnapshot, version: int) -> None:
        """Write a file to the page cache. A large snapshot is encoded and written in pieces."""
        disk = self._host.disk
        if isinstance(content, bytes) or content.is_small:
            disk.write(path, bytes(content))
            return
        self._local.remove_file(path)  # of a round that was interrupted
        with closing(disk.open(path, create=True)) as file:
            async for position, piece in in_slices(self._host.clock, content.pieces()):
                self._check_version(version)
                file.write(position, piece)
        self._check_version(version)

    async def _sync_new_folder(self, version: int) -> None:
        """Sync the log's folder, and also its parent unless another log's round has done that."""
        directory, created = self._local.directory, self._local.directory.folders_created
        parents = [directory.path] if directory.folders_synced < created else []
        await self._sync(self._host.disk.sync_directory, [*parents, self._local.folder], version)
        directory.note_folders_synced(created)
        self._is_new = False

    def _txn_checksums(self) -> Steps[bytes | None]:
        """What the file of checksums should hold. A log without transactions needs none."""
        segments, producers = self._segments, self._producer_state.producers
        if self._saved_txn_checksums is not None or txn_indexes.has_markers(segments, producers):
            return (yield from txn_indexes.render_checksums(segments))
        return None

    async def _sync(self, sync: Callable[[str], None], paths: list[str], version: int) -> None:
        """Sync all paths in one trip to a thread. A trip costs more than a small file's fsync."""

        def sync_all() -> None:
            for path in paths:
                sync(path)

        try:
            if paths:
                await self._host.blocking(sync_all)
        except FileNotFoundError:
            if self._local.version == version:
                raise
        self._check_version(version)

    def _path(self, name: str) -> str:
        return f"{self._local.folder}/{name}"
