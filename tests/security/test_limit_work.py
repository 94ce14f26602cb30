"""One request, or one connection's run of them, cannot keep the loop from others."""

import pytest

from protocol import compression
from protocol.errors import Code
from protocol.messages import log_offsets
from protocol.messages.produce import ProducePartition
from tests.broker.asking import batch_of, complaints, fetch_request, produced, trim_request
from tests.support.broker import Broker
from tests.support.requests import append, create_topic, end_offset, produce_request
from tests.support.waiting import eventually
from tests.support.wire import Wire

MAX_UNPACKED_BYTES = 9 << 20
HEAVY = batch_of(bytes(8 << 20), codec=compression.GZIP, timestamp=5)
COUNT = 20


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    limits = {"max.request.partitions": 50, "max.decompressed.batch.bytes": MAX_UNPACKED_BYTES}
    with Broker(tmp_path_factory.mktemp("broker"), limits) as shared:
        yield shared


@pytest.fixture
def wire(broker, topic):
    create_topic(broker.address, topic)
    with Wire(broker.address) as connection:
        yield connection


def with_batches(topic, count, acks=-1):
    request = produce_request(topic, HEAVY, acks=acks)
    request.topic_data[0].partition_data *= count
    return request


def first_end_seen(broker, topic, start):
    with Wire(broker.address) as other:
        assert end_offset(other, topic) == 0
        start()
        return eventually(lambda: end_offset(other, topic), interval_s=0)


@pytest.mark.parametrize("settings", [{}, {"flush.messages": 1}], ids=["at once", "waiting"])
def test_others_are_served_between_the_batches_of_a_produce(broker, topic, settings):
    create_topic(broker.address, topic, settings=settings)
    request = with_batches(topic, COUNT)
    request.topic_data[0].partition_data.insert(9, ProducePartition(index=7, records=None))
    with Wire(broker.address) as wire:
        assert first_end_seen(broker, topic, lambda: wire.send(request)) < COUNT
        results = wire.receive().responses[0].partition_responses
    assert results.pop(9).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert [(r.error_code, r.base_offset) for r in results] == [(0, n) for n in range(COUNT)]


def test_others_are_served_between_pipelined_requests(broker, wire, topic):
    frames = b"".join(wire.frame(with_batches(topic, 1, acks=0)) for _ in range(COUNT))
    assert first_end_seen(broker, topic, lambda: wire.socket.sendall(frames)) < COUNT - 5
    assert end_offset(wire, topic) == COUNT


def test_an_old_fetch_converts_only_so_many_heavy_batches(wire, topic):
    wire.call(with_batches(topic, 3))
    records = wire.call(fetch_request(topic, 0), 2).responses[0].partitions[0].records
    assert int.from_bytes(records[8:12]) + 12 == len(records), "It holds more than one message."


def test_others_are_served_between_the_searches_of_a_list_offsets(broker, topic):
    create_topic(broker.address, topic, COUNT)
    wanted = [log_offsets.ListPartition(partition_index=n, timestamp=5) for n in range(COUNT)]
    named = log_offsets.ListTopic(name=topic, partitions=wanted)
    with Wire(broker.address) as wire, Wire(broker.address) as other:
        for index in range(COUNT):
            append(wire, topic, HEAVY, index)
        first = wire.frame(produce_request(topic, batch_of(b"under way"), acks=0))
        wire.socket.sendall(
            first + wire.frame(log_offsets.ListOffsetsRequest(replica_id=-1, topics=[named]))
        )
        eventually(lambda: end_offset(other, topic) == 2, interval_s=0)
        end_offset(other, topic)
        trim = trim_request(topic, 1)
        trim.topics[0].partitions[0].partition_index = COUNT - 1
        other.call(trim)
        offsets = [found.offset for found in wire.receive().topics[0].partitions]
    assert offsets == [0] * (COUNT - 1) + [-1], "The last search came before the deletion."


def test_a_batch_that_unpacks_past_the_limit_is_too_large(wire, topic):
    batch = batch_of(bytes(MAX_UNPACKED_BYTES), codec=compression.ZSTD)
    result = produced(wire, topic, batch)
    assert result.error_code == Code.MESSAGE_TOO_LARGE
    assert str(MAX_UNPACKED_BYTES) in result.error_message


def test_a_request_with_too_many_partitions_closes_its_connection(broker, wire, topic):
    assert wire.call(fetch_request(topic, 0, partitions=range(49)), 12).responses
    wire.send(fetch_request(topic, 0, partitions=range(50)), 12)
    assert wire.is_closed_by_peer()
    assert "max.request.partitions" in complaints(broker)[-1]
