"""Creates the registry's topic, and refuses one that could lose schemas."""

import logging

from client.admin.admin import Admin
from client.network.cluster import ClusterClient
from common.settings import ConfigError
from protocol.errors import Code, KafkaError

log = logging.getLogger(__name__)

_SETTINGS = {
    "cleanup.policy": "compact",
    "unclean.leader.election.enable": "false",
    "flush.messages": "1",  # writes are rare, and a lost one would let its id be given again
    "max.message.bytes": str(4 << 20),  # the largest schema, with JSON's escapes
}


async def create_topic(cluster: ClusterClient, topic: str, replicas: int, exactly: bool) -> None:
    """Create the topic unless it exists. Raises KafkaError or OSError after one attempt.

    If there are fewer brokers than `replicas`, that is an error only with `exactly`.
    """
    admin = Admin(cluster, 0)
    await cluster.refresh([topic])
    known = cluster.topics.get(topic)
    if known and known.error_code != Code.UNKNOWN_TOPIC_OR_PARTITION:
        return
    count = replicas if exactly else min(replicas, len(cluster.brokers))
    settings = _SETTINGS | {"min.insync.replicas": "2" if count >= 3 else "1"}
    if await admin.create_topic(topic, 1, count, settings) and count < replicas:
        log.warning(
            "The topic %s has %d of %d replicas, for lack of brokers", topic, count, replicas
        )


async def check_topic(cluster: ClusterClient, topic: str) -> None:
    """Raise ConfigError for a topic that is unfit, or KafkaError or OSError after one attempt."""
    await cluster.refresh([topic])
    if (count := await cluster.partition_count(topic)) > 1:
        raise ConfigError(
            f"The topic {topic} has {count} partitions, which keep no order among the schemas. "
            "It must have one."
        )
    if not (settings := (await Admin(cluster, 0).describe_configs([topic])).get(topic)):
        raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)  # this broker has yet to hear of it
    policy = next(setting.value for setting in settings if setting.name == "cleanup.policy")
    if policy != "compact":
        raise ConfigError(
            f"The topic {topic} has cleanup.policy={policy}, so retention would delete schemas. "
            "Set cleanup.policy=compact on it."
        )
