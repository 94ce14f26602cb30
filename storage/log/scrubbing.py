"""The scrub: reads every log through, slowly, to find damage while other copies are whole.

Nothing else would notice that a disk has changed bits in a follower's log, or in records that
nobody reads. Kafka has no such task.

A helper process checks each segment, and changes nothing. If it finds anything amiss, the log
itself reads that segment, since a log checks what it loads and sets damaged bytes aside. So it does
no harm that the helper may see a segment just as it is truncated, compacted or deleted.
"""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from host import Host
from host.disk import Disk
from host.helpers import HelperDiedError
from host.time_slice import in_slices
from protocol.errors import KafkaError
from protocol.records.batch import batches
from storage.log.leader_epochs import LeaderEpochCache
from storage.log.log import Log
from storage.recovery.scanner import CHUNK_BYTES, SegmentScanner
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

# The log reads this much at a time, and checks it within a few milliseconds. A segment that is no
# larger is not worth a helper.
LOAD_BYTES = 256 << 10


async def scrub(host: Host, logs: Iterable[Log], bytes_per_second: int) -> None:
    async for log in in_slices(host.clock, logs):
        if log.configured:
            with suppress(KafkaError):  # it was deleted, truncated or taken offline meanwhile
                await _scrub_log(log, bytes_per_second)


async def _scrub_log(log: Log, bytes_per_second: int) -> None:
    offset, end_offset = 0, log.offsets.log_end_offset
    while (offset := max(offset, log.offsets.log_start_offset)) < end_offset and not log.closed:
        segment = log.segments.reaching(offset)
        if (until_offset := min(segment.end_offset, end_offset)) <= offset:
            return
        is_small = segment.size_bytes <= LOAD_BYTES
        if is_small or not await _is_sound(log, segment, bytes_per_second):
            await _read_through(log, offset, until_offset, bytes_per_second)
        offset = until_offset


async def _is_sound(log: Log, segment: LogSegment, bytes_per_second: int) -> bool:
    """Whether a helper has read the whole segment, and found nothing amiss."""
    size_bytes, checked_bytes = segment.size_bytes, 0
    extent = segment.file.path, size_bytes, segment.base_offset, segment.end_offset
    try:
        async with log.host.helpers.steps(check_segment, *extent, log.epochs) as steps:
            async for position in steps:
                await asyncio.sleep((position - checked_bytes) / bytes_per_second)
                checked_bytes = position
                if log.closed:
                    break
    except HelperDiedError as error:
        logger.warning("%s The broker itself checks %s", error, segment.file.path)
    except OSError:
        pass  # if the disk is to blame, the log's own read shows that too
    return checked_bytes == size_bytes


def check_segment(
    disk: Disk, path: str, size_bytes: int, offset: int, end_offset: int, epochs: LeaderEpochCache
) -> Iterator[int]:
    """Yield the position up to which a segment is sound, after each chunk and at its end."""
    position = reported = 0
    epoch, epoch_end_offset = -1, 0
    with closing(disk.open(path)) as file:
        found = SegmentScanner(disk, file, end_offset, size_bytes).sound_batches(0, offset)
        for batch_bytes, base_offset, _, _, stamped, _ in found:
            if base_offset >= epoch_end_offset:
                epoch = epochs.at(base_offset)
                epoch_end_offset = epochs.end_of(epoch, end_offset)[1]
            if epoch not in (stamped, -1):
                return
            position += batch_bytes
            if position - reported >= CHUNK_BYTES or position == size_bytes:
                yield (reported := position)


async def _read_through(log: Log, offset: int, end_offset: int, bytes_per_second: int) -> None:
    while offset < end_offset and (
        data := await log.load(max(offset, log.offsets.log_start_offset), LOAD_BYTES)
    ):
        offset = max(header.last_offset for header, _ in batches(memoryview(data))) + 1
        await asyncio.sleep(len(data) / bytes_per_second)
