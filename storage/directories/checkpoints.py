"""A file in a log directory's root that holds one offset for each partition.

Kafka's class is OffsetCheckpointFile. There are four such files: for the recovery points, the log
start offsets, the high watermarks, and the offsets up to which the cleaner has come.

A digit that the disk changes there would hide records, or show deleted or uncommitted ones. So the
first entry is a checksum of the others, in the form of a partition that cannot exist. Kafka passes
over such an entry, and drops it when it next writes the file.
"""

import logging
from collections.abc import Iterable
from itertools import compress
from operator import attrgetter
from typing import TypeAlias

from host import Host
from host.time_slice import Steps, TimeSlice
from protocol.names import TopicPartition
from storage import checkpoint_file, files
from storage.checkpoint_file import CHECKSUM, checksum_line
from storage.log.log import Log

logger = logging.getLogger(__name__)

_LOGS_PER_STEP = 1000
_partition_of = attrgetter("partition")
_LogsSeen: TypeAlias = tuple[list[TopicPartition], list[int]]


class OffsetCheckpoint:
    """Saves the field `offset_name` of each log's LogOffsets. A log that is not listed has 0."""

    def __init__(self, host: Host, path: str, offset_name: str) -> None:
        self.path = path
        self.saved: dict[TopicPartition, int] = {}
        self.readable = False  # whether the start found a sound file
        self.has_checksum = False  # whether klamm wrote that file, and not Kafka
        self._disk, self._clock = host.disk, host.clock
        self._offset_of = attrgetter(f"offsets.{offset_name}")
        # What else a crash could leave in the file: the last durable content, and any since.
        self._possible: list[dict[TopicPartition, int]] = []
        # The partitions and offsets that `saved` was made from. Comparing these two lists is the
        # quickest way to see that none of thousands of idle logs has changed. The logs themselves
        # are not kept, or all that had been deleted since would be freed in one turn.
        self._last_seen: _LogsSeen | None = None

    def read(self) -> None:
        """Load the file at a start. One that is missing or damaged leaves `readable` false."""
        try:
            data = self._disk.read(self.path)
            entries = checkpoint_file.parse(self.path, data) if data else []
            if has_checksum := bool(entries) and entries[0][:1] == [CHECKSUM]:
                first, *lines = map(" ".join, entries)
                if first != checksum_line(lines):
                    raise ValueError("it does not match its checksum")
                del entries[0]
            self.saved = {
                TopicPartition(topic, int(partition)): checkpoint_file.number(offset, 62)
                for topic, partition, offset in entries
            }
            self.readable, self.has_checksum = bool(data), has_checksum
        except FileNotFoundError:
            pass
        except ValueError as error:
            logger.warning("Ignoring %s, which is damaged: %s", self.path, error)

    async def save(self, logs: Iterable[Log], *, always: bool = False) -> bool:
        """Write the file if it is out of date, and return whether it was.

        The caller must then sync the directory, which makes the new file's name durable, and call
        `mark_durable`. Only one save may run at a time.
        """
        logs, time_slice = list(logs), TimeSlice(self._clock)
        if not always and await time_slice.finish(self._is_as_last_seen(logs)):
            return False
        # A log may be truncated during a pause, so `overstates` must see each offset once noted.
        offsets: dict[TopicPartition, int] = {}
        self._possible += [self.saved, offsets]
        seen, lines = await time_slice.finish(self._note_offsets(logs, offsets))
        del logs
        if is_new := always or offsets != self.saved:
            data = checkpoint_file.render([checksum_line(lines), *lines] if lines else [])
            await files.replace(self._disk, self.path, data)
            self.saved = offsets
        else:
            del self._possible[-2:]
        self._last_seen = seen
        return is_new

    def _is_as_last_seen(self, logs: list[Log]) -> Steps[bool]:
        if not self._last_seen or len(logs) != len(self._last_seen[0]):
            return False
        partitions, offsets = self._last_seen
        for at in range(0, len(logs), _LOGS_PER_STEP):
            part = slice(at, at + _LOGS_PER_STEP)
            if list(map(self._offset_of, logs[part])) != offsets[part]:
                return False
            if list(map(_partition_of, logs[part])) != partitions[part]:
                return False
            yield
        return True

    def _note_offsets(
        self, logs: list[Log], offsets: dict[TopicPartition, int]
    ) -> Steps[tuple[_LogsSeen, list[str]]]:
        """Fill in `offsets`. Returns every log's partition and offset, and the file's lines."""
        partitions, seen, lines = [], [], []
        for at in range(0, len(logs), _LOGS_PER_STEP):
            some = logs[at : at + _LOGS_PER_STEP]
            names, found = list(map(_partition_of, some)), list(map(self._offset_of, some))
            listed = list(compress(zip(names, found, strict=True), found))
            partitions += names
            seen += found
            offsets.update(listed)
            lines += [f"{topic} {index} {offset}" for (topic, index), offset in listed]
            yield
        return (partitions, seen), lines

    def mark_durable(self) -> None:
        self._possible = []

    def overstates(self, partition: TopicPartition, log: Log | None) -> bool:
        """Whether a crash could leave the file with a higher offset than the partition has."""
        offset = self._offset_of(log) if log else 0
        return any(each.get(partition, 0) > offset for each in (self.saved, *self._possible))
