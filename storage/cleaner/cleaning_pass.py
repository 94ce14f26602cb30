"""The broker's side of one pass: it gives a helper process the order, and swaps its copies in.

Appends go on meanwhile. Any other change of the log aborts the pass, at the helper's next step.
"""

import asyncio
import errno
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress

from common.settings import MAX_LONG
from host.disk import Disk
from host.time_slice import in_slices
from protocol.errors import Code, KafkaError
from storage.cleaner import compaction, swap
from storage.cleaner.backlog import LogBacklog
from storage.cleaner.compaction import CleanedSegment, CleaningOrder, CleaningResult, CleaningStep
from storage.cleaner.reader import SegmentExtent, TxnIndexExtent
from storage.config import StorageConfig
from storage.segment.index import ABORT_ENTRY


class CleaningAbortedError(Exception):
    """During a pass, the log was truncated, shortened, moved, removed or reconfigured."""


class CleaningPass:
    """The backlog's segments must be durable, and the saved recovery point beyond them."""

    def __init__(
        self, config: StorageConfig, backlog: LogBacklog, on_read: Callable[[int], None]
    ) -> None:
        self._config, self._on_read = config, on_read
        self._log, self._host = backlog.log, backlog.log.host
        self._spans, self._version = backlog.spans, backlog.version
        self._directory, self._folder = self._log.local.directory, self._log.local.folder
        # If retention has not taken the segment at this offset, it has taken none that is needed.
        self._needed_offset = self._spans[0].segment.base_offset

    def is_aborted(self) -> bool:
        log = self._log
        changed = log.local.version != self._version or not log.config.compacts
        is_shortened = log.segments[0].base_offset > self._needed_offset
        return changed or is_shortened or bool(log.local.changes.pending)

    async def run(self, now_ms: int) -> int | None:
        """Compact the log. Returns the time when all tombstones and markers that stay may go."""
        log, producers = self._log, await self._producers()
        try:
            result = await self._follow(compaction.compact, now_ms, producers)
        except BaseException as error:
            # A broker that has let go of its directories must not touch them any more.
            if not (isinstance(error, asyncio.CancelledError | GeneratorExit) and log.closed):
                await self._host.blocking(self._remove_leftovers)
            raise
        if log.local.version == self._version:
            log.offsets.mark_cleaned(result.first_dirty_offset)
        await log.flusher.update_txn_checksums()
        return result.horizon_ms

    async def survey(self, now_ms: int) -> int | None:
        """Return the same time as `run`, for what earlier passes have kept."""
        return (await self._follow(compaction.survey, now_ms, array("q"))).horizon_ms

    async def _follow(
        self,
        job: Callable[[Disk, CleaningOrder], Iterator[CleaningStep]],
        now_ms: int,
        producers: "array[int]",
    ) -> CleaningResult:
        self._check_not_aborted()
        try:
            async with self._host.helpers.steps(job, self._order(now_ms, producers)) as steps:
                async for step in steps:
                    self._check_not_aborted()
                    if isinstance(step, CleanedSegment):
                        await self._swap_in(step)
                    elif isinstance(step, CleaningResult):
                        result = step
                    else:
                        self._on_read(step)
        except OSError as error:
            self._check_not_aborted()  # the helper may have missed a file for that reason
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                # Only the pass's own files have failed, and removing those makes room again.
                problem = f"{self._directory.path} has no room for the copy of a segment."
                raise KafkaError(Code.KAFKA_STORAGE_ERROR, problem) from error
            raise self._log.local.fail(error) from error
        return result

    def _check_not_aborted(self) -> None:
        if self.is_aborted():
            raise CleaningAbortedError

    async def _producers(self) -> "array[int]":
        """What the order needs to know of producers. If it is outdated, more batches stay."""
        producers, values = self._log.producers, array("q")
        async for id_ in in_slices(self._host.clock, producers.ids()):
            if producer := producers.get(id_):
                values.extend((id_, producer.epoch, producer.last_offset, producer.marker_offset))
        return values

    def _order(self, now_ms: int, producers: "array[int]") -> CleaningOrder:
        log, config, indexes = self._log, self._config, []
        for segment in log.segments.since(self._needed_offset):
            if count := len(index := segment.txn_index):
                index.write()
                size_bytes = count * ABORT_ENTRY.size
                indexes.append(TxnIndexExtent(segment.base_offset, size_bytes, index.checksum()))
        return CleaningOrder(
            folder=self._folder,
            segments=[
                SegmentExtent(segment.base_offset, segment.end_offset, segment.size_bytes, until)
                for segment, until in self._spans
            ],
            txn_indexes=indexes,
            producers=producers,
            first_dirty_offset=log.offsets.first_dirty_offset,
            now_ms=now_ms,
            horizon_ms=min(now_ms + log.config.delete_retention_ms, MAX_LONG),
            segment_bytes=log.config.segment_bytes,
            index_interval_bytes=log.config.index_interval_bytes,
            map_bytes=config.cleaner_dedupe_buffer_size // max(config.cleaner_threads, 1),
            buffer_bytes=config.cleaner_io_buffer_size,
        )

    async def _swap_in(self, cleaned: CleanedSegment) -> None:
        spans = self._spans[cleaned.replaces]
        self._needed_offset = spans[0].segment.base_offset
        new = await swap.open_cleaned(self._log, self._needed_offset, cleaned)
        self._check_not_aborted()
        self._needed_offset = spans[-1].until_offset
        await swap.replace_segments(self._log, [span.segment for span in spans], new)

    def _remove_leftovers(self) -> None:
        """Remove the files of a helper that has stopped. A start removes what this cannot."""
        with suppress(OSError):
            self._directory.check_present()
            compaction.remove_leftovers(self._host.disk, self._folder)
