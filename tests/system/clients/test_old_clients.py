"""Clients that know only message formats 0 and 1, beside a log that holds format 2."""

import itertools
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from protocol.errors import Code
from protocol.records import compression
from protocol.records.batch import read_header
from protocol.records.record import build_marker, empty_batch
from tests.harness import asking
from tests.harness.asking import batch_of, fetch_request
from tests.harness.requests import append, create_topic
from tests.harness.segments import stored_batches
from tests.harness.wire import Wire

CODECS = (None, "gzip", "snappy", "lz4")  # in the order of their numbers


def consumer_of(broker, api_version, *topics, **settings):
    return closing(
        KafkaConsumer(
            *topics,
            bootstrap_servers=broker.address,
            api_version=api_version,
            auto_offset_reset="earliest",
            consumer_timeout_ms=30_000,
            fetch_max_wait_ms=50,
            **settings,
        )
    )


def take(consumer, count):
    return [(record.offset, record.value) for record in itertools.islice(consumer, count)]


@pytest.mark.parametrize("api_version", [(0, 8, 2), (0, 9), (0, 10, 0), (0, 10, 1)], ids=str)
def test_an_old_client_writes_and_reads_its_codecs(broker, topic, api_version):
    create_topic(broker.address, topic)
    # For format 0's lz4, kafka-python needs a package that klamm's tests do without.
    codecs = CODECS if api_version >= (0, 10) else CODECS[:-1]
    sent = []
    for codec in codecs:
        settings = {"api_version": api_version, "compression_type": codec}
        with closing(KafkaProducer(bootstrap_servers=broker.address, **settings)) as producer:
            values = [f"{codec}-{n}".encode() * 50 for n in range(3)]
            for future in [producer.send(topic, value, key=b"k") for value in values]:
                future.get(30)
        sent += values
    assert {header.codec for header, _ in stored_batches(broker, topic)} == set(range(len(codecs)))
    with Wire(broker.address) as wire:
        assert asking.values(wire, topic) == sent
    with consumer_of(broker, api_version, topic) as consumer:
        assert take(consumer, len(sent)) == list(enumerate(sent))


def test_an_old_group_resumes_at_its_commit_and_sees_timestamps(broker, topic):
    create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        append(wire, topic, batch_of(b"a", b"b", timestamp=1234, codec=compression.GZIP))
    for offset in range(2):
        with consumer_of(broker, (0, 10, 1), topic, group_id=topic) as consumer:
            record = next(consumer)
            assert (record.offset, record.timestamp) == (offset, 1234)
            consumer.commit()
            assert consumer.committed(TopicPartition(topic, 0)) == offset + 1


def test_an_old_consumer_passes_a_long_stretch_of_markers_and_empty_batches(new_broker):
    broker = new_broker()
    create_topic(broker.address, "t")
    broker.stop()
    marker = build_marker(1, 0, True, 0, asking.now_ms())
    hollow = empty_batch(read_header(batch_of(b"compacted away")))
    written = [batch_of(b"first"), *[marker, hollow] * 3000, batch_of(b"last"), marker]
    data = b"".join(n.to_bytes(8) + bytes(batch[8:]) for n, batch in enumerate(written))
    (broker.data / "t-0" / f"{0:020}.log").write_bytes(data)
    (broker.data / ".kafka_cleanshutdown").unlink()
    broker.start()
    with consumer_of(broker, (0, 10, 1), "t", max_partition_fetch_bytes=1000) as consumer:
        assert take(consumer, 2) == [(0, b"first"), (6001, b"last")]
        with Wire(broker.address) as wire:
            append(wire, "t", batch_of(b"later"))
        assert take(consumer, 1) == [(6003, b"later")]


def test_a_backlog_in_one_partition_does_not_starve_the_next(broker, topic):
    create_topic(broker.address, topic, 2)
    with Wire(broker.address) as wire:
        for partition in (0, 0, 0, 1):
            append(wire, topic, batch_of(bytes(300_000)), partition)
        response = wire.call(fetch_request(topic, 0, partitions=[0, 1]), 2)
    assert [len(p.records) > 300_000 for p in response.responses[0].partitions] == [True, True]


@pytest.mark.parametrize(
    ("settings", "codec", "code"),
    [
        ({}, compression.ZSTD, Code.UNSUPPORTED_COMPRESSION_TYPE),
        ({"message.downconversion.enable": "false"}, compression.NONE, Code.UNSUPPORTED_VERSION),
    ],
)
def test_what_cannot_be_converted_is_refused(broker, topic, settings, codec, code):
    create_topic(broker.address, topic, settings=settings)
    with Wire(broker.address) as wire:
        append(wire, topic, batch_of(b"v", codec=codec))
        [result] = wire.call(fetch_request(topic, 0), 3).responses[0].partitions
    assert (result.error_code, len(result.records)) == (code, 0)
