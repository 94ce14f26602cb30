"""Undoes or completes the cleaner's swap of segments, if a crash has interrupted it.

`storage.cleaner.swap` describes the order of the renames. Kafka's LogLoader does the same, and
either can finish what the other has begun.
"""

from contextlib import closing

from host.disk import Disk
from protocol.records.batch import HEADER_BYTES, MAGIC, read_header
from storage import files
from storage.files import CLEANED, LOG, SEGMENT_KINDS, SWAP, OffsetFile


def settle_swaps(disk: Disk, folder: str) -> list[OffsetFile]:
    """Leave only files with their final names in a partition's folder, and return those."""
    found = files.offset_files(disk.list(folder))
    if not any(name.stage for name in found):
        return found
    # A swap is undone while any of its files is still `.cleaned`. Kafka may split one segment into
    # several, and renames those from the highest offset down.
    undo_from = min((name.offset for name in found if name.stage == CLEANED), default=1 << 63)
    for name in found:
        if name.stage == SWAP and name.offset >= undo_from:
            disk.remove(name.path(folder))
    swaps = [name for name in found if name.stage == SWAP and name.offset < undo_from]
    for swap in swaps:
        if swap.kind == LOG:
            end_offset = max(_end_offset(disk, swap.path(folder)), swap.offset + 1)
            for old in found:
                covered = swap.offset <= old.offset < end_offset
                if covered and not old.stage and old.kind in SEGMENT_KINDS:
                    disk.remove(old.path(folder))
    for swap in sorted(swaps, key=lambda name: name.kind != LOG):
        disk.rename(swap.path(folder), swap._replace(stage="").path(folder))
    for name in found:
        if name.stage not in ("", SWAP):
            disk.remove(name.path(folder))
    disk.sync_directory(folder)
    return files.offset_files(disk.list(folder))


def _end_offset(disk: Disk, path: str) -> int:
    position = end_offset = 0
    with closing(disk.open(path)) as file:
        while len(data := file.read(position, HEADER_BYTES)) == HEADER_BYTES:
            header = read_header(data)
            if header.magic != MAGIC or header.size_bytes < HEADER_BYTES:
                break
            position, end_offset = position + header.size_bytes, header.last_offset + 1
    return end_offset
