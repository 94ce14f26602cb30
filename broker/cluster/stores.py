"""Opens the metadata store that a broker's properties name: ZooKeeper, or the embedded one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from broker.config.broker_config import BrokerConfig
from controller.metadata import kafka_brokers
from controller.store import METADATA_FILE, ZnodeStore
from controller.store.embedded import EmbeddedStore
from controller.store.sqlite import SqliteFile
from host import Host
from storage.errors import DirectoryError

if TYPE_CHECKING:
    from controller.store.zookeeper import ZooKeeperStore

_OnFailure = Callable[[Exception], None] | None


def own_store(host: Host, config: BrokerConfig, on_failure: _OnFailure = None) -> ZnodeStore:
    """Return the broker's store. Raises ConfigError or DirectoryError.

    `on_failure` is called with each error of an embedded store's file.
    """
    if config.zookeeper_connect:
        return zookeeper_store(config)
    return embedded_store(host, store_file(host, config), on_failure)


def zookeeper_store(config: BrokerConfig) -> "ZooKeeperStore":
    from controller.store.zookeeper import ZooKeeperStore  # kazoo is loaded only if it is used

    timeouts = config.zookeeper_session_timeout_ms, config.zookeeper_connection_timeout_ms
    return ZooKeeperStore(config.zookeeper_connect or "", *timeouts, config.digest)


def embedded_store(host: Host, path: str, on_failure: _OnFailure = None) -> ZnodeStore:
    return EmbeddedStore(SqliteFile(path, host.blocking, on_failure))


def store_file(host: Host, config: BrokerConfig) -> str:
    """Return the path of a standalone broker's store, in whichever log directory has it.

    A new one goes in the first directory. Raises DirectoryError after `klamm migrate`.
    """
    paths = [f"{directory}/{METADATA_FILE}" for directory in config.storage.directories]
    if any(host.disk.exists(f"{path}.migrated") for path in paths):
        raise DirectoryError("This broker has been migrated to ZooKeeper: set zookeeper.connect.")
    return next(filter(host.disk.exists, paths), paths[0])


async def refuse_to_start_beside_kafka(config: BrokerConfig) -> None:
    """Raise ConfigError if Kafka uses this ZooKeeper. Call it before anything is written there."""
    if not config.zookeeper_connect:
        return
    store = zookeeper_store(config)
    try:
        # Locking the znodes would shut Kafka out of them.
        await kafka_brokers.refuse(await store.connect_without_locking())
    finally:
        await store.close()
