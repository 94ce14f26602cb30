"""A fetch waits for its minimum of bytes, until an append brings them or its time is up."""

import time

from tests.harness.requests import create_topic

# A record that comes within PATIENCE_S of a fetch that may wait LONG_WAIT_MS has woken it.
LONG_WAIT_MS = 25_000
PATIENCE_S = 15
QUIET_S = 0.5


def test_an_append_wakes_a_waiting_fetch(library, broker, topic):
    create_topic(broker.address, topic)
    producer = library.producer(broker.address)
    producer.send_all(topic, [b"first"])
    consumer = library.consumer(broker.address, topic, max_wait_ms=LONG_WAIT_MS)
    assert consumer.take(1, PATIENCE_S)[0].value == b"first"
    assert consumer.listen(QUIET_S) == []
    producer.send_all(topic, [b"second"])
    assert consumer.take(1, PATIENCE_S)[0].value == b"second"


def test_a_fetch_waits_until_there_are_min_bytes(library, broker, topic):
    create_topic(broker.address, topic)
    producer = library.producer(broker.address)
    producer.send_all(topic, [bytes(5000)])
    consumer = library.consumer(broker.address, topic, min_bytes=5000, max_wait_ms=LONG_WAIT_MS)
    consumer.take(1, PATIENCE_S)
    producer.send_all(topic, [bytes(3000)])
    assert consumer.listen(QUIET_S) == []
    producer.send_all(topic, [bytes(3000)])
    assert [record.offset for record in consumer.take(2, PATIENCE_S)] == [1, 2]


def test_after_max_wait_a_fetch_takes_what_there_is(library, broker, topic):
    create_topic(broker.address, topic)
    library.producer(broker.address).send_all(topic, [b"little"])
    started = time.monotonic()
    consumer = library.consumer(broker.address, topic, min_bytes=5000, max_wait_ms=700)
    assert consumer.take(1)[0].value == b"little"
    assert time.monotonic() - started > 0.65
