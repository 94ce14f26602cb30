"""The Producer's bulk send and transactions, against a real broker."""

import asyncio

import pytest

from client.admin.admin import Admin, Committed
from client.consumer.consumer import Consumer
from client.producer.partitioner import partition_of
from client.producer.producer import Outgoing, Producer
from client.producer.transaction_manager import FENCED
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition
from tests.harness.client.running import on_cluster


async def committed(cluster, topic, count, partition=0):
    name, records = TopicPartition(topic, partition), []
    consumer = Consumer(cluster, read_committed=True)
    consumer.assign({name: EARLIEST})
    while len(records) < count:
        records += (await consumer.poll(1000)).get(name, ())
    consumer.close()
    return records


async def transactional(cluster, topic):
    await Admin(cluster).create_topic(topic, settings={"max.message.bytes": "1000"})
    producer = Producer(cluster, transactional_id=topic)
    await producer.init_transactions()
    producer.begin()
    return producer


@on_cluster
async def test_a_bulk_send_keeps_order_and_every_field_across_batches(cluster, topic):
    await Admin(cluster).create_topic(topic, 3)
    producer = Producer(cluster, batch_bytes=1000, buffer_bytes=5000)
    sent = [
        Outgoing(
            b"v" * n if n % 7 else None, b"key", None, ((b"h", None),) * (n % 2), 10**6 - n * n
        )
        for n in range(300)
    ]
    first = await producer.send(topic, b"", b"key", timestamp_ms=0)
    futures = [await producer.send_all(topic, sent[n : n + 100]) for n in (0, 100, 200)]
    last = await producer.send(topic, b"", b"key")
    await asyncio.gather(*futures, last)
    assert (first.result(), last.result()) == (0, 301)
    records = await committed(cluster, topic, 302, partition_of(b"key", 3))
    assert [Outgoing(r.value, r.key, None, r.headers, r.timestamp) for r in records[1:-1]] == sent


@on_cluster
async def test_a_bulk_send_with_a_bad_record_sends_nothing(cluster, topic):
    await Admin(cluster).create_topic(topic)
    producer = Producer(cluster)
    with pytest.raises(KafkaError, match="has partitions 0 to 0, not 4"):
        await producer.send_all(topic, [Outgoing(b"good"), Outgoing(b"bad", partition=4)])
    await (await producer.send_all(topic, []))
    assert await (await producer.send(topic, b"only")) == 0


@on_cluster
async def test_records_and_offsets_commit_or_abort_together(cluster, topic):
    producer, name = await transactional(cluster, topic), TopicPartition(topic, 0)
    for offset, end in (1, producer.commit), (2, producer.abort), (0, producer.commit):
        await producer.send(topic, b"%d" % offset)
        if offset:
            await producer.send_offsets(topic, {name: offset})
        await end()
        producer.begin()
    await producer.commit()
    assert [record.value for record in await committed(cluster, topic, 2)] == [b"1", b"0"]
    assert await Admin(cluster).fetch_offsets(topic) == {name: Committed(1)}
    with pytest.raises(RuntimeError, match="No transaction has begun"):
        await producer.send(topic, b"outside")


@on_cluster
async def test_after_a_failed_send_only_an_abort_is_left(cluster, topic):
    producer = await transactional(cluster, topic)
    await (await producer.send(topic, b"doomed"))
    failed = await producer.send(topic, bytes(2000))
    with pytest.raises(KafkaError) as refusal:
        await producer.commit()
    assert refusal.value.code == failed.exception().code == Code.MESSAGE_TOO_LARGE
    await producer.abort()
    producer.begin()
    await producer.send(topic, b"kept")
    await producer.commit()
    assert [record.value for record in await committed(cluster, topic, 1)] == [b"kept"]


@on_cluster
async def test_a_fenced_producer_cannot_take_its_id_back_by_aborting(cluster, topic):
    old = await transactional(cluster, topic)
    await (await old.send(topic, b"old"))
    new = await transactional(cluster, topic)
    for end in old.commit, old.abort:
        with pytest.raises(KafkaError) as refusal:
            await end()
        assert refusal.value.code in FENCED
    await new.send(topic, b"new")
    await new.commit()
    assert [record.value for record in await committed(cluster, topic, 1)] == [b"new"]


@on_cluster
async def test_a_consumer_can_start_at_an_offset_before_it_has_any_metadata(cluster, topic):
    await Admin(cluster).create_topic(topic)
    consumer = Consumer(cluster)
    consumer.assign({TopicPartition(topic, 0): 0})
    assert await consumer.poll(10) == {}


@on_cluster
async def test_a_refused_batch_is_split_until_only_the_bad_record_fails(cluster, topic):
    await Admin(cluster).create_topic(topic, settings={"max.message.bytes": "1000"})
    producer = Producer(cluster)
    values = [b"%03d" % number * 30 for number in range(90)]
    first = await producer.send_all(topic, list(map(Outgoing, values[:70])))
    bad = await producer.send(topic, bytes(2000))
    futures = [await producer.send(topic, value) for value in values[70:]]
    assert await asyncio.gather(first, *futures) == list(range(69, 90))
    assert bad.exception().code == Code.MESSAGE_TOO_LARGE
    assert [record.value for record in await committed(cluster, topic, 90)] == values
