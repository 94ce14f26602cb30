"""Settles who a starting broker is: its directories and the store must agree on that."""

from broker.config import BrokerConfig
from controller import founding
from controller.store import Session
from host import Host
from protocol.names import uuid_text
from protocol.wire import NO_UUID
from storage.config import LogConfig, log_defaults
from storage.errors import DirectoryError
from storage.logs import Identity, Logs


async def settle(
    host: Host,
    config: BrokerConfig,
    session: Session,
    logs: Logs,
    owner: Identity | None,
    *,
    adopt: bool,
) -> Identity:
    """Claim and load the logs, whose directories name `owner`. Raises DirectoryError.

    With `adopt`, a store that holds no cluster takes over the one that the directories hold.
    """
    cluster_id = await founding.read_cluster_id(session)
    if owner and not cluster_id and not adopt:
        raise DirectoryError(
            f"{config.storage.directories[0]} belongs to {owner}, but ZooKeeper holds no cluster: "
            "correct zookeeper.connect, or run `klamm migrate` if this was a standalone broker."
        )
    await founding.lay_out(session)
    if not cluster_id and not adopt:
        cluster_id = await founding.found(session, uuid_text(host.new_uuid()))
    broker_id = config.broker_id
    if broker_id < 0:
        above = config.reserved_broker_max_id
        broker_id = owner.broker_id if owner else await founding.generate_broker_id(session, above)
    identity = Identity(cluster_id or _claimed_cluster(host, owner), broker_id)
    logs.claim(identity)
    await logs.load(LogConfig(log_defaults(config.given)))
    if not cluster_id:
        if logs.all():
            _name_topics(host, logs)
            await founding.adopt(session, broker_id, logs.all(), logs.highest_producer_id())
        await founding.found(session, identity.cluster_id)
    return identity


def _claimed_cluster(host: Host, owner: Identity | None) -> str:
    """Partitions that were copied without their meta.properties found a new cluster."""
    return owner.cluster_id if owner else uuid_text(host.new_uuid())


def _name_topics(host: Host, logs: Logs) -> None:
    """Kafka gave topics no ids before 2.8."""
    ids = {held.partition.topic: held.topic_id for held in logs.all() if held.topic_id != NO_UUID}
    for held in logs.all():
        if held.topic_id == NO_UUID:
            held.assign_topic_id(ids.setdefault(held.partition.topic, host.new_uuid()))
