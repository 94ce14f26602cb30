"""What each flush setting promises, and what it costs."""

import asyncio

import pytest

from protocol.names import TopicPartition
from tests.harness.storage.rig import (
    TOPIC_ID,
    Rig,
    append,
    contents,
    fill,
    filled,
    flush,
    on_a_loop,
)


@on_a_loop
async def test_by_default_creating_electing_and_appending_sync_nothing():
    rig = Rig()
    await rig.start()
    syncs = rig.drive.syncs
    for index in range(50):
        log = rig.logs.create(TopicPartition("many", index), TOPIC_ID, rig.config)
        log.assign_epoch_start_offset(0)
        fill(log, 3)
    await rig.settle()
    assert rig.drive.syncs == syncs
    assert not log.flusher.must_flush


@pytest.mark.parametrize("seed", range(10))
@on_a_loop
async def test_what_was_flushed_survives_a_power_loss_with_its_directory_and_topic_id(seed):
    rig = Rig({"segment.bytes": 1000}, seed=seed)
    log = await rig.start()
    fill(log, 12)
    await flush(log)
    fill(log, 12)
    log = await rig.restart("lose_power")
    assert log.offsets.log_end_offset >= 12
    assert await contents(log) == filled(range(log.offsets.log_end_offset))
    assert log.topic_id == TOPIC_ID


@on_a_loop
async def test_appends_that_wait_together_share_one_fsync():
    rig = Rig({"flush.messages": 1})
    log = await rig.start()
    fill(log, 1)
    await rig.settle()
    syncs, flushed = rig.drive.syncs, []
    for _ in range(20):
        fill(log, 1)
        assert log.flusher.must_flush
        log.flush(lambda: flushed.append(log.offsets.recovery_point))
    await rig.settle()
    assert (flushed, rig.drive.syncs - syncs, log.flusher.must_flush) == ([21] * 20, 1, False)


@on_a_loop
async def test_flush_messages_counts_records():
    rig = Rig({"flush.messages": 5})
    log = await rig.start()
    fill(log, 4)
    await rig.settle()
    assert (log.flusher.must_flush, log.offsets.recovery_point) == (False, 0)
    fill(log, 1)
    await rig.settle()
    assert log.offsets.recovery_point == 5


@on_a_loop
async def test_flush_ms_flushes_each_append_unasked():
    log = await Rig({"flush.ms": 5}).start()
    for count in (1, 2):
        fill(log, 1)
        assert not log.flusher.must_flush
        async with asyncio.timeout(30):
            while log.offsets.recovery_point < count:
                await asyncio.sleep(0.001)


@on_a_loop
async def test_a_rolled_segment_is_flushed_unasked():
    rig = Rig({"segment.bytes": 1000})
    log = await rig.start()
    fill(log, 6)
    await rig.settle()
    assert log.offsets.recovery_point >= 5


@on_a_loop
async def test_a_clean_stop_syncs_nothing_of_logs_that_did_not_change():
    async def syncs_of_a_stop(count):
        rig = Rig()
        await rig.start()
        for index in range(count):
            fill(rig.logs.create(TopicPartition("many", index), TOPIC_ID, rig.config), index % 3)
        await rig.restart()
        syncs = rig.drive.syncs
        await rig.stop()
        return rig.drive.syncs - syncs

    assert await syncs_of_a_stop(30) == await syncs_of_a_stop(0)


@on_a_loop
async def test_a_failed_fsync_acknowledges_nothing_and_takes_the_log_offline():
    rig = Rig()
    log = await rig.start()
    fill(log, 1)
    rig.drive.fail("/a/events-0")
    acknowledged = []
    log.flush(lambda: acknowledged.append(True))
    await rig.settle()
    assert (acknowledged, rig.offline, rig.logs.directories.any_online) == (
        [],
        [log.partition],
        False,
    )


async def flushed_logs(rig, count):
    """Logs in their steady state, each with one more record that waits for an fsync."""
    await rig.start()
    logs = [rig.logs.create(TopicPartition("many", n), TOPIC_ID, rig.config) for n in range(count)]
    for log in logs:
        fill(log, 1)
        await flush(log)
    await rig.settle()
    for log in logs:
        fill(log, 1)
    return logs


@on_a_loop
async def test_many_logs_share_their_trips_to_a_thread_and_all_survive_a_power_loss():
    rig, trips, flushed = Rig(), [], []
    logs, blocking = await flushed_logs(rig, 100), rig.host.blocking
    rig.host.blocking = lambda work: trips.append(work) or blocking(work)
    syncs = rig.drive.syncs
    for log in logs:
        log.flush(lambda log=log: flushed.append(log.offsets.recovery_point))
    await rig.settle()
    assert (flushed, rig.drive.syncs - syncs) == ([2] * 100, 100)
    assert len(trips) <= 12
    await rig.restart("lose_power")
    assert [rig.logs.get(log.partition).offsets.log_end_offset for log in logs] == [2] * 100


@on_a_loop
async def test_a_shared_round_does_not_count_what_is_appended_while_it_runs():
    rig, flushed = Rig(), []
    [log] = await flushed_logs(rig, 1)
    log.flush(lambda: flushed.append(log.offsets.recovery_point))
    await asyncio.sleep(0)
    fill(log, 1)
    await rig.settle()
    assert (flushed, log.offsets.log_end_offset) == ([2], 3)


@on_a_loop
async def test_a_shared_round_does_not_count_what_replaces_the_records_of_a_truncation():
    rig, release, syncs = Rig(), asyncio.Event(), []
    [log] = await flushed_logs(rig, 1)
    blocking = rig.host.blocking

    async def return_late(work):
        rig.host.blocking = blocking
        await blocking(work)
        syncs.append(work)
        await release.wait()

    rig.host.blocking = return_late
    log.flush(lambda: None)
    while not syncs:
        await asyncio.sleep(0)
    await log.truncate_to(1)
    append(log, b"another")
    release.set()
    await rig.settle()
    assert log.offsets.recovery_point == 2
    assert not rig.drive.find(log.segments[-1].file.path).pending


@on_a_loop
async def test_a_log_whose_fsync_fails_in_a_shared_round_acknowledges_nothing():
    rig, flushed = Rig(), []
    logs = await flushed_logs(rig, 10)
    for log in logs:
        log.flush(lambda log=log: flushed.append(log.partition.partition))
    await asyncio.sleep(0)
    rig.drive.fail("/a/many-5")
    await asyncio.gather(*(log.flusher.complete() for log in logs))
    assert 5 not in flushed
    assert logs[5].closed
    assert logs[5].offsets.recovery_point == 1


@on_a_loop
async def test_a_log_with_much_to_sync_keeps_no_other_waiting():
    rig, flushed, slow = Rig(), [], asyncio.Event()
    large, small = await flushed_logs(rig, 2)
    append(large, bytes(500_000))
    blocking = large.segments[-1].file.disk.blocking

    async def held(work):
        await slow.wait()
        return await blocking(work)

    large.segments[-1].file.disk.blocking = held
    large.flush(lambda: flushed.append("large"))
    await small.flusher.complete()
    assert (flushed, small.offsets.recovery_point) == ([], 2)
    slow.set()
    await rig.settle()
    assert flushed == ["large"]
