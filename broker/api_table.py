"""The table from each API to its handler. It does the job of the `match` in Kafka's `KafkaApis`.

mypy checks each row: the handler must take that request, and must answer with the response that
the request declares. To serve another API, list it in `protocol/apis.py`, declare its messages,
write a handler and add a row here.
"""

from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from broker.handlers.admin.acls import AclsHandler
from broker.handlers.admin.client_quotas import ClientQuotasHandler
from broker.handlers.admin.configs import ConfigsHandler
from broker.handlers.admin.elect_leaders import ElectLeadersHandler
from broker.handlers.admin.log_dirs import LogDirsHandler
from broker.handlers.admin.metadata import MetadataHandler
from broker.handlers.admin.reassignments import ReassignmentsHandler
from broker.handlers.admin.topics import TopicsHandler
from broker.handlers.api_versions import check_identity_before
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
from broker.handlers.groups.large_requests import commit_in_parts
from broker.handlers.groups.leave_group import LeaveGroupHandler
from broker.handlers.groups.list_groups import ListGroupsHandler
from broker.handlers.groups.offset_commit import flush_before, name_topics_before
from broker.handlers.groups.offset_delete import OffsetDeleteHandler
from broker.handlers.groups.sync_group import SyncGroupHandler
from broker.handlers.legacy.zookeeper_offsets import ZooKeeperOffsetsHandler
from broker.handlers.records.delete_records import DeleteRecordsHandler
from broker.handlers.records.fetch import FetchHandler
from broker.handlers.records.list_offsets import ListOffsetsHandler
from broker.handlers.records.offset_for_leader_epoch import OffsetForLeaderEpochHandler
from broker.handlers.sasl import authenticate, handshake
from broker.handlers.transactions.add_offsets_to_txn import AddOffsetsToTxnHandler
from broker.handlers.transactions.add_partitions_to_txn import AddPartitionsToTxnHandler
from broker.handlers.transactions.describe_producers import DescribeProducersHandler
from broker.handlers.transactions.describe_transactions import DescribeTransactionsHandler
from broker.handlers.transactions.end_txn import EndTxnHandler
from broker.handlers.transactions.init_producer_id import InitProducerIdHandler
from broker.handlers.transactions.list_transactions import ListTransactionsHandler
from broker.handlers.transactions.txn_offset_commit import TxnOffsetCommitHandler
from broker.handlers.transactions.write_txn_markers import WriteTxnMarkersHandler
from broker.network.request_context import DelayedResponse, Handler, RequestContext, in_steps
from broker.wiring import Wiring
from host.time_slice import Steps
from protocol import apis
from protocol.messages import (
    api_versions,
    control_requests,
    controller,
    fetch,
    find_coordinator,
    log_offsets,
    metadata,
    produce,
    producer_ids,
    sasl,
    transactions,
)
from protocol.messages.admin import (
    acls,
    configs,
    leadership,
    log_admin,
    quotas,
    scram,
    topics,
    transaction_admin,
)
from protocol.messages.groups import consumer_groups, group_admin, group_membership, group_offsets
from protocol.wire import Message, Request

if TYPE_CHECKING:
    from broker.handlers.admin.user_scram_credentials import ScramCredentialsHandler

Q_co = TypeVar("Q_co", bound=Request[Any], covariant=True)
R = TypeVar("R", bound=Message)

# What a handler may return for a response of type R. None is for a produce with acks=0.
_Outcome: TypeAlias = R | DelayedResponse[R] | None
_Result: TypeAlias = _Outcome[R] | Awaitable[_Outcome[R]]
_Rows: TypeAlias = list[tuple[apis.ApiSpec, Handler]]


class _On(Generic[Q_co]):
    """Makes one row of the table, and lets mypy check the handler's types against the request."""

    def __init__(self, request: type[Q_co]) -> None:
        self._api = apis.of(request)

    def call(
        self: "_On[Request[R]]",
        handle: Callable[[RequestContext, Q_co], _Result[R] | Steps[_Result[R]]],
    ) -> tuple[apis.ApiSpec, Handler]:
        return self._api, handle


def _scram_admin(wiring: Wiring) -> "ScramCredentialsHandler":
    """Make this handler only for a request, since its code and hashes take most of a megabyte."""
    from broker.handlers.admin.user_scram_credentials import ScramCredentialsHandler

    return ScramCredentialsHandler(wiring.settings, wiring.authorizer)


