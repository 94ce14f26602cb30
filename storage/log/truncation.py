"""The rare changes that take batches out of a log other than from its start.

They hold up the loop until they are durable. Otherwise a power loss could bring the dropped
batches back among those that were appended in their place.
"""

import logging
from typing import TYPE_CHECKING

from storage import files
from storage.errors import DamageError
from storage.log import leader_epochs
from storage.producer_state.producers import ProducerStates
from storage.recovery.salvage import EVERYTHING, salvage
from storage.segment.segment import LogSegment

if TYPE_CHECKING:
    from storage.log.log import Log

logger = logging.getLogger(__name__)


def truncate(log: "Log", offset: int) -> None:
    if offset < log.segments[0].base_offset:
        truncate_fully_and_start_at(log, offset)
        return
    if offset < log.offsets.log_end_offset:
        while True:
            try:
                _cut(log, offset)
                break
            except DamageError as damage:
                repair(log, damage)
    # Also when no batch goes: an epoch in which nothing was written may not be the leader's.
    log.epochs.drop_from(log.offsets.log_end_offset)
    if log.damage.from_offset is not None and offset <= log.damage.from_offset:
        forget_damage(log)


def _cut(log: "Log", offset: int) -> None:
    kept = sum(segment.base_offset <= offset for segment in log.segments)
    segment = log.segments[kept - 1]
    position = segment.locate(offset, wait=True)[0]
    end_offset = _end_before(segment, position, offset)
    _disown(log, end_offset)
    _drop_segments(log, kept)
    segment.cut(position, end_offset)
    segment.sync_now()
    log.offsets.log_end_offset = end_offset
    if log.offsets.log_start_offset > end_offset:
        log.offsets.log_start_offset = end_offset
        log.directory.correct_checkpoints(log.partition)
    if log.producers.end_offset > end_offset:
        snapshot_offset, producers = log.snapshots.newest()
        log.snapshots.replay(log.segments, snapshot_offset, producers, index_aborts=False)
        log.producers = producers
    stable_offset = log.producers.stable_offset(log.offsets.high_watermark)
    log.offsets.last_stable_offset = max(stable_offset, log.offsets.log_start_offset)


def _end_before(segment: LogSegment, position: int, offset: int) -> int:
    """The end offset of the batch before `position`, where `offset` or a later one is."""
    if position == segment.size_bytes:
        return segment.end_offset
    end_offset = segment.base_offset
    for start, header in segment.walk_near(offset - 1, wait=True):
        if start >= position:
            break
        end_offset = header.last_offset + 1
    return end_offset


def truncate_fully_and_start_at(log: "Log", offset: int) -> None:
    disk = log.host.disk
    _disown(log, 0)
    log.snapshots.drop(lambda _: True)
    _drop_segments(log, 0)
    disk.remove(f"{log.folder}/{files.EPOCHS}")
    log.segments.append(LogSegment(disk, log.folder, offset, create=True))
    disk.sync_directory(log.folder)
    log.epochs.drop_from(0)
    log.epochs.saved = None
    log.producers = ProducerStates()
    log.offsets.log_start_offset = log.offsets.log_end_offset = log.offsets.high_watermark = (
        log.offsets.last_stable_offset
    ) = offset
    log.directory.correct_checkpoints(log.partition)
    forget_damage(log)


def _disown(log: "Log", offset: int) -> None:
    """Withdraw every claim about what lies above `offset`, before the batches themselves go."""
    log.version += 1
    log.offsets.recovery_point = min(log.offsets.recovery_point, offset)
    log.offsets.high_watermark = min(log.offsets.high_watermark, offset)
    log.offsets.first_dirty_offset = min(log.offsets.first_dirty_offset, offset)
    log.directory.correct_checkpoints(log.partition)
    log.snapshots.drop(lambda snapshot_offset: snapshot_offset > offset)
    if log.flusher.saved_start_offset > offset:
        log.host.disk.remove(f"{log.folder}/{files.START_OFFSET}")
        log.flusher.saved_start_offset = 0


def _drop_segments(log: "Log", kept: int) -> None:
    retired = []
    for segment in reversed(log.segments[kept:]):
        retired += segment.retire()
    del log.segments[kept:]
    log.flusher.unsynced[:] = [s for s in log.flusher.unsynced if s in log.segments]
    log.host.disk.sync_directory(log.folder)
    if retired:
        log.host.tasks.spawn(log.discard(retired))


def repair(log: "Log", damage: DamageError) -> None:
    bases = [segment.base_offset for segment in log.segments]
    if damage.base_offset not in bases:
        return
    logger.warning("Checking the whole segment, because %s", damage)
    at = bases.index(damage.base_offset)
    if at == len(bases) - 1:
        log.roll()  # so that the log's end stays where it is, whatever is lost
    log.version += 1
    segment, limit_offset = log.segments[at], log.segments[at + 1].base_offset
    interval_bytes = log.config.index_interval_bytes
    lost = salvage(log.host.disk, segment, limit_offset, EVERYTHING, interval_bytes).damaged_from
    segment.sync_now()
    if lost is not None:
        log.damage.note_loss(lost)
        _secure_gap(log, limit_offset)


def _secure_gap(log: "Log", offset: int) -> None:
    """Move the saved recovery point to `offset`, past a gap, before anything else can happen.

    Once an election has made the log forget its damage, recovery would take a gap above that
    point for lost writes, and set aside all that follows.
    """
    disk = log.host.disk
    if log.offsets.recovery_point < offset:
        for segment in log.segments:
            if segment.end_offset > log.offsets.recovery_point and segment.base_offset < offset:
                segment.sync_now()
        if disk.exists(path := f"{log.folder}/{files.TOPIC_ID}"):
            disk.sync(path)
        disk.replace(f"{log.folder}/{files.EPOCHS}", leader_epochs.render(log.epochs.entries))
        log.epochs.saved = list(log.epochs.entries)
        log.offsets.recovery_point = offset
        log.flusher.plan()
    log.directory.save_checkpoints_now()


def forget_damage(log: "Log") -> None:
    if log.damage.from_offset is not None:
        log.host.disk.remove(f"{log.folder}/{files.DAMAGE}")
        log.host.disk.sync_directory(log.folder)
        log.damage.clear()
