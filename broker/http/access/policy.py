"""What a broker's settings make of its console: whether it has a login, and what it keeps back.

The rule behind each case is that the console must be no easier a way in than the listeners.
"""

import re

from broker.config.broker_config import BrokerConfig
from broker.security.authentication.config import LoginConfig

IN_THE_CLEAR = (
    "A password would cross the network unencrypted. Set http.ssl.keystore.location, or name an "
    "HTTPS proxy in http.trusted.proxies, or set http.cleartext.login.enable=true."
)
# Every start with the port loads this module, and `ipaddress` would cost it memory.
_LOOPBACK = r"localhost|127(\.[0-9]+){3}|::1"
_GIVE_A_LOGIN = "Set http.password, or turn the login off with http.authentication.method=NONE."
_ANONYMOUS = "This broker asks its clients who they are, and the console's login is off."


class ConsolePolicy:
    def __init__(self, config: BrokerConfig) -> None:
        self._config, http = config, config.http
        self._has_sasl = bool(config.user_listeners)
        self._wants_certificates = any(
            LoginConfig(config.login.of_listener(name, protocol)).client_auth == "required"
            for name, protocol in config.protocols.items()
            if "SSL" in protocol
        )
        self._is_on_network = not re.fullmatch(_LOOPBACK, http.host) or bool(http.trusted_proxies)
        self.has_login = not http.login_is_off and (self._has_sasl or bool(http.password))
        self.why_closed = self._why_closed()  # if set, only /health is served

    def warnings(self) -> list[str]:
        """Return what an operator should learn at the start, and not from a failed scrape."""
        http = self._config.http
        if self.why_closed:
            return [f"The operators' port serves only /health. {self.why_closed}"]
        if http.password and not self.has_login:
            return ["Ignoring http.password, since http.authentication.method is NONE."]
        is_settled = http.keystore or http.trusted_proxies or http.cleartext_login
        if self.has_login and self._is_on_network and not is_settled:
            return [f"Other machines cannot log in to the console or /metrics. {IN_THE_CLEAR}"]
        if not self.has_login and http.write_enable and (reason := self.why_read_only()):
            return [f"Ignoring http.write.enable. {reason}"]
        return []

    def why_read_only(self) -> str | None:
        """Say why no action may be taken, whatever the ACLs allow."""
        if not self._config.http.write_enable:
            return "The console is read-only; see http.write.enable."
        return _ANONYMOUS if self._lacks_identity() else None

    def why_records_hidden(self, is_private: bool) -> str | None:
        """Say why no records are shown, whatever the ACLs allow.

        `is_private` says that nobody on a network can read the answer.
        """
        config = self._config
        if not config.http.records_enable:
            return "http.records.enable is false on this broker."
        if self._lacks_identity():
            return _ANONYMOUS
        if not is_private and any("SSL" in each for each in config.protocols.values()):
            return "This broker sends records over TLS, so the console shows them only over HTTPS."
        if "http.records.enable" in config.given:
            return None
        if self._wants_certificates:
            return (
                "This broker asks its clients for a certificate, and the console only for a "
                "password, so records need http.records.enable=true."
            )
        if not self.has_login and self._is_on_network:
            return "The port is open to the network, so records need http.records.enable=true."
        return None

    def _lacks_identity(self) -> bool:
        return not self.has_login and (self._has_sasl or self._wants_certificates)

    def _why_closed(self) -> str | None:
        http = self._config.http
        if self.has_login or http.login_is_off:
            return None
        if self._wants_certificates:
            return f"Clients need a certificate, so the console needs a login. {_GIVE_A_LOGIN}"
        if self._is_on_network:
            return f"On a network the console needs a login. {_GIVE_A_LOGIN}"
        return None
