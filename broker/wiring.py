"""Makes a broker's parts and connects them. Only `node` and `routes` see them all."""

import asyncio
from functools import cached_property, partial
from typing import TYPE_CHECKING

from broker.cluster.auto_topic_creation import AutoTopicCreationManager
from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.cluster.producer_ids import ProducerIdManager
from broker.cluster.registration import BrokerRegistration
from broker.config.broker_config import BrokerConfig
from broker.network.dispatch import Dispatch
from broker.replication.alter_partition_manager import AlterPartitionManager
from broker.replication.fetcher_manager import ReplicaFetcherManager
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.replication.roles import Roles
from broker.replication.throttle import ReplicationThrottle
from broker.security.acl.authorizer import Authorizer
from controller.controller_election import ControllerElection
from controller.metadata.cluster import Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.recovery.keeper import CopyKeeper
from host import Host
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from storage.directories.meta_properties import MetaProperties
from storage.log_manager import LogManager

if TYPE_CHECKING:
    from broker.coordinators.groups.coordinator import GroupCoordinator
    from broker.coordinators.transactions.coordinator import TransactionCoordinator
    from broker.coordinators.transactions.markers import TransactionMarkerChannel
    from broker.coordinators.transactions.verification import TransactionVerifier
    from broker.replication.fetcher import ReplicaFetcher
    from client.network.login import Security
    from controller.metadata.acl_store import AclStore


class Wiring:
    def __init__(
        self,
        host: Host,
        config: BrokerConfig,
        logs: LogManager,
        cluster_id: str,
        broker: Broker,
        security: "Security | None" = None,
    ) -> None:
        self.host = host
        self.config = config
        self.logs = logs
        self.ready = asyncio.Event()
        self.dispatch = Dispatch(self.ready)
        self.metadata = MetadataCache(cluster_id, broker.id, config.advertised_as_reached)
        self.peers = Peers(
            host, self.metadata, self.dispatch, config.inter_broker_listener, security
        )
        self.settings = DynamicConfigManager(broker.id, config.given)
        self.authorizer = Authorizer(config.acls, host.clock)
        self.copy_keeper = None
        if config.zookeeper_connect:
            owner = MetaProperties(cluster_id, broker.id)
            self.copy_keeper = CopyKeeper(host, owner, logs, self.metadata.topics)
        self.registration = BrokerRegistration(host, broker, self.ready, self.copy_keeper)
        self.election = ControllerElection(
            host, broker.id, config.controller, self.settings, self.peers.link
        )
        self.auto_create = AutoTopicCreationManager(config, self.peers, host.clock)
        self.producer_ids = ProducerIdManager(self.peers, self.registration)
        self.replicas = ReplicaManager(logs, self.metadata, self.registration.is_current)
        self.alter_partition_manager = AlterPartitionManager(self.peers, self.registration)
        self.leader_throttle = ReplicationThrottle("leader", broker.id, self.settings, host.clock)
        self._follower_throttle = ReplicationThrottle(
            "follower", broker.id, self.settings, host.clock
        )
        self.roles = Roles(
            self.replicas,
            logs,
            self.metadata,
            self.settings,
            self.registration,
            self.peers,
            ReplicaFetcherManager(self._new_fetcher),
            partial(Partition, host, broker.id, self.alter_partition_manager.add),
        )
        # A coordinator is made when it is first needed, and then observes its topic itself.
        self.replicas.observe(OFFSETS_TOPIC, lambda _: self.groups, lambda _: None)
        self.replicas.observe(TRANSACTIONS_TOPIC, lambda _: self.transactions, lambda _: None)

    @cached_property
    def groups(self) -> "GroupCoordinator":
        from broker.coordinators.groups.coordinator import GroupCoordinator

        return GroupCoordinator(self.host, self.config.groups, self.replicas, self.metadata)

    @cached_property
    def transactions(self) -> "TransactionCoordinator":
        from broker.coordinators.transactions.coordinator import TransactionCoordinator

        config = self.config.transactions
        return TransactionCoordinator(self.host, config, self.replicas, self.metadata, self.markers)

    @cached_property
    def acls(self) -> "AclStore":
        from controller.metadata.acl_store import AclStore

        return AclStore(self.authorizer.update, self.settings)

    @cached_property
    def markers(self) -> "TransactionMarkerChannel":
        from broker.coordinators.transactions.markers import TransactionMarkerChannel

        end_offset_commits = self.groups.runtime.replay_marker
        return TransactionMarkerChannel(
            self.host, self.replicas, self.metadata, self.peers, end_offset_commits
        )

    @cached_property
    def verifier(self) -> "TransactionVerifier":
        from broker.coordinators.transactions.verification import TransactionVerifier

        return TransactionVerifier(self.host.tasks, self.metadata, self.peers, self.transactions)

    def _new_fetcher(self, source: int) -> "ReplicaFetcher":
        from broker.replication.fetcher import ReplicaFetcher

        throttle = self._follower_throttle
        return ReplicaFetcher(
            self.host, self.config, self.metadata, self.peers, self.registration, throttle, source
        )
