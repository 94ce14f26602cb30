"""Makes sure that a log's transaction indexes are whole, and rebuilds those that may not be.

A `.txnindex` has no checksum, and a segment without aborts has no such file. So one that is
missing, cut short or stale would let aborted records pass for committed. A log that has had
transactions therefore keeps a file with each segment's size and the checksum of its aborts.
A start reads the batch headers of only those segments that do not match it.
"""

import logging
from collections.abc import Iterator

from host.disk import Disk
from protocol.records.record import read_marker
from storage import checkpoints, files
from storage.producer_state.manager import ProducerStateManager
from storage.producer_state.producers import UNDATED, ProducerStates
from storage.segment.index import AbortedTxn
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)


def has_markers(segments: list[LogSegment], producers: ProducerStates) -> bool:
    """Whether a log is known to have had transactions, without reading it."""
    return any(segment.aborts.exists or len(segment.aborts) for segment in segments) or any(
        producer.coordinator_epoch >= 0 for producer in producers.values()
    )


def render_checksums(segments: list[LogSegment]) -> bytes:
    return checkpoints.render(
        [f"{s.base_offset} {s.size_bytes} {s.aborts.checksum()}" for s in segments if s.size_bytes]
    )


class Checksums:
    """What a log's file of checksums says."""

    def __init__(self, disk: Disk, folder: str) -> None:
        path = f"{folder}/{files.ABORT_CHECKSUMS}"
        self.data = disk.read(path) if disk.exists(path) else None
        self._checksums: dict[tuple[int, int], int] = {}  # by a segment's base offset and size
        try:
            for base, size, crc in checkpoints.parse(path, self.data) if self.data else ():
                self._checksums[int(base), int(size)] = int(crc)
        except ValueError as error:
            logger.warning("Rebuilding %s, which is damaged: %s", path, error)

    def match(self, segment: LogSegment) -> bool | None:
        """Whether its aborts are as recorded. None if it was not recorded at its present size."""
        crc = self._checksums.get((segment.base_offset, segment.size_bytes))
        return None if crc is None else crc == segment.aborts.checksum()


class Rebuilder:
    """Finds the aborts of a log's segments, which it must be given in order."""

    def __init__(self, segments: list[LogSegment], snapshots: ProducerStateManager) -> None:
        self._segments = segments
        self._snapshots = snapshots
        self._producers = ProducerStates()
        self._offset = 0  # up to which `_producers` is the log's state

    def aborts(self, segment: LogSegment, listed: list[AbortedTxn]) -> list[AbortedTxn]:
        """`listed` are those of its present index, if that may be right. Raises DamageError."""
        if self._offset < segment.base_offset:
            offset, producers = self._snapshots.newest_up_to(segment.base_offset)
            if offset > self._offset:
                self._offset, self._producers = offset, producers
        for earlier in self._segments:
            if earlier.base_offset < segment.base_offset and earlier.end_offset > self._offset:
                list(self._walk(earlier, []))
        return list(self._walk(segment, listed))

    def _walk(self, segment: LogSegment, listed: list[AbortedTxn]) -> Iterator[AbortedTxn]:
        """A listed entry is kept if the log agrees, and also if damage has taken its marker."""
        producers, unmet = self._producers, listed[::-1]
        start = segment.locate(self._offset, wait=True)[0]
        for position, header in segment.walk(start, wait=True):
            entry = None
            while unmet and unmet[-1].last_offset <= header.last_offset:
                if (passed := unmet.pop()).last_offset >= header.base_offset:
                    entry = passed
                elif self._is_open(passed):
                    yield passed
            if header.producer_id < 0:
                continue
            marker = None
            if header.is_control and header.count_:
                marker = read_marker(segment.checked_batch(position, header, wait=True))
            abort = producers.apply(header, header.base_offset, marker, UNDATED)
            if marker and not marker.commit and entry and entry.producer_id == header.producer_id:
                yield entry
            elif abort:
                yield abort
        if segment is not self._segments[-1]:
            limit_offset = self._segments[self._segments.index(segment) + 1].base_offset
            yield from (a for a in unmet[::-1] if a.last_offset < limit_offset and self._is_open(a))
        self._offset = max(self._offset, segment.end_offset)

    def _is_open(self, abort: AbortedTxn) -> bool:
        producer = self._producers.get(abort.producer_id)
        return producer is not None and producer.transaction_offset >= 0
