"""Finds the highest producer id in a broker's logs, for an adoption or a cluster's recovery.

It looks at both the producer state and the batches, since either can outlive the other. That reads
every segment, in helper processes.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing

from host import Host
from host.disk import Disk
from host.helpers import HelperDiedError
from host.time_slice import in_slices
from storage.errors import DirectoryError
from storage.log.log import Log
from storage.recovery.scanner import SegmentScanner

_SEGMENTS_IN_A_JOB = 200


async def highest(host: Host, logs: Sequence[Log]) -> int:
    """The highest id, or -1. Raises DirectoryError."""
    highest, waiting = -1, []
    try:
        async for log in in_slices(host.clock, logs):
            highest = max(highest, max(log.producers, default=-1))
            for segment in filter(lambda each: each.size_bytes, list(log.segments)):
                waiting.append((segment.file.path, segment.base_offset, segment.end_offset))
                if len(waiting) == _SEGMENTS_IN_A_JOB:
                    highest, waiting = max(highest, await host.helpers.run(_search, waiting)), []
        return max(highest, await host.helpers.run(_search, waiting)) if waiting else highest
    except (OSError, HelperDiedError) as error:
        raise DirectoryError(f"Cannot read the logs for their producer ids: {error}") from error


def _search(disk: Disk, segments: list[tuple[str, int, int]]) -> int:
    return max((found for each in segments for found in _producer_ids(disk, *each)), default=-1)


def _producer_ids(disk: Disk, path: str, offset: int, end_offset: int) -> Iterator[int]:
    """Yield the ids of a segment's batches. Damaged ones are left for a read or the scrub."""
    with closing(disk.open(path)) as file:
        reader, position = SegmentScanner(disk, file, end_offset), 0
        while position < reader.size:
            for size_bytes, _, last, _, _, producer_id in reader.sound_batches(position, offset):
                position, offset = position + size_bytes, last + 1
                yield producer_id
            position = reader.next_batch(position, offset)
