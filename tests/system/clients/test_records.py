"""What a real client produces is stored, and read back, as it was sent."""

import time

import confluent_kafka
import pytest

from protocol.records import compression
from tests.harness.clients.libraries.common import CREATE_TIME, LOG_APPEND_TIME
from tests.harness.clients.libraries.confluent import Confluent
from tests.harness.requests import create_topic
from tests.harness.segments import stored_batches
from tests.harness.waiting import eventually

VALUES = [b"record %d " % number * 40 for number in range(200)]


def now_ms():
    return int(time.time() * 1000)


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_records_arrive_in_order_with_every_acks(library, broker, topic, acks):
    create_topic(broker.address, topic)
    receipts = library.producer(broker.address, acks=acks).send_all(topic, VALUES)
    seen = library.consumer(broker.address, topic).take(len(VALUES))
    assert [(record.offset, record.value) for record in seen] == list(enumerate(VALUES))
    if acks:
        assert [receipt.offset for receipt in receipts] == list(range(len(VALUES)))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_compressed_batch_is_stored_in_its_codec(library, broker, topic, codec):
    create_topic(broker.address, topic)
    library.producer(broker.address, codec=codec).send_all(topic, VALUES)
    stored = {compression.NAMES[header.codec] for header, _ in stored_batches(broker, topic)}
    assert stored == {codec}
    seen = library.consumer(broker.address, topic).take(len(VALUES))
    assert [record.value for record in seen] == VALUES


def test_each_library_reads_the_codecs_as_librdkafka_frames_them(library, broker, topic):
    create_topic(broker.address, topic)
    with Confluent() as writer:
        for codec in compression.NAMES:
            writer.producer(broker.address, codec=codec).send_all(topic, VALUES)
    expected = VALUES * len(compression.NAMES)
    seen = library.consumer(broker.address, topic).take(len(expected))
    assert [record.value for record in seen] == expected


def test_null_and_empty_keys_and_values_stay_apart(library, broker, topic):
    create_topic(broker.address, topic)
    pairs = [
        (b"key", b"value"),
        (None, b"keyless"),
        (b"", b""),
        (b"gone", None),
        (b"\0\xff", b"\0"),
    ]
    producer = library.producer(broker.address)
    for key, value in pairs:
        producer.send(topic, value, key=key)
    producer.flush()
    seen = library.consumer(broker.address, topic).take(len(pairs))
    assert [(record.key, record.value) for record in seen] == pairs


def test_headers_keep_their_order_and_duplicates(library, broker, topic):
    create_topic(broker.address, topic)
    headers = [("z", b"1"), ("a", b""), ("z", b"2"), ("größe", b"\0\xff")]
    library.producer(broker.address).send_all(topic, [b"value"], headers=headers)
    assert library.consumer(broker.address, topic).take(1)[0].headers == headers


def test_a_header_keeps_a_null_value(library, broker, topic):
    create_topic(broker.address, topic)
    with Confluent() as writer:
        writer.producer(broker.address).send_all(topic, [b"value"], headers=[("null", None)])
    assert library.consumer(broker.address, topic).take(1)[0].headers == [("null", None)]


def test_a_record_near_the_size_limit_comes_back_whole(library, broker, topic):
    create_topic(broker.address, topic)
    values = [b"before", bytes(range(256)) * 3800, b"after"]
    library.producer(broker.address).send_all(topic, values)
    assert [record.value for record in library.consumer(broker.address, topic).take(3)] == values


def test_partitions_hold_their_own_records(library, broker, topic):
    create_topic(broker.address, topic, 3)
    producer = library.producer(broker.address)
    for number, value in enumerate(VALUES):
        producer.send(topic, value, partition=number % 3)
    producer.flush()
    for partition in range(3):
        expected = VALUES[partition::3]
        seen = library.consumer(broker.address, topic, partition=partition).take(len(expected))
        assert [record.value for record in seen] == expected


def test_a_consumer_can_start_inside_a_batch(library, broker, topic):
    create_topic(broker.address, topic)
    library.producer(broker.address, codec="lz4", linger_ms=200).send_all(topic, VALUES[:10])
    seen = library.consumer(broker.address, topic, offset=7).take(3)
    assert [record.value for record in seen] == VALUES[7:10]


def test_create_time_is_the_producers(library, broker, topic):
    create_topic(broker.address, topic)
    stamp = now_ms() - 60_000
    [receipt] = library.producer(broker.address).send_all(topic, [b"value"], timestamp=stamp)
    [record] = library.consumer(broker.address, topic).take(1)
    assert (record.timestamp, record.timestamp_type) == (stamp, CREATE_TIME)
    assert receipt.timestamp == stamp


@pytest.mark.parametrize("codec", [None, "gzip"])
def test_log_append_time_is_the_brokers(library, broker, topic, codec):
    create_topic(broker.address, topic, settings={"message.timestamp.type": "LogAppendTime"})
    producer = library.producer(broker.address, codec=codec)
    before = now_ms()
    receipts = producer.send_all(topic, VALUES[:5], timestamp=before - 60_000)
    after = now_ms()
    seen = library.consumer(broker.address, topic).take(5)
    assert {record.timestamp_type for record in seen} == {LOG_APPEND_TIME}
    assert [record.timestamp for record in seen] == [receipt.timestamp for receipt in receipts]
    assert all(before <= record.timestamp <= after for record in seen)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_a_look_up_by_time_finds_the_first_record_at_or_after_it(library, broker, topic, codec):
    create_topic(broker.address, topic)
    start = now_ms() - 60_000
    producer = library.producer(broker.address, codec=codec, linger_ms=100)
    for batch in [(10, 20, 30), (50, 40, 60)]:
        for delay in batch:
            producer.send(topic, VALUES[0], timestamp=start + delay)
        producer.flush()
    consumer = library.consumer(broker.address, topic)
    expected = {0: 0, 10: 0, 11: 1, 30: 2, 40: 3, 51: 5, 60: 5, 61: None}
    assert {delay: consumer.offset_for_time(start + delay) for delay in expected} == expected


def test_a_new_partition_is_empty_and_its_end_follows_the_appends(library, broker, topic):
    create_topic(broker.address, topic)
    consumer = library.consumer(broker.address, topic)
    assert consumer.bounds() == (0, 0)
    assert consumer.offset_for_time(1) is None
    library.producer(broker.address).send_all(topic, VALUES[:3])
    assert consumer.bounds() == (0, 3)


def test_a_producer_creates_its_topic_with_the_brokers_partition_count(library, new_broker):
    broker = new_broker({"num.partitions": 3})
    library.producer(broker.address).send_all("new", [b"first"], partition=2)
    assert library.admin(broker.address).partition_counts()["new"] == 3
    assert library.consumer(broker.address, "new", partition=2).take(1)[0].value == b"first"


def test_no_topic_is_created_when_auto_creation_is_off(new_broker):
    broker = new_broker({"auto.create.topics.enable": False})
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": broker.address, "topic.metadata.propagation.max.ms": 100}
    )
    errors = []
    producer.produce("absent", b"value", on_delivery=lambda error, _: errors.append(error))
    eventually(lambda: producer.poll(0.02) and errors)
    assert errors[0].code() == confluent_kafka.KafkaError.UNKNOWN_TOPIC_OR_PART
    assert "absent" not in producer.list_topics(timeout=30).topics
    producer.close()
