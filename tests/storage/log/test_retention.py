"""Deleting by time, by size and on request."""

import pytest

from protocol.errors import Code
from tests.harness.storage.rig import (
    PARTITION,
    START_MS,
    Rig,
    append,
    contents,
    fill,
    filled,
    on_a_loop,
    refusal,
)

FIVE_A_SEGMENT = {"segment.bytes": 900}


@pytest.mark.parametrize(
    ("settings", "start_offset"),
    [
        ({"retention.ms": 988}, 10),
        ({"retention.ms": -1, "retention.bytes": 1000}, 15),
        ({"retention.ms": 988, "cleanup.policy": "compact,delete"}, 10),
        ({"retention.ms": 1, "retention.bytes": 1, "cleanup.policy": "compact"}, 0),
        ({"retention.ms": -1}, 0),
    ],
)
@on_a_loop
async def test_whole_segments_past_the_retention_go_for_good(settings, start_offset):
    rig = Rig(FIVE_A_SEGMENT | settings)
    fill(await rig.start(), 22)
    await rig.restart()
    rig.clock.ms = START_MS + 1000
    await rig.logs.apply_retention()
    assert {int(name[:20]) for name in rig.names("index")} == set(range(start_offset, 22, 5))
    assert await contents(await rig.restart("lose_power")) == filled(range(start_offset, 22))


@on_a_loop
async def test_an_expired_active_segment_is_rolled_and_its_producers_are_remembered():
    rig = Rig({"retention.ms": 10})
    log = await rig.start()
    producer = {"producer_id": 7, "producer_epoch": 3, "base_sequence": 0}
    append(log, b"a", **producer)
    log.advance_high_watermark(1)
    rig.clock.ms += 100
    await rig.logs.apply_retention()
    log = await rig.restart("lose_power")
    assert (log.offsets.log_start_offset, log.offsets.log_end_offset, log.size_bytes) == (1, 1, 0)
    assert append(log, b"a", **producer) == 0


@on_a_loop
async def test_nothing_at_or_above_the_high_watermark_is_deleted():
    rig = Rig(FIVE_A_SEGMENT | {"retention.bytes": 0})
    log = await rig.start()
    fill(log, 7)
    for _ in range(10):
        append(log, bytes(100))
    await rig.logs.apply_retention()
    assert log.offsets.log_start_offset == 5
    log.advance_log_start_offset(15)
    assert log.offsets.log_start_offset == 7


@on_a_loop
async def test_a_loaded_log_keeps_everything_until_it_has_its_topics_settings():
    rig = Rig(FIVE_A_SEGMENT | {"retention.bytes": 0})
    fill(await rig.start(), 12)
    await rig.stop()
    await rig.load()
    await rig.logs.apply_retention()
    assert rig.logs.get(PARTITION).offsets.log_start_offset == 0


@on_a_loop
async def test_a_read_in_flight_outlives_its_segment():
    rig = Rig(FIVE_A_SEGMENT | {"retention.bytes": 0})
    log = await rig.start()
    fill(log, 12)
    region = log.read(0, 12, 10_000, True)
    before = await region.load(0, len(region))
    await rig.logs.apply_retention()
    assert rig.names(".log") == [f"{12:020d}.log"]
    assert await region.load(0, len(region)) == before


@pytest.mark.parametrize("seed", range(10))
@on_a_loop
async def test_deleted_records_stay_deleted_even_if_they_were_never_flushed(seed):
    rig = Rig(seed=seed)
    log = await rig.start()
    fill(log, 12)
    log.advance_log_start_offset(8)
    await log.save_start_offset()
    log = await rig.restart("lose_power")
    assert log.offsets.log_start_offset == 8
    assert await contents(log) == filled(range(8, log.offsets.log_end_offset))
    with refusal(Code.OFFSET_OUT_OF_RANGE):
        log.read(7, 8, 1000, True)


@on_a_loop
async def test_deleted_records_are_not_found_by_time():
    log = await Rig().start()
    for timestamp in (900, 100, 300, 200):
        append(log, b"a", timestamp=timestamp)
    log.advance_high_watermark(4)
    log.advance_log_start_offset(1)
    assert await log.offset_for_time(250) == (300, 2, 0)
    assert await log.offset_of_max_timestamp() == (300, 2, 0)
    assert await log.offset_for_time(301) is None
