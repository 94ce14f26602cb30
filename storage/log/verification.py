"""Checks stored batches before a reader gets them.

Not every consumer checks a batch's CRC, and the CRC covers neither the batch's offset nor its
leader epoch. So the broker checks all three, except in batches that it has only just appended:
those still come from the page cache, and are most of what it sends.
"""

import logging
from struct import Struct
from typing import TYPE_CHECKING

from protocol.records.batch import (
    CHECKED_POSITION,
    HEADER_BYTES,
    MAGIC,
    PREFIX_BYTES,
    Buffer,
    checksum,
)
from storage.segment.segment import LogSegment

if TYPE_CHECKING:
    from storage.log.log import Log

logger = logging.getLogger(__name__)

RECENT_MS = 30_000  # a batch is sent unchecked for at most twice as long after its append

# The base offset, length, leader epoch, magic, CRC and last offset delta.
_HEAD = Struct(">qiibI2xi")


class BatchVerifier:
    """Knows which of a log's batches need no check, because they are new or have just had one."""

    __slots__ = ("_checked", "_marked_ms", "_marked_offset", "_recent_offset")

    def __init__(self, end_offset: int, now_ms: int) -> None:
        self._recent_offset = end_offset
        self._marked_offset = end_offset  # where the log ended at `_marked_ms`
        self._marked_ms = now_ms
        # A segment, the log's version, and the positions between which the last check was made.
        self._checked: tuple[LogSegment, int, int, int] | None = None

    def is_recent(self, offset: int, end_offset: int, now_ms: int) -> bool:
        if (elapsed_ms := now_ms - self._marked_ms) >= RECENT_MS:
            self._recent_offset = self._marked_offset if elapsed_ms < 2 * RECENT_MS else end_offset
            self._marked_offset, self._marked_ms = end_offset, now_ms
            self._checked = None
        return offset >= self._recent_offset

    def check(self, log: "Log", segment: LogSegment, start: int, end: int) -> None:
        """Check the whole batches between two positions. Raises DamageError or ColdReadError.

        A fetch that waits for more reads the same batches again at each append, and they are
        checked only once.
        """
        position = start
        if self._checked and self._checked[:3] == (segment, log.version, start):
            position = self._checked[3]
        if position < end:
            length = min(end + HEADER_BYTES, segment.size_bytes) - position
            data = segment.file.read_cached(position, length)
            position += len(_sound_batches(log, segment, position, data, end - position))
            if position == start:
                raise segment.damage(start)
            self._checked = segment, log.version, start, position


async def load(log: "Log", segment: LogSegment, position: int, max_bytes: int) -> bytes:
    """Whole batches from `position` on, at least one, read off the loop and checked."""
    version, left = log.version, segment.size_bytes - position
    if left <= 0:
        return b""
    data = await segment.file.load(position, min(max_bytes + HEADER_BYTES, left))
    first_bytes = PREFIX_BYTES + _HEAD.unpack_from(data)[1] if len(data) >= HEADER_BYTES else 0
    if max_bytes < first_bytes <= left:
        max_bytes = first_bytes
        data = await segment.file.load(position, min(max_bytes + HEADER_BYTES, left))
    if log.version != version or not (
        sound := _sound_batches(log, segment, position, data, max_bytes)
    ):
        raise segment.damage(position)  # the caller reads a log that has changed again
    return bytes(sound)


def _sound_batches(
    log: "Log", segment: LogSegment, position: int, data: Buffer, max_bytes: int
) -> memoryview:
    """The whole batches within `max_bytes` of data that was read at `position`.

    The data includes the header after them, if there is one, since an offset that has risen shows
    only by running into the next batch's.
    """
    view, at = memoryview(data), 0
    least_offset, epoch = segment.base_offset, None
    last_header_at, left = len(data) - HEADER_BYTES, segment.size_bytes - position
    max_bytes = min(max_bytes, len(data))
    while at <= last_header_at:
        base_offset, length, stamped, magic, crc, delta = _HEAD.unpack_from(data, at)
        end = at + PREFIX_BYTES + length
        if magic != MAGIC or base_offset < least_offset or not at + HEADER_BYTES <= end <= left:
            raise segment.damage(position + at)
        if end > max_bytes:
            break
        least_offset = base_offset + delta + 1
        if crc != checksum(view[at + CHECKED_POSITION : end]) or least_offset > segment.end_offset:
            raise segment.damage(position + at)
        if stamped != epoch:
            epoch = stamped
            if end > last_header_at or _HEAD.unpack_from(data, end)[2] != stamped:
                _restore_epoch(log, segment, position + at, base_offset, stamped)
        at = end
    return view[:at]


def _restore_epoch(
    log: "Log", segment: LogSegment, position: int, base_offset: int, stamped: int
) -> None:
    """Give a batch whose leader epoch differs from its neighbours' the one that the log knows."""
    epoch = log.epoch_at(base_offset)
    if epoch not in (stamped, -1) and segment in log.segments:
        logger.warning(
            "%s has leader epoch %d at position %d, which is corrected to %d",
            *(segment.file.path, stamped, position, epoch),
        )
        segment.file.write(position + PREFIX_BYTES, epoch.to_bytes(4))
