"""Turns a partition's folder into a log again, however the broker stopped.

Kafka's class is LogLoader. A segment is trusted, and only its ends are read, if a producer
snapshot at or below the recovery point covers it, and it has not been written since that point was
saved. After a clean stop that holds for every segment. Any other is checked batch by batch, in
`salvage`. Then the batches above the newest snapshot are replayed, for the producers' state.

It waits for the disk, and takes only files and plain values. `loading` runs it on a thread, or in
a helper process if there is much to check.
"""

import logging
from bisect import bisect_right
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from host.disk import Disk
from storage import files, partition_files
from storage.errors import DamageError
from storage.files import OffsetFile
from storage.log import leader_epochs
from storage.log.leader_epochs import LeaderEpochCache
from storage.log.offsets import LogOffsets
from storage.partition_files import record_damage, recorded_damage
from storage.producer_state.manager import ProducerStateManager
from storage.recovery.progress import ReplayedBytes
from storage.recovery.salvage import NO_LIMIT, Findings, salvage, salvage_in_steps
from storage.recovery.scanner import aside_path
from storage.recovery.swaps import settle_swaps
from storage.recovery.txn_indexes import TxnIndexCheck
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment
from storage.segment.segments import LogSegments

logger = logging.getLogger(__name__)


class Checkpointed(NamedTuple):
    """What the log directory's checkpoints say about one log."""

    recovery_point: int | None  # None if that checkpoint is lost
    recovery_point_ms: int  # when it was saved
    log_start_offset: int
    high_watermark: int
    first_dirty_offset: int
    stopped_cleanly: bool
    # Whether a snapshot above the recovery point shows that all below it is durable. Kafka writes
    # a snapshot before it flushes the segments, so after Kafka's crash a snapshot shows nothing.
    snapshots_are_durable: bool


@dataclass(eq=False, repr=False)
class LoadedLog:
    """The parts that a Log is made from."""

    topic_id: bytes
    segments: LogSegments
    offsets: LogOffsets
    epochs: LeaderEpochCache
    producer_state: ProducerStateManager
    damaged_from: int | None = None
    # The rest tells the flusher what the files do not yet hold durably.
    unsynced: list[LogSegment] = field(default_factory=list)
    is_new: bool = True
    names_changed: bool = False
    saved_start_offset: int = 0
    saved_txn_checksums: bytes | None = None


def create_log(disk: Disk, folder: str, topic_id: bytes) -> LoadedLog:
    """Create the files of an empty log in its folder. Its first flush makes them durable."""
    disk.write(f"{folder}/{files.TOPIC_ID}", partition_files.render_topic_id(topic_id))
    segments = LogSegments([LogSegment(disk, folder, 0, create=True)])
    producer_state = ProducerStateManager(disk, folder, [])
    return LoadedLog(topic_id, segments, LogOffsets(0, 0), LeaderEpochCache(), producer_state)


class LongCheckError(Exception):
    """A log has more bytes to check than the caller has allowed. None of them has been read."""

    def __init__(self, size_bytes: int) -> None:
        super().__init__(f"{size_bytes} bytes have to be checked")
        self.size_bytes = size_bytes


def load_log(
    disk: Disk, folder: str, saved: Checkpointed, interval_bytes: int, most_bytes: int = NO_LIMIT
) -> Generator[int, None, LoadedLog]:
    """Open or recover a log, and after each step yield the bytes that it has checked or replayed.

    It may be stopped at any point, as by a crash. Raises LongCheckError if more than `most_bytes`
    need checking, and DirectoryError for a format that klamm does not read.
    """
    while True:
        if loaded := (yield from _LogLoader(disk, folder, saved, interval_bytes).run(most_bytes)):
            return loaded


