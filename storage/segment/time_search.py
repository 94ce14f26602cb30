"""Finds records by their timestamps, for ListOffsets (KIP-33 and KIP-734).

The indexes lead to within one index interval of the right batch, whatever the order of the
timestamps. From there the batches' headers do the rest, and only that batch is opened. A search
has further to walk if the record that the index points to has been deleted or compacted away.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from host.disk import Buffer
from host.time_slice import TimeSlice
from protocol.records.batch import HEADER_BYTES, Header
from protocol.records.compression import decompress_in_steps
from protocol.records.record import decode_records
from storage.segment.segment import LogSegment
from storage.segment.segments import LogSegments


class TimestampAndOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


class SliceOverError(Exception):
    """The search has used up its time slice. Pause, and then let it go on."""


class TimeSearch:
    """Looks for the first record that has a timestamp or a later one, or for None the largest.

    `go_on` may raise SliceOverError, ColdReadError or DamageError. The search remembers the offset
    that it has reached, so the next call goes on from there, even if segments have been removed.
    """

    def __init__(
        self, segments: LogSegments, timestamp_ms: int | None, time_slice: TimeSlice
    ) -> None:
        self._segments = segments
        self._asked_ms = timestamp_ms
        self._time_slice = time_slice
        self._start_over(version=-1)

    def _start_over(self, version: int) -> None:
        self._version = version
        self._wanted_ms = self._asked_ms
        self._largest_ms = -1
        self._offset = 0  # all records below it have been looked at
        self._opened: Iterator[TimestampAndOffset | None] = iter(())  # the last batch's rest

    def go_on(self, start_offset: int, version: int) -> TimestampAndOffset | None:
        """Search from `start_offset` on. It starts over if the log has a new `version`."""
        if version != self._version:
            self._start_over(version)
        if self._wanted_ms is None:
            self._find_largest(start_offset)
            if self._largest_ms < 0:
                return None
            self._wanted_ms, self._offset = self._largest_ms, 0
        return self._first_since(self._wanted_ms, start_offset)

    def _first_since(self, timestamp_ms: int, start_offset: int) -> TimestampAndOffset | None:
        if found := self._first_opened(timestamp_ms, start_offset):
            return found
        self._offset = max(self._offset, start_offset)
        for segment in self._segments.since(self._offset):
            if segment.max_timestamp < timestamp_ms or segment.end_offset <= self._offset:
                continue
            self._offset = max(self._offset, _earliest_candidate(segment, timestamp_ms))
            for position, header in self._walk(segment):
                if header.max_timestamp >= timestamp_ms:
                    self._open(segment, position, header)
                    if found := self._first_opened(timestamp_ms, start_offset):
                        return found
        return None

    def _first_opened(self, timestamp_ms: int, start_offset: int) -> TimestampAndOffset | None:
        for record in self._opened:
            if record and record.timestamp >= timestamp_ms and record.offset >= start_offset:
                return record
            self._step()
        return None

    def _find_largest(self, start_offset: int) -> None:
        """Find the largest timestamp among the records that the log still has."""
        self._note_opened(start_offset)
        self._offset = max(self._offset, start_offset)
        newest = max(self._segments.since(self._offset), key=attrgetter("max_timestamp"))
        if _has_its_newest(newest, start_offset):
            self._largest_ms = max(self._largest_ms, newest.max_timestamp)
            return
        for segment in self._segments.since(self._offset):
            if segment.max_timestamp <= self._largest_ms:
                continue
            if _has_its_newest(segment, start_offset):
                self._largest_ms, self._offset = segment.max_timestamp, segment.end_offset
                self._step()
                continue
            for position, header in self._walk(segment):
                if header.base_offset < start_offset:
                    self._open(segment, position, header)
                    self._note_opened(start_offset)
                elif header.count_:
                    self._largest_ms = max(self._largest_ms, header.max_timestamp)

    def _note_opened(self, start_offset: int) -> None:
        for record in self._opened:
            if record and record.offset >= start_offset:
                self._largest_ms = max(self._largest_ms, record.timestamp)
            self._step()

    def _walk(self, segment: LogSegment) -> Iterator[tuple[int, Header]]:
        """Yield a segment's batches that have not been looked at."""
        for position, header in segment.walk(segment.locate(self._offset)[0], wait=False):
            yield position, header
            self._offset = header.last_offset + 1
            self._step()

    def _open(self, segment: LogSegment, position: int, header: Header) -> None:
        self._opened = _records(header, segment.checked_batch(position, header))
        self._offset = header.last_offset + 1

    def _step(self) -> None:
        if self._time_slice.is_over():
            raise SliceOverError


def _records(header: Header, batch: Buffer) -> Iterator[TimestampAndOffset | None]:
    """Yield a batch's records, after a None for each step of decompressing it."""
    body = yield from decompress_in_steps(header.codec, memoryview(batch)[HEADER_BYTES:])
    for record in decode_records(header, body, with_headers=False):
        yield TimestampAndOffset(record.timestamp, record.offset, header.leader_epoch)


def _earliest_candidate(segment: LogSegment, timestamp_ms: int) -> int:
    """An offset below which no batch of the segment reaches a timestamp. Some batch above does.

    Whenever the offset index gets an entry, the time index is brought up to date. So its first
    entry that reaches the timestamp leads to a batch, and at the offset index's last entry before
    that batch the timestamp had not been reached. The entries are checked against the log.
    """
    index, base_offset = segment.time_index, segment.base_offset
    if before := index.floor(timestamp_ms - 1, wait=False):
        _checked_batch_start(segment, before[0], base_offset + before[1])
    newest = segment.max_timestamp, segment.max_timestamp_offset - base_offset
    timestamp, relative = index.higher(timestamp_ms - 1) or newest
    batch_offset = _checked_batch_start(segment, timestamp, base_offset + relative)
    entry = segment.offset_index.floor(batch_offset - base_offset - 1, wait=False)
    return base_offset + entry[0] if entry else base_offset


def _checked_batch_start(segment: LogSegment, timestamp_ms: int, offset: int) -> int:
    """The base offset of the batch that holds `offset`, whose largest timestamp must be this."""
    position = segment.locate(offset)[0]
    batch = next(segment.walk(position, wait=False), None)
    if batch is None or batch[1].max_timestamp != timestamp_ms:
        raise segment.damage(position)
    return batch[1].base_offset


def _has_its_newest(segment: LogSegment, start_offset: int) -> bool:
    """Whether a segment still has the record that gave it its largest timestamp.

    A batch's header keeps its timestamp after its records have been deleted or compacted away.
    """
    position = segment.locate(segment.max_timestamp_offset)[0]
    holder = next(segment.walk(position, wait=False), None)
    return bool(holder and holder[1].count_ and holder[1].base_offset >= start_offset)
