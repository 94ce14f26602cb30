"""The command and the console find just what librdkafka reads from a messy topic."""

import json
from contextlib import closing
from datetime import UTC, datetime
from random import Random

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from serdes import prefix
from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse
from tests.harness.cli.command import PATIENCE_S, SERVERS, Klamm
from tests.harness.http.records import found
from tests.harness.http.support import operated
from tests.harness.requests import create_topic
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.registry import Registry, record

pytestmark = pytest.mark.conformance

NOON_MS = 1_700_049_600_000
PARTITIONS = 3
CITIES = "Köln", "KÖLN-Süd", "日本", "a/b", 'say "hi"', "Bonn"
SCHEMAS = {
    SchemaType.AVRO: record(n="long", city="string"),
    SchemaType.PROTOBUF: 'syntax = "proto3"; message M { int32 n = 1; string city = 2; }',
    SchemaType.JSON: "{}",
}
CONDITIONS = [
    ({}, lambda message, fields: True),
    ({"key": "k1"}, lambda message, fields: message.key() == b"k1"),
    ({"header": "odd=1"}, lambda message, fields: ("odd", b"1") in (message.headers() or ())),
    ({"text": "köln"}, lambda message, fields: "köln" in fields.get("city", "").lower()),
    ({"text": "A/B"}, lambda message, fields: fields.get("city") == "a/b"),
    ({"field": "city=日本"}, lambda message, fields: fields.get("city") == "日本"),
    ({"field": "n=-7000"}, lambda message, fields: fields.get("n") == -7000),
]


def write_messy(address, rest):
    """Return the fields of each value. One partition ends in an open transaction."""
    random, written, codecs = Random(3), {None: {}}, []
    for kind, text in SCHEMAS.items():
        schema_id = rest.register(f"t-{kind.name}", text, schemaType=kind.name)["id"]
        codecs.append((prefix.write_mark(schema_id), codec_for(parse(kind, text), {})))

    def send(producer, count, partitions=PARTITIONS):
        for _ in range(count):
            fields = {"n": random.randrange(-9, 9) * 1000, "city": random.choice(CITIES)}
            text = json.dumps(fields, ensure_ascii=random.random() < 0.5)
            values = [mark + codec.from_json(text) for mark, codec in codecs]
            value = random.choice([*values, text.encode(), text.replace("/", "\\/").encode(), None])
            written.setdefault(value, fields)
            key, odd = random.choice(["k1", "k11", None]), random.choice("01")
            time_ms = NOON_MS + random.randrange(50) * 1000
            place = {"partition": random.randrange(partitions), "timestamp": time_ms}
            producer.produce("t", value, key, headers={"odd": odd}, **place)
        assert not producer.flush(PATIENCE_S)

    for codec in "none", "gzip", "snappy", "lz4", "zstd":
        settings = {"bootstrap.servers": address, "compression.type": codec}
        producer = Producer(settings | {"transactional.id": codec, "batch.num.messages": 40})
        producer.init_transactions(PATIENCE_S)
        for end in producer.commit_transaction, producer.abort_transaction:
            producer.begin_transaction()
            send(producer, 200)
            end(PATIENCE_S)
        with closing(Producer(settings)) as plain:
            send(plain, 200)
    producer.begin_transaction()
    send(producer, 10, partitions=1)
    return written


def read_all(address):
    settings = {"bootstrap.servers": address, "group.id": "unused", "enable.partition.eof": True}
    messages, ends = [], 0
    with closing(Consumer(settings | {"enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition("t", n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
        while ends < PARTITIONS:
            message = consumer.poll(PATIENCE_S)
            ends += bool(message.error())
            messages += [] if message.error() else [message]
    return messages


def places(records):
    return [(each["partition"], each["offset"]) for each in records if not each.get("aborted")]


@pytest.mark.parametrize("version", SERVERS)
def test_each_condition_finds_what_a_consumer_reads(tmp_path, version):
    port = operated(tmp_path / "klamm")
    server = Kafka(tmp_path / "kafka", version=version) if version else port.broker
    registry = Registry(tmp_path / "registry", server.address)
    port.broker.properties["http.schema.registry.url"] = registry.url
    with server, registry:
        create_topic(server.address, "t", PARTITIONS, settings={"retention.ms": -1})
        written = write_messy(server.address, registry.rest)
        messages, klamm = read_all(server.address), Klamm(server.address)
        for number, (condition, holds) in enumerate(CONDITIONS):
            from_ms = NOON_MS + 20_000 * (number % 2)
            wanted = [m for m in messages if holds(m, written[m.value()])]
            time = datetime.fromtimestamp(from_ms / 1000, UTC).isoformat()
            forth = ["--from-time", time, "--until-end"], {"from_ms": from_ms}, from_ms
            for options, start, least_ms in forth, (["--newest-first"], {}, 0):
                given = [f"--{name}={text}" for name, text in condition.items()]
                lines = klamm(
                    f"consume t --json --schema-registry {registry.url}", *given, *options
                )
                printed = places(map(json.loads, lines.splitlines()))
                read = [(m.partition(), m.offset()) for m in wanted if m.timestamp()[1] >= least_ms]
                assert sorted(printed) == sorted(read) != [], (condition, options)
                if not version:
                    shown = places(found(port, topic="t", **condition, **start))
                    assert sorted(shown) == sorted(read), (condition, start)
