"""Keeps a log's producer state, and its snapshots. Kafka's class is ProducerStateManager too.

The state follows from the log's batches, and could be rebuilt by replaying all of them. A snapshot
saves it as it was at one offset, so that a start or a truncation replays only what lies above.
There is one for each segment's base offset, and one for where the log last stopped cleanly.

The flusher writes a snapshot only after the segments below it are durable with their indexes. So
recovery also takes a snapshot as proof that those segments need no checking.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from host.disk import Disk
from protocol.records.batch import Header
from protocol.records.record import Marker, read_marker
from storage.files import SNAPSHOT, OffsetFile
from storage.producer_state.producers import UNDATED, ProducerStates
from storage.segment.segment import LogSegment
from storage.segment.segments import LogSegments

logger = logging.getLogger(__name__)


class ProducerStateManager:
    __slots__ = ("_disk", "_folder", "producers", "unwritten", "written")

    def __init__(self, disk: Disk, folder: str, written: list[int]) -> None:
        self._disk = disk
        self._folder = folder
        self.producers = ProducerStates()
        self.written = written  # the offsets of the snapshot files, rising
        self.unwritten: dict[int, bytes] = {}  # later snapshots by offset, for the next flush

    def snapshot_path(self, offset: int) -> str:
        return OffsetFile(offset, SNAPSHOT).path(self._folder)

    def move_to(self, folder: str) -> None:
        self._folder = folder

    def take_snapshot(self, offset: int, producers: ProducerStates | None = None) -> None:
        """Note the state at `offset`, by default the present one, for the next flush to write."""
        producers = self.producers if producers is None else producers
        # The state is ahead of the log if a repair rolls it in the middle of a truncation. The
        # replay that ends the truncation then takes the snapshot.
        if offset not in self.written[-1:] and producers.end_offset <= offset:
            self.unwritten[offset] = producers.snapshot()

    def mark_written(self, offsets: Iterable[int]) -> None:
        for offset in offsets:
            del self.unwritten[offset]
            self.written.append(offset)

    def drop_snapshots(self, unwanted: Callable[[int], bool]) -> bool:
        """Remove the snapshots whose offsets are unwanted. Returns whether any had a file."""
        for offset in list(filter(unwanted, self.unwritten)):
            del self.unwritten[offset]
        dropped = list(filter(unwanted, self.written))
        for offset in reversed(dropped):
            self._disk.remove(self.snapshot_path(offset))
            self.written.remove(offset)
        return bool(dropped)

    def newest_snapshot(self) -> tuple[int, ProducerStates]:
        """The newest snapshot's offset and content. Files that are damaged are removed."""
        for offset, snapshot in reversed(self.unwritten.items()):
            return offset, ProducerStates.restore(snapshot, offset)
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
        self, segments: LogSegments, offset: int, producers: ProducerStates, *, index_aborts: bool
    ) -> None:
        """Apply the batches from `offset` on to the state at that offset, and adopt the result.

        With `index_aborts` it also rebuilds the transaction indexes from that offset on.
        """
        for segment in segments:
            if segment.base_offset > offset and segment is not segments[0]:
                self.take_snapshot(segment.base_offset, producers)
            if segment.end_offset <= offset:
                continue
            if index_aborts:
                segment.txn_index.truncate(offset)
            for position, header in segment.walk(segment.locate(offset, wait=True)[0], wait=True):
                if header.producer_id >= 0:
                    marker = stored_marker(segment, position, header)
                    abort = producers.apply(header, header.base_offset, marker, UNDATED)
                    if abort and index_aborts:
                        segment.txn_index.add(abort)
        self.producers = producers

    def truncate_to(self, end_offset: int, segments: LogSegments) -> None:
        """Undo what the batches from `end_offset` on did. They and their snapshots are gone."""
        if self.producers.end_offset > end_offset:
            self.replay(segments, *self.newest_snapshot(), index_aborts=False)

    def clear(self) -> None:
        """Forget every producer, and remove every snapshot."""
        self.drop_snapshots(lambda _: True)
        self.producers = ProducerStates()

    def remove_expired(self, segments: LogSegments, now_ms: int, expiration_ms: int) -> None:
        """Forget the producers that have been silent for longer than `expiration_ms`."""
        modified_ms = cache(self._disk.modified_ms)
        for producer in self.producers.values():
            if producer.seen_ms == UNDATED:
                # A batch's timestamp may be years old, but its file is never older than its append.
                written_ms = modified_ms(segments.reaching(producer.last_offset).file.path)
                producer.seen_ms = min(max(written_ms, producer.last_timestamp), now_ms)
        self.producers.expire(now_ms - expiration_ms)


def stored_marker(segment: LogSegment, position: int, header: Header) -> Marker | None:
    """The transaction marker in a segment's batch, if it has one. Raises DamageError."""
    if header.is_control and header.count_:
        return read_marker(segment.checked_batch(position, header, wait=True))
    return None
