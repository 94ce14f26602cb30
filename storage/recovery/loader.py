"""Turns the files of a partition's directory into a log again, however it was stopped.

A segment is taken on trust, by reading only its ends, if a producer snapshot at or below the
recovery point covers it and it has not been written since that point was saved. Any other is
checked batch by batch. After a clean stop that is none of them. `storage.aborts` says when a
segment's transaction index is trusted.
"""

import logging
import re
from dataclasses import dataclass
from typing import NamedTuple

from host.disk import Disk
from protocol.names import parse_uuid, uuid_text
from storage import files, start_offset
from storage.cleaner.swap import settle_swaps
from storage.errors import DamageError, DirectoryError
from storage.files import Numbered
from storage.log import leader_epochs
from storage.log.leader_epochs import LeaderEpochCache
from storage.producer_state.manager import ProducerStateManager
from storage.producer_state.producers import ProducerStates
from storage.recovery import txn_indexes
from storage.recovery.salvage import (
    EVERYTHING,
    Findings,
    aside_path,
    record_damage,
    recorded_damage,
    salvage,
)
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment

logger = logging.getLogger(__name__)

NO_TOPIC_ID = bytes(16)


class Checkpointed(NamedTuple):
    """What the log directory's checkpoints say of one log."""

    recovery_point: int | None  # None if that checkpoint is lost
    recovery_point_ms: int
    start_offset: int
    first_dirty_offset: int
    stopped_cleanly: bool
    # Whether a snapshot above the recovery point shows that all below it is durable. Kafka writes
    # a snapshot before it flushes the segments, so after its crash one shows nothing.
    snapshots_are_durable: bool


@dataclass(eq=False, repr=False)
class LoadedLog:
    """What a log is made of."""

    topic_id: bytes
    segments: list[LogSegment]
    epochs: LeaderEpochCache
    producers: ProducerStates
    snapshots: ProducerStateManager
    unsynced: list[LogSegment]
    damaged_from: int | None = None
    saved_start_offset: int = 0  # the log's own copy
    saved_abort_checksums: bytes | None = None


def create(disk: Disk, folder: str, topic_id: bytes) -> LoadedLog:
    """An empty log. Its first flush makes it durable."""
    disk.make_directory(folder)
    disk.write(f"{folder}/{files.TOPIC_ID}", render_topic_id(topic_id))
    segment = LogSegment(disk, folder, 0, create=True)
    return LoadedLog(
        topic_id,
        [segment],
        LeaderEpochCache(),
        ProducerStates(),
        ProducerStateManager(disk, folder, []),
        [],
    )


def render_topic_id(topic_id: bytes) -> bytes:
    return f"version: 0\ntopic_id: {uuid_text(topic_id)}".encode()


def recover(disk: Disk, folder: str, saved: Checkpointed, index_interval_bytes: int) -> LoadedLog:
    """Raises DirectoryError for files in a format that klamm does not read."""
    while not (contents := _LogLoader(disk, folder, saved, index_interval_bytes).run()):
        pass
    return contents


