"""A replica whose bits rot is found out, and gets its records back from another."""

import asyncio

from client.producer.producer import Producer
from controller.store import znodes
from protocol.names import TopicPartition
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.workload import create_topic, read_all, reassign
from tests.harness.simulation.world import DATA

NAME = TopicPartition("topic", 0)
VALUES = [b"first", b"second", b"third"]


async def written(count):
    """Returns the world and its brokers: the topic's replicas first, and the controller last."""
    world = await started(0, 4, {"min.insync.replicas": 2, "log.scrub.interval.ms": 20_000})
    controller = world.znode(znodes.CONTROLLER)["brokerid"]
    machines = sorted(world.brokers.values(), key=lambda machine: machine.id == controller)
    await create_topic(world.client("admin"), NAME.topic, [[m.id for m in machines[:count]]])
    producer = Producer(world.client("writer"))
    for value in VALUES:
        await (await producer.send(NAME.topic, value))
    await converged(world)
    return world, *machines


async def with_an_eligible_follower():
    world, leader, follower, *_ = await written(2)
    follower.stop()
    world.wires.cuts[follower.name, leader.name] = True
    await asyncio.sleep(10)
    assert follower.serving
    assert world.state(*NAME).eligible == (follower.id,)
    return world, leader, follower


async def rot_until_found(world, machine):
    machine.drive.flip(f"{DATA}/{NAME}/{0:020}.log", 68)
    names = machine.drive.find(f"{DATA}/{NAME}").names
    await world.until(lambda: f"{0:020}.log.1.damaged" not in names, 30)
    await asyncio.sleep(3)


async def check_whole(world, values=VALUES):
    await converged(world)
    check_copies(world)
    assert [record.value for record in await read_all(world.client("reader"), NAME)] == values


def test_a_new_replica_does_not_copy_its_leaders_gap():
    async def story():
        world, leader, follower, _, newcomer = await written(3)
        finding = world.spawn(rot_until_found(world, leader))
        await reassign(world.client("mover"), NAME, [newcomer.id, leader.id, follower.id])
        await finding
        await check_whole(world)

    simulate(story())


def test_a_leader_that_is_alone_gives_way_to_an_eligible_replica():
    async def story():
        world, leader, follower = await with_an_eligible_follower()
        await rot_until_found(world, leader)
        assert world.state(*NAME).leader == follower.id
        world.wires.cuts.clear()
        await check_whole(world)

    simulate(story())


def test_an_eligible_replica_with_damage_does_not_take_over():
    async def story():
        world, leader, follower = await with_an_eligible_follower()
        await rot_until_found(world, follower)
        leader.crash()
        await asyncio.sleep(10)
        assert world.state(*NAME).leader != follower.id
        world.wires.cuts.clear()
        leader.start()
        await check_whole(world)

    simulate(story())


def test_one_rotten_batch_does_not_hand_the_partition_to_a_shorter_log():
    async def story():
        world, leader, follower = await with_an_eligible_follower()
        await reassign(world.client("mover"), NAME, [follower.id, leader.id])  # so it wins a tie
        follower.crash()
        follower.wipe()
        follower.start()
        await rot_until_found(world, leader)
        await asyncio.sleep(20)
        world.wires.cuts.clear()
        await check_whole(world, VALUES[1:])

    simulate(story())


def test_rot_is_found_by_a_broker_that_never_runs_for_a_whole_interval():
    async def story():
        world = await started(0, 3, {"log.scrub.interval.ms": 20_000})
        machine = world.brokers[1]
        await create_topic(world.client("admin"), NAME.topic, [[machine.id]])
        producer = Producer(world.client("writer"))
        for value in VALUES:
            await (await producer.send(NAME.topic, value))
        machine.stop()
        await asyncio.sleep(5)
        machine.drive.flip(f"{DATA}/{NAME}/{0:020}.log", 68)
        for _ in range(12):
            machine.stop()
            await asyncio.sleep(15)
            log = machine.wiring.logs.get(NAME)
            if log.host.disk.exists(f"{log.segments[0].file.path}.1.damaged"):
                return
        raise AssertionError("the rot was never found")

    simulate(story())
