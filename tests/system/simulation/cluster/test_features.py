"""A cluster offers a feature only while every broker has it."""

import asyncio

import pytest

from broker.cluster.registration import BrokerRegistration
from protocol.features import SUPPORTED_FEATURES
from protocol.messages.api_versions import ApiVersionsRequest
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    ask,
    place,
    restart,
    serves,
    shut_down,
    unseat,
)
from tests.harness.simulation.workload import reassign


@pytest.fixture
def old(monkeypatch):
    """The ids of the brokers that register without features, as the last release does."""
    ids, describe = set(), BrokerRegistration._describe

    def without_features(registration):
        broker = describe(registration)
        return broker._replace(features={}) if broker.id in ids else broker

    monkeypatch.setattr(BrokerRegistration, "_describe", without_features)
    return ids


async def offered(world):
    """The finalized levels and their epoch, on which all running brokers must agree."""
    await asyncio.sleep(1)
    answers = []
    for machine in world.brokers.values():
        if machine.serving:
            response = await ask(world, machine, ApiVersionsRequest())
            levels = {each.name: each.max_version_level for each in response.finalized_features}
            answers.append((levels, response.finalized_features_epoch))
    assert answers == answers[:1] * len(answers)
    return answers[0]


async def with_an_old_broker_down(old):
    old.add(3)
    world = await started(0, 3, {})
    await place(world, NAME.topic, world.brokers.values())
    assert (await offered(world))[0] == {}
    await shut_down(world, world.brokers[3])
    await unseat(world)
    assert (await offered(world))[0] == {}
    return world


def test_a_feature_waits_for_a_broker_that_is_down_until_it_is_upgraded(old):
    async def story():
        world = await with_an_old_broker_down(old)
        old.clear()
        world.brokers[3].start()
        await converged(world)
        finalized = await offered(world)
        assert finalized[0] == SUPPORTED_FEATURES
        await shut_down(world, world.brokers[1])
        await unseat(world)
        assert await offered(world) == finalized

    simulate(story())


def test_a_broker_without_replicas_counts_only_while_it_runs(old):
    async def story():
        world = await with_an_old_broker_down(old)
        await reassign(world.client("admin"), NAME, [1, 2])
        levels, epoch = await offered(world)
        assert levels == SUPPORTED_FEATURES
        world.brokers[3].start()
        await serves(world, world.brokers[3])
        levels, later_epoch = await offered(world)
        assert levels == {}
        old.clear()
        await restart(world, world.brokers[3])
        levels, last_epoch = await offered(world)
        assert levels == SUPPORTED_FEATURES
        assert epoch < later_epoch < last_epoch

    simulate(story())
