"""The work of one pass over one log, as a helper process does it. Kafka's class is Cleaner.

It has two steps. First it reads the keys of the dirty part, which no pass has seen yet, into an
OffsetMap. Then it copies the segments without the records that have been superseded. It changes no
file of the log: after each copy it waits while the broker swaps that in.

It goes from the oldest segment to the newest, so it may stop anywhere: a tombstone or a marker is
never removed before the records that it deletes or ends.
"""

import logging
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple, TypeAlias

from host.disk import Buffer, Disk
from protocol.records.batch import TRANSACTIONAL, Header, read_header
from storage import files
from storage.cleaner.last_batches import LastBatches
from storage.cleaner.offset_map import LATEST, OffsetMap, SpillingOffsetMap, VerdictReader
from storage.cleaner.reader import (
    AbortedTxnTracker,
    SegmentExtent,
    TxnIndexExtent,
    check_txn_index,
    read_batches,
)
from storage.cleaner.record_filter import CleanerFilter
from storage.cleaner.record_keys import body_of, read_keys
from storage.cleaner.spill import SpillFile, SpillFullError
from storage.files import OffsetFile
from storage.segment.index import AbortedTxn
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment, SegmentSummary

# A start removes every file that ends in `.deleted`, and so does Kafka's.
SPILL_FILE = OffsetFile(0, ".keys", files.DELETED)

_READS_PER_STEP = 8
_KEYS_PER_STEP = 200_000
_MOST_MERGED = 50  # segments in one swap, whose renames hold the loop

logger = logging.getLogger(__name__)


class CleaningOrder(NamedTuple):
    """All that a pass has to know."""

    folder: str
    segments: list[SegmentExtent]
    txn_indexes: list[TxnIndexExtent]
    producers: "array[int]"  # the id, epoch, last offset and last marker's offset of each
    first_dirty_offset: int
    now_ms: int
    horizon_ms: int  # for tombstones and markers that have none yet
    segment_bytes: int
    index_interval_bytes: int
    map_bytes: int
    buffer_bytes: int


class CleanedSegment(NamedTuple):
    """A durable copy, with the stage `.cleaned`, of what stays of some of the order's segments."""

    replaces: slice
    summary: SegmentSummary
    has_aborts: bool


class CleaningResult(NamedTuple):
    first_dirty_offset: int
    horizon_ms: int | None  # when all tombstones and markers that have stayed may go


# A number is the count of bytes that were read since the previous one. The result comes last.
CleaningStep: TypeAlias = int | CleanedSegment | CleaningResult
_Batch: TypeAlias = tuple[Header, memoryview, AbortedTxn | None]


def compact(disk: Disk, order: CleaningOrder) -> Iterator[CleaningStep]:
    """The job of a pass. If it does not come to its end, the broker has to remove its files."""
    remove_leftovers(disk, order.folder)
    for index in order.txn_indexes:
        check_txn_index(disk, order.folder, index)
    return _Compaction(disk, order).run()


def remove_leftovers(disk: Disk, folder: str) -> None:
    """Remove the files of an unfinished pass. Beside them, a start would undo a later swap."""
    found = files.offset_files(disk.list(folder))
    # If a swap has failed halfway, that is just what the `.cleaned` files are needed for.
    if not any(name.stage == files.SWAP for name in found):
        for name in found:
            if name.stage == files.CLEANED or name == SPILL_FILE:
                disk.remove(name.path(folder))


def survey(disk: Disk, order: CleaningOrder) -> Iterator[CleaningStep]:
    """The job that finds out when the tombstones and markers that earlier passes kept may go.

    That time is stored only in their batches, so after a restart the cleaner has to read those.
    """
    last_ms = None
    for segment in order.segments:
        if segment.base_offset >= order.first_dirty_offset:
            break
        for found in read_batches(disk, order.folder, segment, order.buffer_bytes):
            for header, _ in found:
                if (horizon_ms := header.delete_horizon_ms) is not None:
                    last_ms = max(horizon_ms, last_ms or 0)
            yield 0
    yield CleaningResult(order.first_dirty_offset, last_ms)


