"""One directory of `log.dirs`: its lock, its checkpoints, and the logs that it holds.

If its disk fails, all of those logs go offline together until the broker restarts. Kafka spreads
this over LogManager and LogDirFailureChannel.
"""

import asyncio
import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from common.backoff import Backoff
from host import Host
from host.time_slice import Steps, finish_steps, in_slices, start_steps
from protocol.names import TopicPartition
from storage import files
from storage.config import LogConfig
from storage.directories import meta_properties
from storage.directories.checkpoints import OffsetCheckpoint
from storage.directories.closing import LastFlush
from storage.directories.meta_properties import CLEAN_MARKER, META, MetaProperties
from storage.errors import DirectoryError, LogBusyError
from storage.log.local_log import LocalLog
from storage.log.log import Log
from storage.log.many_logs import for_each_log
from storage.log.truncation import Truncation, run_truncations
from storage.partition_files import record_damage
from storage.recovery.loader import Checkpointed, LoadedLog, create_log
from storage.recovery.loading import DirectoryLoad
from storage.shared_flushes import SharedFlushes

logger = logging.getLogger(__name__)

_KRAFT_TOPIC = "__cluster_metadata"
_FLUSHES_AT_ONCE = 16  # each holds a file descriptor, and a place in the queue for threads
_DELETIONS_AT_ONCE = 200  # a stop has to wait for those that a thread has begun

# Each checkpoint's file name, and the field of LogOffsets that it saves.
_CHECKPOINTS = (
    ("recovery-point-offset-checkpoint", "recovery_point"),
    ("log-start-offset-checkpoint", "log_start_offset"),
    ("replication-offset-checkpoint", "high_watermark"),
    ("cleaner-offset-checkpoint", "first_dirty_offset"),
)


class PartitionFolder(NamedTuple):
    """A folder that the start has found."""

    path: str
    partition: TopicPartition
    state: str | None  # None for a log in service, or else "delete", "future" or "stray"


