"""`klamm recover` meets logs without a topic id, as a power loss leaves those never flushed."""

import asyncio

import pytest

from client.admin.admin import Admin
from controller.recovery.copy import COPY_FILE
from controller.store import znodes
from protocol.names import TopicPartition
from storage.files import TOPIC_ID
from tests.harness.simulation import slips
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios.stage import (
    FOLDER,
    NAME,
    controller_of,
    leads,
    lose_all_unsynced,
    place,
    scenario,
    values,
    write,
)
from tests.harness.simulation.workload import create_topic
from tests.harness.simulation.world import DATA


def lose_store(world):
    for machine in world.brokers.values():
        machine.crash()
    world.store.lose_data()


async def recover_and_start(world):
    await slips.recover(world)
    for machine in world.brokers.values():
        machine.start()
    await converged(world)


async def with_a_deleted_topic():
    """Returns the world, its controller, and a crashed broker whose log of the topic has no id."""
    world = await started(0, 2, {})
    stays = controller_of(world)
    [away] = (machine for machine in world.brokers.values() if machine is not stays)
    await place(world, NAME.topic, [away])
    away.crash()
    slips.delete(away, f"{FOLDER}/{TOPIC_ID}")
    await asyncio.sleep(10)  # its session ends
    await Admin(world.client("admin")).delete_topic(NAME.topic)
    return world, stays, away


@pytest.mark.parametrize(("written", "empty"), [(1, 2), (2, 1)])
def test_an_empty_log_without_an_id_does_not_displace_its_topics_other_partitions(written, empty):
    async def story():
        world = await started(0, 2, {})
        await create_topic(world.client("admin"), NAME.topic, [[written], [empty]])
        await converged(world)
        assert await write(world, b"first")
        lose_store(world)
        for machine in world.brokers.values():  # so that only the logs tell of the topic
            slips.delete(machine, f"{DATA}/{COPY_FILE}")
        slips.delete(world.brokers[empty], f"{DATA}/{TopicPartition(NAME.topic, 1)}/{TOPIC_ID}")
        await recover_and_start(world)
        assert await values(world) == [b"first"]
        assert [world.state(NAME.topic, i).replicas for i in (0, 1)] == [(written,), (empty,)]

    simulate(story())


@scenario()
async def test_a_log_without_an_id_does_not_bring_a_deleted_topic_back():
    world, _, away = await with_a_deleted_topic()
    await asyncio.sleep(3)  # the other broker's copy notes the deletion
    lose_store(world)
    await recover_and_start(world)
    assert not world.states, "the topic is back"
    assert not away.wiring.logs.all()


@scenario()
async def test_a_topic_whose_only_log_has_lost_its_id_keeps_its_id_and_settings():
    """A share group stands still if its dead-letter topic loses this setting."""
    settings = {"errors.deadletterqueue.group.enable": "true"}
    world = await started(0, 2, {})
    holder = world.brokers[1]
    await place(world, NAME.topic, [holder], settings)
    topic_id = world.znode(znodes.topic_path(NAME.topic))["topic_id"]
    await asyncio.sleep(3)  # the copies note the topic
    lose_all_unsynced(holder)
    lose_store(world)
    await recover_and_start(world)
    assert world.znode(znodes.topic_config_path(NAME.topic))["config"] == settings
    assert world.znode(znodes.topic_path(NAME.topic))["topic_id"] == topic_id


@scenario()
async def test_a_deleted_topics_log_without_an_id_does_not_join_a_later_topic_of_its_name():
    world, stays, _ = await with_a_deleted_topic()
    await create_topic(world.client("admin"), NAME.topic, [[stays.id]])
    await leads(world, stays)
    assert await write(world, b"later")
    await asyncio.sleep(3)  # the running broker's copy notes both changes
    lose_store(world)
    await recover_and_start(world)
    assert world.state(*NAME).replicas == (stays.id,)
    assert await values(world) == [b"later"]
