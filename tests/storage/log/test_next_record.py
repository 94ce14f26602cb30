"""The search for the next record at an offset, by which lag in time is found."""

from protocol.records.batch import NO_TIMESTAMP
from protocol.records.record import BatchRecord, build_batch
from storage.log.lookups import next_record
from tests.harness.storage.rig import START_MS, Rig, fill, on_a_loop


def replicate(log, *offsets):
    """Append one batch of records at these offsets, each of which is also its timestamp."""
    batch = build_batch([BatchRecord(offset, offset, None, b"v") for offset in offsets])
    batch[12:16] = bytes(4)  # the leader epoch
    log.append_as_follower(memoryview(batch), START_MS)


@on_a_loop
async def test_it_crosses_gaps_and_stops_at_the_high_watermark():
    log = await Rig().start()
    for offsets in (0, 1), (50, 51, 52), (90,):
        replicate(log, *offsets)
    log.advance_high_watermark(53)
    found = [await next_record(log, offset, 10) for offset in (0, 2, 51, 53, 500)]
    assert found == [(0, 0), (50, 50), (51, 52), (53, NO_TIMESTAMP), (53, NO_TIMESTAMP)]


@on_a_loop
async def test_it_begins_at_the_log_start_in_any_segment():
    log = await Rig({"segment.bytes": 1000}).start()
    fill(log, 40)
    log.advance_log_start_offset(17)
    assert len(log.segments) > 3
    for offset in range(40):
        first = max(offset, 17)
        assert await next_record(log, offset, 10) == (first, START_MS + first)
