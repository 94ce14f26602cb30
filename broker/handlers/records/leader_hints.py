"""Tells a client that asked the wrong broker who the leader is now (KIP-951).

That saves the client a Metadata request before it retries a Produce or a Fetch.
"""

from dataclasses import dataclass

from broker.cluster.metadata_cache import MetadataCache
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from protocol.messages.produce import LeaderIdAndEpoch, NodeEndpoint


@dataclass(eq=False, repr=False)
class LeaderHints:
    """Finds the leaders for one response, and gathers their addresses in `endpoints`."""

    context: RequestContext
    metadata: MetadataCache
    replicas: ReplicaManager

    def __post_init__(self) -> None:
        self._endpoints: dict[int, NodeEndpoint] = {}

    @property
    def endpoints(self) -> list[NodeEndpoint]:
        return list(self._endpoints.values())

    def leader(self, topic: str, index: int) -> LeaderIdAndEpoch | None:
        """Return the leader of the newest epoch known here, if the client can reach it."""
        known = [(-1, -1)]
        if state := self.metadata.find(topic, index):
            known.append((state.leader_epoch, state.leader))
        if replica := self.replicas.partitions.get((topic, index)):
            known.append((replica.leader_epoch, replica.state.leader))
        epoch, leader = max(known)
        broker = self.metadata.brokers.get(leader)
        if not broker or not (address := self.metadata.address(leader, self.context)):
            return None
        self._endpoints[leader] = NodeEndpoint(
            node_id=leader, host=address.host, port=address.port, rack=broker.rack
        )
        return LeaderIdAndEpoch(leader_id=leader, leader_epoch=epoch)
