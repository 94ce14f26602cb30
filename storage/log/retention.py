"""Deletes a log's oldest segments: those past its retention, and those below its start offset.

The start offset moves first and is saved, so a crash during the deletion brings nothing back.
"""

from storage.log.log import Log


def expire(log: Log, now_ms: int) -> None:
    """Move the start offset past the segments that are too old or too many."""
    config = log.config
    if not config.deletes and log.offsets.log_start_offset == log.segments[0].base_offset:
        return
    by_time = config.deletes and config.retention_ms >= 0
    by_size = config.deletes and config.retention_bytes >= 0
    excess_bytes = log.size_bytes - config.retention_bytes if by_size else -1
    limits = [*(segment.base_offset for segment in log.segments[1:]), log.offsets.log_end_offset]
    start_offset = 0
    for segment, limit in zip(log.segments, limits, strict=True):
        excess_bytes -= segment.size_bytes
        if limit > log.offsets.high_watermark:
            break
        if (
            limit <= log.offsets.log_start_offset
            or excess_bytes >= 0
            or (by_time and now_ms - segment.newest_ms() > config.retention_ms)
        ):
            start_offset = limit
        elif segment.size_bytes:  # an empty one holds none back, but a consumer may stand in it
            break
    if start_offset == log.offsets.log_end_offset:
        log.roll()
    log.advance_log_start_offset(start_offset)


def has_hidden_segments(log: Log) -> bool:
    return len(log.segments) > 1 and log.segments[1].base_offset <= log.offsets.log_start_offset


async def delete_hidden_segments(log: Log) -> None:
    """Remove the segments that lie wholly below the start offset."""
    start_offset, version = log.offsets.log_start_offset, log.version
    # The snapshot that outlives these segments has to be durable before they go.
    await log.secure(start_offset)
    if log.version != version:
        return
    segments, retired = log.segments, []
    with log.guard(fatal=True):
        while len(segments) > 1 and segments[1].base_offset <= start_offset:
            if segments[0] in log.flusher.unsynced:
                break
            retired += segments.pop(0).retire()
        first_offset = segments[0].base_offset
        log.epochs.drop_before(first_offset)
        log.snapshots.drop(lambda offset: offset < first_offset and offset in log.snapshots.offsets)
    await log.discard(retired)
