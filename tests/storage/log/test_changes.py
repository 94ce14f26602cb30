"""Truncations, repairs and moves: what they cost, what may happen meanwhile, and crashes."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from storage.errors import LogBusyError
from storage.log.truncation import Truncation, run_truncation, run_truncations
from tests.harness.simulation.fakes.disk import MemoryDisk
from tests.harness.storage.rig import (
    PARTITION,
    TOPIC_ID,
    Rig,
    append,
    batch_of,
    contents,
    fill,
    filled,
    flush,
    on_a_loop,
    path,
    refusal,
    value_at,
)

BATCH_BYTES = len(batch_of(bytes(100)))
TEN_A_SEGMENT = {"segment.bytes": 10 * BATCH_BYTES}


async def durable(rig, records=25):
    log = await rig.start()
    fill(log, records)
    await flush(log)
    await rig.logs.save_checkpoints()
    return log


async def turns(number):
    for _ in range(number):
        await asyncio.sleep(0)


@pytest.mark.parametrize("fully", [False, True])
@on_a_loop
async def test_many_truncations_write_each_checkpoint_once(fully, monkeypatch):
    rig = Rig()
    await rig.start()
    logs = [rig.logs.create(TopicPartition("many", n), TOPIC_ID, rig.config) for n in range(60)]
    for log in logs:
        fill(log, 3)
        await flush(log)
    await rig.logs.save_checkpoints()
    rig.drive.drop_cache()
    renamed, rename = Counter(), MemoryDisk.rename
    monkeypatch.setattr(MemoryDisk, "rename", lambda *a: (renamed.update(a[2:]), rename(*a)))
    await run_truncations([Truncation(log, 9 if fully else 1, fully=fully) for log in logs])
    written = {name: times for name, times in renamed.items() if name.endswith("-checkpoint")}
    assert written == dict.fromkeys(
        ["/a/recovery-point-offset-checkpoint", "/a/replication-offset-checkpoint"], 1
    )
    assert {log.offsets.log_end_offset for log in logs} == {9 if fully else 1}


@pytest.mark.parametrize("fully", [False, True])
@pytest.mark.parametrize("how", ["kill", "lose_power"])
@on_a_loop
async def test_no_crash_in_a_truncation_brings_dropped_batches_back_among_new_ones(fully, how):
    offset = 40 if fully else 13
    for changes in count():
        rig = Rig(TEN_A_SEGMENT, seed=changes)
        log = await durable(rig)
        rig.drive.crash_after(changes)
        is_cut = False
        with suppress(KafkaError):
            await (log.truncate_fully_and_start_at if fully else log.truncate_to)(offset)
            is_cut = True
            for _ in range(12):
                append(log, b"new")
            await log.flusher.complete()
        has_crashed = rig.host.disk.crashed
        log = await rig.restart(how)
        found, end_offset = await contents(log), log.offsets.log_end_offset
        assert not log.damaged
        if is_cut:
            new = dict.fromkeys(range(offset, end_offset), b"new")
            assert found == filled(range(0 if fully else offset)) | new, changes
            assert end_offset >= offset
        else:
            assert found == filled(range(0 if end_offset == 40 else end_offset)), changes
            assert fully or end_offset >= offset
        if not has_crashed:
            assert changes > 10
            break


@on_a_loop
async def test_a_log_that_is_truncating_takes_no_read_append_roll_or_role():
    rig = Rig(TEN_A_SEGMENT)
    log = await durable(rig)
    task = rig.host.tasks.spawn(run_truncation(Truncation(log, 13)))
    while log.local.changes.is_truncating:
        with refusal(Code.NOT_LEADER_OR_FOLLOWER):
            log.read(0, 5, 1000, True)
        with refusal(Code.NOT_LEADER_OR_FOLLOWER):
            append(log, b"early")
        with pytest.raises(LogBusyError):
            log.check_may_change_role()
        log.roll()
        log.flusher.request()
        await rig.logs.check_files()
        await asyncio.sleep(0)
    await task
    log.check_may_change_role()
    assert (await contents(log), len(log.segments)) == (filled(range(13)), 2)


def truncate(rig, log):
    rig.host.tasks.spawn(run_truncation(Truncation(log, 13)))
    return set(range(13))


def repair(rig, log):
    rig.drive.flip(path(10), 4 * BATCH_BYTES - 1)
    log.begin_repair(log.segments[1].damage(0))
    return set(range(25)) - {13}


def move(rig, log):
    rig.logs.move(PARTITION, "/b")
    return set(range(25))


@pytest.mark.parametrize("change", [truncate, repair, move])
@on_a_loop
async def test_a_stop_at_any_point_of_a_change_is_clean(change):
    for delay in range(0, 200, 7):
        rig = Rig(TEN_A_SEGMENT, directories=("/a", "/b"), seed=delay)
        kept = change(rig, await durable(rig))
        await turns(delay)
        log = await rig.restart()
        assert log.local.directory.broker_epoch == 7
        assert await contents(log) == filled(kept), delay


@pytest.mark.parametrize("change", [truncate, repair, move])
@on_a_loop
async def test_a_log_that_is_deleted_during_a_change_leaves_its_successor_alone(change):
    for delay in range(0, 200, 3):
        rig = Rig(TEN_A_SEGMENT, directories=("/a", "/b"), seed=delay)
        log = await durable(rig)
        change(rig, log)
        await turns(delay)
        rig.logs.remove(log)
        while not rig.logs.get(PARTITION):
            try:
                fill(rig.logs.create(PARTITION, bytes(16 * [1]), rig.config), 21)
            except LogBusyError as busy:
                await busy.wait()
        await rig.settle()
        assert not rig.offline
        log = await rig.restart("kill")
        assert (await contents(log), log.damaged) == (filled(range(21)), False), delay


@on_a_loop
async def test_a_repair_keeps_only_its_own_segment_from_readers():
    rig = Rig(TEN_A_SEGMENT)
    log = await durable(rig)
    rig.drive.flip(path(10), 4 * BATCH_BYTES - 1)
    rig.helpers.steps_until_death = 0
    assert log.read(13, 25, 1000, True, check=True) is None
    while log.local.in_repair:
        assert log.read(14, 25, 1000, True) is None
        assert log.read(0, 25, 1000, True)
        if log.offsets.log_end_offset < 40:
            fill(log, 1)
        await asyncio.sleep(0)
    assert (rig.helpers.jobs, log.damage.from_offset) == (["repair_segment"] * 2, 13)
    assert await contents(log) == filled(set(range(40)) - {13})


@pytest.mark.parametrize("how", ["kill", "lose_power"])
@on_a_loop
async def test_no_crash_in_a_repair_hides_the_loss_or_adds_to_it(how):
    for changes in count():
        rig = Rig(TEN_A_SEGMENT, seed=changes)
        log = await durable(rig)
        rig.drive.crash_after(changes)
        kept = repair(rig, log)
        await log.local.changes.finished()
        has_crashed = rig.host.disk.crashed
        log = await rig.restart(how)
        await log.load(13, 1000)
        assert (await contents(log), log.damage.from_offset) == (filled(kept), 13), changes
        if not has_crashed:
            break


@on_a_loop
async def test_a_truncation_that_needs_a_repair_keeps_no_other_waiting():
    rig = Rig({"index.interval.bytes": 1})
    await durable(rig)
    log = await rig.restart()
    other = rig.logs.create(TopicPartition("other", 0), TOPIC_ID, rig.config)
    fill(other, 5)
    rig.drive.flip(path(0), 12 * BATCH_BYTES + 16)
    rig.helpers.steps_until_death = 0  # so that the repair takes a while
    await run_truncations([Truncation(log, 13), Truncation(other, 2)])
    assert (other.offsets.log_end_offset, log.local.changes.is_truncating) == (2, True)
    await log.local.changes.finished()
    assert await contents(log) == filled(range(12))


@pytest.mark.parametrize("how", ["kill", "lose_power"])
@on_a_loop
async def test_a_move_takes_appends_throughout_and_no_crash_loses_a_flushed_one(how):
    for changes in count(step=3):
        rig = Rig(TEN_A_SEGMENT, directories=("/a", "/b"), seed=changes)
        log = await durable(rig)
        rig.drive.crash_after(changes)
        move(rig, log)
        with suppress(KafkaError):
            while log.local.folder != "/b/events-0" or log.local.changes.pending:
                append(log, value_at(log.offsets.log_end_offset))
                log.flusher.request()
                await turns(15)
        has_crashed, offsets = rig.host.disk.crashed, log.offsets
        assert has_crashed or not log.closed
        least = offsets.log_end_offset if how == "kill" else offsets.recovery_point
        log = await rig.restart(how)
        assert log.offsets.log_end_offset >= least, changes
        assert await contents(log) == filled(range(log.offsets.log_end_offset)), changes
        assert not log.damaged
        if not has_crashed:
            break
