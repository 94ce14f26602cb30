"""Java's transactional producer and Kafka Streams, each run from one source file."""

from collections import Counter
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Producer

from tests.harness.checkout import PROGRAMS
from tests.harness.processes import spawn
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka, java_command, run_tool
from tests.harness.transactions.session import committed_values
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

SMALL = {"transaction.state.log.num.partitions": 1, "offsets.topic.num.partitions": 1}
PROMPT = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 200}


@pytest.mark.parametrize(
    ("kind", "properties"), [(Broker, {}), pytest.param(Kafka, PROMPT, marks=pytest.mark.soak)]
)
def test_javas_producer_tells_fatal_errors_from_abortable_ones(tmp_path, kind, properties):
    with kind(tmp_path, SMALL | properties) as server:
        create_topic(server.address, "t", settings={"max.message.bytes": 1000})
        assert run_tool(
            str(PROGRAMS / "ProducerErrors.java"), server.address
        ).stdout.splitlines() == [
            "excessive timeout: KafkaException",
            "fenced send: InvalidProducerEpochException",
            "fenced abort: ProducerFencedException",
            "large record: RecordTooLargeException",
            "commit after it: RecordTooLargeException",
            "zombie member: CommitFailedException",
            "late commit: ProducerFencedException",
        ]
        with Wire(server.address) as wire:
            kept = [b"successor", b"after a large record", b"after a zombie"]
            assert committed_values(wire, "t") == kept


@pytest.mark.soak
def test_streams_counts_exactly_once_through_kills_of_the_broker_and_itself(new_broker, tmp_path):
    broker = new_broker(SMALL)
    create_topic(broker.address, "app-words", 3)
    create_topic(broker.address, "app-counts")
    command = java_command(
        str(PROGRAMS / "RunningCount.java"), broker.address, tmp_path / "state", "app"
    )
    sent = Counter()

    def counts():
        with Wire(broker.address) as wire:
            return committed_values(wire, "app-counts")

    def feed():
        for number in range(7):
            sent[number] += 1
            feeder.produce("app-words", b"%d" % number)
        feeder.poll(0)

    def work():
        goal = sent.total() + 100
        eventually(lambda: feed() or len(counts()) > goal, 90)

    def launch():
        application = stack.enter_context(spawn(command))
        stack.callback(application.kill)
        return application

    feeder = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    with ExitStack() as stack:
        stack.enter_context(closing(feeder))
        application = launch()
        for _ in range(3):
            work()
            broker.kill()
            broker.start()
        work()
        application.kill()
        application.wait()
        launch()
        work()
        assert feeder.flush(60) == 0
        eventually(lambda: len(counts()) >= sent.total(), 60)
    expected = [b"%d %d" % (word, n + 1) for word, total in sent.items() for n in range(total)]
    assert sorted(counts()) == sorted(expected)
    assert "Traceback" not in broker.log_text()
