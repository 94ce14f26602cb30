"""Several directories: whose they are, where logs go, failures and moves."""

import asyncio
import errno
import subprocess
import sys

import pytest

from protocol.errors import Code
from protocol.names import TopicPartition
from storage.errors import DirectoryError, LogBusyError
from storage.log_manager import LogManager
from tests.harness.checkout import CHECKOUT
from tests.harness.storage.rig import (
    OWNER,
    PARTITION,
    TOPIC_ID,
    Rig,
    contents,
    fill,
    filled,
    flush,
    on_a_loop,
    refusal,
)

OTHER = TopicPartition("other.topic-1", 3)


def two_disks(seed=0):
    return Rig({"segment.bytes": 1000}, directories=("/a", "/b"), seed=seed)


def folders(rig, directory):
    return [n for n in rig.disk.list(directory) if rig.disk.is_directory(f"{directory}/{n}")]


@on_a_loop
async def test_a_second_broker_is_kept_out():
    rig = Rig()
    await rig.start()
    with pytest.raises(DirectoryError, match="Another broker is using /a"):
        LogManager(rig.host, rig.storage_config).directories.open()


@pytest.mark.parametrize("owner", [OWNER._replace(broker_id=2), OWNER._replace(cluster_id="x")])
@on_a_loop
async def test_a_directory_of_another_broker_or_cluster_is_refused(owner):
    rig = Rig()
    await rig.start()
    await rig.stop()
    with pytest.raises(DirectoryError, match=f"/a belongs to {OWNER}, not to {owner}"):
        await rig.start(owner)


@on_a_loop
async def test_a_partition_in_two_directories_is_refused():
    rig = two_disks()
    await rig.start()
    await rig.stop()
    rig.disk.make_directory("/b/events-0")
    with pytest.raises(DirectoryError, match="both /a/events-0 and /b/events-0"):
        await rig.start()


@on_a_loop
async def test_what_is_not_a_partition_is_left_alone():
    rig = Rig()
    for folder in ("lost+found", "__cluster_metadata-0"):
        rig.disk.make_directory(f"/a/{folder}")
    rig.disk.write("/a/notes-1", b"mine")
    await rig.start()
    await rig.restart()
    assert [log.partition for log in rig.logs.all()] == [PARTITION]
    assert (rig.disk.read("/a/notes-1"), rig.disk.list("/a/__cluster_metadata-0")) == (b"mine", [])


@on_a_loop
async def test_a_new_log_goes_to_the_directory_with_the_fewest_or_the_one_asked_for():
    rig = two_disks()
    await rig.start()
    assert rig.logs.create(OTHER, TOPIC_ID, rig.config).local.directory.path == "/b"
    with refusal(Code.REPLICA_NOT_AVAILABLE):
        rig.logs.move(TopicPartition("later", 0), "/b/")
    assert (
        rig.logs.create(TopicPartition("later", 0), TOPIC_ID, rig.config).local.directory.path
        == "/b"
    )
    with refusal(Code.LOG_DIR_NOT_FOUND):
        rig.logs.move(PARTITION, "/c")


@on_a_loop
async def test_a_recreated_topic_inherits_nothing():
    rig = Rig()
    log = await rig.start()
    fill(log, 10)
    log.advance_log_start_offset(8)
    log = await rig.restart()
    rig.logs.remove(log)
    with pytest.raises(LogBusyError) as busy:
        rig.logs.create(PARTITION, b"\1" * 16, rig.config)
    await busy.value.wait()
    fill(rig.logs.create(PARTITION, b"\1" * 16, rig.config), 3)
    log = await rig.restart("kill")
    await rig.settle()
    assert (await contents(log), log.damaged) == (filled(range(3)), False)
    assert folders(rig, "/a") == ["events-0"]


@on_a_loop
async def test_a_quarantined_log_is_kept_but_not_loaded_even_with_the_longest_name():
    rig = Rig()
    await rig.start()
    rig.logs.quarantine(rig.logs.create(TopicPartition("x" * 249, 1), TOPIC_ID, rig.config))
    await rig.restart()
    await rig.settle()
    assert len(rig.logs.all()) == 1
    assert [len(name) for name in folders(rig, "/a") if name.endswith("-stray")] == [255]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO])
@on_a_loop
async def test_a_failing_disk_takes_only_its_own_partitions_offline(number):
    rig = two_disks()
    log = await rig.start()
    other = rig.logs.create(OTHER, TOPIC_ID, rig.config)
    fill(log, 3)
    rig.drive.fail("/a", number)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        fill(log, 1)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        rig.logs.create(PARTITION, TOPIC_ID, rig.config)
    fill(other, 2)
    await rig.settle()
    assert (rig.offline, rig.logs.all(), rig.logs.is_offline(PARTITION)) == (
        [PARTITION],
        [other],
        True,
    )
    assert [report.error_code for report in rig.logs.describe()] == [Code.KAFKA_STORAGE_ERROR, 0]
    await rig.stop()
    rig.drive.heal()
    assert await contents(await rig.start()) == filled(range(3))
    assert rig.logs.directories.previous_broker_epoch == -1


