"""Keeps a log's producer state, and its snapshots. Kafka's class is ProducerStateManager too.

The state follows from the log's batches, and could be rebuilt by replaying all of them. A snapshot
saves it as it was at one offset, so that a start or a truncation replays only what lies above.
There is one for each segment's base offset, and one for where the log last stopped cleanly. A log
with producers also takes one whenever enough batches have passed, which bounds a replay.

The flusher writes a snapshot only after the batches below it are durable with their indexes. So
recovery also takes a snapshot as proof that the segments below it need no checking.
"""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cache

from host.disk import Buffer, Disk
from protocol.errors import WireError
from protocol.records.batch import Header
from protocol.records.record import Marker, read_marker
from storage.files import DELETED, SNAPSHOT, OffsetFile
from storage.producer_state.entries import UNDATED, ProducerSnapshot, ProducerStateEntry
from storage.producer_state.producers import ProducerStates
from storage.segment.segment import LogSegment
from storage.segment.segments import LogSegments

logger = logging.getLogger(__name__)

# A snapshot is due after this many batches, and two more for each producer that the last one held.
# So writing snapshots takes a fixed share of the appends' time, however many producers there are.
SNAPSHOT_INTERVAL_BATCHES = 100_000

_NEWEST_FEW = 200
_REPLAY_STEP_BYTES = 1 << 20


