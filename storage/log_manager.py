"""All of a broker's logs, over its directories, and the work that keeps them in shape.

A life goes `open`, `claim`, `load`, `start`, `close`. A directory whose disk fails goes offline
with its own partitions, and the others carry on.
"""

import asyncio
import logging
import posixpath
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache
from itertools import chain, repeat
from typing import TYPE_CHECKING, NamedTuple

from host import Host
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from storage import files
from storage.config import LogConfig, StorageConfig
from storage.directories.directories import LogDirectories
from storage.directories.directory import LogDirectory
from storage.errors import DamageError
from storage.log import presence, retention
from storage.log.log import Log
from storage.producer_state.producers import UNDATED

if TYPE_CHECKING:
    from storage.cleaner.cleaner import LogCleaner
    from storage.directories.moves import LogMove


logger = logging.getLogger(__name__)

_LOOK_UPS_AT_ONCE = 20  # logs whose segments are looked up before others get the loop


class ReplicaReport(NamedTuple):
    partition: TopicPartition
    size_bytes: int
    offset_lag: int
    is_future: bool  # a copy that is being moved here


class DirectoryReport(NamedTuple):
    path: str
    error_code: int
    total_bytes: int
    usable_bytes: int
    replicas: list[ReplicaReport]


class LogManager:
    def __init__(self, host: Host, config: StorageConfig) -> None:
        self.directories = LogDirectories(host, config.directories, self._failed)
        self._host = host
        self._config = config
        self._on_failure: Callable[[list[TopicPartition]], None] = lambda partitions: None
        self._logs: dict[TopicPartition, Log] = {}
        self._moves: dict[TopicPartition, LogMove] = {}
        self._preferred: dict[TopicPartition, LogDirectory] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._cleaner: LogCleaner | None = None
        self._loaded = False

    # Starting and stopping

    async def load(self, defaults: LogConfig) -> None:
        """Open every log, and recover those that need it."""
        self._preferred |= await self.directories.load(defaults)
        for directory in self.directories.online():
            self._logs |= directory.logs
        self._loaded = True

    def watch_failures(self, on_failure: Callable[[list[TopicPartition]], None]) -> None:
        """Have `on_failure` called with the partitions of each directory that goes offline."""
        self._on_failure = on_failure

    def start(self) -> None:
        """Begin the periodic work."""
        config, tasks = self._config, self._host.tasks
        self._tasks += [
            tasks.every(
                lambda: config.checkpoint_interval_ms, self.save_checkpoints, "saving checkpoints"
            ),
            tasks.every(
                lambda: config.retention_check_interval_ms,
                self.apply_retention,
                "applying retention",
            ),
            tasks.every(
                lambda: config.producer_id_expiration_check_interval_ms,
                self.expire_producers,
                "expiring producers",
            ),
        ]
        self._tasks.append(
            tasks.every(
                lambda: config.retention_check_interval_ms,
                self.check_files,
                "looking for deleted segments",
            )
        )
        if config.scrub_bytes_per_second:
            # Left to chance, the first pass comes also to a broker that is often restarted.
            first_ms = self._host.random.randrange(config.scrub_interval_ms)
            pauses_ms = chain([first_ms], repeat(config.scrub_interval_ms))
            self._tasks.append(
                tasks.every(lambda: next(pauses_ms), self.scrub, "checking logs for damage")
            )
        if config.cleaner_enable:
            self._tasks.append(
                tasks.every(lambda: max(config.cleaner_backoff_ms, 1), self.compact, "compaction")
            )
        for partition, directory in list(self._preferred.items()):
            if partition in self._logs and not directory.failure:
                with suppress(KafkaError):  # the reason has been logged
                    self.move(partition, directory.path)

    async def close(self, broker_epoch: int) -> None:
        """Flush everything and mark the stop clean. Appends must have ceased."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            if self._loaded:
                await self.directories.inventory.close()
                await asyncio.gather(
                    *(each.close(broker_epoch) for each in self.directories.online())
                )
        finally:
            self.release()

    def release(self) -> None:
        """Let go of the files and locks, writing nothing."""
        self._loaded = False
        self.directories.inventory.release()
        for task in self._tasks:
            task.cancel()
        for directory in self.directories.all:
            directory.release()

    # The logs

    def get(self, partition: TopicPartition) -> Log | None:
        return self._logs.get(partition)

    def all(self) -> list[Log]:
        return list(self._logs.values())

    def highest_producer_id(self) -> int:
        """The highest id on disk, or -1. It reads every batch's header, holding up the loop."""
        return max(map(_highest_producer_id, self.all()), default=-1)

    def create(
        self, partition: TopicPartition, topic_id: bytes, config: LogConfig, *, is_new: bool = False
    ) -> Log:
        """An empty log, in the directory with the fewest.

        `is_new` promises that this broker never had the partition, so that a directory which
        could not be read at the start cannot be holding it.
        """
        if partition in self._logs:
            raise ValueError(f"{partition} already has a log")
        if (
            not self.directories.any_online
            or self.directories.has_offline(partition)
            or (self.directories.any_unlisted and not is_new)
        ):
            message = f"{partition} may be in a log directory that is offline."
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, message)
        preferred = self._preferred.pop(partition, None)
        for directory in sorted(
            self.directories.online(), key=lambda d: (d is not preferred, len(d.logs))
        ):
            folder = f"{directory.path}/{partition}"
            try:
                if not files.holds_log(self._host.disk, folder):
                    log = self._logs[partition] = directory.create(partition, topic_id, config)
                    return log
            except OSError as error:
                if not files.lacks_descriptors(error):
                    directory.fail(error)
                message = f"Cannot create the log of {partition}: {error.strerror}."
                raise KafkaError(Code.KAFKA_STORAGE_ERROR, message) from error
        message = f"Cannot create the log of {partition}: {files.folder_taken(folder)}."
        logger.error("%s", message)
        raise KafkaError(Code.KAFKA_STORAGE_ERROR, message)

    def confuses_case(self, partition: TopicPartition) -> bool:
        """Whether a disk ignores letter case, or has a folder under a new partition's name."""
        names = [".LOCK"] if partition in self._logs else [".LOCK", str(partition)]
        return any(
            self._has(directory, name) for directory in self.directories.online() for name in names
        )

    def _has(self, directory: LogDirectory, name: str) -> bool:
        try:
            return self._host.disk.exists(f"{directory.path}/{name}")
        except OSError as error:
            directory.fail(error)
            return False

    def remove(self, log: Log) -> None:
        """Delete a log. Its name is free at once, and its files go in the background."""
        log.directory.delete_later(self._set_apart(log, "delete"))

    def quarantine(self, log: Log) -> None:
        """Take a log out of service, but keep its files for a person to judge."""
        folder = self._set_apart(log, "stray")
        logger.warning(
            "The log of %s is not the cluster's. It is kept in %s", log.partition, folder
        )

    def _set_apart(self, log: Log, state: str) -> str:
        with log.guard():
            log.close()
        try:
            folder = log.directory.set_apart(log.partition, state)
        except OSError as error:
            log.directory.fail(error)
            raise log.fail(error) from error
        del self._logs[log.partition]
        return folder

    # The directories

    def is_offline(self, partition: TopicPartition) -> bool:
        """Whether the partition is, or may be, in a directory that is offline."""
        return partition not in self._logs and (
            self.directories.any_unlisted or self.directories.has_offline(partition)
        )

    def _failed(self, directory: LogDirectory) -> None:
        partitions = list(directory.logs)
        for partition in partitions:
            self._logs.pop(partition, None)
        if self._loaded:
            self._host.tasks.soon(lambda: self._on_failure(partitions))

    def describe(self, only: Container[tuple[str, int]] | None = None) -> list[DirectoryReport]:
        """Every directory, with all of its replicas or with those of some partitions."""
        return [self._describe(directory, only) for directory in self.directories.all]

    def _describe(
        self, directory: LogDirectory, only: Container[tuple[str, int]] | None
    ) -> DirectoryReport:
        try:
            usage = None if directory.failure else self._host.disk.usage(directory.path)
        except OSError as error:
            directory.fail(error)
            usage = None
        if usage is None:
            return DirectoryReport(directory.path, Code.KAFKA_STORAGE_ERROR, -1, -1, [])
        replicas = [
            ReplicaReport(partition, log.size_bytes, 0, False)
            for partition, log in directory.logs.items()
            if only is None or partition in only
        ]
        replicas += [
            ReplicaReport(partition, move.size_bytes, move.offset_lag, True)
            for partition, move in self._moves.items()
            if move.target is directory and (only is None or partition in only)
        ]
        return DirectoryReport(directory.path, Code.NONE, *usage, replicas)

    def move(self, partition: TopicPartition, path: str) -> None:
        """Begin to move a log. Naming the directory that it is in cancels a move.

        For a partition that has no log here this raises REPLICA_NOT_AVAILABLE, and remembers
        the directory for when it gets one.
        """
        from storage.directories.moves import LogMove

        target = next((d for d in self.directories.all if d.path == posixpath.normpath(path)), None)
        if target is None:
            raise KafkaError(Code.LOG_DIR_NOT_FOUND, f"{path} is not one of log.dirs.")
        if target.failure or self.directories.has_offline(partition):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, "The log directory is offline.")
        self._preferred[partition] = target
        if (log := self._logs.get(partition)) is None:
            raise KafkaError(Code.REPLICA_NOT_AVAILABLE, f"This broker has no log of {partition}.")
        del self._preferred[partition]
        if target is not log.directory and self._has(target, str(partition)):
            problem = files.folder_taken(f"{target.path}/{partition}")
            logger.error("Cannot move %s: %s", partition, problem)
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, f"{problem}.")
        if earlier := self._moves.get(partition):
            if earlier.target is target and earlier.log is log:
                return
            self._moves.pop(partition).cancelled = True
        if target is not log.directory:
            move = self._moves[partition] = LogMove(log, target)
            self._tasks = [task for task in self._tasks if not task.done()]
            self._tasks.append(self._host.tasks.spawn(self._run_move(move)))

    async def _run_move(self, move: "LogMove") -> None:
        try:
            await move.run()
        finally:
            if self._moves.get(move.log.partition) is move:
                del self._moves[move.log.partition]

    # Periodic work

    async def save_checkpoints(self) -> None:
        for directory in self.directories.online():
            with suppress(OSError):  # out of descriptors; the next turn tries again
                await directory.save_checkpoints()

    async def check_files(self) -> None:
        for count, log in enumerate(self.all(), 1):
            with suppress(KafkaError), log.guard():  # the directory reports its failure
                presence.check_all(log)
            if not count % _LOOK_UPS_AT_ONCE:
                await asyncio.sleep(0)

    async def apply_retention(self) -> None:
        now_ms = self._host.clock.now_ms()
        logs = [log for log in self._logs.values() if log.configured and log.offsets.log_end_offset]
        # Every start offset moves first, so that one checkpoint serves all the deletions.
        for log in logs:
            with suppress(KafkaError), log.guard():
                retention.expire(log, now_ms)
        for log in filter(retention.has_hidden_segments, logs):
            with suppress(KafkaError):  # the directory has reported its failure
                await retention.delete_hidden_segments(log)

    async def compact(self) -> None:
        """Clean one log after another, until none needs it."""
        if self._cleaner is None and any(log.config.compacts for log in self._logs.values()):
            from storage.cleaner.cleaner import LogCleaner

            self._cleaner = LogCleaner(self._host, self._config, self.all)
        while self._cleaner and await self._cleaner.run_once():
            await asyncio.sleep(0)

    async def scrub(self) -> None:
        from storage.log.scrubbing import scrub

        logs = [log for log in self._logs.values() if log.configured]
        self._host.random.shuffle(logs)  # so that restarts do not always cut off the same ones
        await scrub(logs, self._config.scrub_bytes_per_second)

    def expire_producers(self) -> None:
        now_ms = self._host.clock.now_ms()
        for log in self.all():
            if log.producers:
                with suppress(KafkaError), log.guard():
                    _date_producers(log, now_ms)
                    log.producers.expire(now_ms - self._config.producer_id_expiration_ms)


def _date_producers(log: Log, now_ms: int) -> None:
    """A batch's timestamp may be years old. Its file's time is no earlier than its arrival."""
    modified_ms = cache(log.host.disk.modified_ms)
    for producer in log.producers.values():
        if producer.seen_ms == UNDATED:
            segment = log.segment_from(producer.last_offset)
            latest_ms = max(modified_ms(segment.file.path), producer.last_timestamp)
            producer.seen_ms = min(latest_ms, now_ms)


def _highest_producer_id(log: Log) -> int:
    """A log forgets a producer long before its batches go, and may also outlive them."""
    highest = max(log.producers, default=-1)
    for segment in list(log.segments):
        with log.guard():
            try:
                highest = max(highest, segment.highest_producer_id())
            except DamageError as damage:
                log.repair(damage)
                highest = max(highest, segment.highest_producer_id())
    return highest
