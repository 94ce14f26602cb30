"""What it takes to play one order of events on purpose, on the production code.

The checks on internal state run throughout, so a story fails wherever a record is lost.
"""

import asyncio
from random import Random

import pytest

from client.producer.producer import Producer
from controller.store import znodes
from controller.store.operations import Delete
from protocol.messages import fetch
from protocol.messages.admin import leadership
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import produce_request
from tests.harness.simulation.fakes import store
from tests.harness.simulation.fakes.loop import Process
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.workload import create_topic, read_all, reassign, to_controller
from tests.harness.simulation.world import DATA

NAME = TopicPartition("topic", 0)
FOLDER = f"{DATA}/{NAME}"
SEGMENT = f"{FOLDER}/{0:020}.log"
PATIENT = {"min.insync.replicas": 2, "replica.lag.time.max.ms": 100_000}
STEADY = {"auto.leader.rebalance.enable": "false"}
WAIT_MS = 20_000


def scenario(*removals):
    """Make a test of a story. Each removal is a rule's patch and how the story must then fail."""

    def decorate(story):
        cases = [pytest.param(remove, text, id=remove.__name__) for remove, text in removals]

        def test():
            simulate(story())

        @pytest.mark.parametrize(("remove", "failure"), [pytest.param(None, "", id="safe"), *cases])
        def test_both_ways(remove, failure, monkeypatch):
            if not remove:
                return test()
            remove(monkeypatch)
            with pytest.raises(AssertionError, match=failure):
                test()
            return None

        chosen = test_both_ways if removals else test
        chosen.__doc__ = story.__doc__
        return chosen

    return decorate


async def staged(properties=None, settings=None):
    """A topic with one record, on three brokers. Returns those, and then the controller."""
    world = await started(0, 4, PATIENT | (properties or {}))
    controller = controller_of(world)
    replicas = [machine for machine in world.brokers.values() if machine is not controller]
    await place(world, NAME.topic, replicas, settings)
    assert await write(world, b"first"), "the first write failed"
    await converged(world)
    return world, *replicas, controller


async def alone(settings=None, properties=None):
    """The same topic, empty, on a cluster of one."""
    world = await started(0, 1, properties or {})
    await place(world, NAME.topic, [world.brokers[1]], settings)
    return world, world.brokers[1]


async def place(world, topic, machines, settings=None):
    await create_topic(world.client("admin"), topic, [[m.id for m in machines]], settings)
    await converged(world)


def controller_of(world):
    seat = world.znode(znodes.CONTROLLER)
    return seat and world.brokers[seat["brokerid"]]


def log_of(machine, name=NAME):
    return machine.wiring.logs.get(name)


def batch(*values, key=None, **producer):
    now_ms = 1_700_000_000_000 + int(asyncio.get_running_loop().time() * 1000)
    records = [
        BatchRecord(index, now_ms, key or value, value) for index, value in enumerate(values)
    ]
    return build_batch(records, **producer)


async def ask(world, machine, request, client="asker"):
    """On a new connection, whatever the broker's role."""
    cluster = world.client(client)
    try:
        return await cluster.call_at(machine.address, request, WAIT_MS)
    finally:
        cluster.close()


def producing(data, acks=-1):
    request = produce_request(NAME.topic, data, acks=acks)
    request.timeout_ms = WAIT_MS
    return request


async def produce(world, machine, data, acks=-1):
    response = await ask(world, machine, producing(data, acks))
    return response.responses[0].partition_responses[0]


async def fetched(world, machine, offset, follower=None, **epochs):
    wanted = fetch.FetchPartition(
        partition=0, fetch_offset=offset, partition_max_bytes=1 << 20, **epochs
    )
    topic = fetch.FetchTopic(topic_id=log_of(machine).topic_id, partitions=[wanted])
    request = fetch.FetchRequest(max_wait_ms=0, min_bytes=0, topics=[topic])
    if follower:
        epoch = follower.wiring.registration.epoch
        request.replica_state = fetch.ReplicaState(replica_id=follower.id, replica_epoch=epoch)
    return (await ask(world, machine, request)).responses[0].partitions[0]


