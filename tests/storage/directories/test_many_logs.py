"""Work on many logs, or on a log of many segments, is linear and leaves the loop to others."""

import asyncio
import errno

import pytest

from protocol.errors import Code
from protocol.names import TopicPartition
from storage import files
from storage.directories import closing
from storage.log import retention
from storage.log.many_logs import save_start_offsets
from tests.harness.storage.rig import (
    TOPIC_ID,
    Rig,
    append,
    contents,
    fill,
    filled,
    on_a_loop,
    path,
    refusal,
)

CHECKPOINT = "/a/log-start-offset-checkpoint"


async def many_logs(count, settings=None, **options):
    rig = Rig(settings, **options)
    await rig.load()
    logs = [rig.logs.create(TopicPartition("many", i), TOPIC_ID, rig.config) for i in range(count)]
    for log in logs:
        fill(log, 2)
    return rig, logs


@pytest.fixture
def replaced(monkeypatch):
    """The paths of the checkpoints that have been written."""
    paths, replace = [], files.replace
    monkeypatch.setattr(files, "replace", lambda d, p, data: paths.append(p) or replace(d, p, data))
    return paths


@on_a_loop
async def test_retention_of_many_logs_writes_one_checkpoint(replaced):
    rig, logs = await many_logs(40, {"retention.ms": 1})
    rig.clock.ms += 1000
    await rig.logs.apply_retention()
    assert replaced.count(CHECKPOINT) == 1
    assert {(len(log.segments), log.size_bytes) for log in logs} == {(1, 0)}
    await rig.lose_power()
    await rig.load()
    assert {log.offsets.log_start_offset for log in rig.logs.all()} == {2}


@on_a_loop
async def test_start_offsets_are_saved_together_and_fail_by_directory(replaced):
    rig, logs = await many_logs(40, directories=("/a", "/b"))
    for log in logs:
        log.advance_log_start_offset(1)
    await rig.settle()
    rig.drive.fail("/b")
    errors = await save_start_offsets(logs)
    assert list(errors) == logs[1::2]
    assert {error.code for error in errors.values()} == {Code.KAFKA_STORAGE_ERROR}
    assert replaced.count(CHECKPOINT) == 1
    assert rig.disk.read(CHECKPOINT).count(b" 1\n") == 20


@on_a_loop
async def test_callers_who_wait_for_a_save_of_the_checkpoints_share_the_next(replaced):
    rig, logs = await many_logs(40)

    async def trim_and_keep_changing(log):
        log.advance_log_start_offset(1)
        await log.save_start_offset()
        assert b"many %d 1\n" % log.partition.partition in rig.disk.read(CHECKPOINT)
        log.advance_log_start_offset(2)

    await asyncio.gather(*map(trim_and_keep_changing, logs))
    assert replaced.count(CHECKPOINT) <= 2


@pytest.mark.parametrize("setting", ["retention.ms", "retention.bytes"])
@on_a_loop
async def test_retention_takes_a_long_log_in_steps(setting, monkeypatch):
    monkeypatch.setattr(retention, "_EXPIRED_PER_STEP", 7)
    rig = Rig({"segment.bytes": 170, setting: 5 * 170 if setting.endswith("bytes") else 5})
    log = await rig.start()
    fill(log, 100)
    await rig.settle()
    rig.clock.ms += 99
    await rig.logs.apply_retention()
    assert await contents(log) == filled(range(95, 100))
    assert len(rig.names(".log")) == len(rig.names(".snapshot")) == 5


@on_a_loop
async def test_a_segment_that_is_deleted_from_a_long_log_is_noticed():
    rig = Rig({"segment.bytes": 170})
    log = await rig.start()
    fill(log, 450)
    await rig.settle()
    await rig.logs.check_files()
    assert not rig.offline
    rig.disk.remove(path(430))
    await rig.logs.check_files()
    assert log.closed


@on_a_loop
async def test_a_failed_directory_refuses_all_its_logs_at_once():
    rig, logs = await many_logs(600)
    rig.logs.directories.all[0].fail(OSError(errno.EIO, "broken"))
    with refusal(Code.KAFKA_STORAGE_ERROR):
        append(logs[-1], b"late")
    await rig.settle()
    assert len(rig.offline) == 600


@on_a_loop
async def test_a_stop_takes_as_many_trips_to_a_thread_for_many_logs_as_for_few():
    async def trips_of_a_stop(count):
        rig, _ = await many_logs(count)
        trips, blocking = [], rig.host.blocking
        rig.host.blocking = lambda work: trips.append(work) or blocking(work)
        await rig.logs.close(1)
        await rig.lose_power()
        await rig.load()
        assert rig.logs.directories.progress.checked_bytes == 0
        assert [await contents(log) for log in rig.logs.all()] == [filled(range(2))] * count
        return len(trips)

    assert await trips_of_a_stop(60) == await trips_of_a_stop(6)


@on_a_loop
async def test_a_power_loss_at_any_point_of_a_stop_leaves_a_true_marker_or_none(monkeypatch):
    monkeypatch.setattr(closing, "_LOGS_IN_STEP", 2)
    for changes in range(200):
        rig, _ = await many_logs(3, seed=changes)
        rig.drive.crash_after(changes)
        await rig.logs.close(1)
        has_crashed = rig.host.disk.crashed
        await rig.lose_power()
        is_clean = rig.disk.exists("/a/.kafka_cleanshutdown")
        await rig.load()
        found = [await contents(log) for log in rig.logs.all()]
        assert not any(log.damaged for log in rig.logs.all())
        assert found == [filled(range(2))] * 3 or not is_clean
        if not has_crashed:
            break
    assert is_clean
    assert changes > 40
