"""Which handler serves which API, and the parts that each is given.

A family's modules are imported at its first request, so a broker starts without them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from broker.network.request_context import Handler
from protocol import apis

if TYPE_CHECKING:
    from broker.wiring import Wiring


def route(wiring: "Wiring") -> None:
    _records(wiring)
    _cluster(wiring)
    _administration(wiring)
    _logins(wiring)
    _groups(wiring)
    _transactions(wiring)


def _records(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.PRODUCE)
    def produce() -> Sequence[Handler]:
        from broker.handlers.records.produce import ProduceHandler

        handler = ProduceHandler(
            wiring.replicas,
            wiring.metadata,
            lambda: wiring.verifier,
            wiring.authorizer,
            wiring.host.clock,
            wiring.config.limits.max_decompressed_bytes,
        )
        return [handler.handle]

    @serve(apis.FETCH)
    def fetch() -> Sequence[Handler]:
        from broker.handlers.records.fetch import FetchHandler
        from broker.replication.fetch_session import FetchSessionCache

        config, host = wiring.config, wiring.host
        sessions = FetchSessionCache(
            host, config.fetch_session_slots, config.limits.fetch_session_bytes
        )
        throttle = wiring.leader_throttle
        handler = FetchHandler(
            host.tasks,
            wiring.replicas,
            wiring.metadata,
            sessions,
            throttle,
            config.fetch_max_bytes,
            wiring.authorizer,
            followers_serve=config.follower_reads.selector is not None,
        )
        return [handler.handle]

    @serve(apis.LIST_OFFSETS, apis.OFFSET_FOR_LEADER_EPOCH)
    def log_offsets() -> Sequence[Handler]:
        from broker.handlers.records.list_offsets import ListOffsetsHandler
        from broker.handlers.records.offset_for_leader_epoch import OffsetForLeaderEpochHandler

        parts_used = wiring.replicas, wiring.authorizer
        return ListOffsetsHandler(*parts_used).handle, OffsetForLeaderEpochHandler(
            *parts_used
        ).handle

    @serve(apis.INIT_PRODUCER_ID)
    def init_producer_id() -> Sequence[Handler]:
        from broker.handlers.transactions.init_producer_id import InitProducerIdHandler

        return [
            InitProducerIdHandler(
                wiring.transactions, wiring.producer_ids, wiring.authorizer
            ).handle
        ]


def _cluster(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.METADATA, apis.DESCRIBE_CLUSTER)
    def metadata() -> Sequence[Handler]:
        from broker.handlers.admin.metadata import MetadataHandler

        handler = MetadataHandler(
            wiring.metadata, wiring.auto_create, wiring.authorizer, wiring.host.tasks
        )
        return handler.metadata, handler.describe_cluster

    @serve(apis.FIND_COORDINATOR)
    def find_coordinator() -> Sequence[Handler]:
        from broker.handlers.groups.find_coordinator import FindCoordinatorHandler

        return [
            FindCoordinatorHandler(wiring.metadata, wiring.auto_create, wiring.authorizer).handle
        ]

    @serve(apis.UPDATE_METADATA, apis.LEADER_AND_ISR, apis.STOP_REPLICA)
    def roles() -> Sequence[Handler]:
        from broker.handlers.controller.leader_and_isr import FromController

        handler = FromController(wiring.roles, wiring.authorizer)
        return handler.update_metadata, handler.leader_and_isr, handler.stop_replica

    @serve(apis.ALTER_PARTITION, apis.CONTROLLED_SHUTDOWN, apis.ALLOCATE_PRODUCER_IDS)
    def controller() -> Sequence[Handler]:
        from broker.handlers.controller.alter_partition import ForBrokers

        handler = ForBrokers(wiring.election, wiring.authorizer)
        return handler.alter_partition, handler.controlled_shutdown, handler.allocate_producer_ids


def _administration(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.CREATE_TOPICS, apis.CREATE_PARTITIONS, apis.DELETE_TOPICS)
    def topics() -> Sequence[Handler]:
        from broker.handlers.admin.topics import TopicsHandler

        handler = TopicsHandler(wiring.election, wiring.settings, wiring.authorizer)
        return handler.create, handler.grow, handler.delete

    @serve(apis.DESCRIBE_CONFIGS, apis.ALTER_CONFIGS, apis.INCREMENTAL_ALTER_CONFIGS)
    def configs() -> Sequence[Handler]:
        from broker.handlers.admin.configs import ConfigsHandler

        handler = ConfigsHandler(wiring.settings, wiring.config, wiring.metadata, wiring.authorizer)
        return handler.describe, handler.replace, handler.edit

    @serve(apis.DESCRIBE_CLIENT_QUOTAS, apis.ALTER_CLIENT_QUOTAS)
    def quotas() -> Sequence[Handler]:
        from broker.handlers.admin.client_quotas import ClientQuotasHandler

        handler = ClientQuotasHandler(wiring.settings, wiring.authorizer)
        return handler.describe, handler.alter

    @serve(apis.DELETE_RECORDS, apis.DESCRIBE_LOG_DIRS, apis.ALTER_REPLICA_LOG_DIRS)
    def log_admin() -> Sequence[Handler]:
        from broker.handlers.admin.log_dirs import LogDirsHandler

        handler = LogDirsHandler(wiring.replicas, wiring.logs, wiring.authorizer)
        return handler.delete_records, handler.describe_directories, handler.move

    @serve(
        apis.ELECT_LEADERS, apis.ALTER_PARTITION_REASSIGNMENTS, apis.LIST_PARTITION_REASSIGNMENTS
    )
    def leadership() -> Sequence[Handler]:
        from broker.handlers.admin.reassignments import ReassignmentsHandler

        handler = ReassignmentsHandler(wiring.election, wiring.authorizer)
        return handler.elect, handler.reassign, handler.list_reassignments

    @serve(apis.DESCRIBE_ACLS, apis.CREATE_ACLS, apis.DELETE_ACLS)
    def acls() -> Sequence[Handler]:
        from broker.handlers.admin.acls import AclsHandler

        handler = AclsHandler(wiring.authorizer, wiring.acls)
        return handler.describe, handler.create, handler.delete


def _logins(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.SASL_HANDSHAKE, apis.SASL_AUTHENTICATE)
    def sasl() -> Sequence[Handler]:
        from broker.handlers.admin.sasl import authenticate, handshake

        return handshake, authenticate

    @serve(apis.DESCRIBE_USER_SCRAM_CREDENTIALS, apis.ALTER_USER_SCRAM_CREDENTIALS)
    def scram_users() -> Sequence[Handler]:
        from broker.handlers.admin.user_scram_credentials import ScramCredentialsHandler

        handler = ScramCredentialsHandler(wiring.settings, wiring.authorizer)
        return handler.describe, handler.alter


def _groups(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.JOIN_GROUP, apis.SYNC_GROUP, apis.HEARTBEAT, apis.LEAVE_GROUP)
    def membership() -> Sequence[Handler]:
        from broker.handlers.groups.heartbeat import HeartbeatHandler
        from broker.handlers.groups.join_group import JoinGroupHandler
        from broker.handlers.groups.leave_group import LeaveGroupHandler
        from broker.handlers.groups.sync_group import SyncGroupHandler

        return [
            JoinGroupHandler(wiring.groups, wiring.authorizer).handle,
            SyncGroupHandler(wiring.groups, wiring.authorizer).handle,
            HeartbeatHandler(wiring.groups, wiring.authorizer).handle,
            LeaveGroupHandler(wiring.groups, wiring.authorizer).handle,
        ]

    @serve(apis.CONSUMER_GROUP_HEARTBEAT, apis.CONSUMER_GROUP_DESCRIBE)
    def consumer_groups() -> Sequence[Handler]:
        from broker.handlers.groups.consumer_group_describe import ConsumerGroupDescribeHandler
        from broker.handlers.groups.consumer_group_heartbeat import ConsumerGroupHeartbeatHandler

        return [
            ConsumerGroupHeartbeatHandler(wiring.groups, wiring.authorizer).handle,
            ConsumerGroupDescribeHandler(wiring.groups, wiring.authorizer).handle,
        ]

    @serve(apis.OFFSET_COMMIT, apis.OFFSET_FETCH, apis.OFFSET_DELETE)
    def offsets() -> Sequence[Handler]:
        from broker.handlers.groups.offset_commit import flush_before
        from broker.handlers.groups.offset_delete import OffsetDeleteHandler
        from broker.handlers.legacy.zookeeper_offsets import ZooKeeperOffsetsHandler

        delete = OffsetDeleteHandler(wiring.groups, wiring.authorizer)
        every_version = ZooKeeperOffsetsHandler(
            wiring.groups, wiring.settings, wiring.metadata, wiring.authorizer
        )
        commit = flush_before(every_version.commit, wiring.replicas, wiring.authorizer)
        return commit, every_version.fetch, delete.handle

    @serve(apis.LIST_GROUPS, apis.DESCRIBE_GROUPS, apis.DELETE_GROUPS)
    def admin() -> Sequence[Handler]:
        from broker.handlers.groups.delete_groups import DeleteGroupsHandler
        from broker.handlers.groups.describe_groups import DescribeGroupsHandler
        from broker.handlers.groups.list_groups import ListGroupsHandler

        return [
            ListGroupsHandler(wiring.groups, wiring.authorizer).handle,
            DescribeGroupsHandler(wiring.groups, wiring.authorizer).handle,
            DeleteGroupsHandler(wiring.groups, wiring.authorizer).handle,
        ]


def _transactions(wiring: "Wiring") -> None:
    serve = wiring.dispatch.serve

    @serve(apis.ADD_PARTITIONS_TO_TXN, apis.ADD_OFFSETS_TO_TXN, apis.END_TXN)
    def course() -> Sequence[Handler]:
        from broker.handlers.transactions.add_offsets_to_txn import AddOffsetsToTxnHandler
        from broker.handlers.transactions.add_partitions_to_txn import AddPartitionsToTxnHandler
        from broker.handlers.transactions.end_txn import EndTxnHandler

        return [
            AddPartitionsToTxnHandler(wiring.transactions, wiring.authorizer).handle,
            AddOffsetsToTxnHandler(
                wiring.transactions, wiring.config.offsets_partitions, wiring.authorizer
            ).handle,
            EndTxnHandler(wiring.transactions, wiring.authorizer).handle,
        ]

    @serve(apis.WRITE_TXN_MARKERS)
    def markers() -> Sequence[Handler]:
        from broker.handlers.transactions.write_txn_markers import WriteTxnMarkersHandler

        return [WriteTxnMarkersHandler(wiring.markers, wiring.authorizer).handle]

    @serve(apis.TXN_OFFSET_COMMIT)
    def offsets() -> Sequence[Handler]:
        from broker.handlers.groups.offset_commit import flush_before
        from broker.handlers.transactions.txn_offset_commit import TxnOffsetCommitHandler

        handler = TxnOffsetCommitHandler(wiring.groups, wiring.verifier, wiring.authorizer)
        return [flush_before(handler.handle, wiring.replicas, wiring.authorizer)]

    @serve(apis.DESCRIBE_PRODUCERS, apis.DESCRIBE_TRANSACTIONS, apis.LIST_TRANSACTIONS)
    def admin() -> Sequence[Handler]:
        from broker.handlers.transactions.describe_producers import DescribeProducersHandler
        from broker.handlers.transactions.describe_transactions import DescribeTransactionsHandler
        from broker.handlers.transactions.list_transactions import ListTransactionsHandler

        return [
            DescribeProducersHandler(wiring.replicas, wiring.authorizer).handle,
            DescribeTransactionsHandler(wiring.transactions, wiring.authorizer).handle,
            ListTransactionsHandler(wiring.transactions, wiring.authorizer).handle,
        ]
