"""Transactions with real clients and Kafka's tool, and the examples of docs/manual/delivery.md."""

import asyncio
import re
import sys
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest

from protocol.records.record import BatchRecord, build_batch
from tests.harness.checkout import CHECKOUT
from tests.harness.processes import run
from tests.harness.requests import append, create_topic
from tests.harness.servers.kafka import run_tool
from tests.harness.transactions.session import Session, committed_values, stable_offset
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PAGE = CHECKOUT / "docs/manual/delivery.md"

# Each transaction's value, the offset that it commits for the group, and whether it commits.
SCRIPT = [(b"one", 1, True), (b"aborted", 2, False), (b"two", 3, True), (b"aborted", 4, False)]
PARTITIONS = (0, 1)


def with_confluent(address, topic):
    """Run the script, then return what a read_committed consumer gets, and the group's offset."""
    common = {"bootstrap.servers": address}
    producer = confluent_kafka.Producer({**common, "transactional.id": topic})
    reading = {**common, "group.id": topic, "isolation.level": "read_committed"}
    consumer = confluent_kafka.Consumer({**reading, "enable.auto.commit": False})
    with closing(producer), closing(consumer):
        producer.init_transactions(30)
        producer.list_topics(topic, 30)
        for value, offset, commit in SCRIPT:
            producer.begin_transaction()
            for partition in PARTITIONS:
                producer.produce(topic, value, partition=partition)
            producer.flush(30)
            offsets = [confluent_kafka.TopicPartition(topic, 0, offset)]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 30)
            (producer.commit_transaction if commit else producer.abort_transaction)(30)
        add_last_records(address, topic)
        consumer.assign([confluent_kafka.TopicPartition(topic, p, 0) for p in PARTITIONS])
        values = [message.value() for message in consumer.consume(6, 30)]
        return values, consumer.committed([confluent_kafka.TopicPartition(topic, 0)], 30)[0].offset


def with_kafka_python(address, topic):
    producer = kafka.KafkaProducer(bootstrap_servers=address, transactional_id=topic)
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=address,
        group_id=topic,
        isolation_level="read_committed",
        enable_auto_commit=False,
        consumer_timeout_ms=30_000,
    )
    first = kafka.TopicPartition(topic, 0)
    with closing(producer), closing(consumer):
        producer.init_transactions()
        for value, offset, commit in SCRIPT:
            producer.begin_transaction()
            for partition in PARTITIONS:
                producer.send(topic, value, partition=partition)
            producer.flush()
            offsets = {first: kafka.OffsetAndMetadata(offset, "", -1)}
            producer.send_offsets_to_transaction(offsets, topic)
            (producer.commit_transaction if commit else producer.abort_transaction)()
        add_last_records(address, topic)
        consumer.assign([kafka.TopicPartition(topic, p) for p in PARTITIONS])
        consumer.seek_to_beginning()
        return [next(consumer).value for _ in range(6)], consumer.committed(first)


def with_aiokafka(address, topic):
    async def script():
        producer = aiokafka.AIOKafkaProducer(bootstrap_servers=address, transactional_id=topic)
        consumer = aiokafka.AIOKafkaConsumer(
            bootstrap_servers=address,
            group_id=topic,
            isolation_level="read_committed",
            enable_auto_commit=False,
        )
        first = aiokafka.TopicPartition(topic, 0)
        async with asyncio.timeout(60), producer, consumer:
            for value, offset, commit in SCRIPT:
                await producer.begin_transaction()
                for partition in PARTITIONS:
                    await producer.send_and_wait(topic, value, partition=partition)
                await producer.send_offsets_to_transaction({first: offset}, topic)
                await (producer.commit_transaction if commit else producer.abort_transaction)()
            add_last_records(address, topic)
            assigned = [aiokafka.TopicPartition(topic, p) for p in PARTITIONS]
            consumer.assign(assigned)
            for partition in assigned:
                consumer.seek(partition, 0)
            values = [(await consumer.getone()).value for _ in range(6)]
            return values, await consumer.committed(first)

    return asyncio.run(script())


def add_last_records(address, topic):
    with Wire(address) as wire:
        for partition in PARTITIONS:
            append(wire, topic, build_batch([BatchRecord(0, 1, None, b"last")]), partition)


@pytest.mark.parametrize("client", [with_confluent, with_kafka_python, with_aiokafka])
def test_a_consumer_sees_just_what_was_committed(broker, topic, client):
    create_topic(broker.address, topic, len(PARTITIONS))
    values, offset = client(broker.address, topic)
    assert sorted(values) == sorted([b"one", b"two", b"last"] * 2)
    assert offset == 3


def test_a_second_producer_with_the_same_id_fences_the_first(broker, topic):
    create_topic(broker.address, topic)
    settings = {"bootstrap.servers": broker.address, "transactional.id": topic}
    zombie, successor = confluent_kafka.Producer(settings), confluent_kafka.Producer(settings)
    for producer, value in [(zombie, b"zombie"), (successor, b"successor")]:
        producer.init_transactions(30)
        producer.list_topics(topic, 30)
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
    with pytest.raises(confluent_kafka.KafkaException, match="fenced") as raised:
        zombie.commit_transaction(30)
    assert raised.value.args[0].fatal()
    successor.commit_transaction(30)
    with Wire(broker.address) as wire:
        assert eventually(lambda: committed_values(wire, topic)) == [b"successor"]


def test_kafkas_tool_shows_a_transaction_and_aborts_it(broker, topic):
    def tool(*arguments):
        main_class = "org.apache.kafka.tools.TransactionsCommand"
        return run_tool(main_class, "--bootstrap-server", broker.address, *arguments).stdout

    create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        session = Session(wire, topic).start()
        session.write()
        assert re.search(f"{session.id}.*Ongoing", tool("list"))
        assert f"{topic}-0" in tool("describe", "--transactional-id", session.id)
        tool("abort", "--topic", topic, "--partition", 0, "--start-offset", 0)
        assert (stable_offset(wire, topic), committed_values(wire, topic)) == (2, [])


@pytest.mark.parametrize(
    ("guarantee", "expected"),
    [("At most once", b"A C"), ("At least once", b"A B B C"), ("Exactly once", b"A B C")],
)
def test_the_examples_keep_their_promises_through_a_crash(new_broker, guarantee, expected):
    """The first run dies at the line that the page marks, when it comes there the second time."""
    broker = new_broker()
    for topic in ("words", "shouts"):
        create_topic(broker.address, topic)
    setup, example = example_of("The examples"), example_of(guarantee)
    program = setup.replace("127.0.0.1:9092", broker.address) + example
    crash = r"message.value() == b'b' and __import__('os')._exit(9)"
    crashing, count = re.subn(r"# A crash here.*", f"producer.flush(); {crash}", program)
    assert count == 1
    with Wire(broker.address) as wire:
        for word in (b"a", b"b", b"c"):
            append(wire, "words", build_batch([BatchRecord(0, 1, None, word)]))
        assert run([sys.executable, "-c", crashing], check=False).returncode == 9
        run([sys.executable, "-c", program])
        assert committed_values(wire, "shouts") == expected.split()


def example_of(heading):
    return re.search(f"## {heading}\n.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
