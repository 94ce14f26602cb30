"""Checks every batch of a segment, rebuilds its indexes, and deals with bytes that are no batch.

There are two kinds of bad bytes. A torn write is one that a crash has interrupted. It lies above
the recovery point, leaves a short file or sectors of zeros, and ends the log. Anything else is
damage: it is moved to a file of its own, and the good batches after it keep their offsets. Kafka's
LogSegment.recover makes no such difference, and cuts the log at the first bad batch.

Only a damaged transaction marker is corrected where that is possible, since other records' fate
depends on it. Nothing here needs a live log or the event loop.
"""

import logging
import posixpath
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count

from host.disk import Disk, File
from protocol.records.batch import (
    HEADER,
    HEADER_BYTES,
    MAGIC,
    MAGIC_POSITION,
    PREFIX_BYTES,
    Header,
    crc_matches,
    read_header,
)
from storage import files
from storage.errors import DirectoryError
from storage.partition_files import record_damage
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment

logger = logging.getLogger(__name__)

NO_LIMIT = 1 << 63  # an offset above all others

_CHUNK_BYTES = 1 << 20
_SECTOR_BYTES = 512
_MARKER_BYTES = 78  # the size of every batch that holds a transaction marker


@dataclass(eq=False, repr=False)
class Findings:
    """What the check of one segment has found."""

    epochs: list[tuple[int, int]] = field(default_factory=list)  # with the offset of each
    damaged_from: int | None = None  # the first offset that damage may have taken
    torn: bool = False  # whether an interrupted write ends the log in this segment


class _Scanner:
    """Reads a segment's file a chunk at a time, and tells batches from other bytes."""

    def __init__(self, disk: Disk, file: File, limit_offset: int) -> None:
        self._disk = disk
        self.file = file
        self.size = file.size()
        self._limit_offset = limit_offset
        self._start = 0
        self._window = memoryview(b"")

    def view(self, position: int, length: int) -> memoryview:
        at = position - self._start
        if at < 0 or (at + length > len(self._window) < self.size - self._start):
            length_read = min(max(length, _CHUNK_BYTES), self.size - position)
            self._window = memoryview(self.file.read(position, length_read))
            self._start, at = position, 0
        return self._window[at : at + length]

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        for position in range(start, end, _CHUNK_BYTES):
            yield self.file.read(position, min(_CHUNK_BYTES, end - position))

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
        damaged = bytes(self.view(position, _MARKER_BYTES))
        header = read_header(damaged)
        # The CRC does not cover a marker's length, format and offset, but those are all known.
        whole = header._replace(length=_MARKER_BYTES - PREFIX_BYTES, magic=MAGIC)
        if whole == header and crc_matches(damaged):
            whole = whole._replace(base_offset=least_offset)
        guesses = _with_one_byte_changed(HEADER.pack(*whole) + damaged[HEADER_BYTES:])
        marker = next(filter(crc_matches, guesses), None)
        if not marker or not read_header(marker).is_control:
            return False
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


def salvage(
    disk: Disk, segment: LogSegment, limit_offset: int, durable_offset: int, interval_bytes: int
) -> Findings:
    """Check a whole segment, and leave only sound batches in it. It waits for the disk.

    `limit_offset` is the next segment's base offset. Below `durable_offset` no write can have been
    torn, so bad bytes there are always damage.
    """
    is_last = limit_offset == NO_LIMIT
    limit_offset = min(limit_offset, segment.base_offset + MAX_RELATIVE_OFFSET + 1)
    reader = _Scanner(disk, segment.file, limit_offset)
    reader.refuse_old_format(0)
    findings = Findings()
    kept: list[tuple[int, int]] = []
    segment.clear_indexes()
    position = 0
    while True:
        end = _note_run(reader, position, segment, findings, interval_bytes)
        kept.append((position, end))
        if end == reader.size:
            break
        reader.refuse_old_format(end)
        position = reader.next_batch(end, segment.end_offset)
        if position - end == _MARKER_BYTES and reader.restore_marker(end, segment.end_offset):
            logger.warning("Corrected the marker at position %d of %s", end, segment.file.path)
            position = end
            continue
        if segment.end_offset >= durable_offset and (
            (position == reader.size and is_last)
            or reader.is_unfinished(end, position)
            or reader.has_unwritten_sector(end, position, segment.end_offset)
        ):
            findings.torn = True
            _report_tear(reader, end, position)
            break
        if findings.damaged_from is None:
            findings.damaged_from = segment.end_offset
            record_damage(disk, posixpath.dirname(segment.file.path), segment.end_offset)
        logger.error(
            "%s is damaged at position %d, where offset %d should be. %d bytes are set aside in %s",
            *(segment.file.path, end, segment.end_offset, position - end),
            reader.set_aside(end, position),
        )
    if segment.size_bytes < reader.size:
        _keep_only(disk, segment, reader, kept)
    return findings


def _note_run(
    reader: _Scanner, position: int, segment: LogSegment, findings: Findings, interval_bytes: int
) -> int:
    """Index the sound batches from `position` on, and return where they end."""
    epoch = -1
    while header := reader.batch(position, segment.end_offset):
        size_bytes = header.size_bytes
        segment.note(size_bytes, header.last_offset, header.max_timestamp, interval_bytes)
        if header.leader_epoch != epoch:
            epoch = header.leader_epoch
            findings.epochs.append((epoch, header.base_offset))
        if position // _CHUNK_BYTES != (position + size_bytes) // _CHUNK_BYTES:
            segment.release_memory()
        position += size_bytes
    return position


def _report_tear(reader: _Scanner, position: int, next_batch: int) -> None:
    kept = ""
    if not reader.is_unfinished(position, next_batch):
        kept = f" They are set aside in {reader.set_aside(position, reader.size)}"
    logger.warning(
        "Cutting %d bytes of an unfinished write from %s at position %d.%s",
        *(reader.size - position, reader.file.path, position, kept),
    )


def _keep_only(
    disk: Disk, segment: LogSegment, reader: _Scanner, kept: list[tuple[int, int]]
) -> None:
    """Cut the segment's file down to these stretches, by a copy unless only its end goes."""
    path = segment.file.path
    if segment.size_bytes == kept[0][1]:
        segment.file.truncate(segment.size_bytes)
        disk.sync(path)
        return
    reader.copy(kept, path + files.CLEANED)
    segment.file.close()
    disk.rename(path + files.CLEANED, path)
    disk.sync_directory(posixpath.dirname(path))
    segment.reopen(posixpath.dirname(path))


def aside_path(disk: Disk, path: str) -> str:
    """An unused name for a file of bytes that are taken out of a segment."""
    return next(name for n in count(1) if not disk.exists(name := f"{path}.{n}.damaged"))
