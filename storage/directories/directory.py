"""One of `log.dirs`: its lock, its checkpoints and its logs, which all go offline together."""

import asyncio
import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from host import Host
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from storage import files
from storage.checkpoints import OffsetCheckpoint
from storage.config import LogConfig
from storage.directories import meta_properties
from storage.directories.meta_properties import MetaProperties
from storage.errors import DirectoryError
from storage.log import presence
from storage.log.log import Log
from storage.recovery import loader

logger = logging.getLogger(__name__)

_KRAFT_TOPIC = "__cluster_metadata"
_FLUSHES_AT_ONCE = 16  # each holds a descriptor, and a place in the queue for threads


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
        self.failure: OSError | None = None
        self.listed = False  # whether `logs` has all that the directory holds
        self.owner: MetaProperties | None = None
        self.broker_epoch: int | None = None  # None unless it was stopped cleanly
        self.folders: list[tuple[str, TopicPartition, str | None]] = []  # found at the start
        self.other_names: set[str] = set()  # of all else that it held at the start
        self.flush_slots = asyncio.Semaphore(_FLUSHES_AT_ONCE)
        self.creations = 0  # of partitions' directories
        self.synced_creations = -1  # so many have durable names, as have those found at the start
        self.on_change = on_change  # a log has come or gone
        self._file_id: object = None
        self._on_failure = on_failure
        self._unlock: Callable[[], None] | None = None
        self._saving = asyncio.Lock()
        self._names_changed = False
        self._doomed: list[str] = []  # the folders that await removal
        self._checkpoints = [
            OffsetCheckpoint(host.disk, f"{path}/{name}-offset-checkpoint", attribute)
            for name, attribute in (
                ("recovery-point", "offsets.recovery_point"),
                ("log-start", "offsets.log_start_offset"),
                ("replication", "offsets.high_watermark"),
                ("cleaner", "offsets.first_dirty_offset"),
            )
        ]

    def open(self) -> None:
        """Create and lock it, and read whose it is. Changes nothing that it holds."""
        disk, path = self.host.disk, self.path
        disk.make_directory(path)
        try:
            self._unlock = disk.lock(f"{path}/.lock")
        except BlockingIOError:
            raise DirectoryError(
                f"Another broker is using {path}: stop it, or set log.dirs to another directory."
            ) from None
        self._file_id = disk.file_id(path)
        names = disk.list(path)
        self.other_names = {name for name in names if not files.parse_folder(name)}
        if meta_properties.META in names:
            meta = f"{path}/{meta_properties.META}"
            self.owner = meta_properties.parse_identity(meta, disk.read(meta))
        if meta_properties.CLEAN_MARKER in names:
            marker = disk.read(f"{path}/{meta_properties.CLEAN_MARKER}")
            self.broker_epoch = meta_properties.parse_broker_epoch(marker)
        for name in names:
            parsed = files.parse_folder(name)
            if not parsed or parsed[0].topic == _KRAFT_TOPIC:
                continue
            if (parsed[1] or name == str(parsed[0])) and disk.is_directory(f"{path}/{name}"):
                self.folders.append((f"{path}/{name}", *parsed))
        for checkpoint in self._checkpoints:
            checkpoint.read()

    def claim(self, owner: MetaProperties) -> None:
        if self.owner is None:
            data = meta_properties.render_identity(owner, self.host.new_uuid())
            self.host.disk.replace(f"{self.path}/{meta_properties.META}", data)
            self.owner = owner

    def disown(self) -> None:
        self.host.disk.remove(f"{self.path}/{meta_properties.META}")
        self.host.disk.sync_directory(self.path)
        self.owner = None

    def settle_moves(self, homes: dict[TopicPartition, str]) -> list[TopicPartition]:
        """Finish a move that lacked only its last rename. Returns those to begin anew."""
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
                self.folders[at] = (home, partition, None)
            else:
                disk.remove(f"{folder}/{files.TOPIC_ID}")
                self.folders[at] = (folder, partition, "delete")
                if partition in homes:
                    unfinished.append(partition)
        return unfinished

    async def load(self, defaults: LogConfig) -> None:
        disk = self.host.disk
        if self.broker_epoch is not None:
            disk.remove(f"{self.path}/{meta_properties.CLEAN_MARKER}")
            disk.sync_directory(self.path)
        partitions = [partition for _, partition, state in self.folders if state is None]
        if partitions and self.broker_epoch is None:
            logger.info("Recovering %s, which was not closed cleanly", self.path)
        points = self._checkpoints[0]
        points_ms = disk.modified_ms(points.path) if points.readable else -1
        for partition in partitions:
            self.logs[partition] = self._load_log(partition, defaults, points_ms)
            await asyncio.sleep(0)
        self.listed = True
        for partition, log in self.logs.items():
            if (
                log.offsets.log_start_offset > log.offsets.log_end_offset
            ):  # deleted records that had never been flushed
                log.truncate_fully_and_start_at(log.offsets.log_start_offset)
            self.correct_checkpoints(partition)
            if log.flusher.unsynced or log.flusher.owes_start_offset:
                log.flusher.request()
        await self._save_missing_points()
        for folder, _, state in self.folders:
            if state == "delete":
                self.delete_later(folder)

    def check_present(self) -> None:
        """Raise FileNotFoundError if the directory has been deleted, emptied or replaced."""
        disk = self.host.disk
        has_owner = disk.exists(f"{self.path}/{meta_properties.META}")
        if not has_owner or disk.file_id(self.path) != self._file_id:
            problem = f"{self.path} was deleted or replaced while the broker was running"
            raise OSError(errno.ENOENT, problem)

    def saved_recovery_point(self, partition: TopicPartition) -> int:
        return self._checkpoints[0].saved.get(partition, 0)

    def _recovery_point(self, partition: TopicPartition) -> int | None:
        """None if it is lost, or if the log was put here by hand after a clean stop."""
        points = self._checkpoints[0]
        never_flushed = points.readable and self.broker_epoch is None
        return points.saved.get(partition, 0 if never_flushed else None)

    async def _save_missing_points(self) -> None:
        """Above its recovery point, the next start would take a log's gaps for lost writes."""
        points = self._checkpoints[0]
        logs = [
            log
            for partition, log in self.logs.items()
            if log.offsets.log_end_offset
            and (log.damaged or self._recovery_point(partition) is None)
        ]
        await asyncio.gather(*(log.flusher.complete() for log in logs))
        if self.failure:
            raise self.failure
        if logs or not points.readable:
            points.save_now(self.logs.values())

    def _load_log(self, partition: TopicPartition, config: LogConfig, points_ms: int) -> Log:
        point, start, high_watermark, cleaned = (
            checkpoint.saved.get(partition, 0) for checkpoint in self._checkpoints
        )
        clean = self.broker_epoch is not None
        points = self._checkpoints[0]
        durable = clean or points.has_checksum or partition not in points.saved
        saved = loader.Checkpointed(
            self._recovery_point(partition), points_ms, start, cleaned, clean, durable
        )
        folder = f"{self.path}/{partition}"
        contents = loader.recover(self.host.disk, folder, saved, config.index_interval_bytes)
        log = Log(self, partition, config, contents)
        if clean and start > max(
            log.offsets.log_end_offset, point
        ):  # a clean stop leaves no such thing
            logger.warning("Ignoring the start offset %d, which is beyond %s", start, folder)
            start = 0
        if start < contents.saved_start_offset <= log.offsets.log_end_offset:
            start = contents.saved_start_offset
        log.offsets.first_dirty_offset = min(cleaned, log.offsets.log_end_offset)
        log.advance_high_watermark(max(high_watermark, start))
        log.offsets.log_start_offset = max(log.offsets.log_start_offset, start)
        log.offsets.last_stable_offset = max(log.offsets.last_stable_offset, start)
        log.epochs.drop_before(log.segments[0].base_offset)
        log.flusher.is_new = not point
        log.flusher.names_changed = not clean
        log.offsets.recovery_point = min(point, log.offsets.log_end_offset)
        return log

    def create(self, partition: TopicPartition, topic_id: bytes, config: LogConfig) -> Log:
        self.check_present()
        self.correct_checkpoints(partition)  # they may still list a deleted topic of this name
        self.creations += 1
        contents = loader.create(self.host.disk, f"{self.path}/{partition}", topic_id)
        log = self.logs[partition] = Log(self, partition, config, contents)
        log.flusher.is_new = True
        log.configure(config)
        self.on_change()
        return log

    def set_apart(self, partition: TopicPartition, state: str) -> str:
        """Rename a partition's directory so that it is no longer loaded."""
        target = f"{self.path}/{files.folder_name(partition, state, self.host.new_uuid())}"
        self.host.disk.rename(f"{self.path}/{partition}", target)
        del self.logs[partition]
        self._names_changed = True
        self.on_change()
        return target

    def delete_later(self, folder: str) -> None:
        self._doomed.append(folder)
        if len(self._doomed) == 1:
            self.host.tasks.supervise("deleting logs", self._delete_doomed)

    async def _delete_doomed(self) -> None:
        while folders := list(self._doomed):
            try:
                await self.host.blocking(partial(self._delete, folders))
            except OSError as error:
                logger.warning("Deleted logs stay in %s until a restart: %s", self.path, error)
            del self._doomed[: len(folders)]

    def _delete(self, folders: list[str]) -> None:
        self.host.disk.sync_directory(self.path)  # or a part could return under its old name
        for folder in folders:
            self.host.disk.remove(folder)

    async def save_checkpoints(self, *, always: bool = False) -> None:
        """Return once the logs' offsets, as they are now, are durable or the disk has failed."""
        async with self._saving:
            try:
                self.check_present()
                for checkpoint in self._checkpoints:
                    if not self.failure and await checkpoint.save(
                        self.logs.values(), always=always
                    ):
                        self._names_changed = True
                if self._names_changed and not self.failure:
                    await self.host.blocking(lambda: self.host.disk.sync_directory(self.path))
                    self._names_changed = False
            except OSError as error:
                if files.lacks_descriptors(error):
                    raise
                self.fail(error)

    def correct_checkpoints(self, partition: TopicPartition) -> None:
        """Lower at once whatever they claim beyond what the partition now has."""
        for checkpoint in self._checkpoints:
            checkpoint.correct(partition, self.logs.get(partition), self.logs.values())

    def save_checkpoints_now(self) -> None:
        for checkpoint in self._checkpoints:
            checkpoint.save_now(self.logs.values())

    async def close(self, broker_epoch: int) -> None:
        """Flush every log and, if all of that worked, leave the clean marker."""
        try:
            await self._close(broker_epoch)
        except OSError as error:
            self.fail(error)

    async def _close(self, broker_epoch: int) -> None:
        unfinished = list(self.logs.values())
        failed = []

        async def finish_some() -> None:
            while unfinished:
                try:
                    with (log := unfinished.pop()).guard():
                        presence.check_all(log)
                        await log.flusher.finish()
                except KafkaError as error:
                    failed.append(error)

        await asyncio.gather(*(finish_some() for _ in range(_FLUSHES_AT_ONCE)))
        for log in self.logs.values():
            log.close()
        await self.save_checkpoints(always=True)
        if not self.failure and not failed:
            path, marker = (
                f"{self.path}/{meta_properties.CLEAN_MARKER}",
                meta_properties.render_marker(broker_epoch),
            )
            await self.host.blocking(lambda: self.host.disk.replace(path, marker))

    def fail(self, error: OSError) -> None:
        if self.failure is None:
            self.failure = error
            logger.error("The log directory %s is offline until a restart: %s", self.path, error)
            for log in self.logs.values():
                log.close()
            self._on_failure(self)

    def release(self) -> None:
        for log in self.logs.values():
            log.close()
        if self._unlock:
            with suppress(OSError):
                self._unlock()
            self._unlock = None
