"""One instance of the registry: wires its parts together, opens its port, and reads the topic.

The port opens first, so that one that is taken is reported at once. Requests that come before the
topic has been read wait for that.
"""

import asyncio
import logging
from contextlib import suppress

from client.network.cluster import ClusterClient
from client.network.errors import is_retriable
from common.backoff import SLOW_MS, Backoff
from common.rest_listeners import server_tls
from common.settings import ConfigError
from host.http import HttpError
from host.real.http.server import HttpServer
from protocol.errors import Code, KafkaError
from registry.config import RegistryConfig
from registry.errors import ErrorCode, RegistryApiError
from registry.rest.access import BrokerAccess, RegistryAccessPolicy
from registry.rest.api import RegistryApi, error_response
from registry.rest.bodies import MAX_BODY_BYTES
from registry.rest.call import RegistryServices
from registry.service.deletion import Deletions
from registry.service.parser import SchemaParser
from registry.service.registration import Registrar
from registry.service.scopes import CompatibilityLevel, ScopedSettings
from registry.storage.store import SchemaStore
from registry.storage.topic import create_topic

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512

_QUIET_MS = 3000  # how long a start waits for the brokers before it says so
_UNFIT_PAUSE_S = 2


class RegistryNode:
    """Call `listen`, then `start` or `keep_starting`, and in the end `close`."""

    def __init__(
        self, cluster: ClusterClient, config: RegistryConfig, broker: BrokerAccess | None = None
    ) -> None:
        self.urls: list[str] = []
        self._cluster = cluster
        self._config = config
        host = cluster.host
        store, parser = SchemaStore(cluster, config.topic, config.timeout_ms), SchemaParser(host)
        level = CompatibilityLevel(config.default_level)
        settings = ScopedSettings(store, level, config.modes_may_change)
        registrar, deletions = Registrar(store, settings, parser), Deletions(store, settings)
        self._services = RegistryServices(host.clock, store, parser, settings, registrar, deletions)
        self.api = RegistryApi(RegistryAccessPolicy(config, broker), self._when_ready)
        self._servers: list[HttpServer] = []
        self._ready = asyncio.Event()
        self._obstacle = ""  # why the last attempt to start has failed
        self._is_unfit = False  # whether that needs an operator

    def listen(self) -> None:
        """Raises ConfigError."""
        config = self._config
        keystore = config.keystore or "", config.keystore_password, config.key_password
        for secure, address in config.listeners:
            tls = server_tls(*keystore, f"{config.prefix}ssl.") if secure else None
            try:
                server = HttpServer(
                    address,
                    self.api.handle,
                    explain=error_response,
                    tls=tls,
                    max_body_bytes=MAX_BODY_BYTES,
                    max_connections=MAX_CONNECTIONS,
                )
            except OSError as error:
                reason = (error.strerror or str(error)).partition(" (while")[0]
                setting = f"{config.prefix}port" if config.prefix else "listeners"
                raise ConfigError(f"Cannot listen on {address}: {reason}; see {setting}") from None
            self._servers.append(server)
            self.urls.append(f"{'https' if secure else 'http'}://{server.address}")

    async def start(self) -> None:
        """Create the topic if need be, and read it. Raises ConfigError."""
        try:
            async with asyncio.timeout(self._config.init_timeout_ms / 1000):
                await self._load(all_replicas=False)
        except TimeoutError:
            raise ConfigError(
                f"Cannot read the topic {self._config.topic} within kafkastore.init.timeout.ms: "
                f"{self._obstacle or 'the brokers do not answer'}"
            ) from None

    async def keep_starting(self) -> None:
        """Like `start`, for a registry in a broker, which must stay up so that it can be mended.

        The cluster's other brokers may be starting too, so a new topic waits for all its replicas.
        """
        while not self._ready.is_set():
            try:
                await self._load(all_replicas=True)
            except ConfigError as error:
                if str(error) != self._obstacle:
                    log.error("The schema registry cannot start. %s", error)
                self._obstacle, self._is_unfit = str(error), True
                await asyncio.sleep(_UNFIT_PAUSE_S)

    def close(self) -> None:
        """Take no more requests. The work in the background ends with the host's tasks."""
        for server in self._servers:
            server.close()

    async def _load(self, all_replicas: bool) -> None:
        config, cluster, clock = self._config, self._cluster, self._cluster.host.clock
        backoff, quiet_until_ms, logged = Backoff(SLOW_MS), clock.monotonic_ms() + _QUIET_MS, ""
        while True:
            try:
                await create_topic(cluster, config.topic, config.replicas, all_replicas)
                await self._services.store.load()
                break
            except (OSError, KafkaError) as error:
                if not is_retriable(error) and not _lacks_brokers(error):
                    raise ConfigError(f"Cannot use the topic {config.topic}: {error}") from None
                self._obstacle, self._is_unfit = str(error), False
            if clock.monotonic_ms() > quiet_until_ms and self._obstacle != logged:
                log.warning("The schema registry waits for %s: %s", config.topic, self._obstacle)
                logged = self._obstacle
            await backoff.wait()
        self._ready.set()

    async def _when_ready(self) -> RegistryServices:
        if self._ready.is_set():
            return self._services
        if self._is_unfit:
            raise RegistryApiError(ErrorCode.STORE, self._obstacle)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._config.timeout_ms / 1000):
                await self._ready.wait()
                return self._services
        raise HttpError(503, f"The registry is starting. {self._obstacle}".strip())


def _lacks_brokers(error: Exception) -> bool:
    return isinstance(error, KafkaError) and error.code == Code.INVALID_REPLICATION_FACTOR