def _at_first_use(
    wiring: Wiring, make_rows: Callable[[Wiring], _Rows], modules: list[str], *served: apis.ApiSpec
) -> _Rows:
    """Return rows whose handlers are made, after importing `modules`, when a client needs one."""
    handlers: dict[apis.ApiSpec, Handler] = {}

    async def load(context: RequestContext, request: Any) -> Any:
        for module in modules:
            await wiring.host.preload(module)
        if not handlers:
            handlers.update((api, in_steps(wiring.host.clock, h)) for api, h in make_rows(wiring))
        answer = handle(context, request)
        return await answer if isinstance(answer, CoroutineType) else answer

    def handle(context: RequestContext, request: Any) -> Any:
        return handlers.get(context.api, load)(context, request)

    return [(api, handle) for api in served]


def _listing_rows(wiring: Wiring) -> _Rows:
    """The rows of two APIs that only admin tools use."""
    from broker.handlers.admin.config_resources import ConfigResourcesHandler
    from broker.handlers.admin.topic_partitions import TopicPartitionsHandler
    from protocol.messages.admin.config_resources import ListConfigResourcesRequest
    from protocol.messages.admin.topic_partitions import DescribeTopicPartitionsRequest

    cache, auth = wiring.metadata, wiring.authorizer
    resources = ConfigResourcesHandler(wiring.settings, cache, auth)
    partitions = TopicPartitionsHandler(cache, auth, wiring.config.limits.max_described_partitions)
    return [
        _On(ListConfigResourcesRequest).call(resources.handle),
        _On(DescribeTopicPartitionsRequest).call(partitions.handle),
    ]


def _share_group_rows(wiring: Wiring) -> _Rows:
    from broker.handlers.share_groups.share_group_describe import ShareGroupDescribeHandler
    from broker.handlers.share_groups.share_group_heartbeat import ShareGroupHeartbeatHandler
    from broker.handlers.share_groups.share_group_offsets import ShareGroupOffsetsHandler
    from protocol.messages.share import share_groups, share_offsets

    service, auth = wiring.share_groups, wiring.authorizer
    heartbeat = ShareGroupHeartbeatHandler(service, wiring.metadata, auth)
    describe = ShareGroupDescribeHandler(wiring.groups, auth)
    offsets = ShareGroupOffsetsHandler(service, wiring.persister, wiring.metadata, auth)
    return [
        _On(share_groups.ShareGroupHeartbeatRequest).call(heartbeat.handle),
        _On(share_groups.ShareGroupDescribeRequest).call(describe.handle),
        _On(share_offsets.DescribeShareGroupOffsetsRequest).call(offsets.describe),
        _On(share_offsets.AlterShareGroupOffsetsRequest).call(offsets.alter),
        _On(share_offsets.DeleteShareGroupOffsetsRequest).call(offsets.delete),
    ]


def _share_fetch_rows(wiring: Wiring) -> _Rows:
    from broker.handlers.share.share_acknowledge import ShareAcknowledgeHandler
    from broker.handlers.share.share_fetch import ShareFetchHandler
    from broker.handlers.share.share_request import ShareBroker
    from protocol.messages.share.share_fetch import ShareAcknowledgeRequest, ShareFetchRequest

    parts = wiring.metadata, wiring.replicas, wiring.authorizer, wiring.share_partitions
    broker = ShareBroker(wiring.host, wiring.config, *parts)
    return [
        _On(ShareFetchRequest).call(ShareFetchHandler(broker).handle),
        _On(ShareAcknowledgeRequest).call(ShareAcknowledgeHandler(broker).handle),
    ]


def _share_state_rows(wiring: Wiring) -> _Rows:
    from broker.coordinators.share.coordinator import ShareCoordinator
    from broker.handlers.share.share_state import ShareStateHandler
    from protocol.messages.share import share_state

    config = wiring.config.share
    coordinator = ShareCoordinator(wiring.host, config, wiring.replicas, wiring.metadata)
    state = ShareStateHandler(coordinator, wiring.authorizer)
    return [
        _On(share_state.InitializeShareGroupStateRequest).call(state.initialize),
        _On(share_state.ReadShareGroupStateRequest).call(state.read),
        _On(share_state.WriteShareGroupStateRequest).call(state.write),
        _On(share_state.DeleteShareGroupStateRequest).call(state.delete),
        _On(share_state.ReadShareGroupStateSummaryRequest).call(state.summarize),
    ]


