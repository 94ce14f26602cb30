"""Connectors whose topics hold aborted records, are deleted, or are created again."""

import sys

from confluent_kafka import Producer

from connect.clients import properties_of
from tests.harness.connect.worker import TEXT, Worker, await_lines, consume, fill
from tests.harness.requests import create_topic, delete_topic, describe
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

# The command, with clients that take a topic for deleted after one second, in place of ten.
HASTY = """
import sys
from unittest.mock import patch
from klamm.__main__ import main
with patch("client.network.cluster.MAX_LAG_MS", 1000):
    sys.exit(main())
"""


class HastyWorker(Worker):
    def command(self):
        command = super().command()
        return [sys.executable, "-c", HASTY, *command[command.index("klamm") + 1 :]]


def test_a_sink_leaves_out_aborted_records(broker, worker, topic, tmp_path):
    create_topic(broker.address, topic)
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in (b"no", producer.abort_transaction), (b"yes", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        end(60)
    worker.create(topic, "FileStreamSink", TEXT | {"topics": topic, "file": tmp_path / "out"})
    assert await_lines(tmp_path / "out", 1) == ["yes"]


def test_a_sink_reads_all_of_a_topic_that_was_created_again(broker, worker, topic, tmp_path):
    fill(broker, topic, [b"a", b"b"])
    worker.create(topic, "FileStreamSink", TEXT | {"topics": topic, "file": tmp_path / "out"})
    eventually(lambda: worker.offsets(topic) == [{"kafka_offset": 2}])
    worker.pause()
    delete_topic(broker.address, topic)
    fill(broker, topic, [b"X", b"Y", b"Z"])
    worker.resume()
    eventually(lambda: worker.offsets(topic) == [{"kafka_offset": 3}])
    assert await_lines(tmp_path / "out", 2) == list("abXYZ")


def test_a_source_fails_rather_than_bring_its_deleted_topic_back(broker, topic, tmp_path):
    (file := tmp_path / "in").write_text("before\n")
    with HastyWorker(tmp_path, broker) as worker:
        worker.create(topic, "FileStreamSource", TEXT | {"topic": topic, "file": file})
        eventually(lambda: worker.offsets(topic))
        delete_topic(broker.address, topic)
        with file.open("a") as appending:
            appending.write("after\n")
        assert f"Topic {topic!r} has been deleted. Restart the task" in worker.trace(topic)
        with Wire(broker.address) as wire:
            assert not describe(wire, topic).topics[0].partitions
        worker.call("POST", f"/connectors/{topic}/tasks/0/restart")
        assert [record.value for record in consume(broker, topic, 1)] == [b"after"]


def test_the_workers_credentials_go_only_to_the_workers_brokers():
    secrets = {"sasl.jaas.config": "login", "ssl.keystore.location": "key.pem"}
    worker = {"bootstrap.servers": "127.0.0.1:1", "security.protocol": "SASL_SSL"} | secrets

    def inherited(name, value, worker=worker):
        merged = properties_of("producer", worker, {f"producer.override.{name}": value})
        return merged.keys() & secrets.keys()

    assert inherited("batch.size", "1") == secrets.keys()
    assert inherited("bootstrap.servers", "127.0.0.1:1") == secrets.keys()
    assert not inherited("bootstrap.servers", "127.0.0.1:2")
    assert not inherited("security.protocol", "SASL_PLAINTEXT")
    allowing = worker | {"connector.client.config.override.policy": "All"}
    assert inherited("bootstrap.servers", "127.0.0.1:2", allowing) == secrets.keys()
