"""One worker process: wires its parts together, starts them in order, and stops them."""

import logging
import os
import ssl
from collections.abc import Mapping

from client.admin.admin import Admin
from client.network.cluster import ClusterClient
from client.network.config import open_cluster
from client.table import Table, TopicTable
from common.settings import ConfigError, suggestion
from connect import clients
from connect.plugins.confinement import FileConfinement
from connect.plugins.finder import PluginFinder
from connect.rest.api import RestApi, explain
from connect.rest.connectors import ConnectorsResource
from connect.runtime.connector_config import ConfigValidation, WorkerEnvironment
from connect.runtime.herder import DistributedHerder
from connect.runtime.runner import WorkerServices, wait_for_brokers
from connect.runtime.worker import Worker
from connect.runtime.worker_config import CONVERTERS, WorkerConfig
from connect.storage.config_store import ConfigStore
from connect.storage.status_store import StatusStore
from connect.storage.tables import FileTable
from host import Host
from host.http import HttpError
from host.network import Address
from host.real.http.access import HttpAccessPolicy
from host.real.http.server import HttpServer

log = logging.getLogger(__name__)

_PATIENCE_MS = 5000  # between two warnings that no broker answers
_REPLICAS = 3


class ConnectNode:
    def __init__(self, host: Host, config: WorkerConfig) -> None:
        """Raises ConfigError."""
        self.urls: list[str] = []
        self._host = host
        self._config = config
        self._access = HttpAccessPolicy(config.user or "", config.password)
        self._api = RestApi(self._access)
        self._servers: list[HttpServer] = []
        self._running: Worker | DistributedHerder | None = None
        for directory in config.directories:
            if not os.path.isdir(directory):
                raise ConfigError(f"file.directories has {directory}, which is not a directory")
        plugins = PluginFinder(list(map(os.path.abspath, config.plugin_path)))
        self._environment = WorkerEnvironment(
            host, config, plugins, FileConfinement(config.directories)
        )
        self._check_defaults()

    async def start(self, files: Mapping[str, Mapping[str, str]]) -> None:
        """`files` has connectors' configs, by the name of their file. Raises ConfigError."""
        host, config = self._host, self._config
        self._listen()
        tables = [] if config.group else [Table(), self._offsets_file(), Table()]
        admin = Admin(self._cluster("admin"), _PATIENCE_MS)
        cluster = await wait_for_brokers(admin.describe_cluster, "The worker")
        configs, offsets, status = tables or await self._topics(len(cluster.brokers))
        config_store = ConfigStore(configs)
        status_store = StatusStore(status, config_store, self._worker_id(), host.new_uuid().hex())
        services = WorkerServices(
            **vars(self._environment),
            config_store=config_store,
            status_store=status_store,
            offsets=offsets,
        )
        connectors = ConnectorsResource(services)
        for path, given in files.items():
            try:
                await connectors.add(given.get("name", "").strip(), given)
            except HttpError as error:
                if error.status != 409 or not config.group:  # a group remembers its connectors
                    raise ConfigError(f"{path}: {error}") from None
        self._running = worker = Worker(services)
        if config.group:
            self._running = herder = DistributedHerder(self._cluster("group"), services, worker)
            await herder.joined.wait()
        else:
            worker.assign(None)
        self._api.open(services, connectors, cluster.cluster_id)

    async def stop(self) -> None:
        for server in self._servers:
            server.close()
        if self._running:
            await self._running.stop()
        await self._host.tasks.close()

    def _check_defaults(self) -> None:
        """What every connector would inherit."""
        validation = ConfigValidation({}, self._environment)
        for name in self._config.given:
            if name.startswith(CONVERTERS) and name not in validation.options:
                hint = suggestion(name, validation.options)
                log.warning("The converter does not declare %r.%s", name, hint)
        for name, problems in validation.errors.items():
            if name.startswith(CONVERTERS):
                raise ConfigError(f"{name}: {problems[0]}")
        for role in clients.OPTIONS:
            properties = clients.properties_of(role, self._config.given, {})
            open_cluster(self._host, properties, role)
            try:
                clients.tuning(role, properties)
            except ConfigError as error:
                raise ConfigError(f"{role}.{error}") from None

    def _listen(self) -> None:
        for secure, address in self._config.listeners:
            tls = self._tls() if secure else None
            try:
                server = HttpServer(
                    address,
                    self._api.handle,
                    explain=explain,
                    tls=tls,
                    max_body_bytes=self._config.max_body_bytes,
                    identifies_users=self._access.needs_user_ids,
                )
            except OSError as error:
                raise ConfigError(
                    f"Cannot listen on {address}: {error}; change listeners"
                ) from None
            self._servers.append(server)
            self.urls.append(f"{'https' if secure else 'http'}://{server.address}")

    def _tls(self) -> ssl.SSLContext:
        path, context = self._config.keystore or "", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(path, password=self._config.key_password)
        except OSError as error:
            raise ConfigError(
                f"listeners.https.ssl.keystore.location {path} must be a PEM file with a key and "
                f"its certificates, which listeners.https.ssl.key.password opens: {error.strerror}"
            ) from None
        return context

    def _worker_id(self) -> str:
        config, (host, port) = self._config, self._servers[0].address
        if host in ("0.0.0.0", "::"):
            host = self._host.network.host_name()
        return str(Address(config.advertised_host or host, config.advertised_port or port))

    def _cluster(self, purpose: str) -> ClusterClient:
        """Each reader has its own connections, since a fetch holds one up."""
        return open_cluster(self._host, self._config.given, f"connect-{purpose}")

    def _offsets_file(self) -> Table:
        path = os.path.abspath(self._config.offsets_file or "")
        return FileTable(self._host.disk, path, os.path.dirname(path))

    async def _topics(self, brokers: int) -> list[Table]:
        config, tables = self._config, []
        for topic, partitions, replicas, writer_id in (
            (config.config_topic, 1, config.config_replicas, f"connect-cluster-{config.group}"),
            (config.offset_topic, config.offset_partitions, config.offset_replicas, None),
            (config.status_topic, config.status_partitions, config.status_replicas, None),
        ):
            table = TopicTable(self._cluster("storage"), topic or "", writer_id)
            await table.open(
                partitions, replicas or min(_REPLICAS, brokers), "config.storage.topic"
            )
            tables.append(table)
        return [*tables]
