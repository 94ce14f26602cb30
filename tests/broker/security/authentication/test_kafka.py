"""Our client and stored credentials against Apache Kafka, which also vouches for our answers."""

import uuid

import pytest

from client.network.login import LoginError
from protocol.errors import Code
from protocol.messages.admin import scram as users
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from tests.harness.logins.clients import (
    WAYS,
    kafka_python_logs_a_refusal,
    our_topics,
)
from tests.harness.logins.exchanges import plain, scram_attempt, upsertion
from tests.harness.requests import create_topic
from tests.harness.security import MECHANISMS, SecuredBroker, enroll, jaas
from tests.harness.servers.kafka import Kafka
from tests.harness.wire import Wire

ODD_NAME = "a=,/ b*~"

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("klamm")) as broker:
        yield broker


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, zookeeper):
    """Kafka on the settings and ports of a broker that never runs, and with its enrolled user."""
    connect = {"zookeeper.connect": f"{zookeeper.address}/{uuid.uuid4()}"}
    twin = SecuredBroker(tmp_path_factory.mktemp("twin"), connect)
    lines = {
        f"listener.name.{protocol}.{mechanism}.sasl.jaas.config".lower(): (
            jaas(mechanism, user_alice=twin.users["alice"])
        )
        for protocol, mechanism in WAYS
        if mechanism
    }
    enroll(twin, ODD_NAME, "odd")
    kafka = Kafka(twin.directory, twin.properties | lines, zookeeper=zookeeper)
    kafka.address = twin.address
    with kafka:
        create_topic(twin.address, "there")
        yield twin
    assert "alice-secret" not in kafka.log_text()


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_our_client_logs_in(theirs, protocol, mechanism):
    assert "there" in our_topics(theirs.access(protocol, mechanism).properties())


def test_an_odd_name_is_escaped_as_kafka_expects(theirs):
    access = theirs.access("SASL_SSL", "SCRAM-SHA-256")
    assert "there" in our_topics(access._replace(user=ODD_NAME, password="odd").properties())


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_ends_as_it_does_with_klamm(theirs, mechanism, caplog):
    wrong = theirs.access("SASL_SSL", mechanism)._replace(password="guess")
    with pytest.raises(LoginError, match="Authentication failed"):
        our_topics(wrong.properties())
    assert kafka_python_logs_a_refusal(wrong, caplog)


def answers(broker):
    def at(protocol, question):
        with broker.access(protocol).wire() as wire:
            return question(wire)

    yield at("SASL_SSL", lambda wire: plain(wire, b"\0alice\0guess"))
    yield scram_attempt(broker, "alice", "guess")[1]
    yield at("SASL_SSL", lambda wire: wire.call(SaslHandshakeRequest(mechanism="X")).error_code)
    yield at("SSL", lambda wire: wire.call(SaslHandshakeRequest(mechanism="PLAIN")))
    yield at("SSL", lambda wire: wire.call(SaslAuthenticateRequest(auth_bytes=b"")).error_code)
    request = users.AlterUserScramCredentialsRequest(
        deletions=[
            users.ScramCredentialDeletion(name=name, mechanism=1) for name in ("absent", "both")
        ],
        upsertions=[
            *(upsertion(""), upsertion("few", iterations=1), upsertion("many", iterations=16_385)),
            *(upsertion("unknown", 3), upsertion("twice"), upsertion("twice")),
            *(upsertion("both", 2, salted=bytes(64)), upsertion("good")),
        ],
    )
    wanted = [users.UserName(name=name) for name in ("good", "absent", "alice", "alice")]
    with Wire(broker.address) as wire:
        yield {result.user: result.error_code for result in wire.call(request).results}
        found = wire.call(users.DescribeUserScramCredentialsRequest(users=wanted)).results
    yield {result.user: (result.error_code, result.credential_infos) for result in found}


def test_refusals_are_kafkas(ours, theirs):
    expected = list(answers(theirs))
    assert expected[0].error_code == Code.SASL_AUTHENTICATION_FAILED
    assert list(answers(ours)) == expected
