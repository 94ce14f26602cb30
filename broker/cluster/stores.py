"""The metadata store that a broker's properties name. Only that one's code is imported."""

from collections.abc import Callable

from broker.config.broker_config import BrokerConfig
from controller.store import METADATA_FILE, ZnodeStore
from host import Host
from storage.errors import DirectoryError


def own_store(
    host: Host, config: BrokerConfig, on_failure: Callable[[Exception], None] | None = None
) -> ZnodeStore:
    """Raises ConfigError or DirectoryError. `on_failure` hears of an embedded store's errors."""
    if config.zookeeper_connect:
        from controller.store.zookeeper import ZooKeeperStore

        timeouts = config.zookeeper_session_timeout_ms, config.zookeeper_connection_timeout_ms
        return ZooKeeperStore(config.zookeeper_connect, *timeouts, config.digest)
    return embedded_store(host, store_file(host, config), on_failure)


def embedded_store(
    host: Host, path: str, on_failure: Callable[[Exception], None] | None = None
) -> ZnodeStore:
    from controller.store.embedded import EmbeddedStore
    from controller.store.sqlite import SqliteFile

    return EmbeddedStore(SqliteFile(path, host.blocking, on_failure))


def store_file(host: Host, config: BrokerConfig) -> str:
    """A standalone broker's is made in the first directory, and found in any."""
    paths = [f"{directory}/{METADATA_FILE}" for directory in config.storage.directories]
    if any(host.disk.exists(f"{path}.migrated") for path in paths):
        raise DirectoryError("This broker has been migrated to ZooKeeper: set zookeeper.connect.")
    return next(filter(host.disk.exists, paths), paths[0])
