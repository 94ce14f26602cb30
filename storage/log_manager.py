"""All of a broker's logs, and the periodic work on them. Kafka's class is LogManager too.

It creates, finds, moves and deletes logs, and runs the checkpoints, retention, compaction, the
expiry of producers and the scrub. A broker first opens and claims `directories`, and then calls
`load`, `start` and, at its end, `close`.
"""

import asyncio
import logging
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat, starmap
from typing import Any, NamedTuple

from host import Host
from host.time_slice import TimeSlice, in_slices
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.steps import Steps, at_once
from storage import files
from storage.cleaner.cleaner import LogCleaner
from storage.config import LogConfig, StorageConfig
from storage.directories.directories import LogDirectories
from storage.directories.directory import LogDirectory
from storage.directories.moves import LogMove
from storage.log import retention
from storage.log.log import Log
from storage.log.scrubbing import scrub
from storage.recovery import producer_ids

logger = logging.getLogger(__name__)

_COPIES_AT_ONCE = 8  # of logs that move to another directory; each holds a few megabytes


class ReplicaReport(NamedTuple):
    """One replica, as DescribeLogDirs shows it."""

    partition: TopicPartition
    size_bytes: int
    offset_lag: int
    is_future: bool  # true for a copy that is being moved here


class DirectoryReport(NamedTuple):
    """One log directory, as DescribeLogDirs shows it."""

    path: str
    error_code: int
    total_bytes: int
    usable_bytes: int
    replicas: list[ReplicaReport]


