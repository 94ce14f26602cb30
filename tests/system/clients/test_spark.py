"""Structured Streaming from one topic to another, through Spark's own Kafka connector."""

import pytest

from tests.harness.clients.libraries.confluent import Confluent
from tests.harness.requests import create_topic
from tests.harness.servers.spark import spark_session

HEADERS = [("trace", b"1"), ("empty", None), ("trace", b"2")]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with spark_session(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture
def clients():
    with Confluent() as library:
        yield library


@pytest.fixture
def source(broker, topic):
    create_topic(broker.address, f"{topic}-in", 2)
    return f"{topic}-in"


@pytest.fixture
def sink(broker, topic):
    create_topic(broker.address, f"{topic}-out")
    return f"{topic}-out"


@pytest.fixture
def shouting(spark, broker, source, sink, tmp_path):
    """A query, not yet started, that copies `source` to `sink` with its values in capitals."""
    connection = {"kafka.bootstrap.servers": broker.address}
    records = spark.readStream.format("kafka").load(
        subscribe=source, startingOffsets="earliest", includeHeaders=True, **connection
    )
    yield (
        records.selectExpr("key", "upper(cast(value as string)) as value", "headers")
        .writeStream.format("kafka")
        .options(topic=sink, checkpointLocation=str(tmp_path / "checkpoint"), **connection)
    )
    for query in spark.streams.active:
        query.stop()


def send(producer, topic, numbers):
    for n in numbers:
        producer.send(topic, b"word %d" % n, key=b"%d" % n, headers=HEADERS, partition=n % 2)
    producer.flush()


def assert_shouted(consumer, numbers):
    seen = sorted((int(r.key), r.value, r.headers) for r in consumer.take(len(numbers)))
    assert seen == [(number, b"WORD %d" % number, HEADERS) for number in numbers]


def test_a_running_query_passes_on_old_and_new_records(shouting, clients, broker, source, sink):
    producer = clients.producer(broker.address, codec="snappy")
    consumer = clients.consumer(broker.address, sink)
    send(producer, source, range(100))
    query = shouting.start()
    query.processAllAvailable()
    assert_shouted(consumer, range(100))
    send(producer, source, range(100, 200))
    assert_shouted(consumer, range(100, 200))
    assert query.exception() is None


def test_a_query_resumes_from_its_checkpoint_after_kill_9(shouting, clients, broker, source, sink):
    producer = clients.producer(broker.address, idempotent=True)
    send(producer, source, range(100))
    assert shouting.trigger(availableNow=True).start().awaitTermination(90)
    broker.kill()
    broker.start()
    send(producer, source, range(100, 200))
    assert shouting.trigger(availableNow=True).start().awaitTermination(90)
    consumer = clients.consumer(broker.address, sink)
    assert consumer.bounds() == (0, 200)
    assert_shouted(consumer, range(200))
