"""The log cleaner: picks the log that most needs compaction, and makes one pass over it.

Kafka's classes are LogCleanerManager and Cleaner. A pass covers whole segments below the last
stable offset, and never the active one. It has two steps. First it reads the dirty part, which no
pass has seen yet, and notes the latest offset of each key in an OffsetMap. Then it copies the
segments without the records that have been superseded, and swaps each copy in.

It goes from the oldest segment to the newest, so it may stop anywhere: a tombstone or a marker is
never removed before the records that it deletes or ends.
"""

import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from common.settings import MAX_LONG
from host import Host
from host.time_slice import TimeSlice
from protocol.errors import KafkaError, WireError
from protocol.records.batch import HEADER_BYTES, Header, batches, crc_matches, read_header
from storage.cleaner.offset_map import OffsetMap
from storage.cleaner.record_filter import AbortedTxnTracker, RecordFilter
from storage.cleaner.swap import SegmentSwap
from storage.config import StorageConfig
from storage.errors import DamageError
from storage.log.log import Log
from storage.segment.segment import MAX_RELATIVE_OFFSET, LogSegment

_SET_ASIDE_MS = 60_000  # how long a log that has failed is left out, so that others get their turn
_MAX_PENDING_BATCHES = 250  # they are indexed in one go when they are written, holding up the loop

logger = logging.getLogger(__name__)


class _Span(NamedTuple):
    """A segment, with the base offset of the next one, which lies beyond any gap between them."""

    segment: LogSegment
    until_offset: int


class _LogToClean(NamedTuple):
    """A log that has work to do. The greatest by the first three fields goes first."""

    due: bool  # true if it needs a pass, and false if only a survey
    overdue: bool  # whether a record has waited for longer than max.compaction.lag.ms
    dirty_ratio: float
    log: Log
    spans: list[_Span]


@dataclass(slots=True)
class _CleanerState:
    """What the cleaner remembers of one log between passes. A restart forgets it."""

    horizon_ms: int | None = None  # when its tombstones and markers may go, which takes a pass
    surveyed: bool = False  # whether that time also covers the passes before this start
    retry_ms: int = 0  # when it may be tried again after a failure
    rolled_ms: int = 0  # when the cleaner last rolled its active segment


class _CleaningAbortedError(Exception):
    """During a pass, the log was truncated, shortened, moved, removed or reconfigured."""


class LogCleaner:
    def __init__(self, host: Host, config: StorageConfig, logs: Callable[[], list[Log]]) -> None:
        self._host = host
        self._config = config
        self._logs = logs
        self._states: WeakKeyDictionary[Log, _CleanerState] = WeakKeyDictionary()

    async def run_once(self) -> bool:
        """Clean or survey the log that needs it most. Returns False if none needs either."""
        now_ms = self._host.clock.now_ms()
        best = max(self._candidates(now_ms), key=lambda candidate: candidate[:3], default=None)
        if best is None:
            return False
        log, state = best.log, self._states[best.log]
        cleaning = _CleaningPass(self._host, self._config, log, best.spans)
        try:
            state.retry_ms = now_ms + _SET_ASIDE_MS
            state.horizon_ms = await (cleaning.run(now_ms) if best.due else cleaning.survey())
            state.retry_ms, state.surveyed = 0, True
        except (_CleaningAbortedError, KafkaError, DamageError) as error:
            if cleaning.is_aborted():
                state.retry_ms = 0
                return True
            logger.error("Cannot compact %s, and will try again later: %s", log.partition, error)
            if isinstance(error, DamageError):
                with suppress(KafkaError):  # the directory has reported its failure
                    log.repair(error)
        return True

    def _candidates(self, now_ms: int) -> Iterator[_LogToClean]:
        for log in self._logs():
            if not (log.config.compacts and log.configured and log.offsets.log_end_offset):
                continue
            state = self._states.setdefault(log, _CleanerState())
            if now_ms < state.retry_ms:
                continue
            with suppress(KafkaError), log.local.guard():
                if candidate := _assess(log, state, now_ms):
                    yield candidate


