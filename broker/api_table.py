"""The table from each API to its handler. It does the job of the `match` in Kafka's `KafkaApis`.

mypy checks each row: the handler must take that request, and must answer with the response that
the request declares. To serve another API, list it in `protocol/apis.py`, declare its messages,
write a handler and add a row here.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias, TypeVar

from broker.handlers import sasl
from broker.handlers.admin.acls import AclsHandler
from broker.handlers.admin.client_quotas import ClientQuotasHandler
from broker.handlers.admin.configs import ConfigsHandler
from broker.handlers.admin.elect_leaders import ElectLeadersHandler
from broker.handlers.admin.log_dirs import LogDirsHandler
from broker.handlers.admin.metadata import MetadataHandler
from broker.handlers.admin.reassignments import ReassignmentsHandler
from broker.handlers.admin.topics import TopicsHandler
from broker.handlers.admin.user_scram_credentials import ScramCredentialsHandler
from broker.handlers.controller.allocate_producer_ids import AllocateProducerIdsHandler
from broker.handlers.controller.alter_partition import AlterPartitionHandler
from broker.handlers.controller.controlled_shutdown import ControlledShutdownHandler
from broker.handlers.controller.fence import ControllerFence
from broker.handlers.controller.leader_and_isr import LeaderAndIsrHandler
from broker.handlers.controller.stop_replica import StopReplicaHandler
from broker.handlers.controller.update_metadata import UpdateMetadataHandler
from broker.handlers.groups.consumer_group_describe import ConsumerGroupDescribeHandler
from broker.handlers.groups.consumer_group_heartbeat import ConsumerGroupHeartbeatHandler
from broker.handlers.groups.delete_groups import DeleteGroupsHandler
from broker.handlers.groups.describe_groups import DescribeGroupsHandler
from broker.handlers.groups.find_coordinator import FindCoordinatorHandler
from broker.handlers.groups.heartbeat import HeartbeatHandler
from broker.handlers.groups.join_group import JoinGroupHandler
from broker.handlers.groups.leave_group import LeaveGroupHandler
from broker.handlers.groups.list_groups import ListGroupsHandler
from broker.handlers.groups.offset_commit import flush_before
from broker.handlers.groups.offset_delete import OffsetDeleteHandler
from broker.handlers.groups.sync_group import SyncGroupHandler
from broker.handlers.legacy.zookeeper_offsets import ZooKeeperOffsetsHandler
from broker.handlers.records.delete_records import DeleteRecordsHandler
from broker.handlers.records.fetch import FetchHandler
from broker.handlers.records.list_offsets import ListOffsetsHandler
from broker.handlers.records.offset_for_leader_epoch import OffsetForLeaderEpochHandler
from broker.handlers.records.produce import ProduceHandler
from broker.handlers.transactions.add_offsets_to_txn import AddOffsetsToTxnHandler
from broker.handlers.transactions.add_partitions_to_txn import AddPartitionsToTxnHandler
from broker.handlers.transactions.describe_producers import DescribeProducersHandler
from broker.handlers.transactions.describe_transactions import DescribeTransactionsHandler
from broker.handlers.transactions.end_txn import EndTxnHandler
from broker.handlers.transactions.init_producer_id import InitProducerIdHandler
from broker.handlers.transactions.list_transactions import ListTransactionsHandler
from broker.handlers.transactions.txn_offset_commit import TxnOffsetCommitHandler
from broker.handlers.transactions.write_txn_markers import WriteTxnMarkersHandler
from broker.network.request_context import DelayedResponse, Handler, RequestContext
from broker.wiring import Wiring
from protocol import apis
from protocol.messages.admin.acls import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest
from protocol.messages.admin.configs import (
    AlterConfigsRequest,
    DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
)
from protocol.messages.admin.leadership import (
    AlterPartitionReassignmentsRequest,
    ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
)
from protocol.messages.admin.log_admin import (
    AlterReplicaLogDirsRequest,
    DeleteRecordsRequest,
    DescribeLogDirsRequest,
)
from protocol.messages.admin.quotas import AlterClientQuotasRequest, DescribeClientQuotasRequest
from protocol.messages.admin.scram import (
    AlterUserScramCredentialsRequest,
    DescribeUserScramCredentialsRequest,
)
from protocol.messages.admin.topics import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
)
from protocol.messages.admin.transaction_admin import (
    DescribeProducersRequest,
    DescribeTransactionsRequest,
    ListTransactionsRequest,
)
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.messages.control_requests import (
    LeaderAndIsrRequest,
    StopReplicaRequest,
    UpdateMetadataRequest,
)
from protocol.messages.controller import AlterPartitionRequest, ControlledShutdownRequest
from protocol.messages.fetch import FetchRequest
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups.consumer_groups import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupHeartbeatRequest,
)
from protocol.messages.groups.group_admin import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from protocol.messages.groups.group_membership import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)
from protocol.messages.groups.group_offsets import (
    OffsetCommitRequest,
    OffsetDeleteRequest,
    OffsetFetchRequest,
    TxnOffsetCommitRequest,
)
from protocol.messages.log_offsets import ListOffsetsRequest, OffsetForLeaderEpochRequest
from protocol.messages.metadata import DescribeClusterRequest, MetadataRequest
from protocol.messages.produce import ProduceRequest
from protocol.messages.producer_ids import AllocateProducerIdsRequest, InitProducerIdRequest
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from protocol.messages.transactions import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    WriteTxnMarkersRequest,
)
from protocol.wire import Message, Request

Q_co = TypeVar("Q_co", bound=Request[Any], covariant=True)
R = TypeVar("R", bound=Message)

# What a handler may return for a response of type R. None is for a produce with acks=0.
_Outcome: TypeAlias = R | DelayedResponse[R] | None


class _On(Generic[Q_co]):
    """Makes one row of the table, and lets mypy check the handler's types against the request."""

    def __init__(self, request: type[Q_co]) -> None:
        self._api = apis.of(request)

    def call(
        self: "_On[Request[R]]",
        handle: Callable[[RequestContext, Q_co], _Outcome[R] | Awaitable[_Outcome[R]]],
    ) -> tuple[apis.ApiSpec, Handler]:
        return self._api, handle


