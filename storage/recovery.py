"""Turns the files of a partition's directory into a log again, however it was stopped.

A segment is taken on trust, by reading only its ends, if a producer snapshot at or below the
recovery point covers it and it has not been written since that point was saved. Any other is
checked batch by batch. After a clean stop that is none of them.
"""

import logging
import re
from dataclasses import dataclass
from typing import NamedTuple

from host.disk import Disk
from protocol.names import parse_uuid, uuid_text
from storage import epochs, files
from storage.epochs import Epochs
from storage.errors import DirectoryError
from storage.files import Numbered
from storage.producers import Producers
from storage.salvage import (
    EVERYTHING,
    Findings,
    aside_path,
    record_damage,
    recorded_damage,
    salvage,
)
from storage.segment import MAX_RELATIVE_OFFSET, Segment
from storage.snapshots import Snapshots
from storage.swap import settle_swaps

logger = logging.getLogger(__name__)

NO_TOPIC_ID = bytes(16)


class Saved(NamedTuple):
    """What the log directory's checkpoints say of one log."""

    recovery_point: int | None  # None if that checkpoint is lost
    recovery_point_ms: int
    start_offset: int
    cleaned_offset: int
    stopped_cleanly: bool


@dataclass(eq=False, repr=False)
class Contents:
    """What a log is made of."""

    topic_id: bytes
    segments: list[Segment]
    epochs: Epochs
    producers: Producers
    snapshots: Snapshots
    unsynced: list[Segment]
    damaged_from: int | None = None


def create(disk: Disk, folder: str, topic_id: bytes) -> Contents:
    """An empty log. Its first flush makes it durable."""
    disk.make_directory(folder)
    disk.write(f"{folder}/{files.TOPIC_ID}", render_topic_id(topic_id))
    segment = Segment(disk, folder, 0, create=True)
    return Contents(topic_id, [segment], Epochs(), Producers(), Snapshots(disk, folder, []), [])


def render_topic_id(topic_id: bytes) -> bytes:
    return f"version: 0\ntopic_id: {uuid_text(topic_id)}".encode()


def recover(disk: Disk, folder: str, saved: Saved, index_interval_bytes: int) -> Contents:
    """Raises DirectoryError for files in a format that klamm does not read."""
    return _Recovery(disk, folder, saved, index_interval_bytes).run()


class _Recovery:
    def __init__(self, disk: Disk, folder: str, saved: Saved, index_interval_bytes: int) -> None:
        self._disk = disk
        self._folder = folder
        self._saved = saved
        self._interval_bytes = index_interval_bytes
        self._durable_offset = EVERYTHING if saved.recovery_point is None else saved.recovery_point
        self._seen_epochs: list[tuple[int, int]] = []
        self._unsynced: list[Segment] = []

    def run(self) -> Contents:
        disk, folder = self._disk, self._folder
        topic_id = self._read_topic_id()
        saved_epochs = self._read_epochs()
        found = settle_swaps(disk, folder)
        segments, aborts_sound_below = self._list_segments(found)
        offsets = [name.offset for name in found if name.kind == files.SNAPSHOT]
        snapshots = Snapshots(disk, folder, offsets)
        self._drop_snapshots(snapshots, min(self._durable_offset, aborts_sound_below))
        offset, producers = snapshots.newest()
        self._open_segments(segments, trusted_offset=-1 if saved_epochs is None else offset)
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
        snapshots.replay(segments, offset, producers, index_aborts=True)
        unsynced = [s for s in segments if s.end_offset > offset or s in self._unsynced]
        return Contents(
            topic_id,
            segments,
            self._rebuild_epochs(saved_epochs, end_offset),
            producers,
            snapshots,
            [segment for segment in unsynced if segment.size_bytes],
            recorded_damage(disk, folder),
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
            return epochs.parse(path, data) if data else None
        except FileNotFoundError:
            return None
        except ValueError as error:
            logger.warning("Rebuilding %s, which is damaged: %s", path, error)
            return None

    def _list_segments(self, found: list[Numbered]) -> tuple[list[Segment], int]:
        """The segments, not yet opened, and the offset below which their aborts are known."""
        disk, folder = self._disk, self._folder
        bases = [name.offset for name in found if name.kind == files.LOG]
        segments = {base: Segment(disk, folder, base) for base in bases}
        sound_below = EVERYTHING
        for name in found:
            if name.kind not in files.SEGMENT_KINDS:
                continue
            if name.offset not in segments:
                disk.remove(name.path(folder))
            elif name.kind == files.ABORT_INDEX and not segments[name.offset].aborts.open(
                name.offset
            ):
                logger.warning("Rebuilding %s, which is damaged", name.path(folder))
                sound_below = min(sound_below, name.offset)
                # The snapshots go first: without them, a crash here leads to the same replay.
                for later in found:
                    if later.kind == files.SNAPSHOT and later.offset > name.offset:
                        disk.remove(later.path(folder))
                disk.remove(name.path(folder))
        if not segments:
            return [Segment(disk, folder, self._saved.start_offset, create=True)], sound_below
        return list(segments.values()), sound_below

    def _drop_snapshots(self, snapshots: Snapshots, above_offset: int) -> None:
        if snapshots.drop(lambda offset: offset > above_offset):
            self._disk.sync_directory(self._folder)

    def _open_segments(self, segments: list[Segment], trusted_offset: int) -> None:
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

    def _lacks_its_end(self, segment: Segment, limit_offset: int, findings: Findings) -> bool:
        """Whether the gap before the next segment comes from writes that were lost."""
        # Compaction leaves gaps too, but only among durable segments; so does a leap in offsets.
        return (
            limit_offset > max(self._durable_offset, self._saved.cleaned_offset)
            and 0 < limit_offset - segment.end_offset <= MAX_RELATIVE_OFFSET
            and findings.damaged_from is None
            and not self._was_mended(segment)
        )

    def _was_mended(self, segment: Segment) -> bool:
        """Whether damage was once taken out of it, which leaves a gap as well."""
        return self._disk.exists(f"{segment.file.path}.1.damaged") and (
            recorded_damage(self._disk, self._folder) is not None
        )

    def _open(self, segment: Segment, limit_offset: int, trusted_offset: int) -> bool:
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

    def _salvage(self, segment: Segment, limit_offset: int) -> Findings:
        findings = salvage(
            self._disk, segment, limit_offset, self._durable_offset, self._interval_bytes
        )
        self._seen_epochs += findings.epochs
        self._unsynced.append(segment)
        if limit_offset < EVERYTHING:
            segment.write_indexes()
        return findings

    def _drop_segments(self, segments: list[Segment], last: Segment) -> None:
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

    def _rebuild_epochs(self, saved: list[tuple[int, int]] | None, end_offset: int) -> Epochs:
        rebuilt = Epochs(saved)
        # The file is written with each flush, so it is right as far as the recovery point.
        known_offset = EVERYTHING if self._saved.stopped_cleanly else self._durable_offset
        rebuilt.drop_from(min(known_offset, end_offset + 1))
        seen = self._seen_epochs
        last_seen_at = {epoch: at for at, (epoch, _) in enumerate(seen)}
        for at, (epoch, offset) in enumerate(seen):
            # Epochs never fall, so one that the log drops back from for good is a rotten stamp.
            is_rotten = at + 1 < len(seen) and rebuilt.latest <= seen[at + 1][0] < epoch
            if epoch > rebuilt.latest and not (is_rotten and last_seen_at[epoch] == at):
                rebuilt.begin(epoch, offset)
        return rebuilt
