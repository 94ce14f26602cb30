"""Who can log in to the console: the users of the SASL listeners, and that of `http.password`."""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from typing import NamedTuple

from broker.config.operations import HttpConfig
from broker.security.authentication.listener_security import ListenerSecurity
from broker.security.authentication.passwords import PasswordChecker
from broker.security.authentication.sasl import WRONG, LoginRefusedError
from client.network.oauth.messages import write_first
from client.network.security import OAUTHBEARER


class ProvenUser(NamedTuple):
    name: str
    holds: Callable[[], bool] = lambda: True  # false once the password is changed or deleted
    lifetime_ms: int | None = None  # of a token


class ConsoleUsers:
    def __init__(self, config: HttpConfig, listeners: Sequence[ListenerSecurity]) -> None:
        self._config = config
        self._checkers = {listener: PasswordChecker(listener) for listener in listeners}
        mechanisms = {mechanism for listener in listeners for mechanism in listener.mechanisms}
        self.take_passwords = bool(config.password or mechanisms - {OAUTHBEARER})
        self.take_tokens = OAUTHBEARER in mechanisms

    async def by_password(self, name: str, password: str) -> ProvenUser:
        """Raises LoginRefusedError."""
        stored = self._credentials(name)  # before the check, during which they may change
        for checker in self._checkers.values():
            if await checker.accepts(name, password):
                return ProvenUser(name, lambda: self._credentials(name) == stored)
        own = self._config
        if own.password and hmac.compare_digest(
            digest_of(name, password), digest_of(own.user, own.password)
        ):
            return ProvenUser(name)
        raise LoginRefusedError(WRONG)

    async def by_token(self, token: str) -> ProvenUser:
        """Raises LoginRefusedError."""
        problem, message = "no listener takes tokens", write_first(token, {})
        for listener in self._checkers:
            if OAUTHBEARER not in listener.mechanisms:
                continue
            server = listener.sasl_server(OAUTHBEARER)
            if work := server.prepare(message):
                await work
            if server.user is not None and server.expiry_ms is not None:
                left_ms = server.expiry_ms - listener.host.clock.now_ms()
                if left_ms > 0:
                    return ProvenUser(server.user, lifetime_ms=left_ms)
            problem = server.problem or "the token has expired"
        raise LoginRefusedError(problem)

    def _credentials(self, name: str) -> list[object]:
        return [listener.scram_credentials(name) for listener in self._checkers]


def digest_of(name: str, secret: str) -> bytes:
    return hashlib.sha256(repr((name, secret)).encode()).digest()
