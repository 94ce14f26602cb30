"""One worker process: wires its parts together, starts them in order, and stops them.

The REST port opens first, so that /health can say that the worker is starting. Then the stores are
read, the herder starts, and only then are requests served. Kafka's class is `Connect`.
"""

import logging
import os
from collections.abc import Mapping

from client.admin.admin import Admin
from client.network.cluster import ClusterClient
from client.network.config import open_cluster
from client.table import Table, TopicTable
from common.rest_listeners import server_tls
from common.settings import ConfigError
from connect import clients
from connect.plugins.confinement import FileConfinement
from connect.plugins.finder import PluginFinder
from connect.rest.api import RestApi, error_response
from connect.rest.connectors import NewConnector
from connect.runtime.connector_config import ConfigValidation
from connect.runtime.distributed_herder import DistributedHerder
from connect.runtime.herder import Herder
from connect.runtime.services import WorkerEnvironment, WorkerServices
from connect.runtime.worker_config import CONVERTERS, WorkerConfig
from connect.runtime.worker_task import wait_for_brokers
from connect.storage import kafka_offsets
from connect.storage.config_store import ConfigStore
from connect.storage.offset_store import FileTable
from connect.storage.status_store import StatusStore
from host import Host
from host.http import HttpError
from host.network import Address
from host.real.http.access import HttpAccessPolicy
from host.real.http.server import HttpServer

log = logging.getLogger(__name__)

_WARNING_INTERVAL_MS = 5000  # while no broker answers


class ConnectNode:
    def __init__(self, host: Host, config: WorkerConfig) -> None:
        """Load the plug-ins, and check the properties. This and `start` raise ConfigError."""
        self.urls: list[str] = []  # where the REST API listens
        self._host = host
        self._config = config
        self._access = HttpAccessPolicy(config.user or "", config.password)
        self._api = RestApi(self._access)
        self._servers: list[HttpServer] = []
        self._herder: Herder | None = None
        for directory in config.directories:
            if not os.path.isdir(directory):
                raise ConfigError(f"file.directories has {directory}, which is not a directory")
        plugins = PluginFinder(list(map(os.path.abspath, config.plugin_path)))
        confinement = FileConfinement(config.directories)
        self._environment = WorkerEnvironment(host, config, plugins, confinement)
        self._check_defaults()

    async def start(self, files: Mapping[str, NewConnector]) -> None:
        """Start, with the connectors in `files`, by each file's path."""
        host, config = self._host, self._config
        self._listen()
        # A bad offsets file is reported at once, without waiting for the brokers.
        file = FileTable(host.disk, config.offsets_file) if config.offsets_file else None
        admin = Admin(self._cluster("admin"), _WARNING_INTERVAL_MS)
        cluster = await wait_for_brokers(admin.describe_cluster, "The worker")
        tables = [Table(), file, Table()] if file else await self._open_topics()
        herder = self._make_herder(*tables)
        for path, connector in files.items():
            try:
                await herder.create(*connector)
            except HttpError as error:
                if error.status != 409 or not config.group:  # a group remembers its connectors
                    raise ConfigError(f"{path}: {error}") from None
        self._herder = herder
        await herder.start()
        self._api.open(herder, cluster.cluster_id)

    async def stop(self) -> None:
        for server in self._servers:
            server.close()
        if self._herder:
            await self._herder.stop()
        await self._host.tasks.close()

    def _make_herder(self, configs: Table, offsets: Table, statuses: Table) -> Herder:
        config_store, incarnation = ConfigStore(configs), self._host.new_uuid().hex()
        status_store = StatusStore(statuses, config_store, self._worker_id(), incarnation)
        environment = vars(self._environment)
        services = WorkerServices(
            **environment, config_store=config_store, status_store=status_store, offsets=offsets
        )
        if self._config.group:
            return DistributedHerder(services, self._cluster("group"))
        return Herder(services)

    def _check_defaults(self) -> None:
        """Check the converters and the clients' properties, which every connector would inherit."""
        validation = ConfigValidation({}, self._environment)
        for name in self._config.given:
            if name.startswith(CONVERTERS) and name not in validation.options:
                log.warning("The converter does not declare %r.%s", name, validation.hint(name))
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
        config = self._config
        keystore = config.keystore or "", config.keystore_password, config.key_password
        for secure, address in self._config.listeners:
            tls = server_tls(*keystore, "listeners.https.ssl.") if secure else None
            try:
                server = HttpServer(
                    address,
                    self._api.handle,
                    explain=error_response,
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

    def _worker_id(self) -> str:
        config, (host, port) = self._config, self._servers[0].address
        if host in ("0.0.0.0", "::"):
            host = self._host.network.host_name()
        return str(Address(config.advertised_host or host, config.advertised_port or port))

    def _cluster(self, purpose: str) -> ClusterClient:
        """Make new connections to the brokers. A waiting fetch would hold up shared ones."""
        return open_cluster(self._host, self._config.given, f"connect-{purpose}")

    async def _open_topics(self) -> list[Table]:
        """Create and read a group's config topic, offset topic and status topic."""
        config, tables = self._config, list[Table]()
        for topic, partitions, replicas, writer_id in (
            (config.config_topic, 1, config.config_replicas, f"connect-cluster-{config.group}"),
            (config.offset_topic, config.offset_partitions, config.offset_replicas, None),
            (config.status_topic, config.status_partitions, config.status_replicas, None),
        ):
            own_key = kafka_offsets.own_key if topic == config.offset_topic else str
            table = TopicTable(self._cluster("storage"), topic or "", writer_id, own_key)
            await table.open(partitions, replicas or None, "config.storage.topic")
            tables.append(table)
        return tables
