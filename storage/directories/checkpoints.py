"""A file in a log directory's root that holds one offset for each partition.

Kafka's class is OffsetCheckpointFile. There are four such files: for the recovery points, the log
start offsets, the high watermarks, and the offsets up to which the cleaner has come.

A digit that the disk changes there would hide records, or show deleted or uncommitted ones. So the
first entry is a checksum of the others, in the form of a partition that cannot exist. Kafka passes
over such an entry, and drops it when it next writes the file.
"""

import logging
from collections.abc import Collection, Iterable
from operator import attrgetter

from host.disk import Disk
from protocol.names import TopicPartition
from storage import checkpoint_file, files
from storage.checkpoint_file import CHECKSUM, checksum_line
from storage.log.log import Log

logger = logging.getLogger(__name__)


class OffsetCheckpoint:
    """Saves the field `offset_name` of each log's LogOffsets. A log that is not listed has 0."""

    def __init__(self, disk: Disk, path: str, offset_name: str) -> None:
        self.path = path
        self.saved: dict[TopicPartition, int] = {}
        self.readable = False  # whether the start found a sound file
        self.has_checksum = False  # whether klamm wrote that file, and not Kafka
        self._disk = disk
        self._offset_of = attrgetter(f"offsets.{offset_name}")
        self._saving: dict[TopicPartition, int] = {}  # what the latest write, done or not, holds
        # The logs and offsets that `saved` was made from. Comparing these two lists is the
        # quickest way to see that none of thousands of idle logs has changed.
        self._last_seen: tuple[list[Log], list[int]] | None = None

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

    async def save(self, logs: Collection[Log], *, always: bool = False) -> bool:
        """Write the file if it is out of date, and return whether it was.

        The caller must then sync the directory, which makes the new file's name durable.
        """
        seen = list(logs), list(map(self._offset_of, logs))
        if seen == self._last_seen and not always:
            return False
        offsets = self._offsets(logs)
        if offsets == self.saved and not always:
            self._last_seen = seen
            return False
        self._saving = offsets
        await files.replace(
            self._disk, self.path, self._render(offsets), lambda: self._saving is offsets
        )
        if self._saving is offsets:  # or else `save_now` has written newer offsets meanwhile
            self.saved, self._last_seen = offsets, seen
        return True

    def correct(self, partition: TopicPartition, log: Log | None, logs: Iterable[Log]) -> None:
        """Write the file at once if it has, or is about to get, a higher offset than the log."""
        claimed = max(self.saved.get(partition, 0), self._saving.get(partition, 0))
        if claimed > (self._offset_of(log) if log else 0):
            self.save_now(logs)

    def save_now(self, logs: Iterable[Log]) -> None:
        """Write the file durably, holding up the loop."""
        self.saved = self._saving = self._offsets(logs)
        self._last_seen = None
        self._disk.replace(self.path, self._render(self.saved))

    def _offsets(self, logs: Iterable[Log]) -> dict[TopicPartition, int]:
        return {log.partition: offset for log in logs if (offset := self._offset_of(log))}

    @staticmethod
    def _render(offsets: dict[TopicPartition, int]) -> bytes:
        lines = [f"{name[0]} {name[1]} {offset}" for name, offset in offsets.items()]
        return checkpoint_file.render([checksum_line(lines), *lines] if lines else [])
