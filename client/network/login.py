"""How a client gets in: over which network, and by which SASL mechanism, if any."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from random import Random
from typing import Any, NamedTuple, TypeAlias

from common import jaas
from common.settings import ConfigError
from host.network import Address, Network
from protocol import scram
from protocol.errors import Code, KafkaError
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from protocol.wire import Request

Call: TypeAlias = Callable[[Request[Any]], Awaitable[Any]]


class LoginError(KafkaError):
    """The broker and this client do not accept each other. Trying again would give the same."""

    def __init__(self, address: Address, cause: object) -> None:
        super().__init__(Code.SASL_AUTHENTICATION_FAILED, f"Cannot log in to {address}: {cause}")


class Sasl:
    def __init__(self, mechanism: str, setting: str, line: str, random: Random) -> None:
        """`line` is the value of a `sasl.jaas.config`, named `setting`. Raises ConfigError."""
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
        """Raises LoginError or OSError."""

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


class Security(NamedTuple):
    network: Network
    sasl: Sasl | None
