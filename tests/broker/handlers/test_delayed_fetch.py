"""A fetch that an append wakes gets what a later fetch would read from the file."""

import pytest

from tests.harness.asking import batch_of, fetch_request, records_in
from tests.harness.requests import (
    FETCH_BY_NAME,
    append,
    base_offset,
    create_topic,
    describe,
    produce_request,
    read,
)
from tests.harness.wire import Wire


@pytest.fixture
def producer(broker, topic):
    create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        yield wire


@pytest.fixture
def consumer(broker):
    with Wire(broker.address) as wire:
        describe(wire)
        yield wire


def wait(consumer, producer, request):
    consumer.send(request, FETCH_BY_NAME)
    for _ in range(2):  # the second is read in a later pass of the loop than the fetch
        describe(producer)


def answer(consumer):
    return bytes(consumer.receive().responses[0].partitions[0].records)


@pytest.mark.parametrize("sizes", [[10], [16_000], [50_000], [10, 20]], ids=str)
def test_it_gets_the_stored_bytes(producer, consumer, topic, sizes):
    append(producer, topic, batch_of(b"earlier"))
    wait(consumer, producer, fetch_request(topic, 1, wait_ms=30_000))
    requests = [produce_request(topic, batch_of(bytes(size))) for size in sizes]
    producer.socket.sendall(b"".join(map(producer.frame, requests)))
    assert [base_offset(producer.receive()) for _ in sizes] == [1, 2][: len(sizes)]
    assert answer(consumer) == bytes(read(producer, topic, 1))


def test_one_that_waits_for_more_gets_the_earlier_batch_too(producer, consumer, topic):
    request = fetch_request(topic, 0, wait_ms=30_000)
    request.min_bytes = 1500
    wait(consumer, producer, request)
    for letter in (b"a", b"b"):
        append(producer, topic, batch_of(letter * 1000))
    assert [record.value[:1] for record in records_in(answer(consumer))] == [b"a", b"b"]


def test_a_repeated_batch_leaves_it_waiting_for_the_next(producer, consumer, topic):
    def numbered(sequence):
        return batch_of(b"%d" % sequence, producer_id=7, producer_epoch=0, base_sequence=sequence)

    append(producer, topic, numbered(0))
    wait(consumer, producer, fetch_request(topic, 1, wait_ms=30_000))
    assert [append(producer, topic, numbered(sequence)) for sequence in (0, 1)] == [0, 1]
    assert [(record.offset, record.value) for record in records_in(answer(consumer))] == [(1, b"1")]


def test_a_write_that_wakes_its_own_connections_fetch_is_answered_after_it(producer, topic):
    for offset in range(20):
        producer.send(fetch_request(topic, offset, wait_ms=30_000), FETCH_BY_NAME)
        producer.send(produce_request(topic, batch_of(b"x")))
        assert [record.offset for record in records_in(answer(producer))] == [offset]
        assert base_offset(producer.receive()) == offset


def test_min_bytes_that_only_a_cut_batch_can_reach_is_met_at_once(producer, topic):
    for _ in range(3):
        append(producer, topic, batch_of(bytes(40_000)))
    request = fetch_request(topic, 0, max_bytes=100_000, wait_ms=600_000)
    producer.send(request, FETCH_BY_NAME)
    assert len(answer(producer)) == 2 * len(batch_of(bytes(40_000)))
    request.min_bytes = 100_000
    producer.send(request, FETCH_BY_NAME)
    assert len(answer(producer)) == 100_000
