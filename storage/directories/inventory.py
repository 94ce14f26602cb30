"""The inventory: a list of all of a broker's partitions, by which a start notices lost ones.

Without it, a broker whose disk is not mounted would look like one with empty logs. Kafka has no
such file. Every log directory holds the whole list, so that it outlasts the loss of any one.

Each copy also has a generation, a number that rises at every start and clean stop. The list says
which generation each partition's directory had reached, so a directory that was put back from an
older backup falls short of it. A partition or a generation is listed only once it is durable, so no
crash can pass for a loss.
"""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from host import Host
from host.time_slice import in_slices
from protocol.names import TopicPartition, parse_uuid, uuid_text
from storage import files
from storage.directories.directory import LogDirectory
from storage.errors import DirectoryError
from storage.partition_files import render_topic_id

logger = logging.getLogger(__name__)

FILE_NAME = "klamm-inventory.json"

_VERSION = 1
_FILE = b'{"version": %d, "generation": %d, "logs": [%b]}'
_LEAST_PAUSE_S = 0.01
_PARTITIONS_PER_PAUSE_S = 20_000  # a long list is saved less often, since that takes longer


class InventoryEntry(NamedTuple):
    """Where a partition's log is, and the generation that this directory had reached."""

    topic_id: bytes
    directory: str
    generation: int


class Loss(NamedTuple):
    """A listed partition that is gone or outdated, with the cause in words for a person."""

    topic_id: bytes
    cause: str


