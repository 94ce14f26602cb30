"""A broker whose directories lack what it had is never intact, and never quietly starts over."""

import asyncio
from copy import deepcopy

import pytest

from controller.metadata.cluster import NO_EPOCH, NO_LEADER
from protocol.messages.admin.topics import DeleteTopicsRequest, DeleteTopicState
from tests.harness.simulation.fakes.disk import _Folder
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged, simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    allow_losses,
    alone,
    log_of,
    lose_all_unsynced,
    once,
    place,
    scenario,
    shut_down,
    staged,
    values,
    wait,
    write,
)
from tests.harness.simulation.workload import to_controller
from tests.harness.simulation.world import DATA

TWO_DISKS = {"log.dirs": f"{DATA},/more"}


def put(machine, path, folder):
    root = machine.drive.root
    root.names[path[1:]] = root.durable[path[1:]] = folder


def delete_the_folder(world, machine, older):
    del machine.drive.find(DATA).names[str(NAME)]
    return f"the folder {DATA}/{NAME} is missing"


def empty_the_folder(world, machine, older):
    machine.drive.find(f"{DATA}/{NAME}").names.clear()
    return f"{DATA}/{NAME} has lost its segment files"


def leave_the_directory_out(world, machine, older):
    world.properties["log.dirs"] = "/more"
    return f"{DATA} is no longer in log.dirs"


def leave_it_unmounted(world, machine, older):
    put(machine, DATA, _Folder())
    return f"{DATA} is empty, or its disk is not mounted"


def leave_all_unmounted(world, machine, older):
    machine.wipe()
    return "is empty, or its disk is not mounted"


def restore_the_directory(world, machine, older):
    put(machine, DATA, older.names[DATA[1:]])
    return f"{DATA} is an older copy"


def restore_all(world, machine, older):
    machine.drive.root = older
    return "is an older copy"


slips = pytest.mark.parametrize(
    "slip",
    [
        *(delete_the_folder, empty_the_folder, leave_the_directory_out, leave_it_unmounted),
        *(leave_all_unmounted, restore_the_directory, restore_all),
    ],
)


@slips
@pytest.mark.parametrize("copied_while_running", [False, True])
def test_a_single_replica_does_not_start_until_its_records_are_back(slip, copied_while_running):
    lines = []

    async def story():
        world, only = await alone(properties=TWO_DISKS)
        assert await write(world, b"first")
        if not copied_while_running:
            await shut_down(world, only)
        older = deepcopy(only.drive.root)
        only.start()
        await converged(world)
        assert await write(world, b"second")
        await shut_down(world, only)
        whole = deepcopy(only.drive.root)
        cause = slip(world, only, older)
        only.start()
        await asyncio.sleep(10)
        refusals = [line for line in lines if "Cannot start" in line]
        assert len(refusals) > 1
        assert all(cause in line and str(NAME) in line for line in refusals)
        only.crash()
        only.drive.root = whole
        world.properties |= TWO_DISKS
        only.start()
        assert await values(world) == [b"first", b"second"]

    simulate(story(), lines.append)


@slips
def test_the_last_replica_to_stop_is_not_elected_without_its_records(slip):
    async def story():
        world, first, second, third, _ = await staged(TWO_DISKS)
        assert log_of(first).local.directory.path == DATA
        await shut_down(world, first)
        older = deepcopy(first.drive.root)
        first.start()
        await converged(world)
        assert await write(world, b"second")
        for machine in (third, second, first):
            await shut_down(world, machine)
        slip(world, first, older)
        first.start()
        await wait(world, lambda: first.wiring, "it does not start")
        world.properties |= TWO_DISKS
        await asyncio.sleep(5)
        assert world.state(*NAME).leader == NO_LEADER
        second.start()
        third.start()
        assert await values(world) == [b"first", b"second"]
        check_copies(world)

    simulate(story())


@scenario()
async def test_a_clean_restart_is_intact_also_with_a_new_directory_order_and_a_deleted_topic():
    world, only = await alone(properties=TWO_DISKS)
    await place(world, "gone", [only])
    request = DeleteTopicsRequest(topics=[DeleteTopicState(name="gone")], timeout_ms=1000)
    await to_controller(world.client("admin"), request)
    await shut_down(world, only)
    world.properties["log.dirs"] = f"/more,{DATA}"
    only.start()
    await converged(world)
    assert only.wiring.logs.directories.previous_broker_epoch != NO_EPOCH


@scenario()
async def test_a_power_loss_that_takes_a_new_empty_log_is_no_reason_to_refuse():
    world, only = await alone(properties=TWO_DISKS)
    once(world, lambda: len(only.wiring.logs.all()) == 2, lambda: lose_all_unsynced(only))
    creating = asyncio.ensure_future(place(world, "new", [only]))
    await wait(world, lambda: not only.process, "no power loss")
    await asyncio.gather(creating, return_exceptions=True)
    only.start()
    await converged(world)


@scenario()
async def test_an_older_segment_that_is_deleted_under_a_leader_is_noticed_and_copied_back():
    world, first, *_ = await staged(settings={"segment.bytes": "100"})
    assert await write(world, b"second")
    await asyncio.sleep(1)
    allow_losses(world)
    process = first.process
    del first.drive.find(f"{DATA}/{NAME}").names[f"{0:020}.log"]
    await wait(world, lambda: first.process is not process, "it goes on")
    assert await values(world) == [b"first", b"second"]
    check_copies(world)


@pytest.mark.parametrize("base_offset", [0, 1, 2])
def test_a_replica_that_lost_a_segment_while_it_was_stopped_is_not_elected(base_offset):
    async def story():
        world, first, second, third, _ = await staged(settings={"segment.bytes": "100"})
        for value in (b"second", b"third"):
            assert await write(world, value)
        for machine in (third, second, first):
            await shut_down(world, machine)
        allow_losses(world)
        del first.drive.find(f"{DATA}/{NAME}").names[f"{base_offset:020}.log"]
        first.start()
        await asyncio.sleep(5)
        assert world.state(*NAME).leader == NO_LEADER
        second.start()
        third.start()
        assert await values(world) == [b"first", b"second", b"third"]
        check_copies(world)

    simulate(story())
