"""Reading from a follower: which replica a consumer is sent to, and when a follower serves it.

The leader answers a consumer that names its rack with the id of a replica there, in place of
records. The consumer then reads from that one until it is refused, or its metadata grows old.
"""

from broker.cluster.metadata_cache import MetadataCache
from broker.network.request_context import RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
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
    """The most advanced in-sync follower in the rack that has the offset, or -1 for the leader."""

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


def readable(
    replicas: ReplicaManager, metadata: MetadataCache, topic: str, index: int, leader_epoch: int
) -> Partition:
    """The partition, if this broker leads it or follows in sync. Raises KafkaError.

    A follower that has dropped out sends its consumers back, rather than let them lag with it.
    """
    partition = replicas.replica(topic, index)
    partition.check_epoch(leader_epoch)
    if partition.is_leader:
        return partition
    seen = metadata.find(topic, index)
    if partition.state.leader == NO_LEADER or not seen or metadata.broker_id not in seen.isr:
        raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
    return partition