async def write(world, value):
    """Whether one attempt of a new producer is acknowledged."""
    producer = Producer(world.client(value.decode()), delivery_timeout_ms=1000)
    sent = await producer.send(NAME.topic, value, value)
    [outcome] = await asyncio.gather(sent, return_exceptions=True)
    return not isinstance(outcome, Exception)


async def values(world, read_committed=False):
    await converged(world)
    return [r.value for r in await read_all(world.client("reader"), NAME, read_committed)]


async def wait(world, condition, what):
    await world.until(lambda: not condition() and what, 30)


async def isr_is(world, *machines, within_s=30):
    wanted = {machine.id for machine in machines}
    await world.until(
        lambda: set(world.state(*NAME).isr) != wanted and world.state(*NAME), within_s
    )


async def leads(world, machine, name=NAME):
    def has_role():
        partition = machine.serving and machine.wiring.replicas.partitions.get(name)
        return partition and partition.is_leader and world.state(*name).leader == machine.id

    await wait(world, has_role, f"{machine.name} does not lead {name}")


async def serves(world, *machines):
    await wait(world, lambda: all(m.serving for m in machines), "a broker does not serve")


async def hand_lead_to(world, machine):
    """By a preferred election, which leaves the ISR as it is."""
    admin, others = world.client("admin"), set(world.state(*NAME).replicas) - {machine.id}
    await reassign(admin, NAME, [machine.id, *sorted(others)])
    await to_controller(admin, leadership.ElectLeadersRequest(timeout_ms=1000))
    await leads(world, machine)


def once(world, condition, action):
    """Act between two steps of a broker, as soon as the condition holds."""
    step, pending = world.on_step, [action]

    def watch(machine):
        step(machine)
        if pending and condition():
            pending.pop()()

    world.on_step = watch


def at_next_commit(world, leader, action, name=NAME):
    """Act when the leader has moved its high watermark, and no follower knows."""
    log, before = log_of(leader, name), log_of(leader, name).offsets.high_watermark
    once(world, lambda: log.offsets.high_watermark > before, action)


def part(world, machine, *others):
    for other in others:
        world.wires.cuts[machine.name, other.name] = world.wires.cuts[other.name, machine.name] = 1


def cut_from_store(world, machine):
    for path in ((machine.name, store.MACHINE), (store.MACHINE, machine.name)):
        world.wires.cuts[path] = True


def heal(world):
    world.wires.cuts.clear()
    world.wires.retry_stalled()


async def shut_down(world, machine):
    """A clean stop that no start follows."""
    machine.start = lambda: None
    machine.stop()
    await world.until(lambda: machine.process and f"{machine.name} does not stop", 60)
    del machine.start


async def restart(world, machine):
    await shut_down(world, machine)
    machine.start()
    await serves(world, machine)


def replace_disk(machine):
    machine.crash()
    machine.wipe()
    machine.start()


class _Least(Random):
    def randint(self, least, most):
        return least


def lose_all_unsynced(*machines):
    """The worst power loss."""
    for machine in machines:
        machine.drive.random = _Least(0)
        machine.lose_power()


def allow_losses(world):
    """End the checks on internal state, for a story in which committed records must go."""
    world.on_step, world.on_states = lambda machine: None, lambda: None


def expire_session(world, process):
    world.store.expire(next(each for each in world.store.sessions if each.process is process))


async def unseat(world):
    """Delete /controller, as an operator does to force an election."""
    session = await store.Store(world.store, Process(world.loop, "operator")).connect()
    await session.multi([Delete(znodes.CONTROLLER)])
    await session.close()


async def with_a_stuck_proposal(world, first, second, third, controller):
    """The leader has proposed the third replica, and then lost touch with it."""
    third.crash()
    await isr_is(world, first, second)
    await asyncio.sleep(1)
    world.wires.cuts[first.name, controller.name] = True
    third.start()
    await wait(world, lambda: first.wiring.replicas.leader(*NAME).isr.proposal, "no proposal")
    part(world, third, first)