class _Compaction:
    def __init__(self, disk: Disk, order: CleaningOrder) -> None:
        self._last_batches = LastBatches(order.producers)
        # The producers count against the memory for keys, but leave those at least half of it.
        map_bytes = max(order.map_bytes - self._last_batches.size_bytes, order.map_bytes // 2)
        self._disk, self._order = disk, order._replace(map_bytes=map_bytes)
        self._spill = SpillFile(disk, order.folder, SPILL_FILE.path(order.folder))
        self._records = CleanerFilter(order.now_ms, order.horizon_ms, self._must_stay)
        self._in_memory = OffsetMap(map_bytes)  # unused if the keys have gone to the file
        self._verdict_reader = VerdictReader(iter(()))
        self._mapped = range(0)  # the map has the batches whose last offsets lie here
        self._last_offset = -1  # of the last batch that the pass covers
        self._unreported_bytes = 0

    def run(self) -> Iterator[CleaningStep]:
        order = self._order
        yield from self._build_offset_map()
        segments = [each for each in order.segments if each.base_offset < self._mapped.stop]
        self._last_offset = max((s.end_offset for s in segments if s.size_bytes), default=0) - 1
        for group in _groups(segments, order.segment_bytes):
            yield from self._copy(segments, group)
        self._spill.remove()
        yield self._unreported_bytes
        yield CleaningResult(self._mapped.stop, self._records.last_horizon_ms)

    def _build_offset_map(self) -> Iterator[int]:
        """Map the dirty keys in memory if they fit, and else all keys by way of a file."""
        order = self._order
        dirty_offset = max(order.first_dirty_offset, order.segments[0].base_offset)
        if (yield from self._map_if_all_fit(dirty_offset)):
            return
        self._in_memory = OffsetMap(order.map_bytes)
        try:
            yield from self._map_through_file()
            return
        except SpillFullError:
            self._spill.remove()
        logger.warning(
            "The disk has no room for the keys of %s, so compaction takes several passes. "
            "A larger log.cleaner.dedupe.buffer.size makes them fewer.",
            order.folder,
        )
        yield from self._map_what_fits(dirty_offset)

    def _map_if_all_fit(self, dirty_offset: int) -> Generator[int, None, bool]:
        """Returns False if they do not. It gives up early unless much of the log is clean."""
        offset_map, segments = self._in_memory, self._order.segments
        clean_bytes = sum(each.size_bytes for each in segments if each.until_offset <= dirty_offset)
        is_mostly_dirty = 2 * clean_bytes <= sum(each.size_bytes for each in segments)
        records = segments[-1].end_offset - dirty_offset if is_mostly_dirty else 0
        for header, batch in self._batches_to_map(offset_map, dirty_offset):
            for keys, tombstones in read_keys(header, body_of(header, batch)):
                offset_map.put(keys, tombstones)
                if offset_map.is_full or offset_map.may_overflow(records):
                    return False
            yield from self._report()
        return True

    def _map_through_file(self) -> Iterator[int]:
        offset_map, unreported = SpillingOffsetMap(self._order.map_bytes, self._spill), 0
        for header, batch in self._batches_to_map(offset_map, self._order.segments[0].base_offset):
            for keys, tombstones in read_keys(header, body_of(header, batch)):
                offset_map.put(keys, tombstones)
            yield from self._report()
        for count in offset_map.judge():
            if (unreported := unreported + count) >= _KEYS_PER_STEP:
                yield 0
                unreported = 0

    def _map_what_fits(self, dirty_offset: int) -> Iterator[int]:
        """Map whole batches until the map is full, so that the pass ends there."""
        for header, batch in self._batches_to_map(self._in_memory, dirty_offset):
            if self._in_memory.is_full:
                self._mapped = range(dirty_offset, header.base_offset)
                return
            for keys, tombstones in read_keys(header, body_of(header, batch)):
                self._in_memory.put(keys, tombstones)
            yield from self._report()

    def _batches_to_map(
        self, offset_map: OffsetMap | SpillingOffsetMap, from_offset: int
    ) -> Iterator[tuple[Header, memoryview]]:
        """Make this the pass's map, and yield the batches whose keys it is to get."""
        self._verdict_reader = VerdictReader(offset_map.verdicts())
        self._mapped = range(from_offset, max(self._order.segments[-1].until_offset, from_offset))
        segments = [each for each in self._order.segments if each.until_offset > from_offset]
        for found in self._read(segments):
            for header, batch, abort in found:
                if not (abort or header.is_control or header.last_offset < from_offset):
                    yield header, batch

    def _copy(self, segments: list[SegmentExtent], group: slice) -> Iterator[CleaningStep]:
        """Copy what stays of some segments into one, unless nothing changes."""
        first, is_merged = segments[group.start], group.stop - group.start > 1
        with closing(_SegmentWriter(self._disk, self._order, first.base_offset)) as writer:
            if is_merged:
                writer.create()
            for found in self._read(segments[group]):
                for header, batch, abort in found:
                    verdicts = b"" if abort or header.is_control else self._verdicts(header, batch)
                    kept = self._records.filter(header, batch, verdicts)
                    if kept is not batch and not writer.segment:
                        yield from self._copy_start(writer, first, header.base_offset)
                    if kept is not None and writer.segment:
                        writer.append(header if kept is batch else read_header(kept), kept, abort)
                yield from self._report()
            if not writer.segment:
                return
            cleaned = CleanedSegment(group, writer.finish(), bool(len(writer.segment.txn_index)))
        yield cleaned

    def _copy_start(
        self, writer: "_SegmentWriter", segment: SegmentExtent, until_offset: int
    ) -> Iterator[int]:
        """Begin the copy of a segment, with the batches that came before the first change."""
        writer.create()
        for found in self._read([segment]):
            for header, batch, abort in found:
                if header.base_offset >= until_offset:
                    return
                writer.append(header, batch, abort)
            yield 0

    def _verdicts(self, header: Header, batch: memoryview) -> bytes:
        last_offset = header.last_offset
        if last_offset >= self._mapped.stop:
            # A tombstone gets its horizon only once it is mapped, so what it deletes goes first.
            return bytes([LATEST]) * header.count_
        if last_offset >= self._mapped.start:
            return self._verdict_reader.take(header.count_)
        judge = self._in_memory.verdicts_on_earlier
        return b"".join([judge(*keys) for keys in read_keys(header, body_of(header, batch))])

    def _must_stay(self, header: Header) -> bool:
        """Whether a batch must stay, at least as a header, even if none of its records do.

        The last batch of the pass stays, so that a consumer can get past the gap before it. So does
        each known producer's last batch, from which a new replica learns its epoch and sequence.
        """
        return header.last_offset == self._last_offset or self._last_batches.includes(header)

    def _read(self, segments: list[SegmentExtent]) -> Iterator[list[_Batch]]:
        """Yield checked batches in lists, each with its transaction if that was aborted."""
        disk, order = self._disk, self._order
        first_offset = segments[0].base_offset if segments else 0
        indexes = [each for each in order.txn_indexes if each.base_offset >= first_offset]
        find = AbortedTxnTracker(disk, order.folder, indexes).find
        for segment in segments:
            for found in read_batches(disk, order.folder, segment, order.buffer_bytes):
                self._unreported_bytes += sum(len(batch) for _, batch in found)
                yield [
                    (header, batch, find(header) if header.attributes & TRANSACTIONAL else None)
                    for header, batch in found
                ]

    def _report(self) -> Iterator[int]:
        if self._unreported_bytes >= _READS_PER_STEP * self._order.buffer_bytes:
            yield self._unreported_bytes
            self._unreported_bytes = 0


def _groups(segments: list[SegmentExtent], max_bytes: int) -> Iterator[slice]:
    """Group adjacent segments that would fit in one even if all of their records stayed."""
    first = size_bytes = 0
    for at, segment in enumerate(segments):
        size_bytes += segment.size_bytes
        if at > first and (
            size_bytes > max_bytes
            or segment.end_offset - 1 - segments[first].base_offset > MAX_RELATIVE_OFFSET
            or at - first == _MOST_MERGED
        ):
            yield slice(first, at)
            first, size_bytes = at, segment.size_bytes
    if segments:
        yield slice(first, len(segments))


class _SegmentWriter:
    """Writes a `.cleaned` segment with its indexes."""

    def __init__(self, disk: Disk, order: CleaningOrder, base_offset: int) -> None:
        self.segment: LogSegment | None = None  # until `create`
        self._disk, self._order, self._base_offset = disk, order, base_offset
        self._pending = bytearray()

    def create(self) -> None:
        self.segment = LogSegment(
            self._disk, self._order.folder, self._base_offset, create=True, stage=files.CLEANED
        )

    def append(self, header: Header, batch: Buffer, abort: AbortedTxn | None) -> None:
        """Add a batch. An aborted transaction stays in the index if its marker survives."""
        segment, order = self.segment, self._order
        assert segment
        self._pending += batch
        last_offset = header.last_offset
        segment.note(len(batch), last_offset, header.max_timestamp, order.index_interval_bytes)
        if abort and header.count_ and abort.last_offset == header.base_offset:
            segment.txn_index.add(abort)
        if len(self._pending) >= order.buffer_bytes:
            self._write(segment)

    def finish(self) -> SegmentSummary:
        assert self.segment
        self._write(self.segment)
        for file in (self.segment.file, *self.segment.write_indexes()):
            self._disk.sync(file.path)
        return self.segment.summary()

    def close(self) -> None:
        if self.segment:
            self.segment.close()

    def _write(self, segment: LogSegment) -> None:
        segment.file.write(segment.size_bytes - len(self._pending), self._pending)
        self._pending = bytearray()
        segment.release_memory()
