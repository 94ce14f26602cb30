"""Recognises Apache Kafka's brokers among those that are registered in ZooKeeper.

klamm and Kafka use the same znodes, so that one can take over from the other. But their brokers
cannot work together: klamm's controller and brokers rely on requests that Kafka's do not know. So
a klamm broker does not register while a Kafka broker is registered. If a Kafka broker registers
later, the cluster carries on as if that broker were down, and does not let it be the controller.
"""

import asyncio
from collections.abc import Sequence

from common.settings import ConfigError
from controller.store import StoreSession, znodes
from controller.store.bulk import read_children
from controller.store.operations import Znode


def is_kafka(registration: Znode) -> bool:
    """Whether a registration is Kafka's. Every version of klamm adds a field to its own."""
    return "intact_epoch" not in znodes.load(registration)


async def registered(session: StoreSession, watch: asyncio.Event | None = None) -> list[int]:
    """Return the ids of the Kafka brokers that are registered."""
    found = await read_children(session, znodes.BROKERS, watch)
    return sorted(int(name) for name, node in found if is_kafka(node))


async def is_controller(session: StoreSession, controller: Znode) -> bool:
    """Whether the znode /controller, which is given, belongs to a Kafka broker."""
    broker_id = znodes.load(controller)["brokerid"]
    [registration] = await session.get([znodes.broker_path(broker_id)])
    return bool(registration and registration.owner == controller.owner and is_kafka(registration))


async def refuse(session: StoreSession) -> None:
    """Raise ConfigError if Apache Kafka is using this ZooKeeper. Nothing is written."""
    await session.catch_up()
    [controller] = await session.get([znodes.CONTROLLER])
    if controller and znodes.load(controller).get("kraftControllerEpoch", -1) >= 0:
        raise ConfigError(
            "The Apache Kafka cluster in this ZooKeeper is migrating to KRaft or has done so, and "
            "its znodes may be out of date. Start klamm on a new chroot and with empty log.dirs, "
            "and copy the topics with `klamm mirror`."
        )
    if broker_ids := await registered(session):
        raise ConfigError(
            f"{describe(broker_ids)} To move this cluster to klamm, stop every Kafka broker "
            "first; one that was killed stays registered until its zookeeper.session.timeout.ms "
            "has passed. For a separate cluster, give zookeeper.connect another chroot. "
            "See docs/manual/moving.md."
        )


def describe(broker_ids: Sequence[int]) -> str:
    """Return a sentence which says that these Kafka brokers are in the way."""
    ids = ", ".join(map(str, broker_ids))
    brokers = f"brokers {ids} are" if len(broker_ids) > 1 else f"broker {ids} is"
    return (
        f"Apache Kafka's {brokers} registered in ZooKeeper, and klamm cannot share a cluster "
        "with Kafka."
    )
