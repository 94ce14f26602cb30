"""The broker's side of each SASL mechanism: a token in, a token out, until the user is proven."""

from typing import Protocol

from broker.security.authentication.users import PlainUsers, ScramUsers
from protocol import scram

WRONG = "the user is unknown or the password is wrong"


class LoginRefusedError(Exception):
    """The login has failed. The message is for the log, and holds nothing that the client sent."""


class SaslServer(Protocol):
    user: str | None  # whom the client claims to be
    proven: bool
    refusal: str  # what the client is told, whatever the cause. The words are Kafka's.

    def step(self, token: bytes) -> bytes:
        """Raises RefusalError."""


class PlainSaslServer:
    refusal = "Authentication failed: Invalid username or password"

    def __init__(self, users: PlainUsers) -> None:
        self.user: str | None = None
        self.proven = False
        self._users = users

    def step(self, token: bytes) -> bytes:
        try:
            acting_as, self.user, password = token.decode().split("\0")
        except ValueError:
            raise LoginRefusedError("the PLAIN message is malformed") from None
        if acting_as not in ("", self.user):
            raise LoginRefusedError("the client asks to act as another user")
        if not self._users.accepts(self.user, password):
            raise LoginRefusedError(WRONG)
        self.proven = True
        return b""


class ScramSaslServer:
    def __init__(self, mechanism: str, users: ScramUsers, nonce: str) -> None:
        self.user: str | None = None
        self.proven = False
        self.refusal = (
            "Authentication failed during authentication due to invalid credentials "
            f"with SASL mechanism {mechanism}"
        )
        self._mechanism = mechanism
        self._users = users
        self._nonce = nonce
        self._server: scram.Server | None = None

    def step(self, token: bytes) -> bytes:
        try:
            if not self._server:
                self._server = scram.Server(self._mechanism, token, self._nonce)
                self.user = self._server.user
                return self._server.challenge(self._users.credential(self._mechanism, self.user))
            proof = self._server.verify(token)
        except scram.ScramError as error:
            raise LoginRefusedError(str(error)) from None
        if not proof:
            raise LoginRefusedError(WRONG)
        self.proven = True
        return proof
