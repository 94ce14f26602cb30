"""Appending, reading, rolling, epochs and truncation."""

import pytest

from protocol.errors import Code, KafkaError
from protocol.records.batch import stamp
from tests.harness.storage.rig import (
    START_MS,
    Rig,
    append,
    batch_of,
    contents,
    fetch,
    fill,
    filled,
    on_a_loop,
    refusal,
)


def replicate(log, *batches, epoch=0):
    data = bytearray()
    for offset, batch in batches:
        stamp(batch, offset, epoch)
        data += batch
    log.append_as_follower(memoryview(data), START_MS)


@on_a_loop
async def test_a_read_starts_at_the_batch_that_holds_the_offset_and_stops_at_the_limit():
    log = await Rig().start()
    assert [append(log, b"a", b"b"), append(log, b"c", b"d"), append(log, b"e")] == [0, 2, 4]
    assert [header.base_offset for header, _ in await fetch(log, 1, until_offset=4)] == [0, 2]
    assert log.read(4, 4, 1000, True) is None
    assert log.read(5, 5, 1000, True) is None
    with refusal(Code.OFFSET_OUT_OF_RANGE):
        log.read(6, 5, 1000, True)


@on_a_loop
async def test_a_batch_above_the_size_limit_is_given_only_when_one_is_owed():
    log = await Rig().start()
    fill(log, 3)
    assert log.read(0, 3, 100, False) is None
    assert len(log.read(0, 3, 100, True)) == log.size_bytes // 3
    assert len(log.read(0, 3, 200, False)) == 200


@pytest.mark.parametrize("offset", [0, 595], ids=["old", "recent"])
@on_a_loop
async def test_a_large_batch_that_the_limit_would_cut_is_left_out(offset):
    log = await Rig().start()
    fill(log, 600, value_bytes=33_000)
    size = log.size_bytes // 600
    for limit, wanted in [(size + 1, 1), (2 * size, 2), (3 * size - 1, 2), (3 * size + 70, 3)]:
        assert len(log.read(offset, 600, limit, False)) == wanted * size


@on_a_loop
async def test_a_cut_batch_is_given_to_a_reader_that_would_otherwise_wait_for_more():
    log = await Rig().start()
    fill(log, 3, value_bytes=33_000)
    size = log.size_bytes // 3
    assert len(log.read(0, 3, size + 500, False, min_bytes=size)) == size
    assert len(log.read(0, 3, size + 500, False, min_bytes=size + 1)) == size + 500


@on_a_loop
async def test_a_reader_near_the_end_reads_no_file_and_one_far_back_reads_two_pages():
    rig = Rig({"index.interval.bytes": 1000})
    log = await rig.start()
    fill(log, 20_000)
    log.read(19_900, 19_990, 1000, True)
    assert rig.drive.reads == 0
    log.read(0, 20_000, 1000, True)
    rig.drive.reads = 0
    for offset in range(100, 15_000, 149):
        log.read(offset, 20_000, 1000, True)
    assert rig.drive.reads == 2 * len(range(100, 15_000, 149))
    for offset in range(0, 20_000, 97):
        assert (await fetch(log, offset, max_bytes=1))[0][0].base_offset == offset
        assert (await log.offset_for_time(START_MS + offset)).offset == offset


@on_a_loop
async def test_load_gives_whole_batches_even_from_a_cold_disk():
    rig = Rig({"segment.bytes": 1000})
    log = await rig.start()
    fill(log, 20)
    log = await rig.restart()
    rig.drive.drop_cache()
    batch_bytes = log.size_bytes // 20
    assert len(await log.load(1, 1)) == batch_bytes
    assert len(await log.load(1, 3 * batch_bytes - 1)) == 2 * batch_bytes
    assert await log.load(20, 1000) == b""


@pytest.mark.parametrize(
    "settings",
    [
        {"segment.bytes": 900},
        {"segment.ms": 4},
        {"segment.index.bytes": 60, "index.interval.bytes": 0},
    ],
)
@on_a_loop
async def test_segments_roll_by_size_by_age_and_by_a_full_index(settings):
    log = await Rig(settings).start()
    fill(log, 12)
    assert [segment.base_offset for segment in log.segments] == [0, 5, 10]
    assert await contents(log) == filled(range(12))


@on_a_loop
async def test_records_without_timestamps_age_by_the_clock():
    rig = Rig({"segment.ms": 1000})
    log = await rig.start()
    for _ in range(3):
        append(log, b"a", timestamp=-1)
        rig.clock.ms += 600
    assert [segment.base_offset for segment in log.segments] == [0, 2]
    assert await log.offset_of_max_timestamp() is None


