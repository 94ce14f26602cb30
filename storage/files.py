"""The names of a partition's folder and of the files in it. Kafka's class is LogFileUtils.

A segment's files, and a producer snapshot, are named for an offset of 20 digits, as in
`00000000000000000042.log`. `storage.partition_files` describes the small files.
"""

import errno
import re
from typing import NamedTuple

from host.disk import Buffer, Disk
from protocol.names import TopicPartition

LOG = ".log"
OFFSET_INDEX = ".index"
TIME_INDEX = ".timeindex"
TXN_INDEX = ".txnindex"
SNAPSHOT = ".snapshot"
SEGMENT_KINDS = (LOG, OFFSET_INDEX, TIME_INDEX, TXN_INDEX)

# A second suffix marks a file that is on its way in or out. The first two are the cleaner's.
CLEANED = ".cleaned"
SWAP = ".swap"
DELETED = ".deleted"
UNFINISHED = ".new"

EPOCHS = "leader-epoch-checkpoint"
TOPIC_ID = "partition.metadata"
DAMAGE = "damaged-from-offset"
START_OFFSET = "log-start-offset"
TXN_CHECKSUMS = "txnindex-checksums"

_OFFSET_FILE = re.compile(r"([0-9]{20})(\.[a-z]+)(\.cleaned|\.swap|\.deleted|\.new|)")
_PARTITION = re.compile(r"([a-zA-Z0-9._-]+)-([0-9]{1,10})(?:\.[0-9a-f]{32}-(delete|future|stray))?")
_MAX_NAME_LENGTH = 255


class OffsetFile(NamedTuple):
    """The name of a file that belongs to an offset: a segment, an index or a snapshot."""

    offset: int
    kind: str
    stage: str = ""

    @property
    def name(self) -> str:
        return f"{self.offset:020d}{self.kind}{self.stage}"

    def path(self, folder: str) -> str:
        return f"{folder}/{self.name}"


def offset_files(names: list[str]) -> list[OffsetFile]:
    """Parse a folder's names, and leave out those that do not belong to an offset."""
    matches = map(_OFFSET_FILE.fullmatch, names)
    return [OffsetFile(int(match[1]), match[2], match[3]) for match in matches if match]


def parse_folder(name: str) -> tuple[TopicPartition, str | None] | None:
    """A folder's partition and its state (None, "delete", "future" or "stray"), if it has one."""
    match = _PARTITION.fullmatch(name)
    return (TopicPartition(match[1], int(match[2])), match[3]) if match else None


def folder_name(partition: TopicPartition, state: str, unique: bytes) -> str:
    """The name of a partition's folder while it is out of service. A long topic is cut to fit."""
    suffix = f"-{partition.partition}.{unique.hex()}-{state}"
    return partition.topic[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def holds_log(disk: Disk, folder: str) -> bool:
    """Whether a folder has a segment. What a failed creation has left behind has none."""
    return disk.is_directory(folder) and any(name.endswith(LOG) for name in disk.list(folder))


def folder_taken(folder: str) -> str:
    """The explanation for a folder that a new log cannot have."""
    return (
        f"{folder} already holds another log. On a disk that ignores letter case, two topics whose "
        "names differ only in case cannot both have a replica"
    )


def lacks_descriptors(error: OSError) -> bool:
    """Whether the process is out of file descriptors. That is no fault of the disk, and passes."""
    return error.errno in (errno.EMFILE, errno.ENFILE)


async def replace(disk: Disk, path: str, data: Buffer) -> None:
    """Replace a file atomically. Its name is durable once the caller has synced the directory.

    Only the fsync leaves the loop, so a slow write can never land on top of a newer one.
    """
    file = disk.open(path + UNFINISHED, create=True)
    try:
        file.truncate(0)
        file.write(0, data)
        await file.sync()
        file.rename(path)
    finally:
        file.close()
