"""Finds records by time: the time index gives a place to start, and headers the batch."""

from typing import NamedTuple

from protocol.records import read_records
from storage.segment import Segment


class Found(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


def first_since(segments: list[Segment], timestamp_ms: int, start_offset: int) -> Found | None:
    """The first record with such a timestamp or a later one. May raise ColdReadError."""
    for segment in segments:
        if segment.max_timestamp < timestamp_ms or segment.end_offset <= start_offset:
            continue
        offset = max(start_offset, _earliest_candidate(segment, timestamp_ms))
        for position, header in segment.walk(segment.locate(offset)[0], wait=False):
            if header.max_timestamp < timestamp_ms:
                continue
            for record in read_records(segment.checked_batch(position, header)):
                timestamp = header.max_timestamp if header.has_log_append_time else record.timestamp
                if timestamp >= timestamp_ms and record.offset >= start_offset:
                    return Found(timestamp, record.offset, header.leader_epoch)
    return None


def _earliest_candidate(segment: Segment, timestamp_ms: int) -> int:
    entry = segment.times.floor(timestamp_ms, wait=False)
    if entry is None:
        return segment.base_offset
    offset = segment.base_offset + entry[1]
    position = segment.locate(offset)[0]
    batch = next(segment.walk(position, wait=False), None)
    if batch is None or batch[1].max_timestamp != entry[0]:
        raise segment.damage(position)
    return batch[1].base_offset


def newest(segments: list[Segment], start_offset: int) -> Found | None:
    """The first record with the largest timestamp. May raise ColdReadError."""
    largest = max(_max_timestamp(segment, start_offset) for segment in segments)
    return first_since(segments, largest, start_offset) if largest >= 0 else None


def _max_timestamp(segment: Segment, start_offset: int) -> int:
    if segment.base_offset >= start_offset:
        return segment.max_timestamp
    largest = -1
    if segment.max_timestamp_offset >= start_offset:
        position = segment.locate(segment.max_timestamp_offset)[0]
        if next(segment.walk(position, wait=False))[1].base_offset >= start_offset:
            return segment.max_timestamp
    for position, header in segment.walk(segment.locate(start_offset)[0], wait=False):
        if header.base_offset >= start_offset or header.has_log_append_time:
            largest = max(largest, header.max_timestamp)
        else:
            records = read_records(segment.checked_batch(position, header))
            largest = max((r.timestamp for r in records if r.offset >= start_offset), default=-1)
    return largest