def api_table(wiring: Wiring) -> dict[apis.ApiSpec, Handler]:
    """Return the handler of every API that a broker serves."""
    host, config, auth = wiring.host, wiring.config, wiring.authorizer
    replicas, cache, settings = wiring.replicas, wiring.metadata, wiring.settings
    groups, txns, election = wiring.groups, wiring.transactions, wiring.election

    fetching = FetchHandler(
        host,
        replicas,
        cache,
        wiring.fetch_sessions,
        wiring.leader_throttle,
        config.fetch_max_bytes,
        auth,
        followers_serve=config.follower_reads.selector is not None,
    )
    finder = FindCoordinatorHandler(cache, wiring.auto_create, auth, host.clock)
    offsets = ZooKeeperOffsetsHandler(groups, settings, cache, auth)
    init_producer_id = InitProducerIdHandler(txns, auth, wiring.producer_ids)
    add_offsets = AddOffsetsToTxnHandler(txns, auth, config.offsets_partitions)
    txn_offsets = TxnOffsetCommitHandler(groups, auth, wiring.verifier)
    cluster = MetadataHandler(cache, wiring.auto_create, auth, host.tasks)
    topic_admin = TopicsHandler(election, settings, auth)
    reassignments = ReassignmentsHandler(election, auth)
    config_admin = ConfigsHandler(settings, config, cache, auth, host.clock)
    log_dirs = LogDirsHandler(replicas, wiring.logs, auth)
    acl_admin = AclsHandler(auth, wiring.acls)
    quota_admin = ClientQuotasHandler(settings, auth)
    fence = ControllerFence(wiring.registration, replicas)
    roles = LeaderAndIsrHandler(fence, replicas, settings, wiring.registration, auth, host)
    update_metadata = UpdateMetadataHandler(fence, cache, settings, wiring.peers, auth)
    list_offsets = ListOffsetsHandler(replicas, auth, host.clock)
    epoch_offsets = OffsetForLeaderEpochHandler(replicas, auth)
    consumer_heartbeat = ConsumerGroupHeartbeatHandler(groups, auth)
    consumer_describe = ConsumerGroupDescribeHandler(groups, auth)
    delete_groups = DeleteGroupsHandler(groups, auth, lambda: wiring.share_groups)
    add_partitions = AddPartitionsToTxnHandler(txns, auth)
    txn_offset_commit = commit_in_parts(
        name_topics_before(flush_before(txn_offsets.handle, replicas, auth), cache), host.clock
    )
    offset_commit = commit_in_parts(
        name_topics_before(flush_before(offsets.commit, replicas, auth), cache), host.clock
    )
    write_txn_markers = WriteTxnMarkersHandler(wiring.markers, auth)
    describe_producers = DescribeProducersHandler(replicas, auth)
    describe_transactions = DescribeTransactionsHandler(txns, auth)
    list_transactions = ListTransactionsHandler(txns, auth)
    stop_replica = StopReplicaHandler(fence, replicas, auth)
    controlled_shutdown = ControlledShutdownHandler(election, auth)
    allocate_producer_ids = AllocateProducerIdsHandler(election, auth)

    rows = [
        # What a client asks first
        _On(api_versions.ApiVersionsRequest).call(
            check_identity_before(wiring.dispatch.api_versions, cache)
        ),
        _On(sasl.SaslHandshakeRequest).call(handshake),
        _On(sasl.SaslAuthenticateRequest).call(authenticate),
        _On(metadata.MetadataRequest).call(cluster.metadata),
        # Records
        _On(produce.ProduceRequest).call(wiring.produce.handle),
        _On(fetch.FetchRequest).call(fetching.handle),
        _On(log_offsets.ListOffsetsRequest).call(list_offsets.handle),
        _On(log_offsets.OffsetForLeaderEpochRequest).call(epoch_offsets.handle),
        _On(log_admin.DeleteRecordsRequest).call(DeleteRecordsHandler(replicas, auth).handle),
        # Consumer groups
        _On(find_coordinator.FindCoordinatorRequest).call(finder.handle),
        _On(group_membership.JoinGroupRequest).call(JoinGroupHandler(groups, auth).handle),
        _On(group_membership.SyncGroupRequest).call(SyncGroupHandler(groups, auth).handle),
        _On(group_membership.HeartbeatRequest).call(HeartbeatHandler(groups, auth).handle),
        _On(group_membership.LeaveGroupRequest).call(LeaveGroupHandler(groups, auth).handle),
        _On(consumer_groups.ConsumerGroupHeartbeatRequest).call(consumer_heartbeat.handle),
        _On(consumer_groups.ConsumerGroupDescribeRequest).call(consumer_describe.handle),
        _On(group_offsets.OffsetCommitRequest).call(offset_commit),
        _On(group_offsets.OffsetFetchRequest).call(offsets.fetch),
        _On(group_offsets.OffsetDeleteRequest).call(OffsetDeleteHandler(groups, auth).handle),
        _On(group_admin.ListGroupsRequest).call(ListGroupsHandler(groups, auth).handle),
        _On(group_admin.DescribeGroupsRequest).call(DescribeGroupsHandler(groups, auth).handle),
        _On(group_admin.DeleteGroupsRequest).call(delete_groups.handle),
        # Share groups
        *_at_first_use(
            wiring,
            _share_group_rows,
            [f"broker.handlers.share_groups.share_group_{n}" for n in ("offsets", "describe")],
            *(apis.SHARE_GROUP_HEARTBEAT, apis.SHARE_GROUP_DESCRIBE),
            *(apis.DESCRIBE_SHARE_GROUP_OFFSETS, apis.ALTER_SHARE_GROUP_OFFSETS),
            apis.DELETE_SHARE_GROUP_OFFSETS,
        ),
        *_at_first_use(
            wiring,
            _share_fetch_rows,
            ["broker.handlers.share.share_fetch"],
            *(apis.SHARE_FETCH, apis.SHARE_ACKNOWLEDGE),
        ),
        *_at_first_use(
            wiring,
            _share_state_rows,
            ["broker.handlers.share.share_state"],
            *(apis.INITIALIZE_SHARE_GROUP_STATE, apis.DELETE_SHARE_GROUP_STATE),
            *(apis.READ_SHARE_GROUP_STATE, apis.WRITE_SHARE_GROUP_STATE),
            apis.READ_SHARE_GROUP_STATE_SUMMARY,
        ),
        # Idempotent producers and transactions
        _On(producer_ids.InitProducerIdRequest).call(init_producer_id.handle),
        _On(transactions.AddPartitionsToTxnRequest).call(add_partitions.handle),
        _On(transactions.AddOffsetsToTxnRequest).call(add_offsets.handle),
        _On(group_offsets.TxnOffsetCommitRequest).call(txn_offset_commit),
        _On(transactions.EndTxnRequest).call(EndTxnHandler(txns, auth).handle),
        _On(transactions.WriteTxnMarkersRequest).call(write_txn_markers.handle),
        _On(transaction_admin.DescribeProducersRequest).call(describe_producers.handle),
        _On(transaction_admin.DescribeTransactionsRequest).call(describe_transactions.handle),
        _On(transaction_admin.ListTransactionsRequest).call(list_transactions.handle),
        # Administration
        _On(metadata.DescribeClusterRequest).call(cluster.describe_cluster),
        _On(topics.CreateTopicsRequest).call(topic_admin.create),
        _On(topics.CreatePartitionsRequest).call(topic_admin.grow),
        _On(topics.DeleteTopicsRequest).call(topic_admin.delete),
        _On(leadership.ElectLeadersRequest).call(ElectLeadersHandler(election, auth).handle),
        _On(leadership.AlterPartitionReassignmentsRequest).call(reassignments.reassign),
        _On(leadership.ListPartitionReassignmentsRequest).call(reassignments.list_reassignments),
        _On(configs.DescribeConfigsRequest).call(config_admin.describe),
        _On(configs.AlterConfigsRequest).call(config_admin.alter),
        _On(configs.IncrementalAlterConfigsRequest).call(config_admin.alter_incrementally),
        _On(log_admin.DescribeLogDirsRequest).call(log_dirs.describe),
        _On(log_admin.AlterReplicaLogDirsRequest).call(log_dirs.alter),
        _On(acls.DescribeAclsRequest).call(acl_admin.describe),
        _On(acls.CreateAclsRequest).call(acl_admin.create),
        _On(acls.DeleteAclsRequest).call(acl_admin.delete),
        _On(quotas.DescribeClientQuotasRequest).call(quota_admin.describe),
        _On(quotas.AlterClientQuotasRequest).call(quota_admin.alter),
        _On(scram.DescribeUserScramCredentialsRequest).call(
            lambda context, request: _scram_admin(wiring).describe(context, request)
        ),
        _On(scram.AlterUserScramCredentialsRequest).call(
            lambda context, request: _scram_admin(wiring).alter(context, request)
        ),
        *_at_first_use(
            wiring,
            _listing_rows,
            ["broker.handlers.admin.config_resources", "broker.handlers.admin.topic_partitions"],
            apis.LIST_CONFIG_RESOURCES,
            apis.DESCRIBE_TOPIC_PARTITIONS,
        ),
        # From the controller to a broker
        _On(control_requests.LeaderAndIsrRequest).call(roles.handle),
        _On(control_requests.StopReplicaRequest).call(stop_replica.handle),
        _On(control_requests.UpdateMetadataRequest).call(update_metadata.handle),
        # From a broker to the controller
        _On(controller.AlterPartitionRequest).call(AlterPartitionHandler(election, auth).handle),
        _On(controller.ControlledShutdownRequest).call(controlled_shutdown.handle),
        _On(producer_ids.AllocateProducerIdsRequest).call(allocate_producer_ids.handle),
    ]
    return {api: in_steps(host.clock, handle) for api, handle in rows}
