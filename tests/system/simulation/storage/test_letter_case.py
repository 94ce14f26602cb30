"""`orders` and `Orders` are two topics, unless some broker's disk cannot tell them apart."""

import asyncio
from random import Random

import pytest

from controller.metadata.cluster import NO_LEADER
from protocol.errors import Code, KafkaError
from protocol.messages import metadata
from protocol.messages.admin import topics
from tests.harness.simulation.fakes.caseless_disk import CaselessDrive
from tests.harness.simulation.run import converged, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    ask,
    controller_of,
    place,
    scenario,
    serves,
    shut_down,
    values,
    wait,
    write,
)
from tests.harness.simulation.workload import create_topic, read_all, to_controller
from tests.harness.simulation.world import DATA

TWIN = NAME.topic.upper()


async def with_a_caseless_broker():
    """A topic with one record is on a broker that ignores case, and is not the controller."""
    world = await started(0, 3, {"auto.create.topics.enable": "true"})
    caseless = next(m for m in world.brokers.values() if m is not controller_of(world))
    caseless.crash()
    caseless.drive = CaselessDrive(Random(0), world.directories)
    caseless.start()
    await converged(world)
    await place(world, NAME.topic, [caseless])
    assert await write(world, b"kept")
    return world, caseless


async def create(world, *names, validate_only=False):
    wanted = [topics.CreatableTopic(name=n, num_partitions=1, replication_factor=1) for n in names]
    request = topics.CreateTopicsRequest(topics=wanted, timeout_ms=0, validate_only=validate_only)
    return (await to_controller(world.client("admin"), request)).topics


@scenario()
async def test_both_names_work_where_every_disk_tells_them_apart():
    world = await started(0, 3, {})
    for name in (NAME.topic, TWIN):
        await place(world, name, world.brokers.values())
    assert await write(world, b"kept")
    assert await values(world) == [b"kept"]
    assert await read_all(world.client("reader"), NAME._replace(topic=TWIN)) == []


@scenario()
async def test_the_second_name_is_refused_with_the_reason():
    world, caseless = await with_a_caseless_broker()
    for validate_only in (True, False):
        [result] = await create(world, TWIN, validate_only=validate_only)
        assert result.error_code == Code.INVALID_TOPIC_EXCEPTION
        assert f"with topic 'topic': broker {caseless.id} has a disk that" in result.error_message
    request = metadata.MetadataRequest(topics=[metadata.MetadataRequestTopic(name=TWIN)])
    [created] = (await ask(world, caseless, request)).topics
    assert created.error_code == Code.INVALID_TOPIC_EXCEPTION
    assert await values(world) == [b"kept"]
    assert [name for _, name in world.states] == [NAME]


@scenario()
async def test_of_two_new_names_one_is_created_in_one_request_or_in_two_at_once():
    world, _ = await with_a_caseless_broker()
    assert [r.error_code for r in await create(world, "a", "A")] == [0, 17]
    both = await asyncio.gather(create(world, "b"), create(world, "B"))
    assert sorted(result.error_code for [result] in both) == [0, 17]


@scenario()
async def test_a_broker_that_was_away_at_the_creation_leaves_the_second_replica_offline():
    world, caseless = await with_a_caseless_broker()
    await shut_down(world, caseless)
    await create_topic(world.client("admin"), TWIN, [[caseless.id]])
    caseless.start()
    await serves(world, caseless)
    await wait(world, lambda: not world.state(TWIN).is_new, "no election")
    await wait(world, lambda: world.state(TWIN).leader == NO_LEADER, "it has a leader")
    assert await write(world, b"more")
    assert [r.value for r in await read_all(world.client("reader"), NAME)] == [b"kept", b"more"]
    assert [n for n in caseless.drive.find(DATA).names if n.lower() == str(NAME)] == [str(NAME)]
    with pytest.raises(KafkaError):
        caseless.wiring.replicas.replica(TWIN, 0)