def _assess(log: Log, state: _CleanerState, now_ms: int) -> _LogToClean | None:
    """Decide whether a log needs a pass or a survey.

    It needs a pass if enough of it is dirty, if a record has waited for max.compaction.lag.ms, or
    if tombstones have expired. The active segment is rolled if it holds such an overdue record.
    """
    config, dirty_offset = log.config, log.offsets.first_dirty_offset
    overdue_before_ms = now_ms - config.max_compaction_lag_ms
    # Roll at most once in each lag, or records with old timestamps would get a segment each.
    if state.rolled_ms < overdue_before_ms and _began_before(log.segments[-1], overdue_before_ms):
        state.rolled_ms = now_ms
        log.roll()
    spans = list(_cleanable(log, now_ms))
    if not spans:
        return None
    dirty = [segment for segment, until_offset in spans if until_offset > dirty_offset]
    dirty_bytes = sum(segment.size_bytes for segment in dirty)
    ratio = dirty_bytes and dirty_bytes / sum(span.segment.size_bytes for span in spans)
    overdue = any(_began_before(segment, overdue_before_ms) for segment in dirty)
    expired = state.horizon_ms is not None and state.horizon_ms <= now_ms
    if overdue or expired or (dirty_bytes and ratio >= config.min_cleanable_dirty_ratio):
        return _LogToClean(True, overdue, ratio, log, spans)
    if not state.surveyed and dirty_offset > spans[0].segment.base_offset:
        return _LogToClean(False, False, 0, log, spans)
    return None


def _began_before(segment: LogSegment, time_ms: int) -> bool:
    if time_ms <= 0 or not segment.size_bytes:
        return False
    first_ms = segment.first_timestamp
    return (first_ms if first_ms >= 0 else segment.newest_ms()) < time_ms


def _cleanable(log: Log, now_ms: int) -> Iterator[_Span]:
    """The segments that a pass may cover: stable, and older than min.compaction.lag.ms."""
    lag_ms = log.config.min_compaction_lag_ms
    for segment, following in pairwise(log.segments):
        if following.base_offset > log.offsets.last_stable_offset:
            return
        if following.base_offset <= log.offsets.log_start_offset:
            continue  # retention is about to remove it
        if lag_ms and segment.size_bytes and segment.newest_ms() > now_ms - lag_ms:
            return
        yield _Span(segment, following.base_offset)


def _groups(spans: list[_Span], max_bytes: int) -> Iterator[list[_Span]]:
    """Group adjacent segments that would fit in one even if all of their records stayed."""
    group: list[_Span] = []
    size_bytes = 0
    for span in spans:
        size_bytes += span.segment.size_bytes
        if group and (
            size_bytes > max_bytes
            or span.segment.end_offset - 1 - group[0].segment.base_offset > MAX_RELATIVE_OFFSET
        ):
            yield group
            group, size_bytes = [], span.segment.size_bytes
        group.append(span)
    if group:
        yield group


