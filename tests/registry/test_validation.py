"""Brokers refuse records whose schema is not registered for their topic's subject."""

import uuid

import pytest
from confluent_kafka import KafkaError, Producer

from protocol.errors import Code
from protocol.records import compression, legacy
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import create_topic, delete_topic, end_offset, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.registry import Registry, record
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

VALUES = {"confluent.value.schema.validation": "true"}
BOTH = VALUES | {"confluent.key.schema.validation": "true"}


def marked(schema_id):
    return b"\0" + schema_id.to_bytes(4) + b"data"


def batch_of(*values, key=None, headers=(), codec=compression.NONE):
    records = (BatchRecord(n, 1, key, value, list(headers)) for n, value in enumerate(values))
    return build_batch(records, codec=codec)


def send(address, topic, batch, version=None):
    with Wire(address) as wire:
        response = wire.call(produce_request(topic, batch), version)
    return response.responses[0].partition_responses[0]


def test_a_batch_passes_only_if_each_record_names_a_schema_of_its_subject(broker, rest, topic):
    create_topic(broker.address, topic, settings=BOTH)
    ours = rest.register(f"{topic}-value", record(a="int"))
    key = marked(rest.register(f"{topic}-key", '"long"')["id"])
    good, other = marked(ours["id"]), marked(rest.register("other-value", '"int"')["id"])
    by_guid = [(b"__value_schema_id", b"\1" + uuid.UUID(ours["guid"]).bytes)]
    accepted = [
        batch_of(good, None, key=key),
        batch_of(b"bare", headers=by_guid),
        batch_of(*[good] * 20_000, codec=compression.ZSTD),
    ]
    assert [send(broker.address, topic, batch).error_code for batch in accepted] == [0, 0, 0]

    refused = [
        (batch_of(good, other, good, other), [1, 3], f"is not registered for {topic}-value"),
        (batch_of(good, b"text"), [1], "Its value has no schema id"),
        (batch_of(b""), [0], "Its value has no schema id"),
        (batch_of(good, key=good), [0], f"is not registered for {topic}-key"),
        (batch_of(good, headers=[(b"__value_schema_id", other)]), [0], "is not registered"),
        (batch_of(*[good] * 9999, other, codec=compression.LZ4), [9999], "is not registered"),
        (batch_of(*map(marked, range(1, 2000))), [], "more than 1000 schemas"),
        (batch_of(good, headers=[(b"", b"")] * 5000), [], "over 4096 headers"),
        (b"short", [], "one whole batch"),
    ]
    for batch, indexes, cause in refused:
        result = send(broker.address, topic, batch)
        assert result.error_code == Code.INVALID_RECORD
        assert cause in result.error_message
        assert [each.batch_index for each in result.record_errors] == indexes
        assert all(cause in each.batch_index_error_message for each in result.record_errors)
    with Wire(broker.address) as wire:
        assert end_offset(wire, topic) == 20_003

    old = [legacy.to_message_set(batch_of(value), 1, 0) for value in (good, other)]
    assert [bool(send(broker.address, topic, each, 2).error_code) for each in old] == [False, True]


def test_a_real_producer_goes_on_after_a_refusal_and_a_deleted_version_ends(broker, rest, topic):
    create_topic(broker.address, topic, settings=VALUES)
    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})

    def outcome(value):
        errors = []
        producer.produce(topic, value, b"any key", on_delivery=lambda e, _: errors.append(e))
        assert not producer.flush(60)
        return errors[0] and errors[0].code()

    assert outcome(b"text") == KafkaError.INVALID_RECORD
    value = marked(rest.register(f"{topic}-value", record(b="int"))["id"])
    assert outcome(value) is None
    rest.ok("DELETE", f"/subjects/{topic}-value")
    eventually(lambda: outcome(value) == KafkaError.INVALID_RECORD)


def test_validation_follows_a_topic_of_schemas_that_comes_and_goes(tmp_path):
    with Broker(tmp_path, {"schema.registry.topic": "kept"}) as broker:
        create_topic(broker.address, "orders", settings=VALUES)

        def code(schema_id):
            return send(broker.address, "orders", batch_of(marked(schema_id))).error_code

        for subjects, verdicts in [(["orders", "x"], [0, 87]), (["x", "orders"], [87, 0])]:
            eventually(lambda: code(1) == code(2) == Code.INVALID_RECORD)
            with Registry(tmp_path / "r", broker.address, {"kafkastore.topic": "kept"}) as registry:
                for subject in subjects:
                    registry.rest.register(f"{subject}-value", record(subject, a="int"))
            assert [code(1), code(2)] == verdicts
            delete_topic(broker.address, "kept")
    assert "Internal error" not in broker.log_text()


@pytest.mark.slow
def test_another_broker_knows_a_new_schema_at_once_and_waits_when_it_cannot_tell(
    zookeeper, tmp_path
):
    with Cluster(tmp_path, zookeeper, size=2) as cluster:
        single = {"kafkastore.topic.replication.factor": 1}
        with Registry(tmp_path / "registry", cluster.bootstrap, single) as registry:
            holder = cluster.partition("_schemas").leader_id
            other = cluster[3 - holder]
            create_topic(other.address, "orders", assignment=[[3 - holder]], settings=VALUES)
            for number in range(20):
                fields = {f"f{number}": {"type": "int", "default": 0}}
                value = marked(registry.rest.register("orders-value", record(**fields))["id"])
                assert send(other.address, "orders", batch_of(value)).error_code == 0
        cluster[holder].stop()
        assert send(other.address, "orders", batch_of(value)).error_code == 0
        result = send(other.address, "orders", batch_of(marked(999)))
        assert result.error_code == Code.NOT_ENOUGH_REPLICAS
