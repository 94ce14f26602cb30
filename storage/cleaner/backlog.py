"""How much of a compacted log awaits the cleaner. Kafka works this out in LogCleanerManager.

A pass covers whole segments below the last stable offset, and never the active one.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from protocol.names import INTERNAL_TOPICS
from storage.log.log import Log
from storage.log.retention import newest_ms, oldest_ms
from storage.segment.segment import LogSegment

# So many dirty bytes are worth a segment and a pass at once, whatever segment.bytes and
# log.cleaner.backoff.ms say. A coordinator reads all of its log before it serves, so it gets less.
PROMPT_BYTES = 64 << 20
PROMPT_INTERNAL_BYTES = 256 << 10

MIN_BEHIND_BYTES = 3 * PROMPT_BYTES


class Span(NamedTuple):
    """A segment, with the base offset of the next one, which lies beyond any gap between them."""

    segment: LogSegment
    until_offset: int


class LogBacklog:
    """What a pass could cover at one moment. Kafka's class is LogToClean."""

    def __init__(self, log: Log, now_ms: int) -> None:
        config, dirty_offset = log.config, log.offsets.first_dirty_offset
        self.log = log
        self.version = log.local.version
        self.spans = list(_cleanable(log, now_ms))
        dirty = [segment for segment, until_offset in self.spans if until_offset > dirty_offset]
        self.dirty_bytes = sum(segment.size_bytes for segment in dirty)
        self.size_bytes = sum(span.segment.size_bytes for span in self.spans)
        self.dirty_ratio = self.dirty_bytes and self.dirty_bytes / self.size_bytes
        overdue_before_ms = now_ms - config.max_compaction_lag_ms
        self.is_overdue = any(began_before(log, each, overdue_before_ms) for each in dirty)

    @property
    def is_dirty_enough(self) -> bool:
        least_ratio = self.log.config.min_cleanable_dirty_ratio
        return self.dirty_bytes > 0 and self.dirty_ratio >= least_ratio

    @property
    def is_urgent(self) -> bool:
        """Whether the log should not wait for the end of the cleaner's back-off."""
        return self.is_dirty_enough and self.dirty_bytes >= _prompt_bytes(self.log)

    @property
    def is_behind(self) -> bool:
        """Whether it has twice the dirty bytes that call for a pass, and twice its clean bytes."""
        ratio = max(self.log.config.min_cleanable_dirty_ratio, 0.5)
        clean_bytes = self.size_bytes - self.dirty_bytes
        return (
            self.dirty_bytes >= MIN_BEHIND_BYTES
            and self.dirty_bytes * (1 - ratio) >= 2 * clean_bytes * ratio
        )

    def bytes_still_dirty(self) -> int:
        dirty_offset = self.log.offsets.first_dirty_offset
        return sum(segment.size_bytes for segment, until in self.spans if until > dirty_offset)

    def waiting_bytes(self) -> int:
        """The dirty, finished segments that an open transaction or the minimum lag holds back."""
        offsets, covered_offset = self.log.offsets, self.spans[-1].until_offset if self.spans else 0
        offset = max(covered_offset, offsets.first_dirty_offset, offsets.log_start_offset)
        return sum(each.size_bytes for each in self.log.segments[:-1] if each.end_offset > offset)


def is_compacted(log: Log) -> bool:
    is_settled = log.configured and not log.local.changes.pending
    return log.config.compacts and is_settled and log.offsets.log_end_offset > 0


def has_large_active_segment(log: Log) -> bool:
    """Whether the active segment is worth rolling early, as it is half of the log or more."""
    active = log.segments[-1]
    return (
        active.size_bytes >= _prompt_bytes(log)
        and log.offsets.last_stable_offset > active.base_offset
        and 2 * active.size_bytes >= log.size_bytes
    )


def began_before(log: Log, segment: LogSegment, time_ms: int) -> bool:
    return time_ms > 0 and segment.size_bytes > 0 and oldest_ms(log, segment) < time_ms


def _prompt_bytes(log: Log) -> int:
    return PROMPT_INTERNAL_BYTES if log.partition.topic in INTERNAL_TOPICS else PROMPT_BYTES


def _cleanable(log: Log, now_ms: int) -> Iterator[Span]:
    """The segments that a pass may cover: stable, and older than min.compaction.lag.ms."""
    lag_ms = log.config.min_compaction_lag_ms
    for segment, following in pairwise(log.segments):
        if following.base_offset > log.offsets.last_stable_offset:
            return
        if following.base_offset <= log.offsets.log_start_offset:
            continue  # retention is about to remove it
        if lag_ms and segment.size_bytes and newest_ms(log, segment) > now_ms - lag_ms:
            return
        yield Span(segment, following.base_offset)
