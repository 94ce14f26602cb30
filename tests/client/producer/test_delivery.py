"""The producer while answers are lost, leaders fail and topics change."""

import asyncio
from functools import partial
from random import Random

import pytest
from kafka.partitioner import murmur2 as their_murmur2

from client.admin.admin import Admin
from client.consumer.consumer import Consumer
from client.network.cluster import METADATA_MAX_AGE_MS, ClusterClient
from client.network.errors import DeletedError
from client.producer.partitioner import murmur2, partition_of
from client.producer.producer import Producer
from protocol.errors import KafkaError
from protocol.messages.log_offsets import LATEST
from protocol.messages.produce import ProduceRequest
from protocol.names import TopicPartition
from protocol.records import compression
from tests.harness.client.running import on_cluster
from tests.harness.client.stories import (
    TOPIC,
    Intercepted,
    delete,
    grow,
)
from tests.harness.simulation.run import started
from tests.harness.simulation.scenarios.stage import (
    alone,
    place,
    scenario,
    staged,
    values,
)


def test_keys_hash_as_in_other_clients():
    random = Random(1)
    keys = [random.randbytes(length % 40) for length in range(400)]
    assert [murmur2(key) for key in keys] == [their_murmur2(key) & 0xFFFFFFFF for key in keys]


@on_cluster
async def test_records_keep_their_order_and_partition_through_a_small_buffer(cluster, topic):
    await Admin(cluster).create_topic(topic, 3)
    producer = Producer(cluster, batch_bytes=500, buffer_bytes=2000, codec=compression.ZSTD)
    sent = [(b"%d" % (n % 7), b"%d" % n) for n in range(500)]
    offsets = [await producer.send(topic, value, key) for key, value in sent]
    await producer.close()
    consumer, read = Consumer(cluster), {}
    consumer.assign({TopicPartition(topic, index): 0 for index in range(3)})
    while len(read) < len(sent):
        for name, records in (await consumer.poll(1000)).items():
            read |= {(r.key, r.value): (name.partition, r.offset) for r in records}
    for (key, value), offset in zip(sent, offsets, strict=True):
        assert read[key, value] == (partition_of(key, 3), offset.result())


@on_cluster
async def test_a_refused_record_fails_alone(cluster, topic):
    await Admin(cluster).create_topic(topic, 1)
    producer = Producer(cluster)
    sent = [await producer.send(topic, bytes(size)) for size in (1, 2 << 20, 1)]
    with pytest.raises(KafkaError, match="has partitions 0 to 0, not 1"):
        await producer.send(topic, b"", partition=1)
    before, refusal, after = await asyncio.gather(*sent, return_exceptions=True)
    assert (before, type(refusal), after) == (0, KafkaError, 1)


@scenario()
async def test_a_producer_that_was_idle_places_its_next_key_among_added_partitions():
    world, _ = await alone()
    producer, admin = Producer(world.client("writer")), Admin(world.client("asker"))
    key = next(key for key in (b"%d" % n for n in range(99)) if partition_of(key, 4) == 3)
    await (await producer.send(TOPIC, b"", key))
    await grow(world, 4)
    await asyncio.sleep(METADATA_MAX_AGE_MS / 1000)
    await (await producer.send(TOPIC, b"", key))
    ends = await admin.list_offsets([TopicPartition(TOPIC, n) for n in range(4)], LATEST)
    assert list(ends.values()) == [1, 0, 0, 1]


@scenario()
async def test_a_producer_creates_a_topic_once_and_never_after_its_deletion():
    world = await started(0, 1, {"auto.create.topics.enable": "true"})
    cluster = world.client("writer", partial(ClusterClient, create_topics=True))
    producer = Producer(cluster, delivery_timeout_ms=10**9)
    await (await producer.send(TOPIC, b"first"))
    await delete(world)
    queued = await producer.send(TOPIC, b"queued", partition=0)
    await (await producer.send("other", b"elsewhere"))
    async with asyncio.timeout(30):
        with pytest.raises(DeletedError, match="Topic 'topic' has been deleted"):
            await queued
        with pytest.raises(DeletedError):
            await producer.send(TOPIC, b"later")
    assert list(await Admin(cluster).list_topics()) == ["other"]
    await place(world, TOPIC, [world.brokers[1]])
    assert await (await producer.send(TOPIC, b"anew")) == 0


@scenario()
async def test_a_record_whose_answer_is_lost_is_written_once():
    world, _ = await alone()
    cluster, losses = world.client("writer", Intercepted), [True, True]

    async def lose_the_first_answers(send):
        response = await send()
        if losses and losses.pop():
            raise ConnectionResetError
        return response

    cluster.request_type, cluster.intercept = ProduceRequest, lose_the_first_answers
    producer = Producer(cluster)
    assert [await (await producer.send(TOPIC, value)) for value in (b"a", b"b")] == [0, 1]
    assert (losses, await values(world)) == ([], [b"a", b"b"])


@scenario()
async def test_a_record_that_is_given_up_does_not_block_the_next():
    world, _ = await alone()
    cluster = world.client("writer", Intercepted)

    async def lose_the_answer(send):
        await send()
        raise ConnectionResetError

    cluster.request_type, cluster.intercept = ProduceRequest, lose_the_answer
    producer = Producer(cluster, delivery_timeout_ms=1000)
    with pytest.raises(ConnectionResetError):
        await (await producer.send(TOPIC, b"in doubt"))
    cluster.request_type = ()
    assert await (await producer.send(TOPIC, b"next")) == 1


@scenario()
async def test_records_arrive_once_and_in_order_across_a_failover():
    world, leader, *_ = await staged()
    producer, sent = Producer(world.client("writer"), batch_bytes=100), []
    for number in range(60):
        sent.append(await producer.send(TOPIC, b"%d" % number))
        await asyncio.sleep(0.001)
        if number == 30:
            leader.crash()
    assert await asyncio.gather(*sent) == list(range(1, 61))
    leader.start()
    assert await values(world) == [b"first", *(b"%d" % number for number in range(60))]
