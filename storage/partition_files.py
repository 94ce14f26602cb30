"""The small files in a partition's folder that each hold one fact about its log.

- `partition.metadata` holds the topic's id, as in Kafka (KIP-516). It tells a log apart from that
  of an earlier topic with the same name.
- `log-start-offset` is klamm's own, and exists while the segments still hold deleted records.
  Without it they would be visible again whenever the log directory's checkpoint is lost, or the
  folder is copied elsewhere.
- `damaged-from-offset` is klamm's own too. It keeps a loss known across restarts, because once the
  bad bytes are gone, the gap that they leave looks like the work of compaction.
"""

import logging
import re

from host.disk import Disk
from protocol.names import parse_uuid, uuid_text
from protocol.records.batch import checksum
from protocol.wire import NO_UUID
from storage import files
from storage.errors import DirectoryError

logger = logging.getLogger(__name__)


def render_topic_id(topic_id: bytes) -> bytes:
    return f"version: 0\ntopic_id: {uuid_text(topic_id)}".encode()


def read_topic_id(disk: Disk, folder: str) -> bytes:
    """The topic's id, or all zeros if the file is missing or damaged."""
    path = f"{folder}/{files.TOPIC_ID}"
    data = disk.read(path) if disk.exists(path) else b""
    if newer := re.match(rb"version: ([1-9][0-9]*)\n", data):
        version = newer[1].decode()
        raise DirectoryError(f"{path} has format version {version}, and klamm reads only 0.")
    match = re.fullmatch(rb"version: 0\s+topic_id: ([A-Za-z0-9_-]{22})\s*", data)
    return parse_uuid(match[1].decode()) if match else NO_UUID


def render_start_offset(offset: int) -> bytes:
    return b"%d %d\n" % (offset, checksum(b"%d" % offset))


def read_start_offset(disk: Disk, folder: str) -> int:
    """The log's own copy of its start offset, or 0 if that is missing or damaged."""
    path = f"{folder}/{files.START_OFFSET}"
    if not disk.exists(path):
        return 0
    data = disk.read(path)
    digits = data.partition(b" ")[0]
    if digits.isdigit() and len(digits) < 20 and data == render_start_offset(int(digits)):
        return int(digits)
    logger.warning("Ignoring %s, which is damaged", path)
    return 0


def recorded_damage(disk: Disk, folder: str) -> int | None:
    """The first offset that the log has lost to damage, or None if nothing is missing."""
    try:
        text = disk.read(f"{folder}/{files.DAMAGE}").strip()
    except FileNotFoundError:
        return None
    return int(text) if text.isdigit() and len(text) < 20 else 0


def record_damage(disk: Disk, folder: str, offset: int) -> None:
    """Durably note a loss from `offset` on, unless one at a lower offset is noted already."""
    earlier = recorded_damage(disk, folder)
    if earlier is None or offset < earlier:
        disk.replace(f"{folder}/{files.DAMAGE}", b"%d\n" % offset)
