"""Apache Kafka in the same ZooKeeper, played by a session that writes what Kafka writes.

tests/system/upgrade/test_kafka.py does the same with Kafka itself.
"""

import asyncio

from controller.metadata import takeover
from controller.store import znodes
from controller.store.operations import Create, Delete, Put
from protocol.names import TopicPartition
from tests.harness.simulation.fakes import store
from tests.harness.simulation.fakes.loop import Process
from tests.harness.simulation.run import converged, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    allow_losses,
    controller_of,
    expire_session,
    isr_is,
    leads,
    place,
    scenario,
    serves,
    shut_down,
    staged,
    unseat,
    values,
    wait,
    write,
)


async def kafka_session(world):
    return await store.Store(world.store, Process(world.loop, "kafka")).connect()


async def register(world, broker_id):
    session = await kafka_session(world)
    data = znodes.dump(version=5, endpoints=[f"PLAINTEXT://kafka{broker_id}:9092"], features={})
    await session.multi([Create(f"{znodes.BROKERS}/{broker_id}", data, ephemeral=True)])
    return session


async def become_controller(session, broker_id):
    """Even if the place is taken, which stands for winning the race for it."""
    seat, epoch = await session.get([znodes.CONTROLLER, znodes.CONTROLLER_EPOCH])
    claim = znodes.dump(version=2, brokerid=broker_id, timestamp="0", kraftControllerEpoch=-1)
    await session.multi(
        [
            *([Delete(znodes.CONTROLLER)] if seat else []),
            Create(znodes.CONTROLLER, claim, ephemeral=True),
            Put(znodes.CONTROLLER_EPOCH, b"%d" % (int(epoch.data) + 1), epoch.version),
        ]
    )


def warning_of(machine):
    return machine.wiring.registration.kafka_watch.warning or ""


@scenario()
async def test_a_kafka_broker_counts_as_down_and_is_replaced_as_controller():
    world, first, second, third, controller = await staged()
    single = TopicPartition("single", 0)
    await place(world, single.topic, [third])
    await shut_down(world, third)
    kafka = await register(world, third.id)
    others = first, second, controller
    await wait(world, lambda: all(f"broker {third.id} is" in warning_of(m) for m in others), "none")
    await become_controller(kafka, third.id)
    await wait(world, lambda: controller_of(world) in others, "Kafka stays the controller")
    await asyncio.sleep(2)
    assert all(third.id not in machine.wiring.metadata.brokers for machine in others)
    assert await write(world, b"second")
    # Kafka elects only from the ISR, so this is what lets it take the partition over.
    state = world.znode(znodes.state_path(single))
    assert (state["leader"], state["isr"]) == (-1, [third.id])
    await kafka.close()
    await wait(world, lambda: not any(map(warning_of, others)), "the warning stays")
    third.start()
    await leads(world, third, single)
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_broker_that_lost_its_session_does_not_register_beside_kafka():
    world, first, *_ = await staged()
    kafka = await register(world, 9)
    expire_session(world, first.process)
    await asyncio.sleep(10)
    assert not world.znode(f"{znodes.BROKERS}/{first.id}")
    await kafka.close()
    await wait(world, lambda: world.znode(f"{znodes.BROKERS}/{first.id}"), "it stays away")
    assert await values(world) == [b"first"]


async def stopped_with_an_eligible_replica():
    world, first, second, third, controller = await staged()
    await shut_down(world, third)
    await shut_down(world, second)
    await isr_is(world, first)
    assert world.state(*NAME).eligible == (second.id,)
    return world, first, second, controller


def trust_the_eligible_after_kafka(monkeypatch):
    monkeypatch.setattr(takeover, "_doubt_eligible", lambda *_: [])


@scenario((trust_the_eligible_after_kafka, "leads without"))
async def test_after_kafka_a_replica_that_was_down_is_no_longer_eligible():
    """Kafka keeps a running leader without rewriting its state, and lets it commit alone."""
    world, first, second, controller = await stopped_with_an_eligible_replica()
    await shut_down(world, controller)
    await shut_down(world, first)
    kafka = await register(world, first.id)
    await become_controller(kafka, first.id)
    await kafka.close()
    second.start()
    await serves(world, second)
    assert world.state(*NAME).leader == -1, "it leads without what Kafka committed"
    first.start()
    await wait(world, lambda: world.state(*NAME).leader != -1, "nobody leads")


@scenario()
async def test_a_change_among_klamms_controllers_keeps_the_eligible_replicas():
    world, _, second, _ = await stopped_with_an_eligible_replica()
    for _ in range(3):
        await unseat(world)
        await wait(world, lambda: controller_of(world), "there is no controller")
    await asyncio.sleep(2)
    assert world.state(*NAME).eligible == (second.id,)


@scenario()
async def test_topics_that_kafka_left_half_written_are_completed():
    world = await started(0, 1, {})
    broker = world.brokers[1]
    await shut_down(world, broker)
    allow_losses(world)
    world.store.on_change = lambda: None  # it cannot read half a topic
    kafka = await register(world, 1)
    await become_controller(kafka, 1)
    old = znodes.dump(version=1, partitions={"0": [1]})
    await kafka.multi(
        [
            Create("/config/topics/orphan", znodes.dump_config({"retention.ms": "1"})),
            Create("/brokers/topics/bare", old),
            *(Create(f"/brokers/topics/{topic}", old) for topic in ("stateless", "doomed")),
            *(
                Create(f"/brokers/topics/{topic}/{below}")
                for topic in ("stateless", "doomed")
                for below in ("partitions", "partitions/0")
            ),
            Create("/admin/delete_topics/doomed"),
        ]
    )
    await kafka.close()
    broker.wipe()  # with an empty disk, it reads the topics before any controller has
    broker.start()
    await serves(world, broker)
    world.store.on_change = world._read_states
    await place(world, "orphan", [broker])
    await converged(world)
    assert set(broker.wiring.metadata.topics) == {"bare", "stateless", "orphan"}
    for topic in broker.wiring.metadata.topics:
        await leads(world, broker, TopicPartition(topic, 0))
        assert world.znode(f"/config/topics/{topic}")["config"] == {}
