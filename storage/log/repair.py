"""Repairs a damaged segment of a log that is in use. A helper process does the reading.

The log goes on taking appends, and serving its other segments. This one is closed until the repair
has ended and the log knows what it has lost, so no reader passes over a gap unawares. A helper that
dies leaves what a crash at that point would, and the next one starts from there.
"""

import errno
import logging
from contextlib import closing, suppress
from functools import partial
from typing import Protocol

from common.backoff import Backoff
from host.disk import Disk
from host.helpers import HelperDiedError
from protocol.errors import KafkaError
from storage.config import LogConfig
from storage.errors import DamageError
from storage.log.changes import LogChange
from storage.log.damage import LogDamage
from storage.log.flusher import LogFlusher
from storage.log.local_log import LONGEST_HELPER_PAUSE_MS, LocalLog
from storage.partition_files import recorded_damage
from storage.recovery.salvage import NO_LIMIT, salvage
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)


class RepairedLog(Protocol):
    """What a repair needs of a Log."""

    local: LocalLog
    flusher: LogFlusher
    damage: LogDamage
    config: LogConfig

    def roll(self, *, within_change: bool = False) -> None: ...


def begin_repair(log: RepairedLog, damage: DamageError) -> None:
    """Have a segment repaired in its turn among the log's changes, unless that is under way."""
    local, base_offset = log.local, damage.base_offset
    if local.closed or base_offset in local.in_repair:
        return
    change = local.changes.add(LogChange())
    local.in_repair += (base_offset,)

    async def run() -> None:
        await local.changes.turn(change)
        with suppress(KafkaError):  # the log has closed, or its directory has reported a failure
            await repair(log, damage)

    def end(_: object) -> None:
        local.in_repair = tuple(other for other in local.in_repair if other != base_offset)
        local.changes.end(change)
        change.task = None

    change.task = local.host.tasks.spawn(run())
    change.task.add_done_callback(end)


async def repair(log: RepairedLog, damage: DamageError) -> None:
    """Check a whole segment, rebuild its indexes, and set its bad bytes aside.

    The caller has the turn among the log's changes. Raises KafkaError.
    """
    local = log.local
    with local.changing():
        segment = next((s for s in local.segments if s.base_offset == damage.base_offset), None)
        if segment is None:
            return
        logger.warning("Checking the whole segment, because %s", damage)
        if segment is local.segments[-1]:
            log.roll(within_change=True)  # so that the log end offset stays, whatever is lost
        if segment is local.segments[-1]:
            return  # a truncation has emptied it meanwhile
        local.raise_version()
        # The saved recovery point must pass the segment before that gets a gap. Recovery would take
        # a gap above that point for lost writes, and set aside all that follows.
        await log.flusher.complete()
        await local.directory.save_checkpoints()
        local.check_open()
        # The helper may cut the file short. Those who are sending from it learn of that only so.
        segment.file.truncate(segment.file.size())
        segment.close()
        size_bytes, damaged_from = await _salvage(log, segment)
        await _reopen(log, segment, size_bytes)
        if damaged_from is not None:
            log.damage.note_loss(damaged_from)


async def _salvage(log: RepairedLog, segment: LogSegment) -> tuple[int, int | None]:
    local, backoff = log.local, Backoff(LONGEST_HELPER_PAUSE_MS, first_ms=10)
    offsets = segment.base_offset, local.segments.following(segment).base_offset
    while True:
        try:
            async with local.using_a_helper():
                return await local.host.helpers.run(
                    repair_segment, local.folder, *offsets, log.config.index_interval_bytes
                )
        except HelperDiedError as error:
            logger.warning("The repair of %s begins again. %s", segment.file.path, error)
            await backoff.wait()


async def _reopen(log: RepairedLog, old: LogSegment, size_bytes: int) -> None:
    """Put a segment for the repaired files in the place of the closed one."""
    local, interval_bytes = log.local, log.config.index_interval_bytes
    new = LogSegment(local.host.disk, local.folder, old.base_offset)
    if not await local.when_cached(partial(new.open, size_bytes, interval_bytes, wait=False)):
        raise OSError(errno.EIO, f"{new.file.path} is damaged again just after its repair")
    new.txn_index = old.txn_index
    new.txn_index.reopen(old.txn_index.file.path)
    local.replace_segments([old], new)


def repair_segment(
    disk: Disk, folder: str, base_offset: int, limit_offset: int, interval_bytes: int
) -> tuple[int, int | None]:
    """A helper's job. Returns the segment's size, and the first offset that its log has lost.

    That offset is read from its file, since a helper that died may have found the damage.
    """
    with closing(LogSegment(disk, folder, base_offset)) as segment:
        salvage(disk, segment, limit_offset, NO_LIMIT, interval_bytes)
        segment.sync_now()
        disk.sync_directory(folder)
        return segment.size_bytes, recorded_damage(disk, folder)
