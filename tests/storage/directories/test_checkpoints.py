"""The periodic save of checkpoints does little for idle logs, and misses no change."""

from storage.directories.checkpoints import OffsetCheckpoint
from tests.harness.storage.rig import PARTITION, Rig, fill, on_a_loop


@on_a_loop
async def test_offsets_are_gathered_only_for_a_checkpoint_that_has_changed(monkeypatch):
    rig = Rig()
    log = await rig.start()
    fill(log, 3)
    await rig.logs.save_checkpoints()
    gathered, gather = [], OffsetCheckpoint._offsets

    def counted(checkpoint, logs):
        gathered.append(checkpoint.path)
        return gather(checkpoint, logs)

    monkeypatch.setattr(OffsetCheckpoint, "_offsets", counted)
    await rig.logs.save_checkpoints()
    assert not gathered
    log.advance_log_start_offset(1)
    await rig.logs.save_checkpoints()
    assert gathered == ["/a/log-start-offset-checkpoint"]


@on_a_loop
async def test_an_offset_that_returns_to_its_value_after_a_correction_is_saved_again():
    rig = Rig()
    log = await rig.start()
    fill(log, 3)
    checkpoint = OffsetCheckpoint(rig.disk, "/a/checkpoint", "first_dirty_offset")
    log.offsets.first_dirty_offset = 2
    assert await checkpoint.save([log])
    log.offsets.first_dirty_offset = 1
    checkpoint.correct(PARTITION, log, [log])
    log.offsets.first_dirty_offset = 2
    assert await checkpoint.save([log])
    assert rig.disk.read(checkpoint.path).endswith(b" 2\n")
