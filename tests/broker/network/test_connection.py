"""What a connection makes of bad, pipelined and unread traffic, while other clients carry on."""

import random
import socket
import struct
from contextlib import ExitStack, suppress

import pytest

from protocol import apis, codec
from protocol.errors import Code
from protocol.messages.api_versions import ApiVersionsRequest, ApiVersionsResponse
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic, MetadataResponse
from protocol.records.batch import HEADER_BYTES, read_header
from protocol.records.record import assemble
from tests.harness import asking
from tests.harness.asking import batch_of, complaints, fetch_request, produced, records_in
from tests.harness.requests import append, base_offset, create_topic, describe, produce_request
from tests.harness.segments import stored_batches
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture
def wire(broker):
    with Wire(broker.address) as connection:
        yield connection


def framed(body):
    return struct.pack(">i", len(body)) + body


def header(key, version, client_id_bytes=0):
    return struct.pack(">hhih", key, version, 1, client_id_bytes)


BAD_FRAMES = {
    "oversized": (struct.pack(">i", (100 << 20) + 1), "outside the limits"),
    "negative": (struct.pack(">i", -5), "-5 bytes"),
    "empty": (framed(b""), "too short"),
    "http": (b"GET / HTTP/1.1\r\n\r\n", "does not speak Kafka's protocol"),
    "tls": (b"\x16\x03\x01\x02\x00\x01", "TLS"),
    "unknown api": (framed(header(999, 0)), "API 999"),
    "unknown version": (framed(header(3, 99)), "Metadata version 99"),
    "short body": (framed(header(3, 1) + b"\0\0"), "Closing"),
    "long client id": (framed(header(3, 1, 500) + bytes(4)), "Closing"),
    "no header tags": (framed(header(3, 12)), "Closing"),
    "huge array": (framed(header(3, 1) + struct.pack(">i", 2**31 - 1)), "Closing"),
    "truncated": (struct.pack(">i", 100) + header(3, 1), "ended inside a request"),
}


@pytest.mark.parametrize(("data", "cause"), BAD_FRAMES.values(), ids=BAD_FRAMES)
def test_a_bad_frame_closes_its_own_connection_with_one_line(broker, wire, data, cause):
    before = broker.log_path.stat().st_size
    with Wire(broker.address) as bad:
        bad.socket.sendall(data)
        if "ended" in cause:
            bad.socket.shutdown(socket.SHUT_WR)
        assert bad.is_closed_by_peer()
    eventually(lambda: complaints(broker, before))
    assert describe(wire).brokers
    [line] = complaints(broker, before)
    assert cause in line


def test_the_requests_before_a_bad_frame_are_answered(wire):
    wire.socket.sendall(wire.frame(MetadataRequest(topics=[])) + struct.pack(">i", -1))
    assert wire.receive().brokers
    assert wire.is_closed_by_peer()


def test_headers_of_changing_size_are_each_read_anew(wire):
    tagged = b"\1\7\2hi"
    for client_id, tags in [(b"ab", b"\0"), (b"ab", tagged), (b"a" * 300, b"\0"), (b"", b"\0")] * 2:
        for _ in range(2):
            body = codec.encode(MetadataRequest(topics=[]), 12, flexible=True)
            wire.socket.sendall(framed(header(3, 12, len(client_id)) + client_id + tags + body))
            assert codec.decode(
                MetadataResponse, 12, wire.receive_frame()[5:], flexible=True
            ).brokers


def test_an_unknown_api_versions_is_told_the_range_and_may_ask_again(wire):
    wire.socket.sendall(framed(header(18, 99) + b"\0whatever the future holds"))
    frame = wire.receive_frame()
    response, end = codec.reader(ApiVersionsResponse, 0, False)(frame, 4, 10)
    assert (response.error_code, end) == (Code.UNSUPPORTED_VERSION, len(frame))
    [offered] = response.api_keys
    assert (offered.api_key, offered.max_version) == (18, apis.API_VERSIONS.max_version)
    assert not wire.call(ApiVersionsRequest(), offered.max_version).error_code


def spoiled(batch, position):
    batch[position] ^= 0x40
    return batch


def misframed(batch):
    """With a good CRC over a record whose length is wrong."""
    return assemble(read_header(batch), spoiled(batch, HEADER_BYTES)[HEADER_BYTES:])


