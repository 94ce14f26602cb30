"""Requests that fail or lag because a test has said so."""

import time
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from types import UnionType
from typing import Annotated, Union, get_args, get_origin

import confluent_kafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from klamm._testbed.request_topics import TOPIC_LISTS
from protocol import apis
from protocol.errors import Code
from protocol.messages.metadata import MetadataRequest
from protocol.records.record import BatchRecord, build_batch
from tests.harness import requests
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

FOR_CLIENTS = [api for api in apis.ALL if not api.between_brokers]
WITHOUT_A_PLACE = {(apis.DESCRIBE_LOG_DIRS, version) for version in range(3)}


def sample(kind, uuid=bytes(16)):
    """A value of a type, with one item in each list."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return sample(get_args(kind)[0], uuid)
    if get_origin(kind):
        return [sample(get_args(kind)[0], uuid)]
    if is_dataclass(kind):
        return kind(**{field.name: sample(field.type, uuid) for field in fields(kind)})
    simple = {str: "named", bytes: uuid, memoryview: memoryview(b""), bool: False}
    return simple.get(kind, 1)


def error_codes(value):
    if isinstance(value, list | tuple):
        return [code for item in value for code in error_codes(item)]
    if not is_dataclass(value):
        return []
    found = [(field.name, getattr(value, field.name)) for field in fields(value)]
    own = [code for name, code in found if name.endswith("error_code")]
    return own + error_codes([inner for _, inner in found])


@pytest.mark.parametrize("api", FOR_CLIENTS, ids=lambda api: api.name)
def test_every_version_of_every_api_can_be_failed(shared, api):
    request = sample(api.request)
    if api is apis.FETCH:
        request.session_epoch = 0
    with Wire(shared.bootstrap_servers) as wire:
        for version in range(api.min_version, api.max_version + 1):
            shared.fail_next(api.name, "POLICY_VIOLATION")
            codes = set(error_codes(wire.call(request, version))) - {0}
            assert codes == (
                set() if (api, version) in WITHOUT_A_PLACE else {Code.POLICY_VIOLATION}
            )
    assert shared.clear_faults() == 0


@pytest.mark.parametrize("api", TOPIC_LISTS, ids=lambda api: api.name)
def test_a_fault_for_a_topic_waits_for_it_in_every_api_that_names_topics(shared, api):
    shared.produce("named")
    with Wire(shared.bootstrap_servers) as wire:
        topic_id = requests.describe(wire, "named").topics[0].topic_id
        request = sample(api.request, topic_id)
        if api is apis.FETCH:
            request.session_epoch = 0
        for resource in getattr(request, "resources", ()):
            resource.resource_type = 2
        newest = 3 if api is apis.ADD_PARTITIONS_TO_TXN else api.max_version  # of clients
        for version in (api.min_version, newest):
            shared.fail_next(api.name, "INVALID_RECORD", topic="other")
            shared.fail_next(api.name, "POLICY_VIOLATION", topic="named")
            codes = set(error_codes(wire.call(request, version))) - {0}
            assert codes == {Code.POLICY_VIOLATION} or (api, version) in WITHOUT_A_PLACE
            assert shared.clear_faults() == 1


def test_the_other_topics_of_a_failed_request_are_served(shared, topic):
    names = [f"{topic}-{end}" for end in "abc"]
    batch = build_batch([BatchRecord(0, 1, None, b"v")])
    request = requests.produce_request("", batch)
    request.topic_data = [replace(request.topic_data[0], name=name) for name in names]
    for name in names:
        shared.create_topic(name)
    shared.fail_next("Produce", "INVALID_RECORD", topic=names[1])
    with Wire(shared.bootstrap_servers) as wire:
        codes = {each.name: error_codes(each) for each in wire.call(request, 9).responses}
        shared.fail_next("Metadata", "LEADER_NOT_AVAILABLE", topic=names[1])
        described = requests.describe(wire, *names).topics
    assert codes == dict(zip(names, ([0], [Code.INVALID_RECORD], [0]), strict=True))
    assert [len(shared.read(name)) for name in names] == [1, 0, 1]
    assert [each.error_code for each in described] == [0, Code.LEADER_NOT_AVAILABLE, 0]


def test_each_topic_of_a_request_meets_its_own_first_fault(shared, topic):
    a, b, c, d = names = [f"{topic}-{end}" for end in "abcd"]
    request = requests.produce_request("", build_batch([BatchRecord(0, 1, None, b"v")]))
    request.topic_data = [replace(request.topic_data[0], name=name) for name in names]
    for name in names:
        shared.create_topic(name)
    shared.delay_next("Produce", 0.01, topic=d)
    shared.fail_next("Produce", "INVALID_RECORD", topic=b)
    shared.fail_next("Produce", "POLICY_VIOLATION", topic=b)
    shared.drop_next("Produce")
    shared.fail_next("Produce", "MESSAGE_TOO_LARGE", topic=a)
    for name in (a, c):
        shared.fail_next("Metadata", "LEADER_NOT_AVAILABLE", topic=name)
    with Wire(shared.bootstrap_servers) as wire:
        codes = {each.name: error_codes(each) for each in wire.call(request, 9).responses}
        described = requests.describe(wire, *names).topics
    assert codes == {a: [Code.MESSAGE_TOO_LARGE], b: [Code.INVALID_RECORD], c: [0], d: [0]}
    assert [len(shared.read(name)) for name in names] == [0, 0, 1, 1]
    assert [each.error_code for each in described] == [Code.LEADER_NOT_AVAILABLE, 0] * 2
    assert shared.clear_faults() == 2


def test_a_consumer_reads_on_while_one_of_its_topics_fails(shared, topic):
    good, bad = f"{topic}-good", f"{topic}-bad"
    shared.produce(good, "first")
    shared.create_topic(bad)
    with KafkaConsumer(
        good,
        bad,
        bootstrap_servers=shared.bootstrap_servers,
        auto_offset_reset="earliest",
        fetch_max_wait_ms=20,
    ) as consumer:
        assert next(consumer).value == b"first"
        shared.fail_next("Fetch", "KAFKA_STORAGE_ERROR", topic=bad, count=10**6)
        eventually(lambda: consumer.poll(20) or "Failing Fetch" in shared.log()[-300:])
        shared.produce(bad, "held")
        shared.produce(good, "second")
        assert next(consumer).value == b"second"
        assert shared.clear_faults() < 10**6
        assert next(consumer).value == b"held"


@pytest.mark.parametrize(
    "order",
    [
        lambda broker, **whose: broker.fail_next("Metadata", "INVALID_RECORD", **whose),
        lambda broker, **whose: broker.drop_next("Metadata", **whose),
        lambda broker, **whose: broker.delay_next("Metadata", 0.01, **whose),
    ],
    ids=["fail", "drop", "delay"],
)
def test_each_kind_of_fault_can_be_limited_to_a_client_and_a_topic(shared, topic, order):
    order(shared, count=2, topic=topic, client_id="billing")
    for client_id, name in [("billing-2", topic), ("billing", "other"), ("billing", topic)]:
        with Wire(shared.bootstrap_servers, client_id=client_id) as wire, suppress(OSError):
            requests.describe(wire, name)
    assert shared.clear_faults() == 1


def test_a_producer_meets_faults_in_their_order_and_writes_once(shared, topic):
    shared.create_topic(topic)
    with KafkaProducer(
        bootstrap_servers=shared.bootstrap_servers, enable_idempotence=False, retries=0
    ) as producer:
        shared.fail_next("Produce", "MESSAGE_TOO_LARGE", count=2)
        shared.fail_next("Produce", "TOPIC_AUTHORIZATION_FAILED")
        for error in (*[errors.MessageSizeTooLargeError] * 2, errors.TopicAuthorizationFailedError):
            with pytest.raises(error):
                producer.send(topic, b"refused").get(30)
        producer.send(topic, b"kept").get(30)
    assert [record.value for record in shared.read(topic)] == [b"kept"]


@pytest.mark.parametrize(
    ("handled", "idempotent", "copies"), [(False, False, 1), (True, False, 2), (True, True, 1)]
)
def test_a_lost_reply_duplicates_a_record_unless_the_producer_is_idempotent(
    shared, topic, handled, idempotent, copies
):
    shared.create_topic(topic)
    shared.drop_next("Produce", handled=handled)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": shared.bootstrap_servers, "enable.idempotence": idempotent}
    )
    producer.produce(topic, b"v")
    assert producer.flush(30) == 0
    assert (len(shared.read(topic)), shared.clear_faults()) == (copies, 0)


def test_a_producer_that_wants_no_reply_is_hung_up_on(shared):
    request = sample(apis.PRODUCE.request)
    request.acks = 0
    shared.fail_next("Produce", "INVALID_RECORD")
    with Wire(shared.bootstrap_servers) as wire:
        wire.send(request)
        assert wire.is_closed_by_peer()


def test_a_consumer_in_a_fetch_session_meets_the_error_and_carries_on(shared, topic):
    shared.produce(topic, "a")
    with KafkaConsumer(
        bootstrap_servers=shared.bootstrap_servers, fetch_max_wait_ms=20
    ) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        eventually(lambda: consumer.poll(50))
        consumer.poll(100)
        shared.fail_next("Fetch", "TOPIC_AUTHORIZATION_FAILED")
        with pytest.raises(errors.TopicAuthorizationFailedError):
            eventually(lambda: consumer.poll(50))
        shared.produce(topic, "b")
        [[record]] = eventually(lambda: consumer.poll(50)).values()
    assert record.value == b"b"


def test_a_group_meets_errors_where_librdkafka_looks_for_them(shared, topic):
    shared.produce(topic, "a")
    shared.fail_next("JoinGroup", "COORDINATOR_LOAD_IN_PROGRESS")
    shared.fail_next("OffsetFetch", "UNSTABLE_OFFSET_COMMIT")
    shared.fail_next("OffsetCommit", "OFFSET_METADATA_TOO_LARGE")
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": shared.bootstrap_servers,
            "group.id": topic,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([topic])
    assert consumer.poll(60).value() == b"a"
    with pytest.raises(confluent_kafka.KafkaException, match="OFFSET_METADATA_TOO_LARGE"):
        consumer.commit(asynchronous=False)
    consumer.close()
    assert (shared.committed(topic), shared.clear_faults()) == ({}, 0)


def test_a_metadata_error_waits_for_a_request_that_names_topics(shared, topic):
    shared.create_topic(topic)
    shared.fail_next("Metadata", "LEADER_NOT_AVAILABLE")
    with Wire(shared.bootstrap_servers) as wire:
        assert wire.call(MetadataRequest(topics=[])).brokers
        response = wire.call(MetadataRequest())
    assert response.brokers
    assert {each.error_code for each in response.topics} == {Code.LEADER_NOT_AVAILABLE}


def test_a_delay_holds_one_request_and_no_other_connection(shared):
    request = MetadataRequest(topics=[])
    shared.delay_next("Metadata", 3600)
    with Wire(shared.bootstrap_servers) as held, Wire(shared.bootstrap_servers) as wire:
        held.send(request)
        eventually(lambda: "Delaying Metadata from 'wire' by 3600 s" in shared.log())
        shared.delay_next("Metadata", 0.2)
        sent = time.monotonic()
        assert wire.call(request).brokers
        assert time.monotonic() - sent >= 0.19
        held.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            held.receive()


def test_a_fault_outlasts_a_restart(clean):
    clean.crash()
    clean.drop_next("Metadata")
    clean.restart()
    with Wire(clean.bootstrap_servers) as wire, pytest.raises(ConnectionError):
        wire.call(MetadataRequest())
