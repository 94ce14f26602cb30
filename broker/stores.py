"""The metadata store that a broker's properties name. Only that one's code is imported."""

from broker.config import BrokerConfig
from controller.store import Store
from host import Host
from storage.errors import DirectoryError


def own_store(host: Host, config: BrokerConfig) -> Store:
    """Raises ConfigError or DirectoryError."""
    if config.zookeeper_connect:
        from controller.store.zookeeper import ZooKeeperStore

        timeouts = config.zookeeper_session_timeout_ms, config.zookeeper_connection_timeout_ms
        return ZooKeeperStore(config.zookeeper_connect, *timeouts, config.digest)
    from controller.store.embedded import EmbeddedStore
    from controller.store.sqlite import SqliteFile

    return EmbeddedStore(SqliteFile(store_file(host, config), host.blocking))


def store_file(host: Host, config: BrokerConfig) -> str:
    """A standalone broker's is made in the first directory, and found in any."""
    from controller.store.sqlite import FILE_NAME

    paths = [f"{directory}/{FILE_NAME}" for directory in config.storage.directories]
    if any(host.disk.exists(f"{path}.migrated") for path in paths):
        raise DirectoryError("This broker has been migrated to ZooKeeper: set zookeeper.connect.")
    return next(filter(host.disk.exists, paths), paths[0])
