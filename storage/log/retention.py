"""Retention: deletes a log's oldest segments. Kafka does this in UnifiedLog.deleteOldSegments.

It takes two steps. First the log start offset moves past the segments that retention.ms or
retention.bytes rule out. Once that offset is saved, the segments below it are deleted, so a crash
during the deletion brings no record back. DeleteRecords moves the same offset, and needs only the
second step.
"""

from storage.log.log import Log


def expire(log: Log, now_ms: int) -> None:
    """Move the log start offset past the segments that are too old, or make the log too large."""
    config, offsets = log.config, log.offsets
    if not config.deletes and offsets.log_start_offset == log.segments[0].base_offset:
        return
    by_time = config.deletes and config.retention_ms >= 0
    by_size = config.deletes and config.retention_bytes >= 0
    excess_bytes = log.size_bytes - config.retention_bytes if by_size else -1
    limits = [*(segment.base_offset for segment in log.segments[1:]), offsets.log_end_offset]
    start_offset = 0
    for segment, limit in zip(log.segments, limits, strict=True):
        excess_bytes -= segment.size_bytes
        if limit > offsets.high_watermark:
            break
        if (
            limit <= offsets.log_start_offset
            or excess_bytes >= 0
            or (by_time and now_ms - segment.newest_ms() > config.retention_ms)
        ):
            start_offset = limit
        elif segment.size_bytes:
            # An empty segment goes only together with a later one, since a consumer's position
            # may lie within it.
            break
    if start_offset == offsets.log_end_offset:
        log.roll()  # the active segment cannot be deleted
    log.advance_log_start_offset(start_offset)


def has_hidden_segments(log: Log) -> bool:
    """Whether any segment lies wholly below the log start offset."""
    return len(log.segments) > 1 and log.segments[1].base_offset <= log.offsets.log_start_offset


async def delete_hidden_segments(log: Log) -> None:
    """Delete the segments that lie wholly below the log start offset."""
    start_offset, version = log.offsets.log_start_offset, log.local.version
    # The producer snapshot that outlives these segments has to be durable before they go.
    await log.make_durable(start_offset)
    if log.local.version != version:
        return
    segments, state, retired = log.segments, log.producer_state, []
    with log.local.guard(fatal=True):
        while len(segments) > 1 and segments[1].base_offset <= start_offset:
            if segments[0] in log.flusher.unsynced:
                break
            retired += log.local.retire_oldest()
        first_offset = segments[0].base_offset
        log.epochs.truncate_from_start(first_offset)
        state.drop_snapshots(lambda offset: offset < first_offset and offset in state.written)
    await log.local.delete_files(retired)
