"""The reads of a log that may wait: loading batches into memory, and searching for records.

A fetch's read gives up if it meets cold bytes, damage or a change of the log. These wait until that
is over, and then try again.
"""

import errno
from collections.abc import Callable
from itertools import chain
from typing import Protocol, TypeVar

from host.disk import ColdReadError
from host.time_slice import TimeSlice
from protocol.records.batch import NO_TIMESTAMP, Header
from storage.errors import DamageError
from storage.log.offsets import LogOffsets
from storage.log.repair import RepairedLog, begin_repair
from storage.log.verification import BatchVerifier
from storage.segment.segment import LogSegment
from storage.segment.time_search import SliceOverError, TimeSearch, TimestampAndOffset

T = TypeVar("T")


class SearchedLog(RepairedLog, Protocol):
    """What a look-up needs of a Log."""

    offsets: LogOffsets
    verifier: BatchVerifier

    def check_readable(self, offset: int) -> None: ...


async def load_batches(log: SearchedLog, offset: int, max_bytes: int) -> bytes:
    local, segments = log.local, log.local.segments

    def locate() -> tuple[LogSegment, int]:
        log.check_readable(offset)
        segment = segments.reaching(offset)
        return segment, segment.locate(offset)[0]

    while True:
        segment, position = await _look_up(log, locate)
        version = local.version
        try:
            data = await log.verifier.load(segment, position, max_bytes)
            if local.version == version:
                return data
        except DamageError as damage:
            if local.version == version and segment in segments:
                begin_repair(log, damage)
        except OSError as error:
            # Retention, the cleaner or a change may have closed the segment during the read.
            is_same = local.version == version and segment in segments
            if error.errno != errno.EBADF or is_same:
                raise local.fail(error) from error


async def search_by_time(log: SearchedLog, timestamp_ms: int | None) -> TimestampAndOffset | None:
    """The first record with that timestamp or a later one. None asks for the largest timestamp."""
    local, time_slice = log.local, TimeSlice(log.local.host.clock)
    search = TimeSearch(local.segments, timestamp_ms, time_slice)
    while True:
        try:
            return await _look_up(
                log, lambda: search.go_on(log.offsets.log_start_offset, local.version)
            )
        except SliceOverError:
            await time_slice.pause()


async def next_record(log: SearchedLog, offset: int, most_batches: int) -> tuple[int, int]:
    """The offset and timestamp of the next record from `offset` on, by the batches' headers.

    It passes over markers and aborted records. If it reaches the high watermark, or has passed
    `most_batches`, it returns that offset and no timestamp.
    """
    segments = log.local.segments

    def is_visible(header: Header) -> bool:
        if header.is_control or not header.count_:
            return False
        if not header.is_transactional:
            return True
        first = header.base_offset
        aborted = segments.aborted_transactions(first, first + 1, wait=False)
        return all(producer_id != header.producer_id for producer_id, _ in aborted)

    def search() -> tuple[int, int]:
        at, end = max(offset, log.offsets.log_start_offset), log.offsets.high_watermark
        log.check_readable(min(at, end))
        walks = (each.walk(each.locate(at)[0], wait=False) for each in segments.since(at))
        for number, (_, header) in enumerate(chain.from_iterable(walks)):
            first = max(at, header.base_offset)
            if first >= end:
                break
            if number == most_batches:
                return first, NO_TIMESTAMP
            if is_visible(header):
                return first, header.timestamp_at(first)
        return end, NO_TIMESTAMP

    return await _look_up(log, search)


async def _look_up(log: SearchedLog, search: Callable[[], T]) -> T:
    """Run `search` again and again, until all that it reads is in the page cache and sound."""
    repaired = None
    while True:
        await log.local.changes.finished()
        with log.local.guard():
            try:
                return search()
            except ColdReadError as cold:
                await cold.warm()
            except DamageError as damage:
                if damage.base_offset == repaired:  # the repair has not helped
                    raise
                repaired = damage.base_offset
                begin_repair(log, damage)