class ProducerStateManager:
    __slots__ = (
        *("_disk", "_folder", "batches_until_snapshot", "producers", "remove_file"),
        *("unwritten", "written"),
    )

    def __init__(self, disk: Disk, folder: str, written: list[int]) -> None:
        self._disk = disk
        self._folder = folder
        self.producers = ProducerStates()
        self.written = written  # the offsets of the snapshot files, rising
        self.unwritten: dict[int, ProducerSnapshot] = {}  # later ones, for the next flush
        self.batches_until_snapshot = SNAPSHOT_INTERVAL_BATCHES  # the log counts it down
        self.remove_file: Callable[[str], None] | None = None  # a live log's way, off the loop

    def snapshot_path(self, offset: int) -> str:
        return OffsetFile(offset, SNAPSHOT).path(self._folder)

    def move_to(self, folder: str) -> None:
        self._folder = folder

    def take_snapshot(self, offset: int, producers: ProducerStates | None = None) -> None:
        """Note the state at `offset`, by default the present one, for the next flush to write."""
        producers = self.producers if producers is None else producers
        self.batches_until_snapshot = SNAPSHOT_INTERVAL_BATCHES + 2 * len(producers)
        # The state is ahead of the log if a repair rolls it in the middle of a truncation. The
        # truncation then takes the snapshot at its end.
        if offset not in self.written[-1:] and producers.end_offset <= offset:
            self.unwritten[offset] = producers.snapshot()

    def mark_written(self, offsets: Iterable[int]) -> None:
        for offset in offsets:
            del self.unwritten[offset]
            self.written.append(offset)

    def drop_snapshots(self, unwanted: Callable[[int], bool]) -> bool:
        """Remove the snapshots whose offsets are unwanted. Returns whether any had a file."""
        dropped = list(filter(unwanted, self.written))
        for offset in [*filter(unwanted, self.unwritten), *reversed(dropped)]:
            self.drop_snapshot(offset)
        return bool(dropped)

    def drop_snapshot(self, offset: int) -> None:
        if not self.unwritten.pop(offset, None):
            (self.remove_file or self._disk.remove)(self.snapshot_path(offset))
            del self.written[bisect_left(self.written, offset)]

    def drop_outdated_snapshots(self, segments: LogSegments, high_watermark: int) -> None:
        """Remove those from within segments that no truncation to a committed offset would use.

        Each new snapshot brings a call, so it is enough to look at the newest few.
        """
        committed = bisect_right(self.written, high_watermark)
        for offset in self.written[max(committed - _NEWEST_FEW, 0) : committed][:-1]:
            if next(segments.since(offset)).base_offset != offset:
                self.drop_snapshot(offset)

    def retire_snapshots_below(self, offset: int) -> list[str]:
        """Rename their files to `.deleted`, and return the new paths for a thread to remove."""
        count, retired = bisect_left(self.written, offset), []
        for path in map(self.snapshot_path, self.written[:count]):
            with suppress(FileNotFoundError):
                self._disk.rename(path, path + DELETED)
                retired.append(path + DELETED)
        del self.written[:count]
        return retired

    def newest_snapshot(self) -> tuple[int, ProducerStates]:
        """The newest snapshot's offset and content. Files that are damaged are removed."""
        for offset, snapshot in reversed(self.unwritten.items()):
            return offset, ProducerStates.restore(bytes(snapshot), offset)
        while self.written:
            try:
                return self.written[-1], self._read_snapshot(self.written[-1])
            except (ValueError, FileNotFoundError) as error:
                path = self.snapshot_path(self.written.pop())
                logger.warning("Rebuilding %s from the log: %s", path, error)
                self._disk.remove(path)
        return 0, ProducerStates()

    def snapshot_up_to(self, limit_offset: int) -> tuple[int, ProducerStates]:
        """The offset and content of the newest readable file for that offset or a lower one."""
        for offset in reversed(self.written):
            if offset <= limit_offset:
                with suppress(ValueError):
                    return offset, self._read_snapshot(offset)
        return 0, ProducerStates()

    def _read_snapshot(self, offset: int) -> ProducerStates:
        return ProducerStates.restore(self._disk.read(self.snapshot_path(offset)), offset)

    def replay(
        self,
        segments: LogSegments,
        offset: int,
        producers: ProducerStates,
        without_producers: Container[LogSegment],
    ) -> Iterator[int]:
        """Apply the batches from `offset` on to the state at that offset, and adopt the result.

        It also rebuilds the transaction indexes from that offset on. It skips the segments that
        are known to have no producer id, and after each step yields how many bytes that covered.
        """
        for segment in segments:
            if segment.base_offset > offset and segment is not segments[0]:
                self.take_snapshot(segment.base_offset, producers)
            if segment.end_offset > offset:
                segment.txn_index.truncate(offset)
                if segment not in without_producers:
                    yield from self._replay_segment(segment, offset, producers)
        self.producers = producers

    def _replay_segment(
        self, segment: LogSegment, offset: int, producers: ProducerStates
    ) -> Iterator[int]:
        step_start = segment.locate(offset, wait=True)[0]
        for position, header in segment.walk(step_start, wait=True):
            self.batches_until_snapshot -= 1
            if header.producer_id >= 0:
                marker = stored_marker(segment, position, header)
                if abort := producers.apply(header, header.base_offset, marker, UNDATED):
                    segment.txn_index.add(abort)
                    if segment.txn_index.has_full_page:
                        segment.txn_index.write()  # so that it is never all in memory
            if position - step_start >= _REPLAY_STEP_BYTES:
                yield position - step_start
                step_start = position

    def adopt(self, producers: ProducerStates) -> ProducerStates:
        """Replace the state after a truncation, and return the former one."""
        former, self.producers = self.producers, producers
        former.release_accounts()
        return former

    def expire(self, segments: LogSegments, now_ms: int, expiration_ms: int) -> Iterator[None]:
        """Forget the producers that have been silent for longer than `expiration_ms`, in steps."""
        modified_ms = cache(self._disk.modified_ms)

        def date(producer: ProducerStateEntry) -> int:
            # A batch's timestamp may be years old, but its file is never older than its append.
            written_ms = modified_ms(segments.reaching(producer.last_offset).file.path)
            return min(max(written_ms, producer.last_timestamp), now_ms)

        return self.producers.expire(now_ms - expiration_ms, date)


def stored_marker(
    segment: LogSegment, position: int, header: Header, *, wait: bool = True
) -> Marker | None:
    """The transaction marker in a segment's batch, if it has one. Raises DamageError."""
    if header.is_control and header.count_:
        return marker_if_any(segment.checked_batch(position, header, wait=wait))
    return None


def marker_if_any(batch: Buffer) -> Marker | None:
    """The marker in a control batch whose CRC is right.

    Compaction may have left the batch without one. Whatever else it holds ends no transaction.
    """
    try:
        return read_marker(batch)
    except WireError:
        return None
