"""Makes sure at a start that a log's transaction indexes are whole, and rebuilds those in doubt.

A `.txnindex` has no checksum, and a segment without aborted transactions has no such file. So one
that is missing, cut short or outdated would let aborted records pass for committed. A log that has
had transactions therefore keeps `txnindex-checksums`, a file that Kafka lacks, with each segment's
size and the checksum of its index. A start reads only the segments that do not match it.
"""

import logging
from collections.abc import Iterator

from host.disk import Disk
from host.time_slice import Steps
from storage import checkpoint_file, files
from storage.files import OffsetFile
from storage.producer_state.entries import UNDATED
from storage.producer_state.manager import ProducerStateManager, stored_marker
from storage.producer_state.producers import ProducerStates
from storage.segment.index import AbortedTxn
from storage.segment.segment import LogSegment
from storage.segment.segments import LogSegments

logger = logging.getLogger(__name__)

_LINES_PER_STEP = 1000


def has_markers(segments: LogSegments, producers: ProducerStates) -> bool:
    """Whether a log is known to have had transactions, without reading it."""
    indexes = (segment.txn_index for segment in segments)
    return producers.has_markers or any(index.exists or len(index) for index in indexes)


def render_checksums(segments: LogSegments) -> Steps[bytes]:
    """A line that is out of date by the end only makes the next start read that segment."""
    lines: list[str] = []
    for at, segment in enumerate(list(segments), 1):
        if segment.size_bytes:
            fields = segment.base_offset, segment.size_bytes, segment.txn_index.checksum()
            lines.append("{} {} {}".format(*fields))
        if not at % _LINES_PER_STEP:
            yield
    return checkpoint_file.render(lines)


class TxnIndexCheck:
    """Reads a log's transaction indexes at once, and repairs them when its segments are open."""

    def __init__(
        self, disk: Disk, folder: str, segments: LogSegments, found: list[OffsetFile]
    ) -> None:
        self._segments = segments
        with_file = {name.offset for name in found if name.kind == files.TXN_INDEX}
        present = [segment for segment in segments if segment.base_offset in with_file]
        self._damaged = {each for each in present if not each.txn_index.open(each.base_offset)}
        self._with_offset_index = {name.offset for name in found if name.kind == files.OFFSET_INDEX}
        path = f"{folder}/{files.TXN_CHECKSUMS}"
        self.saved_checksums = data = disk.read(path) if disk.exists(path) else None
        self._checksums: dict[tuple[int, int], int] = {}  # by a segment's base offset and size
        self._checksums_problem: tuple[str, ValueError] | None = None
        try:
            for base, size, crc in checkpoint_file.parse(path, data) if data else ():
                self._checksums[int(base), int(size)] = int(crc)
        except ValueError as error:
            self._checksums_problem = path, error
        self._producers = ProducerStates()
        self._offset = 0  # `_producers` is the log's producer state at this offset

    def in_doubt(self, snapshot_offset: int, producers: ProducerStates) -> list[int]:
        """The places in the log of the segments that `repair` has to read."""
        is_used = self.saved_checksums is not None or has_markers(self._segments, producers)
        places = []
        for at, segment in enumerate(self._segments):
            saved = self._checksums.get((segment.base_offset, segment.size_bytes))
            # Whoever removed a segment's offset index may have removed its other indexes too.
            may_be_lost = is_used or segment.base_offset not in self._with_offset_index
            is_below = segment.size_bytes and segment.base_offset < snapshot_offset
            if segment in self._damaged or (
                is_below and may_be_lost and saved != segment.txn_index.checksum()
            ):
                places.append(at)
        return places

    def repair(
        self, state: ProducerStateManager, snapshot_offset: int, producers: ProducerStates
    ) -> list[LogSegment]:
        """Rebuild the indexes that are in doubt, and that the replay from a snapshot will not.

        Returns the segments that it has read, whose checksums the next flush must record. Raises
        DamageError.
        """
        if self._checksums_problem:
            logger.warning("Rebuilding %s, which is damaged: %s", *self._checksums_problem)
        checked = []
        for at in self.in_doubt(snapshot_offset, producers):
            segment = self._segments[at]
            index, is_damaged = segment.txn_index, segment in self._damaged
            saved = self._checksums.get((segment.base_offset, segment.size_bytes))
            listed = list(index.since(0))
            may_be_right = saved in (None, index.checksum())
            found = self._find_aborts(state, at, listed if may_be_right else [])
            if is_damaged or found != listed:
                if is_damaged or segment.end_offset <= snapshot_offset:
                    logger.warning("Rebuilding %s, which is missing or damaged", index.file.path)
                index.replace(found)
            checked.append(segment)
        return checked

    def _find_aborts(
        self, state: ProducerStateManager, at: int, listed: list[AbortedTxn]
    ) -> list[AbortedTxn]:
        """Replay the log up to the end of a segment, from the nearest state that is known."""
        segment = self._segments[at]
        if self._offset < segment.base_offset:
            offset, producers = state.snapshot_up_to(segment.base_offset)
            if offset > self._offset:
                self._offset, self._producers = offset, producers
        first = at
        while first and self._segments[first].base_offset > self._offset:
            first -= 1
        for earlier in self._segments[first:at]:
            if earlier.end_offset > self._offset:
                list(self._walk(earlier, []))
        return list(self._walk(segment, listed))

    def _walk(self, segment: LogSegment, listed: list[AbortedTxn]) -> Iterator[AbortedTxn]:
        """Replay one segment, and yield the transactions that its markers abort.

        An entry of `listed` is kept if the log agrees with it, and also if damage has taken its
        marker, since the records that it hides may still be there.
        """
        unmet = listed[::-1]
        for position, header in segment.walk(segment.locate(self._offset, wait=True)[0], wait=True):
            entry = None
            while unmet and unmet[-1].last_offset <= header.last_offset:
                if (passed := unmet.pop()).last_offset >= header.base_offset:
                    entry = passed
                elif self._is_open(passed):
                    yield passed
            if header.producer_id < 0:
                continue
            marker = stored_marker(segment, position, header)
            abort = self._producers.apply(header, header.base_offset, marker, UNDATED)
            if marker and not marker.commit and entry and entry.producer_id == header.producer_id:
                yield entry
            elif abort:
                yield abort
        if segment is not self._segments[-1]:
            limit_offset = self._segments.following(segment).base_offset
            yield from (a for a in unmet[::-1] if a.last_offset < limit_offset and self._is_open(a))
        self._offset = max(self._offset, segment.end_offset)

    def _is_open(self, abort: AbortedTxn) -> bool:
        producer = self._producers.get(abort.producer_id)
        return producer is not None and producer.transaction_offset >= 0
