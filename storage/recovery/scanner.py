"""Reads a segment's file from end to end, and tells sound batches from other bytes.

It trusts no index and waits for the disk, so it belongs in a helper process or on a thread.
Recovery, a repair, the scrub and the search for the highest producer id all use it.
"""

import posixpath
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from struct import Struct

from host.disk import Disk, File
from protocol.records.batch import (
    CHECKED_POSITION,
    HEADER,
    HEADER_BYTES,
    MAGIC,
    MAGIC_POSITION,
    PREFIX_BYTES,
    Header,
    checksum,
    crc_matches,
    read_header,
)
from storage.errors import DirectoryError

CHUNK_BYTES = 1 << 20
MARKER_BYTES = 78  # the size of every batch that holds a transaction marker

_SECTOR_BYTES = 512
# A batch's base offset, length, leader epoch, magic, CRC, last offset delta, largest timestamp
# and producer id.
_HEAD = Struct(">qiibI2xi8xqq")


class SegmentScanner:
    """Reads a chunk at a time. A batch is sound only if its offsets lie below `limit_offset`."""

    def __init__(self, disk: Disk, file: File, limit_offset: int, size: int | None = None) -> None:
        """With `size` it ignores the rest of a file that is still growing."""
        self._disk = disk
        self.file = file
        self.size = file.size() if size is None else size
        self._limit_offset = limit_offset
        self._start = 0
        self._window = memoryview(b"")

    def view(self, position: int, length: int) -> memoryview:
        at = position - self._start
        if at < 0 or (at + length > len(self._window) < self.size - self._start):
            length_read = min(max(length, CHUNK_BYTES), self.size - position)
            self._window = memoryview(self.file.read(position, length_read))
            self._start, at = position, 0
        return self._window[at : at + length]

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        for position in range(start, end, CHUNK_BYTES):
            yield self.file.read(position, min(CHUNK_BYTES, end - position))

    def copy(self, spans: list[tuple[int, int]], path: str) -> None:
        """Durably write these stretches of the file into another."""
        self._disk.write(path, b"")
        with closing(self._disk.open(path)) as copy:
            size = 0
            for chunk in (chunk for span in spans for chunk in self.chunks(*span)):
                copy.write(size, chunk)
                size += len(chunk)
        self._disk.sync(path)

    def set_aside(self, start: int, end: int) -> str:
        """Keep bad bytes in a `.damaged` file, for a person to look at. Returns its path."""
        self.copy([(start, end)], path := aside_path(self._disk, self.file.path))
        self._disk.sync_directory(posixpath.dirname(path))
        return path

    def header(self, position: int) -> Header | None:
        if position + HEADER_BYTES > self.size:
            return None
        header = read_header(self.view(position, HEADER_BYTES))
        return header if header.magic == MAGIC else None

    def batch(self, position: int, least_offset: int) -> Header | None:
        """The header of the batch at `position`, if that batch is whole, sound and in order."""
        header = self.header(position)
        if (
            header is None
            or not HEADER_BYTES <= header.size_bytes <= self.size - position
            or not least_offset <= header.base_offset <= header.last_offset < self._limit_offset
            or not crc_matches(self.view(position, header.size_bytes))
        ):
            return None
        if header.base_offset > least_offset and self._offset_was_raised(
            position, header, least_offset
        ):
            return None
        return header

    def sound_batches(
        self, position: int, offset: int
    ) -> Iterator[tuple[int, int, int, int, int, int]]:
        """Yield the batches from `position` on, until one is not sound or the file ends.

        Each is its size, base offset, last offset, largest timestamp, leader epoch and producer id.
        `offset` is the least that the first may have.
        """
        unpack, limit_offset = _HEAD.unpack_from, self._limit_offset
        while header := self.batch(position, offset):
            size, last = header.size_bytes, header.last_offset
            details = header.max_timestamp, header.leader_epoch, header.producer_id
            yield size, header.base_offset, last, *details
            offset = last + 1
            # The batches that follow without a gap, within the chunk, get the checks of `batch`
            # in this one loop. That is three times as fast.
            window, start = self._window, self._start
            at, window_bytes = position + size - start, len(window)
            while 0 <= at <= window_bytes - HEADER_BYTES:
                base, length, epoch, magic, crc, delta, timestamp, producer_id = unpack(window, at)
                end, last = at + PREFIX_BYTES + length, base + delta
                if not (
                    offset == base <= last < limit_offset
                    and magic == MAGIC
                    and at + HEADER_BYTES <= end <= window_bytes
                    and crc == checksum(window[at + CHECKED_POSITION : end])
                ):
                    break
                yield end - at, base, last, timestamp, epoch, producer_id
                at, offset = end, last + 1
            position = start + at

    def _offset_was_raised(self, position: int, header: Header, least_offset: int) -> bool:
        """Whether damage, and not a gap, explains a batch's high offset. No CRC covers that.

        It does if the next batch follows on from the offset that was expected here, or if the next
        two lie within this one's offsets. One alone proves nothing, as its own may have been
        lowered.
        """
        position += header.size_bytes
        if not (following := self.header(position)):
            return False
        if following.base_offset == least_offset + header.last_offset_delta + 1:
            return True
        third = self.header(position + max(following.size_bytes, 0))
        return third is not None and (
            least_offset < following.base_offset < third.base_offset <= header.last_offset
        )

    def next_batch(self, bad_position: int, offset: int) -> int:
        """Search for the first sound batch after a bad one. Returns its position, or the size."""
        bad = self.header(bad_position)
        exactly = False
        if bad and bad.base_offset == offset and 0 < bad.count_ == bad.last_offset_delta + 1:
            # A record's value may itself look like a batch. So if the bad batch's header adds up,
            # believe it as to which offset comes next.
            offset, exactly = bad.last_offset + 1, bad_position + bad.size_bytes > self.size
        start = bad_position + 1
        for chunk in self.chunks(start + MAGIC_POSITION, self.size):
            at = -1
            while (at := chunk.find(MAGIC, at + 1)) >= 0:
                header = self.batch(start + at, offset)
                if header and (header.base_offset == offset or not exactly):
                    return start + at
            start += len(chunk)
        return self.size

    def restore_marker(self, position: int, least_offset: int) -> bool:
        """Correct a transaction marker that has one wrong byte. Returns False if this is none."""
        damaged = bytes(self.view(position, MARKER_BYTES))
        header = read_header(damaged)
        # The CRC does not cover a marker's length, format and offset, but those are all known.
        whole = header._replace(length=MARKER_BYTES - PREFIX_BYTES, magic=MAGIC)
        if whole == header and crc_matches(damaged):
            whole = whole._replace(base_offset=least_offset)
        guesses = _with_one_byte_changed(HEADER.pack(*whole) + damaged[HEADER_BYTES:])
        marker = next(filter(crc_matches, guesses), None)
        if not marker or not read_header(marker).is_control:
            return False
        if read_header(marker).base_offset < least_offset:
            return False  # writing it would erase the zeros that show a lost write
        self.file.write(position, marker)
        self._window = self._window[:0]
        return self.batch(position, least_offset) is not None

    def is_unfinished(self, start: int, end: int) -> bool:
        """Whether the bad bytes are the start of a batch in the middle of which the file ends."""
        if end < self.size:
            return False
        size_bytes = end - start
        # If the CRC fits what is there, the batch is whole and its length is damaged.
        if header := self.header(start):
            return size_bytes < header.size_bytes and not crc_matches(self.view(start, size_bytes))
        return size_bytes < HEADER_BYTES

    def has_unwritten_sector(self, start: int, end: int, offset: int) -> bool:
        """Whether the bad bytes include a sector, or the rest of one, that holds only zeros.

        That is what a power loss leaves of a write that had not reached the disk.
        """
        expected = offset.to_bytes(8) + b"\xff"  # a batch's offset starts with zeros too
        while start < end:
            length = _SECTOR_BYTES - start % _SECTOR_BYTES
            if any(expected[:length]) and not any(self.view(start, length)):
                return True
            start += length
        return False

    def refuse_old_format(self, position: int) -> None:
        """Raise DirectoryError for a sound message of format 0 or 1, which is no damage."""
        head = self.view(position, MAGIC_POSITION + 1)
        if len(head) <= MAGIC_POSITION or head[MAGIC_POSITION] > 1:
            return
        length, crc = int.from_bytes(head[8:12]), int.from_bytes(head[12:16])
        if 14 <= length <= self.size - position - 12 and crc == zlib.crc32(
            self.view(position + MAGIC_POSITION, length - 4)
        ):
            raise DirectoryError(
                f"{self.file.path} has messages in format {head[MAGIC_POSITION]} at position "
                f"{position}, and klamm stores only format 2 (Kafka 0.11 and later): copy the "
                "topic through a client, or move its directories away."
            )


def _with_one_byte_changed(batch: bytes) -> Iterator[bytes]:
    """Yield the batch itself, and then each that differs from it in one byte from its CRC on."""
    yield batch
    for at in range(MAGIC_POSITION + 1, len(batch)):
        for value in range(256):
            yield batch[:at] + bytes([value]) + batch[at + 1 :]


def aside_path(disk: Disk, path: str) -> str:
    """An unused name for a file of bytes that are taken out of a segment."""
    return next(name for n in count(1) if not disk.exists(name := f"{path}.{n}.damaged"))
