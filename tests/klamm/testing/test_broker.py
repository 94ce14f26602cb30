"""One broker: its records and offsets, its lives, and what it says to a test's mistakes."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum

import confluent_kafka
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from kafka import KafkaConsumer, KafkaProducer

from klamm._testbed.commands import Commands
from klamm._testbed.errors import MistakeError
from klamm.testing import Acl, BrokerError, KafkaBroker, Record
from protocol.messages.api_versions import ApiVersionsRequest
from tests.harness.testing.children import child_of, data_of
from tests.harness.wire import Wire


def test_a_seeded_record_reaches_a_group_whole_and_its_offset_can_be_read(shared, topic):
    shared.create_topic(topic, 3)
    headers = [("trace", b"\xff"), ("trace", None)]
    shared.produce(topic, "grüß", key=b"k", headers=headers, partition=2, timestamp_ms=1234)
    assert shared.committed(topic) == {}
    with KafkaConsumer(
        topic,
        bootstrap_servers=shared.bootstrap_servers,
        group_id=topic,
        auto_offset_reset="earliest",
        consumer_timeout_ms=30_000,
    ) as consumer:
        got = next(consumer)
        consumer.commit()
    assert (got.key, got.value, got.headers) == (b"k", "grüß".encode(), headers)
    assert (got.partition, got.timestamp) == (2, 1234)
    assert shared.committed(topic)[topic, 2] == 1


def test_reading_gives_what_a_client_wrote_and_keys_go_where_its_keys_go(shared, topic):
    shared.create_topic(topic, 7)
    with KafkaProducer(bootstrap_servers=shared.bootstrap_servers, compression_type="gzip") as real:
        at = real.send(topic, b"", b"alice", [("a", b"1")], timestamp_ms=5).get(30).partition
    shared.produce(topic, None, key="alice", headers={"b": "2"}, timestamp_ms=6)
    assert shared.read(topic) == [
        Record(
            partition=at, offset=0, timestamp_ms=5, key=b"alice", value=b"", headers=[("a", b"1")]
        ),
        Record(
            partition=at, offset=1, timestamp_ms=6, key=b"alice", value=None, headers=[("b", b"2")]
        ),
    ]


def test_keyless_records_go_to_each_partition_in_turn(shared, topic):
    shared.create_topic(topic, 2)
    shared.produce(topic, "a", "b", "c")
    shared.produce(topic, "d")
    assert [(r.partition, r.value) for r in shared.read(topic)] == [
        *((0, b"a"), (0, b"c"), (1, b"b"), (1, b"d"))
    ]


def test_more_than_one_fetch_holds_is_seeded_and_read(shared, topic):
    values = [b"%01000d" % number for number in range(3000)]
    shared.produce(topic, *values)
    assert [record.value for record in shared.read(topic)] == values


def test_names_and_values_may_be_members_of_an_enum(shared, topic):
    names = StrEnum("Names", {"TOPIC": topic})
    shared.produce(names.TOPIC, names.TOPIC)
    assert shared.read(names.TOPIC)[0].value == topic.encode()


def test_a_read_waits_for_its_topic_and_records_without_holding_up_other_threads(shared, topic):
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(shared.read, topic, at_least=2, timeout_s=30)
        shared.produce(topic, "a")
        shared.produce(topic, "b")
        assert [record.value for record in reading.result()] == [b"a", b"b"]
    with pytest.raises(TimeoutError, match="has 2 of 3 records"):
        shared.read(topic, at_least=3, timeout_s=0.05)


def test_a_read_leaves_out_aborted_and_open_transactions(shared, topic):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": shared.bootstrap_servers, "transactional.id": topic}
    )
    producer.init_transactions(30)
    ends = {"aborted": producer.abort_transaction, "kept": producer.commit_transaction}
    for value in ("aborted", "kept", "open"):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        ends.get(value, int)(30)
    assert [record.value for record in shared.read(topic, at_least=1)] == [b"kept"]
    producer.abort_transaction(30)


def test_an_async_test_enters_it_and_uses_aiokafka():
    async def scenario():
        async with KafkaBroker({"num.partitions": 2}) as broker:
            servers = broker.bootstrap_servers
            reading = asyncio.create_task(asyncio.to_thread(broker.read, "t", at_least=1))
            async with AIOKafkaProducer(bootstrap_servers=servers) as producer:
                await producer.send_and_wait("t", b"v", partition=1)
            assert [record.partition for record in await reading] == [1]
            async with AIOKafkaConsumer(
                "t", bootstrap_servers=servers, group_id="g", auto_offset_reset="earliest"
            ) as consumer:
                assert (await consumer.getone()).value == b"v"
                await consumer.commit()
            assert broker.committed("g")["t", 1] == 1
        with pytest.raises(BrokerError, match="only inside its `with`"):
            broker.read("t")

    asyncio.run(scenario())


@pytest.mark.kafka_properties(
    {"replica.high.watermark.checkpoint.interval.ms": 3_600_000, "http.port": 0}
)
def test_a_crash_writes_nothing_a_stop_does_and_both_keep_the_port_and_the_data(kafka_broker):
    def files():
        return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    data, servers = data_of(child_of(kafka_broker)), kafka_broker.bootstrap_servers
    host, port = servers.split(":")
    kafka_broker.produce("t", "a")
    with Wire(servers) as wire:
        wire.call(ApiVersionsRequest())
        before = files()
        kafka_broker.crash()
        assert files() == before
        assert wire.is_closed_by_peer()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, port), 30)
    with pytest.raises(BrokerError, match="No broker is running"):
        kafka_broker.read("t")
    with pytest.raises(BrokerError, match="Broker 1 is not running"):
        kafka_broker.stop()
    kafka_broker.restart()
    kafka_broker.produce("t", "b")
    kafka_broker.stop()
    assert [path for path in files() if "cleanshutdown" in path.name]
    kafka_broker.restart()
    kafka_broker.restart()
    assert kafka_broker.bootstrap_servers == servers
    assert [record.value for record in kafka_broker.read("t")] == [b"a", b"b"]
    assert "ERROR" not in kafka_broker.log()


def test_dicts_and_lists_are_json(shared, topic):
    order = {"item": "Äpfel", "sizes": [1, 2.5, None]}
    shared.produce(topic, order, ["a"], {}, None, "text", key={"id": 7}, headers={"h": [1]})
    *records, text = shared.read(topic)
    assert [record.json() for record in records] == [order, ["a"], {}, None]
    assert (text.key, text.headers) == (b'{"id": 7}', [("h", b"[1]")])
    with pytest.raises(ValueError, match="offset 4 of partition 0 is not JSON: b'text'"):
        text.json()


def test_a_topic_that_nobody_wrote_is_empty_and_reading_does_not_create_it(shared, topic):
    assert shared.read(topic) == []
    assert not shared.delete_topic(topic)


MISTAKES = [
    (lambda b: b.produce("known", {"a": b"b"}), TypeError, "as JSON: Object of type bytes"),
    (lambda b: b.produce("known", [b"a"]), TypeError, "For one record of each item"),
    (lambda b: b.produce("known", {"a": float("nan")}), ValueError, "as JSON: Out of range"),
    (lambda b: b.advance_clock(7 * 86_400_000), ValueError, "Are these milliseconds"),
    (lambda b: b.advance_clock(-1), ValueError, "cannot go back by 1 s"),
    (lambda b: b.advance_clock("1h"), TypeError, "seconds or a timedelta"),
    (lambda b: b.advance_clock(float("nan")), ValueError, "seconds must be 0 or more"),
    (lambda b: b.advance_clock(1, silent="me"), TypeError, "silent takes a list"),
    (lambda b: b.advance_clock(1, silent=["me"]), ValueError, "has the client id 'me'"),
    (lambda b: b.drop_next("Heartbeat", topic="t"), ValueError, "not about a topic"),
    (lambda b: b.client("alice"), ValueError, "give the brokers users="),
    (lambda b: b.client(password="x"), ValueError, "have no SASL"),
    (lambda b: b.add_acls(Acl("*", "Read", topic="t")), ValueError, "check no ACLs"),
    (lambda b: b.fail_next("produce", "INVALID_RECORD"), ValueError, "Did you mean Produce"),
    (lambda b: b.drop_next("JOIN_GROUP"), ValueError, "Did you mean JoinGroup"),
    (lambda b: b.delay_next("LeaderAndIsr", 1), ValueError, "no client API"),
    (lambda b: b.fail_next("Fetch", "NotLeaderOrFolower"), ValueError, "mean NOT_LEADER_OR_FOLL"),
    (lambda b: b.fail_next("Fetch", "NONE"), ValueError, "no error 'NONE'"),
    (lambda b: b.fail_next("Fetch", 6), TypeError, "error must be a str"),
    (lambda b: b.drop_next("Fetch", count=0), ValueError, "count must be from 1"),
    (lambda b: b.delay_next("Fetch", float("nan")), ValueError, "delay_s must be"),
    (lambda b: b.create_topic("known"), BrokerError, "exists already"),
    (lambda b: b.create_topic("a b"), BrokerError, "INVALID_TOPIC_EXCEPTION"),
    (lambda b: b.create_topic("new", 0), ValueError, "partitions must be from 1"),
    (lambda b: b.create_topic("new", replication_factor=2), BrokerError, "REPLICATION_FACTOR"),
    (lambda b: b.create_topic("new", config={"retention": 1}), BrokerError, "retention"),
    (lambda b: b.produce("known", "a", headers=("id", "42")), TypeError, "headers takes a dict"),
    (lambda b: b.drop_next("Produce", topic="orders*"), ValueError, "unlike 'orders"),
    (lambda b: b.read("a,b"), ValueError, "unlike 'a,b'"),
    (lambda b: b.produce("known", ("a",)), TypeError, "Unpack it"),
    (lambda b: b.produce("known", "a", partition=1), ValueError, "partitions 0 to 0, not 1"),
    (lambda b: b.produce("known", bytes(2 << 20)), BrokerError, "MESSAGE_TOO_LARGE"),
    (lambda b: b.read("unknown", at_least=1, timeout_s=0), TimeoutError, "is missing"),
    (lambda b: b.__enter__(), BrokerError, "running already"),
    (lambda b: KafkaBroker("num.partitions=2"), TypeError, "go in a dict"),
]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_a_mistake_is_named_and_does_no_harm(shared, mistake, kind, words):
    shared.produce("known")
    with pytest.raises(kind, match=words):
        mistake(shared)
    assert (shared.read("known"), shared.clear_faults()) == ([], 0)


def test_a_bad_value_of_a_property_is_named():
    with (
        pytest.raises(ValueError, match=r"num\.partitions"),
        KafkaBroker({"num.partitions": "many"}),
    ):
        pass


@pytest.mark.parametrize(
    ("name", "words"),
    [("num.partition", "Did you mean num.partitions"), ("log.dirs", "cannot set log.dirs")],
)
def test_a_bad_name_of_a_property_is_named(tmp_path, name, words):
    logins = {"users": {}, "tls": False, "client_certificates": False}
    with pytest.raises(MistakeError, match=words):
        asyncio.run(Commands(str(tmp_path)).open(1, {name: "2"}, None, **logins))
