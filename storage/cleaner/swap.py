"""Replaces a run of segments with one that holds fewer of their batches, safely at any crash.

The new files are written as `.cleaned` and synced. They become `.swap`, the old ones `.deleted`,
and the new ones take their final names, the `.log` first at each step. While a `.cleaned` file
remains, recovery undoes the swap; after that it completes it.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from host.disk import Buffer, Disk
from protocol.records.batch import HEADER_BYTES, batches, read_header
from storage import files
from storage.files import CLEANED, LOG, SEGMENT_KINDS, SWAP, Numbered
from storage.segment.segment import LogSegment

if TYPE_CHECKING:
    from storage.log.log import Log


class SegmentSwap:
    """The successor of some adjacent segments, none of them the active one.

        with Rewrite(log, segments) as rewrite:
            await rewrite.append(surviving_batches)
            replaced = await rewrite.commit()

    The segments must together fit one: under 2 GiB, and under 2**31 offsets. Disk failures are
    KafkaErrors. The aborts whose markers survive are carried over.
    """

    def __init__(self, log: "Log", segments: list[LogSegment]) -> None:
        self._log = log
        self._old = list(segments)
        self._version = log.version
        self._folder = log.folder
        self._disk = log.host.disk
        self._aborts = {a.last_offset: a for old in segments for a in old.aborts.since(0)}
        self._committed = False
        with log.guard():
            self._new = LogSegment(
                self._disk, log.folder, segments[0].base_offset, create=True, stage=CLEANED
            )
            self._new.file.truncate(0)

    def __enter__(self) -> "SegmentSwap":
        return self

    def __exit__(self, *_: object) -> None:
        if self._committed:
            return
        self._new.close()
        if self._is_in_place() and not self._log.closed:
            with suppress(OSError):  # the next start removes what this cannot
                for kind in SEGMENT_KINDS:
                    self._disk.remove(self._path(kind, CLEANED))

    @property
    def stale(self) -> bool:
        """Whether the log has changed in such a way that `commit` will refuse."""
        return self._log.version != self._version or self._old[0] not in self._log.segments

    async def append(self, data: Buffer) -> None:
        """Add whole batches, in the order of their offsets."""
        if self.stale:
            return
        new, interval_bytes = self._new, self._log.config.index_interval_bytes
        with self._log.guard():
            await new.file.store(new.size_bytes, data)
            for header, _ in batches(data):
                new.note(
                    header.size_bytes, header.last_offset, header.max_timestamp, interval_bytes
                )
                if header.count_ and (abort := self._aborts.get(header.base_offset)):
                    new.aborts.add(abort)
            if not self.stale:
                new.shed()

    async def commit(self) -> bool:
        """Put the new segment in place. False, and no change, if the log changed meanwhile."""
        log = self._log
        with log.guard():
            if self.stale:
                return False
            for file in (self._new.file, *self._new.write_indexes()):
                if not self.stale:
                    await file.sync()
            # Above the saved recovery point, recovery would take a gap for a lost write.
            if not self.stale:
                await log.secure(log.segments[log.segments.index(self._old[-1]) + 1].base_offset)
            if self.stale:
                return False
        with log.guard(fatal=True):
            retired = self._swap()
        await log.discard(retired)
        return True

    def _swap(self) -> list[str]:
        log, new, disk = self._log, self._new, self._disk
        self._committed = True
        new.close()
        kinds = SEGMENT_KINDS if len(new.aborts) else SEGMENT_KINDS[:-1]
        for kind in kinds:
            disk.rename(self._path(kind, CLEANED), self._path(kind, SWAP))
        retired = [path for old in self._old for path in old.retire()]
        for kind in kinds:
            disk.rename(self._path(kind, SWAP), self._path(kind, ""))
        new.reopen(self._folder)
        first = log.segments.index(self._old[0])
        log.segments[first : first + len(self._old)] = [new]
        next_offset = log.segments[first + 1].base_offset
        log.snapshots.drop(lambda offset: new.base_offset < offset < next_offset)
        return retired

    def _is_in_place(self) -> bool:
        return self._log.folder == self._folder

    def _path(self, kind: str, stage: str) -> str:
        return Numbered(self._new.base_offset, kind, stage).path(self._folder)


def settle_swaps(disk: Disk, folder: str) -> list[Numbered]:
    """Undo or complete what a crash interrupted, and return the numbered files that remain."""
    found = files.numbered(disk.list(folder))
    if not any(name.stage for name in found):
        return found
    # Kafka may split a segment in several, and renames those from the highest offset down.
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
    return files.numbered(disk.list(folder))


def _end_offset(disk: Disk, path: str) -> int:
    file = disk.open(path)
    position = end_offset = 0
    while len(data := file.read(position, HEADER_BYTES)) == HEADER_BYTES:
        header = read_header(data)
        if header.magic != 2 or header.size_bytes < HEADER_BYTES:
            break
        position, end_offset = position + header.size_bytes, header.last_offset + 1
    file.close()
    return end_offset
