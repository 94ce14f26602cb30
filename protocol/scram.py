"""The two sides of a SCRAM login (RFC 5802), in which the password never crosses the network.

Four messages pass. The client names its user, the server answers with that user's salt, the client
proves that it knows the password, and the server proves that it knows the credential.

As in Kafka's ScramSaslServer and ScramSaslClient, there is no channel binding, and passwords are
plain UTF-8. Each side is given its nonce, so nothing here is random.
"""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import NamedTuple, Self

HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
MIN_ITERATIONS = 4096
MAX_ITERATIONS = 16_384

_NAME = r"(?:[^\0=,]++|=2C|=3D)++"
_NONCE = r"[!-+\--~]++"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?"
_EXTENSIONS = r"(?:,[A-Za-z]++=[^\0,]*+)*+"
_CLIENT_FIRST = re.compile(rf"([ny],(?:a=({_NAME}))?,)(n=({_NAME}),r=({_NONCE})({_EXTENSIONS}))")
_SERVER_FIRST = re.compile(rf"r=({_NONCE}),s=({_BASE64}),i=([0-9]{{1,9}}){_EXTENSIONS}")
_CLIENT_FINAL = re.compile(rf"(c=({_BASE64}),r=({_NONCE})(?:,(?!p=)[^\0,]++)*+),p=({_BASE64})")
_SERVER_FINAL = re.compile(rf"v=({_BASE64}){_EXTENSIONS}")
_STORED = re.compile(
    rf"salt=({_BASE64}),stored_key=({_BASE64}),server_key=({_BASE64}),iterations=([0-9]{{1,9}})"
)


class ScramError(Exception):
    """The exchange has failed. The message says why, and holds nothing that the peer sent."""


class Credential(NamedTuple):
    """What a server keeps of a password. It is not enough to log in with."""

    salt: bytes
    stored_key: bytes
    server_key: bytes
    iterations: int

    @classmethod
    def of(cls, mechanism: str, salted_password: bytes, salt: bytes, iterations: int) -> Self:
        digest = HASHES[mechanism]
        client_key = hmac.digest(salted_password, b"Client Key", digest)
        server_key = hmac.digest(salted_password, b"Server Key", digest)
        return cls(salt, hashlib.new(digest, client_key).digest(), server_key, iterations)

    @classmethod
    def load(cls, text: str) -> Self | None:
        """Parse what `dump` has written. Returns None for any other text."""
        if not (match := _STORED.fullmatch(text)):
            return None
        return cls(b64decode(match[1]), b64decode(match[2]), b64decode(match[3]), int(match[4]))

    def dump(self) -> str:
        """The credential as text, as Kafka writes it in a user's znode."""
        return (
            f"salt={_text(self.salt)},stored_key={_text(self.stored_key)},"
            f"server_key={_text(self.server_key)},iterations={self.iterations}"
        )


def salted(mechanism: str, password: str, salt: bytes, iterations: int) -> bytes:
    """The salted password, from which the keys of both sides follow. It is slow on purpose."""
    return hashlib.pbkdf2_hmac(HASHES[mechanism], password.encode(), salt, iterations)


class Server:
    """The server's side of one exchange. Each step raises ScramError."""

    def __init__(self, mechanism: str, first: bytes, nonce: str) -> None:
        match = _match(_CLIENT_FIRST, first, "the client's first")
        self._header, acting_as, self._history, name, client_nonce, extensions = match.groups()
        if acting_as not in (None, name):
            raise ScramError("the client asks to act as another user")
        if "tokenauth=true" in extensions.split(","):
            raise ScramError("the client offers a delegation token")
        self.user: str = name.replace("=2C", ",").replace("=3D", "=")
        self._digest = HASHES[mechanism]
        self._nonce = client_nonce + nonce

    def challenge(self, credential: Credential) -> bytes:
        """The server's first message, which has the user's salt and the whole nonce."""
        self._credential = credential
        first = f"r={self._nonce},s={_text(credential.salt)},i={credential.iterations}"
        self._history += f",{first}"
        return first.encode()

    def verify(self, final: bytes) -> bytes | None:
        """Check the client's proof. Returns the server's own proof, or None if it is wrong."""
        unproven, header, nonce, proof = _match(_CLIENT_FINAL, final, "the client's last").groups()
        # librdkafka before 2.6.1 puts its own nonce in front once more.
        if not nonce.endswith(self._nonce) or b64decode(header) != self._header.encode():
            raise ScramError("the client's last message belongs to another exchange")
        history = f"{self._history},{unproven}".encode()
        stored_key = self._credential.stored_key
        signature = hmac.digest(stored_key, history, self._digest)
        if len(given := b64decode(proof)) != len(signature):
            return None
        client_key = _xor(given, signature)
        if not hmac.compare_digest(hashlib.new(self._digest, client_key).digest(), stored_key):
            return None
        return b"v=" + b64encode(hmac.digest(self._credential.server_key, history, self._digest))


class Client:
    """The client's side of one exchange. Each step raises ScramError."""

    def __init__(self, mechanism: str, user: str, nonce: str) -> None:
        self._mechanism = mechanism
        self._nonce = nonce
        self._history = f"n={user.replace('=', '=3D').replace(',', '=2C')},r={nonce}"
        self.first = f"n,,{self._history}".encode()

    def prove(self, challenge: bytes, salt_password: Callable[[bytes, int], bytes]) -> bytes:
        """Answer the server's challenge with the client's proof."""
        match = _match(_SERVER_FIRST, challenge, "the broker's first")
        nonce, salt, iterations = match[1], b64decode(match[2]), int(match[3])
        if not nonce.startswith(self._nonce):
            raise ScramError("the broker's first message belongs to another exchange")
        if not MIN_ITERATIONS <= iterations <= MAX_ITERATIONS:
            limits = f"{MIN_ITERATIONS} to {MAX_ITERATIONS}"
            raise ScramError(f"the broker asks for {iterations} iterations, not {limits}")
        digest, salted_password = HASHES[self._mechanism], salt_password(salt, iterations)
        credential = Credential.of(self._mechanism, salted_password, salt, iterations)
        unproven = f"c=biws,r={nonce}"
        history = f"{self._history},{match[0]},{unproven}".encode()
        self._expected = hmac.digest(credential.server_key, history, digest)
        client_key = hmac.digest(salted_password, b"Client Key", digest)
        proof = _xor(client_key, hmac.digest(credential.stored_key, history, digest))
        return f"{unproven},p={_text(proof)}".encode()

    def verify(self, final: bytes) -> None:
        """Check the server's proof, which shows that it knows this user's credential."""
        proof = b64decode(_match(_SERVER_FINAL, final, "the broker's last")[1])
        if not hmac.compare_digest(proof, self._expected):
            raise ScramError("the broker does not know this user's credential")


def _match(pattern: re.Pattern[str], token: bytes, which: str) -> re.Match[str]:
    try:
        match = pattern.fullmatch(token.decode())
    except UnicodeDecodeError:
        match = None
    if not match:
        raise ScramError(f"{which} SCRAM message is malformed")
    return match


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _xor(left: bytes, right: bytes) -> bytes:
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))
