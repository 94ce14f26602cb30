"""What a read lets through of batches that have rotted."""

import pytest

from protocol.records.batch import HEADER_BYTES, batches
from storage.log.verification import RECENT_MS
from tests.harness.storage.rig import Rig, append_batch, batch_of, fill, on_a_loop, path, value_at

BATCH_BYTES = len(batch_of(bytes(100)))


async def checked_read(log, offset, max_bytes):
    region = log.read(offset, log.offsets.log_end_offset, max_bytes, True, check=True)
    if log.local.in_repair:
        assert not region
        await log.local.changes.finished()
        return await checked_read(log, offset, max_bytes)
    return [(header, bytes(batch)) for header, batch in batches(region.read())] if region else []


async def read_through(log, max_bytes):
    found, offset = [], 0
    while more := await checked_read(log, offset, max_bytes):
        found += more
        offset = more[-1][0].last_offset + 1
    return found


@pytest.mark.parametrize("max_bytes", [1, 2 * BATCH_BYTES + 80, 1 << 20])
@pytest.mark.parametrize("victim", [0, 4, 9, 14])
@on_a_loop
async def test_no_rotten_bit_in_a_header_reaches_a_reader_or_costs_another_batch(victim, max_bytes):
    for byte, bit in [*((byte, 1) for byte in range(HEADER_BYTES + 1)), (7, 2), (7, 4), (0, 128)]:
        rig = Rig({"segment.bytes": 10 * BATCH_BYTES, "index.interval.bytes": 1})
        fill(log := await rig.start(), 15)
        sound = await read_through(log, 1 << 20)
        log = await rig.restart()
        content = rig.drive.find(path(victim // 10 * 10))
        content.data[victim % 10 * BATCH_BYTES + byte] ^= bit
        is_epoch = 12 <= byte < 16
        wanted = [each for each in sound if is_epoch or each[0].base_offset != victim]
        assert await read_through(log, max_bytes) == wanted, (byte, bit)
        assert log.damage.from_offset == (None if is_epoch else victim)
        await rig.kill()


@on_a_loop
async def test_an_offset_that_rises_among_gaps_costs_only_its_own_batch():
    rig = Rig()
    log = await rig.start()
    offsets = [0, 10, 20, 30, 40, 300]
    data = b"".join(batch_of(value_at(offset), offset=offset) for offset in offsets)
    log.append_as_follower(memoryview(data), 0)
    rig.drive.flip(path(0), BATCH_BYTES + 7)
    assert [header.base_offset for header, _ in await read_through(log, 1)] == [0, 20, 30, 40, 300]


@on_a_loop
async def test_a_load_does_not_leap_with_the_rotten_offset_of_its_last_batch():
    rig = Rig()
    log = await rig.start()
    fill(log, 300)
    rig.drive.flip(path(0), BATCH_BYTES + 7)
    loaded = batches(await log.load(0, 2 * BATCH_BYTES))
    assert [header.base_offset for header, _ in loaded] == [0, 2]


@on_a_loop
async def test_a_recovery_does_not_learn_a_rotten_leader_epoch():
    rig = Rig()
    log = await rig.start()
    for epoch in (1, 1, 1, 2, 2):
        append_batch(log, batch_of(bytes(100)), epoch)
    rig.drive.flip(path(0), BATCH_BYTES + 14)
    log = await rig.restart("kill")
    assert log.epochs.entries == [(1, 0), (2, 3)]
    assert [header.leader_epoch for header, _ in await read_through(log, 1)] == [1, 1, 1, 2, 2]


@on_a_loop
async def test_only_batches_of_the_last_minute_count_as_recent():
    rig = Rig()
    fill(await rig.start(), 1)
    log = await rig.restart()
    fill(log, 1)
    assert (log.is_recent(0), log.is_recent(1)) == (False, True)
    rig.clock.ms += RECENT_MS
    assert log.is_recent(1)
    fill(log, 1)
    rig.clock.ms += RECENT_MS
    assert (log.is_recent(1), log.is_recent(2)) == (False, True)
    rig.clock.ms += 2 * RECENT_MS
    assert not log.is_recent(2)


@on_a_loop
async def test_a_fetch_that_waits_for_more_has_each_batch_checked_once():
    rig = Rig()
    log = await rig.start()
    for _ in range(100):
        fill(log, 1)
        log.read(0, log.offsets.log_end_offset, 1 << 20, True, check=True)
    assert rig.drive.bytes_read == log.size_bytes


@on_a_loop
async def test_a_batch_is_not_recent_after_a_minute_however_seldom_the_log_is_read():
    rig = Rig()
    log = await rig.start()
    fill(log, 1)
    rig.clock.ms += 59_000
    log.is_recent(0)
    rig.clock.ms += 2000
    assert not log.is_recent(0)
