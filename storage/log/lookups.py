"""The reads of a log that may wait: loading batches into memory, and searching by time.

A fetch's read gives up if it meets cold bytes, damage or a change of the log. These wait until that
is over, and then try again.
"""

import errno
from collections.abc import Callable
from typing import Protocol, TypeVar

from host.disk import ColdReadError
from host.time_slice import TimeSlice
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