@on_a_loop
async def test_a_batch_larger_than_a_segment_is_refused():
    log = await Rig({"segment.bytes": 200}).start()
    with refusal(Code.RECORD_LIST_TOO_LARGE):
        append(log, bytes(200))
    assert log.offsets.log_end_offset == 0


@pytest.mark.parametrize("how", ["stop", "kill"])
@on_a_loop
async def test_a_follower_takes_gaps_that_overflow_a_segments_offsets(how):
    rig = Rig()
    log = await rig.start()
    replicate(log, (5, batch_of(b"a")), (1 << 32, batch_of(b"b")), (1 << 34, batch_of(b"c")))
    log = await rig.restart(how)
    assert await contents(log) == {5: b"a", 1 << 32: b"b", 1 << 34: b"c"}


@on_a_loop
async def test_a_follower_takes_a_batch_that_straddles_its_start():
    log = await Rig().start()
    await log.truncate_fully_and_start_at(11)
    batch = batch_of(b"a", b"b", b"c", offset=10)
    assert log.straddling_offset(memoryview(batch)) == 10
    await log.truncate_fully_and_start_at(10)
    replicate(log, (10, batch))
    assert (log.offsets.log_end_offset, (await contents(log))[11]) == (13, b"b")


@on_a_loop
async def test_a_follower_writes_nothing_of_a_fetch_that_is_damaged_or_out_of_order():
    log = await Rig().start()
    bad = batch_of(b"b")
    bad[-2] ^= 1
    with refusal(Code.CORRUPT_MESSAGE):
        replicate(log, (0, batch_of(b"a")), (1, bad))
    with pytest.raises(KafkaError, match="offset 0, not 1"):
        replicate(log, (0, batch_of(b"a")), (0, batch_of(b"b")))
    assert log.size_bytes == 0
    replicate(log, (0, batch_of(b"a")), (1, batch_of(b"b")[:-1]))
    assert await contents(log) == {0: b"a"}


@on_a_loop
async def test_an_epoch_ends_where_the_next_known_one_starts():
    rig = Rig()
    log = await rig.start()
    append(log, b"a", b"b", epoch=2)
    append(log, b"c", epoch=5)
    log.assign_epoch_start_offset(6)
    log.assign_epoch_start_offset(7)
    log = await rig.restart()
    ends = [log.end_offset_for_epoch(epoch) for epoch in (-1, 1, 2, 4, 6, 7, 8)]
    assert ends == [(-1, -1), (1, 0), (2, 2), (2, 2), (5, 3), (7, 3), (-1, -1)]
    assert rig.disk.read("/a/events-0/leader-epoch-checkpoint") == b"0\n3\n2 0\n5 2\n7 3\n"


@on_a_loop
async def test_truncation_drops_an_epoch_without_records_although_no_batch_goes():
    log = await Rig().start()
    append(log, b"a", epoch=1)
    log.assign_epoch_start_offset(2)
    await log.truncate_to(1)
    assert (log.latest_epoch, log.offsets.log_end_offset) == (1, 1)


@on_a_loop
async def test_truncated_records_do_not_return_after_a_power_loss():
    rig = Rig({"segment.bytes": 1000})
    log = await rig.start()
    fill(log, 20)
    log = await rig.restart()
    await log.truncate_to(7)
    assert (log.offsets.high_watermark, log.offsets.recovery_point) == (7, 7)
    log = await rig.restart("lose_power")
    assert await contents(log) == filled(range(7))
    assert not log.damaged


@on_a_loop
async def test_truncation_fails_a_read_in_flight_rather_than_give_it_other_records():
    log = await Rig().start()
    fill(log, 3)
    region = log.read(0, 3, 1000, True)
    await log.truncate_to(1)
    fill(log, 2)
    with pytest.raises(OSError, match="Stale"):
        await region.load(0, len(region))


@pytest.mark.parametrize("changes", range(40))
@on_a_loop
async def test_a_power_loss_during_a_restart_leaves_a_prefix_or_the_new_empty_log(changes):
    rig = Rig({"segment.bytes": 1000}, seed=changes)
    fill(await rig.start(), 12)
    log = await rig.restart()
    rig.drive.crash_after(changes)
    try:
        await log.truncate_fully_and_start_at(100)
        allowed_ends = [100]
    except KafkaError:
        allowed_ends = [0, 5, 10, 12, 100]
    log = await rig.restart("lose_power")
    assert log.offsets.log_end_offset in allowed_ends
    assert await contents(log) == filled(
        range(log.offsets.log_start_offset, log.offsets.log_end_offset)
    )
    assert not log.damaged
