"""Checks stored batches before a reader gets them, since a disk can change bits unnoticed.

Kafka leaves this to consumers. But not every consumer checks a batch's CRC, and the CRC covers
neither the batch's offset nor its leader epoch. So klamm checks all three, except in batches that
it has only just appended: those still come from the page cache, and are most of what it sends.
"""

import logging
from struct import Struct

from host.disk import Buffer
from protocol.records.batch import CHECKED_POSITION, HEADER_BYTES, MAGIC, PREFIX_BYTES, checksum
from storage.log.leader_epochs import LeaderEpochCache
from storage.log.local_log import LocalLog
from storage.log.offsets import LogOffsets
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

RECENT_MS = 20_000  # a batch is sent unchecked for at most three times as long after its append

# A batch's base offset, length, leader epoch, magic, CRC and last offset delta.
_HEAD = Struct(">qiibI2xi")


class BatchVerifier:
    """Checks one log's batches, and knows which are too new, or too lately checked, to need it."""

    def __init__(self, local: LocalLog, epochs: LeaderEpochCache, offsets: LogOffsets) -> None:
        self._local = local
        self._epochs = epochs
        self._offsets = offsets
        self._clock = local.host.clock
        # Every RECENT_MS the log end offset is noted, and the one noted before it becomes the
        # offset from which batches count as recent. So no append has to record its time.
        self._recent_offset = self._noted_offset = offsets.log_end_offset
        self._noted_ms = self._clock.monotonic_ms()
        # The last check: its segment, the log's version, and its first and last position.
        self._checked: tuple[LogSegment, int, int, int] | None = None

    def is_recent(self, offset: int) -> bool:
        if (elapsed_ms := self._clock.monotonic_ms() - self._noted_ms) >= RECENT_MS:
            end_offset = self._offsets.log_end_offset
            self._recent_offset = self._noted_offset if elapsed_ms < 2 * RECENT_MS else end_offset
            self._noted_offset, self._noted_ms = end_offset, self._noted_ms + elapsed_ms
            self._checked = None
        return offset >= self._recent_offset

    def check(self, segment: LogSegment, start: int, end: int) -> None:
        """Check the whole batches between two positions. Raises DamageError or ColdReadError.

        A fetch that waits for more data reads the same batches again after each append. This goes
        on from where its last check ended.
        """
        position, version = start, self._local.version
        if self._checked and self._checked[:3] == (segment, version, start):
            position = self._checked[3]
        if position < end:
            length = min(end + HEADER_BYTES, segment.size_bytes) - position
            data = segment.file.read_cached(position, length)
            position += len(self._sound_batches(segment, position, data, end - position))
            if position == start:
                raise segment.damage(start)
            self._checked = segment, version, start, position

    async def load(self, segment: LogSegment, position: int, max_bytes: int) -> bytes:
        """Read whole batches from `position` on, off the loop, and check them.

        It returns the first batch even if that exceeds `max_bytes`. It also raises DamageError if
        the log has changed meanwhile, so the caller must compare versions before it repairs.
        """
        version, left = self._local.version, segment.size_bytes - position
        if left <= 0:
            return b""
        data = await segment.file.load(position, min(max_bytes + HEADER_BYTES, left))
        first_bytes = PREFIX_BYTES + _HEAD.unpack_from(data)[1] if len(data) >= HEADER_BYTES else 0
        if max_bytes < first_bytes <= left:
            max_bytes = first_bytes
            data = await segment.file.load(position, min(max_bytes + HEADER_BYTES, left))
        if self._local.version != version or not (
            sound := self._sound_batches(segment, position, data, max_bytes)
        ):
            raise segment.damage(position)
        return bytes(sound)

    def _sound_batches(
        self, segment: LogSegment, position: int, data: Buffer, max_bytes: int
    ) -> memoryview:
        """Check the whole batches within `max_bytes` of `data`, which was read at `position`.

        The data includes the header after them, if there is one. That is needed because an offset
        which damage has raised shows only by running into the next batch's.
        """
        view, at = memoryview(data), 0
        least_offset, epoch = segment.base_offset, None
        last_header_at, left = len(data) - HEADER_BYTES, segment.size_bytes - position
        max_bytes = min(max_bytes, len(data))
        while at <= last_header_at:
            offset, length, stamped, magic, crc, delta = _HEAD.unpack_from(data, at)
            end = at + PREFIX_BYTES + length
            if magic != MAGIC or offset < least_offset or not at + HEADER_BYTES <= end <= left:
                raise segment.damage(position + at)
            if end > max_bytes:
                break
            least_offset, covered = offset + delta + 1, view[at + CHECKED_POSITION : end]
            if crc != checksum(covered) or least_offset > segment.end_offset:
                raise segment.damage(position + at)
            if stamped != epoch:
                epoch = stamped
                if end > last_header_at or _HEAD.unpack_from(data, end)[2] != stamped:
                    self._restore_epoch(segment, position + at, offset, stamped)
            at = end
        return view[:at]

    def _restore_epoch(self, segment: LogSegment, position: int, offset: int, stamped: int) -> None:
        """Correct, from the cache, a batch's leader epoch that differs from its neighbours'."""
        epoch = self._epochs.at(offset)
        if epoch not in (stamped, -1) and segment in self._local.segments:
            logger.warning(
                "%s has leader epoch %d at position %d, which is corrected to %d",
                *(segment.file.path, stamped, position, epoch),
            )
            segment.file.write(position + PREFIX_BYTES, epoch.to_bytes(4))
