"""What a start makes of files that are unfinished, damaged or foreign."""

import re
import struct
import zlib

import pytest

from protocol.records.batch import batches
from storage.errors import DirectoryError
from tests.harness.storage.rig import (
    START_MS,
    Rig,
    append,
    batch_of,
    contents,
    fetch,
    fill,
    filled,
    flush,
    on_a_loop,
    path,
)

BATCH_BYTES = len(batch_of(bytes(100)))
TEN_A_SEGMENT = {"segment.bytes": 10 * BATCH_BYTES, "index.interval.bytes": 200}


async def stopped(how="stop", count=25):
    rig = Rig(TEN_A_SEGMENT)
    fill(await rig.start(), count)
    await getattr(rig, how)()
    return rig


def edit(rig, file, change):
    rig.disk.write(file, change(rig.disk.read(file)))


def spoil(rig, file, position):
    edit(
        rig, file, lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
    )


@on_a_loop
async def test_a_clean_start_reads_only_the_ends_of_segments():
    rig = Rig({"segment.bytes": 1 << 20})
    fill(await rig.start(), 3000, value_bytes=1000)
    await rig.stop()
    rig.drive.bytes_read = 0
    log = await rig.start()
    assert rig.drive.bytes_read < 15_000 * len(log.segments)
    assert (
        log.offsets.log_end_offset,
        log.offsets.high_watermark,
        rig.logs.directories.previous_broker_epoch,
    ) == (3000, 3000, 7)


@on_a_loop
async def test_the_clean_marker_does_not_outlive_the_start_that_found_it():
    rig = await stopped()
    await rig.start()
    await rig.restart("lose_power")
    assert rig.logs.directories.previous_broker_epoch == -1


@pytest.mark.parametrize("missing", [1, 100, BATCH_BYTES - 5])
@on_a_loop
async def test_a_torn_tail_is_cut(missing):
    rig = await stopped("kill")
    edit(rig, path(20), lambda data: data[:-missing])
    log = await rig.start()
    fill(log, 2)
    assert await contents(log) == filled(range(26))
    assert not log.damaged
    assert rig.names(".damaged") == []


@on_a_loop
async def test_a_batch_within_a_torn_record_is_not_taken_for_one_of_the_logs():
    rig = Rig()
    append(await rig.start(), bytes(batch_of(b"inner", offset=50)) + b"padding")
    await rig.kill()
    edit(rig, path(0), lambda data: data[:-3])
    assert (await rig.start()).offsets.log_end_offset == 0


