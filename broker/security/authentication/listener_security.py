"""The TLS and SASL settings of one secured listener, and the users who can log in there.

It does the job of Kafka's `SslChannelBuilder` and `SaslChannelBuilder`. All settings are checked
before the listener is bound, so a mistake stops the start instead of failing each client.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from broker.config.broker_config import BrokerConfig
from broker.security.authentication.config import LoginConfig, OAuthConfig
from broker.security.authentication.listener_stores import ListenerStores
from broker.security.authentication.principal_mapping import PrincipalMapper
from broker.security.authentication.sasl import PlainSaslServer, SaslServer, ScramSaslServer
from broker.security.authentication.users import PlainUsers, ScramUsers
from client.network.login import Security
from client.network.sasl import SaslLogin
from client.network.security import MECHANISMS, OAUTHBEARER
from common import jaas
from common.settings import ConfigError
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Host
from host.network import Channel

if TYPE_CHECKING:
    from broker.security.authentication.oauth.validator import TokenValidator

log = logging.getLogger(__name__)


class ListenerSecurity:
    """What all the `Authenticator`s of one listener share."""

    _plain_users: PlainUsers
    _scram_users: ScramUsers
    _tokens: "TokenValidator"

    def __init__(self, host: Host, config: BrokerConfig, listener: str) -> None:
        """Read the listener's settings, keys and certificates. Raises ConfigError."""
        self.host = host
        self.listener = listener
        self._login = config.login
        self._scram_logins: dict[Channel, tuple[str, str]] = {}  # (mechanism, user) of each
        protocol = config.protocols[listener]
        with self._naming_the_listener():
            own = self.config = LoginConfig(config.login.of_listener(listener, protocol))
            self._stores = ListenerStores(host, listener, own) if "SSL" in protocol else None
            self.network = self._stores.network if self._stores else host.network
            self.principal_mapper = PrincipalMapper(own.mapping_rules)
            self.mechanisms = own.usable_mechanisms() if protocol.startswith("SASL") else ()
            if protocol.startswith("SASL") and not self.mechanisms:
                raise ConfigError(
                    f"set sasl.enabled.mechanisms to some of {', '.join(MECHANISMS)}. "
                    f"The last needs {OAuthConfig.jwks_url.name}"
                )
            self._max_lifetimes_ms = {
                mechanism: LoginConfig(own.of_mechanism(mechanism)).max_reauth_ms
                for mechanism in self.mechanisms
            }
            if "PLAIN" in self.mechanisms:
                self._plain_users = PlainUsers(*config.login.jaas_line(listener, "PLAIN"))
            if OAUTHBEARER in self.mechanisms:
                from broker.security.authentication.oauth import validator

                setting, line = config.login.jaas_line(listener, OAUTHBEARER)
                options = jaas.parse(setting, line) if line else {}
                oauth = OAuthConfig(own.of_mechanism(OAUTHBEARER))
                self._tokens = validator.TokenValidator(host, oauth, options)

    async def attach(self, settings: DynamicConfigManager) -> None:
        """Load users, stores and keys before the first connection. Raises StoreUnavailableError."""
        if self._stores:
            await self._stores.attach(settings)
        if OAUTHBEARER in self.mechanisms:
            self._tokens.start()
        if any(mechanism.startswith("SCRAM") for mechanism in self.mechanisms):
            self._scram_users = await ScramUsers.load(settings, self.host.random)
            settings.on_change.append(self._disconnect_deleted_users)

    def lifetime_ms(self, mechanism: str, sasl: SaslServer) -> int | None:
        """Return how long a login that has just succeeded holds, or None if it has no end."""
        longest_ms = self._max_lifetimes_ms[mechanism] or None
        if sasl.expiry_ms is None:
            return longest_ms
        left_ms = max(sasl.expiry_ms - self.host.clock.now_ms(), 0)
        return min(left_ms, longest_ms or left_ms)

    def logged_in(self, channel: Channel, mechanism: str, user: str) -> None:
        """Remember a SCRAM login, so that deleting its user closes the connection.

        The user may have been deleted during the login, so that is checked at once.
        """
        if mechanism.startswith("SCRAM"):
            self._scram_logins[channel] = mechanism, user
            self._close_if_deleted(channel)

    def forget(self, channel: Channel) -> None:
        self._scram_logins.pop(channel, None)

    def sasl_server(self, mechanism: str) -> SaslServer:
        """Begin a login by one of the enabled mechanisms."""
        if mechanism == "PLAIN":
            return PlainSaslServer(self._plain_users)
        if mechanism == OAUTHBEARER:
            from broker.security.authentication.oauth.server import OAuthBearerSaslServer

            return OAuthBearerSaslServer(self._tokens)
        return ScramSaslServer(mechanism, self._scram_users, self.host.random.randbytes(18).hex())

    def scram_credentials(self, user: str) -> list[object]:
        """Return a value that changes when the user's SCRAM password is changed or deleted."""
        return [
            self._scram_users.credential(mechanism, user)
            for mechanism in self.mechanisms
            if mechanism.startswith("SCRAM") and self._scram_users.exists(mechanism, user)
        ]

    def for_peers(self) -> Security:
        """Return the TLS and SASL settings with which this broker connects to other brokers.

        Raises ConfigError.
        """
        with self._naming_the_listener():
            network = self._stores.for_peers() if self._stores else self.host.network
            if not self.mechanisms:
                return Security(network, None)
            first = min(self.mechanisms, key=lambda each: each == OAUTHBEARER)
            mechanism = self._login.inter_broker_mechanism or first
            if mechanism not in self.mechanisms:
                raise ConfigError(f"brokers use {mechanism}, which sasl.enabled.mechanisms lacks")
            setting, line = self._login.jaas_line(self.listener, mechanism)
            given = self.config.of_mechanism(mechanism)
            return Security(network, SaslLogin(self.host, mechanism, given, setting, line).log_in)

    def _disconnect_deleted_users(self, _: Sequence[str]) -> None:
        deleted = {
            login
            for login in set(self._scram_logins.values())
            if not self._scram_users.exists(*login)
        }
        for channel in [c for c, login in self._scram_logins.items() if login in deleted]:
            self._close_if_deleted(channel)

    def _close_if_deleted(self, channel: Channel) -> None:
        mechanism, user = self._scram_logins[channel]
        if not self._scram_users.exists(mechanism, user):
            log.info("Closing the connection from %s: user %r is deleted", channel.peer, user)
            self.forget(channel)
            channel.close()

    @contextmanager
    def _naming_the_listener(self) -> Iterator[None]:
        """Add the listener's name to a ConfigError."""
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"The listener {self.listener}: {error}") from None
