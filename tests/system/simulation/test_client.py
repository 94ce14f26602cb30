"""The simulation's clients, over real sockets and beside other people's clients."""

import asyncio
from contextlib import asynccontextmanager
from random import Random

import confluent_kafka
import pytest
from kafka.partitioner import murmur2 as their_murmur2

from client.consumer.assignment import assign_ranges
from client.consumer.consumer import Consumer
from client.consumer.group_consumer import GroupConsumer
from client.network.cluster import ClusterClient
from client.producer.partitioner import murmur2, partition_of
from client.producer.producer import Producer
from host.network import Address
from host.real import real_host
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from protocol.records import compression
from tests.harness.simulation.workload import create_topic


@asynccontextmanager
async def connected(broker, topic, partitions):
    host = real_host()
    cluster = ClusterClient(host, [Address("127.0.0.1", broker.port)], "test")
    try:
        async with asyncio.timeout(60):
            await cluster.refresh()
            await create_topic(cluster, topic, [list(cluster.brokers)] * partitions)
            yield cluster
    finally:
        cluster.close()
        await host.tasks.close()


def test_keys_hash_as_in_other_clients():
    random = Random(1)
    keys = [random.randbytes(length % 40) for length in range(400)]
    assert [murmur2(key) for key in keys] == [their_murmur2(key) & 0xFFFFFFFF for key in keys]


def test_the_first_subscribers_get_the_longer_ranges():
    shares = assign_ranges({"b": ["t"], "a": ["t", "u"], "c": []}, {"t": 3, "u": 1})
    assert shares == {"a": [("t", 0), ("t", 1), ("u", 0)], "b": [("t", 2)], "c": []}


def test_records_keep_their_order_and_partition_through_a_small_buffer(broker, topic):
    async def main():
        async with connected(broker, topic, 3) as cluster:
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

    asyncio.run(main())


def test_a_refused_record_fails_alone(broker, topic):
    async def main():
        async with connected(broker, topic, 1) as cluster:
            producer = Producer(cluster)
            sent = [await producer.send(topic, bytes(size)) for size in (1, 2 << 20, 1)]
            with pytest.raises(KafkaError, match="has partitions 0 to 0, not 1"):
                await producer.send(topic, b"", partition=1)
            before, refusal, after = await asyncio.gather(*sent, return_exceptions=True)
            assert (before, type(refusal), after) == (0, KafkaError, 1)

    asyncio.run(main())


def test_a_group_is_shared_with_another_librarys_member(broker, topic):
    async def main():
        async with connected(broker, topic, 4) as cluster:
            ours = GroupConsumer(cluster, topic, [topic], session_timeout_ms=6000)
            while len(ours.positions) < 4:
                await ours.poll(100)
            theirs.subscribe([topic])
            while len(ours.positions) != 2 or len(theirs.assignment()) != 2:
                await ours.poll(50)
                theirs.poll(0)
            name = min(ours.positions)
            assert name.partition not in {held.partition for held in theirs.assignment()}
            await ours.commit({name: 7})
            assert theirs.committed([confluent_kafka.TopicPartition(*name)], 10)[0].offset == 7
            await ours.close()

    theirs = confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": topic})
    try:
        asyncio.run(main())
    finally:
        theirs.close()
