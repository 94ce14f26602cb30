"""Replaces adjacent segments with one that holds fewer of their batches, safely at any crash.

A helper process writes the new files as `.cleaned` and syncs them. Then they are renamed to
`.swap`, the old ones to `.deleted`, and the new ones to their final names, the `.log` first at each
step. While a `.cleaned` file remains, recovery undoes the swap, and after that it completes it
(`storage.recovery.swaps`). Kafka takes the same steps in LocalLog.replaceSegments.
"""

import errno

from host.time_slice import in_slices
from storage.cleaner.compaction import CleanedSegment
from storage.files import CLEANED, SEGMENT_KINDS, SWAP, OffsetFile
from storage.log.log import Log
from storage.segment.segment import LogSegment


async def open_cleaned(log: Log, base_offset: int, cleaned: CleanedSegment) -> LogSegment:
    """Load the helper's segment, and close its files again. Raises OSError."""
    new = LogSegment(log.host.disk, log.local.folder, base_offset, stage=CLEANED)
    try:
        new.open_summarized(cleaned.summary)
        if cleaned.has_aborts:
            async for _ in in_slices(log.host.clock, new.txn_index.open_in_steps(base_offset)):
                pass
            if not new.txn_index.exists:
                raise OSError(errno.EIO, "The index is not as written", new.txn_index.file.path)
    finally:
        new.close()
    return new


async def replace_segments(log: Log, old: list[LogSegment], new: LogSegment) -> None:
    """Put the new segment in place, before the first wait, and then delete the old ones."""
    with log.local.guard(fatal=True):
        retired = _swap(log, old, new)
    await log.local.delete_files(retired)


def _swap(log: Log, old: list[LogSegment], new: LogSegment) -> list[str]:
    disk, folder = log.host.disk, log.local.folder
    kinds = SEGMENT_KINDS if len(new.txn_index) else SEGMENT_KINDS[:-1]
    paths = [OffsetFile(new.base_offset, kind).path(folder) for kind in kinds]
    for path in paths:
        disk.rename(path + CLEANED, path + SWAP)
    retired = [path for segment in old for path in segment.retire()]
    for path in paths:
        disk.rename(path + SWAP, path)
    new.reopen(folder)
    log.local.replace_segments(old, new)
    next_offset = log.segments.following(new).base_offset
    log.producer_state.drop_snapshots(lambda offset: new.base_offset < offset < next_offset)
    return retired
