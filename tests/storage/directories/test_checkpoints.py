"""The periodic save of checkpoints does little for idle logs, and misses no change."""

from storage.directories.checkpoints import OffsetCheckpoint
from tests.harness.storage.rig import PARTITION, Rig, fill, on_a_loop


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
