"""Appends a leader's batches to a follower's log, with the offsets and epochs that they have.

Only checksums and order are checked. A compacted log has gaps, empty batches and holes in its
sequences, and a follower has to take all of those.
"""

from typing import TYPE_CHECKING

from protocol.errors import Code, KafkaError
from protocol.records.batch import Header, batches, crc_matches
from protocol.records.record import read_marker
from storage.segment.segment import MAX_RELATIVE_OFFSET

if TYPE_CHECKING:
    from storage.log.log import Log


def append(log: "Log", data: memoryview, now_ms: int) -> None:
    received = list(batches(data))
    if not received:
        return
    first, last = received[0][0], received[-1][0]
    # The leader's start offset, at which this log was restarted, may lie within a batch.
    straddles = (
        first.base_offset < log.offsets.log_end_offset <= first.last_offset and not log.size_bytes
    )
    _check(received, first.base_offset if straddles else log.offsets.log_end_offset)
    if straddles:
        log.truncate_fully_and_start_at(first.base_offset)
    size_bytes = sum(len(batch) for _, batch in received)
    if together := log.fits(size_bytes, last.last_offset, last.max_timestamp, now_ms):
        log.segments[-1].write(data[:size_bytes])
    for header, batch in received:
        if not together:
            _make_room(log, header, now_ms)
            log.segments[-1].write(batch)
        _note(log, header, batch, now_ms)


def _check(received: list[tuple[Header, memoryview]], least_offset: int) -> None:
    for header, batch in received:
        if header.last_offset_delta < 0 or not crc_matches(batch):
            message = f"The leader's batch at offset {header.base_offset} is damaged."
            raise KafkaError(Code.CORRUPT_MESSAGE, message)
        if header.base_offset < least_offset:
            message = f"The leader sent offset {header.base_offset}, not {least_offset} or later."
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE, message)
        least_offset = header.last_offset + 1


def _make_room(log: "Log", header: Header, now_ms: int) -> None:
    if not log.fits(header.size_bytes, header.last_offset, header.max_timestamp, now_ms):
        log.roll()
        if header.last_offset - log.offsets.log_end_offset > MAX_RELATIVE_OFFSET:
            log.start_segment(header.base_offset)


def _note(log: "Log", header: Header, batch: memoryview, now_ms: int) -> None:
    segment, interval_bytes = log.segments[-1], log.config.index_interval_bytes
    segment.note(len(batch), header.last_offset, header.max_timestamp, interval_bytes)
    if header.leader_epoch != log.epochs.latest:
        log.epochs.begin(header.leader_epoch, header.base_offset)
    if header.producer_id >= 0:
        marker = read_marker(batch) if header.is_control and header.count_ else None
        if abort := log.producers.apply(header, header.base_offset, marker, now_ms):
            segment.aborts.add(abort)
    log.offsets.log_end_offset = segment.end_offset
