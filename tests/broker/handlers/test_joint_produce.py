"""Small Produce requests that come together get what they would have got one by one."""

import struct
from random import Random

import pytest

from controller.metadata.acls import Operation, Resource
from protocol.errors import Code
from protocol.messages.produce import ProduceRequest
from protocol.records import compression
from tests.harness.asking import batch_of, list_request, now_ms, produced, trim, values
from tests.harness.differential import build
from tests.harness.requests import create_topic, describe, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

AUTHORIZER = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
KINDS = [*["sound"] * 40, "retry", "gap", "fenced", "bump", "crc", "large", "lz4", "lost", "list"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    properties = {"log.flush.interval.messages": 2**63 - 1}
    with Broker(tmp_path_factory.mktemp("broker"), properties) as broker:
        with Wire(
            broker.address
        ) as wire:  # a client with a quota is served by the ordinary handler
            wire.call(build.set_quotas([("client-id", "tenant")], ("producer_byte_rate", 1e12)))
        yield broker


def pipelined(wire, requests, version=None):
    wire.socket.sendall(b"".join([wire.frame(request, version) for request in requests]))
    return [wire.receive() for _ in requests]


def mixed_requests(topic, seed, at_ms):
    """Mostly sound batches, among retries, gaps, fenced producers, damage and other requests."""
    random, requests, sequences, epochs = Random(seed), [], {}, {}
    for number in range(400):
        partition, producer = random.randrange(2), random.randrange(-1, 3)
        kind = random.choice(KINDS)
        records = [b"%d" % number * random.randint(1, 30)] * random.randint(1, 3)
        fields = {"codec": compression.LZ4} if kind == "lz4" else {}
        if kind == "large":
            records = [bytes(random.choice([3000, 5000, 30_000]))]
        key = partition, producer
        if kind == "bump":
            epochs[key], sequences[key] = epochs.get(key, 1) + 1, 0
        if producer >= 0:
            fields["producer_id"] = 1000 * seed + producer
            fields["producer_epoch"] = epochs.get(key, 1) - (kind == "fenced")
            fields["base_sequence"] = sequences.get(key, 0) + (kind == "gap")
        batch = batch_of(*records, timestamp=at_ms + number, **fields)
        batch[-1] ^= kind == "crc"
        partition = 2 if kind == "lost" else partition
        if kind == "list":
            requests.append(list_request(topic, -1, partition))
        elif kind == "retry" and requests:
            requests.append(random.choice(requests[-6:]))
        else:
            acks = random.choice([1, -1])
            requests.append(produce_request(topic, batch, partition=partition, acks=acks))
            if kind in ("sound", "bump", "lz4") or (kind == "large" and len(batch) < 20_000):
                sequences[key] = sequences.get(key, 0) + len(records)
    return requests


def stored(broker, topic):
    paths = broker.data.glob(f"{topic}-*/*.log")
    return {(path.parent.name[-1], path.name): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("seed", "version", "settings"),
    [
        (0, 3, {}),
        (1, 7, {"segment.index.bytes": 300, "index.interval.bytes": 0}),
        (2, 9, {"compression.type": "zstd", "segment.ms": 90}),
        (3, 12, {"max.message.bytes": 300, "segment.bytes": 5000}),
    ],
)
def test_requests_that_come_together_leave_the_same_answers_and_files(
    broker, seed, version, settings
):
    alone, together, at_ms = f"alone{seed}", f"together{seed}", now_ms()

    def version_of(request):
        return version if isinstance(request, ProduceRequest) else None

    def call(wire, request):
        return wire.call(request, version_of(request))

    for topic in (alone, together):
        create_topic(broker.address, topic, 2, settings={"segment.bytes": 20_000} | settings)
    with Wire(broker.address, client_id="tenant") as wire:
        expected = [call(wire, request) for request in mixed_requests(alone, seed, at_ms)]
    with Wire(broker.address) as wire:
        requests = mixed_requests(together, seed, at_ms)
        found = [call(wire, request) for request in requests[:50]]
        wire.socket.sendall(
            b"".join([wire.frame(each, version_of(each)) for each in requests[50:]])
        )
        found += [wire.receive() for _ in requests[50:]]

    assert [repr(each).replace(together, alone) for each in found] == list(map(repr, expected))
    assert stored(broker, together) == stored(broker, alone)
    assert len(stored(broker, alone)) > 3
    assert {f"error_code={Code.OUT_OF_ORDER_SEQUENCE_NUMBER}," in repr(each) for each in found} == {
        True,
        False,
    }


def test_an_acknowledgement_has_the_present_log_start_offset(broker):
    create_topic(broker.address, "trimmed")
    with Wire(broker.address) as wire:
        assert produced(wire, "trimmed", batch_of(b"a", b"b")).log_start_offset == 0
        trim(wire, "trimmed", 2)
        assert produced(wire, "trimmed", batch_of(b"c")).log_start_offset == 2


@pytest.mark.parametrize("kind", ["CreateTime", "LogAppendTime"])
def test_topics_that_go_by_id_and_the_brokers_time_work_for_many_at_once(broker, kind):
    create_topic(broker.address, kind, settings={"message.timestamp.type": kind})
    requests = [produce_request("", batch_of(b"%d" % n, timestamp=1)) for n in range(20)]
    with Wire(broker.address) as wire:
        topic_id = describe(wire, kind).topics[0].topic_id
        for request in requests:
            request.topic_data[0].topic_id = topic_id
        began_ms, responses = now_ms(), pipelined(wire, requests, 13)
        assert values(wire, kind) == [b"%d" % n for n in range(20)]
    assert {each.responses[0].topic_id for each in responses} == {topic_id}
    results = [each.responses[0].partition_responses[0] for each in responses]
    assert [result.base_offset for result in results] == list(range(20))
    assert {result.log_append_time_ms >= began_ms for result in results} == {kind != "CreateTime"}


def test_queued_requests_are_not_throttled_for_a_later_one_with_another_client_id(broker):
    create_topic(broker.address, "proxied")
    missing = produce_request("proxied", batch_of(bytes(5000)), partition=1)
    damaged = produce_request("proxied", batch_of(b"x")[:-1])
    with Wire(broker.address) as wire, Wire(broker.address, client_id="debtor") as debtor:
        wire.call(build.set_quotas([("client-id", "debtor")], ("producer_byte_rate", 1.0)))
        eventually(lambda: debtor.call(missing).throttle_time_ms)
        frames = [wire.frame(damaged) for _ in range(20)]
        wire.socket.sendall(b"".join([*frames, debtor.frame(damaged)]))
        assert [wire.receive().throttle_time_ms for _ in frames] == [0] * 20


def test_writes_before_a_malformed_request_are_stored(broker):
    create_topic(broker.address, "cut")
    with Wire(broker.address) as wire:
        frames = [wire.frame(produce_request("cut", batch_of(b"x"))) for _ in range(20)]
        wire.socket.sendall(b"".join(frames) + struct.pack(">i", -1))
        assert [
            wire.receive().responses[0].partition_responses[0].base_offset for _ in frames
        ] == list(range(20))
        assert wire.is_closed_by_peer()


def test_each_of_many_requests_is_authorized(tmp_path):
    properties = AUTHORIZER | {"allow.everyone.if.no.acl.found": True}
    with Broker(tmp_path, properties) as broker, Wire(broker.address) as wire:
        for topic in ("open", "shut"):
            create_topic(broker.address, topic)
        wire.call(build.grant(build.acl(Resource.TOPIC, "shut", Operation.READ)))
        eventually(lambda: produced(wire, "shut", batch_of(b"x")).error_code)
        requests = [produce_request(topic, batch_of(b"x")) for topic in ["open", "shut"] * 10]
        responses = pipelined(wire, requests)
    codes = [each.responses[0].partition_responses[0].error_code for each in responses]
    assert codes == [Code.NONE, Code.TOPIC_AUTHORIZATION_FAILED] * 10
