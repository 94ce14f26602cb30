"""Notices that a log's files were deleted or replaced while the broker runs.

An open file takes writes and fsyncs even when it has lost its name, and all of them are lost at the
next start. So the active segment's name is looked up after each fsync, and before an append if that
has not been done lately. All segments are looked up now and then, and at a clean stop.
"""

import errno
from contextlib import suppress
from typing import TYPE_CHECKING

from storage.recovery.salvage import record_damage
from storage.segment.segment import LogSegment

if TYPE_CHECKING:
    from storage.log.log import Log

# A look-up before every append would add about a tenth to the cost of a small request.
INTERVAL_MS = 100


def check(segment: LogSegment) -> None:
    """Raises FileNotFoundError unless the segment's name leads to all that it holds."""
    segment.file.check_name(segment.size_bytes)


def check_all(log: "Log") -> None:
    for segment in log.segments:
        check(segment)


def record_loss(log: "Log") -> OSError | None:
    """After a file was not found: if a segment is gone, leave that fact for the next start.

    Returns an error that names what is gone.
    """
    try:
        log.directory.check_present()
    except OSError as error:
        return error  # and nothing is written to a directory that is no longer ours
    if not (lost := next((segment for segment in log.segments if _is_gone(segment)), None)):
        return None
    path = log.folder
    with suppress(OSError):
        log.directory.save_checkpoints_now()
        if log.host.disk.exists(log.folder):
            path = lost.file.path
            record_damage(log.host.disk, log.folder, lost.base_offset)
    return OSError(errno.ENOENT, f"{path} was deleted or replaced while the broker was running")


def _is_gone(segment: LogSegment) -> bool:
    try:
        check(segment)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
