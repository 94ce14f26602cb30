"""The certificate with which the operators' port serves HTTPS. It is renewed as a listener's is."""

from collections.abc import Callable
from functools import partial
from ssl import SSLContext

from broker.config.broker_config import BrokerConfig
from client.network.security import TlsConfig
from client.network.stores import TlsStores
from common.keystores import probe
from common.settings import ConfigError
from host import Host
from host.real.tls_context import make_context

_SHARED = "ssl.enabled.protocols", "ssl.cipher.suites", "ssl.stores.check.interval.ms"


class PortCertificate:
    def __init__(self, host: Host, config: BrokerConfig) -> None:
        """Read the keystore. Raises ConfigError."""
        self._host = host
        given = {name: config.given[name] for name in _SHARED if name in config.given} | {
            "ssl.keystore.location": config.http.keystore or "",
            "ssl.keystore.password": config.http.keystore_password,
            "ssl.key.password": config.http.key_password,
        }
        try:
            self._stores = TlsStores(
                host, TlsConfig(given), "The console", lambda sides: probe.own_names(sides[0])
            )
            self._stores.network(lambda tls, files: tls.for_serving(files, "none"))
        except ConfigError as error:
            raise ConfigError(f"The console's HTTPS (http.ssl.*): {error}") from None
        self.first_context = make_context(self._stores.in_use[0])

    def follow(self, use: Callable[[SSLContext], None]) -> None:
        """Call `use` whenever the keystore has new content that is whole and valid."""

        async def renew() -> None:
            [old] = self._stores.in_use
            await self._stores.renew()
            if (new := self._stores.in_use[0]) is not old:
                use(await self._host.blocking(partial(make_context, new)))

        if interval_ms := self._stores.config.check_interval_ms:
            self._host.tasks.every(lambda: interval_ms, renew, "renewing the console's certificate")
