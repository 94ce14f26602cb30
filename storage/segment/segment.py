"""One file of record batches, with its three indexes. Kafka's class is LogSegment too.

To find a batch, the offset index gives a position shortly before it, and a walk over the batches'
headers does the rest. The newest batches are also listed in memory, so a reader who keeps up with
the log finds its place without reading any file.

Several methods take `wait`. With it they wait for the disk. Without it they raise ColdReadError if
the data is not in the page cache, so that the caller can load it off the loop and try again. Any
method that reads raises DamageError if what it finds does not add up.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from host.disk import Buffer, ColdReadError, Disk, File
from protocol.records.batch import HEADER_BYTES, MAGIC, Header, crc_matches, read_header
from storage import files
from storage.errors import DamageError
from storage.files import OffsetFile
from storage.segment.index import OFFSET_ENTRY, TIME_ENTRY, Index, TransactionIndex

MAX_RELATIVE_OFFSET = (1 << 31) - 1  # an index holds offsets as 32-bit distances from the base

_RECENT_BATCHES = 256  # at least so many of the newest batches are listed in memory
_WALK_BYTES = 4096 + HEADER_BYTES  # from one index entry to the next, at the default interval
_MAX_INTERVAL_BYTES = 128 << 10  # between index entries, since each look-up walks up to that far
_MAX_UNINDEXED_BYTES = 4 << 20  # an index that ends further from its segment's end was cut short

# A read leaves out the cut-off part of its last batch only if batches are this large, and if that
# batch is at most so many headers away. A longer search would cost as much as sending the part.
_LARGE_BATCH_BYTES = 32 << 10
_MAX_HOPS = 4


class SegmentSummary(NamedTuple):
    """What the process that has written a segment knows of it, beyond its indexes."""

    size_bytes: int
    end_offset: int
    first_timestamp: int
    max_timestamp: int
    max_timestamp_offset: int


class LogSegment:
    """Holds the offsets from `base_offset` to just before `end_offset`, perhaps with gaps."""

    def __init__(
        self, disk: Disk, folder: str, base_offset: int, *, create: bool = False, stage: str = ""
    ) -> None:
        paths = [OffsetFile(base_offset, kind, stage).path(folder) for kind in files.SEGMENT_KINDS]
        self._disk = disk
        self.base_offset = base_offset
        self.file = disk.open(paths[0], create=create)
        self.offset_index = Index(disk, paths[1], OFFSET_ENTRY)
        self.time_index = Index(disk, paths[2], TIME_ENTRY)
        self.txn_index = TransactionIndex(disk, paths[3])
        self._empty()

    @property
    def _indexes(self) -> tuple[Index, Index, TransactionIndex]:
        return self.offset_index, self.time_index, self.txn_index

    def _empty(self) -> None:
        self.size_bytes = 0
        self.end_offset = self.base_offset
        self.first_timestamp = -1  # the largest in the first batch, which gives the segment's age
        self.max_timestamp = -1
        self.max_timestamp_offset = -1  # the last offset of the first batch that has it
        self._indexed_position = 0  # of the last batch that has an index entry
        # The last offset and the position of every batch from `_recent_from` on.
        self._recent_from = self.base_offset
        self._recent_offsets = array("q")
        self._recent_positions = array("q")

    def open(self, size_bytes: int, index_interval_bytes: int, *, wait: bool = True) -> bool:
        """Load an existing segment quickly, by reading only the ends of its files.

        Returns False if the indexes do not fit the batches. The caller must then check it all.
        """
        if not size_bytes:
            return True
        if not (self.offset_index.open() and self.time_index.open()):
            return False
        try:
            self._resume(size_bytes, wait)
        except DamageError:
            return False
        timestamp, relative = self.time_index.last or (-1, -1)
        unindexed = self._recent_positions[-1] - self._indexed_position
        return (
            timestamp == self.max_timestamp
            and self.base_offset + relative < self.end_offset
            and (not self.offset_index.count or self._indexed_position > 0)
            and unindexed <= index_interval_bytes + _MAX_UNINDEXED_BYTES
        )

    def summary(self) -> SegmentSummary:
        return SegmentSummary(*(getattr(self, name) for name in SegmentSummary._fields))

    def open_summarized(self, summary: SegmentSummary) -> None:
        """Load a segment that a helper process has just written, without reading any batch."""
        self.offset_index.open()
        self.time_index.open()
        self.size_bytes, self.end_offset, self.first_timestamp = summary[:3]
        self.max_timestamp, self.max_timestamp_offset = summary[3:]
        self._indexed_position = (self.offset_index.last or (0, 0))[1]
        self._recent_from = self.end_offset

    def _resume(self, size_bytes: int, wait: bool) -> None:
        """Find the end offset and largest timestamp, from the batches after the last indexed."""
        self._empty()
        self.size_bytes = size_bytes
        if not size_bytes:
            return
        self.end_offset = self.base_offset + MAX_RELATIVE_OFFSET + 1
        self.first_timestamp = next(self.walk(0, wait=wait))[1].max_timestamp
        if self.time_index.last:
            self.max_timestamp = self.time_index.last[0]
            self.max_timestamp_offset = self.base_offset + self.time_index.last[1]
        entry = self.offset_index.last or (MAX_RELATIVE_OFFSET, 0)
        self._indexed_position = entry[1]
        for position, header in self._walk_from(entry, wait=wait):
            holds_max = header.base_offset <= self.max_timestamp_offset <= header.last_offset
            if holds_max and header.max_timestamp != self.max_timestamp:
                raise self.damage(position)
            if header.max_timestamp > self.max_timestamp:
                self.max_timestamp = header.max_timestamp
                self.max_timestamp_offset = header.last_offset
        self.end_offset = header.last_offset + 1
        self._recent_from = header.base_offset
        self._recent_offsets.append(header.last_offset)
        self._recent_positions.append(position)
        if self.offset_index.count and self.base_offset + entry[0] >= self.end_offset:
            raise self.damage(position)

    def write(self, data: Buffer) -> None:
        """Write whole batches at the end of the file, or nothing. The caller must `note` each."""
        if len(self._recent_offsets) >= 2 * _RECENT_BATCHES:
            self.release_memory()
        try:
            self.file.write(self.size_bytes, data)
        except OSError:
            with suppress(OSError):  # if this fails too, the next start cuts the part off
                self.file.truncate(self.size_bytes)
            raise

    def note(self, size_bytes: int, last_offset: int, timestamp: int, interval_bytes: int) -> None:
        """Add a batch that is already in the file to the segment's size, offsets and indexes.

        The indexes are sparse: a batch gets an entry only if `interval_bytes` have passed since the
        last one. This touches no file, so it cannot fail.
        """
        position = self.size_bytes
        self.size_bytes = position + size_bytes
        self.end_offset = last_offset + 1
        self._recent_offsets.append(last_offset)
        self._recent_positions.append(position)
        if timestamp > self.max_timestamp:
            self.max_timestamp = timestamp
            self.max_timestamp_offset = last_offset
            if not position:
                self.first_timestamp = timestamp
        unindexed_bytes = position - self._indexed_position
        if unindexed_bytes > interval_bytes or unindexed_bytes > _MAX_INTERVAL_BYTES:
            self._indexed_position = position
            self.offset_index.add(last_offset - self.base_offset, position)
            self._index_time()

    def _index_time(self) -> None:
        if self.max_timestamp > (self.time_index.last or (-1, 0))[0]:
            self.time_index.add(self.max_timestamp, self.max_timestamp_offset - self.base_offset)

    def release_memory(self, keep: int = _RECENT_BATCHES) -> None:
        """Forget all but the newest batches' positions, and write out full pages of the indexes."""
        if len(self._recent_offsets) > keep:
            self._recent_from = self._recent_offsets[-keep - 1] + 1
            del self._recent_offsets[:-keep], self._recent_positions[:-keep]
        for index in self._indexes:
            if index.has_full_page:
                index.write()

    def write_indexes(self) -> list[File]:
        """Bring the index files up to date, and return them for the caller to sync."""
        self._index_time()
        self.offset_index.write(keep=1)
        self.time_index.write(keep=1)
        self.txn_index.write()
        self.release_memory(keep=1)
        return [index.file for index in self._indexes if index.exists]

    def sync_now(self) -> None:
        """Make the batches and the indexes durable, which the loop must not wait for."""
        for file in (self.file, *self.write_indexes()):
            self._disk.sync(file.path)

    def locate(self, offset: int, *, wait: bool = False) -> tuple[int, int]:
        """The positions at which the first batch that reaches `offset` starts and ends.

        A batch reaches an offset if its last offset is that or a later one. If there is no such
        batch, both positions are the segment's size.
        """
        if offset >= self.end_offset or not self.size_bytes:
            return self.size_bytes, self.size_bytes
        if offset >= self._recent_from:
            positions = self._recent_positions
            at = bisect_left(self._recent_offsets, offset)
            return positions[at], positions[at + 1] if at + 1 < len(positions) else self.size_bytes
        # Start before the batch, so that the walk notices if damage has lowered its offset.
        for position, header in self._walk_near(offset - 1, wait=wait):
            if header.last_offset >= offset:
                return position, position + header.size_bytes
        raise self.damage(self.size_bytes)

    def span(
        self, offset: int, until_offset: int, max_bytes: int, at_least_one: bool, min_bytes: int
    ) -> tuple[int, int] | None:
        """Return the positions at which a fetch's bytes start and end. See `Log.read`."""
        start, first_end = self.locate(offset)
        end, limit = self.locate(until_offset)[0], start + max_bytes
        if end <= start or (first_end > limit and not at_least_one):
            return None
        if first_end >= limit:
            end = first_end
        elif end > limit:
            is_large = first_end - start >= _LARGE_BATCH_BYTES
            whole_end = self._whole_end(start, first_end, limit) if is_large else limit
            end = whole_end if whole_end - start >= min_bytes else limit
        return start, end

    def _whole_end(self, start: int, first_end: int, limit: int) -> int:
        """Where the batch that crosses `limit` starts, or `limit` if that is not quickly found."""
        positions = self._recent_positions
        if at := bisect_right(positions, limit):
            return positions[at - 1]
        if limit - start <= _MAX_HOPS * (first_end - start):
            with suppress(ColdReadError):
                for position, header in islice(self.walk(first_end, wait=False), _MAX_HOPS):
                    if position + header.size_bytes > limit:
                        return position
        return limit

    def offset_at(self, position: int) -> int:
        """An offset that parts the batches which end by `position` from those which do not."""
        if position >= self.size_bytes:
            return self.end_offset
        if (at := bisect_right(self._recent_positions, position)) > 1:
            return self._recent_offsets[at - 2] + 1
        entry = self.offset_index.floor_by_value(position)
        walk = self._walk_from(entry or (MAX_RELATIVE_OFFSET, 0), wait=False)
        for start, header in walk:
            if start + header.size_bytes > position:
                return header.base_offset
        raise self.damage(position)

    def _walk_near(self, offset: int, *, wait: bool) -> Iterator[tuple[int, Header]]:
        """Walk from the last indexed batch that is not past `offset`."""
        entry = self.offset_index.floor(offset - self.base_offset, wait=wait)
        return self._walk_from(entry or (MAX_RELATIVE_OFFSET, 0), wait=wait)

    def _walk_from(self, entry: tuple[int, int], *, wait: bool) -> Iterator[tuple[int, Header]]:
        """Walk from an entry of the offset index, after checking that it leads to such a batch."""
        relative, position = entry
        if not 0 <= position < self.size_bytes:
            raise self.damage(position)
        walk = self.walk(position, wait=wait)
        first = next(walk)
        if first[1].base_offset > self.base_offset + relative:
            raise self.damage(position)
        yield first
        yield from walk

    def walk(self, position: int, *, wait: bool) -> Iterator[tuple[int, Header]]:
        """Yield the position and header of each batch from `position` on. It checks no CRC."""
        read = self.file.read if wait else self.file.read_cached
        data: Buffer = b""
        start, least_offset = position, self.base_offset
        while position < self.size_bytes:
            if position + HEADER_BYTES > start + len(data):
                start, data = position, read(position, _WALK_BYTES)
                if len(data) < HEADER_BYTES:
                    raise self.damage(position)
            header = read_header(data, position - start)
            size_bytes, last_offset = header.size_bytes, header.last_offset
            if not (
                header.magic == MAGIC
                and HEADER_BYTES <= size_bytes <= self.size_bytes - position
                and least_offset <= header.base_offset <= last_offset < self.end_offset
            ):
                raise self.damage(position)
            yield position, header
            position += size_bytes
            least_offset = last_offset + 1

    def check_order(self, position: int, header: Header, least_offset: int) -> int:
        """Check a batch's offsets, which its CRC does not cover. Returns the offset after it."""
        if not least_offset <= header.base_offset <= header.last_offset < self.end_offset:
            raise self.damage(position)
        return header.last_offset + 1

    def checked_batch(self, position: int, header: Header, *, wait: bool = False) -> Buffer:
        """Read a batch that `walk` has found, and check its CRC."""
        batch = (self.file.read if wait else self.file.read_cached)(position, header.size_bytes)
        if len(batch) < header.size_bytes or not crc_matches(batch):
            raise self.damage(position)
        return batch

    def damage(self, position: int) -> DamageError:
        return DamageError(self.file.path, self.base_offset, position)

    def newest_ms(self) -> int:
        """The time of its newest record, or that of its file if the records have no timestamps."""
        if self.max_timestamp >= 0:
            return self.max_timestamp
        return self._disk.modified_ms(self.file.path)

    def check_name(self) -> None:
        """Raise FileNotFoundError if someone has deleted, replaced or shortened its file."""
        self.file.check_name(self.size_bytes)

    def truncation_point(self, offset: int) -> tuple[int, int]:
        """The size and end offset that are left without the batches that reach `offset`."""
        position = self.locate(offset)[0]
        if position == self.size_bytes:
            return position, self.end_offset
        end_offset = self.base_offset
        for start, header in self._walk_near(offset - 1, wait=False):
            if start >= position:
                break
            end_offset = header.last_offset + 1
        return position, end_offset

    def truncate(self, position: int, offset: int) -> None:
        """Drop the batches from `position` on. `offset` is where the remaining ones end.

        After a ColdReadError the segment is of no use until this has been called again.
        """
        self.file.truncate(position)
        self.offset_index.truncate(position)
        self.time_index.truncate(offset - self.base_offset)
        self.txn_index.truncate(offset)
        self._resume(position, wait=False)

    def clear_indexes(self) -> None:
        """Drop the offset and time indexes, so that every batch can be noted afresh."""
        self.offset_index.clear()
        self.time_index.clear()
        self._empty()

    def reopen(self, folder: str) -> None:
        """Switch to the files in `folder` that have the segment's name, and the same content."""
        paths = [OffsetFile(self.base_offset, kind).path(folder) for kind in files.SEGMENT_KINDS]
        self.file.close()
        self.file = self._disk.open(paths[0])
        for index, path in zip(self._indexes, paths[1:], strict=True):
            index.reopen(path)

    def close(self) -> None:
        self.file.close()
        for index in self._indexes:
            index.file.close()

    def retire(self) -> list[str]:
        """Close it and rename its files to `.deleted`, and return their new paths.

        Renaming is quick enough for the loop. Removing a large file is not, so that is left to a
        thread.
        """
        self.close()
        paths = []
        for file in (self.file, *(index.file for index in self._indexes)):
            with suppress(FileNotFoundError):
                self._disk.rename(file.path, file.path + files.DELETED)
                paths.append(file.path + files.DELETED)
        return paths