class LogDirectory:
    def __init__(
        self,
        host: Host,
        path: str,
        on_failure: Callable[["LogDirectory"], None],
        on_change: Callable[[], None],
    ) -> None:
        self.host = host
        self.path = path
        self.logs: dict[TopicPartition, Log] = {}  # kept when offline, to know what is there
        self.arriving: dict[TopicPartition, Log] = {}  # about to move here, so checkpointed here
        self.unfinished: set[TopicPartition] = set()  # a failed creation has left their folders
        self.last_writes: asyncio.Task[None] | None = None  # which record a loss, once offline
        self.failure: OSError | None = None  # why it is offline
        self.listed = False  # whether `logs` has all that the directory holds
        self.owner: MetaProperties | None = None
        self.is_krafts = False  # whether `open` has found that its owner is a KRaft node
        self.broker_epoch: int | None = None  # None unless it was last closed cleanly
        self.folders: list[PartitionFolder] = []
        self.other_names: set[str] = set()  # of all else that it held at the start
        self.flush_slots = asyncio.Semaphore(_FLUSHES_AT_ONCE)
        self.shared_flushes = SharedFlushes(host)
        # How many partitions' folders it has created, and for how many of them it has been synced
        # since. One fsync can so serve many new logs. The -1 asks for one after each start too.
        self.folders_created, self.folders_synced = 0, -1
        self._on_failure, self._on_change = on_failure, on_change
        self._file_id: object = None
        self._unlock: Callable[[], None] | None = None
        self._is_closed = False  # whether all of its logs have let go of their files
        self._saving = asyncio.Lock()
        self._saves_begun = self._last_whole_save = 0
        self._names_changed = False  # whether the next save of the checkpoints must sync it
        self._leaving: dict[TopicPartition, Log] = {}  # set apart, but with a change under way
        self._left_during_save: set[TopicPartition] = set()  # it may yet note their offsets
        self._to_delete: list[str] = []
        self._checkpoints = [OffsetCheckpoint(host, f"{path}/{n}", f) for n, f in _CHECKPOINTS]
        self.recovery_points = self._checkpoints[0]

    # Starting. All but `finish_load` wait for the disk, and so run on a thread.

    def open(self) -> None:
        """Create and lock the directory, and read what it holds without changing any of that."""
        disk, path = self.host.disk, self.path
        disk.make_directory(path)
        try:
            self._unlock = disk.lock(f"{path}/.lock")
        except BlockingIOError:
            raise DirectoryError(
                f"Another broker is using {path}: stop it, or set log.dirs to another directory."
            ) from None
        self._file_id = disk.file_id(path)
        for name in disk.list(path):
            if not (parsed := files.parse_folder(name)):
                self.other_names.add(name)
                continue
            folder = PartitionFolder(f"{path}/{name}", *parsed)
            is_partition = folder.state or name == str(folder.partition)  # unlike "topic-007"
            if is_partition and parsed[0].topic != _KRAFT_TOPIC and disk.is_directory(folder.path):
                self.folders.append(folder)
        if META in self.other_names:
            meta = f"{path}/{META}"
            self.owner = meta_properties.parse_identity(meta, data := disk.read(meta))
            self.is_krafts = meta_properties.is_krafts(data)
        if CLEAN_MARKER in self.other_names:
            self.broker_epoch = meta_properties.parse_marker(disk.read(f"{path}/{CLEAN_MARKER}"))
        for checkpoint in self._checkpoints:
            checkpoint.read()

    def correct_topic(self, folder: PartitionFolder, topic: str) -> None:
        """Note the whole name of a folder's topic, which was too long for the folder's own name."""
        corrected = folder._replace(partition=folder.partition._replace(topic=topic))
        self.folders[self.folders.index(folder)] = corrected

    def claim(self, owner: MetaProperties) -> None:
        if self.owner is None:
            data = meta_properties.render_identity(owner, self.host.new_uuid())
            self.host.disk.replace(f"{self.path}/{META}", data)
            self.owner = owner

    def disown(self) -> None:
        self.host.disk.remove(f"{self.path}/{META}")
        self.host.disk.sync_directory(self.path)
        self.owner = None

    def settle_moves(self, homes: dict[TopicPartition, str]) -> list[TopicPartition]:
        """Deal with the copies that interrupted moves have left here.

        A complete copy whose original is gone gets its last rename, and is added to `homes`, the
        folders of all logs in service. Any other is deleted. Returns the partitions to move anew.
        """
        disk, unfinished = self.host.disk, []
        for at, (folder, partition, state) in enumerate(self.folders):
            if state != "future":
                continue
            if partition not in homes and disk.exists(f"{folder}/{files.TOPIC_ID}"):
                home = homes[partition] = f"{self.path}/{partition}"
                if files.holds_log(disk, home):
                    raise DirectoryError(f"Cannot rename {folder}: {files.folder_taken(home)}.")
                disk.rename(folder, home)
                disk.sync_directory(self.path)
                self.folders[at] = PartitionFolder(home, partition, None)
            else:
                disk.remove(f"{folder}/{files.TOPIC_ID}")
                self.folders[at] = PartitionFolder(folder, partition, "delete")
                if partition in homes:
                    unfinished.append(partition)
        return unfinished

    def begin_load(self) -> DirectoryLoad:
        """List the logs to load. The clean marker goes first, since a crash may come any time."""
        disk, points = self.host.disk, self.recovery_points
        if self.broker_epoch is not None:
            disk.remove(f"{self.path}/{CLEAN_MARKER}")
            disk.sync_directory(self.path)
        in_service = [folder for folder in self.folders if folder.state is None]
        if in_service and self.broker_epoch is None:
            logger.info("Recovering %s, which was not closed cleanly", self.path)
        points_ms = disk.modified_ms(points.path) if points.readable else -1
        return DirectoryLoad(
            {each.path: self._checkpointed(each.partition, points_ms) for each in in_service}
        )

    async def finish_load(self, load: DirectoryLoad, defaults: LogConfig) -> None:
        """Put the loaded logs into service. Raises the OSError that has ended the load, if any."""
        clock = self.host.clock
        async for folder, partition, _ in in_slices(clock, self.folders):
            if load.folders.pop(folder, None) and (loaded := load.loaded.pop(folder, None)):
                self._add_log(partition, defaults, loaded)
        if load.failure:
            raise load.failure
        self.listed = True
        # A power loss has taken records that had been deleted but never flushed.
        emptied = [
            Truncation(log, log.offsets.log_start_offset, fully=True)
            async for log in in_slices(clock, list(self.logs.values()))
            if log.offsets.log_start_offset > log.offsets.log_end_offset
        ]
        await run_truncations(emptied)
        async for log in in_slices(clock, list(self.logs.values())):
            await self.correct_checkpoints(log.partition)
            if log.flusher.unsynced or log.flusher.owes_start_offset:
                log.flusher.request()
        await self._save_missing_points()
        async for folder, _, state in in_slices(clock, self.folders):
            if state == "delete":
                self.delete_later(folder)

    def _checkpointed(self, partition: TopicPartition, points_ms: int) -> Checkpointed:
        start, high_watermark, dirty = (c.saved.get(partition, 0) for c in self._checkpoints[1:])
        clean, points = self.broker_epoch is not None, self.recovery_points
        durable = clean or points.has_checksum or partition not in points.saved
        point = self._recovery_point(partition)
        return Checkpointed(point, points_ms, start, high_watermark, dirty, clean, durable)

    def _recovery_point(self, partition: TopicPartition) -> int | None:
        """None if the checkpoint is lost, or the log was put here by hand after a clean stop."""
        never_flushed = self.recovery_points.readable and self.broker_epoch is None
        return self.recovery_points.saved.get(partition, 0 if never_flushed else None)

    async def _save_missing_points(self) -> None:
        """Flush the logs that are damaged or have no recovery point, and save theirs.

        Such logs may have gaps, and above a recovery point a start takes a gap for lost writes.
        """
        logs = [
            log
            async for log in in_slices(self.host.clock, list(self.logs.values()))
            if log.offsets.log_end_offset
            and (log.damaged or self._recovery_point(log.partition) is None)
        ]
        await for_each_log(logs, lambda log: log.flusher.complete())
        if self.failure:
            raise self.failure
        if logs or not self.recovery_points.readable:
            async with self._saving:
                await self.recovery_points.save(self.logs.values(), always=True)
                await self._sync_names()

    # Logs that come and go

    def create(self, partition: TopicPartition, topic_id: bytes, config: LogConfig) -> Log:
        """Raises LogBusyError while the directory still has to do with an earlier such log."""
        self.check_present()
        if partition in self._leaving or self._is_overstated(partition):
            raise LogBusyError(partial(self._forget_earlier, partition))
        self.folders_created += 1
        self.host.disk.make_directory(folder := f"{self.path}/{partition}")
        self.unfinished.add(partition)
        loaded = create_log(self.host.disk, folder, topic_id)
        self.unfinished.remove(partition)
        log = self._add_log(partition, config, loaded)
        log.configure(config)
        self.note_change()
        return log

    async def _forget_earlier(self, partition: TopicPartition) -> None:
        if earlier := self._leaving.get(partition):
            await earlier.local.changes.finished()
        try:
            await self.correct_checkpoints(partition)
        except OSError:  # the process is out of file descriptors
            await Backoff().wait()

    def _add_log(self, partition: TopicPartition, config: LogConfig, loaded: LoadedLog) -> Log:
        local = LocalLog(self.host, self, partition, loaded.segments)
        log = self.logs[partition] = Log(local, config, loaded)
        return log

    def take_over(self, log: Log, folder: str) -> None:
        """Make a log this directory's, at the end of its move from another one."""
        self.logs[log.partition] = log
        self.arriving.pop(log.partition, None)
        log.local.move_to(self, folder)
        log.producer_state.move_to(folder)

    def note_change(self) -> None:
        """Tell the inventory that a log has come or gone, or has been given a topic id."""
        self._on_change()

    def note_folders_synced(self, count: int) -> None:
        self.folders_synced = max(self.folders_synced, count)

    def set_apart(self, partition: TopicPartition, state: str) -> str:
        """Rename a partition's folder so that no start loads it again. Returns the new path."""
        target = f"{self.path}/{files.folder_name(partition, state, self.host.new_uuid())}"
        self.host.disk.rename(self.logs[partition].local.folder, target)
        self._leaving[partition] = log = self.logs.pop(partition)
        changes = log.local.changes
        changes.when(lambda: not changes.pending, lambda: self._leaving.pop(partition, None))
        if self._saving.locked():
            self._left_during_save.add(partition)
        self._names_changed = True
        self.note_change()
        return target

    def delete_later(self, folder: str) -> None:
        """Delete a folder that is out of service, in the background."""
        self._to_delete.append(folder)
        if len(self._to_delete) == 1:
            self.host.tasks.supervise("deleting logs", self._delete_waiting)

    async def _delete_waiting(self) -> None:
        while folders := self._to_delete[:_DELETIONS_AT_ONCE]:
            try:
                await self.host.blocking(partial(self._delete, folders))
            except OSError as error:
                logger.warning("Deleted logs stay in %s until a restart: %s", self.path, error)
            del self._to_delete[: len(folders)]

    def _delete(self, folders: list[str]) -> None:
        # Sync the renames first, or a power loss could bring half a log back under its old name.
        self.host.disk.sync_directory(self.path)
        for folder in folders:
            self.host.disk.remove(folder)

    # Checkpoints

    async def save_checkpoints(self, *, always: bool = False) -> None:
        """Return once the logs' offsets, as they are now, are durable, or the disk has failed.

        One save serves all the callers who were waiting when it began.
        """
        earlier_saves = self._saves_begun
        async with self._saving:
            if always or self._last_whole_save <= earlier_saves:
                await self._save(always=always)

    async def correct_checkpoints(self, partition: TopicPartition) -> None:
        """Return once no checkpoint has a higher offset than the partition, or the disk has failed.

        One save serves all the partitions whose offsets have fallen by then.
        """
        if self._is_overstated(partition):
            async with self._saving:
                if self._is_overstated(partition):
                    self._names_changed = True
                    await self._save()

    def _is_overstated(self, partition: TopicPartition) -> bool:
        if partition in self._left_during_save:
            return True
        log = self.logs.get(partition)
        return any(checkpoint.overstates(partition, log) for checkpoint in self._checkpoints)

    async def _save(self, *, always: bool = False) -> None:
        self._saves_begun += 1
        try:
            self.check_present()
            for checkpoint in self._checkpoints:
                logs = chain(self.logs.values(), self.arriving.values())
                if not self.failure and await checkpoint.save(logs, always=always):
                    self._names_changed = True
            if self._names_changed and not self.failure:
                await self._sync_names()
            self._last_whole_save = self._saves_begun
        except OSError as error:
            if files.lacks_descriptors(error):
                raise
            self.fail(error)
        finally:
            self._left_during_save.clear()

    async def _sync_names(self) -> None:
        await self.host.blocking(lambda: self.host.disk.sync_directory(self.path))
        self._names_changed = False
        for checkpoint in self._checkpoints:
            checkpoint.mark_durable()

    def record_loss(self, folder: str | None, offset: int) -> None:
        """Let the next start know that a segment was deleted, as the directory goes offline."""

        async def write() -> None:
            with suppress(OSError):
                async with self._saving:
                    for checkpoint in self._checkpoints:
                        await checkpoint.save(self.logs.values())
                    await self._sync_names()
                if folder:
                    await self.host.blocking(partial(record_damage, self.host.disk, folder, offset))

        self.last_writes = self.host.tasks.spawn(write())

    # Failing and closing

    def check_present(self) -> None:
        """Raise FileNotFoundError if the directory has been deleted, emptied or replaced."""
        disk = self.host.disk
        if not disk.exists(f"{self.path}/{META}") or disk.file_id(self.path) != self._file_id:
            problem = f"{self.path} was deleted or replaced while the broker was running"
            raise OSError(errno.ENOENT, problem)

    def has(self, name: str) -> bool:
        """Whether it holds a file or folder of that name. If it cannot tell, it goes offline."""
        try:
            return self.host.disk.exists(f"{self.path}/{name}")
        except OSError as error:
            self.fail(error)
            return False

    def fail(self, error: OSError) -> None:
        """Take the directory offline, and close its logs."""
        if self.failure is None:
            self.failure = error
            logger.error("The log directory %s is offline until a restart: %s", self.path, error)
            for log in self.logs.values():
                log.local.mark_closed()
            if rest := start_steps(self.host.clock, self._close_logs()):
                self.host.tasks.spawn(rest)
            self._on_failure(self)

    async def close(self, broker_epoch: int) -> None:
        """Flush every log and, if all of that has worked, write the clean marker."""
        last_flush = LastFlush(self.host, self.path)
        try:
            await last_flush.run(list(self.logs.values()))
            await finish_steps(self.host.clock, self._close_logs())
            await self.save_checkpoints(always=True)
            if not self.failure and last_flush.is_complete:
                path = f"{self.path}/{CLEAN_MARKER}"
                marker = meta_properties.render_marker(broker_epoch)
                await self.host.blocking(lambda: self.host.disk.replace(path, marker))
        except OSError as error:
            self.fail(error)

    def release(self) -> None:
        """Let go of the files and the lock, writing nothing."""
        for _ in () if self._is_closed else self._close_logs():
            pass
        if self._unlock:
            with suppress(OSError):
                self._unlock()
            self._unlock = None

    def _close_logs(self) -> Steps[None]:
        for log in list(self.logs.values()):
            log.close()
            yield
        self._is_closed = True
