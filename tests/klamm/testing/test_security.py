"""Secured brokers, with real clients that are allowed and denied."""

import asyncio

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from klamm.testing import Acl, BrokerError, KafkaBroker, KafkaCluster, SchemaRegistry
from tests.harness.cli.command import KLAMM
from tests.harness.processes import run
from tests.harness.servers.kafka import run_tool

ALICE_WRITES = Acl("alice", "Write", topic="orders")
ODD_PASSWORD = 'a "b\\c=ü;'
WAYS = {
    "SASL_PLAINTEXT": {"users": ["alice", "bob"]},
    "SASL_SSL": {"users": {"alice": ODD_PASSWORD, "bob": "b"}, "tls": True},
    "SSL": {"users": ["alice", "bob"], "client_certificates": True},
}


@pytest.fixture(scope="module", params=WAYS)
def secured(request):
    with KafkaBroker(**WAYS[request.param], acls=[ALICE_WRITES]) as broker:
        assert broker.client("bob").security_protocol == request.param
        broker.create_topic("orders")
        yield broker


def by_kafka_python(client):
    with kafka.KafkaProducer(**client.kafka_python, enable_idempotence=False) as producer:
        producer.send("orders", b"v").get(30)


def by_confluent_kafka(client):
    errors = []
    producer = confluent_kafka.Producer(client.confluent_kafka | {"log_level": 0})
    producer.produce("orders", b"v", on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(30) == 0
    if errors[0]:
        raise confluent_kafka.KafkaException(errors[0])


def by_aiokafka(client):
    async def send():
        producer = aiokafka.AIOKafkaProducer(**client.aiokafka)
        try:
            await producer.start()
            await producer.send_and_wait("orders", b"v")
        finally:
            await producer.stop()

    asyncio.run(send())


def by_the_command(client):
    command = [*KLAMM, "--command-config", client.properties_file, "produce", "orders"]
    if (result := run(command, stdin="v\n", check=False)).returncode:
        raise RuntimeError(result.stderr)


@pytest.mark.parametrize(
    "write", [by_kafka_python, by_confluent_kafka, by_aiokafka, by_the_command]
)
def test_a_client_may_do_what_the_acls_allow_its_user(secured, write):
    count = len(secured.read("orders"))
    write(secured.client("alice"))
    with pytest.raises(Exception, match=r"(?i)authoriz|not allowed|permission"):
        write(secured.client("bob"))
    assert len(secured.read("orders")) == count + 1


@pytest.mark.conformance
@pytest.mark.parametrize("way", ["SASL_SSL", "SSL"])
def test_java_takes_the_properties_file(way):
    with KafkaBroker(**WAYS[way], acls=[ALICE_WRITES]) as broker:
        broker.create_topic("orders")
        broker.create_topic("hidden")
        options = "--bootstrap-server", broker.bootstrap_servers, "--list"
        options += "--command-config", broker.client("alice").properties_file
        assert run_tool("org.apache.kafka.tools.TopicCommand", *options).stdout == "orders\n"


def test_every_mechanism_checks_the_password_and_a_login_outlasts_a_jump():
    reauthenticating = {"connections.max.reauth.ms": 600_000}
    with KafkaBroker(reauthenticating, users=["alice"]) as broker:
        for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
            by_aiokafka(broker.client(mechanism=mechanism))
            with pytest.raises(aiokafka.errors.KafkaError):
                by_aiokafka(broker.client(mechanism=mechanism, password="wrong"))
        with pytest.raises(ValueError, match="ApiVersions is part of a login"):
            broker.drop_next("ApiVersions")
        settings = broker.client().kafka_python | {"enable_idempotence": False, "retries": 0}
        with kafka.KafkaProducer(**settings) as producer:
            for _ in range(2):
                producer.send("orders", b"v").get(30)
                broker.advance_clock(86_400)
        assert len(broker.read("orders")) == 5


def test_tls_alone_needs_no_user_and_the_helpers_pass_the_acls_that_stop_clients():
    with KafkaBroker(tls=True, acls=[]) as broker:
        broker.produce("orders", "a")
        with pytest.raises(aiokafka.errors.TopicAuthorizationFailedError):
            by_aiokafka(broker.client())
        broker.add_acls(Acl("ANONYMOUS", "write", topic="ord", prefixed=True))
        by_aiokafka(broker.client())


@pytest.mark.filterwarnings("error::klamm.testing.LeftoverClientWarning")
def test_a_secured_cluster_fails_over_changes_its_acls_and_resets():
    security = WAYS["SASL_SSL"] | {"acls": [ALICE_WRITES]}
    with KafkaCluster(**security) as cluster, SchemaRegistry(cluster) as registry:
        alice, bob = cluster.client("alice"), cluster.client("bob")
        cluster.produce("orders", "a")
        cluster.restart(cluster.leader("orders"))
        cluster.remove_acls(ALICE_WRITES)
        cluster.add_acls(Acl("*", "All", topic="*"), Acl("alice", "All", topic="*", deny=True))
        for allowed, denied in [(bob, alice), (alice, bob)]:
            by_aiokafka(allowed)
            with pytest.raises(aiokafka.errors.TopicAuthorizationFailedError):
                by_aiokafka(denied)
            assert len(cluster.read("orders")) == 2
            assert SchemaRegistryClient({"url": registry.url}).get_subjects() == []
            if allowed is bob:
                cluster.reset()
                cluster.produce("orders", "a")


MISTAKES = [
    (lambda b: b.client(), ValueError, "Say which user the client is: alice, bob"),
    (lambda b: b.client("alcie"), ValueError, "Did you mean alice"),
    (lambda b: b.client("carol"), ValueError, "The users are alice, bob"),
    (lambda b: b.client("bob", mechanism="GSSAPI"), ValueError, "mechanism"),
    (lambda b: b.add_acls(Acl("bbo", "Read", topic="t")), ValueError, "no user 'bbo'"),
    (lambda b: b.add_acls(Acl("bob", "Wirte", topic="t")), ValueError, "Did you mean Write"),
    (lambda b: b.add_acls(Acl("bob", "Produce", topic="t")), ValueError, "A Topic has All, Read"),
    (lambda b: b.add_acls(Acl("bob", "Write", group="g")), ValueError, "means nothing for 'g'"),
    (lambda b: b.add_acls(Acl("bob", "Read", topic="a*")), ValueError, "with prefixed=True"),
    (lambda b: b.add_acls([ALICE_WRITES]), TypeError, "klamm.testing.Acl"),
    (lambda b: b.remove_acls(Acl("bob", "Read", topic="t")), ValueError, "no such ACL"),
    (lambda b: Acl("bob", "Read"), TypeError, "needs a user, operations and a resource"),
    (lambda b: KafkaBroker(users="alice"), TypeError, "users takes a list"),
    (lambda b: KafkaBroker(users={"alice": ""}), ValueError, "The password of alice"),
    (lambda b: KafkaBroker(client_certificates=True), ValueError, "Name some users"),
]


def test_mistakes_are_named(secured):
    for mistake, kind, words in MISTAKES:
        with pytest.raises(kind, match=words):
            mistake(secured)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "cryptography.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BrokerError, match=r"pip install 'klamm\[security]'"), KafkaBroker(tls=True):
        pass
