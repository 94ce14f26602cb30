"""SASL exchanges as raw requests."""

from protocol import scram
from protocol.messages.admin import scram as users
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

SHA_256 = "SCRAM-SHA-256"


def plain(wire, token):
    assert not wire.call(SaslHandshakeRequest(mechanism="PLAIN")).error_code
    return wire.call(SaslAuthenticateRequest(auth_bytes=token))


def scram_attempt(broker, user, password):
    """The salt and the iterations that a user is shown, and the last answer."""
    with broker.access("SASL_PLAINTEXT").wire() as wire:
        wire.call(SaslHandshakeRequest(mechanism=SHA_256))
        client = scram.Client(SHA_256, user, "nonce")
        challenge = wire.call(SaslAuthenticateRequest(auth_bytes=client.first)).auth_bytes
        proof = client.prove(challenge, lambda *salting: scram.salted(SHA_256, password, *salting))
        return challenge.split(b",")[1:], wire.call(SaslAuthenticateRequest(auth_bytes=proof))


def upsertion(name="u", mechanism=1, iterations=4096, salt=b"salt", salted=bytes(32)):
    return users.ScramCredentialUpsertion(
        name=name, mechanism=mechanism, iterations=iterations, salt=salt, salted_password=salted
    )