@on_a_loop
async def test_running_out_of_descriptors_is_not_the_disks_fault():
    rig = Rig()
    log = await rig.start()
    rig.drive.fail("/a", errno.EMFILE)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        rig.logs.create(OTHER, TOPIC_ID, rig.config)
    flushed = asyncio.ensure_future(flush(log))
    await asyncio.sleep(0.01)
    rig.drive.heal()
    await flushed
    assert rig.logs.directories.any_online


@on_a_loop
async def test_a_disk_that_fails_at_the_start_may_hold_any_partition_but_a_new_one():
    rig = two_disks()
    await rig.start()
    await rig.stop()
    rig.drive.fail("/a")
    await rig.load()
    with refusal(Code.KAFKA_STORAGE_ERROR):
        rig.logs.create(PARTITION, TOPIC_ID, rig.config)
    assert rig.logs.create(OTHER, TOPIC_ID, rig.config, is_new=True).local.directory.path == "/b"
    await rig.stop()
    rig.drive.fail("/b")
    with pytest.raises(DirectoryError, match="Cannot use the log directory /b"):
        await rig.load()


@on_a_loop
async def test_a_log_moves_while_it_is_written():
    rig = two_disks()
    log = await rig.start()
    fill(log, 30)
    rig.logs.move(PARTITION, "/b")
    assert rig.logs.describe()[1].replicas == [(PARTITION, 0, 30, True)]
    while log.local.directory.path == "/a":
        fill(log, 1)
        await asyncio.sleep(0)
    await rig.settle()
    count = log.offsets.log_end_offset
    assert (folders(rig, "/a"), folders(rig, "/b")) == ([], ["events-0"])
    assert rig.logs.describe()[1].replicas == [(PARTITION, log.size_bytes, 0, False)]
    assert await contents(await rig.restart("lose_power")) == filled(range(count))


@on_a_loop
async def test_a_move_is_cancelled_by_naming_the_old_directory():
    rig = two_disks()
    fill(await rig.start(), 30)
    rig.logs.move(PARTITION, "/b")
    await asyncio.sleep(0)
    rig.logs.move(PARTITION, "/a")
    await rig.settle()
    assert (folders(rig, "/a"), folders(rig, "/b")) == (["events-0"], [])


@pytest.mark.parametrize("changes", range(0, 130, 2))
@on_a_loop
async def test_a_power_loss_at_any_point_of_a_move_leaves_one_whole_log(changes):
    rig = two_disks(seed=changes)
    fill(await rig.start(), 12)
    await rig.restart()
    rig.drive.crash_after(changes)
    rig.logs.move(PARTITION, "/b")
    await rig.settle()
    log = await rig.restart("lose_power")
    await rig.settle()
    assert (await contents(log), log.offsets.high_watermark) == (filled(range(12)), 12)
    assert folders(rig, "/a") + folders(rig, "/b") == ["events-0"]


MANY_PARTITIONS = """
import asyncio, resource, sys
from host.real import real_host
from protocol.names import TopicPartition
from storage.config import LogConfig, StorageConfig
from storage.log_manager import LogManager
from tests.harness.storage.rig import OWNER, TOPIC_ID, contents, fill, filled, flush

async def life(count):
    logs, config = LogManager(real_host(), StorageConfig({"log.dirs": sys.argv[1]})), LogConfig({})
    logs.directories.open(), logs.directories.claim(OWNER), await logs.load(config)
    for index in range(int(sys.argv[2])):
        name = TopicPartition("many", index)
        log = logs.get(name) or logs.create(name, TOPIC_ID, config)
        fill(log, 1)
        assert await contents(log) == filled(range(count))
    await asyncio.gather(*map(flush, logs.all()))
    await logs.close(1)
    print(logs.directories.previous_broker_epoch)

resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[3]),) * 2)
asyncio.run(life(1))
asyncio.run(life(2))
"""


@pytest.mark.parametrize(
    ("partitions", "limit"), [(300, 100), pytest.param(5000, 1024, marks=pytest.mark.soak)]
)
def test_there_may_be_more_partitions_than_open_files(tmp_path, partitions, limit):
    command = [sys.executable, "-c", MANY_PARTITIONS, tmp_path, str(partitions), str(limit)]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["-1", "1"], "")


@on_a_loop
async def test_a_clean_stop_shares_or_spares_the_syncs_that_it_can():
    rig = Rig()
    await rig.load()
    for index in range(200):
        fill(rig.logs.create(TopicPartition("many", index), TOPIC_ID, rig.config), 1)
    await rig.logs.close(1)
    assert rig.drive.syncs < 6.5 * 200
    await rig.lose_power()
    await rig.load()
    assert [await contents(log) for log in rig.logs.all()] == [filled([0])] * 200
