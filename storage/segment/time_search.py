"""Finds records by their timestamps, for ListOffsets (KIP-33 and KIP-734).

The time index gives a place to start. From there the batches' headers lead to the right batch, and
only that one is opened. Every function may raise ColdReadError or DamageError.
"""

from collections.abc import Iterator
from typing import NamedTuple

from protocol.records.batch import Header
from protocol.records.record import read_records
from storage.segment.segment import LogSegment


class TimestampAndOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


def first_since(
    segments: list[LogSegment], timestamp_ms: int, start_offset: int
) -> TimestampAndOffset | None:
    """The first record from `start_offset` on that has this timestamp or a later one."""
    for segment in segments:
        if segment.max_timestamp < timestamp_ms or segment.end_offset <= start_offset:
            continue
        offset = max(start_offset, _earliest_candidate(segment, timestamp_ms))
        for position, header in segment.walk(segment.locate(offset)[0], wait=False):
            if header.max_timestamp < timestamp_ms:
                continue
            for found in _records(segment, position, header, start_offset):
                if found.timestamp >= timestamp_ms:
                    return found
    return None


def _records(
    segment: LogSegment, position: int, header: Header, start_offset: int
) -> Iterator[TimestampAndOffset]:
    for record in read_records(segment.checked_batch(position, header)):
        if record.offset >= start_offset:
            yield TimestampAndOffset(record.timestamp, record.offset, header.leader_epoch)


def _earliest_candidate(segment: LogSegment, timestamp_ms: int) -> int:
    """The offset at which the time index says to start. Its entry is checked against the log."""
    entry = segment.time_index.floor(timestamp_ms, wait=False)
    if entry is None:
        return segment.base_offset
    offset = segment.base_offset + entry[1]
    position = segment.locate(offset)[0]
    batch = next(segment.walk(position, wait=False), None)
    if batch is None or batch[1].max_timestamp != entry[0]:
        raise segment.damage(position)
    return batch[1].base_offset


def newest(segments: list[LogSegment], start_offset: int) -> TimestampAndOffset | None:
    """The first record from `start_offset` on that has the largest timestamp."""
    largest = -1
    for segment in sorted(segments, key=lambda segment: -segment.max_timestamp):
        if segment.max_timestamp <= largest:
            break
        largest = max(largest, _max_timestamp(segment, start_offset))
    return first_since(segments, largest, start_offset) if largest >= 0 else None


def _max_timestamp(segment: LogSegment, start_offset: int) -> int:
    """The largest timestamp among the records that a segment still has.

    The segment's own figure may be too high, since a batch's header keeps its timestamp after its
    records have been deleted or compacted away.
    """
    position = segment.locate(segment.max_timestamp_offset)[0]
    holder = next(segment.walk(position, wait=False), None)
    if holder and holder[1].count_ and holder[1].base_offset >= start_offset:
        return segment.max_timestamp
    largest = -1
    first = segment.locate(max(start_offset, segment.base_offset))[0]
    for position, header in segment.walk(first, wait=False):
        if header.base_offset < start_offset:
            records = _records(segment, position, header, start_offset)
            largest = max((found.timestamp for found in records), default=-1)
        elif header.count_:
            largest = max(largest, header.max_timestamp)
    return largest
