"""Real clients log in by each mechanism, and learn at once when they cannot."""

import asyncio
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka import admin

from client.network.config import open_cluster
from client.network.login import LoginError
from client.producer.producer import Producer
from host.real import real_host
from tests.harness.checkout import PROGRAMS
from tests.harness.java import QUICK_START, java
from tests.harness.logins.clients import WAYS, kafka_python_logs_a_refusal, our_topics
from tests.harness.processes import run
from tests.harness.requests import create_topic
from tests.harness.security import MECHANISMS, Authority, SecuredBroker
from tests.harness.servers.kafka import kafka_jars
from tests.harness.servers.server import write_properties
from tests.harness.waiting import eventually

VALUE = bytes(range(256)) * 1200  # many TLS records, and a region on the way back

each_way = pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
each_mechanism = pytest.mark.parametrize("mechanism", MECHANISMS)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as secured:
        yield secured
    assert "Traceback" not in secured.log_text()
    assert "alice-secret" not in secured.log_text()


@pytest.fixture
def topic(broker, topic):
    create_topic(broker.address, topic)
    return topic


@pytest.fixture
def wrong(broker, mechanism):
    return broker.access("SASL_SSL", mechanism)._replace(password="guess")


def kafka_python_round_trip(topic, **settings):
    with closing(kafka.KafkaProducer(**settings)) as producer:
        producer.send(topic, VALUE).get(30)
    reading = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 30_000}
    with closing(kafka.KafkaConsumer(topic, **reading, **settings)) as consumer:
        return next(consumer).value


@each_way
def test_kafka_python(broker, topic, protocol, mechanism):
    assert kafka_python_round_trip(topic, **broker.access(protocol, mechanism).keywords()) == VALUE


@each_mechanism
def test_kafka_python_with_the_first_handshake(broker, topic, mechanism):
    settings = broker.access("SASL_SSL", mechanism).keywords()
    assert kafka_python_round_trip(topic, api_version=(0, 11), **settings) == VALUE


@each_mechanism
def test_kafka_python_is_told_of_a_wrong_password(wrong, caplog):
    assert kafka_python_logs_a_refusal(wrong, caplog)


