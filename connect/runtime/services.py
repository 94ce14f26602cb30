"""The parts of a worker process that its herder, its tasks and its REST API all use."""

from dataclasses import dataclass

from client.table import Table
from connect.plugins.confinement import FileConfinement
from connect.plugins.finder import PluginFinder
from connect.runtime.worker_config import WorkerConfig
from connect.storage.config_store import ConfigStore
from connect.storage.status_store import StatusStore
from host import Host


@dataclass(frozen=True)
class WorkerEnvironment:
    """What exists before the brokers are reached. It is enough to validate a config."""

    host: Host
    config: WorkerConfig
    plugins: PluginFinder
    confinement: FileConfinement


@dataclass(frozen=True)
class WorkerServices(WorkerEnvironment):
    """The environment together with the three stores, once those have been read."""

    config_store: ConfigStore
    status_store: StatusStore
    offsets: Table  # those of all sources
