"""Checks every batch of a segment, rebuilds its indexes, and deals with bytes that are no batch.

There are two kinds of bad bytes. A torn write is one that a crash has interrupted. It lies above
the recovery point, leaves a short file or sectors of zeros, and ends the log. Anything else is
damage: it is moved to a file of its own, and the good batches after it keep their offsets. Kafka's
LogSegment.recover makes no such difference, and cuts the log at the first bad batch.

Only a damaged transaction marker is corrected where that is possible, since other records' fate
depends on it. Nothing here needs a live log or the event loop.
"""

import logging
import posixpath
from collections.abc import Generator
from dataclasses import dataclass, field

from host.disk import Disk
from storage import files
from storage.partition_files import record_damage
from storage.recovery.scanner import CHUNK_BYTES, MARKER_BYTES, SegmentScanner
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment

logger = logging.getLogger(__name__)

NO_LIMIT = 1 << 63  # an offset above all others


@dataclass(eq=False, repr=False)
class Findings:
    """What the check of one segment has found."""

    epochs: list[tuple[int, int]] = field(default_factory=list)  # with the offset of each
    damaged_from: int | None = None  # the first offset that damage may have taken
    torn: bool = False  # whether an interrupted write ends the log in this segment
    has_producers: bool = False  # whether any batch has a producer id


def salvage(
    disk: Disk, segment: LogSegment, limit_offset: int, durable_offset: int, interval_bytes: int
) -> Findings:
    """Check a whole segment, and leave only sound batches in it. It waits for the disk.

    `limit_offset` is the next segment's base offset. Below `durable_offset` no write can have been
    torn, so bad bytes there are always damage.
    """
    steps = salvage_in_steps(disk, segment, limit_offset, durable_offset, interval_bytes)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            findings: Findings = end.value
            return findings


def salvage_in_steps(
    disk: Disk, segment: LogSegment, limit_offset: int, durable_offset: int, interval_bytes: int
) -> Generator[int, None, Findings]:
    """Like `salvage`, but after each chunk it yields how many more bytes it has checked."""
    is_last = limit_offset == NO_LIMIT
    limit_offset = min(limit_offset, segment.base_offset + MAX_RELATIVE_OFFSET + 1)
    reader = SegmentScanner(disk, segment.file, limit_offset)
    reader.refuse_old_format(0)
    findings = Findings()
    kept: list[tuple[int, int]] = []
    segment.clear_indexes()
    position = 0
    while True:
        end = yield from _note_run(reader, position, segment, findings, interval_bytes)
        kept.append((position, end))
        if end == reader.size:
            break
        reader.refuse_old_format(end)
        position = reader.next_batch(end, segment.end_offset)
        if position - end == MARKER_BYTES and reader.restore_marker(end, segment.end_offset):
            logger.warning("Corrected the marker at position %d of %s", end, segment.file.path)
            position = end
            continue
        if segment.end_offset >= durable_offset and (
            (position == reader.size and is_last)
            or reader.is_unfinished(end, position)
            or reader.has_unwritten_sector(end, position, segment.end_offset)
        ):
            findings.torn = True
            _report_tear(reader, end, position)
            break
        if findings.damaged_from is None:
            findings.damaged_from = segment.end_offset
            record_damage(disk, posixpath.dirname(segment.file.path), segment.end_offset)
        logger.error(
            "%s is damaged at position %d, where offset %d should be. %d bytes are set aside in %s",
            *(segment.file.path, end, segment.end_offset, position - end),
            reader.set_aside(end, position),
        )
    if segment.size_bytes < reader.size:
        _keep_only(disk, segment, reader, kept)
    return findings


def _note_run(
    reader: SegmentScanner,
    position: int,
    segment: LogSegment,
    findings: Findings,
    interval_bytes: int,
) -> Generator[int, None, int]:
    """Index the sound batches from `position` on, and return where they end."""
    last_epoch, step_start, note = -1, position, segment.note
    batches = reader.sound_batches(position, segment.end_offset)
    for size_bytes, base_offset, last_offset, timestamp, epoch, producer_id in batches:
        note(size_bytes, last_offset, timestamp, interval_bytes)
        if producer_id >= 0:
            findings.has_producers = True
        if epoch != last_epoch:
            last_epoch = epoch
            findings.epochs.append((epoch, base_offset))
        position += size_bytes
        if position - step_start >= CHUNK_BYTES:
            segment.release_memory()
            yield position - step_start
            step_start = position
    yield position - step_start
    return position


def _report_tear(reader: SegmentScanner, position: int, next_batch: int) -> None:
    kept = ""
    if not reader.is_unfinished(position, next_batch):
        kept = f" They are set aside in {reader.set_aside(position, reader.size)}"
    logger.warning(
        "Cutting %d bytes of an unfinished write from %s at position %d.%s",
        *(reader.size - position, reader.file.path, position, kept),
    )


def _keep_only(
    disk: Disk, segment: LogSegment, reader: SegmentScanner, kept: list[tuple[int, int]]
) -> None:
    """Cut the segment's file down to these stretches, by a copy unless only its end goes."""
    path = segment.file.path
    if segment.size_bytes == kept[0][1]:
        segment.file.truncate(segment.size_bytes)
        disk.sync(path)
        return
    reader.copy(kept, path + files.UNFINISHED)
    segment.file.close()
    disk.rename(path + files.UNFINISHED, path)
    disk.sync_directory(posixpath.dirname(path))
    segment.reopen(posixpath.dirname(path))
