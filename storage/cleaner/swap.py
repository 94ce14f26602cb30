"""Replaces adjacent segments with one that holds fewer of their batches, safely at any crash.

The new files are written as `.cleaned` and synced. Then they are renamed to `.swap`, the old ones
to `.deleted`, and the new ones to their final names, the `.log` first at each step. While a
`.cleaned` file remains, recovery undoes the swap, and after that it completes it
(`storage.recovery.swaps`). Kafka takes the same steps in LocalLog.replaceSegments.
"""

from contextlib import suppress
from typing import Self

from host.disk import Buffer
from protocol.records.batch import batches
from storage.files import CLEANED, SEGMENT_KINDS, SWAP, OffsetFile
from storage.log.log import Log
from storage.segment.segment import LogSegment


class SegmentSwap:
    """The writing of one new segment, in place of some that do not include the active one.

        with SegmentSwap(log, segments) as swap:
            await swap.append(surviving_batches)
            replaced = await swap.commit()

    The old segments must together fit in one: under 2 GiB, and under 2**31 offsets. Disk failures
    are KafkaErrors. An aborted transaction stays in the index if its marker survives.
    """

    def __init__(self, log: Log, segments: list[LogSegment]) -> None:
        self._log, self._local, self._disk = log, log.local, log.host.disk
        self._old = list(segments)
        self._version = log.local.version
        self._folder = log.local.folder
        self._aborts = {a.last_offset: a for old in segments for a in old.txn_index.since(0)}
        self._committed = False
        with log.local.guard():
            self._new = LogSegment(
                self._disk, self._folder, segments[0].base_offset, create=True, stage=CLEANED
            )
            self._new.file.truncate(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._committed:
            return
        self._new.close()
        if self._local.folder == self._folder and not self._local.closed:
            with suppress(OSError):  # the next start removes what this cannot
                for kind in SEGMENT_KINDS:
                    self._disk.remove(self._path(kind, CLEANED))

    @property
    def _is_stale(self) -> bool:
        """Whether the log has changed in such a way that the new segment is of no use."""
        return self._local.version != self._version or self._old[0] not in self._log.segments

    async def append(self, data: Buffer) -> None:
        """Add whole batches to the new segment, in the order of their offsets."""
        if self._is_stale:
            return
        new, interval_bytes = self._new, self._log.config.index_interval_bytes
        with self._local.guard():
            await new.file.store(new.size_bytes, data)
            for header, batch in batches(data):
                new.note(len(batch), header.last_offset, header.max_timestamp, interval_bytes)
                if header.count_ and (abort := self._aborts.get(header.base_offset)):
                    new.txn_index.add(abort)
            if not self._is_stale:
                new.release_memory()

    async def commit(self) -> bool:
        """Put the new segment in place. Returns False, and does not, if the log has changed."""
        with self._local.guard():
            if self._is_stale:
                return False
            for file in (self._new.file, *self._new.write_indexes()):
                if not self._is_stale:
                    await file.sync()
            # Above the saved recovery point, recovery would take a gap for a lost write.
            if not self._is_stale:
                following = self._log.segments.following(self._old[-1])
                await self._log.make_durable(following.base_offset)
            if self._is_stale:
                return False
        with self._local.guard(fatal=True):
            retired = self._swap()
        await self._local.delete_files(retired)
        return True

    def _swap(self) -> list[str]:
        log, new = self._log, self._new
        self._committed = True
        new.close()
        kinds = SEGMENT_KINDS if len(new.txn_index) else SEGMENT_KINDS[:-1]
        for kind in kinds:
            self._disk.rename(self._path(kind, CLEANED), self._path(kind, SWAP))
        retired = [path for old in self._old for path in old.retire()]
        for kind in kinds:
            self._disk.rename(self._path(kind, SWAP), self._path(kind, ""))
        new.reopen(self._folder)
        self._local.replace_segments(self._old, new)
        next_offset = log.segments.following(new).base_offset
        log.producer_state.drop_snapshots(lambda offset: new.base_offset < offset < next_offset)
        return retired

    def _path(self, kind: str, stage: str) -> str:
        return OffsetFile(self._new.base_offset, kind, stage).path(self._folder)
