"""How many connections may be open, and for how long they may be silent."""

import struct
from contextlib import ExitStack, suppress

import psutil
import pytest

from broker.config.broker_config import BrokerConfig
from broker.network.connection_quotas import MAX_ON_PROBATION
from common.settings import ConfigError
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from tests.harness.acl.stage import LOCKED
from tests.harness.asking import batch_of, complaints, fetch_request, limited_program, new_topic
from tests.harness.ports import free_port
from tests.harness.quotas import set_quotas
from tests.harness.requests import append, create_topic, describe, end_offset, produce_request
from tests.harness.security import SecuredBroker, jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture
def connect():
    """Gives a connection that has been served, or None."""
    with ExitStack() as stack:

        def served(address, **options):
            wire = stack.enter_context(Wire(address, **options))
            with suppress(ConnectionError):
                return describe(wire) and wire
            return None

        yield served


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"max.connections": 2}, "max.connections and"),
        ({"max.connections.per.ip": 2}, "max.connections.per.ip"),
        (
            {"max.connections.per.ip": 0, "max.connections.per.ip.overrides": "::1:9, 127.0.0.1:2"},
            "max.connections.per.ip",
        ),
    ],
)
def test_a_client_over_a_limit_is_closed_until_another_leaves(
    new_broker, connect, properties, cause
):
    broker = new_broker(properties)
    first, second = connect(broker.address), connect(broker.address)
    assert not any(connect(broker.address) for _ in range(3))
    assert describe(first).brokers
    [line] = complaints(broker)
    assert cause in line
    second.close()
    assert eventually(lambda: connect(broker.address))
    assert not connect(broker.address)
    assert not connect(broker.address, client_id="klamm-broker-2"), "It has no peers."


def test_silent_strangers_over_the_limit_cannot_pile_up(tmp_path, zookeeper, connect):
    broker, outside = Broker(tmp_path, max_connections=1), f"127.0.0.1:{free_port()}"
    broker.properties["zookeeper.connect"] = f"{zookeeper.address}/strangers"
    broker.properties["listeners"] += f",OUTSIDE://{outside}"
    broker.properties["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT"
    with broker, ExitStack() as stack:
        assert connect(outside)
        assert stack.enter_context(Wire(outside)).is_closed_by_peer()
        silent = [stack.enter_context(Wire(broker.address)) for _ in range(MAX_ON_PROBATION + 1)]
        assert silent[0].is_closed_by_peer()
        assert connect(broker.address, client_id="klamm-broker-2")


def test_clients_leave_descriptors_for_the_logs(new_broker, connect):
    broker = new_broker(program=limited_program("RLIMIT_NOFILE", 256))
    served = [wire for _ in range(256) if (wire := connect(broker.address))]
    assert len(served) == 160
    assert not served[0].call(new_topic("t", 5, timeout_ms=30_000)).topics[0].error_code
    eventually(lambda: end_offset(served[0], "t") == 0)
    assert append(served[0], "t", batch_of(b"v")) == 0


def test_logs_keep_open_the_files_that_clients_leave_room_for(new_broker, connect):
    broker = new_broker(program=limited_program("RLIMIT_NOFILE", 256))
    create_topic(broker.address, "wide", 170)

    def open_logs():
        return sum(file.path.endswith("0.log") for file in psutil.Process(broker.pid).open_files())

    assert open_logs() == 170
    wires = [connect(broker.address) for _ in range(150)]
    for partition, wire in enumerate(wires):
        assert append(wire, "wide", batch_of(b"value"), partition) == 0
    assert open_logs() <= 256 // 4


def test_brokers_replicate_past_a_full_listener_and_the_smallest_quotas(
    tmp_path, zookeeper, connect
):
    with Cluster(tmp_path, zookeeper, {"max.connections": 6}, size=2) as cluster:
        leader = connect(cluster[1].address, client_id="free")
        set_quotas(leader, {"client-id": "free"}, request_percentage=1e6)
        set_quotas(leader, {"client-id": "wire"}, request_percentage=1e6)
        create_topic(cluster[1].address, "t", assignment=[[1, 2]])
        set_quotas(leader, {"client-id": None}, consumer_byte_rate=1, request_percentage=1e-6)
        cluster[2].stop()
        append(leader, "t", batch_of(bytes(100_000)))
        while connect(cluster[1].address):
            pass
        cluster[2].start()
        eventually(lambda: len(describe(leader, "t").topics[0].partitions[0].isr_nodes) == 2)
        assert [append(leader, "t", batch_of(bytes(100_000))) for _ in range(3)] == [1, 2, 3]
        with Wire(cluster[2].address, client_id="new") as other:
            fetched = other.call(fetch_request("unknown", 0), 12)
        assert fetched.throttle_time_ms, "The quota has not reached the other broker."


def test_with_acls_only_who_may_act_as_a_broker_is_exempt(tmp_path, zookeeper):
    properties = {**LOCKED, "zookeeper.connect": f"{zookeeper.address}/exempt"}
    broker = SecuredBroker(tmp_path, properties, {})
    broker.properties |= {
        "inter.broker.listener.name": "SASL_PLAINTEXT",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.jaas.config": jaas(
            "PLAIN",
            username="root",
            password="root-secret",
            user_root="root-secret",
            user_alice="alice-secret",
        ),
        "super.users": "User:ANONYMOUS;User:root",
    }

    def throttle_ms(user):
        with Wire(broker.addresses["SASL_PLAINTEXT"], client_id="klamm-broker-2") as wire:
            wire.call(SaslHandshakeRequest(mechanism="PLAIN"))
            wire.call(SaslAuthenticateRequest(auth_bytes=f"\0{user}\0{user}-secret".encode()))
            return wire.call(produce_request("t", batch_of(bytes(1000)))).throttle_time_ms

    with broker, Wire(broker.address) as admin:
        set_quotas(admin, {"user": None}, producer_byte_rate=1)
        assert throttle_ms("root") == 0 < throttle_ms("alice")


