"""What the inventory takes for a loss, and what it does not."""

import pytest

from storage.directories.inventory import FILE_NAME
from storage.errors import DirectoryError
from storage.files import folder_name
from storage.log_manager import LogManager
from tests.harness.storage.rig import (
    PARTITION,
    TOPIC_ID,
    Rig,
    contents,
    fill,
    filled,
    flush,
    on_a_loop,
)

OTHER = PARTITION._replace(topic="other")


async def stopped_with_two_logs(seed=0):
    rig = Rig(directories=("/a", "/b"), seed=seed)
    fill(await rig.start(), 3)
    fill(rig.logs.create(OTHER, TOPIC_ID, rig.config), 3)
    await rig.logs.directories.inventory.advance()
    await rig.stop()
    return rig


def opened(rig):
    rig.host.disk = rig.disk
    logs = LogManager(rig.host, rig.storage_config)
    logs.directories.open()
    logs.release()
    return logs.directories.inventory


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"\xff\xfe\x00", b"[]", b'{"version": 1}', b"[" * 100_000),
        b'{"version": 1, "generation": Infinity, "logs": []}',
        b'{"version": 1, "generation": 1, "logs": [{"topic_id": 7}]}',
    ],
    ids=range(7),
)
@on_a_loop
async def test_a_damaged_copy_is_ignored_and_the_other_still_counts(content, caplog):
    rig = await stopped_with_two_logs()
    rig.disk.write(f"/a/{FILE_NAME}", content)
    assert not opened(rig).losses()
    assert f"Ignoring /a/{FILE_NAME}" in caplog.text
    rig.disk.remove(f"/a/{PARTITION}")
    assert list(opened(rig).losses()) == [PARTITION]


@on_a_loop
async def test_a_newer_format_is_refused():
    rig = await stopped_with_two_logs()
    rig.disk.write(f"/a/{FILE_NAME}", b'{"version": 2}')
    with pytest.raises(DirectoryError, match="format version 2"):
        opened(rig)


@on_a_loop
async def test_a_directory_that_was_offline_for_a_run_is_not_older_and_is_still_missed():
    rig = await stopped_with_two_logs()
    rig.drive.fail("/b")
    await rig.load()
    await rig.logs.directories.inventory.advance()
    await rig.stop()
    rig.drive.heal()
    assert not opened(rig).losses()
    rig.storage_config.directories = ("/a",)
    assert list(opened(rig).losses()) == [OTHER]


@on_a_loop
async def test_a_partition_may_be_moved_by_hand_to_a_new_directory():
    rig = await stopped_with_two_logs()
    rig.disk.make_directory("/c")
    rig.disk.rename(f"/b/{OTHER}", f"/c/{OTHER}")
    rig.storage_config.directories = ("/a", "/c")
    assert not opened(rig).losses()


@pytest.mark.parametrize("changes", range(70))
@on_a_loop
async def test_a_power_loss_during_a_move_or_a_new_generation_is_no_loss(changes):
    rig, moved = await stopped_with_two_logs(seed=changes), PARTITION._replace(topic="moved")
    await rig.load()
    fill(log := rig.logs.create(moved, b"\1" * 16, rig.config), 3)
    await flush(log)
    await rig.logs.directories.inventory.advance()
    rig.logs.create(PARTITION._replace(topic="new"), b"\2" * 16, rig.config)
    rig.drive.crash_after(changes)
    rig.logs.move(moved, "/b")
    await rig.logs.directories.inventory.advance()
    await rig.settle()
    await rig.lose_power()
    assert not opened(rig).losses()
    await rig.load()
    assert await contents(rig.logs.get(moved)) == filled(range(3))


@pytest.mark.parametrize("topic", ["short", "long" * 62], ids=["short", "long"])
@on_a_loop
async def test_a_move_that_lacked_its_last_rename_is_finished_under_the_whole_name(topic):
    rig, moved = await stopped_with_two_logs(), PARTITION._replace(topic=topic)
    await rig.load()
    fill(rig.logs.create(moved, b"\1" * 16, rig.config), 3)
    await rig.logs.directories.inventory.advance()
    await rig.stop()
    rig.disk.rename(f"/a/{moved}", f"/b/{folder_name(moved, 'future', bytes(16))}")
    assert not opened(rig).losses()
    await rig.load()
    assert await contents(rig.logs.get(moved)) == filled(range(3))
