"""All the directories of `log.dirs`: opening them at a start, and knowing which are online.

A start goes `open`, `claim`, `load`. The steps before `load` wait for the disk, so a broker runs
them with `on_thread`. A directory whose disk fails goes offline with its own partitions and the
others carry on, which Kafka calls JBOD (KIP-112). Only the failure of the last one stops the start.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from host import Host
from host.threads import on_thread
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from storage.config import LogConfig
from storage.directories.directory import LogDirectory
from storage.directories.inventory import Inventory
from storage.directories.meta_properties import MetaProperties
from storage.errors import DirectoryError
from storage.log.log import Log
from storage.recovery.loading import DirectoryLoad, LogLoading
from storage.recovery.progress import LoadProgress


class LogDirectories:
    def __init__(
        self, host: Host, paths: Sequence[str], on_failure: Callable[[LogDirectory], None]
    ) -> None:
        self.all: list[LogDirectory] = []
        self.progress = LoadProgress()
        self._host = host
        self.inventory = Inventory(host, self.all)
        self.all += (LogDirectory(host, p, on_failure, self.inventory.note_change) for p in paths)
        self.previous_broker_epoch = -1  # in which all were closed cleanly, or else -1

    # Starting

    def open(self) -> MetaProperties | None:
        """Create and lock the directories. Returns their owner, or None if all are new."""
        for directory in self.all:
            with self._starting(directory):
                directory.open()
                self.inventory.read(directory)
        for directory in self.online():
            with self._starting(directory):
                self.inventory.complete_names(directory)
        epochs = {directory.broker_epoch for directory in self.all}
        if len(epochs) == 1 and (epoch := epochs.pop()) is not None:
            self.previous_broker_epoch = epoch
        owner = next((d.owner for d in self.online() if d.owner), None)
        if owner:
            self.check_owner(owner)
        return owner

    def check_owner(self, owner: MetaProperties) -> None:
        """Raise DirectoryError if any directory belongs to another broker or cluster."""
        for directory in self.online():
            if directory.owner not in (None, owner):
                raise DirectoryError(
                    f"{directory.path} belongs to {directory.owner}, not to {owner}: "
                    "correct broker.id or log.dirs."
                )

    def claim(self, owner: MetaProperties) -> None:
        """Write the owner into each directory that has none yet."""
        self.check_owner(owner)
        for directory in self.online():
            with self._starting(directory):
                directory.claim(owner)

    def disown(self) -> None:
        """Remove the owner of every directory, before `claim` gives them a new one.

        A crash can then not leave them with two different owners. Raises DirectoryError.
        """
        for directory in self.all:
            try:
                directory.disown()
            except OSError as error:
                raise DirectoryError(f"Cannot take over {directory.path}: {error}.") from error

    def forget_clean_shutdown(self) -> None:
        """Count the last stop as unclean, because logs have gone missing since."""
        self.previous_broker_epoch = -1

    def holding(self, name: str) -> list[str]:
        """The directories in which `open` has found a file of this name."""
        return [directory.path for directory in self.online() if name in directory.other_names]

    @property
    def is_krafts(self) -> bool:
        """Whether `open` has found that the owner is a KRaft node."""
        return any(directory.is_krafts for directory in self.online())

    @property
    def holds_partitions(self) -> bool:
        """Whether `open` has found any partition's folder."""
        return any(directory.folders for directory in self.all)

    def prepare_each(self, change: Callable[[str], None]) -> None:
        """Call `change` with each path, before loading. A directory that fails goes offline."""
        for directory in self.online():
            with self._starting(directory):
                change(directory.path)

    async def load(self, defaults: LogConfig) -> dict[TopicPartition, LogDirectory]:
        """Load every log. Returns the target of each move that has to begin again."""
        host = self._host
        reporting = host.tasks.spawn(self.progress.report())
        try:
            loads, targets = await on_thread(host, self._begin_load)
            loading = LogLoading(host, defaults.index_interval_bytes, self.progress)
            await loading.run(list(loads.values()))
            for directory, load in loads.items():
                with self._starting(directory):
                    await directory.finish_load(load, defaults)
        finally:
            reporting.cancel()
        self.inventory.note_change()
        return targets

    def _begin_load(
        self,
    ) -> tuple[dict[LogDirectory, DirectoryLoad], dict[TopicPartition, LogDirectory]]:
        """Settle the interrupted moves. Returns what there is to load, and what to move anew."""
        homes: dict[TopicPartition, str] = {}
        for directory in self.online():
            for folder, partition, state in directory.folders:
                if state is None and homes.setdefault(partition, folder) != folder:
                    raise DirectoryError(
                        f"{partition} is in both {homes[partition]} and {folder}: "
                        "move the outdated one out of log.dirs."
                    )
        loads, targets = {}, dict[TopicPartition, LogDirectory]()
        for directory in self.online():
            with self._starting(directory):
                # The original of a half-moved log may be in a directory that is offline.
                if not self.failed_paths:
                    targets |= dict.fromkeys(directory.settle_moves(homes), directory)
                loads[directory] = directory.begin_load()
        return loads, targets

    @contextmanager
    def _starting(self, directory: LogDirectory) -> Iterator[None]:
        """Take a directory offline if its disk fails, or raise DirectoryError if it is the last."""
        try:
            yield
        except (OSError, KafkaError) as error:
            cause = error if isinstance(error, OSError) else directory.failure
            if cause is None or self.online() in ([], [directory]):
                raise DirectoryError(
                    f"Cannot use the log directory {directory.path}: {cause or error}."
                ) from error
            directory.fail(cause)

    # Once they are open

    def of(self, log: Log) -> LogDirectory:
        return next(directory for directory in self.all if directory is log.local.directory)

    def online(self) -> list[LogDirectory]:
        return [directory for directory in self.all if not directory.failure]

    @property
    def any_online(self) -> bool:
        return bool(self.online())

    @property
    def online_paths(self) -> list[str]:
        return [directory.path for directory in self.online()]

    @property
    def failed_paths(self) -> list[str]:
        return [directory.path for directory in self.all if directory.failure]

    @property
    def any_unlisted(self) -> bool:
        """Whether one failed before it was loaded, so that it may hold any partition."""
        return any(directory.failure and not directory.listed for directory in self.all)

    def has_offline(self, partition: TopicPartition) -> bool:
        """Whether the partition is known to be in a directory that has failed."""
        return any(
            directory.failure and (partition in directory.logs or partition in directory.unfinished)
            for directory in self.all
        )

    def failure(self, outcome: str) -> DirectoryError:
        """The error for a broker that has no directory left, with each one's cause."""
        causes = "; ".join(f"{each.path}: {each.failure}" for each in self.all)
        return DirectoryError(f"{outcome}, because every log directory has failed. {causes}")
