"""No log enters a folder that holds another's, as it could on a disk that ignores letter case."""

import pytest

from protocol.errors import Code
from storage.errors import DirectoryError
from storage.files import TOPIC_ID as TOPIC_ID_FILE
from storage.files import folder_name
from tests.harness.simulation.fakes.caseless_disk import CaselessDrive
from tests.harness.storage.rig import PARTITION, Rig, contents, fill, filled, on_a_loop, refusal

TWIN, TWIN_ID = PARTITION._replace(topic="Events"), b"\1" * 16


async def caseless(*directories):
    rig = Rig(directories=directories)
    rig.drive = CaselessDrive(rig.random, directories)
    fill(await rig.start(), 3)
    return rig


async def both_are_whole(rig):
    assert await contents(await rig.restart()) == filled(range(3))
    assert await contents(rig.logs.get(TWIN)) == filled(range(5))


@on_a_loop
async def test_a_log_is_not_created_in_anothers_folder():
    rig = await caseless("/a")
    with refusal(Code.KAFKA_STORAGE_ERROR):
        rig.logs.create(TWIN, TWIN_ID, rig.config)
    assert await contents(await rig.restart()) == filled(range(3))


@on_a_loop
async def test_it_takes_another_directory_and_cannot_be_moved_from_there():
    rig = await caseless("/a", "/b")
    with refusal(Code.REPLICA_NOT_AVAILABLE):
        rig.logs.move(TWIN, "/a")
    fill(rig.logs.create(TWIN, TWIN_ID, rig.config), 5)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        rig.logs.move(TWIN, "/a")
    await both_are_whole(rig)


@on_a_loop
async def test_a_move_is_given_up_if_the_folder_is_taken_meanwhile():
    rig = await caseless("/a", "/b")
    rig.logs.move(PARTITION, "/b")
    fill(rig.logs.create(TWIN, TWIN_ID, rig.config), 5)
    await rig.settle()
    assert not rig.logs.directories.failed_paths
    await both_are_whole(rig)


@on_a_loop
async def test_a_start_does_not_finish_a_move_into_anothers_folder():
    rig = await caseless("/a")
    await rig.stop()
    future = f"/a/{folder_name(TWIN, 'future', bytes(16))}"
    rig.disk.make_directory(future)
    rig.disk.write(f"{future}/{TOPIC_ID_FILE}", b"")
    with pytest.raises(DirectoryError, match="ignores letter case"):
        await rig.start()
