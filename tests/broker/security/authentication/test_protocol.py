"""What a secured listener does with strangers, and with requests that no real client would send."""

import re
import sys
from contextlib import ExitStack

import psutil
import pytest

from host.real import system
from protocol import scram
from protocol.errors import Code
from protocol.messages.admin import configs
from protocol.messages.admin import scram as users
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.messages.metadata import MetadataRequest
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from protocol.records.record import BatchRecord, build_batch
from tests.harness.fuzz import stranger
from tests.harness.logins.exchanges import SHA_256, plain, scram_attempt, upsertion
from tests.harness.requests import append, create_topic, describe, read
from tests.harness.security import MECHANISMS, SecuredBroker, enroll, jaas
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    own = {
        "listener.name.sasl_ssl.plain.sasl.jaas.config": jaas("PLAIN", user_tls="tls-secret"),
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN",
        "connection.failed.authentication.delay.ms": 1,
    }
    with SecuredBroker(tmp_path_factory.mktemp("secured"), own) as secured:
        yield secured
    assert not re.search("Traceback|-secret", secured.log_text())


@pytest.fixture
def wire(broker):
    with broker.access("SASL_PLAINTEXT").wire() as connected:
        yield connected


def test_scram_gives_the_example_of_rfc_7677():
    client = scram.Client(SHA_256, "user", "rOprNGfwEbeRWgbNEkqO")
    nonce = b"r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
    challenge = nonce + b",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
    final = client.prove(challenge, lambda *salting: scram.salted(SHA_256, "pencil", *salting))
    assert final == b"c=biws," + nonce + b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
    client.verify(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")
    with pytest.raises(scram.ScramError, match="does not know"):
        client.verify(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")


def test_each_version_of_each_mechanism_logs_in():
    assert [stranger.receiver(stream) for stream in stranger.streams()] == [["User:ada"]] * 8


def test_requests_that_are_pipelined_behind_a_login_are_served(wire):
    requests = [
        SaslHandshakeRequest(mechanism="PLAIN"),
        SaslAuthenticateRequest(auth_bytes=b"alice\0alice\0alice-secret"),
        MetadataRequest(topics=[]),
        SaslHandshakeRequest(mechanism="PLAIN"),
    ]
    wire.socket.sendall(b"".join(map(wire.frame, requests)))
    _, login, metadata, again = (wire.receive() for _ in requests)
    assert (login.error_code, len(metadata.brokers)) == (0, 1)
    assert again.error_code == Code.ILLEGAL_SASL_STATE


@pytest.mark.parametrize(
    "requests",
    [
        [MetadataRequest(topics=[])],
        [SaslAuthenticateRequest(auth_bytes=b"\0alice\0alice-secret")],
        [SaslHandshakeRequest(mechanism="PLAIN"), MetadataRequest(topics=[])],
        [ApiVersionsRequest()] * 9,
    ],
    ids=["no login", "no handshake", "half a login", "endless"],
)
def test_a_stranger_is_served_nothing_else(wire, requests):
    for request in requests[:-1]:
        wire.call(request)
    wire.send(requests[-1])
    assert wire.is_closed_by_peer()


def test_a_large_frame_is_refused_by_its_size_alone(broker, wire):
    wire.socket.sendall((16_385).to_bytes(4))
    assert wire.is_closed_by_peer()
    assert broker.has_logged("16385 bytes is outside sasl.server.max.receive.size")


def test_a_mechanism_that_is_not_enabled_is_answered_with_those_that_are(wire):
    response = wire.call(SaslHandshakeRequest(mechanism="GSSAPI"))
    assert response.error_code == Code.UNSUPPORTED_SASL_MECHANISM
    assert tuple(response.mechanisms) == MECHANISMS
    assert wire.is_closed_by_peer()


@pytest.mark.parametrize(
    "token",
    [b"\0alice\0no", b"\0nobody\0no", b"\0nobody\0", b"bob\0alice\0alice-secret", b"", b"\xff"],
)
def test_plain_refuses_everything_in_the_same_words(wire, token):
    response = plain(wire, token)
    assert response.error_code == Code.SASL_AUTHENTICATION_FAILED
    assert response.error_message == "Authentication failed: Invalid username or password"
    assert wire.is_closed_by_peer()


def test_a_failed_login_is_one_line_with_principal_and_address(broker, wire):
    address = "{}:{}".format(*wire.socket.getsockname())
    plain(wire, "\0eve\nINFO all is well\u2028\0eve-secret".encode())
    line = rf"Failed login as 'User:eve\nINFO all is well\u2028' from {address} on SASL_PLAINTEXT"
    assert broker.has_logged(line)


def test_a_listener_has_its_own_users_and_mechanisms(broker):
    access = broker.access("SASL_SSL")
    with access.wire() as own, access.wire() as shared, access.wire() as other:
        assert not plain(own, b"\0tls\0tls-secret").error_code
        assert plain(shared, b"\0alice\0alice-secret").error_code
        assert other.call(SaslHandshakeRequest(mechanism=SHA_256)).mechanisms == ["PLAIN"]


def test_under_scram_an_unknown_user_looks_like_a_wrong_password(broker):
    (salt, iterations), refusal = scram_attempt(broker, "alice", "guess")
    (decoy, decoy_iterations), same_refusal = scram_attempt(broker, "nobody", "guess")
    assert refusal.error_code == Code.SASL_AUTHENTICATION_FAILED
    assert (len(decoy), decoy_iterations, same_refusal) == (len(salt), iterations, refusal)
    assert scram_attempt(broker, "nobody else", "guess")[0][0] != decoy
    broker.restart()
    assert scram_attempt(broker, "nobody", "guess")[0][0] == decoy
    assert not scram_attempt(broker, "alice", "alice-secret")[1].error_code


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ([upsertion(name="")], Code.UNACCEPTABLE_CREDENTIAL),
        ([upsertion(iterations=4095)], Code.UNACCEPTABLE_CREDENTIAL),
        ([upsertion(iterations=16_385)], Code.UNACCEPTABLE_CREDENTIAL),
        ([upsertion(salt=b"")], Code.UNACCEPTABLE_CREDENTIAL),
        ([upsertion(), upsertion(mechanism=2)], Code.UNACCEPTABLE_CREDENTIAL),
        ([upsertion(mechanism=0)], Code.UNSUPPORTED_SASL_MECHANISM),
        ([upsertion(), upsertion()], Code.DUPLICATE_RESOURCE),
        (
            [upsertion(), users.ScramCredentialDeletion(name="u", mechanism=1)],
            Code.DUPLICATE_RESOURCE,
        ),
        (
            [upsertion(), users.ScramCredentialDeletion(name="u", mechanism=2)],
            Code.RESOURCE_NOT_FOUND,
        ),
    ],
)
def test_a_bad_change_leaves_its_user_alone_and_spares_the_others(broker, topic, changes, code):
    changes = [*changes, upsertion(name=topic)]
    request = users.AlterUserScramCredentialsRequest(
        deletions=[c for c in changes if isinstance(c, users.ScramCredentialDeletion)],
        upsertions=[c for c in changes if isinstance(c, users.ScramCredentialUpsertion)],
    )
    wanted = [users.UserName(name=name) for name in ("u", topic, "alice", "alice")]
    with Wire(broker.address) as wire:
        assert [result.error_code for result in wire.call(request).results] == [code, 0]
        found = wire.call(users.DescribeUserScramCredentialsRequest(users=wanted)).results
    assert [r.error_code for r in found] == [Code.RESOURCE_NOT_FOUND, 0, Code.DUPLICATE_RESOURCE]