class _LogLoader:
    """One attempt at loading a log."""

    def __init__(self, disk: Disk, folder: str, saved: Checkpointed, interval_bytes: int) -> None:
        self._disk = disk
        self._folder = folder
        self._saved = saved
        self._interval_bytes = interval_bytes
        self._recovery_point = NO_LIMIT if saved.recovery_point is None else saved.recovery_point
        self._durable_offset = self._recovery_point  # no write below it can have been lost
        self._seen_epochs: list[tuple[int, int]] = []  # in the segments that were read through
        self._segments = LogSegments()
        self._untrusted: dict[LogSegment, int] = {}  # with the sizes of their files
        self._unsynced: set[LogSegment] = set()
        self._without_producers: set[LogSegment] = set()
        self._warnings: list[str] = []  # held back, or a second attempt would log them again

    def run(self, most_bytes: int) -> Generator[int, None, LoadedLog | None]:
        """Returns None if it had to repair a segment that it had trusted, and must begin again."""
        loaded = None
        try:
            loaded = yield from self._load(most_bytes)
            return loaded
        finally:
            for segment in () if loaded else self._segments:
                segment.close()

    def _load(self, most_bytes: int) -> Generator[int, None, LoadedLog | None]:
        disk, folder, saved = self._disk, self._folder, self._saved
        topic_id = partition_files.read_topic_id(disk, folder)
        saved_epochs = self._read_epochs()
        found = settle_swaps(disk, folder)
        segments = self._segments = self._list_segments(found)
        txn_indexes = TxnIndexCheck(disk, folder, segments, found)
        snapshots = [name.offset for name in found if name.kind == files.SNAPSHOT]
        if saved.snapshots_are_durable:  # this lets a folder that was copied in keep its gaps
            self._durable_offset = max([self._durable_offset, *snapshots])
        state = ProducerStateManager(disk, folder, snapshots)
        self._drop_snapshots(state, self._durable_offset)
        snapshot_offset, producers = state.newest_snapshot()
        trusted_offset = -1 if saved_epochs is None else min(snapshot_offset, self._recovery_point)
        yield from self._open_trusted_segments(trusted_offset)
        in_doubt = (segments[at] for at in txn_indexes.in_doubt(snapshot_offset, producers))
        sizes = {segment: segment.size_bytes for segment in in_doubt} | self._untrusted
        if (size_bytes := sum(sizes.values())) > most_bytes:
            raise LongCheckError(size_bytes)
        for warning in self._warnings:
            logger.warning("%s", warning)
        yield from self._check_other_segments()
        if (end_offset := segments[-1].end_offset) < snapshot_offset:
            self._drop_snapshots(state, end_offset)
            snapshot_offset, producers = state.newest_snapshot()
        self._check_end(segments[-1])
        try:
            self._unsynced.update(txn_indexes.repair(state, snapshot_offset, producers))
        except DamageError as damage:
            self._salvage_trusted(segments, damage)
            return None
        replay = state.replay(segments, snapshot_offset, producers, self._without_producers)
        yield from map(ReplayedBytes, replay)
        unsynced = [s for s in segments if s.end_offset > snapshot_offset or s in self._unsynced]
        saved_start_offset = partition_files.read_start_offset(disk, folder)
        return LoadedLog(
            topic_id,
            segments,
            self._restore_offsets(segments, state, saved_start_offset),
            self._rebuild_epochs(saved_epochs, segments),
            state,
            recorded_damage(disk, folder),
            unsynced=[segment for segment in unsynced if segment.size_bytes],
            is_new=not saved.recovery_point,
            names_changed=not saved.stopped_cleanly,
            saved_start_offset=saved_start_offset,
            saved_txn_checksums=txn_indexes.saved_checksums,
        )

    def _read_epochs(self) -> list[tuple[int, int]] | None:
        path = f"{self._folder}/{files.EPOCHS}"
        try:
            data = self._disk.read(path)
            return leader_epochs.parse(path, data) if data else None
        except FileNotFoundError:
            return None
        except ValueError as error:
            self._warnings.append(f"Rebuilding {path}, which is damaged: {error}")
            return None

    def _list_segments(self, found: list[OffsetFile]) -> LogSegments:
        """The segments, not yet opened. It removes the indexes whose segment is missing."""
        disk, folder = self._disk, self._folder
        bases = [name.offset for name in found if name.kind == files.LOG]
        segment_files = [name for name in found if name.kind in files.SEGMENT_KINDS]
        missing = {name.offset for name in segment_files}.difference(bases)
        for base_offset in sorted(missing):
            self._note_missing_segment(base_offset, bases)
        for name in segment_files:
            if name.offset in missing:
                disk.remove(name.path(folder))
        segments = LogSegments(LogSegment(disk, folder, base) for base in bases)
        if not segments:
            segments.append(LogSegment(disk, folder, self._saved.log_start_offset, create=True))
        return segments

    def _note_missing_segment(self, base_offset: int, bases: list[int]) -> None:
        """Record a loss, unless a crash during a deletion may have left these indexes behind."""
        at = bisect_right(bases, base_offset)
        next_base = bases[at] if at < len(bases) else 0
        start_offset = self._saved.log_start_offset
        if self._saved.stopped_cleanly and next_base > start_offset:
            path = OffsetFile(base_offset, files.LOG).path(self._folder)
            logger.error("%s is missing: its records, below offset %d, are lost", path, next_base)
            record_damage(self._disk, self._folder, max(base_offset, start_offset))

    def _drop_snapshots(self, state: ProducerStateManager, above_offset: int) -> None:
        if state.drop_snapshots(lambda offset: offset > above_offset):
            self._disk.sync_directory(self._folder)

    def _with_limits(self) -> list[tuple[LogSegment, int]]:
        """Each segment, with the next one's base offset."""
        limits = [*(segment.base_offset for segment in self._segments[1:]), NO_LIMIT]
        return list(zip(self._segments, limits, strict=True))

    def _open_trusted_segments(self, trusted_offset: int) -> Iterator[int]:
        for segment, limit in self._with_limits():
            size_bytes = self._disk.size(segment.file.path)
            if not self._open_on_trust(segment, size_bytes, limit, trusted_offset):
                self._untrusted[segment] = size_bytes
            yield 0

    def _open_on_trust(
        self, segment: LogSegment, size_bytes: int, limit_offset: int, trusted_offset: int
    ) -> bool:
        """Open a segment without reading it through. Returns False if it has to be checked."""
        path = segment.file.path
        if size_bytes and (
            segment.base_offset >= trusted_offset
            or self._disk.modified_ms(path) > self._saved.recovery_point_ms
        ):
            return False
        if segment.open(size_bytes, self._interval_bytes):
            if limit_offset < NO_LIMIT:
                return not size_bytes or segment.end_offset <= limit_offset <= trusted_offset
            return not size_bytes or segment.end_offset == trusted_offset
        if self._saved.stopped_cleanly or limit_offset <= trusted_offset:
            problem = "which are missing or do not fit"
            self._warnings.append(f"Rebuilding the indexes of {path}, {problem}")
        return False

    def _check_other_segments(self) -> Iterator[int]:
        """Salvage the untrusted segments, and drop those that follow an interrupted write."""
        segments = self._segments
        for at, (segment, limit) in enumerate(self._with_limits()):
            findings = Findings()
            if segment in self._untrusted:
                findings = yield from salvage_in_steps(
                    self._disk, segment, limit, self._durable_offset, self._interval_bytes
                )
                self._seen_epochs += findings.epochs
                self._unsynced.add(segment)
                if not findings.has_producers:
                    self._without_producers.add(segment)
                if limit < NO_LIMIT:
                    segment.write_indexes()
            if findings.torn or self._lacks_its_end(segment, limit, findings):
                self._drop_segments(segments[at + 1 :], segment)
                del segments[at + 1 :]
                break
        segments[-1].txn_index.truncate(segments[-1].end_offset)

    def _lacks_its_end(self, segment: LogSegment, limit_offset: int, findings: Findings) -> bool:
        """Whether there is a gap before the next segment that comes from lost writes.

        A gap can have three other causes: compaction, which touches only durable segments; a leap
        in offsets that was too wide for one segment; and damage, found now or at an earlier time.
        """
        disk = self._disk
        return (
            limit_offset > max(self._durable_offset, self._saved.first_dirty_offset)
            and 0 < limit_offset - segment.end_offset <= MAX_RELATIVE_OFFSET
            and findings.damaged_from is None
            and not (
                disk.exists(f"{segment.file.path}.1.damaged")
                and recorded_damage(disk, self._folder) is not None
            )
        )

    def _drop_segments(self, segments: list[LogSegment], last: LogSegment) -> None:
        """Set aside the segments after `last`, in which the log ends."""
        disk = self._disk
        for segment in reversed(segments):
            segment.close()
            if disk.size(path := segment.file.path):
                aside = aside_path(disk, path)
                disk.rename(path, aside)
                logger.warning(
                    "%s follows writes lost from %s at position %d. It is set aside as %s",
                    *(path, last.file.path, last.size_bytes, aside),
                )
            for kind in files.SEGMENT_KINDS:
                disk.remove(OffsetFile(segment.base_offset, kind).path(self._folder))
        if segments:
            disk.sync_directory(self._folder)

    def _check_end(self, last: LogSegment) -> None:
        """Record a loss if the log ends below its recovery point, which no crash can explain."""
        if last.end_offset < (self._saved.recovery_point or 0):
            logger.error(
                "%s ends at offset %d, but it was durable up to offset %d: records are lost",
                *(last.file.path, last.end_offset, self._saved.recovery_point),
            )
            record_damage(self._disk, self._folder, last.end_offset)

    def _salvage_trusted(self, segments: LogSegments, damage: DamageError) -> None:
        """Repair a segment that was opened on trust."""
        bases = [*(segment.base_offset for segment in segments), NO_LIMIT]
        at = bases.index(damage.base_offset)
        salvage(self._disk, segments[at], bases[at + 1], NO_LIMIT, self._interval_bytes)
        segments[at].sync_now()

    def _restore_offsets(
        self, segments: LogSegments, state: ProducerStateManager, own_start_offset: int
    ) -> LogOffsets:
        """Fit the checkpoints' offsets, and the log's own copy of its start, to what is there."""
        saved, end_offset = self._saved, segments[-1].end_offset
        start, recovery_point = saved.log_start_offset, saved.recovery_point or 0
        # Only a crash can leave the start beyond the end.
        if saved.stopped_cleanly and start > max(end_offset, recovery_point):
            logger.warning("Ignoring the start offset %d, which is beyond %s", start, self._folder)
            start = 0
        if start < own_start_offset <= end_offset:
            start = own_start_offset
        offsets = LogOffsets(segments[0].base_offset, end_offset)
        offsets.restore(start, saved.high_watermark, state.producers)
        offsets.mark_flushed(min(recovery_point, end_offset))
        offsets.mark_cleaned(min(saved.first_dirty_offset, end_offset))
        return offsets

    def _rebuild_epochs(
        self, saved: list[tuple[int, int]] | None, segments: LogSegments
    ) -> LeaderEpochCache:
        """Complete the file's leader epochs with those of the batches that were read."""
        epochs, seen = LeaderEpochCache(saved), self._seen_epochs
        # The file is written with each flush, so it is right as far as the recovery point.
        known_offset = NO_LIMIT if self._saved.stopped_cleanly else self._recovery_point
        epochs.truncate_from_end(min(known_offset, segments[-1].end_offset + 1))
        last_seen_at = {epoch: at for at, (epoch, _) in enumerate(seen)}
        for at, (epoch, offset) in enumerate(seen):
            # Epochs never fall. If the log drops back from one for good, damage has made it up.
            drops_back = at + 1 < len(seen) and epochs.latest <= seen[at + 1][0] < epoch
            if epoch > epochs.latest and not (drops_back and last_seen_at[epoch] == at):
                epochs.assign(epoch, offset)
        epochs.truncate_from_start(segments[0].base_offset)
        return epochs
