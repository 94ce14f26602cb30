"""Rebuilds a log's producer state after a truncation, from its newest snapshot and its batches.

A short replay runs on the loop, since starting a helper process would cost more. A longer one runs
in a helper, which hands the state over in parts.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from common.backoff import Backoff
from host.disk import Disk
from host.helpers import HelperDiedError
from storage.files import SNAPSHOT, OffsetFile
from storage.log.local_log import LONGEST_HELPER_PAUSE_MS, LocalLog
from storage.producer_state.entries import UNDATED
from storage.producer_state.manager import ProducerStateManager, stored_marker
from storage.producer_state.producers import ProducerStates, ProducerStatesPart
from storage.segment.segment import LogSegment

logger = logging.getLogger(__name__)

_SHORT_REPLAY_BYTES = 32 << 10  # of the snapshot and the batches, which then take 2 ms at most
_LONG_REPLAY_BYTES = 8 << 20  # after a longer one, the log takes a snapshot


class _DamagedSnapshotError(Exception):
    """The snapshot's file is missing or damaged. The message says how."""


class _ReplaySpan(NamedTuple):
    """The batches of one segment that a replay covers."""

    base_offset: int
    end_offset: int
    position: int
    size_bytes: int


class ProducerRebuild:
    """One rebuild, for a caller that has the turn among the log's changes."""

    def __init__(
        self,
        local: LocalLog,
        state: ProducerStateManager,
        high_watermark: int,
        helper_slots: asyncio.Semaphore,
    ) -> None:
        self.was_long = False  # whether a new snapshot would be worth its cost
        self._local, self._host = local, local.host
        self._state = state
        self._high_watermark = high_watermark
        self._helper_slots = helper_slots

    async def run(self) -> ProducerStates:
        """Return the state at the log's end. Raises DamageError for a segment, and OSError."""
        backoff = Backoff(LONGEST_HELPER_PAUSE_MS, first_ms=10)
        while True:
            self._local.check_open()
            offset = max(self._state.written, default=None)
            try:
                return await self._replay_from(offset)
            except _DamagedSnapshotError as error:
                assert offset is not None
                self._local.check_open()
                if offset not in self._state.written:
                    continue  # a flush has put a newer one in its place
                path, self.was_long = self._state.snapshot_path(offset), True
                logger.warning("Rebuilding %s from the log: %s", path, error)
                self._state.drop_snapshot(offset)
            except HelperDiedError as error:
                logger.warning("The replay of %s begins again. %s", self._local.partition, error)
                await backoff.wait()

    async def _replay_from(self, offset: int | None) -> ProducerStates:
        local, disk = self._local, self._host.disk
        segments = [each for each in local.segments.since(offset or 0) if each.size_bytes]
        spans = [_ReplaySpan(s.base_offset, s.end_offset, 0, s.size_bytes) for s in segments]
        if offset and segments:
            position, _ = await local.when_cached(partial(segments[0].locate, offset))
            spans[0] = spans[0]._replace(position=position)
        size_bytes = sum(span.size_bytes - span.position for span in spans)
        if offset is not None and disk.exists(path := self._state.snapshot_path(offset)):
            size_bytes += disk.size(path)
        if size_bytes <= _SHORT_REPLAY_BYTES:
            return await local.when_cached(partial(_replay, disk, local.folder, offset, spans))
        self.was_long |= size_bytes > _LONG_REPLAY_BYTES
        producers, arguments = ProducerStates(), (local.folder, offset, spans, self._high_watermark)
        async with (
            local.using_a_helper(),
            self._helper_slots,
            self._host.helpers.steps(rebuild_producers, *arguments) as parts,
        ):
            async for part in parts:
                producers.add_part(part)
        return producers


def rebuild_producers(
    disk: Disk, folder: str, offset: int | None, spans: list[_ReplaySpan], high_watermark: int
) -> Iterator[ProducerStatesPart]:
    """A helper's job: yield the state that the snapshot at `offset` and these batches give."""
    producers = _replay(disk, folder, offset, spans, wait=True)
    producers.stable_offset(high_watermark)  # which drops the transactions that have safely ended
    yield from producers.parts()


def _replay(
    disk: Disk, folder: str, offset: int | None, spans: list[_ReplaySpan], wait: bool = False
) -> ProducerStates:
    producers = ProducerStates()
    if offset is not None:
        try:
            data = disk.read(OffsetFile(offset, SNAPSHOT).path(folder))
            producers = ProducerStates.restore(data, offset)
        except (ValueError, FileNotFoundError) as error:
            raise _DamagedSnapshotError(str(error)) from None
    for span in spans:
        with closing(LogSegment(disk, folder, span.base_offset)) as segment:
            segment.end_offset, segment.size_bytes = span.end_offset, span.size_bytes
            for position, header in segment.walk(span.position, wait=wait):
                if header.producer_id >= 0:
                    marker = stored_marker(segment, position, header, wait=wait)
                    producers.apply(header, header.base_offset, marker, UNDATED)
    return producers
