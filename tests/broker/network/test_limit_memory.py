"""The memory of requests, responses and fetch sessions is bounded over all clients."""

import re
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from broker.replication.fetch_session import ENTRY_BYTES
from host.real.system import raise_open_file_limit
from protocol.errors import Code
from protocol.messages.fetch import FetchTopic
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups.group_admin import DescribeGroupsRequest
from protocol.messages.groups.group_membership import JoinGroupRequest, JoinGroupRequestProtocol
from tests.harness.asking import batch_of, complaints, fetch_request, limited_program
from tests.harness.quotas import set_quotas
from tests.harness.requests import (
    append,
    base_offset,
    create_topic,
    describe,
    end_offset,
    produce_request,
    read,
)
from tests.harness.security import SecuredBroker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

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


@pytest.mark.parametrize(("count", "size_bytes"), [(30, 600_000), (10, 5 * MIB)])
def test_more_good_requests_than_fit_at_once_are_all_served(new_broker, stack, count, size_bytes):
    limits = {"socket.request.max.bytes": 2 * size_bytes, "message.max.bytes": 2 * size_bytes}
    broker = new_broker({**limits, "queued.max.request.bytes": 3 * size_bytes})
    create_topic(broker.address, "t")
    wires = [stack.enter_context(Wire(broker.address)) for _ in range(count)]
    frames = [wire.frame(produce_request("t", batch_of(bytes(size_bytes)))) for wire in wires]
    for wire, frame in zip(wires, frames, strict=True):
        wire.socket.sendall(frame[:10])

    def finish(wire, frame):
        wire.socket.sendall(frame[10:])
        return wire.receive().responses[0].partition_responses[0].base_offset

    with ThreadPoolExecutor(len(wires)) as threads:
        assert sorted(threads.map(finish, wires, frames)) == list(range(count))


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


def test_a_group_with_long_subscriptions_forms(new_broker, stack):
    limit = {"queued.max.response.bytes": 2 * MIB}
    broker = new_broker({**limit, "offsets.topic.num.partitions": 1})
    protocols = [JoinGroupRequestProtocol(name="range", metadata=bytes(50_000))]

    def join(member_id=""):
        times = {"session_timeout_ms": 60_000, "rebalance_timeout_ms": 60_000}
        return JoinGroupRequest(
            group_id="g", member_id=member_id, protocol_type="p", protocols=protocols, **times
        )

    def size():
        return len(first.call(DescribeGroupsRequest(groups=["g"])).groups[0].members)

    first, *others = (stack.enter_context(Wire(broker.address)) for _ in range(6))
    first.call(FindCoordinatorRequest(key="g"), 1)
    member_id = eventually(lambda: first.call(join(), 3).member_id)
    for wire in others:
        wire.send(join(), 3)
    eventually(lambda: size() == 6)
    assert len(first.call(join(member_id), 3).members) == 6
    assert [wire.receive().error_code for wire in others] == [0] * 5


def test_bulky_requests_that_cannot_be_stopped_do_not_pile_up(new_broker, stack):
    broker = new_broker({"queued.max.response.bytes": 2 * MIB})
    create_topic(broker.address, "t")
    request = fetch_request("t", 0, wait_ms=60_000)
    request.topics += [FetchTopic(topic="x" * 30_000, partitions=[])] * 40
    first, second, later = (stack.enter_context(Wire(broker.address)) for _ in range(3))
    for wire in (first, second):
        wire.send(request, 3)  # an old Fetch waits inside its handler
    [line] = eventually(lambda: complaints(broker))
    assert "queued.max.response.bytes has no room for its Fetch" in line
    assert append(later, "t", batch_of(b"v")) == 0


def test_budgets_and_quotas_hold_under_tls(tmp_path, stack):
    limits = {"socket.request.max.bytes": MIB, "queued.max.request.bytes": 2 * MIB}
    limits |= {"queued.max.response.bytes": 2 * MIB, "sasl.enabled.mechanisms": "SCRAM-SHA-256"}
    broker = SecuredBroker(tmp_path, limits, {})
    admin = stack.enter_context(Wire(stack.enter_context(broker).address))
    create_topic(broker.address, "t")
    wires = [stack.enter_context(broker.access("SSL").wire()) for _ in range(8)]
    batch = batch_of(bytes(900_000))
    with ThreadPoolExecutor(len(wires)) as threads:
        assert sorted(threads.map(lambda wire: append(wire, "t", batch), wires)) == list(range(8))
        sizes = threads.map(lambda wire: len(read(wire, "t", 0, max_bytes=50 * MIB)), wires)
        assert list(sizes) == [8 * len(batch)] * 8
    assert not complaints(broker)

    good, *deaf = wires
    for wire in deaf:
        wire.socket.sendall(wire.frame(fetch_request("t", 0), 2) * 20)
    assert "queued.max.response.bytes" in eventually(lambda: complaints(broker))[0]

    set_quotas(admin, {"user": "CN=alice"}, producer_byte_rate=1)
    small = produce_request("t", batch_of(b"v"))
    good.socket.sendall(b"".join(good.frame(small) for _ in range(3)))  # in one TLS record
    assert good.receive().throttle_time_ms
    assert end_offset(admin, "t") == 9
    set_quotas(admin, {"user": "CN=alice"}, producer_byte_rate=None)
    assert [base_offset(good.receive()) for _ in range(2)] == [9, 10]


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
        freed = re.findall(r"sits on (\d+) bytes, and queued.max.request.bytes", broker.log_text())
        return sum(map(int, freed)) > CAP_BYTES

    eventually(served_while_stallers_are_dropped, 120, interval_s=0.2)
    over.set()
    pressing.result()
    assert not troubles
    assert all(describe(wire).brokers for wire in idle[::250])
    assert 50 * MIB < max(resident_bytes) < CAP_BYTES
    assert "Traceback" not in broker.log_text()
