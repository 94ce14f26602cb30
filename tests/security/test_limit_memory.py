"""The memory of requests, responses and fetch sessions is bounded over all clients."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from broker.replication.sessions import ENTRY_BYTES
from host.real.system import raise_open_file_limit
from protocol.errors import Code
from tests.broker.asking import batch_of, complaints, fetch_request, limited_program
from tests.support.requests import append, create_topic, describe, produce_request
from tests.support.waiting import eventually
from tests.support.wire import Wire

MIB = 1 << 20
CAP_BYTES = 512 * MIB
ZEROS = memoryview(bytes(MIB))


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def never_reading(stack, address, request, version):
    wire = stack.enter_context(Wire(address))
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    wire.socket.sendall(wire.frame(request, version) * 20)
    return wire


def test_more_good_requests_than_fit_at_once_are_all_served(new_broker, stack):
    broker = new_broker({"socket.request.max.bytes": MIB, "queued.max.request.bytes": 2 * MIB})
    create_topic(broker.address, "t")
    wires = [stack.enter_context(Wire(broker.address)) for _ in range(30)]
    frames = [wire.frame(produce_request("t", batch_of(bytes(600_000)))) for wire in wires]
    for wire, frame in zip(wires, frames, strict=True):
        wire.socket.sendall(frame[:10])

    def finish(wire, frame):
        wire.socket.sendall(frame[10:])
        return wire.receive().responses[0].partition_responses[0].base_offset

    with ThreadPoolExecutor(len(wires)) as threads:
        assert sorted(threads.map(finish, wires, frames)) == list(range(30))


def test_those_who_stall_give_way_to_a_good_request_of_any_size(new_broker, stack):
    limits = {"socket.request.max.bytes": 8 * MIB, "queued.max.request.bytes": 10 * MIB}
    broker = new_broker({**limits, "message.max.bytes": 8 * MIB})
    create_topic(broker.address, "t")
    for size_bytes in [MIB] * 20 + [8 * MIB] * 5:
        stalled = stack.enter_context(Wire(broker.address))
        stalled.socket.sendall(struct.pack(">i", size_bytes) + bytes(30_000))
    with Wire(broker.address) as wire:
        for offset, size_bytes in enumerate([100, 500_000, 7 * MIB]):
            assert append(wire, "t", batch_of(bytes(size_bytes))) == offset
    assert any("queued.max.request.bytes" in line for line in complaints(broker))


def test_those_who_never_read_give_way_to_a_consumer_that_does(new_broker, stack):
    broker = new_broker({"queued.max.response.bytes": 2 * MIB})
    create_topic(broker.address, "t")
    with Wire(broker.address) as wire:
        append(wire, "t", batch_of(bytes(900_000)))
        for _ in range(8):
            never_reading(stack, broker.address, fetch_request("t", 0), 2)
        eventually(lambda: len(complaints(broker)) >= 3)
        assert wire.call(fetch_request("t", 0), 2).responses[0].partitions[0].records
    assert all("queued.max.response.bytes" in line for line in complaints(broker))


def test_waiting_fetches_count_as_responses(new_broker, stack):
    broker = new_broker({"queued.max.response.bytes": 100_000})
    create_topic(broker.address, "t")
    for _ in range(2):
        request = fetch_request("t", 0, partitions=[0] * 100, wait_ms=60_000)
        stack.enter_context(Wire(broker.address)).send(request, 12)
    [line] = eventually(lambda: complaints(broker))
    assert "queued.max.response.bytes" in line


def test_the_largest_fetch_session_gives_way(new_broker):
    broker = new_broker({"max.incremental.fetch.session.cache.bytes": 101 * ENTRY_BYTES})
    with Wire(broker.address) as wire:

        def fetch(partitions, session_id=0, epoch=0):
            request = fetch_request("t", 0, partitions=range(partitions))
            request.session_id, request.session_epoch = session_id, epoch
            return wire.call(request, 12)

        too_large = fetch(200)
        assert (too_large.session_id, len(too_large.responses[0].partitions)) == (0, 200)
        large, small = fetch(90).session_id, fetch(20).session_id
        assert fetch(0, large, 1).error_code == Code.FETCH_SESSION_ID_NOT_FOUND
        assert fetch(100, small, 1).session_id == small != 0
        assert fetch(110, small, 2).error_code == Code.FETCH_SESSION_ID_NOT_FOUND
        assert fetch(100).session_id


class Siege:
    """Connections that announce 100 MB, and go on sending until each has sent its part."""

    def __init__(self, stack, address):
        self.left_bytes = {}
        for number in range(200):
            sock = stack.enter_context(Wire(address)).socket
            sock.sendall(struct.pack(">i", 100_000_000))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 256 << 10)
            sock.setblocking(False)
            self.left_bytes[sock] = (99_000_000, 30 * MIB, 3 * MIB, 100_000, 0)[number % 5]

    def press(self):
        for sock in self.left_bytes:
            with suppress(BlockingIOError, ConnectionError):
                while left := self.left_bytes[sock]:
                    self.left_bytes[sock] -= sock.send(ZEROS[:left])


def test_under_a_memory_cap_a_good_client_is_served_beside_thousands_of_bad_ones(new_broker, stack):
    raise_open_file_limit()
    broker = new_broker(program=limited_program("RLIMIT_DATA", CAP_BYTES))
    process, resident_bytes, over = psutil.Process(broker.pid), [], threading.Event()
    for topic in ("backlog", "good"):
        create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        append(wire, "backlog", batch_of(bytes(1_000_000)))
    idle = [stack.enter_context(Wire(broker.address)) for _ in range(5000)]
    for version in (2, 12) * 40:
        never_reading(stack, broker.address, fetch_request("backlog", 0), version)
    siege = Siege(stack, broker.address)

    def press():
        while not over.wait(0.02):
            siege.press()
            resident_bytes.append(process.memory_info().rss)

    pressing = stack.enter_context(ThreadPoolExecutor(1)).submit(press)
    stack.callback(over.set)
    troubles = []
    common = {"bootstrap.servers": broker.address, "error_cb": troubles.append}
    producer = stack.enter_context(closing(Producer({**common, "linger.ms": 0})))
    consumer = stack.enter_context(closing(Consumer({**common, "group.id": "good"})))
    consumer.assign([TopicPartition("good", 0, 0)])

    def served_while_stallers_are_dropped():
        for value in (b"small", bytes(900_000)):
            producer.produce("good", value)
            assert producer.flush(30) == 0
            assert consumer.poll(30).value() == value
        return sum("queued.max.request.bytes" in line for line in complaints(broker)) >= 130

    eventually(served_while_stallers_are_dropped, 120, interval_s=0.2)
    over.set()
    pressing.result()
    assert not troubles
    assert all(describe(wire).brokers for wire in idle[::250])
    assert 50 * MIB < max(resident_bytes) < CAP_BYTES
    assert "Traceback" not in broker.log_text()
