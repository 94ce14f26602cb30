"""What a cluster does where neither the replication factor nor min.insync.replicas is set."""

import pytest

from protocol.errors import Code
from protocol.messages.admin.topics import CreatableTopic, CreateTopicsRequest
from tests.harness import asking
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios import stage
from tests.harness.simulation.scenarios.stage import NAME, scenario
from tests.harness.simulation.workload import to_controller

TOPIC, BROKER = 2, 4


async def create(world):
    new = CreatableTopic(name=NAME.topic, num_partitions=-1, replication_factor=-1)
    request = CreateTopicsRequest(topics=[new], timeout_ms=5000)
    [created] = (await to_controller(world.client("admin"), request)).topics
    return created


def min_isr_in(configs):
    return next(config.value for config in configs if config.name == "min.insync.replicas")


@pytest.mark.parametrize(
    ("brokers", "properties", "replicas", "min_isr"),
    [
        (1, {}, 1, "1"),
        (2, {}, 2, "1"),
        (3, {}, 3, "2"),
        (4, {}, 3, "2"),
        (3, {"default.replication.factor": 1}, 1, "1"),
        (3, {"min.insync.replicas": 1}, 3, "1"),
    ],
)
def test_a_new_topic_gets_up_to_three_replicas(brokers, properties, replicas, min_isr):
    async def story():
        world = await started(0, brokers, properties)
        created = await create(world)
        await converged(world)
        request = asking.settings_request(TOPIC, NAME.topic)
        [described] = (await stage.ask(world, world.brokers[1], request)).results
        assert len(world.state(*NAME).replicas) == created.replication_factor == replicas
        assert min_isr_in(created.configs) == min_isr_in(described.configs) == min_isr

    simulate(story())


async def three_replicas():
    world = await started(0, 4, stage.STEADY)
    controller = stage.controller_of(world)
    replicas = [machine for machine in world.brokers.values() if machine is not controller]
    await stage.place(world, NAME.topic, replicas)
    return world, *replicas


@scenario()
async def test_a_broker_that_is_away_still_counts_for_a_new_topics_replicas():
    world = await started(0, 3, {})
    await stage.place(world, "older", world.brokers.values())
    away = next(m for m in world.brokers.values() if m is not stage.controller_of(world))
    await stage.shut_down(world, away)
    assert (await create(world)).replication_factor == 3


@scenario()
async def test_the_last_of_three_replicas_acknowledges_nothing_alone():
    world, first, second, third = await three_replicas()
    third.crash()
    await stage.isr_is(world, first, second)
    assert await stage.write(world, b"on two")
    second.crash()
    await stage.isr_is(world, first)
    await stage.wait(world, lambda: len(first.wiring.replicas.leader(*NAME).state.isr) == 1, "news")
    refused = await stage.produce(world, first, stage.batch(b"on one"))
    assert refused.error_code == Code.NOT_ENOUGH_REPLICAS
    assert world.state(*NAME).eligible == (second.id,)


@pytest.mark.parametrize("how", ["in its properties", "while it runs"])
def test_nobody_stays_eligible_beside_a_leader_whose_own_minimum_is_lower(how):
    async def story():
        world, first, second, third = await three_replicas()
        if how == "in its properties":
            await stage.shut_down(world, first)
            first.properties["min.insync.replicas"] = "1"
            first.start()
            await converged(world)
            await stage.hand_lead_to(world, first)
        else:
            request = asking.edit_request(BROKER, str(first.id), "min.insync.replicas", "1")
            assert not (await stage.ask(world, first, request)).responses[0].error_code
        await stage.shut_down(world, third)
        await stage.shut_down(world, second)
        assert await stage.write(world, b"on one")
        first.crash()
        second.start()
        await stage.serves(world, second)
        await stage.isr_is(world)
        first.start()
        third.start()
        assert await stage.values(world) == [b"on one"]

    simulate(story())
