"""A broker never makes a second folder for a partition, since it could not start with both."""

import asyncio
import errno
from unittest.mock import patch

import pytest

from storage import files
from tests.harness.simulation.fakes.disk import MemoryDisk
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios.stage import (
    FOLDER,
    NAME,
    controller_of,
    expire_session,
    heal,
    log_of,
    part,
    restart,
    scenario,
    serves,
    shut_down,
    values,
    wait,
    write,
)
from tests.harness.simulation.workload import create_topic
from tests.harness.simulation.world import DATA

TWO_DISKS = {"log.dirs": f"{DATA},/more"}


async def without_topics():
    """Returns the world, and the two brokers that are not its controller."""
    world = await started(0, 3, TWO_DISKS)
    return world, *(each for each in world.brokers.values() if each is not controller_of(world))


def homes(machine):
    return [path for path in (DATA, "/more") if str(NAME) in machine.drive.find(path).names]


@scenario()
async def test_a_partition_in_its_first_state_may_be_on_the_disk_that_failed_at_a_restart():
    """The follower is outside the first ISR, so its restarts leave the partition epoch at 0."""
    world, leader, follower = await without_topics()
    await shut_down(world, follower)
    await create_topic(world.client("admin"), NAME.topic, [[leader.id, follower.id]])
    part(world, follower, leader)
    follower.start()
    await wait(world, lambda: follower.serving and log_of(follower), "it has no log")
    await shut_down(world, follower)
    assert (homes(follower), world.state(*NAME).partition_epoch) == ([DATA], 0)
    follower.drive.fail(DATA)
    follower.start()
    await serves(world, follower)
    await asyncio.sleep(1)
    follower.drive.heal()
    heal(world)
    await restart(world, follower)
    await converged(world)
    assert homes(follower) == [DATA]


@scenario()
async def test_a_broker_that_started_without_one_disk_takes_new_partitions():
    world, machine, _ = await without_topics()
    machine.drive.fail(DATA)
    await restart(world, machine)
    await asyncio.sleep(1)
    await create_topic(world.client("admin"), NAME.topic, [[machine.id]])
    assert await write(world, b"first")
    assert homes(machine) == ["/more"]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EMFILE])
def test_a_creation_that_fails_half_way_is_not_repeated_on_another_disk(number):
    """The folder is made, and its first file is not. The other disk then has fewer logs."""
    original = MemoryDisk.write

    def write_or_fail(disk, path, data):
        if path == f"{FOLDER}/{files.TOPIC_ID}":
            raise OSError(number, "It fails", path)
        original(disk, path, data)

    async def story():
        world, machine, _ = await without_topics()
        with patch.object(MemoryDisk, "write", write_or_fail):
            await create_topic(world.client("admin"), NAME.topic, [[machine.id]])
            await create_topic(world.client("admin"), "other", [[machine.id]])
            await asyncio.sleep(1)
        expire_session(world, machine.process)  # so that it is given its roles again
        await asyncio.sleep(3)
        await restart(world, machine)
        await converged(world)
        assert await write(world, b"first")
        assert (await values(world), homes(machine)) == ([b"first"], [DATA])

    simulate(story())
