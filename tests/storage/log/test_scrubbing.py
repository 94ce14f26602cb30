"""The pass that looks for rot, and what a log with damage lets its readers have."""

import asyncio

import pytest

from protocol.errors import Code
from tests.harness.storage.rig import (
    Rig,
    append,
    contents,
    fetch,
    fill,
    filled,
    on_a_loop,
    path,
    refusal,
)


async def ten_records():
    rig = Rig({"segment.bytes": 850})
    log = await rig.start()
    fill(log, 10)
    await rig.settle()
    return rig, log


@on_a_loop
async def test_a_sound_log_is_read_once_and_left_as_it_is():
    rig, log = await ten_records()
    before = rig.drive.bytes_read, rig.names()
    await rig.logs.scrub()
    assert log.size_bytes <= rig.drive.bytes_read - before[0] < 2 * log.size_bytes
    assert (log.damaged, rig.names()) == (False, before[1])


@pytest.mark.parametrize("offset", [0, 3, 9])
@on_a_loop
async def test_rot_within_a_record_is_found_in_any_segment(offset):
    rig, log = await ten_records()
    rig.drive.flip(path(offset // 5 * 5), offset % 5 * 170 + 100)
    await rig.logs.scrub()
    assert log.damage.from_offset == offset
    assert await contents(log) == filled(each for each in range(10) if each != offset)


@on_a_loop
async def test_a_read_that_meets_damage_skips_nothing_that_another_replica_has():
    rig, log = await ten_records()
    log.damage.set_replaceable(True)
    rig.drive.flip(path(0), 170 + 16)  # the second batch's magic byte
    for _ in range(2):
        with refusal(Code.KAFKA_STORAGE_ERROR):
            await fetch(log, 1)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        await log.load(1, 1000)
    assert not rig.offline


@pytest.mark.parametrize("seed", range(4))
@on_a_loop
async def test_a_move_under_a_reader_neither_fails_it_nor_looks_like_damage(seed):
    """A batch that is larger than what was asked for takes two reads."""

    async def read_on():
        while log.local.folder == home:
            assert len(await log.load(0, 100)) == log.size_bytes

    rig = Rig(directories=("/a", "/b"), seed=seed)
    log = await rig.start()
    append(log, bytes(500))
    home = log.local.folder
    rig.logs.move(log.partition, "/b" if log.local.directory.path == "/a" else "/a")
    await asyncio.gather(*(read_on() for _ in range(8)))
    assert (log.damaged, rig.offline) == (False, [])


async def one_large_segment():
    rig = Rig()
    log = await rig.start()
    for epoch in (0, 0, 3, 3):
        append(log, bytes(400_000), epoch=epoch)
    log.advance_high_watermark(4)
    return rig, log, log.size_bytes // 4


@on_a_loop
async def test_a_helper_reads_a_large_segment_and_the_broker_does_not(monkeypatch):
    rig, log, _ = await one_large_segment()
    monkeypatch.setattr(type(log), "load", None)
    await rig.logs.scrub()
    assert rig.host.helpers.jobs == ["check_segment"]
    assert rig.drive.bytes_read >= log.size_bytes


@pytest.mark.parametrize("helper_dies", [False, True])
@on_a_loop
async def test_rot_in_a_large_segment_is_found(helper_dies):
    rig, log, batch_bytes = await one_large_segment()
    rig.drive.flip(path(0), 3 * batch_bytes + 100)
    rig.host.helpers.steps_until_death = 0 if helper_dies else None
    await rig.logs.scrub()
    assert (log.damage.from_offset, rig.offline) == (3, [])


@on_a_loop
async def test_a_rotten_epoch_in_a_large_segment_is_put_right():
    rig, log, batch_bytes = await one_large_segment()
    sound = rig.disk.read(path(0))
    rig.drive.flip(path(0), 2 * batch_bytes + 15)
    await rig.logs.scrub()
    assert (rig.disk.read(path(0)) == sound, log.damaged) == (True, False)