class LogManager:
    def __init__(self, host: Host, config: StorageConfig) -> None:
        self.directories = LogDirectories(host, config.directories, self._note_failure)
        self._host = host
        self._config = config
        self._on_failure: Callable[[list[TopicPartition]], None] = lambda partitions: None
        self._logs: dict[TopicPartition, Log] = {}  # those of the directories that are online
        self._moves: dict[TopicPartition, LogMove] = {}
        self._preferred: dict[TopicPartition, LogDirectory] = {}  # where a log is to go later
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._copy_slots = asyncio.Semaphore(_COPIES_AT_ONCE)
        self.cleaner = LogCleaner(host, config, self.all)
        self._loaded = False

    # Starting and stopping

    async def load(self, defaults: LogConfig) -> None:
        """Open every log, and recover those that need it."""
        self._preferred |= await self.directories.load(defaults)
        for directory in self.directories.online():
            self._logs |= directory.logs
        self._loaded = True

    def start(self) -> None:
        """Begin the periodic work, and the moves that the last stop has interrupted."""
        config = self._config
        retention_ms = config.retention_check_interval_ms
        expiry_ms = config.producer_id_expiration_check_interval_ms
        jobs: list[tuple[Iterator[int], Callable[[], Any], str]] = [
            (repeat(config.checkpoint_interval_ms), self.save_checkpoints, "saving checkpoints"),
            (repeat(retention_ms), self.apply_retention, "applying retention"),
            (repeat(expiry_ms), self.expire_producers, "expiring producers"),
            (repeat(retention_ms), self.check_files, "looking for deleted segments"),
        ]
        if config.scrub_bytes_per_second:
            # The first pause is random, so that a broker which is often restarted scrubs too.
            first_ms = self._host.random.randrange(config.scrub_interval_ms)
            pauses_ms = chain([first_ms], repeat(config.scrub_interval_ms))
            jobs.append((pauses_ms, self.scrub, "checking logs for damage"))
        tasks = self.cleaner.start()
        tasks += [self._host.tasks.every(ms.__next__, job, name) for ms, job, name in jobs]
        if self._preferred:
            tasks.append(self._host.tasks.spawn(self._resume_moves()))
        self._tasks |= dict.fromkeys(tasks)

    async def _resume_moves(self) -> None:
        async for partition in in_slices(self._host.clock, list(self._preferred)):
            directory = self._preferred.get(partition)
            if partition in self._logs and directory and not directory.failure:
                with suppress(KafkaError):  # the reason has been logged
                    self.move(partition, directory.path)

    async def close(self, broker_epoch: int) -> None:
        """Flush everything, and mark the stop as clean. Appends must have ended."""
        while tasks := [task for task in self._tasks if not task.done()]:
            async for task in in_slices(self._host.clock, tasks):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        try:
            if self._loaded:
                await self.directories.inventory.close()
                await asyncio.gather(*(d.close(broker_epoch) for d in self.directories.online()))
                await asyncio.gather(*filter(None, (d.last_writes for d in self.directories.all)))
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

    # Finding, creating and deleting logs

    def get(self, partition: TopicPartition) -> Log | None:
        return self._logs.get(partition)

    def all(self) -> list[Log]:
        return list(self._logs.values())

    async def highest_producer_id(self) -> int:
        """The highest id on disk, or -1. It reads every segment. Raises DirectoryError."""
        return await producer_ids.highest(self._host, self.all())

    def create(
        self, partition: TopicPartition, topic_id: bytes, config: LogConfig, *, is_new: bool = False
    ) -> Log:
        """Create an empty log, in the directory that has the fewest.

        It is refused while an offline directory may hold the partition, since there would then be
        two logs. `is_new` promises that this broker has never had the partition. Raises
        LogBusyError if it has to wait for the disk first.
        """
        if partition in self._logs:
            raise ValueError(f"{partition} already has a log")
        online, may_exist = self.directories.online(), self.directories.any_unlisted and not is_new
        if may_exist or self.directories.has_offline(partition) or not online:
            message = f"{partition} may be in a log directory that is offline."
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, message)
        preferred = self._preferred.get(partition)
        # A failed attempt is repeated where it left its folder, since a start refuses two folders.
        begun = [directory for directory in online if partition in directory.unfinished]
        for directory in begun or sorted(online, key=lambda d: (d is not preferred, len(d.logs))):
            folder = f"{directory.path}/{partition}"
            try:
                if not files.holds_log(self._host.disk, folder):
                    log = self._logs[partition] = directory.create(partition, topic_id, config)
                    self._preferred.pop(partition, None)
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
        """Whether a disk ignores letter case, or has a folder under a new partition's name.

        The lock file is `.lock`, so only a disk that ignores case also has a `.LOCK`.
        """
        names = [".LOCK"] if partition in self._logs else [".LOCK", str(partition)]
        return any(each.has(name) for each in self.directories.online() for name in names)

    def remove(self, log: Log) -> None:
        """Delete a log. Its name is free at once, and its files go in the background."""
        self.directories.of(log).delete_later(self._set_apart(log, "delete"))

    def quarantine(self, log: Log) -> None:
        """Take a log out of service, but keep its files for a person to judge."""
        path = self._set_apart(log, "stray")
        logger.warning("The log of %s is not the cluster's. It is kept in %s", log.partition, path)

    def _set_apart(self, log: Log, state: str) -> str:
        with log.local.guard():
            log.close()
        try:
            folder = self.directories.of(log).set_apart(log.partition, state)
        except OSError as error:
            log.local.directory.fail(error)
            raise log.local.fail(error) from error
        del self._logs[log.partition]
        return folder

    # Logs and their directories

    def watch_failures(self, on_failure: Callable[[list[TopicPartition]], None]) -> None:
        """Have `on_failure` called with the partitions of each directory that goes offline."""
        self._on_failure = on_failure

    def _note_failure(self, directory: LogDirectory) -> None:
        partitions = list(directory.logs)
        for partition in partitions:
            self._logs.pop(partition, None)
        if self._loaded:
            self._host.tasks.soon(lambda: self._on_failure(partitions))

    def is_offline(self, partition: TopicPartition) -> bool:
        """Whether the partition is, or may be, in a directory that is offline."""
        if partition in self._logs:
            return False
        return self.directories.any_unlisted or self.directories.has_offline(partition)

    def describe(self, only: Collection[tuple[str, int]] | None = None) -> list[DirectoryReport]:
        """Report every directory, with all of its replicas or with those of some partitions."""
        return at_once(self.describe_in_steps(only))

    def describe_in_steps(
        self, only: Collection[tuple[str, int]] | None
    ) -> Steps[list[DirectoryReport]]:
        reports = []
        for directory in self.directories.all:
            reports.append((yield from self._describe(directory, only)))
        return reports

    def _describe(
        self, directory: LogDirectory, only: Collection[tuple[str, int]] | None
    ) -> Steps[DirectoryReport]:
        try:
            usage = None if directory.failure else self._host.disk.usage(directory.path)
        except OSError as error:
            directory.fail(error)
            usage = None
        if usage is None:
            return DirectoryReport(directory.path, Code.KAFKA_STORAGE_ERROR, -1, -1, [])
        replicas = []
        for partition in _those_of(directory.logs, only):
            if log := directory.logs.get(partition):
                replicas.append(ReplicaReport(partition, log.size_bytes, 0, False))
            yield
        for partition in _those_of(self._moves, only):
            if (move := self._moves.get(partition)) and move.target is directory:
                replicas.append(ReplicaReport(partition, move.size_bytes, move.offset_lag, True))
            yield
        return DirectoryReport(directory.path, Code.NONE, *usage, replicas)

    def move(self, partition: TopicPartition, path: str) -> None:
        """Begin to move a log to another directory. Naming its present one cancels a move.

        For a partition that has no log here this raises REPLICA_NOT_AVAILABLE, and remembers
        the directory for when it gets one.
        """
        target = next((d for d in self.directories.all if d.path == posixpath.normpath(path)), None)
        if target is None:
            raise KafkaError(Code.LOG_DIR_NOT_FOUND, f"{path} is not one of log.dirs.")
        if target.failure or self.directories.has_offline(partition):
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, "The log directory is offline.")
        self._preferred[partition] = target
        if (log := self._logs.get(partition)) is None:
            raise KafkaError(Code.REPLICA_NOT_AVAILABLE, f"This broker has no log of {partition}.")
        del self._preferred[partition]
        source = self.directories.of(log)
        if target is not source and target.has(str(partition)):
            problem = files.folder_taken(f"{target.path}/{partition}")
            logger.error("Cannot move %s: %s", partition, problem)
            raise KafkaError(Code.KAFKA_STORAGE_ERROR, f"{problem}.")
        if earlier := self._moves.get(partition):
            if earlier.target is target and earlier.log is log:
                return
            self._moves.pop(partition).cancel()
        if target is not source:
            move = self._moves[partition] = LogMove(log, source, target)
            task = self._host.tasks.spawn(self._run_move(move))
            self._tasks[task] = None
            task.add_done_callback(self._tasks.pop)

    async def _run_move(self, move: LogMove) -> None:
        try:
            await move.run(self._copy_slots)
        finally:
            if self._moves.get(move.log.partition) is move:
                del self._moves[move.log.partition]

    # The periodic work. It passes over a log that raises KafkaError: that log has been closed, or
    # its directory has reported the failure.

    async def save_checkpoints(self) -> None:
        for directory in self.directories.online():
            with suppress(OSError):  # the process is out of file descriptors; try again next time
                await directory.save_checkpoints()

    async def check_files(self) -> None:
        """Notice segments that someone has deleted while the broker runs."""
        time_slice = TimeSlice(self._host.clock)
        for log in self.all():
            with suppress(KafkaError):
                await time_slice.finish(log.local.check_names())
            await time_slice.pause_if_over()

    async def apply_retention(self) -> None:
        await retention.apply(self._host.clock, self.all(), self.cleaner.is_cleaning)

    async def scrub(self) -> None:
        logs = self.all()
        # It begins at any log, so that restarts do not always leave out the same ones.
        first = self._host.random.randrange(len(logs) or 1)
        await scrub(self._host, logs[first:] + logs[:first], self._config.scrub_bytes_per_second)

    async def expire_producers(self) -> None:
        now_ms, expiration_ms = self._host.clock.now_ms(), self._config.producer_id_expiration_ms
        async for log in in_slices(self._host.clock, self.all()):
            if log.producers:
                with suppress(KafkaError):
                    await log.expire_producers(now_ms, expiration_ms)


def _those_of(
    held: Collection[TopicPartition], only: Collection[tuple[str, int]] | None
) -> Iterable[TopicPartition]:
    """The partitions to look up. It walks the shorter of the two collections."""
    if only is None:
        return list(held)
    if len(only) < len(held):
        return starmap(TopicPartition, only)
    return filter(only.__contains__, list(held))
