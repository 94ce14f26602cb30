"""A log's producer snapshots, and the replay that brings one up to date.

There is one for each segment's base offset, and one for where the log last stopped cleanly.
A snapshot is written after the segments below it are durable with their indexes, so recovery
also takes it as proof that they need no checking.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from host.disk import Disk
from protocol.records.record import read_marker
from storage.files import SNAPSHOT, Numbered
from storage.producer_state.producers import UNDATED, ProducerStates
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)


class ProducerStateManager:
    __slots__ = ("_disk", "folder", "offsets", "unwritten")

    def __init__(self, disk: Disk, folder: str, offsets: list[int]) -> None:
        self._disk = disk
        self.folder = folder
        self.offsets = offsets  # of the files, rising
        self.unwritten: dict[int, bytes] = {}  # for the next flush; above those, and rising

    def path(self, offset: int) -> str:
        return Numbered(offset, SNAPSHOT).path(self.folder)

    def take(self, offset: int, producers: ProducerStates) -> None:
        if offset not in self.offsets[-1:]:
            self.unwritten[offset] = producers.snapshot()

    def newest(self) -> tuple[int, ProducerStates]:
        """The newest readable snapshot and its offset, or else no producers at offset 0."""
        for offset, snapshot in reversed(self.unwritten.items()):
            return offset, ProducerStates.restore(snapshot, offset)
        while self.offsets:
            offset = self.offsets[-1]
            try:
                return offset, ProducerStates.restore(self._disk.read(self.path(offset)), offset)
            except (ValueError, FileNotFoundError) as error:
                logger.warning("Rebuilding %s from the log: %s", self.path(offset), error)
                self._disk.remove(self.path(self.offsets.pop()))
        return 0, ProducerStates()

    def newest_up_to(self, limit_offset: int) -> tuple[int, ProducerStates]:
        """Likewise, among the files for that offset and lower ones."""
        for offset in reversed(self.offsets):
            if offset <= limit_offset:
                with suppress(ValueError):
                    return offset, ProducerStates.restore(
                        self._disk.read(self.path(offset)), offset
                    )
        return 0, ProducerStates()

    def drop(self, unwanted: Callable[[int], bool]) -> bool:
        """Remove the snapshots with such offsets. Returns whether any had a file."""
        for offset in list(filter(unwanted, self.unwritten)):
            del self.unwritten[offset]
        dropped = list(filter(unwanted, self.offsets))
        for offset in reversed(dropped):
            self._disk.remove(self.path(offset))
            self.offsets.remove(offset)
        return bool(dropped)

    def replay(
        self,
        segments: list[LogSegment],
        offset: int,
        producers: ProducerStates,
        *,
        index_aborts: bool,
    ) -> None:
        """Apply the batches from `offset` on to the state at that offset."""
        for segment in segments:
            if segment.base_offset > offset and segment is not segments[0]:
                self.take(segment.base_offset, producers)
            if segment.end_offset <= offset:
                continue
            if index_aborts:
                segment.aborts.cut(offset)
            for position, header in segment.walk(segment.locate(offset, wait=True)[0], wait=True):
                if header.producer_id < 0:
                    continue
                marker = None
                if header.is_control and header.count_:
                    marker = read_marker(segment.checked_batch(position, header, wait=True))
                abort = producers.apply(header, header.base_offset, marker, UNDATED)
                if abort and index_aborts:
                    segment.aborts.add(abort)
