"""Writing a record."""

import json

import pytest
from confluent_kafka import Producer

from tests.harness.http.actions import about, consumed, done, record_form, refusal, writable
from tests.harness.http.console import fill
from tests.harness.http.support import batch
from tests.harness.quotas import set_quotas
from tests.harness.requests import create_topic, end_offset
from tests.harness.servers.registry import record
from tests.harness.wire import Wire


def test_a_key_goes_to_the_partition_that_other_producers_choose(port, topic):
    create_topic(port.broker.address, topic, 7)
    settings = {"bootstrap.servers": port.broker.address, "partitioner": "murmur2_random"}
    producer, theirs = Producer(settings), {}
    for key in ("a", "order-17", "Zürich", "x" * 99):
        producer.produce(topic, key=key, on_delivery=lambda _, m: theirs.update({m.key(): m}))
    assert producer.flush(60) == 0
    for key, message in theirs.items():
        written = done(port, "record/write", record_form(port, topic, key=key.decode()))
        assert written["partition"] == message.partition()


def test_a_record_that_is_sent_again_is_written_once_even_after_a_restart(tmp_path):
    with writable(tmp_path) as port:
        create_topic(port.broker.address, "t", 3)
        form = record_form(port, "t", value="once")
        first = done(port, "record/write", form)
        done(port, "topic/grow", about(port, "t", partitions=50))
        port.broker.stop()
        port.broker.start()
        again = done(port, "record/write", form | {"confirm": "t"})  # the registry may be loading
        assert (again["partition"], again["offset"]) == (first["partition"], 0)
        assert [m.value() for m in consumed(port, "t", first["partition"])] == [b"once"]


@pytest.mark.parametrize(
    ("settings", "fields", "status", "words"),
    [
        ({}, {"key": "a "}, 400, "begins or ends with a space"),
        ({}, {"partition": "1"}, 400, "The partition must be at most 0."),
        ({}, {"value": "0g", "value_format": "hex"}, 400, "pairs of hex digits"),
        ({}, {"value_format": "schema"}, 400, "values have no subject"),
        ({}, {"headers": "trace: 1"}, 400, "Line 1 of the headers"),
        ({}, {"tombstone": True}, 400, "A tombstone needs a key."),
        ({}, {"tombstone": True, "key": "k", "value": "v"}, 400, "A tombstone has no value."),
        ({"cleanup.policy": "compact"}, {"value": "v"}, 400, "needs a key"),
        ({"cleanup.policy": "compact"}, {"tombstone": True, "key": "k"}, 428, "Compaction will"),
        ({"max.message.bytes": 100}, {"value": "v" * 100}, 400, "max.message.bytes"),
        ({"confluent.value.schema.validation": True}, {"value": "v"}, 400, "has no schema id"),
    ],
)
def test_a_slip_writes_nothing(port, topic, settings, fields, status, words):
    create_topic(port.broker.address, topic, settings=settings)
    found, text = refusal(port, "record/write", record_form(port, topic, **fields))
    assert (found, words in text) == (status, True), text
    with Wire(port.broker.address) as wire:
        assert end_offset(wire, topic) == 0


def test_keys_and_values_are_encoded_for_their_subjects_unless_the_name_is_typed(port, topic):
    create_topic(port.broker.address, topic)
    proto = 'syntax = "proto3"; message A { int32 a = 1; } message B { string b = 1; }'
    key_id = port.registry.register(f"{topic}-key", record("Key", id="int"))["id"]
    value_id = port.registry.register(f"{topic}-value", proto, schemaType="PROTOBUF")["id"]
    form = record_form(port, topic, key='{"id": 3}', value=json.dumps({"b": "x"}))
    status, text = refusal(port, "record/write", form)
    assert (status, f"The value does not fit version 1 of {topic}-value" in text) == (400, True)
    done(port, "record/write", form | {"message": "B"})
    raw = record_form(port, topic, value="00 ff", value_format="hex")
    assert refusal(port, "record/write", raw)[0] == 428
    done(port, "record/write", raw | {"confirm": topic})
    assert [(m.key(), m.value()) for m in consumed(port, topic)] == [
        (key_id.to_bytes(5) + b"\x06", value_id.to_bytes(5) + b"\x02\x02\x0a\x01x"),
        (None, b"\x00\xff"),
    ]


def test_a_record_counts_against_the_quota_of_its_user(port, topic):
    create_topic(port.broker.address, topic)
    with Wire(port.broker.address) as wire:
        set_quotas(wire, {"client-id": None}, producer_byte_rate=10)
        try:
            done(port, "record/write", record_form(port, topic, value="v" * 100_000))
            status, text = refusal(port, "record/write", record_form(port, topic, value="v"))
        finally:
            set_quotas(wire, {"client-id": None}, producer_byte_rate=None)
    assert (status, "producer_byte_rate is used up" in text) == (429, True)


@pytest.mark.parametrize(("view", "sharer"), [("records", None), ("records/download", "console")])
def test_what_is_read_counts_against_the_quota_too(port, topic, view, sharer):
    fill(port, topic, batch(b"v" * 100_000))
    path = f"/api/{view}?topic={topic}&partition=0&offset=0&part=value"
    with Wire(port.broker.address) as wire:
        set_quotas(wire, {"user": None, "client-id": sharer}, consumer_byte_rate=10)
        try:
            first, second = port.get(path), port.get(path)
        finally:
            set_quotas(wire, {"user": None, "client-id": sharer}, consumer_byte_rate=None)
    assert (first.status, second.status) == (200, 429)
    assert "consumer_byte_rate is used up" in second.text
    assert port.get(path).status == 200