class Inventory:
    def __init__(self, host: Host, directories: Sequence[LogDirectory]) -> None:
        self.generation = 0
        self._host = host
        self._directories = directories
        self._generations: dict[LogDirectory, int] = {}  # those of their copies on disk
        self._entries: dict[TopicPartition, InventoryEntry] = {}  # as the start found them
        self._is_damaged = False  # whether any copy was unreadable
        self._is_active = False  # whether changes are saved, as they are after `advance`
        self._is_stale = False  # whether there are changes to save
        self._saving = asyncio.Lock()
        self._saver: asyncio.Task[None] | None = None

    def read(self, directory: LogDirectory) -> None:
        """Read one directory's copy of the list. Only the copies of the newest generation count."""
        path = f"{directory.path}/{FILE_NAME}"
        try:
            generation, entries = parse(path, self._host.disk.read(path))
        except FileNotFoundError:
            return
        except ValueError as error:
            logger.warning("Ignoring %s, which is damaged: %s", path, error)
            self._is_damaged = True
            return
        self._generations[directory] = generation
        if generation > self.generation:
            self.generation, self._entries = generation, {}
        if generation == self.generation:
            for partition, entry in entries.items():
                known = self._entries.setdefault(partition, entry)
                if known.generation < entry.generation:
                    self._entries[partition] = entry

    def complete_names(self, directory: LogDirectory) -> None:
        """Find the topic of each `-future` folder by its id, since a long name was cut to fit."""
        disk = self._host.disk
        if not (copies := [folder for folder in directory.folders if folder.state == "future"]):
            return
        topics: defaultdict[bytes, list[str]] = defaultdict(list)  # by their topic id's file
        for topic, topic_id in {(n.topic, e.topic_id): 0 for n, e in self._entries.items()}:
            topics[render_topic_id(topic_id)].append(topic)
        for folder in copies:
            if disk.exists(path := f"{folder.path}/{files.TOPIC_ID}"):
                begun = folder.partition.topic
                whole = next((t for t in topics[disk.read(path)] if t.startswith(begun)), begun)
                if whole != begun:
                    directory.correct_topic(folder, whole)

    def is_older_than(self, generation: int) -> bool:
        """Whether the directories are surely older than a generation that they once had."""
        return self.generation < generation and self._all_online() and not self._is_damaged

    def losses(self) -> dict[TopicPartition, Loss]:
        """The listed partitions that the opened directories lack, or have only an older copy of.

        It waits for the disk.
        """
        homes = self._homes()
        found = {}
        for partition, entry in self._entries.items():
            cause = None
            if partition in homes:
                directory, folder = homes[partition]
                with self._using(directory):
                    cause = self._defect(directory, folder, partition, entry)
            elif self._all_online():
                cause = self._absence(partition, entry)
            if cause:
                found[partition] = Loss(entry.topic_id, cause)
        return found

    def _homes(self) -> dict[TopicPartition, tuple[LogDirectory, str]]:
        """Find each partition's folder. A move's complete copy counts, if the original is gone."""
        homes = {}
        for directory in self._online():
            with self._using(directory):
                for folder, partition, state in directory.folders:
                    if state is None:
                        homes[partition] = directory, folder
                    elif state == "future" and self._host.disk.exists(f"{folder}/{files.TOPIC_ID}"):
                        homes.setdefault(partition, (directory, folder))
        return homes

    def _defect(
        self, directory: LogDirectory, folder: str, partition: TopicPartition, entry: InventoryEntry
    ) -> str | None:
        """Why a partition's folder is not the one that was listed, or None if it is."""
        disk = self._host.disk
        if cause := self._staleness(directory, entry):
            return cause
        was_flushed = directory.recovery_points.saved.get(partition)
        had_records = was_flushed or disk.exists(f"{folder}/{files.DAMAGE}")
        if had_records and not files.holds_log(disk, folder):
            return f"{folder} has lost its segment files"
        return None

    def _absence(self, partition: TopicPartition, entry: InventoryEntry) -> str:
        """The most likely reason why no directory has a listed partition."""
        directory = next((d for d in self._directories if d.path == entry.directory), None)
        if directory is None:
            return f"{entry.directory} is no longer in log.dirs"
        if directory.owner is None:
            return f"{directory.path} is empty, or its disk is not mounted"
        missing = f"the folder {directory.path}/{partition} is missing"
        return self._staleness(directory, entry) or missing

    def _staleness(self, directory: LogDirectory, entry: InventoryEntry) -> str | None:
        """Say so if a directory is older than the entry expects.

        A directory without a list is not old but new, and a partition in it was moved there by
        hand.
        """
        if self._generations.get(directory, entry.generation) < entry.generation:
            return f"{directory.path} is an older copy of the directory that this broker last used"
        return None

    @property
    def saved_generation(self) -> int:
        """The newest generation that some directory is known to have on its disk."""
        return max(self._generations.values(), default=0)

    async def advance(self, above: int = 0) -> None:
        """Save the list under a new generation. A directory that fails goes offline."""
        self._is_active = True
        async with self._saving:
            self.generation = max(self.generation, above) + 1
            await self._save()
        # Only now that every directory has the generation may the entries claim it for them.
        self._is_stale |= len(self._directories) > 1

    def note_change(self) -> None:
        """Note that a partition has come, gone or moved. The list is saved in the background."""
        self._is_stale = True
        if self._is_active and (self._saver is None or self._saver.done()):
            self._saver = self._host.tasks.supervise("saving the inventory", self._save_changes)

    async def close(self) -> None:
        """Save what is still unsaved, and nothing after that."""
        was_active = self._is_active
        self.release()
        async with self._saving:
            if was_active and self._is_stale:
                await self._save()

    def release(self) -> None:
        self._is_active = False
        if self._saver:
            self._is_stale |= self._saver.cancel()

    async def _save_changes(self) -> None:
        while self._is_stale:
            async with self._saving:
                count = await self._save()
            await asyncio.sleep(max(count / _PARTITIONS_PER_PAUSE_S, _LEAST_PAUSE_S))

    async def _save(self) -> int:
        """Write the list to every directory that is online. Returns the number of partitions."""
        disk, generation = self._host.disk, self.generation
        self._is_stale = False
        groups = await self._present_groups()
        lines = [_render(*group) async for group in in_slices(self._host.clock, groups.items())]
        data = _FILE % (_VERSION, generation, b", ".join(lines))
        # The folders must be durable before any list names them. With a single directory, the
        # order of its changes sees to that.
        for directory in self._online() if len(self._directories) > 1 else ():
            with self._using(directory):
                await self._host.blocking(partial(disk.sync_directory, directory.path))
        for directory in self._online():
            with self._using(directory):
                directory.check_present()
                await files.replace(disk, f"{directory.path}/{FILE_NAME}", data)
                await self._host.blocking(partial(disk.sync_directory, directory.path))
                self._generations[directory] = generation
        return sum(map(len, groups.values()))

    async def _present_groups(self) -> dict[tuple[str, InventoryEntry], list[int]]:
        """The list as it is at this call: the partitions that share a topic and an entry."""
        groups: defaultdict[tuple[str, InventoryEntry], list[int]] = defaultdict(list)
        async for (topic, index), entry in in_slices(self._host.clock, self._present_entries()):
            groups[topic, entry].append(index)
        return groups

    def _present_entries(self) -> Iterator[tuple[TopicPartition, InventoryEntry]]:
        """Yield each partition's entry. It keeps the old entries while any directory is unread."""
        held = [(d.path, self._generations.get(d, 0), d.logs.copy()) for d in self._directories]
        if not all(each.listed for each in self._directories):
            for partition, entry in self._entries.items():
                if not any(partition in logs for _, _, logs in held):
                    yield partition, entry
        for path, generation, logs in held:
            for partition, log in logs.items():
                yield partition, InventoryEntry(log.topic_id, path, generation)

    def _online(self) -> list[LogDirectory]:
        return [directory for directory in self._directories if not directory.failure]

    def _all_online(self) -> bool:
        return not any(directory.failure for directory in self._directories)

    @contextmanager
    def _using(self, directory: LogDirectory) -> Iterator[None]:
        """Take a directory offline if its disk fails during the block, and carry on."""
        try:
            yield
        except OSError as error:
            if files.lacks_descriptors(error):
                self._is_stale = True  # the next save tries again
            else:
                directory.fail(error)


def _render(shared: tuple[str, InventoryEntry], indexes: list[int]) -> bytes:
    topic, entry = shared
    group = {
        "topic": topic,
        "topic_id": uuid_text(entry.topic_id),
        "directory": entry.directory,
        "generation": entry.generation,
        "partitions": indexes,
    }
    return json.dumps(group).encode()


def parse(path: str, data: bytes) -> tuple[int, dict[TopicPartition, InventoryEntry]]:
    """Parse a file into its generation and its entries.

    Raises ValueError if it is damaged, and DirectoryError if its format is newer than this klamm's.
    """
    try:
        content = json.loads(data)
        if (version := int(content["version"])) > _VERSION:
            raise DirectoryError(f"{path} has format version {version}, and klamm reads only 1.")
        entries = {}
        for group in content["logs"]:
            topic_id, generation = parse_uuid(group["topic_id"]), int(group["generation"])
            entry = InventoryEntry(topic_id, str(group["directory"]), generation)
            for index in group["partitions"]:
                entries[TopicPartition(str(group["topic"]), int(index))] = entry
        return int(content["generation"]), entries
    except (KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"it has unexpected content ({error!r})") from None
