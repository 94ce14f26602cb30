"""Works out who a starting broker is: its cluster id and its broker id.

The log directories name their owner in meta.properties, and the store names its cluster. The two
must agree before a log is loaded, or the broker would serve one cluster's records as another's.
Kafka makes this check in `KafkaServer.startup`.
"""

from broker.cluster import lost_logs, standalone
from broker.config.broker_config import BrokerConfig
from controller.metadata import bootstrap
from controller.store import StoreSession
from host import Host
from protocol.names import uuid_text
from storage.config import LogConfig, log_defaults
from storage.directories.meta_properties import MetaProperties
from storage.errors import DirectoryError
from storage.log_manager import LogManager


async def join_cluster(
    host: Host,
    config: BrokerConfig,
    session: StoreSession,
    logs: LogManager,
    owner: MetaProperties | None,
    accept_lost_logs: bool,
) -> MetaProperties:
    """Claim and load the logs of a cluster's broker, and return its ids. Raises DirectoryError.

    `owner` is whom the directories name. A broker with empty directories creates the cluster if the
    store has none.
    """
    await standalone.check_never_alone(host, config, logs)
    cluster_id = await bootstrap.read_cluster_id(session)
    is_foreign = owner is not None and owner.cluster_id != cluster_id
    if is_foreign or (logs.directories.holds_partitions and not cluster_id):
        raise _not_its_cluster(config, owner, cluster_id)
    await bootstrap.create_top_level_paths(session)
    if not cluster_id:
        cluster_id = await bootstrap.create_cluster_id(session, uuid_text(host.new_uuid()))
    identity = MetaProperties(cluster_id, await _broker_id(config, session, owner))
    await _claim(session, logs, identity, owner, accept_lost_logs)
    standalone.unmark(host, logs)
    await logs.load(LogConfig(log_defaults(config.given)))
    return identity


async def run_alone(
    host: Host,
    config: BrokerConfig,
    session: StoreSession,
    logs: LogManager,
    owner: MetaProperties | None,
    accept_lost_logs: bool,
    *,
    adopt: bool,
) -> MetaProperties:
    """Claim and load the logs of a standalone broker, and return its ids. Raises DirectoryError.

    With `adopt`, a store that holds no cluster takes over the logs that the directories hold. If
    they were another cluster's they get a new cluster id, so that it can never take them back.
    """
    cluster_id = await bootstrap.read_cluster_id(session)
    if not cluster_id and logs.directories.holds_partitions and not adopt:
        raise standalone.needs_adoption(logs, owner)
    await bootstrap.create_top_level_paths(session)
    broker_id = await _broker_id(config, session, owner)
    if owner and not cluster_id and adopt and not logs.directories.holding(standalone.MARK_FILE):
        logs.directories.check_owner(MetaProperties(owner.cluster_id, broker_id))
        logs.directories.disown()
        owner = MetaProperties(uuid_text(host.new_uuid()), broker_id)
    identity = MetaProperties(cluster_id or _claimed_cluster(host, owner), broker_id)
    lost = [] if cluster_id else list(logs.directories.inventory.losses())
    await _claim(session, logs, identity, owner, accept_lost_logs, adopting=not cluster_id)
    standalone.mark(host, logs)
    await logs.load(LogConfig(log_defaults(config.given)))
    if not cluster_id:
        if logs.all():
            bootstrap.assign_topic_ids(host, logs.all())
            await bootstrap.adopt(session, broker_id, logs.all(), lost, logs.highest_producer_id())
        await bootstrap.create_cluster_id(session, identity.cluster_id)
    return identity


async def _claim(
    session: StoreSession,
    logs: LogManager,
    identity: MetaProperties,
    owner: MetaProperties | None,
    accept_lost_logs: bool,
    adopting: bool = False,
) -> None:
    """Check that the directories are this broker's and are whole, and write its ids there.

    These are the first writes, so a full disk ends the start before any log is read.
    """
    logs.directories.check_owner(identity)
    generation = await lost_logs.check(
        session,
        logs,
        identity.broker_id,
        is_empty=owner is None,
        adopting=adopting,
        accept=accept_lost_logs,
    )
    logs.directories.claim(identity)
    await logs.directories.inventory.advance(above=generation)
    if not logs.directories.any_online:
        raise logs.directories.failure("Cannot start")


async def _broker_id(
    config: BrokerConfig, session: StoreSession, owner: MetaProperties | None
) -> int:
    """Return the configured broker id, or else the directories', or else a new one."""
    if config.broker_id >= 0:
        return config.broker_id
    if owner:
        return owner.broker_id
    return await bootstrap.generate_broker_id(session, config.reserved_broker_max_id)


def _not_its_cluster(
    config: BrokerConfig, owner: MetaProperties | None, cluster_id: str | None
) -> DirectoryError:
    content = f"belongs to {owner}" if owner else "holds partitions"
    found = f"the cluster {cluster_id}" if cluster_id else "no cluster"
    return DirectoryError(
        f"{','.join(config.storage.directories)} {content}, but ZooKeeper holds {found}. Check "
        "zookeeper.connect, with its chroot, and log.dirs. If ZooKeeper has lost its data, stop "
        "every broker and rebuild the cluster from their directories with `klamm recover` "
        "(or `klamm cluster --recover`)."
    )


def _claimed_cluster(host: Host, owner: MetaProperties | None) -> str:
    """Return the cluster id that the directories name, or a new one if they name none."""
    return owner.cluster_id if owner else uuid_text(host.new_uuid())
