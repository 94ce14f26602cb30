"""The parts of the `login` target: all that is read before anyone is trusted."""

import asyncio
import struct
from contextlib import suppress
from functools import cache
from random import Random
from types import SimpleNamespace

from broker.config.broker_config import BrokerConfig
from broker.network.dispatch import Dispatch
from broker.security.authentication.authenticator import Authenticator
from broker.security.authentication.listener_security import ListenerSecurity
from broker.security.authentication.principal_mapping import PrincipalMapper
from broker.security.authentication.users import new_credential
from common import jaas
from common.settings import ConfigError
from controller.store.operations import Znode
from host.network import Address
from protocol import apis, codec, scram
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

SHA_256 = "SCRAM-SHA-256"
LINE = "a.PlainLoginModule required /* note */ user_ada=\"pass-word\" b='\\101\\n' c=d;"
CREDENTIAL = new_credential(SHA_256, "pass-word", 4096, Random(0))
SALTED = scram.salted(SHA_256, "pass-word", CREDENTIAL.salt, 4096)
NONCE = Random(0).randbytes(18).hex()  # the one that `receiver` makes


@cache
def _config():
    given = {"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.jaas.config": LINE}
    return BrokerConfig(given | {"sasl.enabled.mechanisms": f"PLAIN,{SHA_256}"})


@cache
def _exchange():
    """The four messages of a login that succeeds."""
    client = scram.Client(SHA_256, "ada", "nonce")
    server = scram.Server(SHA_256, client.first, NONCE)
    challenge = server.challenge(CREDENTIAL)
    final = client.prove(challenge, lambda *_: SALTED)
    return client.first, challenge, final, server.verify(final)


class _Channel:
    local = peer = Address("127.0.0.1", 1)
    paused = False
    sent_bytes = 0

    def send(self, parts):
        self.sent_bytes += sum(map(len, parts))

    def close(self):
        pass

    def pause_reading(self):
        self.paused = True


async def _security():
    async def get(paths):
        return [Znode(b"key", 0, 0, 0)]

    tasks = SimpleNamespace(later=lambda *_: SimpleNamespace(cancel=lambda: None))
    host = SimpleNamespace(network=None, random=Random(0), tasks=tasks)
    security = ListenerSecurity(host, _config(), "SASL_PLAINTEXT")
    users = {"users/ada": {SHA_256: CREDENTIAL.dump()}}
    await security.attach(
        SimpleNamespace(
            session=SimpleNamespace(get=get), entities=users, on_change=[], on_tenant_change=[]
        )
    )
    return security


def receiver(data):
    """Returns whom the stream logs in."""
    dispatch, channel, admitted = Dispatch(asyncio.Event()), _Channel(), []
    table = dict.fromkeys([apis.SASL_HANDSHAKE, apis.SASL_AUTHENTICATE])
    dispatch.serve(table | {apis.API_VERSIONS: dispatch.api_versions})
    login = Authenticator(
        asyncio.run(_security()), dispatch, lambda _, name: admitted.append(name), channel
    )
    rest = data
    while rest and not channel.paused and not admitted:
        buffer = login.receive_buffer()
        assert 0 < len(buffer) <= 16 << 10
        count = min(len(buffer), len(rest), 50)
        buffer[:count], rest = rest[:count], rest[count:]
        login.received(count)
    assert channel.sent_bytes <= len(data) + 2000
    proof = _exchange()[2].rpartition(b",")[2]
    assert not admitted or (
        admitted == ["User:ada"] and (b"pass-word" in data or proof[:-2] in data)
    )
    return admitted


def scram_client(data):
    """Only a broker that has the credential passes."""
    client = scram.Client(SHA_256, "ada", "nonce")
    challenge, _, final = data.partition(b"\n")
    with suppress(scram.ScramError):
        client.prove(challenge, lambda *_: SALTED)
        client.verify(final)
        assert challenge == _exchange()[1]


def scram_server(data):
    first, _, final = data.partition(b"\n")
    with suppress(scram.ScramError):
        server = scram.Server(SHA_256, first, NONCE)
        server.challenge(CREDENTIAL)
        assert not server.verify(final) or first == _exchange()[0]


def jaas_line(data):
    """A refusal never repeats the line."""
    try:
        jaas.parse("sasl.jaas.config", data.decode(errors="replace"))
    except ConfigError as error:
        refusal = str(error)
    else:
        return
    assert "pass-word" not in refusal


def mapping_rules(data):
    with suppress(ConfigError):
        PrincipalMapper(data.decode(errors="replace")).user("CN=ada,O=b")


PARTS = [receiver, receiver, scram_client, scram_server, jaas_line, mapping_rules]


def _sized(body):
    return len(body).to_bytes(4) + body


def _frame(request, version):
    api = apis.of(type(request))
    flexible = version >= api.first_flexible
    header = struct.pack(">hhih", api.key, version, 7, 1) + b"c" + bytes(flexible)
    return _sized(header + codec.encode(request, version, flexible=flexible))


def streams():
    """Logins that succeed, by each mechanism and each version."""
    first, _, final, _ = _exchange()
    for mechanism, tokens in (("PLAIN", [b"\0ada\0pass-word"]), (SHA_256, [first, final])):
        handshake = SaslHandshakeRequest(mechanism=mechanism)
        yield _frame(handshake, 0) + b"".join(map(_sized, tokens))
        for version in range(3):
            requests = (_frame(SaslAuthenticateRequest(auth_bytes=t), version) for t in tokens)
            opening = _frame(ApiVersionsRequest(), version + 2) + _frame(handshake, 1)
            yield opening + b"".join(requests)


def seeds():
    first, challenge, final, proof = _exchange()
    yield from (b"\0" + stream for stream in streams())
    yield b"\2" + challenge + b"\n" + proof
    yield b"\3" + first + b"\n" + final
    yield b"\4" + LINE.encode()
    yield b"\5" + rb"RULE:^CN=(?<cn>.*?),O=(.)$/${cn}\/$2/U, RULE:x/y/,DEFAULT"
