"""A client's side of a SASL login, by PLAIN or SCRAM. This is Kafka's SaslClientAuthenticator.

SaslHandshake names the mechanism, and SaslAuthenticate then carries its messages (KIP-152).
"""

from functools import lru_cache, partial
from random import Random

from client.network.login import Call, LoginError
from common import jaas
from common.settings import ConfigError
from host.network import Address
from protocol import scram
from protocol.errors import KafkaError
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest


class SaslLogin:
    def __init__(self, mechanism: str, setting: str, line: str, random: Random) -> None:
        """Read the user and password from `line`, a `sasl.jaas.config`. Raises ConfigError.

        `setting` is the name under which the line was given, for the error.
        """
        if not line:
            raise ConfigError(f"SASL needs {setting}, with a username and a password")
        options = jaas.parse(setting, line)
        if not (options.get("username") and options.get("password")):
            raise ConfigError(f"{setting} needs a username and a password to log in with")
        if options.get("tokenauth", "").lower() == "true":
            raise ConfigError(f"{setting} asks for tokenauth, but klamm has no delegation tokens")
        self._mechanism = mechanism
        self._user, self._password = options["username"], options["password"]
        self._random = random
        # Salting is slow by design, and each connection would do it anew.
        self._salted = lru_cache(1)(partial(scram.salted, mechanism, self._password))

    async def log_in(self, address: Address, call: Call) -> None:
        """Log in on a new connection, through its `call`. Raises LoginError or OSError."""

        async def exchange(token: bytes) -> bytes:
            response = await call(SaslAuthenticateRequest(auth_bytes=token))
            if response.error_code:
                raise KafkaError(response.error_code, response.error_message)
            return bytes(response.auth_bytes)

        try:
            await self._shake_hands(call)
            if self._mechanism == "PLAIN":
                await exchange(f"\0{self._user}\0{self._password}".encode())
                return
            client = scram.Client(self._mechanism, self._user, self._random.randbytes(18).hex())
            challenge = await exchange(client.first)
            client.verify(await exchange(client.prove(challenge, self._salted)))
        except (KafkaError, scram.ScramError) as error:
            raise LoginError(address, error) from None

    async def _shake_hands(self, call: Call) -> None:
        response = await call(SaslHandshakeRequest(mechanism=self._mechanism))
        if code := response.error_code:
            if offered := ", ".join(response.mechanisms):
                raise KafkaError(code, f"it offers {offered}, not {self._mechanism}")
            raise KafkaError(code, "it asks for no SASL; check security.protocol")
