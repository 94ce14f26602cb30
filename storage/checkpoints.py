"""The files in a log directory's root that each hold one offset for every partition.

A digit that rots there would hide records, or show deleted or uncommitted ones. So the first entry
is a checksum of the others, in the form of a partition that cannot exist. Kafka passes over such an
entry, and drops it when it next writes the file.
"""

import logging
import re
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING

from host.disk import Disk
from protocol.names import TopicPartition
from protocol.records.batch import checksum
from storage import files
from storage.errors import DirectoryError

if TYPE_CHECKING:
    from storage.log.log import Log

logger = logging.getLogger(__name__)

CHECKSUM = "#crc32c"


def parse(path: str, data: bytes) -> list[list[str]]:
    """The fields of each entry. Raises ValueError if the file is damaged."""
    version, count, *lines = data.decode("ascii").splitlines()
    if int(count) != len(lines) or not data.endswith(b"\n"):
        raise ValueError("it is incomplete")
    if re.fullmatch(r"[1-9][0-9]*", version):
        raise DirectoryError(f"{path} has format version {version}, and klamm reads only 0.")
    if version != "0":
        raise ValueError("it has no version")
    return [line.split() for line in lines]


def number(text: str, bits: int) -> int:
    """Raises ValueError unless it is an offset or epoch of so many bits. Kafka's -1 gives 0."""
    if not -1 <= (value := int(text)) < 1 << bits:
        raise ValueError(f"{value} is out of range")
    return max(value, 0)


def render(lines: list[str]) -> bytes:
    return "\n".join(["0", str(len(lines)), *lines, ""]).encode()


def checksum_line(lines: list[str]) -> str:
    data = "".join(f"{line}\n" for line in lines).encode()
    return f"{CHECKSUM} 0 {checksum(data)}"


class OffsetCheckpoint:
    """One attribute of every log. A log that is not listed has 0."""

    def __init__(self, disk: Disk, path: str, attribute: str) -> None:
        self.path = path
        self.saved: dict[TopicPartition, int] = {}
        self.readable = False
        self.has_checksum = False  # it was read, and was not written by Kafka
        self._disk = disk
        self._offset_of = attrgetter(attribute)
        self._saving: dict[TopicPartition, int] = {}
        self._glimpse: tuple[list[Log], list[int]] | None = None  # what `saved` was made from

    def read(self) -> None:
        try:
            data = self._disk.read(self.path)
            entries = parse(self.path, data) if data else []
            if has_checksum := bool(entries) and entries[0][:1] == [CHECKSUM]:
                first, *lines = map(" ".join, entries)
                if first != checksum_line(lines):
                    raise ValueError("it does not match its checksum")
                del entries[0]
            self.saved = {
                TopicPartition(topic, int(partition)): number(offset, 62)
                for topic, partition, offset in entries
            }
            self.readable, self.has_checksum = bool(data), has_checksum
        except FileNotFoundError:
            pass
        except ValueError as error:
            logger.warning("Ignoring %s, which is damaged: %s", self.path, error)

    async def save(self, logs: Collection["Log"], *, always: bool = False) -> bool:
        """Write the file if it is out of date, and say so. The caller syncs the directory."""
        glimpse = list(logs), list(map(self._offset_of, logs))  # cheap for thousands of idle logs
        if glimpse == self._glimpse and not always:
            return False
        offsets = self._offsets(logs)
        if offsets == self.saved and not always:
            self._glimpse = glimpse
            return False
        self._saving = offsets
        await files.replace(
            self._disk, self.path, self._render(offsets), lambda: self._saving is offsets
        )
        if self._saving is offsets:
            self.saved, self._glimpse = offsets, glimpse
        return True

    def correct(self, partition: TopicPartition, log: "Log | None", logs: Iterable["Log"]) -> None:
        """Write the file at once if it claims more than a log has, or is about to."""
        claimed = max(self.saved.get(partition, 0), self._saving.get(partition, 0))
        if claimed > (self._offset_of(log) if log else 0):
            self.save_now(logs)

    def save_now(self, logs: Iterable["Log"]) -> None:
        self.saved = self._saving = self._offsets(logs)
        self._glimpse = None
        self._disk.replace(self.path, self._render(self.saved))

    def _offsets(self, logs: Iterable["Log"]) -> dict[TopicPartition, int]:
        return {log.partition: offset for log in logs if (offset := self._offset_of(log))}

    @staticmethod
    def _render(offsets: dict[TopicPartition, int]) -> bytes:
        lines = [f"{name[0]} {name[1]} {offset}" for name, offset in offsets.items()]
        return render([checksum_line(lines), *lines] if lines else [])