@pytest.mark.parametrize(
    ("batch", "codes"),
    [
        (spoiled(batch_of(b"value"), -2), {Code.CORRUPT_MESSAGE}),
        (misframed(batch_of(b"value")), {Code.INVALID_RECORD, Code.CORRUPT_MESSAGE}),
        (batch_of(bytes(1_100_000)), {Code.MESSAGE_TOO_LARGE}),
    ],
    ids=["crc", "framing", "size"],
)
def test_a_bad_batch_gets_its_code_and_writes_nothing(broker, wire, topic, batch, codes):
    create_topic(broker.address, topic)
    assert produced(wire, topic, batch).error_code in codes
    assert stored_batches(broker, topic) == []
    assert append(wire, topic, batch_of(b"good")) == 0


@pytest.mark.parametrize("name", ["..", ".", "../out", "a/b", "", "x" * 250, "é", "a\0b"])
def test_an_illegal_topic_name_creates_nothing(broker, wire, name):
    before = sorted(broker.directory.glob("**/"))
    [described] = wire.call(MetadataRequest(topics=[MetadataRequestTopic(name=name)])).topics
    [created] = wire.call(asking.new_topic(name)).topics
    assert described.error_code == created.error_code == Code.INVALID_TOPIC_EXCEPTION
    assert produced(wire, name, batch_of(b"v")).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert sorted(broker.directory.glob("**/")) == before


def test_replies_keep_their_order_however_each_is_made(broker, wire, topic):
    create_topic(broker.address, topic)
    frames = [wire.frame(fetch_request(topic, 0, wait_ms=30_000), 12)]
    for _ in range(200):
        frames += [
            wire.frame(produce_request(topic, batch_of(b"silent"), acks=0)),
            wire.frame(produce_request(topic, batch_of(b"answered"))),
            wire.frame(asking.settings_request(asking.TOPIC, "unknown")),
            wire.frame(fetch_request(topic, 0, max_bytes=100), 12),
        ]
    wire.socket.sendall(b"".join(frames))
    assert records_in(wire.receive().responses[0].partitions[0].records)
    for turn in range(200):
        assert base_offset(wire.receive()) == 2 * turn + 1
        assert wire.receive().results
        assert wire.receive().responses[0].partitions[0].high_watermark == 2 * turn + 2


def test_a_failed_write_without_acks_closes_the_connection(wire):
    wire.send(produce_request("unknown", batch_of(b"v"), acks=0))
    assert wire.is_closed_by_peer()


@pytest.mark.parametrize("version", [2, 12])
def test_a_consumer_that_stops_reading_costs_bounded_memory(broker, wire, topic, version):
    create_topic(broker.address, topic)
    append(wire, topic, batch_of(bytes(500_000)))
    before = asking.resident_bytes(broker)
    with Wire(broker.address, timeout_s=0.5) as stalled:
        requests = stalled.frame(fetch_request(topic, 0), version) * 10_000
        with pytest.raises(TimeoutError):  # noqa: PT012
            for _ in range(500):
                stalled.socket.sendall(requests)
        assert append(wire, topic, batch_of(b"meanwhile")) == 1
        assert asking.resident_bytes(broker) - before < 20 << 20


def test_announcing_a_large_frame_reserves_no_memory(broker, wire):
    before = asking.resident_bytes(broker)
    with ExitStack() as stack:
        for _ in range(50):
            slow = stack.enter_context(Wire(broker.address))
            slow.socket.sendall(struct.pack(">i", 100 << 20) + bytes(100))
        with Wire(broker.address) as last:
            assert describe(last).brokers
        assert asking.resident_bytes(broker) - before < 20 << 20


def test_damaged_requests_never_raise_a_fault(new_broker):
    broker, dice = new_broker({"offsets.topic.num.partitions": 1}), random.Random(1)
    create_topic(broker.address, "t")
    requests = [
        produce_request("t", batch_of(b"v")),
        fetch_request("t", 0),
        MetadataRequest(topics=[MetadataRequestTopic(name="t")]),
        asking.list_request("t", 5),
        asking.new_topic("t", settings={"retention.ms": "5"}),
        asking.trim_request("t", 0),
        asking.move_request("t", 0, "nowhere"),
        asking.settings_request(asking.TOPIC, "t"),
        asking.edit_request(asking.BROKER, "1", "log.roll.ms", "100"),
        asking.replace_request(asking.TOPIC, "t", {"segment.ms": "100"}),
    ]
    for request in requests * 60:
        with Wire(broker.address, timeout_s=0.2) as wire, suppress(ConnectionError, TimeoutError):
            version = dice.randint(0, apis.of(type(request)).max_version)
            frame = bytearray(wire.frame(request, version))
            for _ in range(dice.randint(1, 2)):
                frame[dice.randrange(12, len(frame))] = dice.choice([0, 1, 2, 0x7F, 0x80, 0xFF])
            wire.socket.sendall(frame)
            wire.receive_frame()
    assert broker.stop() == 0
    assert "Traceback" not in broker.log_text()
