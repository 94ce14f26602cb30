"""Steps for the client's tests, which play on a simulated cluster."""

import asyncio
from functools import partial

from client.admin.admin import Admin
from client.consumer.consumer import Consumer
from client.network.cluster import ClusterClient
from client.producer.producer import Outgoing, Producer
from protocol.messages.admin import topics
from protocol.messages.log_offsets import EARLIEST
from tests.harness.simulation.run import converged, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    allow_losses,
    controller_of,
    isr_is,
    leads,
    place,
    shut_down,
)
from tests.harness.simulation.workload import to_controller

TOPIC = NAME.topic


ALONE = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}


UNCLEAN = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}


class Intercepted(ClusterClient):
    """Hands each request of one type to `intercept`, with a function that really sends it."""

    request_type = ()
    intercept = None

    async def call_at(self, address, request, wait_ms=0):
        send = partial(super().call_at, address, request, wait_ms)
        return await (self.intercept(send) if isinstance(request, self.request_type) else send())


async def send(world, text, partition=0):
    """One record for each character."""
    records = [Outgoing(letter.encode(), partition=partition) for letter in text]
    await (await Producer(world.client(f"writer {text}")).send_all(TOPIC, records))


async def read(consumer):
    """All that comes in the next ten seconds."""
    loop, text = asyncio.get_running_loop(), b""
    deadline_s = loop.time() + 10
    while loop.time() < deadline_s:
        text += b"".join(r.value for each in (await consumer.poll(500)).values() for r in each)
    return text.decode()


def reader(world, position=EARLIEST, **options):
    """With the list of what it reports."""
    reports = []
    consumer = Consumer(
        world.client("reader"), on_reset=lambda *each: reports.append(each[2]), **options
    )
    consumer.assign({NAME: position})
    return consumer, reports


async def delete(world, topic=TOPIC):
    request = topics.DeleteTopicsRequest(
        topics=[topics.DeleteTopicState(name=topic)], timeout_ms=5000
    )
    assert not (await to_controller(world.client("admin"), request)).responses[0].error_code
    await converged(world)


async def grow(world, count):
    await Admin(world.client("admin")).grow_topic(TOPIC, count)
    await converged(world)


async def with_two_replicas(settings=None):
    """Returns the world, and functions that stop the follower and elect it uncleanly."""
    world = await started(0, 3, {"offsets.topic.replication.factor": 3})
    first, second = (m for m in world.brokers.values() if m is not controller_of(world))
    await place(world, TOPIC, [first, second], UNCLEAN | (settings or {}))
    allow_losses(world)

    async def stop_follower():
        await shut_down(world, second)
        await isr_is(world, first)

    async def elect_follower():
        await shut_down(world, first)
        second.start()
        await leads(world, second)
        first.start()
        await isr_is(world, first, second)

    return world, stop_follower, elect_follower
