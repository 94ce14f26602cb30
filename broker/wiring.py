"""The wiring: makes a broker's parts, and gives each the few others that it uses.

Read it as the map of a broker. It corresponds to the first half of Kafka's `KafkaServer.startup`.
`broker/node.py` starts and stops the parts, and `broker/api_table.py` gives them to the handlers.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

from broker.cluster.auto_topic_creation import AutoTopicCreationManager
from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.cluster.producer_ids import ProducerIdManager
from broker.cluster.registration import BrokerRegistration
from broker.config.broker_config import BrokerConfig
from broker.coordinators.groups.config import GroupConfigManager
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.transactions.coordinator import TransactionCoordinator
from broker.coordinators.transactions.markers import TransactionMarkerChannel
from broker.coordinators.transactions.verification import TransactionVerifier
from broker.handlers.records.early_checks import EarlyChecks
from broker.handlers.records.joint_produce import JointProduceHandler
from broker.handlers.records.produce import ProduceHandler
from broker.handlers.records.schema_validation import RegisteredSchemas, SchemaValidator
from broker.network.dispatch import Dispatch
from broker.replication.alter_partition_manager import AlterPartitionManager
from broker.replication.damaged_replicas import DamagedReplicas
from broker.replication.fetch_session import FetchSessionCache
from broker.replication.fetcher import ReplicaFetcher
from broker.replication.fetcher_manager import ReplicaFetcherManager
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.replication.throttle import ReplicationThrottle
from broker.security.acl.authorizer import Authorizer
from client.network.login import Security
from controller.controller_election import ControllerElection
from controller.metadata.acl_store import AclStore
from controller.metadata.cluster import Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.recovery.keeper import CopyKeeper
from host import Host
from storage.directories.meta_properties import MetaProperties
from storage.log_manager import LogManager
from storage.producer_state.accounts import PrincipalAccounts

if TYPE_CHECKING:
    from broker.coordinators.groups.share.service import ShareGroupService
    from broker.network.request_context import RequestContext
    from broker.share.manager import SharePartitionManager
    from broker.share.persister import Persister
    from host.http import HttpRequest

# Answers a route of the schema registry in this process, for a user. Raises HttpError.
LocalRegistry: TypeAlias = Callable[["HttpRequest", "RequestContext"], Awaitable[object]]


class Wiring:
    """All the parts of one broker. Making them starts nothing."""

    def __init__(
        self,
        host: Host,
        config: BrokerConfig,
        logs: LogManager,
        cluster_id: str,
        broker: Broker,
        peer_security: Security | None,
        open_schemas: Callable[[], RegisteredSchemas],
    ) -> None:
        self.open_schemas = open_schemas
        self.registry: LocalRegistry | None = None
        self.host = host
        self.config = config
        self.logs = logs
        self.ready = asyncio.Event()  # set once the controller has told it about the cluster
        self.dispatch = Dispatch(self.ready)
        self.authorizer = Authorizer(config.acls, host.clock)
        self._wire_cluster(cluster_id, broker, peer_security)
        self._wire_replication(broker.id)
        self._wire_coordinators()
        self._wire_produce()

    def attach_registry(self, registry: LocalRegistry) -> None:
        """Let the console read the schema registry that runs beside this broker."""
        self.registry = registry

    def _wire_cluster(self, cluster_id: str, broker: Broker, security: Security | None) -> None:
        """Make the parts by which the broker knows the cluster, and takes its place in it."""
        host, config = self.host, self.config
        self.metadata = MetadataCache(cluster_id, broker.id, config.advertised_as_reached)
        listener = config.inter_broker_listener
        self.peers = Peers(host, self.metadata, self.dispatch, listener, security)
        self.settings = DynamicConfigManager(broker.id, config.given)
        self.acls = AclStore(self.authorizer.update_in_slices, self.settings)
        self.copy_keeper = None
        if config.zookeeper_connect:
            owner = MetaProperties(cluster_id, broker.id)
            self.copy_keeper = CopyKeeper(
                host, owner, self.logs, self.metadata.topics, locked=config.digest.set_acl
            )
        self.registration = BrokerRegistration(host, broker, self.ready, self.copy_keeper)
        self.election = ControllerElection(
            host, broker.id, config.controller, self.settings, self.peers.link
        )
        self.auto_create = AutoTopicCreationManager(config, self.peers, host.clock)
        self.producer_ids = ProducerIdManager(self.peers, self.registration)
        most_ids = config.storage.producer_ids_per_principal
        self.producer_accounts = PrincipalAccounts(host.clock, most_ids)

    def _wire_replication(self, broker_id: int) -> None:
        """Make the parts that hold this broker's replicas, as leaders and as followers."""
        host, config, metadata = self.host, self.config, self.metadata
        peers, registration = self.peers, self.registration

        self.alter_partition_manager = AlterPartitionManager(peers, registration)
        self.fetch_sessions = FetchSessionCache(
            host, config.fetch_session_slots, config.limits.fetch_session_bytes
        )
        self.leader_throttle = ReplicationThrottle("leader", broker_id, self.settings, host.clock)
        throttle = ReplicationThrottle("follower", broker_id, self.settings, host.clock)
        new_fetcher = partial(ReplicaFetcher, host, config, metadata, peers, registration, throttle)
        self.replicas = ReplicaManager(
            host,
            self.logs,
            metadata,
            self.settings,
            registration,
            ReplicaFetcherManager(new_fetcher),
            DamagedReplicas(host.tasks, self.alter_partition_manager, registration),
            partial(Partition, host, broker_id, self.alter_partition_manager.add),
        )

    def _wire_coordinators(self) -> None:
        """Make the coordinators. Each is idle until the broker leads a partition of its topic."""
        host, config, replicas, metadata = self.host, self.config, self.replicas, self.metadata
        self.group_configs = GroupConfigManager(config.groups, self.settings.groups)
        self.groups = GroupCoordinator(host, self.group_configs, replicas, metadata)
        self.markers = TransactionMarkerChannel(
            host, replicas, metadata, self.peers, self.groups.runtime.replay_marker
        )
        self.transactions = TransactionCoordinator(
            host, config.transactions, replicas, metadata, self.markers, self.producer_ids
        )
        self.verifier = TransactionVerifier(host.tasks, metadata, self.peers, self.transactions)

    def _wire_produce(self) -> None:
        """Make the handlers of Produce. All others are made in `broker/api_table.py`."""
        clock, max_unpacked_bytes = self.host.clock, self.config.limits.max_decompressed_bytes
        self.produce = ProduceHandler(
            self.replicas,
            self.metadata,
            self.verifier,
            self.authorizer,
            self.producer_accounts,
            clock,
            max_unpacked_bytes,
            self.logs.cleaner.throttle,
            SchemaValidator(self.open_schemas, clock, max_unpacked_bytes),
        )
        self.joint_produce = JointProduceHandler(self.produce)
        self.early_checks = EarlyChecks(self.produce, self.host)

    # Share groups. Their code is loaded at its first use, since most brokers have none.

    @cached_property
    def persister(self) -> "Persister":
        from broker.share.persister import Persister

        return Persister(self.host.clock, self.metadata, self.peers, self.auto_create)

    @cached_property
    def share_groups(self) -> "ShareGroupService":
        from broker.coordinators.groups.share.service import ShareGroupService

        return ShareGroupService(self.host, self.groups, self.persister)

    @cached_property
    def share_partitions(self) -> "SharePartitionManager":
        from broker.share.dead_letters import DeadLetterWriter
        from broker.share.manager import SharePartitionManager

        host, metadata, config_of = self.host, self.metadata, self.group_configs.of
        dead_letters = DeadLetterWriter(
            host, metadata, self.peers, self.settings, config_of, self.config.share
        )
        return SharePartitionManager(
            host, self.replicas, metadata, self.persister, config_of, dead_letters
        )
