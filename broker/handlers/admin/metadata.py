"""Metadata and DescribeCluster, by which clients find the brokers and each partition's leader.

Any broker answers them from its metadata cache. A topic that the caller may not describe is left
out of a list of all. Asked for by name, it gets the same refusal whether or not it exists.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from broker.cluster.auto_topic_creation import AutoTopicCreationManager
from broker.cluster.metadata_cache import MetadataCache
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.cluster import NO_LEADER, PartitionInfo
from host.tasks import Tasks
from protocol.errors import Code, KafkaError
from protocol.extensions import TASKS_ENDPOINT_TYPE
from protocol.messages import metadata as wire
from protocol.messages.metadata import MetadataRequest, MetadataResponse, MetadataResponseTopic
from protocol.names import INTERNAL_TOPICS, check_topic_name
from protocol.wire import NO_UUID

_BROKER_ENDPOINTS, _CONTROLLER_ENDPOINTS = 1, 2


@dataclass(eq=False, repr=False)
class MetadataHandler:
    """Describes the cluster with the addresses of the listener that the client has used."""

    _metadata: MetadataCache
    _auto_create: AutoTopicCreationManager
    _authorizer: Authorizer
    _tasks: Tasks

    def metadata(
        self, context: RequestContext, request: MetadataRequest
    ) -> Answer[MetadataResponse]:
        """Serve Metadata. Topics that do not exist are created first, where that is allowed."""
        names = dict.fromkeys(t.name for t in request.topics or () if t.topic_id == NO_UUID)
        unknown = [name for name in names if name is not None and name not in self._metadata.topics]
        codes = {n: self._why_unknown(n) for n in unknown if self._is_visible(context, n)}
        if request.allow_auto_topic_creation and self._auto_create.enabled:
            if not self._authorizer.allows(context, Operation.CREATE, Resource.CLUSTER):
                refusal = partial(self._authorizer.refusal, context, Operation.CREATE)
                codes = {n: refusal(Resource.TOPIC, n) or code for n, code in codes.items()}
            missing = [n for n, code in codes.items() if code == Code.UNKNOWN_TOPIC_OR_PARTITION]
            if missing:
                return self._create_first(context, request, missing, codes)
        return self._describe(context, request, codes)

    def describe_cluster(
        self, context: RequestContext, request: wire.DescribeClusterRequest
    ) -> wire.DescribeClusterResponse:
        """Serve DescribeCluster, and the question about tasks that `protocol.extensions` adds."""
        response = wire.DescribeClusterResponse(cluster_id="", brokers=[])
        if request.endpoint_type == TASKS_ENDPOINT_TYPE and (failing := self._tasks.failing()):
            response.error_code = Code.BROKER_NOT_AVAILABLE
            response.error_message = "\n".join(failing)
            return response
        if request.endpoint_type != _BROKER_ENDPOINTS:
            exists = request.endpoint_type == _CONTROLLER_ENDPOINTS
            response.error_code = (
                Code.MISMATCHED_ENDPOINT_TYPE if exists else Code.UNSUPPORTED_ENDPOINT_TYPE
            )
            response.error_message = "This cluster has only broker endpoints."
            return response
        response.cluster_id = self._metadata.cluster_id
        response.controller_id = self._metadata.controller_id
        response.brokers = [
            wire.DescribeClusterBroker(broker_id=b.node_id, host=b.host, port=b.port, rack=b.rack)
            for b in self._brokers(context).values()
        ]
        if request.include_cluster_authorized_operations:
            response.cluster_authorized_operations = self._cluster_operations(context)
        return response

    async def _create_first(
        self,
        context: RequestContext,
        request: MetadataRequest,
        missing: list[str],
        codes: dict[str, int],
    ) -> MetadataResponse:
        refused = await self._auto_create.create(missing)
        codes = codes | dict.fromkeys(missing, Code.LEADER_NOT_AVAILABLE) | refused
        return self._describe(context, request, codes)

    def _describe(
        self, context: RequestContext, request: MetadataRequest, codes: Mapping[str, int]
    ) -> MetadataResponse:
        """Build the response. `codes` has the error for each topic that does not exist."""
        metadata, brokers = self._metadata, self._brokers(context)
        if request.topics is None or (not context.version and not request.topics):
            names = [*metadata.topics, *metadata.awaited]
            asked = [(name, NO_UUID) for name in names if self._is_visible(context, name)]
            codes = dict.fromkeys(metadata.awaited, Code.LEADER_NOT_AVAILABLE)
        else:
            asked = [self._resolve(wanted) for wanted in request.topics]
        topics = []
        for name, topic_id in dict.fromkeys(asked):
            by_id = topic_id != NO_UUID
            topic = MetadataResponseTopic(name=name, topic_id=topic_id, partitions=[])
            topics.append(topic)
            if by_id and not name:
                topic.name, topic.error_code = None, Code.UNKNOWN_TOPIC_ID
                continue
            if code := self._authorizer.refusal(context, Operation.DESCRIBE, Resource.TOPIC, name):
                topic.name, topic.error_code = None if by_id else name, code
                continue
            topic.is_internal = name in INTERNAL_TOPICS
            if cached := metadata.topics.get(name):
                topic.topic_id = cached.id
                topic.partitions = [self._partition(p, brokers) for p in cached.partitions.values()]
            else:
                topic.error_code = codes.get(name, Code.UNKNOWN_TOPIC_OR_PARTITION)
            refused = topic.error_code == Code.TOPIC_AUTHORIZATION_FAILED
            if request.include_topic_authorized_operations and not refused:
                operations = self._authorizer.operations(context, Resource.TOPIC, name)
                topic.topic_authorized_operations = operations
        response = MetadataResponse(
            brokers=list(brokers.values()),
            cluster_id=metadata.cluster_id,
            controller_id=metadata.controller_id,
            topics=topics,
        )
        if request.include_cluster_authorized_operations:
            response.cluster_authorized_operations = self._cluster_operations(context)
        return response

    def _why_unknown(self, name: str) -> int:
        """Return the error code for a name that no topic has."""
        if name in self._metadata.awaited:  # clients ask again, and nothing is created in its place
            return Code.LEADER_NOT_AVAILABLE
        try:
            check_topic_name(name)
        except KafkaError as error:
            return error.code
        return Code.UNKNOWN_TOPIC_OR_PARTITION

    def _is_visible(self, context: RequestContext, topic: str) -> bool:
        return self._authorizer.allows(context, Operation.DESCRIBE, Resource.TOPIC, topic)

    def _cluster_operations(self, context: RequestContext) -> int:
        visible = self._authorizer.allows(context, Operation.DESCRIBE, Resource.CLUSTER)
        return self._authorizer.operations(context, Resource.CLUSTER) if visible else 0

    def _resolve(self, wanted: wire.MetadataRequestTopic) -> tuple[str, bytes]:
        """Return the name and id that are asked for. An id wins, since a name can be reused."""
        if wanted.topic_id == NO_UUID:
            return wanted.name or "", NO_UUID
        return self._metadata.names.get(wanted.topic_id, ""), wanted.topic_id

    def _brokers(self, context: RequestContext) -> dict[int, wire.MetadataResponseBroker]:
        """Return the live brokers that have an address on the client's listener."""
        return {
            broker.id: wire.MetadataResponseBroker(
                node_id=broker.id, host=address.host, port=address.port, rack=broker.rack
            )
            for broker in self._metadata.brokers.values()
            if (address := self._metadata.address(broker.id, context))
        }

    def _partition(
        self, state: PartitionInfo, reachable: Mapping[int, object]
    ) -> wire.MetadataResponsePartition:
        result = wire.MetadataResponsePartition(
            partition_index=state.partition_index,
            leader_id=state.leader,
            leader_epoch=state.leader_epoch,
            replica_nodes=state.replicas,
            isr_nodes=state.isr,
            offline_replicas=[
                r for r in state.replicas if r not in reachable or r in state.offline_replicas
            ],
        )
        if state.leader not in reachable:
            alive = state.leader in self._metadata.brokers
            result.error_code = Code.LISTENER_NOT_FOUND if alive else Code.LEADER_NOT_AVAILABLE
            result.leader_id = NO_LEADER
        return result
