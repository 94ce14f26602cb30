"""Makes one log durable, off the loop, in rounds that all who wait share.

A round syncs what was appended before it began, and whatever recovery needs to find and trust
that: finished segments' indexes, snapshots, leader epochs, and the names of new files. In the
steady state that is one fsync.
"""

import asyncio
import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from common.settings import MAX_LONG
from host.tasks import Timer
from storage import files, start_offset
from storage.log import leader_epochs, presence
from storage.recovery import txn_indexes
from storage.recovery.loader import LoadedLog

if TYPE_CHECKING:
    from storage.log.log import Log

_RETRY_S = 0.1


class _LogChangedError(Exception):
    """The log was cut, moved or closed during a round."""


class LogFlusher:
    def __init__(self, log: "Log", contents: LoadedLog) -> None:
        self.unsynced = contents.unsynced  # the segments to sync together with their indexes
        self.saved_start_offset = contents.saved_start_offset
        self.saved_abort_checksums = contents.saved_abort_checksums
        self.is_new = False  # the directory's own name and the topic id may not be durable
        self.names_changed = False
        self.must_flush = False
        self.due_offset = 0  # the end offset from which an append calls `note_append`
        self._log = log
        self._timer: Timer | None = None
        self._waiting: list[Callable[[], None]] | None = None  # for a round yet to begin
        self._task: asyncio.Task[None] | None = None

    @property
    def is_settled(self) -> bool:
        """Whether no round is under way, and none is needed for more than the newest records."""
        return not (self._task or self.unsynced or self._log.snapshots.unwritten)

    @property
    def owes_start_offset(self) -> bool:
        """Whether the files hold deleted records that the log's own start offset does not hide."""
        log = self._log
        return log.offsets.log_start_offset > max(
            log.segments[0].base_offset, self.saved_start_offset
        )

    def plan(self) -> None:
        """Bring `due_offset` and the log's `must_flush` up to date."""
        log = self._log
        unflushed_from = max(log.offsets.recovery_point, log.segments[0].base_offset)
        self.due_offset = unflushed_from + log.config.flush_messages
        self.must_flush = log.offsets.log_end_offset >= self.due_offset
        if log.config.flush_ms < MAX_LONG and not self._timer:
            self.due_offset = 0

    def note_append(self) -> None:
        """Apply flush.ms and flush.messages."""
        log = self._log
        if log.config.flush_ms < MAX_LONG and not self._timer:
            self._timer = log.host.tasks.later(log.config.flush_ms, self._on_time)
        self.plan()
        if self.must_flush:
            self.request()

    def reconsider(self) -> None:
        """Apply changed settings to what is still unflushed."""
        self.cancel_timer()
        self.plan()
        if self._log.offsets.log_end_offset > self._log.offsets.recovery_point:
            self.note_append()

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _on_time(self) -> None:
        self._timer = None
        self.plan()
        self.request()

    def request(self, then: Callable[[], None] | None = None) -> None:
        """Have a round begin after this call, and call back at its end unless it fails."""
        if self._waiting is None:
            self._waiting = []
        if then:
            self._waiting.append(then)
        if self._task is None:
            self._task = self._log.host.tasks.spawn(self._run())

    async def complete(self) -> None:
        """Wait for a round that begins after this call, or for the log to close."""
        done = asyncio.get_running_loop().create_future()

        def finish(_: object = None) -> None:
            if not done.done():
                done.set_result(None)

        self.request(finish)
        task = self._task
        assert task
        task.add_done_callback(finish)
        try:
            await done
        finally:
            task.remove_done_callback(finish)

    async def finish(self) -> None:
        """Write what lets the next start trust the log without reading it."""
        log = self._log
        active, end_offset = log.segments[-1], log.offsets.log_end_offset
        epochs_changed = log.epochs.entries != log.epochs.saved
        if not end_offset:
            # Losing an empty log loses nothing, so it is not worth an fsync.
            if epochs_changed:
                path = f"{log.folder}/{files.EPOCHS}"
                log.host.disk.write(path, leader_epochs.render(log.epochs.entries))
            return
        log.snapshots.take(end_offset, log.producers)
        if log.snapshots.unwritten:
            self.unsynced.append(active)
        if self._abort_checksums() != self.saved_abort_checksums:
            self.names_changed = files_changed = True
        else:
            files_changed = self.is_new or epochs_changed or self.owes_start_offset
        if log.offsets.recovery_point < end_offset or files_changed or not self.is_settled:
            await self.complete()
        if not log.closed:
            bases = {segment.base_offset for segment in log.segments}
            log.snapshots.drop(lambda offset: offset < end_offset and offset not in bases)

    async def _run(self) -> None:
        log = self._log
        try:
            while self._waiting is not None and not log.closed:
                async with log.directory.flush_slots:
                    waiting, self._waiting = self._waiting, None
                    flushed = not log.closed and await self._try_round()
                if flushed:
                    for then in waiting:
                        log.host.tasks.soon(then)
                else:
                    self._waiting = waiting + (self._waiting or [])
        except Exception:
            # Nobody knows what is durable now, and those who wait must not take it that all is.
            log.fail(OSError(errno.EIO, "an internal error has interrupted a flush"), fatal=True)
            raise
        finally:
            self._task = None

    async def _try_round(self) -> bool:
        log = self._log
        names_changed, self.names_changed = self.names_changed, False
        try:
            await self._round(names_changed)
            return True
        except _LogChangedError:
            pass
        except OSError as error:
            # After a failed fsync the kernel may have dropped the pages, so never try again.
            log.fail(error)
            if not log.closed:
                await asyncio.sleep(_RETRY_S)
        self.names_changed = True
        return False

    async def _round(self, names_changed: bool) -> None:
        log, disk = self._log, self._log.host.disk
        version, folder, end_offset = log.version, log.folder, log.offsets.log_end_offset
        active, unsynced, is_new = log.segments[-1], list(self.unsynced), self.is_new
        snapshots, entries = dict(log.snapshots.unwritten), list(log.epochs.entries)

        paths = []
        for segment in dict.fromkeys(unsynced):
            indexes = segment.write_indexes()
            if not segment.offsets.count:  # an empty file is all in its name
                indexes.remove(segment.offsets.file)
            paths += [file.path for file in (segment.file, *indexes)]
        if end_offset > log.offsets.recovery_point and active not in unsynced:
            paths.append(active.file.path)
        if is_new and disk.exists(path := f"{folder}/{files.TOPIC_ID}"):
            paths.append(path)
        # These take their names only once they are durable, and so is all that they speak of.
        replacements = {log.snapshots.path(offset): data for offset, data in snapshots.items()}
        if entries != log.epochs.saved:
            replacements[f"{folder}/{files.EPOCHS}"] = leader_epochs.render(entries)
        start = log.offsets.log_start_offset if self.owes_start_offset else self.saved_start_offset
        if start != self.saved_start_offset:
            replacements[f"{folder}/{files.START_OFFSET}"] = start_offset.render(start)
        checksums = self.saved_abort_checksums
        if snapshots or unsynced or names_changed:
            checksums = self._abort_checksums()
        if checksums and checksums != self.saved_abort_checksums:
            # It takes its name before the snapshots, which make a start trust the indexes.
            replacements = {f"{folder}/{files.ABORT_CHECKSUMS}": checksums} | replacements
        for path, data in replacements.items():
            disk.write(path + files.UNFINISHED, data)
            paths.append(path + files.UNFINISHED)
        if paths == [active.file.path]:
            await active.file.sync()  # the steady state, which need not open the file again
            paths = []
        await self._sync(disk.sync, paths, version)

        del self.unsynced[: len(unsynced)]
        for path in replacements:
            disk.rename(path + files.UNFINISHED, path)
        log.epochs.saved = entries
        self.saved_start_offset, self.saved_abort_checksums = start, checksums
        for offset in snapshots:
            del log.snapshots.unwritten[offset]
            log.snapshots.offsets.append(offset)
        if is_new:
            directory, creations = log.directory, log.directory.creations
            parents = [directory.path] * (directory.synced_creations < creations)
            await self._sync(disk.sync_directory, [*parents, folder], version)
            directory.synced_creations = max(directory.synced_creations, creations)
            self.is_new = False
        elif names_changed or unsynced or replacements:
            await self._sync(disk.sync_directory, [folder], version)
        presence.check(log.segments[-1])
        log.offsets.recovery_point = end_offset
        self.plan()

    def _abort_checksums(self) -> bytes | None:
        """None for a log that has had no transactions."""
        log = self._log
        if self.saved_abort_checksums is None and not txn_indexes.has_markers(
            log.segments, log.producers
        ):
            return None
        return txn_indexes.render_checksums(log.segments)

    async def _sync(self, sync: Callable[[str], None], paths: list[str], version: int) -> None:
        """All in one trip off the loop, which costs more than the fsync of a small file."""

        def sync_all() -> None:
            for path in paths:
                sync(path)

        try:
            if paths:
                await self._log.host.blocking(sync_all)
        except FileNotFoundError:
            if self._log.version == version:
                raise
        if self._log.version != version:
            raise _LogChangedError
