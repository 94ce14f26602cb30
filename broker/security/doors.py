"""What each secured listener asks of a connection, and how this broker passes the others' doors.

All of it is read and checked at the start, before anything listens.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from broker.config import BrokerConfig
from broker.security.config import LoginConfig
from broker.security.sasl import Exchange, Plain, Scram
from broker.security.subjects import Rules
from broker.security.users import PlainUsers, ScramUsers
from client.login import Sasl, Security
from client.security import MECHANISMS, TlsConfig
from controller.settings import LiveSettings
from host import Host
from protocol.properties import ConfigError


class Door:
    _plain_users: PlainUsers
    _scram_users: ScramUsers

    def __init__(self, host: Host, config: BrokerConfig, listener: str) -> None:
        """Raises ConfigError."""
        self.host = host
        self.listener = listener
        self._login = config.login
        protocol = config.protocols[listener]
        self.has_tls = protocol.endswith("SSL")
        with self._named():
            given = config.login.of_listener(listener, protocol)
            own = self.config = LoginConfig(given)
            self._tls = TlsConfig(given)
            self.network = (
                self._tls.for_serving(host, own.client_auth) if self.has_tls else host.network
            )
            self.rules = Rules(own.mapping_rules)
            self.mechanisms = own.mechanisms if protocol.startswith("SASL") else ()
            if protocol.startswith("SASL") and not self.mechanisms:
                raise ConfigError(f"set sasl.enabled.mechanisms to some of {', '.join(MECHANISMS)}")
            if "PLAIN" in self.mechanisms:
                self._plain_users = PlainUsers(*config.login.jaas_line(listener, "PLAIN"))

    async def attach(self, settings: LiveSettings) -> None:
        """Call this before the first connection. Raises StoreUnavailableError."""
        if any(mechanism != "PLAIN" for mechanism in self.mechanisms):
            self._scram_users = await ScramUsers.load(settings, self.host.random)

    def exchange(self, mechanism: str) -> Exchange:
        if mechanism == "PLAIN":
            return Plain(self._plain_users)
        return Scram(mechanism, self._scram_users, self.host.random.randbytes(18).hex())

    def for_peers(self) -> Security:
        """How to pass the same listener's door on another broker. Raises ConfigError."""
        with self._named():
            network = self._tls.for_calling(self.host) if self.has_tls else self.host.network
            if not self.mechanisms:
                return Security(network, None)
            mechanism = self._login.inter_broker_mechanism or self.mechanisms[0]
            if mechanism not in self.mechanisms:
                raise ConfigError(f"brokers use {mechanism}, which sasl.enabled.mechanisms lacks")
            setting, line = self._login.jaas_line(self.listener, mechanism)
            return Security(network, Sasl(mechanism, setting, line, self.host.random))

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"The listener {self.listener}: {error}") from None
