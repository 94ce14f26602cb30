"""A log's own copy of its start offset, for as long as its files hold deleted records.

Without it, those records would be visible again whenever the log directory's checkpoint is lost,
or the partition's folder is copied elsewhere.
"""

import logging

from host.disk import Disk
from protocol.records.batch import checksum
from storage import files

logger = logging.getLogger(__name__)


def render(offset: int) -> bytes:
    return b"%d %d\n" % (offset, checksum(b"%d" % offset))


def read(disk: Disk, folder: str) -> int:
    """0 if there is no sound copy."""
    path = f"{folder}/{files.START_OFFSET}"
    if not disk.exists(path):
        return 0
    data = disk.read(path)
    digits = data.partition(b" ")[0]
    if digits.isdigit() and len(digits) < 20 and data == render(int(digits)):
        return int(digits)
    logger.warning("Ignoring %s, which is damaged", path)
    return 0