def api_table(wiring: Wiring) -> dict[apis.ApiSpec, Handler]:
    """Return the handler of every API that a broker serves."""
    host, config, auth = wiring.host, wiring.config, wiring.authorizer
    replicas, metadata, settings = wiring.replicas, wiring.metadata, wiring.settings
    groups, txns, election = wiring.groups, wiring.transactions, wiring.election

    max_unpacked_bytes = config.limits.max_decompressed_bytes
    produce = ProduceHandler(
        replicas, metadata, wiring.verifier, auth, host.clock, max_unpacked_bytes
    )
    fetch = FetchHandler(
        host,
        replicas,
        metadata,
        wiring.fetch_sessions,
        wiring.leader_throttle,
        config.fetch_max_bytes,
        auth,
        followers_serve=config.follower_reads.selector is not None,
    )
    find_coordinator = FindCoordinatorHandler(metadata, wiring.auto_create, auth)
    offsets = ZooKeeperOffsetsHandler(groups, settings, metadata, auth)
    init_producer_id = InitProducerIdHandler(txns, auth, wiring.producer_ids)
    add_offsets = AddOffsetsToTxnHandler(txns, auth, config.offsets_partitions)
    txn_offsets = TxnOffsetCommitHandler(groups, auth, wiring.verifier)
    cluster = MetadataHandler(metadata, wiring.auto_create, auth, host.tasks)
    topics = TopicsHandler(election, settings, auth)
    reassignments = ReassignmentsHandler(election, auth)
    configs = ConfigsHandler(settings, config, metadata, auth, host.clock)
    log_dirs = LogDirsHandler(replicas, wiring.logs, auth)
    acls = AclsHandler(auth, wiring.acls)
    quotas = ClientQuotasHandler(settings, auth)
    scram = ScramCredentialsHandler(settings, auth)
    fence = ControllerFence(wiring.registration, replicas)
    roles = LeaderAndIsrHandler(fence, replicas, settings, wiring.registration, auth, host.clock)
    update_metadata = UpdateMetadataHandler(fence, metadata, settings, wiring.peers, auth)

    rows = [
        # What a client asks first
        _On(ApiVersionsRequest).call(wiring.dispatch.api_versions),
        _On(SaslHandshakeRequest).call(sasl.handshake),
        _On(SaslAuthenticateRequest).call(sasl.authenticate),
        _On(MetadataRequest).call(cluster.metadata),
        # Records
        _On(ProduceRequest).call(produce.handle),
        _On(FetchRequest).call(fetch.handle),
        _On(ListOffsetsRequest).call(ListOffsetsHandler(replicas, auth, host.clock).handle),
        _On(OffsetForLeaderEpochRequest).call(OffsetForLeaderEpochHandler(replicas, auth).handle),
        _On(DeleteRecordsRequest).call(DeleteRecordsHandler(replicas, auth).handle),
        # Consumer groups
        _On(FindCoordinatorRequest).call(find_coordinator.handle),
        _On(JoinGroupRequest).call(JoinGroupHandler(groups, auth).handle),
        _On(SyncGroupRequest).call(SyncGroupHandler(groups, auth).handle),
        _On(HeartbeatRequest).call(HeartbeatHandler(groups, auth).handle),
        _On(LeaveGroupRequest).call(LeaveGroupHandler(groups, auth).handle),
        _On(ConsumerGroupHeartbeatRequest).call(ConsumerGroupHeartbeatHandler(groups, auth).handle),
        _On(ConsumerGroupDescribeRequest).call(ConsumerGroupDescribeHandler(groups, auth).handle),
        _On(OffsetCommitRequest).call(flush_before(offsets.commit, replicas, auth)),
        _On(OffsetFetchRequest).call(offsets.fetch),
        _On(OffsetDeleteRequest).call(OffsetDeleteHandler(groups, auth).handle),
        _On(ListGroupsRequest).call(ListGroupsHandler(groups, auth).handle),
        _On(DescribeGroupsRequest).call(DescribeGroupsHandler(groups, auth).handle),
        _On(DeleteGroupsRequest).call(DeleteGroupsHandler(groups, auth).handle),
        # Idempotent producers and transactions
        _On(InitProducerIdRequest).call(init_producer_id.handle),
        _On(AddPartitionsToTxnRequest).call(AddPartitionsToTxnHandler(txns, auth).handle),
        _On(AddOffsetsToTxnRequest).call(add_offsets.handle),
        _On(TxnOffsetCommitRequest).call(flush_before(txn_offsets.handle, replicas, auth)),
        _On(EndTxnRequest).call(EndTxnHandler(txns, auth).handle),
        _On(WriteTxnMarkersRequest).call(WriteTxnMarkersHandler(wiring.markers, auth).handle),
        _On(DescribeProducersRequest).call(DescribeProducersHandler(replicas, auth).handle),
        _On(DescribeTransactionsRequest).call(DescribeTransactionsHandler(txns, auth).handle),
        _On(ListTransactionsRequest).call(ListTransactionsHandler(txns, auth).handle),
        # Administration
        _On(DescribeClusterRequest).call(cluster.describe_cluster),
        _On(CreateTopicsRequest).call(topics.create),
        _On(CreatePartitionsRequest).call(topics.grow),
        _On(DeleteTopicsRequest).call(topics.delete),
        _On(ElectLeadersRequest).call(ElectLeadersHandler(election, auth).handle),
        _On(AlterPartitionReassignmentsRequest).call(reassignments.reassign),
        _On(ListPartitionReassignmentsRequest).call(reassignments.list_reassignments),
        _On(DescribeConfigsRequest).call(configs.describe),
        _On(AlterConfigsRequest).call(configs.alter),
        _On(IncrementalAlterConfigsRequest).call(configs.alter_incrementally),
        _On(DescribeLogDirsRequest).call(log_dirs.describe),
        _On(AlterReplicaLogDirsRequest).call(log_dirs.alter),
        _On(DescribeAclsRequest).call(acls.describe),
        _On(CreateAclsRequest).call(acls.create),
        _On(DeleteAclsRequest).call(acls.delete),
        _On(DescribeClientQuotasRequest).call(quotas.describe),
        _On(AlterClientQuotasRequest).call(quotas.alter),
        _On(DescribeUserScramCredentialsRequest).call(scram.describe),
        _On(AlterUserScramCredentialsRequest).call(scram.alter),
        # From the controller to a broker
        _On(LeaderAndIsrRequest).call(roles.handle),
        _On(StopReplicaRequest).call(StopReplicaHandler(fence, replicas, auth).handle),
        _On(UpdateMetadataRequest).call(update_metadata.handle),
        # From a broker to the controller
        _On(AlterPartitionRequest).call(AlterPartitionHandler(election, auth).handle),
        _On(ControlledShutdownRequest).call(ControlledShutdownHandler(election, auth).handle),
        _On(AllocateProducerIdsRequest).call(AllocateProducerIdsHandler(election, auth).handle),
    ]
    return dict(rows)
