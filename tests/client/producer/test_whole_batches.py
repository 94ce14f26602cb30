"""Batches that a transactional producer sends on unopened, as the mirror does."""

import asyncio

import pytest

from client.consumer.batches import BatchIterator, fetch_once
from client.producer.batch_builder import WholeBatch
from client.producer.producer import Producer
from client.producer.transaction_manager import FENCED
from protocol.errors import Code, KafkaError
from protocol.messages.produce import ProduceRequest
from protocol.names import TopicPartition
from protocol.records.batch import HEADER_BYTES, read_header
from tests.harness.client.stories import (
    ALONE,
    TOPIC,
    Intercepted,
    grow,
)
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    alone,
    batch,
    scenario,
    values,
)

OTHER = TopicPartition(TOPIC, 1)


def whole(*values):
    data = batch(*values)
    return WholeBatch(read_header(data), bytes(data[HEADER_BYTES:]))


def numbered(count):
    return [b"%d" % number for number in range(count)]


async def in_a_transaction(intercept=None):
    world, _ = await alone({"max.message.bytes": "1000"}, ALONE)
    cluster = world.client("writer", Intercepted)
    if intercept:
        cluster.request_type, cluster.intercept = ProduceRequest, intercept
    producer = Producer(cluster, transactional_id="id")
    await producer.init_transactions()
    producer.begin()
    return world, producer


def failing(number, *, is_sent):
    """An interceptor under which one request, or only its answer, is lost."""
    count = 0

    async def intercept(send):
        nonlocal count
        count += 1
        if count != number:
            return await send()
        if is_sent:
            await send()
        raise ConnectionResetError

    return intercept


@scenario()
async def test_the_first_batch_goes_alone_and_then_five_are_under_way():
    under_way, depths = set(), []

    async def count(send):
        under_way.add(send)
        depths.append(len(under_way))
        response = await send()
        under_way.remove(send)
        return response

    world, producer = await in_a_transaction(count)
    batches = [whole(value, value) for value in numbered(12)]
    [delivery] = (await producer.send_batches({NAME: batches})).values()
    await producer.commit()
    assert (delivery.offsets, delivery.refusal) == (list(range(0, 24, 2)), None)
    assert (depths[:6], max(depths)) == ([1, 1, 2, 3, 4, 5], 5)
    cluster = world.client("reader")
    await cluster.refresh([TOPIC])
    data = await fetch_once(cluster.call_any, NAME, cluster.topics[TOPIC].topic_id, 0, 9999, False)
    stored = [bytes(each[HEADER_BYTES:]) for _, each, visible in BatchIterator(data) if visible]
    assert stored == [each.payload for each in batches]


@pytest.mark.parametrize("is_sent", [False, True])
@pytest.mark.parametrize("number", [1, 2, 4, 9])
def test_each_batch_is_written_once_whichever_request_or_answer_is_lost(number, is_sent):
    async def story():
        world, producer = await in_a_transaction(failing(number, is_sent=is_sent))
        deliveries = await producer.send_batches({NAME: list(map(whole, numbered(9)))})
        await producer.commit()
        assert deliveries[NAME].offsets == list(range(9))
        assert await values(world, read_committed=True) == numbered(9)

    simulate(story())


@scenario()
async def test_a_refused_batch_stops_only_its_partition_and_can_be_replaced():
    world, producer = await in_a_transaction()
    await grow(world, 2)
    deliveries = await producer.send_batches(
        {NAME: [whole(b"a"), whole(bytes(2000)), whole(b"behind")], OTHER: [whole(b"x")] * 3}
    )
    assert (deliveries[NAME].offsets, deliveries[OTHER].offsets) == ([0], [0, 1, 2])
    assert deliveries[NAME].refusal.code == Code.MESSAGE_TOO_LARGE
    assert (await producer.send_batches({NAME: [whole(b"b")]}))[NAME].offsets == [1]
    await producer.commit()
    assert await values(world, read_committed=True) == [b"a", b"b"]


@scenario()
async def test_a_refusal_ends_the_transaction_if_an_earlier_attempt_may_have_been_written():
    _, producer = await in_a_transaction(failing(2, is_sent=True))
    with pytest.raises(KafkaError) as refusal:
        await producer.send_batches({NAME: [whole(b"a"), whole(bytes(2000))]})
    assert refusal.value.code == Code.MESSAGE_TOO_LARGE
    with pytest.raises(KafkaError):
        await producer.commit()


@scenario()
async def test_a_fenced_producer_fails_all_its_batches_at_once():
    world, producer = await in_a_transaction()
    await producer.send_batches({NAME: [whole(b"old")]})
    await Producer(world.client("successor"), transactional_id="id").init_transactions()
    async with asyncio.timeout(1):
        with pytest.raises(KafkaError) as refusal:
            await producer.send_batches({NAME: list(map(whole, numbered(200)))})
    assert refusal.value.code in FENCED
    assert await values(world, read_committed=True) == []
