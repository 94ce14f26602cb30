"""The cluster as the controller has last described it to this broker."""

from collections.abc import Callable
from typing import NamedTuple

from broker.network.request_context import RequestContext
from controller.metadata.cluster import NO_LEADER, Broker, PartitionInfo
from host.network import Address
from protocol.messages.control_requests import (
    ALL_METADATA,
    DELETED,
    UpdateMetadataPartitionState,
    UpdateMetadataRequest,
)


class CachedTopic(NamedTuple):
    id: bytes
    partitions: dict[int, PartitionInfo]


class MetadataCache:
    def __init__(
        self, cluster_id: str, broker_id: int, advertised_as_reached: frozenset[str]
    ) -> None:
        """On the listeners named, this broker gives each client the address that it reached."""
        self.cluster_id = cluster_id
        self.broker_id = broker_id
        self.controller_id = NO_LEADER
        self.brokers: dict[int, Broker] = {}
        self.topics: dict[str, CachedTopic] = {}
        self.awaited: list[str] = []  # topics that this broker has yet to create at its start
        self.names: dict[bytes, str] = {}  # by topic id
        self.topics_version = 0  # rises when a topic or a partition comes or goes
        self.on_topics_deleted: list[Callable[[list[str]], None]] = []
        self.on_update: list[Callable[[], None]] = []
        self.advertised_as_reached = advertised_as_reached

    def find(self, topic: str, partition: int) -> PartitionInfo | None:
        view = self.topics.get(topic)
        return view.partitions.get(partition) if view else None

    def has_partition(self, topic: str, partition: int) -> bool:
        return self.find(topic, partition) is not None

    def address(self, broker_id: int, context: RequestContext) -> Address | None:
        """Where the maker of a call can reach a broker."""
        if broker_id == self.broker_id and context.listener in self.advertised_as_reached:
            return context.local
        broker = self.brokers.get(broker_id)
        return broker.endpoints.get(context.listener) if broker else None

    def update(self, request: UpdateMetadataRequest) -> dict[str, bytes]:
        """Returns the topics that have been deleted, with their ids."""
        self.controller_id = request.controller_id
        self.brokers = {
            live.id_: Broker(
                live.id_, {e.listener: Address(e.host, e.port) for e in live.endpoints}, live.rack
            )
            for live in request.live_brokers
        }
        gone = {}
        if request.type_ == ALL_METADATA:
            listed = {topic.topic_id for topic in request.topic_states}
            gone = {name: view.id for name, view in self.topics.items() if view.id not in listed}
        present = []
        for topic in request.topic_states:
            view = self.topics.get(topic.topic_name)
            deleted = any(state.leader == DELETED for state in topic.partition_states)
            if view and deleted == (view.id == topic.topic_id):  # deleted, or made anew
                gone[topic.topic_name] = view.id
            if not deleted:
                present.append(topic)
        for name, topic_id in gone.items():
            del self.topics[name], self.names[topic_id]
        for topic in present:
            self.names[topic.topic_id] = topic.topic_name
            view = self.topics.setdefault(topic.topic_name, CachedTopic(topic.topic_id, {}))
            for state in topic.partition_states:
                known = view.partitions.get(state.partition_index)
                self.topics_version += not known
                if not known or known.partition_epoch <= state.zk_version:
                    view.partitions[state.partition_index] = _cached(state)
        if gone:
            self.topics_version += 1
            for listener in self.on_topics_deleted:
                listener(list(gone))
        for observer in self.on_update:
            observer()
        return gone


def _cached(state: UpdateMetadataPartitionState) -> PartitionInfo:
    return PartitionInfo(
        state.partition_index,
        state.leader,
        state.leader_epoch,
        state.zk_version,
        tuple(state.isr),
        tuple(state.replicas),
        tuple(state.offline_replicas),
    )
