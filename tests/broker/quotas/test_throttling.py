"""Clients are held to their quotas, whether or not they do their part.

A busy machine only makes a client slower, so these tests ask for a least time and never a most.
"""

import select
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from protocol.messages.metadata import MetadataRequest
from protocol.records import compression
from tests.harness.asking import batch_of, fetch_request
from tests.harness.quotas import set_quotas
from tests.harness.requests import append, base_offset, create_topic, end_offset, produce_request
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

RATE = 200_000
BATCH = batch_of(bytes(RATE // 10))
COUNT = 21  # of them: a saved second, a second more, and the last, which is paid for afterwards
LEAST_S = 0.99


@pytest.fixture
def admin(broker, topic):
    """The topic's name is the tenant's client id too."""
    create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        set_quotas(wire, {"client-id": topic}, producer_byte_rate=RATE, consumer_byte_rate=RATE)
        yield wire


@pytest.fixture
def tenant(broker, admin, topic):
    with Wire(broker.address, client_id=topic) as wire:
        yield wire


@pytest.mark.parametrize("version", [1, 5, 11])
def test_a_produce_over_the_quota_is_told_how_long_to_wait(admin, tenant, topic, version):
    request = produce_request(topic, batch_of(bytes(4 * RATE)))
    assert 0 < tenant.call(request, version).throttle_time_ms <= 3010
    assert admin.call(request, version).throttle_time_ms == 0


@pytest.mark.parametrize("version", [1, 7, 12])
def test_a_fetch_over_the_quota_is_told_how_long_to_wait(admin, tenant, topic, version):
    append(admin, topic, batch_of(bytes(4 * RATE)))
    assert 0 < tenant.call(fetch_request(topic, 0), version).throttle_time_ms <= 3010
    assert admin.call(fetch_request(topic, 0), version).throttle_time_ms == 0


def test_each_request_on_a_connection_is_judged_by_its_own_client_id(broker, admin, topic):
    request = produce_request(topic, batch_of(bytes(4 * RATE)))
    stranger = topic.upper().encode()
    with Wire(broker.address, client_id=topic) as wire:
        for _ in range(2):
            wire.socket.sendall(wire.frame(request).replace(topic.encode(), stranger, 1))
            assert wire.receive().throttle_time_ms == 0
        assert wire.call(request).throttle_time_ms > 0


def test_a_new_quota_reaches_a_connection_that_repeats_itself(broker, admin, topic):
    request = produce_request(topic, batch_of(bytes(4 * RATE)))
    with Wire(broker.address, client_id=f"{topic}-late") as wire:
        assert [wire.call(request).throttle_time_ms for _ in range(2)] == [0, 0]
        set_quotas(admin, {"client-id": f"{topic}-late"}, producer_byte_rate=RATE)
        assert wire.call(request).throttle_time_ms > 0


@pytest.mark.parametrize("acks", [0, 1])
def test_pipelining_does_not_escape(admin, tenant, topic, acks):
    started = time.monotonic()
    request = produce_request(topic, BATCH, acks=acks)
    tenant.socket.sendall(b"".join(tenant.frame(request) for _ in range(COUNT)))
    eventually(lambda: end_offset(admin, topic) == COUNT)
    assert time.monotonic() - started > LEAST_S


def test_reconnecting_does_not_escape(broker, admin, topic):
    started = time.monotonic()
    for _ in range(COUNT):
        with Wire(broker.address, client_id=topic) as wire:
            append(wire, topic, BATCH)
    assert time.monotonic() - started > LEAST_S


def test_many_connections_share_the_quota_and_take_turns(broker, admin, topic):
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(broker.address, client_id=topic)) for _ in range(3)]
        append(wires[0], topic, batch_of(bytes(2 * RATE)))
        small = produce_request(topic, batch_of(bytes(RATE // 50)))
        for wire in wires:
            wire.socket.sendall(b"".join(wire.frame(small) for _ in range(10)))
        offsets = [[base_offset(wire.receive()) for _ in range(10)] for wire in wires]
    assert max(own[0] for own in offsets) < min(own[-1] for own in offsets)


@pytest.mark.parametrize("rate", [1e9, None])
def test_raising_or_removing_a_quota_frees_a_request_that_waits(admin, tenant, topic, rate):
    set_quotas(admin, {"client-id": topic}, producer_byte_rate=1)
    append(tenant, topic, BATCH)
    tenant.send(produce_request(topic, BATCH))
    assert not select.select([tenant.socket], [], [], 0.1)[0]
    set_quotas(admin, {"client-id": topic}, producer_byte_rate=rate)
    assert base_offset(tenant.receive()) == 1


def test_time_on_the_loop_is_charged_and_holds_every_api(admin, tenant, topic):
    set_quotas(admin, {"client-id": topic}, request_percentage=0.001, producer_byte_rate=None)
    heavy = batch_of(*[b""] * 100, bytes(30 << 20), codec=compression.ZSTD)
    assert tenant.call(produce_request(topic, heavy)).throttle_time_ms > 60_000
    tenant.send(MetadataRequest(topics=[]))
    assert not select.select([tenant.socket], [], [], 0.1)[0]
    set_quotas(admin, {"client-id": topic}, request_percentage=None)
    assert tenant.receive().throttle_time_ms == 0


def test_librdkafka_is_slowed_both_ways_and_loses_nothing(broker, admin, topic):
    throttles = []
    common = {"bootstrap.servers": broker.address, "client.id": topic}
    producer = Producer({**common, "batch.size": len(BATCH), "throttle_cb": throttles.append})
    started = time.monotonic()
    for _ in range(COUNT):
        producer.produce(topic, bytes(RATE // 10))
    assert producer.flush(60) == 0
    assert time.monotonic() - started > LEAST_S
    assert any(event.throttle_time for event in throttles)
    for _ in range(10):
        append(admin, topic, BATCH)
    with closing(Consumer({**common, "group.id": topic, "enable.auto.commit": False})) as consumer:
        started = time.monotonic()
        consumer.assign([TopicPartition(topic, 0, 0)])
        offsets = [message.offset() for message in consumer.consume(COUNT + 10, 60)]
        assert time.monotonic() - started > 0.7
    assert offsets == list(range(COUNT + 10))


def test_a_standalone_broker_takes_nobody_for_a_broker(broker, admin, topic):
    set_quotas(admin, {"client-id": "klamm-broker-2"}, producer_byte_rate=1)
    with Wire(broker.address, client_id="klamm-broker-2") as wire:
        assert wire.call(produce_request(topic, BATCH)).throttle_time_ms