@on_a_loop
async def test_what_follows_a_lost_write_is_set_aside_so_that_the_log_has_no_hole(caplog):
    rig = await stopped("kill")
    edit(rig, path(0), lambda data: data[:512] + bytes(512) + data[1024:])
    log = await rig.start()
    assert await contents(log) == filled(range(3))
    assert len(rig.names(".damaged")) == 3
    assert f"{path(0)} at position {3 * BATCH_BYTES}" in caplog.text


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("batch", [13, 19, 22])
@pytest.mark.parametrize("byte", [3, 7, 9, 11, 16, 18, 26, 100])
@on_a_loop
async def test_damage_in_the_middle_costs_one_batch_which_is_set_aside(how, batch, byte, caplog):
    rig = await stopped(how)
    file, position = path(batch // 10 * 10), batch % 10 * BATCH_BYTES
    spoil(rig, file, position + byte)
    bad_bytes = rig.disk.read(file)[position : position + BATCH_BYTES]
    await rig.start()
    log = await rig.restart()
    assert await contents(log) == filled(offset for offset in range(25) if offset != batch)
    assert (log.damaged, log.damage.from_offset) == (True, batch)
    assert rig.disk.read(file + ".1.damaged") == bad_bytes
    assert f"{file} is damaged at position {position}" in caplog.text


async def elect(log):
    log.assign_epoch_start_offset(1)
    await log.flusher.complete()


@pytest.mark.parametrize("mend", [elect, lambda log: log.truncate_to(22)])
@on_a_loop
async def test_a_log_shorter_than_its_recovery_point_is_damaged_until_it_leads_or_is_cut(mend):
    rig = await stopped()
    edit(rig, path(20), lambda data: data[: 2 * BATCH_BYTES])
    log = await rig.start()
    assert (log.offsets.log_end_offset, log.damaged) == (22, True)
    await mend(log)
    assert not (await rig.restart("kill")).damaged


@pytest.mark.parametrize("base_offset", [10, 20])
@on_a_loop
async def test_rot_that_a_reader_comes_upon_is_set_aside(base_offset):
    rig = await stopped()
    log = await rig.start()
    rig.drive.flip(path(base_offset), BATCH_BYTES + 80)
    assert (await log.load(base_offset + 1, 1))[:8] == (base_offset + 2).to_bytes(8)
    assert await contents(log) == filled(o for o in range(25) if o != base_offset + 1)
    assert (log.damaged, log.offsets.log_end_offset) == (True, 25)


@pytest.mark.parametrize("suffix", [".index", ".timeindex"])
@pytest.mark.parametrize(
    "change",
    [
        None,
        lambda data: data[:-1],
        lambda data: data + bytes(24),
        lambda data: b"\x7f" * len(data),
        lambda data: data[:7] + b"\x55" + data[8:],
    ],
)
@on_a_loop
async def test_a_missing_or_damaged_index_does_not_mislead(suffix, change):
    rig = await stopped()
    if change:
        edit(rig, path(10, suffix), change)
    else:
        rig.disk.remove(path(10, suffix))
    log = await rig.start()
    for offset in range(25):
        assert (await fetch(log, offset, max_bytes=1))[0][0].base_offset == offset
        assert (await log.offset_for_time(START_MS + offset)).offset == offset
    assert not log.damaged


@pytest.mark.parametrize(
    "file",
    [
        "/a/recovery-point-offset-checkpoint",
        "/a/replication-offset-checkpoint",
        "/a/events-0/leader-epoch-checkpoint",
        path(25, ".snapshot"),
    ],
)
@on_a_loop
async def test_a_damaged_checkpoint_loses_no_record(file):
    rig = await stopped()
    edit(rig, file, lambda data: data[:3] + b"\xff\0")
    log = await rig.start()
    assert await contents(log) == filled(range(25))
    assert (log.damaged, log.end_offset_for_epoch(0)) == (False, (0, 25))


@pytest.mark.parametrize("magic", [0, 1])
@on_a_loop
async def test_old_message_formats_are_refused_and_left_as_they_are(magic):
    rig = await stopped()
    message = bytes([magic, 0]) + bytes(8 * magic) + struct.pack(">ii", -1, 3) + b"old"
    data = struct.pack(">qiI", 0, len(message) + 4, zlib.crc32(message)) + message
    rig.disk.write(path(0), data)
    with pytest.raises(DirectoryError, match=f"00.log has messages in format {magic}"):
        await rig.start()
    assert rig.disk.read(path(0)) == data


@pytest.mark.parametrize(
    ("file", "data"),
    [
        ("/a/meta.properties", b"version=2\n"),
        ("/a/recovery-point-offset-checkpoint", b"2\n0\n"),
        ("/a/events-0/partition.metadata", b"version: 2\n"),
    ],
)
@on_a_loop
async def test_a_newer_format_is_refused(file, data):
    rig = await stopped()
    rig.disk.write(file, data)
    with pytest.raises(DirectoryError, match=f"{file} has format version 2"):
        await rig.start()


@on_a_loop
async def test_a_log_without_a_topic_id_can_be_given_one():
    rig = await stopped()
    rig.disk.remove("/a/events-0/partition.metadata")
    log = await rig.start()
    assert log.topic_id == bytes(16)
    log.assign_topic_id(b"\1" * 16)
    await flush(log)
    assert (await rig.restart("lose_power")).topic_id == b"\1" * 16


@pytest.mark.parametrize("checkpoint", [None, b"0\n0\n"], ids=["new directory", "used directory"])
@on_a_loop
async def test_a_log_with_gaps_that_was_copied_in_by_hand_keeps_every_segment(checkpoint):
    rig = await stopped()
    edit(rig, path(0), lambda data: data[:-BATCH_BYTES])  # as compaction leaves it
    rig.disk.remove("/a/recovery-point-offset-checkpoint")
    if checkpoint:
        rig.disk.write("/a/recovery-point-offset-checkpoint", checkpoint)
    assert await contents(await rig.start()) == filled({*range(25)} - {9})
    assert await contents(await rig.restart("kill")) == filled({*range(25)} - {9})


@on_a_loop
async def test_the_gap_that_mending_left_is_not_taken_for_a_lost_write():
    rig = await stopped("kill")
    spoil(rig, path(0), 10 * BATCH_BYTES - 1)
    assert await contents(await rig.start()) == filled({*range(25)} - {9})
    assert await contents(await rig.restart("kill")) == filled({*range(25)} - {9})


@pytest.mark.parametrize("offset", [95, 10**20])
@on_a_loop
async def test_an_impossible_start_offset_deletes_nothing(offset):
    rig = await stopped()
    rig.disk.write("/a/log-start-offset-checkpoint", b"0\n1\nevents 0 %d\n" % offset)
    assert await contents(await rig.start()) == filled(range(25))


@on_a_loop
async def test_a_load_does_not_pass_on_a_rotten_offset():
    rig = await stopped()
    log = await rig.start()
    rig.drive.flip(path(0), 3 * BATCH_BYTES + 5)
    loaded = batches(await log.load(0, 1 << 20))
    assert [header.base_offset for header, _ in loaded] == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("how", ["kill", "lose_power"])
@pytest.mark.parametrize("seed", range(3))
@on_a_loop
async def test_an_election_and_a_crash_right_after_a_repair_cost_nothing_more(how, seed):
    rig = Rig(TEN_A_SEGMENT, seed=seed)
    log = await rig.start()
    fill(log, 25)
    rig.drive.flip(path(0), 10 * BATCH_BYTES - 1)
    await log.repair(log.segments[0].damage(0))
    log.assign_epoch_start_offset(1)
    log = await rig.restart(how)
    kept = await contents(log)
    assert log.offsets.log_end_offset >= (25 if how == "kill" else 10)
    assert kept == filled({*range(log.offsets.log_end_offset)} - {9})
    # The election's own flush had not ended, so a power loss may leave the loss known.
    assert log.damage.from_offset in ([None] if how == "kill" else [None, 9])


@pytest.mark.parametrize("point", [None, 5], ids=["new to the directory", "in place of another"])
@on_a_loop
async def test_a_log_with_gaps_that_was_copied_in_after_a_crash_keeps_every_segment(point):
    source = await stopped()
    edit(source, path(0), lambda data: data[:-BATCH_BYTES])  # as compaction leaves it
    rig = Rig(TEN_A_SEGMENT)
    fill(log := await rig.start(), point or 0)
    await flush(log)
    await rig.logs.save_checkpoints()
    await rig.kill()
    copy_partition(source, rig)
    for _ in range(2):
        assert await contents(await rig.start()) == filled({*range(25)} - {9})
        await rig.kill()


@on_a_loop
async def test_a_snapshot_that_kafka_wrote_before_its_crash_does_not_excuse_a_gap():
    rig = await stopped()
    edit(rig, path(0), lambda data: data[:-BATCH_BYTES])
    rig.disk.remove("/a/.kafka_cleanshutdown")
    rig.disk.write("/a/recovery-point-offset-checkpoint", b"0\n1\nevents 0 0\n")
    assert await contents(await rig.start()) == filled(range(9))


def copy_partition(source, target):
    target.disk.remove("/a/events-0")
    target.disk.make_directory("/a/events-0")
    for name in source.names():
        target.disk.write(f"/a/events-0/{name}", source.disk.read(f"/a/events-0/{name}"))


async def trimmed(how="stop"):
    rig = await stopped()
    log = await rig.start()
    log.advance_log_start_offset(15)
    await log.save_start_offset()
    await rig.settle()
    await getattr(rig, how)()
    return rig


@pytest.mark.parametrize("how", ["stop", "lose_power"])
@pytest.mark.parametrize("file", ["/a/log-start-offset-checkpoint", "/a/events-0/log-start-offset"])
@pytest.mark.parametrize(
    "change",
    [
        None,
        lambda data: b"",
        lambda data: data[:-2],
        lambda data: re.sub(rb"\b15\b", b"11", data),
        lambda data: re.sub(rb"\b15\b", b"17", data),
    ],
    ids=["missing", "empty", "cut", "lower", "higher"],
)
@on_a_loop
async def test_a_damaged_start_offset_neither_shows_deleted_records_nor_hides_any(
    how, file, change
):
    rig = await trimmed(how)
    if change:
        edit(rig, file, change)
    else:
        rig.disk.remove(file)
    assert await contents(await rig.start()) == filled(range(15, 25))


@on_a_loop
async def test_deleted_records_stay_deleted_in_a_partition_that_is_copied_by_hand():
    rig = await stopped(count=0)
    copy_partition(await trimmed(), rig)
    assert await contents(await rig.start()) == filled(range(15, 25))


@on_a_loop
async def test_a_start_offset_that_a_truncation_has_lowered_stays_low():
    rig = await trimmed()
    log = await rig.start()
    await log.truncate_to(12)
    fill(log, 10)
    assert await contents(await rig.restart("kill")) == filled(range(12, 22))
