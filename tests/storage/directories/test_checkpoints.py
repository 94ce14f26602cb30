"""The periodic save of checkpoints does little for idle logs, and misses no change."""

import asyncio
import sys

from host.time_slice import TimeSlice
from protocol.names import TopicPartition
from storage.directories import checkpoints
from storage.directories.checkpoints import OffsetCheckpoint
from storage.errors import LogBusyError
from tests.harness.storage.rig import PARTITION, TOPIC_ID, Rig, contents, fill, filled, on_a_loop


@on_a_loop
async def test_offsets_are_gathered_only_for_a_checkpoint_that_has_changed(monkeypatch):
    rig = Rig()
    log = await rig.start()
    fill(log, 3)
    await rig.logs.save_checkpoints()
    gathered, gather = [], OffsetCheckpoint._note_offsets

    def counted(checkpoint, *seen):
        gathered.append(checkpoint.path)
        return gather(checkpoint, *seen)

    monkeypatch.setattr(OffsetCheckpoint, "_note_offsets", counted)
    await rig.logs.save_checkpoints()
    assert not gathered
    log.advance_log_start_offset(1)
    await rig.logs.save_checkpoints()
    assert gathered == ["/a/log-start-offset-checkpoint"]


@on_a_loop
async def test_a_lowered_offset_is_overstated_until_the_new_files_name_is_durable():
    rig = Rig()
    log = await rig.start()
    fill(log, 3)
    checkpoint = OffsetCheckpoint(rig.host, "/a/checkpoint", "first_dirty_offset")
    log.offsets.first_dirty_offset = 2
    assert await checkpoint.save([log])
    checkpoint.mark_durable()
    log.offsets.first_dirty_offset = 1
    assert await checkpoint.save([log])
    assert checkpoint.overstates(PARTITION, log)
    checkpoint.mark_durable()
    assert not checkpoint.overstates(PARTITION, log)


@on_a_loop
async def test_a_log_that_is_made_anew_during_a_save_does_not_get_the_old_ones_offsets(monkeypatch):
    monkeypatch.setattr(checkpoints, "_LOGS_PER_STEP", 1)
    monkeypatch.setattr(TimeSlice, "is_over", lambda _: True)
    for delay in range(60):
        rig = Rig(seed=delay)
        await rig.load()
        rig.logs.create(TopicPartition("earlier", 0), TOPIC_ID, rig.config)
        log = rig.logs.create(PARTITION, TOPIC_ID, rig.config)
        fill(log, 9)
        log.advance_log_start_offset(8)
        await rig.settle()
        rig.host.tasks.spawn(rig.logs.save_checkpoints())
        for _ in range(delay):
            await asyncio.sleep(0)
        rig.logs.remove(log)
        while not rig.logs.get(PARTITION):
            try:
                fill(rig.logs.create(PARTITION, bytes(16 * [1]), rig.config), 3)
            except LogBusyError as busy:
                await busy.wait()
        await rig.settle()
        log = await rig.restart("kill")
        assert (await contents(log), log.damaged) == (filled(range(3)), False), delay


@on_a_loop
async def test_a_checkpoint_keeps_no_log_alive_so_deleted_ones_are_not_all_freed_at_once():
    rig = Rig()
    log = await rig.start()
    references = sys.getrefcount(log)
    checkpoint = OffsetCheckpoint(rig.host, "/a/checkpoint", "first_dirty_offset")
    assert await checkpoint.save([log], always=True)
    assert not await checkpoint.save([log])
    assert sys.getrefcount(log) == references