def test_a_client_cannot_displace_what_a_broker_holds(new_broker, zookeeper, connect):
    limit = {"queued.max.response.bytes": 200_000}
    broker = new_broker({**limit, "zookeeper.connect": f"{zookeeper.address}/displace"})
    create_topic(broker.address, "t")
    peer, client = connect(broker.address, client_id="klamm-broker-2"), connect(broker.address)
    for wire, count in ((peer, 300), (client, 100)):
        wire.send(fetch_request("t", 0, partitions=[0] * count, wait_ms=60_000), 12)
    append(connect(broker.address), "t", batch_of(b"v"))
    assert all(wire.receive().responses for wire in (peer, client))


def test_the_silent_are_closed_but_not_who_talks_or_waits_for_records(new_broker, connect):
    broker = new_broker({"connections.max.idle.ms": 1500})
    create_topic(broker.address, "t")
    waiting, talking, idle = (connect(broker.address) for _ in range(3))
    waiting.send(fetch_request("t", 0, wait_ms=60_000), 12)
    idle.socket.settimeout(0.05)

    def idle_is_closed():
        describe(talking)
        with suppress(TimeoutError):
            return idle.is_closed_by_peer()
        return False

    eventually(idle_is_closed)
    append(talking, "t", batch_of(b"v"))
    assert waiting.receive().responses[0].partitions[0].records
    assert not complaints(broker)


def test_a_stalled_request_is_dropped_long_before_an_idle_connection(new_broker, connect):
    broker = new_broker({"connections.max.stall.ms": 200})
    idle, stalled = connect(broker.address), connect(broker.address)
    stalled.socket.sendall(struct.pack(">i", 1000) + bytes(10))
    assert stalled.is_closed_by_peer()
    assert describe(idle).brokers
    [line] = complaints(broker)
    assert "connections.max.stall.ms" in line


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("max.connections.per.ip", "0", "overrides"),
        ("max.connections.per.ip.overrides", "somehost:5", "IP address:count"),
        ("max.connections.per.ip.overrides", "10.0.0.1", "IP address:count"),
        ("queued.max.request.bytes", "1000", "socket.request.max.bytes"),
        ("max.connection.creation.rate", "10", "no such limit"),
    ],
)
def test_a_limit_that_cannot_work_stops_the_start(name, value, cause):
    with pytest.raises(ConfigError, match=cause):
        BrokerConfig({name: value})


def test_the_memory_for_requests_follows_the_largest_request():
    limits = BrokerConfig({"socket.request.max.bytes": str(500 << 20)}).limits
    assert limits.queued_request_bytes > 500 << 20