class _LogLoader:
    def __init__(
        self, disk: Disk, folder: str, saved: Checkpointed, index_interval_bytes: int
    ) -> None:
        self._disk = disk
        self._folder = folder
        self._saved = saved
        self._interval_bytes = index_interval_bytes
        self._recovery_point = EVERYTHING if saved.recovery_point is None else saved.recovery_point
        self._durable_offset = self._recovery_point  # no write below it can have been lost
        self._bad_abort_indexes: set[LogSegment] = set()
        self._lost_indexes: set[LogSegment] = set()
        self._seen_epochs: list[tuple[int, int]] = []
        self._unsynced: list[LogSegment] = []

    def run(self) -> LoadedLog | None:
        """None if it has found damage late, and must begin again."""
        disk, folder = self._disk, self._folder
        topic_id = self._read_topic_id()
        saved_epochs = self._read_epochs()
        found = settle_swaps(disk, folder)
        segments = self._list_segments(found)
        offsets = [name.offset for name in found if name.kind == files.SNAPSHOT]
        snapshots = ProducerStateManager(disk, folder, offsets)
        if self._saved.snapshots_are_durable:  # so a folder that was copied in keeps its gaps
            self._durable_offset = max([self._durable_offset, *offsets])
        self._drop_snapshots(snapshots, self._durable_offset)
        offset, producers = snapshots.newest()
        trusted_offset = -1 if saved_epochs is None else min(offset, self._recovery_point)
        self._open_segments(segments, trusted_offset)
        end_offset = segments[-1].end_offset
        segments[-1].aborts.cut(end_offset)
        if end_offset < offset:
            self._drop_snapshots(snapshots, end_offset)
            offset, producers = snapshots.newest()
        if end_offset < (self._saved.recovery_point or 0):
            logger.error(
                "%s ends at offset %d, but it was durable up to offset %d: records are lost",
                *(segments[-1].file.path, end_offset, self._saved.recovery_point),
            )
            record_damage(disk, folder, end_offset)
        checksums = txn_indexes.Checksums(disk, folder)
        try:
            self._mend_aborts(segments, snapshots, checksums, offset, producers)
        except DamageError as damage:
            self._salvage_trusted(segments, damage)
            return None
        snapshots.replay(segments, offset, producers, index_aborts=True)
        unsynced = [s for s in segments if s.end_offset > offset or s in self._unsynced]
        return LoadedLog(
            topic_id,
            segments,
            self._rebuild_epochs(saved_epochs, end_offset),
            producers,
            snapshots,
            [segment for segment in unsynced if segment.size_bytes],
            recorded_damage(disk, folder),
            start_offset.read(disk, folder),
            checksums.data,
        )

    def _read_topic_id(self) -> bytes:
        path = f"{self._folder}/{files.TOPIC_ID}"
        data = self._disk.read(path) if self._disk.exists(path) else b""
        if newer := re.match(rb"version: ([1-9][0-9]*)\n", data):
            version = newer[1].decode()
            raise DirectoryError(f"{path} has format version {version}, and klamm reads only 0.")
        match = re.fullmatch(rb"version: 0\s+topic_id: ([A-Za-z0-9_-]{22})\s*", data)
        return parse_uuid(match[1].decode()) if match else NO_TOPIC_ID

    def _read_epochs(self) -> list[tuple[int, int]] | None:
        path = f"{self._folder}/{files.EPOCHS}"
        try:
            data = self._disk.read(path)
            return leader_epochs.parse(path, data) if data else None
        except FileNotFoundError:
            return None
        except ValueError as error:
            logger.warning("Rebuilding %s, which is damaged: %s", path, error)
            return None

    def _list_segments(self, found: list[Numbered]) -> list[LogSegment]:
        """The segments, with their aborts but not yet opened."""
        disk, folder = self._disk, self._folder
        bases = [name.offset for name in found if name.kind == files.LOG]
        segments = {base: LogSegment(disk, folder, base) for base in bases}
        named = {name.offset for name in found if name.kind in files.SEGMENT_KINDS}
        for base_offset in sorted(named - segments.keys()):
            self._note_missing_segment(base_offset, bases)
        for name in found:
            if name.kind not in files.SEGMENT_KINDS:
                continue
            if not (segment := segments.get(name.offset)):
                disk.remove(name.path(folder))
            elif name.kind == files.ABORT_INDEX and not segment.aborts.open(name.offset):
                self._bad_abort_indexes.add(segment)
        indexed = {name.offset for name in found if name.kind == files.OFFSET_INDEX}
        self._lost_indexes = {s for base, s in segments.items() if base not in indexed}
        if not segments:
            return [LogSegment(disk, folder, self._saved.start_offset, create=True)]
        return list(segments.values())

    def _note_missing_segment(self, base_offset: int, bases: list[int]) -> None:
        """A crash can leave indexes without their segment, but a clean stop cannot."""
        next_base = next((base for base in bases if base > base_offset), 0)
        if self._saved.stopped_cleanly and next_base > self._saved.start_offset:
            path = Numbered(base_offset, files.LOG).path(self._folder)
            logger.error("%s is missing: its records, below offset %d, are lost", path, next_base)
            record_damage(self._disk, self._folder, max(base_offset, self._saved.start_offset))

    def _mend_aborts(
        self,
        segments: list[LogSegment],
        snapshots: ProducerStateManager,
        checksums: txn_indexes.Checksums,
        snapshot_offset: int,
        producers: ProducerStates,
    ) -> None:
        """Rebuild the transaction indexes that are in doubt, and that no replay will rebuild."""
        has_markers = checksums.data is not None or txn_indexes.has_markers(segments, producers)
        rebuilder = txn_indexes.Rebuilder(segments, snapshots)
        for segment in segments:
            is_bad, matches = segment in self._bad_abort_indexes, checksums.match(segment)
            # Whoever removed a segment's offset index may have removed its other indexes too.
            in_doubt = not matches and (has_markers or segment in self._lost_indexes)
            if not is_bad and not (
                in_doubt and segment.size_bytes and segment.base_offset < snapshot_offset
            ):
                continue
            listed = list(segment.aborts.since(0))
            found = rebuilder.aborts(segment, [] if matches is False else listed)
            if is_bad or found != listed:
                path = segment.aborts.file.path
                if is_bad or segment.end_offset <= snapshot_offset:
                    logger.warning("Rebuilding %s, which is missing or damaged", path)
                segment.aborts.replace(found)
            self._unsynced.append(segment)  # the flush that follows records its checksum

    def _salvage_trusted(self, segments: list[LogSegment], damage: DamageError) -> None:
        """Mend a segment that was taken on trust, and close them all for a new attempt."""
        bases = [*(segment.base_offset for segment in segments), EVERYTHING]
        at = bases.index(damage.base_offset)
        salvage(self._disk, segments[at], bases[at + 1], EVERYTHING, self._interval_bytes)
        segments[at].sync_now()
        for segment in segments:
            segment.close()

    def _drop_snapshots(self, snapshots: ProducerStateManager, above_offset: int) -> None:
        if snapshots.drop(lambda offset: offset > above_offset):
            self._disk.sync_directory(self._folder)

    def _open_segments(self, segments: list[LogSegment], trusted_offset: int) -> None:
        """Open or salvage each segment, and drop those that follow an interrupted write."""
        limits = [*(segment.base_offset for segment in segments[1:]), EVERYTHING]
        for at, (segment, limit) in enumerate(zip(segments, limits, strict=True)):
            findings = Findings()
            if not self._open(segment, limit, trusted_offset):
                findings = self._salvage(segment, limit)
            if findings.torn or self._lacks_its_end(segment, limit, findings):
                self._drop_segments(segments[at + 1 :], segment)
                del segments[at + 1 :]
                return

    def _lacks_its_end(self, segment: LogSegment, limit_offset: int, findings: Findings) -> bool:
        """Whether the gap before the next segment comes from writes that were lost."""
        # Compaction leaves gaps too, but only among durable segments; so does a leap in offsets.
        return (
            limit_offset > max(self._durable_offset, self._saved.first_dirty_offset)
            and 0 < limit_offset - segment.end_offset <= MAX_RELATIVE_OFFSET
            and findings.damaged_from is None
            and not self._was_mended(segment)
        )

    def _was_mended(self, segment: LogSegment) -> bool:
        """Whether damage was once taken out of it, which leaves a gap as well."""
        return self._disk.exists(f"{segment.file.path}.1.damaged") and (
            recorded_damage(self._disk, self._folder) is not None
        )

    def _open(self, segment: LogSegment, limit_offset: int, trusted_offset: int) -> bool:
        path = segment.file.path
        size_bytes = self._disk.size(path)
        if size_bytes and (
            segment.base_offset >= trusted_offset
            or self._disk.modified_ms(path) > self._saved.recovery_point_ms
        ):
            return False
        if segment.open(size_bytes, self._interval_bytes):
            if limit_offset < EVERYTHING:
                return not size_bytes or segment.end_offset <= limit_offset <= trusted_offset
            return not size_bytes or segment.end_offset == trusted_offset
        if self._saved.stopped_cleanly or limit_offset <= trusted_offset:
            logger.warning("Rebuilding the indexes of %s, which are missing or do not fit", path)
        return False

    def _salvage(self, segment: LogSegment, limit_offset: int) -> Findings:
        findings = salvage(
            self._disk, segment, limit_offset, self._durable_offset, self._interval_bytes
        )
        self._seen_epochs += findings.epochs
        self._unsynced.append(segment)
        if limit_offset < EVERYTHING:
            segment.write_indexes()
        return findings

    def _drop_segments(self, segments: list[LogSegment], last: LogSegment) -> None:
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
                disk.remove(Numbered(segment.base_offset, kind).path(self._folder))
        if segments:
            disk.sync_directory(self._folder)

    def _rebuild_epochs(
        self, saved: list[tuple[int, int]] | None, end_offset: int
    ) -> LeaderEpochCache:
        rebuilt = LeaderEpochCache(saved)
        # The file is written with each flush, so it is right as far as the recovery point.
        known_offset = EVERYTHING if self._saved.stopped_cleanly else self._recovery_point
        rebuilt.drop_from(min(known_offset, end_offset + 1))
        seen = self._seen_epochs
        last_seen_at = {epoch: at for at, (epoch, _) in enumerate(seen)}
        for at, (epoch, offset) in enumerate(seen):
            # Epochs never fall, so one that the log drops back from for good is a rotten stamp.
            is_rotten = at + 1 < len(seen) and rebuilt.latest <= seen[at + 1][0] < epoch
            if epoch > rebuilt.latest and not (is_rotten and last_seen_at[epoch] == at):
                rebuilt.begin(epoch, offset)
        return rebuilt
