"""Retention: deletes a log's oldest segments. Kafka does this in UnifiedLog.deleteOldSegments.

It takes two steps. First the log start offset moves past the segments that retention.ms or
retention.bytes rule out. Once that offset is saved, the segments below it are deleted, so a crash
during the deletion brings no record back. DeleteRecords moves the same offset, and needs only the
second step.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain, pairwise

from host import Clock
from host.time_slice import TimeSlice
from protocol.errors import KafkaError
from storage.log.log import Log
from storage.log.many_logs import for_each_log, save_start_offsets
from storage.segment.segment import LogSegment

_EXPIRED_PER_STEP = 2000
_DELETED_PER_STEP = 10


async def apply(clock: Clock, logs: list[Log], is_busy: Callable[[Log], bool]) -> None:
    """Take both steps for many logs, with one checkpoint for all. A busy log keeps its files.

    It passes over a log that raises KafkaError, which has been closed or taken offline.
    """
    now_ms, time_slice = clock.now_ms(), TimeSlice(clock)
    noted: dict[Log, tuple[int, int]] = {}  # the start offset and the version of each
    for log in logs:
        if log.configured and log.offsets.log_end_offset:
            with suppress(KafkaError):
                while not log.local.changes.pending and _expire(log, now_ms):
                    await time_slice.pause()
            if has_hidden_segments(log):
                noted[log] = log.offsets.log_start_offset, log.local.version
        await time_slice.pause_if_over()
    hidden = list(noted)
    await for_each_log(hidden, lambda log: log.flush_up_to(noted[log][0]))
    errors = await save_start_offsets(hidden)
    saved = [log for log in hidden if log not in errors]
    await for_each_log(saved, lambda log: _delete_below(log, *noted[log], is_busy))


def _expire(log: Log, now_ms: int) -> bool:
    """Move the log start offset past segments that are too old, or make the log too large.

    Returns whether it has stopped early, and has to be called again.
    """
    config, offsets, segments = log.config, log.offsets, log.segments
    if not config.deletes and offsets.log_start_offset == segments[0].base_offset:
        return False
    by_time = config.deletes and config.retention_ms >= 0
    by_size = config.deletes and config.retention_bytes >= 0
    first, start_offset, has_more = offsets.log_start_offset, 0, False
    excess_bytes = -1
    if by_size:
        excess_bytes = sum(each.size_bytes for each in segments.since(first))
        excess_bytes -= config.retention_bytes
    with log.local.guard():
        for at, (segment, later) in enumerate(pairwise(chain(segments.since(first), [None]))):
            assert segment
            limit = later.base_offset if later else offsets.log_end_offset
            excess_bytes -= segment.size_bytes
            has_more = at >= _EXPIRED_PER_STEP and start_offset > first
            if has_more or limit > offsets.high_watermark:
                break
            if (
                limit <= first
                or excess_bytes >= 0
                or (by_time and now_ms - newest_ms(log, segment) > config.retention_ms)
            ):
                start_offset = limit
            elif segment.size_bytes:
                # An empty segment goes only together with a later one, since a consumer's
                # position may lie within it.
                break
        if start_offset == offsets.log_end_offset:
            log.roll()  # the active segment cannot be deleted
    log.advance_log_start_offset(start_offset)
    return has_more


def oldest_ms(log: Log, segment: LogSegment) -> int:
    """When a segment's first batch was written. That is where segment.ms counts from."""
    if (first_ms := segment.first_timestamp) < 0:
        return newest_ms(log, segment)
    return log.host.written_ms(log.topic_id, log.partition.partition, segment.base_offset, first_ms)


def newest_ms(log: Log, segment: LogSegment) -> int:
    """When a segment's newest record was written. That is where retention.ms counts from."""
    last_offset, latest_ms = segment.end_offset - 1, segment.newest_ms()
    return log.host.written_ms(log.topic_id, log.partition.partition, last_offset, latest_ms)


def has_hidden_segments(log: Log) -> bool:
    """Whether any segment lies wholly below the log start offset."""
    return len(log.segments) > 1 and log.segments[1].base_offset <= log.offsets.log_start_offset


async def delete_hidden_segments(log: Log) -> None:
    """Delete the segments that lie wholly below the log start offset."""
    start_offset, version = log.offsets.log_start_offset, log.local.version
    await log.make_durable(start_offset)
    await _delete_below(log, start_offset, version, lambda _: False)


async def _delete_below(
    log: Log, start_offset: int, version: int, is_busy: Callable[[Log], bool]
) -> None:
    """The start offset must be durable, and so must the producer snapshot that outlives these."""
    local, segments = log.local, log.segments
    while local.version == version and not local.changes.pending and not is_busy(log):
        retired: list[str] = []
        with local.guard(fatal=True):
            for _ in range(min(len(segments) - 1, _DELETED_PER_STEP)):
                if segments[1].base_offset > start_offset or segments[0] in log.flusher.unsynced:
                    break
                retired += local.retire_oldest()
            log.epochs.truncate_from_start(segments[0].base_offset)
            retired += log.producer_state.retire_snapshots_below(segments[0].base_offset)
        if not retired:
            return
        await local.delete_files(retired)