class _CleaningPass:
    """One pass over one log. Appends go on meanwhile, and any other change aborts it."""

    def __init__(self, host: Host, config: StorageConfig, log: Log, spans: list[_Span]) -> None:
        self._host, self._config, self._log = host, config, log
        self._time_slice = TimeSlice(host.clock)
        self._spans = spans
        self._version = log.local.version
        self._oldest = spans[0].segment  # if retention has not taken this one, it has taken none
        self._last_offset = -1  # of the last batch that the pass covers

    def is_aborted(self) -> bool:
        log = self._log
        changed = log.local.version != self._version or not log.config.compacts
        return changed or self._oldest not in log.segments

    def _check_not_aborted(self) -> None:
        if self.is_aborted():
            raise _CleaningAbortedError

    async def run(self, now_ms: int) -> int | None:
        """Compact the log. Returns the time when all tombstones and markers that stay may go."""
        log, host = self._log, self._host
        dirty_offset = max(log.offsets.first_dirty_offset, self._oldest.base_offset)
        most_keys = self._spans[-1].until_offset - dirty_offset
        map_bytes = self._config.cleaner_dedupe_buffer_size
        offset_map = OffsetMap(dirty_offset, most_keys, map_bytes, host.random.randbytes(16))
        horizon_ms = min(now_ms + log.config.delete_retention_ms, MAX_LONG)
        records = RecordFilter(offset_map, host.blocking, self._time_slice, now_ms, horizon_ms)
        await self._build_offset_map(records)
        self._check_not_aborted()
        # Before older records go, those that supersede them must be safe from a power loss.
        await log.make_durable(records.mapped_offset)
        spans = [span for span in self._spans if span.segment.base_offset < records.mapped_offset]
        ends = (segment.end_offset for segment, _ in spans if segment.size_bytes)
        self._last_offset = max(ends, default=0) - 1
        for group in _groups(spans, log.config.segment_bytes):
            await self._replace(group, records)
        if log.local.version == self._version:
            log.offsets.mark_cleaned(records.mapped_offset)
        await log.flusher.update_txn_checksums()
        await host.blocking(offset_map.close)
        logger.debug("Compacted %s up to offset %d", log.partition, records.mapped_offset)
        return records.last_horizon_ms

    async def survey(self) -> int | None:
        """Find out when the tombstones and markers that earlier passes have kept may go.

        That time is stored only in their batches, so after a restart the cleaner has to read those.
        """
        last_ms = None
        for span in self._spans:
            if span.segment.base_offset >= self._log.offsets.first_dirty_offset:
                break
            async with aclosing(self._read(span)) as found:
                async for header, _, _ in found:
                    if (horizon_ms := header.delete_horizon_ms) is not None:
                        last_ms = max(horizon_ms, last_ms or 0)
        return last_ms

    async def _build_offset_map(self, records: RecordFilter) -> None:
        """Map the keys of the dirty part, until that ends or the map is full."""
        for span in self._spans:
            if span.until_offset <= records.mapped_offset:
                continue
            async with aclosing(self._read(span)) as found:
                async for header, batch, aborted in found:
                    if not await records.map_keys(header, batch, aborted):
                        return
            records.skip_to(span.until_offset)

    async def _replace(self, group: list[_Span], records: RecordFilter) -> None:
        """Copy what stays of some segments into one, and swap that in unless nothing changes."""
        self._oldest = group[0].segment
        self._check_not_aborted()
        changed = len(group) > 1
        pending, pending_batches = bytearray(), 0
        with SegmentSwap(self._log, [span.segment for span in group]) as swap:
            for span in group:
                async with aclosing(self._read(span)) as found:
                    async for header, batch, aborted in found:
                        kept = await records.filter(header, batch, aborted, self._must_stay(header))
                        changed = changed or kept is not batch
                        if kept is None:
                            continue
                        pending += kept
                        pending_batches += 1
                        full = len(pending) >= self._config.cleaner_io_buffer_size
                        if full or pending_batches >= _MAX_PENDING_BATCHES:
                            await swap.append(pending)
                            pending, pending_batches = bytearray(), 0
            if changed:
                await swap.append(pending)
                self._check_not_aborted()
                if not await swap.commit():
                    raise _CleaningAbortedError

    def _must_stay(self, header: Header) -> bool:
        """Whether a batch must stay, at least as a header, even if none of its records do.

        The last batch of the pass stays, so that a consumer can get past the gap before it. So does
        each known producer's last batch, from which a new replica learns its epoch and sequence.
        """
        if header.last_offset == self._last_offset:
            return True
        producer = self._log.producers.get(header.producer_id)
        if producer is None or producer.epoch != header.producer_epoch:
            return False
        if not header.is_control:
            return header.last_offset == producer.last_offset
        if producer.marker_offset < 0:  # a snapshot does not say which marker was the last
            return producer.last_offset < 0
        return header.base_offset == producer.marker_offset

    async def _read(self, span: _Span) -> AsyncGenerator[tuple[Header, memoryview, bool], None]:
        """Yield each batch of a segment, checked, and whether its transaction was aborted."""
        segment, position, least_offset = span.segment, 0, span.segment.base_offset
        self._check_not_aborted()
        aborted = self._log.aborted_transactions(segment.base_offset, span.until_offset)
        aborts = AbortedTxnTracker(aborted)
        while position < segment.size_bytes:
            data = await self._load(segment, position)
            try:
                for header, batch in batches(data):
                    if not crc_matches(batch):
                        raise segment.damage(position)
                    least_offset = segment.check_order(position, header, least_offset)
                    position += len(batch)
                    yield header, batch, aborts.is_aborted(header)
                    await self._time_slice.pause_if_over()
            except WireError:
                raise segment.damage(position) from None

    async def _load(self, segment: LogSegment, position: int) -> bytes:
        """Read at least one whole batch. `Log.load` would check thousands without a pause."""
        self._check_not_aborted()
        size_bytes = min(self._config.cleaner_io_buffer_size, segment.size_bytes - position)
        with self._log.local.guard():
            data = await segment.file.load(position, size_bytes)
            if len(data) < HEADER_BYTES or read_header(data).size_bytes > len(data):
                data = await self._log.verifier.load(segment, position, 1)
        self._check_not_aborted()
        return data