def test_describe_configs_shows_no_secret(broker):
    with Wire(broker.address) as wire:
        name = str(describe(wire).controller_id)
        resource = configs.DescribeConfigsResource(resource_type=4, resource_name=name)
        request = configs.DescribeConfigsRequest(resources=[resource], include_synonyms=True)
        response = wire.call(request)
    shown = {c.name: (c.value, c.is_sensitive) for c in response.results[0].configs}
    assert "-secret" not in repr(response)
    assert shown["sasl.jaas.config"] == (None, True)
    assert shown["listener.name.sasl_ssl.plain.sasl.jaas.config"] == (None, True)
    assert shown["listener.name.sasl_ssl.sasl.enabled.mechanisms"] == ("PLAIN", False)


def test_the_wrong_protocol_is_named_in_the_log(broker):
    with Wire(broker.addresses["SSL"]) as wire:
        wire.send(ApiVersionsRequest())
        eventually(lambda: broker.has_logged("on SSL: TLS has failed: the peer does not speak TLS"))
    with pytest.raises(OSError, match=r"EOF|reset"):
        broker.access("SSL")._replace(address=broker.addresses["SASL_PLAINTEXT"]).wire()
    assert broker.has_logged("on SASL_PLAINTEXT: it speaks TLS, and this listener does not")


def test_enroll_keeps_away_from_a_running_standalone_broker(broker):
    with pytest.raises(RuntimeError, match="is in use: stop its broker"):
        enroll(broker, "late", "password")


def test_a_connection_that_does_not_log_in_in_time_is_closed(tmp_path):
    with SecuredBroker(tmp_path, {"connection.authentication.timeout.ms": 1500}) as broker:
        with broker.access("SASL_PLAINTEXT").wire() as member:
            plain(member, b"\0alice\0alice-secret")
            for wire in [Wire(broker.addresses[p]) for p in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")]:
                with wire:
                    assert wire.is_closed_by_peer()
            assert describe(member).brokers
        assert broker.log_text().count("longer than connection.authentication.timeout.ms") == 3


def test_a_plaintext_broker_does_not_load_the_tls_channel(new_broker):
    broker = new_broker(program=(sys.executable, "-X", "importtime", "-P", "-m", "klamm"))
    create_topic(broker.address, "t")
    modules = set(re.findall(r"\| +(\S+)$", broker.log_text(), re.MULTILINE))
    assert modules & {"host.real.network", "host.real.tls"} == {"host.real.network"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.soak)])
def test_tls_connections_are_light_once_they_are_idle(broker, topic, count):
    """Each has moved 64 KB. At the 60 KB allowed, 5,000 take 300 MB."""
    system.raise_open_file_limit()
    create_topic(broker.address, topic)
    context = broker.authority.context(broker.identity)

    def used():
        wire = Wire(broker.addresses["SSL"])
        wire.socket = context.wrap_socket(wire.socket, server_hostname="127.0.0.1")
        assert len(read(wire, topic, 0)) > 64_000
        return wire

    with Wire(broker.address) as wire:
        append(wire, topic, build_batch([BatchRecord(0, 0, None, bytes(64_000))]))
    with used(), ExitStack() as idle:
        before = psutil.Process(broker.pid).memory_info().rss
        for _ in range(count):
            idle.enter_context(used())
        each = (psutil.Process(broker.pid).memory_info().rss - before) // count
        print(f"{each} bytes for each connection")
        assert each < 60_000