@each_way
def test_confluent_kafka(broker, topic, protocol, mechanism):
    settings = broker.access(protocol, mechanism).librdkafka()
    producer = confluent_kafka.Producer(settings)
    producer.produce(topic, VALUE)
    assert producer.flush(30) == 0
    with closing(confluent_kafka.Consumer(settings | {"group.id": topic})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        assert consumer.poll(30).value() == VALUE


def first_error(access):
    errors = []
    producer = confluent_kafka.Producer(access.librdkafka() | {"error_cb": errors.append})
    eventually(lambda: producer.poll(0.05) and errors)
    return errors[0]


@each_mechanism
def test_confluent_kafka_is_told_of_a_wrong_password(wrong):
    assert first_error(wrong).code() == confluent_kafka.KafkaError._AUTHENTICATION


def test_confluent_kafka_is_told_that_it_needs_a_certificate(broker):
    error = first_error(broker.access("SSL")._replace(identity=None))
    assert "certificate required" in error.str()


def test_confluent_kafka_manages_users(broker):
    client = admin.AdminClient(broker.access("SASL_SSL", "PLAIN").librdkafka())
    sha_512, name = admin.ScramMechanism.SCRAM_SHA_512, "bob, the 2nd/é="
    info = admin.ScramCredentialInfo(sha_512, 8192)
    upsertion = admin.UserScramCredentialUpsertion(name, info, "pä ss".encode())
    client.alter_user_scram_credentials([upsertion])[name].result(30)
    [found] = client.describe_user_scram_credentials().result(30)[name].scram_credential_infos
    assert (found.mechanism, found.iterations) == (sha_512, 8192)
    bob = broker.access("SASL_SSL", "SCRAM-SHA-512")._replace(user=name, password="pä ss")
    assert admin.AdminClient(bob.librdkafka()).list_topics(timeout=30).brokers
    deletion = admin.UserScramCredentialDeletion(name, sha_512)
    client.alter_user_scram_credentials([deletion])[name].result(30)
    assert first_error(bob).code() == confluent_kafka.KafkaError._AUTHENTICATION


@each_way
def test_aiokafka(broker, topic, protocol, mechanism):
    async def round_trip(**settings):
        async with aiokafka.AIOKafkaProducer(**settings) as producer:
            await producer.send_and_wait(topic, VALUE)
        async with aiokafka.AIOKafkaConsumer(
            topic, auto_offset_reset="earliest", **settings
        ) as consumer:
            return (await consumer.getone()).value

    assert asyncio.run(round_trip(**broker.access(protocol, mechanism).keywords())) == VALUE


@each_mechanism
def test_aiokafka_is_told_of_a_wrong_password(wrong, caplog):
    async def start():
        producer = aiokafka.AIOKafkaProducer(**wrong.keywords())
        try:
            await producer.start()
        finally:
            await producer.stop()

    with pytest.raises(aiokafka.errors.KafkaConnectionError):  # its bootstrap only logs the cause
        asyncio.run(start())
    assert "SaslAuthenticationFailed" in caplog.text


def test_java(broker, topic, tmp_path):
    """One JVM for all, since its start is most of the cost."""
    good = [broker.access(*way) for way in WAYS]
    bad = [broker.access("SASL_SSL", m)._replace(password="guess") for m in MECHANISMS]
    stranger = broker.access("SSL")._replace(identity=None)
    files = [
        write_properties(tmp_path / f"{number}.properties", access.properties())
        for number, access in enumerate([*good, *bad, stranger])
    ]
    source = PROGRAMS / "Logins.java"
    lines = run([java(), *QUICK_START, "-cp", kafka_jars() / "*", source, topic, *files]).stdout
    assert lines.splitlines() == [
        *(f"read {number + 1}" for number in range(len(good))),
        *["SaslAuthenticationException"] * len(bad),
        "SslAuthenticationException",
    ]


@each_way
def test_our_client(broker, topic, protocol, mechanism):
    assert topic in our_topics(broker.access(protocol, mechanism).properties())


@each_mechanism
def test_our_client_does_not_retry_a_wrong_password(wrong):
    with pytest.raises(
        LoginError, match=f"Cannot log in to {wrong.address}: Authentication failed"
    ):
        our_topics(wrong.properties())


def test_our_producer_fails_its_records_once_its_user_is_deleted(broker, topic):
    client = admin.AdminClient(broker.access("SASL_SSL", "PLAIN").librdkafka())
    sha_512 = admin.ScramMechanism.SCRAM_SHA_512
    info = admin.ScramCredentialInfo(sha_512, 4096)
    carol = broker.access("SASL_SSL", "SCRAM-SHA-512")._replace(user="carol", password="pass")

    def alter(change):
        client.alter_user_scram_credentials([change])["carol"].result(30)

    async def story():
        with closing(open_cluster(real_host(), carol.properties(), "test")) as cluster:
            producer = Producer(cluster)
            assert await (await producer.send(topic, b"first")) == 0
            alter(admin.UserScramCredentialDeletion("carol", sha_512))
            with pytest.raises(LoginError):
                await (await producer.send(topic, b"second"))

    alter(admin.UserScramCredentialUpsertion("carol", info, b"pass"))
    asyncio.run(asyncio.wait_for(story(), 30))


def test_our_client_checks_the_brokers_certificate_and_name(broker, tmp_path):
    access = broker.access("SASL_SSL", "PLAIN")
    with pytest.raises(LoginError, match="the certificate is not accepted"):
        our_topics(access._replace(authority=Authority(tmp_path / "other")).properties())
    by_name = access._replace(address=access.address.replace("127.0.0.1", "localhost"))
    with pytest.raises(LoginError, match="Hostname mismatch"):
        our_topics(by_name.properties())
    unchecked = by_name.properties() | {"ssl.endpoint.identification.algorithm": ""}
    assert our_topics(unchecked).keys() == our_topics(access.properties()).keys()


def test_our_client_names_what_the_listener_lacks_or_wants(broker):
    plaintext = broker.access("SASL_PLAINTEXT", "PLAIN")._replace(address=broker.address)
    with pytest.raises(LoginError, match="asks for no SASL"):
        our_topics(plaintext.properties())
    with pytest.raises(LoginError, match="certificate required"):
        our_topics(broker.access("SSL")._replace(identity=None).properties())
