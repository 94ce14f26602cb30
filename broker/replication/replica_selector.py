"""Fetching from a follower (KIP-392): which replica a consumer is sent to, and when it is served.

A leader answers a consumer that names its rack with the id of a replica in that rack, in place of
records. The consumer then reads from that replica until it is refused, or its metadata grows old.
Kafka's class is RackAwareReplicaSelector.
"""

from broker.cluster.metadata_cache import MetadataCache
from broker.network.request_context import RequestContext
from broker.replication.partition import Partition
from common.settings import Setting, Settings, one_of
from controller.metadata.cluster import NO_LEADER
from protocol.errors import Code, KafkaError

RACK_AWARE = "org.apache.kafka.common.replica.RackAwareReplicaSelector"


class ReplicaSelectorConfig(Settings):
    selector = Setting(
        "replica.selector.class",
        lambda text: one_of(text, [RACK_AWARE]) if text else None,
        None,
        f"`{RACK_AWARE}` sends consumers to a replica in their `client.rack`.",
    )


def preferred_replica(
    partition: Partition, offset: int, rack: str, metadata: MetadataCache, context: RequestContext
) -> int:
    """Choose the most advanced in-sync follower in a rack that has the offset. -1 is the leader."""

    def is_near(broker_id: int) -> bool:
        broker = metadata.brokers.get(broker_id)
        return bool(broker and broker.rack == rack and metadata.address(broker_id, context))

    if is_near(metadata.broker_id):
        return -1
    ends = {
        replica: follower.end_offset
        for replica, follower in partition.isr.followers.items()
        if replica in partition.isr.members
        and follower.start_offset <= offset <= follower.end_offset
        and is_near(replica)
    }
    return max(ends, key=ends.__getitem__, default=-1)


def check_readable(partition: Partition, metadata: MetadataCache, leader_epoch: int) -> None:
    """Raise KafkaError unless this broker leads the partition or is in its ISR.

    A follower that has left the ISR sends its consumers back, so that they do not lag with it.
    """
    partition.check_epoch(leader_epoch)
    if partition.is_leader:
        return
    seen = metadata.find(*partition.name)
    if partition.state.leader == NO_LEADER or not seen or metadata.broker_id not in seen.isr:
        raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
